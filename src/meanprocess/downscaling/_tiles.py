"""Who looks at whom: the patches that a model is learned on, and the tiles that are predicted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._observations import Observations
from meanprocess.embeddings import halvings

PATCHES = 4
PATCH_CELLS = 110
CARRIED_DEPTH = 2
_MOST_INSIDE = 1500


class View(NamedTuple):
    """A tile has up to so many `cells`, each halved `depth` times into stand-ins.

    Outwards from it, each of the `rings` has a number of further cells of each source, and their depth.
    """

    cells: int = 24
    depth: int = 4
    rings: tuple[tuple[int, int], ...] = ((22, 3), (30, 2), (30, 1))


USUAL_VIEW = View()
# For large maps: a third less time, for under a percent more error.
QUICK_VIEW = View(32, 3, ((24, 2), (56, 1)))
# Counts say little each, so a tile looks at many more of them.
COUNT_VIEW = View(rings=(*USUAL_VIEW.rings, (200, 0)))


class Tile(NamedTuple):
    """The observed rows that a tile is predicted from, and the depth of each one's stand-ins."""

    rows: Indices
    depths: Indices


@dataclass(frozen=True, eq=False)
class Layout:
    """`tile_of` has each row's place in `tiles`, or −1 for a row that no unit is at home in."""

    tiles: list[Tile]
    tile_of: Indices

    def in_view(self, homes: Indices) -> Indices:
        """The rows that the tiles of these look at."""
        used = np.setdiff1d(self.tile_of[homes], [-1])
        return np.unique(np.concatenate([np.empty(0, np.intp), *(self.tiles[tile].rows for tile in used)]))

    def within(self, rows: Indices, homes: Indices) -> Layout:
        """The tiles of the `homes`, with rows numbered by their place among `rows`."""
        used = np.setdiff1d(self.tile_of[homes], [-1])
        tiles = [self.tiles[tile]._replace(rows=np.searchsorted(rows, self.tiles[tile].rows)) for tile in used]
        tile_of = self.tile_of[rows]
        return Layout(tiles, np.where(np.isin(tile_of, used), np.searchsorted(used, tile_of), -1))


def compact_groups(centres: Array, most: int) -> Indices:
    """Number each point's group, of at most `most` close points. Groups with close numbers are close too."""
    # Halving settles ties by a fixed margin, which suits points about one unit apart.
    size = float(np.ptp(centres, axis=0).max()) / np.sqrt(len(centres)) or 1.0
    order, settled, count = np.zeros(len(centres)), np.zeros(len(centres), bool), 0
    for parts, _, sizes in halvings(centres / size, np.ones(len(centres)), np.zeros(len(centres), np.intp)):
        # Points at one place cannot be parted.
        small = ~settled & ((sizes[parts] <= most) | (sizes.size == count))
        order[small] = (np.cumsum(sizes) - sizes)[parts[small]]
        settled, count = settled | small, sizes.size
        if settled.all():
            break
    return np.unique(order, return_inverse=True)[1]


def members(groups: Indices, count: int = 0) -> list[Indices]:
    """The indices in each group, for at least `count` groups."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups, minlength=count))[:-1])


def evenly(size: int, most: int) -> Indices:
    """At most `most` indices, spread over `size`."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.intp)


def depth_for(n_bags: int, n_points: int) -> int:
    """How often bags may be halved into stand-ins, for about this many in all."""
    return int(np.clip(np.round(np.log2(n_points / n_bags)), 0, 10))


def spacing(centres: Array) -> float:
    """The typical distance between neighbouring cells, or zero for a single place."""
    distinct = np.unique(centres, axis=0) if centres.size else centres[:0]
    if len(distinct) < 2:
        return 0.0
    some = distinct[evenly(len(distinct), 20_000)]
    return float(np.median(KDTree(distinct).query(some, [min(4, len(distinct))])[0]))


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


def tiled(observed: Observations, homes: Mask, view: View = USUAL_VIEW) -> Layout:
    """Group the `homes` into tiles, each of which sees every source's observed rows in and around it."""
    centres, placed, near = observed.centres, np.flatnonzero(homes), _Neighbourhoods(observed)
    tile_of = np.full(len(centres), -1)
    tile_of[placed] = compact_groups(centres[placed], view.cells)
    sizes, depths = np.transpose([(0, view.depth), *view.rings])
    reach = np.cumsum(sizes[1:])
    margin = 0.75 * spacing(centres[placed]) if (observed.seen & ~homes).any() else 0.0
    tiles: list[Tile] = []
    for group in members(tile_of[placed]):
        own = placed[group]
        centre, found = centres[own].mean(axis=0), []
        radius = float(np.linalg.norm(centres[own] - centre, axis=1).max()) + margin
        for source, rows in enumerate(near.sources):
            inside = min(near.count_within(source, centre, radius), _MOST_INSIDE) if margin else 0
            nearest = near.nearest(source, centre, 2 * (view.cells + reach[-1]) + inside)
            rows = np.union1d(nearest, own[observed.seen[own] & (observed.source[own] == observed.source[rows[0]])])
            gaps = cdist(centres[rows], centres[own]).min(axis=1)
            gaps[~homes[rows] & (gaps < margin)] = 0
            ranks = np.minimum(np.count_nonzero(gaps == 0) + reach, rows.size) - 1
            ring = np.searchsorted(np.append(0, np.sort(gaps)[ranks] * (1 + 1e-6)), gaps)
            # Where a source is dense inside the tile, its outermost ring would add little but time.
            near_enough = ring < depths.size - (inside > view.cells and not homes[rows].any())
            found.append((rows[near_enough], depths[ring[near_enough]]))
        rows, depth = map(np.concatenate, zip(*found, strict=True))
        cells = near.under(rows)
        tiles.append(Tile(np.append(rows, cells), np.append(depth, np.full(cells.size, CARRIED_DEPTH))))
    return Layout(tiles, tile_of)


def untiled(rows: Mask, depth: int) -> Layout:
    """One tile that sees all these rows."""
    return Layout([Tile(np.flatnonzero(rows), np.full(np.count_nonzero(rows), depth))], np.zeros(rows.size, np.intp))
