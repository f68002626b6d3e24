from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from scipy.ndimage import gaussian_filter


class Scene(NamedTuple):
    truth: xr.DataArray
    height: xr.DataArray
    block: int

    @property
    def coarse(self):
        return self.coarsen(self.truth)

    def coarsen(self, fine, weights=None):
        cells = dict.fromkeys(self.truth.dims, self.block)
        if weights is None:
            weights = np.cos(np.radians(fine.lat)) if "lat" in fine.dims else 1
        weights = weights * fine.notnull()
        return ((fine * weights).coarsen(cells).sum() / weights.coarsen(cells).sum()).rename(fine.name)

    def noise(self, width, seed):
        return self.height.copy(data=smooth_noise(np.random.default_rng(seed), self.height.shape, width))

    def over(self, count):
        """The coarse map, the same for some days."""
        return self.coarse.expand_dims(time=pd.date_range("2020-01-01", periods=count))

    def days(self, count, lasting=0.0, start="2020-01-01", seed=0):
        """Fine fields with weather of their own, and a `lasting` pattern that no covariate shows."""
        rng, time = np.random.default_rng([seed, 1]), pd.date_range(start, periods=count, name="time")
        weather = [
            rng.normal()
            + 0.5 * smooth_noise(rng, self.height.shape, 6)
            + 0.15 * smooth_noise(rng, self.height.shape, 1)
            for _ in time
        ]
        usual = (20 - 0.0065 * self.height + lasting * self.noise(1, seed=99)).expand_dims(time=time)
        return (usual + np.array(weather)).rename("tas")

    def gauges(self, truth, count, error=0.05, seed=0):
        """A row for each reading of a fine field at some of its pixels."""
        rng = np.random.default_rng(seed)
        pixels = np.unravel_index(rng.choice(self.height.size, count, replace=False), self.height.shape)
        read = truth.isel({dim: ("station", at) for dim, at in zip(self.height.dims, pixels, strict=True)})
        table = (read + error * rng.normal(size=read.shape)).to_dataframe().reset_index()
        return table.drop(columns="spatial_ref", errors="ignore")


def smooth_noise(rng, shape, width):
    field = gaussian_filter(rng.normal(size=shape), width)
    return field / field.std()


@pytest.fixture(scope="session")
def scene():
    """Temperature over simulated hills: in degrees by default, or in metres with a CRS."""

    def make(shape=(20, 24), block=4, crs=None, corner=None, step=None, seed=0):
        rng = np.random.default_rng(seed)
        corner, step = corner or ((4.5e6, 5e5) if crs else (40, -100)), step or (1000 if crs else 0.25)
        axes = zip(("y", "x") if crs else ("lat", "lon"), corner, shape, strict=True)
        coords = {dim: start + step * (np.arange(size) + 0.5) for dim, start, size in axes}
        height = xr.DataArray(1000 + 300 * smooth_noise(rng, shape, 1.2), coords, name="height")
        weather = 0.5 * smooth_noise(rng, shape, 6) + 0.15 * smooth_noise(rng, shape, 1)
        height = height.rio.write_crs(crs) if crs else height
        return Scene((20 - 0.0065 * height + weather).rename("tas"), height, block)

    return make


@pytest.fixture
def squares():
    """A table of square polygons, row by row from the south-west."""

    def make(side, count, corner=(5e5, 4.5e6), crs=32618):
        north, east = (each.ravel() * side for each in np.mgrid[:count, :count])
        boxes = shapely.box(corner[0] + east, corner[1] + north, corner[0] + east + side, corner[1] + north + side)
        return gpd.GeoDataFrame({"name": [f"place {i}" for i in range(count**2)]}, geometry=boxes, crs=crs)

    return make


@pytest.fixture
def districts(squares):
    """Nine counties with cases, and their 81 tracts with people."""
    rng = np.random.default_rng(0)
    tracts = squares(2000, 9).assign(people=rng.integers(500, 5000, 81), age=rng.random(81))
    tracts["county"] = np.arange(81) // 27 * 3 + np.arange(81) % 9 // 3
    tracts["cases"] = rng.poisson(tracts.people * 0.002 * (0.5 + tracts.age))
    sums = tracts.groupby("county")[["cases", "people"]].sum()
    return squares(6000, 3).assign(cases=sums.cases, people=sums.people), tracts
