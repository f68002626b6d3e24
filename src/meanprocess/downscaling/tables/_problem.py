"""From a table of rows in bags, and a value for each bag, to a problem."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from meanprocess._types import Array, Indices
from meanprocess.columns import Encoder, as_frame
from meanprocess.downscaling._groups import spacing
from meanprocess.downscaling._mediation import Mediator, warn_of_shift
from meanprocess.downscaling._options import MOST_CLASSES, checked_bounds, checked_kind, is_learned
from meanprocess.downscaling._problem import Problem, Scene
from meanprocess.downscaling.model import (
    Columns,
    Feature,
    Observations,
    Source,
    Units,
    checked_values,
    with_outliers_named,
)
from meanprocess.downscaling.tiling import InMemory
from meanprocess.errors import InputError, listing, unknown, warn

MOST_ROWS, MOST_BAGS, MOST_COLUMNS = 20_000_000, 200_000, 300
_LONGITUDES, _LATITUDES = {"lon", "long", "lng", "longitude"}, {"lat", "latitude"}


@dataclass(frozen=True, eq=False)
class Covariates:
    """Turns rows into points. Columns named as longitude and latitude are the position, if `place` has them."""

    encoder: Encoder
    place: tuple[Hashable, ...]

    @classmethod
    def fit(cls, frame: pd.DataFrame, labels: Collection[Hashable], placed: bool) -> Covariates:
        if len(frame) > MOST_ROWS:
            raise InputError(f"x has {len(frame):,} rows, and the limit is {MOST_ROWS:,}. Fit on a sample of each bag.")
        for name in labels:
            if name not in frame.columns:
                raise unknown("column", name, frame.columns, "x")
        encoder = Encoder.fit(frame[sorted(frame.columns, key=str)], "x", labels, allow_missing=True)
        if many := [name for name, classes in encoder.classes.items() if len(classes) > MOST_CLASSES]:
            raise InputError(f"{listing(many)} has over {MOST_CLASSES} labels. Merge some, or leave it out.")
        if sum(map(len, encoder.groups)) > MOST_COLUMNS:
            raise InputError(f"x has over {MOST_COLUMNS} columns and labels. Leave some out.")
        place = [
            name for names in (_LONGITUDES, _LATITUDES) for name in encoder.amounts if str(name).casefold() in names
        ]
        on_earth = placed and len(place) == 2 and (frame[place].abs() <= [360, 90]).all(axis=None)
        return cls(encoder, tuple(place) if on_earth and str(place[1]).casefold() in _LATITUDES else ())

    @property
    def _others(self) -> list[tuple[Hashable, list[int]]]:
        return [each for each in zip(self.encoder.names, self.encoder.groups, strict=True) if each[0] not in self.place]

    @property
    def columns(self) -> Columns:
        features = [Feature(str(name), len(self.encoder.classes.get(name, ()))) for name, _ in self._others]
        return Columns(3 * bool(self.place), tuple(features), individuals=True)

    def __call__(self, frame: pd.DataFrame) -> Array:
        encoded = self.encoder(frame, "x")
        if not self.place:
            return encoded
        east, north = np.radians(frame[list(self.place)].to_numpy(np.float64, na_value=np.nan)).T
        if np.isnan(east + north).any():
            raise InputError(f"Some rows of x lack {listing(self.place)}. Drop them, or fill them in.")
        place = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
        return np.column_stack([*place, *(encoded[:, group] for _, group in self._others)])


@dataclass(frozen=True, eq=False)
class Bags:
    """`labels` has every bag with rows or a value; `values` and the `mediator` have a row for each."""

    labels: pd.Index
    of_row: Indices
    size: Array
    values: Array
    mediator: Array | None

    @classmethod
    def of(cls, frame: pd.DataFrame, bags: Any, z: Any, mediator: Any, weights: Any) -> Bags:
        codes, labels = pd.factorize(_by_row(bags, frame, "bags"))
        if (codes < 0).any():
            raise InputError(f"{(codes < 0).sum()} rows have no bag. Drop them, or give each a label.")
        labels = pd.Index(labels, tupleize_cols=False, dtype=object)
        values = _by_bag(z, labels, "z")
        if values.shape[1] != 1:
            raise InputError(f"z has the columns {listing(values.columns)}. Give one value for each bag.")
        size = np.ones(len(frame)) if weights is None else _numbers(_by_row(weights, frame, "weights"), "weights")
        if (bad := ~((size >= 0) & (size < np.inf))).any():
            raise InputError(
                f"The weights are negative or missing in rows {listing(frame.index[bad][:100])}. Correct them."
            )
        stated = pd.Series(_numbers(values.iloc[:, 0], "z"), values.index)
        if np.isinf(stated).any():
            raise InputError(
                f"z is infinite for the bags {listing(stated.index[np.isinf(stated)])}. Correct or drop them."
            )
        if stated.isna().all():
            raise InputError("z has no value that is not missing. Give at least one bag a value.")
        weighed = labels[np.bincount(codes, size) > 0]
        rowless, valueless = (
            stated.dropna().index.difference(weighed, sort=False),
            labels.difference(stated.index, sort=False),
        )
        if mediator is None and rowless.size:
            raise InputError(
                f"The bags {listing(rowless)} have a value but no rows with weight, among {listing(labels)}. "
                "Check the labels' spelling and type, drop those values, or give a mediator."
            )
        if mediator is None and valueless.size:
            raise InputError(
                f"The bags {listing(valueless)} have rows but no value. Give them one (NaN if unknown), or a mediator."
            )
        labels = labels.append(rowless.difference(labels, sort=False))
        if labels.size > MOST_BAGS:
            raise InputError(f"There are {labels.size:,} bags, and the limit is {MOST_BAGS:,}. Merge some.")
        linking = None if mediator is None else _mediator(_by_bag(mediator, labels, "The mediator"), labels)
        return cls(labels, codes, size, stated.reindex(labels).to_numpy()[:, None], linking)

    def units(self, points: Array) -> Units:
        counted = np.flatnonzero(self.size)
        mass = sparse.csr_array((self.size[counted], (self.of_row[counted], counted)), (self.labels.size, len(points)))
        return replace(Units.of(points, mass, self.of_row), size=self.size)

    def per_bag(self, given: Any, what: str) -> Array:
        if np.ndim(given) == 0 and not isinstance(given, Mapping):
            return np.full(self.values.shape, _numbers(pd.Series([given]), what)[0])
        return _numbers(_by_bag(given, self.labels, what).iloc[:, 0].reindex(self.labels), what)[:, None]


class TableProblem(NamedTuple):
    covariates: Covariates
    bags: Bags
    problem: Problem


def read_table_problem(
    x: Any,
    bags: Any,
    z: Any,
    mediator: Any,
    weights: Any,
    labels: Any,
    kind: str,
    bounds: Any,
    noise: Any,
    *,
    placed: bool,
) -> TableProblem:
    frame, kind = as_frame(x, "x"), checked_kind(kind, mediator is not None)
    if kind == "count" and weights is None:
        raise InputError("Counts need the number at risk in each row. Give it as weights (weights= or --weights).")
    if not isinstance(x, pd.Series | pd.DataFrame):
        # Rows with no index pair up by position.
        bags, weights = (each.reset_index(drop=True) if hasattr(each, "iloc") else each for each in (bags, weights))
    covariates = Covariates.fit(frame, [labels] if isinstance(labels, str) else labels, placed)
    table = Bags.of(frame, bags, z, mediator, weights)
    units, error = table.units(covariates(frame)), None if is_learned(noise) else table.per_bag(noise, "The noise")
    domain = InMemory(units, covariates.columns)

    def names(rows: Indices) -> str:
        return f"the bags {listing(table.labels[rows])}"

    values, limits = checked_values(table.values, "z", names, kind, checked_bounds(bounds), error)
    observed = Observations.of(values, error, kind, domain.survey.mass, domain.survey.centres)
    if observed.seen.sum() == 1:
        warn("Only one bag has a value, which says nothing about variation: the result is flat, and so is its spread.")
    observed = replace(
        observed if kind == "count" else with_outliers_named(observed, "z", names), nugget=np.ones(len(values))
    )
    linking = None
    if table.mediator is not None:
        filled = domain.survey.mass > 0
        linking = Mediator(table.mediator, filled, np.flatnonzero(filled))
        observed = replace(observed, unsupported=linking.unsupported(observed.seen))
        warn_of_shift(observed.unsupported, domain.survey.n_children, "rows")
    source = Source("z", spacing(observed.centres[domain.survey.mass > 0]), learned=True)
    # Bags differ in ways that no covariate shows. Unless their values are in doubt, that is part of the answer.
    effects = error is not None and bool((domain.survey.mass > 0)[observed.seen].all())
    scene = Scene(domain, observed, np.arange(1), linking)
    return TableProblem(
        covariates, table, Problem([scene], covariates.columns, [source], kind, limits, effects=effects)
    )


def _by_row(given: Any, frame: pd.DataFrame, what: str) -> pd.Series:
    if isinstance(given, np.ndarray) and given.ndim > 1:
        given = given.squeeze()
    if isinstance(given, pd.MultiIndex):
        given = given.to_flat_index()
    try:
        column = given.squeeze(axis=1) if isinstance(given, pd.DataFrame) else pd.Series(given)
    except ValueError as error:
        raise InputError(f"{what} must be one column ({error}). Give one for each row of x.") from error
    if column.shape != (len(frame),):
        raise InputError(f"x has {len(frame)} rows, but {what} has {len(column)}. Give one for each row.")
    indexes = column.index, frame.index
    reordered = not column.index.equals(frame.index) and frame.index.isin(column.index).all()
    if not (reordered and isinstance(given, pd.Series | pd.DataFrame)):
        return column
    # An index that only counts the rows may be their names, or may have been reset.
    if any(index.has_duplicates or index.equals(pd.RangeIndex(len(frame))) for index in indexes):
        raise InputError(
            f"x and {what} have the same index in different orders. Sort them alike, or give {what} as an array to "
            "pair the rows by position."
        )
    return column.reindex(frame.index)


def _by_bag(given: Any, labels: pd.Index, what: str) -> pd.DataFrame:
    if isinstance(given, Mapping):
        given = pd.Series(list(given.values()), pd.Index(list(given), tupleize_cols=False, dtype=object))
    elif not isinstance(given, pd.Series | pd.DataFrame) and not labels.isin(range(len(as_frame(given, what)))).all():
        raise InputError(f"{what} does not say which bag each value is for. Give a Series or a dict by bag.")
    frame = as_frame(given, what)
    frame = frame.set_axis(pd.Index(frame.index.tolist(), tupleize_cols=False, dtype=object))
    if frame.index.has_duplicates:
        raise InputError(
            f"{what} lists the bags {listing(frame.index[frame.index.duplicated()].unique())} twice. Keep one of each."
        )
    return frame


def _numbers(column: pd.Series, what: str) -> Array:
    try:
        return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers ({error}). Correct it.") from error


def _mediator(frame: pd.DataFrame, labels: pd.Index) -> Array:
    if (lacking := labels.difference(frame.dropna().index, sort=False)).size:
        raise InputError(
            f"The mediator is missing for the bags {listing(lacking)}. Give it for every bag of x and of z."
        )
    frame = frame.reindex(labels)[sorted(frame.columns, key=str)]
    return Encoder.fit(frame, "the mediator")(frame)
