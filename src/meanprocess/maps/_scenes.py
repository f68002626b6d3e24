"""What each source says about the fine units, for each set of slices that share their covariates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling import (
    Mediator,
    Observations,
    Scene,
    Sites,
    Source,
    Surface,
    cell_means,
    checked_bounds,
    checked_values,
    contradictions,
    is_learned,
    spacing,
    with_outliers_named,
)
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import Regions, Support, no_overlap, spots
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._domain import Cells, MapDomain, MapSurvey, Reader
from meanprocess.maps._fine import Fine
from meanprocess.maps._slices import Periods, Slices
from meanprocess.maps._stations import Stations

WHOLE = 0.995
MOST_MEDIATED_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class Measured:
    """A coarse map's `values` and `noise`, with a column for every slice of the problem."""

    coarse: Coarse
    values: Array
    noise: Array | None
    bounds: tuple[float, float]
    biased: bool

    @classmethod
    def of(
        cls, coarse: Coarse, source: Any, noise: Any, biased: bool, slices: Slices | Periods, kind: str, bounds: Any
    ) -> Measured:
        error = None if is_learned(noise) else coarse.per_cell(noise, source, "The noise")
        values, limits = checked_values(coarse.values, coarse.name, coarse.names, kind, checked_bounds(bounds), error)
        error = None if error is None else np.nan_to_num(slices.spread_over(coarse, error))
        return cls(coarse, slices.spread_over(coarse, values), error, limits, biased)

    def observed(self, slices: Indices, kind: str, survey: MapSurvey, rows: Indices, mediated: bool) -> Observations:
        """What the cells say, once it is known which units lie in each."""
        coarse, values, mass, covered = self.coarse, self.values[:, slices], survey.mass[rows], survey.covered[rows]
        # With a mediator, a cell that sticks out is not matched by the part inside, and borrows its covariates.
        cut = (covered < WHOLE) & (mass > 0) & (not mediated)
        if not mediated:
            _report_losses(coarse, values, kind, mass, covered, cut & (not self.biased))
            values = np.where(mass[:, None] > 0, values, np.nan)
        # The part of a cut cell that is out of sight is taken to be like the part in sight.
        extent = mass / np.where(cut, covered.clip(min=1e-3), 1)
        observed = Observations.of(
            values, None if self.noise is None else self.noise[:, slices], kind, extent, survey.centres[rows]
        )
        if kind != "mean":
            observed = replace(observed, amounts=np.where(cut[:, None], np.nan, observed.amounts))
        if self.biased:
            observed = replace(observed, exact=observed.exact & False, nugget=np.ones(rows.size))
        observed = observed.loosened(np.where(cut, 1 - covered, 0) ** 2)
        return observed if kind == "count" else with_outliers_named(observed, coarse.name, coarse.names)


