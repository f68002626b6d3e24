"""Single studies as researchers have them: each row's effect, and the mean effect under awkward data.

python benchmarks/causal_rows.py [rows] [means] [--runs 20] [--only NAME ...]
"""

import argparse

import numpy as np
import pandas as pd
from causal_worlds import coverage, quietly
from scipy.special import expit
from sklearn.ensemble import GradientBoostingRegressor

import meanprocess as mp

# The baseline and the effect, from the columns of ten correlated covariates.
SURFACES = {
    "constant": (lambda z: np.sin(2 * z[0]) + z[1] * z[2] + 0.5 * z[3], lambda z: 1 + 0 * z[0]),
    "straight": (lambda z: np.sin(2 * z[0]) + z[1] * z[2] + 0.5 * z[3], lambda z: 1 + z[0] - 0.5 * z[4]),
    "own modifier": (lambda z: 2 * np.abs(z[0]) + np.cos(2 * z[1]) + z[2], lambda z: 2 * expit(3 * z[5])),
    "steps": (lambda z: 2 * (z[0] > 0) + (z[1] > 0.5) * z[2], lambda z: (z[0] > 0.5) + 1.0 * (z[3] > 0)),
    "all linear": (lambda z: np.linspace(1, 0, 10) @ z, lambda z: 0.5 + 0.3 * z[0]),
    "growth": (lambda z: np.exp(0.4 * (z[0] + z[1] + z[2])), lambda z: 2 + z[0] - np.exp(0.4 * (z[0] + z[1] + z[2]))),
}


def covariates(rng, count, width=10):
    z = rng.normal(size=(width, count))
    return 0.9 * z + 0.44 * np.roll(z, 1, axis=0)


def frame(z, **columns):
    return pd.DataFrame(z.T).add_prefix("z").assign(**columns)


def fitted(*studies, **options):
    adjust = [name for name in studies[0] if name.startswith("z")]
    return mp.CausalFusion(**{"treatment": "t", "outcome": "y", "adjust": adjust, "n_jobs": 1} | options).fit(*studies)


def rows(runs, only):
    print("Each row's effect, from 600 rows: RMSE, that of a boosted T-learner, 90% coverage, and the mean effect's")
    for name, (baseline, effect) in SURFACES.items():
        scores = []
        for rng in map(np.random.default_rng, range(runs) if name in (only or [name]) else []):
            z = covariates(rng, 600)
            t, truth = 1 * (rng.random(600) < expit(0.7 * z[0] + 0.5 * z[1] - 0.3)), effect(z)
            y = rng.normal(baseline(z) + t * truth)
            model = fitted(frame(z, t=t, y=y))
            each, overall = model.effects(1, 0), model.contrast(1, 0, among=frame(z))
            arms = [GradientBoostingRegressor(random_state=0).fit(z.T[t == arm], y[t == arm]) for arm in (1, 0)]
            errors = [
                np.mean((guess - truth) ** 2) ** 0.5
                for guess in (each["mean"], arms[0].predict(z.T) - arms[1].predict(z.T))
            ]
            covered = coverage(each["mean"], each["std"], truth), coverage(overall.mean, overall.std, truth.mean())
            scores.append([*errors, *covered])
        if scores:
            print(f"{name:14}" + "{:8.3f}{:8.3f}{:8.2f}{:8.2f}".format(*np.mean(scores, axis=0)), flush=True)


EVERYONE = covariates(np.random.default_rng(0), 400_000, 4)


def _treated(rng, z, strength=1.0):
    return 1 * (rng.random(z.shape[1]) < expit(strength * (0.8 * z[0] + 0.5 * z[1])))


def _outcome(rng, z, t):
    return rng.normal(t * (1 + 0.5 * z[1]) + z[0] + np.sin(2 * z[1]) + 0.5 * z[2] ** 2)


def plain(rng):
    t = _treated(rng, z := covariates(rng, 600, 4))
    return fitted(frame(z, t=t, y=_outcome(rng, z, t))).contrast(1, 0), 1.0


