"""Do two samples, or several, come from one distribution?"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from meanprocess._threads import threads
from meanprocess._types import Array, Indices, Seed
from meanprocess.errors import InputError, listing
from meanprocess.significance._design import Design
from meanprocess.significance._exchange import Exchange
from meanprocess.significance._features import (
    KernelPCA,
    StoredFeatures,
    TakenFeatures,
    WithLinearKernel,
    gaussian_kernels,
    landmark_count,
)
from meanprocess.significance._pvalues import NO_VARIATION, Permutations, Significance, holm, least_of_samples
from meanprocess.significance._samples import fingerprint, pooled, shuffled
from meanprocess.significance._scores import GROUPS, contrast_scores, grams, grouped_scores, sample_contrasts
from meanprocess.significance._series import Independent

EXACT_ROWS = 1500
_EXACT_PAIRS, _EXACT_PAIR_ROWS = 28, 500
MOST_SAMPLES = 50
KERNELS = 5


@dataclass(frozen=True)
class GroupSignificance(Significance):
    """The outcome of `k_sample_test`: that of any test, and which samples differ.

    Attributes
    ----------
    pairs : DataFrame
        Indexed by the `first` and `second` sample of each pair, with the clearest difference first: `statistic`,
        `pvalue`, and `pvalue_adjusted`, which allows for the number of pairs.
    """

    pairs: pd.DataFrame = field(kw_only=True, compare=False, repr=False)


def two_sample_test(
    x: Any,
    y: Any,
    *,
    serial: bool = False,
    groups: Any = None,
    places: Any = None,
    n_resamples: int = 999,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Significance:
    """Test whether two samples come from the same distribution, by the maximum mean discrepancy (MMD).

    Parameters
    ----------
    x, y : array, Series or DataFrame
        A row for each observation, and the same columns in both: numbers, Booleans or labels. The numbers of rows may
        differ. Above 1,500 rows in all, landmarks stand in for the kernels.
    serial : bool
        Each sample is a stationary time series, in order. Blocks of rows are permuted, of a length that the data set.
    groups : pair of arrays, or a column's name, optional
        A label for each row of each sample. A group in one sample is a cluster, and one in both is a pair or a block.
    places : pair of arrays of shape (n_rows, 2) or of GeoSeries, or columns' names, optional
        Where each row lies on a map, whose neighbours may be alike. A GeoDataFrame or a DataArray brings its own.
    n_resamples : int
        The number of permutations. The least possible `pvalue` is 1 / (1 + `n_resamples`).
    random_state : int or Generator, optional
        The seed of the permutations.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Returns
    -------
    Significance
        With `statistic`, `pvalue`, `pvalue_tail`, `method` and `approximate`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> two_sample_test(rng.normal(0, 1, 100), rng.normal(0, 3, 150), random_state=0).pvalue
    0.001
    """
    permutations = Permutations(n_resamples, np.random.default_rng(random_state))
    with threads(n_jobs):
        samples, exchange = _prepared(*Design(serial, groups, places).pooled({"x": x, "y": y}), "x and y")
        return mmd_test([*samples.values()], permutations, exchange)


def k_sample_test(
    *samples: Any,
    serial: bool = False,
    groups: Any = None,
    places: Any = None,
    n_resamples: int = 999,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> GroupSignificance:
    """Test whether several samples all come from one distribution, and find the pairs that differ.

    Parameters
    ----------
    *samples : array, Series or DataFrame
        From 2 to 50, each as for `two_sample_test`, which are numbered from zero. To name them, give one dictionary of
        samples, or a table's `groupby`.
    groups, places : optional
        As for `two_sample_test`: one for each sample, in a list or a dictionary, or the names of columns.
    serial, n_resamples, random_state, n_jobs
        As for `two_sample_test`.

    Returns
    -------
    GroupSignificance
        With `statistic`, `pvalue`, `pvalue_tail`, `method` and `approximate`, and the table `pairs`.

    Examples
    --------
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 80))
    >>> result = k_sample_test({"north": a, "south": b, "west": 3 * c}, random_state=0)
    >>> result.pvalue, sorted(result.pairs.query("pvalue_adjusted < 0.05").index)
    (0.001, [('north', 'west'), ('south', 'west')])
    """
    permutations, named = Permutations(n_resamples, np.random.default_rng(random_state)), _named(samples)
    titles = {f"sample {listing([name])}": name for name in named}
    with threads(n_jobs):
        design = Design(serial, groups, places)
        tables, exchange = design.pooled(dict(zip(titles, named.values(), strict=True)), keys=list(named))
        prepared, exchange = _prepared(tables, exchange, "the samples")
        points = list(prepared.values())
        overall = mmd_test(points, permutations, exchange)
        verdicts = [overall] if len(points) == 2 else _pair_verdicts(points, permutations, exchange)
    given, names = list(named), [titles[title] for title in prepared]
    index = [tuple(sorted(pair, key=given.index)) for pair in combinations(names, 2)]
    pairs = adjusted_table(verdicts, pd.MultiIndex.from_tuples(index, names=["first", "second"]))
    return GroupSignificance(**vars(overall), pairs=pairs)


def adjusted_table(verdicts: Sequence[Significance], index: pd.Index) -> pd.DataFrame:
    """A row for each of several tests, the most significant first."""
    table = pd.DataFrame([tuple(each) for each in verdicts], index, ["statistic", "pvalue"])
    table["pvalue_adjusted"] = holm([each.pvalue_tail for each in verdicts])
    return table.sort_values(["pvalue_adjusted", "statistic"], ascending=[True, False])


def _named(samples: tuple[Any, ...]) -> dict[Hashable, Any]:
    only = samples[0] if len(samples) == 1 else None
    if isinstance(only, DataFrameGroupBy | SeriesGroupBy):
        # Iteration keeps the columns that made the groups, in which they would always differ.
        keys = list(getattr(only, "exclusions", ())) if isinstance(only, DataFrameGroupBy) else []
        named = {name: rows.drop(columns=keys, errors="ignore") if keys else rows for name, rows in only if len(rows)}
    elif isinstance(only, Mapping):
        named = dict(only)
    else:
        named = dict(enumerate(samples))
    if not 2 <= len(named) <= MOST_SAMPLES:
        raise InputError(
            f"The number of samples is {len(named):,}. Give from 2 to {MOST_SAMPLES}: as k_sample_test(a, b, c), "
            "as a dictionary or as a groupby. For more groups, use independence_test with their labels."
        )
    return named


def _prepared(samples: Mapping[str, Any], exchange: Exchange, what: str) -> tuple[dict[str, Array], Exchange]:
    """The encoded samples, sorted by size and then by content so that they may change places, and their exchange."""
    points = pooled(samples, what, exchange.least_rows)
    names, rows = list(samples), _rows_of(points)
    exchange.check_samples(zip(names, points, strict=True), [len(each) for each in points], points[0].shape[1])
    order = sorted(range(len(points)), key=lambda place: (len(points[place]), fingerprint(points[place])))
    return {names[place]: points[place] for place in order}, exchange.take(
        np.concatenate([rows[place] for place in order])
    )


def _rows_of(samples: Sequence[Array]) -> list[Indices]:
    """Each sample's rows, where they lie each under the last."""
    ends = np.cumsum([len(each) for each in samples])
    return np.split(np.arange(ends[-1]), ends[:-1])


