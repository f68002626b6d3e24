"""Stations' readings, from the forms that people keep them in to one table with a row for each reading."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from meanprocess.errors import InputError, listing, unknown, warn
from meanprocess.geo import WGS84, Packing, is_mapping, is_regions, point_axes, time_coordinate, with_coordinates
from meanprocess.io._cells import as_labels, as_values, folded, without_totals
from meanprocess.io._dates import are_local_midnights, as_times
from meanprocess.io._files import Source
from meanprocess.io._maps import read_map
from meanprocess.io._table_reader import load_cells

# Each column's own name, and the others that it goes by, in order of preference.
_SYNONYMS = {
    "lon": ("lon", "longitude", "long", "lng", "station_lon", "station_longitude", "lon_dd"),
    "lat": ("lat", "latitude", "station_lat", "station_latitude", "lat_dd"),
    "x": ("x", "easting"),
    "y": ("y", "northing"),
    "time": ("time", "datetime", "date_time", "timestamp", "valid_time", "date"),
}
_IDENTIFIER = r"(station|stn|site|gauge|gage)?[ _]?(id|code|no|number|name)?"
_STEP = r"_\d+|t|day|month|fecha|datum|data"
_CLOCK_TIME = r"\d\d?:\d\d(:\d\d)?"


def read_stations(
    path: Path | str | Source,
    *,
    places: Any = None,
    value: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """`station_table` of a table, a layer of points or a CF station file. `places` is a table or a file."""
    source = Source.of(path)
    if isinstance(places, str | Path | Source):
        places = _read(Source.of(places), None, encoding)
    return station_table(_read(source, value, encoding), places=places, value=value, role=str(source.path))


def station_table(
    given: Any, *, places: Any = None, value: str | None = None, role: str = "stations", calendar: str | None = None
) -> pd.DataFrame:
    """A row for each reading, with `lon` and `lat`, `x` and `y` or points; `time` if there is one; and other columns.

    A table that has a row for each reading keeps its rows and its index. The gaps in any other form are left out.
    `attrs["units"]` maps columns to their units, where those are known. From arrays, `attrs["described"]` has each
    variable's own attributes, `attrs["dimensions"]` any dimensions besides the stations' and time, and the columns
    `time_start` and `time_end` any bounds.

    Parameters
    ----------
    given : DataFrame, GeoDataFrame, DataArray or Dataset
        A table may also have a column for each station, or for each date.
    places : DataFrame or GeoDataFrame, optional
        A row for each station, with its name and where it is, if `given` has only its name.
    value : str, optional
        The column or variable to check for, or the name to give to readings that have none.
    calendar : str, optional
        That of dates which are given as text, if it is a model's, such as "360_day".
    """
    if isinstance(given, xr.DataArray | xr.Dataset):
        table = _from_arrays(given, value, role)
    elif isinstance(given, pd.DataFrame):
        table = _with_usual_names(given, value, role, calendar=calendar)
        if places is not None:
            table = _joined(table, _with_usual_names(places, None, "places", dated=False), value or "value", role)
        table = table if "time" in table or value in table else _dates_as_rows(table, value or "value", role)
        table.attrs = dict(given.attrs)
    else:
        raise InputError(f"{role} is a {type(given).__name__}. Give a DataFrame, a GeoDataFrame or a DataArray.")
    if value is not None and value not in table:
        raise unknown("column", value, table.columns, role)
    if is_regions(table):
        return _single_points(table, role)
    place = ("lon", "lat") if {"lon", "lat"} <= {*table.columns} else ("x", "y")
    texts = [name for name in (*place, value) if name and name in table and table[name].dtype.kind not in "biuf"]
    numbers = {name: _numbers(table[name], f"Column {name!r} of {role}") for name in texts}
    return table.assign(**numbers) if numbers else table


def _read(source: Source, value: str | None, encoding: str) -> Any:
    if not source.is_table:
        return read_map(source)
    wanted = [name for names in _SYNONYMS.values() for name in names] + ([value] if value else [])
    loaded = load_cells(source.path, source.part, encoding, wanted)
    if loaded is None or loaded.cells.empty:
        raise InputError(f"{source.path} has no rows of data. Check that it is the right file.")
    columns, needed = {}, set(map(_key, wanted)) - {"time"}
    for position, (name, cells) in enumerate(loaded.cells.items(), 1):
        where = f"Column {name!r} of {source.path}"
        if name and name in columns:
            raise InputError(f"{source.path} has two columns named {name!r}. Rename or remove one.")
        name = name or f"_{position}"
        if re.fullmatch(_IDENTIFIER, folded(name)) and name != value:
            columns[name] = as_labels(cells)
            continue
        if _key(name) in _SYNONYMS["time"] and are_local_midnights(cells):
            columns[name] = cells
            continue
        try:
            columns[name] = as_values(cells, where, loaded.unit, loaded.separator)
        except InputError:
            # A column of remarks need not be tidy.
            if _key(name) in needed:
                raise
            columns[name] = as_labels(cells)
    last = f"{loaded.unit.capitalize()} {loaded.cells.index.max()} of {source.path}"
    return without_totals(pd.DataFrame(columns), loaded.cells, last).reset_index(drop=True)


def _key(name: Hashable) -> str:
    """A column's name without letter case, or a unit in brackets."""
    return re.sub(r"\s*[(\[].*[)\]]$", "", folded(str(name))).replace(" ", "_")


