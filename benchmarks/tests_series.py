"""How often the tests reject, at the 5% level, and how often they warn, on time series.

python benchmarks/tests_series.py [--repeats 200] [--only WORD]
"""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy.signal import lfilter

import meanprocess as mp


def autoregression(rng, n, memory=0.9):
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], rng.normal(size=n + 500))[500:]


def volatile(rng, n):
    return np.exp(0.7 * autoregression(rng, n, 0.95)) * rng.normal(size=n)


def oscillating(rng, n):
    return lfilter([0.3], [1, -1.6, 0.8], rng.normal(size=n + 500))[500:]


SERIES = {
    "white noise, 200 rows": lambda rng: rng.normal(size=200),
    "memory 0.5, 100 rows": partial(autoregression, n=100, memory=0.5),
    "memory 0.9, 500 rows": partial(autoregression, n=500),
    "memory 0.98, 5,000 rows": partial(autoregression, n=5000, memory=0.98),
    "memory 0.95 under noise, 1,000 rows": lambda rng: 0.7 * (autoregression(rng, 1000, 0.95) + rng.normal(size=1000)),
    "volatile, 1,000 rows": partial(volatile, n=1000),
    "oscillating, 500 rows": partial(oscillating, n=500),
    "wet and dry spells, 700 rows": lambda rng: autoregression(rng, 700, 0.85).clip(min=0.5) * 2,
    "too short: memory 0.95, 150 rows": partial(autoregression, n=150, memory=0.95),
    "random walk, 500 rows": lambda rng: rng.normal(size=500).cumsum() / 10,
}


def two_sample(a, b, c, effect):
    return mp.two_sample_test, (a, b + effect)


def independence(a, b, c, effect):
    return mp.independence_test, (a, b + 0.6 * effect * a)


def lags(a, b, c, effect):
    return partial(mp.independence_test, lags=5), (a[3:], b[3:] + 0.6 * effect * a[:-3])


def conditional(a, b, c, effect):
    return mp.conditional_independence_test, (a + np.tanh(2 * c), b + np.tanh(2 * c) + 0.6 * effect * a, c)


def interaction(a, b, c, effect):
    return mp.interaction_test, (a, b + a / 2, c + effect * a * b)


def rates(case, draw, effect, seeds):
    """The shares of runs that reject, that warn, and that reject with no warning."""
    outcomes = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        test, samples = case(draw(rng), draw(rng), draw(rng), effect)
        options = {} if case is conditional else {"n_resamples": 199}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            rejected = test(*samples, serial=True, n_jobs=1, random_state=seed, **options).pvalue <= 0.05
        outcomes.append([rejected, bool(caught), rejected and not caught])
    return np.mean(outcomes, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200, help="samples under the null; a quarter as many for power")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.repeats)
    print("| Test | Series | False alarms | Warnings | False alarms with no warning | Power |\n" + "|---" * 6 + "|")
    for case in (two_sample, independence, lags, conditional, interaction):
        for name, draw in SERIES.items():
            if options.only in f"{case.__name__} {name}":
                figures = [*rates(case, draw, 0, seeds), rates(case, draw, 1, seeds[: max(1, len(seeds) // 4)])[0]]
                print(f"| {case.__name__} | {name} | {' | '.join(f'{each:.3f}' for each in figures)} |", flush=True)


if __name__ == "__main__":
    main()
