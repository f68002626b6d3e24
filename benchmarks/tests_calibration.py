"""How often each kernel test rejects a true and a false null hypothesis, at the 5% level.

python benchmarks/tests_calibration.py [--repeats 200] [--rows 200] [--only WORD]
"""

import argparse
import time
import warnings

import numpy as np

import meanprocess as mp


def shift(rng, n, effect):
    return rng.normal(size=(n // 4, 10)), rng.normal(size=(n, 10)) + effect * np.eye(10)[0]


def cauchy(rng, n, effect):
    return rng.standard_cauchy((n, 3)), rng.standard_cauchy((n, 3)) + 0.9 * effect * np.eye(3)[0]


def ripple(rng, n, effect):
    x, y = rng.normal(size=(2, n))
    return x, y + effect * np.sin(12 * y) / 12


def label_shares(rng, n, effect):
    shares = np.array([0.4, 0.3, 0.2, 0.1]) + effect * np.array([-0.15, 0, 0, 0.15])
    return rng.choice(list("abcd"), n, p=[0.4, 0.3, 0.2, 0.1]), rng.choice(list("abcd"), n, p=shares)


def one_wider(rng, n, effect):
    return [rng.laplace(size=(n // 5, 2)) * (1 + 1.2 * effect * (group == 0)) for group in range(5)]


def line(rng, n, effect):
    x = rng.normal(size=n)
    return x, 0.25 * effect * x + rng.normal(size=n)


def ring(rng, n, effect):
    angle, other = rng.uniform(0, 2 * np.pi, (2, n))
    return np.cos(angle) + rng.normal(0, 0.25, n), np.sin(angle if effect else other) + rng.normal(0, 0.25, n)


def lognormal(rng, n, effect):
    x, y = rng.normal(size=(2, n, 4))
    return np.exp(2 * x), np.exp(2 * (y + 0.45 * effect * x * np.eye(4)[0]))


def product(rng, n, effect):
    x, y, noise = rng.normal(size=(3, n))
    return x, y, 0.5 * effect * x * y + noise


def dependent_pair(rng, n, effect):
    x, y = rng.random((2, n)) < 0.5
    return x, y, np.where(rng.random(n) < 0.3 * effect, x ^ y, np.where(rng.random(n) < 0.6, x, rng.random(n) < 0.5))


def confounded(signal, columns=5, draw=None, noise=None, link=lambda own, z: 0.35 * own, shape=lambda v: v):
    """x and y share `signal(z)`. Under the alternative, y also holds `link` of x's own noise."""

    def simulate(rng, n, effect):
        z = draw(rng, (n, columns)) if draw else rng.normal(size=(n, columns))
        own, other = noise(rng, (2, n)) if noise else rng.normal(size=(2, n))
        return shape(signal(z) + own), shape(signal(z) + other + effect * link(own, z)), z

    return simulate


def shared_spread(rng, n, effect):
    z, (own, other) = rng.normal(size=(n, 3)), rng.normal(size=(2, n))
    spread = np.exp(0.5 * z[:, 0] + 0.3 * z[:, 1])
    return spread * own, spread * (other + 0.35 * effect * own), z


def schools(rng, n, effect):
    school, age, (own, other) = rng.integers(n // 8, size=n), rng.normal(size=n), rng.normal(size=(2, n))
    level = rng.normal(0, 2, n // 8)[school] + np.abs(age)
    return level + own, level + other + 0.35 * effect * own, {"school": [f"s{s}" for s in school], "age": age}


def label_outcomes(rng, n, effect):
    z, (own, other) = rng.normal(size=(n, 3)), rng.logistic(size=(2, n))
    risk = 1.5 * z[:, 0] + z[:, 1] ** 2 - 1
    return np.array(list("abc"))[np.digitize(risk + own, [-1, 1])], risk + other + 0.7 * effect * own > 0, z


def counts(rng, n, effect):
    z = rng.normal(size=(n, 3))
    x = rng.poisson(rate := np.exp(0.7 * z[:, 0] + 0.4 * z[:, 1]))
    return x, rng.poisson(rate + 0.5 * effect * x), z


def several_columns(rng, n, effect):
    z, (own, other) = rng.normal(size=(n, 3)), rng.normal(size=(2, n, 3))
    return np.abs(z) * 2 + own, z**2 + other + 0.5 * effect * own * np.eye(3)[0], z


def heavy(rng, shape):
    return rng.standard_t(2, shape)


def uniform(rng, shape):
    return rng.uniform(-2, 2, shape)


CASES = {
    mp.two_sample_test: {
        "shift in one of ten columns": shift,
        "Cauchy columns": cauchy,
        "fine ripple": ripple,
        "labels": label_shares,
    },
    mp.k_sample_test: {"one wider group of five": one_wider},
    mp.independence_test: {"weak line": line, "ring": ring, "log-normal columns": lognormal},
    mp.interaction_test: {"product": product, "Booleans with a dependent pair": dependent_pair},
    mp.conditional_independence_test: {
        "ten linear confounders": confounded(lambda z: z.sum(axis=1), 10),
        "five acting separately": confounded(
            lambda z: np.sum(np.sin(2 * z[:, :3]), axis=1) + np.sum(np.abs(z[:, 3:]), axis=1)
        ),
        "five along one direction": confounded(lambda z: 2 * np.cos(z @ [0.8, -0.6, 0.5, 0.3, 0.0])),
        "products of confounders": confounded(lambda z: z[:, 0] * z[:, 1] + np.tanh(2 * z[:, 2]) * z[:, 3]),
        "a wavy surface": confounded(lambda z: 3 * np.sin(2 * z[:, 0]) * np.cos(2 * z[:, 1]), 2, uniform),
        "one strong confounder": confounded(lambda z: 20 * np.sin(3 * z[:, 0]), 1, uniform),
        "heavy-tailed confounders": confounded(lambda z: z.sum(axis=1), 3, heavy),
        "heavy-tailed noise": confounded(lambda z: 2 * np.tanh(z.sum(axis=1)), 3, noise=heavy),
        "log-normal outcomes": confounded(lambda z: z[:, 0] + np.sin(2 * z[:, 1]), 3, shape=np.exp),
        "a U-shaped link": confounded(lambda z: z.sum(axis=1), 3, link=lambda own, z: 0.4 * own**2),
        "a link whose sign follows z": confounded(lambda z: z.sum(axis=1), 3, link=lambda own, z: 0.6 * own * z[:, 0]),
        "a shared spread": shared_spread,
        "schools of eight": schools,
        "labels as outcomes": label_outcomes,
        "counts": counts,
        "three columns each": several_columns,
    },
}


def rejection_rate(test, simulate, n_rows, effect, seeds):
    samples = ((seed, simulate(np.random.default_rng([seed, n_rows]), n_rows, effect)) for seed in seeds)
    return np.mean([test(*sample, random_state=seed, n_jobs=1).pvalue <= 0.05 for seed, sample in samples])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200, help="samples under the null; a quarter as many for power")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    options = parser.parse_args()
    warnings.simplefilter("ignore", mp.MeanprocessWarning)
    seeds = range(options.first_seed, options.first_seed + options.repeats)
    print("| Test | Case | False alarms | Power | CPU seconds a test |\n|---|---|---|---|---|")
    for test, cases in CASES.items():
        name = test.__name__.removesuffix("_test").removesuffix("_independence").replace("_", "-")
        for case, simulate in cases.items():
            if options.only in f"{name} {case}":
                start, fewer = time.process_time(), seeds[: max(1, len(seeds) // 4)]
                level = rejection_rate(test, simulate, options.rows, 0, seeds)
                power = rejection_rate(test, simulate, options.rows, 1, fewer)
                each = (time.process_time() - start) / (len(seeds) + len(fewer))
                print(f"| {name} | {case} | {level:.3f} | {power:.2f} | {each:.2f} |", flush=True)


if __name__ == "__main__":
    main()
