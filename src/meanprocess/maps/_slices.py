"""The dimensions besides the map's own, such as time: their steps, and lining every input up along them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix
from meanprocess.downscaling import Timeline
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import is_mapping, time_coordinate, with_coordinates
from meanprocess.maps._fine import CLASS, Fine, Layer
from meanprocess.maps._quantity import time_method
from meanprocess.maps._time import DAY, LEAST_COVER, Intervals, Match, are_dates, fields_over, means_over

if TYPE_CHECKING:
    from meanprocess.maps._coarse import Coarse

_CELL, _STEP = "__cell", "__step"
# Steps fill a longer period if they cover this much of it.
_FILLED = 0.95

_YEARS: dict[str | None, float] = {"360_day": 360, "noleap": 365, "365_day": 365, "all_leap": 366, "366_day": 366}


def _texts(steps: pd.Index, single: bool) -> pd.Index:
    """Steps as text, by which a date matches itself on any calendar, and a number in either precision."""
    if steps.dtype.kind in "iuf":
        numbers = steps.to_numpy(np.float32 if single else np.float64)
        return pd.Index([f"{number:.13g}" for number in numbers.tolist()], dtype=object)
    if are_dates(steps):
        return pd.Index(
            [getattr(step, "start_time", step).strftime("%Y-%m-%d %H:%M:%S") for step in steps], dtype=object
        )
    return pd.Index([str(step) for step in steps], dtype=object)


def places_of(offered: pd.Index, wanted: pd.Index) -> Indices:
    """The place among the `wanted` steps of each that is `offered`, by its label, or −1."""
    codes, distinct = pd.factorize(offered)
    single = np.float32 in (offered.dtype, wanted.dtype)
    place = {key: place for place, key in enumerate(_texts(wanted, single))}
    found = [place.get(key, -1) for key in _texts(pd.Index(distinct), single)]
    return np.asarray(np.array([*found, -1])[codes])


def coordinates_along(data: xr.DataArray, plane: Collection[Hashable], source: Any) -> xr.Dataset:
    """The coordinates of `data` that do not lie in the map's `plane`, with their bounds."""
    coords = dict(with_coordinates(source).coords if isinstance(source, xr.Dataset) else {})
    ends = [_attribute(coord, key) for coord in data.coords.values() for key in ("bounds", "climatology")]
    coords = {**{name: coords[name] for name in ends if name in coords}, **data.coords}
    kept = {
        name: each.variable for name, each in coords.items() if not {*each.dims} & {*plane} and not is_mapping(each)
    }
    return _with_bounds_from_file(xr.Dataset(coords=kept), data.encoding.get("source"))


def _attribute(coord: xr.DataArray, key: str) -> Any:
    return coord.encoding.get(key, coord.attrs.get(key))


def _with_bounds_from_file(coords: xr.Dataset, path: str | None) -> xr.Dataset:
    """A DataArray cannot hold its bounds. Without them, a month that is stamped at its end would be the next."""
    slices = Slices({}, coords)
    if slices.clock is None or (ends := _attribute(coords[slices.clock], "bounds")) in (None, *coords.coords):
        return coords
    path = coords[slices.clock].encoding.get("source", path)
    if not (path and Path(path).is_file()):
        return coords
    # The array may have been given other dates since, or the file be of another kind.
    with suppress(OSError, ValueError, KeyError, TypeError), xr.open_dataset(path, engine="netcdf4") as file:
        rows = file.get_index(slices.clock).get_indexer(slices.dates())
        if (rows >= 0).all():
            return slices.covering(Intervals.of(slices.dates(), file[ends].values[rows])).coords
    return coords


def selected(data: xr.Dataset, dim: Hashable, steps: Sequence[int]) -> xr.Dataset:
    """Some steps of a map. It gets time bounds if those that are left no longer show how long they are."""
    part = data.isel({dim: steps})
    whole = Slices({dim: data.sizes[dim]}, with_coordinates(data).coords.to_dataset())
    if whole.time != dim or not whole.intervals or not (whole.intervals.length and whole.intervals.settled):
        return part
    own = Slices({dim: len(steps)}, with_coordinates(part).coords.to_dataset())
    return part.assign_coords(own.covering(whole.intervals[steps]).coords.coords)


