"""Whose effect is asked for, and whether the study has their like."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from meanprocess import CausalFusion, InputError, MeanprocessWarning


def fitted(*studies, **options):
    return CausalFusion(**{"treatment": "t", "outcome": "y", "n_jobs": 1} | options).fit(*studies)


def near(effect, truth, widest):
    return abs(effect.mean - truth) < 3 * effect.std and effect.std < widest


@pytest.fixture(scope="module")
def people():
    """The effect is 1 + z, and those with a high z are treated more."""
    rng = np.random.default_rng(0)
    z, idle = rng.normal(size=(2, 600))
    t = (rng.random(600) < expit(z - 0.5)).astype(int)
    y = t * (1 + z) + np.sin(z) + rng.normal(0, 0.3, 600)
    return pd.DataFrame({"z": z, "idle": idle, "t": t, "y": y}, index=np.arange(600)[::-1] + 1000)


@pytest.fixture(scope="module")
def model(people):
    return fitted(people, adjust=["z", "idle"])


@pytest.fixture(scope="module")
def separated():
    rng = np.random.default_rng(0)
    x, other = rng.uniform(-2, 2, (2, 400))
    table = pd.DataFrame({"x": x, "other": other, "t": 1 * (x > 0)})
    return fitted(table.assign(y=table["t"] * (1 + x**2) + x + rng.normal(0, 0.5, 400)), adjust=["x", "other"])


def test_each_population_has_its_own_effect(people, model):
    z, chance = people["z"], expit(people["z"] - 0.5)
    truths = {
        "treated": z[people["t"] == 1].mean(),
        "controls": z[people["t"] == 0].mean(),
        "overlap": np.average(z, weights=chance * (1 - chance)),
    }
    with warnings.catch_warnings(action="error"):
        for among, truth in truths.items():
            assert model.contrast(1, 0, among=among).mean == pytest.approx(1 + truth, abs=0.08)
        assert near(model.contrast(1, 0, among=people[z > 1]), 1 + z[z > 1].mean(), 0.1)


def test_rows_effects_follow_the_truth_and_agree_with_contrasts(people, model):
    each = model.effects(1, 0)
    assert each.index.equals(people.index)
    assert np.sqrt(np.mean((each["mean"] - 1 - people["z"]) ** 2)) < 0.2
    assert each["mean"].mean() == pytest.approx(model.contrast(1, 0).mean)
    one = model.contrast(1, 0, among=people[:1])
    assert (one.mean, one.std) == pytest.approx(tuple(each.iloc[0][["mean", "std"]]), rel=1e-4)
    for row in (people.iloc[0], dict(people.iloc[0])):
        assert model.effects(1, 0, row)["mean"].item() == pytest.approx(one.mean)


def test_the_studys_rows_add_their_sampling_error_and_a_table_does_not(people, model):
    extra = model.contrast(1, 0).std ** 2 - model.contrast(1, 0, among=people).std ** 2
    assert extra == pytest.approx(model.effects(1, 0)["mean"].var() / 600, rel=0.25)


@pytest.mark.parametrize("continuous", [False, True])
def test_populations_and_rows_work_through_a_mediator(continuous):
    rng = np.random.default_rng(0)
    z, level = rng.normal(size=300), rng.uniform(-7, 9, 150)
    t = rng.uniform(-0.2, 1.2, 300) if continuous else 1 * (rng.random(300) < expit(z))
    first = pd.DataFrame({"z": z, "t": t, "m": t * (1 + z) + z + rng.normal(0, 0.2, 300)})
    model = fitted(first, {"m": level, "y": rng.normal(2 * level, 0.3)}, mediator="m", adjust="z")
    rows = pd.DataFrame({"z": [-1.0, 1.0]})
    assert model.effects(1, 0, rows)["mean"].tolist() == pytest.approx([0, 4], abs=0.35)
    assert model.contrast(1, 0, among=rows[1:]).mean == pytest.approx(model.effects(1, 0, rows)["mean"][1], abs=1e-3)


def test_a_front_door_gives_the_effect_on_the_treated():
    rng = np.random.default_rng(0)
    hidden = rng.integers(2, size=800)
    t = 1 * (rng.random(800) < 0.1 + 0.8 * hidden)
    door = t + rng.normal(size=800)
    model = fitted({"t": t, "door": door, "y": door * (1 + 2 * hidden) + rng.normal(0, 0.3, 800)}, frontdoor="door")
    assert model.contrast(1, 0, among="treated").mean == pytest.approx(2.8, abs=0.45)
    assert model.contrast(1, 0, among="controls").mean == pytest.approx(1.2, abs=0.3)


@pytest.mark.parametrize("adjust", [None, "old"])
def test_survey_weights_give_the_populations_effect(adjust):
    rng = np.random.default_rng(0)
    old, t = rng.random(1000) < 0.8, rng.integers(2, size=1000)
    table = pd.DataFrame({"old": old, "t": t, "y": rng.normal(4 * t * old), "w": np.where(old, 10, 40)})
    effect = fitted(table, weights="w", adjust=adjust).contrast(1, 0)
    assert near(effect, 2, 0.2)
    if adjust is None:
        arms = [table[t == arm] for arm in (1, 0)]
        means = [np.average(arm["y"], weights=arm["w"]) for arm in arms]
        errors = [arm["w"] * (arm["y"] - mean) / arm["w"].sum() for arm, mean in zip(arms, means, strict=True)]
        assert (effect.mean, effect.std) == pytest.approx(
            (means[0] - means[1], np.linalg.norm(np.hstack(errors))), 0.05
        )


def test_separated_arms_warn_by_name(separated):
    with pytest.warns(MeanprocessWarning, match="Poor overlap: 'x' all but fixes t.*among="):
        lower, upper = separated.contrast(1, 0).interval(0.9)
        assert separated.curve()["unsupported"].between(0.4, 0.55).all()
        assert "POOR OVERLAP, by x" in separated.summary()
    assert lower < 7 / 3 < upper
    with pytest.warns(MeanprocessWarning, match="with among='overlap'"):
        separated.contrast(1, 0, among="treated")
    assert separated.overlap()["least_balanced"].tolist() == ["x", "x"]


def test_units_with_no_counterpart_are_covered_where_the_arms_bend_unseen():
    """Each arm is straight where seen, with a step of 1. But the effect grows on both sides, to average 1.4."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 400)
    model = fitted({"x": x, "t": 1 * (x > 0), "y": rng.normal(x + (x > 0), 0.05)}, adjust="x")
    with pytest.warns(MeanprocessWarning, match="Poor overlap.*a result of the treatment"):
        assert model.contrast(1, 0).interval(0.9)[1] > 1.4


