"""The fine map: its covariates and weights, still unread, on one grid or one set of regions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from meanprocess._types import Array
from meanprocess.columns import label_text
from meanprocess.downscaling import MOST_CLASSES, Feature
from meanprocess.errors import InputError, listing, unknown
from meanprocess.geo import (
    Frame,
    Packing,
    Regions,
    Support,
    Variable,
    as_numbers,
    classes_in,
    finest,
    grid_variables,
    is_regions,
    onto_frame,
)
from meanprocess.maps._panel import REGION_DIMS, Panel

CLASS = "__class"


class Layer(NamedTuple):
    """How to read one variable. A label has `classes`: each stored code, by the class's own name.

    One that came on a finer grid is stored as the `shares` of its classes, along a first axis.
    """

    name: str
    packing: Packing
    classes: dict[Any, float] | None = None
    shares: bool = False

    @property
    def feature(self) -> Feature:
        return Feature(self.name, 0 if self.classes is None else max(len(self.classes), 1))

    def columns(self, stored: Any) -> Array:
        """Of shape (n_columns, n_rows, n_columns_of_the_map)."""
        values = self.packing(stored)
        if self.classes is None or self.shares:
            return values if self.shares else values[None]
        codes = np.array(list(self.classes.values()) or [np.nan])
        return np.where(np.isnan(values), np.nan, values == codes[:, None, None])


class Vicinity(NamedTuple):
    """The `centre` of some stations' positions, and the `radius` that holds them all."""

    centre: Array
    radius: float


@dataclass(frozen=True, eq=False)
class Fine:
    """`arrays` has one for each of `layers`, and then one for `weights`. Their last two axes are the support's.

    `past` has the past fields, if there are any, along its first. `panel` places the rows of a table that has a time.
    With a `vicinity`, the units are only places at which a map of stations alone is wanted, and it goes on beyond them.
    """

    support: Support
    frame: Frame | None
    layers: list[Layer]
    weights: Layer | None
    arrays: list[xr.DataArray]
    role: str
    past: xr.DataArray | None = None
    panel: Panel | None = None
    vicinity: Vicinity | None = None

    @property
    def lazy(self) -> bool:
        return any(array is not None and array.chunks is not None for array in (*self.arrays, self.past))

    @property
    def size(self) -> int:
        return self.support.size

    @property
    def classes(self) -> dict[str, list[Any] | None]:
        """Each covariate's classes, or None for an amount."""
        return {layer.name: None if layer.classes is None else list(layer.classes) for layer in self.layers}


def read_fine(
    source: Any,
    covariates: Sequence[str] | str | None,
    labels: Sequence[str] | str,
    weights: Any,
    role: str = "fine",
    known: Mapping[str, list[Any] | None] | None = None,
) -> Fine:
    """A label that is among the `known` keeps those classes, in that order."""
    known = known or {}
    chosen = None if covariates is None else option_names(covariates)
    if is_regions(source):
        return _from_regions(source, chosen, option_names(labels), weights, role, known)
    variables = _gathered(source, role)
    for name in [*(chosen or []), *option_names(labels), *([weights] if isinstance(weights, str) else [])]:
        if name not in variables:
            raise unknown("variable", name, variables, role)
    head = source[0] if isinstance(source, list | tuple) else source
    leading = dict(list(variables.items())[: len(grid_variables(head, role))])
    # In a Dataset with several grids, the variables that were asked for say which one is meant.
    first = finest({name: leading[name] for name in chosen or [] if name in leading} or leading)
    frame, layers, arrays = first.frame, [], []
    for name in sorted(variables) if chosen is None else chosen:
        data = variables[name].data
        labelled = name in option_names(labels) or data.dtype.kind not in "biuf" or "flag_values" in data.attrs
        data, classes = _coded(data, name, role, known) if labelled else (data, None)
        variable = Variable(data, variables[name].frame)
        if shares := bool(classes and _pixel_area(variable.frame) < 0.9 * _pixel_area(frame)):
            data = onto_frame(variable, frame, name, "shares", list(classes.values()) if classes else None)
        else:
            data = onto_frame(variable, frame, name, "label" if labelled else "mean")
        layers.append(Layer(name, Packing.of(data), classes, shares))
        arrays.append(data)
    if weights is None:
        return Fine(frame.grid, frame, layers, None, arrays, role)
    data = onto_frame(
        variables[weights] if isinstance(weights, str) else _like(weights, first), frame, "weights", "sum"
    )
    return Fine(frame.grid, frame, layers, Layer("weights", Packing.of(data)), [*arrays, data], role)


