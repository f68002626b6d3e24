"""Tables of points: stations' readings as a source, and the sites at which a map is read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Mask
from meanprocess.columns import label_codes
from meanprocess.downscaling import Sites, checked_values, wild_values
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import WGS84, Grid, as_numbers, is_regions, position, reproject
from meanprocess.io import station_table
from meanprocess.maps._domain import Reader, pixel_width
from meanprocess.maps._fine import Fine
from meanprocess.maps._slices import Slices, are_dates, places_of

MOST_READINGS = 200_000_000
# A site takes the nearest unit within this many of their widths, as a gauge on a coast must.
_REACH = 1.5
_WINDOW = 256


def coordinates(table: Any, fine: Fine, role: str) -> tuple[Array, Array]:
    """Each row's x and y in the fine map's CRS, or NaN."""
    support, axes = fine.support, fine.frame.axes[::-1] if fine.frame else ("x", "y")
    if not len(table):
        raise InputError(f"{role} has no rows. Give some.")
    if is_regions(table):
        if (table.crs is None) != (support.crs is None):
            raise InputError(
                f"Only one of {role} and {fine.role} has a CRS. Set the other's, with .set_crs() or .rio.write_crs()."
            )
        # The bounds of a point that is empty, or absent, are NaN.
        (x, y), crs = shapely.bounds(table.geometry.array).T[:2], table.crs
    else:
        choices = [
            (axes, support.crs),
            *[(("lon", "lat"), WGS84)] * (support.crs is not None),
            (("x", "y"), support.crs),
        ]
        names, crs = next(((names, crs) for names, crs in choices if {*names} <= {*table}), (None, None))
        if names is None:
            raise InputError(
                f"{role} has the columns {listing(table)}, which do not say where each row lies. Give it "
                f"{listing(axes)}{' or lon and lat' * (support.crs is not None and axes != ('lon', 'lat'))}, or points."
            )
        unit = fine.frame.unit if fine.frame and crs is support.crs else 1.0
        x, y = (as_numbers(table[name], f"Column {name!r} of {role}") * unit for name in names)
    plain, swapped = (np.array(reproject(*each, crs, support.crs)) for each in ((x, y), (y, x)))
    inside = _inside(fine, *plain)
    if inside.mean() < 0.5 and _inside(fine, *swapped).sum() > 2 * inside.sum():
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


def _inside(fine: Fine, x: Array, y: Array, margin: float = 0.0) -> Mask:
    """Within the map's extent, or a `margin` of that beyond it."""
    support = fine.support
    if isinstance(support, Grid):
        spans = zip(support.locate(x, y), support.shape, strict=True)
        return np.asarray(np.all([np.abs(at - size / 2) <= size * (0.5 + margin) + 1 for at, size in spans], axis=0))
    low, high = support.extent.reshape(2, 2)
    return np.asarray(
        np.all(np.abs(np.column_stack([x, y]) - (low + high) / 2) <= (high - low) * (0.55 + margin), axis=1)
    )


def own_covariates(table: Any, fine: Fine, role: str) -> dict[str, Array]:
    """Columns that are named as covariates, each as the model's columns."""
    found = {}
    for layer in (layer for layer in fine.layers if layer.name in table):
        if layer.classes is None:
            found[layer.name] = as_numbers(table[layer.name], f"Column {layer.name!r} of {role}")[:, None]
        else:
            codes = label_codes(table[layer.name], list(layer.classes))[:, None]
            found[layer.name] = np.where(codes < 0, np.nan, codes == np.arange(len(layer.classes)))
    return found


def distinct_sites(*columns: Array) -> tuple[Indices, Indices]:
    """Each row's site, and each site's first row. Rows that agree in all these columns share a site."""
    keys = pd.DataFrame(np.column_stack(columns))
    site = keys.groupby(list(keys.columns), dropna=False).ngroup().to_numpy()
    return site, np.unique(site, return_index=True)[1]


def sites_at(x: Array, y: Array, covariates: dict[str, Array], reader: Reader) -> Sites:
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
        home = reader.homes(shares, places[placed[own]], np.ones(own.size, bool))
        entries += [np.array([placed[own[shares.col]], shares.row]), np.array([placed[own], home])[:, home >= 0]]
    site, cell = np.hstack(entries)
    cells = sparse.csr_array((np.ones(site.size), (site, cell)), (x.size, len(reader.anchors)))
    return Sites(places, index, cells, _REACH * pixel_width(support), covariates)


