"""The field over a domain of any size: any question is put to each chunk of it, in memory or on Dask."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from meanprocess._types import Indices, Mask
from meanprocess.downscaling._groups import depth_for, evenly
from meanprocess.downscaling.field._field import Field
from meanprocess.downscaling.field._intervals import IntervalField
from meanprocess.downscaling.model import Model, Observations, Record, Residuals, Timeline, Units
from meanprocess.downscaling.solve import ALIKE_SLICES, windows
from meanprocess.downscaling.tiling import (
    COUNT_VIEW,
    QUICK_VIEW,
    SHARED_VIEW,
    USUAL_VIEW,
    Chunk,
    Chunker,
    Domain,
    Job,
    Layout,
    Reading,
    compute,
    defer,
    tiled,
    untiled,
)

Result = TypeVar("Result")

# With no position, up to so many bags are solved for exactly. More are seen through landmarks.
MOST_EXACT_BAGS = 150
# How many quadrature points there may be in all: to solve for exactly, and to project onto landmarks.
_EXACT_POINTS, _PROJECTED_POINTS = 2000, 200_000
# A map is large if it has more cells and more fine units than these, over all its scenes.
_MANY_CELLS, _MANY_UNITS = 500, 100_000
_WHOLE_DEPTH = 14


class Part(NamedTuple):
    """A `chunk`'s field in the `slices` with these numbers, and its units. Those not its `own` only fill kept cells."""

    chunk: Chunk
    field: Field
    slices: Indices
    units: Units
    own: Mask


class _Shared(NamedTuple):
    model: Model
    record: Record | None
    wanted: Indices
    slices: Indices
    dtype: DTypeLike
    question: Callable[[Part], Any]


