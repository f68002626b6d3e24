"""Layers of polygons or points. Most formats cannot hold an array in a row, so a record says how each was stored."""

from __future__ import annotations

import json
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from meanprocess.errors import InputError, listing, unknown, warn
from meanprocess.io._files import FEATHER, PARQUET, RECORD, Source, read_record, record_file, record_text
from meanprocess.io._table_writer import array_text, with_index, write_table

_SHAPEFILE_NAME, _SHAPEFILE_COLUMNS = 10, 255
_ARRAY_SUFFIXES = ("", "_std", "_draws", "_quantiles", "_weights", "_unsupported")
_LAYER_OPTIONS = {
    ".geojson": {"RFC7946": "YES", "COORDINATE_PRECISION": 13, "AUTODETECT_JSON_STRINGS": "YES"},
    # The index would put the rows in another order.
    ".fgb": {"SPATIAL_INDEX": "NO"},
}


def read_polygons(source: Source) -> Any:
    import geopandas
    import pyogrio

    path = source.path
    if source.suffix in (*PARQUET, *FEATHER):
        return gathered((geopandas.read_parquet if source.suffix in PARQUET else geopandas.read_feather)(path))
    if source.suffix == ".shp" and not _has_promised_length(path):
        raise InputError(
            f"{path} is cut short: its header promises more shapes than it has. Download or copy it again."
        )
    layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
    if source.part is None and len(layers) != 1:
        raise InputError(f"{path} has these layers: {listing(layers) or 'none'}. Pick one, as {path}:LAYER.")
    if source.part is not None and source.part not in layers:
        raise unknown("layer", source.part, layers, str(path))
    layer, beside = source.part or layers[0], record_file(path)
    text = (pyogrio.read_info(path, layer=layer)["layer_metadata"] or {}).get(RECORD)
    record = read_record(text or (beside.read_text(encoding="utf-8") if beside.exists() else None), path)
    table = geopandas.read_file(path, layer=layer)
    return _restored(table, record) if "arrays" in record else gathered(table)


def _has_promised_length(shapefile: Path) -> bool:
    """GDAL gives rows with no geometry past the end."""
    with shapefile.open("rb") as file:
        return 2 * int.from_bytes(file.read(28)[24:]) <= shapefile.stat().st_size


def _restored(table: Any, record: dict[str, Any]) -> Any:
    table = table.rename(columns=record["names"])
    for name, stored in record["arrays"].items():
        if stored and {*stored["columns"]} <= {*table.columns}:
            values = table[stored["columns"]].to_numpy(float).reshape(-1, *stored["shape"])
            table = table.drop(columns=stored["columns"]).assign(**{name: list(values)})
        elif name in table:
            table[name] = _arrays(table[name])
    if record.get("unplaced"):
        table = table.set_crs(None, allow_override=True)
    table.attrs = record["attrs"]
    return table


def gathered(table: Any) -> Any:
    """A result that another program read from its file, with its draws and quantiles as an array in each row again.

    Without the file's record this goes by the columns' names, and cannot tell what other dimensions are called.
    Arrays that are whole already stay as they are, and the table that is given is not changed.
    """
    attrs, table = dict(table.attrs), table.copy()
    names = [name for name in table.columns if isinstance(name, str)]
    for stem in [name for name in names if f"{name}_std" in names or name.endswith("_exceedance")]:
        for name in {stem + suffix for suffix in _ARRAY_SUFFIXES}.intersection(names):
            if any(_is_array(cell) for cell in table[name].dropna().head(1)):
                table[name] = _arrays(table[name])
        for dim in ("quantile", "draw"):
            pattern = re.compile(rf"{re.escape(stem)}_{dim}s_(\d[\d.e-]*)")
            steps = sorted((float(found[1]), name) for name in names if (found := pattern.fullmatch(name)))
            if steps and f"{stem}_{dim}s" not in names:
                labels, columns = map(list, zip(*steps, strict=True))
                table = table.drop(columns=columns).assign(**{f"{stem}_{dim}s": list(table[columns].to_numpy(float))})
                labels = labels if dim == "quantile" else list(map(int, labels))
                attrs["coordinates"] = attrs.get("coordinates", {}) | {dim: labels}
    table.attrs = attrs
    return table


