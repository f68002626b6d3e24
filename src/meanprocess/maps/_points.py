"""Tables of points: where each row lies on the fine map, and in which of its slices."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import shapely
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Mask
from meanprocess.columns import label_codes
from meanprocess.downscaling import Sites, same_places
from meanprocess.errors import InputError, listing
from meanprocess.geo import WGS84, Grid, as_numbers, is_regions, position, reproject
from meanprocess.maps._domain import Reader, pixel_width
from meanprocess.maps._fine import Fine, Vicinity
from meanprocess.maps._quantity import Rescaling, column_attributes
from meanprocess.maps._readings import distinct_rows
from meanprocess.maps._slices import Slices, places_of
from meanprocess.maps._time import DAY, Intervals, are_dates, steps_at

# A site takes the nearest unit within this many of their widths, as a gauge on a coast must.
_REACH = 1.5
_WINDOW = 256
# A place this many times as far from the stations' middle as any of them is a slip in its coordinates.
_VICINITY = 50.0


def coordinates(table: Any, fine: Fine, role: str) -> tuple[Array, Array]:
    """Each row's x and y in the fine map's CRS, or NaN."""
    return projected(*raw_places(table, fine, role), fine, role)


def raw_places(table: Any, fine: Fine, role: str) -> tuple[Array, Array, Any]:
    """Each row's x and y as the table has them, and their CRS."""
    support, axes = fine.support, fine.frame.axes[::-1] if fine.frame else ("x", "y")
    if not len(table):
        raise InputError(f"{role} has no rows. Give some.")
    if is_regions(table):
        if (table.crs is None) != (support.crs is None):
            raise InputError(
                f"Only one of {role} and {fine.role} has a CRS. Set the other's, with .set_crs() or .rio.write_crs()."
            )
        points = np.array(table.geometry.array)
        points[shapely.is_empty(points)] = None
        return shapely.get_x(points), shapely.get_y(points), table.crs
    choices = [(axes, support.crs), *[(("lon", "lat"), WGS84)] * (support.crs is not None), (("x", "y"), support.crs)]
    names, crs = next(((names, crs) for names, crs in choices if {*names} <= {*table}), (None, None))
    if names is None:
        raise InputError(
            f"{role} has the columns {listing(table)}, which do not say where each row lies. Give it "
            f"{listing(axes)}{' or lon and lat' * (support.crs is not None and axes != ('lon', 'lat'))}, or points."
        )
    unit = fine.frame.unit if fine.frame and crs is support.crs else 1.0
    x, y = (as_numbers(table[name], f"Column {name!r} of {role}") for name in names)
    return (x, y, crs) if unit == 1 else (x * unit, y * unit, crs)


def projected(x: Array, y: Array, crs: Any, fine: Fine, role: str) -> tuple[Array, Array]:
    support = fine.support
    plain, swapped = (np.array(reproject(*each, crs, support.crs)) for each in ((x, y), (y, x)))
    inside = is_inside(fine, *plain)
    if inside.mean() < 0.5 and is_inside(fine, *swapped).sum() > 2 * inside.sum():
        raise InputError(
            f"Most rows of {role} lie outside {fine.role}, but inside it with their two coordinates exchanged. "
            "Longitude and latitude, or x and y, seem to be swapped: swap them back."
        )
    if not inside.any():
        west, south, east, north = support.extent
        raise InputError(
            f"No row of {role} lies in {fine.role}, which spans x {west:.7g} to {east:.7g}, y {south:.7g} to "
            f"{north:.7g}; the first is at x={plain[0, 0]:.7g} y={plain[1, 0]:.7g}. Check the CRS, units and signs."
        )
    return plain[0], plain[1]


def is_inside(fine: Fine, x: Array, y: Array, margin: float = 0.0) -> Mask:
    """Within the map's extent, or a `margin` of that beyond it."""
    support = fine.support
    if fine.vicinity:
        distance = np.linalg.norm(position(x, y, support.crs, support.angular) - fine.vicinity.centre, axis=1)
        return np.asarray(distance <= _VICINITY * fine.vicinity.radius)
    if isinstance(support, Grid):
        spans = zip(support.locate(x, y), support.shape, strict=True)
        return np.asarray(np.all([np.abs(at - size / 2) <= size * (0.5 + margin) + 1 for at, size in spans], axis=0))
    low, high = support.extent.reshape(2, 2)
    return np.asarray(
        np.all(np.abs(np.column_stack([x, y]) - (low + high) / 2) <= (high - low) * (0.55 + margin), axis=1)
    )


