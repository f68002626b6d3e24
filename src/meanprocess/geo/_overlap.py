"""How much of each fine unit lies in each coarse cell, for every pairing of grids and polygons."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import shapely
from exactextract import exact_extract
from exactextract.feature import Feature, FeatureSource
from exactextract.raster import NumPyRasterSource
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix
from meanprocess.errors import InputError
from meanprocess.geo._globe import Shapes, move_shapes, position, reproject, turns, warp_shapes, wrapped
from meanprocess.geo._grid import Grid, StraightGrid, Window
from meanprocess.geo._regions import Regions, equal_area

Support: TypeAlias = Grid | Regions

# Coordinates stored in single precision miss each other by this share of a pixel.
ROUNDING = 5e-3
# A Fibonacci lattice in the unit square, which samples every direction evenly.
LATTICE = (np.arange(34) + 0.5) / 34, (np.arange(34) * 21 % 34 + 0.5) / 34
# Outlines from two sources never quite agree, so a cell may miss this much of the fine polygons and still be whole.
_OUTLINE_SLACK = 0.05


class Overlap(ABC):
    @abstractmethod
    def shares(self, window: Window) -> Matrix:
        """The share of each unit's area that lies in each cell, as a csr_array of shape (n_cells, n_units)."""

    @abstractmethod
    def covered(self, cells: Indices) -> Array:
        """The share of each cell's area that lies within the units' extent."""


def overlap(cells: Support, units: Support, roles: tuple[str, str]) -> Overlap:
    check_both_placed(cells, units, roles)
    if isinstance(units, Regions):
        return Listed(*(between_regions(cells, units) if isinstance(cells, Regions) else regions_in_grid(cells, units)))
    if isinstance(cells, Regions):
        return PolygonsOnGrid(cells, units)
    if isinstance(cells, StraightGrid) and isinstance(units, StraightGrid) and same_plane(cells, units):
        return Aligned(cells, units)
    return Sampled(cells, units)


def check_both_placed(cells: Support, units: Support, roles: tuple[str, str]) -> None:
    if (cells.crs is None) != (units.crs is None):
        bare, other, crs = (*roles, units.crs) if cells.crs is None else (*roles[::-1], cells.crs)
        raise InputError(
            f"{bare} has no CRS, but {other} is in {_describe(crs)}. Set it with .rio.write_crs(), .set_crs() or "
            "gdal_edit; open a NetCDF file with decode_coords='all' to keep the one that it has."
        )


def _describe(crs: object) -> str:
    code = getattr(crs, "to_authority", lambda: None)()
    return ":".join(code) if code else "no CRS" if crs is None else repr(getattr(crs, "name", crs))


def no_overlap(cells: Support, units: Support, roles: tuple[str, str]) -> InputError:
    def span(role: str, side: Support) -> str:
        west, south, east, north = side.extent
        return f"{role} spans x {west:.7g} to {east:.7g}, y {south:.7g} to {north:.7g} in {_describe(side.crs)}"

    spans = map(span, roles, (cells, units))
    return InputError(f"{roles[0]} and {roles[1]} do not overlap: {'; '.join(spans)}. Check both CRSs and extents.")


def with_known_width(grid: Support, other: Support | None) -> Support:
    """A lone row or column does not say how wide it is. It reaches across the other map, or has square pixels."""
    if _has_known_width(grid):
        return grid
    assert isinstance(grid, StraightGrid)
    if other is None or not _has_known_width(other):
        return _with_square_pixels(grid)
    west, south, east, north = other.extent
    x, y = reproject(np.array([west, west, east, east]), np.array([south, north, south, north]), other.crs, grid.crs)

    def edges(known: Array, centre: float, reached: Array) -> Array:
        reach = np.abs(reached - centre).max() or 1e-6 * (1 + abs(centre))
        return known if np.isfinite(known[0]) else centre + np.array([-reach, reach])

    x = wrapped(x, grid.x[0]) if grid.angular else x
    return replace(grid, x_edges=edges(grid.x_edges, grid.x[0], x), y_edges=edges(grid.y_edges, grid.y[0], y))


def _has_known_width(support: Support) -> bool:
    return not isinstance(support, StraightGrid) or bool(np.isfinite([support.x_edges[0], support.y_edges[0]]).all())