def mmd_test(samples: Sequence[Array], permutations: Permutations, exchange: Exchange) -> Significance:
    """The test, on encoded samples."""
    points, sizes = np.concatenate(samples), [len(each) for each in samples]
    if not np.ptp(points, axis=0).any():
        return NO_VARIATION
    if not isinstance(exchange, Independent):
        # Between close pairs a Gaussian kernel's finer features vary most, and would drown a small, steady shift.
        features = WithLinearKernel(_components(points), points)
        return exchange.comparison(samples, permutations.rng).test(features, permutations)
    points, contrasts = shuffled([points, sample_contrasts(sizes)], permutations.rng)
    # The exact test makes one pass over the Gram matrices for each contrast.
    if approximate := len(points) ** 2 * contrasts.shape[1] > EXACT_ROWS**2:
        of_samples = StoredFeatures(contrasts, np.ones((1, contrasts.shape[1])))
        scores = grouped_scores(_components(points), of_samples, len(points), permutations.of(GROUPS))
    else:
        scores = contrast_scores(
            grams(points, gaussian_kernels(points, KERNELS)), contrasts, permutations.of(len(points))
        )
    return permutations.verdict(scores, "MMD", approximate=approximate, least=least_of_samples(sizes))


def _components(points: Array) -> KernelPCA:
    return KernelPCA.fit(points, gaussian_kernels(points, KERNELS), rank=landmark_count(points))


def _pair_verdicts(samples: Sequence[Array], permutations: Permutations, exchange: Exchange) -> list[Significance]:
    """Test each pair by exchanging only its own rows, so that it is not judged by how the other samples differ."""
    pairs, points = list(combinations(range(len(samples)), 2)), np.concatenate(samples)
    small = len(pairs) <= _EXACT_PAIRS and sum(sorted(map(len, samples))[-2:]) <= _EXACT_PAIR_ROWS
    if small and isinstance(exchange, Independent):
        return [mmd_test([samples[a], samples[b]], permutations, exchange) for a, b in pairs]
    if not np.ptp(points, axis=0).any():
        return [NO_VARIATION] * len(pairs)
    # One set of features serves every pair.
    features = WithLinearKernel(_components(points).stored(np.float32), points)
    rows, verdicts = _rows_of(samples), []
    for a, b in pairs:
        both = np.concatenate([rows[a], rows[b]])
        comparison = exchange.take(both).comparison([samples[a], samples[b]], permutations.rng)
        verdicts.append(comparison.test(TakenFeatures(features, both), permutations))
    return verdicts
