"""The regret of searches that start from the studies, beside one that knows nothing of them.

python benchmarks/causal_optimisation.py [--runs 15] [--plot optimisation.png]
"""

import argparse
import warnings
from functools import partial

import numpy as np
from causal_worlds import WORLDS
from matplotlib.figure import Figure
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import meanprocess as mp

BUDGET = 10
SEARCHES = ["auto", "bayesimp", "sampling", "plain"]
CASES = ["wave", "confounded", "front door", "two paths"]


def plain(experiment, doses, seed):
    """Expected improvement from two random doses."""
    tried = list(np.random.default_rng(seed).choice(doses, 2, replace=False))
    while len(tried) < BUDGET:
        results = experiment(tried)
        process = GaussianProcessRegressor(1.0 * Matern(1.0, (0.1, 10), nu=2.5), alpha=1e-8, normalize_y=True)
        mean, std = process.fit(np.c_[tried], results).predict(doses[:, None], return_std=True)
        z = (results.min() - mean) / std.clip(min=1e-9)
        tried.append(doses[np.where(np.isin(doses, tried), -1, std * (z * norm.cdf(z) + norm.pdf(z))).argmax()])
    return experiment(tried)


def results(world, search, experiment, doses, seed):
    if search == "plain":
        return plain(experiment, doses, seed)
    model = world.model(method=search).fit(*world.studies(seed))
    return mp.optimize_intervention(model, experiment, bounds=(doses[0], doses[-1]), budget=BUDGET).results["t"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--plot", default="optimisation.png")
    options, figure = parser.parse_args(), Figure(figsize=(16, 4), layout="constrained")
    print(f"Regret of the best result so far, summed over {BUDGET} experiments; mean of {options.runs} runs")
    print(f"{'':12}" + "".join(f"{search:>10}" for search in SEARCHES))
    for name, axes in zip(CASES, figure.subplots(1, len(CASES)), strict=True):
        world, line = WORLDS[name], f"{name:12}"
        doses = np.linspace(world.doses[0], world.doses[-1], 201)
        curve = np.array([world.effect(dose) for dose in doses])
        experiment = partial(np.interp, xp=doses, fp=curve)
        for search in SEARCHES:
            runs = [results(world, search, experiment, doses, seed) for seed in range(options.runs)]
            regret = np.minimum.accumulate(runs, axis=1).mean(axis=0) - curve.min()
            axes.plot(np.arange(1, BUDGET + 1), regret, "o-", label=search)
            line += f"{regret.sum():10.3f}"
        axes.set(title=name, xlabel="experiments", ylabel="regret")
        print(line, flush=True)
    axes.legend()
    figure.savefig(options.plot)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
