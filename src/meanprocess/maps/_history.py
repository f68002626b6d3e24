"""Past fine fields as users hold them, and where their dates fall in the day and the year."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meanprocess._types import Array
from meanprocess.errors import InputError, listing
from meanprocess.geo import Packing, Variable, grid_variables, onto_frame
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._fine import Fine, Layer
from meanprocess.maps._slices import Slices, are_dates, places_of

MOST_PAST_VALUES = 500_000_000
# The period of each dimension that a climatology may have, its first step, and whether it runs through the day.
_CYCLES = {"month": (12, 0.5, False), "dayofyear": (365, 0.5, False), "hour": (24, 0, True)}
_SEASONS = {"DJF": 0.04, "MAM": 0.29, "JJA": 0.54, "SON": 0.79}


@dataclass(frozen=True, eq=False)
class PastFields:
    """`variable` has the past steps along its first axis, in order."""

    variable: Variable
    steps: pd.Index

    @classmethod
    def of(cls, given: Any, name: str) -> PastFields:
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
        return cls(Variable(data, frame), steps)

    def under(self, fine: Fine) -> tuple[Fine, Layer]:
        """The fine map with these fields, and how to read them."""
        if fine.frame is None:
            raise InputError(f"history needs {fine.role} to be a grid. Give past values of polygons as covariates.")
        past = onto_frame(self.variable, fine.frame, "history", "mean")
        return replace(fine, past=past), Layer("history", Packing.of(past))

    def said_by(self, coarse: Coarse) -> Array:
        """A coarse map's values on the past dates, or NaN, of shape (n_cells, n_past_dates)."""
        if len(coarse.values) * self.steps.size > MOST_PAST_VALUES:
            raise InputError(
                f"{len(coarse.values):,} cells by {self.steps.size:,} past dates pass the limit of {MOST_PAST_VALUES:,}. "
                "Crop coarse to the region, or thin the history."
            )
        said, own = (
            np.full((len(coarse.values), self.steps.size), np.nan, np.float32),
            Slices(coarse.sizes, coarse.slices),
        )
        dates = own.dates()
        if (
            dates is not None
            and (are_dates(self.steps) or self.steps.name == own.time)
            and not isinstance(self.steps, pd.RangeIndex)
        ):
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
