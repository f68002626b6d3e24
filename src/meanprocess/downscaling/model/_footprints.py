"""What a value on a grid is the mean of: its cell convolved with a Gaussian, at the covariates that its source saw.

That is still an embedding. Each cell is cut into a few square parts, whose centroids are quadrature points that all
rows share. A row weighs them by

    w(q) = Σ_p∈cell m(p) · G(p − q) n(q) / Σ_q′ G(p − q′) n(q′)

where m is a part's mass, and n its number of fine units: the field is blurred along the grid, over what the fine map
has, and then averaged over the cell.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix
from meanprocess.downscaling.model._units import Columns, Scaling, Units, cell_means, normalised
from meanprocess.embeddings import Embeddings

# The Gaussian is cut off at this many of its widths.
_TRUNCATION = 3.0
_ROWS_AT_ONCE = 5000


class Lattice(NamedTuple):
    """A source's cells are numbered row by row, from `first`. Its columns may go round the globe, and so `wrap`."""

    first: int
    shape: tuple[int, int]
    wraps: bool

    def around(self, cells: Indices, reach: int) -> Indices:
        """The cells within `reach` of each, of shape (n_cells, 2 reach + 1, 2 reach + 1). Beyond the grid, −1."""
        (height, width), steps = self.shape, np.arange(-reach, reach + 1)
        rows, columns = (each[:, None, None] for each in np.divmod(cells - self.first, width))
        rows, columns = rows + steps[:, None], (columns + steps) % width if self.wraps else columns + steps
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        return np.where(inside, self.first + rows * width + columns, -1)


@dataclass(frozen=True, eq=False)
class SourceGrid:
    """A source whose cells are means on a grid, as the door hands it over.

    Parameters
    ----------
    centres : ndarray of shape (n_rows, n_columns, n_position)
    footprint
        The width that was given, in cells, or None to learn it.
    covariates : dict of ndarrays of shape (n_cells, n_slices)
        What the source itself saw of some covariates, by name. One slice may serve for all.
    declared
        The names of those whose units both the source and the fine map state.
    bridged : dict, like `covariates`
        The part of each one's gap from the fine map's that the source's overall lapse rate accounts for.
    """

    first: int
    centres: Array
    footprint: float | None
    covariates: dict[str, Array] = field(default_factory=dict)
    declared: frozenset[str] = frozenset()
    bridged: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def lattice(self) -> Lattice:
        height, width = self.centres.shape[:2]
        closing, usual = (np.linalg.norm(self.centres[:, each] - self.centres[:, 0]) for each in (-1, 1))
        return Lattice(self.first, (height, width), bool(width > 3 and closing < 1.5 * usual))

    @property
    def cells(self) -> Indices:
        return self.first + np.arange(self.centres.shape[0] * self.centres.shape[1])

    def frames(self, cells: Indices) -> tuple[Array, Array]:
        """Each cell's centre, and the matrix that turns a step from there into rows and columns."""
        around, centres = self.lattice.around(cells, 1), self.centres.reshape(-1, self.centres.shape[2])
        ends = np.stack([around[:, ::2, 1], around[:, 1, ::2]], axis=1)
        places = centres[np.where(ends >= 0, ends, cells[:, None, None]) - self.first]
        steps = (places[:, :, 1] - places[:, :, 0]) / (ends >= 0).sum(axis=2, keepdims=True)
        return centres[cells - self.first], np.linalg.pinv(np.nan_to_num(steps))


class Parts(NamedTuple):
    """Some `cells`, in ascending order, each cut into squares.

    Parameters
    ----------
    mass, pixels : ndarray of shape (n_cells, split, split)
    means : ndarray of shape (n_cells, split, split, n_columns)
    """

    cells: Indices
    mass: Array
    pixels: Array
    means: Array

    @classmethod
    def of(cls, grid: SourceGrid, cells: Indices, units: Units, values: Array, split: int, side: float) -> Parts:
        """The means of `values`, which has a row for each unit. A cell is about `side` units across."""
        entries, (centres, frames) = sparse.coo_array(units.mass), grid.frames(cells)
        steps = units.points[entries.col, : centres.shape[1]] - centres[entries.row]
        offsets = np.nan_to_num(np.einsum("ij,ijk->ki", steps, frames[entries.row]))
        # A unit that lies across two parts is shared between them by its area.
        below = ((np.linspace(-0.5, 0.5, split + 1)[:, None, None] - offsets) * side + 0.5).clip(0, 1)
        below[0], below[-1] = 0, 1
        shares, whole = np.diff(below, axis=0), cell_means(units.weights, values)
        mass, count = np.empty((2, cells.size, split, split))
        means = np.empty((*mass.shape, values.shape[1]))
        for row, column in np.ndindex(split, split):
            part = sparse.csr_array((entries.data * shares[row, 0] * shares[column, 1], entries.coords), entries.shape)
            part.eliminate_zeros()
            own = cell_means(part, values)
            mass[:, row, column], count[:, row, column] = part.sum(axis=1), part @ (1 / units.size.clip(min=1e-300))
            means[:, row, column] = np.where(np.isnan(own), whole, own)
        return cls(cells, mass, count, means)

    @classmethod
    def joined(cls, parts: Sequence[Parts]) -> Parts:
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return whole.take(np.argsort(whole.cells))

    @property
    def points(self) -> Array:
        """The `means`, with a row for each part."""
        return self.means.reshape(self.mass.size, -1)

    def take(self, places: Indices) -> Parts:
        return Parts(*(each[places] for each in self))  # type: ignore[arg-type]

    def places(self, cells: Indices) -> Indices:
        """Where these cells are among those here, or −1."""
        places = np.searchsorted(self.cells, cells)
        return np.where(np.append(self.cells, -2)[places] == cells, places, -1)


