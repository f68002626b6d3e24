"""From the mixture's variance to the one that is reported.

A kernel is as rough in one place as in the next, and takes what holds between cells to hold within them.
Real fields do neither. The constants were set on real fields; docs/methods.md says how.
"""

from __future__ import annotations

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling._layout import Tile
from meanprocess.downscaling._scaling import CELLS_PER_UNIT
from meanprocess.downscaling._tile import Prediction, Tiles
from meanprocess.embeddings import Embeddings, inner
from meanprocess.kernels import Gaussian

# The amplitude is read from the cells within about this many of a point, and from one imagined typical cell.
_REACH = 1.5
# This share of the kernel's variance gives way to what the predicted detail suggests; half as much in a noisy cell.
_YIELDED = 0.75
_DETAIL_AROUND, _DETAIL_HERE = 0.45, 0.15
_MOST_DRAWN = 3.5
_INDIVIDUAL, _MOST_UNEXPLAINED = 2.0, 0.5


def reported_variance(tiles: Tiles, tile: Tile, points: Array, prediction: Prediction, texture: Array) -> Array:
    """Of shape (n_points, n_slices), in standard units.

    `texture` has what each cell's own tile found there, or NaN. Every tile reads the same, so there are no seams.
    """
    roles, cells, observed = tiles.model.scaling.roles, tile.cells, tiles.observed
    known = np.isfinite(texture[0, cells])
    figures = (known, observed.exact[cells], observed.standard[cells], *texture[:, cells])
    weight, exact, level, miss, surprise, detail = (np.where(known, figure, 0.0) for figure in figures)
    wide, close = _windows(tiles, cells, points) if roles.position else (np.ones((1, cells.size)),) * 2
    amplitude = (1 + wide @ surprise) / (1 + wide @ weight)
    variance = amplitude * prediction.variance + prediction.disagreement
    # Far from any cell with a value, nothing is changed.
    near = close @ weight
    total = near + 1e-3
    around = close @ detail / total
    here = ((prediction.mean * near - close @ level) / total) ** 2 if roles.position else 0
    if roles.individuals:
        # A relation leaves more unexplained among individuals than among their averages.
        count = weight.sum(axis=0).clip(min=1)
        unexplained = np.minimum(_INDIVIDUAL * miss.sum(axis=0) / count, _MOST_UNEXPLAINED)
        return np.asarray(variance + unexplained * (np.maximum(around, detail.sum(axis=0) / count) + here))
    drawn = np.minimum(_DETAIL_AROUND * around + _DETAIL_HERE * here, _MOST_DRAWN * variance)
    # A geometric mean, so that a relation that fits exactly stays certain however much detail it draws.
    return np.asarray(np.sqrt(variance * ((1 - _YIELDED * (near + close @ exact) / (2 * total)) * variance + drawn)))


def _windows(tiles: Tiles, cells: Indices, points: Array) -> tuple[Array, Array]:
    """How near each point is to each cell: by a wide window, and by one that little more than its own cell is in."""
    window = Gaussian(_REACH / CELLS_PER_UNIT, columns=range(tiles.model.scaling.roles.n_position))
    wide = inner(window, Embeddings(points), Embeddings(tiles.stand_ins.means[tiles.slot[cells]]))
    close = wide * wide
    close *= close * close
    return wide, close
