"""Stations as a source: their readings, by place and by the slices of a map."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling import checked_values, outlying_values
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import Grid, as_numbers, is_regions, reproject
from meanprocess.io import station_table
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._fine import Fine
from meanprocess.maps._points import is_inside, labelled_steps, no_match, own_covariates, projected, raw_places
from meanprocess.maps._quantity import Rescaling, column_attributes, description, time_method
from meanprocess.maps._readings import ROWS_AT_ONCE, Network, Sample, Times, distinct_rows, pooled
from meanprocess.maps._slices import Slices, places_of
from meanprocess.maps._time import (
    DAY,
    LEAST_COVER,
    WITHIN_A_DAY,
    Intervals,
    Match,
    Series,
    are_dates,
    mean_anomaly,
    means_over,
)

MOST_READINGS = 200_000_000
_MOST_OUTSIDE = 0.1
_LEVEL, _HEIGHT = (
    r"(\w+_)?depth([ _]?\(?[ck]?m\)?|_\w+)?|p?lev(el)?|layer|horizon",
    r"z|height|alt(itude)?|elev(ation)?|the points' z",
)
# Codes for a missing value, whatever their sign: 999.9, 9998, 8888, the ends of short integers, and huge numbers.
_CODE = r"9[9.]+\d?0*|(\d)\1{2,}|3276[678]|6553[45]|.*e\+.*"
# The column that holds each reading's stated error.
ERROR = "stated error of the reading"
_POINTS_Z = "the points' z"
_EXTREMES: dict[str | None, Any] = {"maximum": np.fmax, "minimum": np.fmin}


def readings_table(given: Any, value: str | None, fine: Fine) -> tuple[Any, str]:
    """A row for each reading, and the column of its value."""
    if value is None and isinstance(given, xr.DataArray):
        value = str(given.name or "value")
    table = station_table(given, value=value)
    if value is None:
        placing = {"lon", "lat", "x", "y", "time", "station", *(fine.frame.axes if fine.frame else ()), *fine.classes}
        placing |= {*table.attrs.get("dimensions", ()), "depth", ERROR}
        offered = [name for name in table.select_dtypes("number") if name not in placing]
        if len(offered) != 1:
            raise InputError(
                f"Name the stations' column of readings (value= or --value), among {listing(offered or table)}. "
                "If each station has a column, give a table of their places too (--places)."
            )
        value = str(offered[0])
    readings = as_numbers(table[value], f"Column {value!r} of stations")
    if np.isinf(readings).any() or np.isnan(readings).all():
        raise InputError(f"Column {value!r} of stations is infinite somewhere, or has no reading. Correct it.")
    return table[np.isfinite(readings)] if np.isnan(readings).any() else table, value


@dataclass(frozen=True, eq=False)
class Readings:
    """A table of readings, with each row's `site`. `x`, `y`, `covariates` and `first`, its first row, are by site."""

    table: Any
    name: str
    attrs: dict[str, Any]
    site: Indices
    first: Indices
    x: Array
    y: Array
    covariates: dict[str, Array]
    times: Times | None

    @classmethod
    def of(cls, table: Any, name: str, fine: Fine) -> Readings:
        attrs = description(column_attributes(table, name), f"{name!r} of stations")
        (x, y, crs), covariates = raw_places(table, fine, "stations"), own_covariates(table, fine, "stations")
        site, first = distinct_rows(x, y, *covariates.values())
        x, y = projected(x[first], y[first], crs, fine, "stations")
        dated = "time" in table and are_dates(pd.Index(table["time"].iloc[:1000].dropna()))
        times = Times.of(table, site, time_method(attrs)) if dated else None
        # The places are known by site now, and take much of a long table's memory.
        table = table.drop(columns=list({"lon", "lat", "x", "y"} - {name}), errors="ignore")
        return cls(table, name, attrs, site, first, x, y, {key: each[first] for key, each in covariates.items()}, times)

    def beside(self, coarse: Coarse, fine: Fine) -> tuple[Readings, Coarse]:
        """Both, with what each shows of the time that the other's steps cover."""
        if self.times is None:
            return self, coarse
        support, cells, networks = coarse.support, None, []
        if isinstance(support, Grid) and (support.crs is None) == (fine.support.crs is None):
            cells = support.pixel_at(*reproject(self.x, self.y, fine.support.crs, support.crs))
            cells = cells[cells >= 0]
        for network in self.times.networks:
            coarse, steps = coarse.beside(Series(network.steps, partial(self._mean_anomaly, network)), cells)
            networks.append(network._replace(steps=steps or network.steps))
        return replace(self, times=replace(self.times, networks=networks)), coarse

    def _mean_anomaly(self, network: Network) -> Array:
        assert self.times
        rows = np.flatnonzero(
            (network.sites & (np.arange(self.first.size) % (self.site.size // ROWS_AT_ONCE + 1) == 0))[self.site]
        )
        values = pd.Series(as_numbers(self.table[self.name].iloc[rows], "The readings"))
        anomalies = values - values.groupby(self.site[rows]).transform("mean")
        return np.asarray(anomalies.groupby(self.times.of_row[rows]).mean().reindex(network.used))

    @cached_property
    def levels(self) -> dict[Hashable, Any]:
        """The columns that hold a third coordinate: they set apart readings of one place and time."""
        table, extra = self.table, self.table.attrs.get("dimensions", ())
        names = [name for name in table if name in extra or re.fullmatch(f"{_LEVEL}|{_HEIGHT}", str(name), re.I)]
        offered = {name: table[name].array for name in names if name not in (self.name, *self.covariates)}
        if is_regions(table) and table.geometry.iloc[self.first].has_z.any():
            offered[_POINTS_Z] = table.geometry.z.array
        if not offered:
            return {}
        when = [self.times.of_row] if self.times else [table["time"].array] if "time" in table else []
        visit, first = distinct_rows(self.site, *when)
        found = {}
        for name, column in offered.items():
            codes = pd.factorize(column)[0]
            share = np.unique(visit[(codes != codes[first][visit]) & (codes >= 0)]).size / first.size
            # Two gauges with the same rounded coordinates may well differ in height.
            if share > 0.5 * bool(re.fullmatch(_HEIGHT, str(name), re.I) and name not in extra):
                found[name] = column
        return found

    def own_slices(self) -> Slices:
        """With no coarse map, the steps are the stations' own, and so are any depths."""
        steps: dict[Hashable, Any] = {}
        if self.times:
            steps["time"] = self.times.common_steps()
        elif "time" in self.table:
            steps["time"] = np.sort(self.table["time"].dropna().unique())
        for name, column in self.levels.items():
            places = pd.Series(self.site).groupby(pd.Series(column), observed=True).nunique()
            if name in self.table and places.median() >= 3:
                steps[name] = np.asarray(places.index)
        coords = xr.Dataset(coords={name: (name, each) for name, each in steps.items()})
        slices = Slices(dict(coords.sizes), coords, time_method(self.attrs))
        if self.times and "time_start" in self.table:
            own = self.times.networks[0]
            if len(own.steps) == slices.sizes["time"]:
                return slices.covering(own.steps)
        return slices

    def at_level_of(self, slices: Slices) -> Mask:
        """The rows that lie at the map's own level, where it has just one. Levels are never averaged."""
        kept = np.ones(len(self.table), bool)
        for name, column in self.levels.items():
            if name in slices.sizes:
                continue
            if name not in slices.coords or slices.coords[name].ndim:
                raise InputError(
                    f"The stations have readings at several values of {name!r} in one place, such as "
                    f"{listing(pd.unique(column)[:3])}, and they must not be averaged. Keep one, or give the readings "
                    "and any map a column or dimension 'depth', with levels that the stations share."
                )
            own = pd.Index(slices.coords[name].values[None])
            if not (kept := kept & (places_of(pd.Index(column), own) >= 0)).any():
                raise no_match(pd.Index(column), own, name, "stations")
        return kept


class Longer(NamedTuple):
    """The stations whose readings each span several slices. `period` numbers, for each slice, the reading it lies in.

    So each observes the mean over the slices of one `period`, by their `durations`. It is −1 where there is none.
    """

    sites: Mask
    period: Indices
    durations: Array

    @classmethod
    def of(cls, sites: Mask, period_of_date: Indices, slices: Slices) -> Longer:
        assert slices.intervals
        date = slices.along_time()
        others = slices.along([dim for dim in slices.sizes if dim not in slices.time_dims])
        period = np.where(period_of_date[date] >= 0, period_of_date[date] * slices.size + others, -1)
        return cls(sites, period, slices.intervals.durations[date])


@dataclass(frozen=True, eq=False)
class Stations:
    """A row for each place, in the fine map's CRS. `values` has shape (n_places, n_slices), in the result's units.

    `labels` has each place's entry in the column `station`, if there is one. A reading that is `longer` than a step
    stands in each slice that it spans. `converted` is False if the units differ in a way that is not known.
    `attrs` describe the readings as they were given, and `first` is each place's first row in their table. `noise` has
    the standard deviation of each value's error, if that was stated.
    """

    name: str
    attrs: dict[str, Any]
    first: Indices
    x: Array
    y: Array
    covariates: dict[str, Array]
    values: Array
    slices: Slices
    labels: list[Any]
    longer: list[Longer]
    sample: Sample | None
    converted: bool
    noise: Array | None = None

    @classmethod
    def read(cls, given: Any, value: str | None, fine: Fine, maps: list[Coarse]) -> tuple[Stations, list[Coarse]]:
        """And the maps, with what the readings show of the first one's steps."""
        readings = Readings.of(*readings_table(given, maps[0].name if maps else value, fine), fine)
        if not maps:
            stations = cls.of(readings, fine, readings.own_slices(), None)
            return stations._among_themselves(), maps
        readings, first = readings.beside(maps[0], fine)
        maps = [first, *maps[1:]]
        return cls.of(readings, fine, Slices.of(maps), first), maps

    @classmethod
    def of(cls, readings: Readings, fine: Fine, slices: Slices, beside: Coarse | None) -> Stations:
        table, values = readings.table, as_numbers(readings.table[readings.name], "The readings")
        dims, numbers = labelled_steps(table, slices, "stations")
        usable = _plausible(readings, values, fine) & readings.at_level_of(slices) & (numbers >= 0)
        n_sites, n_labels = readings.first.size, prod(slices.sizes[dim] for dim in dims)
        if n_sites * slices.size > MOST_READINGS:
            raise InputError(
                f"{n_sites:,} stations by {slices.size:,} steps pass the limit of {MOST_READINGS:,}. "
                "Fit a year at a time."
            )
        row = np.add(numbers, readings.site * n_labels, out=numbers)
        row[~usable] = -1
        values, variances = _by_precision(readings, values, row) if ERROR in table else (values, None)
        pool = _Pool(readings, values, variances, row, n_labels, slices, beside)
        parts = [pool.over_time(network) for network in pool.networks]
        means = reduce(np.fmax, (part.means for part in parts)).reshape(n_sites, -1)
        kept = np.flatnonzero(np.isfinite(means).any(axis=1))
        pool.report(parts, kept.size)
        n_dates = means.shape[1] // n_labels
        columns = slices.along(dims) * n_dates + (slices.along_time() if n_dates > 1 else 0)
        # A long record is copied only if it must be.
        if kept.size < n_sites or not np.array_equal(columns, np.arange(means.shape[1])):
            means = means[np.ix_(kept, columns)]
        noise = None
        if stated := [part.noise for part in parts if part.noise is not None]:
            noise = reduce(np.fmax, stated).reshape(n_sites, -1)[np.ix_(kept, columns)]
        samples = [part.sample.of_sites(kept) for part in parts if part.sample]
        return cls(
            readings.name,
            readings.attrs,
            readings.first[kept],
            readings.x[kept],
            readings.y[kept],
            covariates={name: each[kept] for name, each in readings.covariates.items()},
            values=means,
            slices=slices,
            labels=table["station"].iloc[readings.first[kept]].tolist() if "station" in table else [],
            longer=[Longer.of(part.sites[kept], part.period, slices) for part in parts if part.period is not None],
            sample=max(samples, key=lambda each: each.site.size, default=None),
            converted=all(part.converted for part in parts),
            noise=noise,
        )

    def _among_themselves(self) -> Stations:
        """With no map, a daily gauge follows the hourly ones through its day."""
        if not self.longer:
            return self
        others = self.values[~np.any([each.sites for each in self.longer], axis=0)]
        usual = np.broadcast_to(mean_anomaly(others) + np.nanmean(others), self.values.shape)
        return replace(self, sample=None).compared_with(
            usual, self.name, 0.0 if np.nanmin(self.values) == 0 else -np.inf
        )

    def compared_with(self, product: Array, name: str, lowest: float) -> Stations:
        """Set against the first map at their sites, of the shape of `values`. `lowest` is the quantity's bound.

        A longer reading says how far the product is off on average over its time. Within that, it follows the product.
        """
        if self.sample and self.slices.intervals:
            first = np.unique(self.slices.along_time(), return_index=True)[1]
            if error := self.sample.clock_error(self.slices.intervals, product[:, first], name):
                # A shift may have misled the reading of the map's stamps too, so name it by the plain reading.
                plain = replace(self.slices, shown=None).intervals or self.slices.intervals
                raise self.sample.clock_error(plain, product[:, first], name) or error
        values = self.values.copy() if self.longer else self.values
        for sites, period, durations in self.longer:
            periods, place = np.unique(period, return_inverse=True)
            shares = durations / np.bincount(place, durations)[place]
            own = product[sites].clip(min=lowest)
            usual = means_over(
                sparse.csr_array((shares, (place, np.arange(place.size))), (periods.size, place.size)), own
            )
            usual = usual[:, place]
            if np.isfinite(lowest) or (np.nanmin(values[sites], initial=1) == 0 <= np.nanmin(own, initial=0)):
                # Rain is shared out in proportion, so that a dry day stays dry.
                floor = lowest if np.isfinite(lowest) else 0.0
                ratio = np.divide(own - floor, usual - floor, out=np.ones_like(own), where=usual > floor)
                values[sites] = floor + (values[sites] - floor) * ratio
            else:
                values[sites] += own - usual
        return replace(self, values=values)

    def as_points(self, table: Any) -> Any:
        """A row for each of `values`, as `MapModel.at` takes them, from the readings' `table`."""
        site, number = np.nonzero(np.isfinite(self.values))
        slices, points = self.slices, table.iloc[self.first[site]].reset_index(drop=True)
        points = points.drop(columns=["time_start", "time_end"], errors="ignore")
        for dim in slices.sizes:
            points["time" if dim == slices.time else dim] = slices.steps(dim)[slices.along([dim])[number]]
        if steps := slices.intervals:
            # Just past the middle, which could be a midnight, and be taken for a date.
            points["time"] = steps.dates(steps.middle + 1)[slices.along_time()[number]]
        return points.assign(**{self.name: self.values[site, number]})

    def within(self, bounds: tuple[float, float]) -> Stations:
        """A few readings outside the bounds are named and left out. Many are an error."""
        margin = 2e-5 * np.nanmax(np.abs(self.values))
        outside = (self.values < bounds[0] - margin) | (self.values > bounds[1] + margin)
        if 0 < outside.sum() <= _MOST_OUTSIDE * np.isfinite(self.values).sum():
            warn(f"The stations have {self.readings(*np.nonzero(outside))}, outside the bounds. It is left out.")
            return replace(self, values=np.where(outside, np.nan, self.values)).within(bounds)
        return replace(self, values=checked_values(self.values, self.name, self.names, "mean", bounds, None)[0])

    def names(self, rows: Indices) -> str:
        return listing(map(self._name, rows[:1000]))

    def _name(self, row: int) -> str:
        return f"station {self.labels[row]}" if self.labels else f"x={self.x[row]:.7g} y={self.y[row]:.7g}"

    def readings(self, rows: Indices, slices: Indices) -> str:
        """Name some readings for a message."""
        named = [
            f"{self.values[row, each]:.7g} at {self._name(row)}"
            + f" ({self.slices.name(each)})" * bool(self.slices.sizes)
            for row, each in zip(rows[:3], slices, strict=False)
        ]
        return ", ".join(named) + f" and {rows.size - 3:,} more like them" * (rows.size > 3)


def _plausible(readings: Readings, values: Array, fine: Fine) -> Mask:
    """The rows that lie near the map, and are no code for a missing value. The rest are named."""
    index, near = readings.table.index, is_inside(fine, readings.x, readings.y, 0.25)[readings.site]
    if not near.all():
        named = listing(index[~near][:1000])
        warn(f"The stations in rows {named} have no place, or lie far outside {fine.role}, and are left out.")
    # Each of a few interleaved parts is like the whole, which would take many times its own memory to sort.
    outlying, n_parts = np.zeros(values.size, bool), -(-values.size // (2 * ROWS_AT_ONCE))
    for part in range(n_parts):
        outlying[part::n_parts] = outlying_values(values[part::n_parts, None])[:, 0]
    codes = [each for each in np.unique(values[outlying]) if re.fullmatch(_CODE, f"{abs(each):.6g}")]
    if (coded := np.isin(values, codes)).any():
        warn(
            f"The stations have {listing(f'{each:.7g}' for each in codes)} in rows {listing(index[coded][:1000])}, far "
            "from all other readings. It is taken as a code for a missing value, and left out."
        )
    return np.asarray(near & ~coded)


def _by_precision(readings: Readings, values: Array, row: Indices) -> tuple[Array, Array]:
    """Values and their stated variances, such that a plain mean of repeats is the one that weighs them by precision."""
    errors = readings.table[ERROR].to_numpy()
    if (bad := (row >= 0) & ~((errors >= 0) & (errors < np.inf))).any():
        raise InputError(
            f"The noise is negative or missing in rows {listing(readings.table.index[bad][:1000])} of stations. "
            "Give a standard deviation for each reading."
        )
    visit = distinct_rows(row, *([readings.times.of_row] if readings.times else []))[0]
    largest = float(errors[row >= 0].max(initial=0)) or 1e-100
    precision = 1 / np.fmax(errors / largest, 1e-8).clip(max=1) ** 2
    total, count = np.bincount(visit, precision)[visit], np.bincount(visit)[visit]
    return np.bincount(visit, precision * values)[visit] / total, count * largest**2 / total


class _Part(NamedTuple):
    """One network's `means`, of shape (n_sites × n_labels, n_dates), and how many were `thin` and are left out.

    `noise` is the standard deviation of each, if errors are stated.
    """

    sites: Mask
    means: Array
    noise: Array | None
    thin: int
    converted: bool
    period: Indices | None = None
    sample: Sample | None = None


@dataclass(frozen=True, eq=False)
class _Pool:
    """Averages readings over the map's steps. `row` is each reading's site and label, or −1 if it is left out.

    Repeats at one place and time are averaged too: they share the error of standing for their surroundings.
    """

    readings: Readings
    values: Array
    variances: Array | None
    row: Indices
    n_labels: int
    slices: Slices
    beside: Coarse | None

    @property
    def networks(self) -> Sequence[Network | None]:
        if not (self.slices.intervals and "time" in self.readings.table):
            return [None]
        if self.readings.times is None:
            raise no_match(pd.Index(self.readings.table["time"]), self.slices.dates(), "time", "stations")
        return self.readings.times.networks

    def over_time(self, network: Network | None) -> _Part:
        readings, wanted, n_rows = self.readings, self.slices.intervals, self.readings.first.size * self.n_labels
        if network is None or readings.times is None or wanted is None:
            rescaling, once = self._rescaling(None, wanted), np.zeros(self.row.size, np.int8)
            whole, factor = sparse.csr_array([[1.0]]), rescaling.factors(None, wanted)
            total, count = pooled(self.row, once, self.values, whole, np.ones(1), n_rows)
            means = np.where(count > 0, total * factor + rescaling.offset, np.nan)
            noise = self._noise(self.row, once, whole, np.ones(1), count)
            noise = None if noise is None else noise * factor
            return _Part(np.ones(readings.first.size, bool), means, noise, 0, rescaling.known)
        match = Match.of(network.steps, wanted)
        shares, period, rescaling = match.shares, None, self._rescaling(match.given, match.wanted)
        if match.longer:
            # A mean says nothing of a few of its hours.
            whole = Match.of(wanted, network.steps).shares.sum(axis=1) >= LEAST_COVER
            shares = sparse.csr_array(shares * whole)
            period = np.where(shares.sum(axis=1) > 0, match.places(), -1)
        place = np.full(readings.times.stamps.size, -1, np.int32)
        place[network.used] = np.arange(network.used.size)
        time = place[readings.times.of_row]
        row = np.where(network.sites[readings.site] & (time >= 0), self.row, -1)
        factors = np.broadcast_to(rescaling.factors(match.given, match.wanted), len(network.steps))
        extreme = _EXTREMES.get(self.slices.method) if match.shorter and match.wanted.length <= DAY else None
        means, cover = pooled(row, time, self.values, sparse.csr_array(shares.T), factors, n_rows, extreme)
        means += rescaling.offset
        enough = cover >= LEAST_COVER - 1e-6
        means[~enough] = np.nan
        thin = int(np.count_nonzero(cover) - np.count_nonzero(enough))
        sample = None
        if not match.longer and (wanted.spacing < WITHIN_A_DAY or not match.shorter):
            rows = Sample.rows(row >= 0)
            shift = np.nanmedian(wanted.middle - match.wanted.middle)
            sample = Sample(readings.site[rows], match.given.middle[time[rows]] + shift, self.values[rows])
        self._warn_of_doubt(match)
        noise = self._noise(row, time, sparse.csr_array(shares.T), factors, cover)
        return _Part(network.sites, means, noise, thin, rescaling.known, period, sample)

    def _noise(self, row: Indices, time: Indices, shares: Matrix, factors: Array, cover: Array) -> Array | None:
        """√(Σ w² σ²) / Σ w, for the means that `pooled` makes with these arguments."""
        if self.variances is None:
            return None
        mean, squares = pooled(row, time, self.variances, shares**2, factors**2, len(cover))
        return np.asarray(np.sqrt(mean * squares) / np.where(cover > 0, cover, np.nan))

    def _rescaling(self, own: Intervals | None, wanted: Intervals | None) -> Rescaling:
        if self.beside is None:
            return Rescaling.between(self.readings.attrs, self.readings.attrs, (own, wanted))
        rescaling = Rescaling.between(self.readings.attrs, self.beside.attrs, (own, wanted))
        return rescaling.judged_by(self.values[:ROWS_AT_ONCE], self.beside.values)

    def _warn_of_doubt(self, match: Match) -> None:
        """A lone step with no bounds may be the mean of its day, or of its month."""
        own = self.slices.intervals
        if not own or len(own) > 1 or own.settled or len(match.given) == 1:
            return
        date, found = own.dates(own.local().stamp)[0], None
        if not match.wanted.length and not own.local().stamp[0] % DAY:
            found = "that midnight, and not as its day"
        elif match.wanted.length == DAY and self.slices.method and date.day in (1, 14, 15, 16, 17):
            found = "that day, and not as its month"
        if found:
            warn(
                f"The map has the one step {date}, and no bounds, so it is taken as {found}. If it is a longer mean, "
                "give it time bounds, or average the stations over its time."
            )

    def report(self, parts: Sequence[_Part], n_kept: int) -> None:
        thin = sum(part.thin for part in parts)
        found = f"the stations' readings cover less than {LEAST_COVER:.0%} of a step of the map"
        if not n_kept and thin:
            raise InputError(f"Wherever there are any, {found}. Give more readings, or their means over its steps.")
        if not n_kept and "time" in self.readings.table and self.slices.dates() is not None:
            raise no_match(pd.Index(self.readings.table["time"]), self.slices.dates(), "time", "stations")
        if thin:
            warn(f"In {thin:,} case{'s' * (thin > 1)} {found}, and are left out.")


def check_units(readings: Array, beside: Array, name: str, units: tuple[str | None, str | None]) -> None:
    """`beside` has the product's value at each reading. `units` are the stations' and the product's, where stated."""
    both = np.isfinite(readings + beside)
    # One slip among the readings says nothing of their units.
    some = np.flatnonzero(both)[:ROWS_AT_ONCE]
    both.flat[some[outlying_values(readings.flat[some][:, None])[:, 0]]] = False
    if not both.any():
        return
    own, theirs = readings[both].mean(), beside[both].mean()
    gap, spread = abs(own - theirs), max(readings[both].std(), beside[both].std())
    found = f"The stations read {own:.4g} on average where {name!r} has {theirs:.4g}"
    stated = f" (their units are given as {units[0]!r} and {units[1]!r})" if all(units) and units[0] != units[1] else ""
    low, high = sorted([own, theirs])
    if abs(gap - 273.15) < 20 and gap > 5 * spread and -90 < low < 60:
        raise InputError(
            f"{found}{stated}: one seems to be in kelvins, and the other in °C. Convert them to the same units."
        )
    slope = readings[both].std() / (beside[both].std() or np.inf)
    if gap > 12 and abs(high - 1.8 * low - 32) < gap / 4 and gap > 2 * spread and max(slope, 1 / (slope or 1e-9)) > 1.3:
        raise InputError(
            f"{found}{stated}: one seems to be in °F, and the other in °C. Convert them to the same units."
        )
    ratio = np.sqrt(np.mean(readings[both] ** 2) / (np.mean(beside[both] ** 2) or np.inf))
    if ratio and (max(ratio, 1 / ratio) > 8 or (stated and max(ratio, 1 / ratio) > 2)):
        warn(
            f"{found}{stated}, as if in other units. If so, convert them to the same units. "
            "The result is in the stations'."
        )
