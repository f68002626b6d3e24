"""The three steps in order: observe, learn a `Model`, and condition it to give a field."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling import _published
from meanprocess.downscaling._groups import depth_for, evenly
from meanprocess.downscaling._mediation import DONOR_DEPTH, lend_covariates
from meanprocess.downscaling._outliers import with_outlying_readings
from meanprocess.downscaling._problem import Problem, Scene, condensed, with_sound_covariates, with_stations
from meanprocess.downscaling._records import with_past_behind, with_past_in_proportion, with_records, within_experience
from meanprocess.downscaling._source_grids import lapse_offsets, with_footprints, with_parts
from meanprocess.downscaling.field import MOST_EXACT_BAGS, WholeField
from meanprocess.downscaling.model import (
    SPREAD_OF,
    Batch,
    Columns,
    History,
    Lasting,
    Model,
    Observations,
    Patch,
    Prior,
    Residuals,
    Scaling,
    Units,
    aligned,
    average_risks,
    batches_of,
    behind_link,
    cell_means,
    learn_history,
    learn_link,
    learn_memories,
    learn_pooling,
    learn_prior,
    learn_warps,
    past_batches,
    selected,
    standardised,
    standardised_counts,
    with_guess_errors,
    with_own_effect,
    with_spreads,
)
from meanprocess.downscaling.tiling import PATCH_CELLS, PATCHES, Reading, choose_patches, compute
from meanprocess.embeddings import choose_landmarks
from meanprocess.kernels import Kernel
from meanprocess.process import Exponential, Link, Power, link_for

_BAGS_A_PATCH, _COUNTS_A_PATCH, _LANDMARKS = 50, 300, 250
# Where only the weights change from scene to scene, each learns from so many on either side.
_SCENES_AROUND = 6


def fit(
    problem: Problem,
    method: str = "auto",
    kernel: Kernel | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> list[WholeField]:
    """A field for each scene. They share one model. `progress` is told roughly what share of the work is done."""
    progress(0.1)
    problem = with_footprints(with_records(with_sound_covariates(problem)))
    model = _unlearned(problem, method)
    if model.published:
        return _published_fields(model, problem, kernel, learned=False)
    model, problem = _with_link(model, problem)
    if kernel is None and problem.columns.features and not problem.scenes[0].mediator:
        read = partial(_patches, model, problem)
        model = _with_columns(model, selected(read, problem.columns, problem.spacing, problem.smoothable))
    model = _with_columns(model, with_spreads(model.columns, problem.guessed))
    progress(0.3)
    model, placed = _with_points(model, problem)
    learned, patches, batches = _in_space(model, placed, kernel)
    problem = with_outlying_readings(learned, placed, partial(_residuals, learned, placed))
    if problem is not placed:
        plain = _unlearned(problem, method)
        model, problem = _with_link(replace(model, link=plain.link, sources=plain.sources), problem)
        learned, patches, batches = _in_space(model, problem, kernel)
    progress(0.7)
    learned = _in_time(learned, problem, patches, batches)
    if not (learned.poisson or kernel):
        learned = replace(learned, prior=with_own_effect(learned, batches))
    learned = replace(learned, prior=with_guess_errors(learned, batches, problem.guessed))
    return _fields(_with_landmarks(learned, problem.scenes[0]), problem)


def condition(model: Model, problem: Problem) -> list[WholeField]:
    """The same, from a model that was learned before. Nothing is searched for."""
    problem = with_footprints(with_records(with_sound_covariates(problem)), model.sources)
    if model.published:
        return _published_fields(model, problem, None, learned=True)
    problem = with_past_behind(model.link, problem) if isinstance(model.link, Power) else problem
    if model.history and model.history.proportional:
        problem = with_past_in_proportion(model.link, problem)
    problem = _with_points(model, problem)[1]
    return _fields(model, with_outlying_readings(model, problem, partial(_residuals, model, problem)))


def _fields(model: Model, problem: Problem) -> list[WholeField]:
    fields, around = [], _SCENES_AROUND * (problem.steady and model.prior.remembers)
    for number, scene in enumerate(problem.scenes):
        wider = _joined(scene, problem.scenes[max(number - around, 0) : number + around + 1])
        residuals, record = _residuals(model, problem, wider), scene.record and scene.record.of_slices(wider.slices)
        residuals = residuals.with_blanks_filled(model.levels) if model.levels else residuals
        if model.lasting and problem.stations and not scene.observations.seen[-len(problem.stations.places) :].any():
            residuals = model.lasting.observed_again(residuals, model.link, [each.spacing for each in model.sources])
        wanted = np.flatnonzero(~problem.timeline_of(scene.slices).is_mean)
        for seen, some in within_experience(scene, residuals, wanted):
            fields.append(WholeField(model, seen, scene.domain, wider.slices, some, record, len(problem.scenes)))
    return fields


def _joined(scene: Scene, scenes: Sequence[Scene]) -> Scene:
    """A scene, followed by what the others observed of its own rows."""
    others = [each for each in scenes if each is not scene and each.record is scene.record]
    if not others:
        return scene
    observed = scene.observations.followed_by([each.observations for each in others])
    observed = replace(observed, values=np.where(scene.observations.seen[:, None], observed.values, np.nan))
    return scene._replace(observations=observed, slices=np.concatenate([each.slices for each in (scene, *others)]))


def _usual(model: Model, problem: Problem, scene: Scene) -> Array | float:
    """What each row would read beyond the level, by its past and its source's own terrain."""
    usual: Array | float = 0.0
    if scene.record and model.history:
        usual = scene.record.of_slices(scene.slices).split(scene.observations.past, model.history)[0]
    return usual + lapse_offsets(problem, scene, model.link, usual)


