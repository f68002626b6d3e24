"""Whether the guards notice failed assumptions, and stay quiet otherwise.

python benchmarks/causal_assumptions.py [shift] [reweighting] [graphs] [mixture] [sensitivity] [surrogacy] [--runs 30]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from causal_worlds import WORLDS, coverage, quietly
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

import meanprocess as mp

LINKS = {
    "straight": lambda y: y,
    "saturating": lambda y: np.tanh(y - 1),
    "bending": lambda y: y**2 / 4,
    "wave": lambda y: np.sin(2 * y),
    "plateau at the cut": lambda y: np.minimum(y, 2),
}


def fuse(first, second, **options):
    return mp.CausalFusion(treatment="x", mediator="y", outcome="t", n_jobs=1, **options).fit(first, second)


def shift(runs):
    print("Mediator shift: coverage of 90% intervals / share of runs that warn")
    print(f"{'':20}{'whole range':>14}{'lower half':>14}")
    doses, errors = np.linspace(0.1, 3.9, 20), np.random.default_rng(0).normal(0, 0.3, 20_000)
    for name, link in LINKS.items():
        truth, line = link(doses[:, None] + errors).mean(axis=1), f"{name:20}"
        for highest in (4.5, 2.0):
            scores = []
            for rng in map(np.random.default_rng, range(runs)):
                x, y = rng.uniform(0, 4, 100), rng.uniform(-0.5, highest, 100)
                model = fuse({"x": x, "y": rng.normal(x, 0.3)}, {"y": y, "t": rng.normal(link(y), 0.3)})
                with warnings.catch_warnings(record=True, action="always") as caught:
                    covered = coverage(*model.predict(doses, return_std=True), truth)
                scores.append((covered, any("Mediator shift" in str(each.message) for each in caught)))
            line += "{:>7.2f} / {:.2f}".format(*np.mean(scores, axis=0))
        print(line, flush=True)


def matched_weights(seen, asked):
    """Kernel mean matching: bounded weights that bring the mean embedding of `seen` to that of `asked`."""
    gram, target = RBF(0.5)(seen), RBF(0.5)(seen, asked).mean(axis=1) * len(seen)
    loss = lambda w: (w @ gram @ w / 2 - w @ target, gram @ w - target)  # noqa: E731
    weights = minimize(loss, np.ones(len(seen)), jac=True, bounds=[(0.05, 10)] * len(seen)).x
    return weights / weights.mean()


def reweighting(runs):
    print("Kernel mean matching: RMSE of the second study's regression where it is used, plain / reweighted")
    for name, link in LINKS.items():
        errors = []
        for rng in map(np.random.default_rng, range(runs)):
            seen, asked = rng.normal(1.3, 1, (100, 1)), rng.normal(2.7, 0.6, (100, 1))
            outcome = rng.normal(link(seen[:, 0]), 0.3)
            with warnings.catch_warnings(action="ignore"):
                plain = GaussianProcessRegressor(1.0 * Matern(nu=2.5) + WhiteKernel(0.1)).fit(seen, outcome)
                noise = plain.kernel_.k2.noise_level / matched_weights(seen, asked)
                weighted = GaussianProcessRegressor(plain.kernel_.k1, alpha=noise, optimizer=None).fit(seen, outcome)
            errors.append([np.mean((fit.predict(asked) - link(asked[:, 0])) ** 2) for fit in (plain, weighted)])
        print("{:20}{:7.3f} / {:.3f}".format(name, *np.sqrt(np.mean(errors, axis=0))), flush=True)


def graphs(runs):
    def rejected(seed, edge):
        a, *noise = np.random.default_rng(seed).normal(size=(4, 400))
        b = np.tanh(2 * a) + 0.7 * noise[0]
        c = b + 0.3 * b**2 + edge * np.cos(2 * a) + 0.7 * noise[1]
        data = pd.DataFrame({"a": a, "b": b, "c": c, "d": np.sin(c) + 0.5 * noise[2]})
        return mp.check_graph("a -> b -> c -> d", data, n_jobs=1)["rejected"].any()

    print("check_graph on a chain of four, 400 rows")
    false_alarms = np.mean([rejected(seed, 0) for seed in range(5 * runs)])
    print(f"  rejects the true graph       {false_alarms:.3f} of {5 * runs}")
    print(f"  finds a missing cosine edge  {np.mean([rejected(seed, 0.5) for seed in range(runs)]):.3f} of {runs}")


def mixture(runs):
    candidates, held = ["z -> {x y}; x -> y -> t", "x -> {z y}; z -> y -> t"], []
    for rng in map(np.random.default_rng, range(runs)):
        z, a, b = rng.normal(size=(3, 200))
        y = rng.uniform(-10, 10, 200)
        model = fuse({"z": z, "x": z + a, "y": 3 * z + a + b}, {"y": y, "t": rng.normal(y)}, graph=candidates)
        lower, upper = model.contrast(1, 0).interval(0.9)
        held.append(lower < 1 and upper > 2)
    print(f"Two equivalent graphs, with effects 1 and 2: the 90% interval holds both in {np.mean(held):.2f} of {runs}")


def sensitivity(runs):
    """Each failure is put in at the size that makes the whole of the apparent effect."""
    found = []
    for rng in map(np.random.default_rng, range(runs)):
        h, a, b, c, d = rng.normal(size=(5, 400))
        mediated = {"x": a, "y": 0.8 * a + b}, {"y": 2 * c, "t": 2 * c + d}
        spurious = {"x": 0.3**0.5 * h + 0.7**0.5 * a, "y": (0.3 / 0.7) ** 0.5 * h + 0.7**0.5 * b}, mediated[1]
        idle = mediated[0], {"y": 2 * (0.4**0.5 * h + 0.6**0.5 * c), "t": (0.4 / 0.6) ** 0.5 * h + 0.6**0.5 * d}
        results = [fuse(*studies).sensitivity(1, 0) for studies in (mediated, spurious, idle)]
        found.append([results[0].direct_effect, results[1].confounding, results[2].mediator_confounding])
    print("sensitivity on linear studies of 400 rows")
    put_in = {"direct effect": -0.8, "confounding, first study": 0.3, "confounding, second study": 0.4}
    for (name, size), values in zip(put_in.items(), np.transpose(found), strict=True):
        print(f"  {name:27} put in {size:5.2f}, found {values.mean():5.2f} (sd {values.std():.2f})")


def surrogacy(runs):
    world = WORLDS["confounded"]
    print("The test of full mediation, with the outcome in 100 rows: share of runs that warn")
    for direct in (0.0, 0.2):
        warned = []
        for seed in range(2 * runs):
            first, second = world.studies(seed)
            noise = np.random.default_rng([seed, 1]).normal(0, world.noise, len(first))
            with warnings.catch_warnings(record=True, action="always") as caught:
                world.model().fit(first.assign(t=world.link(first) + direct * first["x"] + noise), second)
            warned.append(bool(caught))
        print(f"  direct effect {direct}: {np.mean(warned):.2f} of {2 * runs}")


if __name__ == "__main__":
    sections = {each.__name__: each for each in (shift, reweighting, graphs, mixture, sensitivity, surrogacy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--runs", type=int, default=30)
    options = parser.parse_args()
    with quietly():
        for section in options.sections or sections:
            sections[section](options.runs)
