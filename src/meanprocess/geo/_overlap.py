"""How much of each fine unit lies in each coarse cell, for every pairing of grids and polygons."""

from __future__ import annotations

from meanprocess.geo._grid import StraightGrid
from meanprocess.geo._grid_overlap import Aligned, Sampled, same_plane
from meanprocess.geo._polygon_overlap import Listed, PolygonsOnGrid, between_regions, regions_in_grid
from meanprocess.geo._regions import Regions
from meanprocess.geo._support import Overlap, Support, check_both_placed


def overlap(cells: Support, units: Support, roles: tuple[str, str]) -> Overlap:
    check_both_placed(cells, units, roles)
    if isinstance(units, Regions):
        return Listed(*(between_regions(cells, units) if isinstance(cells, Regions) else regions_in_grid(cells, units)))
    if isinstance(cells, Regions):
        return PolygonsOnGrid(cells, units)
    if isinstance(cells, StraightGrid) and isinstance(units, StraightGrid) and same_plane(cells, units):
        return Aligned(cells, units)
    return Sampled(cells, units)
