"""Readings that the stations around them cannot explain. Each is named, stays local and teaches nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from meanprocess._threads import thread_map
from meanprocess._types import Mask
from meanprocess.downscaling._problem import Problem, Scene
from meanprocess.downscaling.field import Field
from meanprocess.downscaling.model import FRESH, Model, Patterns, Residuals, outlying_values
from meanprocess.downscaling.tiling import UNTILED_STATIONS, tiled, untiled
from meanprocess.errors import warn
from meanprocess.process import Link

# An outlier's leave-one-out residual is this many standard deviations, and this many times the usual large one.
_LEAST_RESIDUAL, _LEAST_RATIO = 5.0, 5.0
_FEWEST_STATIONS, _ROUNDS = 9, 4


def with_outlying_readings(model: Model, problem: Problem, residuals_of: Callable[[Scene], Residuals]) -> Problem:
    """The problem itself, if there are none."""
    if not (problem.stations and problem.station_names):
        return problem
    found, named = [], []
    for scene in problem.scenes:
        observed, first = scene.observations, len(scene.observations) - len(problem.stations.places)
        rows = first + np.flatnonzero(observed.seen[first:])
        outlying = np.zeros(observed.values.shape, bool)
        outlying[rows] = outlying_values(observed.values[rows])
        # The worst reading inflates its slice's scale, and so may hide the next.
        for _ in range(_ROUNDS * (rows.size >= _FEWEST_STATIONS)):
            calm = replace(observed, variance=np.where(outlying, np.inf, observed.variance))
            further = _outlying(model, residuals_of(scene._replace(observations=calm)).take(rows))
            outlying[rows] |= further
            if not further.any():
                break
        named += [(row - first, scene.slices[column]) for row, column in zip(*np.nonzero(outlying), strict=True)]
        found.append(replace(observed, variance=np.where(outlying, np.inf, observed.variance)))
    if not named:
        return problem
    warn(
        f"The stations have {problem.station_names(*np.array(named).T)}, far from what those around them read. "
        "The map follows it only at that station. If it is a slip, correct it or mark it as missing."
    )
    return problem.observing(found)


def _outlying(model: Model, residuals: Residuals) -> Mask:
    observed = residuals.observations
    assert observed.carried
    # A reading is judged as it stands, and by its own step.
    components = [replace(each, shares=FRESH) for each in model.prior.components if not isinstance(each, Patterns)]
    plain = replace(model, link=Link(), history=None, prior=replace(model.prior, components=tuple(components)))
    placed = replace(observed, centres=model.columns.warped(observed.centres))
    layout = untiled(observed.seen, 0) if len(observed) <= UNTILED_STATIONS else tiled(placed, observed.seen)
    field = Field(plain, residuals, layout, observed.carried)
    sizes, worst = np.zeros(observed.values.shape), np.zeros(observed.values.shape, bool)

    def judge(number: int) -> None:
        tile = layout.tiles[number]
        own = layout.tile_of[tile.rows] == number
        for window in field.tile_fields(tile):
            found, block = np.sqrt(window.posterior.leave_one_out().squares), np.ix_(tile.rows[own], window.slices)
            # An outlier makes its neighbours look wrong too, but less so.
            sizes[block], worst[block] = found[own], (found == found.max(axis=0))[own]

    list(thread_map(judge, range(len(layout.tiles))))
    usual = np.quantile(sizes[sizes > 0], 0.9) if sizes.any() else 0.0
    return np.asarray(worst & (sizes > max(_LEAST_RATIO * usual, _LEAST_RESIDUAL * min(1, usual))))