def _with_usual_names(
    table: Any, value: str | None, role: str, *, dated: bool = True, calendar: str | None = None
) -> Any:
    if any(table.index.names) or isinstance(table.index, pd.DatetimeIndex):
        levels = table.index.to_frame(index=False).rename(columns={0: "time"}).set_axis(table.index)
        table = table.assign(**{str(name): levels[name].array for name in levels if name not in table})
        table = table.rename_axis([None] * table.index.nlevels)
    keys = {_key(name): name for name in table.columns[::-1]}
    if value is not None and value not in table and _key(value) in keys:
        table = table.rename(columns={keys[_key(value)]: value})
    if (
        dated
        and "date" in keys
        and "time" in keys
        and table[keys["time"]].dtype.kind != "M"
        and table[keys["time"]].astype(str).str.fullmatch(_CLOCK_TIME).any()
    ):
        days = as_times(table[keys["date"]], role).dt.strftime("%Y-%m-%d")
        table = table.assign(**{keys["time"]: days + " " + table[keys["time"]].astype("string")})
    for usual, names in _SYNONYMS.items():
        found = next((keys[name] for name in names if name in keys and keys[name] != value), None)
        if found is not None and usual not in table and (dated or usual != "time"):
            table = table.rename(columns={found: usual})
    if not dated:
        return table
    if "time" not in table and {"year", "month"} <= {*keys}:
        parts = {key: table[keys[key]] for key in ("year", "month", "day", "hour") if key in keys}
        try:
            return table.assign(time=pd.to_datetime(pd.DataFrame({"day": 1} | parts)))
        except (ValueError, TypeError) as error:
            raise InputError(f"The {listing(parts)} of {role} do not make dates ({error}). Correct them.") from error
    # Dates under any other name may say when a gauge was set up, and not when it was read.
    dates = [name for name in table.select_dtypes(["datetime", "datetimetz"]) if re.fullmatch(_STEP, _key(name))]
    if "time" not in table and dates:
        table = table.rename(columns={dates[0]: "time"})
    if "time" not in table:
        return table
    times = as_times(table["time"], role, calendar)
    if "time" not in keys and times.dtype.kind in "iuf" and times.between(10_000, 80_000).any():
        raise InputError(f"{role} has dates such as {times.max():g}, as a spreadsheet counts days. Write 2024-01-31.")
    return table.assign(time=times)


def _station_keys(names: Iterable[Any]) -> pd.Index:
    """A spreadsheet drops the zeros of 028468, and R makes X028468 of it."""
    return pd.Index([re.sub(r"^x?0*(\d+)(\.0)?$", r"\1", folded(str(name))) for name in names])


def _joined(table: Any, places: Any, value: str, role: str) -> Any:
    """Give each reading its station's row of `places`, by whichever column of that holds the stations' names."""
    located = {"lon", "lat", "x", "y", places.geometry.name if is_regions(places) else None}
    names = {name: _station_keys(places[name]) for name in places.columns if name not in located}
    headers = _station_keys(table.columns)
    column = max(names, key=lambda name: headers.isin(names[name]).sum(), default=None)
    if column is not None and headers.isin(names[column]).any():
        table, own = _stations_as_rows(table, headers.isin(names[column]), value, role), "station"
    else:
        candidates = [name for name in table if name in names or re.fullmatch(_IDENTIFIER, folded(str(name)))]
        matches = {
            (own, name): _station_keys(table[own].unique()).isin(names[name]).sum()
            for own in candidates
            for name in names
            if name == own or re.fullmatch(_IDENTIFIER, folded(str(name)))
        }
        if not any(matches.values()):
            raise InputError(
                f"No station of {role} is named in places, whose columns are {listing(places.columns)}. Give both a "
                "column 'station', or name a column of readings after each station."
            )
        own, column = max(matches, key=matches.__getitem__)
    single = (
        ~places.assign(**{column: names[column]}).duplicated([column, *located.intersection(places.columns)]).to_numpy()
    )
    places, keys = places[single], names[column][single]
    if keys.has_duplicates:
        raise InputError(
            f"places has {listing(places[column][keys.duplicated()])} at two places. Keep one row of each."
        )
    codes, stations = pd.factorize(table[own], use_na_sentinel=False)
    rows = keys.get_indexer(_station_keys(stations))[codes]
    if (rows < 0).any():
        warn(f"{listing(table[own][rows < 0].unique())} of {role} have no row in places, and are left out.")
    table = pd.DataFrame(table[rows >= 0])
    shared = [name for name in table.columns if name in places.columns and name not in located]
    found = places.iloc[rows[rows >= 0]].drop(columns=shared).set_axis(table.index)
    return found.assign(**{str(name): cells for name, cells in table.items() if name not in found})


