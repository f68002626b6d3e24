"""Who looks at whom: the patches that hyperparameters are learned on, and the tiles that are predicted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Mask
from meanprocess.embeddings import halvings

PATCH_CELLS = 110
TILE_CELLS = 24
# Outwards from a tile: how many more cells each ring holds, and how often each is halved into stand-ins.
OWN_DEPTH = 4
RINGS = ((22, 3), (30, 2), (30, 1))


class Tile(NamedTuple):
    """The observed cells that a tile is predicted from, the depth of each one's stand-ins, and which are its own."""

    cells: Indices
    depths: Indices
    own: Mask

    def take(self, rows: Indices) -> "Tile":
        return Tile(self.cells[rows], self.depths[rows], self.own[rows])


@dataclass(frozen=True, eq=False)
class Layout:
    """`tile_of` has each cell's place in `tiles`, or −1 for a cell with no centre."""

    tiles: list[Tile]
    tile_of: Indices

    def sources(self, cells: Indices) -> Indices:
        """The cells needed to predict these: all that their tiles hold or look at."""
        tiles = np.setdiff1d(self.tile_of[cells], [-1])
        held = np.flatnonzero(np.isin(self.tile_of, tiles))
        return np.unique(np.concatenate([held, *(self.tiles[tile].cells for tile in tiles)]))

    def within(self, cells: Indices, predicted: Indices) -> "Layout":
        """The tiles of the `predicted` cells, with cells numbered by their place among `cells`, their sources."""
        used = np.setdiff1d(self.tile_of[predicted], [-1])
        tiles = [self.tiles[tile]._replace(cells=np.searchsorted(cells, self.tiles[tile].cells)) for tile in used]
        tile_of = self.tile_of[cells]
        return Layout(tiles, np.where(np.isin(tile_of, used), np.searchsorted(used, tile_of), -1))


def compact_groups(centres: Array, most: int) -> Indices:
    """Number each point's group, of at most `most` close points. Groups with close numbers are close too."""
    order, settled, count = np.zeros(len(centres)), np.zeros(len(centres), bool), 0
    for parts, _, sizes in halvings(centres, np.ones(len(centres)), np.zeros(len(centres), np.intp)):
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


def choose_patches(centres: Array, observed: Mask, count: int) -> list[Indices]:
    """Up to `count` compact groups of observed cells, from all over."""
    cells = np.flatnonzero(observed)
    groups = members(compact_groups(centres[cells], PATCH_CELLS))
    chosen = np.unique(((np.arange(count) + 0.5) * len(groups) / count).astype(int))
    return [cells[groups[group][:PATCH_CELLS]] for group in chosen]


def tiled(centres: Array, observed: Mask) -> Layout:
    """Group the cells into tiles, each of which sees the observed cells in and around it."""
    placed, seen = np.flatnonzero(np.isfinite(centres[:, 0])), np.flatnonzero(observed)
    tile_of = np.full(len(centres), -1)
    tile_of[placed] = compact_groups(centres[placed], TILE_CELLS)
    tree, reach = KDTree(centres[seen]), np.cumsum([size for size, _ in RINGS])
    depths = np.array([OWN_DEPTH, *(depth for _, depth in RINGS)])
    tiles: list[Tile] = []
    for group in members(tile_of[placed]):
        own = centres[placed[group]]
        nearest = np.atleast_1d(tree.query(own.mean(axis=0), min(seen.size, 2 * (TILE_CELLS + reach[-1])))[1])
        near = np.union1d(seen[nearest], placed[group][observed[placed[group]]])
        gaps = np.linalg.norm(centres[near, None] - own, axis=2).min(axis=1)
        ranks = np.minimum(np.count_nonzero(gaps == 0) + reach, near.size) - 1
        # Cells at one distance share a ring, so the order of the cells cannot matter.
        rings = np.searchsorted(np.append(0, np.sort(gaps)[ranks] * (1 + 1e-6)), gaps)
        near, rings = near[rings < depths.size], rings[rings < depths.size]
        tiles.append(Tile(near, depths[rings], tile_of[near] == len(tiles)))
    return Layout(tiles, tile_of)


def untiled(observed: Mask, depth: int) -> Layout:
    """One tile that sees every observed cell."""
    cells = np.flatnonzero(observed)
    return Layout(
        [Tile(cells, np.full(cells.size, depth), np.ones(cells.size, bool))], np.zeros(observed.size, np.intp)
    )


def spacing(centres: Array) -> float:
    """The typical distance between neighbouring cells, or zero for a single place."""
    distinct = np.unique(centres, axis=0)
    if len(distinct) < 2:
        return 0.0
    return float(np.median(KDTree(distinct).query(distinct, [min(4, len(distinct))])[0]))
