"""Who looks at whom: the patches that a model is learned on, the tiles that are predicted, and how those blend."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling._groups import compact_groups, members, spacing
from meanprocess.downscaling.model import Observations
from meanprocess.embeddings import choose_landmarks

PATCHES = 4
PATCH_CELLS = 110
CARRIED_DEPTH = 2
_MOST_INSIDE = 1500
# Up to so many stations, with no cells, are solved for as one tile.
UNTILED_STATIONS = 160
# A tile looks at up to so many far rows. Each lies at least this share of its distance away from all that are nearer.
_FAR_ROWS, _FAR_GAP, _FAR_CANDIDATES = 30, 0.35, 400
# Tiles blend over a band this many cells wide.
_BAND = 2.0


class View(NamedTuple):
    """A tile has up to so many `cells`, each halved `depth` times into quadrature points.

    Outwards from it, each of the `rings` has a number of further cells of each source, and their depth.
    """

    cells: int = 24
    depth: int = 4
    rings: tuple[tuple[int, int], ...] = ((22, 3), (30, 2), (30, 1))


USUAL_VIEW = View()
# For large maps: a third less time, for under a percent more error.
QUICK_VIEW = View(32, 3, ((24, 2), (56, 1)))
# The smoother's time goes with the cube of the rows, so where there are several sources it looks at fewer of each.
SHARED_VIEW = View(rings=((20, 3), (10, 2), (0, 1)))
# Counts say little each, so a tile looks at many more of them.
COUNT_VIEW = View(rings=(*USUAL_VIEW.rings, (200, 0)))


class Blend(NamedTuple):
    """A tile's weight falls from one to zero across a `band` about its edge: half way from `inner` to `outer` cells."""

    inner: Array
    outer: Array
    band: float

    def __call__(self, places: Array) -> Array:
        depth = cdist(places, self.outer).min(axis=1) - cdist(places, self.inner).min(axis=1)
        rise = (0.5 + depth / (2 * self.band)).clip(0, 1)
        return np.asarray(rise**2 * (3 - 2 * rise))


class Tile(NamedTuple):
    """The observed `rows` that a tile is predicted from, and the depth of each one's quadrature points.

    It predicts the units of its `own` cells, and with a `blend` those of the `fringe` around them too.
    """

    rows: Indices
    depths: Indices
    own: Indices
    fringe: Indices = np.empty(0, np.intp)
    blend: Blend | None = None

    def weights(self, places: Array, parents: Indices) -> Array:
        """For units of its own cells or its fringe. They are to be divided by their sum over the tiles."""
        if self.blend is None:
            return np.ones(len(places))
        # A unit of a large polygon may lie nearer to another's centre, but its own tile still knows it best.
        return np.asarray(np.maximum(self.blend(places), 0.5 * np.isin(parents, self.own)))


@dataclass(frozen=True, eq=False)
class Layout:
    """By row: its place in `tiles`, or −1 if it is no unit's parent; and the distance to its source's next rows."""

    tiles: list[Tile]
    tile_of: Indices
    widths: Array

    @cached_property
    def _reach(self) -> Matrix:
        cells = [np.append(tile.own, tile.fringe) for tile in self.tiles]
        numbers = np.repeat(np.arange(len(cells)), [each.size for each in cells])
        return sparse.csr_array((numbers + 1, (np.concatenate(cells), numbers)), (self.tile_of.size, len(cells)))

    def serving(self, parents: Indices) -> Indices:
        """The tiles that predict any unit of these cells."""
        return np.unique(self._reach[parents].indices)

    def in_view(self, parents: Indices) -> Indices:
        """The rows that those tiles look at."""
        return np.unique(np.concatenate([np.empty(0, np.intp), *(self.tiles[n].rows for n in self.serving(parents))]))

    def within(self, rows: Indices, parents: Indices) -> Layout:
        """The tiles that serve the `parents`, with rows numbered by their place among `rows`."""
        used, tile_of = self.serving(parents), self.tile_of[rows]

        def renumbered(some: Indices) -> Indices:
            places = np.searchsorted(rows, some).clip(max=rows.size - 1)
            return np.asarray(places[rows[places] == some])

        tiles = [
            tile._replace(rows=renumbered(tile.rows), own=renumbered(tile.own), fringe=renumbered(tile.fringe))
            for tile in (self.tiles[number] for number in used)
        ]
        return Layout(tiles, np.where(np.isin(tile_of, used), np.searchsorted(used, tile_of), -1), self.widths[rows])


