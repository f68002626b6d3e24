"""Do two samples, or several, come from one distribution?"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from meanprocess._threads import threads
from meanprocess._types import Array, Indices, Seed
from meanprocess.errors import InputError, listing
from meanprocess.significance._features import (
    Features,
    KernelPCA,
    StoredFeatures,
    gaussian_kernels,
    landmark_count,
    over_rows,
)
from meanprocess.significance._pvalues import NO_VARIATION, Permutations, Significance, holm, least_of_samples
from meanprocess.significance._samples import fingerprint, pooled, shuffled
from meanprocess.significance._scores import GROUPS, contrast_scores, grams, grouped_scores, sample_contrasts
from meanprocess.significance._series import (
    LEAST_ROWS,
    Blocks,
    difference_blocks,
    looks_serial,
    warn_of_long_memory,
    warn_of_order,
)

EXACT_ROWS = 1500
_EXACT_PAIRS, _EXACT_PAIR_ROWS = 28, 500
MOST_SAMPLES = 50
KERNELS = 5
# The blocks of the shortest sample, and of all together.
SAMPLE_BLOCKS, MOST_BLOCKS = 64, 1024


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
        return mmd_test([*_prepared({"x": x, "y": y}, "x and y", serial).values()], permutations, serial)


def k_sample_test(
    *samples: Any, serial: bool = False, n_resamples: int = 999, random_state: Seed = None, n_jobs: int | None = None
) -> GroupSignificance:
    """Test whether several samples all come from one distribution, and find the pairs that differ.

    Parameters
    ----------
    *samples : array, Series or DataFrame
        From 2 to 50, each as for `two_sample_test`, which are numbered from zero. To name them, give one dictionary of
        samples, or a table's `groupby`.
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
        prepared = _prepared(dict(zip(titles, named.values(), strict=True)), "the samples", serial)
        points = list(prepared.values())
        overall = mmd_test(points, permutations, serial)
        verdicts = [overall] if len(points) == 2 else _pair_verdicts(points, permutations, serial)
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


def _prepared(samples: Mapping[str, Any], what: str, serial: bool) -> dict[str, Array]:
    """The encoded samples, sorted by size and then by content so that they may change places."""
    encoded = dict(zip(samples, pooled(samples, what, LEAST_ROWS if serial else 2), strict=True))
    searched = sum(points.shape[1] for points in encoded.values())
    if serial and difference_blocks([*encoded.values()], SAMPLE_BLOCKS).too_correlated:
        warn_of_long_memory(encoded)
    elif not serial and (alike := [name for name, points in encoded.items() if looks_serial(points, searched)]):
        warn_of_order(alike)
    return dict(sorted(encoded.items(), key=lambda item: (len(item[1]), fingerprint(item[1]))))


def mmd_test(samples: Sequence[Array], permutations: Permutations, serial: bool) -> Significance:
    """The test, on encoded samples."""
    points, sizes = np.concatenate(samples), [len(each) for each in samples]
    if not np.ptp(points, axis=0).any():
        return NO_VARIATION
    if serial:
        blocks = difference_blocks(samples, SAMPLE_BLOCKS)
        return block_test(_components(points), block_rows(blocks, sizes), permutations, "MMD")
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


def block_rows(blocks: Blocks, sizes: Sequence[int]) -> list[Indices]:
    """For samples that lie each under the last, the rows of each one's blocks."""
    most, starts = MOST_BLOCKS // len(sizes), np.cumsum([0, *sizes])
    return [start + blocks.rows(size, most) for start, size in zip(starts, sizes, strict=False)]


def block_test(features: Features, rows: Sequence[Indices], permutations: Permutations, measure: str) -> Significance:
    """Compare samples by permuting their blocks."""
    sums = [block_sums(features, each) for each in rows]
    scores = _block_scores(sums, features.weights, permutations)
    counts = [len(each) for each in rows]
    return permutations.verdict(scores, measure, blocks=(sum(counts), rows[0].shape[1]), least=least_of_samples(counts))


def block_sums(features: Features, rows: Indices) -> Array:
    """The features summed over each block, of shape (n_blocks, n_features)."""
    flat, block = rows.ravel(), np.arange(rows.size) // rows.shape[1]

    def partial_sums(run: slice) -> Array:
        sums, (present, starts) = np.zeros((len(rows), features.weights.shape[1])), np.unique(block[run], True)
        sums[present] = np.add.reduceat(features(flat[run]), starts)
        return sums

    return np.asarray(sum(over_rows(partial_sums, rows.size)))


def _block_scores(sums: Sequence[Array], weights: Array, permutations: Permutations) -> Array:
    every, contrasts = np.concatenate(sums), sample_contrasts([len(each) for each in sums])
    return contrast_scores([every * each @ every.T for each in weights], contrasts, permutations.of(len(every)))


def _pair_verdicts(samples: Sequence[Array], permutations: Permutations, serial: bool) -> list[Significance]:
    """Test each pair by permuting only its own rows, so that it is not judged by how the other samples differ."""
    pairs = list(combinations(range(len(samples)), 2))
    if serial or len(pairs) > _EXACT_PAIRS or sum(sorted(map(len, samples))[-2:]) > _EXACT_PAIR_ROWS:
        return _pair_verdicts_by_blocks(samples, pairs, permutations, serial)
    return [mmd_test([samples[a], samples[b]], permutations, serial) for a, b in pairs]


def _pair_verdicts_by_blocks(
    samples: Sequence[Array], pairs: list[tuple[int, int]], permutations: Permutations, serial: bool
) -> list[Significance]:
    """One set of features serves every pair. Independent rows form blocks at random."""
    if not np.ptp(np.concatenate(samples), axis=0).any():
        return [NO_VARIATION] * len(pairs)
    samples = samples if serial else [shuffled([each], permutations.rng)[0] for each in samples]
    features, starts = _components(np.concatenate(samples)), np.cumsum([0, *map(len, samples)])

    @cache
    def sums(sample: int, blocks: Blocks) -> Array:
        return block_sums(features, starts[sample] + blocks.rows(len(samples[sample]), MOST_BLOCKS // 2))

    verdicts = []
    for pair in pairs:
        both = [samples[each] for each in pair]
        blocks = difference_blocks(both, SAMPLE_BLOCKS) if serial else independent_blocks(min(map(len, both)))
        summed = [sums(each, blocks) for each in pair]
        scores, least = _block_scores(summed, features.weights, permutations), least_of_samples([*map(len, summed)])
        verdicts.append(permutations.verdict(scores, "MMD", approximate=True, least=least))
    return verdicts


def independent_blocks(n_rows: int) -> Blocks:
    """Blocks of shuffled rows. Their length is a power of two, so that samples of like size share it."""
    length = 2 ** int(np.log2(max(1, n_rows // SAMPLE_BLOCKS)))
    return Blocks(length, length, 0.0)