def slices_of_rows(table: Any, slices: Slices, role: str) -> Indices:
    """For each row its slices, or −1, of shape (n_rows, n_slices_a_row). It holds along any dimension that it lacks."""
    named = {dim: "time" if dim == slices.time else dim for dim in slices.sizes}
    named = {dim: name for dim, name in named.items() if name in table}
    if slices.time is not None and slices.time not in named and slices.sizes[slices.time] > 1:
        raise InputError(
            f"The map has {slices.sizes[slices.time]} steps in time, but {role} has no column 'time'. Add one."
        )
    numbers, matched = slices.numbers.transpose(*named, ...).to_numpy(), np.ones(len(table), bool)
    steps = [(pd.Index(table[name]), slices.steps(dim), name) for dim, name in named.items()]
    if slices.time is None and "time" in table:
        if (date := slices.dates()) is not None:
            steps.append((pd.Index(table["time"]), date, "time"))
        elif table["time"].nunique() > 1:
            raise InputError(
                f"{role} has {table['time'].nunique()} times, but the map has none. Keep one, or date the map."
            )
    places = [places_of(offered, wanted) for offered, wanted, _ in steps]
    for (offered, wanted, name), found in zip(steps, places, strict=True):
        if found.max(initial=-1) < 0:
            own = offered.dropna().unique().sort_values()
            span = f"run from {own[0]} to {own[-1]}" if own.size else "are all missing"
            raise InputError(
                f"No {name} of {role} matches the map's: its dates or steps {span}, and the map's run from "
                f"{wanted[0]} to {wanted[-1]}. Check the order of day and month, the year and the time of day."
            )
        matched &= found >= 0
    found = (
        numbers[tuple(places[: len(named)])].reshape(len(table), -1)
        if named
        else np.tile(numbers.ravel(), (len(table), 1))
    )
    return np.where(matched[:, None], found, -1)


def readings_table(given: Any, value: str | None, fine: Fine) -> tuple[Any, str]:
    """A row for each reading, and the column of its value."""
    if value is None and isinstance(given, xr.DataArray):
        value = str(given.name or "value")
    table = station_table(given, value=value)
    if value is None:
        placing = {"lon", "lat", "x", "y", "time", "station", *(fine.frame.axes if fine.frame else ()), *fine.classes}
        offered = [name for name in table.select_dtypes("number") if name not in placing]
        if len(offered) != 1:
            raise InputError(
                f"Name the stations' column of readings (value= or --value), among {listing(offered or table)}. "
                "If each station has a column, give a table of their places too (--places)."
            )
        value = str(offered[0])
    readings = as_numbers(table[value], f"Column {value!r} of stations")
    if np.isinf(readings).any() or np.isnan(readings).all():
        raise InputError(f"Column {value!r} of stations is infinite somewhere, or has no reading. Correct it.")
    return table[np.isfinite(readings)], value


def own_slices(table: Any) -> Slices:
    """With no coarse map, the steps are the stations' own."""
    if "time" not in table:
        return Slices({}, xr.Dataset())
    coords = xr.Dataset(coords={"time": np.sort(table["time"].dropna().unique())})
    return Slices({"time": coords.sizes["time"]}, coords)


