"""Are two variables independent, and do three interact?"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from meanprocess._threads import threads
from meanprocess._types import Array, Seed
from meanprocess.errors import InputError
from meanprocess.kernels import Gaussian
from meanprocess.significance._design import Design
from meanprocess.significance._exchange import Exchange
from meanprocess.significance._features import KernelPCA, ProductFeatures, TakenFeatures, gaussian_kernels
from meanprocess.significance._pvalues import NO_VARIATION, Permutations, Significance, fused, least_of_pairs
from meanprocess.significance._samples import normal_scores, paired, shuffled
from meanprocess.significance._scores import GROUPS, grams, grouped_scores, paired_scores

Item = TypeVar("Item")

EXACT_ROWS = 500
MOST_LAGS = 1001
_KERNELS = 4
_LANCASTER = "Lancaster interaction"
_RANK, _DEPENDENT_RANK, _INTERACTION_RANK = 96, 32, 20


def independence_test(
    x: Any,
    y: Any,
    *,
    serial: bool = False,
    groups: Any = None,
    places: Any = None,
    lags: int | Iterable[int] | None = None,
    n_resamples: int = 999,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Significance:
    """Test whether two variables are independent, by the Hilbert–Schmidt independence criterion (HSIC).

    Parameters
    ----------
    x, y : array, Series or DataFrame
        One or more columns each, of numbers, Booleans or labels. Rows are paired by position. Above 500 rows,
        landmarks stand in for the kernels.
    serial : bool
        The rows are a stationary time series, in order. Blocks of them are permuted, of a length that the data set.
    groups : array or Series, optional
        A label for each row. Rows with the same one, such as a person's visits, may depend on each other in any way.
    places : array of shape (n_rows, 2) or GeoSeries, optional
        Where each row lies on a map, whose neighbours may be alike. A GeoDataFrame or a DataArray brings its own.
    lags : int or list of int, optional
        Search these lags, in rows, and report the strongest as `lag`. At lag 3, x is paired with the y that comes three
        rows later. One number n stands for all from −n to n. The p-value allows for the search. Implies `serial`.
    n_resamples : int
        The number of permutations. The least possible `pvalue` is 1 / (1 + `n_resamples`).
    random_state : int or Generator, optional
        The seed of the permutations.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Returns
    -------
    Significance
        With `statistic`, `pvalue`, `pvalue_tail`, `lag`, `method` and `approximate`.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=200)
    >>> independence_test(x, x**2, random_state=0).pvalue
    0.001
    >>> independence_test(x[3:], x[:-3] ** 2, lags=5, random_state=0).lag
    3
    """
    permutations = Permutations(n_resamples, np.random.default_rng(random_state))
    with threads(n_jobs):
        variables, exchange = Design(serial or lags is not None, groups, places).paired({"x": x, "y": y})
        x, y = paired(variables, max(4, exchange.least_rows))
        return hsic_test(x, y, permutations, exchange, lags)


def hsic_test(
    x: Array, y: Array, permutations: Permutations, exchange: Exchange, lags: int | Iterable[int] | None = None
) -> Significance:
    """The test of independence, on two encoded variables."""
    n_rows, shifts = len(x), _checked_lags(lags, len(x))
    if not (x.size and y.size):
        return NO_VARIATION
    variables = {"x": normal_scores(x), "y": normal_scores(y)}
    if pairing := exchange.pairing(variables, GROUPS):
        a, b = (
            KernelPCA.fit(each, gaussian_kernels(each, _KERNELS), _DEPENDENT_RANK).stored()
            for each in variables.values()
        )
        # The few rows that a lag pushes off one end come round at the other, and only add noise.
        lagged = (TakenFeatures(a, np.roll(np.arange(n_rows), lag)) for lag in shifts)
        by_lag = pairing.scores(lagged, b, permutations)
        measure = "HSIC" if lags is None else f"HSIC at {len(shifts)} lags"
        verdict = pairing.verdict(by_lag.reshape(len(by_lag), -1), measure, permutations)
        return verdict if lags is None else replace(verdict, lag=shifts[fused(by_lag[0]).argmax()])
    inputs = [(each, gaussian_kernels(each, _KERNELS)) for each in shuffled([*variables.values()], permutations.rng)]
    if approximate := n_rows > EXACT_ROWS:
        left, right = (KernelPCA.fit(*each, _RANK) for each in inputs)
        scores = grouped_scores(left, right, n_rows, permutations.of(GROUPS))
    else:
        scores = paired_scores(grams(*inputs[0]), grams(*inputs[1]), permutations.of(n_rows))
    return permutations.verdict(scores, "HSIC", approximate=approximate, least=least_of_pairs(n_rows))


def interaction_test(
    x: Any,
    y: Any,
    z: Any,
    *,
    serial: bool = False,
    groups: Any = None,
    places: Any = None,
    n_resamples: int = 999,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Significance:
    """Test for a three-way (Lancaster) interaction, which can exist when every pair of variables is independent.

    The null hypothesis is that at least one of the variables is independent of the other two together
    (Sejdinovic, Gretton and Bergsma 2013).

    Parameters
    ----------
    x, y, z : array, Series or DataFrame
        One or more columns each, of numbers, Booleans or labels. Rows are paired by position. Above 500 rows,
        landmarks stand in for the kernels.
    serial : bool
        The rows are a stationary time series, in order. Blocks of them are permuted, of a length that the data set.
    groups : array or Series, optional
        A label for each row. Rows with the same one, such as a person's visits, may depend on each other in any way.
    places : array of shape (n_rows, 2) or GeoSeries, optional
        Where each row lies on a map, whose neighbours may be alike. A GeoDataFrame or a DataArray brings its own.
    n_resamples : int
        The number of permutations of each variable. The least possible `pvalue` is 1 / (1 + `n_resamples`).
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
        given, exchange = Design(serial, groups, places).paired({"x": x, "y": y, "z": z})
        variables = [normal_scores(each) for each in paired(given, max(4, exchange.least_rows))]
        if not all(points.size for points in variables):
            return NO_VARIATION
        if pairing := exchange.pairing(dict(zip("xyz", variables, strict=True)), GROUPS):
            stored = [_interaction_features(points).stored() for points in variables]
            scores = [pairing.scores([a], ProductFeatures(b, c), permutations)[:, 0] for a, b, c in _turns(stored)]
            verdicts = [pairing.verdict(each, _LANCASTER, permutations) for each in scores]
        else:
            verdicts = _interaction_of_rows(shuffled(variables, permutations.rng), permutations)
    weakest = max(verdicts, key=lambda verdict: (verdict.pvalue, -verdict.statistic))
    return replace(weakest, pvalue_tail=max(verdict.pvalue_tail for verdict in verdicts))


