"""Which columns of a table have drifted, and how?

Each column is cut into bins, with one for blanks. A permutation of the rows then only deals the bins' counts between
the two tables, so it costs nothing however many rows there are.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import ndtri

from meanprocess._threads import thread_map, threads
from meanprocess._types import Array, Indices, Seed
from meanprocess.columns import as_frame, frame_like, holds_times, numbers, pool, standardisation, warn_of_outliers
from meanprocess.errors import InputError, listing, warn
from meanprocess.kernels import Gaussian
from meanprocess.linalg import eigen
from meanprocess.significance._design import Design
from meanprocess.significance._differences import adjusted_table, mmd_test
from meanprocess.significance._exchange import Exchange
from meanprocess.significance._pvalues import LEVEL, Permutations, Significance, least_of_samples
from meanprocess.significance._samples import MOST_VALUES, check_rows
from meanprocess.significance._series import Independent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from meanprocess.plots._drift import Histogram

MOST_COLUMNS = 5000
_BINS_A_DEVIATION, _WIDTHS = 8, (2.0, 1.0, 0.5, 0.25)
_MOST_LABELS, _FEWEST_OF_A_LABEL, _JOINT_LABELS = 255, 3, 6
# Beside the strongest change, another is named from this score, a chance of 1 in 200, or this share of the distance.
_NAMED_SCORE, _NAMED_SHARE = 5.0, 0.3
_MOST_BARS = 8
# Above so many bins a column is continuous, and a value that recurs so often in it is a point mass.
_FEW_BINS, _FEWEST_OF_A_MASS = 20, 5
_MOST_PAIRS, _JOINT_ROWS, _JOINT_RESAMPLES = 5000, 10_000, 1999


class ColumnComparison(pd.DataFrame):  # type: ignore[misc]
    """What `compare_columns` found: a DataFrame with a row for each column, the clearest change first.

    Its columns are `statistic`, `pvalue`, `pvalue_adjusted`, which allows for the number of columns, and `change`,
    which says what changed wherever `pvalue_adjusted` is at most 0.05.

    Attributes
    ----------
    overall : Significance
        The test of the table as a whole, which also sees changes in how the columns go together.
    overall_change : str
        Such a change, in words, or "" if none was found.
    """

    _metadata: ClassVar = ["overall", "overall_change", "_histograms"]
    overall: Significance
    overall_change: str
    _histograms: Mapping[Hashable, Histogram]

    def plot(self, *, names: tuple[str, str] = ("old", "new"), figure: Figure | None = None) -> Figure:
        """Draw the distributions of the first twelve columns in both tables, each under what changed."""
        from meanprocess.plots._drift import draw_columns

        panels = [(name, change, self._histograms[name]) for name, change in self["change"].items()]
        return draw_columns(panels, names, self._summary(), figure)

    def _summary(self) -> str:
        changed = f"{(self['pvalue_adjusted'] <= LEVEL).sum():,} of {len(self):,} columns changed"
        joint = self.overall_change and f"\nAlso: {self.overall_change}"
        return f"{changed}. The table as a whole: p = {self.overall.pvalue:.2g}{joint}"

    def _repr_html_(self) -> str:
        return f"{self.to_html(float_format='{:.3g}'.format, max_rows=60)}<pre>{escape(self._summary())}</pre>"

    def __repr__(self) -> str:
        return f"{self.to_string(float_format='{:.3g}'.format, max_rows=60)}\n\n{self._summary()}"


def compare_columns(
    old: Any,
    new: Any,
    *,
    serial: bool = False,
    groups: Any = None,
    places: Any = None,
    n_resamples: int = 999,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> ColumnComparison:
    """Find data drift: which columns differ between two tables, in what way, and whether the whole does.

    Parameters
    ----------
    old, new : DataFrame or array
        Columns of numbers, times, Booleans or labels, matched by name. A blank is a value like any other.
    serial : bool
        Each table is a stationary time series, in order. Blocks of rows are permuted, of a length that the data set.
    groups : pair of arrays, or a column's name, optional
        A label for each row of each sample. A group in one sample is a cluster, and one in both is a pair or a block.
    places : pair of arrays of shape (n_rows, 2) or of GeoSeries, or columns' names, optional
        Where each row lies on a map, whose neighbours may be alike. A GeoDataFrame or a DataArray brings its own.
    n_resamples : int
        The number of permutations. `pvalue_adjusted` comes from their fitted tail, and so can be below their floor.
    random_state : int or Generator, optional
        The seed of the permutations.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Returns
    -------
    ColumnComparison
        A DataFrame indexed by column, with `statistic`, `pvalue`, `pvalue_adjusted` and `change`. It also has
        `overall`, the test of the whole table, and `plot()`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> old, new = (pd.DataFrame(rng.normal(10, 1, (2000, 2)), columns=["age", "pay"]) for _ in range(2))
    >>> compare_columns(old, new.assign(pay=new.pay + 2), random_state=0)["change"].to_dict()
    {'pay': 'level up: median 10.0 to 12.0', 'age': ''}
    """
    permutations = Permutations(n_resamples, np.random.default_rng(random_state))
    tables, exchange = Design(serial, groups, places).pooled({"old": old, "new": new})
    columns = _read(tables["old"], tables["new"], exchange.least_rows)
    seeds = permutations.rng.integers(2**63, size=len(columns))
    with threads(n_jobs):
        series = ((f"column {listing([column.name])}", part) for column in columns for part in column.series())
        exchange.check_samples(series, columns[0].counts.sum(axis=1).tolist(), len(columns))
        jobs = [
            (column, replace(permutations, rng=np.random.default_rng(seed)))
            for column, seed in zip(columns, seeds, strict=False)
        ]
        verdicts, scores = zip(*thread_map(lambda job: job[0].test(job[1], exchange), jobs), strict=True)
        table = adjusted_table(verdicts, pd.Index([each.name for each in columns], name="column", tupleize_cols=False))
        changed = set(table.index[table["pvalue_adjusted"] <= LEVEL])
        changes = {
            each.name: each.change(found) for each, found in zip(columns, scores, strict=False) if each.name in changed
        }
        result = ColumnComparison(table.assign(change=[changes.get(name, "") for name in table.index]))
        result.overall, result.overall_change = _whole_table(columns, table, permutations, exchange)
    result._histograms = {column.name: column.histogram() for column in columns}
    return result


def _read(old: Any, new: Any, least_rows: int) -> list[_Column]:
    """The columns that both tables have, in the order of their names."""
    old = as_frame(old, "old")
    new = frame_like(new, old.columns, "new")
    check_rows("old", len(old), least_rows)
    check_rows("new", len(new), least_rows)
    shared = sorted((name for name in old.columns if name in new.columns), key=str)
    if not shared:
        raise InputError(f"No column is in both tables: old has {listing(old)} and new {listing(new)}. Rename them.")
    if len(shared) > MOST_COLUMNS or len(shared) * (len(old) + len(new)) > MOST_VALUES:
        raise InputError(
            f"The tables have {len(shared):,} columns and {len(old) + len(new):,} rows. The limits are "
            f"{MOST_COLUMNS:,} columns and {MOST_VALUES:,} values. Compare fewer columns, or samples of the rows."
        )
    for what, frame in (("old", old), ("new", new)):
        if alone := [name for name in frame.columns if name not in shared]:
            warn(f"Only {what} has the column {listing(alone)}, which is left out of the comparison.")
    both, _ = pool({"old": old[shared], "new": new[shared]}, allow_missing=True)
    columns: list[_Column] = [
        _Labels.of(column, len(old))
        if isinstance(column.dtype, pd.CategoricalDtype)
        else _Amounts.of(column, len(old), holds_times(old[name]) or holds_times(new[name]))
        for name, column in both.items()
    ]
    if unseen := [each.name for each in columns if isinstance(each, _Labels) and each.mostly_rare]:
        warn(
            f"Most labels in column {listing(unseen)} are too rare to compare, so a change among them would be missed. "
            "Convert dates with pd.to_datetime, merge labels into broader ones, and leave out identifiers."
        )
    return columns


@dataclass(frozen=True, eq=False)
class _Column(ABC):
    """One column of both tables, as the bin of each row. Blanks are in the last."""

    name: Hashable
    n_old: int
    bins: Indices
    n_bins: int

    @abstractmethod
    def kernels(self, shares: Array) -> list[Array]:
        """Gram matrices of the bins of values, which hold these `shares` of all values."""

    @abstractmethod
    def coordinates(self) -> Array:
        """Where each bin of values lies, of shape (n_bins − 1, n_coordinates)."""

    @abstractmethod
    def value_change(self, old: Array, new: Array, scores: Array) -> str:
        """What changed, given each table's shares of its values in the bins, and the scores of `kernels`."""

    @abstractmethod
    def histogram(self) -> Histogram: ...

    def singled_out(self) -> slice:
        """The bins of values that are also tested one by one, where rows are independent."""
        return slice(0)

    @cached_property
    def counts(self) -> Array:
        """Of shape (2, n_bins), for the old table and the new."""
        return np.array([np.bincount(part, minlength=self.n_bins) for part in np.split(self.bins, [self.n_old])])

    def points(self) -> Array:
        """The rows' coordinates, with blanks at the centre."""
        coordinates = self.coordinates()
        centre = self.counts.sum(axis=0)[:-1] @ coordinates / max(1, self.counts[:, :-1].sum())
        return np.asarray(np.vstack([coordinates - centre, 0 * centre])[self.bins])

    def series(self) -> list[Array]:
        """Each table's coordinates, and whether each row is blank."""
        return np.split(np.column_stack([self.points(), self.bins == self.n_bins - 1]), [self.n_old])

    def test(self, permutations: Permutations, exchange: Exchange) -> tuple[Significance, Array]:
        """The verdict, and each kernel's observed score. The last kernel sees only blanks, and the others values."""
        totals, sizes = self.counts.sum(axis=0), self.counts.sum(axis=1).tolist()
        present = totals[:-1] / max(1, totals[:-1].sum())
        centring = np.eye(self.n_bins, self.n_bins - 1)
        centring[:-1] -= present
        kernels = [centring @ kernel @ centring.T for kernel in self.kernels(present)]
        kernels.append(np.diag(1.0 * (np.arange(self.n_bins) == self.n_bins - 1)))
        if isinstance(exchange, Independent):
            scores = self._row_scores(kernels, centring[:, self.singled_out()], permutations)
            return permutations.verdict(scores, "MMD", least=least_of_samples(sizes)), scores[0]
        comparison, indicators = exchange.comparison(self.series(), permutations.rng), np.eye(self.n_bins)
        counts = comparison.sums(lambda rows: indicators[self.bins[rows]])
        # Each kernel is a weighted sum over its own eigenvectors.
        spectra, axes = zip(*(_eigenfeatures(kernel) for kernel in kernels), strict=True)
        scores = comparison.scores(counts @ np.hstack(axes), block_diag(*spectra), permutations)
        return comparison.verdict(scores, permutations), scores[0]

    def _row_scores(self, kernels: Sequence[Array], singles: Array, permutations: Permutations) -> Array:
        """The scores under permutations of single rows, of shape (n_orders, n_kernels + n_singles).

        Each column of `singles` is the contrast of one bin with the others. Their scores go just before the last.
        """
        totals, sizes = self.counts.sum(axis=0), self.counts.sum(axis=1)
        shares, n_rows = totals / totals.sum(), int(totals.sum())
        dealt = permutations.rng.multivariate_hypergeometric(totals, sizes[0], permutations.count)
        excess = (np.vstack([self.counts[0], dealt]) - sizes[0] * shares) / np.sqrt(np.prod(sizes) / (n_rows - 1))
        covariance, scores = np.diag(shares) - np.outer(shares, shares), []
        for kernel in kernels:
            product = kernel @ covariance
            deviation = np.sqrt(max(2 * np.sum(product * product.T), 1e-18))
            scores.append((np.sum(excess @ kernel * excess, axis=1) - np.trace(product)) / deviation)
        squares = (excess @ singles) ** 2 / np.sum(singles * (covariance @ singles), axis=0)
        # The handicap leaves all the single bins together with the chance of a false alarm that one would have.
        alone = (squares - 1 - 2 * np.log(max(1, singles.shape[1]))) / np.sqrt(2)
        return np.column_stack([*scores[:-1], alone, scores[-1]])

    def change(self, scores: Array) -> str:
        """What changed, in a few words, given the observed scores."""
        enough, found = min(scores.max(), _NAMED_SCORE), []
        if scores[:-1].max() >= enough:
            old, new = self.counts[:, :-1] / self.counts[:, :-1].sum(axis=1, keepdims=True)
            found.append(self.value_change(old, new, scores[:-1]))
        if scores[-1] >= enough:
            old, new = self.counts[:, -1] / self.counts.sum(axis=1)
            found.append(f"blanks {_direction(old, new)}: {_from_to(100 * old, 100 * new, '%')}")
        return "; ".join(found)


