"""Downscaling on arrays and data frames. Internal: use the top-level names."""
