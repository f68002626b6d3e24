"""Rasters. They have only bands, so a record in a GeoTIFF's tags says which variable, and which step, each one is."""

from __future__ import annotations

import os
import shutil
import warnings
import zlib
from collections.abc import Hashable, Iterator
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, cast
from weakref import WeakSet

import numpy as np
import pandas as pd
import rasterio
import rioxarray
import xarray as xr
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from meanprocess.errors import InputError
from meanprocess.geo import Frame, Grid, OnDisk, Packing, StraightGrid, alpha_band, finest, grid_variables
from meanprocess.io._dates import steps_from_text
from meanprocess.io._files import RECORD, read_record, reading, record_text

_MOST_BANDS = 65_535
_SIDE_AT_ONCE = 2048
_DESCRIPTIVE_TAGS = ("units", "standard_name", "cell_methods", "flag_values", "flag_meanings")
_PACKING_TAGS = ("valid_range", "valid_min", "valid_max", "missing_value")


class _Raster:
    """A raster's stored numbers, through rioxarray. `masked` applies GDAL's mask, which covers nodata."""

    def __init__(self, name: str, file: Any, masked: bool) -> None:
        # One array cannot hold bands of several types, as a VRT may have.
        self._apart = len(set(file.dtypes)) > 1
        with warnings.catch_warnings(action="ignore"):  # That the bands' scales differ.
            opened = rioxarray.open_rasterio(name, masked=masked, cache=False, band_as_variable=self._apart)
        self.name, self.stored = name, cast(Any, opened)
        _OPEN.add(self)

    def read(self, bands: Any, window: tuple[Any, ...]) -> Any:
        _OPEN.add(self)
        with reading(Path(self.name)):
            if self._apart:
                return np.array([self.stored[f"band_{band}"].variable[window].values for band in bands])
            return self.stored.variable[(bands - 1, *window)].values

    def close(self) -> None:
        """It opens again when it is next read."""
        self.stored.close()


_OPEN: WeakSet[_Raster] = WeakSet()


def _close_all() -> None:
    for raster in list(_OPEN):
        raster.close()


# A forked child shares its parent's place in each open file, so its reading would move the parent's unnoticed.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_all)


def read_raster(path: Path, table: str | None = None) -> xr.Dataset:
    """`table` picks one of a GeoPackage's rasters."""
    # The whole path, because workers may have been started in another folder.
    name = str(path.resolve()) if table is None else f"GPKG:{path.resolve()}:{table}"
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning), rasterio.open(name) as file:
        if not file.count:
            raise InputError(f"{path} holds several rasters. Save the one that is wanted as a GeoTIFF.")
        if file.transform.is_identity:
            raise InputError(f"{path} does not say where it lies. Georeference it first.")
        if not _is_whole(file, path):
            raise InputError(f"{path} is cut short: part of its data lies past its end. Download or copy it again.")
        alpha, record = alpha_band(file), read_record(file.tags().get(RECORD), path)
        raster = _Raster(name, file, masked=bool(alpha) or MaskFlags.alpha not in file.mask_flag_enums[0])
        described = record.get("variables", {})
        n_bands = sum(prod(len(record["steps"][dim]) for dim in each["dims"]) for each in described.values())
        # Another program may have added or removed bands, and kept the tags.
        if n_bands == file.count:
            data = _recorded(raster, file, record)
        else:
            data = xr.Dataset(_bands(raster, file, table or path.stem, alpha))
        wanted = ["y", "x", "yc", "xc", *["spatial_ref"] * bool(file.crs)]
    coords = {key: raster.stored[key].variable for key in wanted if key in raster.stored.coords}
    data = data.assign_coords(coords)
    data.set_close(raster.close)
    return data


