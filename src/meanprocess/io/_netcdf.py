"""NetCDF and Zarr, following the CF conventions."""

from __future__ import annotations

import asyncio
import json
import re
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from pyproj import CRS

from meanprocess.errors import InputError, listing
from meanprocess.geo import WGS84, Frame, Packing, StraightGrid, check_length, finest, grid_variables, reproject
from meanprocess.io._files import RECORD, plain, read_record, record_text, require_dask

# What NetCDF refuses in a name, or Zarr takes for a folder.
_ILLEGAL = re.compile(r"^\W|^__|^$|[/\\\x00-\x1f\x7f]|\s$|\s_")
_LONGEST_NAME = 200


def read_netcdf(path: Path, group: str) -> xr.Dataset:
    if path.is_dir():
        require_dask("Zarr")
    options: dict[str, Any] = {"decode_coords": "all", "decode_timedelta": False}
    options |= {"engine": "zarr", "consolidated": False} if path.is_dir() else {"engine": "netcdf4"}
    check_length(path)
    options["group"] = _group(path, group)
    try:
        data = xr.open_dataset(path.resolve(), **options)
    except ValueError:
        # "months since" has no exact dates, but can carry through as numbers.
        data = xr.open_dataset(path.resolve(), decode_times=False, **options)
    if path.is_dir():
        _check_chunks(path, options["group"], data)
    # xarray leaves valid ranges and default fill values to us, and arithmetic would lose what is needed to apply them.
    for name, stored in list(data.data_vars.items()):
        if stored.ndim and stored.dtype.kind in "iuf" and Packing.is_pending(stored):
            values = Packing.of(stored).lazily(stored.variable, np.result_type(stored.dtype, np.float32))
            attrs = {key: each for key, each in stored.attrs.items() if not key.startswith("valid_")}
            values.attrs, values.encoding = attrs, stored.encoding
            data[name] = values
    names = read_record(data.attrs.pop(RECORD, None), path).get("names", {})
    return data.rename_vars({legal: name for legal, name in names.items() if legal in data})


def _group(path: Path, wanted: str) -> str | None:
    """Satellite products often keep their one grid in a group. If none is called `wanted`, that is part of a name."""
    if path.is_dir():
        return wanted if wanted and (path / wanted).is_dir() else None
    with netCDF4.Dataset(path) as file:
        groups: list[Any] = [file]
        for each in groups:
            groups.extend(each.groups.values())
        has_grid = {each.path.strip("/"): any(data.ndim > 1 for data in each.variables.values()) for each in groups}
    if wanted and wanted.strip("/") in has_grid:
        return wanted
    gridded = [name for name in has_grid if has_grid[name]]
    if len(gridded) > 1 and "" not in gridded:
        raise InputError(f"{path} has grids in the groups {listing(gridded)}. Pick one, as {path}:{gridded[0]}/.")
    return next(iter(gridded), "") or None


def _check_chunks(path: Path, group: str | None, data: xr.Dataset) -> None:
    """Zarr reads an absent chunk as the store's fill value, which among packed integers is a number like any other."""
    import zarr

    for name, variable in data.data_vars.items():
        missing = variable.encoding.get("_FillValue")
        is_packed = missing is not None or bool({"scale_factor", "add_offset"} & variable.encoding.keys())
        if not variable.ndim or not is_packed:
            continue
        stored = zarr.open_array(path / (group or "") / str(name), mode="r")
        fill: Any = stored.fill_value or 0
        if (
            stored.dtype.kind in "iuf"
            and fill != missing
            and not np.isnan(fill)
            and stored.nchunks_initialized < stored.nchunks
        ):
            raise InputError(
                f"{path} lacks some chunks of {name!r}, which would read as the stored number {fill} and not as "
                "missing. Copy it again. If they were left out for holding only that number, write it with "
                "write_empty_chunks=True."
            )


def write_netcdf(result: xr.Dataset, path: Path) -> None:
    result = _with_legal_names(_with_cf_metadata(result))
    every: list[Any] = [result, *result.variables.values()]
    for each in every:
        each.attrs = {str(key): _storable(value) for key, value in each.attrs.items() if value is not None}
    if path.suffix.lower() == ".zarr":
        _write_zarr(result, path)
    else:
        result.to_netcdf(path, engine="netcdf4")


