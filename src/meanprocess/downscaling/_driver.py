"""The one driver: it cuts any question about the field into chunks, and answers them in memory or on Dask."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling import _domain
from meanprocess.downscaling._domain import Domain, Job, Reading, compute, defer, runs
from meanprocess.downscaling._errors import persistence
from meanprocess.downscaling._field import Field
from meanprocess.downscaling._history import Record
from meanprocess.downscaling._model import Model
from meanprocess.downscaling._observations import Observations, Residuals
from meanprocess.downscaling._tiles import (
    CARRIED_DEPTH,
    COUNT_VIEW,
    QUICK_VIEW,
    USUAL_VIEW,
    Layout,
    compact_groups,
    depth_for,
    evenly,
    members,
    tiled,
    untiled,
)
from meanprocess.downscaling._units import Units
from meanprocess.errors import InputError

Result = TypeVar("Result")

MOST_UNITS_IN_VIEW = 40_000_000
# With no position, up to so many bags are solved for exactly. More are seen through landmarks.
MOST_EXACT_BAGS = 150
# How many stand-ins there may be in all: to solve for exactly, and to project onto landmarks.
_EXACT_POINTS, _PROJECTED_POINTS = 2000, 200_000
# A map is large if it has more cells and more fine units than these.
_MANY_CELLS, _MANY_UNITS = 500, 100_000
_WHOLE_DEPTH = 14
_SAMPLED_TILES = 8


class Part(NamedTuple):
    """One chunk's field, and the units that it answers for.

    Those that are not its `own` are there to fill the `kept` rows whole. `rows` and `slices` are the numbers that its
    rows and slices have in the whole problem.
    """

    field: Field
    units: Units
    own: Mask
    kept: Mask | None
    rows: Indices
    slices: Indices


class Chunk(NamedTuple):
    """A run of tiles that is read and predicted in one go. Chunks follow the cells, never the stored chunks.

    `rows` are all that it looks at, and its masks have an entry for each.
    """

    rows: Indices
    own: Mask
    kept: Mask | None
    read: Mask
    layout: Layout
    residuals: Residuals
    slices: Indices


class _Shared(NamedTuple):
    model: Model
    record: Record | None
    dtype: DTypeLike
    question: Callable[[Part], Any]


@dataclass(frozen=True, eq=False)
class WholeField:
    """The model conditioned on all the observations of some `slices`, over a `domain` of any size."""

    model: Model
    residuals: Residuals
    domain: Domain
    slices: Indices
    record: Record | None = None

    @property
    def observations(self) -> Observations:
        return self.residuals.observations

    @cached_property
    def layout(self) -> Layout:
        return self._layout_for(self.domain.survey.homed > 0)

    def _layout_for(self, homes: Mask) -> Layout:
        seen, count = self.observations.seen, int(self.observations.seen.sum())
        if self.model.method != "auto":
            return untiled(seen, _WHOLE_DEPTH)
        if not self.model.columns.position:
            return untiled(seen, depth_for(count, _EXACT_POINTS if count <= MOST_EXACT_BAGS else _PROJECTED_POINTS))
        large = count > _MANY_CELLS and self.domain.survey.homed.sum() > _MANY_UNITS
        view = COUNT_VIEW if self.model.kind == "count" else QUICK_VIEW if large else USUAL_VIEW
        return tiled(self.observations, homes, view)

    def of_slices(self, places: Indices) -> WholeField:
        record = self.record and self.record._replace(now=self.record.now[places])
        some = replace(self, residuals=self.residuals.of_slices(places), slices=self.slices[places], record=record)
        some.__dict__["layout"] = self.layout
        return some

    def chunks(self, n_values: int, onto: Domain | None = None, homes: Indices | None = None) -> list[Chunk]:
        """`n_values` are wanted for each unit and slice: of the units at home in `homes`, or of all."""
        survey, layout = (onto or self.domain).survey, self.layout
        if ((survey.homed > 0) & (layout.tile_of < 0)).any():
            layout = self._layout_for((survey.homed > 0) | (layout.tile_of >= 0))
        every = np.flatnonzero(survey.homed)
        if not every.size:
            return []
        width = self.slices.size * n_values + self.domain.n_past_dates + len(self.model.columns.features)
        budget = min(_domain.CHUNK_UNITS, _domain.CHUNK_VALUES / width)
        parts: list[Indices] = [every[group] for group in members(layout.tile_of[every]) if group.size]
        if self.model.columns.position:
            # A tile that is too large for one chunk is shared between several.
            parts = [each for part in parts for each in self._cut(part, survey.homed, 4 * budget)]
        loads = np.array([survey.homed[part].sum() for part in parts])
        owns = [np.sort(np.concatenate([parts[each] for each in run])) for run in runs(loads, budget)]
        owns = owns if homes is None else [np.intersect1d(own, homes) for own in owns]
        return [self._chunk(own, layout, onto is None) for own in owns if own.size]

    def _cut(self, homes: Indices, homed: Array, budget: float) -> list[Indices]:
        if homed[homes].sum() <= budget:
            return [homes]
        homes = homes[np.argsort(compact_groups(self.observations.centres[homes], 2), kind="stable")]
        return [homes[run] for run in runs(homed[homes], budget)]

    def _chunk(self, own: Indices, layout: Layout, fitted: bool) -> Chunk:
        observed, survey, kept, predicted = self.observations, self.domain.survey, own[:0], own
        if fitted:
            # A unit in two cells ties them together. The tie fades within two more cells.
            for _ in range(2):
                near = np.union1d(predicted, survey.shared[predicted].indices)
                kept = near[self._binding[near]]
                predicted = np.union1d(own, kept)
            predicted = np.union1d(predicted, survey.shared[kept].indices)
        rows = np.union1d(predicted, layout.in_view(predicted))
        if observed.mix is not None:
            rows = np.union1d(rows, np.flatnonzero(observed.self_contained))
        local, depth = layout.within(rows, predicted), np.full(rows.size, -1)
        for tile in local.tiles:
            np.maximum.at(depth, tile.rows, tile.depths)
        # A cell under a station carries a few stand-ins, which serve it from afar.
        near = (depth > CARRIED_DEPTH) & (observed.under is not None) & (survey.held[rows] > 0)
        read = (depth >= 0) & (near | ~observed.self_contained[rows]) & (observed.mix is None)
        if (in_view := survey.held[rows[read]].sum()) > MOST_UNITS_IN_VIEW:
            raise InputError(
                f"{read.sum()} neighbouring cells hold {in_view:,.0f} fine units, and the limit is "
                f"{MOST_UNITS_IN_VIEW:,}. Coarsen the fine map."
            )
        masks = np.isin(rows, own), np.isin(rows, kept) if fitted else None, read
        return Chunk(rows, *masks, local, self.residuals.take(rows), self.slices)

    @cached_property
    def _binding(self) -> Mask:
        """The cells whose values or amounts are to be kept."""
        observed = self.observations
        return np.asarray((observed.exact | np.isfinite(observed.amounts)).any(axis=1) & (self.domain.survey.mass > 0))

    def _jobs(self, chunks: Sequence[Chunk], onto: Domain | None) -> list[Job]:
        features, past, jobs = self.model.columns.features, self.record is not None, []
        for chunk in chunks:
            asked = chunk.own | (False if chunk.kept is None else chunk.kept)
            readings = [
                self.domain.reading(chunk.rows, features, past and not onto, chunk.read | (asked & (onto is None)))
            ]
            if onto:
                readings.append(onto.reading(chunk.rows, features, past, asked))
            jobs.append((chunk, readings))
        return list(jobs)

    def _shared(self, question: Callable[[Part], Any]) -> _Shared:
        # Single precision halves the time of a large prediction, and changes it by a thousandth of its spread.
        large = self.model.method == "auto" and self.domain.survey.homed.sum() > 10_000
        return _Shared(self.model, self.record, np.float32 if large else np.float64, question)

    def ask(
        self, question: Callable[[Part], Result], chunks: Sequence[Chunk], onto: Domain | None = None
    ) -> Iterator[Result]:
        """Each chunk's answer, now."""
        lazy = self.domain.lazy or bool(onto and onto.lazy)
        return compute(_answer, self._shared(question), self._jobs(chunks, onto), lazy)

    def ask_later(
        self, question: Callable[[Part], Any], chunks: Sequence[Chunk], onto: Domain | None = None
    ) -> list[Any]:
        """Each chunk's answer, as a delayed call."""
        return defer(_answer, self._shared(question), self._jobs(chunks, onto))

    def sample(self, count: int = _SAMPLED_TILES) -> Indices:
        """The homes of a few tiles, from all over."""
        tiles = np.unique(self.layout.tile_of[self.domain.survey.homed > 0])
        return np.flatnonzero(np.isin(self.layout.tile_of, tiles[evenly(tiles.size, count)]))


