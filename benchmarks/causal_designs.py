"""Whether effects stay honest as studies grow, and under each design, beside the usual estimator for it.

python benchmarks/causal_designs.py [growth] [averages] [designs] [instruments] [--runs 20] [--only NAME ...]

`growth` needs the packages doubleml and lightgbm.
"""

import argparse

import numpy as np
import pandas as pd
from causal_worlds import coverage, quietly
from scipy.special import expit

import meanprocess as mp


def _tariff(z):
    """Rules with cut-offs set both who is treated and the outcome."""
    poor, large = z[0] < -0.4, (z[1] > 0.3) & (z[2] > -0.5)
    return 0.2 + 0.35 * poor + 0.3 * large, 2.5 * large + 2 * poor + 0.6 * z[3]


def _ridge(z):
    ridge = np.sin(1.5 * z[0] + z[1] * z[2])
    return 0.5 + 0.4 * ridge, 0.6 * ridge + z[3] + 0.4 * z[4] ** 2


def _plain(z):
    return expit(0.7 * z[0] - 0.5 * z[1]), z[0] - 0.6 * z[1] + 0.4 * z[2]


# The propensity and the baseline, from five normal covariates. The effect is always 1 + z4 / 2.
CONFOUNDING = {"thresholds": _tariff, "a ridge": _ridge, "straight lines": _plain}
COVARIATES = [f"z{column}" for column in range(5)]


def confounded(rng, rows, world):
    z = rng.normal(size=(5, rows))
    chance, baseline = world(z)
    t = 1 * (rng.random(rows) < chance)
    return pd.DataFrame(z.T, columns=COVARIATES).assign(t=t, y=rng.normal(baseline + t * (1 + z[4] / 2)))


def fitted(*studies, **options):
    return mp.CausalFusion(**{"treatment": "t", "outcome": "y", "n_jobs": 1} | options).fit(*studies)


def estimate(effect):
    return effect.mean, effect.std


def scored(found, truth):
    """`found` has a mean and a standard deviation for each run."""
    mean, std = np.swapaxes(found, 0, 1)
    figures = np.mean(mean - truth), np.mean((mean - truth) ** 2) ** 0.5, np.mean(std), coverage(mean, std, truth)
    return "{:8.3f}{:7.3f}{:7.3f}{:6.2f}".format(*figures)


def chosen(cases, only):
    return [(name, case) for name, case in cases.items() if name in (only or [name])]


def double_machine_learning(table):
    """The interactive model, with five folds and untuned LightGBM."""
    from doubleml import DoubleMLData, DoubleMLIRM
    from lightgbm import LGBMClassifier, LGBMRegressor

    np.random.seed(0)  # noqa: NPY002  DoubleML draws its folds from the global generator.
    learners = (kind(n_jobs=1, verbose=-1) for kind in (LGBMRegressor, LGBMClassifier))
    model = DoubleMLIRM(DoubleMLData(table, "y", "t", COVARIATES), *learners).fit()
    return model.coef[0], model.se[0]


def growth(runs, only):
    print("The average effect: bias, RMSE, mean sd and coverage, by meanprocess and by DoubleML")
    for name, world in chosen(CONFOUNDING, only):
        for rows in (500, 10_000):
            tables = [confounded(np.random.default_rng(seed), rows, world) for seed in range(runs)]
            ours = [estimate(fitted(table, adjust=COVARIATES).contrast(1, 0)) for table in tables]
            theirs = [double_machine_learning(table) for table in tables]
            print(f"{name:16}{rows:7,}{scored(ours, 1)}  {scored(theirs, 1)}", flush=True)


