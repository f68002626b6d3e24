"""Grids, polygons, coordinate systems and overlap, with no statistics. Internal: use the top-level names."""

from meanprocess.geo._frame import (
    Frame,
    Variable,
    finest,
    grid_variables,
    is_mapping,
    point_axes,
    time_coordinate,
    with_coordinates,
)
from meanprocess.geo._globe import WGS84, move_shapes, position, reproject, turns, wrapped
from meanprocess.geo._grid import Grid, StraightGrid, Window
from meanprocess.geo._overlap import Overlap, Support, no_overlap, overlap, spots, with_known_width
from meanprocess.geo._packing import OnDisk, Packing, alpha_band, check_length
from meanprocess.geo._regions import Regions, as_numbers, is_regions
from meanprocess.geo._resample import classes_in, onto_frame
from meanprocess.geo._units import Conversion, conversion, is_unit

__all__ = [
    "WGS84",
    "Conversion",
    "Frame",
    "Grid",
    "OnDisk",
    "Overlap",
    "Packing",
    "Regions",
    "StraightGrid",
    "Support",
    "Variable",
    "Window",
    "alpha_band",
    "as_numbers",
    "check_length",
    "classes_in",
    "conversion",
    "finest",
    "grid_variables",
    "is_mapping",
    "is_regions",
    "is_unit",
    "move_shapes",
    "no_overlap",
    "onto_frame",
    "overlap",
    "point_axes",
    "position",
    "reproject",
    "spots",
    "time_coordinate",
    "turns",
    "with_coordinates",
    "with_known_width",
    "wrapped",
]
