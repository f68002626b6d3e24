"""Are two variables independent, given a third (after Zhang et al. 2011)?"""

from functools import reduce
from typing import Any

import numpy as np
from scipy.special import chdtrc

from meanprocess._threads import threads
from meanprocess._types import Array, Indices, Seed
from meanprocess.columns import as_frame
from meanprocess.errors import InputError
from meanprocess.significance._confounders import (
    Basis,
    BasisRegression,
    bulk_scaled,
    compressed,
    curve_basis,
    ridge_bases,
    spline_size,
    standard_bases,
)
from meanprocess.significance._dependence import hsic_test
from meanprocess.significance._design import Design
from meanprocess.significance._exchange import Exchange, Pairing
from meanprocess.significance._features import KernelPCA, gaussian_kernels, over_rows, principal_axes, row_products
from meanprocess.significance._pvalues import LEAST_PVALUE, NO_VARIATION, Permutations, Significance
from meanprocess.significance._samples import normal_scores, paired, sorted_rows

MOST_COLUMNS = 200
MOST_CONFOUNDERS = 1000
_MOST_PRODUCTS = 1024
_MOST_RIDGE_COLUMNS = 40
_MOST_BLOCKS = 256
# How the chance of a false alarm is shared: a trend, any shape, and a trend that changes with z.
_SHARES = np.array([0.5, 0.3, 0.2])
_METHOD = "kernel conditional independence, regression on splines and landmarks, chi-square approximation"
_EXPLAINED = Significance(0.0, 1.0, "z determines x or y, so there is nothing left to test", approximate=False)


