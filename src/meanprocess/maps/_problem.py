"""From the user's maps and stations to a problem: what each source says about the fine map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from pyproj import CRS
from scipy import sparse

from meanprocess._types import Array, Indices
from meanprocess.downscaling import (
    MOST_UNITS_IN_VIEW,
    SPREAD_OF,
    Columns,
    Feature,
    Problem,
    Run,
    Sites,
    Source,
    cell_means,
    checked_bounds,
    checked_kind,
    spacing,
)
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import Grid, Regions, Support, is_unit, no_overlap, position, reproject, with_known_width
from meanprocess.maps._coarse import Coarse, read_coarse, without_repeats
from meanprocess.maps._domain import Cells, MapDomain, Partition, Reader, pixel_width
from meanprocess.maps._fine import CLASS, Fine, read_again, read_fine, read_mediator
from meanprocess.maps._history import PastFields
from meanprocess.maps._points import around, is_inside, sites_at
from meanprocess.maps._quantity import is_total
from meanprocess.maps._runs import Labels, Members, Pairing, is_table
from meanprocess.maps._scenes import Measured, Observer
from meanprocess.maps._sign import sign_of
from meanprocess.maps._slices import Periods, Slices
from meanprocess.maps._source_grids import source_grid
from meanprocess.maps._stations import Stations, check_units, readings_table

MOST_CELLS = 5_000_000
_CELLS_IN_VIEW, _LAID_PIECE = 106, 7
# A bias has a level and a gain, which any two stations can be made to fit.
_FEWEST_STATIONS, _FEW_STATIONS = 3, 5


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
    footprint: Any = "auto"
    paired: Any = "auto"


class StationPlaces(NamedTuple):
    """Where the fit's stations stood, as plain numbers."""

    x: list[float]
    y: list[float]
    crs: str | None
    covariates: dict[str, list[list[float | None]]]

    @classmethod
    def of(cls, stations: Stations, fine: Fine) -> StationPlaces:
        covariates = {name: np.where(np.isnan(each), None, each).tolist() for name, each in stations.covariates.items()}  # type: ignore[call-overload]
        crs = fine.support.crs
        return cls(stations.x.tolist(), stations.y.tolist(), crs.to_wkt() if crs else None, covariates)

    def without_readings(self, fine: Fine, name: str, slices: Slices) -> Stations | None:
        """Those that lie in the fine map, if any do."""
        x, y = reproject(np.array(self.x), np.array(self.y), CRS(self.crs) if self.crs else None, fine.support.crs)
        if not (kept := np.flatnonzero(is_inside(fine, x, y))).size:
            return None
        covariates: dict[str, Array] = {key: np.array(each, np.float64)[kept] for key, each in self.covariates.items()}
        values = np.full((kept.size, slices.size), np.nan)
        return Stations(name, {}, kept, x[kept], y[kept], covariates, values, slices, [], [], None, True)


class Data(NamedTuple):
    """`fine` may be a grid that was `laid` over the stations. See `Problem` for the covariates that are `guessed`."""

    coarse: Any
    fine: Any
    stations: Any = None
    history: Any = None
    mediator: Any = None
    laid: bool = False
    guessed: dict[str, float] | None = None

    def sorted(self) -> Data:
        """A history that is a table of readings is the stations."""
        if self.stations is None and is_table(self.history):
            return self._replace(stations=self.history, history=None)
        return self


@dataclass(frozen=True, eq=False)
class Known:
    """What a fit settled, and new data must keep to. `hindcast` has each map's values on the past dates.

    `guided` has the result's attributes, if the maps only guide stations that measure something else. The
    `network` of stations is kept if the model holds what lasts at them. The first map's `members` are kept if each has
    a correction of its own, and its `runs` beside the records that it runs free of.
    """

    classes: dict[str, list[Any] | None]
    pixel: float
    sources: list[Source]
    hindcast: list[Array] = field(default_factory=list)
    guided: dict[str, Any] | None = None
    network: StationPlaces | None = None
    members: Labels | None = None
    runs: tuple[Run, ...] = ()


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
    stations: Stations | None

    @property
    def lazy(self) -> bool:
        return self.fine.lazy or any(each.lazy for each in self.maps)

    def onto(self, given: Any, weights: Any) -> tuple[Fine, list[tuple[MapDomain, Indices]]]:
        """Other covariates to predict on, as a domain for each set of slices that share them."""
        fine, layer = read_again(given, self.known.classes, weights, "onto"), None
        fine = replace(fine, support=with_known_width(fine.support, self.fine.support))
        if self.past:
            fine, layer = self.past.under(fine)
        sources = [
            cells._replace(overlap=Cells.of(support, fine, "coarse").overlap)
            for cells, support in zip(self.reader.sources, self.supports, strict=False)
        ]
        # Any cells that are left only cut the map into pieces for the stations.
        sources += [
            cells._replace(overlap=Partition(fine.support, cells.anchors))
            for cells in self.reader.sources[len(sources) :]
        ]
        reader = replace(
            self.reader, support=fine.support, sources=sources, layers=fine.layers, weights=fine.weights, role="onto"
        )
        reader = replace(reader, history=layer, stretch=_stretch(self.known.pixel, fine))
        domains = [(MapDomain.of(reader, each), slices) for (each,), slices in self.slices.scenes([fine])]
        if not any(domain.survey.n_children.any() for domain, _ in domains):
            raise no_overlap(
                self.supports[-1] if self.supports else self.fine.support, fine.support, ("coarse", "onto")
            )
        return fine, domains