def _with_square_pixels(grid: StraightGrid) -> StraightGrid:
    if np.isnan([grid.x_edges[0], grid.y_edges[0]]).all():
        raise InputError("A grid of one pixel does not say how large it is. Give it bounds, or give a point instead.")
    half = np.nanmedian(np.append(np.diff(grid.x_edges), np.diff(grid.y_edges))) * np.array([-0.5, 0.5])
    return replace(grid, x_edges=grid.x + half) if np.isnan(grid.x_edges[0]) else replace(grid, y_edges=grid.y + half)


def spots(support: Support, cells: Indices) -> Array:
    """Positions spread evenly over each of these cells, of shape (len(cells), n_spots, 2 or 3)."""
    if isinstance(support, Grid):
        rows, columns = np.divmod(cells[:, None], support.shape[1])
        x, y = support.coordinates(rows + LATTICE[0], columns + LATTICE[1])
    else:
        scattered = [_scatter(shape) for shape in support.shapes[cells]]
        x, y = np.reshape(scattered, (cells.size, 2, LATTICE[0].size)).swapaxes(0, 1)
    return position(x, y, support.crs, support.angular)


def _scatter(shape: Any) -> Array:
    (west, south, east, north), steps = shape.bounds, np.arange(987)
    points = np.array(
        [west + (east - west) * (steps + 0.5) / 987, south + (north - south) * (steps * 610 % 987 + 0.5) / 987]
    )
    points = np.hstack(
        [points[:, shapely.contains_xy(shape, *points)], shapely.get_coordinates(shape.representative_point()).T]
    )
    return np.asarray(points[:, (LATTICE[0] * points.shape[1]).astype(int)])


def same_plane(cells: StraightGrid, units: StraightGrid) -> bool:
    """Whether the two CRSs, however they are spelt, put the units in the same place."""
    rows, columns = np.meshgrid(*(np.linspace(0.5, size - 0.5, 3) for size in units.shape))
    x, y = units.coordinates(rows, columns)
    moved = units.locate(*reproject(x, y, units.crs, cells.crs))
    return cells.angular == units.angular and np.allclose(moved, units.locate(x, y), rtol=0, atol=ROUNDING)


class Aligned(Overlap):
    def __init__(self, cells: StraightGrid, units: StraightGrid) -> None:
        self._rows, self._rows_covered = _along(cells.y_edges, units.y_edges, [0])
        self._columns, self._columns_covered = _along(
            cells.x_edges, units.x_edges, [-720, -360, 0, 360, 720] if cells.angular else [0]
        )

    def shares(self, window: Window) -> Matrix:
        return sparse.csr_array(sparse.kron(self._rows[:, window[0]], self._columns[:, window[1]], format="coo"))

    def covered(self, cells: Indices) -> Array:
        rows, columns = np.divmod(cells, self._columns_covered.size)
        return np.asarray(self._rows_covered[rows] * self._columns_covered[columns])


def _along(cell_edges: Array, unit_edges: Array, shifts: list[int]) -> tuple[Matrix, Array]:
    """Shares along one axis, and how much of each cell the units span."""
    shape, widths = (cell_edges.size - 1, unit_edges.size - 1), np.diff(unit_edges)
    shares = sparse.csr_array(shape)
    for shift in shifts:
        edges = cell_edges + shift
        # An edge that misses a unit's by rounding alone is that edge.
        nearest = np.rint(np.interp(edges, unit_edges, np.arange(unit_edges.size))).astype(int)
        close = np.abs(edges - unit_edges[nearest]) < ROUNDING * np.minimum(
            widths[nearest.clip(max=shape[1] - 1)], np.diff(edges).min()
        )
        edges = np.where(close, unit_edges[nearest], edges)
        cuts = np.union1d(edges, unit_edges)
        cells, units = (np.searchsorted(side, cuts[:-1], side="right") - 1 for side in (edges, unit_edges))
        inside = (cells >= 0) & (cells < shape[0]) & (units >= 0) & (units < shape[1])
        shares += sparse.csr_array(
            (np.diff(cuts)[inside] / widths[units[inside]], (cells[inside], units[inside])), shape
        )
    return shares, shares @ widths / np.diff(cell_edges)


