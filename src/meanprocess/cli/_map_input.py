"""Open grids and polygons from files."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from meanprocess.errors import InputError, listing, unknown

NETCDF = (".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".he5")
GEOTIFF = (".tif", ".tiff")
POLYGONS = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".parquet", ".geoparquet", ".zip")
TABLES = (".csv", ".tsv", ".txt", ".gz", ".xlsx", ".xlsm", ".xls")
RECORD = "meanprocess"


class Source(NamedTuple):
    """A file, and a layer or variable in it."""

    path: Path
    part: str | None

    @classmethod
    def of(cls, text: str) -> Source:
        stem, _, part = text.rpartition(":")
        if not Path(text).exists() and stem and Path(stem).exists():
            return cls(Path(stem), part)
        if not Path(text).exists():
            raise InputError(f"There is no file {text}. Check its name and folder.")
        return cls(Path(text), None)

    @property
    def text(self) -> str:
        return str(self.path) if self.part is None else f"{self.path}:{self.part}"

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def is_table(self) -> bool:
        if self.suffix == ".parquet":
            import pyarrow.parquet

            return b"geo" not in (_attempt(self, pyarrow.parquet.read_schema, self.path).metadata or {})
        return self.suffix in TABLES


def require_dask(purpose: str) -> None:
    if not all(map(find_spec, ("dask", "distributed", "zarr"))):
        raise InputError(f"{purpose} needs the dask extra. In a clone of meanprocess, run: pip install '.[dask]'")


def open_map(
    source: Source, chunks: int | None = None, select: Mapping[str, Sequence[str]] | None = None, *, dated: bool = False
) -> Any:
    """A Dataset or a GeoDataFrame. With `chunks`, a grid is left on disk in squares of that side.

    A map with a single step serves for any that is selected, unless it is `dated`.
    """
    if source.is_table:
        raise InputError(
            f"{source.path} is a plain table, but a map is needed here: NetCDF, GeoTIFF, Zarr or polygons."
        )
    if source.suffix in POLYGONS:
        return _attempt(source, _polygons, source)
    if source.suffix == ".zarr":
        require_dask("Zarr")
    data = _attempt(source, _netcdf if source.suffix in (*NETCDF, ".zarr") else _raster, source.path)
    if source.part is not None:
        if source.part not in data.data_vars:
            raise unknown("variable", source.part, data.data_vars, str(source.path))
        data = data.drop_vars([name for name in data.data_vars if name != source.part and data[name].ndim > 1])
    for dim, steps in (select or {}).items():
        if dim in data.dims and (dated or data.sizes[dim] > 1):
            data = _selected(data, dim, steps, source)
    if chunks is None:
        return data
    planes = {dim for variable in data.data_vars.values() for dim in variable.dims[-2:]}
    return data.chunk({dim: chunks if dim in planes else 1 for dim in data.dims})


def _attempt(source: Source, read: Any, argument: Any) -> Any:
    try:
        return read(argument)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        raise InputError(
            f"Cannot read {source.path} ({error}). Check that it is whole, and that its ending fits."
        ) from error


def _selected(data: Any, dim: str, wanted: Sequence[str], source: Source) -> Any:
    steps, kind = data.indexes.get(dim, range(data.sizes[dim])), data[dim].dtype.kind

    def matches(step: Any, text: str) -> bool:
        if kind in "MO":
            return bool(re.match(rf"{re.escape(text)}\b", str(step)))
        return text in (str(step), f"{step:g}" if kind == "f" else None)

    found = {text: [i for i, step in enumerate(steps) if matches(step, text)] for text in wanted}
    if absent := [text for text, places in found.items() if not places]:
        raise InputError(f"{source.path} has no {dim} {absent[0]}. Its steps run from {steps[0]} to {steps[-1]}.")
    return data.isel({dim: sorted({i for places in found.values() for i in places})})


def _netcdf(path: Path) -> Any:
    import xarray as xr

    options: dict[str, Any] = {
        "engine": "zarr" if path.is_dir() else "netcdf4",
        "decode_coords": "all",
        "decode_timedelta": False,
    }
    options |= {"consolidated": False} if path.is_dir() else {}
    try:
        return xr.open_dataset(path, **options)
    except ValueError:
        # "months since" has no exact dates, but can carry through as numbers.
        return xr.open_dataset(path, decode_times=False, **options)


def _raster(path: Path) -> Any:
    import rasterio
    import rioxarray
    import xarray as xr

    with rasterio.open(path) as file:
        names, units, tags = list(file.descriptions), file.units, file.tags()
        scales, offsets, has_classes = file.scales, file.offsets, file.colorinterp[0].name == "palette"
        if file.transform.is_identity:
            raise InputError(f"{path} does not say where it lies. Georeference it first.")
    bands: Any = rioxarray.open_rasterio(path, masked=True)
    if isinstance(bands, list | xr.Dataset):
        raise InputError(f"{path} holds several rasters. If it is NetCDF, end its name in .nc.")
    if len(set(names) - {None, ""}) != len(names):
        names = [path.stem] if len(names) == 1 else [f"{path.stem}_{number}" for number in range(1, len(names) + 1)]
    shared = {key: bands.attrs[key] for key in ("units", "standard_name") if isinstance(bands.attrs.get(key), str)}
    variables = {}
    for index, name in enumerate(names):
        band = bands.isel({bands.dims[0]: index}, drop=True)
        band.attrs = shared | {"scale_factor": scales[index], "add_offset": offsets[index]}
        band.attrs |= ({"units": units[index]} if units[index] else {}) | ({"flag_values": []} if has_classes else {})
        variables[name] = band
    from meanprocess.cli._bands import stacked

    return stacked(xr.Dataset(variables), json.loads(tags[RECORD])) if RECORD in tags else xr.Dataset(variables)


def _polygons(source: Source) -> Any:
    import geopandas
    import pyogrio

    from meanprocess.cli._array_columns import gathered

    path = source.path
    if source.suffix in (".parquet", ".geoparquet"):
        return gathered(geopandas.read_parquet(path), None)
    layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
    if source.part is None and len(layers) != 1:
        raise InputError(f"{path} has these layers: {listing(layers) or 'none'}. Pick one, as {path}:LAYER.")
    if source.part is not None and source.part not in layers:
        raise unknown("layer", source.part, layers, str(path))
    layer, sidecar = source.part or layers[0], path.with_name(f"{path.name}.json")
    record = (pyogrio.read_info(path, layer=layer)["layer_metadata"] or {}).get(RECORD)
    record = record or (sidecar.read_text(encoding="utf-8") if sidecar.exists() else None)
    return gathered(geopandas.read_file(path, layer=layer), json.loads(record) if record else None)