def _interaction_of_rows(variables: Sequence[Array], permutations: Permutations) -> list[Significance]:
    """A verdict for each variable, from permutations of its rows."""
    n_rows = len(variables[0])
    if approximate := n_rows > EXACT_ROWS:
        features, orders = [_interaction_features(points) for points in variables], permutations.of(GROUPS)
        scores = [grouped_scores(a, ProductFeatures(b, c), n_rows, orders) for a, b, c in _turns(features)]
    else:
        matrices, orders = [grams(points, _middle_kernels(points)) for points in variables], permutations.of(n_rows)
        scores = [paired_scores(a, [m * n for m in b for n in c], orders) for a, b, c in _turns(matrices)]
    least = least_of_pairs(n_rows)
    return [permutations.verdict(each, _LANCASTER, approximate=approximate, least=least) for each in scores]


def _middle_kernels(points: Array) -> list[Gaussian]:
    # Three narrow kernels multiply to almost nothing.
    return gaussian_kernels(points, _KERNELS)[1:3]


def _interaction_features(points: Array) -> KernelPCA:
    return KernelPCA.fit(points, _middle_kernels(points), _INTERACTION_RANK)


def _turns(three: Sequence[Item]) -> Iterator[tuple[Item, Item, Item]]:
    """Each in turn, followed by the other two."""
    return ((three[i], three[i - 1], three[i - 2]) for i in range(3))


def _checked_lags(lags: int | Iterable[int] | None, n_rows: int) -> list[int]:
    if lags is None:
        return [0]
    given = range(-int(lags), int(lags) + 1) if isinstance(lags, Integral) else lags
    found = list(islice(given, MOST_LAGS + 1)) if isinstance(given, Iterable) else []
    if not 0 < len(found) <= MOST_LAGS or not all(isinstance(lag, Integral) for lag in found):
        raise InputError(f"lags is {lags!r}. Give a number of rows, such as 12, or a list of up to {MOST_LAGS:,} lags.")
    if (longest := max(map(abs, found))) > n_rows // 4:
        raise InputError(f"A lag of {longest:,} is too long for {n_rows:,} rows. Give lags of up to {n_rows // 4:,}.")
    return sorted(set(map(int, found)))
