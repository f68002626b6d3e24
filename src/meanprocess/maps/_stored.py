"""Read back what `downscale` returned, whether a grid or a table."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from meanprocess.errors import InputError, listing, unknown
from meanprocess.geo import Regions, Support, grid_variables, is_regions
from meanprocess.io import gathered, steps_from_text
from meanprocess.maps._panel import REGION_DIMS, Panel
from meanprocess.maps._quantity import column_attributes


class Stored(NamedTuple):
    """A result's variables, with their last two axes on `support`."""

    support: Support
    variables: dict[str, xr.Variable]
    coords: dict[Hashable, xr.Variable]


def restored(result: Any) -> Any:
    """A table that was read from a file holds its draws as text, or as a column for each."""
    return gathered(result) if is_regions(result) else result


def estimates(result: Any) -> list[str]:
    """The variables that have a spread, the downscaled one first."""
    if not (is_regions(result) or isinstance(result, xr.Dataset)):
        raise InputError(f"The result is a {type(result).__name__}. Give all that downscale returned.")
    names = sorted((name for name in result if f"{name}_std" in result), key=len)
    own = json.loads(result.attrs.get("meanprocess_options", "{}")).get("value")
    names = [name for name in names if name in (own, f"{own}_rate")] or names
    if not names:
        raise InputError(f"The result has no variable with a spread, only {listing(result)}. Give what downscale made.")
    return names


def chosen(result: Any, name: str) -> str:
    if name not in estimates(result):
        raise unknown("estimate", name, estimates(result), "the result")
    return name


def as_array(result: Any, name: str) -> Any:
    if name not in result:
        return None
    if not is_regions(result):
        return result[name]
    values = np.array([_unnested(row) for row in result[name]], np.float64)
    lead = ["draw"] * name.endswith("_draws") + ["quantile"] * name.endswith("_quantiles")
    dims = result.attrs.get("dimensions", {}).get(name) or [
        *lead,
        *(f"dim_{i}" for i in range(values.ndim - 1 - len(lead))),
    ]
    return xr.DataArray(values, dims=[REGION_DIMS[0], *dims], attrs=column_attributes(result, name))


def _unnested(row: Any) -> Any:
    """Parquet gives back a matrix as an array of arrays."""
    return [_unnested(each) for each in row] if isinstance(row, np.ndarray) and row.dtype == object else row


def read_stored(result: Any) -> Stored:
    wanted = [
        name + suffix for name in estimates(result) for suffix in ("", "_std", "_quantiles", "_draws", "_weights")
    ]
    if is_regions(result):
        return _from_table(result, wanted)
    found = grid_variables(result, "result", bands=None)
    frame = found[wanted[0]].frame
    coords = {
        name: coord.variable
        for name, coord in result.coords.items()
        if name not in frame.coords and not {*coord.dims} & {*frame.dims}
    }
    return Stored(
        frame.grid, {name: frame.arrange(found[name].data).variable for name in wanted if name in found}, coords
    )


def _from_table(result: Any, wanted: list[str]) -> Stored:
    steps = result.attrs.get("coordinates", {})
    names = [name for name in wanted if name in result and ("quantile" in steps or not name.endswith("_quantiles"))]
    arrays, coords = {name: as_array(result, name).variable for name in names}, _coordinates(result.attrs)
    panel = None if "time" in arrays[names[0]].dims else Panel.of(result, "result")
    if panel:
        arrays = {
            name: xr.Variable((each.dims[0], "time", *each.dims[1:]), panel.table(each.values), each.attrs)
            for name, each in arrays.items()
        }
        if "time" not in coords or coords["time"].size != panel.steps.size:
            coords = {name: each for name, each in coords.items() if "time" not in each.dims}
            coords["time"] = xr.Variable("time", panel.steps)
    variables = {
        name: each.set_dims([REGION_DIMS[1], *each.dims]).transpose(..., *REGION_DIMS) for name, each in arrays.items()
    }
    return Stored(Regions.of(panel.areas if panel else result, "result", points=True), variables, coords)


def _coordinates(attrs: dict[str, Any]) -> dict[Hashable, xr.Variable]:
    """A table keeps its dates as text."""
    coords: dict[Hashable, xr.Variable] = {}
    time = attrs.get("time", {})
    for dim, steps in attrs.get("coordinates", {}).items():
        if not (steps and re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:.*", str(steps[0]))):
            coords[dim] = xr.Variable(dim, steps)
            continue
        # A file of format 1 may not name its calendar, but only one has a 30 February.
        calendar = time.get("calendar") or ("360_day" if any("-02-30 " in step for step in steps) else None)
        coords[dim] = xr.Variable(dim, steps_from_text(steps, calendar))
        if len(ends := time.get("bounds", ())) == 2 * len(steps):
            coords[dim].attrs["bounds"] = f"{dim}_bnds"
            coords[f"{dim}_bnds"] = xr.Variable((dim, "bnds"), np.reshape(steps_from_text(ends, calendar), (-1, 2)))
    return coords
