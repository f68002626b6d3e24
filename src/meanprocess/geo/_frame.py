"""The named variables of a gridded map, each with its axes, their units and its CRS, settled once."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import cf_xarray  # noqa: F401
import numpy as np
import pandas as pd
import xarray as xr
from pyproj import CRS
from pyproj.exceptions import CRSError

from meanprocess._types import Array, Indices
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo._globe import WGS84, wrapped
from meanprocess.geo._grid import CurvedGrid, Grid, StraightGrid
from meanprocess.geo._packing import check_length, with_bands_unpacked, without_alpha
from meanprocess.geo._units import conversion

Axes: TypeAlias = tuple[xr.DataArray, xr.DataArray]

# What coordinates are called where they have no CF attributes.
_NAMES = {
    "latitude": r"(nav_|station_|[ctx])?lat(itude|_m)?",
    "longitude": r"(nav_|station_|[ctx])?lon(g|gitude|g_m)?",
    "grid_latitude": r"rlat|grid_latitude",
    "grid_longitude": r"rlon|grid_longitude",
    "Y": r"yc?|northing|projection_y_coordinate",
    "X": r"xc?|easting|projection_x_coordinate",
}
_FALSE_ORIGIN = ("false_northing", "false_easting")
_HALF_THE_GLOBE = 2e7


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
        The user's coordinates of the grid, with their bounds and its `mapping` variable if it has them.
    axes
        The names of the coordinates that give y and x.
    unit
        The length of their unit, in the grid's.
    """

    grid: Grid
    dims: tuple[Hashable, Hashable]
    order: tuple[Indices, Indices]
    layout: tuple[Hashable, ...]
    coords: dict[Hashable, xr.Variable]
    mapping: Hashable | None
    axes: tuple[Hashable, Hashable]
    unit: float

    def arrange(self, data: xr.DataArray) -> xr.DataArray:
        """`data` with the grid's rows and columns last, in the grid's order."""
        picks = {dim: _as_slice(order) for dim, order in zip(self.dims, self.order, strict=True)}
        return data.isel(picks).transpose(..., *self.dims)


def _as_slice(order: Indices) -> slice | Indices:
    steps = np.diff(order)
    return slice(None) if (steps == 1).all() else slice(None, None, -1) if (steps == -1).all() else order


class Variable(NamedTuple):
    data: xr.DataArray
    frame: Frame


def grid_variables(source: Any, role: str, *, bands: Hashable | None = "band") -> dict[str, Variable]:
    """The variables that lie on a grid, with one for each step along `bands`."""
    if not isinstance(source, xr.Dataset | xr.DataArray):
        raise InputError(
            f"{role} is a {type(source).__name__}. Give a DataArray, a Dataset or a GeoDataFrame; "
            "for plain tables, use Downscaler."
        )
    arrays = [source] if isinstance(source, xr.DataArray) else source.data_vars.values()
    if empty := [dim for dim, size in source.sizes.items() if not size and all(dim in data.dims for data in arrays)]:
        raise InputError(
            f"{role} is empty along {listing(empty)}. If it was cut with a slice, check that the slice lies inside it, "
            "and runs the same way as the axis."
        )
    for path in {data.encoding.get("source") for data in arrays} - {None}:
        check_length(Path(str(path)))
    if isinstance(source, xr.DataArray):
        data = _without_repeated_mesh(without_alpha(with_bands_unpacked(source)), role)
        return _split("value" if data.name is None else str(data.name), Variable(data, frame_of(data, role)), bands)
    source, found, refusals = _without_repeated_mesh(with_coordinates(source), role), {}, []
    frames: dict[Hashable, Frame] = {}
    for name, data in source.data_vars.items():
        try:
            if (key := (data.dims, _named(data, "grid_mapping"))) not in frames:
                frames[key] = frame_of(data, role, source)
            found.update(_split(str(name), Variable(with_bands_unpacked(data), frames[key]), bands))
        except InputError as refusal:
            refusals.append((data.ndim, refusal))
    if not found:
        raise max(refusals, key=lambda each: each[0], default=(0, InputError(f"{role} has no variables.")))[1]
    return found


def finest(variables: dict[str, Variable]) -> Variable:
    return max(variables.values(), key=lambda variable: variable.frame.grid.size)