def _stations_as_rows(table: pd.DataFrame, known: Any, value: str, role: str) -> pd.DataFrame:
    steps = [name for name in table.columns if name == "time" or _key(name) in ("date", "year", "month", "day", "hour")]
    if not steps and len(table) > 1:
        raise InputError(f"{role} has a column for each station, but none of dates. Name that one 'time'.")
    strange = [name for name in table.columns[~known] if name not in steps and not str(name).startswith("_")]
    if strange:
        warn(f"{listing(strange)} of {role} have no row in places, and are left out.")
    return _melted(table, steps, list(table.columns[known]), "station", value, role)


def _dates_as_rows(table: Any, value: str, role: str) -> Any:
    headers = pd.Series(table.columns.astype(str), table.columns)
    headers = headers[headers.str.fullmatch(r"\d{4}-\d\d(-\d\d.*)?|\d{8}|\d+[ /.-]\w+[ /.-]\d+")]
    if headers.empty or (times := as_times(headers, role)).dtype.kind != "M":
        return table
    long = _melted(table, list(table.columns.drop(headers.index)), list(headers.index), "time", value, role)
    long = long.assign(time=times[long["time"]].to_numpy())
    return long.set_geometry(table.geometry.name, crs=table.crs) if is_regions(table) else long


def _melted(table: pd.DataFrame, kept: list[Any], spread: list[Any], label: str, value: str, role: str) -> pd.DataFrame:
    readings = np.column_stack([_numbers(table[name], f"Column {name!r} of {role}") for name in spread])
    rows, columns = np.nonzero(~np.isnan(readings))
    long = pd.DataFrame(table[kept]).iloc[rows].reset_index(drop=True)
    return long.assign(**{label: np.array(spread, object)[columns], value: readings[rows, columns]})


def _numbers(column: pd.Series, where: str) -> Any:
    if column.dtype.kind not in "biuf":
        column = as_values(column.astype(object).reset_index(drop=True).rename(lambda row: row + 1), where, "row", None)
    if column.dtype.kind not in "biuf":
        raise InputError(f"{where} holds {listing(column.dropna().unique())}, not numbers. Write them as in -70.85.")
    return column.to_numpy(float, na_value=np.nan)


def _single_points(table: Any, role: str) -> Any:
    points = table.geometry
    is_one = points.geom_type.isin(["Point", "MultiPoint"]) & (points.count_geometries() <= 1)
    several = ~(is_one | points.isna() | points.is_empty)
    if several.any():
        raise InputError(f"{role} must be points, but rows {listing(table.index[several])} are not. Give centroids.")
    return (
        table.set_geometry(points.get_geometry(0).rename(points.name))
        if (points.geom_type == "MultiPoint").any()
        else table
    )


