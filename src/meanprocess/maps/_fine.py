"""The fine map: its covariates and weights, still unread, on one grid or one set of regions."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from meanprocess.downscaling._options import MOST_CLASSES
from meanprocess.errors import InputError, listing, unknown
from meanprocess.geo import (
    Frame,
    Packing,
    Regions,
    Support,
    Variable,
    Window,
    as_numbers,
    finest,
    grid_variables,
    is_regions,
    onto_frame,
)


class Layer(NamedTuple):
    """How to read one variable. A label has `classes`: each stored code, by the class's own name."""

    name: str
    packing: Packing
    classes: dict[Any, float] | None = None


@dataclass(frozen=True, eq=False)
class Fine:
    """`arrays` has one for each of `layers`, and then one for `weights`. Their last two axes are the support's."""

    support: Support
    frame: Frame | None
    layers: list[Layer]
    weights: Layer | None
    arrays: list[xr.DataArray]
    role: str

    @property
    def lazy(self) -> bool:
        return any(array.chunks is not None for array in self.arrays)

    @property
    def size(self) -> int:
        return self.support.size

    def stored(self, windows: Sequence[Window]) -> list[list[Any]]:
        """Each window of each array, still chunked if it was."""
        return [[array.variable[window].data for array in self.arrays] for window in windows]


def read_fine(
    source: Any, covariates: Sequence[str] | str | None, labels: Sequence[str] | str, weights: Any, role: str = "fine"
) -> Fine:
    chosen = None if covariates is None else _names(covariates)
    if is_regions(source):
        return _from_regions(source, chosen, _names(labels), weights, role)
    variables = _gathered(source, role)
    for name in [*(chosen or []), *_names(labels), *([weights] if isinstance(weights, str) else [])]:
        if name not in variables:
            raise unknown("variable", name, variables, role)
    head = source[0] if isinstance(source, list | tuple) else source
    leading = dict(list(variables.items())[: len(grid_variables(head, role))])
    # In a Dataset with several grids, the variables that were asked for say which one is meant.
    first = finest({name: leading[name] for name in chosen or [] if name in leading} or leading)
    frame, layers, arrays = first.frame, [], []
    for name in sorted(variables) if chosen is None else chosen:
        data = variables[name].data
        labelled = name in _names(labels) or data.dtype.kind not in "biuf" or "flag_values" in data.attrs
        data, classes = _coded(data, name) if labelled else (data, None)
        data = onto_frame(Variable(data, variables[name].frame), frame, name, "label" if labelled else "mean")
        layers.append(Layer(name, Packing.of(data), classes))
        arrays.append(data)
    if weights is None:
        return Fine(frame.grid, frame, layers, None, arrays, role)
    data = onto_frame(
        variables[weights] if isinstance(weights, str) else _like(weights, first), frame, "weights", "sum"
    )
    return Fine(frame.grid, frame, layers, Layer("weights", Packing.of(data)), [*arrays, data], role)


def read_onto(source: Any, fine: Fine, weights: Any) -> Fine:
    """The same covariates on another map, with their classes in the same order."""
    names = [layer.name for layer in fine.layers]
    onto = read_fine(source, names, [layer.name for layer in fine.layers if layer.classes is not None], weights, "onto")
    layers = []
    for fitted, layer in zip(fine.layers, onto.layers, strict=True):
        if (fitted.classes is None) != (layer.classes is None):
            raise InputError(
                f"{layer.name!r} is a label in onto, but an amount in fine. Name it in labels, or convert it."
            )
        if fitted.classes is not None and layer.classes is not None:
            if new := [each for each in layer.classes if each not in fitted.classes]:
                raise InputError(
                    f"{layer.name!r} of onto has the classes {listing(new)}, which fine lacks. Merge or mask them."
                )
            layer = layer._replace(classes={each: layer.classes.get(each, np.nan) for each in fitted.classes})
        layers.append(layer)
    return replace(onto, layers=layers)


def read_mediator(given: Any, coarse: Any) -> Fine:
    """A map of its own, names in `coarse`, or a value for each of its rows."""
    if isinstance(given, str) or (isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)):
        return read_fine(coarse, given, (), None, "coarse")
    if is_regions(given):
        return read_fine(given, list(given.select_dtypes("number").columns), (), None, "mediator")
    if is_regions(coarse) and isinstance(given, pd.Series | pd.DataFrame):
        columns = pd.DataFrame(given).rename(columns=str)
        return read_fine(coarse[[coarse.geometry.name]].join(columns), list(columns), (), None, "mediator")
    return read_fine(given, None, (), None, "mediator")