class Sampled(Overlap):
    """For grids that cross at any angle. Only pixels whose corners lie in different cells are sampled."""

    def __init__(self, cells: Grid, units: Grid) -> None:
        self._cells, self._units = cells, units

    def shares(self, window: Window) -> Matrix:
        def cell_at(x: Array, y: Array) -> Indices:
            return self._cells.pixel_at(*reproject(x, y, self._units.crs, self._cells.crs))

        corners = cell_at(*self._units.corners(window))
        first = corners[:-1, :-1]
        mixed = ((first != corners[1:, :-1]) | (first != corners[:-1, 1:]) | (first != corners[1:, 1:])).ravel()
        rows, columns = (side.ravel()[mixed] for side in np.mgrid[window])
        cells = np.append(first.ravel()[~mixed], _sample(self._units, rows, columns, cell_at))
        units = np.append(np.flatnonzero(~mixed), np.repeat(np.flatnonzero(mixed), LATTICE[0].size))
        data = np.where(mixed[units], 1 / LATTICE[0].size, 1.0)[cells >= 0]
        return sparse.csr_array((data, (cells[cells >= 0], units[cells >= 0])), (self._cells.size, mixed.size))

    def covered(self, cells: Indices) -> Array:
        def unit_at(x: Array, y: Array) -> Indices:
            return self._units.pixel_at(*reproject(x, y, self._cells.crs, self._units.crs))

        rows, columns = np.divmod(cells, self._cells.shape[1])
        return np.asarray(np.mean(_sample(self._cells, rows, columns, unit_at) >= 0, axis=1))


