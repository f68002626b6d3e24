"""From the scores of several kernels under permutation to one p-value (Biggs, Schrab and Gretton 2023)."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from scipy.special import logsumexp

from meanprocess._types import Array, Indices
from meanprocess.errors import InputError
from meanprocess.significance._result import Significance

MOST_RESAMPLES = 99_999
# Scores are summed in single precision. Those that differ by less than this are ties.
_ROUNDING = 1e-4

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

    def verdict(self, scores: Array, measure: str, *, approximate: bool) -> Significance:
        """Fuse the kernels by a soft maximum, and rank the observed row of `scores` among the others."""
        fused = logsumexp(scores, axis=1) - np.log(scores.shape[1])
        pvalue = np.mean(fused >= fused[0] - _ROUNDING * max(1.0, abs(fused[0])))
        kernels = "kernels approximated on landmarks" if approximate else "exact kernels"
        return Significance(
            float(fused[0]), float(pvalue), f"{measure}, {kernels}, {self.count:,} permutations", approximate
        )
