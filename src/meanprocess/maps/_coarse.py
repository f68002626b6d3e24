"""The coarse map as a table: a row for each cell, and a column for each slice of its other dimensions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from meanprocess._types import Array, Indices
from meanprocess.errors import InputError, listing, unknown
from meanprocess.geo import (
    Frame,
    Packing,
    Regions,
    Support,
    as_numbers,
    grid_variables,
    is_regions,
)
from meanprocess.maps._panel import Panel, outlines
from meanprocess.maps._quantity import Rescaling, column_attributes, description, time_method
from meanprocess.maps._readings import distinct_rows
from meanprocess.maps._slices import Slices, coordinates_along
from meanprocess.maps._time import Intervals, Series, agreed, mean_anomaly

_SAMPLED_CELLS = 2000


@dataclass(frozen=True, eq=False)
class Coarse:
    """`values` has shape (n_cells, n_slices). `factors` took each slice from its own units to those of `attrs`."""

    name: str
    support: Support
    values: Array
    slices: Slices
    attrs: dict[str, Any]
    frame: Frame | None
    lazy: bool
    panel: Panel | None = None
    factors: Array | float = 1.0

    def series(self, cells: Indices | None = None) -> Series | None:
        """Over some cells, or a sample of all."""
        if (steps := self.slices.intervals) is None:
            return None
        rows = slice(None, None, len(self.values) // _SAMPLED_CELLS + 1) if cells is None or not cells.size else cells
        first = np.unique(self.slices.along_time(), return_index=True)[1]
        return Series(steps, lambda: mean_anomaly(self.values[rows][:, first]))

    def beside(self, other: Series | None, cells: Indices | None = None) -> tuple[Coarse, Intervals | None]:
        """This map and another source's steps, each with what the other shows of the time that they cover."""
        if other is None or (own := self.series(cells)) is None:
            return self, other and other.steps
        mine, theirs = agreed(own, other)
        return replace(self, slices=replace(self.slices, shown=mine)), theirs

    def in_units_of(self, first: Coarse) -> Coarse:
        steps = self.slices.intervals, first.slices.intervals
        rescaling = Rescaling.between(self.attrs, first.attrs, steps).judged_by(self.values, first.values)
        if not rescaling.changes:
            return self
        factors = rescaling.factors(*steps)
        factors = factors[self.slices.along_time()] if factors.size > 1 else factors
        attrs = self.attrs | {key: first.attrs[key] for key in {"units"} & first.attrs.keys()}
        return replace(self, values=self.values * factors + rescaling.offset, attrs=attrs, factors=factors)

    def names(self, cells: Indices) -> str:
        return listing(self.support.names(cells))

    def per_cell(self, given: Any, source: Any, role: str) -> Array:
        """A spread in the shape of `values`: a number in the result's units, or a name or array in the map's own."""
        spread = self._per_cell(given, source, role)
        return spread * self.factors if isinstance(given, str) or np.ndim(given) else spread

    def _per_cell(self, given: Any, source: Any, role: str) -> Array:
        if isinstance(given, str):
            given = _column(source, given, "coarse") if self.frame is None else _variable(source, given, "coarse").data
        if self.frame is None or not np.ndim(given):
            given = (
                given.reindex(source.index)
                if hasattr(given, "iloc") and not given.index.equals(source.index)
                else given
            )
            values = as_numbers(given, role).reshape(-1, 1)
            if self.panel and len(values) == len(source):
                values = self.panel.table(values[:, 0])
            if len(values) not in (1, len(self.values)):
                raise InputError(
                    f"{role} has {len(values)} values for {len(self.values)} cells. Give one, or one each."
                )
            return np.broadcast_to(values, self.values.shape)
        like = _variable(source, self.name, "coarse").data
        try:
            if not isinstance(given, xr.DataArray):
                given = xr.DataArray(np.broadcast_to(given, like.shape), dims=like.dims)
            given = given.squeeze([dim for dim in given.dims if dim not in like.dims], drop=True)
            given = given.reindex_like(like).broadcast_like(like).transpose(*like.dims)
        except ValueError as error:
            raise InputError(
                f"{role} does not have the shape of coarse ({error}). Give a value for each cell."
            ) from error
        return _table(given, self.frame)


def read_coarse(source: Any, value: str | None, role: str = "coarse") -> Coarse:
    if is_regions(source):
        if value is None:
            numeric = source.select_dtypes("number").columns
            raise InputError(
                f"{role} is a table of polygons. Choose its value (value= or --value): {listing(numeric)}."
            )
        values = as_numbers(_column(source, value, role), f"Column {value!r} of {role}")
        attrs = description(column_attributes(source, value), f"{value!r} of {role}")
        if panel := Panel.of(source, role):
            source, values = panel.areas, panel.table(values)
            slices = Slices({"time": panel.steps.size}, xr.Dataset(coords={"time": panel.steps}), time_method(attrs))
        else:
            values, slices = values[:, None], Slices({}, xr.Dataset())
        coarse = Coarse(value, Regions.of(source, role), values, slices, attrs, None, False, panel)
    else:
        name, data, frame = _variable(source, value, role)
        if data.dtype.kind not in "biuf":
            raise InputError(f"{name!r} of {role} holds {data.dtype}, not numbers. Choose another variable.")
        sizes = {dim: size for dim, size in data.sizes.items() if dim not in frame.dims}
        attrs = description(data.attrs, f"{name!r} of {role}")
        slices = Slices(sizes, coordinates_along(data, frame.dims, source), time_method(attrs))
        coarse = Coarse(name, frame.grid, _table(data, frame), slices, attrs, frame, data.chunks is not None)
    if (bad := np.flatnonzero(np.isinf(coarse.values).any(axis=1))).size:
        raise InputError(f"{role} is infinite at {coarse.names(bad)}. Correct those cells, or mark them as missing.")
    if np.isnan(coarse.values).all():
        raise InputError(f"{role} has no valid cell: all of {coarse.name!r} is missing. Check its nodata value.")
    return coarse


def without_repeats(source: Any, value: str | None) -> Any:
    """Drop a polygon that is listed again with the same value, or its total would be shared out twice."""
    if not is_regions(source) or value not in source.columns:
        return source
    keys = source[[name for name in dict.fromkeys([value, "time"]) if name in source]]
    shapes = distinct_rows(outlines(source.geometry.array))[0]
    return source[~keys.assign(__shape=shapes).duplicated().to_numpy()]


class _Found(NamedTuple):
    name: str
    data: xr.DataArray
    frame: Frame


def _variable(source: Any, name: str | None, role: str) -> _Found:
    # With no name to pick one, the bands of a single array are slices like any others.
    whole = (
        isinstance(source, xr.DataArray) and source.sizes.get("band", 1) > 1 and name in (None, source.name or "value")
    )
    variables = grid_variables(source, role, bands=None if whole else "band")
    if name is None and len(variables) > 1:
        raise InputError(f"{role} has several variables: {listing(variables)}. Choose one (value= or --value).")
    if name is not None and name not in variables:
        if not isinstance(source, xr.DataArray) or len(variables) > 1:
            raise unknown("variable", name, variables, role)
        return _Found(name, *next(iter(variables.values())))
    name = name or next(iter(variables))
    return _Found(name, *variables[name])


def _column(table: Any, name: str, role: str) -> Any:
    if name not in table.columns:
        raise unknown("column", name, table.columns.drop(table.geometry.name), role)
    return table[name]


def _table(data: xr.DataArray, frame: Frame) -> Array:
    values = Packing.of(data)(frame.arrange(data).to_numpy())
    return np.ascontiguousarray(values.reshape(-1, frame.grid.size).T)
