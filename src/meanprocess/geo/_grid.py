"""The geometry of grids. A pixel's row and column are its lower edges, so its centre is at (row + ½, column + ½)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from pyproj import CRS
from scipy.interpolate import make_interp_spline
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices
from meanprocess.geo._globe import off_sphere, on_sphere, position, wrapped

Window: TypeAlias = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Grid(ABC):
    """`angular` grids have coordinates in degrees, even where the `crs` is not known."""

    crs: CRS | None
    angular: bool

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def coordinates(self, rows: Array | Indices, columns: Array | Indices) -> tuple[Array, Array]:
        """x and y at fractional rows and columns, which broadcast."""

    @abstractmethod
    def locate(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Fractional rows and columns, which run on past the grid's edges."""

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def whole(self) -> Window:
        return slice(0, self.shape[0]), slice(0, self.shape[1])

    def centres(self, window: Window) -> tuple[Array, Array]:
        rows, columns = np.ogrid[window]
        return self.coordinates(rows + 0.5, columns + 0.5)

    def corners(self, window: Window) -> tuple[Array, Array]:
        rows, columns = (np.arange(side.start, side.stop + 1.0) for side in window)
        return self.coordinates(rows[:, None], columns[None])

    @property
    def middle(self) -> Window:
        """The one pixel that stands for all in size."""
        rows, columns = (slice(size // 2, size // 2 + 1) for size in self.shape)
        return rows, columns

    def positions(self, window: Window) -> Array:
        """Of shape (n_pixels, 2 or 3)."""
        places = position(*self.centres(window), self.crs, self.angular)
        return places.reshape(-1, places.shape[-1])

    def areas(self, window: Window) -> Array:
        """True areas, of shape (n_pixels,): in steradians, or in the plane's own units."""
        corners = position(*self.corners(window), self.crs, self.angular)
        corners = np.pad(corners, [(0, 0), (0, 0), (0, 3 - corners.shape[-1])])
        normals = np.cross(corners[1:, 1:] - corners[:-1, :-1], corners[1:, :-1] - corners[:-1, 1:])
        return np.asarray(np.linalg.norm(normals, axis=-1).ravel() / 2)

    def pixel_at(self, x: Array, y: Array) -> Indices:
        """The flat index of the pixel that holds each point, or −1."""
        (rows, columns), (height, width) = np.floor(self.locate(x, y)), self.shape
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        return np.where(inside, rows * width + columns, -1).astype(np.intp)

    @property
    def extent(self) -> Array:
        x, y = self.coordinates(*np.ix_(*(np.linspace(0, size, 9) for size in self.shape)))
        return np.array([np.nanmin(x), np.nanmin(y), np.nanmax(x), np.nanmax(y)])

    def names(self, pixels: Indices) -> list[str]:
        rows, columns = np.divmod(pixels, self.shape[1])
        return [f"x={x:.7g} y={y:.7g}" for x, y in zip(*self.coordinates(rows + 0.5, columns + 0.5), strict=True)]


@dataclass(frozen=True, eq=False)
class StraightGrid(Grid):
    """Rows and columns follow the axes, ascending, though not always evenly."""

    x: Array
    y: Array
    x_edges: Array
    y_edges: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.y.size, self.x.size

    def coordinates(self, rows: Array | Indices, columns: Array | Indices) -> tuple[Array, Array]:
        x = _through(np.arange(self.x_edges.size), self.x_edges, columns)
        x, y = np.broadcast_arrays(x, _through(np.arange(self.y_edges.size), self.y_edges, rows))
        return x, y

    def centres(self, window: Window) -> tuple[Array, Array]:
        x, y = np.broadcast_arrays(self.x[None, window[1]], self.y[window[0], None])
        return x, y

    def cropped(self, window: Window) -> StraightGrid:
        rows, columns = window
        y_edges, x_edges = self.y_edges[rows.start : rows.stop + 1], self.x_edges[columns.start : columns.stop + 1]
        return replace(self, x=self.x[columns], y=self.y[rows], x_edges=x_edges, y_edges=y_edges)

    def locate(self, x: Array, y: Array) -> tuple[Array, Array]:
        return self.locate_unwrapped(wrapped(x, self.x_edges[[0, -1]].mean()) if self.angular else x, y)

    def locate_unwrapped(self, x: Array, y: Array) -> tuple[Array, Array]:
        rows = _through(self.y_edges, np.arange(self.y_edges.size), y)
        return rows, _through(self.x_edges, np.arange(self.x_edges.size), x)

    def areas(self, window: Window) -> Array:
        if not self.angular:
            return super().areas(window)
        # Cosine weights, as users take them. A pixel on a pole must still count, so it keeps a trace.
        heights = np.diff(self.y_edges) * np.cos(np.radians(self.y)).clip(min=1e-6)
        return np.outer(np.radians(heights[window[0]]), np.radians(np.diff(self.x_edges)[window[1]])).ravel()


def _through(knots: Array | Indices, values: Array | Indices, at: Array | Indices) -> Array:
    return np.asarray(make_interp_spline(knots, values, k=1)(at))


@dataclass(frozen=True, eq=False)
class CurvedGrid(Grid):
    """Each pixel has its own x and y, of shape (n_rows, n_columns)."""

    x: Array
    y: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.x.shape[0], self.x.shape[1]

    def _lift(self, x: Array, y: Array) -> Array:
        return on_sphere(x, y) if self.angular else np.stack(np.broadcast_arrays(x, y), axis=-1)

    @cached_property
    def _mesh(self) -> Array:
        return self._lift(self.x, self.y)

    @cached_property
    def _tree(self) -> Any:
        return KDTree(self._mesh.reshape(self.x.size, -1))

    def _bilinear(self, rows: Array | Indices, columns: Array | Indices) -> tuple[Array, Array, Array]:
        """The mesh between its points, and its slopes along rows and along columns."""
        i, j = (
            np.floor(at - 0.5).clip(0, n - 2).astype(int) for at, n in zip((rows, columns), self.shape, strict=True)
        )
        u, v, mesh = (rows - 0.5 - i)[..., None], (columns - 0.5 - j)[..., None], self._mesh
        up, right = mesh[i + 1, j] - mesh[i, j], mesh[i, j + 1] - mesh[i, j]
        twist = mesh[i + 1, j + 1] - mesh[i, j] - up - right
        return mesh[i, j] + u * up + v * right + u * v * twist, up + v * twist, right + u * twist

    def coordinates(self, rows: Array | Indices, columns: Array | Indices) -> tuple[Array, Array]:
        points = self._bilinear(rows, columns)[0]
        return off_sphere(points) if self.angular else (points[..., 0], points[..., 1])

    def locate(self, x: Array, y: Array) -> tuple[Array, Array]:
        goal = self._lift(x, y)
        placed = np.asarray(np.isfinite(goal).all(axis=-1))
        goal = np.where(placed[..., None], goal, self._mesh[0, 0])
        start = np.stack(np.divmod(self._tree.query(goal)[1], self.shape[1]), axis=-1) + 0.5
        index = start
        for _ in range(3):  # Newton's method, from the nearest centre.
            point, *slopes = self._bilinear(index[..., 0], index[..., 1])
            # On the sphere, only the direction of the point matters.
            aim = goal * np.linalg.norm(point, axis=-1, keepdims=True) if self.angular else goal
            jacobian = np.stack(slopes, axis=-2)
            normal = jacobian @ jacobian.swapaxes(-1, -2) + 1e-30 * np.eye(2)
            index = index + np.linalg.solve(normal, jacobian @ (aim - point)[..., None])[..., 0]
        # The far side of the globe lies straight below the grid, and must not be taken for a part of it.
        if self.angular:
            placed &= np.sum(goal * self._bilinear(start[..., 0], start[..., 1])[0], axis=-1) > 0
        return np.where(placed, index[..., 0], np.nan), np.where(placed, index[..., 1], np.nan)
