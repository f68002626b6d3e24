"""Coarsen real fields, downscale them again, and compare with the truth and with cubic interpolation."""

import argparse
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from _fields import coverage, rmse
from _real import held_out
from scipy.ndimage import distance_transform_edt, zoom

import meanprocess as mp


def cubic(coarse, side):
    nearest = distance_transform_edt(coarse.isnull(), return_distances=False, return_indices=True)
    return zoom(coarse.to_numpy()[tuple(nearest)], side, mode="nearest", grid_mode=True)


def score_field(case):
    truth, coarse, start = case.truth, case.coarse, time.perf_counter()
    result = mp.downscale(coarse, case.covariates)
    return {
        "pixels": int(truth.count()),
        "seconds": time.perf_counter() - start,
        "rmse": rmse(result[truth.name], truth),
        "cubic": rmse(cubic(coarse, case.side), truth),
        "coverage": coverage(result[truth.name], result[f"{truth.name}_std"], truth),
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
    print(pd.DataFrame({name: score_field(case) for name, case in held_out(folder)}).T.round(3).to_string())
    leukaemia(folder / "regions" / "new_york_leukemia.gpkg")
    houses(folder / "regions" / "california_block_groups.csv.gz")