def _names(given: Sequence[str] | str) -> list[str]:
    return [given] if isinstance(given, str) else sorted(set(given), key=str)


def _gathered(source: Any, role: str) -> dict[str, Variable]:
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources or any(map(is_regions, sources)):
        raise InputError(f"{role} must be one table of polygons, or one or more grids. Give one or the other.")
    gathered: dict[str, Variable] = {}
    for number, each in enumerate(sources, 1):
        for name, variable in grid_variables(each, role).items():
            gathered[f"{name}_{number}" if name in gathered else name] = variable
    return gathered


def _like(weights: Any, first: Variable) -> Variable:
    frame = first.frame
    if isinstance(weights, xr.Dataset):
        found = grid_variables(weights, "weights")
        if len(found) > 1:
            raise InputError(f"The weights have several variables: {listing(found)}. Pick one, as FILE:NAME.")
        return finest(found)
    if isinstance(weights, xr.DataArray) and {*weights.dims} & {*frame.dims} < {*frame.dims} >= {*weights.dims}:
        weights = weights.broadcast_like(xr.Dataset(coords=frame.coords)).transpose(*frame.layout)
    if isinstance(weights, xr.DataArray) and weights.coords:
        own = {name: coord for name, coord in frame.coords.items() if not coord.dims and name not in weights.coords}
        return next(iter(grid_variables(weights.assign_coords(own), "weights").values()))
    shape = tuple(first.data.sizes[dim] for dim in frame.layout)
    if np.shape(weights) != shape:
        raise InputError(f"The weights have shape {np.shape(weights)}, but the fine grid has {shape}. Give one each.")
    return Variable(xr.DataArray(as_numbers(weights, "The weights"), dims=frame.layout), frame)


def _coded(data: xr.DataArray, name: str) -> tuple[xr.DataArray, dict[Any, float]]:
    """A label as numbers, with its classes."""
    if data.dtype.kind not in "biuf":
        codes, names = pd.factorize(data.to_numpy().ravel(), sort=True)
        data = data.copy(data=np.where(codes < 0, np.nan, codes).reshape(data.shape)).drop_attrs(deep=False)
        classes = {each: float(code) for code, each in enumerate(names)}
    else:
        stored = (
            data.data if data.chunks is None else data.data.ravel().map_blocks(np.unique, dtype=data.dtype).compute()
        )
        values = np.unique(Packing.of(data)(np.unique(stored)))
        classes = {value: value for value in values[np.isfinite(values)].tolist()}
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{name!r} has {len(classes)} classes, and the limit is {MOST_CLASSES}. Merge some, or leave it out."
        )
    return data, classes


def _from_regions(table: Any, chosen: list[str] | None, labels: list[str], weights: Any, role: str) -> Fine:
    columns = table.columns.drop(table.geometry.name)
    if chosen is None:
        raise InputError(
            f"{role} is a table, whose columns may hold identifiers or the answer. Name its covariates "
            f"(covariates= or --covariates; an empty list uses position alone) among {listing(columns)}."
        )
    for name in [*chosen, *labels, *([weights] if isinstance(weights, str) else [])]:
        if name not in columns:
            raise unknown("column", name, columns, role)
    regions, layers, arrays = Regions.of(table, role, points=True), [], []
    dims: tuple[Hashable, ...] = ("__row", "__column")
    for name in chosen:
        column, classes = table[name], None
        if name in labels or not pd.api.types.is_numeric_dtype(column):
            if (
                name not in labels
                and column.dtype != "category"
                and pd.to_numeric(column, errors="coerce").notna().mean() > 0.5
            ):
                column = pd.Series(as_numbers(column, f"Column {name!r} of {role}"))
            else:
                data, classes = _coded(xr.DataArray(column.to_numpy(object)[:, None], dims=dims), name)
        if classes is None:
            data = xr.DataArray(as_numbers(column, f"Column {name!r} of {role}")[:, None], dims=dims)
        layers.append(Layer(name, Packing(), classes))
        arrays.append(data)
    if weights is None:
        return Fine(regions, None, layers, None, arrays, role)
    if isinstance(weights, pd.Series) and not weights.index.equals(table.index):
        weights = weights.reindex(table.index)
    given = as_numbers(table[weights] if isinstance(weights, str) else weights, "The weights")
    if given.shape != (len(table),):
        raise InputError(f"There are {given.size} weights for the {len(table)} rows of {role}. Give one each.")
    return Fine(
        regions, None, layers, Layer("weights", Packing()), [*arrays, xr.DataArray(given[:, None], dims=dims)], role
    )
