"""When each station's readings were made, and their means over a map's steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.errors import InputError
from meanprocess.maps._time import DAY, HOUR, WITHIN_A_DAY, Intervals, seconds

ROWS_AT_ONCE = 2**21
# Clocks that differ by less than this, and than a fifth of their step, are meant to agree.
_MOST_DRIFT = 600.0
_ROWS_TO_JUDGE, _FEWEST_TIMES = 20_000, 12


def row_blocks(size: int) -> Iterator[slice]:
    return (slice(start, start + ROWS_AT_ONCE) for start in range(0, size, ROWS_AT_ONCE))


def distinct_rows(*columns: Any) -> tuple[Indices, Indices]:
    """Each row's number among the distinct rows, in sorted order, and the first row of each of those."""
    if len(columns[0]) <= ROWS_AT_ONCE:
        return _distinct(columns)
    # A block at a time, so that memory beyond the answer does not grow with the rows.
    numbers, heads, count = np.empty(len(columns[0]), np.int32), [], 0
    for rows in row_blocks(numbers.size):
        own, first = _distinct([column[rows] for column in columns])
        numbers[rows], count = own + count, count + first.size
        heads.append(first + rows.start)
    firsts = np.concatenate(heads)
    merged, first = _distinct([column[firsts] for column in columns])
    return merged.astype(np.int32)[numbers], firsts[first]


def _distinct(columns: Any) -> tuple[Indices, Indices]:
    numbers = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        for part in column.T if column.ndim > 1 else [column]:
            codes, found = pd.factorize(part, sort=True, use_na_sentinel=False)
            numbers = pd.factorize(numbers * len(found) + codes, sort=True)[0]
    first = np.empty(numbers.max(initial=-1) + 1, np.intp)
    first[numbers[::-1]] = np.arange(numbers.size)[::-1]
    return numbers, first


class Network(NamedTuple):
    """Stations that keep the same kind of time. `steps` has one for each of the table's `times` that is `used`."""

    sites: Mask
    used: Indices
    steps: Intervals


@dataclass(frozen=True, eq=False)
class Times:
    """A table's distinct `stamps`, and each row's number among them. Hourly gauges may sit beside daily ones."""

    stamps: pd.Index
    of_row: Indices
    networks: list[Network]

    @classmethod
    def of(cls, table: pd.DataFrame, site: Indices, method: str | None) -> Times:
        ends = [table[name].array for name in ("time_start", "time_end") if {"time_start", "time_end"} <= {*table}]
        of_row, first = distinct_rows(table["time"].array, *ends)
        stamps, everyone = pd.Index(table["time"].array[first]), np.ones(site.max() + 1, bool)
        used = np.flatnonzero(stamps.notna())
        bounds = np.column_stack([each[first[used]] for each in ends]) if ends else None
        steps = Intervals.of(stamps[used], bounds, method)
        if ends or not np.ptp(steps.local().stamp % DAY):
            return cls(stamps, of_row, [Network(everyone, used, steps)])
        times = np.full(stamps.size, np.nan)
        times[used] = steps.stamp
        least, spacing = _gaps(site, times[of_row])
        hourly = (least < WITHIN_A_DAY) | (np.isinf(least) & (least < WITHIN_A_DAY).any())
        if isinstance(stamps, pd.DatetimeIndex):
            stamps = _steadied(stamps, spacing)
        at_midnight = np.zeros(stamps.size, bool)
        at_midnight[used] = Intervals.of(stamps[used], method="point").local().stamp % DAY == 0
        by_date = ~hourly & (np.bincount(site[~at_midnight[of_row]], minlength=everyone.size) == 0)
        networks = []
        for sites in (hourly, by_date, ~hourly & ~by_date):
            rows = np.flatnonzero(sites[site])
            if (own := np.intersect1d(pd.unique(of_row[rows]), used)).size:
                spacing = _gaps(site[rows], times[of_row[rows]])[1]
                spacing = min(_whole(spacing), WITHIN_A_DAY - 1) if sites is hourly else _whole(spacing)
                steps = Intervals.of(stamps[own], None, method, spacing)
                networks.append(Network(sites, own, steps))
        return cls(stamps, of_row, networks)

    def common_steps(self) -> pd.Index:
        """The steps of a map that is made of these stations alone: those of the most stations."""
        network = max(self.networks, key=lambda each: each.sites.sum())
        stamps = self.stamps[network.used].unique().sort_values()
        if network.steps.length == DAY and not network.steps.settled:
            days = stamps.normalize() if isinstance(stamps, pd.DatetimeIndex) else stamps
            # Each observer has an hour of their own.
            return days.unique() if days.has_duplicates else stamps
        return stamps


