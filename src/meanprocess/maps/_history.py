"""Past fine fields as users hold them, and where their dates fall in the day and the year."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from meanprocess._types import Array, Matrix
from meanprocess.columns import outlying
from meanprocess.downscaling import Record
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import Grid, Packing, Variable, grid_variables, onto_frame, reproject, with_known_width
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._domain import pixel_width
from meanprocess.maps._fine import Fine, Layer
from meanprocess.maps._quantity import Rescaling, description, time_method
from meanprocess.maps._runs import Members
from meanprocess.maps._slices import Slices, coordinates_along, places_of
from meanprocess.maps._time import (
    DAY,
    LEAST_COVER,
    WITHIN_A_DAY,
    Intervals,
    Match,
    Series,
    fields_over,
    mean_anomaly,
    means_over,
)

MOST_PAST_VALUES = 500_000_000
_COARSEST = 1.5
_VALUES_AT_ONCE, _SAMPLED_VALUES = 2**24, 4000
# The period of each dimension that a climatology may have, its first step, and whether it runs through the day.
_CYCLES = {"month": (12, 0.5, False), "dayofyear": (365, 0.5, False), "hour": (24, 0, True)}
_SEASONS = {"DJF": 0.04, "MAM": 0.29, "JJA": 0.54, "SON": 0.79}


@dataclass(frozen=True, eq=False)
class PastFields:
    """`variable` has the past steps along its first axis, in order, in the result's units and no shorter than its."""

    variable: Variable
    steps: pd.Index
    intervals: Intervals | None

    @classmethod
    def of(
        cls, given: Any, name: str, maps: list[Coarse], slices: Slices, attrs: dict[str, Any]
    ) -> tuple[PastFields, list[Coarse]]:
        """And the maps, with what the history shows of the first one's steps. `slices` and `attrs` are the result's."""
        (data, frame), intervals, stamps_tell = _along_time(given, name)
        described, now = description(data.attrs, "history"), slices.intervals
        shares = _periods(intervals, now)[1]
        _check_size(maps, len(data) if shares is None else int(np.count_nonzero(np.diff(shares.indptr))))
        data, calm, sample = _screened(data)
        if maps and intervals:
            first, intervals = maps[0].beside(Series(intervals, partial(mean_anomaly, sample.T)))
            maps, now = [first, *maps[1:]], first.slices.intervals
        periods, shares = _periods(intervals, now)

        rescaling = Rescaling.between(described, attrs, (intervals, now))
        if maps:
            rescaling = rescaling.judged_by(calm, maps[0].values)
            _compare_units(calm, described.get("units"), rescaling, maps[0])
        if rescaling.changes:
            data = _rescaled(data, rescaling.factors(intervals, periods), rescaling.offset)
            data.attrs |= {key: attrs[key] for key in {"units"} & attrs.keys()}
        if periods and shares is not None:
            kept = np.flatnonzero(shares.sum(axis=1) >= LEAST_COVER)
            if not kept.size:
                raise InputError("history covers no whole step of the map's length. Give a longer one.")
            data = _like(data, fields_over(shares[kept], Packing.of(data).lazily(data.variable)))
            intervals, stamps_tell = periods[kept], False
        if intervals and not stamps_tell:
            # Stamps in the middle say which step is meant, wherever these fields go without their bounds.
            data = data.assign_coords({data.dims[0]: intervals.dates(intervals.local().middle).to_numpy()})
        steps = data.indexes.get(data.dims[0], pd.RangeIndex(len(data))).rename(data.dims[0])
        return cls(Variable(data, frame), steps, intervals), maps

    def under(self, fine: Fine) -> tuple[Fine, Layer]:
        """The fine map with these fields, and how to read them."""
        if fine.frame is None:
            raise InputError(f"history needs {fine.role} to be a grid. Give past values of polygons as covariates.")
        past = onto_frame(self.variable, fine.frame, "history", "mean")
        grids: list[Any] = [with_known_width(each.grid, None) for each in (self.variable.frame, fine.frame)]
        if (ratio := _width_ratio(*grids)) > _COARSEST:
            raise InputError(
                f"The pixels of history are {ratio:.2g} times as wide as those of {fine.role}, so it would smooth away "
                f"the detail between them. Put {fine.role} on its grid, or give its mean as a covariate instead."
            )
        return replace(fine, past=past), Layer("history", Packing.of(past))

    def hindcast_of(self, coarse: Coarse, compared: bool, by_member: bool) -> Array:
        """A map's means over the past steps, of shape (n_members, n_cells, n_past_dates). NaN unless it is `compared`.

        Unless they are wanted `by_member`, an ensemble's members count alike.
        """
        own, n_past = coarse.slices, self.steps.size
        if compared and self.intervals and own.intervals:
            match = Match.of(own.intervals, self.intervals)
            shares = match.shares * (not match.longer)
        elif compared and self.steps.name == own.time and not isinstance(self.steps, pd.RangeIndex):
            places = places_of(own.steps(own.time), self.steps)
            shares = sparse.csr_array(
                ((places >= 0) * 1.0, (places.clip(0), np.arange(places.size))), (n_past, places.size)
            )
        else:
            return np.full((1, len(coarse.values), n_past), np.nan)
        shares, member = shares[:, own.along_time()] * (shares.shape[1] / own.size), Members.of(own).number * by_member
        sets = [np.flatnonzero(member == each) for each in np.unique(member)]
        return np.stack([means_over(shares[:, each] * len(sets), coarse.values[:, each]) for each in sets])

    def record(self, slices: Slices) -> Record:
        """With the harmonics of each cycle that the past spans. The rest are zero."""
        dates, past = slices.dates(), _phases(self.steps, self.intervals)
        now = np.full((1, 2), np.nan) if dates is None else _phases(dates, slices.intervals)
        now = now[slices.along_time()]
        # A few weeks say nothing of the year, whose harmonics would only prolong their trend.
        widest = [np.diff(np.unique(each), append=each.min() + 1).max() for each in past.T]
        years = self.intervals is not None and np.ptp(self.intervals.stamp) > 600 * DAY
        spanned = (
            np.array([widest[0] < 0.3 or years, widest[1] < 0.51])
            & np.isfinite(now).all(axis=0)
            & np.isfinite(past).all(axis=0)
        )
        angles = [2 * np.pi * np.nan_to_num(each)[:, spanned] for each in (past, now)]
        before, after = (
            np.hstack([wave(n * each) / n for wave in (np.cos, np.sin) for n in (1, 2)] + [np.zeros((len(each), 1))])
            for each in angles
        )
        return Record(before, after, weather=self.steps.name not in (*_CYCLES, "season"))


