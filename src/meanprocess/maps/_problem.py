"""From the user's maps and stations to a problem: what each source says about the fine map."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling import (
    MOST_UNITS_IN_VIEW,
    Columns,
    Feature,
    Mediator,
    Observations,
    Problem,
    Scene,
    Source,
    Surface,
    cell_means,
    checked_bounds,
    checked_kind,
    checked_values,
    contradictions,
    is_learned,
    spacing,
    without_wild,
)
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import Grid, Regions, Support, no_overlap, position, spots, with_known_width
from meanprocess.maps._coarse import Coarse, read_coarse, without_repeats
from meanprocess.maps._domain import Cells, MapDomain, MapSurvey, Partition, Reader, pixel_width
from meanprocess.maps._fine import Fine, read_again, read_fine, read_mediator
from meanprocess.maps._history import PastFields
from meanprocess.maps._slices import Slices
from meanprocess.maps._stations import Stations, check_units, own_slices, readings_table, sites_at

WHOLE = 0.995
MOST_CELLS, MOST_MEDIATED_CELLS = 5_000_000, 100_000
_CELLS_IN_VIEW = 106


class Unstated(str):
    """A default that the input's own metadata may overrule."""


class Options(NamedTuple):
    value: str | None = None
    covariates: Any = None
    labels: Any = ()
    kind: str = Unstated("mean")
    weights: Any = None
    bounds: Any = None
    noise: Any = 0.0
    bias: Any = "auto"
    extrapolate: bool = False
    method: str = "auto"


class Data(NamedTuple):
    coarse: Any
    fine: Any
    stations: Any = None
    history: Any = None
    mediator: Any = None


@dataclass(frozen=True, eq=False)
class Known:
    """What a fit settled, and new data must keep to. `said` has each map's values on the past dates."""

    classes: dict[str, list[Any] | None]
    pixel: float
    sources: list[Source]
    said: list[Array] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class MapProblem:
    """A `problem`, and all that is needed to lay its answers out as the user's maps. `template` is `fine` as given."""

    problem: Problem
    name: str
    attrs: dict[str, Any]
    slices: Slices
    maps: list[Coarse]
    fine: Fine
    template: Any
    reader: Reader
    supports: list[Support]
    past: PastFields | None
    known: Known

    def onto(self, given: Any, weights: Any) -> tuple[Fine, list[tuple[MapDomain, Indices]]]:
        """Other covariates to predict on, as a domain for each set of slices that share them."""
        fine, layer = read_again(given, self.known.classes, weights, "onto"), None
        fine = replace(fine, support=with_known_width(fine.support, self.fine.support))
        if self.past:
            fine, layer = self.past.under(fine)
        sources = [
            cells._replace(
                overlap=Cells.of(self.supports[n], fine, "coarse").overlap
                if n < len(self.supports)
                else Partition(fine.support, cells.anchors)
            )
            for n, cells in enumerate(self.reader.sources)
        ]
        reader = replace(
            self.reader, support=fine.support, sources=sources, layers=fine.layers, weights=fine.weights, role="onto"
        )
        reader = replace(reader, history=layer, stretch=_stretch(self.known.pixel, fine))
        domains = [(MapDomain.of(reader, each), slices) for (each,), slices in self.slices.scenes([fine])]
        if not any(domain.survey.homed.any() for domain, _ in domains):
            raise no_overlap(
                self.supports[-1] if self.supports else self.fine.support, fine.support, ("coarse", "onto")
            )
        return fine, domains


def _stretch(pixel: float, fine: Fine) -> float:
    ratio = pixel / pixel_width(fine.support)
    return ratio if abs(np.log(ratio)) > 0.3 else 1.0


