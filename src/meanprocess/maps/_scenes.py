"""Line up the coarse map's other dimensions with those of the covariates."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from meanprocess._types import Indices
from meanprocess.errors import InputError, listing, warn
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._fine import Fine


class Scene(NamedTuple):
    """Covariates with no other dimension, and the slices that they serve."""

    fine: Fine
    slices: Indices


def scenes_of(coarse: Coarse, fine: Fine) -> tuple[list[Scene], list[Hashable]]:
    """The scenes, and the order of the other dimensions in which their slices follow each other."""
    names = [layer.name for layer in fine.layers] + ["weights"]
    arrays = [_aligned(array, name, coarse, fine.role) for array, name in zip(fine.arrays, names, strict=False)]
    varying = [dim for dim in coarse.sizes if any(dim in array.dims[:-2] for array in arrays)]
    numbers = xr.DataArray(np.arange(coarse.values.shape[1]).reshape([*coarse.sizes.values()]), dims=[*coarse.sizes])
    numbers, scenes = numbers.transpose(*varying, ...), []
    for step in np.ndindex(*numbers.shape[: len(varying)]):
        picked = [array.isel(dict(zip(varying, step, strict=True)), missing_dims="ignore") for array in arrays]
        scenes.append(Scene(replace(fine, arrays=picked), numbers.to_numpy()[step].ravel()))
    return scenes, list(numbers.dims)


def _aligned(array: xr.DataArray, name: str, coarse: Coarse, role: str) -> xr.DataArray:
    for dim in array.dims[:-2]:
        wanted, offered = coarse.slices.indexes.get(dim), array.indexes.get(dim)
        if array.sizes[dim] == 1:
            if wanted is not None and offered is not None and (wanted.size > 1 or str(wanted[0]) != str(offered[0])):
                warn(f"{name!r} of {role} has the one {dim} {offered[0]}, which is used for every {dim} of coarse.")
            array = array.isel({dim: 0}, drop=True)
        elif dim not in coarse.sizes:
            raise InputError(
                f"{name!r} of {role} has {array.sizes[dim]} steps along {dim!r}, which coarse lacks. "
                "Select one step (.isel() or --select), or give coarse that dimension."
            )
        elif wanted is None or offered is None:
            if array.sizes[dim] != coarse.sizes[dim]:
                raise InputError(
                    f"{dim!r} has {coarse.sizes[dim]} steps in coarse, but {array.sizes[dim]} in {name!r}. "
                    "Select the same ones."
                )
        else:
            # By their text, so that one date matches itself on any calendar.
            places = {_text(step): place for place, step in enumerate(offered)}
            if missing := [str(step) for step in wanted if _text(step) not in places]:
                raise InputError(
                    f"{name!r} of {role} lacks these steps of coarse's {dim!r}: {listing(missing)}. Its own run from "
                    f"{offered[0]} to {offered[-1]}. Select the same steps in both, or relabel one."
                )
            if len(places) < offered.size:
                raise InputError(f"{name!r} of {role} repeats steps of {dim!r}. Keep one of each.")
            array = array.isel({dim: [places[_text(step)] for step in wanted]})
    return array


def _text(step: object) -> str:
    return f"{float(step):.7g}" if isinstance(step, float | np.floating) else str(step)
