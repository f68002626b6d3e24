"""CPU time and peak memory of a fit and a curve, on one thread, as both studies grow.

python benchmarks/causal_speed.py [ROWS ...]
"""

import resource
import sys
import time

from causal_worlds import WORLDS, quietly

CASES = ["confounded", "front door", "two paths"]


def seconds(world, rows):
    studies, start = world.studies(0, rows), time.process_time()
    world.model().fit(*studies).predict(world.doses, return_std=True)
    return time.process_time() - start


if __name__ == "__main__":
    print(f"{'rows':>10}" + "".join(f"{name:>13}" for name in CASES) + "  peak so far")
    with quietly():
        seconds(WORLDS[CASES[0]], 20)  # Imports are not the fit's time.
        for rows in list(map(int, sys.argv[1:])) or [100, 1000, 10_000, 100_000]:
            times = "".join(f"{seconds(WORLDS[name], rows):11.2f} s" for name in CASES)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            print(f"{rows:>10,}{times}{peak:10.0f} MB", flush=True)
