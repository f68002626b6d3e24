"""Grids, polygons, coordinate systems and overlap, with no statistics. Internal: use the top-level names."""

from meanprocess.geo._frame import Frame, is_mapping, with_coordinates
from meanprocess.geo._globe import WGS84, move_shapes, position, reproject, turns, wrapped
from meanprocess.geo._grid import Grid, StraightGrid, Window
from meanprocess.geo._overlap import overlap
from meanprocess.geo._packing import Packing, check_length
from meanprocess.geo._regions import Regions
from meanprocess.geo._resample import onto_frame
from meanprocess.geo._support import Overlap, Support, no_overlap, spots, with_known_width
from meanprocess.geo._variables import Variable, as_numbers, finest, grid_variables, is_regions

__all__ = [
    "WGS84",
    "Frame",
    "Grid",
    "Overlap",
    "Packing",
    "Regions",
    "StraightGrid",
    "Support",
    "Variable",
    "Window",
    "as_numbers",
    "check_length",
    "finest",
    "grid_variables",
    "is_mapping",
    "is_regions",
    "move_shapes",
    "no_overlap",
    "onto_frame",
    "overlap",
    "position",
    "reproject",
    "spots",
    "turns",
    "with_coordinates",
    "with_known_width",
    "wrapped",
]