def _split(name: str, variable: Variable, bands: Hashable | None) -> dict[str, Variable]:
    data = variable.data
    if bands not in data.dims:
        return {name: variable}
    layers = [data.isel({bands: index}, drop=True) for index in range(data.sizes[bands])]
    if len(layers) == 1:
        return {name: Variable(layers[0], variable.frame)}
    names = data.attrs.get("long_name")
    if not isinstance(names, tuple | list) or len(set(names) - {None, ""}) != len(layers):
        steps = data[bands].to_numpy()
        names = steps if steps.dtype.kind in "UO" else [f"{name}_{step}" for step in steps]
    if isinstance(units := data.attrs.get("units"), tuple | list) and len(units) == len(layers):
        layers = [layer.assign_attrs(units=unit) for layer, unit in zip(layers, units, strict=True)]
    return {
        str(each): Variable(layer.assign_attrs(long_name=str(each)), variable.frame)
        for each, layer in zip(names, layers, strict=True)
    }


def is_mapping(variable: xr.Variable | xr.DataArray) -> bool:
    return any(key in variable.attrs for key in ("grid_mapping_name", "crs_wkt", "spatial_ref"))


def with_coordinates(data: xr.Dataset) -> xr.Dataset:
    """Make coordinates of what describes the grid, however the file was opened."""
    ends = {_named(variable, key) for variable in data.variables.values() for key in ("bounds", "climatology")}
    kinds = _kinds(data.data_vars.values())
    places = {*kinds["latitude"], *kinds["longitude"]}
    return data.set_coords([name for name in data.data_vars if name in ends | places or is_mapping(data[name])])


def time_coordinate(coords: Mapping[Any, xr.DataArray | xr.Variable]) -> Hashable | None:
    """The coordinate of the dates that values are for, and not, say, the date that a forecast was issued."""

    def is_dated(coord: xr.DataArray | xr.Variable) -> bool:
        if isinstance(coord.dtype, pd.PeriodDtype) or coord.dtype.kind == "M":
            return True
        return coord.dtype == object and coord.size > 0 and hasattr(coord.values.flat[0], "timetuple")

    def rank(name: Hashable) -> tuple[bool, ...]:
        coord, meaning = coords[name], coords[name].attrs.get("standard_name")
        is_issue = meaning == "forecast_reference_time"
        return not is_issue, coord.ndim > 0, meaning == "time", name == "valid_time", name in coord.dims, name == "time"

    ends = {_named(coord, key) for coord in coords.values() for key in ("bounds", "climatology")}
    dated = [name for name, coord in coords.items() if name not in ends and is_dated(coord)]
    return max([name for name in dated if not str(name).endswith(("_bnds", "_bounds"))], key=rank, default=None)


def _named(variable: xr.Variable | xr.DataArray, key: str) -> Any:
    return variable.encoding.get(key, variable.attrs.get(key))


def _kinds(arrays: Iterable[xr.DataArray]) -> dict[str, list[Hashable]]:
    """For each kind of coordinate in `_NAMES`, the arrays that are one by their CF attributes or by their name."""
    described = {each.name: _cf_spelling(each.attrs) for each in arrays if each.dtype.kind in "iuf"}
    cf = xr.Dataset(coords={name: ((), 0, attrs) for name, attrs in described.items() if attrs}).cf
    found = cf.standard_names | cf.axes | cf.coordinates
    return {
        kind: [name for name in described if name in found.get(kind, ()) or re.fullmatch(pattern, str(name), re.I)]
        for kind, pattern in _NAMES.items()
    }


def _cf_spelling(attrs: dict[Any, Any]) -> dict[str, str]:
    """cf-xarray minds letter case, and files often do not."""
    marks = {key: str(attrs[key]).strip().lower() for key in ("standard_name", "long_name", "units") if key in attrs}
    if "units" in marks:
        marks["units"] = re.sub(r"(?<=degree)(s?_?)([ne])$", lambda end: end[1] + end[2].upper(), marks["units"])
    return marks | {key: str(attrs[key]).title() for key in ("axis",) if key in attrs}


def _pairs(data: xr.DataArray | xr.Dataset) -> list[list[Axes]]:
    """The candidates for y and x that are geographic, rotated and plane, with those that index a dimension first."""
    kinds = _kinds(sorted(data.coords.values(), key=lambda coord: coord.name not in data.dims))
    return [
        [(data[y], data[x]) for y, x in product(kinds[rows], kinds[columns]) if y != x]
        for rows, columns in (("latitude", "longitude"), ("grid_latitude", "grid_longitude"), ("Y", "X"))
    ]