@dataclass(frozen=True, eq=False)
class _Amounts(_Column):
    """Bins that are even in normal scores, and so resolve the tails.

    A point mass, such as a code for a missing value or an imputed mean, has a bin of its own. `masses` gives the value
    in each such bin.
    """

    values: Array
    positions: Array
    masses: Mapping[int, float]
    times: bool

    @classmethod
    def of(cls, column: pd.Series, n_old: int, times: bool) -> _Amounts:
        values = numbers(column, "the tables")
        warn_of_outliers(values, f"Column {listing([column.name])}", column.index)
        present = ~np.isnan(values)
        distinct, rank, counts = np.unique(values[present], return_inverse=True, return_counts=True)
        scores = ndtri((np.cumsum(counts) - counts / 2) / present.sum()).clip(-4, 4)
        steps = np.floor(_BINS_A_DEVIATION * scores)
        starts = np.diff(steps, prepend=-np.inf) > 0
        heavy = _point_masses(counts) if starts.sum() > _FEW_BINS and not times else []
        for place in heavy:
            starts[place : place + 2] = True
        bin_of_value, positions = np.cumsum(starts) - 1, (steps[starts] + 0.5) / _BINS_A_DEVIATION
        bins = np.full(len(values), len(positions))
        bins[present] = bin_of_value[rank]
        masses = {int(bin_of_value[place]): float(distinct[place]) for place in heavy}
        return cls(column.name, n_old, bins, len(positions) + 1, values, positions, masses, times)

    def coordinates(self) -> Array:
        return self.positions[:, None]

    def kernels(self, shares: Array) -> list[Array]:
        """One for the level, one for the spread, Gaussians for the shape, Pearson's, and one for each point mass."""
        level, spread = self.positions, self.positions**2
        smooth = [Gaussian(width)(self.coordinates()) for width in _WIDTHS if shares.size]
        single = [np.diag(1.0 * (np.arange(shares.size) == place)) for place in self.masses]
        return [np.outer(level, level), np.outer(spread, spread), *smooth, np.diag(1 / shares), *single]

    def value_change(self, old: Array, new: Array, scores: Array) -> str:
        if (mass := int(scores.argmax()) - len(scores) + len(self.masses)) >= 0:
            place, value = list(self.masses.items())[mass]
            return _share_change(f"{value:.7g}", old[place], new[place])
        # The squared Wasserstein distance between the normal scores is a sum of level, spread and shape.
        levels = (np.arange(4000) + 0.5) / 4000
        a, b = (np.interp(levels, np.cumsum(shares) - shares / 2, self.positions) for shares in (old, new))
        level, spread = (a.mean() - b.mean()) ** 2, (a.std() - b.std()) ** 2
        parts = np.array([level, spread, np.mean((a - b) ** 2) - level - spread])
        named = parts >= min(parts.max(), _NAMED_SHARE * parts.sum())
        samples = [part[~np.isnan(part)] for part in np.split(self.values, [self.n_old])]
        if self.positions.size == 2:
            named = np.array([True, False, False])
        words = (self._level(samples, a.mean(), b.mean()), self._spread(samples, a.std(), b.std()), "shape")
        return "; ".join(word for word, shown in zip(words, named, strict=True) if shown)

    def _level(self, samples: list[Array], before: float, after: float) -> str:
        medians, means = [np.median(each) for each in samples], [standardisation(each)[0] for each in samples]
        if self.times:
            old, new = pd.to_datetime(medians, unit="s").strftime(
                "%Y-%m-%d" if np.ptp(medians) > 3e5 else "%Y-%m-%d %X"
            )
            return f"level {_direction(before, after)}: median {old} to {new}"
        # Among a few distinct values the median stays put or jumps.
        measure, (old, new) = (
            ("median", medians) if self.positions.size > _FEW_BINS and np.ptp(medians) else ("mean", means)
        )
        return f"level {_direction(old, new)}: {measure} {_from_to(old, new)}"

    def _spread(self, samples: list[Array], before: float, after: float) -> str:
        old, new = (standardisation(each)[1] * bool(np.ptp(each)) for each in samples)
        # A few outliers can move the standard deviation against the bulk.
        shown = not self.times and (old < new) == (before < after)
        return f"spread {_direction(before, after)}" + (f": sd {_from_to(old, new)}" if shown else "")

    def histogram(self) -> Histogram:
        parts, present = np.split(self.values, [self.n_old]), self.values[~np.isnan(self.values)]
        if self.n_bins <= 2 * _MOST_BARS and len(distinct := np.unique(present)) <= _MOST_BARS and not self.times:
            shares = np.array([np.mean(part[:, None] == distinct, axis=0) for part in parts])
            return np.array([f"{value:.6g}" for value in distinct], str), shares
        low, high = np.quantile(present, [0.002, 0.998], method="nearest") if present.size else (0.0, 0.0)
        # Rounded values, such as years or dates, would draw a comb unless every bin spanned as many of them.
        unit, count = _rounding_unit(present), int(np.clip(np.sqrt(min(map(len, parts))), 6, 40))
        step = unit * np.ceil((high - low + unit) / count / unit) if unit else (high - low) / count or 1.0
        edges = low - unit / 2 + step * np.arange(np.ceil((high - low + unit) / step).clip(min=1) + 1)
        shares = np.array([np.histogram(part, edges)[0] / len(part) for part in parts])
        return pd.to_datetime(edges, unit="s").to_numpy() if self.times else edges, shares


