"""How rows may be exchanged under the null hypothesis, which is all that a test needs to know of their design.

An `Exchange` is chosen once, when the input is read. Tests of samples ask it for a `Comparison`, and tests of
dependence for a `Pairing`. Both reduce the rows to a few sums that are independent, and resample those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csc_array

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices
from meanprocess.significance._features import Features, over_rows
from meanprocess.significance._pvalues import Permutations, Significance, least_of_samples
from meanprocess.significance._scores import sample_contrasts

MOST_UNITS = 1024
_DRAWS_AT_ONCE = 250
_ROWS_AT_ONCE = 4096
# A kernel whose units are smaller than this sees only rounding error.
TINY = 1e-9

# From a generator and a count to that many draws of multipliers, of shape (n_contrasts, count, n_units).
Draw = Callable[[np.random.Generator, int], Array]
RowFeatures = Callable[[Indices], Array]


@dataclass(frozen=True, eq=False)
class Comparison:
    """Samples as units, each a weighted sum of rows. MMD² is the squared norm of the units times their multipliers.

    Attributes
    ----------
    summing, mixing
        The units are `mixing @ summing @ features`, where the samples lie each under the last.
    observed : ndarray of shape (n_contrasts, n_units)
        The multipliers that contrast the samples. `draw` gives others that are as likely under the null hypothesis.
    least, resamples
        The least p-value that all possible draws could give, and what the draws are, in words.
    """

    summing: csc_array
    mixing: Array
    observed: Array
    draw: Draw
    least: float
    resamples: str

    @classmethod
    def of_blocks(cls, rows: Sequence[Indices], n_rows: int) -> Self:
        """Permute equal blocks. Each sample's `rows` have the shape (n_blocks, length)."""
        every, counts = np.concatenate(rows), [len(each) for each in rows]
        n_blocks, length = every.shape
        block = np.repeat(np.arange(n_blocks), length)
        summing = csc_array((np.ones(every.size), (block, every.ravel())), shape=(n_blocks, n_rows))
        contrasts = sample_contrasts(counts).T

        def draw(rng: np.random.Generator, count: int) -> Array:
            return contrasts[:, rng.permuted(np.tile(np.arange(n_blocks), (count, 1)), axis=1)]

        resamples = f"permutations of {n_blocks:,} blocks of {length:,} rows"
        return cls(summing, np.eye(n_blocks) - 1 / n_blocks, contrasts, draw, least_of_samples(counts), resamples)

    def sums(self, features: Callable[[slice], Array]) -> Array:
        """The units' features, of shape (n_units, n_features)."""

        def part(rows: slice) -> Array:
            values = features(rows)
            return np.asarray(self.summing[:, rows].astype(values.dtype) @ values, np.float64)

        parts = over_rows(part, self.summing.shape[1])
        return np.asarray(self.mixing @ sum(parts))

    def scores(self, sums: Array, weights: Array | None, permutations: Permutations) -> Array:
        """Scores of shape (1 + n_resamples, n_kernels), the observed first. With no `weights`, one for each feature."""

        def weighted(squares: Array) -> Array:
            return squares if weights is None else squares @ weights.T

        squared = weighted(sums**2)
        draws = chain([self.observed[:, None]], (self.draw(permutations.rng, n) for n in _batches(permutations.count)))
        found = [
            self.statistics(weighted(reduce(np.add, ((contrast @ sums) ** 2 for contrast in each))), each, squared)
            for each in draws
        ]
        return standardised(np.concatenate(found))

    def statistics(self, norms: Array, multipliers: Array, squared: Array) -> Array:
        """From each draw's squared `norms`, given the units' own in `squared`, of shape (n_units, n_kernels)."""
        # Without each unit's product with itself, units of unequal variance do not look different.
        return np.asarray((norms - np.sum(multipliers**2, axis=0) @ squared) / (squared.sum(axis=0) + TINY))

    def test(self, features: Features, permutations: Permutations) -> Significance:
        return self.verdict(self.scores(self.sums(features), features.weights, permutations), permutations)

    def verdict(self, scores: Array, permutations: Permutations) -> Significance:
        return permutations.verdict(scores, "MMD", approximate=True, resamples=self.resamples, least=self.least)


