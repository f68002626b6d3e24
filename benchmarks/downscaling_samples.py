"""Held-out samples of four classic surveys. Usage: downscaling_samples.py FOLDER, which has `points/`."""

import sys
import time
import warnings
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

import meanprocess as mp

LEVELS = np.linspace(0.05, 0.95, 19)
# The file, its CRS, the value, the covariates that are known everywhere, and those that only the samples have.
SURVEYS = [
    ("meuse", 28992, "zinc", [], []),
    ("meuse", 28992, "zinc", ["dist"], []),
    ("jura", None, "Cd", [], []),
    ("jura", None, "Cd", ["Ni", "Zn"], []),
    ("jura", None, "Co", [], []),
    ("walker", None, "V", [], []),
    ("walker", None, "U", [], ["V"]),
    ("sic2004", None, "dayx", [], []),
    ("sic2004", None, "joker", [], []),
]


def main(folder):
    warnings.simplefilter("ignore", mp.MeanprocessWarning)
    for name, crs, value, mapped, sampled in SURVEYS:
        table = pd.read_csv(folder / "points" / f"{name}.csv")
        table = gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(table.x, table.y), crs=crs)
        sites, misses, seconds = table[["geometry", *mapped]].drop_duplicates("geometry"), [], []
        for fold, hidden in table[table.fold >= 0].groupby("fold"):
            start, model = time.process_time(), mp.MapModel(value=value, covariates=mapped + sampled)
            model.fit(None, sites, stations=table[table.fold != fold])
            seconds.append(time.process_time() - start)
            found = model.at(hidden[["geometry"]], readings=True, quantiles=LEVELS)
            misses.append(hidden[[value]].to_numpy() - found.to_numpy()[:, 2:])
        miss = np.vstack(misses)
        # The CRPS is twice the mean pinball loss of the quantiles.
        crps, covered = 2 * np.mean(miss * (LEVELS - (miss < 0))), np.mean((miss[:, 0] >= 0) & (miss[:, -1] <= 0))
        print(f"{name} {value} {mapped + sampled}: CRPS {crps:.4g}, covers {covered:.2f}, fit {min(seconds):.1f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