def _stretch(pixel: float, fine: Fine) -> float:
    ratio = pixel / pixel_width(fine.support)
    return ratio if abs(np.log(ratio)) > 0.3 else 1.0


def read_problem(data: Data, options: Options, known: Known | None = None) -> MapProblem:
    listed = isinstance(data.coarse, list | tuple)
    given = [] if data.coarse is None else list(data.coarse) if listed else [data.coarse]
    given = [without_repeats(each, options.value) for each in given]
    maps = _read_maps(given, options.value)
    kind = _checked_sources(data, options, maps)
    if known is None:
        fine = read_fine(data.fine, options.covariates, options.labels, options.weights)
    else:
        fine = read_again(data.fine, known.classes, options.weights, "fine")
    fine = replace(fine, support=with_known_width(fine.support, maps[0].support if maps else None))
    maps = [replace(each, support=with_known_width(each.support, fine.support)) for each in maps]
    if not maps and (data.laid or (isinstance(fine.support, Regions) and fine.support.are_points)):
        fine = around(fine, readings_table(data.stations, options.value, fine)[0])

    stations = None
    pairing = Pairing.known(known.sources, known.runs) if known else Pairing.of(options.paired)
    if data.stations is not None:
        stations, maps, pairing = pairing.read(data.stations, options.value, fine, maps)
    name, slices = (stations.name, stations.slices) if stations else (maps[0].name, Slices.of(maps))
    doubted = _doubted(options.bias, len(maps))
    biased = _known_biases(known, len(maps), stations is not None) if known else _biases(doubted, stations)
    noises = _for_each(options.noise, len(maps), "noise", listed)
    periods = Periods.of(slices, maps)
    measured = [
        Measured.of(*each, periods or slices, kind, options.bounds)
        for each in zip(maps, given, noises, biased, strict=True)
    ]
    bounds = measured[0].bounds if measured else checked_bounds(options.bounds)
    attrs = _attributes(maps, stations, biased, known)
    stations = stations and stations.within(bounds)
    floor = np.nan
    if known is None and options.method == "auto":
        every = [each.values for each in measured] + ([stations.values] if stations else [])
        bounds, floor = sign_of(every, attrs, bounds, options.bounds is not None)
    linking = None if data.mediator is None else read_mediator(data.mediator, given[0])

    past, history, hindcast = None, None, []
    if data.history is not None:
        past, maps = PastFields.of(data.history, name, maps, slices, attrs)
        fine, history = past.under(fine)
        hindcast = [
            past.hindcast_of(
                each, doubt, by_member=each is maps[0] and each.slices.sizes == slices.sizes and not periods
            )
            for each, doubt in zip(maps, doubted, strict=True)
        ]
        hindcast = _known_pasts(known, hindcast) if known and known.hindcast else hindcast

    if known and known.network and not stations:
        stations = known.network.without_readings(fine, name, slices)
        stations, pairing = pairing.remembered(stations, maps[0], fine) if stations else (None, pairing)
    cells, n_stations = _cells(maps, linking, stations, fine), stations.x.size if stations else 0
    reader = Reader(fine.support, cells, n_stations, fine.layers, fine.weights, history, options.extrapolate, fine.role)
    reader = replace(reader, stretch=_stretch(known.pixel, fine)) if known else reader
    sites = sites_at(stations.x, stations.y, stations.covariates, reader, fine) if stations else None
    if data.stations is not None and stations and sites and measured and not pairing.readings:
        stations = _compared(stations, sites, measured)
    picked, record = slices.scenes([fine, *([linking] if linking else [])]), past.record(slices) if past else None
    if periods:
        if len(picked) > 1:
            raise InputError(
                "Maps whose steps differ in length need covariates that stay the same in time. "
                "Average the covariates over time, or all maps over the longest step."
            )
        picked = [(picked[0][0], np.arange(slices.size + periods.used.size))]
        if stations:
            noise = None if stations.noise is None else periods.with_means(stations.noise)
            stations = replace(stations, values=periods.with_means(stations.values), noise=noise)
        record = record and record._replace(now=periods.with_means(record.now.T).T)

    runs = pairing.runs(
        slices,
        measured[0] if measured and doubted[0] and not periods else None,
        past.intervals if past else None,
        stations,
        len(cells),
    )
    members = Members.of(slices, known.members if known else None)

    observer = Observer(
        reader, kind, measured, stations, sites, [each[0] for each in hindcast], linking, options.method == "auto"
    )
    scenes = observer.scenes(picked)
    plain_means = kind == "mean" and options.method == "auto" and not linking
    footprints, firsts = (
        _for_each(options.footprint, len(maps), "footprint"),
        np.searchsorted(reader.source, range(len(maps))),
    )
    grids = [
        source_grid(*each, fine, periods or slices, plain_means)
        for each in zip(maps, given, firsts.tolist(), footprints, strict=True)
    ]
    problem = Problem(
        scenes,
        _columns(fine, linking if options.method == "auto" else None, reader),
        observer.sources(scenes[0]),
        kind,
        bounds,
        smoothable=isinstance(fine.support, Grid) and not data.guessed,
        stations=sites,
        station_names=stations.readings if stations else None,
        record=record,
        timeline=slices.timeline.with_means(periods.weights) if periods else slices.timeline,
        steady=all(array.ndim == 2 + (CLASS in array.dims) for array in fine.arrays[: len(fine.layers)])
        and not linking,
        grids={number: grid for number, grid in enumerate(grids) if grid},
        floor=floor,
        guessed=data.guessed or {},
        members=np.pad(members.number, (0, periods.used.size if periods else 0)),
        hindcast=hindcast[0] if hindcast else np.empty((1, 0, past.steps.size if past else 0)),
        runs=runs,
    )
    guided = attrs if maps and attrs is not maps[0].attrs else None
    known = Known(fine.classes, known.pixel if known else pixel_width(fine.support), problem.sources, hindcast, guided)
    known = replace(known, members=members.labels, runs=runs)
    return MapProblem(
        problem, name, attrs, slices, maps, fine, data.fine, reader, observer.supports, past, known, stations
    )