class Pairing(ABC):
    """The sum over rows of a product of two variables' features, split into terms that are independent.

    Attributes
    ----------
    blocks
        The rows from which the terms are made.
    units, resamples
        What the terms are, and how they are resampled, in words.
    """

    blocks: Sequence[Indices]
    units: str
    resamples: ClassVar[str] = "sign flips"

    @abstractmethod
    def terms(self, left: RowFeatures, right: RowFeatures) -> Array:
        """Of shape (n_terms, n_left_features × n_right_features)."""

    @property
    @abstractmethod
    def least(self) -> float:
        """The least p-value that all possible resamples could give."""

    def scores(self, lefts: Iterable[Features], right: Features, permutations: Permutations) -> Array:
        """HSIC's scores for each of `lefts`, of shape (1 + n_resamples, n_lefts, n_kernels), the observed first."""
        return np.stack([self._flipped(left, right, permutations) for left in lefts], axis=1)

    def memory(self, first: Array, second: Array) -> float:
        """The number of rows that count as one in a sum of products of these two centred variables."""
        if_independent = np.sum(first**2, axis=1) @ np.sum(second**2, axis=1)
        return max(1.0, float(np.sum(self.terms(first.__getitem__, second.__getitem__) ** 2) / if_independent))

    def verdict(self, scores: Array, measure: str, permutations: Permutations) -> Significance:
        resamples = f"{self.resamples} of {self.units}"
        return permutations.verdict(scores, measure, approximate=True, resamples=resamples, least=self.least)

    def centring_bias(self, left: Features, right: Features) -> Array | float:
        """For each product of features, what centring adds to the mean square of the sum of the terms."""
        return 0.0

    def _flipped(self, left: Features, right: Features, permutations: Permutations) -> Array:
        """The wild bootstrap: under the null hypothesis a term is as likely to have either sign."""
        if not (left.weights.size and right.weights.size):
            return np.zeros((1 + permutations.count, 1))
        terms, weights = self.terms(left, right), np.kron(left.weights, right.weights).T
        found = [(terms.sum(axis=0, keepdims=True) ** 2 - self.centring_bias(left, right)) @ weights]
        for count in _batches(permutations.count):
            found.append((signs(permutations.rng, count, len(terms)) @ terms) ** 2 @ weights)
        return standardised(np.concatenate(found) / (np.sum(terms**2, axis=0) @ weights + TINY))


class Exchange(ABC):
    """Which rearrangements of the rows are as likely as the observed one, if the null hypothesis is true."""

    least_rows: ClassVar[int] = 2

    @abstractmethod
    def comparison(self, samples: Sequence[Array], rng: np.random.Generator) -> Comparison:
        """How to compare samples, whose rows lie each under the last."""

    @abstractmethod
    def pairing(self, variables: Mapping[str, Array], most: int) -> Pairing | None:
        """How to test variables for dependence, or None if every row is a term. A series has up to `most` blocks."""

    @abstractmethod
    def check_samples(self, series: Iterable[tuple[str, Array]], sizes: Sequence[int], n_columns: int) -> None:
        """Refuse or warn if no comparison would be valid. `series` are the samples, or their columns, by name."""

    def take(self, rows: Indices) -> Self:
        """The same for some of the samples, or for all in another order."""
        return self

    def thinned(self, samples: Sequence[Array], most: int, rng: np.random.Generator) -> list[Array]:
        """Up to `most` rows of each sample, if rows can be left out with no harm to the design."""
        return list(samples)


def block_sums(blocks: Sequence[Indices], left: RowFeatures, right: RowFeatures) -> tuple[Array, Array, Array]:
    """Each block's sums of `left` and of `right`, each less its mean over all blocks, and of their products."""

    def sums(block: Indices) -> Array:
        total: Array = np.zeros(1)
        for start in range(0, len(block), _ROWS_AT_ONCE):
            rows = block[start : start + _ROWS_AT_ONCE]
            a, b = (np.hstack([np.ones((len(rows), 1)), side(rows)]) for side in (left, right))
            total = total + a.T @ b
        return total

    moments = np.array(list(thread_map(sums, blocks)))
    means = moments.sum(axis=0) / moments[:, 0, 0].sum()
    moments[:, 1:] -= means[1:, :1] * moments[:, :1]
    moments[:, :, 1:] -= means[:1, 1:] * moments[:, :, :1]
    return moments[:, 1:, 0], moments[:, 0, 1:], moments[:, 1:, 1:].reshape(len(blocks), -1)


def rows_by_code(codes: Indices) -> list[Indices]:
    """The rows that have each code, for codes that are counted from zero with no gaps."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def signs(rng: np.random.Generator, count: int, size: int) -> Array:
    return 2.0 * rng.integers(2, size=(count, size)) - 1


def standardised(statistics: Array) -> Array:
    """Statistics of about unit size, in the deviations of all but the first. Those that hardly vary score nothing."""
    return np.asarray((statistics - statistics[1:].mean(axis=0)) / statistics[1:].std(axis=0).clip(min=1e-3))


def _batches(count: int) -> list[int]:
    return [min(_DRAWS_AT_ONCE, count - start) for start in range(0, count, _DRAWS_AT_ONCE)]