def read_problem(data: Data, options: Options, known: Known | None = None) -> MapProblem:
    given = [] if data.coarse is None else list(data.coarse) if isinstance(data.coarse, list | tuple) else [data.coarse]
    given = [without_repeats(each, options.value) for each in given]
    maps = _read_maps(given, options.value)
    kind = _checked_sources(data, options, maps)
    if known is None:
        fine = read_fine(data.fine, options.covariates, options.labels, options.weights)
    else:
        fine = read_again(data.fine, known.classes, options.weights, "fine")
    if maps:
        fine = replace(fine, support=with_known_width(fine.support, maps[0].support))
        maps = [replace(each, support=with_known_width(each.support, fine.support)) for each in maps]
    table, name = None, maps[0].name if maps else options.value
    if data.stations is not None:
        table, name = readings_table(data.stations, name, fine)
    assert name is not None
    slices = Slices.of(maps) if maps else own_slices(table)
    stations = None if table is None else Stations.of(table, name, fine, slices)
    linking = None if data.mediator is None else read_mediator(data.mediator, given[0])
    past, history = None if data.history is None else PastFields.of(data.history, name), None
    if past:
        fine, history = past.under(fine)

    supports = [each.support for each in maps] + ([linking.support] if linking else [])
    cells = _cells(maps, linking, stations, fine)
    reader = Reader(
        fine.support,
        cells,
        0 if stations is None else stations.x.size,
        fine.layers,
        fine.weights,
        history,
        options.extrapolate,
        fine.role,
    )
    reader = replace(reader, stretch=_stretch(known.pixel, fine)) if known else reader
    biased = (
        _biased(options.bias, len(maps), stations is not None)
        if known is None
        else _known_biases(known, len(maps), stations is not None)
    )
    noises = _for_each(options.noise, len(maps), "noise", isinstance(data.coarse, list | tuple))
    measured = [
        _Measured.of(*each, slices, kind, options.bounds) for each in zip(maps, given, noises, biased, strict=True)
    ]
    sites = stations and sites_at(stations.x, stations.y, stations.covariates, reader)
    said = [past.said_by(each) for each in maps] if past else []
    if known and known.said:
        said = _known_pasts(known, said)
    stated = table.attrs.get("units") if table is not None else None
    unit = stated.get(name) if isinstance(stated, dict) else stated
    bounds = measured[0].bounds if measured else checked_bounds(options.bounds)
    if stations and sites:
        stations = replace(
            stations, values=checked_values(stations.values, name, stations.names, kind, bounds, None)[0]
        )
        first = 0
        for each in measured:
            inside = sparse.csr_array(sites.cells[:, first : first + len(each.values)] > 0) * 1.0
            check_units(
                stations.values,
                cell_means(inside, each.values),
                each.coarse.name,
                (unit, each.coarse.attrs.get("units")),
            )
            first += len(each.values)

    def scene(picked: list[Fine], numbers: Indices, strict: bool) -> Scene | None:
        domain = MapDomain.of(reader, picked[0])
        survey, parts = domain.survey, []
        if not (strict or _has_values(measured, stations, survey, numbers, linking is not None)):
            return None
        _check_fit(supports, reader, survey, linking is not None)
        for number in range(len(cells)):
            rows = np.flatnonzero(reader.source == number)
            if number < len(measured):
                parts.append(measured[number].observed(numbers, kind, survey, rows, linking is not None))
            else:
                parts.append(
                    Observations.of(
                        np.full((rows.size, numbers.size), np.nan), 0.0, kind, survey.mass[rows], survey.centres[rows]
                    )
                )
        if stations and sites:
            parts.append(
                Observations.of(stations.values[:, numbers], None, kind, np.ones(stations.x.size), sites.places)
            )
        observed = _reconciled(Observations.joined(parts), measured, survey, kind)
        if sites:
            observed = replace(
                observed,
                under=sparse.vstack(
                    [sparse.csr_array((len(observed) - len(sites.places), len(observed))), sites.cells], "csr"
                ),
            )
        if past:
            rest = np.full((len(observed) - sum(map(len, said)), past.steps.size), np.nan, np.float32)
            observed = replace(observed, past=np.vstack([*said, rest]))
        if linking is None:
            return Scene(domain, observed, numbers)
        mediator = _mediator(maps[0], picked[1], observed, survey, options.method == "auto")
        observed = replace(observed, unsupported=mediator.unsupported(observed.seen))
        return Scene(domain.with_surface(mediator.surface), observed, numbers, mediator)

    # A step with no value, or all under cloud, is missing in the result. If every step is, the checks say why.
    each_scene = slices.scenes([fine, *([linking] if linking else [])])
    scenes = [found for each in each_scene if (found := scene(*each, len(each_scene) == 1))]
    scenes = scenes or [found for each in each_scene[:1] if (found := scene(*each, True))]
    features = [layer.feature for layer in fine.layers]
    if linking and options.method == "auto":
        names = [
            layer.name + f" {n + 1}" * (layer.feature.classes > 0)
            for layer in linking.layers
            for n in range(max(layer.feature.classes, 1))
        ]
        features += [Feature(each + " (mediator)" * (each in fine.classes), role="mediator") for each in names]
    columns = Columns(reader.anchors.shape[1], tuple(features), isinstance(fine.support, Regions))
    problem = Problem(
        scenes,
        columns,
        _sources(measured, len(cells), scenes, stations is not None, linking is not None),
        kind,
        bounds,
        smoothable=isinstance(fine.support, Grid),
        stations=sites,
        station_names=stations.readings if stations else None,
        harmonics=past.harmonics(slices) if past else None,
    )
    attrs = maps[0].attrs if maps else {"units": unit} if unit else {}
    known = Known(fine.classes, known.pixel if known else pixel_width(fine.support), problem.sources, said)
    return MapProblem(problem, name, attrs, slices, maps, fine, data.fine, reader, supports, past, known)


