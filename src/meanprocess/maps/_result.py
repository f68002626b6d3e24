"""Put predicted pieces together in the type, shape and coordinates of the fine map."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from meanprocess._types import Array, Indices
from meanprocess.downscaling import Piece, Request
from meanprocess.geo import Frame, Window
from meanprocess.maps._domain import blocks
from meanprocess.maps._fine import Fine
from meanprocess.maps._problem import MapProblem

REGION_DIMS = ("__row", "__column")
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
    return {key: np.concatenate([part[key] for part in parts], axis=1)[:, places] for key in blank.outputs}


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
    return as_dataset(variables, coords, fine.frame) if fine.frame else as_regions(variables, coords, source)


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


def as_regions(variables: dict[str, xr.Variable], coords: dict[Hashable, xr.Variable], table: Any) -> Any:
    """A copy of the table with a column for each variable, which holds an array if there are other dimensions."""
    # What an earlier result left in the table would be read as part of this one.
    earlier = [name for name in variables if f"{name}_std" in variables and f"{name}_std" in table]
    result = table.drop(columns=[name + suffix for name in earlier for suffix in _SUFFIXES], errors="ignore")
    for name, variable in variables.items():
        values = variable.isel(__column=0).transpose("__row", ...).to_numpy()
        result[name] = values if values.ndim == 1 else list(values)
    result.attrs = {
        "dimensions": {
            name: [str(dim) for dim in variable.dims if not str(dim).startswith("__")]
            for name, variable in variables.items()
        },
        "coordinates": {str(name): plain_steps(coord) for name, coord in coords.items() if coord.dims == (name,)},
        "units": {name: variable.attrs["units"] for name, variable in variables.items() if "units" in variable.attrs},
    }
    return result


def plain_steps(coord: xr.Variable) -> list[Any]:
    return list(coord.to_numpy().tolist()) if coord.dtype.kind in "iuf" else [str(step) for step in coord.to_index()]


def attributes(problem: MapProblem, suffix: str, kind: str) -> dict[str, Any]:
    attrs, title = dict(problem.attrs), problem.attrs.get("long_name", problem.name)
    # What was done along other dimensions, such as `time: maximum`, still holds.
    methods = re.sub(
        r"((area|lat\w*|lon\w*|[xy]): )+\w+( where \w+)?( \([^)]*\))? ?", "", attrs.pop("cell_methods", "")
    ).strip()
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
        "cell_methods": f"{methods} area: {'mean' if kind == 'mean' else 'sum'}".strip(),
    }