def _write_zarr(result: xr.Dataset, path: Path) -> None:
    from zarr.core.sync import sync

    async def settle() -> None:
        await asyncio.gather(*(asyncio.all_tasks() - {asyncio.current_task()}), return_exceptions=True)

    even = {dim: max(sizes) for dim, sizes in result.unify_chunks().chunksizes.items()}
    try:
        (result.chunk(even) if even else result).to_zarr(path, consolidated=False)
    except OSError:
        # Zarr's other writes go on after one fails, and would bring the draft back once it is removed.
        sync(settle())
        raise


def _storable(value: Any) -> Any:
    if isinstance(value, dict | bool | np.bool_):
        return json.dumps(value, default=plain)
    return value if isinstance(value, str | int | float | list | tuple | np.ndarray | np.generic) else str(value)


def _with_legal_names(result: xr.Dataset) -> xr.Dataset:
    """`cases/100k` is stored as `cases_per_100k`, and the record keeps the name that it had."""
    legal: dict[str, str] = {}
    for name in result.data_vars:
        if not isinstance(name, str) or _ILLEGAL.search(name) or len(name.encode()) > _LONGEST_NAME:
            words = re.sub(r"[\W_]+", "_", str(name).replace("/", " per ").replace("%", " percent ")).strip("_")
            words = (
                (words if words[:1].isalpha() else f"value_{words}").encode()[:_LONGEST_NAME].decode(errors="ignore")
            )
            while words in result.variables or words in legal.values():
                words += "_"
            legal[name] = words  # type: ignore[index]
    for name, data in result.data_vars.items():
        data.attrs.setdefault("long_name", str(name))
        if (spread := data.attrs.get("ancillary_variables")) in legal:
            data.attrs["ancillary_variables"] = legal[spread]
        elif spread and not {*str(spread).split()} <= {*result.variables}:
            del data.attrs["ancillary_variables"]
    record = {"names": {stored: str(name) for name, stored in legal.items()}}
    return result.rename_vars(legal).assign_attrs({RECORD: record_text(record), "Conventions": "CF-1.11"})


def _with_cf_metadata(result: xr.Dataset) -> xr.Dataset:
    frame = finest(grid_variables(result, "The map", bands=None)).frame
    ends = [each.encoding.get("bounds", each.attrs.get("bounds")) for each in result.coords.values()]
    # CF wants the two ends of a cell last.
    bounds = {name: result[name].variable for name in ends if name in result.variables}
    result = result.transpose(..., *frame.dims).assign_coords(bounds).copy()
    if isinstance(frame.grid, StraightGrid):
        # GDAL places a grid only by coordinates that have their dimensions' names.
        result = result.swap_dims({dim: axis for dim, axis in zip(frame.dims, frame.axes, strict=True) if dim != axis})
    for name, variable in result.variables.items():
        # Inherited packing would round or wrap the new values.
        dated = ("units", "calendar") if variable.dtype.kind in "MO" else ()
        kept = {key: variable.encoding[key] for key in dated if key in variable.encoding}
        for key in ("bounds", "climatology"):
            if (ends := variable.attrs.pop(key, variable.encoding.get(key))) in result.variables:
                kept[key] = ends
        for key in ("grid_mapping", "coordinates", *(["_FillValue"] if name in result.coords else [])):
            variable.attrs.pop(key, None)
        variable.encoding = kept | ({"_FillValue": None} if name in result.coords else {})
        if name in result.dims and variable.dtype.kind == "M" and name == "time":
            variable.attrs.setdefault("standard_name", "time")
        if variable.attrs.get("standard_name") == "realization":
            variable.attrs.setdefault("units", "1")
    for name in bounds:
        # CF wants a time and its bounds in the same units, which xarray sees to only if it is given some.
        axis = next(each for each in result.coords.values() if each.encoding.get("bounds") == name)
        if axis.dtype.kind in "MO" and "units" not in axis.encoding:
            result[axis.name].encoding |= {"units": "seconds since 1970-01-01", "dtype": "float64"}
            result[name].encoding = {"dtype": "float64", "_FillValue": None}
    for name, described in zip(frame.axes, _axis_attributes(frame), strict=True):
        axis = result[name]
        axis.attrs = described | axis.attrs
        if not frame.grid.angular and str(axis.attrs.get("units")).startswith("rad"):
            axis.attrs["standard_name"] = described["standard_name"].replace("_coordinate", "_angular_coordinate")
        elif not frame.grid.angular and frame.grid.crs is not None and axis.attrs["units"] != "m":
            # GDAL would take it for a longitude, and move what lies beyond 180.
            axis.attrs.pop("axis", None)
    for name, coord in result.coords.items():
        if "standard_name" not in coord.attrs and not any(
            name in each.encoding.values() for each in result.coords.values()
        ):
            coord.attrs.setdefault("long_name", str(name))
    return result if frame.grid.crs is None else _with_mapping(result, frame, frame.grid.crs)