def reach_of(width: float) -> int:
    """How many cells a footprint reaches beyond its own."""
    return int(np.ceil(_TRUNCATION * width - 0.3))


def split_for(width: float) -> int:
    """Into how many parts a cell's side is cut. A wide footprint holds many cells, so each needs few."""
    return 2 if width > 0.4 else 3


@dataclass(frozen=True, eq=False)
class Footprint:
    """How one source's rows see the field. It carries the `parts` in their reach, so that it can go wherever they do.

    Parameters
    ----------
    width
        The Gaussian's standard deviation, in cells.
    cells : ndarray of shape (n_rows,)
        Each row's cell, or −1 for a row of another source.
    own : ndarray of shape (n_rows, n_columns)
        The mean of each column as the source saw it, or NaN where it saw the fine map's.
    """

    lattice: Lattice
    width: float
    cells: Indices
    own: Array
    parts: Parts

    def take(self, rows: Indices) -> Footprint:
        cells = self.cells[rows]
        places = np.unique(self.parts.places(self.lattice.around(cells[cells >= 0], reach_of(self.width))))
        return replace(self, cells=cells, own=self.own[rows], parts=self.parts.take(places[places >= 0]))

    @cached_property
    def rows(self) -> Indices:
        """Those that it serves."""
        return np.flatnonzero(self.parts.places(self.cells) >= 0)

    def weights(self, width: float) -> Matrix:
        """Of shape (len(rows), n_parts), for a Gaussian that is no wider than its own."""
        reach, split, cells = reach_of(width), self.parts.mass.shape[1], self.cells[self.rows]
        places = self.parts.places(self.lattice.around(cells, reach))
        side = split * (2 * reach + 1)
        numbers = places[:, :, None, :, None] * split**2 + np.arange(split**2).reshape(split, 1, split)
        numbers = numbers.reshape(-1, side, side)
        mass, count = (np.append(each, np.zeros(split**2))[numbers] for each in (self.parts.mass, self.parts.pixels))
        own = slice(reach * split, (reach + 1) * split)
        gaps = (np.arange(side) - np.arange(side)[own, None]) / split
        # The parts at both ends are means over squares, which blurs a little by itself.
        blur = np.exp(-(gaps**2) / (2 * max(width**2 - 1 / (12 * split**2), 1e-9)))
        blur *= np.abs(gaps) <= _TRUNCATION * width + 0.5 / split
        shares = mass[:, own, own] / (blur @ count @ blur.T).clip(min=1e-300)
        weights = count * (blur.T @ shares @ blur)
        used = np.nonzero(weights)
        return normalised(
            sparse.csr_array((weights[used], (used[0], numbers[used])), (cells.size, self.parts.mass.size))
        )

    def means(self, values: Array, width: float) -> Array:
        """Each of the `rows`' mean of `values`, which has a row for each part. A whole map's weights are never held."""
        runs = np.array_split(self.rows, -(-self.rows.size // _ROWS_AT_ONCE))
        return np.vstack([cell_means(replace(self, cells=self.cells[run]).weights(width), values) for run in runs])

    @cached_property
    def bags(self) -> Embeddings:
        """The `rows` as weighted points, in users' units.

        With covariates of its own, a row is its footprint, less its cell, plus the cell as the source saw it.
        """
        points, weights = self.parts.points, self.weights(self.width)
        shifts = np.nan_to_num(self.own[self.rows] - cell_means(weights, points))
        if shifts.any():
            cell = self.weights(0.0)
            row = np.repeat(np.arange(self.rows.size), np.diff(cell.indptr))
            moved = sparse.csr_array((cell.data, (row, np.arange(row.size))))
            points, weights = (
                np.vstack([points, points[cell.indices] + shifts[row]]),
                sparse.hstack([weights - cell, moved], "csr"),
            )
        return Embeddings(points, weights).take(np.arange(self.rows.size))


def own_columns(columns: Columns, names: Container[str]) -> dict[int, str]:
    """The columns that a source's own covariates stand for."""
    features = zip(columns.features, columns.groups, strict=True)
    return {group[0]: each.name for each, group in features if each.role == "covariate" and each.name in names}


def seen_through(footprints: Sequence[Footprint], at: Embeddings, scaling: Scaling) -> Embeddings:
    """The rows' embeddings, with a footprint in place of its cell for each row that has one."""
    if not any(each.rows.size for each in footprints):
        return at
    wide = [each for each in footprints if each.rows.size]
    plain = np.setdiff1d(np.arange(len(at)), np.concatenate([each.rows for each in wide]))
    rest, order = at.take(plain), np.argsort(np.concatenate([plain, *(each.rows for each in wide)]))
    points = np.vstack([rest.points, *(np.nan_to_num(scaling.of_points(each.bags.points)) for each in wide)])
    weights = sparse.block_diag([rest.weights, *(each.bags.weights for each in wide)], format="csr")[order]
    # Where rows share most of their points, dense products are the quicker.
    return Embeddings(points, weights.toarray() if weights.nnz > 2 * len(points) else weights)


def seen_means(footprints: Sequence[Footprint], units: Units, change: Callable[[Array], Array]) -> Array:
    """Each row's mean of a `change` of the points: over its footprint if it has one, and otherwise over its units."""
    means = cell_means(units.weights, change(units.points))
    for each in footprints:
        means[each.rows] = cell_means(each.bags.weights, change(each.bags.points))
    return means