def _spanning(pairs: list[Axes], ndim: int) -> Axes | None:
    fitting = [(y, x) for y, x in pairs if y.ndim == x.ndim == ndim and len({*y.dims, *x.dims}) == 2]
    return fitting[0] if fitting else None


def _without_repeated_mesh(data: xr.DataArray | xr.Dataset, role: str) -> Any:
    """WRF stores its latitudes and longitudes again at every time."""
    if all(coord.ndim < 3 for coord in data.coords.values()):
        return data
    first_steps: dict[Hashable, xr.Variable] = {}
    for y, x in _pairs(data)[0]:
        if y.ndim == 3 and {*y.dims} == {*x.dims}:
            still = [dim for dim in y.dims if all(np.array_equal(each[{dim: 0}], each[{dim: -1}]) for each in (y, x))]
            if not still:
                raise InputError(f"{role} has a grid that moves: {y.name!r} changes in time. Give one step at a time.")
            first_steps |= {each.name: each.variable[{still[0]: 0}] for each in (y, x)}
    return data.assign_coords(first_steps)


def frame_of(data: xr.DataArray, role: str, parent: xr.Dataset | None = None) -> Frame:
    """`role` names the input in messages. Its `parent` may hold the bounds of its cells."""
    pairs = _pairs(data)
    geographic, rotated, plane = (_spanning(each, 1) for each in pairs)
    mesh, plane_mesh = _spanning(pairs[0], 2), _spanning(pairs[2], 2)
    if plane and geographic and plane[0].name == geographic[0].name:
        plane = None
    if mesh and plane_mesh and plane_mesh[0].name == mesh[0].name:
        plane_mesh = None
    mapping, crs = _mapping(data, rotated or plane or plane_mesh, role)
    projected = crs is not None and not crs.is_geographic
    axes = rotated or (plane if projected else geographic or plane)
    if mesh and (crs is None or not axes or (crs.is_geographic and not crs.is_derived and not geographic)):
        axes, crs = mesh, WGS84
    elif not (axes := plane_mesh or axes or geographic):
        raise InputError(
            f"{role} has no coordinates that say where it lies; its dimensions are {listing(data.dims)}. "
            "Give it coordinates named lat and lon, or y and x."
        )
    elif axes is geographic and (crs is None or projected):
        crs = WGS84
    angular = crs.is_geographic if crs is not None else bool(rotated)
    crs, (y_unit, x_unit) = _measured(axes, crs, angular, data[mapping].attrs if mapping else {}, role)
    y, x = _values(axes[0]) * y_unit, _values(axes[1]) * x_unit
    if angular and np.abs(y).max() > 90.001:
        raise InputError(f"{role} has latitudes up to {float(np.abs(y).max()):g}. Check its CRS and its axes' names.")
    if y.ndim == 2:
        grid, dims, order = _curved(y, x, crs, role)
    else:
        transform = str(data[mapping].attrs.get("GeoTransform", "")) if mapping else ""
        corner_x, step_x, _, corner_y, _, step_y = [float(term) for term in transform.split()] or [np.nan] * 6
        rows, y_centres, y_edges = _axis(y, False, _bounds(axes[0], y_unit, parent), (corner_y, step_y), role)
        columns, x_centres, x_edges = _axis(x, angular, _bounds(axes[1], x_unit, parent), (corner_x, step_x), role)
        grid = StraightGrid(crs, angular, x_centres, y_centres, x_edges, y_edges.clip(-90, 90) if angular else y_edges)
        dims, order = (y.dims[0], x.dims[0]), (rows, columns)
    own = [name for name, coord in data.coords.items() if name == mapping or (coord.dims and {*coord.dims} <= {*dims})]
    coords, layout = {name: data[name].variable for name in own}, tuple(dim for dim in data.dims if dim in dims)
    for axis in axes if y.ndim == 1 else ():
        if parent is not None and (ends := _named(axis, "bounds")) in parent.variables:
            coords[ends] = _first_bounds(parent[ends], axis).variable
    return Frame(grid, dims, order, layout, coords, mapping, (y.name, x.name), x_unit)


