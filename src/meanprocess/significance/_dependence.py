"""Are two variables independent, and do three interact?"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from meanprocess._threads import threads
from meanprocess._types import Array, Indices, Seed
from meanprocess.errors import InputError
from meanprocess.significance._features import Features, KernelPCA, ProductFeatures, StoredFeatures, gaussian_kernels
from meanprocess.significance._pvalues import NO_VARIATION, Permutations, Significance, fused, least_of_pairs
from meanprocess.significance._samples import normal_scores, paired, shuffled
from meanprocess.significance._scores import GROUPS, grams, grouped_scores, paired_scores
from meanprocess.significance._series import LEAST_ROWS, dependence_blocks, warn_if_serial

Item = TypeVar("Item")

EXACT_ROWS = 500
MOST_LAGS = 1001
_KERNELS = 4
_RANK, _SERIAL_RANK, _INTERACTION_RANK = 96, 32, 20


def independence_test(
    x: Any,
    y: Any,
    *,
    serial: bool = False,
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
    permutations, serial = Permutations(n_resamples, np.random.default_rng(random_state)), serial or lags is not None
    with threads(n_jobs):
        x, y = paired({"x": x, "y": y}, LEAST_ROWS if serial else 4)
        return hsic_test(x, y, permutations, serial, lags)


def hsic_test(
    x: Array, y: Array, permutations: Permutations, serial: bool, lags: int | Iterable[int] | None = None
) -> Significance:
    """The test of independence, on two encoded variables."""
    n_rows, shifts = len(x), _checked_lags(lags, len(x))
    if not (x.size and y.size):
        return NO_VARIATION
    variables = {"x": normal_scores(x), "y": normal_scores(y)}
    if serial:
        rows = dependence_blocks(variables, GROUPS).rows(n_rows, GROUPS)
        a, b = (
            KernelPCA.fit(each, gaussian_kernels(each, _KERNELS), _SERIAL_RANK).stored() for each in variables.values()
        )
        later, orders = _dealt(b, rows), permutations.of(len(rows))
        # The few rows that a lag pushes off one end come round at the other, and only add noise.
        by_lag = [grouped_scores(_dealt(a, (rows - lag) % n_rows), later, rows.size, orders) for lag in shifts]
        standardised = _standardised(np.stack(by_lag, axis=1))
        measure = "HSIC" if lags is None else f"HSIC at {len(shifts)} lags"
        scores = np.hstack([*standardised.swapaxes(0, 1)])
        verdict = permutations.verdict(scores, measure, blocks=rows.shape, least=least_of_pairs(len(rows)))
        return verdict if lags is None else replace(verdict, lag=shifts[fused(standardised[0]).argmax()])
    warn_if_serial(variables)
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
        variables = [normal_scores(each) for each in paired({"x": x, "y": y, "z": z}, LEAST_ROWS if serial else 4)]
        if not all(points.size for points in variables):
            return NO_VARIATION
        n_rows, named, blocks = len(variables[0]), dict(zip("xyz", variables, strict=True)), None
        if not serial:
            warn_if_serial(named)
            variables = shuffled(variables, permutations.rng)
        # Three narrow kernels multiply to almost nothing, so only the middle widths are used.
        inputs = [(points, gaussian_kernels(points, _KERNELS)[1:3]) for points in variables]
        if serial:
            rows = dependence_blocks(named, GROUPS).rows(n_rows, GROUPS)
            dealt = [_dealt(KernelPCA.fit(*each, _INTERACTION_RANK).stored(), rows) for each in inputs]
            blocks, scores = rows.shape, _lancaster(dealt, rows.size, permutations.of(len(rows)))
            scores = [_standardised(each[:, None])[:, 0] for each in scores]
        elif n_rows > EXACT_ROWS:
            components = [KernelPCA.fit(*each, _INTERACTION_RANK) for each in inputs]
            scores = _lancaster(components, n_rows, permutations.of(GROUPS))
        else:
            matrices, orders = [grams(*each) for each in inputs], permutations.of(n_rows)
            scores = [paired_scores(a, [m * n for m in b for n in c], orders) for a, b, c in _turns(matrices)]
    least = least_of_pairs(blocks[0] if blocks else n_rows)
    verdicts = [
        permutations.verdict(each, "Lancaster interaction", approximate=n_rows > EXACT_ROWS, blocks=blocks, least=least)
        for each in scores
    ]
    weakest = max(verdicts, key=lambda verdict: (verdict.pvalue, -verdict.statistic))
    return replace(weakest, pvalue_tail=max(verdict.pvalue_tail for verdict in verdicts))


def _lancaster(three: Sequence[Features], n_rows: int, orders: Indices) -> list[Array]:
    return [grouped_scores(a, ProductFeatures(b, c), n_rows, orders) for a, b, c in _turns(three)]


def _turns(three: Sequence[Item]) -> Iterator[tuple[Item, Item, Item]]:
    """Each in turn, followed by the other two."""
    return ((three[i], three[i - 1], three[i - 2]) for i in range(3))


def _dealt(features: StoredFeatures, rows: Indices) -> StoredFeatures:
    """The rows of blocks in the order that makes each block a group of `grouped_scores`."""
    return replace(features, values=features.values[rows.T.ravel()])


def _standardised(scores: Array) -> Array:
    """Scores of shape (n_orders, n_lags, n_kernels) in their own deviations, which memory raises unevenly."""
    spread = scores[1:].std(axis=(0, 1))
    return np.asarray((scores - scores[1:].mean(axis=(0, 1))) / np.where(spread > 1e-3, spread, 1))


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
