"""Grids and polygons to embeddings and back. Coordinate systems, units and nodata stop here."""

from meanprocess.maps._exceedance import exceedance_map
from meanprocess.maps._picture import result_picture, summary_picture
from meanprocess.maps._samples import as_places, grid_over
from meanprocess.maps._saved import model_files, model_output
from meanprocess.maps._slices import selected

__all__ = [
    "as_places",
    "exceedance_map",
    "grid_over",
    "model_files",
    "model_output",
    "result_picture",
    "selected",
    "summary_picture",
]
