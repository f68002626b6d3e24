"""What a survey's samples need before they are read: places to map them at, and each reading's stated error."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from meanprocess._types import Array
from meanprocess.downscaling import is_learned
from meanprocess.errors import InputError, listing, unknown
from meanprocess.geo import WGS84, as_numbers, is_regions, wrapped
from meanprocess.io import station_table
from meanprocess.maps._problem import Data, Options
from meanprocess.maps._stations import ERROR

# A grid has about so many pixels from one sample to the next, and between these many along its longer side.
_PIXELS_APART, _FEWEST_PIXELS, _MOST_PIXELS = 8, 100, 1000
_MARGIN = 0.03
_PLACING = {"lon", "lat", "x", "y", "geometry"}


def prepared(data: Data, options: Options) -> tuple[Data, Options]:
    """With a fine map that is a grid or has geometry, and with any noise that is the stations' among their columns."""
    data, options = _with_stated_errors(data.sorted(), options)
    if data.fine is None:
        if data.coarse is not None or data.stations is None or data.history is not None:
            raise InputError("There is no fine map, which only stations alone can do without. Give one, or stations.")
        laid = grid_over(readings_of(data, options))
        return data._replace(fine=laid, laid=True), options._replace(covariates=options.covariates or [])
    if not isinstance(data.fine, pd.DataFrame):
        return data, options
    crs = next((each.crs for each in (data.stations, data.coarse) if is_regions(each)), None)
    data = data._replace(fine=as_places(data.fine, crs, "fine"))
    # A column that the stations lack cannot be a covariate of theirs, so with none in common there is nothing to name.
    alone = data.coarse is None and isinstance(data.stations, pd.DataFrame) and (data.fine.geom_type == "Point").all()
    if alone and options.covariates is None and not {*data.fine} & {*data.stations} - _PLACING:
        options = options._replace(covariates=[])
    return data, options


def readings_of(data: Data, options: Options) -> pd.DataFrame:
    """The stations as a table with a row for each reading."""
    own = str(data.stations.name or "value") if isinstance(data.stations, xr.DataArray) else None
    return station_table(data.stations, value=options.value or own)


def as_places(table: Any, crs: Any, role: str) -> Any:
    """A plain table's rows as points. Its x and y are in this `crs`. Any other map stays as it is."""
    if is_regions(table) or not isinstance(table, pd.DataFrame):
        return table
    import geopandas

    x, y, crs = _coordinates(station_table(table.drop(columns="time", errors="ignore"), role=role), crs, role)
    if (bad := ~np.isfinite(x + y)).any():
        raise InputError(f"Rows {listing(table.index[bad][:1000])} of {role} have no place. Give one, or drop them.")
    return geopandas.GeoDataFrame(table, geometry=shapely.points(x, y), crs=crs)


def _coordinates(table: Any, crs: Any, role: str) -> tuple[Array, Array, Any]:
    if is_regions(table):
        points = np.array(table.geometry.array)
        points[shapely.is_empty(points)] = None
        return shapely.get_x(points), shapely.get_y(points), table.crs
    for names, own in ((("lon", "lat"), WGS84), (("x", "y"), crs)):
        if {*names} <= {*table}:
            x, y = (as_numbers(table[name], f"Column {name!r} of {role}") for name in names)
            if own is WGS84 and (np.abs(y) > 90).any():
                raise InputError(
                    f"{role} has latitudes beyond ±90. Swap lon and lat back, or if they are not degrees, name them "
                    "x and y."
                )
            return x, y, own
    raise InputError(
        f"{role} has the columns {listing(table)}, which do not say where each row lies. Give it lon and lat, x and y, "
        "or points."
    )


def grid_over(stations: pd.DataFrame) -> xr.DataArray:
    """Square pixels that cover a table of stations, in its own coordinates."""
    x, y, crs = _coordinates(stations, None, "stations")
    places = pd.DataFrame({"x": x, "y": y}).replace([-np.inf, np.inf], np.nan).dropna().drop_duplicates()
    if len(places) < 2:
        raise InputError(f"The stations lie at {len(places)} place, so no grid can be laid over them. Add stations.")
    (x, y), width = places.to_numpy().T, 1.0
    if angular := crs is not None and crs.is_geographic:
        x, width = _unbroken(x), max(np.cos(np.radians((y.min() + y.max()) / 2)), 0.1)
    side = float(max(np.ptp(x) * width, np.ptp(y)))
    step = side * (1 + 2 * _MARGIN) / int(np.clip(_PIXELS_APART * x.size**0.5, _FEWEST_PIXELS, _MOST_PIXELS))
    east = _axis(x.min(), x.max(), _MARGIN * side / width, step / width, 360 if angular else np.inf)
    north = _axis(y.min(), y.max(), _MARGIN * side, step, np.inf)
    coords = {"lat": north[np.abs(north) <= 90 - step / 2], "lon": east} if angular else {"y": north, "x": east}
    grid = xr.DataArray(np.zeros([each.size for each in coords.values()]), coords, name="grid")
    if crs is None or crs is WGS84:
        return grid
    import rioxarray  # noqa: F401

    found: xr.DataArray = grid.rio.write_crs(crs)
    return found


def _axis(low: float, high: float, margin: float, step: float, longest: float) -> Array:
    count = int(min(np.ceil((high - low + 2 * margin) / step - 1e-6), np.floor(longest / step)))
    return np.asarray((low + high) / 2 + step * (np.arange(count) - (count - 1) / 2))


def _unbroken(longitudes: Array) -> Array:
    """Across the date line, if that makes them lie much closer together."""
    ordered = np.sort(longitudes % 360)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    joined = wrapped(longitudes, (ordered[gaps.argmax()] + gaps.max() / 2 + 180) % 360)
    return joined if np.ptp(joined) < 0.8 * np.ptp(longitudes) else longitudes


def _with_stated_errors(data: Data, options: Options) -> tuple[Data, Options]:
    """`noise` is the stations' if there is no map, or if it names a column that they alone have."""
    noise, maps = options.noise, data.coarse if isinstance(data.coarse, list | tuple) else [data.coarse]
    named = isinstance(noise, str)
    if data.stations is None or is_learned(noise) or (not named and np.isscalar(noise) and noise == 0):
        return data, options
    if data.coarse is not None and not (named and _has(data.stations, noise) and not any(_has(m, noise) for m in maps)):
        return data, options
    table = readings_of(data, options)
    if named and noise not in table:
        raise unknown("column", noise, table.columns, "stations")
    if isinstance(noise, pd.Series) and not noise.index.equals(table.index):
        noise = noise.reindex(table.index)
    errors = as_numbers(table[noise] if named else noise, "The noise")
    if errors.shape not in ((), (len(table),)):
        raise InputError(f"The noise has {errors.size} values for {len(table)} readings. Give one, or one each.")
    table = table.drop(columns=[noise] * (named and noise != options.value)).assign(**{ERROR: errors})
    return data._replace(stations=table), options._replace(noise=0.0)


def _has(source: Any, name: str) -> bool:
    return isinstance(source, pd.DataFrame | xr.Dataset) and name in source
