"""What time each value covers, settled once: an instant, or an interval that it is the mean or the sum over.

Sources are then matched by overlap, never by their stamps. Times are seconds since 1970 on the source's own calendar.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import cftime
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix

HOUR, DAY = 3600.0, 86400.0
# A mean over less of an interval than this does not stand for it.
LEAST_COVER = 2 / 3
# Intervals whose lengths are within this ratio, as February's and March's are, pair off.
ALIKE = 1.5
# Steps that are closer than this lie within a day, whatever summer time and late observers do.
WITHIN_A_DAY = 0.75 * DAY
_EPOCH = "seconds since 1970-01-01"
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
# Pentads, weeks, and satellites' composites, in days.
_COMPOSITES = (5, 7, 8, 10, 14, 16)
_UNLIKELY, _MOST_STEPS = 1e-3, 24


def are_dates(steps: pd.Index) -> bool:
    dated = pd.DatetimeIndex | pd.PeriodIndex | xr.CFTimeIndex
    return isinstance(steps, dated) or (steps.size > 0 and hasattr(steps[0], "timetuple"))


def seconds(dates: Any) -> Array:
    """In UTC, if they have a zone."""
    dates = pd.Index(dates)
    if _calendar(dates):
        return np.asarray(cftime.date2num(list(dates), _EPOCH, _calendar(dates)), np.float64)
    return np.asarray(pd.DatetimeIndex(dates).as_unit("us").asi8 / 1e6)


def _calendar(dates: pd.Index) -> str | None:
    """None for NumPy's."""
    return getattr(dates[0], "calendar", None) if dates.dtype == object and dates.size else None


def _dates(times: Array, calendar: str | None) -> Any:
    if calendar:
        return xr.CFTimeIndex(cftime.num2date(times, _EPOCH, calendar))
    return pd.DatetimeIndex(np.round(times * 1e6).astype("int64").view("M8[us]"))


def _fields(times: Array, calendar: str | None) -> tuple[Indices, Indices]:
    """Each time's month, counted from the year 0, and its day of that month."""
    dates = _dates(times, calendar)
    return np.asarray(12 * dates.year + dates.month - 1), np.asarray(dates.day)


