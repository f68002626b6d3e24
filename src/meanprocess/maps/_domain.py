"""The fine map as units in cells: surveyed once, block by block, and then read a few cells at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling import Feature, Reading, Surface, Survey, Units, compact_groups, compute, sharing
from meanprocess.errors import InputError, listing
from meanprocess.geo import Grid, Overlap, StraightGrid, Support, Window, overlap, position
from meanprocess.maps._fine import Fine, Layer
from meanprocess.process import Link

_BLOCK_SIDE = 384
# Where a cell lies is remembered to this many rows and columns.
_BIN = 8
# A Gaussian window is cut off at this many of its widths.
_TRUNCATION = 3


def blocks(shape: tuple[int, int], side: int = _BLOCK_SIDE) -> list[list[Window]]:
    """Windows that tile the map, row by row."""
    height, width = shape
    tall = side * max(1, side // width)
    return [
        [(slice(top, min(top + tall, height)), slice(left, min(left + side, width))) for left in range(0, width, side)]
        for top in range(0, height, tall)
    ]


class Partition(Overlap):
    """Cells with no values, that cut the fine map into pieces, since stations have no cells of their own.

    They are squares with this `side` in pixels, or without one the units nearest to each of the `anchors`.
    """

    def __init__(self, support: Support, anchors: Array, side: int = 0) -> None:
        self._support, self.anchors, self._side = support, anchors, side

    @classmethod
    def of(cls, support: Support, width: float) -> Partition:
        """With pieces about `width` across."""
        side = int(np.clip(round(width / pixel_width(support)), 2, 128))
        if isinstance(support, Grid):
            starts = [np.arange(0, size, side) for size in support.shape]
            rows, columns = (
                (each + np.minimum(each + side, size)) / 2 for each, size in zip(starts, support.shape, strict=True)
            )
            anchors = position(*support.coordinates(rows[:, None], columns[None]), support.crs, support.angular)
            return cls(support, anchors.reshape(rows.size * columns.size, -1), side)
        places = support.positions(support.whole)
        groups = compact_groups(places, side**2)
        return cls(support, np.column_stack([np.bincount(groups, each) / np.bincount(groups) for each in places.T]))

    def shares(self, window: Window) -> Matrix:
        if self._side:
            rows, columns = (each // self._side for each in np.ogrid[window])
            cells = (rows * -(-self._support.shape[1] // self._side) + columns).ravel()
        else:
            cells = KDTree(np.nan_to_num(self.anchors)).query(np.nan_to_num(self._support.positions(window)))[1]
        return sparse.csr_array((np.ones(cells.size), (cells, np.arange(cells.size))), (len(self.anchors), cells.size))

    def covered(self, cells: Indices) -> Array:
        return np.ones(cells.size)


def pixel_width(support: Support) -> float:
    """The typical distance between units."""
    if not isinstance(support, Grid):
        places = support.positions(support.whole)
        return float(np.median(KDTree(places).query(places, [min(3, len(places))])[0])) or 1.0
    return float(np.sqrt(np.nan_to_num(support.areas(support.middle)[0]))) or 1.0


class Cells(NamedTuple):
    """One source's cells. A unit has its parent in the source of the highest `rank` that it lies in.

    It is predicted if it lies in a source that `invites` it.
    """

    overlap: Overlap
    anchors: Array
    rank: float = 0.0
    invites: bool = True

    @classmethod
    def of(cls, support: Support, fine: Fine, role: str, rank: float = 0.0) -> Cells:
        return cls(overlap(support, fine.support, (role, fine.role)), support.positions(support.whole), rank)


class _Plan(NamedTuple):
    """Each window comes with a margin of `halo` pixels for its covariates. With no `cells`, all keep their numbers."""

    windows: list[Window]
    halo: int
    features: Sequence[Feature]
    cells: Indices | None


@dataclass(frozen=True, eq=False)
class Reader:
    """From windows of stored values to units in cells. It holds no pixels, so it is cheap to send to a worker.

    `n_stations` rows with no units follow the `sources`' cells. `stretch` turns the model's pixels into this map's.
    If `nested`, each unit lies wholly in the cell of the first source that has most of it. Past fields are read
    behind the `link`.
    """

    support: Support
    sources: list[Cells]
    n_stations: int
    layers: list[Layer]
    weights: Layer | None
    history: Layer | None
    extrapolate: bool
    role: str
    surface: Surface | None = None
    stretch: float = 1.0
    nested: bool = False
    link: Link = field(default_factory=Link)

    @cached_property
    def anchors(self) -> Array:
        """The cells' own positions."""
        return np.vstack(
            [*(cells.anchors for cells in self.sources), np.zeros((self.n_stations, self.sources[0].anchors.shape[1]))]
        )

    @cached_property
    def source(self) -> Indices:
        return np.repeat(
            np.arange(len(self.sources) + 1), [*(len(cells.anchors) for cells in self.sources), self.n_stations]
        )

    @cached_property
    def _claims(self) -> tuple[Array, Array]:
        ranks = np.argsort(np.argsort([*(cells.rank for cells in self.sources), -np.inf], kind="stable"))
        # Ties go by where the cells lie, not by their order.
        along = self.anchors @ np.array([1, 0.37, 0.61])[: self.anchors.shape[1]]
        return 2.0 * ranks[self.source], 1 + 1e-5 * np.argsort(np.argsort(along)) / along.size

    def shares(self, window: Window) -> Matrix:
        parts = [cells.overlap.shares(window) for cells in self.sources]
        if self.nested:
            entries = self._strongest_claims(parts[0])
            parts[0] = sparse.csr_array((np.ones(entries[0].size), entries), parts[0].shape)
        if len(parts) == 1 and not self.n_stations:
            return parts[0]
        return sparse.vstack([*parts, sparse.csr_array((self.n_stations, parts[0].shape[1]))], format="csr")

    def __call__(self, plan: _Plan, stored: Sequence[Sequence[Any]]) -> Units:
        return Units.joined(
            [
                self.read(plan, window, arrays, self.shares(window))
                for window, arrays in zip(plan.windows, stored, strict=True)
            ]
        )

    def read(self, plan: _Plan, window: Window, stored: Sequence[Any], shares: Matrix) -> Units:
        index = np.ravel_multi_index(np.ogrid[window], self.support.shape).ravel()
        padded = {layer.name: layer.columns(array) for layer, array in zip(self.layers, stored, strict=False)}
        inner = tuple(
            slice(side.start - wide[0], side.stop - wide[0])
            for side, wide in zip(window, margins(self.support, window, plan.halo), strict=True)
        )
        size = (
            self.support.areas(window)
            if self.weights is None
            else self.weights.packing(stored[len(self.layers)]).ravel()
        )
        self._refuse((size < 0) | np.isinf(size), index, "The weights are negative or infinite")
        known = np.full(index.size, not padded)
        for name, values in padded.items():
            self._refuse(np.isinf(values[0][inner]).ravel(), index, f"{name!r} of {self.role} is infinite")
            known |= np.isfinite(values[0][inner]).ravel()
        places = self.support.positions(window)
        parent = self.parent_cells(shares, places, known & (size > 0) & np.isfinite(places[:, 0]))
        if plan.cells is not None:
            place = np.full(len(self.anchors) + 2, -1)
            place[plan.cells] = np.arange(plan.cells.size)
            shares, parent = shares[plan.cells], np.where(parent == -2, -2, place[parent])
        kept = np.flatnonzero(
            (parent >= 0) | ((parent == -1) & (np.bincount(shares.indices, minlength=index.size) > 0))
        )
        columns = [places[kept]]
        for feature in plan.features:
            if feature.role != "mediator":
                smoothed = _smoothed(padded[feature.name], feature.stretched(self.stretch))
                columns.append(smoothed[:, inner[0], inner[1]].reshape(len(smoothed), -1)[:, kept].T)
        if self.surface and any(feature.role == "mediator" for feature in plan.features):
            columns.append(self.surface(places[kept]))
        past: Array = np.empty((kept.size, 0))
        if self.history and len(stored) > len(self.layers) + bool(self.weights):
            past = self.history.packing(np.reshape(stored[-1], (-1, index.size))[:, kept]).T.astype(
                np.float64, order="C"
            )
            past = self.link.inverse(past)
        mass = sparse.csr_array(shares if kept.size == index.size else shares[:, kept])
        mass = sparse.csr_array((mass.data * size[kept][mass.indices], mass.indices, mass.indptr), mass.shape)
        return Units(np.column_stack(columns), mass, parent[kept], index[kept], size[kept], past)

    def _refuse(self, bad: Mask, index: Indices, what: str) -> None:
        if bad.any():
            names = listing(self.support.names(index[bad][:1000]))
            raise InputError(f"{what} at {names}. Correct that, or mark it as missing.")

    def _strongest_claims(self, shares: Matrix) -> tuple[Indices, Indices]:
        """Pairs of a cell and a unit: one for each unit that lies in any."""
        entries, (rank, precedence) = sparse.coo_array(shares), self._claims
        claim, best = rank[entries.row] + entries.data * precedence[entries.row], np.zeros(shares.shape[1])
        np.maximum.at(best, entries.col, claim)
        winning = claim == best[entries.col]
        return entries.row[winning], entries.col[winning]

    def parent_cells(self, shares: Matrix, places: Array, counts: Mask) -> Indices:
        """The cell with most of each unit, or the nearest; −1 if it is not predicted, and −2 if it does not count."""
        entries, parent = sparse.coo_array(shares), np.full(len(places), -1)
        cells, units = self._strongest_claims(entries)
        parent[units] = cells
        if not self.extrapolate:
            invites = np.array([*(cells.invites for cells in self.sources), False])[self.source[entries.row]]
            parent[np.bincount(entries.col[invites], minlength=parent.size) == 0] = -1
        elif (astray := counts & (parent < 0)).any():
            anchors = self.sources[0].anchors
            placed = np.flatnonzero(np.isfinite(anchors[:, 0]))
            parent[astray] = placed[KDTree(anchors[placed]).query(places[astray])[1]]
        return np.where(counts, parent, -2)


