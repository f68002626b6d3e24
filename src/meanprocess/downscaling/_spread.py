"""From the mixture's variance to the one that is reported.

A kernel is as rough in one place as in the next, and takes what holds between cells to hold within them.
Real fields do neither. The constants were set on real fields; docs/methods.md says how.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling._layout import Tile
from meanprocess.downscaling._scaling import CELLS_PER_UNIT
from meanprocess.downscaling._tile import Prediction, Tiles
from meanprocess.embeddings._batch import Embeddings
from meanprocess.embeddings._pairwise import inner
from meanprocess.kernels import Gaussian

# The amplitude is read from the cells within about this many of a point, and from one imagined typical cell.
_REACH = 1.5
# Inside an exact cell, this share of the kernel's variance gives way to what the predicted detail suggests.
_YIELDED = 0.65
_DETAIL_AROUND, _DETAIL_HERE = 0.45, 0.15


@dataclass(frozen=True, eq=False)
class Texture:
    """What each cell's own tile found there, of shape (n_cells, n_slices); NaN until then.

    Every tile reads the same figures for a cell, so the spread has no seams.
    """

    surprise: Array
    detail: Array

    @classmethod
    def blank(cls, tiles: Tiles) -> Texture:
        return cls(*np.full((2, *tiles.observed.values.shape), np.nan))

    def record(self, tile: Tile, prediction: Prediction) -> None:
        self.surprise[tile.cells[tile.own]], self.detail[tile.cells[tile.own]] = prediction.surprise, prediction.detail

    def variance(self, tiles: Tiles, tile: Tile, points: Array, prediction: Prediction) -> Array:
        """Of shape (n_points, n_slices), in standard units."""
        n_position, observed = tiles.model.scaling.roles.n_position, tiles.observed
        cells = tile.cells if n_position else tile.cells[tile.own]
        known = np.isfinite(self.surprise[cells])
        figures = (known, self.surprise[cells], observed.exact[cells], observed.standard[cells], self.detail[cells])
        weight, surprise, exact, level, detail = (np.where(known, figure, 0.0) for figure in figures)
        wide, close = _windows(tiles, cells, points) if n_position else (np.ones((1, cells.size)),) * 2
        amplitude = (1 + wide @ surprise) / (1 + wide @ weight)
        variance = amplitude * prediction.variance + prediction.disagreement
        # Far from any cell with a value, nothing is changed.
        total = close @ weight + 1e-3
        detail = _DETAIL_AROUND * (close @ detail) / total
        if n_position:
            detail += _DETAIL_HERE * ((prediction.mean * (close @ weight) - close @ level) / total) ** 2
        yielded = _YIELDED * (close @ exact) / np.maximum(total, close.sum(axis=1, keepdims=True)) * bool(n_position)
        # A geometric mean, so that a relation that fits exactly stays certain however much detail it draws.
        return np.asarray(np.sqrt(variance * ((1 - yielded) * variance + detail)))


def _windows(tiles: Tiles, cells: Indices, points: Array) -> tuple[Array, Array]:
    """How near each point is to each cell: by a wide window, and by one that little more than its own cell is in."""
    window = Gaussian(_REACH / CELLS_PER_UNIT, columns=range(tiles.model.scaling.roles.n_position))
    wide = inner(window, Embeddings(points), Embeddings(tiles.stand_ins.means[tiles.slot[cells]]))
    close = wide * wide
    close *= close * close
    return wide, close
