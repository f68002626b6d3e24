"""Reading what a test is told of its rows, by `serial`, `groups` and `places` or by a map itself, as an `Exchange`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from meanprocess._types import Array
from meanprocess.columns import as_frame, numbers
from meanprocess.errors import InputError, listing, unknown, warn
from meanprocess.significance._exchange import Exchange
from meanprocess.significance._groups import Groups
from meanprocess.significance._places import Places
from meanprocess.significance._series import Independent, Series

_LONGITUDES, _LATITUDES = {"lon", "long", "lng", "longitude"}, {"lat", "latitude"}
_MAP_AXES = {"x", "y", *_LONGITUDES, *_LATITUDES}


class _Table(NamedTuple):
    """A variable or a sample, with the places that it brought: its shapes, or positions. A grid has a row a pixel."""

    data: Any
    places: Any = None
    gridded: bool = False


@dataclass(frozen=True, eq=False)
class Design:
    """A test's options on how its rows depend on each other."""

    serial: bool = False
    groups: Any = None
    places: Any = None

    def __post_init__(self) -> None:
        if self.serial + (self.groups is not None) + (self.places is not None) > 1:
            raise InputError(
                "Give only one of `serial` (or `lags`), `groups` and `places`. For many series, or many small maps, "
                "`groups` alone is enough: the rows of a group may depend on each other in any way."
            )

    def paired(self, variables: Mapping[str, Any]) -> tuple[dict[str, Any], Exchange]:
        """Variables whose rows belong together, without any columns that only describe the design."""
        tables = _without_blank_pixels(self._tables(variables))
        data = {name: table.data for name, table in tables.items()}
        given = self._given
        if names := _column_names(given):
            holder = next((name for name, each in data.items() if names[0] in getattr(each, "columns", ())), None)
            holder = holder or next(iter(data))
            given = self._columns(data[holder], names, holder)
            data = {name: _without(each, names) for name, each in data.items()}
        elif given is None and not self.serial:
            given = next((table.places for table in tables.values() if table.places is not None), None)
        name, first = next(iter(data.items()))
        return data, self._exchange({name: first}, [given])

    def pooled(self, samples: Mapping[str, Any], keys: Sequence[Hashable] = ()) -> tuple[dict[str, Any], Exchange]:
        """Samples, without any columns that only describe the design. An option may be a dictionary with `keys`."""
        tables = {name: _without_blank_pixels({name: each})[name] for name, each in self._tables(samples).items()}
        data, given = {name: table.data for name, table in tables.items()}, self._given
        if names := _column_names(given):
            parts = [self._columns(each, names, name) for name, each in data.items()]
            data = {name: _without(each, names) for name, each in data.items()}
        elif given is None:
            parts = [None if self.serial else table.places for table in tables.values()]
            if 0 < sum(part is None for part in parts) < len(parts):
                raise InputError("Only some of the samples are maps. Give `places` for all, or plain tables for all.")
        elif isinstance(given, Mapping) and set(given) == set(keys):
            parts = [given[key] for key in keys]
        elif isinstance(given, tuple | list) and len(given) == len(samples):
            parts = list(given)
        else:
            raise InputError(
                f"`{self._option}` must cover each of the {len(samples)} samples. Give one for each, as in "
                f"{self._option}=(of_x, of_y), or name columns that all the samples have."
            )
        return data, self._exchange(data, parts)

    def as_columns(self, data: Any, what: str) -> tuple[pd.DataFrame, dict[str, list[str]]]:
        """A plain table that holds the design too, so that rows can be dropped, and the option with its columns."""
        read = _table(data, what)
        table = as_frame(read.data, what)
        given = read.places if self._given is None else self._given
        if given is None:
            return table, {}
        if names := _column_names(given):
            return table, {self._option: names}
        self._check_rows(table, given, what)
        values = _positions(given) if self.groups is None else as_frame(given, "groups").to_numpy(object)
        added = {f"{self._option}[{place}]": column for place, column in enumerate(values.T)}
        return table.assign(**added), {self._option: list(added)}

    @property
    def _given(self) -> Any:
        return self.places if self.groups is None else self.groups

    @property
    def _option(self) -> str:
        return "places" if self.groups is None else "groups"

    def _tables(self, inputs: Mapping[str, Any]) -> dict[str, _Table]:
        tables = {name: _table(data, name) for name, data in inputs.items()}
        grids = [name for name, table in tables.items() if table.gridded]
        if grids and (self.serial or self._given is not None):
            raise InputError(
                f"{grids[0]} is a grid, which brings its own places. Leave out `serial`, `groups` and `places`, or "
                "give a table with a row for each observation."
            )
        return tables

    def _columns(self, data: Any, names: list[str], what: str) -> pd.DataFrame:
        frame = as_frame(data, what)
        if absent := [name for name in names if name not in frame.columns]:
            raise unknown("column", absent[0], frame.columns, f"{what}, as `{self._option}` says")
        return frame[names]

    def _exchange(self, data: Mapping[str, Any], parts: Sequence[Any]) -> Exchange:
        if parts[0] is None:
            return Series() if self.serial else Independent()
        for (name, each), part in zip(data.items(), parts, strict=True):
            self._check_rows(each, part, name)
        if self.groups is not None:
            return Groups.of(parts)
        positions = [_positions(part) for part in parts]
        if len({each.shape[1] for each in positions}) > 1:
            raise InputError("The samples' places are not in one system. Give all a CRS, or the same coordinates.")
        return Places(np.concatenate(positions))

    def _check_rows(self, data: Any, given: Any, what: str) -> None:
        count = len(given if _has_shapes(given) else as_frame(given, self._option))
        if count != (n_rows := len(as_frame(data, what))):
            raise InputError(f"`{self._option}` has {count:,} rows, and {what} {n_rows:,}. Give one for each row.")
        indexes = [table.index for table in (data, given) if isinstance(table, pd.Series | pd.DataFrame)]
        if len(indexes) == 2 and not indexes[0].equals(indexes[1]) and indexes[1].isin(indexes[0]).all():
            warn(f"`{self._option}` has the index of {what} in another order. Rows are paired by position.")


