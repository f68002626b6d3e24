"""Bring a variable from its own grid onto the one that the result will have, a tile at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from scipy import sparse

from meanprocess._types import Array, Matrix
from meanprocess.errors import InputError
from meanprocess.geo._frame import Frame, Variable
from meanprocess.geo._globe import reproject, wrapped
from meanprocess.geo._grid import Grid, StraightGrid, Window
from meanprocess.geo._overlap import Aligned, check_both_placed, coverage, no_overlap, same_plane, with_known_width
from meanprocess.geo._packing import Packing

CLASS = "__class"
_MOST_CLASSES = 1000
_PIXELS_AT_ONCE = 2**20
# Up to this many source pixels in a pixel, interpolating at as many points is as good as their overlap, and faster.
_MOST_SAMPLES = 16


def onto_frame(
    variable: Variable,
    frame: Frame,
    name: str,
    how: Literal["mean", "sum", "label", "shares"],
    classes: Sequence[Any] | None = None,
) -> xr.DataArray:
    """The variable, arranged on the frame's grid, and chunked if it was. From another grid it comes unpacked.

    `mean` averages a finer grid and interpolates a coarser one. `sum` shares each pixel out by exact overlap. `label`
    takes the value under each centre. `shares` gives the share of each pixel's known area in each of the `classes`, by
    default all that occur, along a dimension `__class` before the grid's.
    """
    source, target, data = variable.frame.grid, frame.grid, variable.frame.arrange(variable.data)
    others, roles = data.dims[:-2], (repr(name), "the first fine grid")
    if {*others} & {*frame.dims}:
        raise InputError(f"{name!r} has another dimension with the name of one of the grid's. Rename it.")
    same = _same(source, target)
    if same and how != "shares":
        return data
    coords: dict[Any, Any] = {dim: data[dim].variable for dim in others if dim in data.coords}
    codes = None
    if how == "shares":
        coords[CLASS] = codes = classes_in(data, name) if classes is None else list(classes)
        if data.dtype.kind not in "biuf":
            data, codes = _numbered(data, codes), list(range(len(codes)))
    if not same:
        check_both_placed(source, target, roles)
        target = with_known_width(target, None)  # type: ignore[assignment]
        source = with_known_width(source, target)  # type: ignore[assignment]
    resampler = _Resampler(target if same else source, target, how, Packing.of(data), codes)
    tiles = [[(tile, resampler.reach(tile)) for tile in row] for row in resampler.tiles()]
    if not any(reach for row in tiles for _, reach in row):
        raise no_overlap(source, target, roles)
    if data.chunks is not None:
        values = _in_chunks(resampler, data.data, tiles)
    else:
        values = np.full((*data.shape[:-2], resampler.depth, *target.shape), np.nan)
        for tile, reach in (each for row in tiles for each in row):
            if reach:
                values[(..., *tile)] = resampler.apply(
                    data.variable[(..., *reach)].values, resampler.weights(tile, reach), tile
                )
        if not same and np.isnan(values).all() and data.notnull().any():
            raise no_overlap(source, target, roles)
    result = xr.DataArray(values, coords, (*others, CLASS, *frame.dims))
    return result if how == "shares" else result.squeeze(CLASS)


def classes_in(data: xr.DataArray, name: str) -> list[Any]:
    """The values that occur, unpacked and in order."""
    if data.dtype.kind not in "biuf":
        found = pd.factorize(data.to_numpy().ravel(), sort=True)[1]
    else:
        if data.chunks is None:
            stored = pd.unique(data.to_numpy().ravel())
        else:
            from dask.base import compute
            from dask.delayed import delayed

            stored = np.concatenate(compute(*map(delayed(np.unique), data.data.to_delayed().ravel())))
        found = np.unique(Packing.of(data)(stored))
        found = found[np.isfinite(found)]
    if found.size > _MOST_CLASSES:
        raise InputError(f"{name!r} has {found.size:,} different values, too many for classes. Give it as an amount.")
    return list(found.tolist())


def _numbered(data: xr.DataArray, classes: list[Any]) -> xr.DataArray:
    names = data.to_numpy().ravel()
    codes = np.where(pd.isna(names), np.nan, pd.Index(classes).get_indexer(names))
    return xr.DataArray(codes.reshape(data.shape), dims=data.dims)


def _same(source: Grid, target: Grid) -> bool:
    if source is target or source.shape != target.shape or (source.crs is None) != (target.crs is None):
        return source is target
    if min(target.shape) == 1:
        return bool(np.allclose(source.centres(source.whole), target.centres(target.whole), rtol=1e-7, atol=0))
    rows, columns = np.meshgrid(*(np.linspace(0.5, size - 0.5, 7) for size in target.shape))
    found = source.locate(*reproject(*target.coordinates(rows, columns), target.crs, source.crs))
    return np.allclose(found, (rows, columns), rtol=0, atol=0.01)


@dataclass(frozen=True, eq=False)
class _Resampler:
    """A `tile` is a window of the target, and its `reach` the window of the source that it needs."""

    source: Grid
    target: Grid
    how: str
    packing: Packing
    classes: list[Any] | None

    @property
    def depth(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def _located(self, rows: Array, columns: Array) -> Array:
        """The source's rows and columns at a lattice of the target's, of shape (2, n_rows, n_columns)."""
        if self.source is self.target:
            return np.array(np.meshgrid(rows, columns, indexing="ij"))
        x, y = self.target.coordinates(*np.ix_(rows, columns))
        return np.array(self.source.locate(*reproject(x, y, self.target.crs, self.source.crs)))

    def ratio(self, tile: Window) -> float:
        """How many of the source's pixels one of the target's holds."""
        rows, columns = (np.linspace(side.start, side.stop - 1, 5) for side in tile)
        corner = self._located(rows, columns)
        up, right = self._located(rows + 1, columns) - corner, self._located(rows, columns + 1) - corner
        areas = np.abs(up[0] * right[1] - up[1] * right[0])
        return float(np.median(areas[np.isfinite(areas)])) if np.isfinite(areas).any() else 1.0

    def tiles(self) -> list[list[Window]]:
        side = int(np.clip(np.sqrt(_PIXELS_AT_ONCE / max(self.ratio(self.target.whole), 1e-9)), 1, 512))
        rows, columns = ([slice(at, min(at + side, n)) for at in range(0, n, side)] for n in self.target.shape)
        return [[(row, column) for column in columns] for row in rows]

    def reach(self, tile: Window) -> Window | None:
        if self.source is self.target:
            return tile
        at = self._located(*(np.linspace(side.start, side.stop, 33) for side in tile))
        if not np.isfinite(at).all():
            return self.source.whole if np.isfinite(at).any() else None
        # Between the lattice's points the tile may bulge, or pass the meridian where the source starts again.
        margins = np.maximum(*(np.abs(np.diff(at, axis=axis)).max(axis=(1, 2)) for axis in (1, 2)))
        low, high, shape = at.min(axis=(1, 2)), at.max(axis=(1, 2)), self.source.shape
        if (high + margins <= 0).any() or (low - margins >= shape).any():
            return None
        starts, stops = (
            np.clip(ends, 0, shape).astype(int).tolist() for ends in (low - margins - 1, high + margins + 2)
        )
        return slice(starts[0], stops[0]), slice(starts[1], stops[1])

    def weights(self, tile: Window, reach: Window) -> tuple[Matrix, Matrix | None]:
        """From the pixels of `reach` to those of `tile`; and for interpolation, which pixels its samples fall in."""
        source, target, ratio = self.source, self.target, self.ratio(tile)
        if source is target:
            return sparse.eye_array(_size(tile), format="csr"), None
        aligned = isinstance(source, StraightGrid) and isinstance(target, StraightGrid) and same_plane(source, target)
        if self.how == "label" or (self.how == "mean" and ratio < (1.01 if aligned else _MOST_SAMPLES)):
            return self._interpolation(tile, reach, 1 if self.how == "label" else max(round(ratio**0.5), 1))
        if aligned:
            return Aligned(target.cropped(tile), source.cropped(reach)).shares((slice(None), slice(None))), None  # type: ignore[attr-defined]
        return self._overlap(tile, reach), None

    def _interpolation(self, tile: Window, reach: Window, side: int) -> tuple[Matrix, Matrix]:
        lattice = (np.arange(each.start * side, each.stop * side) / side + 0.5 / side for each in tile)
        at = self._located(*lattice)
        pixels = np.arange(_size(tile)).reshape(-1, at.shape[2] // side).repeat(side, 0).repeat(side, 1)
        inside = np.all((at >= 0) & (at <= np.reshape(self.source.shape, (2, 1, 1))), axis=0)
        at, pixels = at[:, inside] - np.array([[each.start] for each in reach]), pixels[inside]
        shape = [each.stop - each.start for each in reach]

        def matrix(index: Array, values: Any) -> Matrix:
            columns = np.ravel_multi_index(tuple(index.astype(np.intp)), shape, mode="clip")
            return sparse.csr_array((values, (pixels, columns)), (_size(tile), _size(reach)))

        nearest = matrix(at, np.ones(pixels.size))
        if self.how == "label":
            return nearest, nearest
        below, past = np.divmod(at - 0.5, 1)
        corners = np.array(list(np.ndindex(2, 2)))[..., None]
        return sum(matrix(below + step, np.where(step, past, 1 - past).prod(axis=0)) for step in corners), nearest

    def _overlap(self, tile: Window, reach: Window) -> Matrix:
        """The target's pixels are redrawn in the source's rows and columns, where any grid is regular."""
        source = self.source

        def outlines(corners: Array) -> Array:
            sides = [corners[:-1, :-1], corners[:-1, 1:], corners[1:, 1:], corners[1:, :-1]]
            return np.stack(sides, axis=-1).reshape(-1, 4)

        x, y = reproject(*self.target.corners(tile), self.target.crs, source.crs)
        if isinstance(source, StraightGrid) and source.angular:
            x = outlines(wrapped(x, source.x_edges[[0, -1]].mean()))
            x = np.concatenate([wrapped(x, x[:, :1]) + turn for turn in (-360, 0, 360)])
            rows, columns = source.locate_unwrapped(x, np.tile(outlines(y), (3, 1)))
        else:
            rows, columns = map(outlines, source.locate(x, y))
        near = np.ones(len(rows), bool)
        for along, side, size in zip((rows, columns), reach, source.shape, strict=True):
            near &= (along.max(axis=1) > side.start) & (along.min(axis=1) < side.stop)
            if near.any() and not isinstance(source, StraightGrid):
                # A pixel across the seam of a global mesh would be drawn right across the map.
                near &= np.ptp(along, axis=1) < size / 2 + 4 * np.median(np.ptp(along[near], axis=1))
        shapes, pixels, shares = coverage(shapely.polygons(np.stack([columns[near], rows[near]], axis=-1)), reach)
        owners = np.flatnonzero(near)[shapes] % _size(tile)
        return sparse.csr_array((shares, (owners, pixels)), (_size(tile), _size(reach)))

    def apply(self, stored: Any, weights: tuple[Matrix, Matrix | None], tile: Window) -> Array:
        """Of shape (..., depth, n_rows, n_columns)."""
        matrix, nearest = weights
        layers = stored.reshape(-1, matrix.shape[1])
        result, entries = np.empty((len(layers), self.depth, matrix.shape[0])), sparse.coo_array(matrix)
        for index, layer in enumerate(layers):
            values = self.packing(layer)
            known = ~np.isnan(values)
            mass = matrix @ known
            if self.classes is None:
                totals = matrix @ np.where(known, values, 0)
            else:
                # Whatever is in no class goes to a last one, which is dropped.
                codes = pd.Index(self.classes, float).get_indexer(values) % (self.depth + 1)
                slots = codes[entries.col] * mass.size + entries.row
                totals = np.bincount(slots, entries.data, (self.depth + 1) * mass.size).reshape(-1, mass.size)[:-1]
            # A sample counts only if the pixel that it falls in has a value, so a coast does not creep out to sea.
            present = (mass if nearest is None else nearest @ known) > 1e-6 * np.minimum(matrix.sum(axis=1), 1)
            result[index] = totals / np.where(present, 1 if self.how == "sum" else mass, np.nan)
        return result.reshape(*stored.shape[:-2], self.depth, *(side.stop - side.start for side in tile))


def _size(window: Window) -> int:
    return int(np.prod([side.stop - side.start for side in window]))


def _in_chunks(resampler: _Resampler, stored: Any, tiles: list[list[tuple[Window, Window | None]]]) -> Any:
    import dask.array as da
    from dask.delayed import delayed

    shared = delayed(resampler, traverse=False)

    def chunk(tile: Window, reach: Window | None) -> Any:
        chunks = (*stored.chunks[:-2], (resampler.depth,), *((side.stop - side.start,) for side in tile))
        if reach is None:
            return da.full(tuple(map(sum, chunks)), np.nan, chunks=chunks)
        window = stored[(..., *reach)].rechunk({stored.ndim - 2: -1, stored.ndim - 1: -1})
        # Every step in time uses the same weights.
        arguments = window, shared, shared.weights(tile, reach), tile
        return da.map_blocks(
            _apply, *arguments, chunks=chunks, new_axis=stored.ndim - 2, meta=np.empty((0,) * len(chunks))
        )

    return da.block([[chunk(*each) for each in row] for row in tiles])


def _apply(stored: Any, resampler: _Resampler, weights: tuple[Matrix, Matrix | None], tile: Window) -> Array:
    return resampler.apply(stored, weights, tile)
