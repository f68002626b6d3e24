"""Are two variables independent, given a third (after Zhang et al. 2011)?"""

from functools import reduce
from typing import Any

import numpy as np
from scipy.special import chdtrc

from meanprocess._threads import threads
from meanprocess._types import Array, Seed
from meanprocess.columns import as_frame
from meanprocess.errors import InputError
from meanprocess.significance._dictionary import (
    Block,
    base_blocks,
    bulk_scaled,
    ridge_blocks,
    spline_block,
    spline_size,
    tamed,
)
from meanprocess.significance._grouped import row_products
from meanprocess.significance._independence import permuted_hsic
from meanprocess.significance._permutation import NO_VARIATION, Permutations
from meanprocess.significance._regression import Regression, over_rows
from meanprocess.significance._result import Significance
from meanprocess.significance._samples import normal_scores, paired
from meanprocess.significance._spectrum import Spectrum, kernel_ladder, principal_axes

MOST_COLUMNS = 200
MOST_CONFOUNDERS = 1000
_MOST_PRODUCTS = 1024
_MOST_RIDGE_COLUMNS = 40
# How the chance of a false alarm is shared: a trend, any shape, and a trend that changes with z.
_SHARES = np.array([0.5, 0.3, 0.2])
_METHOD = "kernel conditional independence, regression on splines and landmarks, chi-square approximation"
_EXPLAINED = Significance(0.0, 1.0, "z determines x or y, so there is nothing left to test", approximate=False)


def conditional_independence_test(
    x: Any, y: Any, z: Any, *, random_state: Seed = None, n_jobs: int | None = None
) -> Significance:
    """Test whether `x` and `y` are independent once `z` is known.

    No test can hold its level for every possible effect of `z`. This one does where that effect is smooth enough to
    learn from the rows at hand.

    Parameters
    ----------
    x, y, z : array, Series or DataFrame
        One or more columns each, of numbers, Booleans or labels. Rows are paired by position. If `z` is constant or
        has no columns, this is `independence_test`.
    random_state : int or Generator, optional
        The seed of the rows from which landmarks are chosen.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Returns
    -------
    Significance
        With `statistic`, `pvalue`, `method` and `approximate`.

    Examples
    --------
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 200))
    >>> conditional_independence_test(z**2 + a, z**2 + b, z, random_state=0).pvalue > 0.05
    True
    >>> conditional_independence_test(z**2 + a, z**2 + a + b, z, random_state=0).pvalue < 0.001
    True
    """
    rng, given = np.random.default_rng(random_state), as_frame(z, "z")
    with threads(n_jobs):
        x, y, *rest = paired({"x": x, "y": y} | ({"z": z} if given.shape[1] else {}), 10, rng)
        if not rest or not rest[0].size:
            return permuted_hsic([x, y], Permutations(999, rng))
        if not (x.size and y.size):
            return NO_VARIATION
        _check_widths(x, y, rest[0])
        return _test(bulk_scaled(x), bulk_scaled(y), bulk_scaled(rest[0]))


def _check_widths(x: Array, y: Array, z: Array) -> None:
    for name, points, most in (("x", x, MOST_COLUMNS), ("y", y, MOST_COLUMNS), ("z", z, MOST_CONFOUNDERS)):
        if points.shape[1] > most:
            raise InputError(
                f"{name} has {points.shape[1]:,} columns, counting one for each label, and the limit is {most:,}. "
                "Give fewer columns, or merge rare labels."
            )


def _test(x: Array, y: Array, z: Array) -> Significance:
    # x less any function of z tells as much as x does, given z, and its features are far easier to regress.
    blocks, confounders = base_blocks(z), tamed(z)
    blocks += _ridges(confounders, [tamed(x), tamed(y)], 1)
    errors, trends = _detrended(blocks, [x, y])
    if any(not error.size for error in errors):
        return _EXPLAINED
    features = [_features(error) for error in errors]
    blocks += [spline_block(trend, spline_size(len(z))) for trend in trends if np.ptp(trend) > 1e-6]
    blocks += _ridges(confounders, [np.hstack([linear[:, :1], curved[:, :1]]) for linear, curved in features], 2)
    sets = [part for pair in features for part in pair]
    (x_linear, x_curved, y_linear, y_curved), leverage = Regression(blocks, sets).residuals()

    x_all, y_all = np.hstack([x_linear, x_curved]), np.hstack([y_linear, y_curved])
    scores = normal_scores(z)
    local = Spectrum.fit(scores, kernel_ladder(scores, 3)[1:2], rank=min(2 + 2 * z.shape[1], 16))
    where = np.concatenate(list(over_rows(local, len(z)))) * np.sqrt(local.weights)
    views = [(x_linear, y_linear), (x_all, y_all), (row_products(x_linear[:, :4], y_linear[:, :4]), where)]
    statistics, pvalues = np.array([_zero_covariance(*view, leverage) for view in views]).T
    # Simes's rule, weighted: the views overlap, so Bonferroni's would be needlessly strict.
    order = np.argsort(pvalues)
    pvalue = np.min(pvalues[order] / np.cumsum(_SHARES[order])).clip(np.finfo(np.float64).tiny, 1)
    return Significance(float(statistics.max()), float(pvalue), _METHOD, approximate=True)