@dataclass(frozen=True, eq=False)
class Stations:
    """A row for each place, in the fine map's CRS. `values` has shape (n_places, n_slices).

    `labels` has each place's entry in the column `station`, if there is one.
    """

    x: Array
    y: Array
    covariates: dict[str, Array]
    values: Array
    slices: Slices
    labels: list[Any]

    @classmethod
    def of(cls, table: Any, value: str, fine: Fine, slices: Slices) -> Stations:
        x, y = coordinates(table, fine, "stations")
        covariates, readings = own_covariates(table, fine, "stations"), as_numbers(table[value], "The readings")
        numbers, near = slices_of_rows(table, slices, "stations"), _inside(fine, x, y, 0.25)
        _warn_of_other_hours(table, numbers[:, 0] >= 0, distinct_sites(x, y)[0], slices)
        if not near.all():
            named = listing(table.index[~near][:1000])
            warn(f"The stations in rows {named} have no place, or lie far outside {fine.role}, and are left out.")
        if (wild := wild_values(readings[:, None])[:, 0]).any():
            warn(
                f"The stations have {listing(f'{each:.7g}' for each in np.unique(readings[wild]))} in rows "
                f"{listing(table.index[wild][:1000])}, far from all other readings, so nothing is learned from it. "
                "Correct it, or mark it as missing."
            )
        used = np.flatnonzero(near & ~wild & (numbers[:, 0] >= 0))
        site, first = distinct_sites(*(each[used] for each in (x, y, *covariates.values())))
        first = used[first]
        if first.size * slices.size > MOST_READINGS:
            raise InputError(
                f"{first.size:,} stations by {slices.size:,} steps pass the limit of {MOST_READINGS:,}. "
                "Fit a year at a time."
            )
        # Repeats at one place and time are averaged: they share the error of standing for their surroundings.
        slots, size = (site[:, None] * slices.size + numbers[used]).ravel(), first.size * slices.size
        count = np.bincount(slots, minlength=size)
        means = np.bincount(slots, np.repeat(readings[used], numbers.shape[1]), size) / np.where(count, count, np.nan)
        own = {name: each[first] for name, each in covariates.items()}
        labels = table["station"].iloc[first].tolist() if "station" in table else []
        return cls(x[first], y[first], own, means.reshape(first.size, -1), slices, labels)

    def within(self, bounds: tuple[float, float], name: str) -> Stations:
        return replace(self, values=checked_values(self.values, name, self.names, "mean", bounds, None)[0])

    def names(self, rows: Indices) -> str:
        return listing(map(self._name, rows[:1000]))

    def _name(self, row: int) -> str:
        return f"station {self.labels[row]}" if self.labels else f"x={self.x[row]:.7g} y={self.y[row]:.7g}"

    def readings(self, rows: Indices, slices: Indices) -> str:
        """Name some readings for a message."""
        named = [
            f"{self.values[row, each]:.7g} at {self._name(row)}"
            + f" ({self.slices.name(each)})" * bool(self.slices.sizes)
            for row, each in zip(rows[:3], slices, strict=False)
        ]
        return ", ".join(named) + f" and {rows.size - 3:,} more like them" * (rows.size > 3)


def _warn_of_other_hours(table: Any, matched: Mask, site: Indices, slices: Slices) -> None:
    """Once any reading matches a daily map to the second, those at other times of its days are left out."""
    dates = slices.dates()
    if matched.all() or dates is None or "time" not in table or not are_dates(dates):
        return
    codes, times = pd.factorize(table["time"])
    days = [date.strftime("%Y-%m-%d") for date in dates]
    if len({*days}) < len(days) or not are_dates(times):
        return
    lost = ~matched & (codes >= 0) & pd.Index([time.strftime("%Y-%m-%d") for time in times]).isin(days)[codes]
    # A map with a time of day may be a snapshot, which only needs one reading of each station.
    if any(getattr(date, "hour", 0) for date in dates):
        lost &= ~np.isin(site, site[matched])
    if lost.any():
        warn(
            f"Rows {listing(table.index[lost][:1000])} of stations fall on the map's days but at other times, and are "
            "left out. If the map holds daily values, give each station one reading a day, with no time of day."
        )


def check_units(readings: Array, beside: Array, name: str, units: tuple[str | None, str | None]) -> None:
    """`beside` has the product's value at each reading. `units` are the stations' and the product's, where stated."""
    both = np.isfinite(readings + beside)
    if not both.any():
        return
    own, theirs = readings[both].mean(), beside[both].mean()
    gap, spread = abs(own - theirs), max(readings[both].std(), beside[both].std())
    found = f"The stations read {own:.4g} on average where {name!r} has {theirs:.4g}"
    stated = f" (their units are given as {units[0]!r} and {units[1]!r})" if all(units) and units[0] != units[1] else ""
    low, high = sorted([own, theirs])
    if abs(gap - 273.15) < 20 and gap > 5 * spread and -90 < low < 60:
        raise InputError(
            f"{found}{stated}: one seems to be in kelvins, and the other in °C. Convert them to the same units."
        )
    slope = readings[both].std() / (beside[both].std() or np.inf)
    if gap > 12 and abs(high - 1.8 * low - 32) < gap / 4 and gap > 2 * spread and max(slope, 1 / (slope or 1e-9)) > 1.3:
        raise InputError(
            f"{found}{stated}: one seems to be in °F, and the other in °C. Convert them to the same units."
        )
    ratio = np.sqrt(np.mean(readings[both] ** 2) / (np.mean(beside[both] ** 2) or np.inf))
    if ratio and (max(ratio, 1 / ratio) > 8 or (stated and max(ratio, 1 / ratio) > 2)):
        warn(
            f"{found}{stated}, as if in other units. If so, convert them to the same units. "
            "The result is in the stations'."
        )
