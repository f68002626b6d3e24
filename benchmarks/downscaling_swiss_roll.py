"""The swiss roll of Chau, Bouabid and Sejdinovic (2021): 5,000 points in 50 bags by height, by every method."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from _fields import coverage, rmse
from sklearn.datasets import make_swiss_roll

import meanprocess as mp


def run(method, matched, seed):
    x, truth = make_swiss_roll(5000, random_state=seed)
    x, truth, rng = (
        (x - x.mean(axis=0)) / x.std(axis=0),
        (truth - truth.mean()) / truth.std(),
        np.random.default_rng(seed),
    )
    bags = pd.cut(x[:, 2], 50, labels=False)
    z = pd.Series(truth).groupby(bags).mean() + rng.normal(0, 0.05, 50)
    model, start = mp.Downscaler(method=method, noise="learn"), time.perf_counter()
    if matched:
        model.fit(x, bags, z)
    else:
        valued = rng.permutation(50)[:25]
        kept = ~np.isin(bags, valued)
        model.fit(x[kept], bags[kept], z[valued], mediator=pd.Series(np.arange(50.0)))
    mean, std = model.predict(x, return_std=True)
    return {"rmse": rmse(mean, truth), "coverage": coverage(mean, std, truth), "seconds": time.perf_counter() - start}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore", mp.MeanprocessWarning)
    rows = [
        {"data": "matched" if matched else "unmatched", "method": method} | run(method, matched, seed)
        for matched in (True, False)
        for method in ("kriging", "vbagg", "variational", "deconditional", "auto")
        for seed in seeds
    ]
    print(pd.DataFrame(rows).groupby(["data", "method"], sort=False).agg(["mean", "std"]).round(3).to_string())