def margins(support: Support, window: Window, halo: int) -> tuple[Indices, Indices]:
    """The rows and columns of a window and its halo. On a map that goes round the globe, columns run past its edges."""
    rows, columns = (np.arange(side.start - halo, side.stop + halo) for side in window)
    wraps = isinstance(support, StraightGrid) and support.angular and abs(np.ptp(support.x_edges) - 360) < 1e-3
    height, width = support.shape
    return rows[(rows >= 0) & (rows < height)], columns[wraps | ((columns >= 0) & (columns < width))]


def _smoothed(values: Array, width: float) -> Array:
    """Each known pixel's mean of the known pixels in a Gaussian window."""
    if not width:
        return values
    known = np.isfinite(values[0])
    layers = np.concatenate([np.where(known, values, 0), known[None]])
    *totals, weight = gaussian_filter(layers, width, mode="constant", truncate=_TRUNCATION, axes=(1, 2))
    return np.asarray(np.array(totals) / np.where(known, weight, np.nan))


@dataclass(frozen=True, eq=False)
class MapSurvey(Survey):
    """
    Parameters
    ----------
    own, doubled
        The mass of a cell's units that lie in no other cell of its source, and of those where such cells overlap.
    reached, covered
        How many units' worth of area it holds, and the share of it that is within the fine map's extent.
    rows, columns : csr_array
        Non-zero in the bins of rows, and of columns, where its units lie.
    present : set
        The covariates that any unit has.
    """

    own: Array
    doubled: Array
    reached: Array
    covered: Array
    rows: Matrix
    columns: Matrix
    present: set[str]


