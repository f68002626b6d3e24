"""Grids and polygons to embeddings and back. Coordinate systems, units and nodata stop here."""
