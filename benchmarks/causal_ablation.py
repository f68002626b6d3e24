"""Which method notices which study's lack of data.

The first study has no doses near −2, and the second no mediators that a dose near 2.5 gives.

python benchmarks/causal_ablation.py [--plot ablation.png]
"""

import argparse

import numpy as np
import pandas as pd
from causal_worlds import quietly
from matplotlib.figure import Figure

import meanprocess as mp

METHODS = ["sampling", "imp", "bayesime", "bayesimp", "auto"]
PLACES = {"both have data": 0.0, "first has none": -2.0, "second has none": 2.5}


def studies(rng):
    x, y = rng.uniform(-4.5, 4.5, (2, 200))
    x, y = x[np.abs(x + 2) > 1.3], y[np.abs(y - 2.5) > 1.3]
    first = pd.DataFrame({"x": x, "y": x + rng.normal(0, 0.2, x.size)})
    return first, pd.DataFrame({"y": y, "t": np.sin(2 * y) + rng.normal(0, 0.2, y.size)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="ablation.png")
    options, doses, pair = parser.parse_args(), np.linspace(-4, 4, 81), studies(np.random.default_rng(0))
    figure = Figure(figsize=(18, 4), layout="constrained")
    print(f"{'std where':12}" + "".join(f"{place:>18}" for place in PLACES))
    for method, axes in zip(METHODS, figure.subplots(1, len(METHODS), sharey=True), strict=True):
        model = mp.CausalFusion(treatment="x", mediator="y", outcome="t", method=method).fit(*pair)
        print(f"{method:12}" + "".join(f"{std:18.3f}" for std in model.curve(list(PLACES.values()))["std"]))
        curve = model.curve(doses)
        axes.fill_between(doses, curve["lower"], curve["upper"], alpha=0.3, label="90% interval")
        axes.plot(doses, curve["mean"], label="estimate")
        axes.plot(doses, np.sin(2 * doses) * np.exp(-2 * 0.2**2), "k--", label="truth")
        axes.set(title=method, xlabel="dose", ylim=(-2.5, 2.5))
    axes.legend()
    figure.savefig(options.plot)


if __name__ == "__main__":
    with quietly():
        main()