def read_again(source: Any, known: Mapping[str, list[Any] | None], weights: Any, role: str) -> Fine:
    """The covariates that a model was fitted to, on another map."""
    offered = names_in(source, role)
    if lacking := [name for name in known if name not in offered]:
        raise InputError(
            f"{role} lacks the covariates {listing(lacking)}, which the model was fitted with; it has "
            f"{listing(offered)}. Add them, or rename them."
        )
    return read_fine(source, list(known), [name for name in known if known[name] is not None], weights, role, known)


def names_in(source: Any, role: str, *, steady: bool = False) -> list[str]:
    """The columns or variables, or only those that do not change from slice to slice."""
    if is_regions(source):
        return list(source.columns)
    return [name for name, each in _gathered(source, role).items() if not steady or each.data.ndim == 2]


def _pixel_area(frame: Frame) -> float:
    return float(frame.grid.areas(frame.grid.middle)[0])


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


def option_names(given: Sequence[str] | str) -> list[str]:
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


def _coded(
    data: xr.DataArray, name: str, role: str, known: Mapping[str, list[Any] | None]
) -> tuple[xr.DataArray, dict[Any, float]]:
    """A label as numbers, with its classes."""
    if data.dtype.kind not in "biuf":
        codes, names = pd.factorize(data.to_numpy().ravel(), sort=True)
        data = data.copy(data=np.where(codes < 0, np.nan, codes).reshape(data.shape)).drop_attrs(deep=False)
        classes = {label_text(each): float(code) for code, each in enumerate(names)}
    else:
        classes = {label_text(value): value for value in classes_in(data, name)}
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{name!r} has {len(classes)} classes, and the limit is {MOST_CLASSES}. Merge some, or leave it out."
        )
    if name not in known:
        return data, classes
    if (fitted := known[name]) is None:
        raise InputError(
            f"{name!r} is a label in {role}, but was fitted as an amount. Name it in labels, or convert it."
        )
    if new := [each for each in classes if each not in fitted]:
        raise InputError(
            f"{name!r} of {role} has the classes {listing(new)}, which the fit lacked. Merge or mask them."
        )
    # A class that is absent gets a code that nothing has.
    return data, {each: classes.get(each, -1e30 * (1 + place)) for place, each in enumerate(fitted)}


def _from_regions(
    table: Any,
    chosen: list[str] | None,
    labels: list[str],
    weights: Any,
    role: str,
    known: Mapping[str, list[Any] | None],
) -> Fine:
    columns = table.columns.drop(table.geometry.name)
    if chosen is None:
        raise InputError(
            f"{role} is a table, whose columns may hold identifiers or the answer. Name its covariates "
            f"(covariates= or --covariates) among {listing(columns)}. For position alone, give [] or --covariates ''."
        )
    for name in [*chosen, *labels, *([weights] if isinstance(weights, str) else [])]:
        if name not in columns:
            raise unknown("column", name, columns, role)
    panel, layers, arrays = Panel.of(table, role), [], []
    regions = Regions.of(panel.areas if panel else table, role, points=True)

    def laid_out(values: Any) -> xr.DataArray:
        if panel is None:
            return xr.DataArray(values[:, None], dims=REGION_DIMS)
        array = panel.array(values)
        # What never changes is read once for all steps.
        is_steady = (array == array[0]).all() or np.isnan(values).all()
        return array.isel(time=0, drop=True) if is_steady else array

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
                data, classes = _coded(xr.DataArray(column.to_numpy(object)), name, role, known)
        if classes is None:
            data = xr.DataArray(as_numbers(column, f"Column {name!r} of {role}"))
        layers.append(Layer(name, Packing(), classes))
        arrays.append(laid_out(data.values))
    if weights is None:
        return Fine(regions, None, layers, None, arrays, role, panel=panel)
    if isinstance(weights, pd.Series) and not weights.index.equals(table.index):
        weights = weights.reindex(table.index)
    given = as_numbers(table[weights] if isinstance(weights, str) else weights, "The weights")
    if given.shape != (len(table),):
        raise InputError(f"There are {given.size} weights for the {len(table)} rows of {role}. Give one each.")
    return Fine(regions, None, layers, Layer("weights", Packing()), [*arrays, laid_out(given)], role, panel=panel)
