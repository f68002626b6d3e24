"""Studies as they come: events and counts, records beside a trial, several treatments, blanks and slips."""

import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone

from meanprocess import CausalFusion, InputError, InterventionSearch, MeanprocessWarning, optimize_intervention


def fitted(*studies, **options):
    return CausalFusion(**{"treatment": "t", "outcome": "y", "n_jobs": 1} | options).fit(*studies)


def near(effect, truth, widest):
    return abs(effect.mean - truth) < 3 * effect.std and effect.std < widest


def test_a_trials_risk_ratio_is_the_textbooks():
    events = np.concatenate([np.arange(1000) < 120, np.arange(1500) < 60])
    model = fitted({"t": np.repeat([1, 0], [1000, 1500]), "y": events})
    reach = 1.644854 * np.sqrt(1 / 120 - 1 / 1000 + 1 / 60 - 1 / 1500)
    assert model.contrast(1, 0, scale="ratio").interval(0.9) == pytest.approx(3 * np.exp([-reach, reach]), rel=0.03)
    assert model.contrast(1, 0).mean == pytest.approx(0.08, abs=0.002)
    assert "Bernoulli" in model.summary()


def test_an_arm_with_no_events_keeps_an_honest_interval():
    table = fitted({"t": np.repeat([1, 0], 100), "y": np.arange(200) < 10}).curve()
    assert 0 < table.loc[0, "lower"] < 0.01 < table.loc[0, "upper"] < 0.08


@pytest.mark.parametrize("mediated", [False, True])
def test_risks_stay_between_zero_and_one(mediated):
    rng = np.random.default_rng(0)
    t, level = rng.uniform(-3, 3, (2, 300))
    second = pd.DataFrame({"m": level, "y": rng.random(300) < expit(3 * level)})
    first = {"t": 0.9 * t, "m": rng.normal(0.9 * t, 0.1)}
    model = fitted(first, second, mediator="m") if mediated else fitted(second, treatment="m")
    table = model.curve(np.linspace(-2.5, 2.5, 11), level=0.9999)
    assert table["lower"].min() > 0 and table["upper"].max() < 1
    assert np.all(np.abs(table["mean"] - expit(3 * table.index.to_numpy())) < 4 * table["std"])
    assert table["std"].max() < 0.12


@pytest.mark.parametrize("rows", [500, 5000])
def test_confounded_counts_give_the_rate_ratio(rows):
    rng = np.random.default_rng(0)
    z = rng.normal(size=rows)
    t = 1 * (rng.random(rows) < expit(z))
    model = fitted({"z": z, "t": t, "y": rng.poisson(np.exp(z / 2) * 2**t * rng.gamma(2, 0.5, rows))}, adjust="z")
    assert near(model.contrast(1, 0, scale="ratio"), 2, 7 / rows**0.5)
    assert near(model.contrast(1, 0), np.exp(1 / 8), 5 / rows**0.5)
    assert model.effects(1, 0, {"z": [0.5]}, scale="ratio")["mean"].item() == pytest.approx(2, abs=0.5)


def test_the_likelihood_can_be_named():
    table = {"t": [0, 1] * 10, "y": np.arange(20) % 5}
    assert "Poisson" in fitted(table).summary()
    assert "Poisson" not in fitted(table, likelihood="gaussian").summary()
    with pytest.raises(InputError, match="only 0 and 1"):
        fitted(table, likelihood="bernoulli")


def trial_or_records(seed, rows, confounding=0.0):
    rng = np.random.default_rng(seed)
    a, b, hidden = rng.normal(size=(3, rows))
    t = 1 * (rng.random(rows) < expit(confounding * hidden))
    y = t + 2 * np.sin(3 * a) * np.cos(2 * b) + 0.4 * hidden + rng.normal(0, 0.1, rows)
    return pd.DataFrame({"a": a, "b": b, "t": t, "y": y})


def test_confounded_records_sharpen_a_trial_and_do_not_move_it():
    trial, records = trial_or_records(0, 80), trial_or_records(1, 800, confounding=4)
    alone, model = fitted(trial, adjust=["a", "b"]).contrast(1, 0), fitted(trial, records, adjust=["a", "b"])
    assert near(model.contrast(1, 0), 1, 0.75 * alone.std)
    share, gap = re.search(r"(\d+)% less variance.*disagree .*? by ([-.\d]+)", model.summary(), re.DOTALL).groups()
    assert int(share) == round(100 * (1 - (model.contrast(1, 0).std / alone.std) ** 2))
    assert float(gap) == pytest.approx(0.6, abs=0.3)
    wrong = fitted(trial, records.assign(y=records["y"] - 5 * records["t"] * (1 + records["a"])), adjust=["a", "b"])
    assert near(wrong.contrast(1, 0), 1, 1.1 * alone.std)


