"""Past fine fields give the prior a mean, and the `Patterns` that two of its components are made of.

A row's patterns are its source's own past values where those are known. Conditioning then gives the conditional
embedding of the fine field given the coarse one, which corrects the source's bias as it goes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._groups import evenly
from meanprocess.downscaling.model._observations import Observations, Source
from meanprocess.downscaling.model._units import Units, cell_means, normalised
from meanprocess.linalg import DenseFactor
from meanprocess.process import Link

# With fewer past dates than this, none can be held out, and their anomalies say too little.
FEW_DATES = 8
# A source whose past differs from the truth's by less than this share of the anomalies is exact.
_AGREEMENT = 0.02
_SAMPLED_ROWS, _INDEPENDENT_VALUES = 200, 10


class History(NamedTuple):
    """What is learned of the past fields, in the values' units.

    Parameters
    ----------
    seasonal
        The prior variance of a harmonic of the day or the year, over that of the anomalies.
    contrast, scale
        The standard deviations of the usual field and of the anomalies. At zero, that pattern is not used.
    lasting, passing
        The variances of a unit's departure from its cell: of its mean over the dates, and about that mean.
    proportional
        Whether an amount above a floor has the usual field in proportion to it, or always the whole.
    """

    seasonal: float = 0.1
    contrast: float = 0.0
    scale: float = 0.0
    lasting: float = 0.0
    passing: float = 0.0
    proportional: bool = True

    def gap_variance(self, past: Array) -> Array:
        """For each unit, the variance of what `filled` had to guess: all of its departure, if it was never seen.

        From n of N dates, its mean is off by `passing` (1/n − 1/N), and its anomalies' loadings by as much again.
        """
        count = np.isfinite(past).sum(axis=1)
        rare = 2 * self.passing * (1 / count.clip(min=1) - 1 / past.shape[1])
        return np.where(count > 0, rare, self.lasting + self.passing)


class Record(NamedTuple):
    """The dates of the past fields, beside those of the slices.

    Parameters
    ----------
    before, now : ndarray of shape (n_past_dates, n_harmonics) and (n_slices, n_harmonics)
        The harmonics of the day and the year. In a last column, `now` has the share of the usual field that a slice
        lacks, and `before` has zeros.
    weather : bool
        Whether the past fields are single dates, as the slices are, and no climatology's means.
    level : ndarray of shape (n_past_dates,)
        Each date's level, which is left out, so that a slice's own, however new, passes through unchanged.
    sample : ndarray of shape (n_rows, n_past_dates)
        The past of some of the rows that the level is the mean of, which shows each date's scale.
    """

    before: Array
    now: Array
    weather: bool = True
    level: Array = np.empty(0)
    sample: Array = np.empty((0, 0))

    def levelled(self, observed: Observations) -> Record:
        """By the first source that has values."""
        first = observed.past[observed.leading]
        return self._replace(level=first.mean(axis=0), sample=first[evenly(len(first), _SAMPLED_ROWS)])

    @property
    def widest_scale(self) -> float:
        """The most that any date varied from row to row, about the rows' means."""
        return float((self.sample - self.sample.mean(axis=1, keepdims=True)).std(axis=0).max())

    def of_slices(self, slices: Indices) -> Record:
        return self._replace(now=self.now[slices])

    def held_out(self, kept: Mask, held: Indices) -> Record:
        """The record of the `kept` dates, with the `held` ones as its slices."""
        return Record(self.before[kept], self.before[held], self.weather, self.level[kept])

    def split(self, past: Array, history: History) -> tuple[Array, Array]:
        """Each row's usual value in each slice; and its patterns: its mean, then its anomalies, each of unit size."""
        centre, count = self.before.mean(axis=0), len(self.before)
        harmonics, anomalies = self.before - centre, past - self.level
        mean = anomalies.mean(axis=1, keepdims=True)
        penalised = history.seasonal * harmonics.T
        ridge = DenseFactor(penalised @ harmonics + np.eye(centre.size)).solve(penalised)
        loads = anomalies @ ridge.T
        anomalies -= mean + loads @ harmonics.T
        freedom = max(count - 1 - np.trace(ridge @ harmonics), 1)
        patterns = [mean / (history.contrast or np.inf), anomalies / (np.sqrt(freedom) * history.scale or np.inf)]
        return (mean + loads @ (self.now - centre).T) * (1 - self.now[:, -1]), np.hstack(patterns)

    def in_proportion(self, latent: Array, past: Array, floor: float) -> Record:
        """For an amount above a `floor`. A dry day has none of the usual pattern, and a day of drizzle little.

        A slice has it in proportion to its amount, up to all, and as far as its `latent` values in some rows show it.
        """
        seen = np.isfinite(latent)
        count = seen.sum(axis=0).clip(min=1)
        usual, values = np.where(seen, past.mean(axis=1, keepdims=True) - floor, 0), np.where(seen, latent - floor, 0)
        ratio = values.sum(axis=0) / usual.sum(axis=0).clip(min=1e-300)
        usual, values = (seen * (each - each.sum(axis=0) / count) for each in (usual, values))
        # The regression of the one on the other, under a prior about the ratio. Neighbours count as few values.
        ridge = np.sum(values**2, axis=0) / count.clip(max=_INDEPENDENT_VALUES) + 1e-300
        slope = (np.sum(usual * values, axis=0) + ridge * ratio) / (np.sum(usual**2, axis=0) + ridge)
        lack = np.where(seen.any(axis=0), 1 - slope.clip(0, ratio.clip(0, 1)), 0)
        return self._replace(now=np.column_stack([self.now[:, :-1], lack]))

    def sized(self, observed: Observations, seasonal: float) -> History:
        """A history with the sizes of these rows' patterns."""
        rows = np.flatnonzero(observed.seen)
        past = observed.past_truth[rows[evenly(rows.size, 2000)]]
        patterns = self.split(past, History(seasonal, 1.0, 1.0))[1]
        sizes = np.sqrt([np.mean(patterns[:, 0] ** 2), np.mean(np.sum(patterns[:, 1:] ** 2, axis=1))])
        contrast, scale = np.where(sizes > 1e-10 * np.abs(past).max(), sizes, 0)
        return History(seasonal, float(contrast), float(scale) * (len(self.before) >= FEW_DATES))


