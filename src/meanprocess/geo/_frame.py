"""Settle a gridded variable's axes, their units and its CRS, once."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from pyproj import CRS
from pyproj.exceptions import CRSError

from meanprocess._types import Array, Indices
from meanprocess.errors import InputError, listing
from meanprocess.geo._globe import WGS84
from meanprocess.geo._grid import CurvedGrid, Grid, StraightGrid

# The names, standard names and units that mark each kind of coordinate, as (y, x).
_GEOGRAPHIC = (
    {"lat", "latitude", "nav_lat", "xlat", "degrees_north", "degree_north", "degrees_n", "degree_n"},
    {"lon", "long", "longitude", "nav_lon", "xlong", "degrees_east", "degree_east", "degrees_e", "degree_e"},
)
_ROTATED = ({"rlat", "grid_latitude"}, {"rlon", "grid_longitude"})
_PLANE = ({"y", "yc", "northing", "projection_y_coordinate"}, {"x", "xc", "easting", "projection_x_coordinate"})
_METRES = {"m": 1.0, "meter": 1.0, "metre": 1.0, "km": 1e3, "kilometer": 1e3, "kilometre": 1e3, "ft": 0.3048}


@dataclass(frozen=True, eq=False)
class Frame:
    """A grid, and how a user's array lies on it.

    Parameters
    ----------
    dims
        The names of the grid's rows and columns.
    order
        For each of them, the user's index of each of the grid's.
    layout
        The two names in the user's order.
    coords
        The user's coordinates of the grid, with its `mapping` variable if it has one.
    axes
        The names of the coordinates that give y and x.
    """

    grid: Grid
    dims: tuple[Hashable, Hashable]
    order: tuple[Indices, Indices]
    layout: tuple[Hashable, ...]
    coords: dict[Hashable, xr.Variable]
    mapping: Hashable | None
    axes: tuple[Hashable, Hashable]

    def arrange(self, data: xr.DataArray) -> xr.DataArray:
        """`data` with the grid's rows and columns last, in the grid's order."""
        picks = {dim: _as_slice(order) for dim, order in zip(self.dims, self.order, strict=True)}
        return data.isel(picks).transpose(..., *self.dims)


def _as_slice(order: Indices) -> slice | Indices:
    steps = np.diff(order)
    return slice(None) if (steps == 1).all() else slice(None, None, -1) if (steps == -1).all() else order


def is_mapping(variable: xr.Variable | xr.DataArray) -> bool:
    return any(key in variable.attrs for key in ("grid_mapping_name", "crs_wkt", "spatial_ref"))


def with_coordinates(data: xr.Dataset) -> xr.Dataset:
    """Make coordinates of what describes the grid, however the file was opened."""
    ends = {_named(variable, key) for variable in data.variables.values() for key in ("bounds", "climatology")}

    def describes(name: Hashable) -> bool:
        return name in ends or is_mapping(data[name]) or any(_marks(data[name]) & marks for marks in _GEOGRAPHIC)

    return data.set_coords([name for name in data.data_vars if describes(name)])


def frame_of(data: xr.DataArray, role: str, parent: xr.Dataset | None = None) -> Frame:
    """`role` names the input in messages. Its `parent` may hold the bounds of its cells."""
    mapping, crs = _crs(data, role)
    rotated, plane, geographic = (_pair(data, marks, 1) for marks in (_ROTATED, _PLANE, _GEOGRAPHIC))
    mesh = _pair(data, _GEOGRAPHIC, 2)
    straight = rotated or (plane if crs is not None and not crs.is_geographic else geographic or plane)
    if mesh and (crs is None or not straight or (crs.is_geographic and not crs.is_derived and not geographic)):
        grid, dims, order = _curved(*(axes := mesh), WGS84, role)
    elif mesh := _pair(data, _PLANE, 2):
        grid, dims, order = _curved(*(axes := mesh), crs, role)
    elif straight := straight or geographic:
        if not rotated and straight[0].name == (geographic and geographic[0].name):
            crs = crs if crs is not None and crs.is_geographic else WGS84
        angular = crs.is_geographic if crs is not None else bool(rotated)
        transform = data[mapping].attrs.get("GeoTransform", "") if mapping else ""
        grid, dims, order = _straight(*(axes := straight), crs, angular, parent, transform, role)
    else:
        raise InputError(
            f"{role} has no coordinates that say where it lies; its dimensions are {listing(data.dims)}. "
            "Give it coordinates named lat and lon, or y and x."
        )
    own = [name for name, coord in data.coords.items() if name == mapping or (coord.dims and {*coord.dims} <= {*dims})]
    coords = {name: data[name].variable for name in own}
    return Frame(
        grid, dims, order, tuple(dim for dim in data.dims if dim in dims), coords, mapping, (axes[0].name, axes[1].name)
    )


def _named(variable: xr.Variable | xr.DataArray, key: str) -> Any:
    return variable.encoding.get(key, variable.attrs.get(key))


def _marks(coord: xr.DataArray) -> set[str]:
    return {str(mark).casefold() for mark in (coord.name, *map(coord.attrs.get, ("standard_name", "units", "axis")))}


def _pair(data: xr.DataArray, marks: tuple[set[str], set[str]], ndim: int) -> tuple[xr.DataArray, xr.DataArray] | None:
    fitting = [coord for coord in data.coords.values() if coord.ndim == ndim and coord.dtype.kind in "iuf"]
    y, x = (next((coord for coord in fitting if _marks(coord) & wanted), None) for wanted in marks)
    return None if y is None or x is None or len({*y.dims, *x.dims}) != 2 else (y, x)


def _crs(data: xr.DataArray, role: str) -> tuple[Hashable | None, CRS | None]:
    mappings = [name for name, coord in data.coords.items() if is_mapping(coord)]
    if not mappings:
        return None, None
    name = _named(data, "grid_mapping") if _named(data, "grid_mapping") in mappings else mappings[0]
    try:
        return name, CRS.from_cf(data[name].attrs)
    except (CRSError, KeyError) as error:
        raise InputError(f"{role} has a grid mapping that cannot be read ({error}). Set its CRS anew.") from error


def _curved(
    y: xr.DataArray, x: xr.DataArray, crs: CRS | None, role: str
) -> tuple[Grid, tuple[Hashable, Hashable], tuple[Indices, Indices]]:
    dims = sorted(y.dims, key=str, reverse=True)
    x_values, y_values = (np.asarray(coord.transpose(*dims), np.float64) for coord in (x, y))
    if min(y.shape) < 2 or not np.isfinite([x_values, y_values]).all():
        raise InputError(f"{role} needs two rows and columns, and {y.name!r} and {x.name!r} for every pixel. Crop it.")
    # Any fixed rule will do for which way is up, so that a flipped copy gives the same grid.
    key = y_values + 0.37 * (np.sin(np.radians(x_values)) if crs is not None and crs.is_geographic else x_values)
    rows, columns = (np.arange(len(along))[:: 1 if along[-1].sum() >= along[0].sum() else -1] for along in (key, key.T))
    pick = np.ix_(rows, columns)
    grid = CurvedGrid(crs, crs is not None and crs.is_geographic, x_values[pick], y_values[pick])
    return grid, (dims[0], dims[1]), (rows, columns)


def _straight(
    y: xr.DataArray,
    x: xr.DataArray,
    crs: CRS | None,
    angular: bool,
    parent: xr.Dataset | None,
    transform: str,
    role: str,
) -> tuple[Grid, tuple[Hashable, Hashable], tuple[Indices, Indices]]:
    corner_x, step_x, _, corner_y, _, step_y = [float(term) for term in transform.split()] or [np.nan] * 6
    rows, y_centres, y_edges = _axis(y, False, parent, (corner_y, step_y), role)
    columns, x_centres, x_edges = _axis(x, angular, parent, (corner_x, step_x), role)
    if angular and np.abs(y_centres).max() > 90.001:
        raise InputError(f"{role} has latitudes up to {np.abs(y_centres).max():g}. Check its CRS and its axes' names.")
    y_unit, x_unit = (1.0 if angular else _unit(coord, crs, role) for coord in (y, x))
    y_edges = y_edges.clip(-90, 90) if angular else y_edges
    grid = StraightGrid(crs, angular, x_centres * x_unit, y_centres * y_unit, x_edges * x_unit, y_edges * y_unit)
    return grid, (y.dims[0], x.dims[0]), (rows, columns)


def _unit(coord: xr.DataArray, crs: CRS | None, role: str) -> float:
    """The length of the coordinate's unit, in the CRS's."""
    name = str(coord.attrs.get("units", "")).strip().casefold()
    own = crs.axis_info[0].unit_conversion_factor if crs is not None else 1.0
    if name.removesuffix("s") in _METRES and not (name == "ft" and abs(own - 0.3048) < 1e-3):
        return _METRES[name.removesuffix("s")] / own
    # rioxarray writes other units as their length, such as "0.3048 metre".
    if crs is None or name in ("", "1", "unknown") or "f" in name or name.endswith(" metre"):
        return 1.0
    raise InputError(f"{role} has {coord.name!r} in {name!r}, which is not a known length. Convert it to m or km.")


def _axis(
    coord: xr.DataArray, cyclic: bool, parent: xr.Dataset | None, transform: tuple[float, float], role: str
) -> tuple[Indices, Array, Array]:
    """The order that sorts an axis, its sorted centres, and their edges: NaN for a lone cell of unknown width."""
    given = np.asarray(coord, np.float64)
    order = np.argsort(given, kind="stable")
    centres, gaps = given[order], np.diff(given[order])
    if not given.size or not np.isfinite(given).all() or (gaps == 0).any():
        raise InputError(f"{role} has no, missing or repeated values of {coord.name!r}. Give each row and column one.")
    if cyclic and gaps.size and gaps.max() > 1.5 * max(360 - np.ptp(centres), np.median(gaps)):
        # The grid crosses the meridian where its numbers start again.
        start = gaps.argmax() + 1
        order, centres = np.roll(order, -start), np.append(centres[start:], centres[:start] + 360)
    if parent is not None and _named(coord, "bounds") in parent.variables:
        ends = np.sort(np.asarray(parent[_named(coord, "bounds")].transpose(coord.dims[0], ...), np.float64))[order]
        ends += (centres - given[order])[:, None]
        # Bounds go stale when a grid is coarsened or thinned.
        if np.allclose(ends[1:, 0], ends[:-1, -1], rtol=0, atol=1e-2 * np.ptp(ends, axis=1).min()):
            return order, centres, np.append(ends[:, 0], ends[-1, -1])
    if centres.size == 1:
        corner, step = transform
        fresh = np.isclose(corner + step / 2, centres[0], rtol=0, atol=1e-6 * abs(step))
        return order, centres, centres + np.array([-0.5, 0.5]) * (abs(step) if fresh else np.nan)
    middles = (centres[1:] + centres[:-1]) / 2
    return order, centres, np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