@dataclass(frozen=True, eq=False)
class _Labels(_Column):
    """A bin for each of the commonest labels, and one for all the rest."""

    labels: list[str]
    mostly_rare: bool

    @classmethod
    def of(cls, column: pd.Series, n_old: int) -> _Labels:
        counts = column.value_counts(sort=False).to_numpy()
        texts = np.array([listing([label]) for label in column.cat.categories])
        common = np.lexsort([texts, -counts])[: min(_MOST_LABELS, np.count_nonzero(counts >= _FEWEST_OF_A_LABEL))]
        labels = [*texts[common].tolist(), *["rare labels"] * (len(common) < len(counts))]
        bin_of_code = np.append(np.full(len(counts), len(common)), len(labels))
        bin_of_code[common] = np.arange(len(common))
        mostly_rare = bool(2 * counts[common].sum() < counts.sum())
        return cls(column.name, n_old, bin_of_code[column.cat.codes], len(labels) + 1, labels, mostly_rare)

    def coordinates(self) -> Array:
        return np.eye(len(self.labels))[:, :_JOINT_LABELS]

    def kernels(self, shares: Array) -> list[Array]:
        """One that looks most at the common labels, and Pearson's, which looks at all alike."""
        return [np.eye(len(shares)), np.diag(1 / shares)]

    def singled_out(self) -> slice:
        # One new label is lost in a sum over many. Of two labels, either says all.
        return slice(None if len(self.labels) > 2 else 0)

    def value_change(self, old: Array, new: Array, scores: Array) -> str:
        mean = (old + new) / 2
        # Of two labels, the one that rose is named.
        place = int(np.lexsort([new - old, ((new - old) ** 2 / mean / (1 - mean)).round(12)])[-1])
        return _share_change(self.labels[place], old[place], new[place])

    def histogram(self) -> Histogram:
        shares = self.counts / self.counts.sum(axis=1, keepdims=True)
        shown = np.sort(np.argsort(-np.abs(np.diff(shares[:, :-1], axis=0))[0], kind="stable")[:_MOST_BARS])
        return np.array([self.labels[place].strip("'") for place in shown], str), shares[:, shown]


