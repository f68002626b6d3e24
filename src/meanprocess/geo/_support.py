"""What grids and regions have in common, as the things that values lie on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import shapely

from meanprocess._types import Array, Indices, Matrix
from meanprocess.errors import InputError
from meanprocess.geo._globe import position, reproject, wrapped
from meanprocess.geo._grid import Grid, StraightGrid, Window
from meanprocess.geo._regions import Regions

Support: TypeAlias = Grid | Regions

# Coordinates stored in single precision miss each other by this share of a pixel.
ROUNDING = 5e-3
# A Fibonacci lattice in the unit square, which samples every direction evenly.
LATTICE = (np.arange(34) + 0.5) / 34, (np.arange(34) * 21 % 34 + 0.5) / 34


class Overlap(ABC):
    @abstractmethod
    def shares(self, window: Window) -> Matrix:
        """The share of each unit's area that lies in each cell, as a csr_array of shape (n_cells, n_units)."""

    @abstractmethod
    def covered(self, cells: Indices) -> Array:
        """The share of each cell's area that lies within the units' extent."""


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


def with_known_width(grid: Support, other: Support) -> Support:
    """A lone row or column does not say how wide it is. It is taken to reach across the other map."""
    if not isinstance(grid, StraightGrid) or np.isfinite([grid.x_edges[0], grid.y_edges[0]]).all():
        return grid
    west, south, east, north = other.extent
    x, y = reproject(np.array([west, west, east, east]), np.array([south, north, south, north]), other.crs, grid.crs)

    def edges(known: Array, centre: float, reached: Array) -> Array:
        reach = np.abs(reached - centre).max() or 1e-6 * (1 + abs(centre))
        return known if np.isfinite(known[0]) else centre + np.array([-reach, reach])

    x = wrapped(x, grid.x[0]) if grid.angular else x
    return replace(grid, x_edges=edges(grid.x_edges, grid.x[0], x), y_edges=edges(grid.y_edges, grid.y[0], y))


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
