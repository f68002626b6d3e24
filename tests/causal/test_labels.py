"""Numbers that are only names, and labels that are too many for a column each."""

import numpy as np
import pandas as pd
import pytest

from meanprocess import CausalFusion, InputError


def fitted(*studies, **options):
    return CausalFusion(**{"treatment": "t", "outcome": "y", "n_jobs": 1} | options).fit(*studies)


def panel(n_units, visits=4):
    """A unit's level confounds the treatment, whose effect is 1. Its number says nothing of that level."""
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(n_units), visits)
    level = rng.normal(size=n_units)[unit]
    t = 1 * (rng.normal(level) > 0)
    return pd.DataFrame({"unit": unit, "t": t, "y": rng.normal(t + 2 * level, 0.5)})


def fixed_effects(table):
    within = table[["t", "y"]] - table.groupby("unit")[["t", "y"]].transform("mean")
    slope, spare = within.t @ within.y / (within.t @ within.t), len(table) - table["unit"].nunique() - 1
    return slope, np.linalg.norm(within.y - slope * within.t) / np.sqrt(spare * within.t @ within.t)


@pytest.mark.parametrize(("n_units", "labels"), [(60, None), (150, "unit"), (3000, None)])
def test_numbered_units_give_the_fixed_effects_estimate(n_units, labels):
    table = panel(n_units)
    model, (slope, error) = fitted(table, adjust="unit", labels=labels), fixed_effects(table)
    effect = model.contrast(1, 0)
    assert effect.mean == pytest.approx(slope, abs=0.5 * error)
    assert effect.std == pytest.approx(error, rel=0.2)
    assert f"Fixed effects: unit ({n_units:,} labels)" in model.summary()
    assert model.effects(1, 0)["mean"].mean() == pytest.approx(effect.mean)


@pytest.mark.parametrize("instrument", [None, "offer"])
def test_groups_that_hold_the_labels_give_the_cluster_robust_error(instrument):
    table = panel(600, visits=2).eval("offer = t")
    within = table[["t", "y"]] - table.groupby("unit")[["t", "y"]].transform("mean")
    sums = np.bincount(table["unit"], within.t * (within.y - fixed_effects(table)[0] * within.t))
    effect = fitted(table, adjust="unit", labels="unit", groups="unit", instrument=instrument).contrast(1, 0)
    assert effect.std == pytest.approx(np.linalg.norm(sums) / (within.t @ within.t), rel=0.1)


def test_two_sets_of_labels_give_two_way_fixed_effects():
    rng = np.random.default_rng(0)
    unit, day = rng.integers(120, size=(2, 900))
    level = rng.normal(size=120)[unit] + rng.normal(size=120)[day]
    table = pd.DataFrame(
        {"unit": unit, "day": day, "t": (t := 1 * (rng.normal(level) > 0)), "y": rng.normal(t + level)}
    )
    slope = np.linalg.lstsq(np.column_stack([t, np.eye(120)[unit], np.eye(120)[day]]), table["y"])[0][0]
    effect = fitted(table, adjust=["unit", "day"], labels=["unit", "day"]).contrast(1, 0)
    assert effect.mean == pytest.approx(slope, abs=0.3 * effect.std)


def test_the_names_and_order_of_labels_change_nothing():
    table = panel(120)
    renamed = table.assign(unit=[f"u{each * 7 % 120}" for each in table["unit"]]).sample(frac=1, random_state=0)
    expected, found = (fitted(each, adjust="unit", labels="unit").contrast(1, 0) for each in (table, renamed))
    assert (found.mean, found.std) == pytest.approx((expected.mean, expected.std), rel=1e-4)


def test_whole_numbers_with_a_smooth_effect_stay_amounts():
    rng = np.random.default_rng(0)
    age, t = rng.integers(20, 60, 300), rng.integers(2, size=300)
    assert "Fixed effects" not in fitted({"age": age, "t": t, "y": rng.normal(np.sin(age / 8))}, adjust="age").summary()


def test_labels_make_arms_of_a_numbered_treatment():
    t = np.arange(60) % 3
    model = fitted({"t": t, "y": (t == 1) + np.sin(np.arange(60)) / 10}, labels="t")
    assert model.curve()["mean"].to_dict() == pytest.approx({0: 0, 1: 1, 2: 0}, abs=0.05)


def test_labels_that_fix_the_treatment_or_name_no_column_are_refused():
    table = panel(150)
    with pytest.raises(InputError, match=r"not identified.*`groups`"):
        fitted(table.assign(t=table["unit"] % 2), adjust="unit", labels="unit")
    with pytest.raises(InputError, match="Did you mean 'unit'"):
        fitted(table, adjust="unit", labels="units")