def _eigenfeatures(kernel: Array) -> tuple[Array, Array]:
    """The eigenvalues of a kernel that matter, as a row, and their eigenvectors."""
    spectrum, axes = eigen(kernel)
    kept = spectrum > 1e-9 * spectrum[-1]
    return spectrum[None, kept], axes[:, kept]


def _point_masses(counts: Indices) -> list[int]:
    """Of the least, the greatest and the commonest of the sorted distinct values, those that recur.

    >>> _point_masses(np.array([9, 1, 2, 40, 1, 1]))
    [0, 3]
    """
    places = {0, len(counts) - 1}
    # Whole numbers always have a commonest, which is a point mass only if it stands above its neighbours.
    commonest = int(counts.argmax())
    if counts[commonest] > 2 * np.median(counts[max(0, commonest - 2) : commonest + 3]):
        places.add(commonest)
    return sorted(place for place in places if counts[place] >= _FEWEST_OF_A_MASS)


def _rounding_unit(values: Array) -> float:
    """The step of the even grid on which the values lie, or zero if there is none.

    >>> _rounding_unit(np.array([2.5, 1.0, 3.0])), _rounding_unit(np.array([2.5, 1.1, 3.0]))
    (0.5, 0.0)
    """
    gaps = np.diff(np.unique(values))
    steps = gaps / gaps.min(initial=np.inf)
    return float(gaps.min()) if gaps.size and steps.max() < 1e6 and np.allclose(steps, steps.round(), 0, 0.01) else 0.0