def test_records_of_controls_alone_sharpen_a_trial():
    records = trial_or_records(1, 1000).query("t == 0")
    model = fitted(trial_or_records(0, 80), records, adjust=["a", "b"])
    assert near(model.contrast(1, 0), 1, 0.15)
    assert "disagree" not in model.summary()


@pytest.fixture(scope="module")
def two_treatments():
    """Drug b is best at a dose of 7, and drug a at 3."""
    rng = np.random.default_rng(0)
    age, drug = rng.normal(size=300), rng.choice(["a", "b"], 300)
    dose = (5 + age + rng.normal(0, 2.5, 300)).clip(0, 10)
    y = (dose - np.where(drug == "a", 3, 7)) ** 2 / 10 - (drug == "b") + age + rng.normal(0, 0.2, 300)
    return pd.DataFrame({"age": age, "drug": drug, "dose": dose, "y": y})


def test_several_treatments_interact(two_treatments):
    model = fitted(two_treatments, treatment=["drug", "dose"], adjust="age")
    for drug, truth in {"a": 1.6, "b": -1.6}.items():
        assert near(model.contrast({"drug": drug, "dose": 7}, pd.Series({"dose": 3, "drug": drug})), truth, 0.12)
    doses = pd.DataFrame({"dose": [3, 7], "drug": ["a", "b"]})
    by_graph = fitted(two_treatments, treatment=["dose", "drug"], graph="age -> {dose y}; {drug dose} -> y")
    np.testing.assert_allclose(by_graph.predict(doses), model.predict(doses.to_dict("records")))
    assert model.curve().index.names == ["drug", "dose"]
    assert model.overlap().loc["drug"].index.tolist() == ["a", "b"]
    assert "(drug, dose) = (b, " in model.summary()
    assert [line.get_label() for line in model.plot().lines] == ["drug = a", "drug = b"]
    with pytest.raises(InputError, match="a value for each of 'drug', 'dose'"):
        model.contrast(7, 3)
    search = InterventionSearch(model, bounds={"dose": (1, 9)})
    assert search.best.dose == {"drug": "b", "dose": pytest.approx(7, abs=0.7)}
    assert InterventionSearch(model, bounds={"drug": ["a"], "dose": (4, 9)}).ask() == [{"drug": "a", "dose": 4}]


def test_a_search_over_two_amounts_finds_a_best_that_lies_off_its_grid():
    a, b, noise = np.random.default_rng(0).uniform(size=(3, 100))
    model = fitted({"a": a, "b": b, "y": (a - 0.4) ** 2 + (b - a) ** 2 + 0.05 * noise}, treatment=["a", "b"])

    def experiment(dose):
        return (dose["a"] - 0.5) ** 2 + (dose["b"] - dose["a"]) ** 2, 0.0

    search = optimize_intervention(model, experiment, bounds={"a": (0.1, 0.9), "b": (0.1, 0.9)}, budget=7)
    assert search.best.dose == pytest.approx({"a": 0.5, "b": 0.5}, abs=0.05)
    assert search.results.columns.tolist() == ["a", "b", "y", "std"]


def test_a_combination_that_was_never_given_warns():
    a, b = np.tile([[0, 1, 0], [0, 0, 1]], 20)
    model = fitted({"a": a, "b": b, "y": a + b + np.sin(np.arange(60))}, treatment=["a", "b"])
    with pytest.warns(MeanprocessWarning, match=r"no row near \(a, b\) = \(1, 1\)"):
        table = model.curve()
    assert table["std"].iloc[3] > 3 * table["std"].iloc[0]