def _ridges(confounders: Array, targets: list[Array], count: int) -> list[Block]:
    if not 1 < confounders.shape[1] <= min(_MOST_RIDGE_COLUMNS, len(confounders) / 5):
        return []
    return [block for each in targets for column in each.T[:count] for block in ridge_blocks(confounders, column)]


def _detrended(blocks: list[Block], variables: list[Array]) -> tuple[list[Array], list[Array]]:
    """Each variable's columns less their trends in z, without those that z determines, and its strongest trend."""
    # Outliers may be noise, which is best tamed, or follow z's own, which taming would bend. The closer fit wins.
    versions = [[tamed(points), *([points] if (tamed(points) != points).any() else [])] for points in variables]
    fitted = iter(Regression(blocks, [each for version in versions for each in version]).errors())
    errors, trends = [], []
    for version in versions:
        values, error = min(((each, next(fitted)) for each in version), key=lambda fit: np.median(np.abs(fit[1])))
        trend = tamed(values - error)
        trends.append(trend[:, trend.std(axis=0).argmax()])
        discrete = np.array([np.unique(column).size <= 2 for column in values.T])
        # A column of two values has one feature, itself.
        errors.append(np.where(discrete, values, error)[:, error.std(axis=0) > 1e-5])
    return errors, trends


def _features(errors: Array) -> tuple[Array, Array]:
    """Features of a variable that rise with its columns, and others that bend, each with its share of a kernel."""
    scores = normal_scores(errors)
    scores -= scores.mean(axis=0)
    variances, axes = principal_axes(scores, MOST_COLUMNS)
    linear = scores @ (axes / np.sqrt(variances))
    spectrum = Spectrum.fit(scores, kernel_ladder(scores, 4)[2:3], rank=min(4 * variances.size, variances.size + 12))
    smooth = np.concatenate(list(over_rows(spectrum, len(scores)))) * spectrum.weights**0.25
    bent = smooth - linear @ (linear.T @ smooth / len(scores))
    sizes, axes = principal_axes(bent, min(3 * variances.size, 12), negligible=0.02)
    curved = bent @ axes[:, sizes > 1e-6] / np.sqrt(sizes[:1].sum() or 1)
    return linear, curved


def _zero_covariance(left: Array, right: Array, leverage: Array) -> tuple[float, float]:
    """Test that every product of a column of `left` and one of `right` has mean zero. Gives a score and a p-value.

    The squared norm of their sum is a weighted sum of chi-squares, whose first three cumulants are traces.
    """
    left, right = sorted((left, right), key=lambda side: side.shape[1])
    left = left[:, : int(_MOST_PRODUCTS**0.5)]
    right = right[:, : _MOST_PRODUCTS // left.shape[1]]
    # The regression has shrunk each residual's variance by 1 − leverage, but the sum's variance only once.
    restored = left / np.sqrt((1 - leverage).clip(min=1e-3))[:, None]

    def scatter(rows: slice) -> Array:
        products = row_products(restored[rows], right[rows])
        return np.asarray(products.T @ products)

    def own_terms(rows: slice) -> Array:
        products = row_products(restored[rows], right[rows])
        sizes = np.sum(products**2, axis=1)
        return np.array([sizes @ sizes, sizes @ (3 * np.sum(products @ covariance * products, axis=1) - 2 * sizes**2)])

    covariance = reduce(np.add, over_rows(scatter, len(left)))
    traces = np.array([np.sum(covariance**2), np.sum(covariance * (covariance @ covariance))])
    # A row's product with itself adds to the statistic's mean, but does not vary.
    second, third = (traces - sum(over_rows(own_terms, len(left)))).clip(min=0.2 * traces)
    if second < 1e-18:
        return 0.0, 1.0
    score = (np.sum((left.T @ right) ** 2) - np.trace(covariance)) / np.sqrt(2 * second)
    freedom = second**3 / third**2
    return float(score), float(chdtrc(freedom, max(0.0, freedom + score * np.sqrt(2 * freedom))))
