"""Coarsen real fields, downscale them again, and compare with the truth and with cubic interpolation."""

import argparse
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rioxarray
import xarray as xr
from _fields import cell_means, cloud_top, coverage, rmse
from scipy.ndimage import distance_transform_edt, zoom

import meanprocess as mp

BANDS = ["blue", "green", "red", "nir", "swir1", "swir2"]


def raster(path, names):
    image = rioxarray.open_rasterio(path, masked=True).drop_attrs(deep=False).astype(float)
    data = image.assign_coords(band=names).to_dataset("band")
    return data.rename(y="lat", x="lon") if image.rio.crs.is_geographic else data


def fields(grids):
    """Each field's name, data, variable, covariates and cell side."""
    temperature, covariates, _ = cloud_top(grids)
    yield "cloud-top temperature", covariates.assign(ttop=temperature), "ttop", ["orog", "land"], 18
    yield "outgoing radiation", xr.load_dataset(grids / "gfs_forecast.nc"), "olr", ["orog", "clt", "cl_high", "pwat"], 6
    california = raster(grids / "prism_california.tif", ["tmin", "dew_point", "rain", "elevation"])
    yield "dew point", california, "dew_point", ["elevation"], 12
    yield "night temperature", california, "tmin", ["elevation"], 12
    yield "rain", california, "rain", ["elevation"], 9
    for month in ("july", "nov"):
        layers = {f"{month}_bt_kelvin": ["bt"], f"{month}_optical_dn": BANDS, "dem": ["elevation"]}
        scene = xr.merge(
            [raster(grids / f"landsat_{name}.tif", each) for name, each in layers.items()], compat="override"
        )
        yield f"Landsat, {month}", scene.coarsen(y=2, x=2).mean(), "bt", [*BANDS, "elevation"], 10
    layers = [raster(grids / f"prism_us_{name}.tif", [name]) for name in ("dew_point", "elevation")]
    yield "dew point, US", xr.merge(layers, join="override", compat="override"), "dew_point", ["elevation"], 9


def cubic(coarse, side):
    nearest = distance_transform_edt(coarse.isnull(), return_distances=False, return_indices=True)
    return zoom(coarse.to_numpy()[tuple(nearest)], side, mode="nearest", grid_mode=True)


def score_field(data, name, covariates, side):
    data = data[[name, *covariates]][{dim: slice(size // side * side) for dim, size in data[name].sizes.items()}]
    data = data.where(data.to_dataarray().notnull().all("variable"))
    truth, coarse, start = data[name], cell_means(data[name], side), time.perf_counter()
    result = mp.downscale(coarse, data[covariates], bounds=(0, None) if name == "rain" else None)
    return {
        "pixels": int(truth.count()),
        "seconds": time.perf_counter() - start,
        "rmse": rmse(result[name], truth),
        "cubic": rmse(cubic(coarse, side), truth),
        "coverage": coverage(result[name], result[f"{name}_std"], truth),
    }


def leukaemia(path):
    counties, tracts = (gpd.read_file(path, layer=layer) for layer in ("counties", "tracts"))
    options = {"value": "TRACTCAS", "kind": "count", "weights": "POP8", "covariates": ["PCTAGE65P"]}
    result, truth = mp.downscale(counties, tracts, **options, quantiles=[0.05, 0.95]), tracts.TRACTCAS
    sums = tracts.groupby("county_fips")[["TRACTCAS", "POP8"]].transform("sum")
    low, high = np.transpose(result.TRACTCAS_quantiles.tolist())
    print(
        f"Leukaemia by tract: RMSE {rmse(result.TRACTCAS, truth):.3f}, "
        f"{rmse(sums.TRACTCAS * tracts.POP8 / sums.POP8, truth):.3f} by population alone; "
        f"coverage {((low <= truth) & (truth <= high)).mean():.3f} by quantiles, "
        f"{coverage(result.TRACTCAS, result.TRACTCAS_std, truth):.3f} by standard deviations"
    )


def houses(path):
    homes = pd.read_csv(path)
    truth, x = homes.median_house_value, homes[["longitude", "latitude", "median_income", "housing_median_age"]]
    means = truth.groupby(homes.county).mean()
    print(f"House values by block group: RMSE {rmse(homes.county.map(means), truth):,.0f} by county mean alone")
    for name, columns in (("with position", x), ("without position", x.iloc[:, 2:])):
        mean, std = mp.Downscaler().fit(columns, homes.county, means).predict(columns, return_std=True)
        print(f"  {name}: RMSE {rmse(mean, truth):,.0f}, coverage {coverage(mean, std, truth):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds grids/ and regions/, as docs/performance.md lists them")
    folder = parser.parse_args().folder
    print(pd.DataFrame({name: score_field(*rest) for name, *rest in fields(folder / "grids")}).T.round(3).to_string())
    leukaemia(folder / "regions" / "new_york_leukemia.gpkg")
    houses(folder / "regions" / "california_block_groups.csv.gz")