def _columns(fine: Fine, linking: Fine | None, reader: Reader) -> Columns:
    features = [layer.feature for layer in fine.layers if not str(layer.name).endswith(SPREAD_OF)]
    for layer in linking.layers if linking else []:
        names = [f"{layer.name} {number + 1}" for number in range(layer.feature.classes)] or [layer.name]
        features += [Feature(name + " (mediator)" * (name in fine.classes), role="mediator") for name in names]
    return Columns(reader.anchors.shape[1], tuple(features), isinstance(fine.support, Regions))


def _attributes(
    maps: Sequence[Coarse], stations: Stations | None, biased: Sequence[bool], known: Known | None
) -> dict[str, Any]:
    """The result's: the first map's, unless it only guides stations that measure something else."""
    if stations is None:
        return known.guided if known and known.guided else maps[0].attrs
    if not maps or (biased[0] and not stations.converted):
        return stations.attrs
    if not stations.converted and is_unit(own := maps[0].attrs["units"]) and is_unit(theirs := stations.attrs["units"]):
        raise InputError(
            f"{maps[0].name!r} is in {own!r} and the stations in {theirs!r}, so it cannot be kept exact beside them. "
            "Convert one to the other."
        )
    return maps[0].attrs


def _compared(stations: Stations, sites: Sites, measured: Sequence[Measured]) -> Stations:
    """The stations, once their units and their clocks are seen to fit the maps'."""
    unit = None if stations.converted else stations.attrs["units"]
    first, products = 0, []
    for each in measured:
        inside = sparse.csr_array(sites.cells[:, first : first + len(each.values)] > 0) * 1.0
        products.append(cell_means(inside, each.values[:, : stations.slices.size]))
        check_units(stations.values, products[-1], each.coarse.name, (unit, each.coarse.attrs.get("units")))
        first += len(each.values)
    low, high = measured[0].bounds
    stations = stations.compared_with(products[0], measured[0].coarse.name, low)
    return replace(stations, values=stations.values.clip(low, high)) if stations.longer else stations


