"""Do three variables interact (Sejdinovic, Gretton and Bergsma 2013)?"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from meanprocess._threads import threads
from meanprocess._types import Seed
from meanprocess.significance._exact import grams, paired_scores
from meanprocess.significance._grouped import GROUPS, Products, grouped_scores
from meanprocess.significance._permutation import NO_VARIATION, Permutations
from meanprocess.significance._result import Significance
from meanprocess.significance._samples import normal_scores, paired
from meanprocess.significance._spectrum import Spectrum, kernel_ladder

Item = TypeVar("Item")

EXACT_ROWS = 500
_RANK = 20


def interaction_test(
    x: Any, y: Any, z: Any, *, n_resamples: int = 999, random_state: Seed = None, n_jobs: int | None = None
) -> Significance:
    """Test for a three-way (Lancaster) interaction, which can exist when every pair of variables is independent.

    The null hypothesis is that at least one of the variables is independent of the other two together.

    Parameters
    ----------
    x, y, z : array, Series or DataFrame
        One or more columns each, of numbers, Booleans or labels. Rows are paired by position. Above 500 rows,
        landmarks stand in for the kernels.
    n_resamples : int
        The number of permutations of each variable. The least possible p-value is 1 / (1 + `n_resamples`).
    random_state : int or Generator, optional
        The seed of the permutations.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Returns
    -------
    Significance
        With `statistic`, `pvalue`, `method` and `approximate`, for the variable whose p-value is largest.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).random((2, 60)) < 0.5
    >>> interaction_test(x, y, x ^ y, random_state=0).pvalue
    0.001
    """
    permutations = Permutations(n_resamples, np.random.default_rng(random_state))
    with threads(n_jobs):
        variables = [normal_scores(points) for points in paired({"x": x, "y": y, "z": z}, 4, permutations.rng)]
        if not all(points.size for points in variables):
            return NO_VARIATION
        n_rows = len(variables[0])
        # Three narrow kernels multiply to almost nothing, so only the middle of each ladder is used.
        ladders = [(points, kernel_ladder(points, 4)[1:3]) for points in variables]
        if approximate := n_rows > EXACT_ROWS:
            spectra, orders = [Spectrum.fit(*ladder, _RANK) for ladder in ladders], permutations.of(GROUPS)
            scores = [grouped_scores(a, Products(b, c), n_rows, orders) for a, b, c in _turns(spectra)]
        else:
            matrices, orders = [grams(*ladder) for ladder in ladders], permutations.of(n_rows)
            scores = [paired_scores(a, [m * n for m in b for n in c], orders) for a, b, c in _turns(matrices)]
    verdicts = (permutations.verdict(each, "Lancaster interaction", approximate=approximate) for each in scores)
    return max(verdicts, key=lambda verdict: (verdict.pvalue, -verdict.statistic))


def _turns(three: Sequence[Item]) -> Iterator[tuple[Item, Item, Item]]:
    """Each in turn, followed by the other two."""
    return ((three[i], three[i - 1], three[i - 2]) for i in range(3))