def _is_array(cell: Any) -> bool:
    return isinstance(cell, list | np.ndarray) or (isinstance(cell, str) and cell.startswith("["))


def _arrays(column: pd.Series) -> pd.Series:
    def numbers(cell: Any) -> Any:
        # Parquet gives a matrix back as an array of arrays.
        if isinstance(cell, np.ndarray) and cell.dtype == object:
            return [numbers(each) for each in cell]
        return json.loads(cell) if isinstance(cell, str) else cell

    try:
        rows = [np.array(numbers(cell), float) if _is_array(cell) else None for cell in column]
    except ValueError as error:
        raise InputError(f"Column {column.name!r} holds damaged arrays ({error}). Write the result again.") from error
    blank = np.full(next((row.shape for row in rows if row is not None), ()), np.nan)
    return pd.Series([blank if row is None else row for row in rows], column.index, dtype=object)


def check_polygons(like: Any, path: Path, n_values: int) -> None:
    """With work still to do, try the format on one row, since each refuses other things."""
    if not n_values:
        return
    if path.suffix.lower() == ".shp":
        _check_width(len(like.columns) + n_values, path)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        try:
            write_polygons(like.head(1), Path(folder) / path.name)
        except (ValueError, TypeError, RuntimeError, OSError) as error:
            raise InputError(f"Cannot write {path} ({error}). Choose another format, such as .parquet.") from error


def _check_width(n_columns: int, path: Path) -> None:
    if n_columns > _SHAPEFILE_COLUMNS:
        raise InputError(
            f"Cannot write {path}: a shapefile holds {_SHAPEFILE_COLUMNS} columns, but there are {n_columns:,}. "
            "Write .gpkg."
        )


def write_polygons(result: Any, path: Path) -> None:
    suffix = path.suffix.lower()
    arrays = [
        name
        for name, column in result.items()
        if column.dtype == object and len(column) and all(_is_numeric_array(cell) for cell in column)
    ]
    if suffix in PARQUET:
        nested = {name: [row.tolist() for row in result[name]] for name in arrays if result[name].iloc[0].ndim > 1}
        table = result.assign(**nested).rename(columns=str)
        table.attrs = json.loads(record_text({"attrs": result.attrs}))["attrs"]
        table.to_parquet(path)
        return
    table, record = _flattened(with_index(result), arrays, path)
    if suffix == ".csv":
        write_table(table.drop(columns=table.geometry.name), path)
        return
    options: dict[str, Any] = {"index": False, "layer_options": _LAYER_OPTIONS.get(suffix)}
    if suffix == ".geojson" and (table.crs is None or table.crs.geodetic_crs is None):
        warn(f"{path.name} has no CRS, but other programs take all GeoJSON to be in degrees. Write .gpkg for them.")
        table, options["layer_options"], record["unplaced"] = table.set_crs(None, allow_override=True), None, True
    elif suffix == ".geojson":
        table = table.to_crs(4326)
    if suffix == ".gpkg":
        reserved = re.match(r"gpkg|sqlite_|rtree_|\W", path.stem, re.IGNORECASE)
        options |= {"layer": "layer_" * bool(reserved) + path.stem, "layer_metadata": {RECORD: record_text(record)}}
    else:
        record_file(path).write_text(record_text(record, indent=1), encoding="utf-8")
    with warnings.catch_warnings(action="ignore"):  # What a format loses is found by reading it back.
        table.to_file(path, **options)
        stored = _read_back(table, path)
    if suffix == ".shp" and (changed := [name for name in stored if _has_changed(table[name], stored[name])]):
        warn(
            f"A shapefile cannot hold all of {listing(record['names'].get(name, name) for name in changed)}: it keeps "
            "15 decimals, 24 digits and 254 bytes of text. Write .gpkg to keep them."
        )


