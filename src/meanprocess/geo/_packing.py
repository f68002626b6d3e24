"""From stored numbers to real ones, whatever was or was not decoded when the file was opened."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from meanprocess._types import Array

# What NetCDF leaves where nothing was written, if no fill value is declared. Bytes have none.
_DEFAULT_FILLS = {"int16": -32767, "uint16": 65535, "int32": -2147483647, "uint32": 4294967295}
_DEFAULT_FLOAT_FILL = 9.969209968386869e36


@dataclass(frozen=True)
class Packing:
    """`fills`, `low` and `high` are in the units of the array as it is, before `scale` and `offset`."""

    fills: tuple[float, ...] = ()
    low: float = -np.inf
    high: float = np.inf
    scale: float = 1.0
    offset: float = 0.0

    @classmethod
    def of(cls, data: xr.DataArray) -> Packing:
        attrs, encoding = data.attrs, data.encoding
        declared = [attrs[key] for key in ("_FillValue", "missing_value", "nodata") if attrs.get(key) is not None]
        fills = [float(fill) for each in declared for fill in np.ravel(each)]
        # xarray may have unpacked the values already, but it leaves the valid range packed.
        applied, shifted = float(encoding.get("scale_factor", 1)), float(encoding.get("add_offset", 0))
        stored = np.dtype(encoding.get("dtype", data.dtype))
        if not declared and encoding.get("_FillValue") is None and "rasterio_dtype" not in encoding:
            known = stored.name in _DEFAULT_FILLS and "source" in encoding
            fills += [_DEFAULT_FILLS[stored.name] * applied + shifted] if known else []
        scale, offset = float(attrs.get("scale_factor", 1)), float(attrs.get("add_offset", 0))
        given = attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")])
        limits = np.array(
            [side * np.inf if end is None else end for side, end in zip((-1, 1), given, strict=True)], float
        )
        if stored.kind == "f" or all(np.asarray(end).dtype.kind in "iu" for end in given if end is not None):
            limits = (limits + np.array([-0.5, 0.5]) * (stored.kind != "f")) * applied + shifted
        else:  # A range of floats on packed integers is in real units.
            limits = (limits - offset) / scale
        return cls(tuple(fills), float(limits.min()), float(limits.max()), scale, offset)

    def __call__(self, stored: NDArray[Any]) -> Array:
        values = np.array(stored, dtype=np.float64)
        missing = (values < self.low) | (values > self.high)
        for fill in (*self.fills, _DEFAULT_FLOAT_FILL):
            # A fill may have passed through single precision on one side only.
            missing |= (values == fill) | (np.abs(values - fill) <= 1.2e-7 * abs(fill) if np.isfinite(fill) else False)
        values[missing] = np.nan
        return values * self.scale + self.offset