def test_a_dose_that_a_confounder_nearly_fixes_warns():
    z, a, b = np.random.default_rng(0).normal(size=(3, 300))
    with pytest.warns(MeanprocessWarning, match="Poor overlap: 'z'"):
        fitted({"z": z, "t": z + 0.1 * a, "y": z + b}, adjust="z").contrast(1, 0)
    with warnings.catch_warnings(action="error"):
        loose = fitted({"z": z, "t": z + a, "y": z + b}, adjust="z")
        assert loose.curve()["unsupported"].max() < 0.05
    assert loose.overlap()["rows"].tolist() == [75] * 4


def test_a_rare_arm_that_was_randomised_has_overlap():
    z, noise = np.random.default_rng(0).normal(size=(2, 4000))
    t = np.arange(4000) < 40
    with warnings.catch_warnings(action="error"):
        model = fitted({"z": z, "t": t, "y": t + z + noise}, adjust="z")
        assert near(model.contrast(True, False), 1, 0.25)
    assert model.overlap().loc[True, "propensity_median"] == pytest.approx(0.01, rel=0.3)


def test_the_overlap_table_matches_the_true_propensities(people, model):
    table, chance = model.overlap(), expit(people["z"] - 0.5)
    weights = 1 / chance[people["t"] == 1]
    assert table["rows"].tolist() == people["t"].value_counts().sort_index().tolist()
    assert table.loc[1, "propensity_median"] == pytest.approx(chance.median(), abs=0.05)
    assert table.loc[1, "effective_rows"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum(), rel=0.25)
    assert (table["imbalance_weighted"] < table["imbalance"] / 2).all()


def test_the_figures_show_the_effects_and_the_propensities(people, model):
    line = model.plot_effects(1, 0, along="z").lines[1]
    np.testing.assert_allclose(line.get_ydata(), 1 + line.get_xdata(), atol=0.25)
    labelled = model.plot_effects(1, 0, people.assign(side=np.where(people["z"] > 0, "$up", "down")), along="side")
    assert np.diff(labelled.lines[1].get_ydata()) == pytest.approx(-1.6, abs=0.25)
    axes = model.plot_overlap()
    axes.figure.canvas.draw()
    assert f"t = 1 ({people['t'].sum()} rows)" in axes.get_legend_handles_labels()[1]


def test_covariates_beside_doses_or_beyond_the_study_are_pointed_out(people, model):
    with pytest.warns(MeanprocessWarning, match="'z', 'idle', which play no part.*effects"):
        model.predict(people[:3])
    with pytest.warns(MeanprocessWarning, match="'idle' lies far outside"):
        model.effects(1, 0, {"z": [0.0], "idle": [40.0]})


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda model, people: model.contrast(1, 0, among="treatd"), "'treated'"),
        (lambda model, people: model.contrast(0.5, 0, among="treated"), "the study has 0"),
        (lambda model, people: model.contrast(1, 0, among=people[["z"]]), "no column 'idle'"),
        (lambda model, people: model.contrast(1, 0, among=people[:0]), "0 rows"),
        (lambda model, people: model.effects(1, 0, people.assign(z=np.nan)), "missing='model'"),
        (lambda model, people: model.contrast(1, 0, scale="odds"), "'difference' or 'ratio'"),
        (lambda model, people: model.contrast(1, 0, among=people[people["z"] < -1], scale="ratio"), "above zero"),
        (lambda model, people: model.plot_effects(1, 0, along="y"), "depend on the treatment"),
        (lambda model, people: fitted(people).overlap(), "Nothing is adjusted"),
        (lambda model, people: fitted(people, weights="z"), "0 or more"),
    ],
)
def test_misuse_is_refused(people, model, misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(model, people)