def point_axes(data: xr.DataArray, role: str) -> tuple[Axes, CRS | None]:
    """The y and x of values at points, such as stations, in the units of their CRS if they have one."""
    geographic, rotated, plane = (
        next(((y, x) for y, x in pairs if y.ndim < 2 and y.dims == x.dims), None) for pairs in _pairs(data)
    )
    if not (axes := geographic or rotated or plane):
        raise InputError(
            f"{role} does not say where its stations are. Give it coordinates named lon and lat, or x and y, along "
            "the stations' dimension."
        )
    mapping, crs = (None, WGS84) if geographic else _mapping(data, axes, role)
    if crs is None:
        return axes, None
    crs, units = _measured(axes, crs, crs.is_geographic, data[mapping].attrs if mapping else {}, role)
    return (_values(axes[0]) * units[0], _values(axes[1]) * units[1]), crs


def _values(axis: xr.DataArray) -> xr.DataArray:
    values = np.asarray(axis, np.float64) * axis.attrs.get("scale_factor", 1) + axis.attrs.get("add_offset", 0)
    return xr.DataArray(values, dims=axis.dims, name=axis.name)


def _mapping(data: xr.DataArray, plane: Axes | None, role: str) -> tuple[Hashable | None, CRS | None]:
    """The grid mapping of the `plane` axes if there are any, and otherwise that of latitude and longitude."""
    names = [name for name, coord in data.coords.items() if is_mapping(coord)]
    named = str(_named(data, "grid_mapping"))
    try:
        if ":" in named and all(name in names for name in re.findall(r"(\S+?) ?:", named)):
            listed = {
                each.array.name: each.coordinates for each in data.assign_attrs(grid_mapping=named).cf.grid_mappings
            }
            names = [name for name in listed if plane and plane[0].name in listed[name]] or list(listed)
        found = [(name, _from_cf(data[name].attrs)) for name in ([named] if named in names else names)]
    except (CRSError, KeyError) as error:
        raise InputError(f"{role} has a grid mapping that cannot be read ({error}). Set its CRS anew.") from error
    return min(
        found, key=lambda each: (each[1].is_derived or each[1].is_projected) != bool(plane), default=(None, None)
    )


def _from_cf(attrs: dict[Any, Any]) -> CRS:
    return _parsed(json.dumps(attrs, default=lambda value: np.asarray(value).tolist()))


@lru_cache(maxsize=32)
def _parsed(attrs: str) -> CRS:
    """With no WKT, pyproj spends half a second in its database."""
    return CRS.from_cf(json.loads(attrs))


def _measured(
    axes: Axes, crs: CRS | None, angular: bool, mapping: dict[Any, Any], role: str
) -> tuple[CRS | None, list[float]]:
    """The CRS that goes with the axes' units, and the length of each axis's unit in the CRS's."""
    units = [_unit(axis, crs, angular, role) for axis in axes]
    origin = np.array([float(mapping.get(key, 0)) for key in _FALSE_ORIGIN])
    if crs is None or angular or units == [1, 1] or not origin.any() or {"crs_wkt", "spatial_ref"} & {*mapping}:
        return crs, units
    # By appendix F of the CF conventions, the false origin has the axes' unit. Many files give it in metres anyway.
    centre = np.array([float(_values(axis).mean()) for axis in axes]) * units
    by_convention, in_metres = np.abs(centre - origin * units), np.abs(centre - origin)
    impossible = by_convention.max() > _HALF_THE_GLOBE > in_metres.max()
    if impossible or (abs(origin[1]) >= 1e4 and by_convention[1] > max(3 * in_metres[1], 2e5)):
        unit = axes[1].attrs["units"]
        warn(
            f"{role} has a false easting of {origin[1]:.10g}, which by the CF conventions is in {unit!r}, "
            f"but which fits only as metres. It is taken {'as metres' if impossible else f'in {unit!r}'}. "
            "Settle that by giving the grid mapping a crs_wkt, as .rio.write_crs() does."
        )
    return crs if impossible else _from_cf(mapping | dict(zip(_FALSE_ORIGIN, origin * units, strict=True))), units


def _unit(axis: xr.DataArray, crs: CRS | None, angular: bool, role: str) -> float:
    name = str(axis.attrs.get("units", "")).strip()
    is_angle = re.fullmatch(r"rad(ians?)?", name, re.IGNORECASE)
    if angular:
        return 180 / np.pi if is_angle else 1.0
    own = crs.axis_info[0].unit_conversion_factor if crs is not None else 1.0
    if is_angle and crs is not None and (height := crs.to_cf().get("perspective_point_height")):
        return float(height / own)  # The scan angle of a geostationary satellite.
    if name.lower() in ("", "1", "unknown"):
        return 1.0
    # rioxarray's spelling of the commonest unit need not wait for pint.
    if (metres := conversion("m" if name == "metre" else name, "m")) and not metres.time:
        length = metres.scale / own
        # Files do not tell the two kinds of foot apart, so the CRS decides.
        return 1.0 if abs(length - 1) < 1e-5 else length
    if crs is None:
        return 1.0
    raise InputError(f"{role} has {axis.name!r} in {name!r}, which is not a known length. Convert it to m or km.")


