"""A problem, as the doors hand it over: what was observed, and the fine units that it was observed of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling._mediation import Mediator
from meanprocess.downscaling.model import (
    Columns,
    Observations,
    Record,
    Run,
    Sites,
    Source,
    SourceGrid,
    Timeline,
    Units,
    nearest_of,
)
from meanprocess.downscaling.tiling import CARRIED_DEPTH, Domain, gather
from meanprocess.errors import listing, warn

# Short of feet to metres, and beyond what a gauge in a valley differs from its pixel.
_OTHER_UNITS = 2.5
# A code for a missing covariate misses the map's value by this many times what other stations do.
_CODED = 20.0


class Scene(NamedTuple):
    """The `slices` that share one set of covariates, and all that was observed of them.

    With past fields, the slices are of one member of the first map, and `record` has that member's levels.
    """

    domain: Domain
    observations: Observations
    slices: Indices
    mediator: Mediator | None = None
    record: Record | None = None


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
    record
        With past fields, their dates beside the slices'.
    timeline
        When each slice is. Without one, slices are unrelated.
    steady
        Whether the scenes differ only in their weights, so that each can learn from the others' values.
    grids
        By number, the sources that may see more than their plain cells.
    guessed
        For each covariate that was mapped from stations, the length over which its errors are alike.
    floor
        The value that the quantity may prove to have a long tail above, or NaN if its link is not to be learned.
    members, hindcast
        Each slice's member of the first map, and what each member said on the past dates in each of its cells.
    runs
        The first map beside each record that it may run free of.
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
    record: Record | None = None
    timeline: Timeline | None = None
    steady: bool = False
    grids: dict[int, SourceGrid] = field(default_factory=dict)
    floor: float = np.nan
    guessed: dict[str, float] = field(default_factory=dict)
    members: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    hindcast: Array = field(default_factory=lambda: np.empty((1, 0, 0)))
    runs: tuple[Run, ...] = ()

    @property
    def spacing(self) -> float:
        return next((source.spacing for source in self.sources if source.spacing), 0.0)

    @property
    def additive(self) -> bool:
        """Biases add to the quantity itself, which only a censored link leaves as it is.

        So does the difference between a source's past and its plain cells'.
        """
        return bool(self.record and self.grids) or any(source.biased or source.corrected for source in self.sources)

    def timeline_of(self, slices: Indices) -> Timeline:
        return self.timeline.take(slices) if self.timeline else Timeline(slices, np.zeros(slices.size))

    def observing(self, observations: Sequence[Observations]) -> Problem:
        return replace(
            self, scenes=[s._replace(observations=o) for s, o in zip(self.scenes, observations, strict=True)]
        )


def _condense(columns: Columns, depth: int | None, _: Indices, units: Units) -> Units:
    return units if depth is None else units.condensed(columns, depth)


def condensed(scene: Scene, cells: Indices, columns: Columns, depth: int | None) -> Units:
    parts = gather(scene.domain, cells, columns, partial(_condense, columns, depth))
    return Units.joined([units.among(some, len(scene.observations)) for some, units in parts])


def _read_sites(
    sites: Sites, columns: Columns, seen: Indices, cells: Indices, units: Units
) -> tuple[Indices, Array, Units, Units]:
    own, found, distance = sites.match(cells, units)
    return own, distance, units.take(found), units.only(np.isin(cells, seen)).condensed(columns, CARRIED_DEPTH)


def with_stations(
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
    unit, own_pasts = observed.unit.copy(), np.full((len(points), past * scene.domain.n_past_dates), np.nan)
    if parts:
        best = nearest_of([part[:2] for _, part in parts])
        own = np.concatenate([part[0] for _, part in parts])[best]
        points[own] = np.concatenate([part[2].points for _, part in parts])[best]
        own_pasts[own] = np.concatenate([part[2].past for _, part in parts])[best]
        unit[first + own] = np.concatenate([part[2].index for _, part in parts])[best]
    if sites.pointwise:
        unit[first:] = sites.index
    points[:, :n_position] = sites.places
    points = sites.with_own_covariates(np.arange(len(points)), points, columns)
    # A station without its covariates may differ from the field as much as neighbours do from each other.
    slack = np.pad(np.isnan(points).any(axis=1).astype(np.float64), (first, 0))
    stations = replace(Units.in_cells(points, first + np.arange(len(points)), len(observed)), past=own_pasts)
    carried = Units.joined([stations, *(part[3].among(some, len(observed)) for some, part in parts)])
    return replace(observed, carried=carried, unit=unit, slack=observed.slack + slack)


def with_sound_covariates(problem: Problem) -> Problem:
    """Check the stations' own covariates against the map's, for codes such as −9999 and for other units."""
    sites, columns, scene = problem.stations, problem.columns, problem.scenes[0]
    if not (sites and sites.covariates):
        return problem
    carried = with_stations(replace(problem, stations=replace(sites, covariates={})), scene, columns).carried
    assert carried
    sound = dict(sites.covariates)
    ranges = {name: ends for name, ends in scene.domain.survey.ranges.items() if name not in problem.guessed}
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