def _whole(spacing: float) -> float:
    return float(np.round(spacing / 60) * 60) if spacing > 150 else spacing


def _gaps(site: Indices, times: Array) -> tuple[Array, float]:
    """The least time between two readings of each station, or ∞, and the usual time over all stations."""
    order = np.lexsort([times, site])
    gaps, owner = np.diff(times[order]), site[order]
    real = (np.diff(owner) == 0) & (gaps > 0)
    least = np.full(site.max() + 1, np.inf)
    np.minimum.at(least, owner[1:][real], gaps[real])
    return least, float(np.quantile(gaps[real], 0.5, method="lower")) if real.any() else np.nan


def _steadied(stamps: pd.DatetimeIndex, spacing: float) -> pd.DatetimeIndex:
    """Stamps that differ by a clock's drift become one: the roundest time among them."""
    known = np.flatnonzero(stamps.notna())
    times, drift = seconds(stamps[known]), np.fmin(spacing / 5, _MOST_DRIFT)
    groups = pd.Series(times).groupby(np.cumsum(np.diff(times, prepend=-np.inf) > drift))
    low, high, steady = (groups.transform(how).to_numpy() for how in ("min", "max", "median"))
    for tick in (1.0, 60.0, 600.0, HOUR):
        rounded = np.round(steady / tick) * tick
        steady = np.where(np.abs(rounded - (low + high) / 2) <= (high - low) / 2 + min(drift, 30), rounded, steady)
    # Sensors that each keep their own phase run into one long group.
    tick = _whole(spacing) if spacing < WITHIN_A_DAY else HOUR
    steady = np.where(high - low > tick / 2, np.round(times / tick) * tick, steady)
    moves = np.zeros(stamps.size)
    moves[known] = np.where((high > low) | (np.abs(steady - times) <= 30), steady - times, 0)
    return (stamps.as_unit("us") + pd.to_timedelta(np.round(moves * 1e6), "us")).as_unit(stamps.unit)


def pooled(
    row: Indices, time: Indices, values: Array, shares: Matrix, factors: Array, n_rows: int, extreme: Any = None
) -> tuple[Array, Array]:
    """Each row's mean over each step, and how much of the step its readings cover, both of shape (n_rows, n_steps).

    `row` is −1 for a reading that is left out, and `shares` has shape (n_times, n_steps). `factors` multiply the
    readings of each time. `extreme` is `np.fmax` or `np.fmin`, in place of the mean.
    """
    n_steps = shares.shape[1]
    total, cover = np.full(n_rows * n_steps, np.nan if extreme else 0.0), np.zeros(n_rows * n_steps)
    for block in row_blocks(row.size):
        used = block.start + np.flatnonzero(row[block] >= 0)
        entries = sparse.coo_array(shares[time[used]])
        slots = row[used][entries.row].astype(np.intp) * n_steps + entries.col
        readings = (values[used] * factors[time[used]])[entries.row]
        np.add.at(cover, slots, entries.data)
        (extreme or np.add).at(total, slots, readings if extreme else readings * entries.data)
    if not extreme:
        np.divide(total, cover, out=total, where=cover > 0)
    return total.reshape(n_rows, n_steps), cover.reshape(n_rows, n_steps)


