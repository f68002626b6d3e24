"""Rows in order: a series is cut into blocks that can be permuted, and independent rows are watched for one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar

import numpy as np
from scipy import fft

from meanprocess._types import Array, Indices
from meanprocess.errors import warn
from meanprocess.significance._exchange import MOST_UNITS, Comparison, Exchange, Pairing, RowFeatures
from meanprocess.significance._features import Features, TakenFeatures
from meanprocess.significance._pvalues import Permutations, least_of_pairs
from meanprocess.significance._samples import shuffled, sorted_rows
from meanprocess.significance._scores import grouped_scores

FEWEST_BLOCKS = 6
# The most blocks in the shortest sample.
SAMPLE_BLOCKS = 64
# The share by which correlation between blocks may raise a sum's variance: what is aimed for, and what is borne.
_AIMED_EXCESS, _MOST_EXCESS = 0.04, 0.18
# Blocks in the shortest series, and the share of each that is left out as a gap, from the most powerful to the safest.
_LAYOUTS = [
    (256, 0),
    (64, 0),
    (32, 0),
    (16, 0),
    (16, 1 / 8),
    (12, 1 / 4),
    (8, 1 / 4),
    (8, 1 / 2),
    (FEWEST_BLOCKS, 1 / 2),
]
_TREND_SHARE = 0.25
# The rise in a sum's variance that takes false alarms from 5% to about 8%.
_HARMFUL_EXCESS = 0.25
_FEWEST_STEPS, _BEYOND_CHANCE = 20, 7.5
# A column is sorted, or has a trend, if its steps one way outnumber those the other way by this share of all.
_ONE_WAY = 0.6
_JUMP = 3.0
_RUN_LENGTHS = (8, 32, 128)
# So many rows show any likeness that could do harm.
_WATCHED_ROWS = 20_000


@dataclass(frozen=True)
class Blocks:
    """Runs of `length` rows that start at least `spacing` rows apart, with `excess` variance from their correlation."""

    spacing: int
    length: int
    excess: float

    def rows(self, n_rows: int, most: int) -> Indices:
        """The rows of up to `most` blocks, spread evenly over a series, of shape (n_blocks, length)."""
        starts = np.linspace(0, n_rows - self.length, min(n_rows // self.spacing, most)).astype(np.intp)
        return starts[:, None] + np.arange(self.length)

    @property
    def too_correlated(self) -> bool:
        return self.excess > _MOST_EXCESS


class Independent(Exchange):
    """Any row may take the place of any other. Most tests then have an exact shortcut."""

    def comparison(self, samples: Sequence[Array], rng: np.random.Generator) -> Comparison:
        length = max(1, min(map(len, samples)) // SAMPLE_BLOCKS)
        starts = np.cumsum([0, *map(len, samples)])
        order = np.concatenate(
            [start + rng.permutation(sorted_rows(each)) for start, each in zip(starts, samples, strict=False)]
        )
        rows = _block_rows(Blocks(length, length, 0.0), samples)
        return Comparison.of_blocks([order[each] for each in rows], len(order))

    def pairing(self, variables: Mapping[str, Array], most: int) -> None:
        # It takes two series to void a test of dependence.
        series = {name: points for name, points in variables.items() if looks_serial(points)}
        if any(shared_memory(*pair) > 1 + _HARMFUL_EXCESS for pair in combinations(series.values(), 2)):
            _warn_of_order(series)

    def check_samples(self, series: Iterable[tuple[str, Array]], sizes: Sequence[int], n_columns: int) -> None:
        if alike := {name: None for name, points in series if looks_serial(points, len(sizes) * n_columns)}:
            _warn_of_order(alike)

    def thinned(self, samples: Sequence[Array], most: int, rng: np.random.Generator) -> list[Array]:
        return [shuffled([each], rng)[0][:most] for each in samples]


class Series(Exchange):
    """Each sample or variable is a stationary time series, whose blocks may change places."""

    least_rows: ClassVar[int] = 4 * FEWEST_BLOCKS

    def comparison(self, samples: Sequence[Array], rng: np.random.Generator) -> Comparison:
        # The series with the longest memory sets the blocks' length.
        choices = (_sample_blocks(each, min(map(len, samples))) for each in samples)
        longest = max(choices, key=lambda blocks: (blocks.spacing, -blocks.length))
        return Comparison.of_blocks(_block_rows(longest, samples), sum(map(len, samples)))

    def pairing(self, variables: Mapping[str, Array], most: int) -> Pairing:
        rows = dependence_blocks(variables, most).rows(len(next(iter(variables.values()))), most)
        return _BlockPairing(list(rows), "{:,} blocks of {:,} rows".format(*rows.shape))

    def check_samples(self, series: Iterable[tuple[str, Array]], sizes: Sequence[int], n_columns: int) -> None:
        slow = [(name, points) for name, points in series if _sample_blocks(points, min(sizes)).too_correlated]
        if slow:
            warn_of_long_memory(dict(sorted(slow, key=lambda item: (item[0], trend_share(item[1])))))

    def thinned(self, samples: Sequence[Array], most: int, rng: np.random.Generator) -> list[Array]:
        return [each[:: -(-len(each) // most)] for each in samples]


@dataclass(frozen=True, eq=False)
class _BlockPairing(Pairing):
    """A term for each block of a series. Blocks are equal, so they can change partners."""

    blocks: Sequence[Indices]
    units: str
    resamples: ClassVar[str] = "permutations"

    @property
    def least(self) -> float:
        return least_of_pairs(len(self.blocks))

    def terms(self, left: RowFeatures, right: RowFeatures) -> Array:
        return np.array([(left(rows).T @ right(rows)).ravel() for rows in self.blocks])

    def scores(self, lefts: Iterable[Features], right: Features, permutations: Permutations) -> Array:
        # In this order each block is a group of `grouped_scores`.
        dealt, orders = np.transpose(self.blocks).ravel(), permutations.of(len(self.blocks))
        found = [
            grouped_scores(TakenFeatures(left, dealt), TakenFeatures(right, dealt), dealt.size, orders)
            for left in lefts
        ]
        # Memory raises the scores' deviations unevenly between kernels, but alike for all lags.
        scores = np.stack(found, axis=1)
        spread = scores[1:].std(axis=(0, 1))
        return np.asarray((scores - scores[1:].mean(axis=(0, 1))) / np.where(spread > 1e-3, spread, 1))

    def memory(self, first: Array, second: Array) -> float:
        return shared_memory(first, second)


def choose_blocks(correlations: Array, n_rows: int, most: int) -> Blocks:
    """The most blocks of `n_rows` whose sums are all but uncorrelated, for terms with these autocorrelations."""
    lags = np.arange(len(correlations))
    both_ways = np.where(lags > 0, 2, 1) * correlations
    for count, gap in _LAYOUTS:
        spacing = max(1, n_rows // min(count, most))
        length = spacing - int(gap * spacing)
        # The number of pairs of rows that lie each lag apart: within one block, and between it and any later one.
        within = (length - lags).clip(min=0)
        every = (length - lags % spacing).clip(min=0) + (length - spacing + lags % spacing).clip(min=0)
        excess = float(both_ways @ every / (both_ways @ within) - 1)
        if excess <= _AIMED_EXCESS:
            break
    return Blocks(spacing, length, excess)


def _sample_blocks(series: Array, shortest: int) -> Blocks:
    """Blocks in which to compare a series with others, of which the shortest has so many rows."""
    return choose_blocks(_memory(_autocorrelations(series)), shortest, SAMPLE_BLOCKS)


def _block_rows(blocks: Blocks, samples: Sequence[Array]) -> list[Indices]:
    """For samples that lie each under the last, the rows of each one's blocks."""
    most, starts = MOST_UNITS // len(samples), np.cumsum([0, *map(len, samples)])
    return [start + blocks.rows(len(each), most) for start, each in zip(starts, samples, strict=False)]


