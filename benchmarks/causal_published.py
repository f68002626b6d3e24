"""The published methods on awkward studies: their error as a share of the true curve's range, and their coverage.

python benchmarks/causal_published.py [--runs 3] [--rows 300] [--only NAME ...]
"""

import argparse

import numpy as np
import pandas as pd
from causal_worlds import coverage, quietly
from scipy.special import expit

import meanprocess as mp

METHODS = ["auto", "ime", "imp", "bayesime", "bayesimp", "sampling"]


def _set(natural, dose):
    return natural if dose is None else np.full(len(natural), dose)


def arms(rng, n, dose):
    x = _set(rng.choice(["a", "b", "c"], n), dose)
    y = rng.normal(0.5 * (x == "b") - 0.4 * (x == "c"))
    return {"x": x, "y": y, "t": y + 0.2 * y**2}


def heavy_tails(rng, n, dose):
    x = _set(rng.uniform(-1.5, 1.5, n), dose)
    y = np.exp(x + 0.8 * rng.normal(size=n))
    return {"x": x, "y": y, "t": np.log1p(y)}


def many_confounders(rng, n, dose):
    z = rng.normal(size=(10, n))
    x = _set(0.5 * z[:3].sum(axis=0) + rng.normal(size=n), dose)
    y = rng.normal(x + z[:4].sum(axis=0))
    return {"x": x, "y": y, "t": y + np.sin(y)} | {f"z{i}": each for i, each in enumerate(z)}


def many_mediators(rng, n, dose):
    x = _set(rng.normal(size=n), dose)
    y = rng.normal(np.outer(np.linspace(1, -0.3, 20), x))
    return {"x": x, "t": y[:4].sum(axis=0) / 2} | {f"y{i}": each for i, each in enumerate(y)}


def labelled_mediator(rng, n, dose):
    x = _set(rng.normal(size=n), dose)
    y = np.digitize(x + rng.normal(size=n), [-0.5, 1])
    return {"x": x, "y": np.array(["low", "mid", "high"])[y], "t": y**2 / 2}


def shared_confounder(rng, n, dose):
    z = rng.normal(size=n)
    x = _set(z + rng.normal(size=n), dose)
    y = rng.normal(x + z)
    return {"x": x, "z": z, "y": y, "t": y + 2 * z}


def straight_and_clean(rng, n, dose):
    x = _set(rng.normal(size=n), dose)
    y = rng.normal(1000 + x, 0.01)
    return {"x": x, "y": y, "t": 30 * y}


def saturating(rng, n, dose):
    z = rng.choice(list("abcdef"), n)
    x = _set(rng.normal(0.8 * (z < "c")), dose)
    y = rng.normal(3 * expit(3 * x) + 2 * (z < "c"))
    return {"x": x, "z_site": z, "y": y, "t": 2.0 * (y > 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    print(f"{'':20}" + "".join(f"{method:>13}" for method in METHODS))
    worlds = arms, heavy_tails, many_confounders, many_mediators, labelled_mediator, shared_confounder
    for world in (*worlds, straight_and_clean, saturating):
        if world.__name__ not in (options.only or [world.__name__]):
            continue
        doses = ["a", "b", "c"] if world is arms else np.linspace(-1.3, 1.3, 9)
        truth = np.array([world(np.random.default_rng(0), 100_000, dose)["t"].mean() for dose in doses])
        scores = {method: [] for method in METHODS}
        for rng in map(np.random.default_rng, range(1, options.runs + 1)):
            first, second = (pd.DataFrame(world(rng, options.rows, None)) for _ in range(2))
            mediators, adjust = ([name for name in first if name[0] == letter] for letter in "yz")
            second = second[[*mediators, *(["z"] if "z" in second else [])]].assign(t=rng.normal(second["t"], 0.5))
            for method in METHODS:
                model = mp.CausalFusion(treatment="x", mediator=mediators, outcome="t", adjust=adjust, method=method)
                curve = model.fit(first.drop(columns="t"), second).curve(doses)
                covered = coverage(curve["mean"], curve["std"], truth) if "std" in curve else np.nan
                scores[method].append((np.mean((curve["mean"] - truth) ** 2) ** 0.5 / np.ptp(truth), covered))
        cells = ("{:8.3f} {:4.2f}".format(*np.mean(scores[method], axis=0)) for method in METHODS)
        print(f"{world.__name__:20}" + "".join(cells), flush=True)


if __name__ == "__main__":
    with quietly():
        main()
