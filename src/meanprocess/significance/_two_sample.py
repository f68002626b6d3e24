"""Do two samples come from one distribution?"""

from typing import Any

import numpy as np

from meanprocess._threads import threads
from meanprocess._types import Array, Seed
from meanprocess.significance._exact import grams, marked_scores
from meanprocess.significance._grouped import GROUPS, grouped_scores
from meanprocess.significance._permutation import NO_VARIATION, Permutations
from meanprocess.significance._result import Significance
from meanprocess.significance._samples import normal_scores, pooled
from meanprocess.significance._spectrum import Spectrum, kernel_ladder, landmark_count

EXACT_ROWS = 1500
_KERNELS = 5


def two_sample_test(
    x: Any, y: Any, *, n_resamples: int = 999, random_state: Seed = None, n_jobs: int | None = None
) -> Significance:
    """Test whether two samples come from the same distribution, by the maximum mean discrepancy.

    Parameters
    ----------
    x, y : array, Series or DataFrame
        A row for each observation, and the same columns in both: numbers, Booleans or labels. The numbers of rows may
        differ. Above 1,500 rows in all, landmarks stand in for the kernels.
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
    >>> rng = np.random.default_rng(0)
    >>> two_sample_test(rng.normal(0, 1, 100), rng.normal(0, 3, 150), random_state=0).pvalue
    0.001
    """
    permutations = Permutations(n_resamples, np.random.default_rng(random_state))
    with threads(n_jobs):
        points, marks = pooled(x, y, permutations.rng)
        if not points.size:
            return NO_VARIATION
        points = normal_scores(points)
        kernels = kernel_ladder(points, _KERNELS)
        if approximate := len(points) > EXACT_ROWS:
            spectrum = Spectrum.fit(points, kernels, rank=landmark_count(points))
            scores = grouped_scores(spectrum, _Marks(marks), len(points), permutations.of(GROUPS))
        else:
            scores = marked_scores(grams(points, kernels), marks, permutations.of(len(points)))
    return permutations.verdict(scores, "MMD", approximate=approximate)


class _Marks:
    """Which sample each row is from, as one standardised feature."""

    weights: Array = np.ones((1, 1))

    def __init__(self, marks: Array) -> None:
        self._values: Array = (marks - marks.mean()) / marks.std()

    def __call__(self, rows: slice) -> Array:
        return self._values[rows]