def _residuals(model: Model, problem: Problem, scene: Scene) -> Residuals:
    observed, timeline = scene.observations, problem.timeline_of(scene.slices)
    if model.poisson:
        return standardised_counts(observed, timeline)
    return standardised(observed, model.sources, model.link, timeline, _usual(model, problem, scene), model.pooling)


def _unlearned(problem: Problem, method: str) -> Model:
    """All of a model that needs no search, and no look at the fine map."""
    observations = [scene.observations for scene in problem.scenes]
    values = np.concatenate(
        [each.values[np.isfinite(each.values) & np.isfinite(each.variance)] for each in observations]
    )
    censored = problem.additive or bool(problem.record) or (None if problem.kind == "mean" else False)
    link: Link = link_for(*problem.bounds, values, censored=censored)
    link = Exponential(0.0) if problem.kind == "count" and method == "auto" else link
    ranges = {
        name: (min(each[0] for each in spans), max(each[1] for each in spans))
        for name in problem.scenes[0].domain.survey.ranges
        if (spans := [s.domain.survey.ranges[name] for s in problem.scenes if name in s.domain.survey.ranges])
    }
    for name in problem.guessed:
        # A map that was made from stations is smoother than they are, and it is they that are learned from.
        assert problem.stations
        ends = np.append(problem.stations.covariates[name], ranges.get(name, ()))
        ranges[name] = float(np.nanmin(ends)), float(np.nanmax(ends))
        ranges.pop(name + SPREAD_OF, None)
    nothing = np.empty(0)
    scaling = Scaling(problem.columns, nothing, nothing, nothing)
    model = Model(
        scaling, link, problem.kind, method, problem.sources, Prior.of([], problem.sources), problem.effects, ranges
    )
    return _behind(link, model, problem)


def _behind(link: Link, model: Model, problem: Problem) -> Model:
    """The model with this link, and with its sources aligned behind that."""
    history = problem.record and problem.record.sized(problem.scenes[0].observations, History().seasonal)
    model = replace(model, link=link, history=history)
    scenes = [
        (behind_link(s.observations, link, _usual(model, problem, s))[0], s.observations.source) for s in problem.scenes
    ]
    return replace(model, sources=aligned(problem.sources, scenes))


def _with_link(model: Model, given: Problem) -> tuple[Model, Problem]:
    """The `model`'s sources come aligned behind its own link, so they are aligned again only if anything changes."""
    link, problem = model.link, given
    if not (np.isnan(problem.floor) or problem.additive or model.poisson or problem.scenes[0].mediator):
        link = learn_link(link, problem.floor, _patches(model, problem, model.columns), model.columns, problem.spacing)
        problem = with_past_behind(link, problem)
    problem = with_past_in_proportion(link, problem)
    if link is model.link and problem is given:
        return model, problem
    return _behind(link, model, problem), problem


