"""What a record of the truth teaches about each source: date by date where they pair, and otherwise as a climate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling._groups import members
from meanprocess.downscaling._problem import Problem, Scene, with_stations
from meanprocess.downscaling.model import (
    FEWEST_YEARS,
    Mapping,
    Observations,
    Residuals,
    Run,
    Units,
    behind_link,
    cell_pasts,
    climates_differ,
    floor_of,
    follows,
    nearby_means,
    pasts,
)
from meanprocess.downscaling.tiling import gather
from meanprocess.errors import InputError, warn
from meanprocess.process import Link

_STEPS_A_DOUBLING, _FARTHEST = 2, 64.0


def with_records(problem: Problem) -> Problem:
    """Give every row its past, and turn the values of a model that runs free into those that they stand for."""
    runs = [run for run in problem.runs if run.source]
    if problem.record is not None:
        observed, means = _past_means(problem)
        for run in problem.runs:
            if not run.source and _runs_free(run, problem.hindcast, means[observed.source == 0]):
                problem = replace(
                    problem, scenes=[*map(_nested, problem.scenes)], hindcast=np.nan * problem.hindcast[:1]
                )
                observed, means = _past_means(problem)
                runs.insert(0, _beside_history(run, observed, means))
        problem = _with_past(problem, observed, means)
    for run in runs:
        problem = _mapped(problem, run)
    return problem


def with_past_behind(link: Link, problem: Problem) -> Problem:
    """With the past fields as the process sees them. No source may have a past of its own."""
    if problem.record is None:
        return problem
    record, scenes = problem.record, [each._replace(domain=each.domain.behind(link)) for each in problem.scenes]
    truth = _true_pasts(*_past_means(replace(problem, scenes=scenes)))
    found = [replace(scene.observations, past=truth, past_truth=truth) for scene in scenes]
    record = record.levelled(found[0])
    return replace(problem, record=record, scenes=[each._replace(record=record) for each in scenes]).observing(found)


def with_past_in_proportion(link: Link, problem: Problem) -> Problem:
    """Give each slice its share of the usual field, if the quantity is an amount."""
    if problem.record is None or (floor := floor_of(link, problem.sources)) is None:
        return problem
    record, now = problem.record, problem.record.now.copy()
    for scene in problem.scenes:
        observed = scene.observations
        rows = np.flatnonzero(observed.leading)
        latent = behind_link(observed, link)[0][rows]
        now[scene.slices] = record.of_slices(scene.slices).in_proportion(latent, observed.past[rows], floor).now
    record = record._replace(now=now)
    return replace(problem, record=record, scenes=[each._replace(record=record) for each in problem.scenes])


def within_experience(scene: Scene, residuals: Residuals, wanted: Indices) -> Iterator[tuple[Residuals, Indices]]:
    """The `wanted` slices in sets, each with the past that it is to be corrected by.

    A source's error does not grow beyond the largest that it was seen to have. So in a slice that varies r times as
    much as any past date, the error's patterns are divided by r, and the result tends to the source's own change.
    """
    observed = residuals.observations
    errors = observed.past - observed.past_truth
    if not (scene.record and errors.any() and (widest := scene.record.widest_scale)):
        yield residuals, wanted
        return
    first = residuals.standard[observed.leading] * residuals.scale
    scale = np.sqrt(np.nansum(first**2, axis=0) / np.isfinite(first).sum(axis=0).clip(min=1))
    # Slices with one divisor share a factorisation.
    steps = np.round(_STEPS_A_DOUBLING * np.log2((scale[wanted] / widest).clip(1, _FARTHEST)))
    errors -= errors.mean(axis=1, keepdims=True)
    for step in np.unique(steps):
        past = observed.past - (1 - 2 ** (-step / _STEPS_A_DOUBLING)) * errors
        yield replace(residuals, observations=replace(observed, past=past)), wanted[steps == step]


def _true_pasts(observed: Observations, means: Array) -> Array:
    return pasts(replace(observed, past=np.nan * observed.past), means)[1]


def _cell_pasts(_: Indices, units: Units) -> Array:
    return cell_pasts(units)


def _past_means(problem: Problem) -> tuple[Observations, Array]:
    """The rows, with any stations' units; and each cell's mean of the past fields."""
    bare, scene = problem.columns.with_features(()), max(problem.scenes, key=lambda each: each.domain.survey.mass.sum())
    observed = with_stations(problem, scene, bare, past=True) if problem.stations else scene.observations
    means, cells = np.full(observed.past.shape, np.nan), np.flatnonzero(scene.domain.survey.mass > 0)
    for some, own in gather(scene.domain, cells, bare, _cell_pasts, past=True):
        means[some] = own
    return observed, means


def _with_past(problem: Problem, observed: Observations, means: Array) -> Problem:
    """Each member of the first map has a past of its own, and so scenes of its own."""
    assert problem.record
    scenes, differing = [], np.zeros(len(observed), bool)
    member = problem.members * (len(problem.hindcast) > 1)
    for number in np.unique(member):
        own = problem.hindcast[number]
        hindcast, truth = pasts(replace(observed, past=np.vstack([own, observed.past[len(own) :]])), means)
        differs = np.any(hindcast != truth, axis=1)
        differing |= differs
        record = None
        for scene in problem.scenes:
            if (places := np.flatnonzero(member[scene.slices] == number)).size:
                rows = scene.observations if places.size == scene.slices.size else scene.observations.of_slices(places)
                exact, nugget = rows.exact & ~differs[:, None], np.fmax(rows.nugget, differs)
                rows = replace(rows, past=hindcast, past_truth=truth, exact=exact, nugget=nugget)
                record = record or problem.record.levelled(rows)
                scenes.append(scene._replace(observations=rows, slices=scene.slices[places], record=record))
    sources = [
        each._replace(corrected=bool(differing[observed.source == n].any())) for n, each in enumerate(problem.sources)
    ]
    return replace(problem, scenes=scenes, sources=sources, record=scenes[0].record)


def _runs_free(run: Run, hindcast: Array, means: Array) -> bool:
    """`hindcast` is what the first map said on the past dates, and `means` what was true in its cells."""
    record = run.record.holding(means)
    if run.stated:
        return True
    if min(record.n_years, run.reference.n_years) < FEWEST_YEARS:
        return False
    if (pairs := follows(hindcast, record)) is not None:
        return not pairs
    return not np.isfinite(hindcast).any() and climates_differ(run.reference.holding(run.reference.values[0]), record)


def _nested(scene: Scene) -> Scene:
    """Each cell is mapped by itself, so two that shared a unit could disagree about it: one dry, and one wet.

    So a cell stands for the units that it has most of.
    """
    domain, observed = scene.domain.nested(), scene.observations
    first, survey = (observed.source == 0)[:, None], domain.survey
    empty = first & (survey.mass == 0)[:, None]
    observed = replace(
        observed,
        values=np.where(empty, np.nan, observed.values),
        exact=observed.exact & ~empty,
        extent=np.where(first, survey.mass[:, None], observed.extent),
        centres=np.where(first, survey.centres, observed.centres),
    )
    return scene._replace(domain=domain, observations=observed)


def _beside_history(run: Run, observed: Observations, means: Array) -> Run:
    """With the cells' means of the past fields as its record."""
    truth = _true_pasts(observed, means)
    dates = np.flatnonzero(np.isfinite(means).any(axis=0))
    return run._replace(record=run.record.holding(truth[observed.source == 0]).take(dates))