def _share_change(value: str, old: float, new: float) -> str:
    return f"share of {value} {_direction(old, new)}: {_from_to(100 * old, 100 * new, '%')}"


def _direction(old: Any, new: Any) -> str:
    return "up" if new > old else "down"


def _from_to(old: Any, new: Any, unit: str = "") -> str:
    """Two numbers, with enough digits to show how they differ.

    >>> _from_to(1013.251, 1013.468), _from_to(0.001, 3.04, "%")
    ('1,013.25 to 1,013.47', '0.0% to 3.0%')
    """
    decimals = max(0, 1 - int(np.floor(np.log10(abs(new - old) or 1))))
    form = f"z,.{decimals}f" if decimals < 8 and max(abs(old), abs(new)) < 1e12 else ".4g"
    return f"{old:{form}}{unit} to {new:{form}}{unit}"


def _whole_table(
    columns: Sequence[_Column], table: pd.DataFrame, permutations: Permutations, exchange: Exchange
) -> tuple[Significance, str]:
    """The best of three tests, by Bonferroni's rule: of single columns, of pairs' correlations, and of whole rows."""
    parts, n_old = [column.points() for column in columns], columns[0].n_old
    points, owner = np.hstack(parts), np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    varying = points.std(axis=0) > 1e-9
    points, owner = points[:, varying] / points[:, varying].std(axis=0), owner[varying]
    pvalue, statistic, change = table["pvalue_adjusted"].iloc[0], table["statistic"].max(), ""
    if np.unique(owner).size > 1:
        permutations = replace(permutations, count=min(permutations.count, _JOINT_RESAMPLES))
        samples = np.split(points, [n_old])
        of_rows = mmd_test(exchange.thinned(samples, _JOINT_ROWS, permutations.rng), permutations, exchange)
        of_pairs, pair, (old, new) = _correlation_test(samples, owner, permutations, exchange)
        if 3 * of_pairs.pvalue_tail <= LEVEL and abs(new - old) > 2 / np.sqrt(min(map(len, samples))) * (1 - old**2):
            first, second = (listing([columns[owner[each]].name]) for each in pair)
            change = f"correlation of {first} and {second} {_direction(old, new)}: {old:.2f} to {new:.2f}"
        elif 3 * of_rows.pvalue_tail <= LEVEL < pvalue:
            change = "the columns changed together, though none did clearly alone"
        pvalue = min(1.0, 3 * min(pvalue, of_pairs.pvalue_tail, of_rows.pvalue_tail))
        statistic = max(statistic, of_pairs.statistic, of_rows.statistic)
    method = "MMD of each column, of the correlation of each pair and of whole rows, by Bonferroni's rule"
    return Significance(float(statistic), float(pvalue), method, True, float(pvalue)), change


