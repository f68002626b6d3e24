"""A map that may run free, as a climate model does: its members, its years beside a record's, and stations as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from meanprocess._types import Array, Indices
from meanprocess.downscaling import FEWEST_YEARS, Run, Sample, Source, follows, nearby_means
from meanprocess.errors import InputError, listing
from meanprocess.geo import position
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._fine import Fine
from meanprocess.maps._scenes import Measured
from meanprocess.maps._slices import Slices
from meanprocess.maps._stations import Readings, Stations, readings_table
from meanprocess.maps._time import ALIKE, DAY, HOUR, WITHIN_A_DAY, Intervals, Match

# A reference with fewer years than the first takes more from around the record's, up to the second on either side.
_ENOUGH_YEARS, _MOST_YEARS_APART = 10, 15

Labels = dict[str, list[str]]


class Members(NamedTuple):
    """The `labels` along each dimension besides time, and the `number` of each slice's member among them."""

    labels: Labels
    number: Indices

    @classmethod
    def of(cls, slices: Slices, known: Labels | None = None) -> Members:
        """With a fit's `known` labels, each slice is of the member that has its own."""
        labels = known
        if labels is None:
            dims = [dim for dim, size in slices.sizes.items() if size > 1 and dim not in slices.time_dims]
            labels = {str(dim): [str(step) for step in slices.steps(dim)] for dim in dims}
            return cls(labels, slices.along(dims))
        number = np.zeros(slices.size, np.intp)
        for dim, fitted in labels.items():
            if dim in slices.sizes:
                own, place = [str(step) for step in slices.steps(dim)], slices.along([dim])
            else:
                own, place = [str(slices.coords[dim].values) if dim in slices.coords else "none"], 0 * number
            if strange := [each for each in own if each not in fitted]:
                raise InputError(
                    f"The model corrects each {dim} by itself: {listing(fitted)}. But coarse has {listing(strange)}. "
                    f"Label it with its {dim}, or fit again."
                )
            number = number * len(fitted) + np.array([fitted.index(each) for each in own])[place]
        return cls(labels, number)

    def tables(self, values: Array) -> Array:
        """A map's values, of shape (n_cells, n_slices), as (n_members, n_cells, n_steps)."""
        return np.stack([values[:, self.number == each] for each in np.unique(self.number)])


