"""Are two variables independent?"""

from typing import Any

import numpy as np

from meanprocess._threads import threads
from meanprocess._types import Array, Seed
from meanprocess.significance._exact import grams, paired_scores
from meanprocess.significance._grouped import GROUPS, grouped_scores
from meanprocess.significance._permutation import NO_VARIATION, Permutations
from meanprocess.significance._result import Significance
from meanprocess.significance._samples import normal_scores, paired
from meanprocess.significance._spectrum import Spectrum, kernel_ladder

EXACT_ROWS = 500
_KERNELS = 4
_RANK = 96


def independence_test(
    x: Any, y: Any, *, n_resamples: int = 999, random_state: Seed = None, n_jobs: int | None = None
) -> Significance:
    """Test whether two variables are independent, by the Hilbert–Schmidt independence criterion.

    Parameters
    ----------
    x, y : array, Series or DataFrame
        One or more columns each, of numbers, Booleans or labels. Rows are paired by position. Above 500 rows,
        landmarks stand in for the kernels.
    n_resamples : int
        The number of permutations. The least possible p-value is 1 / (1 + `n_resamples`).
    random_state : int or Generator, optional
        The seed of the permutations.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Returns
    -------
    Significance
        With `statistic`, `pvalue`, `method` and `approximate`.

    Examples
    --------
    >>> x = np.linspace(-1, 1, 50)
    >>> independence_test(x, x**2, random_state=0).pvalue
    0.001
    """
    permutations = Permutations(n_resamples, np.random.default_rng(random_state))
    with threads(n_jobs):
        return permuted_hsic(paired({"x": x, "y": y}, 4, permutations.rng), permutations)


def permuted_hsic(variables: list[Array], permutations: Permutations) -> Significance:
    """The test, on two encoded variables."""
    if not all(points.size for points in variables):
        return NO_VARIATION
    n_rows, scored = len(variables[0]), [normal_scores(points) for points in variables]
    if approximate := n_rows > EXACT_ROWS:
        x, y = (Spectrum.fit(points, kernel_ladder(points, _KERNELS), _RANK) for points in scored)
        scores = grouped_scores(x, y, n_rows, permutations.of(GROUPS))
    else:
        left, right = (grams(points, kernel_ladder(points, _KERNELS)) for points in scored)
        scores = paired_scores(left, right, permutations.of(n_rows))
    return permutations.verdict(scores, "HSIC", approximate=approximate)