def _read_maps(given: Sequence[Any], value: str | None) -> list[Coarse]:
    maps = [read_coarse(each, value, "coarse") for each in given[:1]]
    for number, each in enumerate(given[1:], 2):
        names = list(getattr(each, "data_vars", getattr(each, "columns", ())))
        maps.append(read_coarse(each, maps[0].name if maps[0].name in names else None, f"map {number} of coarse"))
    if (count := sum(len(each.values) for each in maps)) > MOST_CELLS:
        raise InputError(f"coarse has {count:,} cells, and the limit is {MOST_CELLS:,}. Crop it to the region.")
    return maps


def _checked_sources(data: Data, options: Options, maps: Sequence[Coarse]) -> str:
    """Refuse sources that cannot go together, and give the kind of quantity."""
    kind = options.kind
    methods = maps[0].attrs.get("cell_methods", "") if maps else ""
    if isinstance(kind, Unstated) and re.search(r"(area|(lat|lon)\w*: (lat|lon)\w*|[xy]: [xy]): sum\b", methods):
        warn(
            f"{maps[0].name!r} has the cell_methods {methods!r}, so it is taken as a total. If it is not, give kind='mean'."
        )
        kind = "total"
    kind = checked_kind(str(kind), data.mediator is not None)
    if not maps and data.stations is None:
        raise InputError("There is nothing to downscale. Give a coarse map, or stations.")
    if kind == "count" and options.weights is None:
        raise InputError(
            "Counts need the number at risk in each fine unit. Give it as weights (weights= or --weights)."
        )
    further = {
        "stations": data.stations is not None,
        "history": data.history is not None,
        "several maps": len(maps) > 1,
    }
    if named := [name for name, there in further.items() if there]:
        if kind != "mean":
            raise InputError(
                f"A {kind} cannot be joined with {named[0]}. Divide it by area or weight, and use kind='mean'."
            )
        if data.mediator is not None or options.method != "auto":
            raise InputError(
                f"A mediator or a published method takes one coarse map, and not {named[0]}. Leave one out."
            )
    return kind


def _for_each(given: Any, count: int, what: str, listed: bool = True) -> list[Any]:
    if not (listed and isinstance(given, list | tuple)):
        return [given] * count
    if len(given) != count:
        raise InputError(f"There are {len(given)} values of {what} for {count} maps. Give one, or one for each.")
    return list(given)


def _biased(given: Any, count: int, stations: bool) -> list[bool]:
    choices = _for_each(given, count, "bias")
    if bad := [each for each in choices if not (isinstance(each, bool | np.bool_) or str(each).casefold() == "auto")]:
        raise InputError(f"bias is {listing(bad)}. Give 'auto' or False.")
    return [bool(each) and (stations or number > 0) for number, each in enumerate(choices)]