def _month_starts(months: Indices, calendar: str | None) -> Array:
    distinct, place = np.unique(months, return_inverse=True)
    dated: Any = cftime.datetime
    firsts = [dated(month // 12, month % 12 + 1, 1, calendar=calendar or "proleptic_gregorian") for month in distinct]
    return seconds(firsts)[place]


@dataclass(frozen=True, eq=False)
class Intervals:
    """The time that each of a source's steps covers: from `start` up to `end`, which are equal for an instant.

    Parameters
    ----------
    stamp, start, end : ndarray of shape (n_steps,)
    calendar : str or None
        As cftime names it, or None for NumPy's.
    spacing : float
        The usual time from one step to the next, or NaN if there is only one.
    ahead : ndarray of shape (n_steps,), or None
        How far the stamps' zone is ahead of UTC, if they have one.
    settled : bool
        False where nothing says whether a step is its whole day or a moment of it: for a lone step, or one a day at
        10:30. It is then a day beside days or months, and an instant beside hours.
    guessed : bool
        Whether only the spacing says what a step covers, so that a denser source may show otherwise.
    """

    stamp: Array
    start: Array
    end: Array
    calendar: str | None = None
    spacing: float = np.nan
    ahead: Array | None = None
    settled: bool = True
    guessed: bool = False

    @classmethod
    def of(cls, stamps: Any, bounds: Any = None, method: str | None = None, spacing: float | None = None) -> Intervals:
        """From CF's `bounds` of shape (n_steps, 2), or else from the `method` over time and the stamps' spacing.

        >>> months = Intervals.of(pd.to_datetime(["2023-01-16", "2023-02-15"]))
        >>> (months.end - months.start) / DAY
        array([31., 28.])
        >>> Intervals.of(pd.date_range("2023-01-01", periods=2, freq="3h")).length
        0.0
        """
        if isinstance(stamps, pd.PeriodIndex):
            stamps, bounds = stamps.start_time, np.column_stack([stamps.start_time, (stamps + 1).start_time])
        stamps = pd.Index(stamps)
        stamp, calendar = seconds(stamps), _calendar(stamps)
        ahead = seconds(stamps.tz_localize(None)) - stamp if getattr(stamps, "tz", None) else None
        gaps = np.diff(np.unique(stamp))
        if spacing is None:
            spacing = float(np.quantile(gaps, 0.5, method="lower")) if gaps.size else np.nan
        instants = cls(stamp, stamp, stamp, calendar, spacing, ahead)
        if method == "point":
            return instants
        if bounds is not None:
            start, end = np.sort(seconds(np.ravel(bounds)).reshape(-1, 2)).T
            return replace(instants, start=start, end=end)
        return replace(instants._by_spacing(is_mean=method is not None), guessed=method is None)

    def _by_spacing(self, is_mean: bool) -> Intervals:
        ahead = 0.0 if self.ahead is None else self.ahead
        clock, spacing = (self.stamp + ahead) % DAY, self.spacing
        if spacing < WITHIN_A_DAY:
            # A mean of an hour is stamped at its start, or on the half hour.
            start = self.stamp - spacing / 2 * np.allclose(clock % spacing, spacing / 2)
            return replace(self, start=start, end=start + spacing) if is_mean else self
        midnight = self.stamp + ahead - clock
        if (months := _months(midnight, clock, self.calendar)) is not None:
            return replace(self, start=months[0] - ahead, end=months[1] - ahead)
        settled = np.isfinite(spacing) and (is_mean or not clock.any())
        days = replace(self, start=midnight - ahead, end=midnight - ahead + DAY, settled=bool(settled))
        return next(iter(days._composites()), days) if is_mean else days

    def _composites(self) -> list[Intervals]:
        """For days as far apart as pentads or weeks: as means from each stamp on, and as means up to it."""
        firsts, place = np.unique(self.start, return_inverse=True)
        gaps = np.round(np.diff(firsts) / DAY)
        usual = np.quantile(gaps, 0.5, method="lower") if gaps.size else 0
        # The last composite of a month or a year is longer or shorter than the rest.
        if usual not in _COMPOSITES or not self.spacing > DAY or np.mean(np.abs(gaps - usual) <= (usual == 10)) < 0.6:
            return []
        lengths = np.append(np.where(gaps < ALIKE * usual, gaps, usual), usual)[place] * DAY
        both = [
            replace(self, end=self.start + lengths, settled=True),
            replace(self, start=self.end - usual * DAY, settled=True),
        ]
        # pandas stamps a week with its last day, a Sunday.
        return both[::-1] if usual == 7 and (self.local().start / DAY % 7 == 3).all() else both

    def other_readings(self) -> list[tuple[Intervals, float]]:
        """What else the stamps may mean, each with its prior odds against this reading."""
        if not self.length:
            starts = (self.stamp, self.stamp - self.spacing)
            return [(replace(self, start=each, end=each + self.spacing), _UNLIKELY) for each in starts]
        if self.length > ALIKE * DAY:
            return [(replace(self, start=self.stamp, end=self.stamp + DAY), _UNLIKELY)]
        hours = (self.as_instants(), _UNLIKELY) if self.settled else (replace(self, settled=True), 0.1)
        return [hours, *((each, 1.0) for each in self._composites())]

    def __len__(self) -> int:
        return self.stamp.size

    def __getitem__(self, steps: Any) -> Intervals:
        ahead = None if self.ahead is None else self.ahead[steps]
        return replace(self, stamp=self.stamp[steps], start=self.start[steps], end=self.end[steps], ahead=ahead)

    @cached_property
    def length(self) -> float:
        """That of a typical step: zero for instants."""
        return float(np.median(self.end - self.start))

    @property
    def durations(self) -> Array:
        """The time that each step stands for, which for instants is their spacing."""
        return self.end - self.start if self.length else np.full(len(self), self.spacing)

    @property
    def middle(self) -> Array:
        return (self.start + self.end) / 2

    def dates(self, times: Array) -> Any:
        """Seconds as an index of dates on this calendar, with no zone."""
        return _dates(times, self.calendar)

    def bounds(self) -> Any:
        """As CF has them: dates of shape (n_steps, 2)."""
        return np.column_stack([self.dates(self.start), self.dates(self.end)])

    def as_instants(self) -> Intervals:
        return replace(self, start=self.stamp, end=self.stamp, settled=True)

    def local(self) -> Intervals:
        """By the clock on the wall."""
        if self.ahead is None:
            return self
        stamp, start, end = (each + self.ahead for each in (self.stamp, self.start, self.end))
        return replace(self, stamp=stamp, start=start, end=end, ahead=None)

    def on(self, calendar: str | None) -> Intervals:
        """On another calendar, where a date is the one with its name. A day that it lacks is NaN."""
        if len({None if each in _REAL_CALENDARS else each for each in (calendar, self.calendar)}) == 1:
            return replace(self, calendar=calendar)

        def moved(times: Array) -> tuple[Array, Array]:
            months = _fields(times, self.calendar)[0]
            renamed = _month_starts(months, calendar) + times - _month_starts(months, self.calendar)
            return renamed, _month_starts(months + 1, calendar)

        start, month_end = moved(self.start)
        start = np.where(start < month_end, start, np.nan)
        end = np.minimum(*moved(self.end)) if self.length > 27 * DAY else start + self.end - self.start
        stamp = np.clip(start + self.stamp - self.start, start, end)
        return replace(self, stamp=stamp, start=start, end=end, calendar=calendar)

    def continued_over(self, other: Intervals) -> Intervals:
        """Steps like these, end to end, over all the time of `other`, and on its calendar."""
        own = (self if other.ahead is not None or other.length < WITHIN_A_DAY else self.local()).on(other.calendar)
        anchor, span = np.nanmin(own.start), np.array([other.start.min(), other.end.max()])
        if self.length > 27 * DAY:
            count = round(self.length / (30.4 * DAY))
            origin, first, last = _fields(np.append(anchor + DAY, span), other.calendar)[0]
            edges = _month_starts(np.arange(first - (first - origin) % count, last + count + 1, count), other.calendar)
        else:
            first, last = (span - anchor) // self.length
            edges = anchor + self.length * np.arange(first, last + 2)
        return Intervals((edges[:-1] + edges[1:]) / 2, edges[:-1], edges[1:], other.calendar, self.length)


def _months(midnight: Array, clock: Array, calendar: str | None) -> tuple[Array, Array] | None:
    """The starts and ends of the months, seasons or years, if the stamps are all their first, middle or last days."""
    months, days = _fields(midnight, calendar)
    gaps = np.diff(np.unique(months))
    if not gaps.size or gaps.size + 1 < np.unique(midnight).size:
        return None
    count = int(gaps.min()) if (gaps.min() == 12 or gaps.size > 1) and gaps.min() in (3, 6, 12) else 1
    into_year = months[0] % 12
    if (days == 1).all() and not (count == 12 and into_year == 6 and clock.any()):
        first, count = months, 1 if count == 12 and into_year else count
    elif (_fields(midnight + DAY, calendar)[1] == 1).all():
        count = 1 if count == 12 and into_year != 11 else count
        first = months + 1 - count
    elif count == 12 and into_year == 6 and (days <= 2).all():
        first = months - 6
    elif ((days >= 14) & (days <= 17)).all():
        count = 3 if count == 3 else 1
        first = months - count // 2
    else:
        return None
    return _month_starts(first, calendar), _month_starts(first + count, calendar)


def comparable(one: Intervals, other: Intervals) -> tuple[Intervals, Intervals]:
    """Both settled, and on the clock and the calendar of `other`.

    A time with no zone is in UTC. But a day with no zone is only a date, and so is the same day in any zone.
    """
    one, other = _beside(one, other), _beside(other, one)
    if min(one.length, other.length) >= WITHIN_A_DAY:
        one, other = one.local(), other.local()
    return one.on(other.calendar), other


def _beside(own: Intervals, other: Intervals) -> Intervals:
    if own.settled:
        return own
    if other.spacing < WITHIN_A_DAY:
        return own.as_instants()
    # One step that was picked from a record of months still has the stamp that they have.
    theirs = other.on(own.calendar)
    if len(own) == 1 and theirs.length > own.length and (same := np.flatnonzero(theirs.stamp == own.stamp[0])).size:
        return theirs[same[:1]]
    return own


class Match(NamedTuple):
    """How a `given` source's steps make up the `wanted` ones.

    `shares` has shape (n_wanted, n_given): how much of each wanted step each given one stands for. So a mean over a
    wanted step is `shares @ values`, over the row's sum. If the given steps are `longer`, each wanted one has the whole
    of the one that holds it, and `Match.of(wanted, given).shares` is the embedding in time that the source observes.
    """

    shares: Matrix
    given: Intervals
    wanted: Intervals

    @classmethod
    def of(cls, given: Intervals, wanted: Intervals) -> Match:
        given, wanted = comparable(given, wanted)
        if not given.length and not wanted.length:
            reach = np.nanmin([HOUR, given.spacing, wanted.spacing]) / 2
            rows, columns = _pairs(wanted.stamp - reach, wanted.stamp + reach + 1e-3, given.stamp)
            shares = np.ones(rows.size)
        elif not given.length:
            rows, columns = _pairs(wanted.start, wanted.end, given.stamp - _lag(wanted))
            shares = np.fmin(given.spacing / wanted.durations[rows], 1)
        elif ALIKE * given.length >= wanted.length:
            columns, rows = _pairs(given.start, given.end, wanted.middle - _lag(given))
            shares = np.ones(rows.size)
        else:
            rows, columns = _pairs(wanted.start - np.nanmax(given.durations), wanted.end, given.start)
            overlap = np.minimum(wanted.end[rows], given.end[columns])
            overlap = (overlap - np.maximum(wanted.start[rows], given.start[columns])).clip(min=0)
            # A sample on every sixth day stands for six.
            stretch = np.nan_to_num(given.spacing / given.length, nan=np.inf).clip(min=1)
            shares = np.minimum(overlap / wanted.durations[rows] * min(stretch, 1e9), 1)
        matrix = sparse.csr_array((shares, (rows, columns)), (len(wanted), len(given)))
        matrix.eliminate_zeros()
        return cls(matrix, given, wanted)

    @property
    def longer(self) -> bool:
        return self.given.length > ALIKE * (self.wanted.length or self.wanted.spacing)

    @property
    def shorter(self) -> bool:
        return ALIKE * self.given.length < self.wanted.length and not ALIKE * self.given.spacing >= self.wanted.length

    def places(self) -> Indices:
        """For each wanted step the given one that has most of it, or −1. Of several, the nearest."""
        entries = sparse.coo_array(self.shares)
        distance = np.abs(self.wanted.middle[entries.row] - self.given.middle[entries.col])
        order = np.lexsort([-distance, entries.data])
        found = np.full(len(self.wanted), -1)
        found[entries.row[order]] = entries.col[order]
        return found


def _lag(steps: Intervals) -> float:
    """An interval that is stamped at its end holds that instant, and not the one that it starts with."""
    return float(steps.length < WITHIN_A_DAY and np.array_equal(steps.stamp, steps.end))


def _pairs(start: Array, end: Array, times: Array) -> tuple[Indices, Indices]:
    """Each interval with each time that lies in it, by their places."""
    order = np.argsort(times, kind="stable")
    first, last = (np.searchsorted(times[order], each) for each in (start, end))
    counts = np.where(np.isnan(start + end), 0, last - first)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(np.arange(start.size), counts), order[np.repeat(first, counts) + within]


class Series(NamedTuple):
    """A source's steps, and a function that gives its mean anomaly over the map at each."""

    steps: Intervals
    values: Callable[[], Array]


def agreed(one: Series, other: Series) -> tuple[Intervals, Intervals]:
    """Both sources' steps, once the denser has shown what the other's guessed ones cover.

    One value a week may be the week's mean or one day's. If a reading leaves the share u of its variance unexplained by
    the denser source, over n steps, its likelihood goes as u^(−(n − 2)/2).
    """
    if ALIKE * one.steps.spacing < other.steps.spacing:
        own, theirs = agreed(other, one)
        return theirs, own
    if not (one.steps.guessed and one.steps.spacing > ALIKE * other.steps.spacing and len(one.steps) > 2):
        return one.steps, other.steps
    readings, odds = zip((one.steps, 1.0), *one.steps.other_readings(), strict=True)
    dense = other.values()[None]
    means = np.vstack([means_over(Match.of(other.steps, each).shares, dense) for each in readings])
    possible = np.flatnonzero(np.isfinite(means).sum(axis=1) > 2)
    values = one.values()
    shared = np.isfinite(values) & np.isfinite(means[possible]).all(axis=0)
    if not possible.size or shared.sum() < 3 or not np.ptp(values[shared]):
        return one.steps, other.steps
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.nan_to_num(np.corrcoef(values[shared], means[possible][:, shared])[0, 1:])
    unexplained = (1 - correlation.clip(min=0) ** 2).clip(min=1e-9)
    # Errors last from step to step, so a long record is no surer than one of a few dozen.
    evidence = -(min(shared.sum(), _MOST_STEPS) - 2) / 2 * np.log(unexplained) + np.log(odds)[possible]
    return replace(readings[possible[evidence.argmax()]], guessed=False), other.steps


def mean_anomaly(values: Array) -> Array:
    """At each step, of `values` of shape (n_places, n_steps) about each place's own mean."""
    table = pd.DataFrame(values.T)
    return np.asarray((table - table.mean()).mean(axis=1))


def steps_at(steps: Intervals, stamps: pd.Index) -> Indices:
    """The step that holds each of these moments, or −1. Midnights alone are dates."""
    moments = Intervals.of(stamps, method="point")
    are_days = not (moments.local().stamp % DAY).any()
    if steps.length >= WITHIN_A_DAY and (are_days or (moments.ahead is not None and steps.ahead is not None)):
        moments, steps = moments.local(), steps.local()
    times, found = moments.on(steps.calendar).stamp, np.full(len(moments), -1)
    # The step with that very stamp serves where none holds it, as at the end of the last.
    slack = np.nanmin([60, steps.spacing / 2])
    for pairs in (
        _pairs(steps.stamp - slack, steps.stamp + slack, times),
        _pairs(steps.start, steps.end, times - _lag(steps)),
    ):
        found[pairs[1]] = pairs[0]
    return found


def means_over(shares: Matrix, values: Array) -> Array:
    """Of `values` of shape (n, n_given), as (n, n_wanted). A step of which too little is known is NaN."""
    known = np.isfinite(values)
    total, cover = ((shares @ each.T).T for each in (np.where(known, values, 0), known.astype(values.dtype)))
    return np.asarray(total / np.where(cover >= LEAST_COVER - 1e-6, cover, np.nan))


def fields_over(shares: Matrix, fields: xr.Variable) -> xr.Variable:
    """`means_over` for fields along their first axis. One step's fields are read at a time, and chunks stay lazy."""
    means = []
    for first, last in pairwise(shares.indptr):
        steps, weights = shares.indices[first:last], shares.data[first:last]
        values = fields[steps.min() : steps.max() + 1].data[steps - steps.min()]
        weights = weights.reshape(-1, *[1] * (fields.ndim - 1))
        cover = (np.isfinite(values) * weights).sum(axis=0)
        means.append(np.nansum(values * weights, axis=0) / np.where(cover >= LEAST_COVER - 1e-6, cover, np.nan))
    return xr.Variable(fields.dims, np.stack(means))