@dataclass(frozen=True, eq=False)
class WholeField:
    """The model conditioned on all the `residuals`, whose slices have these `numbers`.

    Questions are answered in the `wanted` places among them. The others still inform those. The map has
    `n_scenes` such fields, one for each state of its covariates.
    """

    model: Model
    residuals: Residuals
    domain: Domain
    numbers: Indices
    wanted: Indices
    record: Record | None = None
    n_scenes: int = 1

    @property
    def slices(self) -> Indices:
        return self.numbers[self.wanted]

    @cached_property
    def asked(self) -> Residuals:
        return self.residuals.of_slices(self.wanted)

    @property
    def observations(self) -> Observations:
        return self.asked.observations

    @cached_property
    def layout(self) -> Layout:
        return self._layout_for(self.domain.survey.n_children > 0)

    @property
    def _n_units(self) -> float:
        return float(self.domain.survey.n_children.sum() * self.n_scenes)

    def _layout_for(self, parents: Mask) -> Layout:
        observed = self.residuals.observations
        count = int(observed.seen.sum())
        if self.model.published:
            return untiled(observed.seen, _WHOLE_DEPTH)
        if not self.model.columns.position:
            return untiled(
                observed.seen, depth_for(count, _EXACT_POINTS if count <= MOST_EXACT_BAGS else _PROJECTED_POINTS)
            )
        large = count * self.n_scenes > _MANY_CELLS and self._n_units > _MANY_UNITS
        observed = replace(observed, centres=self.model.columns.warped(observed.centres))
        if self.model.poisson:
            return tiled(observed, parents, COUNT_VIEW)
        seen = np.isfinite(observed.values[observed.seen])
        if self.model.prior.remembers and np.ptp(observed.source[observed.seen]) and (seen != seen[:, :1]).any():
            return tiled(observed, parents, SHARED_VIEW)
        return tiled(observed, parents, QUICK_VIEW if large else USUAL_VIEW)

    def changed(self, **changes: Any) -> WholeField:
        """With the same tiles."""
        other = replace(self, **changes)
        other.__dict__["layout"] = self.layout
        return other

    def of_slices(self, places: Indices) -> WholeField:
        return self.changed(wanted=self.wanted[places])

    def in_runs(self) -> list[WholeField]:
        """A long record as shorter ones, so that no task holds all of it. Steps that inform each other stay whole."""
        every = np.arange(self.numbers.size)
        if every.size <= ALIKE_SLICES or self.residuals.timeline.means is not None:
            return [self]
        if any(window.linked for window in windows(self.model, self.residuals)):
            return [self]
        runs = np.array_split(every, -(-every.size // ALIKE_SLICES))
        return [
            self.changed(
                residuals=self.residuals.of_slices(run),
                numbers=self.numbers[run],
                wanted=wanted,
                record=self.record and self.record.of_slices(run),
            )
            for run in runs
            if (wanted := np.flatnonzero(np.isin(run, self.wanted))).size
        ]

    def between_steps(self, timeline: Timeline) -> WholeField:
        """The field at other times, which become slices with no value. They are numbered from zero, in their order."""
        known, record, count = self.residuals.timeline, self.record, timeline.days.size
        nothing = np.full((len(self.residuals.standard), count), np.nan)
        residuals = self.residuals.followed_by(timeline, nothing, nothing, np.nan, 0.0)
        residuals = residuals.with_blanks_filled(self.model.levels) if self.model.levels else residuals
        if record:
            order = np.argsort(known.days[self.wanted])
            days, now = known.days[self.wanted[order]], record.now[self.wanted[order]]
            between = np.column_stack([np.interp(timeline.days, days, harmonic) for harmonic in now.T])
            unasked = np.zeros((known.days.size - len(record.now), now.shape[1]))
            record = record._replace(now=np.vstack([record.now, unasked, between]))
        numbers = np.append(np.full(known.days.size, -1), np.arange(count))
        wanted = known.days.size + np.arange(count)
        return replace(self, residuals=residuals, numbers=numbers, wanted=wanted, record=record)

    def chunks(self, n_values: int, onto: Domain | None = None, parent_cells: Indices | None = None) -> list[Chunk]:
        """`n_values` are wanted for each unit and slice: of the units of the cells `parent_cells`, or of all."""
        parents, layout = (onto or self.domain).survey.n_children > 0, self.layout
        if (parents & (layout.tile_of < 0)).any():
            layout = self._layout_for(parents | (layout.tile_of >= 0))
        width = self.wanted.size * n_values + self.domain.n_past_dates + len(self.model.columns.features)
        return Chunker(self.residuals.observations, self.domain.survey, layout).chunks(
            width, onto.survey if onto else None, parent_cells
        )

    def _jobs(self, chunks: Sequence[Chunk], onto: Domain | None) -> list[Job]:
        features, past, jobs = self.model.columns.features, self.record is not None, []
        for chunk in chunks:
            asked = chunk.own | (False if chunk.kept is None else chunk.kept)
            readings = [
                self.domain.reading(chunk.rows, features, past and not onto, chunk.read | (asked & (onto is None)))
            ]
            if onto:
                readings.append(onto.reading(chunk.rows, features, past, asked))
            jobs.append(((chunk, self.residuals.take(chunk.rows)), readings))
        return list(jobs)

    def _shared(self, question: Callable[[Part], Any]) -> _Shared:
        # Single precision halves the time of a large prediction, and changes it by a thousandth of its spread.
        large = not self.model.published and self._n_units > 10_000
        return _Shared(self.model, self.record, self.wanted, self.slices, np.float32 if large else np.float64, question)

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

    def sample(self, count: int) -> Indices:
        """The cells of a few tiles, from all over."""
        tiles = np.unique(self.layout.tile_of[self.domain.survey.n_children > 0])
        return np.flatnonzero(np.isin(self.layout.tile_of, tiles[evenly(tiles.size, count)]))


def _answer(shared: _Shared, task: tuple[Chunk, Residuals], fine: Reading, onto: Reading | None = None) -> Any:
    (chunk, residuals), units = task, fine()
    bags, carried = units.only(chunk.read).without_past(), residuals.observations.carried
    if carried is not None:
        bags = Units.joined([bags, carried.only(~chunk.read).without_past()])
    kind = Field if residuals.timeline.means is None else IntervalField
    field = kind(shared.model, residuals, chunk.layout, bags, shared.record, shared.wanted, shared.dtype)
    del bags
    units = onto() if onto else units
    own = np.append(chunk.own, False)[units.parent]
    filling = own if chunk.kept is None else (units.mass.T @ chunk.kept.astype(np.float64) > 0) & (units.parent >= 0)
    wanted = np.flatnonzero(own | filling)
    return shared.question(Part(chunk, field, shared.slices, units.take(wanted), own[wanted]))
