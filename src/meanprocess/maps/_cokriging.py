"""Cokriging: a covariate that only stations measure is mapped first, and then serves with the spread of that map."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree
from scipy.special import ndtr

from meanprocess._types import Array
from meanprocess.downscaling import SPREAD_OF
from meanprocess.errors import InputError, MeanprocessWarning, listing, warn
from meanprocess.geo import as_numbers, is_regions, position
from meanprocess.maps._fine import names_in, option_names
from meanprocess.maps._points import coordinates
from meanprocess.maps._problem import Data, MapProblem, Options
from meanprocess.maps._samples import readings_of
from meanprocess.maps._stations import ERROR

if TYPE_CHECKING:
    from meanprocess.maps._map_model import MapModel

# A link keeps quantiles, so the median and the half width hold behind any root of the covariate, as the mean would not.
_LEVELS = ndtr([-1.0, 0.0, 1.0])
# Kriging errors are alike over this share of the distance from a station to its fourth neighbour.
_ALIKE = 0.5


def only_at_stations(data: Data, options: Options) -> list[str]:
    """The covariates that the fine map lacks and the stations have."""
    if data.stations is None or options.covariates is None:
        return []
    mapped = names_in(data.fine, "fine")
    if not (lacking := [name for name in option_names(options.covariates) if name not in mapped]):
        return []
    table = readings_of(data, options)
    if absent := [name for name in lacking if name not in table]:
        raise InputError(
            f"Neither fine nor the stations have the covariate {listing(absent)}. "
            f"Choose from {listing([*mapped * (not data.laid), *table.columns.drop(ERROR, errors='ignore')])}."
        )
    if options.value in lacking:
        raise InputError(f"{options.value!r} is the value, so it cannot be its own covariate. Leave it out.")
    labels = option_names(options.labels)
    if texts := [name for name in lacking if name in labels or not pd.api.types.is_numeric_dtype(table[name])]:
        raise InputError(
            f"{listing(texts)} is a label that only the stations have, and only amounts can be mapped from them. "
            "Give fine a map of it, or leave it out."
        )
    return lacking


def own_problem(name: str, data: Data, options: Options) -> tuple[Data, Options]:
    """That of mapping one such covariate, from the covariates that are known everywhere and at all times."""
    steady = names_in(data.fine, "fine", steady=True)
    mapped = [each for each in option_names(options.covariates) if each in steady]
    table = readings_of(data, options).drop(columns=ERROR, errors="ignore").dropna(subset=name)
    if is_regions(table):
        places = table.geometry.to_wkb().to_frame()
    else:
        places = table[[each for each in ("lon", "lat", "x", "y") if each in table]]
    repeats = pd.concat([places, table[name]], axis=1).duplicated().to_numpy()
    if not places[~repeats].duplicated().any() or ("time" in table and table["time"].nunique() < 2):
        table = table[~repeats].drop(columns=["time", "time_start", "time_end"], errors="ignore")
    labels = [each for each in option_names(options.labels) if each in mapped]
    return Data(None, data.fine, table, laid=data.laid), Options(name, mapped, labels)


def check_steady(problem: MapProblem) -> None:
    if problem.slices.size > 1:
        raise InputError(
            f"It changes with {listing(problem.slices.sizes)}, but a covariate that only stations have needs one value "
            "for each place. Average it, or fit each step by itself."
        )


@contextmanager
def mapping(name: str) -> Iterator[None]:
    """Say which covariate any message is about."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", MeanprocessWarning)
            yield
    except InputError as error:
        raise InputError(f"In mapping the covariate {name!r}: {error}") from error
    for each in caught:
        warn(f"In mapping the covariate {name!r}: {each.message}")


@dataclass(frozen=True, eq=False)
class Guides:
    """The fitted map of each covariate that only stations have."""

    models: Mapping[str, MapModel]

    def given(self, data: Data, options: Options) -> tuple[Data, Options]:
        """With these covariates and their spreads, in the fine map and at every station."""
        if not self.models:
            return data, options
        lengths = {name: _error_length(model._require_fit().problem) for name, model in self.models.items()}
        table = readings_of(data, options)
        table = self.at(table.dropna(subset=options.value) if options.value else table, readings=True)
        covariates = [*option_names(options.covariates), *(name + SPREAD_OF for name in self.models)]
        data = data._replace(fine=self.over(data.fine, fitted=True), stations=table, guessed=lengths)
        return data, options._replace(covariates=covariates)

    def over(self, fine: Any, *, fitted: bool = False) -> Any:
        """A fine map with them. It is the `fitted` one, or another."""
        if not self.models:
            return fine
        if is_regions(fine) and (fine.geom_type == "Point").all():
            return self.at(fine, readings=False)
        found: dict[str, Any] = {}
        for name, model in self.models.items():
            quantiles = model.predict(quantiles=_LEVELS, onto=None if fitted else fine)[f"{name}_quantiles"]
            if is_regions(fine):
                low, middle, high = np.stack(quantiles).T
            else:
                low, middle, high = (quantiles.isel(quantile=n, drop=True).drop_attrs(deep=False) for n in range(3))
            found |= {name: middle, name + SPREAD_OF: (high - low) / 2}
        if is_regions(fine):
            return fine.assign(**found)
        grids = list(fine) if isinstance(fine, list | tuple) else [fine]
        # One that is known there after all needs no guess.
        known = [name for name in self.models if name in names_in(fine, "onto")]
        found |= {name + SPREAD_OF: 0 * found[name + SPREAD_OF] for name in known}
        return [*grids, xr.Dataset(found).drop_vars(known)]

    def at(self, table: Any, *, readings: bool) -> Any:
        """A table of points with them, wherever a row has no value of its own and no station stood."""
        for name, model in self.models.items():
            problem = model._require_fit().problem
            own = as_numbers(table[name], f"Column {name!r}") if name in table else np.full(len(table), np.nan)
            values, spread = np.where(np.isnan(own), _read_at(problem, table), own), np.zeros(len(table))
            if (unknown := np.isnan(values)).any():
                rows = table[unknown].drop(columns=["time", name], errors="ignore")
                with warnings.catch_warnings():
                    # The map that it guides says the same of these rows.
                    warnings.simplefilter("ignore", MeanprocessWarning)
                    low, middle, high = model.at(rows, readings=readings, quantiles=_LEVELS).iloc[:, -3:].to_numpy().T
                values[unknown], spread[unknown] = middle, (high - low) / 2
            table = table.assign(**{name: values, name + SPREAD_OF: spread})
        return table


def _read_at(problem: MapProblem, table: Any) -> Array:
    """What a station read at each row's very place, or NaN."""
    sites, support = problem.problem.stations, problem.fine.support
    assert sites
    assert problem.stations
    places = position(*coordinates(table, problem.fine, "points"), support.crs, support.angular)
    station = sites.standing_at(places)
    return np.where(station >= 0, problem.stations.values[station, 0], np.nan)


def _error_length(problem: MapProblem) -> float:
    assert problem.problem.stations
    places = np.unique(problem.problem.stations.places, axis=0)
    return _ALIKE * float(KDTree(places).query(places, [min(5, len(places))])[0].mean())
