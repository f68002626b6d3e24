"""The CPU time and peak memory of each kernel test as the rows grow, on one core and five columns a variable.

python benchmarks/tests_speed.py [--rows 2000 50000 500000] [--only WORD]

With causal-learn installed, its conditional test is timed too, up to 2,000 rows.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import numpy as np
from threadpoolctl import threadpool_limits

import meanprocess as mp

PEER = "causal-learn KCI"


def measure(name, n_rows):
    """CPU seconds and peak megabytes. The conditional tests get one column each of x and y."""
    rng = np.random.default_rng(0)
    x, y, z = rng.normal(size=(3, n_rows, 5))
    confounded = (x[:, :1] + np.sin(z[:, :1] + z[:, 1:2]), y[:, :1] + np.sin(z[:, :1] + z[:, 1:2]), z)
    if name == PEER:
        from causallearn.utils.KCI.KCI import KCI_CInd

        test, samples, options = KCI_CInd().compute_pvalue, confounded, {}
    else:
        samples = {"conditional_independence_test": confounded, "interaction_test": (x, y, z)}.get(name, (x, y))
        test, options = getattr(mp, name), {"random_state": 0, "n_jobs": 1}
    with threadpool_limits(1):
        start = time.process_time()
        test(*samples, **options)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 50_000, 500_000])
    parser.add_argument("--only", default="", help="run the tests whose names hold this")
    options = parser.parse_args()
    names = ["two_sample_test", "independence_test", "interaction_test", "conditional_independence_test"]
    names.append("compare_columns")
    runs = [(name, n_rows) for name in names for n_rows in options.rows if options.only in name]
    runs += [(PEER, n_rows) for n_rows in options.rows if n_rows <= 2000 and find_spec("causallearn")]
    print("| Test | Rows | CPU seconds | Peak MB |\n|---|---|---|---|")
    for name, n_rows in runs:
        # A process of its own, so that the peak is this run's.
        with ProcessPoolExecutor(1) as pool:
            seconds, peak = pool.submit(measure, name, n_rows).result()
        print(f"| {name} | {n_rows:,} | {seconds:.1f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