def _read_maps(given: Sequence[Any], value: str | None) -> list[Coarse]:
    maps = [read_coarse(each, value, "coarse") for each in given[:1]]
    for number, each in enumerate(given[1:], 2):
        names = list(getattr(each, "data_vars", getattr(each, "columns", ())))
        further = read_coarse(each, maps[0].name if maps[0].name in names else None, f"map {number} of coarse")
        maps[0], steps = maps[0].beside(further.series())
        maps.append(replace(further, slices=replace(further.slices, shown=steps)).in_units_of(maps[0]))
    if (count := sum(len(each.values) for each in maps)) > MOST_CELLS:
        raise InputError(f"coarse has {count:,} cells, and the limit is {MOST_CELLS:,}. Crop it to the region.")
    return maps


def _checked_sources(data: Data, options: Options, maps: Sequence[Coarse]) -> str:
    """Refuse sources that cannot go together, and give the kind of quantity."""
    kind = options.kind
    if isinstance(kind, Unstated) and maps and is_total(maps[0].attrs):
        warn(
            f"{maps[0].name!r} has the cell_methods {maps[0].attrs['cell_methods']!r}, so it is taken as a total. "
            "If it is not, give kind='mean'."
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


def _doubted(given: Any, count: int) -> list[bool]:
    """For each map, whether it may have a bias."""
    choices = _for_each(given, count, "bias")
    if bad := [each for each in choices if not (isinstance(each, bool | np.bool_) or str(each).casefold() == "auto")]:
        raise InputError(f"bias is {listing(bad)}. Give 'auto' or False.")
    return [bool(each) for each in choices]


def _biases(doubted: list[bool], stations: Stations | None) -> list[bool]:
    """Which maps get a learned bias: the first only against enough stations, and the rest against it too."""
    count = len(np.unique(np.column_stack([stations.x, stations.y]), axis=0)) if stations else 0
    if stations and count < _FEW_STATIONS and (not doubted or doubted[0]):
        found = f"There are readings at only {count} place{'s' * (count != 1)}"
        if count >= _FEWEST_STATIONS:
            warn(f"{found}, which fix the map's level poorly, and its spread may be too narrow. Add stations.")
        elif doubted:
            warn(f"{found}, too few to show a bias, so coarse is reproduced. Add stations, or give bias=False.")
        else:
            raise InputError(f"{found}, and a map needs {_FEWEST_STATIONS}. Add stations, or a coarse map.")
    return [each and (count >= _FEWEST_STATIONS or number > 0) for number, each in enumerate(doubted)]


def _known_biases(known: Known, count: int, stations: bool) -> list[bool]:
    fitted = [source for source in known.sources if source.name and not source.stations]
    if len(fitted) != count or (stations and not known.sources[-1].stations):
        had = [source.name for source in known.sources if source.name]
        raise InputError(
            f"The model was fitted to the sources {listing(had)}. Give as many maps, and stations only if it had them."
        )
    return [source.biased for source in fitted]


def _known_pasts(known: Known, hindcast: list[Array]) -> list[Array]:
    for source, saved, own in zip(known.sources, known.hindcast, hindcast, strict=False):
        if source.corrected and saved.shape[1:] != own.shape[1:]:
            raise InputError(
                f"The model corrects {source.name!r} by its past in {saved.shape[1]:,} cells, but it now has "
                f"{own.shape[1]:,}. Give it on the same cells."
            )
    return [
        saved if saved.shape[1:] == own.shape[1:] else own for saved, own in zip(known.hindcast, hindcast, strict=True)
    ]


def _cells(maps: Sequence[Coarse], linking: Fine | None, stations: Stations | None, fine: Fine) -> list[Cells]:
    """Units have the smallest cells as parents, so that a tile is small beside every source's."""
    cells = [Cells.of(each.support, fine, "coarse") for each in maps]
    widths = [spacing(each.anchors[np.isfinite(each.anchors[:, 0])]) or np.inf for each in cells]
    cells = [each._replace(rank=-min(width, 1e300)) for each, width in zip(cells, widths, strict=True)]
    for each, coarse in zip(cells, maps, strict=True):
        _check_size(each, coarse.support, fine)
    if linking:
        # Covariates that lie beyond the coarse map fall in the mediator's own cells.
        cells.append(Cells.of(linking.support, fine, "mediator", -1e301))
    if stations:
        places = position(stations.x, stations.y, fine.support.crs, fine.support.angular)
        apart = spacing(places) or np.inf
        width = min(apart, *widths, 1e6 * pixel_width(fine.support))
        # Clustered samples would cut a grid that was laid over them into many tiles that all see the same.
        width = max(width, _LAID_PIECE * pixel_width(fine.support)) if fine.vicinity else width
        if fine.vicinity and fine.frame is None:
            # Any place may be asked about, however few the sites are, so the pieces follow the stations.
            partition = Partition(fine.support, np.unique(places, axis=0))
        else:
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
