"""Averages that stay right where a regression alone is wrong, and intervals that cover in repeated samples."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import chi2

from meanprocess import CausalFusion


def fitted(*studies, **options):
    return CausalFusion(**{"treatment": "t", "outcome": "y", "n_jobs": 1} | options).fit(*studies)


@pytest.fixture(scope="module")
def rules():
    """Cut-offs set both the chance of treatment and the baseline. The effect is 1."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(4000, 4)), columns=list("abcd"))
    rule = 1 * (table.a > 0.2) + ((table.b > -0.3) & (table.c < 0.4))
    t = 1 * (rng.random(4000) < 0.12 + 0.38 * rule)
    return table.assign(t=t, y=rng.normal(t + 5 * rule + 3), dose=rng.normal(2 * rule))


def test_thresholds_bias_no_average_and_all_come_from_one_posterior(rules):
    model, some = fitted(rules, adjust=list("abcd")), rules[rules.a + rules.d > 0]
    for among in (None, "treated", "overlap", some):
        effect = model.contrast(1, 0, among=among)
        assert abs(effect.mean - 1) < 2.5 * effect.std < 0.25
    untreated = (rules.y - rules.t).mean()
    assert model.contrast(1, 0, scale="ratio").mean == pytest.approx(1 + 1 / untreated, abs=0.02)
    assert model.effects(1, 0)["mean"].mean() == pytest.approx(model.contrast(1, 0).mean)
    assert model.effects(1, 0, some)["mean"].mean() == pytest.approx(model.contrast(1, 0, among=some).mean)


def test_thresholds_do_not_bias_a_dose(rules):
    effect = fitted(rules, treatment="dose", adjust=list("abcd")).contrast(3, 1)
    assert abs(effect.mean) < 2.5 * effect.std < 0.3


def test_thresholds_do_not_bias_an_effect_through_a_mediator(rules):
    level = np.linspace(-2, 19, 100)
    second = {"m": level, "y": np.random.default_rng(0).normal(2 * level, 0.3)}
    effect = fitted(rules.rename(columns={"y": "m"}), second, mediator="m", adjust=list("abcd")).contrast(1, 0)
    assert abs(effect.mean - 2) < 2.5 * effect.std < 0.5


@pytest.mark.filterwarnings("ignore:Mediator shift")
def test_many_weak_mediators_keep_their_whole_effect():
    found, linear = [], []
    for rng in map(np.random.default_rng, range(3)):
        t, second = np.arange(300) % 2, rng.normal(size=(300, 16))
        first, y = rng.normal(0.4 * t[:, None], size=(300, 16)), rng.normal(0.06 * second.sum(axis=1))
        slopes = np.linalg.lstsq(second - second.mean(axis=0), y)[0]
        linear.append(slopes @ (first[t == 1].mean(axis=0) - first[t == 0].mean(axis=0)))
        model = fitted(pd.DataFrame(first).assign(t=t), pd.DataFrame(second).assign(y=y), mediator=range(16))
        found.append(model.contrast(1, 0).mean)
    assert np.mean(found) == pytest.approx(np.mean(linear), rel=0.1)


def test_a_heavy_tailed_outcome_has_the_error_of_least_squares():
    rng = np.random.default_rng(0)
    z, t = rng.normal(size=(800, 3)), rng.integers(2, size=800)
    y = t + z[:, 0] + np.exp(1.3 * rng.normal(size=800))
    design = np.column_stack([t, z, np.ones(800)])
    influence = np.linalg.pinv(design)[0] * (y - design @ np.linalg.lstsq(design, y)[0])
    effect = fitted(pd.DataFrame(z).assign(t=t, y=y), adjust=range(3)).contrast(1, 0)
    assert effect.std == pytest.approx(np.linalg.norm(influence), rel=0.2)


def small_trial(rng):
    z, t = rng.normal(size=(40, 6)), np.arange(40) % 2
    return fitted(pd.DataFrame(z).assign(t=t, y=rng.normal(t + z[:, 0] + np.abs(z[:, 1]))), adjust=range(6))


def overdispersed_counts(rng):
    z = rng.normal(size=100)
    t = 1 * (rng.random(100) < expit(z / 2))
    return fitted(
        {"z": z, "t": t, "y": rng.poisson((1 + t) * np.exp(z / 2 - 1 / 8) * rng.gamma(1, 1, 100))}, adjust="z"
    )


def weak_instrument(rng):
    z, hidden, a, b = rng.normal(size=(4, 200))
    t = 1 * (0.15 * z + hidden + a > 0)
    return fitted({"z": z, "t": t, "y": t + hidden + b}, instrument="z")


def standardised_errors(study):
    effects = [study(np.random.default_rng(seed)).contrast(1, 0) for seed in range(30)]
    return np.array([(each.mean - 1) / each.std for each in effects])


@pytest.mark.filterwarnings("ignore::meanprocess.MeanprocessWarning")
@pytest.mark.parametrize("study", [small_trial, overdispersed_counts])
def test_errors_in_repeated_samples_are_as_large_as_stated(study):
    errors = standardised_errors(study)
    assert np.mean(np.abs(errors) < 1.645) >= 0.8
    assert chi2.ppf(0.001, 30) < np.sum(errors**2) < chi2.ppf(0.98, 30)


@pytest.mark.filterwarnings("ignore:Weak instrument")
def test_a_weak_instrument_covers_in_repeated_samples():
    """The data say next to nothing, so the interval is mostly the prior's, and may be wider than the errors."""
    assert np.mean(np.abs(standardised_errors(weak_instrument)) < 1.645) >= 0.9
