"""`validate`: a check for those who have no fine truth."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from meanprocess._threads import threads
from meanprocess._types import Array, Indices, Seed
from meanprocess.downscaling import Request, compact_groups, one_scale_up, read_table_problem, scores
from meanprocess.errors import InputError, MeanprocessWarning
from meanprocess.geo import as_numbers, position
from meanprocess.maps._cokriging import only_at_stations
from meanprocess.maps._fine import option_names
from meanprocess.maps._map_model import MapModel
from meanprocess.maps._points import coordinates
from meanprocess.maps._problem import Data, MapProblem, Options, Unstated, read_problem
from meanprocess.maps._samples import prepared, readings_of
from meanprocess.maps._stations import readings_table

NOTE = (
    "Measured at {} stations, each hidden with its neighbours, in {} folds. The errors include the stations' own, and "
    "the map is better than this near a station."
)
_FOLDS, _GROUPS_A_FOLD, _FEWEST_STATIONS = 5, 4, 6
_MEAN = Unstated("mean")


def validate(
    coarse: Any,
    fine: Any = None,
    *,
    bags: Any = None,
    value: str | None = None,
    covariates: Sequence[str] | str | None = None,
    labels: Sequence[str] | str = (),
    kind: str = _MEAN,
    weights: Any = None,
    bounds: Sequence[float | None] | None = None,
    noise: Any = 0.0,
    stations: Any = None,
    history: Any = None,
    paired: bool | str = "auto",
    bias: Any = "auto",
    footprint: Any = "auto",
    random_state: Seed = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Check the method where there is no fine truth. The arguments are those of `downscale`.

    With stations, groups of them are hidden in turn and predicted. Without, the first map's cells are merged into
    larger ones and recovered, in up to four slices: that shows whether the covariates help, not how large the fine
    errors are.

    Parameters
    ----------
    bags : array of shape (n_rows,), optional
        For tables: each row's bag. `coarse` is then a Series by bag, and `fine` a DataFrame of covariates.

    Returns
    -------
    DataFrame
        `rmse`, `mae` and `coverage_90` for meanprocess, beside the product alone and the stations alone, or beside
        no covariates and interpolation.
    """
    Request.of(kind, None, None, random_state, False)
    with threads(n_jobs):
        if bags is not None:
            x = fine if covariates is None else fine[[covariates] if isinstance(covariates, str) else list(covariates)]
            return one_scale_up(
                read_table_problem(x, bags, coarse, None, weights, labels, kind, bounds, noise, placed=True).problem
            )
        if history is not None and stations is None:
            raise InputError("Merged cells have no history. Give stations, or hold some dates out of it and compare.")
        data, options = (
            Data(coarse, fine, stations, history),
            Options(value, covariates, labels, kind, weights, bounds, noise, bias, footprint=footprint, paired=paired),
        )
        data, options = prepared(data, options)
        guessed = only_at_stations(data, options)
        mapped = [name for name in option_names(options.covariates) if name not in guessed] if guessed else None
        problem = read_problem(data, options if mapped is None else options._replace(covariates=mapped))
        return one_scale_up(problem.problem) if stations is None else _at_stations(problem, data, options, guessed)


def _at_stations(problem: MapProblem, data: Data, options: Options, guessed: list[str]) -> pd.DataFrame:
    """A station is hidden with its `guessed` covariates, as most of the map is without them."""
    fine, stations = problem.fine, problem.stations
    assert stations
    if any(run.source for run in problem.problem.runs):
        raise InputError(
            "coarse runs free of the stations' weather, so no reading can be predicted. Hold some years out of the "
            "record, and compare distributions."
        )
    table = readings_table(data.stations, problem.name, fine)[0]
    # What is scored is each reading as the map sees it: in its units, and over its steps.
    points = stations.as_points(table).drop(columns=guessed)
    table = readings_of(data, options._replace(value=problem.name)) if guessed else table
    places = [
        position(*coordinates(each, fine, "stations"), fine.support.crs, fine.support.angular)
        for each in (points, table)
    ]
    distinct, site = np.unique(places[0], axis=0, return_inverse=True)
    placed = np.isfinite(places[1][:, 0])
    table, table_site = table[placed], KDTree(distinct).query(places[1][placed])[1]
    if len(distinct) < _FEWEST_STATIONS:
        raise InputError(f"Validation hides stations, so it needs {_FEWEST_STATIONS}, but there are {len(distinct)}.")
    fold = compact_groups(distinct, max(1, len(distinct) // (_FOLDS * _GROUPS_A_FOLD))) % _FOLDS
    model = MapModel(**options._replace(value=problem.name)._asdict())

    def hidden(coarse: Any, history: Any, with_stations: bool, rows: Any, sites: Indices) -> tuple[Array, Array]:
        # Only the stations that the user gave have the guessed covariates.
        covariates = None if with_stations and rows is table else list(fine.classes)
        found = np.full((2, len(points)), np.nan)
        for own in [fold == number for number in np.unique(fold)] if with_stations else [fold >= 0]:
            seen = rows[~own[sites]] if with_stations else None
            model.fit(coarse, None if data.laid else data.fine, stations=seen, history=history, covariates=covariates)
            found[:, own[site]] = model.at(points[own[site]], readings=with_stations).to_numpy().T
        return found[0], found[1]

    with warnings.catch_warnings():
        # Reading the whole problem has given every warning once.
        warnings.simplefilter("ignore", MeanprocessWarning)
        estimates: dict[str, tuple[Array, Array | None]] = {
            "meanprocess": hidden(data.coarse, data.history, True, table, table_site)
        }
        if data.coarse is not None:
            mean, std = hidden(data.coarse, data.history, False, table, table_site)
            # A product that is already on the fine grid states no spread.
            estimates["product alone"] = mean, std if np.nanmax(std) > 1e-6 * np.nanstd(mean) else None
            model.set_params(footprint="auto")
            estimates["stations alone"] = hidden(None, None, True, points, site)
    compared = np.isfinite(np.sum([mean for mean, _ in estimates.values()], axis=0))
    report = scores(as_numbers(points[problem.name], "The readings"), estimates, compared)
    report.attrs["note"] = NOTE.format(len(distinct), np.unique(fold).size)
    return report
