"""The dimensions besides the map's own, such as time: their steps, and lining every input up along them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meanprocess._types import Array, Indices
from meanprocess.errors import InputError, listing, warn
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._fine import CLASS, Fine

# How many characters of a date name its day, and its month.
_DAY, _MONTH = len("2000-01-01"), len("2000-01")


def are_dates(steps: pd.Index) -> bool:
    return isinstance(steps, pd.DatetimeIndex | xr.CFTimeIndex) or (steps.size > 0 and hasattr(steps[0], "timetuple"))


def _texts(steps: pd.Index, single: bool) -> pd.Index:
    """Steps as text, by which a date matches itself on any calendar, and a number in either precision."""
    if steps.dtype.kind in "iuf":
        numbers = steps.to_numpy(np.float32 if single else np.float64)
        return pd.Index([f"{number:.13g}" for number in numbers.tolist()], dtype=object)
    if are_dates(steps):
        return pd.Index([step.strftime("%Y-%m-%d %H:%M:%S") for step in steps], dtype=object)
    return pd.Index([str(step) for step in steps], dtype=object)


def places_of(offered: pd.Index, wanted: pd.Index, *, lenient: bool = True) -> Indices:
    """The place among the `wanted` steps of each that is `offered`, or −1.

    If `lenient` and no time matches, daily steps match by their day, and monthly ones by their month: files stamp
    them at the start or in the middle.
    """
    codes, distinct = pd.factorize(offered)
    distinct = pd.Index(distinct)
    if are_dates(wanted) and distinct.size and isinstance(distinct[0], str):
        distinct = (
            pd.Index(pd.to_datetime(distinct, format="ISO8601", errors="coerce"))
            if distinct.str.match(r"\d{4}-\d\d").all()
            else distinct
        )
    single = np.float32 in (offered.dtype, wanted.dtype)
    own, theirs = _texts(distinct.dropna(), single), _texts(wanted, single)
    lengths: list[int | None] = [None]
    if lenient and are_dates(wanted) and are_dates(distinct):
        monthly = wanted.size > 1 and min(abs((b - a).days) for a, b in pairwise(wanted)) >= 27
        lengths += [_DAY, *[_MONTH] * monthly]
    found = np.full(distinct.size + 1, -1)
    for length in lengths:
        keys, known = own.str[:length], theirs.str[:length]
        if length is None or not (keys.has_duplicates or known.has_duplicates):
            place = {key: place for place, key in enumerate(known)}
            found[np.flatnonzero(distinct.notna())] = [place.get(key, -1) for key in keys]
        if (found >= 0).any():
            break
    return np.asarray(found[codes])


@dataclass(frozen=True, eq=False)
class Slices:
    """The dimensions' `sizes`, and `coords` with all that lies along them. Slices are numbered in C order."""

    sizes: dict[Hashable, int]
    coords: xr.Dataset

    @property
    def size(self) -> int:
        return int(np.prod(list(self.sizes.values())))

    @property
    def numbers(self) -> xr.DataArray:
        return xr.DataArray(np.arange(self.size).reshape(list(self.sizes.values())), dims=list(self.sizes))

    @property
    def time(self) -> Hashable | None:
        """The dimension of dates."""
        dated = [dim for dim in self.sizes if dim in self.coords.indexes and are_dates(self.coords.indexes[dim])]
        return dated[0] if dated else "time" if "time" in self.sizes else None

    def steps(self, dim: Hashable) -> pd.Index:
        return self.coords.indexes[dim] if dim in self.coords.indexes else pd.RangeIndex(self.sizes[dim])

    def dates(self) -> pd.Index | None:
        """The date of each step along `time`, or the one date of a map without it."""
        if self.time is not None:
            return self.steps(self.time)
        lone = [coord for coord in self.coords.coords.values() if not coord.ndim and coord.dtype.kind in "MO"]
        found = [index for coord in lone if are_dates(index := coord.expand_dims("step").variable.to_index())]
        return found[0] if found else None

    def along_time(self) -> Indices:
        """Each slice's place among `dates`."""
        if self.time is None:
            return np.zeros(self.size, np.intp)
        return np.unravel_index(np.arange(self.size), list(self.sizes.values()))[list(self.sizes).index(self.time)]

    def name(self, number: int) -> str:
        places = np.unravel_index(number, list(self.sizes.values())) if self.sizes else ()
        steps = (f"{dim} {self.steps(dim)[place]}" for dim, place in zip(self.sizes, places, strict=True))
        return ", ".join(step.removesuffix(" 00:00:00") for step in steps)

    @classmethod
    def of(cls, maps: Sequence[Coarse]) -> Slices:
        """The first map's, with any further steps that the others have."""
        slices = cls(maps[0].sizes, maps[0].slices)
        for other in maps[1:]:
            own = cls(other.sizes, other.slices)
            for dim in own.sizes:
                if (mine := slices._own_name(own, dim)) is None:
                    continue
                steps, offered = slices.steps(mine), own.steps(dim)
                if (places := places_of(offered, steps)).max() < 0:
                    raise InputError(
                        f"The steps of {other.name!r} along {dim!r}, from {offered[0]} to {offered[-1]}, match none of "
                        f"the first map's, from {steps[0]} to {steps[-1]}. Give maps of the same dates."
                    )
                if (places < 0).any():
                    if type(offered) is not type(steps) and are_dates(steps):
                        continue  # Another calendar's further dates have no place on this one.
                    joined = steps.append(offered[places < 0]).sort_values()
                    rest = slices.coords.drop_dims([mine], errors="ignore")
                    slices = cls(slices.sizes | {mine: joined.size}, rest.assign_coords({mine: joined.rename(mine)}))
        return slices

    def _own_name(self, other: Slices, dim: Hashable) -> Hashable | None:
        return dim if dim in self.sizes else self.time if dim == other.time else None

    def spread_over(self, coarse: Coarse, values: Array) -> Array:
        """`values`, with a column for each of a map's own slices, given one for each of these."""
        own = Slices(coarse.sizes, coarse.slices)
        if own.coords is self.coords:
            return values
        numbers = own.numbers
        for dim, size in own.sizes.items():
            if (mine := self._own_name(own, dim)) is None:
                if size > 1:
                    raise InputError(
                        f"{coarse.name!r} has {size} steps along {dim!r}, which the first map lacks. Select one."
                    )
                numbers = numbers.isel({dim: 0})
            else:
                places, picks = places_of(own.steps(dim), self.steps(mine)), np.full(self.sizes[mine], -1)
                picks[places[places >= 0]] = np.flatnonzero(places >= 0)
                numbers = (
                    numbers.isel({dim: picks}).rename({dim: mine}).where(xr.DataArray(picks >= 0, dims=[mine]), -1)
                )
        if self.time is not None and self.time not in numbers.dims and self.sizes[self.time] > 1:
            dates = own.dates()
            if dates is None:
                raise InputError(
                    f"{coarse.name!r} has no dates, but the first map has {self.sizes[self.time]}. Give it its own."
                )
            that_day = np.arange(self.sizes[self.time]) == places_of(dates, self.steps(self.time))[0]
            numbers = numbers.where(xr.DataArray(that_day, dims=[self.time]), -1)
        picks = numbers.broadcast_like(self.numbers).transpose(*self.sizes).to_numpy().ravel()
        return np.where(picks >= 0, values[:, picks], np.nan)

    def scenes(self, maps: Sequence[Fine]) -> list[tuple[list[Fine], Indices]]:
        """The maps' covariates with no other dimension, for each set of slices that share them."""
        lined = [
            [
                self._lined_up(array, name, fine.role)
                for array, name in zip(fine.arrays, [*fine.classes, "weights"], strict=False)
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

    def _lined_up(self, array: xr.DataArray, name: str, role: str) -> xr.DataArray:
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
                if ((places := places_of(wanted, offered, lenient=False)) < 0).any():
                    lacking = listing(map(str, wanted[places < 0]))
                    raise InputError(
                        f"{name!r} of {role} lacks these steps of coarse's {dim!r}: {lacking}. Its own run from "
                        f"{offered[0]} to {offered[-1]}. Select the same steps in both, or relabel one."
                    )
                if offered.has_duplicates:
                    raise InputError(f"{name!r} of {role} repeats steps of {dim!r}. Keep one of each.")
                array = array.isel({dim: places})
        return array