def around(fine: Fine, stations: Any) -> Fine:
    """The same units, as mere places in a map of these stations alone."""
    support = fine.support
    x, y, crs = raw_places(stations, fine, "stations")
    first = distinct_rows(x, y)[1]
    places = position(*reproject(x[first], y[first], crs, support.crs), support.crs, support.angular)
    if not (places := places[np.isfinite(places).all(axis=1)]).size:
        return fine
    centre = places.mean(axis=0)
    radius = float(np.linalg.norm(places - centre, axis=1).max()) or np.inf
    if np.linalg.norm(support.positions(support.whole) - centre, axis=1).min() > _VICINITY * radius:
        raise InputError(
            f"All rows of {fine.role} lie far from the stations. Check the CRS, the units and the signs of both, and "
            "whether x and y are swapped."
        )
    return replace(fine, vicinity=Vicinity(centre, radius))


def own_covariates(table: Any, fine: Fine, role: str) -> dict[str, Array]:
    """Columns that are named as covariates, each as the model's columns and in the map's units."""
    found = {}
    for layer, array in zip(fine.layers, fine.arrays, strict=False):
        if layer.name not in table:
            continue
        if layer.classes is None:
            values = as_numbers(table[layer.name], f"Column {layer.name!r} of {role}")[:, None]
            rescaling = Rescaling.between(column_attributes(table, layer.name), array.attrs, (None, None))
            found[layer.name] = values * rescaling.scale + rescaling.offset
        else:
            codes = label_codes(table[layer.name], list(layer.classes))[:, None]
            found[layer.name] = np.where(codes < 0, np.nan, codes == np.arange(len(layer.classes)))
    return found


def sites_at(x: Array, y: Array, covariates: dict[str, Array], reader: Reader, fine: Fine) -> Sites:
    return _at_very_places(x, y, covariates, reader, fine) if fine.vicinity else _in_units(x, y, covariates, reader)


def _at_very_places(x: Array, y: Array, covariates: dict[str, Array], reader: Reader, fine: Fine) -> Sites:
    """Each lies in the nearest cell. One that lies in no unit is a unit of its own, numbered after the map's."""
    support, reach = fine.support, _REACH * pixel_width(fine.support)
    places, placed = position(x, y, support.crs, support.angular), np.flatnonzero(is_inside(fine, x, y))
    parent = KDTree(reader.sources[0].anchors).query(places[placed])[1]
    cells = sparse.csr_array((np.ones(placed.size), (placed, parent)), (x.size, len(reader.anchors)))
    if isinstance(support, Grid):
        index = support.pixel_at(x, y)
    else:
        units = support.positions(support.whole)
        index = same_places(units, places)
        # With one or two rows, nothing shows how far a row's covariates hold.
        reach *= support.size > 2
        distance, nearest = KDTree(units).query(np.nan_to_num(places))
        near, covariates = (index >= 0) | (distance <= reach), dict(covariates)
        for layer, array in zip(fine.layers, fine.arrays, strict=False):
            mapped = np.where(near[:, None], layer.columns(array.to_numpy())[:, nearest, 0].T, np.nan)
            own = covariates.get(layer.name, mapped)
            covariates[layer.name] = np.where(np.isnan(own), mapped, own)
    index = np.where(index >= 0, index, support.size + np.arange(x.size))
    return Sites(places, index, cells, reach, covariates, pointwise=True)


def _in_units(x: Array, y: Array, covariates: dict[str, Array], reader: Reader) -> Sites:
    support = reader.support
    places, placed = position(x, y, support.crs, support.angular), np.flatnonzero(np.isfinite(x + y))
    index, nearest = np.full(x.size, -1), np.full(x.size, -1)
    if isinstance(support, Grid):
        index = support.pixel_at(x, y)
        at = np.floor(np.nan_to_num(support.locate(x[placed], y[placed]))).astype(np.intp)
        nearest[placed] = np.ravel_multi_index(tuple(at), support.shape, mode="clip")
    else:
        sites, shapes = shapely.STRtree(support.shapes).query(shapely.points(x, y), predicate="intersects")
        index[sites] = shapes
        nearest[placed] = KDTree(support.positions(support.whole)).query(places[placed])[1]
        nearest = np.where(index >= 0, index, nearest)
    rows, columns = np.divmod(nearest[placed], support.shape[1])
    corners, entries = np.column_stack([rows, columns]) // _WINDOW * _WINDOW, [np.empty((2, 0), np.intp)]
    for top, left in np.unique(corners, axis=0):
        own = np.flatnonzero((corners == (top, left)).all(axis=1))
        window = slice(top, rows[own].max() + 1), slice(left, columns[own].max() + 1)
        shares = sparse.coo_array(
            reader.shares(window)[:, (rows[own] - top) * (window[1].stop - left) + columns[own] - left]
        )
        parent = reader.parent_cells(shares, places[placed[own]], np.ones(own.size, bool))
        entries += [np.array([placed[own[shares.col]], shares.row]), np.array([placed[own], parent])[:, parent >= 0]]
    site, cell = np.hstack(entries)
    cells = sparse.csr_array((np.ones(site.size), (site, cell)), (x.size, len(reader.anchors)))
    return Sites(places, index, cells, _REACH * pixel_width(support), covariates)