@dataclass(frozen=True, eq=False)
class Slices:
    """The dimensions' `sizes`, and `coords` with all that lies along them. Slices are numbered in C order.

    `method` is what the values are over time, such as "mean" or "sum", where their source says. `shown` has what the
    steps cover, if another source has shown that.
    """

    sizes: dict[Hashable, int]
    coords: xr.Dataset
    method: str | None = None
    shown: Intervals | None = None

    @property
    def size(self) -> int:
        return int(np.prod(list(self.sizes.values())))

    @property
    def numbers(self) -> xr.DataArray:
        return xr.DataArray(np.arange(self.size).reshape(list(self.sizes.values())), dims=list(self.sizes))

    @cached_property
    def clock(self) -> Hashable | None:
        """The coordinate of dates."""
        return time_coordinate(self.coords.coords)

    @property
    def time(self) -> Hashable | None:
        """The dimension of time, if it runs along just one."""
        dims = () if self.clock is None else self.coords[self.clock].dims
        return dims[0] if len(dims) == 1 else "time" if not dims and "time" in self.sizes else None

    @property
    def time_dims(self) -> tuple[Hashable, ...]:
        """A forecast's dates run along both the time of its issue and its lead."""
        if self.time is not None:
            return (self.time,)
        return () if self.clock is None else self.coords[self.clock].dims

    def steps(self, dim: Hashable) -> pd.Index:
        return self.coords.indexes[dim] if dim in self.coords.indexes else pd.RangeIndex(self.sizes[dim])

    def dates(self) -> pd.Index | None:
        """The stamp of each step in time, or the one date of a map without that dimension."""
        if self.clock is None or (self.time is not None and not self.coords[self.clock].ndim):
            return None if self.time is None else self.steps(self.time)
        coord = self.coords[self.clock].variable
        dates = (coord if coord.ndim == 1 else xr.Variable("step", coord.values.ravel())).to_index()
        if (zone := coord.attrs.get("time_zone")) and isinstance(dates, pd.DatetimeIndex) and dates.tz is None:
            return dates.tz_localize("UTC").tz_convert(zone)
        return dates

    @cached_property
    def intervals(self) -> Intervals | None:
        """The time that each of the `dates` covers. `intervals[along_time()]` has one for each slice."""
        if self.shown or (dates := self.dates()) is None or not are_dates(dates):
            return self.shown
        if not isinstance(dates, xr.CFTimeIndex) and dates.hasnans:
            raise InputError(f"{self.clock!r} has a step with no date. Give it one, or drop it.")
        clock = self.coords[self.clock]
        ends = self.coords.coords.get(_attribute(clock, "bounds"))
        usable = ends is not None and ends.size == 2 * clock.size and ends.dtype.kind in "MO"
        return Intervals.of(
            dates, ends.transpose(*clock.dims, ...).values if ends is not None and usable else None, self.method
        )

    def along_time(self) -> Indices:
        """Each slice's place among `dates`."""
        return self.along(self.time_dims)

    @cached_property
    def timeline(self) -> Timeline:
        """Each issue of a forecast is a record of its own, along its lead."""
        if not self.time_dims:
            return Timeline.unrelated(self.size)
        series = self.along([dim for dim in self.sizes if dim != self.time_dims[-1]])
        if intervals := self.intervals:
            times, year = intervals.middle / DAY, _YEARS.get(intervals.calendar, 365.2425)
        else:
            steps = self.steps(self.time)
            numbered = steps.dtype.kind in "iuf" and np.isfinite(steps).all()
            times, year = steps.to_numpy(np.float64) if numbered else np.arange(steps.size, dtype=np.float64), 0.0
        return Timeline(series, (times - times.min())[self.along_time()], year)

    def along(self, dims: Sequence[Hashable]) -> Indices:
        """Each slice's number among the steps of these dimensions alone."""
        shape = [self.sizes[dim] for dim in dims]
        own = xr.Variable(dims, np.arange(int(np.prod(shape))).reshape(shape))
        return np.asarray(own.set_dims(self.sizes).values.ravel())

    def name(self, number: int) -> str:
        places = np.unravel_index(number, list(self.sizes.values())) if self.sizes else ()
        steps = (f"{dim} {self.steps(dim)[place]}" for dim, place in zip(self.sizes, places, strict=True))
        return ", ".join(step.removesuffix(" 00:00:00") for step in steps)

    def covering(self, intervals: Intervals) -> Slices:
        """With time bounds, unless the stamps alone say as much."""
        own, clock = self.intervals, self.coords[self.clock].variable.copy()
        if own and own.settled and np.array_equal([own.start, own.end], [intervals.start, intervals.end]):
            return self
        name = clock.attrs["bounds"] = f"{self.clock}_bnds"
        clock.encoding.pop("bounds", None)
        ends = xr.Variable((*clock.dims, "bnds"), intervals.bounds().reshape(*clock.shape, 2))
        return replace(self, coords=self.coords.assign_coords({self.clock: clock, name: ends}))

    @classmethod
    def of(cls, maps: Sequence[Coarse]) -> Slices:
        """Those of the map with the shortest steps, with any further ones of their length that the others have."""
        slices = maps[0].slices
        # The result is in the first map's units, and a sum holds only for its own length of time.
        for other in maps[1:] if slices.method != "sum" else []:
            match = slices.match(other.slices)
            if match and match.shorter and len(other.slices.sizes) == len(slices.sizes):
                slices = other.slices
        for other in (each for each in maps if each.slices is not slices):
            for dim in other.slices.sizes:
                if (mine := slices._own_name(other.slices, dim)) is not None:
                    slices = slices._joined(mine, other, dim)
        return slices

    def _joined(self, mine: Hashable, other: Coarse, dim: Hashable) -> Slices:
        steps, offered = self.steps(mine), other.slices.steps(dim)
        match = self.match(other.slices) if mine == self.time else None
        new = places_of(offered, steps) < 0 if match is None else match.shares.sum(axis=0) == 0
        if new.all():
            raise InputError(
                f"The steps of {other.name!r} along {dim!r}, from {offered[0]} to {offered[-1]}, match none of "
                f"the first map's, from {steps[0]} to {steps[-1]}. Give maps of the same dates."
            )
        # Steps of another length, zone or calendar have no place among these.
        alike = match is None or (not (match.shorter or match.longer) and _kind(offered) == _kind(steps))
        if not (new.any() and alike):
            return self
        joined = steps.append(offered[new])
        order, rest = joined.argsort(), self.coords.drop_dims([mine], errors="ignore")
        slices = Slices(
            self.sizes | {mine: joined.size}, rest.assign_coords({mine: joined[order].rename(mine)}), self.method
        )
        own, theirs = self.intervals, other.slices.intervals
        if match is None or not (own and theirs and own.length and own.settled and theirs.length):
            return slices
        start, end = (np.append(getattr(own, key), getattr(theirs, key)[new])[order] for key in ("start", "end"))
        return slices.covering(replace(own, start=start, end=end))

    def _own_name(self, other: Slices, dim: Hashable) -> Hashable | None:
        return self.time if dim == other.time and self.time is not None else dim if dim in self.sizes else None

    def match(self, other: Slices) -> Match | None:
        """How another source's steps make up these, if both have dates."""
        return Match.of(other.intervals, self.intervals) if other.intervals and self.intervals else None

    def spread_over(self, coarse: Coarse, values: Array) -> Array:
        """`values`, with a column for each of a map's own slices, given one for each of these."""
        own = coarse.slices
        if own.coords is self.coords:
            return values
        match = self.match(own) if self.time is not None and len(own.time_dims) < 2 else None
        if match is None and self.time is not None and own.time is None and self.sizes[self.time] > 1:
            raise InputError(
                f"{coarse.name!r} has no dates, but the first map has {self.sizes[self.time]}. Give it its own."
            )
        if match and match.longer:
            return np.full((len(values), self.size), np.nan)
        table = xr.Variable((_CELL, *own.sizes), values.reshape(len(values), *own.sizes.values()))
        if match:
            table = table.transpose(..., own.time) if own.time is not None else table.set_dims([*table.dims, _STEP])
            means = means_over(match.shares, table.values.reshape(-1, table.shape[-1]))
            table = xr.Variable((*table.dims[:-1], self.time), means.reshape(*table.shape[:-1], -1))
        for dim, size in own.sizes.items():
            if match and dim == own.time:
                continue
            if (mine := self._own_name(own, dim)) is not None:
                picks = places_of(self.steps(mine), own.steps(dim))
                picked = table.isel({dim: xr.Variable(mine, picks)})
                table = picked.where(xr.Variable(mine, picks >= 0))
            elif size > 1:
                raise InputError(
                    f"{coarse.name!r} has {size} steps along {dim!r}, which the first map lacks. Select one."
                )
            else:
                table = table.isel({dim: 0})
        return np.array(table.set_dims({_CELL: len(values)} | self.sizes).values.reshape(len(values), -1))

    def scenes(self, maps: Sequence[Fine]) -> list[tuple[list[Fine], Indices]]:
        """The maps' covariates with no other dimension, for each set of slices that share them."""
        lined = [
            [
                self._lined_up(array, layer, fine.role)
                for array, layer in zip(fine.arrays, filter(None, [*fine.layers, fine.weights]), strict=True)
            ]
            for fine in maps
        ]
        varying = [dim for dim in self.sizes if any(dim in array.dims[:-2] for arrays in lined for array in arrays)]
        numbers, scenes = self.numbers.transpose(*varying, ...).to_numpy(), []
        for step in np.ndindex(*numbers.shape[: len(varying)]):
            picks: dict[Any, int] = dict(zip(varying, step, strict=True))
            picked = [
                replace(fine, arrays=[array.isel(picks, missing_dims="ignore") for array in arrays])
                for fine, arrays in zip(maps, lined, strict=True)
            ]
            scenes.append((picked, np.ravel(numbers[step])))
        return scenes

    def _lined_up(self, array: xr.DataArray, layer: Layer, role: str) -> xr.DataArray:
        name = layer.name
        for dim in (dim for dim in array.dims[:-2] if dim != CLASS):
            wanted, offered = self.coords.indexes.get(dim), array.indexes.get(dim)
            if array.sizes[dim] == 1:
                if (
                    wanted is not None
                    and offered is not None
                    and (wanted.size > 1 or str(wanted[0]) != str(offered[0]))
                ):
                    warn(f"{name!r} of {role} has the one {dim} {offered[0]}, which is used for every {dim} of coarse.")
                array = array.isel({dim: 0}, drop=True)
            elif dim not in self.sizes:
                raise InputError(
                    f"{name!r} of {role} has {array.sizes[dim]} steps along {dim!r}, which coarse lacks. "
                    "Select one step (.isel() or --select), or give coarse that dimension."
                )
            elif wanted is None or offered is None:
                if array.sizes[dim] != self.sizes[dim]:
                    raise InputError(
                        f"{dim!r} has {self.sizes[dim]} steps in coarse, but {array.sizes[dim]} in {name!r}. "
                        "Select the same ones."
                    )
            else:
                array = self._on_steps(array, dim, layer, role)
        return array

    def _on_steps(self, array: xr.DataArray, dim: Hashable, layer: Layer, role: str) -> xr.DataArray:
        """A covariate holds through its own step, and is averaged over a longer one."""
        wanted, offered = self.steps(dim), array.indexes[dim]
        if offered.has_duplicates:
            raise InputError(f"{layer.name!r} of {role} repeats steps of {dim!r}. Keep one of each.")
        places, match = places_of(wanted, offered), None
        if dim == self.clock and self.intervals and are_dates(offered):
            match = Match.of(Intervals.of(offered, method=time_method(array.attrs)), self.intervals)
            if match.shorter or (places < 0).any():
                places = np.where(match.shares.sum(axis=1) >= LEAST_COVER, match.places(), -1)
        if (places < 0).any():
            lacking = listing(map(str, wanted[places < 0]))
            raise InputError(
                f"{layer.name!r} of {role} lacks these steps of coarse's {dim!r}: {lacking}. "
                f"Its own run from {offered[0]} to {offered[-1]}. Select the same steps in both, or relabel one."
            )
        if not (match and match.shorter) or (layer.classes and not layer.shares):
            return array.isel({dim: places})
        packing = layer.packing
        means = fields_over(match.shares, packing.lazily(array.variable.transpose(dim, ...)))
        # The layer's packing is applied to whatever is read.
        return xr.DataArray((means - packing.offset) / packing.scale)


