"""Moving points and polygons between coordinate systems, and onto the unit sphere."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj import CRS, Transformer

from meanprocess._types import Array

Shapes: TypeAlias = NDArray[Any]
Move: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]

WGS84 = CRS.from_epsg(4326)
_PIECES_PER_SHAPE = 16


@lru_cache(maxsize=32)
def _transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def reproject(x: Array, y: Array, source: CRS | None, target: CRS | None) -> tuple[Array, Array]:
    """NaN where a point has no place in the target."""
    if source is None or target is None or source.srs == target.srs:
        return x, y
    x, y = _transformer(source.srs, target.srs).transform(x, y)
    placed = np.isfinite(x) & np.isfinite(y)
    return np.where(placed, x, np.nan), np.where(placed, y, np.nan)


def on_sphere(longitude: Array, latitude: Array) -> Array:
    """Unit vectors, along a new last axis."""
    east, north = np.radians(longitude), np.radians(latitude)
    parts = np.broadcast_arrays(np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north))
    return np.stack(parts, axis=-1)


def off_sphere(vectors: Array) -> tuple[Array, Array]:
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def position(x: Array, y: Array, crs: CRS | None, angular: bool) -> Array:
    """Coordinates in which distance is true: on the sphere where the place is known, otherwise in the plane."""
    if crs is not None and crs.geodetic_crs is not None:
        return on_sphere(*(reproject(x, y, crs, WGS84) if crs.is_projected or crs.is_derived else (x, y)))
    return on_sphere(x, y) if angular else np.stack(np.broadcast_arrays(x, y), axis=-1)


def wrapped(longitude: Array, centre: Array | float) -> Array:
    """The same meridians, within half a turn of `centre`."""
    return np.asarray(longitude - 360 * np.round((longitude - centre) / 360))


def move_shapes(shapes: Shapes, source: CRS | None, target: CRS | None) -> Shapes:
    """Reproject polygons or points. In degrees each polygon comes out in one piece, even across the date line."""
    if source is None or target is None or source.srs == target.srs:
        return shapes
    moved = _mapped(shapes, lambda x, y: reproject(x, y, source, target))
    if target.is_geographic:
        west, _, east, _ = shapely.bounds(moved).T
        for index in np.flatnonzero(east - west > 180):
            moved[index] = shapely.union_all([_unwrapped(part) for part in shapely.get_parts(moved[index])])
    return repaired(moved)


def warp_shapes(shapes: Shapes, move: Move) -> Shapes:
    """Apply a smooth map to polygons or points."""
    return repaired(_mapped(shapes, move))


def repaired(shapes: Shapes) -> Shapes:
    broken = ~shapely.is_valid(shapes)
    mended = shapes.copy()
    mended[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
    return mended


def _mapped(shapes: Shapes, move: Move) -> Shapes:
    # Straight sides bend under the map, so they are cut up first.
    lengths = shapely.length(shapes)
    dense = shapely.segmentize(shapes, np.where(lengths > 0, lengths / (4 * _PIECES_PER_SHAPE), 1.0))
    points, owner = shapely.get_coordinates(dense, return_index=True)
    points = np.column_stack(move(*points.T))
    lost = ~np.isfinite(points).all(axis=1)
    moved: Shapes = shapely.set_coordinates(shapely.force_2d(dense), np.where(lost[:, None], 0, points))
    moved[owner[lost]] = shapely.Polygon()
    return moved


def _unwrapped(polygon: Any) -> Any:
    def region(ring: Any) -> Any:
        x, y = shapely.get_coordinates(ring).T
        x = np.unwrap(x, period=360)
        if abs(x[-1] - x[0]) > 180:  # The ring goes round a pole.
            x, y = np.append(x, [x[-1], x[0]]), np.append(y, [np.copysign(90, y.mean())] * 2)
        return shapely.make_valid(shapely.Polygon(np.column_stack([x, y])), method="structure", keep_collapsed=False)

    holes = np.array([region(ring) for ring in polygon.interiors], dtype=object)
    return shapely.difference(region(polygon.exterior), shapely.union_all(turns(holes)))


def turns(shapes: Shapes) -> Shapes:
    """The shapes a turn to the west, as they are, and a turn to the east, in one array."""
    return np.concatenate(
        [shapely.transform(shapes, lambda xy, by=by: xy + np.array([by, 0])) for by in (-360, 0, 360)]
    )
