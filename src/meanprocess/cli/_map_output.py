"""Write a result as a grid or as polygons."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import xarray as xr
from rasterio.windows import Window

from meanprocess.cli._array_columns import spread
from meanprocess.cli._bands import flattened
from meanprocess.cli._map_input import GEOTIFF, RECORD, require_dask
from meanprocess.errors import InputError
from meanprocess.geo import Frame, StraightGrid, finest, grid_variables, is_regions
from meanprocess.maps._survey import blocks

_GRIDS, _POLYGONS = (
    (".nc", ".nc4", ".tif", ".tiff", ".zarr"),
    (".gpkg", ".shp", ".geojson", ".parquet", ".geoparquet", ".fgb", ".csv"),
)
_MOST_BANDS = 65_535


def suffixes_for(like: Any, path: Path) -> tuple[str, ...]:
    """The formats that can hold a result on this map. Refuses at once a GeoTIFF of a grid that none can describe."""
    if is_regions(like):
        return _POLYGONS
    if path.suffix.lower() in GEOTIFF:
        _transform(_frame(like), path)
    if path.suffix.lower() == ".zarr":
        require_dask("Zarr")
    return _GRIDS


def write_map(result: Any, path: Path) -> None:
    if is_regions(result):
        _write_polygons(result, path)
    elif path.suffix.lower() in GEOTIFF:
        _write_geotiff(result, path)
    elif path.suffix.lower() == ".zarr":
        _with_cf_metadata(result).to_zarr(path, consolidated=False)
    else:
        _with_cf_metadata(result).to_netcdf(path, engine="netcdf4")


def _frame(data: xr.Dataset) -> Frame:
    return finest(grid_variables(data, "fine")).frame


def _with_cf_metadata(result: xr.Dataset) -> xr.Dataset:
    frame, result = _frame(result), result.copy()
    crs, grid = frame.grid.crs, frame.grid
    result = result.transpose(..., *frame.dims)
    for name, coord in result.coords.items():
        kept = {
            key: coord.encoding[key] for key in ("units", "calendar", "bounds", "climatology") if key in coord.encoding
        }
        result[name].encoding = kept | {"_FillValue": None}
    if not isinstance(grid, StraightGrid):
        return result
    names, units = (("projection_y_coordinate", "projection_x_coordinate"), ("m", "m"))
    if grid.angular:
        rotated = crs is None or crs.is_derived
        names = ("grid_latitude", "grid_longitude") if rotated else ("latitude", "longitude")
        units = ("degrees", "degrees") if rotated else ("degrees_north", "degrees_east")
    for dim, axis, name, unit in zip(frame.dims, "YX", names, units, strict=True):
        known = grid.angular or (crs is not None and crs.axis_info[0].unit_conversion_factor == 1)
        result[dim].attrs = (
            {"standard_name": name, "axis": axis} | ({"units": unit} if known else {}) | result[dim].attrs
        )
    if crs is not None:
        mapping = frame.mapping or "crs"
        # GDAL trusts a stored transform over the coordinates, and it goes stale when a grid is cut or coarsened.
        stored = result[mapping].attrs if frame.mapping else crs.to_cf()
        result.coords[mapping] = xr.Variable(
            (), np.int32(0), {key: each for key, each in stored.items() if key != "GeoTransform"}
        )
        for data in result.data_vars.values():
            data.encoding["grid_mapping"] = mapping
    return result


def _transform(frame: Frame, path: Path) -> Any:
    """From the columns and rows of the north-up image to the CRS."""
    grid = frame.grid
    height, width = grid.shape
    rows, columns = np.meshgrid(*(np.linspace(0, size - 1, 12).round() for size in grid.shape))
    x, y = (each[rows.astype(int), columns.astype(int)].ravel() for each in grid.centres(grid.whole))
    design = np.column_stack([columns.ravel() + 0.5, height - rows.ravel() - 0.5, np.ones(x.size)])
    (a, d), (b, e), (c, f) = terms = np.linalg.lstsq(design, np.column_stack([x, y]))[0]
    if (
        min(height, width) < 2
        or np.abs(design @ terms - np.column_stack([x, y])).max() > 0.02 * np.abs(terms[:2]).max(axis=1).min()
    ):
        raise InputError(
            f"Cannot write {path.name}: a GeoTIFF needs an evenly spaced grid, and fine's is not. Write .nc."
        )
    if isinstance(grid, StraightGrid):
        a, e = (grid.x[-1] - grid.x[0]) / (width - 1), (grid.y[0] - grid.y[-1]) / (height - 1)
        b, d, c, f = 0, 0, grid.x[0] - a / 2, grid.y[-1] - e / 2
        # GIS programs do not look for the western hemisphere beyond 180°.
        c -= 360 * (grid.angular and grid.x[0] >= 180)
    return rasterio.Affine(a, b, c, d, e, f)


def _write_geotiff(result: xr.Dataset, path: Path) -> None:
    frame = _frame(result)
    if result.chunks:
        # One pass through a store, so that no sheet is predicted twice and the map is never all in memory.
        store = path.with_name("staging.zarr")
        result.drop_encoding().to_zarr(store, consolidated=False)
        with xr.open_dataset(store, engine="zarr", consolidated=False) as stored:
            _write_bands(
                result.copy(data={name: stored[name].variable._data for name in result.data_vars}), frame, path
            )
        shutil.rmtree(store)
    else:
        _write_bands(result, frame, path)


def _write_bands(result: xr.Dataset, frame: Frame, path: Path) -> None:
    bands, record = flattened(result, frame.dims)
    if len(bands) > _MOST_BANDS:
        raise InputError(f"A GeoTIFF holds {_MOST_BANDS:,} bands, but there are {len(bands):,}. Write .nc.")
    (height, width), crs = frame.grid.shape, frame.grid.crs
    layout = {"tiled": True, "compress": "deflate", "predictor": 3, "interleave": "band", "bigtiff": "if_safer"}
    with rasterio.open(
        path,
        "w",
        "GTiff",
        width,
        height,
        len(bands),
        crs and crs.to_wkt(),
        _transform(frame, path),
        "float64",
        np.nan,
        **layout,
    ) as file:
        file.update_tags(**result.attrs, **{RECORD: json.dumps(record)})
        for number, (name, band) in enumerate(bands.items(), 1):
            file.set_band_description(number, name)
            file.set_band_unit(number, band.attrs.get("units", ""))
            north_up = frame.arrange(band)[::-1]
            for window in (window for row in blocks((height, width), 2048) for window in row):
                file.write(north_up[window].to_numpy(), number, window=Window.from_slices(*window))


def _write_polygons(result: Any, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".geoparquet"):
        nested = [name for name, dims in result.attrs.get("dimensions", {}).items() if len(dims) > 1]
        result.assign(**{name: [row.tolist() for row in result[name]] for name in nested}).to_parquet(path)
        return
    table, record = spread(result, suffix)
    if suffix == ".csv":
        from meanprocess.cli._tables import write_table

        write_table(table.drop(columns=table.geometry.name), path)
    elif suffix == ".gpkg":
        table.to_file(path, layer_metadata={RECORD: json.dumps(record)})
    else:
        table.to_file(path)
        path.with_name(f"{path.name}.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