def floor_of(link: Link, sources: Sequence[Source]) -> float | None:
    """That of an amount, behind the link. None if a source is corrected: its bias is there on dry days too."""
    if not (link.censored and np.isfinite(link.low) and np.isinf(link.high)) or any(each.corrected for each in sources):
        return None
    return float(link.inverse(np.array(link.low)))


def filled(past: Array, around: Array) -> Array:
    """A unit's gaps, filled from the cell `around` it and its own usual departure from that."""
    known = np.isfinite(past)
    if known.all():
        return past
    count = known.sum(axis=1, keepdims=True).clip(min=1)
    departure = np.where(known, past - around, 0)
    usual = departure.sum(axis=1, keepdims=True) / count
    # The dates that are left must carry the variance of all.
    return np.asarray(around + usual + known * (departure - usual) * np.sqrt(past.shape[1] / count))


def cell_pasts(units: Units) -> Array:
    """Each cell's mean on each date, allowing for which of its units were in sight."""
    weights, past = units.weights, units.past
    means = cell_means(weights, past)
    if np.isnan(past).any():
        shares = normalised(units.mass.T)
        for _pass in range(2):
            departure = past - shares @ means
            usual = np.nansum(departure, axis=1) / np.isfinite(departure).sum(axis=1).clip(min=1)
            means = cell_means(weights, past - usual[:, None]) + (weights @ usual)[:, None]
    return means


def _completed(table: Array, centres: Array) -> Array:
    """Fill the gaps in rows by dates with a row's mean, a date's mean, and what the nearest rows had beyond theirs."""
    known = np.isfinite(table)
    if known.all():
        return table
    placed, by_row = np.isfinite(centres).all(axis=1), np.zeros((len(table), 1))
    for _ in range(5):
        by_date = np.nansum(table - by_row, axis=0) / known.sum(axis=0).clip(min=1)
        by_row = (np.nansum(table - by_date, axis=1) / known.sum(axis=1).clip(min=1))[:, None]
    some, rest = np.flatnonzero(known.any(axis=1)), np.nan_to_num(table - by_row - by_date)
    near = some[KDTree(centres[some]).query(centres[placed], np.arange(min(6, some.size)) + 1)[1]]
    by_row[placed & ~known.any(axis=1)] = by_row[near[~known[placed].any(axis=1), 0]]
    for _ in range(8):
        rest[placed] = np.where(known[placed], rest[placed], sum(rest[each] for each in near.T) / near.shape[1])
    return np.where(known, table, by_row + by_date + rest)


def pasts(observed: Observations, cells: Array) -> tuple[Array, Array]:
    """What every row said on each past date, and what was true there, with no gaps.

    `observed.past` comes with what the sources said on the past dates, and `cells` with the `cell_pasts`, or NaN.
    """
    truth, has_units = _completed(cells, observed.centres), np.isfinite(cells).any(axis=1)
    if (carried := observed.carried) is not None and carried.past.size:
        sites = np.isfinite(carried.past).any(axis=1)
        truth[carried.parent[sites]] = filled(carried.past[sites], truth[carried.parent[sites]])
    hindcast = truth.copy()
    for source in np.unique(observed.source[np.isfinite(observed.past).any(axis=1)]):
        rows = np.flatnonzero((observed.source == source) & has_units)
        errors: Array = (observed.past - truth)[rows]
        if not (dates := np.flatnonzero(np.isfinite(errors).any(axis=0))).size:
            continue
        errors = _completed(errors[:, dates], observed.centres[rows])
        contrast = np.std(truth[rows] - truth[rows].mean(axis=0))
        if np.sqrt(np.mean(errors**2)) > _AGREEMENT * contrast:
            # A date on which the source is silent borrows the error of another.
            borrowed = np.arange(len(truth.T)) % dates.size
            borrowed[dates] = np.arange(dates.size)
            hindcast[rows] = truth[rows] + errors[:, borrowed]
    return hindcast, truth
