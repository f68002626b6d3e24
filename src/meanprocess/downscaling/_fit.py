"""The three steps in order: observe, learn a `Model`, and condition it to give a field."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling import _history, _published, _selection, _spread
from meanprocess.downscaling._domain import Domain, Reading, compute, gather
from meanprocess.downscaling._driver import MOST_EXACT_BAGS, WholeField, only
from meanprocess.downscaling._field import Field
from meanprocess.downscaling._history import Record
from meanprocess.downscaling._learning import Patch, average_risks, batches_of, learn_members
from meanprocess.downscaling._mediation import DONOR_DEPTH, Mediator, lend_covariates
from meanprocess.downscaling._model import History, Member, Model
from meanprocess.downscaling._observations import (
    Observations,
    Residuals,
    Source,
    aligned,
    behind_link,
    standardised,
    standardised_counts,
)
from meanprocess.downscaling._questions import Sites, nearest_of
from meanprocess.downscaling._tiles import CARRIED_DEPTH, PATCH_CELLS, PATCHES, choose_patches, depth_for, evenly, tiled
from meanprocess.downscaling._units import Columns, Scaling, Units, cell_means
from meanprocess.embeddings import choose_landmarks
from meanprocess.errors import listing, warn
from meanprocess.kernels import Kernel
from meanprocess.process import Exponential, Link, Process, VariationalProcess, link_for

_BAGS_A_PATCH, _COUNTS_A_PATCH, _LANDMARKS = 50, 300, 250
# A reading is wild if the others miss it by this many standard deviations, and this many times the usual large miss.
_WILD_SURPRISE, _WILD_RATIO = 5.0, 5.0
# Short of feet to metres, and beyond what a gauge in a valley differs from its pixel.
_OTHER_UNITS = 2.5
# A code for a missing covariate misses the map's value by this many times what other stations do.
_CODED = 20.0


class Scene(NamedTuple):
    """The `slices` that share one set of covariates, and all that was observed of them."""

    domain: Domain
    observations: Observations
    slices: Indices
    mediator: Mediator | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    """
    Parameters
    ----------
    columns
        Every covariate, as it is.
    smoothable
        Whether covariates can be averaged over a window, as they can on a grid.
    effects
        Whether bags differ in ways that no covariate shows, which are part of the answer.
    stations, station_names
        The places of the last source's rows, and how to name a reading from its row among them and its slice.
    harmonics
        With past fields, those of the day and the year on each past date and in each slice.
    """

    scenes: list[Scene]
    columns: Columns
    sources: list[Source]
    kind: str
    bounds: tuple[float, float]
    smoothable: bool = False
    effects: bool = False
    stations: Sites | None = None
    station_names: Callable[[Indices, Indices], str] | None = None
    harmonics: tuple[Array, Array] | None = None

    @property
    def spacing(self) -> float:
        return next((source.spacing for source in self.sources if source.spacing), 0.0)

    def observing(self, observations: Sequence[Observations]) -> Problem:
        return replace(
            self, scenes=[s._replace(observations=o) for s, o in zip(self.scenes, observations, strict=True)]
        )


def fit(problem: Problem, method: str = "auto", kernel: Kernel | None = None) -> list[WholeField]:
    """A field for each scene. They share one model."""
    problem = _with_past(_with_sound_covariates(problem))
    model = _unlearned(problem, method)
    if method != "auto":
        return _published_fields(model, problem, kernel, learned=False)
    if kernel is None and problem.columns.features and not problem.scenes[0].mediator:
        read = partial(_patches, model, problem)
        model = _with_columns(model, _selection.selected(read, problem.columns, problem.spacing, problem.smoothable))
    model, placed = _with_points(model, problem)
    learned = _learned(model, placed, kernel)
    if (tamed := _without_wild_readings(learned, placed)) is not placed:
        model = replace(model, sources=_unlearned(tamed, method).sources)
        learned = _learned(model, tamed, kernel)
    return _fields(learned, tamed)


def condition(model: Model, problem: Problem) -> list[WholeField]:
    """The same, from a model that was learned before. Nothing is searched for."""
    problem = _with_past(_with_sound_covariates(problem))
    if model.method != "auto":
        return _published_fields(model, problem, None, learned=True)
    return _fields(model, _without_wild_readings(model, _with_points(model, problem)[1]))


def _fields(model: Model, problem: Problem) -> list[WholeField]:
    return [
        WholeField(model, _residuals(model, problem, scene), scene.domain, scene.slices, _record(problem, scene))
        for scene in problem.scenes
    ]


def _record(problem: Problem, scene: Scene) -> Record | None:
    if problem.harmonics is None:
        return None
    return Record(problem.harmonics[0], problem.harmonics[1][scene.slices], _history.date_levels(scene.observations))


def _prior(model: Model, problem: Problem, scene: Scene) -> Array | float:
    record = _record(problem, scene)
    return record.split(scene.observations.past, model.history.seasonal)[0] if record and model.history else 0.0


def _residuals(model: Model, problem: Problem, scene: Scene) -> Residuals:
    if model.kind == "count" and model.method == "auto":
        return standardised_counts(scene.observations)
    scale = model.history.scale if model.history else 0.0
    return standardised(scene.observations, model.sources, model.link, _prior(model, problem, scene), scale)


def _with_past(problem: Problem) -> Problem:
    if problem.harmonics is None:
        return problem
    bare, scene = problem.columns.with_features(()), max(problem.scenes, key=lambda each: each.domain.survey.mass.sum())
    observed = _with_stations(problem, scene, bare, past=True) if problem.stations else scene.observations
    said, truth = _history.pasts(observed, scene.domain, bare)
    differs = np.any(said != truth, axis=1)
    sources = [
        each._replace(corrected=bool(differs[observed.source == n].any())) for n, each in enumerate(problem.sources)
    ]
    found = [
        replace(each, past=said, past_truth=truth, exact=each.exact & ~differs[:, None])
        for each in (scene.observations for scene in problem.scenes)
    ]
    return replace(problem.observing(found), sources=sources)


def _unlearned(problem: Problem, method: str) -> Model:
    """All of a model that needs no search, and no look at the fine map."""
    observations = [scene.observations for scene in problem.scenes]
    values = np.concatenate(
        [each.values[np.isfinite(each.values) & np.isfinite(each.variance)] for each in observations]
    )
    # Biases and past fields add to the quantity itself, which only a censored link leaves as it is.
    additive = problem.harmonics is not None or any(source.biased for source in problem.sources)
    link: Link = link_for(*problem.bounds, values, censored=additive or (None if problem.kind == "mean" else False))
    link = Exponential(0.0) if problem.kind == "count" and method == "auto" else link
    ranges = {
        name: (min(each[0] for each in spans), max(each[1] for each in spans))
        for name in problem.scenes[0].domain.survey.ranges
        if (spans := [s.domain.survey.ranges[name] for s in problem.scenes if name in s.domain.survey.ranges])
    }
    nothing = np.empty(0)
    scaling = Scaling(problem.columns, nothing, nothing, nothing)
    model = Model(scaling, link, problem.kind, method, problem.sources, [], problem.effects, ranges=ranges)
    if record := _record(problem, problem.scenes[0]):
        model = replace(model, history=History(scale=_history.usual_scale(record, observations[0])))
    scenes = [
        (behind_link(s.observations, link, _prior(model, problem, s))[0], s.observations.source) for s in problem.scenes
    ]
    return replace(model, sources=aligned(problem.sources, scenes))


def _with_columns(model: Model, columns: Columns) -> Model:
    return replace(model, scaling=replace(model.scaling, columns=columns))


def _with_points(model: Model, problem: Problem) -> tuple[Model, Problem]:
    """Give points of their own to the observations that have none in the fine map."""
    found = []
    for scene in problem.scenes:
        observed = _with_stations(problem, scene, model.columns) if problem.stations else scene.observations
        if mediator := scene.mediator:
            lenders = condensed(scene, mediator.donors, model.columns, DONOR_DEPTH)
            scaling = Scaling.of([lenders], model.columns, problem.spacing)
            observed, regressions = lend_covariates(observed, lenders, scaling, mediator, model.regressions)
            model = replace(model, regressions=regressions)
        found.append(observed)
    return model, problem.observing(found)


def _condense(columns: Columns, depth: int | None, _: Indices, units: Units) -> Units:
    return units if depth is None else units.condensed(columns, depth)


def condensed(scene: Scene, cells: Indices, columns: Columns, depth: int | None) -> Units:
    parts = gather(scene.domain, cells, columns, partial(_condense, columns, depth))
    return Units.joined([units.among(some, len(scene.observations)) for some, units in parts])


def _read_sites(
    sites: Sites, columns: Columns, seen: Indices, cells: Indices, units: Units
) -> tuple[Indices, Array, Units, Units]:
    own, found, distance = sites.match(cells, units)
    return own, distance, units.take(found), only(units, np.isin(cells, seen)).condensed(columns, CARRIED_DEPTH)


def _with_stations(
    problem: Problem, scene: Scene, columns: Columns, past: bool = False, rows: Indices | None = None
) -> Observations:
    """A station carries its own point, with the covariates of the unit that it lies in; and its cells, a few each."""
    sites, observed = problem.stations, scene.observations
    assert sites
    first, n_position = len(observed) - len(sites.places), columns.n_position
    wanted = np.arange(len(sites.places)) if rows is None else rows[rows >= first] - first
    cells = np.unique(sites.cells[wanted].indices)
    work = partial(_read_sites, sites, columns, np.flatnonzero(observed.seen))
    parts = gather(scene.domain, cells[scene.domain.survey.mass[cells] > 0], columns, work, past=past)
    points = np.full((len(sites.places), n_position + sum(map(len, columns.groups))), np.nan)
    pasts = np.full((len(points), past * scene.domain.n_past_dates), np.nan, np.float32)
    if parts:
        best = nearest_of([part[:2] for _, part in parts])
        own = np.concatenate([part[0] for _, part in parts])[best]
        points[own] = np.concatenate([part[2].points for _, part in parts])[best]
        pasts[own] = np.concatenate([part[2].past for _, part in parts])[best]
    points[:, :n_position] = sites.places
    points = sites.with_own_covariates(np.arange(len(points)), points, columns)
    # A station without its covariates may differ from the field as much as neighbours do from each other.
    slack = np.pad(np.isnan(points).any(axis=1).astype(np.float64), (first, 0))
    stations = replace(Units.in_cells(points, first + np.arange(len(points)), len(observed)), past=pasts)
    carried = Units.joined([stations, *(part[3].among(some, len(observed)) for some, part in parts)])
    return replace(observed, carried=carried, slack=observed.slack + slack)


def _with_sound_covariates(problem: Problem) -> Problem:
    """Check the stations' own covariates against the map's, for codes such as −9999 and for other units."""
    sites, columns, scene = problem.stations, problem.columns, problem.scenes[0]
    if not (sites and sites.covariates):
        return problem
    carried = _with_stations(replace(problem, stations=replace(sites, covariates={})), scene, columns).carried
    assert carried
    sound, ranges = dict(sites.covariates), scene.domain.survey.ranges
    for (name, *_), group in zip(columns.features, columns.groups, strict=True):
        if name not in sound or name not in ranges:
            continue
        own, mapped, (low, high) = sound[name], carried.points[: len(sites.places), group], ranges[name]
        if np.isnan(gap := np.abs(own - mapped)).all():
            continue
        if (coded := (gap > _CODED * np.nanmedian(gap)) & (np.abs(own - (low + high) / 2) > high - low)).any():
            warn(
                f"The stations' own {name!r} is {listing(f'{each:.7g}' for each in np.unique(own[coded]))} somewhere, "
                f"far outside the map's {low:.4g} to {high:.4g}, which is used there. Correct it, or leave it blank."
            )
            own = sound[name] = np.where(coded, np.nan, own)
        both = np.isfinite(own + mapped)
        less, more = sorted(np.sum(each[both] ** 2) for each in (own, mapped))
        if more > _OTHER_UNITS**2 * less:
            warn(
                f"The stations' own {name!r} is {own[both].mean():.4g} on average, where the map's is "
                f"{mapped[both].mean():.4g}, as if in other units. If so, convert it, or drop the column."
            )
    return replace(problem, stations=replace(sites, covariates=sound))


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
    units = reading()
    units = replace(only(units, read), past=units.past)
    units = units if observed.carried is None else Units.joined([units, only(observed.carried, ~read)])
    return units.take(np.unique(units.mass.indices))


def _patches(model: Model, problem: Problem, columns: Columns) -> list[Patch]:
    scenes, past = [problem.scenes[each] for each in evenly(len(problem.scenes), PATCHES)], bool(model.history)
    patches: list[Patch] = []
    for scene in scenes:
        sets = _patch_rows(problem, scene, -(-PATCHES // len(scenes)))
        if problem.stations and scene.observations.carried is None:
            scene = scene._replace(
                observations=_with_stations(problem, scene, columns, rows=np.unique(np.concatenate(sets)))
            )
        residuals, carried = _residuals(model, problem, scene), scene.observations.self_contained
        read = ~carried | (past & (scene.domain.survey.held > 0))
        taken = [residuals.take(rows) for rows in sets]
        jobs = [
            ((each.observations, read[rows]), [scene.domain.reading(rows, columns.features, past, read[rows])])
            for each, rows in zip(taken, sets, strict=True)
        ]
        patches += map(Patch, compute(_patch_units, None, jobs, scene.domain.lazy), taken)
    return patches


def _patch_units(_: None, task: tuple[Observations, Mask], reading: Reading) -> Units:
    return _read_patch(*task, reading)


def _learned(model: Model, problem: Problem, kernel: Kernel | None) -> Model:
    patches, scene = _patches(model, problem, model.columns), problem.scenes[0]
    scaling = Scaling.of([patch.units for patch in patches], model.columns, problem.spacing)
    batches = batches_of(patches, scaling, model.sources)
    if model.kind == "count" and kernel is None:
        members = average_risks(patches, batches, scaling, model.sources[0])
    else:
        members = learn_members(batches, scaling, model.sources, kernel)
    model = replace(model, scaling=scaling, members=members, stationary=kernel is not None)
    if record := _record(problem, scene):
        model = replace(model, history=_history.tuned(model, record, patches, batches))
    model = _spread.with_nugget(model, batches)
    seen = np.flatnonzero(scene.observations.seen)
    if scaling.columns.position or seen.size <= MOST_EXACT_BAGS:
        return model
    # With no place to make tiles of, many bags are seen through landmarks.
    filled = np.flatnonzero(scene.domain.survey.mass)
    landmarks = choose_landmarks(
        scaling(condensed(scene, filled, model.columns, depth_for(filled.size, 30_000))), _LANDMARKS
    )
    return replace(model, members=[replace(each, process=_projected(each.process, landmarks)) for each in members])


def _projected(process: Process, landmarks: Array) -> Process:
    return VariationalProcess(process.kernel, 0, process.noise_scales, landmarks=landmarks)


def _without_wild_readings(model: Model, problem: Problem) -> Problem:
    """Name and drop the readings that the stations around them cannot explain."""
    if not (problem.stations and problem.station_names):
        return problem
    found, named = [], []
    for scene in problem.scenes:
        observed, first = scene.observations, len(scene.observations) - len(problem.stations.places)
        rows = first + np.flatnonzero(observed.seen[first:])
        wild = np.zeros(observed.values.shape, bool)
        if rows.size > 8:
            wild[rows] = _wild_readings(replace(model, history=None), _residuals(model, problem, scene).take(rows))
        named += [(row - first, scene.slices[column]) for row, column in zip(*np.nonzero(wild), strict=True)]
        found.append(replace(observed, values=np.where(wild, np.nan, observed.values)))
    if not named:
        return problem
    warn(
        f"The stations have {problem.station_names(*np.array(named).T)}, far from what those around them read, so "
        "nothing is learned from it. Correct it, or mark it as missing."
    )
    return problem.observing(found)


def _wild_readings(model: Model, residuals: Residuals) -> Array:
    observed = residuals.observations
    assert observed.carried
    # Unbent, so that a reading is judged as it stands.
    layout, n_slices = tiled(observed, observed.seen), residuals.level.size
    field = Field(replace(model, link=Link()), residuals, layout, observed.carried, None, np.float64)
    surprise, worst = np.zeros((len(observed), n_slices)), np.zeros((len(observed), n_slices), bool)

    def judge(number: int) -> None:
        tile = layout.tiles[number]
        own = layout.tile_of[tile.rows] == number
        for slices in np.array_split(np.arange(n_slices), -(-n_slices // 64)):
            miss, variance, _ = field.condition(tile, slices).leave_one_out()
            sizes, block = np.nan_to_num(np.abs(miss) / np.sqrt(variance)), np.ix_(tile.rows[own], slices)
            # A wild reading makes its neighbours look wrong too, but less so.
            surprise[block], worst[block] = sizes[own], (sizes == sizes.max(axis=0))[own]

    list(thread_map(judge, range(len(layout.tiles))))
    usual = np.quantile(surprise[np.isfinite(observed.values)], 0.9)
    return np.asarray(worst & (surprise > max(_WILD_RATIO * usual, _WILD_SURPRISE * min(1, usual))))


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
            process, regressions = method.learn(kernel)
            sources = [source._replace(learned=not number) for number, source in enumerate(model.sources)]
            model = replace(
                model, scaling=scaling, sources=sources, members=[Member.of(process, sources)], effects=False
            )
            model, learned = replace(model, regressions=regressions), True
        residuals = method.observed(model.members[0].process, model.regressions)
        observed = replace(residuals.observations, source=0 * residuals.observations.source)
        fields.append(WholeField(model, replace(residuals, observations=observed), scene.domain, scene.slices))
    return fields
