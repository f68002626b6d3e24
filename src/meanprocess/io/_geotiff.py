"""Rasters. They have only bands, so a record in a GeoTIFF's tags says which variable, and which step, each one is."""

from __future__ import annotations

import shutil
import threading
import warnings
import zlib
from collections.abc import Hashable, Iterator
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import cftime
import numpy as np
import pandas as pd
import rasterio
import xarray as xr
from pyproj import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window
from xarray.backends import CachingFileManager

from meanprocess.errors import InputError
from meanprocess.geo import Frame, Grid, Packing, StraightGrid, alpha_band, finest, grid_variables
from meanprocess.io._files import RECORD, read_record, reading, record_text
from meanprocess.io._netcdf import OnDisk

_MOST_BANDS = 65_535
_SIDE_AT_ONCE = 2048
# An open GDAL dataset must not be used by two threads at once.
_ONE_READER = threading.Lock()
_DESCRIPTIVE_TAGS = ("units", "standard_name", "cell_methods", "flag_values", "flag_meanings")
_PACKING_TAGS = ("valid_range", "valid_min", "valid_max", "missing_value")


def read_raster(path: Path) -> xr.Dataset:
    # The whole path, because workers may have been started in another folder.
    opened = CachingFileManager(rasterio.open, path.resolve(), mode="r")
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        file = opened.acquire()
    if not file.count:
        raise InputError(f"{path} holds several rasters. Save the one that is wanted as a GeoTIFF.")
    if file.transform.is_identity:
        raise InputError(f"{path} does not say where it lies. Georeference it first.")
    if not _is_whole(file, path):
        raise InputError(f"{path} is cut short: part of its data lies past its end. Download or copy it again.")
    record = read_record(file.tags().get(RECORD), path)
    shapes = [[len(record["steps"][dim]) for dim in each["dims"]] for each in record.get("variables", {}).values()]
    # Another program may have added or removed bands, and kept the tags.
    if sum(prod(shape) for shape in shapes) != file.count:
        data = xr.Dataset(_bands(opened, path), _coordinates(file))
    else:
        variables, first = {}, 1
        for (name, each), shape in zip(record["variables"].items(), shapes, strict=True):
            numbers = first + np.arange(prod(shape)).reshape(shape)
            variables[name] = _variable(opened, numbers, each["dims"], each["attrs"], True)
            first += numbers.size
        steps = {dim: _steps(each, record.get("calendars", {}).get(dim)) for dim, each in record["steps"].items()}
        data = xr.Dataset(variables, _coordinates(file) | steps, record["attrs"])
    data.set_close(opened.close)
    return data