@dataclass(frozen=True, eq=False)
class Observer:
    """All that was measured. `hindcast` has each map's values on the past dates, and `linking` is the mediator.

    Rows follow the reader's: each map's cells, any cells that hold no values, and then the stations.
    """

    reader: Reader
    kind: str
    measured: list[Measured]
    stations: Stations | None
    sites: Sites | None
    hindcast: list[Array]
    linking: Fine | None
    mediator_is_covariate: bool

    @property
    def mediated(self) -> bool:
        return self.linking is not None

    @property
    def supports(self) -> list[Support]:
        return [each.coarse.support for each in self.measured] + ([self.linking.support] if self.linking else [])

    def scenes(self, picked: Sequence[tuple[list[Fine], Indices]]) -> list[Scene]:
        """`picked` has the fine map, any mediator, and their slices.

        A step with no value, or all under cloud, is missing in the result. If every step is, the checks say why.
        """
        surveyed = [(MapDomain.of(self.reader, maps[0]), maps, slices) for maps, slices in picked]
        usable = [each for each in surveyed if self._has_values(each[0].survey, each[2])]
        return [self._scene(*each) for each in usable or surveyed[:1]]

    def _has_values(self, survey: MapSurvey, slices: Indices) -> bool:
        found = [self.stations.values] if self.stations else []
        for number, each in enumerate(self.measured):
            found.append(each.values[(survey.mass[self.reader.source == number] > 0) | self.mediated])
        return bool(survey.mass.any()) and any(np.isfinite(values[:, slices]).any() for values in found)

    def _scene(self, domain: MapDomain, maps: list[Fine], slices: Indices) -> Scene:
        _check_fit(self.supports, self.reader, domain.survey, self.mediated)
        observed = self._observations(domain.survey, slices, domain.n_past_dates)
        if not self.mediated:
            return Scene(domain, observed, slices)
        mediator = _mediator(self.measured[0].coarse, maps[1], observed, domain.survey, self.mediator_is_covariate)
        observed = replace(observed, unsupported=mediator.unsupported(observed.seen))
        return Scene(domain.with_surface(mediator.surface), observed, slices, mediator)

    def _observations(self, survey: MapSurvey, slices: Indices, n_past_dates: int) -> Observations:
        kind, stations, sites, parts = self.kind, self.stations, self.sites, []
        for number in range(len(self.reader.sources)):
            rows = np.flatnonzero(self.reader.source == number)
            if number < len(self.measured):
                parts.append(self.measured[number].observed(slices, kind, survey, rows, self.mediated))
            else:
                nothing = np.full((rows.size, slices.size), np.nan)
                parts.append(Observations.of(nothing, 0.0, kind, survey.mass[rows], survey.centres[rows]))
        if stations and sites:
            read = Observations.of(stations.values[:, slices], None, kind, np.ones(stations.x.size), sites.places)
            if stations.noise is not None:
                read = replace(read, variance=np.nan_to_num(stations.noise[:, slices]) ** 2)
            parts.append(read)
        observed = _reconciled(Observations.joined(parts), self.measured, survey, kind)
        if sites:
            of_cells = sparse.csr_array((len(observed) - len(sites.places), len(observed)))
            observed = replace(observed, under=sparse.vstack([of_cells, sites.cells], "csr"))
        if self.reader.history:
            rest = np.full((len(observed) - sum(map(len, self.hindcast)), n_past_dates), np.nan)
            observed = replace(observed, past=np.vstack([*self.hindcast, rest]))
        return observed

    def sources(self, scene: Scene) -> list[Source]:
        """One for each block of rows. Those that hold no values have no name."""
        observed, n_with_cells = scene.observations, len(self.reader.sources)
        placed, names = observed.seen | (scene.domain.survey.mass > 0), [each.coarse.name for each in self.measured]
        sources = []
        for number, (name, each) in enumerate(zip(names, self.measured, strict=True)):
            title = name if names.count(name) == 1 else f"{name} {number + 1}"
            apart = spacing(observed.centres[placed & (observed.source == number)])
            learned = each.biased or self.mediated or each.noise is None
            sources.append(Source(title, apart, biased=each.biased, learned=learned))
        sources += [Source("")] * (n_with_cells - len(sources))
        if self.stations:
            apart = spacing(observed.centres[observed.source == n_with_cells])
            sources.append(
                Source("stations", apart, stations=True, learned=True, stated=self.stations.noise is not None)
            )
        return sources


def _check_fit(supports: Sequence[Support], reader: Reader, survey: MapSurvey, mediated: bool) -> None:
    """Refuse maps that cannot go together."""
    role = reader.role
    for number, support in list(enumerate(supports))[mediated:]:
        rows = reader.source == number
        if not survey.reached[rows].any():
            name = "mediator" if mediated else f"map {number + 1} of coarse" if number else "coarse"
            raise no_overlap(support, reader.support, (name, role))
    sizeless = isinstance(reader.support, Regions) and reader.support.are_points
    if supports and len(reader.sources) == 1 and not sizeless and (touched := survey.covered > 0).any():
        held = np.median(survey.reached[touched] / survey.covered[touched])
        if held < 0.9:
            raise InputError(
                f"{role} is coarser than coarse: a typical cell holds {held:.2g} of its units. Swap the two."
            )
    if not survey.n_children.any():
        raise InputError(
            f"{role} has only missing covariates or zero weights where coarse lies. Check its nodata value."
        )
    if empty := [layer.name for layer in reader.layers if layer.name not in survey.present]:
        warn(f"{listing(empty)} of {role} is missing wherever coarse lies, and is not used.")


def _report_losses(coarse: Coarse, values: Array, kind: str, mass: Array, covered: Array, cut: Mask) -> None:
    if kind != "mean":
        lost = (np.nan_to_num(values) != 0).any(axis=1) & (mass == 0)
        if (bad := np.flatnonzero(lost & (covered >= WHOLE))).size:
            raise InputError(
                f"{coarse.names(bad)} has a {kind} of {coarse.name!r}, but no fine unit there has both a weight above "
                "zero and a covariate. Correct the weights, or mark the value as missing."
            )
        if lost.any():
            warn(f"{coarse.names(np.flatnonzero(lost))} of coarse lie outside fine, and are not in the result.")
    if (cells := np.flatnonzero(cut & np.isfinite(values).any(axis=1))).size:
        warn(
            f"{cells.size} of the coarse cells stick out of fine's extent: {coarse.names(cells)}. "
            "Their values guide the result, but are not reproduced in the part inside."
        )