def _known_biases(known: Known, count: int, stations: bool) -> list[bool]:
    fitted = [source for source in known.sources if source.name and not source.stations]
    if len(fitted) != count or (stations and not known.sources[-1].stations):
        had = [source.name for source in known.sources if source.name]
        raise InputError(
            f"The model was fitted to the sources {listing(had)}. Give as many maps, and stations only if it had them."
        )
    return [source.biased for source in fitted]


def _known_pasts(known: Known, said: list[Array]) -> list[Array]:
    for source, saved, own in zip(known.sources, known.said, said, strict=False):
        if source.corrected and saved.shape != own.shape:
            raise InputError(
                f"The model corrects {source.name!r} by its past in {len(saved):,} cells, but it now has {len(own):,}. "
                "Give it on the same cells."
            )
    return [saved if saved.shape == own.shape else own for saved, own in zip(known.said, said, strict=True)]


def _cells(maps: Sequence[Coarse], linking: Fine | None, stations: Stations | None, fine: Fine) -> list[Cells]:
    """Units are at home in the smallest cells, so that a tile is small beside every source's."""
    cells = [Cells.of(each.support, fine, "coarse") for each in maps]
    widths = [spacing(each.anchors[np.isfinite(each.anchors[:, 0])]) or np.inf for each in cells]
    cells = [each._replace(rank=-min(width, 1e300)) for each, width in zip(cells, widths, strict=True)]
    for each, coarse in zip(cells, maps, strict=True):
        _check_size(each, coarse.support, fine)
    if linking:
        # Covariates that lie beyond the coarse map fall in the mediator's own cells.
        cells.append(Cells.of(linking.support, fine, "mediator", -1e301))
    if stations:
        apart = spacing(position(stations.x, stations.y, fine.support.crs, fine.support.angular)) or np.inf
        width = min(apart, *widths, 1e6 * pixel_width(fine.support))
        partition = Partition.of(fine.support, width)
        leads = 1.5 * max(apart, 2 * pixel_width(fine.support)) < min(widths, default=np.inf)
        cells.append(Cells(partition, partition.anchors, 0.0 if leads else -1e301, invites=not maps))
    return cells


def _check_size(cells: Cells, support: Support, fine: Fine) -> None:
    """Refuse, before any is read, more pixels than a tile can hold."""
    if fine.size > MOST_UNITS_IN_VIEW:
        sizes = np.nan_to_num(support.areas(support.whole)) / pixel_width(fine.support) ** 2
        largest = np.argsort(-sizes)[: 20 * _CELLS_IN_VIEW]
        in_view = np.sort(sizes[largest] * cells.overlap.covered(largest))[-_CELLS_IN_VIEW:].sum()
        if in_view > MOST_UNITS_IN_VIEW:
            raise InputError(
                f"Neighbouring cells hold about {in_view:,.0f} fine units, and the limit is {MOST_UNITS_IN_VIEW:,}. "
                "Coarsen the fine map."
            )


@dataclass(frozen=True, eq=False)
class _Measured:
    """A coarse map's `values` and `noise`, with a column for every slice of the problem."""

    coarse: Coarse
    values: Array
    noise: Array | None
    bounds: tuple[float, float]
    biased: bool

    @classmethod
    def of(
        cls, coarse: Coarse, source: Any, noise: Any, biased: bool, slices: Slices, kind: str, bounds: Any
    ) -> _Measured:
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
            _report_losses(coarse, values, kind, mass, covered, cut)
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
        return observed if kind == "count" else without_wild(observed, coarse.name, coarse.names)


def _has_values(
    measured: Sequence[_Measured], stations: Stations | None, survey: MapSurvey, slices: Indices, mediated: bool
) -> bool:
    ends = np.cumsum([0, *(len(each.values) for each in measured)])
    found = [
        each.values[(survey.mass[start:] > 0)[: len(each.values)] | mediated]
        for each, start in zip(measured, ends, strict=False)
    ]
    found += [stations.values] if stations else []
    return bool(survey.mass.any()) and any(np.isfinite(values[:, slices]).any() for values in found)