def _along_time(given: Any, name: str) -> tuple[Variable, Intervals | None, bool]:
    """The fields in order along their first axis; their steps; and whether that axis's stamps alone say as much."""
    variables = grid_variables(given, "history", bands=None)
    if name not in variables and len(variables) > 1:
        raise InputError(f"history has the variables {listing(variables)}, and none is {name!r}. Give just one.")
    data, frame = variables[name] if name in variables else next(iter(variables.values()))
    others = [dim for dim in data.dims if dim not in frame.dims]
    if len(long := [dim for dim in others if data.sizes[dim] > 1]) > 1:
        raise InputError(f"history has the dimensions {listing(long)} besides the map's. Give it one, of past dates.")
    data = data.squeeze([dim for dim in others if dim not in long], drop=True)
    if not long:
        return Variable(data.expand_dims("past"), frame), None, True
    data = data.transpose(*long, ...)
    own = Slices({long[0]: len(data)}, coordinates_along(data, frame.dims, given), time_method(data.attrs))
    intervals = None if own.time is None else own.intervals
    if intervals and (np.diff(intervals.stamp) < 0).any():
        order = np.argsort(intervals.stamp)
        data, intervals = data[order], intervals[order]
    is_plain = isinstance(own.steps(long[0]), pd.DatetimeIndex | xr.CFTimeIndex) and not (
        intervals and intervals.ahead is not None
    )
    return Variable(data, frame), intervals, is_plain and len(own.coords.sizes) == 1


def _periods(past: Intervals | None, now: Intervals | None) -> tuple[Intervals | None, Matrix | None]:
    """Steps like the map's through the whole history, and its shares in them if its own are shorter."""
    if not (past and now and now.length and now.settled):
        return now, None
    periods = now.continued_over(past)
    match = Match.of(past, periods)
    return periods, match.shares if match.shorter else None


def _check_size(maps: Sequence[Coarse], n_dates: int) -> None:
    if (n_cells := max((len(each.values) for each in maps), default=0)) * n_dates > MOST_PAST_VALUES:
        raise InputError(
            f"{n_cells:,} cells by {n_dates:,} past dates pass the limit of {MOST_PAST_VALUES:,}. "
            "Crop coarse to the region, or thin the history."
        )


def _like(data: xr.DataArray, values: xr.Variable) -> xr.DataArray:
    """Real numbers in place of stored ones, with no word of how those were packed."""
    coords = {
        name: each for name, each in data.coords.items() if all(data.sizes[d] == values.sizes[d] for d in each.dims)
    }
    found = xr.DataArray(values, coords, name=data.name)
    found.attrs = {key: data.attrs[key] for key in {"grid_mapping", "units"} & data.attrs.keys()}
    found.encoding = {key: data.encoding[key] for key in {"grid_mapping"} & data.encoding.keys()}
    return found


def _rescaled(data: xr.DataArray, factors: Array, offset: float) -> xr.DataArray:
    packing = Packing.of(data)
    if np.ptp(factors):
        return _like(data, packing.lazily(data.variable) * xr.Variable(data.dims[:1], factors))
    packing = replace(packing, scale=packing.scale * factors[0], offset=packing.offset * factors[0] + offset)
    return _like(data, packing.lazily(data.variable))