def _reconciled(observed: Observations, measured: Sequence[Measured], survey: MapSurvey, kind: str) -> Observations:
    """Refuse, or loosen, the cells that claim the same units and cannot all be reproduced."""

    def names(rows: Indices) -> str:
        first = np.searchsorted(observed.source, source := int(observed.source[rows[-1]]))
        return measured[source].coarse.names(rows[rows >= first] - first)

    if not observed.seen.any():
        raise InputError("coarse has no valid cell where fine has covariates. Check both extents and nodata values.")
    if observed.seen.sum() == 1 and kind != "count":
        warn("Only one cell has a value, which says nothing about variation: the result is flat, and so is its spread.")
    overlapping = observed.seen & (survey.doubled > 0.02 * survey.mass)
    if kind == "count" and overlapping.any():
        raise InputError(
            f"{names(np.flatnonzero(overlapping))} overlap, so their cases would count twice. Remove the overlap."
        )
    exact = observed.exact & (survey.mass > 0)[:, None]
    several = np.unique(observed.source[exact.any(axis=1)]).size > 1
    crowded = observed.seen & (survey.mass > 0) & (several | (survey.own == 0))
    if kind == "total":
        # Cells with no unit of their own get their totals when those are shared out, and not through the density.
        observed = observed.loosened(0.01 * (crowded & ~overlapping))
    clash = np.flatnonzero(crowded)
    if clash.size:
        clash = clash[contradictions(survey.shared[clash][:, clash], observed.values[clash], observed.exact[clash])]
    if clash.size and (several or overlapping[clash].any()):
        raise InputError(
            f"{names(clash)} of coarse cover the same fine units but disagree. "
            "Remove the repeats, use finer units, or allow for error (noise='learn', or bias='auto')."
        )
    if clash.size:
        warn(
            f"{names(clash)} of coarse share their only fine units, so they cannot all be reproduced, "
            "and only guide the result."
        )
    return observed.loosened(np.isin(np.arange(len(observed)), clash) * 0.25)


def _mediator(coarse: Coarse, linking: Fine, observed: Observations, survey: MapSurvey, as_covariate: bool) -> Mediator:
    """The mediator in each coarse cell, and in each of its own that lies beyond them."""
    n_coarse, n_position = len(coarse.values), observed.centres.shape[1]
    cells = [Cells.of(coarse.support, linking, "coarse")]
    reader = Reader(linking.support, cells, 0, linking.layers, None, None, True, linking.role)
    linking, every = replace(linking, arrays=[array.compute() for array in linking.arrays]), np.arange(n_coarse)
    own = MapDomain.of(reader, linking).reading(every, [layer.feature for layer in linking.layers], False, every >= 0)()
    levels = np.full((len(observed), own.points.shape[1] - n_position), np.nan)
    beyond = own.mass.sum(axis=0) < 0.5 * own.size
    levels[:n_coarse] = cell_means(own.weights, own.points[:, n_position:])
    levels[n_coarse + own.index[beyond]] = own.points[beyond, n_position:]
    known, filled = np.isfinite(levels).all(axis=1), (survey.mass > 0) & (~observed.seen | (survey.covered >= WHOLE))
    if (lacking := np.flatnonzero(observed.seen & ~known)).size:
        raise InputError(
            f"The mediator is missing at {coarse.names(lacking)}, where coarse has values. Fill it in, or mask those."
        )
    if (filled & known).sum() < 3:
        raise InputError(
            "The mediator is known in fewer than three cells that have covariates. Extend one or the other."
        )
    used = np.flatnonzero(known if known.sum() <= MOST_MEDIATED_CELLS else known & (observed.seen | filled))
    if used.size > MOST_MEDIATED_CELLS:
        raise InputError(
            f"With a mediator the limit is {MOST_MEDIATED_CELLS:,} cells, but there are {used.size:,}. Crop the maps."
        )
    outlines = np.vstack(
        [spots(coarse.support, used[used < n_coarse]), spots(linking.support, used[used >= n_coarse] - n_coarse)]
    )
    surface = Surface(outlines, levels[used]) if as_covariate else None
    return Mediator(levels, filled, np.flatnonzero(filled & known), used, outlines, surface)