def slices_of_rows(table: Any, slices: Slices, role: str) -> tuple[Indices, Array]:
    """For each row the slices that hold it, or −1, of shape (n_rows, n_slices_a_row); and a time, or NaN.

    A row holds along any dimension that it lacks. One between two steps has the first slice of its series, and its
    time in the days of `Slices.timeline`.
    """
    dims, numbers = labelled_steps(table, slices, role)
    days = np.full(len(table), np.nan)
    if slices.intervals and "time" in table:
        if len(slices.time_dims) > 1:
            raise InputError(f"The map's dates run along {listing(slices.time_dims)}. Select one step of either.")
        codes, stamps = pd.factorize(table["time"])
        steps = np.append(steps_at(slices.intervals, _dated(stamps, slices, role)), -1)[codes]
        days = np.where(steps < 0, np.append(_days_between(slices.intervals, stamps), np.nan)[codes], np.nan)
        steps = np.where(np.isnan(days), steps, 0)
        if steps.max() < 0:
            raise no_match(pd.Index(stamps), slices.dates(), "time", role)
        numbers = np.where((numbers >= 0) & (steps >= 0), numbers * len(slices.intervals) + steps, -1)
        dims = [*dims, *slices.time_dims]
    by_key = np.argsort(slices.along(dims), kind="stable").reshape(prod(slices.sizes[dim] for dim in dims), -1)
    return np.where(numbers[:, None] >= 0, by_key[numbers], -1), days


def _days_between(steps: Intervals, stamps: pd.Index) -> Array:
    """How long after the first step each moment is, or NaN beyond the record. Among means, it starts one."""
    times = Intervals.of(stamps, method="point").on(steps.calendar).stamp + steps.length / 2 - steps.middle.min()
    return np.where((times > 0) & (times < np.ptp(steps.middle)), times / DAY, np.nan)


def labelled_steps(table: Any, slices: Slices, role: str) -> tuple[list[Hashable], Indices]:
    """The dimensions that the table's columns match by label, and each row's number among their steps, or −1."""
    n_dates = prod(slices.sizes[dim] for dim in slices.time_dims)
    if n_dates > 1 and "time" not in table:
        raise InputError(f"The map has {n_dates} steps in time, but {role} has no column 'time'. Add one.")
    if slices.dates() is None and "time" in table and table["time"].nunique() > 1:
        raise InputError(
            f"{role} has {table['time'].nunique()} times, but the map has none. Keep one, or date the map."
        )
    named = {dim: "time" if dim == slices.time else dim for dim in slices.sizes}
    dims = [dim for dim in named if named[dim] in table and not (slices.intervals and dim in slices.time_dims)]
    numbers = np.zeros(len(table), np.int32)
    for dim in dims:
        offered = pd.Index(table[named[dim]])
        if (places := places_of(offered, slices.steps(dim))).max() < 0:
            raise no_match(offered, slices.steps(dim), named[dim], role)
        numbers = np.where((numbers >= 0) & (places >= 0), numbers * slices.sizes[dim] + places, -1)
    return dims, numbers


def _dated(stamps: Any, slices: Slices, role: str) -> pd.Index:
    if not are_dates(stamps := pd.Index(stamps)):
        raise no_match(stamps, slices.dates(), "time", role)
    return stamps


def no_match(offered: pd.Index, wanted: Any, name: Hashable, role: str) -> InputError:
    own = offered.dropna().unique().sort_values()
    span = f"run from {own[0]} to {own[-1]}" if own.size else "are all missing"
    return InputError(
        f"No {name} of {role} matches the map's: its dates or steps {span}, and the map's run from "
        f"{wanted[0]} to {wanted[-1]}. Check the order of day and month, the year and the time of day."
    )
