"""The named variables of whatever holds a map: a Dataset, a DataArray with bands, or a GeoDataFrame."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from meanprocess.errors import InputError
from meanprocess.geo._frame import Frame, frame_of, with_coordinates


class Variable(NamedTuple):
    data: xr.DataArray
    frame: Frame


def is_regions(source: object) -> bool:
    # By its members, so that a grid never waits for geopandas to load.
    return hasattr(type(source), "total_bounds") and hasattr(source, "columns")


def grid_variables(source: Any, role: str, *, bands: Hashable | None = "band") -> dict[str, Variable]:
    """The variables that lie on a grid, with one for each step along `bands`."""
    if isinstance(source, xr.DataArray):
        name = "value" if source.name is None else str(source.name)
        return _split(name, Variable(source, frame_of(source, role)), bands)
    if not isinstance(source, xr.Dataset):
        raise InputError(
            f"{role} is a {type(source).__name__}. Give a DataArray, a Dataset or a GeoDataFrame; "
            "for plain tables, use Downscaler."
        )
    source, found, refusals = with_coordinates(source), {}, []
    for key, data in source.data_vars.items():
        try:
            found.update(_split(str(key), Variable(data, frame_of(data, role, source)), bands))
        except InputError as refusal:
            refusals.append((data.ndim, refusal))
    if not found:
        raise max(refusals, key=lambda each: each[0], default=(0, InputError(f"{role} has no variables.")))[1]
    return found


def finest(variables: dict[str, Variable]) -> Variable:
    return max(variables.values(), key=lambda variable: variable.frame.grid.size)


def _split(name: str, variable: Variable, bands: Hashable | None) -> dict[str, Variable]:
    data = variable.data
    if bands not in data.dims:
        return {name: variable}
    layers = [data.isel({bands: index}, drop=True) for index in range(data.sizes[bands])]
    if len(layers) == 1:
        return {name: Variable(layers[0], variable.frame)}
    names = data.attrs.get("long_name")
    if not isinstance(names, tuple | list) or len(set(names) - {None, ""}) != len(layers):
        steps = data[bands].to_numpy()
        names = steps if steps.dtype.kind in "UO" else [f"{name}_{step}" for step in steps]
    return {
        str(each): Variable(layer.assign_attrs(long_name=str(each)), variable.frame)
        for each, layer in zip(names, layers, strict=True)
    }


def as_numbers(values: Any, what: str) -> Any:
    """A column or an array as floats."""
    try:
        return (
            values.to_numpy(np.float64, na_value=np.nan) if hasattr(values, "iloc") else np.asarray(values, np.float64)
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers ({error}). Correct it, or choose another.") from error
