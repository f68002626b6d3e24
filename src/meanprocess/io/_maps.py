"""Maps in any format."""

from __future__ import annotations

from math import prod
from pathlib import Path
from typing import Any

import xarray as xr

from meanprocess.errors import InputError, listing, unknown
from meanprocess.geo import finest, grid_variables, is_regions
from meanprocess.io._dates import with_storable_times
from meanprocess.io._files import GEOTIFF, POLYGONS, Output, Source, drafted, geopackage_tables, reading, require_dask
from meanprocess.io._geotiff import check_geotiff, read_raster, write_geotiff
from meanprocess.io._netcdf import read_netcdf, write_netcdf
from meanprocess.io._polygons import check_polygons, read_polygons, write_polygons

_GRID_OUTPUTS = (".nc", ".nc4", ".tif", ".tiff", ".zarr")
_POLYGON_OUTPUTS = (".gpkg", ".shp", ".geojson", ".parquet", ".geoparquet", ".fgb", ".csv")

_CHUNK_VALUES, _MOST_STEPS = 2**20, 512


def read_map(path: Path | str | Source, *, chunks: int | None = None) -> Any:
    """Open a grid or a layer of polygons or points, as the command line does.

    Packed numbers are unpacked, and whatever the file marks as missing is NaN. A result that `write_map` wrote comes
    back with its quantiles, draws and options, in any format.

    Parameters
    ----------
    path : str or Path
        NetCDF, Zarr, any raster that GDAL reads, GeoPackage, shapefile, GeoJSON, FlatGeobuf or GeoParquet.
        `FILE:NAME` picks a variable or a layer, and `FILE:GROUP/NAME` a variable in a group.
    chunks : int, optional
        Give a grid as Dask arrays, in squares of this side. Either way, its values stay on disk until they are used.

    Returns
    -------
    Dataset or GeoDataFrame
        Each band of a raster is a variable.
    """
    source = Source.of(path)
    if source.is_table:
        raise InputError(
            f"{source.path} is a plain table, but a map is needed here: NetCDF, GeoTIFF, Zarr or polygons."
        )
    if chunks is not None:
        require_dask("Work in chunks")
    group, _, name = (source.part or "").rpartition("/")
    with reading(source.path):
        if table := _raster_table(source):
            data, source, name = read_raster(source.path, table), source._replace(part=None), ""
        elif source.suffix in POLYGONS:
            return read_polygons(source)
        else:
            data = read_netcdf(source.path, group) if source.is_netcdf else read_raster(source.path)
    if name := source.part if source.part and source.part in data.data_vars else name:
        if name not in data.data_vars:
            raise unknown("variable", name, data.data_vars, str(source.path))
        data = data.drop_vars([other for other in data.data_vars if other != name and data[other].ndim > 1])
    if chunks is None:
        return data
    planes = {dim for variable in grid_variables(data, str(source.path)).values() for dim in variable.frame.dims}
    # A long record of a small map would otherwise be thousands of tiny tasks.
    pixels = prod(min(chunks, size) for dim, size in data.sizes.items() if dim in planes)
    steps = min(max(_CHUNK_VALUES // pixels, 1), _MOST_STEPS)
    return data.chunk(
        {dim: chunks if dim in planes else steps if size > _MOST_STEPS else 1 for dim, size in data.sizes.items()}
    )


def _raster_table(source: Source) -> str | None:
    """The raster that is meant, in a GeoPackage."""
    tables = geopackage_tables(source.path) if source.suffix == ".gpkg" else {}
    rasters = [name for name, kind in tables.items() if kind in ("tiles", "2d-gridded-coverage")]
    if source.part is not None or not rasters or "features" in tables.values():
        return source.part if source.part in rasters else None
    if len(rasters) > 1:
        raise InputError(f"{source.path} has these rasters: {listing(rasters)}. Pick one, as {source.path}:NAME.")
    return rasters[0]


def write_map(result: Any, path: Path | str) -> None:
    """Write a map in the format that the ending names. If that fails, an earlier file of that name stays whole.

    Parameters
    ----------
    result : Dataset, DataArray or GeoDataFrame
        A result, or any other map.
    path : str or Path
        For a grid: `.nc`, `.tif` or `.zarr`. For polygons or points: `.gpkg`, `.parquet`, `.geojson`, `.fgb`,
        `.shp`, or `.csv` without their geometry.
    """
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name="value" if result.name is None else result.name)
    if isinstance(result, xr.Dataset):
        result = with_storable_times(result)
    with drafted(map_output(path, result)) as draft:
        if is_regions(result):
            write_polygons(result, draft)
        elif draft.suffix.lower() in GEOTIFF:
            write_geotiff(result, draft)
        else:
            write_netcdf(result, draft)


def map_output(path: Path | str, like: Any, n_values: int = 0) -> Output:
    """For `staged`. Refuses a format that cannot hold `n_values` more numbers for each pixel or row of `like`."""
    path = Path(path).expanduser()
    if is_regions(like):
        if path.suffix.lower() in _POLYGON_OUTPUTS:
            check_polygons(like, path, n_values)
        return Output(path, _POLYGON_OUTPUTS)
    if not isinstance(like, xr.Dataset | xr.DataArray):
        raise InputError(
            f"Cannot write {path}: a {type(like).__name__} is not a map. Give a Dataset, a DataArray or a "
            "GeoDataFrame, or use write_table."
        )
    if path.suffix.lower() in GEOTIFF:
        check_geotiff(finest(grid_variables(like, "The map")).frame.grid, path, n_values)
    if path.suffix.lower() == ".zarr":
        require_dask("Zarr")
    return Output(path, _GRID_OUTPUTS)