class Sample(NamedTuple):
    """Some readings, each with its station and the middle of its time on the map's clock."""

    site: Indices
    time: Array
    value: Array

    @staticmethod
    def rows(usable: Mask) -> Indices:
        found = np.flatnonzero(usable) if usable.size < ROWS_AT_ONCE else np.arange(0, usable.size, 101)
        found = found[usable[found]]
        return np.random.default_rng(0).choice(found, min(found.size, _ROWS_TO_JUDGE), replace=False)

    def of_sites(self, sites: Indices) -> Sample:
        """Those of these stations, which are numbered anew."""
        kept = np.isin(self.site, sites)
        return Sample(np.searchsorted(sites, self.site[kept]), self.time[kept], self.value[kept])

    def clock_error(self, steps: Intervals, product: Array, name: str) -> InputError | None:
        """For readings that follow the `product`, of shape (n_sites, n_steps), far better at another time."""
        if np.unique(self.time).size < _FEWEST_TIMES or len(steps) < _FEWEST_TIMES:
            return None
        hourly = steps.spacing < WITHIN_A_DAY
        shifts = np.arange(-14, 14.1, 0.5) * HOUR if hourly else np.array([-1, 0, 1]) * steps.spacing
        unexplained = np.array([self._unexplained(steps, product, shift) for shift in shifts])
        # Of shifts a whole day apart, which fit a daily cycle alike, the smaller is meant.
        best = int(np.argmin(unexplained * (1 + 0.1 * np.abs(shifts) / shifts.max())))
        ratio = unexplained[best] / max(unexplained[shifts.size // 2], 1e-9)
        # A product may well lag the truth by an hour.
        far_better = 0.5 if hourly and abs(shifts[best]) >= 2 * HOUR else 0.1
        if abs(shifts[best]) >= HOUR and ratio < far_better and unexplained[best] < 0.4:
            later = "later" if shifts[best] > 0 else "earlier"
            amount = f"{abs(shifts[best]) / HOUR:g} hours" if hourly else "one step"
            cure = (
                "They seem to be in local time, and a time with no zone is taken as UTC. Give them their zone"
                if hourly
                else "One of the two seems to be stamped at the end of its steps. Give the map its time bounds"
            )
            return InputError(
                f"The stations fit {name!r} far better {amount} {later} than at their own times: the correlation is "
                f"{np.sqrt(1 - unexplained[best]):.2f}, against {np.sqrt(1 - unexplained[shifts.size // 2]):.2f}. "
                f"{cure}, or move the stations' times {amount} {later}."
            )
        return None

    def _unexplained(self, steps: Intervals, product: Array, shift: float) -> float:
        """1 − r² between the readings and the product `shift` seconds later, each about its station's mean."""
        order = np.argsort(steps.middle)
        middle = steps.middle[order]
        before = (np.searchsorted(middle, self.time + shift, "right") - 1).clip(0, middle.size - 2)
        gap = np.maximum(middle[before + 1] - middle[before], 1e-9)
        along = (self.time + shift - middle[before]) / gap
        beside = (1 - along) * product[self.site, order[before]] + along * product[self.site, order[before + 1]]
        usable = np.isfinite(beside) & (np.abs(along - 0.5) <= 0.55) & (gap < 2 * steps.spacing)
        if np.unique(self.time[usable]).size < _FEWEST_TIMES:
            return 1.0 if shift else 0.0
        pairs = pd.DataFrame({"reading": self.value[usable], "product": beside[usable]})
        reading, modelled = (pairs - pairs.groupby(self.site[usable]).transform("mean")).to_numpy().T
        correlation = reading @ modelled / (np.linalg.norm(reading) * np.linalg.norm(modelled) or np.inf)
        return float(1 - np.clip(correlation, 0, 1) ** 2)