def conditional_independence_test(
    x: Any,
    y: Any,
    z: Any,
    *,
    serial: bool = False,
    groups: Any = None,
    places: Any = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Significance:
    """Test whether `x` and `y` are independent once `z` is known.

    No test can hold its level for every possible effect of `z`. This one does where that effect is smooth enough to
    learn from the rows at hand.

    Parameters
    ----------
    x, y, z : array, Series or DataFrame
        One or more columns each, of numbers, Booleans or labels. Rows are paired by position. If `z` is constant or
        has no columns, this is `independence_test`.
    serial : bool
        The rows are a stationary time series, in order. To test for Granger causality, put y's past in `z`.
    groups : array or Series, optional
        A label for each row. Rows with the same one, such as a person's visits, may depend on each other in any way.
    places : array of shape (n_rows, 2) or GeoSeries, optional
        Where each row lies on a map, whose neighbours may be alike. A GeoDataFrame or a DataArray brings its own.
    random_state : int or Generator, optional
        The seed of the rows from which the regression's directions are learned.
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
    rng = np.random.default_rng(random_state)
    with threads(n_jobs):
        variables, exchange = Design(serial, groups, places).paired({"x": x, "y": y, "z": z})
        if not as_frame(variables["z"], "z").shape[1]:
            del variables["z"]
        x, y, *rest = paired(variables, max(10, exchange.least_rows))
        if not rest or not rest[0].size:
            return hsic_test(x, y, Permutations(999, rng), exchange)
        if not (x.size and y.size):
            return NO_VARIATION
        _check_widths(x, y, rest[0])
        order = rng.permutation(sorted_rows(x, y, rest[0]))
        x, y, z = (bulk_scaled(points[order]) for points in (x, y, rest[0]))
        return _test(x, y, z, np.argsort(order), exchange)


def _check_widths(x: Array, y: Array, z: Array) -> None:
    for name, points, most in (("x", x, MOST_COLUMNS), ("y", y, MOST_COLUMNS), ("z", z, MOST_CONFOUNDERS)):
        if points.shape[1] > most:
            raise InputError(
                f"{name} has {points.shape[1]:,} columns, counting one for each label, and the limit is {most:,}. "
                "Give fewer columns, or merge rare labels."
            )


def _test(x: Array, y: Array, z: Array, given_order: Indices, exchange: Exchange) -> Significance:
    # x less any function of z tells as much as x does, given z, and its features are far easier to regress.
    bases, confounders = standard_bases(z), compressed(z)
    bases += _ridges(confounders, [compressed(x), compressed(y)], 1)
    errors, trends = _detrended(bases, [x, y])
    if any(not error.size for error in errors):
        return _EXPLAINED
    features = [_features(error) for error in errors]
    bases += [curve_basis(trend, spline_size(len(z))) for trend in trends if np.ptp(trend) > 1e-6]
    bases += _ridges(confounders, [np.hstack([linear[:, :1], curved[:, :1]]) for linear, curved in features], 2)
    sets = [part for pair in features for part in pair]
    regression = BasisRegression(bases, sets)
    residuals, leverage = regression.residuals()
    x_linear, x_curved, y_linear, y_curved = (each[given_order] for each in residuals)
    scores, leverage = normal_scores(z[given_order]), leverage[given_order]
    if pairing := exchange.pairing({"x": x_linear, "y": y_linear}, _MOST_BLOCKS):
        # Slow functions of z take a larger part of slow noise than their number says. The plain ones have all
        # of z's memory and the roughest none, so the geometric mean stands for them.
        memory = pairing.memory(scores, np.hstack([x_linear, y_linear]))
        leverage = (leverage * np.sqrt(memory)).clip(max=0.75)

    x_all, y_all = np.hstack([x_linear, x_curved]), np.hstack([y_linear, y_curved])
    local = KernelPCA.fit(scores, gaussian_kernels(scores, 3)[1:2], rank=min(2 + 2 * z.shape[1], 16))
    where = local.stored().values * np.sqrt(local.weights)
    views = [(x_linear, y_linear), (x_all, y_all), (row_products(x_linear[:, :4], y_linear[:, :4]), where)]
    statistics, pvalues = np.array([_zero_covariance(*view, leverage, pairing) for view in views]).T
    # Simes's rule, weighted: the views overlap, so Bonferroni's would be needlessly strict.
    order = np.argsort(pvalues)
    pvalue = np.min(pvalues[order] / np.cumsum(_SHARES[order])).clip(LEAST_PVALUE, 1)
    method = f"{_METHOD} over {pairing.units}" if pairing else _METHOD
    return Significance(float(statistics.max()), float(pvalue), method, True, float(pvalue))


def _ridges(confounders: Array, targets: list[Array], count: int) -> list[Basis]:
    if not 1 < confounders.shape[1] <= min(_MOST_RIDGE_COLUMNS, len(confounders) / 5):
        return []
    return [basis for each in targets for column in each.T[:count] for basis in ridge_bases(confounders, column)]


def _detrended(bases: list[Basis], variables: list[Array]) -> tuple[list[Array], list[Array]]:
    """Each variable's columns less their trends in z, without those that z determines, and its strongest trend."""
    # Outliers may be noise, which is best compressed, or follow z's own, which that would bend. The closer fit wins.
    versions = [
        [compressed(points), *([points] if (compressed(points) != points).any() else [])] for points in variables
    ]
    fitted = iter(BasisRegression(bases, [each for version in versions for each in version]).errors())
    errors, trends = [], []
    for version in versions:
        values, error = min(((each, next(fitted)) for each in version), key=lambda fit: np.median(np.abs(fit[1])))
        trend = compressed(values - error)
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
    components = KernelPCA.fit(
        scores, gaussian_kernels(scores, 4)[2:3], rank=min(4 * variances.size, variances.size + 12)
    )
    smooth = components.stored().values * components.weights**0.25
    bent = smooth - linear @ (linear.T @ smooth / len(scores))
    sizes, axes = principal_axes(bent, min(3 * variances.size, 12), negligible=0.02)
    curved = bent @ axes[:, sizes > 1e-6] / np.sqrt(sizes[:1].sum() or 1)
    return linear, curved


def _zero_covariance(left: Array, right: Array, leverage: Array, pairing: Pairing | None = None) -> tuple[float, float]:
    """Test that every product of a column of `left` and one of `right` has mean zero. Gives a score and a p-value.

    The squared norm of their sum is a weighted sum of chi-squares, whose first three cumulants are traces.
    The independent terms of the sum are the rows, or those of a `pairing`.
    """
    left, right = sorted((left, right), key=lambda side: side.shape[1])
    left = left[:, : int(_MOST_PRODUCTS**0.5)]
    right = right[:, : _MOST_PRODUCTS // left.shape[1]]
    # The regression has shrunk each residual's variance by 1 − leverage, but the sum's variance only once.
    restored = left / np.sqrt((1 - leverage).clip(min=1e-3))[:, None]

    if pairing:
        held = pairing.terms(restored.__getitem__, right.__getitem__)
        n_terms, total = len(held), pairing.terms(left.__getitem__, right.__getitem__).sum(axis=0)
    else:
        n_terms, total = len(left), left.T @ right

    def terms(some: slice) -> Array:
        return held[some] if pairing else row_products(restored[some], right[some])

    def scatter(some: slice) -> Array:
        products = terms(some)
        return np.asarray(products.T @ products)

    def own_terms(some: slice) -> Array:
        products = terms(some)
        sizes = np.sum(products**2, axis=1)
        return np.array([sizes @ sizes, sizes @ (3 * np.sum(products @ covariance * products, axis=1) - 2 * sizes**2)])

    covariance = reduce(np.add, over_rows(scatter, n_terms))
    traces = np.array([np.sum(covariance**2), np.sum(covariance * (covariance @ covariance))])
    # A row's product with itself adds to the statistic's mean, but does not vary.
    second, third = (traces - sum(over_rows(own_terms, n_terms))).clip(min=0.2 * traces)
    if second < 1e-18:
        return 0.0, 1.0
    score = (np.sum(total**2) - np.trace(covariance)) / np.sqrt(2 * second)
    freedom = second**3 / third**2
    return float(score), float(chdtrc(freedom, max(0.0, freedom + score * np.sqrt(2 * freedom))))