def _answer(shared: _Shared, chunk: Chunk, fine: Reading, onto: Reading | None = None) -> Any:
    units, carried = fine(), chunk.residuals.observations.carried
    bags = only(units, chunk.read)
    if carried is not None:
        bags = Units.joined([bags, only(carried, ~chunk.read)])
    field = Field(shared.model, chunk.residuals, chunk.layout, bags, shared.record, shared.dtype)
    del bags
    units = onto() if onto else units
    own = np.append(chunk.own, False)[units.home]
    filling = own if chunk.kept is None else (units.mass.T @ chunk.kept.astype(np.float64) > 0) & (units.home >= 0)
    wanted = np.flatnonzero(own | filling)
    units = units.take(wanted)
    return shared.question(Part(field, units, own[wanted], chunk.kept, chunk.rows, chunk.slices))


def only(units: Units, rows: Mask) -> Units:
    """The units of these rows, which keep their numbers. Stand-ins have no use for the past."""
    mass = sparse.csr_array(sparse.diags_array(rows.astype(np.float64)) @ units.mass)
    mass.eliminate_zeros()
    return replace(units, mass=mass, past=units.past[:, :0])


def _surprises(part: Part) -> tuple[Indices, Array]:
    found: Array = np.full(part.field.residuals.standard.shape, np.nan)
    for number, tile in enumerate(part.field.layout.tiles):
        if np.any(part.field.layout.tile_of[part.units.home[part.own]] == number):
            for slices in np.array_split(np.arange(found.shape[1]), -(-found.shape[1] // 64)):
                miss, variance, _ = part.field.condition(tile, slices).leave_one_out()
                inner = tile.depths == tile.depths.max()
                found[np.ix_(tile.rows[inner], slices)] = (miss / np.sqrt(variance))[inner]
    return part.rows, found


def persistence_of(fields: Sequence[WholeField], n_slices: int) -> Array:
    """A root of the errors' correlation between all the fields' slices. See `persistence`."""
    if n_slices == 1:
        return np.empty((0, 1))
    homes, found = fields[0].sample(), []
    for field in fields:
        for rows, surprises in field.ask(_surprises, field.chunks(1, homes=homes)):
            used = np.isfinite(surprises).any(axis=1)
            found.append((rows[used], field.slices, surprises[used]))
    rows = np.unique(np.concatenate([each[0] for each in found]))
    table = np.full((rows.size, n_slices), np.nan)
    for some, slices, surprises in found:
        table[np.ix_(np.searchsorted(rows, some), slices)] = surprises
    return persistence(table[evenly(rows.size, 1000)]) if rows.size else np.empty((0, n_slices))
