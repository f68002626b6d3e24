"""Records with gaps: hidden readings of two networks, and pixels under cloud. Usage: downscaling_records.py FOLDER."""

import sys
import warnings
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr
from _fields import coverage, rmse
from scipy.ndimage import gaussian_filter

import meanprocess as mp

LEVELS = np.linspace(0.05, 0.95, 19)
# The file, its CRS and covariates, and the column whose folds are hidden in turn.
NETWORKS = [
    ("pm10", 32632, ["altitude"], "fold_gap"),
    ("pm10", 32632, ["altitude"], "fold_site"),
    ("pm10", 32632, ["altitude"], "fold_sparse"),
    ("wind", 32629, [], "fold_gap"),
]


def network(path, crs, covariates, folds):
    table = pd.read_csv(path, parse_dates=["time"])
    table = gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(table.x, table.y), crs=crs)
    sites, misses = table[["geometry", *covariates]].drop_duplicates("geometry"), []
    for fold, hidden in table[table[folds] >= 0].groupby(folds):
        seen = table.loc[table[folds] != fold, ["geometry", "time", "value", *covariates]]
        model = mp.MapModel(value="value", covariates=covariates).fit(None, sites, stations=seen)
        found = model.at(hidden[["geometry", "time"]], readings=True, quantiles=LEVELS)
        misses.append(hidden[["value"]].to_numpy() - found.to_numpy()[:, 2:])
    miss = np.vstack(misses)
    # The CRPS is twice the mean pinball loss of the quantiles.
    return 2 * np.mean(miss * (LEVELS - (miss < 0))), np.mean((miss[:, 0] >= 0) & (miss[:, -1] <= 0))


def dineof(seen, hidden):
    """Fill gaps by a truncated SVD, again and again (Beckers and Rixen 2003). Gives the fill at each rank."""
    values = seen.to_numpy().reshape(len(seen), -1)
    gaps, mean = np.isnan(values), np.nanmean(values)
    filled = np.nan_to_num(values - mean)
    for rank in range(1, 16):
        for _ in range(40):
            left, sizes, right = np.linalg.svd(filled, full_matrices=False)
            filled[gaps] = (left[:, :rank] * sizes[:rank] @ right[:rank])[gaps]
        yield hidden.copy(data=(filled + mean).reshape(seen.shape))


def clouds(path):
    """DINEOF is given its best rank, which it could not know."""
    truth = xr.load_dataarray(path)[::3, :24, :32][-96:]
    cloud = gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), (0.7, 4, 4)) > 0
    seen, hidden = truth.where(~cloud), truth.where(cloud)
    result = mp.downscale(seen, truth[0].drop_vars("time"), covariates=[])
    mean, std = result[truth.name], result[f"{truth.name}_std"]
    return rmse(mean, hidden), coverage(mean, std, hidden), min(rmse(each, hidden) for each in dineof(seen, hidden))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    warnings.simplefilter("ignore", mp.MeanprocessWarning)
    for name, *design in NETWORKS:
        crps, covered = network(folder / "stations" / f"{name}.csv.gz", *design)
        print(f"{name}, {design[-1]}: CRPS {crps:.3f}, covers {covered:.2f}", flush=True)
    error, covered, peer = clouds(folder / "series" / "era5_t2m_uk_2019_03.nc")
    print(f"under cloud: RMSE {error:.3f}, covers {covered:.2f}; DINEOF {peer:.3f}")