def _sample(grid: Grid, rows: Indices, columns: Indices, find: Callable[[Array, Array], Indices]) -> Indices:
    """What `find` gives on a lattice inside each pixel, of shape (n_pixels, n_samples)."""
    runs = np.array_split(np.arange(rows.size), rows.size // 8192 + 1)
    samples = (grid.coordinates(rows[run, None] + LATTICE[0], columns[run, None] + LATTICE[1]) for run in runs)
    return np.concatenate([find(x, y) for x, y in samples])


class _Outline(Feature):  # type: ignore[misc]
    def __init__(self, wkb: bytes) -> None:
        super().__init__()
        self._wkb = wkb

    def geometry(self) -> bytes:
        return self._wkb

    def fields(self) -> list[str]:
        return []


class _Outlines(FeatureSource):  # type: ignore[misc]
    """Shapes as exactextract takes them fastest, and with no CRS for it to act on."""

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self._shapes = shapes

    def __iter__(self) -> Iterator[_Outline]:
        return map(_Outline, shapely.to_wkb(self._shapes))

    def count(self) -> int:
        return len(self._shapes)

    def srs_wkt(self) -> None:
        return None


def coverage(shapes: Shapes, window: Window) -> tuple[Indices, Indices, Array]:
    """For polygons drawn in columns and rows: a polygon, a pixel of the window, and how much of it is covered."""
    if not len(shapes):
        return np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
    rows, columns = window
    height, width = rows.stop - rows.start, columns.stop - columns.start
    ones = NumPyRasterSource(np.ones((height, width), np.int8), columns.start, rows.start, columns.stop, rows.stop)
    found = [feature["properties"] for feature in exact_extract(ones, _Outlines(shapes), ["cell_id", "coverage"])]
    # exactextract counts rows from the top.
    from_top, column = np.divmod(np.concatenate([each["cell_id"] for each in found]).astype(np.intp), width)
    owners = np.repeat(np.arange(len(shapes)), [len(each["cell_id"]) for each in found])
    return (
        owners,
        (height - 1 - from_top) * width + column,
        np.concatenate([each["coverage"] for each in found], dtype=float),
    )


def _tidy(shares: Matrix, rounding: float) -> Matrix:
    """Drop slivers, unless they are all that a cell has, and let a unit that is all but whole be whole."""
    shares = sparse.coo_array(shares)
    shares.sum_duplicates()
    kept = shares.data > rounding * np.minimum(shares.sum(axis=1), 1)[shares.row] + 1e-9
    cells, units, data = shares.row[kept], shares.col[kept], shares.data[kept]
    total = np.bincount(units, data)[units]
    return sparse.csr_array((data / np.where(abs(total - 1) < 2 * rounding, total, 1), (cells, units)), shares.shape)


class PolygonsOnGrid(Overlap):
    """Polygons are redrawn in rows and columns, where any grid is regular."""

    def __init__(self, regions: Regions, grid: Grid) -> None:
        shapes = move_shapes(regions.shapes, regions.crs, grid.crs)
        self._count, self._shape = len(shapes), grid.shape
        if isinstance(grid, StraightGrid):
            self.drawn = warp_shapes(
                turns(shapes) if grid.angular else shapes, lambda x, y: grid.locate_unwrapped(x, y)[::-1]
            )
        else:
            self.drawn = warp_shapes(shapes, lambda x, y: grid.locate(x, y)[::-1])

    def shares(self, window: Window) -> Matrix:
        rows, columns = window
        near = np.flatnonzero(
            shapely.intersects(self.drawn, shapely.box(columns.start, rows.start, columns.stop, rows.stop))
        )
        shapes, units, data = coverage(self.drawn[near], window)
        cells, n_units = near[shapes] % self._count, (rows.stop - rows.start) * (columns.stop - columns.start)
        kept = data > 1e-6 * np.minimum(self._sizes[cells], 1)
        return sparse.csr_array((data[kept], (cells[kept], units[kept])), (self._count, n_units))

    @cached_property
    def _sizes(self) -> Array:
        return np.asarray(shapely.area(self.drawn).reshape(-1, self._count).max(axis=0))

    def covered(self, cells: Indices) -> Array:
        parts = self.drawn.reshape(-1, self._count)[:, cells]
        inside = shapely.area(shapely.intersection(parts, shapely.box(0, 0, *self._shape[::-1]))).sum(axis=0)
        return np.asarray(inside / self._sizes[cells].clip(min=1e-300))


class Listed(Overlap):
    """Units that are regions are few enough to be worked out at once. Their extent is their convex hull."""

    def __init__(self, shares: Matrix, covered: Array) -> None:
        self._shares, self._covered = shares, np.where(covered > 1 - _OUTLINE_SLACK, 1, covered)

    def shares(self, window: Window) -> Matrix:
        return self._shares[:, window[0]]

    def covered(self, cells: Indices) -> Array:
        return self._covered[cells]


def regions_in_grid(grid: Grid, units: Regions) -> tuple[Matrix, Array]:
    shape = (grid.size, len(units.shapes))
    if units.are_points:
        cells = grid.pixel_at(*reproject(shapely.get_x(units.shapes), shapely.get_y(units.shapes), units.crs, grid.crs))
        inside = np.flatnonzero(cells >= 0)
        return sparse.csr_array((np.ones(inside.size), (cells[inside], inside)), shape), np.ones(shape[0])
    on_grid = PolygonsOnGrid(units, grid)
    areas = on_grid.shares(grid.whole).T * grid.areas(grid.whole)[:, None]
    shares = _tidy(areas * (on_grid.covered(np.arange(shape[1])) / areas.sum(axis=0).clip(min=1e-300)), ROUNDING)
    touched, covered = np.flatnonzero(np.diff(shares.indptr)), np.zeros(shape[0])
    rows, columns = np.divmod(touched, grid.shape[1])
    covered[touched] = _within_hull(
        shapely.box(columns, rows, columns + 1, rows + 1), on_grid.drawn.reshape(-1, shape[1])
    )
    return shares, covered


def between_regions(cells: Regions, units: Regions) -> tuple[Matrix, Array]:
    shape = (len(cells.shapes), len(units.shapes))
    coarse, fine = move_shapes(cells.shapes, cells.crs, units.crs), units.shapes
    if units.angular:
        coarse, fine = (coarse, turns(fine)) if units.are_points else (equal_area(coarse), turns(equal_area(fine)))
    rows, columns = shapely.STRtree(fine).query(coarse, predicate="intersects")
    if units.are_points:
        # A point on a border is shared by the polygons that meet there.
        data = 1 / np.bincount(columns % shape[1])[columns % shape[1]]
        return sparse.csr_array((data, (rows, columns % shape[1])), shape), np.ones(shape[0])
    shapely.prepare(coarse)
    data, cut = np.ones(rows.size), ~shapely.contains_properly(coarse[rows], fine[columns])
    data[cut] = shapely.area(shapely.intersection(coarse[rows[cut]], fine[columns[cut]])) / shapely.area(
        fine[columns[cut]]
    )
    shares = _tidy(sparse.coo_array((data, (rows, columns % shape[1])), shape), ROUNDING)
    return shares, _within_hull(coarse, fine.reshape(-1, shape[1]))


def _within_hull(cells: Shapes, copies: Shapes) -> Array:
    hulls = shapely.union_all(shapely.convex_hull(shapely.geometrycollections(copies)))
    return np.asarray(shapely.area(shapely.intersection(cells, hulls)) / shapely.area(cells).clip(min=1e-300))
