"""Regression on the confounders, from a dictionary of functions that can build whatever they explain.

One kernel cannot do it: confounders may act separately, in pairs, all together or along a single direction, and
anything that the regression misses in both variables looks like dependence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
from scipy.interpolate import BSpline

from meanprocess._types import Array, Indices
from meanprocess.kernels import Gaussian
from meanprocess.linalg import DenseFactor, eigen
from meanprocess.significance._features import SUBSAMPLE_ROWS, KernelPCA, gaussian_kernels, over_rows, row_products

_SPLINE_BUDGET = 300
_MOST_PAIRED = 16
_COMPRESS_BEYOND = 4.0
_SWEEPS = 12
_SMALL_BAND_PENALTY = 1.0
_LEAST_FREEDOM = 0.1
# The signal that may be left in the residuals, in standard deviations of a test statistic.
_TOLERATED_BIAS = 0.15


@dataclass(frozen=True, eq=False)
class Basis:
    """Features of any rows. Those with one number in `bands` share a prior variance."""

    features: Callable[[slice], Array]
    bands: Indices


def bulk_scaled(points: Array) -> Array:
    """Standardise each column by its central values, whatever its outliers."""
    low, middle, high = np.quantile(points, [0.16, 0.5, 0.84], axis=0)
    return np.asarray((points - middle) / np.where(high > low, (high - low) / 2, np.ptp(points, axis=0) / 2))


def compressed(scaled: Array) -> Array:
    """Leave the bulk as it is, and draw outliers in logarithmically."""
    bulk = scaled.clip(-_COMPRESS_BEYOND, _COMPRESS_BEYOND)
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


def curve_basis(values: Array, size: int) -> Basis:
    basis = spline_basis(values, size)
    frequency = np.arange(1, basis.c.shape[1] + 1)
    centre = basis(values[:SUBSAMPLE_ROWS]).mean(axis=0)
    return Basis(lambda rows: (basis(values[rows]) - centre) / frequency, _octaves(frequency.size, first=3))


def standard_bases(scaled: Array) -> list[Basis]:
    """Slopes, a curve in each amount, products of pairs, and smooth functions of everything."""
    points, (n_rows, n_columns) = compressed(scaled), scaled.shape
    clipped = np.flatnonzero((points != scaled).any(axis=0))
    amounts = [column for column in points.T if np.unique(column).size > 2]
    centre = points.mean(axis=0)
    bases = [Basis(lambda rows: points[rows] - centre, np.zeros(n_columns, dtype=np.intp))]
    if clipped.size:
        bases.append(Basis(lambda rows: scaled[rows][:, clipped] - points[rows][:, clipped], np.zeros_like(clipped)))
    if amounts and (size := min(spline_size(n_rows), _SPLINE_BUDGET // len(amounts))) >= 3:
        bases += [curve_basis(column, size) for column in amounts]
    if 1 < n_columns <= _MOST_PAIRED:
        bases.append(_pair_basis(points))
    if n_columns > 1:
        rank = int(np.clip(6 * n_rows**0.45, 8, 400))
        width = 0.8 * float(gaussian_kernels(points, 3)[1].length_scale[0])
        joint = KernelPCA.fit(points, [Gaussian(width)], rank, n_landmarks=rank + rank // 4)
        sizes = np.sqrt(joint.weights[0])
        bases.append(Basis(lambda rows: joint(rows) * sizes, _octaves(sizes.size, first=6)))
    return bases


def _pair_basis(points: Array) -> Basis:
    """For each pair of columns, the products of their slopes and, if the pairs are few, of their first bends."""
    n_bends = 2 if points.shape[1] <= 6 else 1 if points.shape[1] <= 9 else 0
    shapes = [_shapes(column, n_bends) for column in points.T]

    def products(rows: slice) -> list[Array]:
        return [row_products(*pair) for pair in combinations([shape(rows) for shape in shapes], 2)]

    sizes = [each.shape[1] for each in products(slice(1))]
    return Basis(lambda rows: np.hstack(products(rows)), np.repeat(np.arange(len(sizes)), sizes))


def _shapes(values: Array, n_bends: int) -> Callable[[slice], Array]:
    """The values themselves, then an odd and an even bend that are uncorrelated with them, at a lesser weight."""

    def raw(rows: slice) -> Array:
        v = values[rows]
        return np.column_stack([np.ones_like(v), v, np.tanh(2 * v), np.cos(np.clip(1.2 * v, -np.pi, np.pi))])

    count = 1 + n_bends if np.unique(values).size > 2 else 1
    sample = raw(slice(None))[:, : count + 1]
    mixture = DenseFactor(sample.T @ sample / len(sample)).whitener[1:].T * [1.0, 0.4, 0.4][:count]
    return lambda rows: raw(rows)[:, : count + 1] @ mixture


def ridge_bases(points: Array, target: Array) -> list[Basis]:
    """A curve along the direction of `points` that best explains `target`, and the means to turn that direction."""
    found = _best_ridge(points[: 4 * SUBSAMPLE_ROWS], target[: 4 * SUBSAMPLE_ROWS])
    if found is None:
        return []
    direction, curve = found
    along = points @ direction
    slope = curve(along.clip(curve.t[0], curve.t[-1]), nu=1)[:, None]
    slope /= np.sqrt(np.mean(slope**2)) + 1e-12
    turns = Basis(lambda rows: slope[rows] * points[rows], np.zeros(points.shape[1], dtype=np.intp))
    return [curve_basis(along, spline_size(len(points))), turns]


def _best_ridge(points: Array, target: Array) -> tuple[Array, BSpline] | None:
    """One term of projection pursuit, by Gauss–Newton from the best slope and from the axis of most curvature.

    Gives None if it beats a plane by no more than a search through noise would.
    """
    points, target = points - points.mean(axis=0), target - target.mean()
    slope = _least_squares(points, target)
    off_plane = target - points @ slope
    curvatures, axes = eigen((points.T * off_plane) @ points)
    best, least = None, off_plane @ off_plane * np.exp(-2 * (points.shape[1] + 6) / len(points))
    for direction in (slope, axes[:, np.abs(curvatures).argmax()]):
        last = np.inf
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
            # Less than one row's share of the error is no gain.
            if abs(last - error @ error) < error @ error / len(error):
                break
            last = error @ error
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


class BasisRegression:
    """Regresses several sets of `targets`, each of shape (n_rows, n_targets), on the same features.

    Each set learns its own prior variance for every band of features.
    """

    def __init__(self, bases: Sequence[Basis], targets: Sequence[Array]) -> None:
        self._bases, self._n_rows = bases, len(targets[0])
        self._targets = [each - each.mean(axis=0) for each in targets]
        starts = np.cumsum([0, *(basis.bands.max(initial=-1) + 1 for basis in bases)])
        self._bands = np.concatenate([start + basis.bands for start, basis in zip(starts, bases, strict=False)])

        def products(rows: slice) -> Array:
            features = self._features(rows)
            table = np.column_stack([features, *(each[rows] for each in self._targets), np.ones(len(features))])
            return np.asarray(table.T @ table)

        sums, width = reduce(np.add, over_rows(products, self._n_rows)), self._bands.size
        self._centre = sums[-1, :width] / self._n_rows
        self._gram = sums[:width, :width] - self._n_rows * np.outer(self._centre, self._centre)
        self._cross = sums[:width, width:-1]
        self._fits = [
            self._learn(cross, each) for cross, each in zip(self._by_set(self._cross), self._targets, strict=True)
        ]

    def errors(self) -> list[Array]:
        """Each set of targets less its posterior mean."""
        fitted = self._times(np.hstack([coefficients for _, coefficients in self._fits]), lambda values: values)
        return self._by_set(np.hstack(self._targets) - fitted)

    def residuals(self) -> tuple[list[Array], Array]:
        """The targets with every direction that matters to any of them projected out, and the rows' leverages.

        A posterior mean is shrunk, and what it leaves of a shared signal would pass for dependence.
        """
        spread = np.sqrt(np.max([ratios for ratios, _ in self._fits], axis=0))
        signal, axes = eigen(spread[:, None] * self._gram * spread)
        kept = np.cumsum(signal.clip(min=0)) > _TOLERATED_BIAS * np.sqrt(self._n_rows)
        kept &= (signal > 1e-13 * signal[-1]) & (np.arange(signal.size)[::-1] < 0.6 * self._n_rows)
        to_basis = spread[:, None] * axes[:, kept] / np.sqrt(signal[kept])
        coordinates = to_basis.T @ self._cross
        both = self._times(to_basis, lambda basis: np.column_stack([basis @ coordinates, np.sum(basis**2, axis=1)]))
        return self._by_set(np.hstack(self._targets) - both[:, :-1]), both[:, -1] + 1 / self._n_rows

    def _by_set(self, table: Array) -> list[Array]:
        return np.split(table, np.cumsum([each.shape[1] for each in self._targets])[:-1], axis=1)

    def _features(self, rows: slice) -> Array:
        return np.hstack([basis.features(rows) for basis in self._bases])

    def _times(self, matrix: Array, finish: Callable[[Array], Array]) -> Array:
        parts = over_rows(lambda rows: finish((self._features(rows) - self._centre) @ matrix), self._n_rows)
        return np.concatenate(list(parts))

    def _learn(self, cross: Array, targets: Array) -> tuple[Array, Array]:
        """Each feature's prior variance as a ratio to the noise, and the coefficients' posterior mean.

        MacKay's fixed point reaches the evidence's plateau in a dozen factorisations, for any number of bands.
        """
        squares = np.sum(targets**2, axis=0) + 1e-30
        # A band that hardly varies holds only rounding error, which must not be magnified.
        energy = np.bincount(self._bands, np.diag(self._gram) + 1e-4 * self._n_rows * (self._centre**2 + 1e-4))
        ratios = (self._n_rows / energy / 10)[self._bands]
        # Among many bands some fit noise by chance, and each would cost the test rows. Small ones must show more.
        hurdle = 1 + _SMALL_BAND_PENALTY / np.sqrt(np.bincount(self._bands).clip(min=1))
        live, coefficients = np.arange(ratios.size), np.zeros_like(cross)
        for _ in range(_SWEEPS):
            bands, spread = self._bands[live], np.sqrt(ratios[live])
            precision = self._gram[live][:, live] * np.outer(spread, spread)
            precision[np.diag_indices(live.size)] += 1
            whitener = DenseFactor(precision).whitener
            whitened = whitener.T @ (whitener @ (spread[:, None] * cross[live]))
            coefficients[:] = 0
            coefficients[live] = spread[:, None] * whitened
            noise = (squares - np.sum(coefficients * cross, axis=0)).clip(min=1e-10 * squares) / self._n_rows
            determined = np.bincount(bands, 1 - np.einsum("ij,ij->j", whitener, whitener), energy.size)
            signal = np.bincount(bands, np.sum(whitened**2 / noise, axis=1) / max(1, noise.size), energy.size)
            growth = signal / (hurdle * determined).clip(min=1e-9)
            ratios = (ratios * growth[self._bands]).clip(*np.outer([1e-3, 1e9], 1 / energy[self._bands]))
            # A band that fits next to nothing, and still fades, leaves the factorisation, whose cost is cubic.
            fading = (growth < 1) & (growth * determined < _LEAST_FREEDOM)
            if not (live := live[~fading[bands]]).size:
                break
        return ratios, coefficients
