"""Functions of the confounders from which a regression can build whatever they explain.

One kernel cannot do it: confounders may act separately, in pairs, all together or along a single direction, and
anything that the regression misses in both variables looks like dependence.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.interpolate import BSpline

from meanprocess._types import Array, Indices
from meanprocess.kernels import Gaussian
from meanprocess.linalg import DenseFactor
from meanprocess.significance._grouped import row_products
from meanprocess.significance._spectrum import GUIDE_ROWS, Spectrum, kernel_ladder

_SPLINE_BUDGET = 300
_MOST_PAIRED = 16
_TAME_BEYOND = 4.0


@dataclass(frozen=True, eq=False)
class Block:
    """Features of any rows. Those with one number in `bands` share a prior variance."""

    features: Callable[[slice], Array]
    bands: Indices


def bulk_scaled(points: Array) -> Array:
    """Standardise each column by its central values, whatever its outliers."""
    low, middle, high = np.quantile(points, [0.16, 0.5, 0.84], axis=0)
    return np.asarray((points - middle) / np.where(high > low, (high - low) / 2, np.ptp(points, axis=0) / 2))


def tamed(scaled: Array) -> Array:
    """Leave the bulk as it is, and draw outliers in logarithmically."""
    bulk = scaled.clip(-_TAME_BEYOND, _TAME_BEYOND)
    return np.asarray(bulk + np.arcsinh(scaled - bulk))


def spline_size(n_rows: int) -> int:
    return int(np.clip(2.2 * n_rows ** (1 / 3), 6, 40))


def spline_basis(values: Array, size: int) -> BSpline:
    """Cubic splines that are not constant, from the smoothest to the roughest."""
    # Knots lie halfway between even steps in rank and in value, so that both the crowd and the tails get some.
    ordered = np.sort(values)[np.linspace(0, len(values) - 1, 200).astype(int)]
    progress = (np.linspace(0, 1, 200) + (ordered - ordered[0]) / np.ptp(ordered)) / 2
    knots = np.unique(np.interp(np.linspace(0, 1, size - 1), progress, ordered).round(9))
    count = knots.size + 2
    cosines = np.cos(np.pi * np.outer(np.arange(count) + 0.5, np.arange(1, count)) / count)
    return BSpline(np.pad(knots, 3, mode="edge"), cosines, 3)


def spline_block(values: Array, size: int) -> Block:
    basis = spline_basis(values, size)
    frequency = np.arange(1, basis.c.shape[1] + 1)
    centre = basis(values[:GUIDE_ROWS]).mean(axis=0)
    return Block(lambda rows: (basis(values[rows]) - centre) / frequency, _octaves(frequency.size, first=3))


def base_blocks(scaled: Array) -> list[Block]:
    """Slopes, a curve in each amount, products of pairs, and smooth functions of everything."""
    points, (n_rows, n_columns) = tamed(scaled), scaled.shape
    wild = np.flatnonzero((points != scaled).any(axis=0))
    amounts = [column for column in points.T if np.unique(column).size > 2]
    centre = points.mean(axis=0)
    blocks = [Block(lambda rows: points[rows] - centre, np.zeros(n_columns, dtype=np.intp))]
    if wild.size:
        blocks.append(Block(lambda rows: scaled[rows][:, wild] - points[rows][:, wild], np.zeros_like(wild)))
    if amounts and (size := min(spline_size(n_rows), _SPLINE_BUDGET // len(amounts))) >= 3:
        blocks += [spline_block(column, size) for column in amounts]
    if 1 < n_columns <= _MOST_PAIRED:
        blocks.append(_pair_block(points))
    if n_columns > 1:
        rank = int(np.clip(6 * n_rows**0.45, 8, 400))
        width = 0.8 * float(kernel_ladder(points, 3)[1].length_scale[0])
        joint = Spectrum.fit(points, [Gaussian(width)], rank, n_landmarks=rank + rank // 4)
        sizes = np.sqrt(joint.weights[0])
        blocks.append(Block(lambda rows: joint(rows) * sizes, _octaves(sizes.size, first=6)))
    return blocks


def _pair_block(points: Array) -> Block:
    """For each pair of columns, the products of their slopes and, if the pairs are few, of their first bends."""
    n_bends = 2 if points.shape[1] <= 6 else 1 if points.shape[1] <= 9 else 0
    shapes = [_shapes(column, n_bends) for column in points.T]

    def products(rows: slice) -> list[Array]:
        return [row_products(*pair) for pair in combinations([shape(rows) for shape in shapes], 2)]

    sizes = [each.shape[1] for each in products(slice(1))]
    return Block(lambda rows: np.hstack(products(rows)), np.repeat(np.arange(len(sizes)), sizes))


def _shapes(values: Array, n_bends: int) -> Callable[[slice], Array]:
    """The values themselves, then an odd and an even bend that are uncorrelated with them, at a lesser weight."""

    def raw(rows: slice) -> Array:
        v = values[rows]
        return np.column_stack([np.ones_like(v), v, np.tanh(2 * v), np.cos(np.clip(1.2 * v, -np.pi, np.pi))])

    count = 1 + n_bends if np.unique(values).size > 2 else 1
    sample = raw(slice(None))[:, : count + 1]
    mixture = DenseFactor(sample.T @ sample / len(sample)).whitener[1:].T * [1.0, 0.4, 0.4][:count]
    return lambda rows: raw(rows)[:, : count + 1] @ mixture


def ridge_blocks(points: Array, target: Array) -> list[Block]:
    """A curve along the direction of `points` that best explains `target`, and the means to turn that direction."""
    found = _best_ridge(points[: 4 * GUIDE_ROWS], target[: 4 * GUIDE_ROWS])
    if found is None:
        return []
    direction, curve = found
    along = points @ direction
    slope = curve(along.clip(curve.t[0], curve.t[-1]), nu=1)[:, None]
    slope /= np.sqrt(np.mean(slope**2)) + 1e-12
    turns = Block(lambda rows: slope[rows] * points[rows], np.zeros(points.shape[1], dtype=np.intp))
    return [spline_block(along, spline_size(len(points))), turns]


def _best_ridge(points: Array, target: Array) -> tuple[Array, BSpline] | None:
    """One term of projection pursuit, by Gauss–Newton from the best slope and from the axis of most curvature.

    Gives None if it beats a plane by no more than a search through noise would.
    """
    points, target = points - points.mean(axis=0), target - target.mean()
    slope = _least_squares(points, target)
    off_plane = target - points @ slope
    curvatures, axes = np.linalg.eigh((points.T * off_plane) @ points)
    best, least = None, off_plane @ off_plane * np.exp(-2 * (points.shape[1] + 6) / len(points))
    for direction in (slope, axes[:, np.abs(curvatures).argmax()]):
        for _ in range(5):
            along = points @ direction
            if not along.std() > 1e-9:
                break
            direction, along = direction / along.std(), along / along.std()
            basis = spline_basis(along, 7)
            design = np.column_stack([basis(along), np.ones(len(along))])
            fit = _least_squares(design, target)
            curve, error = BSpline(basis.t, basis.c @ fit[:-1], 3), target - design @ fit
            if error @ error < least:
                best, least = (direction, curve), error @ error
            step = _least_squares(np.column_stack([curve(along, nu=1)[:, None] * points, design]), error)
            direction = direction + step[: direction.size]
    return best


def _least_squares(design: Array, target: Array) -> Array:
    gram = design.T @ design
    return DenseFactor(gram + 1e-7 * np.trace(gram) / len(gram) * np.eye(len(gram))).solve(design.T @ target)


def _octaves(count: int, first: int) -> Indices:
    """Bands that double in length.

    >>> _octaves(8, first=2)
    array([0, 0, 1, 1, 1, 1, 2, 2])
    """
    return np.asarray(np.log2(1 + np.arange(count) // first).astype(np.intp))