def _curved(
    y: xr.DataArray, x: xr.DataArray, crs: CRS | None, role: str
) -> tuple[Grid, tuple[Hashable, Hashable], tuple[Indices, Indices]]:
    # Rows are what y changes across, whatever the dimensions are called.
    dims = sorted(y.dims, key=lambda dim: -float(abs(y[{dim: -1}] - y[{dim: 0}]).mean()) / y.sizes[dim])
    x_values, y_values = (np.asarray(coord.transpose(*dims), np.float64) for coord in (x, y))
    if min(y.shape) < 2 or not np.isfinite([x_values, y_values]).all():
        raise InputError(f"{role} needs two rows and columns, and {y.name!r} and {x.name!r} for every pixel. Crop it.")
    # Any fixed rule will do for which way is up, so that a flipped copy gives the same grid.
    key = y_values + 0.37 * (np.sin(np.radians(x_values)) if crs is not None and crs.is_geographic else x_values)
    rows, columns = (np.arange(len(along))[:: 1 if along[-1].sum() >= along[0].sum() else -1] for along in (key, key.T))
    pick = np.ix_(rows, columns)
    grid = CurvedGrid(crs, crs is not None and crs.is_geographic, x_values[pick], y_values[pick])
    return grid, (dims[0], dims[1]), (rows, columns)


def _bounds(axis: xr.DataArray, unit: float, parent: xr.Dataset | None) -> xr.DataArray | None:
    if parent is None or _named(axis, "bounds") not in parent.variables:
        return None
    return _values(_first_bounds(parent[_named(axis, "bounds")], axis)) * unit


def _first_bounds(bounds: xr.DataArray, axis: xr.DataArray) -> xr.DataArray:
    """Joining files along time repeats the bounds at each step."""
    bounds = bounds.transpose(axis.dims[0], ...)
    return bounds.isel(dict.fromkeys(bounds.dims[1:-1], 0))


def _axis(
    coord: xr.DataArray, cyclic: bool, bounds: xr.DataArray | None, transform: tuple[float, float], role: str
) -> tuple[Indices, Array, Array]:
    """The order that sorts an axis, its sorted centres, and their edges: NaN for a lone cell of unknown width."""
    given = coord.to_numpy()
    order = np.argsort(given, kind="stable")
    centres, gaps = given[order], np.diff(given[order])
    if not given.size or not np.isfinite(given).all() or (gaps == 0).any():
        raise InputError(f"{role} has no, missing or repeated values of {coord.name!r}. Give each row and column one.")
    if cyclic and gaps.size and gaps.max() > 1.5 * max(360 - np.ptp(centres), np.median(np.append(gaps, 0))):
        # The grid crosses the meridian where its numbers start again.
        start = gaps.argmax() + 1
        order, centres = np.roll(order, -start), np.append(centres[start:], centres[:start] + 360)
    if bounds is not None:
        ends = bounds.to_numpy().reshape(given.size, -1)[order]
        ends = np.sort(wrapped(ends, centres[:, None]) if cyclic else ends)[:, [0, -1]]
        slack = 1e-2 * np.ptp(ends, axis=1).min()
        if not (slack > 0 and (ends[:, 0] - slack <= centres).all() and (centres <= ends[:, 1] + slack).all()):
            warn(
                f"{bounds.name!r} of {role} does not surround the values of {coord.name!r}, so it is not used, and "
                "cells meet halfway. Correct it or drop it."
            )
        # Bounds stop meeting when a grid is coarsened or thinned.
        elif np.allclose(ends[1:, 0], ends[:-1, 1], rtol=0, atol=slack):
            return order, centres, np.append(ends[:, 0], ends[-1, 1])
    if centres.size == 1:
        corner, step = transform
        fresh = abs(corner + step / 2 - centres[0]) <= 1e-6 * abs(step)
        return order, centres, centres + np.array([-0.5, 0.5]) * (abs(step) if fresh else np.nan)
    middles = (centres[1:] + centres[:-1]) / 2
    return order, centres, np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
