"""Places in a map, such as stations', and the fine units that they lie in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling.model._units import Columns, Units

# Two places are one within this share of the usual distance between places, as after a reprojection.
_SAME_PLACE = 1e-4


@dataclass(frozen=True, eq=False)
class Sites:
    """Places in a map. Each has the `index` of the unit that it lies in, or −1, and the `cells` that it lies in.

    One that lies in no unit takes the nearest within `reach`. `covariates` has any values of their own, by name.
    `pointwise` sites stand for their very places, and not for the units around them.
    """

    places: Array
    index: Indices
    cells: Matrix
    reach: float
    covariates: dict[str, Array]
    pointwise: bool = False

    def standing_at(self, places: Array) -> Indices:
        """The site at each of these very places, or −1."""
        return same_places(self.places, places)

    def match(self, rows: Indices, units: Units, among: Mask | None = None) -> tuple[Indices, Indices, Array]:
        """The sites in these rows, each one's unit, and how far off that is."""
        sites = np.flatnonzero(np.diff(sparse.csr_array(self.cells[:, rows]).indptr))
        usable = np.arange(len(units)) if among is None else np.flatnonzero(among)
        if not (sites.size and usable.size):
            return sites[:0], sites[:0], np.empty(0)
        usable = usable[np.argsort(units.index[usable])]
        found = usable[np.searchsorted(units.index[usable], self.index[sites]).clip(max=usable.size - 1)]
        distance, astray = np.zeros(sites.size), units.index[found] != self.index[sites]
        if astray.any():
            distance[astray], nearest = KDTree(units.points[usable, : self.places.shape[1]]).query(
                self.places[sites[astray]]
            )
            found[astray] = usable[nearest]
        near = ~astray | (distance <= self.reach)
        return sites[near], found[near], (distance + astray * 1e-300)[near]

    def with_own_covariates(self, sites: Indices, points: Array, columns: Columns) -> Array:
        points = points.copy()
        for feature, group in zip(columns.features, columns.groups, strict=True):
            if feature.role in ("covariate", "spread") and feature.name in self.covariates:
                own = self.covariates[feature.name][sites]
                points[:, group] = np.where(np.isnan(own), points[:, group], own)
        return points


def same_places(known: Array, places: Array) -> Indices:
    """For each of the `places`, which of the `known` ones it is, or −1."""
    found, placed = np.full(len(places), -1), np.isfinite(places).all(axis=1)
    if known.size:
        tree = KDTree(known)
        apart = np.median(tree.query(known, [min(3, len(known))])[0])
        distance, nearest = tree.query(places[placed])
        found[placed] = np.where(distance <= _SAME_PLACE * apart, nearest, -1)
    return found


def nearest_of(parts: Sequence[tuple[Indices, Array]]) -> Indices:
    """Among the matches that several chunks found, given as sites and distances, the place of each site's best."""
    sites, distance = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort([distance, sites])
    return order[np.unique(sites[order], return_index=True)[1]]
