"""How often each method's intervals hold the true curve, and how sharp they are.

python benchmarks/causal_calibration.py [--runs 30] [--rows 100] [--methods auto ...] [--plot calibration.png]
"""

import argparse

import numpy as np
from causal_worlds import WORLDS, coverage, crps, quietly
from matplotlib.figure import Figure

LEVELS = np.linspace(0.1, 0.9, 9)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--methods", nargs="+", default=["auto", "bayesimp", "bayesime", "imp", "sampling"])
    parser.add_argument("--plot", default="calibration.png")
    options = parser.parse_args()
    print(f"CRPS / coverage of 90% intervals, over {options.runs} pairs of studies of {options.rows:,} rows")
    print(f"{'':12}" + "".join(f"{method:>15}" for method in options.methods))
    reached = {method: [] for method in options.methods}
    for name, world in WORLDS.items():
        line = f"{name:12}"
        for method in options.methods:
            models = (
                world.model(method=method).fit(*world.studies(seed, options.rows)) for seed in range(options.runs)
            )
            mean, std = np.swapaxes([model.predict(world.doses, return_std=True) for model in models], 0, 1)
            reached[method].append([coverage(mean, std, world.truth, level) for level in LEVELS])
            line += f"{crps(mean, std, world.truth):>8.3f} / {coverage(mean, std, world.truth):.2f}"
        print(line, flush=True)
    axes = Figure(figsize=(5, 5), layout="constrained").add_subplot(xlabel="nominal coverage", ylabel="true coverage")
    axes.plot([0, 1], [0, 1], "k:")
    for method, shares in reached.items():
        axes.plot(LEVELS, np.mean(shares, axis=0), "o-", label=method)
    axes.legend()
    axes.figure.savefig(options.plot)


if __name__ == "__main__":
    with quietly():
        main()