class Pairing(NamedTuple):
    """Whether the first map has the weather of the `history` and of the `stations`, or None where that is to be found.

    `readings` is the stations' record, if it has not. A fit's `references` take the place of the map's own, by source.
    """

    history: bool | None
    stations: bool | None
    references: dict[int, Run]
    readings: Sample | None = None

    @classmethod
    def of(cls, paired: Any) -> Pairing:
        if not (isinstance(paired, bool | np.bool_) or str(paired).casefold() in ("auto", "none")):
            raise InputError(f"paired is {paired!r}. Give 'auto', True or False.")
        stated = bool(paired) if isinstance(paired, bool | np.bool_) else None
        return cls(stated, stated, {})

    @classmethod
    def known(cls, sources: Sequence[Source], runs: Sequence[Run]) -> Pairing:
        with_stations = not any(source.mapped for source in sources[1:])
        return cls(not sources[0].mapped, with_stations, {run.source: run for run in runs})

    def read(
        self, given: Any, value: str | None, fine: Fine, maps: list[Coarse]
    ) -> tuple[Stations, list[Coarse], Pairing]:
        """As `Stations.read`. But if the first map runs free, the stations hold its values at their places."""
        if not (maps and self._may_run_free(maps[0].slices.intervals)):
            return *Stations.read(given, value, fine, maps), self
        readings, first = Readings.of(*readings_table(given, maps[0].name, fine), fine).beside(maps[0], fine)
        maps, slices, stations = [first, *maps[1:]], first.slices, None
        own = max(readings.times.networks, key=lambda each: each.sites.sum()).steps if readings.times else None
        if own and slices.intervals and self._may_run_free(own) and _can_run_free(slices, own):
            if self.stations is None and Match.of(own, slices.intervals).shares.nnz:
                stations = Stations.of(readings, fine, Slices.of(maps), first)
            if not (stations and (len(maps) > 1 or _follow(stations, first, fine))):
                stations, record = _on_own_steps(readings, own, first, fine)
                stations = replace(stations, values=_at_stations(first, stations, fine), slices=slices, noise=None)
                return stations, maps, self._replace(readings=record)
        return stations or Stations.of(readings, fine, Slices.of(maps), first), maps, self

    def _may_run_free(self, steps: Intervals | None) -> bool:
        if self.stations is None:
            return steps is not None and bool(np.ptp(steps.stamp) > 365 * DAY)
        return not self.stations

    def remembered(self, stations: Stations, coarse: Coarse, fine: Fine) -> tuple[Stations, Pairing]:
        """The same for those of a fit's stations that lie in the map, from the record that it kept."""
        if self.stations:
            return stations, self
        run = self.references[max(self.references)]
        references = self.references | {run.source: run._replace(reference=run.reference.of_rows(stations.first))}
        pairing = self._replace(references=references, readings=run.record.of_rows(stations.first))
        return replace(stations, values=_at_stations(coarse, stations, fine)), pairing

    def runs(
        self, slices: Slices, first: Measured | None, past: Intervals | None, stations: Stations | None, source: int
    ) -> tuple[Run, ...]:
        """The `first` map, if it may be biased, beside the `past` steps, and the stations that are that `source`."""
        runs = []
        if first and past and not self.history and _can_run_free(slices, past):
            runs += self._run(0, slices, first.values, _dated(past, np.empty((0, len(past)))), self.history)
        if first and stations and self.readings and first.biased:
            values, (low, high) = self.readings.values, first.bounds
            record = self.readings.holding(np.where((values >= low) & (values <= high), values, np.nan))
            runs += self._run(source, slices, stations.values, record, self.stations)
        if (self.readings and not any(run.source for run in runs)) or (False in self[:2] and not runs):
            raise InputError(
                f"coarse is taken to run free, so it needs {FEWEST_YEARS} years or more within {_MOST_YEARS_APART} of "
                "those of a record as long: a history or three stations, with steps no longer than its own. Give "
                "those years, and leave bias at 'auto'."
            )
        return tuple(runs)

    def _run(self, source: int, slices: Slices, values: Array, record: Sample, paired: bool | None) -> list[Run]:
        """None, unless there are years enough."""
        assert slices.intervals
        own, now = _dated(slices.intervals, np.empty(0)), slices.along_time()
        if source in self.references:
            reference = self.references[source].reference
            if reference.values.shape[1] != len(values):
                raise InputError(
                    f"The model corrects coarse in {reference.values.shape[1]:,} cells, but it now has "
                    f"{len(values):,}. Give it on the same cells."
                )
        else:
            reference = _reference(own.holding(Members.of(slices).tables(values)), record)
        run = Run(source, own.years[now], own.hours[now], reference, record, stated=paired is False)
        return [run] * (min(record.n_years, reference.n_years) >= FEWEST_YEARS)


def is_table(given: Any) -> bool:
    """Whether it holds readings at places, and no grid."""
    if not isinstance(given, xr.DataArray | xr.Dataset):
        return isinstance(given, pd.DataFrame)
    pairs = (("lon", "lat"), ("longitude", "latitude"), ("x", "y"))
    return any(
        x in given.coords and y in given.coords and given[x].dims == given[y].dims != () and given[x].ndim == 1
        for x, y in pairs
    )