def averages(runs, only):
    print("Other averages under thresholds, at 10,000 rows: bias, RMSE, mean sd and coverage")
    everyone = np.random.default_rng(0).normal(size=(5, 1_000_000))
    level, found = _tariff(everyone)[1].mean() + 3, {}
    for rng in map(np.random.default_rng, range(runs)):
        table = confounded(rng, 10_000, _tariff).eval("y = y + 3")
        model, some = fitted(table, adjust=COVARIATES), table.query("z0 + z4 > 0.5")
        chance, baseline = _tariff(table[COVARIATES].to_numpy().T)
        dosed = table.assign(t=(dose := rng.normal(4 * chance)), y=rng.normal(baseline + np.sin(dose)))
        second = pd.DataFrame({"m": (reach := rng.uniform(-2, 15, 1000)), "y": rng.normal(reach / 2)})
        fused = fitted(table.rename(columns={"y": "m"}), second, mediator="m", adjust=COVARIATES)
        for name, (effect, truth) in {
            "the treated": (model.contrast(1, 0, among="treated"), 1),
            "a table": (model.contrast(1, 0, among=some), 1 + some["z4"].mean() / 2),
            "a ratio": (model.contrast(1, 0, scale="ratio"), 1 + 1 / level),
            "a dose": (fitted(dosed, adjust=COVARIATES).contrast(2.5, 0.5), np.sin(2.5) - np.sin(0.5)),
            "through a mediator": (fused.contrast(1, 0), 0.5),
        }.items():
            found.setdefault(name, []).append((effect.mean - truth, effect.std))
    for name, errors in found.items():
        print(f"{name:24}{scored(errors, 0)}")


def least_squares(outcome, columns, instruments=None):
    """The coefficients, with the constant last, and their robust covariance. With instruments, in two stages."""
    design = np.column_stack([columns, np.ones(len(outcome))])
    basis = design if instruments is None else np.column_stack([instruments, np.ones(len(outcome))])
    solver = np.linalg.pinv(basis @ np.linalg.lstsq(basis, design)[0])
    influence = solver * (outcome - design @ solver @ outcome)
    return solver @ outcome, influence @ influence.T * len(design) / (len(design) - design.shape[1])


def first_slope(*arguments):
    slopes, covariance = least_squares(*arguments)
    return slopes[0], covariance[0, 0] ** 0.5


def small_trial(rng):
    """50 rows and six covariates, beside least squares."""
    z, t = rng.normal(size=(50, 6)), rng.permutation(50) % 2
    y = rng.normal(t * (1 + 0.4 * z[:, 1]) + np.abs(z[:, 0]) + 0.8 * z[:, 1])
    model = fitted(pd.DataFrame(z).assign(t=t, y=y), adjust=range(6))
    return model, first_slope(y, np.column_stack([t, z]))


def numbered_units(rng):
    """Four rows for each of 2,000 units that have a number, beside fixed effects."""
    unit = np.repeat(rng.permutation(2000), 4)
    level = rng.normal(size=2000)[unit]
    t = 1 * (rng.random(8000) < expit(1.5 * level))
    table = pd.DataFrame({"unit": unit, "t": t, "y": rng.normal(t + 2 * level)})
    within = table - table.groupby("unit").transform("mean")
    slope, std = first_slope(within["y"].to_numpy(), within["t"])
    return fitted(table, adjust="unit"), (slope, std * (4 / 3) ** 0.5)


def weak_mediators(rng):
    """Fifteen, beside a linear surrogate index."""
    t, shift = rng.integers(2, size=500), np.linspace(0.1, 0.5, 15)
    first, second = rng.normal(t[:, None] * shift), rng.normal(size=(500, 15))
    y = rng.normal(second.sum(axis=1) / shift.sum(), 2)
    slopes, covariance = least_squares(y, second)
    moved = first[t == 1].mean(axis=0) - first[t == 0].mean(axis=0)
    effect, std = first_slope(first @ slopes[:-1], t)
    model = fitted(pd.DataFrame(first).assign(t=t), pd.DataFrame(second).assign(y=y), mediator=range(15))
    return model, (effect, (std**2 + moved @ covariance[:-1, :-1] @ moved) ** 0.5)