class _Neighbourhoods:
    def __init__(self, observed: Observations) -> None:
        seen = np.flatnonzero(observed.seen)
        self.observed = observed
        self.sources = [seen[rows] for rows in members(observed.source[seen]) if rows.size]
        self._trees = [KDTree(observed.centres[rows]) for rows in self.sources]

    def nearest(self, source: int, centre: Array, count: int) -> Indices:
        rows, tree = self.sources[source], self._trees[source]
        # Cells at one distance come together, so that their order cannot matter.
        reach = tree.query(centre, [min(count, rows.size)])[0][0] * (1 + 1e-6)
        return np.sort(rows[tree.query_ball_point(centre, reach + 1e-300)])

    def count_within(self, source: int, centre: Array, radius: float) -> int:
        return int(self._trees[source].query_ball_point(centre, radius, return_length=True))

    def under(self, rows: Indices) -> Indices:
        """The observed cells that the stations among these rows lie in. They show those cells' bias."""
        if self.observed.under is None:
            return rows[:0]
        cells = self.observed.under[rows].indices
        return np.setdiff1d(cells[self.observed.seen[cells]], rows)

    @property
    def widths(self) -> Array:
        widths = np.zeros(len(self.observed))
        for rows, tree in zip(self.sources, self._trees, strict=True):
            widths[rows] = tree.query(tree.data, [min(4, rows.size)])[0][:, 0]
        return widths

    @cached_property
    def _spread_out(self) -> list[Indices]:
        """For each source, some rows from all over, however they cluster."""
        found = []
        for rows, tree in zip(self.sources, self._trees, strict=True):
            size = float(np.ptp(tree.data, axis=0).max()) or 1.0
            found.append(rows[tree.query(size * choose_landmarks(tree.data / size, _FAR_CANDIDATES // 2))[1]])
        return found

    def far(self, source: int, own: Array, near: Indices) -> Indices:
        """Rows beyond the `near` ones, in every direction, and ever more thinly with their distance from `own`."""
        centres = self.observed.centres
        rows = np.union1d(self.nearest(source, own.mean(axis=0), _FAR_CANDIDATES), self._spread_out[source])
        places = centres[rows]
        chosen: list[int] = []
        distance, gap = cdist(places, own).min(axis=1), cdist(places, centres[near]).min(axis=1)
        order = np.lexsort(
            [*(places / (distance.max() or 1.0)).round(6).T, (distance / (distance.max() or 1.0)).round(6)]
        )
        while len(chosen) < _FAR_ROWS and (free := order[(gap > _FAR_GAP * distance)[order]]).size:
            chosen.append(free[0])
            gap = np.minimum(gap, cdist(places, places[free[:1]])[:, 0])
        return np.asarray(rows[chosen])


def choose_patches(observed: Observations, count: int, size: int = PATCH_CELLS) -> list[Indices]:
    """Up to `count` compact groups of each source's rows, from all over; the first source's with the others' nearby."""
    near = _Neighbourhoods(observed)
    patches: list[Indices] = []
    # Where there are stations, all else is learned beside them.
    lead = len(near.sources) - 1 if observed.under is not None else 0
    for source in dict.fromkeys([lead, 0]):
        rows, left = near.sources[source], count - len(patches)
        groups = members(compact_groups(observed.centres[rows], size))
        if source != lead and len(groups) == 1:
            break
        for group in np.unique(((np.arange(left) + 0.5) * len(groups) / max(left, 1)).astype(int)):
            own = rows[groups[group][:size]]
            centre, others = observed.centres[own].mean(axis=0), [s for s in range(len(near.sources)) if s != source]
            beside = [near.nearest(other, centre, size // len(others)) for other in others if source == lead]
            patch = np.unique(np.concatenate([own, *beside]))
            patches.append(np.union1d(patch, near.under(patch)))
    return patches


class _Tiler:
    def __init__(self, observed: Observations, parents: Mask, view: View) -> None:
        self.observed, self.parents, self.view = observed, parents, view
        self.near, self.placed = _Neighbourhoods(observed), np.flatnonzero(parents)
        self._tree = KDTree(observed.centres[self.placed])
        self._margin = 0.75 * spacing(self._tree.data) if (observed.seen & ~parents).any() else 0.0
        self._complete = parents & np.isfinite(observed.values).all(axis=1)

    def tile(self, own: Indices) -> Tile:
        found = [self._rings(source, own) for source in range(len(self.near.sources))]
        rows, depths = map(np.concatenate, zip(*found, strict=True))
        cells = self.near.under(rows)
        tile = Tile(np.append(rows, cells), np.append(depths, np.full(cells.size, CARRIED_DEPTH)), own)
        # Exact cells are restored one by one, so a tile's edge is no more of a seam than any cell's.
        return tile if self.observed.exact[own].all() else self._blended(tile)

    def _rings(self, source: int, own: Indices) -> tuple[Indices, Indices]:
        """One source's rows in and around these cells, and their depths."""
        observed, view, centres = self.observed, self.view, self.observed.centres
        sizes, depths = np.transpose([(0, view.depth), *view.rings])
        centre, reach = centres[own].mean(axis=0), np.cumsum(sizes[1:])
        radius = float(np.linalg.norm(centres[own] - centre, axis=1).max()) + self._margin
        inside = min(self.near.count_within(source, centre, radius), _MOST_INSIDE) if self._margin else 0
        nearest = self.near.nearest(source, centre, 2 * (view.cells + reach[-1]) + inside)
        rows = np.union1d(nearest, own[observed.seen[own] & (observed.source[own] == observed.source[nearest[0]])])
        gaps = cdist(centres[rows], centres[own]).min(axis=1)
        gaps[~self.parents[rows] & (gaps < self._margin)] = 0
        ranks = np.minimum(np.count_nonzero(gaps == 0) + reach, rows.size) - 1
        ring = np.searchsorted(np.append(0, np.sort(gaps)[ranks] * (1 + 1e-6)), gaps)
        if self._complete[own].all() and self._complete[rows].all():
            return rows[ring < depths.size], depths[ring[ring < depths.size]]
        # Near rows screen off far ones only where they surround the tile at every step. Otherwise far rows are
        # added, in place of the outermost ring unless that has more rows than they.
        kept = ring < depths.size - (sizes[-1] <= _FAR_ROWS)
        far = self.near.far(source, centres[own], rows[kept])
        return np.append(rows[kept], far), np.append(depths[ring[kept]], np.full(far.size, depths[-1]))

    def _blended(self, tile: Tile) -> Tile:
        inner = self.observed.centres[tile.own]
        side = float(np.median(self._tree.query(inner, [min(3, self.placed.size)])[0]))
        around = np.concatenate(self._tree.query_ball_point(inner, (_BAND + 1.05) * side)).astype(np.intp)
        outer = np.setdiff1d(self.placed[around], tile.own)
        if not (side and outer.size):
            return tile
        fringe = outer[~self.observed.seen[outer] | np.isin(outer, tile.rows)]
        return tile._replace(fringe=fringe, blend=Blend(inner, self.observed.centres[outer], _BAND * side))


def tiled(observed: Observations, parents: Mask, view: View = USUAL_VIEW) -> Layout:
    """Group the `parents` of the fine units into tiles, each of which sees every source's rows in and around it."""
    tiler, tile_of = _Tiler(observed, parents, view), np.full(len(observed), -1)
    stations_alone = observed.under is not None and (observed.source[observed.seen] == observed.source[-1]).all()
    if stations_alone and observed.seen.sum() <= UNTILED_STATIONS:
        return Layout(untiled(observed.seen, 0).tiles, 0 * tile_of, tiler.near.widths)
    tile_of[tiler.placed] = compact_groups(observed.centres[tiler.placed], view.cells)
    tiles = [tiler.tile(tiler.placed[group]) for group in members(tile_of[tiler.placed])]
    return Layout(tiles, tile_of, tiler.near.widths)


def untiled(rows: Mask, depth: int) -> Layout:
    """One tile that sees all these rows."""
    tile = Tile(np.flatnonzero(rows), np.full(np.count_nonzero(rows), depth), np.arange(rows.size))
    return Layout([tile], np.zeros(rows.size, np.intp), np.zeros(rows.size))
