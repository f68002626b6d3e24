"""From the scores of several kernels under permutation to one p-value (Biggs, Schrab and Gretton 2023)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaincc, gammaln, logsumexp

from meanprocess._types import Array, Indices
from meanprocess.errors import InputError

LEVEL = 0.05
MOST_RESAMPLES = 99_999
LEAST_PVALUE = float(np.finfo(np.float64).tiny)
# A tail fitted to a thousand permutations can say no more than this.
LEAST_TAIL = 1e-12
# Scores are summed in single precision. Those that differ by less than this are ties.
_ROUNDING = 1e-4
# The tail is fitted beyond this many of the largest permutations, if they are at most a tenth of all.
_TAIL_COUNT = 20


@dataclass(frozen=True)
class Significance:
    """The outcome of a test. It unpacks as `statistic, pvalue`, as SciPy's do.

    Attributes
    ----------
    statistic : float
        Larger with stronger evidence against the null hypothesis, and free of units.
    pvalue : float
        Above zero, and at most one.
    method : str
        How they were computed, in words.
    approximate : bool
        Whether landmarks stood in for the kernels.
    pvalue_tail : float
        `pvalue`, continued by a fitted tail where few permutations or none reach the statistic, down to 1e-12. Use
        this one to correct for many tests.
    lag : int or None
        After a search over `lags`, the one with the strongest dependence. It is positive where x comes before y.
    """

    statistic: float
    pvalue: float
    method: str
    approximate: bool
    pvalue_tail: float = 1.0
    lag: int | None = None

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue))


NO_VARIATION = Significance(0.0, 1.0, "a variable is constant, so there is nothing to test", approximate=False)


@dataclass(frozen=True)
class Permutations:
    """`count` random orders, and the verdict on the scores that they give."""

    count: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        if not isinstance(self.count, Integral) or not 1 <= self.count <= MOST_RESAMPLES:
            raise InputError(f"n_resamples is {self.count!r}. Give a whole number from 1 to {MOST_RESAMPLES:,}.")

    def of(self, size: int) -> Indices:
        """Orders of `size` things, of shape (1 + count, size). The first is the observed one."""
        orders = np.tile(np.arange(size, dtype=np.int32), (1 + self.count, 1))
        self.rng.permuted(orders[1:], axis=1, out=orders[1:])
        return orders

    def verdict(
        self,
        scores: Array,
        measure: str,
        *,
        approximate: bool = False,
        resamples: str = "permutations",
        least: float = 0.0,
    ) -> Significance:
        """Rank the observed row of `scores` among the others.

        `resamples` says what the others are. `least` is the least p-value that the complete set of
        them could give, where the fitted tail stops.
        """
        statistics = fused(scores)
        pvalue = float(_reached(statistics).mean())
        kernels = "kernels approximated on landmarks" if approximate else "exact kernels"
        method = f"{measure}, {kernels}, {self.count:,} {resamples}"
        tail = max(_tail(scores, statistics) or pvalue, min(least, pvalue))
        return Significance(float(statistics[0]), pvalue, method, approximate, tail)


def least_of_samples(sizes: Sequence[int]) -> float:
    """The chance that a permutation deals the samples as they were. Those of one size may change places.

    >>> round(1 / least_of_samples([2, 3])), round(1 / least_of_samples([5, 5]))
    (10, 126)
    """
    alike = np.array([*sizes, *Counter(sizes).values()])
    return float(np.exp(gammaln(alike + 1).sum() - gammaln(sum(sizes) + 1)))


def least_of_pairs(count: int) -> float:
    """The chance that a permutation pairs all the rows, or blocks, as they were."""
    return float(np.exp(-gammaln(count + 1)))


def fused(scores: Array) -> Array:
    """The soft maximum over the kernels, which lie along the last axis."""
    return np.asarray(logsumexp(scores, axis=-1) - np.log(scores.shape[-1]))


def _reached(statistics: Array) -> NDArray[np.bool_]:
    return np.asarray(statistics >= statistics[0] - _ROUNDING * max(1.0, abs(statistics[0])))


def _tail(scores: Array, statistics: Array) -> float | None:
    """The chance of a statistic as large as the first, or None where the permutations themselves say it better.

    A score is about a weighted sum of chi-squares, so each kernel gets the gamma tail that has its three moments.
    The sum of those tails gives the shape beyond the largest permutations, and they give the height.
    """
    observed, others = statistics[0], statistics[1:]
    if len(others) < 10 * _TAIL_COUNT - 1 or observed <= (start := np.sort(others)[-_TAIL_COUNT]):
        return None
    mean, spread = scores[1:].mean(axis=0), scores[1:].std(axis=0)
    # Scores have unit variance. Far less shows that it lies in coincidences too rare for these permutations.
    if spread[scores[0].argmax()] < 0.5:
        return None
    spread = spread.clip(min=1e-9)
    shape = 4 / np.mean(((scores[1:] - mean) / spread) ** 3, axis=0).clip(min=0.1) ** 2

    def beyond(statistic: float) -> float:
        # The soft maximum lies between the largest score and that less log(kernels).
        deviations = (statistic + np.log(scores.shape[1]) / 2 - mean) / spread
        return float(gammaincc(shape, (shape + deviations * np.sqrt(shape)).clip(min=0)).sum())

    fitted = _TAIL_COUNT / len(others) * beyond(observed) / max(beyond(start), LEAST_PVALUE)
    return max(fitted, float(_reached(statistics)[1:].mean()), LEAST_TAIL)


def holm(pvalues: ArrayLike) -> Array:
    """Adjust p-values, however they depend on each other, for the chance of any false alarm among them (Holm 1979).

    >>> holm([0.04, 0.01, 0.03])
    array([0.06, 0.03, 0.06])
    """
    pvalues = np.asarray(pvalues, np.float64)
    order, adjusted = np.argsort(pvalues), np.empty_like(pvalues)
    adjusted[order] = np.maximum.accumulate(pvalues[order] * np.arange(pvalues.size, 0, -1)).clip(max=1)
    return adjusted