def _mapped(problem: Problem, run: Run) -> Problem:
    """With what the `run`'s values stand for in their place."""
    name, observed = problem.sources[0].name, problem.scenes[0].observations
    if len([source for source in problem.sources if source.name and not source.stations]) > 1:
        raise InputError(f"{name!r} runs free, so its days are not those of the other maps. Give it alone.")
    if not run.stated:
        warn(
            f"{name!r} does not have the weather of the {'stations' if run.source else 'history'}, so it is taken to "
            "run free: its distributions are corrected, and it keeps its own days. Give paired=False to confirm that, "
            "or True to overrule it."
        )
    rows = np.flatnonzero(observed.source == run.source)
    values = np.full((rows.size, run.years.size), np.nan)
    for scene in problem.scenes:
        values[:, scene.slices] = scene.observations.values[rows]
    used = np.isfinite(values).any(axis=1) & np.isfinite(run.record.values).any(axis=1)
    record, places = run.record.of_rows(used), observed.centres[rows[used]]
    floor = _floor(problem.bounds, record.values, values)
    values[~used] = np.nan
    assert problem.timeline
    for slices in members(problem.timeline.series):
        reference = run.reference.holding(run.reference.values[problem.members[slices[0]], used])
        mapping, block = Mapping(reference, record, places, floor), np.ix_(used, slices)
        values[block] = mapping(run.sample(values[block], slices)).clip(*problem.bounds)
    error = mapping.error(float(run.years.min()))
    roots = nearby_means(places, np.nan_to_num(observed.centres)) @ error.root.reshape(len(places), -1)
    error = observed.mapping_error or error._replace(root=roots.reshape(-1, *error.root.shape[1:]))
    found = [replace(_observing(scene, rows, values), mapping_error=error) for scene in problem.scenes]
    sources = [each._replace(mapped=each.mapped or n == run.source) for n, each in enumerate(problem.sources)]
    # What a cell's value stands for is its plain mean, whatever the model's own footprint and terrain.
    grids = {number: grid for number, grid in problem.grids.items() if number != run.source}
    return replace(problem.observing(found), sources=sources, grids=grids)


def _floor(bounds: tuple[float, float], record: Array, values: Array) -> float | None:
    """That of a quantity whose changes are ratios. Rain shows its own, if no bounds are given."""
    low, high = bounds
    if np.isinf(low) and np.mean(record == 0) > 0.01 and min(np.nanmin(record), np.nanmin(values)) >= 0:
        low = 0.0
    return low if np.isfinite(low) and np.isinf(high) else None


def _observing(scene: Scene, rows: Indices, values: Array) -> Observations:
    """A mapped value is the mean of its cell's units, even if the cell sticks out of the map."""
    observed = scene.observations
    found, exact, slack = observed.values.copy(), observed.exact.copy(), observed.slack.copy()
    found[rows] = np.where(np.isfinite(found[rows]), values[:, scene.slices], np.nan)
    cells = rows[observed.nugget[rows] == 0]
    exact[cells] = np.isfinite(found[cells]) & ((observed.variance[cells] == 0) | np.isinf(observed.variance[cells]))
    slack[cells] = 0
    return replace(observed, values=found, exact=exact, slack=slack)