def dependence_blocks(variables: Mapping[str, Array], most: int) -> Blocks:
    """Blocks in which to pair series, with a warning if there are none. Only memory that two of them share matters."""
    n_rows, found = len(next(iter(variables.values()))), [_autocorrelations(each) for each in variables.values()]
    blocks = choose_blocks(np.sort([_memory(each) for each in found], axis=0)[-2:].prod(axis=0), n_rows, most)
    # A cycle's autocorrelation comes back after the memory has faded, and two cycles of one period keep in step.
    shared = max((a[0] * b[0] for i, a in enumerate(found) for b in found[:i]), key=np.sum)
    if blocks.too_correlated:
        warn_of_long_memory(variables)
    elif shared[blocks.spacing :].sum() > max(1.0, shared[: blocks.spacing].sum()):
        warn(
            "The series share a cycle, such as the seasons, which is enough to make them look dependent. "
            "Subtract each one's mean for the time of the year or day."
        )
    return blocks


def warn_of_long_memory(series: Mapping[str, Array]) -> None:
    """Say why no test of these series can be valid."""
    if trending := [name for name, points in series.items() if trend_share(points) > _TREND_SHARE]:
        cause = f"There is a trend in {_joined(trending)}, or a random walk"
        cure = "Remove the trend, or test the changes from row to row"
    else:
        cause = f"The series in {_joined(series)} are too short for how slowly they change"
        cure = "Give longer series, or test the changes from row to row"
    warn(f"{cause}, so no test is valid and the p-value may be too small. {cure}.")


