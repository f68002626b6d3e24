"""Cutting a map of any size into runs of tiles that are read and predicted in one go."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._groups import compact_groups, members, runs
from meanprocess.downscaling.model import Observations
from meanprocess.downscaling.tiling import _domain
from meanprocess.downscaling.tiling._domain import Survey
from meanprocess.downscaling.tiling._layout import CARRIED_DEPTH, Layout
from meanprocess.errors import InputError

MOST_UNITS_IN_VIEW = 40_000_000


class Chunk(NamedTuple):
    """Chunks follow the cells, never the stored chunks. `rows` are all that one looks at, and each mask is by row.

    It answers for the units of its `own` cells. It fills the `kept` ones whole, so that their values can be
    reproduced; that is None where the units are not the fitted ones. It `read`s some from the fine map.
    """

    rows: Indices
    own: Mask
    kept: Mask | None
    read: Mask
    layout: Layout


@dataclass(frozen=True, eq=False)
class Chunker:
    """`survey` is that of the fitted units."""

    observed: Observations
    survey: Survey
    layout: Layout

    def chunks(self, width: int, onto: Survey | None = None, parents: Indices | None = None) -> list[Chunk]:
        """For the units of the `parents`, or for all, each of which takes `width` numbers."""
        n_children = (onto or self.survey).n_children
        every = np.flatnonzero(n_children)
        if not every.size:
            return []
        budget = min(_domain.CHUNK_UNITS, _domain.CHUNK_VALUES / width)
        parts: list[Indices] = [every[group] for group in members(self.layout.tile_of[every]) if group.size]
        if self.observed.centres.shape[1]:
            parts = [each for part in parts for each in self._cut(part, n_children, 4 * budget)]
        loads = np.array([n_children[part].sum() for part in parts])
        owns = [np.sort(np.concatenate([parts[each] for each in run])) for run in runs(loads, budget)]
        owns = owns if parents is None else [np.intersect1d(own, parents) for own in owns]
        return [self._chunk(own, onto is None) for own in owns if own.size]

    def _cut(self, parents: Indices, n_children: Array, budget: float) -> list[Indices]:
        """A tile that is too large for one chunk is shared between several."""
        if n_children[parents].sum() <= budget:
            return [parents]
        parents = parents[np.argsort(compact_groups(self.observed.centres[parents], 2), kind="stable")]
        return [parents[run] for run in runs(n_children[parents], budget)]

    def _chunk(self, own: Indices, fitted: bool) -> Chunk:
        observed, survey, kept, predicted = self.observed, self.survey, own[:0], own
        if fitted:
            # A unit in two cells ties them together. The tie fades within two more cells.
            for _ in range(2):
                near = np.union1d(predicted, survey.shared[predicted].indices)
                kept = near[self._binding[near]]
                predicted = np.union1d(own, kept)
            predicted = np.union1d(predicted, survey.shared[kept].indices)
        rows = np.union1d(predicted, self.layout.in_view(predicted))
        if observed.mix is not None:
            rows = np.union1d(rows, np.flatnonzero(observed.self_contained))
        layout, depth = self.layout.within(rows, predicted), np.full(rows.size, -1)
        for tile in layout.tiles:
            np.maximum.at(depth, tile.rows, tile.depths)
        # A cell under a station carries a few quadrature points, which serve it from afar.
        near = (depth > CARRIED_DEPTH) & (observed.under is not None) & (survey.held[rows] > 0)
        read = (depth >= 0) & (near | ~observed.self_contained[rows]) & (observed.mix is None)
        if (in_view := survey.held[rows[read]].sum()) > MOST_UNITS_IN_VIEW:
            raise InputError(
                f"{read.sum()} neighbouring cells hold {in_view:,.0f} fine units, and the limit is "
                f"{MOST_UNITS_IN_VIEW:,}. Coarsen the fine map."
            )
        return Chunk(rows, np.isin(rows, own), np.isin(rows, kept) if fitted else None, read, layout)

    @cached_property
    def _binding(self) -> Mask:
        """The cells whose values or amounts are to be kept."""
        observed = self.observed
        return np.asarray((observed.exact | np.isfinite(observed.amounts)).any(axis=1) & (self.survey.mass > 0))
