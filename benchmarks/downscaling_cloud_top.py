"""Mediated downscaling of cloud-top temperature, as in Chau, Bouabid and Sejdinovic (2021), by every method.

Half of the cells keep only their temperature and the others only their covariates. Cloud-top pressure links them.
"""

import argparse

import numpy as np
import pandas as pd
from _fields import cell_means, cloud_top, coverage, rmse, ssim, unmatched

import meanprocess as mp

SIDE = 18

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds cmip6_cloud_top.nc")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    truth, covariates, pressure = cloud_top(arguments.folder)
    mediator, rows = cell_means(pressure, SIDE), []
    for seed in range(arguments.seeds):
        observed = np.random.default_rng(seed).permutation(mediator.size).reshape(mediator.shape) < mediator.size / 2
        coarse, fine = unmatched(truth, covariates, SIDE, observed)
        for method in ("kriging", "vbagg", "deconditional", "auto"):
            result = mp.downscale(coarse, fine, mediator=mediator, onto=covariates, method=method)
            mean = result.ttop
            rows.append(
                {
                    "method": method,
                    "rmse": rmse(mean, truth),
                    "mae": float(abs(mean - truth).mean()),
                    "correlation": np.corrcoef(mean.values.ravel(), truth.values.ravel())[0, 1],
                    "ssim": ssim(mean, truth),
                    "coverage": coverage(mean, result.ttop_std, truth),
                }
            )
    print(pd.DataFrame(rows).groupby("method", sort=False).agg(["mean", "std"]).round(3).to_string())
