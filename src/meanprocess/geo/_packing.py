"""From stored numbers to real ones, whatever was or was not decoded when the file was opened, or done to it since."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from meanprocess._types import Array
from meanprocess.errors import InputError, warn

# What NetCDF leaves where nothing was written, if no fill value is declared. Bytes have none.
_DEFAULT_FILLS = {"int16": -32767, "uint16": 65535, "int32": -2147483647, "uint32": 4294967295}
_DEFAULT_FILLS |= {"int64": -9223372036854775806, "uint64": 18446744073709551614}
_DEFAULT_FLOAT_FILL = 9.969209968386869e36
_MOST_CODES = 12
_RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
# The bytes in each of classic NetCDF's types, by its number.
_TYPE_SIZES = (0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8)


@dataclass(frozen=True)
class OnDisk(BackendArray):
    """Values that `read` fetches, given a slice or an index for each dimension, only when they are used."""

    read: Callable[[tuple[Any, ...]], Any]
    shape: tuple[int, ...]
    dtype: Any

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._fetch)

    def _fetch(self, key: tuple[Any, ...]) -> Any:
        return np.asarray(self.read(key), self.dtype)

    def variable(self, dims: tuple[Hashable, ...], attrs: Any, encoding: Any) -> xr.Variable:
        return xr.Variable(dims, indexing.LazilyIndexedArray(self), attrs, encoding)


@dataclass(frozen=True)
class Packing:
    """`fills`, `low` and `high` are in the units of the array as it is, before `scale` and `offset`.

    `period` is added to negative numbers, where unsigned ones were stored as signed.
    """

    fills: tuple[float, ...] = ()
    low: float = -np.inf
    high: float = np.inf
    scale: float = 1.0
    offset: float = 0.0
    period: float = 0.0

    @classmethod
    def of(cls, data: xr.DataArray) -> Packing:
        attrs, encoding = data.attrs, data.encoding
        stored = np.dtype(encoding.get("dtype", data.dtype))
        unsigned = str(attrs.get("_Unsigned", encoding.get("_Unsigned"))).lower() == "true" and stored.kind == "i"
        period = 256.0**stored.itemsize * unsigned
        fills = np.concatenate([_numbers(attrs.get(key)) for key in ("_FillValue", "missing_value", "nodata")])
        # xarray may have unpacked the values already, but it leaves the valid range packed.
        applied, shifted = float(encoding.get("scale_factor", 1)), float(encoding.get("add_offset", 0))
        undeclared = "_FillValue" not in attrs and encoding.get("_FillValue") is None
        fills = fills + period * (fills < 0)
        if undeclared and "source" in encoding and "rasterio_dtype" not in encoding and not unsigned:
            fills = np.append(fills, _default_fill(stored, data.dtype, encoding))
        scale, offset = float(attrs.get("scale_factor", 1)), float(attrs.get("add_offset", 0))
        if (scale, offset) != (1, 0) and "dtype" not in encoding and stored.kind == "f" and (data % 1 > 0).any():
            warn(
                f"{data.name or 'A map'!r} has fractions, but is still unpacked by its scale_factor {scale:g} and "
                f"add_offset {offset:g}. If you have applied them already, delete those attributes."
            )
        limits, kinds = _valid_range(data)
        # rioxarray reads every list in a raster's tags as floats.
        if (
            stored.kind == "f"
            or "f" not in kinds
            or ("rasterio_dtype" in encoding and (limits == limits.round()).all())
        ):
            limits = np.where(np.isfinite(limits) & (limits < 0), limits + period, limits)
            limits = np.sort((limits + np.array([-0.5, 0.5]) * (stored.kind != "f")) * applied + shifted)
        else:  # A range of floats on packed integers is in real units.
            limits = np.sort((limits - offset) / scale)
        if _may_be_stale(data) and not _excludes_only_codes(data, *limits):
            limits = np.array([-np.inf, np.inf])
        return cls(
            tuple(fills.tolist()), float(limits[0]), float(limits[1]), scale, offset, period * ("_Unsigned" in attrs)
        )

    @staticmethod
    def is_pending(data: xr.DataArray) -> bool:
        """Whether xarray has left something to mask in a variable fresh from its file, known without reading it."""
        unfilled = data.dtype.kind == "f" and data.encoding.get("_FillValue") is None
        return (unfilled or bool(_valid_range(data)[1])) and not _may_be_stale(data)

    def lazily(self, stored: xr.Variable, dtype: Any = np.float64) -> xr.Variable:
        """The real numbers, worked out only for the parts that are used."""
        if stored.chunks:
            return xr.Variable(stored.dims, stored.data.map_blocks(self, dtype=float, token="unpack"))
        return OnDisk(partial(self._part, stored), stored.shape, np.dtype(dtype)).variable(stored.dims, {}, {})

    def _part(self, stored: xr.Variable, key: tuple[Any, ...]) -> Array:
        return self(stored[key].to_numpy())

    def __call__(self, stored: NDArray[Any]) -> Array:
        values = np.array(stored, dtype=np.float64)
        if self.period:
            values[values < 0] += self.period
        missing = (values < self.low) | (values > self.high)
        for fill in (*self.fills, _DEFAULT_FLOAT_FILL):
            # A fill may have passed through single precision on one side only.
            missing |= (values == fill) | (np.abs(values - fill) <= 1.2e-7 * abs(fill) if np.isfinite(fill) else False)
        values[missing] = np.nan
        return values * self.scale + self.offset


def _default_fill(stored: np.dtype[Any], decoded: np.dtype[Any], encoding: dict[Any, Any]) -> NDArray[Any]:
    """NetCDF's default fill as xarray unpacked it. In single precision, the exact value can be several ulps off."""
    if stored.itemsize == 1:
        return np.empty(0)
    fill = np.array([_DEFAULT_FILLS.get(stored.name, _DEFAULT_FLOAT_FILL)], stored)
    if not {"scale_factor", "add_offset"} & encoding.keys():
        return fill.astype(float)
    fill = fill.astype(decoded if decoded.kind == "f" else float)
    with np.errstate(over="ignore"):
        fill *= encoding.get("scale_factor", 1)
        fill += encoding.get("add_offset", 0)
    return fill


