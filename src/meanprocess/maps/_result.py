"""Put predicted pieces together in the type, shape and coordinates of the fine map."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from meanprocess._types import Array, Indices
from meanprocess.downscaling._options import Request
from meanprocess.geo import Frame, Window
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._fine import Fine
from meanprocess.maps._sheets import Piece
from meanprocess.maps._survey import blocks

REGION_DIMS = ("__row", "__column")
_CHUNK_VALUES = 2**22
_SUFFIXES = [rate + part for rate in ("", "_rate") for part in ("", "_std", "_quantiles", "_draws")]
_SUFFIXES += ["_weights", "_unsupported"]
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
            row, column = np.divmod(piece.flat, self.shape[1])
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


def build_result(
    scenes: Sequence[dict[str, Any]],
    order: Sequence[Hashable],
    coarse: Coarse,
    fine: Fine,
    source: Any,
    request: Request,
) -> Any:
    """`order` is that of the other dimensions, as the scenes and their slices follow each other."""
    plane = fine.frame.dims if fine.frame else REGION_DIMS
    variables = {}
    for suffix, size in request.outputs.items():
        values = scenes[0][suffix] if len(scenes) == 1 else np.concatenate([scene[suffix] for scene in scenes], axis=1)
        lead = (
            {"quantile": size} if suffix.endswith("_quantiles") else {"draw": size} if suffix.endswith("_draws") else {}
        )
        shape = (*lead.values(), *(coarse.sizes[dim] for dim in order), *fine.support.shape)
        variable = xr.Variable(
            (*lead, *order, *plane), values.reshape(shape), _attributes(coarse, suffix, request.kind)
        )
        variables[coarse.name + suffix] = variable.transpose(
            *lead, *coarse.sizes, *(fine.frame.layout if fine.frame else plane)
        )
    coords = dict(coarse.slices.variables)
    if request.quantiles.size:
        coords["quantile"] = xr.Variable("quantile", request.quantiles, {"long_name": "probability of lying below"})
    if request.draws:
        coords["draw"] = xr.Variable("draw", np.arange(request.draws, dtype=np.int32), {"standard_name": "realization"})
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


def _attributes(coarse: Coarse, suffix: str, kind: str) -> dict[str, Any]:
    attrs, title = dict(coarse.attrs), coarse.attrs.get("long_name", coarse.name)
    if suffix == "_weights":
        return {"long_name": "weight of each unit in a mean"}
    if suffix == "_unsupported":
        return {"long_name": f"lack of support for {title} at this value of the mediator", "units": "1"}
    if suffix.startswith("_rate"):
        attrs, title, kind = {}, f"{title} per unit of weight", "mean"
    if suffix.endswith("_std"):
        attrs["long_name"] = f"standard deviation of {title}"
        if "standard_name" in attrs:
            attrs["standard_name"] += " standard_error"
        return attrs
    if suffix in ("", "_rate"):
        attrs["ancillary_variables"] = f"{coarse.name}{suffix}_std"
    what = "quantiles of " if suffix.endswith("_quantiles") else "draws of " if suffix.endswith("_draws") else ""
    return attrs | {
        "long_name": what + title,
        "kind": kind,
        "cell_methods": f"area: {'mean' if kind == 'mean' else 'sum'}",
    }