def _column_names(option: Any) -> list[str]:
    """The columns that an option names. Two or three words are names, since no test takes so few rows."""
    if isinstance(option, str):
        return [option]
    few = isinstance(option, list | tuple) and len(option) <= 3
    return list(option) if few and all(isinstance(each, str) for each in option) else []


def _without(data: Any, names: list[str]) -> Any:
    return data.drop(columns=names, errors="ignore") if isinstance(data, pd.DataFrame) else data


def _has_shapes(data: Any) -> bool:
    # By its members, so that a plain table never waits for geopandas to load.
    return hasattr(type(data), "total_bounds")


def _table(data: Any, what: str) -> _Table:
    if _has_shapes(data) and isinstance(data, pd.DataFrame):
        shapes = data.geometry if data.active_geometry_name in data.columns else None
        return _Table(pd.DataFrame(data).select_dtypes(exclude="geometry"), shapes)
    if hasattr(type(data), "coords"):
        return _grid_table(data, what) or _Table(data, _station_positions(data, what))
    return _Table(data)


def _grid_table(source: Any, what: str) -> _Table | None:
    """A row for each pixel, and a column for each variable and each step of other dimensions. None if it is no grid."""
    from meanprocess.geo import grid_variables

    try:
        variables = grid_variables(source, what)
    except InputError:
        # A faulty map must not pass for a table of its rows and columns.
        if sum(str(name).casefold() in _MAP_AXES for name in source.indexes) > 1:
            raise
        return None
    grid = next(iter(variables.values())).frame.grid
    columns: dict[str, Array] = {}
    for name, (data, frame) in variables.items():
        if frame.grid.shape != grid.shape:
            raise InputError(f"The variables of {what} lie on different grids. Put them on one.")
        layers = frame.arrange(data).to_numpy().reshape(-1, grid.size)
        columns |= {name if len(layers) == 1 else f"{name} {step}": layer for step, layer in enumerate(layers)}
    table = pd.DataFrame(columns)
    # Two maps of one variable each are compared whatever their names, as two Series are.
    return _Table(table.iloc[:, 0] if table.shape[1] == 1 else table, grid.positions(grid.whole), gridded=True)


def _station_positions(source: Any, what: str) -> Array | None:
    """Where the rows of a DataArray are, if its first dimension has such coordinates."""
    from meanprocess.geo import point_axes, position

    try:
        (y, x), crs = point_axes(source, what)
    except InputError:
        return None
    if y.dims != tuple(source.dims)[:1]:
        return None
    return position(x.to_numpy(), y.to_numpy(), crs, crs is not None and crs.is_geographic)


def _without_blank_pixels(tables: dict[str, _Table]) -> dict[str, _Table]:
    """Paired grids without the pixels that any of them masks, such as the sea."""
    grids = [table for table in tables.values() if table.gridded]
    if not grids:
        return tables
    first = grids[0].places
    tolerance = 0.1 * np.linalg.norm(first[-1] - first[max(0, len(first) - 2)])
    same = (each.places.shape == first.shape and np.allclose(each.places, first, 0, tolerance) for each in grids)
    if len(grids) < len(tables) or not all(same):
        raise InputError(f"{listing(tables)} are not all on one grid. Put them on one, as with interp_like.")
    kept = pd.concat([table.data for table in grids], axis=1).notna().all(axis=1).to_numpy()
    return {name: _Table(table.data[kept], first[kept], gridded=True) for name, table in tables.items()}


def _positions(places: Any) -> Array:
    """Coordinates in which distance is true, of shape (n_rows, n_coordinates)."""
    if _has_shapes(places):
        return _centres(getattr(places, "geometry", places))
    frame = as_frame(places, "places")
    if not 1 <= frame.shape[1] <= 3:
        raise InputError(f"`places` has {frame.shape[1]:,} columns. Give two, x and y, or a GeoSeries.")
    positions = np.column_stack([numbers(column, "places") for _, column in frame.items()])
    if blanks := int(np.isnan(positions).any(axis=1).sum()):
        raise InputError(f"`places` is blank in {blanks:,} rows. Give each a place, or drop those rows.")
    names = [str(name).strip().casefold() for name in frame.columns]
    east, north = ([place for place, name in enumerate(names) if name in each] for each in (_LONGITUDES, _LATITUDES))
    if len(names) == 2 and east and north:
        from meanprocess.geo import position

        if np.abs(positions[:, north]).max() > 90:
            raise InputError("`places` has latitudes beyond ±90. Swap the columns, or name them x and y if projected.")
        return position(positions[:, east[0]], positions[:, north[0]], None, angular=True)
    return positions


def _centres(shapes: Any) -> Array:
    import shapely

    from meanprocess.geo import position

    # A point on the shape, because the centroid of one that the date line cuts lies on the far side of the globe.
    points = shapely.get_coordinates(shapely.point_on_surface(np.asarray(shapes)))
    if blanks := len(shapes) - len(points):
        raise InputError(f"{blanks:,} rows have no geometry. Give each a place, or drop those rows.")
    return position(points[:, 0], points[:, 1], shapes.crs, shapes.crs is not None and shapes.crs.is_geographic)