def _with_columns(model: Model, columns: Columns) -> Model:
    return replace(model, scaling=replace(model.scaling, columns=columns))


def _with_points(model: Model, problem: Problem) -> tuple[Model, Problem]:
    """Give points of their own to the observations that have none in the fine map."""
    found = []
    for scene in problem.scenes:
        observed = with_stations(problem, scene, model.columns) if problem.stations else scene.observations
        if mediator := scene.mediator:
            lenders = condensed(scene, mediator.donors, model.columns, DONOR_DEPTH)
            scaling = Scaling.of([lenders], model.columns, problem.spacing)
            observed, regressions = lend_covariates(observed, lenders, scaling, mediator, model.regressions)
            model = replace(model, regressions=regressions)
        found.append(with_parts(problem, scene._replace(observations=observed), model.columns))
    return model, problem.observing(found)


def _patch_rows(problem: Problem, scene: Scene, count: int) -> list[Indices]:
    observed = scene.observations
    if problem.columns.position:
        return choose_patches(observed, count, _COUNTS_A_PATCH if problem.kind == "count" else PATCH_CELLS)
    seen = np.flatnonzero(observed.seen)
    if seen.size <= 2 * _BAGS_A_PATCH:
        return [seen]
    # With no place, bags are dealt out so that each patch spans all of them, whatever their order.
    units = _read_patch(
        observed.take(seen),
        ~observed.self_contained[seen],
        scene.domain.reading(seen, problem.columns.features, False, seen >= 0),
    )
    means = np.nan_to_num(cell_means(units.weights, Scaling.of([units], problem.columns, 0).of_points(units.points)))
    ranked = seen[np.argsort(means.sum(axis=1).round(9), kind="stable")][evenly(seen.size, count * _BAGS_A_PATCH)]
    count = -(-ranked.size // _BAGS_A_PATCH)
    return [np.sort(ranked[start::count]) for start in range(count)]


def _read_patch(observed: Observations, read: Mask, reading: Reading) -> Units:
    units = reading().only(read)
    units = units if observed.carried is None else Units.joined([units, observed.carried.only(~read).without_past()])
    return units.take(np.unique(units.mass.indices))


def _patches(model: Model, problem: Problem, columns: Columns) -> list[Patch]:
    numbers, past = evenly(len(problem.scenes), PATCHES).tolist(), bool(model.history)
    patches: list[Patch] = []
    for number in numbers:
        scene = problem.scenes[number]
        sets = _patch_rows(problem, scene, -(-PATCHES // len(numbers)))
        if problem.stations and scene.observations.carried is None:
            scene = scene._replace(
                observations=with_stations(problem, scene, columns, rows=np.unique(np.concatenate(sets)))
            )
        if not scene.observations.footprints:
            scene = scene._replace(observations=with_parts(problem, scene, columns, np.concatenate(sets)))
        residuals, carried = _residuals(model, problem, scene), scene.observations.self_contained
        read = ~carried | (past & (scene.domain.survey.held > 0))
        taken = [residuals.take(rows) for rows in sets]
        jobs = [
            ((each.observations, read[rows]), [scene.domain.reading(rows, columns.features, past, read[rows])])
            for each, rows in zip(taken, sets, strict=True)
        ]
        parts = zip(compute(_patch_units, None, jobs, scene.domain.lazy), taken, sets, strict=True)
        patches += [Patch(*each, number, scene.record) for each in parts]
    return patches


def _patch_units(_: None, task: tuple[Observations, Mask], reading: Reading) -> Units:
    return _read_patch(*task, reading)


def _in_space(model: Model, problem: Problem, kernel: Kernel | None) -> tuple[Model, list[Patch], list[Batch]]:
    """Learn the components as if each slice stood alone. Also give what they were learned on."""
    patches, record, observed = _patches(model, problem, model.columns), problem.record, problem.scenes[0].observations
    if record:
        history = learn_history(record, observed, patches)
        model = replace(model, history=history)
        if record.weather and history.scale:
            pooling, usual_scale = learn_pooling(record, history, patches)
            sources = [each._replace(typical=each.ratio * usual_scale**2) for each in model.sources]
            model = replace(model, pooling=pooling, sources=sources)
        by_scene = {n: _residuals(model, problem, problem.scenes[n]) for n in {patch.scene for patch in patches}}
        patches = [patch._replace(residuals=by_scene[patch.scene].take(patch.rows)) for patch in patches]
    if problem.columns.position and not (kernel or model.poisson or record or problem.scenes[0].mediator):
        model = _with_columns(model, learn_warps(model.link, patches, model.columns, problem.spacing))
    model = replace(model, scaling=Scaling.of([patch.units for patch in patches], model.columns, problem.spacing))
    batches = evidence = batches_of(model, patches)
    if record and record.weather and model.history and model.history.scale:
        # The past shows the field at its finest, and the slices are needed only for the sources' errors.
        erring = any(source.learned for source in model.sources)
        evidence = past_batches(model, patches, batches, usual_scale) + batches * erring
    prior = (
        average_risks(model, patches, batches) if model.poisson and not kernel else learn_prior(model, evidence, kernel)
    )
    textured = not (kernel or record or model.columns.individuals or prior.biased.size)
    return replace(model, prior=prior, textured=textured), patches, batches


def _in_time(model: Model, problem: Problem, patches: Sequence[Patch], batches: Sequence[Batch]) -> Model:
    """Learn how the components, and the level, carry over from step to step."""
    if not (problem.timeline and problem.timeline.step):
        return model
    scene = problem.scenes[0]
    whole = _joined(scene, problem.scenes)
    own = [(batch.rows, patch.rows) for patch, batch in zip(patches, batches, strict=True) if patch.scene == 0]
    steps = np.flatnonzero(~problem.timeline_of(whole.slices).is_mean)

    def pooled(pooling: float) -> Residuals:
        return _residuals(replace(model, pooling=pooling), problem, whole).of_slices(steps)

    model = learn_memories(model, own, pooled)
    return replace(model, lasting=Lasting.of(pooled(model.pooling))) if problem.stations else model


def _with_landmarks(model: Model, scene: Scene) -> Model:
    """With no place to make tiles of, many bags are seen through landmarks."""
    if model.columns.position or scene.observations.seen.sum() <= MOST_EXACT_BAGS:
        return model
    filled = np.flatnonzero(scene.domain.survey.mass)
    points = model.scaling(condensed(scene, filled, model.columns, depth_for(filled.size, 30_000)))
    structure = replace(model.prior.structure, landmarks=choose_landmarks(points, _LANDMARKS))
    return replace(model, prior=replace(model.prior, components=(structure, *model.prior.components[1:])))


def _published_fields(model: Model, problem: Problem, kernel: Kernel | None, *, learned: bool) -> list[WholeField]:
    fields = []
    for scene in problem.scenes:
        residuals, survey = _residuals(model, problem, scene), scene.domain.survey
        bags = scene.mediator.donors if scene.mediator else np.flatnonzero(scene.observations.seen)
        _published.check_size(model.method, residuals, bags)
        whole = survey.held[bags].sum() <= _published.EXACT_POINTS
        units = condensed(scene, bags, model.columns, None if whole else depth_for(bags.size, _published.EXACT_POINTS))
        scaling = model.scaling if learned else Scaling.of([units], model.columns, problem.spacing)
        method = _published.Published(model.method, residuals, units, scaling, scene.mediator)
        if not learned:
            sources = [source._replace(learned=not number) for number, source in enumerate(model.sources)]
            components, regressions = method.learn(kernel)
            prior = Prior.of(components, sources)
            model = replace(
                model, scaling=scaling, sources=sources, prior=prior, effects=False, regressions=regressions
            )
            learned = True
        residuals = method.observed(model.prior.structure.kernel, model.regressions)
        residuals = replace(
            residuals, observations=replace(residuals.observations, source=0 * residuals.observations.source)
        )
        fields.append(WholeField(model, residuals, scene.domain, scene.slices, np.arange(scene.slices.size)))
    return fields
