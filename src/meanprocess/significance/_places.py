"""Rows of a map. Neighbours are alike, but the map's waves of different lengths and directions are all but independent.

The waves are the principal components, at the places, of a field whose covariance is exp(−distance / reach).
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csc_array
from scipy.spatial.distance import cdist
from scipy.special import softmax

from meanprocess._types import Array, Indices
from meanprocess.errors import InputError
from meanprocess.linalg import eigen
from meanprocess.significance._exchange import (
    TINY,
    Comparison,
    Exchange,
    Pairing,
    RowFeatures,
    block_sums,
    rows_by_code,
)
from meanprocess.significance._features import row_products
from meanprocess.significance._pvalues import LEVEL
from meanprocess.significance._scores import sample_contrasts

FEWEST_PLACES = 8
_MOST_CELLS = 512
# Reaches are shares of the map's width.
_LONGEST_REACH, _REACHES = 1.0, 8
# The waves to which a spectrum is fitted, and how many of them a difference is judged against.
_SPECTRUM_WAVES, _FEWEST_REFERENCES, _MOST_REFERENCES = 160, 6, 20
# Beyond the fewest, a reference serves if the contrast has less than this many times its variance.
_MOST_SHORTFALL = 1.6
# The spectra on offer: the wave at which a field's power falls off, and its height above the nugget.
# The corner is area / (4π reach²), so the lowest is that of a reach of a fifth of the map's side.
_CORNERS, _HEIGHTS = np.geomspace(2, 128, 7), np.append(0, np.geomspace(1, 1000, 10))


@dataclass(frozen=True, eq=False)
class Places(Exchange):
    """Each row's position, in coordinates in which distance is true."""

    positions: Array
    least_rows: ClassVar[int] = 4

    def take(self, rows: Indices) -> Self:
        return type(self)(self.positions[rows])

    @cached_property
    def cells(self) -> Indices:
        """Each row's cell: its own place or, on a large map, one of many compact patches with as many places each."""
        distinct, place = np.unique(self.positions, axis=0, return_inverse=True)
        patches: list[Indices] = [np.arange(len(distinct))]
        while len(patches) < min(_MOST_CELLS, len(distinct)):
            patches = [half for patch in patches for half in _halves(patch, distinct[patch]) if half.size]
        cell = np.empty(len(distinct), np.intp)
        cell[np.concatenate(patches)] = np.repeat(np.arange(len(patches)), [len(patch) for patch in patches])
        return cell[place.ravel()]

    @cached_property
    def _distances(self) -> Array:
        """Between the cells' centres, as shares of the greatest."""
        sizes = np.bincount(self.cells)
        centres = np.column_stack([np.bincount(self.cells, along) / sizes for along in self.positions.T])
        distances = cdist(centres, centres)
        return np.asarray(distances / (distances.max() or 1))

    def _covariance(self, reach: float) -> Array:
        """That of the cells' sums of a centred field, each over the root of the cell's size."""
        sizes, raw = np.bincount(self.cells), np.exp(-self._distances / reach)
        shares = sizes / sizes.sum()
        means = raw @ shares
        return np.asarray(np.sqrt(np.outer(sizes, sizes)) * (raw - means - means[:, None] + means @ shares))

    def _waves(self, reach: float) -> Array:
        """Of shape (n_cells, n_cells − 1), the longest first. Over the rows they are orthonormal, with mean zero."""
        roots = np.sqrt(np.bincount(self.cells))
        # The constant gets the only negative eigenvalue, and so comes first.
        axes = eigen(self._covariance(reach) - np.outer(roots, roots))[1]
        return np.asarray(axes[:, :0:-1] / roots[:, None])

    @cached_property
    def _long_waves(self) -> Array:
        return self._waves(_LONGEST_REACH)[:, :_SPECTRUM_WAVES]

    def _fitted_reach(self, points: Array) -> float:
        """The reach that fits the columns' covariance best, in least squares beside a nugget.

        Waves of a reach that is far off are correlated, and leave out up to a fifth of a sum's variance.
        """
        sums = np.column_stack([np.bincount(self.cells, column - column.mean()) for column in points.T])
        scaled = sums / np.sqrt(np.bincount(self.cells))[:, None]
        observed = scaled @ scaled.T

        def alignment(reach: float) -> float:
            covariance = self._covariance(reach)
            covariance -= np.eye(len(covariance)) * np.diag(covariance).mean()
            return float(np.vdot(covariance, observed) / np.linalg.norm(covariance))

        nearest = np.median(np.partition(self._distances, 1, axis=1)[:, 1])
        return float(max(np.geomspace(nearest, _LONGEST_REACH, _REACHES), key=alignment))

    def check_samples(self, series: Iterable[tuple[str, Array]], sizes: Sequence[int], n_columns: int) -> None:
        self._check_count()

    def comparison(self, samples: Sequence[Array], rng: np.random.Generator) -> Comparison:
        """Judge the contrast of the samples against the same contrast times each of the longest waves.

        Those have no mean, whether the samples mingle, lie apart or share places. Once they are scaled to the
        contrast's variance, any rotation of them all is as likely under the null hypothesis.
        """
        sizes, points = [len(each) for each in samples], np.concatenate(samples)
        sample = np.repeat(np.arange(len(sizes)), sizes)
        found, unit, counts = np.unique(self.cells * len(sizes) + sample, return_inverse=True, return_counts=True)
        cell, of_unit = np.divmod(found, len(sizes))
        roots = np.sqrt(counts)[:, None]
        summing = csc_array((1 / roots[unit, 0], (unit, np.arange(len(unit)))))
        contrasts = roots * sample_contrasts(sizes)[np.cumsum(sizes) - 1][of_unit]
        waves = self._long_waves[cell]
        known = np.linalg.qr(np.hstack([roots, contrasts]))[0]
        bases = [_orthonormal(contrast[:, None], waves, known) for contrast in contrasts.T]
        moments = summing @ np.hstack([points, points**2 / np.sqrt(2)])
        shortfalls = [_shortfalls(np.sum((basis[:, 1:].T @ moments) ** 2, axis=1)) for basis in bases]
        count = min(map(len, shortfalls)) - 1
        scaled = [
            basis[:, : 1 + count] * np.sqrt(each[: 1 + count]) for basis, each in zip(bases, shortfalls, strict=True)
        ]
        mixing = np.hstack(scaled).T
        each_alone = np.eye(len(bases))

        def draw(rng: np.random.Generator, n_draws: int) -> Array:
            directions = rng.normal(size=(n_draws, 1 + count))
            return np.kron(each_alone[:, None], directions / np.linalg.norm(directions, axis=1, keepdims=True))

        observed = np.kron(each_alone, np.eye(1, 1 + count))
        return _Rotations(summing, mixing, observed, draw, 0.0, f"rotations with {count} waves of the map")

    def pairing(self, variables: Mapping[str, Array], most: int) -> Pairing:
        self._check_count()
        waves = self._waves(self._fitted_reach(np.hstack([*variables.values()])))
        return _WavePairing(rows_by_code(self.cells), f"{waves.shape[1]:,} waves of the map", waves)

    def _check_count(self) -> None:
        if (count := self.cells.max() + 1) < FEWEST_PLACES:
            raise InputError(
                f"There are too few different places to reach a p-value of {LEVEL}: {count}, and it takes "
                f"{FEWEST_PLACES}. If they lie too far apart to be alike, give them as `groups`."
            )


