"""What a gridded source says of how it saw the field: the footprint that was given, and covariates of its own."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from meanprocess._types import Array
from meanprocess.downscaling import SourceGrid
from meanprocess.errors import InputError
from meanprocess.geo import Conversion, Grid, conversion, grid_variables, is_unit
from meanprocess.maps._coarse import Coarse, read_coarse
from meanprocess.maps._fine import Fine
from meanprocess.maps._slices import Periods, Slices

WIDEST_FOOTPRINT = 3.0
_GRAVITY = 9.80665


def checked_footprint(given: Any) -> float | None:
    """A width in cells, or None to learn it."""
    if isinstance(given, str) and given.casefold() == "auto":
        return None
    if isinstance(given, Real) and given is not True and 0 <= float(given) <= WIDEST_FOOTPRINT:
        return float(given)
    raise InputError(
        f"The footprint is {given!r}. Give 'auto', 0 for exact cells, or the standard deviation of the source's blur, "
        f"in its own cells and up to {WIDEST_FOOTPRINT:g}."
    )


def source_grid(
    coarse: Coarse, source: Any, first: int, footprint: Any, fine: Fine, slices: Slices | Periods, plain_means: bool
) -> SourceGrid | None:
    """None for a source whose cells are always exact. `first` is the number of its first row."""
    support, width = coarse.support, checked_footprint(footprint)
    if not (plain_means and isinstance(support, Grid) and min(support.shape) > 1):
        if width:
            raise InputError(
                f"{coarse.name!r} cannot have a footprint, which is for means on a grid, with the default method and "
                "no mediator. Leave the footprint out."
            )
        return None
    variables = grid_variables(source, "coarse") if isinstance(source, xr.Dataset) else {}
    shared = {
        layer.name: str(array.attrs.get("units", ""))
        for layer, array in zip(fine.layers, fine.arrays, strict=False)
        if layer.classes is None and layer.name != coarse.name and layer.name in variables
        if variables[layer.name].frame.grid.shape == support.shape
    }
    covariates = {name: _own(coarse, source, name, units, slices) for name, units in shared.items()}
    declared = frozenset(name for name, units in shared.items() if units and source[name].attrs.get("units"))
    return SourceGrid(first, support.positions(support.whole).reshape(*support.shape, -1), width, covariates, declared)


def _own(coarse: Coarse, source: Any, name: str, units: str, slices: Slices | Periods) -> Array:
    """In the fine map's units. One with a single step serves for all."""
    own = read_coarse(source, name)
    given = own.attrs.get("units", "")
    if (found := _conversion(given, units)) is None:
        raise InputError(
            f"The {name!r} that comes with {coarse.name!r} is in {given!r}, and the fine map's is in {units!r}. "
            "Convert it, or leave it out."
        )
    values = own.values if own.slices.size == 1 else slices.spread_over(own, own.values)
    return np.asarray(values * found.scale + found.offset)


def _conversion(given: str, wanted: str) -> Conversion | None:
    """Units that only one side states are taken to be shared, except that a geopotential is a height times gravity."""
    if given in ("", wanted) or not is_unit(given):
        return Conversion()
    if is_unit(wanted) and (found := conversion(given, wanted)) and not found.time:
        return found
    potential = conversion(given, "m2 s-2", of_water=False)
    height = conversion("m", wanted if is_unit(wanted) else "m", of_water=False)
    if potential and height and not (potential.time or height.time):
        return Conversion(potential.scale / _GRAVITY * height.scale)
    return None if is_unit(wanted) else Conversion()