def _with_mapping(result: xr.Dataset, frame: Frame, crs: CRS) -> xr.Dataset:
    mapping, (y, x) = frame.mapping or "crs", (result[axis] for axis in frame.axes)
    attrs = crs.to_cf()
    if frame.unit != 1 and crs.is_projected:
        # GDAL takes the axes to be in the unit of the CRS, and CF takes the false origin to be in theirs.
        metres, described = frame.unit * crs.axis_info[0].unit_conversion_factor, crs.to_json_dict()
        projected = described.get("source_crs", described)
        projected.pop("id", None)
        for axis in projected["coordinate_system"]["axis"]:
            axis["unit"] = {"type": "LinearUnit", "name": f"{metres:.10g} m", "conversion_factor": metres}
        attrs |= {key: attrs[key] / frame.unit for key in ("false_easting", "false_northing") if key in attrs}
        attrs["crs_wkt"] = CRS.from_json_dict(described).to_wkt()
    elif frame.mapping:
        # GDAL trusts a stored transform over the coordinates, and it goes stale when a grid is cut or coarsened.
        given = {key: each for key, each in result[mapping].attrs.items() if key != "GeoTransform"}
        attrs |= given
    result.coords[mapping] = xr.Variable((), np.int32(0), attrs)
    if (
        crs.is_geographic
        and crs.is_derived
        and y.ndim == 1
        and all(each.ndim < 2 for each in result.coords.values() if {*each.dims} <= {*y.dims, *x.dims})
    ):
        # Many programs cannot turn a rotated pole back.
        east, north = reproject(*np.meshgrid(x * frame.unit, y * frame.unit), crs, WGS84)
        for name, values, units in (("latitude", north, "degrees_north"), ("longitude", east, "degrees_east")):
            if name not in result.variables:
                result.coords[name] = xr.Variable(
                    (*y.dims, *x.dims), values, {"standard_name": name, "units": units}, {"_FillValue": None}
                )
    for data in result.data_vars.values():
        if {*data.dims} >= {*y.dims, *x.dims}:
            data.encoding["grid_mapping"] = mapping
    return result


def _axis_attributes(frame: Frame) -> list[dict[str, str]]:
    crs, grid = frame.grid.crs, frame.grid
    if not grid.angular:
        metres = crs.axis_info[0].unit_conversion_factor if crs is not None else 1
        unit = "m" if metres == 1 else "ft" if metres == 0.3048 else f"{metres!r} metre"
        unit = "US_survey_foot" if np.isclose(metres, 1200 / 3937, rtol=1e-9, atol=0) else unit
        named = [(f"projection_{axis}_coordinate", unit) for axis in "yx"]
    elif crs is None or crs.is_derived:
        named = [("grid_latitude", "degrees"), ("grid_longitude", "degrees")]
    else:
        named = [("latitude", "degrees_north"), ("longitude", "degrees_east")]
    return [
        ({"axis": axis} if isinstance(grid, StraightGrid) else {})
        | ({"standard_name": name, "units": unit} if grid.angular or crs is not None else {})
        for axis, (name, unit) in zip("YX", named, strict=True)
    ]