def _recorded(raster: _Raster, file: Any, record: dict[str, Any]) -> xr.Dataset:
    variables, first = {}, 1
    for name, each in record["variables"].items():
        shape = [len(record["steps"][dim]) for dim in each["dims"]]
        numbers = first + np.arange(prod(shape)).reshape(shape)
        variables[name] = _variable(raster, file, numbers, each["dims"], each["attrs"])
        first += numbers.size
    steps: dict[Hashable, Any] = {}
    for dim, texts in record["steps"].items():
        calendar, attrs = record.get("calendars", {}).get(dim), dict(record.get("step_attrs", {}).get(dim, {}))
        if ends := record.get("bounds", {}).get(dim):
            attrs["bounds"] = f"{dim}_bnds"
            steps[f"{dim}_bnds"] = ((dim, "bnds"), np.reshape(steps_from_text(ends, calendar), (-1, 2)))
        steps[dim] = (dim, steps_from_text(texts, calendar), attrs)
    return xr.Dataset(variables, steps, record["attrs"])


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


def _bands(raster: _Raster, file: Any, stem: str, alpha: int | None) -> dict[str, xr.Variable]:
    """A variable for each band, but for one that only says which pixels are transparent."""
    kinds, units, descriptions = file.colorinterp, file.units, file.descriptions
    bands = [band for band in file.indexes if band != alpha]
    names = [descriptions[band - 1] for band in bands]
    # GDAL calls any band of a GeoPackage's coverage "Height".
    if file.driver == "GPKG" or len(set(names) - {None, ""}) != len(names):
        names = [stem] if len(bands) == 1 else [f"{stem}_{band}" for band in bands]
    variables = {}
    for name, band in zip(names, bands, strict=True):
        attrs = {key: text for key, text in (file.tags() | file.tags(band)).items() if key in _DESCRIPTIVE_TAGS}
        attrs |= {"units": units[band - 1]} if units[band - 1] else {}
        attrs |= {"flag_values": []} if "flag_values" in attrs or kinds[band - 1] == ColorInterp.palette else {}
        variables[name] = _variable(raster, file, np.array(band), [], attrs, alpha)
    return variables


def _packing(file: Any, band: int) -> Packing:
    attrs = {key: text for key, text in (file.tags() | file.tags(band)).items() if key in _PACKING_TAGS}
    attrs |= {"scale_factor": file.scales[band - 1], "add_offset": file.offsets[band - 1]}
    attrs |= {} if file.nodatavals[band - 1] is None else {"_FillValue": file.nodatavals[band - 1]}
    stored = xr.DataArray(np.empty(0, file.dtypes[band - 1]), attrs=attrs)
    stored.encoding = {"dtype": stored.dtype, "rasterio_dtype": stored.dtype}
    return Packing.of(stored)


def _variable(
    raster: _Raster, file: Any, bands: Any, dims: list[str], attrs: dict[str, Any], alpha: int | None = None
) -> xr.Variable:
    packing = _packing(file, int(bands.flat[0]))
    scaled = (packing.scale, packing.offset) != (1, 0)
    dtype = np.result_type(file.dtypes[bands.flat[0] - 1], np.float64 if scaled else np.float32)
    values = OnDisk(partial(_read, raster, bands, packing, alpha), (*bands.shape, *file.shape), dtype)
    return values.variable((*dims, "y", "x"), attrs, {"grid_mapping": "spatial_ref"} if file.crs else {})


def _read(raster: _Raster, bands: Any, packing: Packing, alpha: int | None, key: tuple[Any, ...]) -> Any:
    bands, window = np.asarray(bands[key[:-2]]), key[-2:]
    values = packing(raster.read(bands.ravel(), window))
    if alpha:
        values = np.where(raster.read(np.array([alpha]), window) > 0, values, np.nan)
    return values.reshape((*bands.shape, *values.shape[1:]))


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
    for dim in record["steps"].keys() & result.coords.keys():
        axis = result[dim]
        if "time_zone" in axis.attrs:
            record.setdefault("step_attrs", {})[dim] = {"time_zone": axis.attrs["time_zone"]}
        if (ends := axis.encoding.get("bounds", axis.attrs.get("bounds"))) in result and axis.dtype.kind in "MO":
            record.setdefault("bounds", {})[dim] = list(map(str, pd.Index(result[ends].values.ravel())))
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