def _dated(steps: Intervals, values: Array) -> Sample:
    """The `values`, at the middles of these steps. One of a day or longer is at noon."""
    times = steps.local().middle if steps.settled else steps.local().stamp
    dates, through_day = xr.DataArray(steps.dates(times), dims="step").dt, times % DAY / DAY
    years = np.asarray(dates.year + (dates.dayofyear - 1 + through_day) / dates.days_in_year)
    hours = np.round(steps.middle % DAY / HOUR) % 24 if steps.length < WITHIN_A_DAY else np.full(len(steps), 12)
    return Sample(values, years, hours.astype(np.intp))


def _reference(run: Sample, record: Sample) -> Sample:
    """The run's steps in the record's years, or else in the nearest ones."""
    run = run.known()
    beyond = np.maximum(record.years.min() - run.years, run.years - record.years.max()) - 2 / 365
    for reach in range(_MOST_YEARS_APART + 1):
        if (reference := run.take(beyond <= reach)).n_years >= min(record.n_years, _ENOUGH_YEARS):
            break
    return reference


def _can_run_free(slices: Slices, record: Intervals | None) -> bool:
    """Only steps of one length have distributions that can be compared."""
    if not (slices.intervals and slices.time is not None and record):
        return False
    return not record.length > ALIKE * (slices.intervals.length or slices.intervals.spacing)


def _at_stations(coarse: Coarse, stations: Stations, fine: Fine) -> Array:
    """The map's values at the stations, from the cells around each."""
    cells = np.flatnonzero(np.isfinite(coarse.values).any(axis=1))
    places = position(stations.x, stations.y, fine.support.crs, fine.support.angular)
    return np.asarray(
        nearby_means(coarse.support.positions(coarse.support.whole)[cells], places) @ coarse.values[cells]
    )


def _follow(stations: Stations, coarse: Coarse, fine: Fine) -> bool:
    """Whether the map has the stations' weather, or they share too few years to show that it has not."""
    assert coarse.slices.intervals
    members = Members.of(coarse.slices)
    record = _dated(coarse.slices.intervals, members.tables(stations.values)[0])
    if record.known().n_years < FEWEST_YEARS:
        return True
    return follows(members.tables(_at_stations(coarse, stations, fine)), record) is not False


def _on_own_steps(readings: Readings, own: Intervals, coarse: Coarse, fine: Fine) -> tuple[Stations, Sample]:
    """The readings over steps like the map's, through all their own time."""
    like = coarse.slices.intervals
    assert like
    steps = like.continued_over(own) if like.length else own
    coords = xr.Dataset(coords={"time": pd.Index(steps.dates(steps.stamp))})
    stations = Stations.of(readings, fine, Slices({"time": len(steps)}, coords, coarse.slices.method, steps), coarse)
    values = stations.values.copy()
    for each in stations.longer:
        values[each.sites] = np.nan
    return replace(stations, longer=[], sample=None), _dated(steps, values).known()


def run_arrays(runs: Sequence[Run]) -> dict[str, xr.Variable]:
    """What a saved model keeps of them. A history's own record is saved as the fields that it comes from."""
    arrays: dict[str, xr.Variable] = {}
    for run in runs:
        for part, sample in (("reference", run.reference), ("record", run.record)):
            stem = f"run_{run.source}_{part}"
            dims = [f"{stem}_{dim}" for dim in ("member", "row", "step")]
            arrays |= {f"{stem}_{key}": xr.Variable(dims[-each.ndim :], each) for key, each in sample._asdict().items()}
    return arrays


def runs_from(arrays: xr.Dataset) -> tuple[Run, ...]:
    def sample(source: int, part: str) -> Sample:
        return Sample(*(arrays[f"run_{source}_{part}_{key}"].to_numpy() for key in Sample._fields))

    sources = sorted({int(str(name).split("_")[1]) for name in arrays.data_vars if str(name).startswith("run_")})
    undated = np.empty(0), np.empty(0, np.intp)
    return tuple(Run(n, *undated, sample(n, "reference"), sample(n, "record"), stated=True) for n in sources)