def test_blank_confounders_are_modelled_without_bias():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1200, 3)), columns=list("abc")).assign(d=rng.choice(["u", "v"], 1200))
    risk = table["a"] + table["b"] + (table["d"] == "u")
    t = 1 * (rng.random(1200) < expit(risk - 0.5))
    gappy = table.mask(rng.random(table.shape) < 0.3).assign(t=t, y=rng.normal(t + risk))
    model = fitted(gappy, adjust=list("abcd"), missing="model")
    with pytest.warns(MeanprocessWarning, match="Dropped"):
        dropped = fitted(gappy, adjust=list("abcd"), missing="drop").contrast(1, 0)
    # Filling each blank with its column's mean gives about 1.6.
    assert near(model.contrast(1, 0), 1, 0.85 * dropped.std)
    assert np.isfinite(model.effects(1, 0).to_numpy()).all()
    assert "with blank covariates" in model.summary()
    again = fitted(gappy[::-1], adjust=list("dcba"), missing="model").contrast(1, 0)
    assert again.mean == pytest.approx(model.contrast(1, 0).mean)


@pytest.mark.parametrize(("study", "column", "slip"), [(0, "x", -999), (0, "y", 9999), (1, "y", 9999), (0, "z", 1e6)])
def test_one_wild_value_is_named_and_does_not_capture_the_effect(confounded, fuse, study, column, slip):
    studies = [each.reset_index(drop=True) for each in confounded(rows=100)]
    studies[study].loc[7, column] = slip
    with pytest.warns(MeanprocessWarning, match=f"'{column}' of the .* has {slip:.7g} in row 7"):
        model = fuse(*studies, adjust="z")
    assert near(model.contrast(1, 0), 2, 0.25)


@pytest.mark.parametrize("backend", ["pyarrow", "numpy_nullable"])
def test_arrow_and_nullable_columns_give_the_same_result(two_treatments, tmp_path, backend):
    table = two_treatments[:80].astype({"drug": "category"}).assign(old=lambda d: d.age > 0, y=lambda d: d.y > 0.5)
    table.to_parquet(tmp_path / "study.parquet")
    stored = pd.read_parquet(tmp_path / "study.parquet", dtype_backend=backend)
    expected, found = (
        fitted(each, treatment="drug", adjust=["old", "dose"]).effects("b", "a", each) for each in (table, stored)
    )
    np.testing.assert_allclose(found, expected)


def test_a_dose_just_past_the_last_is_quiet_and_one_between_two_arms_is_not():
    t = np.linspace(0.03, 0.97, 40)
    with warnings.catch_warnings(action="error"):
        fitted({"t": t, "y": t + np.sin(100 * t)}).predict([0, 1])
    with pytest.warns(MeanprocessWarning, match="only at 0 and 1"):
        _, std = fitted({"t": t.round(), "y": t + np.sin(100 * t)}).predict([0, 0.5], return_std=True)
    assert std[1] > std[0]


@pytest.mark.parametrize("mediated", [False, True])
def test_a_confounder_with_many_labels_gives_the_fixed_effects_estimate(mediated):
    rng = np.random.default_rng(0)
    site = rng.integers(50, size=150)
    level = rng.normal(size=50)[site]
    cause = rng.normal(2 * level, 0.7) if mediated else 1.0 * (rng.normal(1.5 * level) > 0)
    study = pd.DataFrame({"site": pd.Categorical(site), "x": cause, "y": rng.normal(cause + 3 * level)})
    within = study[["x", "y"]] - study.groupby(site)[["x", "y"]].transform("mean")
    expected = within["x"] @ within["y"] / (within["x"] @ within["x"])
    if mediated:
        t = rng.integers(2, size=150)
        first = study[["site"]].assign(t=t, x=rng.normal(2 * level + t - 0.5, 0.05))
        model = CausalFusion(treatment="t", mediator="x", outcome="y", adjust="site").fit(first, study)
    else:
        model = CausalFusion(treatment="x", outcome="y", adjust="site").fit(study)
    effect = model.contrast(1, 0)
    assert effect.mean == pytest.approx(expected, abs=0.12)
    assert abs(effect.mean - 1) < 2 * effect.std


def test_models_clone_and_pickle(confounded, fuse):
    studies = confounded(rows=40)
    model = fuse(*studies, adjust=["z"])
    effect = model.contrast(1, 0)
    assert clone(model).fit(*studies).contrast(1, 0) == effect
    assert pickle.loads(pickle.dumps(model)).contrast(1, 0) == effect
    assert clone(model).set_params(adjust=None).fit(*studies).contrast(1, 0) == fuse(*studies).contrast(1, 0)
    with pytest.raises(InputError, match="not been fitted"):
        clone(model).predict(0)
