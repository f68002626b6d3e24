"""Mediated downscaling of three real fields, as in Chau, Bouabid and Sejdinovic (2021), by every method.

Half of the cells keep only their value and the others only their covariates. A mediator, known in all, links them.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from _fields import cell_means, cloud_top, coverage, rmse, unmatched
from _real import held_out

import meanprocess as mp


def cases(folder):
    fields = dict(held_out(folder))
    yield "cloud-top temperature", fields["cloud-top temperature"], cloud_top(folder / "grids")[2]
    yield "outgoing radiation", fields["outgoing radiation"], xr.load_dataset(folder / "grids" / "gfs_forecast.nc").rsut
    yield "dew point", fields["dew point"], fields["dew point"].covariates.elevation.rename("altitude")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds grids/, as docs/performance.md lists it")
    parser.add_argument("--seeds", type=int, default=3)
    arguments, rows = parser.parse_args(), []
    warnings.simplefilter("ignore", mp.MeanprocessWarning)
    for name, (truth, covariates, side), mediator in cases(arguments.folder):
        link = cell_means(mediator.reindex_like(truth), side)
        for seed in range(arguments.seeds):
            observed = np.random.default_rng(seed).permutation(link.size).reshape(link.shape) < link.size / 2
            coarse, fine = unmatched(truth, covariates, side, observed)
            for method in ("auto", "deconditional", "variational", "vbagg", "kriging"):
                result = mp.downscale(coarse, fine, mediator=link, onto=covariates, method=method)
                mean, std = result[truth.name], result[f"{truth.name}_std"]
                scores = {"rmse": rmse(mean, truth), "coverage": coverage(mean, std, truth)}
                rows.append({"field": name, "method": method} | scores)
    print(pd.DataFrame(rows).groupby(["field", "method"], sort=False).mean().round(3).to_string())
