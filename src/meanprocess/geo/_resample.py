"""Bring a covariate from its own grid onto the one that the result will have."""

from typing import Literal

import numpy as np
import xarray as xr
from scipy.ndimage import map_coordinates

from meanprocess._types import Array
from meanprocess.errors import InputError
from meanprocess.geo._frame import Frame
from meanprocess.geo._globe import reproject
from meanprocess.geo._grid import Grid
from meanprocess.geo._packing import Packing
from meanprocess.geo._support import check_both_placed, no_overlap
from meanprocess.geo._variables import Variable

_SAMPLES_AT_ONCE = 2**20


def onto_frame(variable: Variable, frame: Frame, name: str, how: Literal["mean", "sum", "label"]) -> xr.DataArray:
    """The variable, arranged on the frame's grid. From another grid it is averaged or interpolated, in memory."""
    source, target, data = variable.frame.grid, frame.grid, variable.frame.arrange(variable.data)
    others = data.dims[:-2]
    if not _same(source, target):
        check_both_placed(source, target, (repr(name), "the first fine grid"))
        layers = Packing.of(data)(data.to_numpy()).reshape(-1, *source.shape)
        values = _resampled(layers, source, target, how).reshape(*data.shape[:-2], *target.shape)
        if np.isnan(values).all() and not np.isnan(layers).all():
            raise no_overlap(source, target, (repr(name), "the first fine grid"))
        data = xr.DataArray(
            values, {dim: data[dim].variable for dim in others if dim in data.coords}, (*others, *frame.dims)
        )
    if {*others} & {*frame.dims}:
        raise InputError(f"{name!r} has another dimension with the name of one of the grid's. Rename it.")
    return data


def _same(source: Grid, target: Grid) -> bool:
    if source is target or source.shape != target.shape or (source.crs is None) != (target.crs is None):
        return source is target
    if min(target.shape) == 1:
        return bool(np.allclose(source.centres(source.whole), target.centres(target.whole), rtol=1e-7, atol=0))
    rows, columns = np.meshgrid(*(np.linspace(0.5, size - 0.5, 7) for size in target.shape))
    found = source.locate(*reproject(*target.coordinates(rows, columns), target.crs, source.crs))
    return np.allclose(found, (rows, columns), rtol=0, atol=0.01)


def _resampled(layers: Array, source: Grid, target: Grid, how: str) -> Array:
    height, width = target.shape
    middle = (slice(height // 2, height // 2 + 1), slice(width // 2, width // 2 + 1))
    rows, columns = source.locate(*reproject(*target.corners(middle), target.crs, source.crs))
    ratio = float(np.nan_to_num(abs(np.linalg.det([[a[1, 0] - a[0, 0], a[0, 1] - a[0, 0]] for a in (rows, columns)]))))
    side = 1 if how == "label" else int(np.clip(np.ceil(ratio**0.5 - 0.01), 1, 64))
    offsets, step = (np.arange(side) + 0.5) / side, max(1, _SAMPLES_AT_ONCE // (width * side**2))
    known, filled, result = (
        np.isfinite(layers).astype(np.float64),
        np.nan_to_num(layers),
        np.empty((len(layers), height, width)),
    )
    for start in range(0, height, step):
        along = [
            (each[:, None] + offsets).ravel() for each in (np.arange(height)[start : start + step], np.arange(width))
        ]
        at = np.array(source.locate(*reproject(*target.coordinates(*np.ix_(*along)), target.crs, source.crs)))
        inside = np.all((at >= 0) & (at <= np.reshape(source.shape, (2, 1, 1))), axis=0)
        at = np.where(inside, at - 0.5, 0)
        for index in range(len(layers)):
            # A sample counts only if the pixel that it falls in has a value, so a coast does not creep out to sea.
            present = inside * map_coordinates(known[index], at, order=0, mode="nearest")
            total, weight = (
                (present * map_coordinates(each[index], at, order=int(how != "label"), mode="nearest"))
                .reshape(-1, side, width, side)
                .sum(axis=(1, 3))
                for each in (filled, known)
            )
            divisor = side**2 / ratio if how == "sum" else weight
            result[index, start : start + step] = total / np.where(weight > 0, divisor, np.nan)
    return result