def _numbers(attribute: Any) -> NDArray[Any]:
    """A raster's tags are text, such as "0, 1000" or "{0,1000}"."""
    if not isinstance(attribute, str):
        return np.ravel(() if attribute is None else attribute)
    words = re.findall(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", attribute)
    return np.array(words, float).astype(int if all(word.lstrip("+-").isdigit() for word in words) else float)


def _range_ends(data: xr.DataArray) -> list[NDArray[Any]]:
    both = _numbers(data.attrs.get("valid_range"))
    return np.split(both, 2) if both.size == 2 else [_numbers(data.attrs.get(f"valid_{end}")) for end in ("min", "max")]


def _valid_range(data: xr.DataArray) -> tuple[Array, set[str]]:
    """Its two ends, and the kinds of number that they were given as."""
    ends = _range_ends(data)
    limits = [end[0] if end.size else side * np.inf for side, end in zip((-1, 1), ends, strict=True)]
    return np.array(limits, float), {end.dtype.kind for end in ends if end.size}


def _may_be_stale(data: xr.DataArray) -> bool:
    """Arithmetic keeps a valid range but drops the encoding. Floats saved after that have a packed range."""
    ends = [end.dtype for end in _range_ends(data) if end.size]
    if not ends or np.dtype(data.encoding.get("dtype", data.dtype)).kind != "f":
        return False
    return "dtype" not in data.encoding or any(end.kind in "iu" and end.itemsize <= 2 for end in ends)


def _excludes_only_codes(data: xr.DataArray, low: float, high: float) -> bool:
    """Whether what lies outside looks like codes for missing values, and not like measurements in other units."""
    values = data.data.ravel()
    outside, counts = np.unique(np.asarray(values[(values < low) | (values > high)]), return_counts=True)
    are_codes = outside.size <= _MOST_CODES and ((outside == np.round(outside)) | (counts > 1)).all()
    return bool(are_codes and ((values >= low) & (values <= high)).any())


def alpha_band(file: Any) -> int | None:
    """The number of the band that says which of an open raster's pixels are transparent."""
    band = next((band for band, kind in enumerate(file.colorinterp, 1) if kind.name == "alpha"), None)
    if band is None or file.count == 1 or file.descriptions[band - 1]:
        return None
    # GDAL calls the last of any four bands of bytes alpha, though it is often the near infrared.
    sample = file.read(band, out_shape=tuple(min(side, 256) for side in file.shape))
    opaque = np.iinfo(sample.dtype).max if sample.dtype.kind in "iu" else 255
    return band if np.isin(sample, (0, 255, opaque)).mean() > 0.8 else None


def with_bands_unpacked(data: xr.DataArray) -> xr.DataArray:
    """Where bands differ in their scales or offsets, rioxarray lists them all, and applies none unless it is asked."""
    lists = {"scale_factor": "scales", "add_offset": "offsets"}
    listed = {key: np.ravel(data.attrs[name]) for key, name in lists.items() if name in data.attrs}
    if not listed:
        return data
    count = max(each.size for each in listed.values())
    # A selection of bands keeps the whole list, and their numbers say which are left.
    numbers = data["band"].to_numpy().ravel() if "band" in data.coords else np.empty(0)
    if not numbers.size or numbers.dtype.kind not in "iu" or numbers.min() < 1 or numbers.max() > count:
        raise InputError(
            f"{data.name or 'A map'!r} has a scale or an offset for each band, but has lost the bands' numbers. "
            "Open it with mask_and_scale=True."
        )
    layers = []
    for place, number in enumerate(numbers):
        band = data.isel(band=place, missing_dims="ignore")
        own = band.assign_attrs({key: each[int(number) - 1] for key, each in listed.items()})
        layers.append(Packing.of(own).lazily(band.variable).data)
    values = xr.Variable(data.dims, np.stack(layers, data.get_axis_num("band")) if "band" in data.dims else layers[0])
    applied = (*lists, *lists.values(), "_FillValue", "missing_value", "_Unsigned", *_RANGE_ATTRIBUTES)
    values.attrs = {key: each for key, each in data.attrs.items() if key not in applied}
    result = xr.DataArray(values, data.coords, name=data.name)
    result.encoding = {key: data.encoding[key] for key in {"grid_mapping"} & data.encoding.keys()}
    return result


def without_alpha(data: xr.DataArray) -> xr.DataArray:
    """rioxarray opens an alpha band as data, and transparent pixels too."""
    source = data.encoding.get("source") if "rasterio_dtype" in data.encoding else None
    if data.sizes.get("band") not in (2, 4) or not source or not Path(source).is_file():
        return data
    import rasterio

    with rasterio.open(source) as file:
        band = alpha_band(file)
    if band is None or band not in data["band"]:
        return data
    shown = data.drop_sel(band=band).where(data.sel(band=band, drop=True) > 0)
    shown.attrs, shown.encoding = data.attrs, data.encoding
    return shown


def check_length(path: Path) -> None:
    """Refuse a classic NetCDF file that is cut short, whose library would read zeros past its end."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        mark = file.read(4)
        if mark not in (b"CDF\1", b"CDF\2", b"CDF\5"):
            return
        try:
            whole = _promised_length(file, mark[3]) <= path.stat().st_size
        except (EOFError, IndexError):
            whole = False
    if not whole:
        raise InputError(f"{path} is cut short: its header promises more data than it has. Download or copy it again.")


def _promised_length(file: BinaryIO, version: int) -> int:
    """Where the last value ends, by the header's grammar in the NetCDF File Format Specification."""
    wide = 8 if version == 5 else 4

    def number(size: int = wide) -> int:
        if len(content := file.read(size)) < size:
            raise EOFError
        return int.from_bytes(content)

    def skip(item_size: int = 1) -> None:
        file.seek(-(-number() * item_size // 4) * 4, 1)

    def entries() -> Any:
        number(4)
        for _ in range(number()):
            skip()
            yield

    def skip_attributes() -> None:
        for _ in entries():
            skip(_TYPE_SIZES[number(4)])

    n_records = number() % (256**wide - 1)  # All ones: the file was streamed, and does not say.
    sizes = [number() for _ in entries()]
    skip_attributes()
    fixed, growing = [0], []
    for _ in entries():
        shape = [sizes[number()] for _ in range(number())]
        skip_attributes()
        length, _, start = (
            _TYPE_SIZES[number(4)] * prod(filter(None, shape)),
            number(),
            number(4 if version == 1 else 8),
        )
        if shape[:1] == [0]:
            growing.append((start, length))
        else:
            fixed.append(start + length)
    stride = growing[0][1] if len(growing) == 1 else sum(-(-length // 4) * 4 for _, length in growing)
    return max(fixed + [start + (n_records - 1) * stride + length for start, length in growing if n_records])
