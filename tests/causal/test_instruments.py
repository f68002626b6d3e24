import re

import numpy as np
import pandas as pd
import pytest

from meanprocess import CausalFusion, InputError, MeanprocessWarning


def fitted(*studies, **options):
    return CausalFusion(**{"treatment": "t", "outcome": "y", "instrument": "z", "n_jobs": 1} | options).fit(*studies)


def offers(rows=1500, pull=2.0):
    """The older are offered a course more often, and the keen take it. Its effect is 1."""
    rng = np.random.default_rng(0)
    age, keen = rng.normal(size=(2, rows))
    z = 1 * (rng.normal(0.3 * age) > 0)
    t = 1 * (rng.normal(keen + pull * z) > 1)
    return pd.DataFrame({"age": age, "z": z, "t": t, "y": rng.normal(t + keen + age)})


def two_stages(table, covariates=()):
    """The slope of two-stage least squares, and each row's influence on it."""
    design, basis = (np.column_stack([table[[name, *covariates]], np.ones(len(table))]) for name in "tz")
    solver = np.linalg.solve(basis.T @ design, basis.T)
    return solver[0] @ table["y"], solver[0] * (table["y"] - design @ solver @ table["y"])


def test_take_up_gives_two_stage_least_squares_and_says_whose_effect_it_is():
    table = offers()
    model, (slope, influence) = fitted(table, adjust="age"), two_stages(table, ["age"])
    effect, summary = model.contrast(1, 0), model.summary()
    assert effect.mean == pytest.approx(slope, abs=0.2 * effect.std)
    assert effect.std == pytest.approx(np.linalg.norm(influence), rel=0.1)
    # Φ(1 / √2) − Φ(−1 / √2) of all would take the course only if offered it.
    assert int(re.search(r"compliers \(LATE\).*: (\d+)% of the study", summary)[1]) == pytest.approx(52, abs=4)
    naive = float(re.search(r"Unadjusted comparison.*: (\S+)", summary)[1])
    assert naive == pytest.approx(table.groupby("t")["y"].mean().diff()[1], abs=1e-3)
    assert "acts on y only through t" in " ".join(summary.split())


def test_the_strength_is_the_first_stages_f_statistic():
    table = offers()
    arms = table.groupby("z")["t"]
    expected = arms.mean().diff()[1] ** 2 / (arms.var() / arms.size()).sum()
    assert float(re.search(r"F = ([\d.]+)", fitted(table).summary())[1]) == pytest.approx(expected, rel=0.01)


def test_groups_give_the_cluster_robust_error():
    table = offers().sort_values("z").assign(village=np.arange(1500) // 25)
    table["y"] += np.random.default_rng(1).normal(size=60)[table["village"]]
    expected = np.linalg.norm(np.bincount(table["village"], two_stages(table)[1]))
    assert fitted(table, groups="village").contrast(1, 0).std == pytest.approx(expected, rel=0.1)
    assert expected > 2 * fitted(table).contrast(1, 0).std


def test_a_weak_instrument_warns_and_widens():
    with pytest.warns(MeanprocessWarning, match="Weak instrument: z hardly moves t"):
        weak = fitted(offers(pull=0.05), adjust="age")
    assert weak.contrast(1, 0).std > 8 * fitted(offers(), adjust="age").contrast(1, 0).std
    assert "WEAK INSTRUMENT" in weak.summary()


@pytest.fixture(scope="module")
def doses():
    z, hidden, a, b = np.random.default_rng(0).normal(size=(4, 1000))
    t = 1.5 * z + hidden + 0.3 * a
    return pd.DataFrame({"z": z, "t": t, "y": t**2 / 2 + 2 * hidden + 0.3 * b})


def test_a_curve_is_found_where_regression_is_confounded(doses):
    asked = np.linspace(-2, 2, 5)
    mean, std = fitted(doses).predict(asked, return_std=True)
    assert np.all(np.abs(mean - asked**2 / 2) < 2.5 * std) and std.max() < 0.4
    assert fitted(doses[:200], instrument=None).contrast(2, -2).mean > 1.5


def test_units_and_order_change_nothing(doses):
    expected = fitted(doses).contrast(2, 0)
    found = fitted(doses[::-1] * [-3, 1000, 0.01] + 5).contrast(2005, 5)
    assert (100 * found.mean, 100 * found.std) == pytest.approx((expected.mean, expected.std), rel=1e-3)


def test_a_graph_finds_the_instrument_and_its_covariate():
    table, graph = offers(400), "age -> {z y}; z -> t -> y; t <-> y"
    model = fitted(table, instrument=None, graph=graph)
    assert model.graphs_["strategy"].tolist() == ["instrumented by z, adjusted for age"]
    assert model.contrast(1, 0) == fitted(table, adjust="age").contrast(1, 0)
    with pytest.raises(InputError, match=r"not identified.*or an instrument"):
        fitted(table, instrument=None, graph=graph + "; z -> y")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda table: fitted(table).contrast(1, 0, among="treated"), "only on those whom it moves"),
        (lambda table: fitted(table).effects(1, 0), "only on those whom it moves"),
        (lambda table: fitted(table, adjust="z"), "both an instrument and an adjustment"),
        (lambda table: fitted(table, table, mediator="age"), "one study"),
        (lambda table: fitted(table, table), "one study alone"),
        (lambda table: fitted(table.assign(z=1)), "'z' of the study is constant"),
        (lambda table: fitted(table.assign(age=table["z"]), adjust="age"), "'z' follows from 'age'"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(offers(200))
