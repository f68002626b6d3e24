"""One pass over the fine map, block by block, to learn all that is needed about each cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix
from meanprocess.downscaling._conserve import sharing
from meanprocess.geo import Window
from meanprocess.maps._fine import Fine
from meanprocess.maps._reader import Reader
from meanprocess.maps._schedule import run_all

_BLOCK_SIDE = 512
# Where a cell lies is remembered to this many rows and columns.
_BIN = 16


@dataclass(frozen=True, eq=False)
class Survey:
    """Arrays with a row for each cell, unless said otherwise.

    Parameters
    ----------
    mass, own, doubled
        The mass of its units; of those that lie in no other cell; and of those where cells overlap.
    reached, covered
        How many units' worth of area it holds, and the share of it that is within the fine map's extent.
    homed, centres
        How many units are predicted with it, and its centre of mass: NaN if it has nothing to do with any unit.
    shared : csr_array of shape (n_cells, n_cells)
        The mass that it has in common with each cell.
    rows, columns : csr_array
        Non-zero in the bins of rows, and of columns, where its units lie.
    present : ndarray of shape (n_columns,)
        How many units have each column of the points.
    """

    mass: Array
    own: Array
    doubled: Array
    reached: Array
    covered: Array
    homed: Array
    centres: Array
    shared: Matrix
    rows: Matrix
    columns: Matrix
    present: Array
    shape: tuple[int, int]

    def windows(self, cells: Indices) -> list[Window]:
        """Rectangles that hold every unit of these cells: two, say, where they straddle the edge of a global map."""
        rows, columns = (
            _runs(np.unique(bins[cells].indices), size)
            for bins, size in zip((self.rows, self.columns), self.shape, strict=True)
        )
        # Regions are listed in no order, so it is no use skipping any.
        return [
            (each, across)
            for each in ([slice(rows[0].start, rows[-1].stop)] if self.shape[1] == 1 else rows)
            for across in columns
        ]

    def neighbours(self, cells: Indices) -> Indices:
        """These cells, and those that share a unit with them."""
        return np.union1d(cells, self.shared[cells].indices)


def _runs(bins: Indices, size: int) -> list[slice]:
    runs = np.split(bins, np.flatnonzero(np.diff(bins) > 4) + 1)
    return [slice(int(run[0]) * _BIN, min((int(run[-1]) + 1) * _BIN, size)) for run in runs]


def blocks(shape: tuple[int, int], side: int = _BLOCK_SIDE) -> list[list[Window]]:
    """Windows that tile the map, row by row."""
    height, width = shape
    tall = side * max(1, side // width)
    return [
        [(slice(top, min(top + tall, height)), slice(left, min(left + side, width))) for left in range(0, width, side)]
        for top in range(0, height, tall)
    ]


def survey(reader: Reader, fine: Fine) -> Survey:
    windows = [window for row in blocks(fine.support.shape) for window in row]
    parts = run_all(_tally, reader, [([window], fine.stored([window])) for window in windows], fine.lazy)
    tallies, shared, rows, columns, present = (_summed(each) for each in zip(*parts, strict=True))
    mass, own, doubled, reached, homed, *moments = tallies.toarray().T
    centres = np.where((homed > 0)[:, None], reader.anchors, np.nan)
    centres[mass > 0] = np.transpose(moments)[mass > 0] / mass[mass > 0, None]
    covered, touched = np.zeros(mass.size), np.flatnonzero(reached)
    covered[touched] = reader.overlap.covered(touched)
    return Survey(
        mass,
        own,
        doubled,
        reached,
        covered,
        homed,
        centres,
        shared,
        rows,
        columns,
        present.toarray()[0],
        fine.support.shape,
    )


def _tally(reader: Reader, windows: Sequence[Window], stored: Sequence[Sequence[Any]]) -> list[Matrix]:
    units, index, size, reached = reader.read(windows, stored)
    mass, n_cells = units.mass, len(reached)
    alone, doubled = np.bincount(mass.indices, minlength=index.size) == 1, mass.sum(axis=0) > 1.05 * size
    by_mass = mass @ np.column_stack([np.ones(index.size), alone, doubled, units.points[:, : reader.anchors.shape[1]]])
    tallies = np.column_stack([by_mass[:, :3], reached, np.bincount(units.home, minlength=n_cells), by_mass[:, 3:]])
    entries = sparse.coo_array(mass)
    cells, where = (
        np.append(entries.row, units.home),
        np.divmod(np.append(index[entries.col], index), reader.support.shape[1]),
    )
    bins = [
        sparse.csr_array((np.ones(cells.size), (cells, at // _BIN)), (n_cells, length // _BIN + 1))
        for at, length in zip(where, reader.support.shape, strict=True)
    ]
    # As coordinates, whose size follows the block and not the whole map.
    return [
        sparse.coo_array(each) for each in (tallies, sharing(mass), *bins, np.isfinite(units.points).sum(axis=0)[None])
    ]


def _summed(parts: Sequence[Matrix]) -> Matrix:
    data, rows, columns = (np.concatenate([getattr(part, key) for part in parts]) for key in ("data", "row", "col"))
    return sparse.csr_array((data, (rows, columns)), parts[0].shape)