def trend_share(points: Array) -> float:
    """The largest share of a column's variance that a straight line in time explains."""
    time, centred = np.linspace(-1, 1, len(points)), points - points.mean(axis=0)
    return float(np.max((time @ centred) ** 2 / (time @ time) / (np.sum(centred**2, axis=0) + 1e-9), initial=0))


def _autocorrelations(points: Array) -> Array:
    """The mean autocorrelation of the columns, and that of their squares, of shape (2, n_rows // 2)."""
    n_rows = len(points)
    size, power = fft.next_fast_len(2 * n_rows, real=True), np.zeros((2, 1))
    for column in points.T:
        centred = column - column.mean()
        pair = np.array([centred, centred**2 - centred.var()])
        power = power + np.abs(fft.rfft(pair / pair.std(axis=1, keepdims=True).clip(min=1e-6), size)) ** 2
    covariances = fft.irfft(power, size)[:, : n_rows // 2]
    covariances[:, 0] = covariances[:, 0].clip(min=1)
    return np.asarray(covariances / covariances[:, :1])


def _memory(autocorrelations: Array) -> Array:
    """The larger of the two at each lag, each made to fall, and cut off where it sinks into noise (Geyer 1992)."""
    pairs = autocorrelations[:, :-1:2] + autocorrelations[:, 1::2]
    falling = np.minimum.accumulate(pairs, axis=1).clip(min=0)
    kept = np.repeat(falling / np.maximum(pairs, 1e-12), 2, axis=1)
    return np.asarray(np.max(autocorrelations[:, : kept.shape[1]] * kept, axis=0).clip(min=0))


def shared_memory(first: Array, second: Array) -> float:
    """The number of rows that count as one in a sum of products of these two series."""
    return float(2 * _memory(_autocorrelations(first)) @ _memory(_autocorrelations(second)) - 1)


def looks_serial(points: Array, searched: int = 2) -> bool:
    """Whether, in any column, neighbouring rows are more alike than rows a little farther apart.

    Sorting, by these columns or by others, makes the two equally alike, and so does not count. The more columns
    are `searched` in all, the more one must show.
    """
    # The largest of many chance scores grows as the root of the logarithm of their number.
    bar = _BEYOND_CHANCE * np.sqrt(1 + np.log(max(1, searched / 2)) / 8)
    far, found = int(np.clip(len(points) // 60, 4, 20)), False
    for column in np.ascontiguousarray(points[:_WATCHED_ROWS].T):
        steps, middle = np.diff(column), np.arange(far, len(column) - far)
        if (n_steps := np.count_nonzero(steps)) < _FEWEST_STEPS:
            continue
        back, forth = sorted((steps[steps > 0], -steps[steps < 0]), key=len)
        if len(forth) - len(back) > _ONE_WAY * n_steps:
            # A sorted column never steps back, or jumps back to start a new group. A trend falters by small steps.
            if not back.size or back.mean() > _JUMP * forth.mean():
                return False
            found = True
        # Each row against the mean of those on either side, which leaves out any smooth drift.
        near, farther = (2 * column[middle] - column[middle - lag] - column[middle + lag] for lag in (1, far))
        ratio = min(np.exp(-bar / np.sqrt(n_steps)), 1 - 2 / 3 * _HARMFUL_EXCESS)
        # Sorted groups make a few large jumps, which a variance feels but a count of rows does not.
        closer = np.sign(np.abs(farther) - np.abs(near))
        found |= bool(near.var() < ratio * farther.var() and closer.sum() > 0.1 * np.abs(closer).sum())
        found |= any(_runs_differ(column, length, near.var(), bar) for length in _RUN_LENGTHS)
    return found


def _runs_differ(column: Array, length: int, near: float, bar: float) -> bool:
    """Whether the means of runs of rows differ more than their rows explain, as those of large clusters do.

    `near` is the variance of the rows' second differences.
    """
    if (count := len(column) // length) < _FEWEST_STEPS:
        return False
    means = column[: count * length].reshape(count, length).mean(axis=1)
    # The largest tenth is left out, for the jumps between a few sorted groups. The rest of a χ²₁ has a mean of 0.62.
    between = np.sort(np.diff(means, 2) ** 2)[: int(0.9 * (count - 2))].mean() / 0.62
    ratio = max(np.exp(0.9 * bar / np.sqrt(count)), 1 + 2 * _HARMFUL_EXCESS)
    return bool(length * between > ratio * near)


def _warn_of_order(names: Iterable[str]) -> None:
    warn(
        f"Neighbouring rows of {_joined(names)} are alike, so the p-value may be far too small. If they come in runs "
        "from one person, site or batch, pass groups= (--groups). For a time series pass serial=True (--serial), and "
        "for a map places= (--places)."
    )


def _joined(names: Iterable[str]) -> str:
    *first, last = names
    if len(first) > 5:
        first, last = first[:5], f"{len(first) - 4} more"
    return f"{', '.join(first)} and {last}" if first else last
