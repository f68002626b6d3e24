"""The overlap of two grids."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix
from meanprocess.geo._globe import reproject
from meanprocess.geo._grid import Grid, StraightGrid, Window
from meanprocess.geo._support import LATTICE, ROUNDING, Overlap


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
