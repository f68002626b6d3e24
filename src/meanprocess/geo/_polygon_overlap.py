"""Overlaps in which either side is polygons or points."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import shapely
from exactextract import exact_extract
from exactextract.feature import JSONFeatureSource
from exactextract.raster import NumPyRasterSource
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix
from meanprocess.geo._globe import Shapes, move_shapes, reproject, turns, warp_shapes
from meanprocess.geo._grid import Grid, StraightGrid, Window
from meanprocess.geo._regions import Regions, equal_area
from meanprocess.geo._support import ROUNDING, Overlap

# Outlines from two sources never quite agree, so a cell may miss this much of the fine polygons and still be whole.
_OUTLINE_SLACK = 0.05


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
        frame = (columns.start, rows.start, columns.stop, rows.stop)
        height, width = rows.stop - rows.start, columns.stop - columns.start
        near = np.flatnonzero(shapely.intersects(self.drawn, shapely.box(*frame)))
        if not near.size:
            return sparse.csr_array((self._count, height * width))
        features = JSONFeatureSource(
            [{"type": "Feature", "properties": {}, "geometry": shape.__geo_interface__} for shape in self.drawn[near]]
        )
        ones = NumPyRasterSource(np.ones((height, width), np.int8), *frame)
        found = [feature["properties"] for feature in exact_extract(ones, features, ["cell_id", "coverage"])]
        data = np.concatenate([each["coverage"] for each in found]).astype(np.float64)
        # exactextract counts rows from the top.
        from_top, column = np.divmod(np.concatenate([each["cell_id"] for each in found]).astype(np.intp), width)
        cells = np.repeat(near % self._count, [len(each["cell_id"]) for each in found])
        kept = data > 1e-6 * np.minimum(self._sizes[cells], 1)
        units = (height - 1 - from_top) * width + column
        return sparse.csr_array((data[kept], (cells[kept], units[kept])), (self._count, height * width))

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
