"""Downscale a tiny map from file to file. `make floors` runs this with the lowest declared versions."""

import tempfile
from contextlib import chdir

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import xarray as xr

import meanprocess as mp
from meanprocess.cli import main

axis, days = 0.1 * np.arange(12), pd.date_range("2024-01-30", periods=3)
height = xr.DataArray(
    900 * np.random.default_rng(0).random((12, 12)), {"lat": 45 + axis, "lon": 7 + axis}, name="height"
)
truth = (xr.DataArray([15, 16, 14], {"time": days}) - 0.006 * height).rename("tas")
gauges = truth.isel(lat=("station", [0, 3, 5, 8, 11]), lon=("station", [9, 1, 11, 4, 7])).assign_attrs(units="degC")
coarse = (truth + 273.15).coarsen(lat=3, lon=3).mean().assign_attrs(units="K")
districts = gpd.GeoDataFrame(geometry=shapely.box([7, 7.5], 45, [7.5, 8], 46), crs=4326)

with tempfile.TemporaryDirectory() as folder, chdir(folder):
    for data, name in ((coarse, "coarse.nc"), (height, "height.tif"), (districts, "districts.gpkg")):
        mp.io.write_map(data, name)
    gauges.to_netcdf("gauges.nc")
    for line in (
        "downscale coarse.nc height.tif --stations gauges.nc --draws 4 -o fine.nc --plot fine.png",
        "aggregate fine.nc districts.gpkg --time MS -o months.geojson",
    ):
        assert main(line.split()) == 0, line
    with mp.io.read_map("fine.nc") as result:
        np.testing.assert_allclose(result["tas"].sortby("y") - 273.15, truth, atol=0.5)
    assert mp.io.read_map("months.geojson")["tas_draws"][0].shape == (4, 2)