def _width_ratio(past: Grid, fine: Grid) -> float:
    """That of their pixels, in the middle of `fine` if both reach it, since pixels shrink towards the poles."""
    x, y = (each.ravel()[:1] for each in fine.corners(fine.middle))
    if (index := int(past.pixel_at(*reproject(x, y, fine.crs, past.crs))[0])) < 0:
        return pixel_width(past) / pixel_width(fine)
    rows, columns = (slice(at, at + 1) for at in divmod(index, past.shape[1]))
    return float(np.sqrt(past.areas((rows, columns))[0])) / pixel_width(fine)


def unpacked(values: xr.Variable, packing: Packing) -> xr.Variable:
    data = values.data.map_blocks(packing, dtype=float, token="unpack") if values.chunks else packing(values.values)
    return xr.Variable(values.dims, data)


def _glance(data: xr.DataArray) -> tuple[Array, Array, Array]:
    """Each date's least and greatest value, which are ∞ and −∞ if it has none; and a sample of its values."""
    packing, plane = Packing.of(data), data.dims[1:]
    step = len(data) if data.chunks else max(1, _VALUES_AT_ONCE // data[0].size)
    stride, found = max(1, int(np.sqrt(data.size / _SAMPLED_VALUES))), []
    for start in range(0, len(data), step):
        values = xr.DataArray(unpacked(data.variable[start : start + step], packing))
        low, high = values.fillna(np.inf).min(plane, skipna=False), values.fillna(-np.inf).max(plane, skipna=False)
        some = values[:, stride // 2 :: stride, stride // 2 :: stride].data.reshape(len(values), -1)
        found.append(np.asarray(np.concatenate([low.data[:, None], high.data[:, None], some], axis=1)))
    table = np.vstack(found)
    return table[:, 0], table[:, 1], table[:, 2:]


def _screened(data: xr.DataArray) -> tuple[xr.DataArray, Array, Array]:
    """Refuse past fields that cannot be used, and mask outliers. Also gives some others, and some by date."""
    low, high, sample = _glance(data)
    if np.isneginf(low).any() or np.isposinf(high).any():
        raise InputError("history is infinite somewhere. Correct that, or mark it as missing.")
    if np.isinf(low).all():
        raise InputError("history has no value that is not missing. Check its nodata value.")
    values = np.concatenate([low, high, sample.ravel()])
    values = values[np.isfinite(values)]
    marked = outlying(values)
    calm = values[~marked]
    if not marked.any():
        return data, calm, sample
    warn(
        f"history has {listing(f'{each:.7g}' for each in np.unique(values[marked]))}, while its other values lie "
        f"between about {calm.min():.4g} and {calm.max():.4g}. Nothing is learned from it. "
        "Correct it, or mark it as missing."
    )
    centre, plain = np.median(calm), xr.DataArray(unpacked(data.variable, Packing.of(data)), data.coords)
    reach = np.sqrt(np.abs(calm - centre).max() * np.abs(values[marked] - centre).min())
    return (
        _like(data, plain.where(abs(plain - centre) < reach).variable),
        calm,
        np.where(abs(sample - centre) < reach, sample, np.nan),
    )


def _compare_units(past: Array, units: str | None, rescaling: Rescaling, coarse: Coarse) -> None:
    """For units that were not declared, or could not be converted."""
    before, now, stated = np.median(past), np.nanmedian(coarse.values), coarse.attrs.get("units")
    if units and stated and rescaling.known:
        return
    found = f"history is typically {before:.4g}, and {coarse.name!r} {now:.4g}"
    if abs(abs(before - now) - 273.15) < 50 and -90 < min(before, now) < 60 and past.std() < 30:
        warn(f"{found}: one seems to be in kelvins, and the other in °C. If so, convert them to the same units.")
    elif units and stated and not past.min() <= now <= past.max():
        raise InputError(f"{found}, and their units are given as {units!r} and {stated!r}. Convert one to the other.")


def _phases(steps: pd.Index, intervals: Intervals | None) -> Array:
    """How far through the year, and through the day, each step lies, or NaN."""
    phases = np.full((steps.size, 2), np.nan)
    if intervals:
        times = intervals.middle if intervals.settled else intervals.stamp
        dates, through_day = xr.DataArray(intervals.dates(times), dims="step").dt, times % DAY / DAY
        phases[:, 0] = (dates.dayofyear - 1 + through_day) / dates.days_in_year
        # A mean over whole days has no time of day.
        phases[:, 1] = np.nan if intervals.settled and intervals.length >= WITHIN_A_DAY else through_day
    elif steps.name in _CYCLES and steps.dtype.kind in "iuf":
        period, start, daily = _CYCLES[str(steps.name)]
        phases[:, int(daily)] = (steps.to_numpy() - start) / period
    elif steps.name == "season":
        phases[:, 0] = [_SEASONS.get(step, np.nan) for step in steps]
    return phases