@dataclass(frozen=True, eq=False)
class Periods:
    """The longest `slices` among the maps', and the `weights` by which each is a mean of the result's `steps`.

    Those that the steps do not fill are not `used`. The others follow the steps, as further slices of the problem.
    """

    steps: Slices
    slices: Slices
    used: Indices
    weights: Matrix

    @classmethod
    def of(cls, steps: Slices, maps: Sequence[Coarse]) -> Periods | None:
        longer = [match.given for each in maps if steps.time and (match := steps.match(each.slices)) and match.longer]
        if not (longer and steps.intervals):
            return None
        longest = max(longer, key=lambda each: each.length)
        longest = longest[np.isfinite(longest.start)]
        coords = steps.coords.drop_dims([steps.time]).assign_coords({steps.time: longest.dates(longest.stamp)})
        slices = Slices(steps.sizes | {steps.time: len(longest)}, coords, shown=longest)
        shares = sparse.coo_array(Match.of(steps.intervals, longest).shares)
        own, theirs = (each.numbers.transpose(steps.time, ...).values for each in (slices, steps))
        pairs = own[shares.row].ravel(), theirs[shares.col].ravel()
        weights = sparse.csr_array((np.repeat(shares.data, own[0].size), pairs), (slices.size, steps.size))
        filled = weights.sum(axis=1)
        if not (used := np.flatnonzero(filled > _FILLED)).size:
            raise InputError(
                f"One map's steps are {longest.length / DAY:g} days long, and the shortest steps fill none of them. "
                "Give maps of the same dates."
            )
        return cls(steps, slices, used, sparse.csr_array(weights[used] / filled[used, None]))

    def with_means(self, values: Array) -> Array:
        """A column for each step, followed by one for each period, which is missing if any of its steps is."""
        return np.hstack([values, (self.weights @ values.T).T])

    def spread_over(self, coarse: Coarse, values: Array) -> Array:
        """As `Slices.spread_over`, for the steps and then the periods."""
        by_step, match = self.steps.spread_over(coarse, values), self.steps.match(coarse.slices)
        if match and match.longer:
            return np.hstack([by_step, self.slices.spread_over(coarse, values)[:, self.used]])
        return self.with_means(by_step)


def _kind(steps: pd.Index) -> tuple[Any, ...]:
    return type(steps), str(getattr(steps, "tz", None)), getattr(steps, "calendar", None)