def _correlation_test(
    samples: Sequence[Array], owner: Indices, permutations: Permutations, exchange: Exchange
) -> tuple[Significance, list[int], list[float]]:
    """The verdict, the pair of coordinates that changed most, and their correlation in each sample, or NaN."""
    points = np.concatenate(samples)
    left, right = np.nonzero(owner[:, None] < owner)
    pooled = (points.T @ points / len(points))[left, right]
    kept = np.argsort(-np.abs(pooled), kind="stable")[:_MOST_PAIRS]
    left, right, single = left[kept], right[kept], points.astype(np.float32)
    comparison = exchange.comparison(samples, permutations.rng)
    products = comparison.sums(lambda rows: single[rows].take(left, axis=1) * single[rows].take(right, axis=1))
    squares = comparison.sums(lambda rows: points[rows] ** 2)
    # The mean of ab − r (a² + b²) / 2 moves with the correlation of a and b, but not with their spreads.
    sums = products - pooled[kept] / 2 * (squares[:, left] + squares[:, right])
    scores = comparison.scores(sums * (np.linalg.norm(sums, axis=0) > 1e-3), None, permutations)
    pair = [int(side[scores[0].argmax()]) for side in (left, right)]
    correlations = [float(pd.DataFrame(each[:, pair]).corr().iat[0, 1]) for each in samples]
    return comparison.verdict(scores, permutations), pair, correlations
