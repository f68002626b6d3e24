"""The geometry of polygons, or of points, which serve as fine units that have no size."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from pyproj import CRS

from meanprocess._types import Array, Indices
from meanprocess.errors import InputError, listing
from meanprocess.geo._globe import WGS84, Shapes, move_shapes, position, warp_shapes
from meanprocess.geo._grid import Window


@dataclass(frozen=True, eq=False)
class Regions:
    """Laid out as a grid of one column, so that windows work alike on both."""

    shapes: Shapes
    crs: CRS | None
    labels: list[str]

    @classmethod
    def of(cls, table: Any, role: str, *, points: bool = False) -> Regions:
        if not len(table):
            raise InputError(f"{role} has no rows. Check the layer or the filter that made it.")
        regions = cls(np.array(table.geometry.array, dtype=object), table.crs, _labels(table))
        shapes, kinds = regions.shapes, shapely.get_type_id(regions.shapes)
        fitting = kinds == 0 if points and (kinds == 0).any() else np.isin(kinds, (3, 6))
        if (bad := np.flatnonzero(~fitting | shapely.is_empty(shapes))).size:
            wanted = "polygons or all points" if points else "polygons"
            raise InputError(
                f"{role} must be all {wanted}, but {listing(regions.names(bad))} are not. Drop those rows."
            )
        if (bad := np.flatnonzero(~shapely.is_valid(shapes))).size:
            raise InputError(
                f"{role} has invalid geometry in {listing(regions.names(bad))} "
                f"({shapely.is_valid_reason(shapes[bad[0]])}). Repair it with make_valid(method='structure')."
            )
        if regions.angular and np.abs(regions.extent[1::2]).max() > 90.001:
            raise InputError(f"{role} is said to be in degrees, but its y is beyond ±90. Set its true CRS.")
        return regions

    @property
    def angular(self) -> bool:
        return self.crs is not None and self.crs.is_geographic

    @property
    def are_points(self) -> bool:
        return bool(shapely.get_type_id(self.shapes[0]) == 0)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.shapes), 1

    @property
    def size(self) -> int:
        return len(self.shapes)

    @property
    def whole(self) -> Window:
        return slice(0, len(self.shapes)), slice(0, 1)

    @property
    def extent(self) -> Array:
        return np.asarray(shapely.total_bounds(self.shapes))

    def names(self, rows: Indices) -> list[str]:
        return [self.labels[row] for row in rows]

    def positions(self, window: Window) -> Array:
        return self._positions[window[0]]

    def areas(self, window: Window) -> Array:
        """In the units of `Grid.areas`. Points count equally."""
        return self._areas[window[0]]

    @cached_property
    def _positions(self) -> Array:
        # Part by part, because the parts of one region may lie on both sides of the date line.
        parts, owner = shapely.get_parts(self.shapes, return_index=True)
        x, y = shapely.get_coordinates(shapely.centroid(parts)).T
        places = position(x, y, self.crs, self.angular)
        sizes = np.ones(len(parts)) if self.are_points else shapely.area(parts)
        return np.column_stack([np.bincount(owner, sizes * along) / np.bincount(owner, sizes) for along in places.T])

    @cached_property
    def _areas(self) -> Array:
        if self.are_points:
            return np.ones(len(self.shapes))
        if self.crs is None or self.crs.geodetic_crs is None:
            return np.asarray(shapely.area(self.shapes))
        return np.asarray(shapely.area(equal_area(move_shapes(self.shapes, self.crs, WGS84))) * np.radians(1))


def equal_area(shapes: Shapes) -> Shapes:
    """From degrees to longitude and the sine of latitude."""
    return warp_shapes(shapes, lambda x, y: (x, np.sin(np.radians(y))))


def _labels(table: Any) -> list[str]:
    """Each row's index, with its name if a text column tells the rows apart."""
    texts = (table[name] for name in table.columns if isinstance(table[name].iloc[0], str))
    names = max(texts, key=lambda column: column.astype(str).nunique(), default=None)
    if names is None:
        return [f"row {row}" for row in table.index]
    return [f"{name} (row {row})" for row, name in names.items()]


def is_regions(source: object) -> bool:
    # By its members, so that a grid never waits for geopandas to load.
    return hasattr(type(source), "total_bounds") and hasattr(source, "columns")


def as_numbers(values: Any, what: str) -> Any:
    """A column or an array as floats."""
    try:
        return (
            values.to_numpy(np.float64, na_value=np.nan) if hasattr(values, "iloc") else np.asarray(values, np.float64)
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers ({error}). Correct it, or choose another.") from error