def _is_whole(file: Any, path: Path) -> bool:
    size = path.stat().st_size
    if file.driver in ("ENVI", "EHdr"):
        return bool(size >= file.count * file.height * file.width * np.dtype(file.dtypes[0]).itemsize)
    if file.driver != "GTiff":
        return True
    rows, columns = (range(-(-side // block)) for side, block in zip(file.shape, file.block_shapes[0], strict=True))
    bands = file.indexes if file.profile.get("interleave") == "band" else [1]
    return all(
        sum(int(file.get_tag_item(f"BLOCK_{item}_{x}_{y}", "TIFF", band) or 0) for item in ("OFFSET", "SIZE")) <= size
        for band, y, x in product(bands, rows, columns)
    )


def _bands(opened: Any, path: Path) -> dict[str, xr.Variable]:
    """A variable for each band, but for one that only says which pixels are transparent."""
    file = opened.acquire()
    kinds, units, descriptions, alpha = file.colorinterp, file.units, file.descriptions, alpha_band(file)
    bands = [band for band in file.indexes if band != alpha]
    names = [descriptions[band - 1] for band in bands]
    if len(set(names) - {None, ""}) != len(names):
        names = [path.stem] if len(bands) == 1 else [f"{path.stem}_{band}" for band in bands]
    mask, variables = alpha or MaskFlags.alpha not in file.mask_flag_enums[0], {}
    for name, band in zip(names, bands, strict=True):
        attrs = {key: text for key, text in (file.tags() | file.tags(band)).items() if key in _DESCRIPTIVE_TAGS}
        attrs |= {"units": units[band - 1]} if units[band - 1] else {}
        attrs |= {"flag_values": []} if "flag_values" in attrs or kinds[band - 1] == ColorInterp.palette else {}
        variables[name] = _variable(opened, np.array(band), [], attrs, mask)
    return variables


def _packing(file: Any, band: int) -> Packing:
    attrs = {key: text for key, text in (file.tags() | file.tags(band)).items() if key in _PACKING_TAGS}
    attrs |= {"scale_factor": file.scales[band - 1], "add_offset": file.offsets[band - 1]}
    stored = xr.DataArray(np.empty(0, file.dtypes[band - 1]), attrs=attrs)
    stored.encoding = {"dtype": stored.dtype, "rasterio_dtype": stored.dtype}
    return Packing.of(stored)


def _variable(opened: Any, bands: Any, dims: list[str], attrs: dict[str, Any], mask: bool | int) -> xr.Variable:
    """`mask` is the number of the alpha band, or else whether to use GDAL's own mask."""
    file = opened.acquire()
    packing = _packing(file, int(bands.flat[0]))
    scaled = (packing.scale, packing.offset) != (1, 0)
    dtype = np.result_type(file.dtypes[bands.flat[0] - 1], np.float64 if scaled else np.float32)
    values = OnDisk(partial(_read, opened, bands, packing, mask), (*bands.shape, *file.shape), dtype)
    return values.variable((*dims, "y", "x"), attrs, {"grid_mapping": "spatial_ref"} if file.crs else {})


def _read(opened: Any, bands: Any, packing: Packing, mask: bool | int, key: tuple[Any, ...]) -> Any:
    bands = bands[key[:-2]]
    with _ONE_READER, opened.acquire_context() as file, reading(file.name):
        rows, columns = (np.arange(side)[at] for side, at in zip(file.shape, key[-2:], strict=True))
        if not (bands.size and rows.size and columns.size):
            return np.empty((*bands.shape, *rows.shape, *columns.shape))
        window = Window.from_slices(*((int(each.min()), int(each.max()) + 1) for each in (rows, columns)))
        pick = (..., *(slice(None, None, at.step) if isinstance(at, slice) else 0 for at in key[-2:]))
        stored = file.read(bands.ravel().tolist(), window=window, masked=bool(mask))[pick]
        hidden = np.ma.getmaskarray(stored)
        if not isinstance(mask, bool):
            hidden = hidden | (file.read(mask, window=window)[pick] == 0)
    return np.where(hidden, np.nan, packing(np.ma.getdata(stored))).reshape((*bands.shape, *stored.shape[1:]))


def _coordinates(file: Any) -> dict[Hashable, Any]:
    transform, (rows, columns) = file.transform, (np.arange(side) + 0.5 for side in file.shape)
    if transform.b or transform.d:
        x, y = transform * np.meshgrid(columns, rows)
        coords: dict[Hashable, Any] = {"yc": (("y", "x"), y), "xc": (("y", "x"), x)}
    else:
        coords = {"y": transform.f + transform.e * rows, "x": transform.c + transform.a * columns}
    if file.crs:
        attrs = CRS(file.crs).to_cf() | {"GeoTransform": " ".join(map(str, transform.to_gdal()))}
        coords["spatial_ref"] = xr.Variable((), 0, attrs | {"spatial_ref": attrs["crs_wkt"]})
    return coords


def _steps(steps: list[Any], calendar: str | None) -> Any:
    """Dates were stored as text."""
    texts = pd.Series(steps, dtype=str)
    if calendar:
        fields = texts.str.extract(r"(-?\d+)-(\d+)-(\d+) (\d+):(\d+):(\d+)").astype(int).to_numpy()
        dated: Any = cftime.datetime
        return [dated(*each, calendar=calendar) for each in fields]
    dates = pd.to_datetime(texts.where(texts.str.contains(":")), format="ISO8601", errors="coerce")
    return dates.to_numpy() if dates.notna().all() else steps


def check_geotiff(grid: Grid, path: Path, n_bands: int) -> None:
    _transform(grid, path)
    if n_bands > _MOST_BANDS:
        raise InputError(
            f"Cannot write {path}: a GeoTIFF holds {_MOST_BANDS:,} bands, but there are {n_bands:,}. Write .nc."
        )


def _transform(grid: Grid, path: Path) -> Any:
    """From the columns and rows of the north-up image to the CRS."""
    height, width = grid.shape
    rows, columns = np.meshgrid(*(np.linspace(0, size - 1, min(size, 500)).round() for size in grid.shape))
    x, y = (each[rows.astype(int), columns.astype(int)].ravel() for each in grid.centres(grid.whole))
    design = np.column_stack([columns.ravel() + 0.5, height - rows.ravel() - 0.5, np.ones(x.size)])
    (a, d), (b, e), (c, f) = terms = np.linalg.lstsq(design, np.column_stack([x, y]))[0]
    misfit = np.abs(design @ terms - np.column_stack([x, y])).max()
    if min(height, width) < 2 or misfit > 0.02 * np.abs(terms[:2]).max(axis=1).min():
        raise InputError(f"Cannot write {path}: a GeoTIFF needs an evenly spaced grid, and this is not. Write .nc.")
    if isinstance(grid, StraightGrid):
        a, e = (grid.x[-1] - grid.x[0]) / (width - 1), (grid.y[0] - grid.y[-1]) / (height - 1)
        b, d, c, f = 0, 0, grid.x[0] - a / 2, grid.y[-1] - e / 2
        # GIS programs do not look for the western hemisphere beyond 180°.
        c -= 360 * (grid.angular and grid.x[0] >= 180)
    return rasterio.Affine(a, b, c, d, e, f)


def write_geotiff(result: xr.Dataset, path: Path) -> None:
    found = grid_variables(result, "The map", bands=None)
    frame = finest(found).frame
    if unfit := [name for name, each in found.items() if each.frame.dims != frame.dims]:
        raise InputError(f"Cannot write {path}: {unfit[0]!r} is on another grid than the rest. Write .nc.")
    variables = {name: each.data for name, each in found.items()}
    names, record = _band_names(variables, frame)
    check_geotiff(frame.grid, path, len(names))
    if all(data.chunks is None for data in variables.values()):
        _write_bands(list(variables.values()), names, record | {"attrs": result.attrs}, frame, path)
        return
    # One pass through a store, so that nothing is predicted twice and the map is never all in memory.
    store = path.with_name("staging.zarr")
    bare = xr.Dataset({str(number): (data.dims, data.data) for number, data in enumerate(variables.values())})
    bare.chunk({dim: max(sizes) for dim, sizes in bare.unify_chunks().chunksizes.items()}).to_zarr(
        store, consolidated=False
    )
    with xr.open_dataset(store, engine="zarr", consolidated=False) as stored:
        arrays = [stored[str(number)].assign_attrs(data.attrs) for number, data in enumerate(variables.values())]
        _write_bands(arrays, names, record | {"attrs": result.attrs}, frame, path)
    shutil.rmtree(store)


def _band_names(variables: dict[str, xr.DataArray], frame: Frame) -> tuple[list[str], dict[str, Any]]:
    """And the record."""
    names: list[str] = []
    record: dict[str, Any] = {"variables": {}, "steps": {}, "calendars": {}}
    for name, data in variables.items():
        dims = [str(dim) for dim in data.dims if dim not in frame.dims]
        attrs = {key: text for key, text in data.attrs.items() if isinstance(text, str) and key not in _PACKING_TAGS}
        record["variables"][name] = {"dims": dims, "attrs": attrs}
        for dim in dims:
            index = data[dim].to_index()
            record["steps"][dim] = index.tolist() if index.dtype.kind in "iuf" else list(map(str, index))
            record["calendars"] |= {dim: index.calendar} if isinstance(index, xr.CFTimeIndex) else {}
        labels = [[f"{dim}={step}" for step in record["steps"][dim]] for dim in dims if data.sizes[dim] > 1]
        names += [" ".join([name, *each]) for each in product(*labels)]
    return names, record


def _write_bands(
    arrays: list[xr.DataArray], names: list[str], record: dict[str, Any], frame: Frame, path: Path
) -> None:
    (height, width), crs = frame.grid.shape, frame.grid.crs
    layout = {"tiled": True, "compress": "deflate", "predictor": 3, "interleave": "band", "bigtiff": "if_safer"}
    layout |= {key: min(256, -(-side // 16) * 16) for key, side in (("blockysize", height), ("blockxsize", width))}
    place = {"crs": crs and crs.to_wkt(), "transform": _transform(frame.grid, path)}
    written = []
    with rasterio.open(
        path, "w", "GTiff", width, height, len(names), dtype="float64", nodata=np.nan, **place, **layout
    ) as file:
        tags = {key: text for key, text in record["attrs"].items() if isinstance(text, str | int | float)}
        file.update_tags(
            **{key: tags[key] for key in tags if key not in ("bidx", "ns")} | {RECORD: record_text(record)}
        )
        file.descriptions = names
        file.units = [str(data.attrs.get("units", "")) for data in arrays for _ in range(data.size // frame.grid.size)]
        for bands, window, values in _pieces(arrays, frame):
            file.write(values, bands, window=window)
            written.append((bands, window, zlib.crc32(values.data)))
    # GDAL reports some failures only on closing, and some not at all.
    with rasterio.open(path) as file:
        if RECORD not in file.tags() or any(
            zlib.crc32(file.read(bands, window=window)) != checksum for bands, window, checksum in written
        ):
            raise OSError("it does not read back as it was written")


def _pieces(arrays: list[xr.DataArray], frame: Frame) -> Iterator[tuple[list[int], Any, Any]]:
    """Bands' numbers, a window, and their values in it, a bounded number at a time."""
    spans = [
        [slice(at, min(at + _SIDE_AT_ONCE, side)) for at in range(0, side, _SIDE_AT_ONCE)] for side in frame.grid.shape
    ]
    at_once, first = max(1, _SIDE_AT_ONCE**2 // frame.grid.size), 1
    for data in arrays:
        packing, north_up = Packing.of(data), frame.arrange(data).variable[..., ::-1, :]
        steps = list(np.ndindex(north_up.shape[:-2]))
        for start, window in product(range(0, len(steps), at_once), product(*spans)):
            values = packing(np.stack([north_up[step + window].to_numpy() for step in steps[start : start + at_once]]))
            bands = list(range(first + start, first + start + len(values)))
            yield bands, Window.from_slices(*window), np.ascontiguousarray(values)
        first += len(steps)