def _is_numeric_array(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind in "iuf"


def _read_back(table: Any, path: Path) -> pd.DataFrame:
    """Some drivers say nothing when the disk fills up as they close the file."""
    import geopandas
    import pyogrio

    try:
        stored = geopandas.read_file(path)
        indexed = path.suffix.lower() != ".gpkg" or pyogrio.read_info(path)["capabilities"]["fast_spatial_filter"]
    except Exception as error:
        raise OSError("it does not read back") from error
    columns = table.drop(columns=table.geometry.name)
    lost = stored.geometry.isna().sum() > (table.geometry.isna() | table.geometry.is_empty).sum()
    if (
        len(stored) != len(table)
        or stored.shape[1] < table.shape[1]
        or lost
        or not indexed
        or (table.crs is not None and stored.crs is None)
    ):
        raise OSError("it does not read back as it was written")
    if path.suffix.lower() != ".shp":
        return stored
    # GDAL also changes some characters in a shapefile's names.
    return stored.drop(columns=stored.geometry.name).iloc[:, : columns.shape[1]].set_axis(columns.columns, axis=1)


def _has_changed(written: pd.Series, stored: pd.Series) -> bool:
    if written.dtype.kind != "f":
        return any(isinstance(cell, str) and len(cell.encode()) > 254 for cell in written)
    values = written.to_numpy(float, na_value=np.nan)
    known = np.isfinite(values)
    typical = np.median(np.abs(values[known & (values != 0)])) if values[known].any() else 0
    return not np.allclose(stored.to_numpy(float)[known], values[known], rtol=1e-6, atol=1e-6 * typical)


def _flattened(result: Any, arrays: list[Any], path: Path) -> tuple[Any, dict[str, Any]]:
    """A table that the format can hold, and its record.

    Quantiles get a column each, so that a GIS can map them. Other arrays are JSON text, or columns in a shapefile.
    """
    suffix, levels = path.suffix.lower(), result.attrs.get("coordinates", {}).get("quantile", ())
    record: dict[str, Any] = {"attrs": result.attrs, "arrays": {}, "names": {}}
    table = result.rename(columns=str)
    table.attrs = {}
    for name in table.select_dtypes("geometry").columns.drop(table.geometry.name):
        table[name] = table[name].to_wkt(rounding_precision=-1)
    for name in map(str, arrays):
        shapes = {row.shape for row in table[name]}
        quantiles = name.endswith("_quantiles") and shapes == {(len(levels),)}
        if quantiles or (suffix == ".shp" and len(shapes) == 1):
            values = np.stack(table[name].to_list()).reshape(len(table), -1)
            columns = [f"{name}_{step}" for step in (levels if quantiles else range(values.shape[1]))]
            parts = pd.DataFrame(values, table.index, columns)
            table = pd.concat([table.drop(columns=[name, *columns], errors="ignore"), parts], axis=1)
            record["arrays"][name] = {"columns": columns, "shape": shapes.pop()}
        else:
            table[name], record["arrays"][name] = list(map(array_text, table[name])), {}
    if suffix == ".shp":
        _check_width(len(table.columns), path)
    for number, name in enumerate(_unfit(table, suffix)):
        record["names"][_shortened(name, number) if suffix == ".shp" else f"{name}_{number}"] = name
    return table.rename(columns={name: stored for stored, name in record["names"].items()}), record


def _unfit(table: Any, suffix: str) -> list[str]:
    """The names that the format cannot hold. Of two that differ only in case, the later one, the estimate's, stays."""
    names = table.columns.drop(table.geometry.name)
    if suffix not in (".shp", ".gpkg") or names.empty:
        return []
    unfit = names.str.lower().duplicated(keep="last")
    if suffix == ".gpkg":
        return list(names[unfit | names.str.lower().isin(["fid", "geom"])])
    return list(
        names[unfit | [len(name.encode()) > _SHAPEFILE_NAME or ":" in name or name != name.strip() for name in names]]
    )


def _shortened(name: str, number: int) -> str:
    ending = f"{number}_std" if name.endswith("_std") else f"_{number}"
    return name.replace(":", "_").strip().encode()[: _SHAPEFILE_NAME - len(ending)].decode(errors="ignore") + ending
