"""Past fine fields as users hold them, and where their dates fall in the day and the year."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meanprocess._types import Array
from meanprocess.columns import wild
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import Grid, Packing, Variable, grid_variables, onto_frame, reproject
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._domain import pixel_width
from meanprocess.maps._fine import Fine, Layer
from meanprocess.maps._slices import Slices, are_dates, places_of

MOST_PAST_VALUES = 500_000_000
_COARSEST = 1.5
_VALUES_AT_ONCE, _SAMPLED_VALUES = 2**24, 4000
# The period of each dimension that a climatology may have, its first step, and whether it runs through the day.
_CYCLES = {"month": (12, 0.5, False), "dayofyear": (365, 0.5, False), "hour": (24, 0, True)}
_SEASONS = {"DJF": 0.04, "MAM": 0.29, "JJA": 0.54, "SON": 0.79}


@dataclass(frozen=True, eq=False)
class PastFields:
    """`variable` has the past steps along its first axis, in order."""

    variable: Variable
    steps: pd.Index

    @classmethod
    def of(cls, given: Any, name: str, beside: Coarse | None) -> PastFields:
        variables = grid_variables(given, "history", bands=None)
        if name not in variables and len(variables) > 1:
            raise InputError(f"history has the variables {listing(variables)}, and none is {name!r}. Give just one.")
        data, frame = variables[name] if name in variables else next(iter(variables.values()))
        others = [dim for dim in data.dims if dim not in frame.dims]
        if len(long := [dim for dim in others if data.sizes[dim] > 1]) > 1:
            raise InputError(
                f"history has the dimensions {listing(long)} besides the map's. Give it one, of past dates."
            )
        data = data.squeeze([dim for dim in others if dim not in long], drop=True)
        data = data.transpose(*long, ...) if long else data.expand_dims("past")
        steps = data.indexes.get(data.dims[0], pd.RangeIndex(len(data))).rename(data.dims[0])
        if are_dates(steps) and not steps.is_monotonic_increasing:
            data, steps = data.isel({data.dims[0]: steps.argsort()}), steps.sort_values()
        return cls(Variable(_screened(data, beside), frame), steps)

    def under(self, fine: Fine) -> tuple[Fine, Layer]:
        """The fine map with these fields, and how to read them."""
        if fine.frame is None:
            raise InputError(f"history needs {fine.role} to be a grid. Give past values of polygons as covariates.")
        past = onto_frame(self.variable, fine.frame, "history", "mean")
        if (ratio := _width_ratio(self.variable.frame.grid, fine.frame.grid)) > _COARSEST:
            raise InputError(
                f"The pixels of history are {ratio:.2g} times as wide as those of {fine.role}, so it would smooth away "
                f"the detail between them. Put {fine.role} on its grid, or give its mean as a covariate instead."
            )
        return replace(fine, past=past), Layer("history", Packing.of(past))

    def said_by(self, coarse: Coarse, compared: bool) -> Array:
        """A coarse map's values on the past dates, of shape (n_cells, n_past_dates). NaN unless it is `compared`."""
        if len(coarse.values) * self.steps.size > MOST_PAST_VALUES:
            raise InputError(
                f"{len(coarse.values):,} cells by {self.steps.size:,} past dates pass the limit of "
                f"{MOST_PAST_VALUES:,}. Crop coarse to the region, or thin the history."
            )
        said = np.full((len(coarse.values), self.steps.size), np.nan, np.float32)
        own = Slices(coarse.sizes, coarse.slices)
        comparable = are_dates(self.steps) or (
            self.steps.name == own.time and not isinstance(self.steps, pd.RangeIndex)
        )
        if compared and comparable and (dates := own.dates()) is not None:
            places = places_of(dates, self.steps)[own.along_time()]
            said[:, places[places >= 0]] = coarse.values[:, places >= 0]
        return said

    def harmonics(self, slices: Slices) -> tuple[Array, Array]:
        """Those of each cycle that the record spans, on the past dates and in each slice. The rest are zero."""
        dates, past = slices.dates(), _phases(self.steps)
        now = np.full((slices.size, 2), np.nan) if dates is None else _phases(dates)[slices.along_time()]
        # A few weeks say nothing of the year, whose harmonics would only prolong their trend.
        widest = [np.diff(np.unique(each), append=each.min() + 1).max() for each in past.T]
        years = are_dates(self.steps) and (self.steps[-1] - self.steps[0]).days > 600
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
        return before, after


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
    """Each date's least and greatest value, which are ∞ and −∞ if it has none; and a sample of all the values."""
    packing, plane = Packing.of(data), data.dims[1:]
    step = len(data) if data.chunks else max(1, _VALUES_AT_ONCE // data[0].size)
    stride, found = max(1, int(np.sqrt(data.size / _SAMPLED_VALUES))), []
    for start in range(0, len(data), step):
        values = xr.DataArray(unpacked(data.variable[start : start + step], packing))
        low, high = values.fillna(np.inf).min(plane, skipna=False), values.fillna(-np.inf).max(plane, skipna=False)
        some = values[:, stride // 2 :: stride, stride // 2 :: stride].data.reshape(len(values), -1)
        found.append(np.asarray(np.concatenate([low.data[:, None], high.data[:, None], some], axis=1)))
    table = np.vstack(found)
    return table[:, 0], table[:, 1], table[:, 2:].ravel()


def _screened(data: xr.DataArray, beside: Coarse | None) -> xr.DataArray:
    """Refuse past fields that cannot be used, name those that seem to be in other units, and mask wild values."""
    low, high, sample = _glance(data)
    if np.isneginf(low).any() or np.isposinf(high).any():
        raise InputError("history is infinite somewhere. Correct that, or mark it as missing.")
    if np.isinf(low).all():
        raise InputError("history has no value that is not missing. Check its nodata value.")
    values = np.concatenate([low, high, sample])
    values = values[np.isfinite(values)]
    marked = wild(values)
    calm = values[~marked]
    if beside is not None:
        _compare_units(calm, data.attrs.get("units"), beside)
    if not marked.any():
        return data
    warn(
        f"history has {listing(f'{each:.7g}' for each in np.unique(values[marked]))}, while its other values lie "
        f"between about {calm.min():.4g} and {calm.max():.4g}. Nothing is learned from it. "
        "Correct it, or mark it as missing."
    )
    centre, plain = np.median(calm), xr.DataArray(unpacked(data.variable, Packing.of(data)), data.coords)
    reach = np.sqrt(np.abs(calm - centre).max() * np.abs(values[marked] - centre).min())
    masked = plain.where(abs(plain - centre) < reach).rename(data.name)
    masked.attrs, masked.encoding = (
        {key: each[key] for key in {"grid_mapping"} & each.keys()} for each in (data.attrs, data.encoding)
    )
    return masked


def _compare_units(past: Array, units: str | None, coarse: Coarse) -> None:
    before, now, stated = np.median(past), np.nanmedian(coarse.values), coarse.attrs.get("units")
    if units and units == stated:
        return
    found = f"history is typically {before:.4g}, and {coarse.name!r} {now:.4g}"
    if abs(abs(before - now) - 273.15) < 50 and -90 < min(before, now) < 60 and past.std() < 30:
        warn(f"{found}: one seems to be in kelvins, and the other in °C. If so, convert them to the same units.")
    elif units and stated and not past.min() <= now <= past.max():
        warn(f"{found}, and their units are given as {units!r} and {stated!r}. Convert them to the same units.")


def _phases(steps: pd.Index) -> Array:
    """How far through the year, and through the day, each step lies, or NaN."""
    phases = np.full((steps.size, 2), np.nan)
    if are_dates(steps):
        dates = xr.DataArray(steps, dims="step").dt
        phases[:, 1] = dates.hour / 24 + dates.minute / 1440
        phases[:, 0] = (dates.dayofyear - 1 + phases[:, 1]) / dates.days_in_year
    elif steps.name in _CYCLES and steps.dtype.kind in "iuf":
        period, start, daily = _CYCLES[str(steps.name)]
        phases[:, int(daily)] = (steps.to_numpy() - start) / period
    elif steps.name == "season":
        phases[:, 0] = [_SEASONS.get(step, np.nan) for step in steps]
    return phases