@dataclass(frozen=True, eq=False)
class MapDomain:
    reader: Reader
    fine: Fine
    survey: MapSurvey

    @classmethod
    def of(cls, reader: Reader, fine: Fine) -> MapDomain:
        features = [layer.feature for layer in reader.layers]
        windows = [window for row in blocks(fine.support.shape) for window in row]
        jobs = [
            (None, [Reading(reader, _Plan([each], 0, features, None), _stored(fine, [each], 0, False))])
            for each in windows
        ]
        *parts, ends = zip(*compute(_tally, None, jobs, fine.lazy), strict=True)
        tallies, shared, rows, columns = map(_summed, parts)
        mass, own, doubled, held, reached, n_children, *moments = tallies.toarray().T
        centres = np.where(
            mass[:, None] > 0, np.transpose(moments) / np.where(mass > 0, mass, 1)[:, None], reader.anchors
        )
        covered, first = np.zeros(mass.size), 0
        for cells in reader.sources:
            touched = np.flatnonzero(reached[first : first + len(cells.anchors)])
            covered[first + touched], first = cells.overlap.covered(touched), first + len(cells.anchors)
        low, high = np.min(ends, axis=0)[0], np.max(ends, axis=0)[1]
        present = {each.name: (float(low[n]), float(high[n])) for n, each in enumerate(features) if low[n] <= high[n]}
        ranges = {each.name: present[each.name] for each in features if not each.classes and each.name in present}
        found = MapSurvey(
            mass, held, n_children, centres, shared, ranges, own, doubled, reached, covered, rows, columns, set(present)
        )
        return cls(reader, fine, found)

    @property
    def lazy(self) -> bool:
        return self.fine.lazy

    @property
    def n_past_dates(self) -> int:
        return 0 if self.fine.past is None else len(self.fine.past)

    def nested(self) -> MapDomain:
        return MapDomain.of(replace(self.reader, nested=True), self.fine)

    def behind(self, link: Link) -> MapDomain:
        return replace(self, reader=replace(self.reader, link=link))

    def with_surface(self, surface: Surface | None) -> MapDomain:
        return replace(self, reader=replace(self.reader, surface=surface))

    def windows(self, cells: Indices) -> list[Window]:
        """Rectangles that hold every unit of these cells: two, say, where they straddle the edge of a global map."""
        (height, width), survey = self.fine.support.shape, self.survey
        cells = cells[np.diff(survey.rows.indptr)[cells] > 0]
        if not cells.size:
            return [(slice(0, 1), slice(0, 1))]
        bins = survey.rows[cells]
        if width == 1:
            # Regions are listed in no order, so it is no use skipping any.
            return [(slice(bins.indices.min() * _BIN, min((bins.indices.max() + 1) * _BIN, height)), slice(0, 1))]
        windows = []
        for rows in _runs(np.unique(bins.indices), height):
            inside = cells[np.diff(sparse.csr_array(bins[:, rows.start // _BIN : -(-rows.stop // _BIN)]).indptr) > 0]
            windows += [(rows, across) for across in _runs(np.unique(survey.columns[inside].indices), width)]
        return windows

    def reading(self, cells: Indices, features: Sequence[Feature], past: bool, needed: Mask) -> Reading:
        widest = max((feature.stretched(self.reader.stretch) for feature in features), default=0)
        windows, halo = self.windows(cells[needed]), int(_TRUNCATION * widest + 0.5)
        return Reading(self.reader, _Plan(windows, halo, features, cells), _stored(self.fine, windows, halo, past))


def _stored(fine: Fine, windows: Sequence[Window], halo: int, past: bool) -> list[list[Any]]:
    """Each window of each array, still chunked if it was."""
    found = []
    for window in windows:
        rows, columns = margins(fine.support, window, halo)
        within = columns[0] >= 0 and columns[-1] < fine.support.shape[1]
        wide = (
            slice(rows[0], rows[-1] + 1),
            slice(columns[0], columns[-1] + 1) if within else columns % fine.support.shape[1],
        )
        arrays = [array.variable[..., wide[0], wide[1]] for array in fine.arrays[: len(fine.layers)]]
        others = [*fine.arrays[len(fine.layers) :], *([fine.past] if past and fine.past is not None else [])]
        found.append(
            [each.data for each in (*arrays, *(array.variable[..., window[0], window[1]] for array in others))]
        )
    return found


def _runs(bins: Indices, size: int) -> list[slice]:
    runs = np.split(bins, np.flatnonzero(np.diff(bins) > 8) + 1)
    return [slice(int(run[0]) * _BIN, min((int(run[-1]) + 1) * _BIN, size)) for run in runs]


def _tally(_: None, __: None, reading: Reading) -> list[Any]:
    reader: Reader = reading.reader  # type: ignore[assignment]
    shares, n_cells, n_position = reader.shares(reading.plan.windows[0]), *reader.anchors.shape
    units = reader.read(reading.plan, reading.plan.windows[0], reading.stored[0], shares)
    entries, predicted = sparse.coo_array(units.mass), units.parent >= 0
    # Each entry's fellows: those of the same unit in cells of the same source.
    pair = entries.col * (len(reader.sources) + 1) + reader.source[entries.row]
    alone, doubled = (
        np.bincount(pair)[pair] == 1,
        np.bincount(pair, entries.data)[pair] > 1.05 * units.size[entries.col],
    )
    by_entry = (entries.data, entries.data * alone, entries.data * doubled, None)
    tallies = [np.bincount(entries.row, each, n_cells) for each in by_entry]
    tallies += [
        shares.sum(axis=1),
        np.bincount(units.parent[predicted], minlength=n_cells),
        units.mass @ units.points[:, :n_position],
    ]
    cells = np.append(entries.row, units.parent[predicted])
    where = np.divmod(np.append(units.index[entries.col], units.index[predicted]), reader.support.shape[1])
    bins = [
        sparse.csr_array((np.ones(cells.size, bool), (cells, at // _BIN)), (n_cells, length // _BIN + 1))
        for at, length in zip(where, reader.support.shape, strict=True)
    ]
    firsts = n_position + np.cumsum([0, *(max(layer.feature.classes, 1) for layer in reader.layers)])[:-1]
    values = units.points[predicted][:, firsts]
    ends = np.fmin.reduce(values, axis=0, initial=np.inf), np.fmax.reduce(values, axis=0, initial=-np.inf)
    # As coordinates, whose size follows the block and not the whole map.
    return [*(sparse.coo_array(each) for each in (np.column_stack(tallies), sharing(units.mass), *bins)), ends]


def _summed(parts: Sequence[Matrix]) -> Matrix:
    data, rows, columns = (np.concatenate([getattr(part, key) for part in parts]) for key in ("data", "row", "col"))
    return sparse.csr_array((data, (rows, columns)), parts[0].shape)
