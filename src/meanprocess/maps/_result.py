"""Put predicted pieces together in the type, shape and coordinates of the fine map."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meanprocess._types import Array, Indices
from meanprocess.downscaling import Piece, Request
from meanprocess.geo import Frame, Window
from meanprocess.maps._domain import blocks
from meanprocess.maps._fine import Fine
from meanprocess.maps._panel import REGION_DIMS, Panel
from meanprocess.maps._problem import MapProblem
from meanprocess.maps._quantity import with_area_method
from meanprocess.maps._slices import Slices, places_of
from meanprocess.maps._time import are_dates, steps_at

_CHUNK_VALUES = 2**22
_SUFFIXES = [rate + part for rate in ("", "_rate") for part in ("", "_std", "_quantiles", "_draws")]
_SUFFIXES += ["_weights", "_unsupported", "_bias"]
# Attributes that would be wrong on anything built afresh.
_STALE = ("bounds", "climatology", "_FillValue", "actual_range")


class Canvas:
    """Lays pieces out in the user's order, in arrays of shape (n_values, n_slices, n_rows, n_columns)."""

    def __init__(self, fine: Fine, n_slices: int, request: Request) -> None:
        self.shape, self.n_slices, self.outputs = fine.support.shape, n_slices, request.outputs
        self.order: Sequence[Indices] = fine.frame.order if fine.frame else [np.arange(size) for size in self.shape]

    def paint(self, pieces: Iterable[Piece], window: Window | None = None) -> dict[str, Array]:
        rows, columns = window or [slice(0, size) for size in self.shape]
        height, width = rows.stop - rows.start, columns.stop - columns.start
        arrays = {key: np.full((size, self.n_slices, height, width), np.nan) for key, size in self.outputs.items()}
        for piece in pieces:
            row, column = np.divmod(piece.index, self.shape[1])
            row, column = self.order[0][row] - rows.start, self.order[1][column] - columns.start
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            for key, values in piece.outputs.items():
                arrays[key][:, :, row[inside], column[inside]] = (values if inside.all() else values[inside]).T
        return dict(arrays)

    def paint_later(self, pieces: Sequence[Any], reaches: Sequence[Sequence[Window]]) -> dict[str, Any]:
        """Chunked arrays from delayed pieces, each of which lies within its own windows."""
        import dask.array as da
        from dask.delayed import delayed

        side = int(np.clip(np.sqrt(_CHUNK_VALUES / self.n_slices / sum(self.outputs.values())), 16, 512))
        grid = blocks(self.shape, side)
        chunk_of = [order // (span.stop - span.start) for order, span in zip(self.order, grid[0][0], strict=True)]
        sources: dict[tuple[int, int], dict[int, Any]] = {}
        for number, (piece, windows) in enumerate(zip(pieces, reaches, strict=True)):
            for rows, columns in windows:
                for i in np.unique(chunk_of[0][rows]):
                    for j in np.unique(chunk_of[1][columns]):
                        sources.setdefault((i, j), {})[number] = piece
        painted = [
            [delayed(self.paint)([*sources.get((i, j), {}).values()], window) for j, window in enumerate(row)]
            for i, row in enumerate(grid)
        ]

        def chunk(key: str, i: int, j: int) -> Any:
            shape = (self.outputs[key], self.n_slices, *(span.stop - span.start for span in grid[i][j]))
            return da.from_delayed(painted[i][j][key], shape, dtype=np.float64)

        return {
            key: da.block([[chunk(key, i, j) for j in range(len(row))] for i, row in enumerate(grid)])
            for key in self.outputs
        }


def joined(
    painted: Sequence[tuple[Indices, dict[str, Any]]], blank: Canvas, n_slices: int, lazy: bool
) -> dict[str, Any]:
    """One array for each output, from those of some slices. `blank` paints one slice, for any that are left."""
    if len(painted) == 1 and painted[0][0].size == n_slices:
        return painted[0][1]
    slices = np.concatenate([each for each, _ in painted])
    places, parts = np.full(n_slices, slices.size), [arrays for _, arrays in painted]
    places[slices] = np.arange(slices.size)
    parts += [blank.paint_later([], []) if lazy else blank.paint([])] * (slices.size < n_slices)
    order = slice(None) if (np.diff(places) == 1).all() else places
    return {key: np.concatenate([part[key] for part in parts], axis=1)[:, order] for key in blank.outputs}


def build_result(outputs: dict[str, Any], problem: MapProblem, fine: Fine, source: Any, request: Request) -> Any:
    plane, sizes, variables = fine.frame.dims if fine.frame else REGION_DIMS, problem.slices.sizes, {}
    for suffix, size in request.outputs.items():
        lead = (
            {"quantile": size} if suffix.endswith("_quantiles") else {"draw": size} if suffix.endswith("_draws") else {}
        )
        values = outputs[suffix].reshape(*lead.values(), *sizes.values(), *fine.support.shape)
        variable = xr.Variable((*lead, *sizes, *plane), values, attributes(problem, suffix, request.kind))
        variables[problem.name + suffix] = variable.transpose(..., *(fine.frame.layout if fine.frame else plane))
    coords = dict(problem.slices.coords.variables)
    if request.quantiles.size:
        coords["quantile"] = xr.Variable(
            "quantile", request.quantiles, {"long_name": "probability of lying below", "units": "1"}
        )
    if request.draws:
        coords["draw"] = xr.Variable(
            "draw", np.arange(request.draws, dtype=np.int32), {"standard_name": "realization", "units": "1"}
        )
    return (
        as_dataset(variables, coords, fine.frame) if fine.frame else as_regions(variables, coords, source, fine.panel)
    )


def as_dataset(variables: dict[str, xr.Variable], coords: dict[Hashable, xr.Variable], frame: Frame) -> xr.Dataset:
    result = xr.Dataset(variables, coords | frame.coords).copy()
    for name, coord in result.coords.items():
        for held in (coord.attrs, coord.encoding):
            for key in _STALE:
                if key in held and not (isinstance(held[key], str) and held[key] in result.coords):
                    del held[key]
        if name in frame.coords:
            result[name].encoding = {}
    if frame.mapping is not None:
        for name in variables:
            result[name].encoding["grid_mapping"] = frame.mapping
    return result


def as_regions(
    variables: dict[str, xr.Variable], coords: dict[Hashable, xr.Variable], table: Any, panel: Panel | None = None
) -> Any:
    """A copy of the table with a column for each variable, which holds an array if there are other dimensions.

    In a `panel`, each row gets the values of its own step.
    """
    # What an earlier result left in the table would be read as part of this one.
    earlier = [name for name in variables if f"{name}_std" in variables and f"{name}_std" in table]
    result = table.drop(columns=[name + suffix for name in earlier for suffix in _SUFFIXES], errors="ignore")
    sizes = {dim: size for variable in variables.values() for dim, size in variable.sizes.items()}
    slices = Slices({dim: sizes[dim] for dim in sizes if dim not in REGION_DIMS}, xr.Dataset(coords=coords))
    rows: dict[str, xr.Variable] = {name: variable.isel(__column=0) for name, variable in variables.items()}
    if panel:
        rows = {name: _in_rows(variable, panel, slices) for name, variable in rows.items()}
    for name, variable in rows.items():
        values = variable.transpose("__row", ...).to_numpy()
        result[name] = values if values.ndim == 1 else list(values)
    result.attrs = {
        "dimensions": {name: [str(dim) for dim in each.dims if dim != "__row"] for name, each in rows.items()},
        "coordinates": {str(name): plain_steps(coord) for name, coord in coords.items() if coord.dims == (name,)},
        "units": {name: variable.attrs["units"] for name, variable in variables.items() if "units" in variable.attrs},
    }
    methods = {
        name: each.attrs["cell_methods"]
        for name, each in variables.items()
        if "time" in each.attrs.get("cell_methods", "")
    }
    result.attrs |= {"described": {name: {"cell_methods": text} for name, text in methods.items()}} if methods else {}
    if slices.time in slices.coords.indexes and (steps := slices.intervals):
        ends = steps.local().bounds().ravel() if steps.length and steps.settled else []
        result.attrs["time"] = {"calendar": steps.calendar, "bounds": list(map(str, pd.Index(ends)))}
    return result


def _in_rows(variable: xr.Variable, panel: Panel, slices: Slices) -> xr.Variable:
    picks = {"__row": xr.Variable("__row", panel.area)}
    if slices.time is None:
        return variable.isel(picks)
    places = places_of(panel.steps, slices.steps(slices.time))
    if slices.intervals and (places < 0).any() and are_dates(panel.steps):
        places = steps_at(slices.intervals, panel.steps)
    steps = xr.Variable("__row", places[panel.step])
    found: xr.Variable = variable.isel(picks | {str(slices.time): steps}).where(steps >= 0)
    return found


def plain_steps(coord: xr.Variable) -> list[Any]:
    if coord.dtype.kind in "iuf":
        return list(coord.to_numpy().tolist())
    return [str(getattr(step, "start_time", step)) for step in coord.to_index()]


def attributes(problem: MapProblem, suffix: str, kind: str) -> dict[str, Any]:
    attrs, title = dict(problem.attrs), problem.attrs.get("long_name", problem.name)
    methods = attrs.pop("cell_methods", "")
    if suffix == "_weights":
        return {"long_name": "weight of each unit in a mean"}
    if suffix == "_unsupported":
        return {"long_name": f"lack of support for {title} at these covariates", "units": "1"}
    if suffix.startswith("_bias"):
        units = {"units": attrs["units"]} if "units" in attrs else {}
        return {"long_name": f"bias of coarse map {suffix[6:]}".strip() + f" in {title}"} | units
    if suffix.startswith("_rate"):
        attrs, title, kind = {}, f"{title} per unit of weight", "mean"
    if suffix.endswith("_std"):
        attrs["long_name"] = f"standard deviation of {title}"
        if "standard_name" in attrs:
            attrs["standard_name"] += " standard_error"
        return attrs
    if suffix in ("", "_rate"):
        attrs["ancillary_variables"] = f"{problem.name}{suffix}_std"
    what = "quantiles of " if suffix.endswith("_quantiles") else "draws of " if suffix.endswith("_draws") else ""
    return attrs | {
        "long_name": what + title,
        "kind": kind,
        "cell_methods": with_area_method(methods, "mean" if kind == "mean" else "sum"),
    }
