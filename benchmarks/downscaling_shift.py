"""Mediated downscaling when the values cover all of the mediator's range, or only its lower half."""

import argparse
import warnings

import numpy as np
import pandas as pd
import xarray as xr
from _fields import cell_means, coverage, fractal, rmse, unmatched

import meanprocess as mp

CURVES = (lambda x: np.sin(1.5 * x), lambda x: x, np.tanh, lambda x: np.abs(x + 0.5), lambda x: np.exp(x / 2))


def table(rng, curve, shifted):
    level, bags = pd.Series(rng.uniform(-2, 2, 120)), np.repeat(np.arange(120), 25)
    x = level[bags].to_numpy() + 0.4 * rng.normal(size=bags.size)
    truth, kept = curve(x), bags < 60
    z = (pd.Series(truth).groupby(bags).mean() + 0.05 * rng.normal(size=120))[60:]
    model = mp.Downscaler(noise="learn").fit(x[kept], bags[kept], z[level[60:] < (0 if shifted else 2)], mediator=level)
    return *model.predict(x[kept], return_std=True), truth[kept]


def grid(rng, curve, shifted):
    axis = np.arange(72.0)
    height = xr.DataArray(fractal((72, 72), rng), {"y": axis, "x": axis}, name="height")
    truth = (curve(height) + 0.2 * fractal((72, 72), rng, 4)).rename("tas")
    mediator, valued = cell_means(height, 6), rng.random((12, 12)) < 0.5
    coarse, fine = unmatched(truth, height, 6, valued)
    result = mp.downscale(coarse.where(mediator < mediator.median()) if shifted else coarse, fine, mediator=mediator)
    return result.tas, result.tas_std, truth


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    rows = []
    for seed in range(parser.parse_args().seeds):
        for job in (table, grid):
            for shifted in (False, True):
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", mp.MeanprocessWarning)
                    mean, std, truth = job(np.random.default_rng(seed), CURVES[seed % len(CURVES)], shifted)
                warned = any("mediator values unlike" in str(each.message) for each in caught)
                case = {"data": job.__name__, "range": "half" if shifted else "whole"}
                rows.append(
                    case | {"rmse": rmse(mean, truth), "coverage": coverage(mean, std, truth), "warned": warned}
                )
    print(pd.DataFrame(rows).groupby(["data", "range"], sort=False).mean().round(3).to_string())