class _Rotations(Comparison):
    """The units are the contrast and its reference waves, and a draw is a direction among them."""

    def statistics(self, norms: Array, multipliers: Array, squared: Array) -> Array:
        # A direction's share of all the power stops at one. This of it has no bound, and an exponential tail.
        return np.asarray(-np.log((1 - norms / (squared.sum(axis=0) + TINY)).clip(min=1e-12)))


def _halves(patch: Indices, positions: Array) -> list[Indices]:
    """Cut a patch across its longest side."""
    along = positions[:, np.ptp(positions, axis=0).argmax()]
    return np.array_split(patch[np.argsort(along, kind="stable")], 2)


def _orthonormal(contrast: Array, waves: Array, known: Array) -> Array:
    """The contrast, then what is new in its product with each wave in turn, beyond the orthonormal columns `known`."""
    products = contrast * waves
    basis, triangle = np.linalg.qr(np.hstack([known, products]))
    new = np.abs(np.diag(triangle))[known.shape[1] :] > 1e-8 * np.linalg.norm(products[:, :1])
    return np.hstack([contrast / np.linalg.norm(contrast), basis[:, known.shape[1] :][:, new]])


def _shortfalls(power: Array) -> Array:
    """The contrast's variance over its own, and over that of each reference that serves, given the references' power.

    Wave k of an exponential field with a nugget has a variance of about 1 + height · (1 + k / corner)^(−3/2).
    Such spectra are averaged by Whittle's likelihood.
    """
    wave = np.arange(1 + len(power))
    spectra = np.array([1 + height * (1 + wave / corner) ** -1.5 for corner in _CORNERS for height in _HEIGHTS])
    deviance = len(power) * np.log(np.sum(power / spectra[:, 1:], axis=1) + TINY) + np.log(spectra[:, 1:]).sum(axis=1)
    ratios = softmax(-deviance / 2) @ (spectra[:, :1] / spectra)
    count = np.clip(np.sum(ratios[1:] < _MOST_SHORTFALL), _FEWEST_REFERENCES, _MOST_REFERENCES)
    return np.asarray(ratios[: 1 + count])


@dataclass(frozen=True, eq=False)
class _WavePairing(Pairing):
    """A term for each wave, as in Moran spectral randomisation, and one for what varies inside each cell."""

    blocks: Sequence[Indices]
    units: str
    waves: Array

    @property
    def least(self) -> float:
        return float(0.5 ** (self.waves.shape[1] - 1))

    def terms(self, left: RowFeatures, right: RowFeatures) -> Array:
        a, b, products = block_sums(self.blocks, left, right)
        sizes = np.array([len(block) for block in self.blocks])
        inside = products - row_products(a, b) / sizes[:, None]
        return np.vstack([row_products(self.waves.T @ a, self.waves.T @ b), inside[sizes > 1]])