def _check_fit(supports: Sequence[Support], reader: Reader, survey: MapSurvey, mediated: bool) -> None:
    """Refuse maps that cannot go together."""
    role = reader.role
    for number, support in list(enumerate(supports))[mediated:]:
        rows, name = (
            reader.source == number,
            "mediator" if mediated else f"map {number + 1} of coarse" if number else "coarse",
        )
        if not survey.reached[rows].any():
            raise no_overlap(support, reader.support, (name, role))
        touched, sizeless = (
            rows & (survey.covered > 0),
            isinstance(reader.support, Regions) and reader.support.are_points,
        )
        if (
            len(reader.sources) == 1
            and not sizeless
            and touched.any()
            and (held := np.median(survey.reached[touched] / survey.covered[touched])) < 0.9
        ):
            raise InputError(
                f"{role} is coarser than coarse: a typical cell holds {held:.2g} of its units. Swap the two."
            )
    if not survey.homed.any():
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


def _reconciled(observed: Observations, measured: Sequence[_Measured], survey: MapSurvey, kind: str) -> Observations:
    """Refuse, or loosen, the cells that claim the same units and cannot all be reproduced."""

    def names(rows: Indices) -> str:
        first = np.searchsorted(observed.source, observed.source[rows[-1]])
        return measured[observed.source[rows[-1]]].coarse.names(rows[rows >= first] - first)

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
    shared = survey.shared[crowded][:, crowded] if crowded.any() else None
    clash = (
        np.flatnonzero(crowded)[contradictions(shared, observed.values[crowded], observed.exact[crowded])]
        if shared is not None
        else np.empty(0, np.intp)
    )
    if clash.size and (several or overlapping[clash].any()):
        raise InputError(
            f"{names(clash)} of coarse cover the same fine units but disagree. "
            "Remove the repeats, use finer units, or allow for error (noise='learn', or bias='auto')."
        )
    if clash.size:
        warn(
            f"{names(clash)} of coarse share their only fine units, so they cannot all be reproduced, and only guide the result."
        )
    return observed.loosened(np.isin(np.arange(len(observed)), clash) * 0.25)


def _mediator(coarse: Coarse, linking: Fine, observed: Observations, survey: MapSurvey, as_covariate: bool) -> Mediator:
    """The mediator in each coarse cell, and in each of its own that lies beyond them."""
    n_coarse, n_position = len(coarse.values), observed.centres.shape[1]
    reader = Reader(
        linking.support,
        [Cells.of(coarse.support, linking, "coarse")],
        0,
        linking.layers,
        None,
        None,
        True,
        linking.role,
    )
    linking, every = replace(linking, arrays=[array.compute() for array in linking.arrays]), np.arange(n_coarse)
    own = MapDomain.of(reader, linking).reading(every, [layer.feature for layer in linking.layers], False, every >= 0)()
    levels, beyond = (
        np.full((len(observed), own.points.shape[1] - n_position), np.nan),
        own.mass.sum(axis=0) < 0.5 * own.size,
    )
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


def _sources(
    measured: Sequence[_Measured], n_with_cells: int, scenes: Sequence[Scene], stations: bool, mediated: bool
) -> list[Source]:
    """One for each block of rows. Those that hold no values have no name."""
    observed, held = scenes[0].observations, scenes[0].domain.survey.mass > 0
    names = [each.coarse.name for each in measured]
    names = [name if names.count(name) == 1 else f"{name} {number}" for number, name in enumerate(names, 1)]
    sources = [
        Source(
            name,
            spacing(observed.centres[(observed.source == number) & (held | observed.seen)]),
            biased=each.biased,
            learned=each.biased or mediated or each.noise is None,
        )
        for number, (name, each) in enumerate(zip(names, measured, strict=True))
    ]
    sources += [Source("")] * (n_with_cells - len(measured))
    if stations:
        sources.append(
            Source("stations", spacing(observed.centres[observed.source == n_with_cells]), stations=True, learned=True)
        )
    return sources