def treatment_in_both(rng):
    """A hidden cause picks the second study's treated and shows in the mediator, beside the linear estimator."""

    def study(rows, selection):
        hidden = rng.normal(size=rows)
        t = 1 * (rng.random(rows) < expit(selection * hidden))
        return pd.DataFrame({"t": t, "m": hidden - 0.5 * t, "y": rng.normal(t + 1.5 * hidden)})

    trial, records = study(400, 0).drop(columns="y"), study(1000, 1.5)
    slopes, covariance = least_squares(records["y"].to_numpy(), records[["t", "m"]])
    moved, std = first_slope(trial["m"].to_numpy(), trial["t"])
    step = np.array([1, moved, 0])
    return fitted(trial, records, mediator="m"), (
        step @ slopes,
        np.hypot(slopes[1] * std, (step @ covariance @ step) ** 0.5),
    )


def _offer(rng, pull):
    z, hidden = rng.normal(size=(2, 1000))
    offered = 1 * (rng.random(1000) < expit(z))
    t = 1 * (hidden + 0.5 * z + pull * offered + rng.normal(size=1000) > 1)
    y = rng.normal(t + hidden + z)
    model = fitted({"z": z, "offered": offered, "t": t, "y": y}, instrument="offered", adjust="z")
    return model, first_slope(y, np.column_stack([t, z]), np.column_stack([offered, z]))


def take_up(rng):
    """An offer that depends on a covariate, beside two-stage least squares."""
    return _offer(rng, 2.0)


def weak_instrument(rng):
    return _offer(rng, 0.2)


def designs(runs, only):
    print("An effect of 1: bias, RMSE, mean sd and coverage, by meanprocess and by the usual linear estimator")
    cases = (small_trial, numbered_units, weak_mediators, treatment_in_both, take_up, weak_instrument)
    for name, case in chosen({each.__name__: each for each in cases}, only):
        models, theirs = zip(*(case(np.random.default_rng(seed)) for seed in range(runs)), strict=True)
        ours = [estimate(model.contrast(1, 0)) for model in models]
        print(f"{name:20}{scored(ours, 1)}  {scored(theirs, 1)}", flush=True)


CURVES = {
    "straight": lambda x: -0.8 * x,
    "saturating": lambda x: 2 * np.tanh(x),
    "parabola": lambda x: 0.3 * x**2,
    "hinge": lambda x: 1.5 * np.maximum(x - 0.5, 0),
    "tent": lambda x: -np.abs(x + 0.7),
    "bump": lambda x: 2 * np.exp(-(x**2)),
    "step": lambda x: 1.0 * (x > 0),
}


def instruments(runs, only):
    print("A dose's curve from 600 rows: bias, RMSE, mean sd and coverage; and by two-stage least squares on cubics")
    doses, powers = np.linspace(-2, 2, 21), np.arange(1, 4)
    for name, curve in chosen(CURVES, only):
        ours, theirs = [], []
        for rng in map(np.random.default_rng, range(runs)):
            z, hidden = rng.uniform(-2.5, 2.5, 600), rng.normal(size=600)
            x = rng.normal(z + 0.7 * hidden, 0.5)
            y = rng.normal(curve(x) - hidden, 0.5)
            ours.append(fitted({"z": z, "t": x, "y": y}, instrument="z").predict(doses, return_std=True))
            slopes, covariance = least_squares(y, x[:, None] ** powers, z[:, None] ** powers)
            asked = doses[:, None] ** np.append(powers, 0)
            theirs.append((asked @ slopes, np.sum(asked @ covariance * asked, axis=1) ** 0.5))
        print(f"{name:20}{scored(ours, curve(doses))}  {scored(theirs, curve(doses))}", flush=True)


if __name__ == "__main__":
    sections = {each.__name__: each for each in (growth, averages, designs, instruments)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    with quietly():
        for section in options.sections or sections:
            sections[section](options.runs, options.only)