def _from_arrays(given: xr.DataArray | xr.Dataset, value: str | None, role: str) -> pd.DataFrame:
    if isinstance(given, xr.DataArray):
        given = given.to_dataset(name=value or given.name or "value")
    data = _unragged(with_coordinates(given))
    data = data.set_coords([name for name in data.data_vars if name in ("x", "y") or "cf_role" in data[name].attrs])
    if value is not None and value not in data.data_vars:
        raise unknown("variable", value, data.data_vars, role)
    located = {}
    for name in [value] if value else data.data_vars:
        with suppress(*([] if value else [InputError])):
            located[name] = point_axes(data[name], role)
    first = max(located or data.data_vars, key=lambda name: data[name].size, default=None)
    if first is None:
        raise InputError(f"{role} has no variables.")
    ((y, x), crs), dims = located.get(first) or point_axes(data[first], role), data[first].dims
    names = [name for name, each in data.data_vars.items() if each.dims and {*each.dims} <= {*dims}]
    readings = [value] if value else [name for name in names if {*data[name].dims} == {*dims}]
    unpacked = {
        name: (data[name].dims, Packing.of(data[name])(data[name].values))
        for name in names
        if data[name].dtype.kind in "iuf"
    }
    clock = _clock(data[first])
    ends = data[clock].encoding.get("bounds", data[clock].attrs.get("bounds")) if clock else None
    bounds = data[ends].variable if ends in data.variables else None
    data = data[names].assign(unpacked).assign_coords({y.name: y.variable, x.name: x.variable})
    data = data.drop_vars([name for name, each in data.coords.items() if is_mapping(each) or {*each.dims} - {*dims}])
    usual = {y.name: "lat", x.name: "lon"} if crs is WGS84 else {y.name: "y", x.name: "x"}
    usual |= {clock: "time"} if clock else {}
    columns = {dim: xr.Variable(dim, np.arange(size, dtype=np.int32)) for dim, size in data.sizes.items()} | dict(
        data.variables
    )
    columns = {
        usual.get(name, name): each for name, each in columns.items() if name in usual or name not in usual.values()
    }
    if bounds is not None:
        columns |= {"time_start": bounds[..., 0], "time_end": bounds[..., -1]}
    if crs is not None and crs is not WGS84:
        columns["geometry"] = xr.Variable(x.dims, shapely.points(columns.pop("x").values, columns.pop("y").values))
    sizes = {dim: data.sizes[dim] for dim in dims}
    filled = np.any([data[name].transpose(*dims).notnull() for name in readings], axis=0)
    table = pd.DataFrame({name: _column(each, sizes, filled) for name, each in columns.items()}, copy=False)
    if "geometry" in columns:
        import geopandas

        table = geopandas.GeoDataFrame(table, crs=crs)
    texts = {name: {key: each for key, each in given[name].attrs.items() if isinstance(each, str)} for name in names}
    table.attrs = {
        "units": {name: each["units"] for name, each in texts.items() if "units" in each},
        "described": texts,
        "dimensions": [dim for dim in dims if dim not in (*y.dims, *(data[clock].dims if clock else ["time"]))],
    }
    return table


def _clock(data: xr.DataArray) -> Hashable | None:
    """The coordinate that says when readings were made. One along the stations alone may say when each was set up."""
    name = time_coordinate(data.coords)
    return name if name in ("time", *data.dims) or (name and data[name].attrs.get("standard_name") == "time") else None


def _column(variable: xr.Variable, sizes: dict[Hashable, int], filled: Any) -> Any:
    """The variable at each reading, with no copy of it as large as the array. Text is stored once."""
    values: Any = variable.to_index().array if variable.ndim == 1 and variable.dtype.kind == "M" else variable.values
    if values.dtype.kind == "S":
        values = np.char.strip(np.char.decode(values, "utf-8", "replace"))
    if variable.ndim != 1:
        return xr.Variable(variable.dims, values).set_dims(sizes).values[filled]
    places = xr.Variable(variable.dims, np.arange(variable.size, dtype=np.int32)).set_dims(sizes).values[filled]
    return (pd.Categorical(values) if values.dtype.kind == "U" else values)[places]


def _unragged(data: xr.Dataset) -> xr.Dataset:
    """CF's ragged arrays list all readings along one dimension, and say which station each belongs to."""
    for name, each in data.variables.items():
        if (samples := each.attrs.get("sample_dimension")) in data.dims:
            # Slots past the last station's readings are unused, and so is a station with no count.
            owners = np.repeat(
                np.arange(each.size), np.nan_to_num(Packing.of(data[name])(each.values)).clip(0).astype(int)
            )
            if owners.size > data.sizes[samples]:
                raise InputError(
                    f"{name!r} counts {owners.size:,} readings, but there are {data.sizes[samples]:,}. Correct it."
                )
            used = data.drop_vars([name]).isel({samples: slice(owners.size)})
            return used.isel({each.dims[0]: xr.Variable(samples, owners)})
        if (stations := each.attrs.get("instance_dimension")) in data.dims:
            index = Packing.of(data[name])(each.values)
            filled = index >= 0
            if (index >= data.sizes[stations]).any():
                raise InputError(f"{name!r} points past the last station. CF numbers them from zero: correct it.")
            used = data.drop_vars([name]).isel({each.dims[0]: filled})
            return used.isel({stations: xr.Variable(each.dims, index[filled].astype(int))})
    return data
