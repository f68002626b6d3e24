"""A GeoTIFF has only bands. A record in its tags says which variable, and which step of it, each one is."""

from typing import Any

import numpy as np
import xarray as xr

from meanprocess.maps._result import plain_steps


def flattened(result: xr.Dataset, plane: tuple[Any, Any]) -> tuple[dict[str, xr.DataArray], dict[str, Any]]:
    """Each band by its name, and the record."""
    steps = {str(dim): plain_steps(result[dim].variable) for dim in result.dims if dim not in plane}
    bands, variables = {}, {}
    for name, data in result.data_vars.items():
        dims = [str(dim) for dim in data.dims if dim not in plane]
        variables[name] = {
            "dims": dims,
            "attrs": {key: text for key, text in data.attrs.items() if isinstance(text, str)},
        }
        for index in np.ndindex(*(data.sizes[dim] for dim in dims)):
            labels = [f"{dim}={steps[dim][at]}" for dim, at in zip(dims, index, strict=True) if data.sizes[dim] > 1]
            bands[" ".join([str(name), *labels])] = data.isel(dict(zip(dims, index, strict=True)), drop=True)
    used = {dim for variable in variables.values() for dim in variable["dims"]}
    return bands, {"attrs": result.attrs, "variables": variables, "steps": {dim: steps[dim] for dim in used}}


def stacked(bands: xr.Dataset, record: dict[str, Any]) -> xr.Dataset:
    """The result that was flattened, unless bands have since been added or removed."""
    shapes = {name: [len(record["steps"][dim]) for dim in each["dims"]] for name, each in record["variables"].items()}
    counts = [int(np.prod(shape)) for shape in shapes.values()]
    if sum(counts) != len(bands):
        return bands
    layers, variables = list(bands.data_vars.values()), {}
    for (name, each), end, count in zip(record["variables"].items(), np.cumsum(counts), counts, strict=True):
        own = layers[end - count : end]
        values = np.stack(own).reshape(*shapes[name], *own[0].shape)
        variables[name] = xr.Variable((*each["dims"], *own[0].dims), values, each["attrs"])
    return xr.Dataset(variables, {**bands.coords, **record["steps"]}, record["attrs"])