def treated(rng):
    t = _treated(rng, z := covariates(rng, 600, 4), 2)
    truth = np.average(1 + 0.5 * EVERYONE[1], weights=_treated(rng, EVERYONE, 2))
    return fitted(frame(z, t=t, y=_outcome(rng, z, t))).contrast(1, 0, among="treated"), truth


def weighted(rng):
    """Those with a high z1 are five times as likely to be in the sample."""
    z = covariates(rng, 1000, 4)
    z = z[:, rng.random(1000) < np.where(z[1] > 0, 1, 0.2)]
    t = _treated(rng, z)
    return fitted(frame(z, t=t, y=_outcome(rng, z, t), w=np.where(z[1] > 0, 1, 5)), weights="w").contrast(1, 0), 1.0


def sites(rng):
    """The one confounder is a label with 60 values."""
    site = rng.integers(60, size=300)
    level = rng.normal(size=60)[site]
    t = 1 * (rng.random(300) < expit(1.5 * level))
    return fitted(pd.DataFrame({"z": pd.Categorical(site), "t": t, "y": rng.normal(t + 2 * level)})).contrast(1, 0), 1.0


def _gappy(rng, missing):
    t = _treated(rng, z := covariates(rng, 600))
    table = frame(np.where(rng.random(z.shape) < 0.1, np.nan, z), t=t, y=_outcome(rng, z, t))
    return fitted(table, missing=missing).contrast(1, 0), 1.0


def blanks_modelled(rng):
    return _gappy(rng, "model")


def blanks_dropped(rng):
    return _gappy(rng, "drop")


def risk_ratio(rng):
    def risk(t, z):
        return expit(-2.8 + 0.6 * t + 0.8 * z[0] + np.sin(2 * z[1]))

    t = _treated(rng, z := covariates(rng, 1000, 4))
    effect = fitted(frame(z, t=t, y=rng.random(1000) < risk(t, z))).contrast(1, 0, scale="ratio")
    return effect, risk(1, EVERYONE).mean() / risk(0, EVERYONE).mean()


def rate_ratio(rng):
    t = _treated(rng, z := covariates(rng, 600, 4))
    counts = rng.poisson(1.5**t * np.exp(0.5 * z[0] + 0.5 * np.sin(2 * z[1])) * rng.gamma(2, 0.5, 600))
    return fitted(frame(z, t=t, y=counts)).contrast(1, 0, scale="ratio"), 1.5


def _trial(rng, *, with_records):
    def study(count, selection):
        z, hidden = covariates(rng, count, 4), rng.normal(size=count)
        t = 1 * (rng.random(count) < expit(selection * (hidden + z[0])))
        return frame(z, t=t, y=rng.normal(t + np.sin(3 * z[0]) + z[1] * np.abs(z[2]) + 0.4 * hidden, 0.3))

    trial = study(100, 0)
    return fitted(trial, *[study(1500, 2)] * with_records).contrast(1, 0), 1.0


def trial_alone(rng):
    return _trial(rng, with_records=False)


def trial_and_records(rng):
    return _trial(rng, with_records=True)


def means(runs, only):
    print("The mean effect: bias, RMSE, mean sd, and coverage of the 90% interval")
    cases = (plain, treated, weighted, sites, blanks_modelled, blanks_dropped, risk_ratio, rate_ratio, trial_alone)
    for case in (*cases, trial_and_records):
        if case.__name__ in (only or [case.__name__]):
            found = [case(np.random.default_rng(seed)) for seed in range(runs)]
            errors, stds = np.transpose([(effect.mean - truth, effect.std) for effect, truth in found])
            covered = np.mean([effect.interval()[0] <= truth <= effect.interval()[1] for effect, truth in found])
            figures = errors.mean(), np.mean(errors**2) ** 0.5, stds.mean(), covered
            print(f"{case.__name__:18}" + "{:8.3f}{:8.3f}{:8.3f}{:8.2f}".format(*figures), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help="rows, means")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    with quietly():
        for section in options.sections or ("rows", "means"):
            {"rows": rows, "means": means}[section](options.runs, options.only)
