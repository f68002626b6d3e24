import warnings

import numpy as np
import pandas as pd
import pytest

from meanprocess import MeanprocessWarning


def bending(highest, seed=0):
    """The outcome rises with the mediator up to 2, and then levels off."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 4, 100), rng.uniform(-0.5, highest, 100)
    first = pd.DataFrame({"x": x, "y": x + rng.normal(0, 0.2, 100)})
    return first, pd.DataFrame({"y": y, "t": np.minimum(y, 2) + rng.normal(0, 0.2, 100)})


def test_missing_support_warns_widens_and_shows(fuse):
    model = fuse(*bending(2))
    with pytest.warns(MeanprocessWarning, match="Mediator shift: with x at 3.8"):
        table = model.curve([1, 3.8], level=0.99)
    assert table["unsupported"].tolist() == pytest.approx([0, 1], abs=0.15)
    assert table["std"][3.8] > 5 * table["std"][1]
    assert table["lower"][3.8] < 2
    with pytest.warns(MeanprocessWarning):
        assert "drives the answer" in model.summary(3.8, 1)


@pytest.mark.parametrize(("highest", "doses"), [(4.5, [0.2, 3.8]), (2, [0.2, 1.2])])
def test_support_where_it_is_asked_for_is_quiet(fuse, highest, doses):
    with warnings.catch_warnings(action="error"):
        assert fuse(*bending(highest)).curve(doses)["unsupported"].max() < 0.1


def world(seed=0, rows=3000, slope=1.0, direct=0.0, of_treatment=0.0, of_outcome=0.0):
    """Unit noise everywhere, and a hidden confounder of x and y, or of y and t, that explains the share given."""
    h, g, a, b, c = np.random.default_rng(seed).normal(size=(5, 2 * rows))
    x = of_treatment**0.5 * h + (1 - of_treatment) ** 0.5 * a
    # Given x, h has the variance 1 − share.
    y = slope * x + (of_treatment / (1 - of_treatment)) ** 0.5 * h + (1 - of_treatment) ** 0.5 * b
    t = y + direct * x + c
    if of_outcome:
        y = (1 - of_outcome) ** 0.5 * y / y.std() + of_outcome**0.5 * g
        t = (of_outcome / (1 - of_outcome)) ** 0.5 * g + (1 - of_outcome) ** 0.5 * c
    data = pd.DataFrame({"x": x, "y": y, "t": t})
    return data[:rows], data[rows:][["y", "t"]]


def test_sensitivity_recovers_the_direct_effect_that_cancels_the_mediated_one(fuse):
    first, _ = world(rows=1000)
    _, second = world(1, rows=1000)
    # With a direct effect of −1 the total is zero. Studies that lack either x or t look the same as without it.
    assert fuse(first.drop(columns="t"), second).sensitivity(1, 0).direct_effect == pytest.approx(-1, abs=0.12)


def test_sensitivity_recovers_the_confounding_behind_a_spurious_effect(fuse):
    first, second = world(2, slope=0, of_treatment=0.3)
    found = fuse(first.drop(columns="t"), second[:200]).sensitivity(1, -1)
    assert found.confounding == pytest.approx(0.3, abs=0.04)
    assert found.table["interval_to_zero"].abs().lt(found.table["estimate_to_zero"].abs()).all()
    line = found.plot().lines[0]
    assert np.interp(found.confounding, *line.get_data()) == pytest.approx(0, abs=1e-3)


def test_sensitivity_recovers_the_confounding_of_the_second_study(fuse):
    first, second = world(of_outcome=0.4)
    found = fuse(first.drop(columns="t")[:200], second).sensitivity(1, -1)
    assert found.mediator_confounding == pytest.approx(0.4, abs=0.05)


def test_a_recorded_confounder_is_the_yardstick(confounded, fuse):
    assert "strongest recorded confounder, z" in str(fuse(*confounded(rows=60), adjust="z").sensitivity(1, 0))


def test_rows_with_the_outcome_expose_a_direct_effect(fuse):
    first, second = world(1, rows=200, direct=-2)
    first = first.assign(t=first["t"].mask(first.index >= 80))
    with pytest.warns(MeanprocessWarning, match="80 rows .* contradict"):
        assert "CONTRADICT" in fuse(first, second).summary(1, 0)


def test_rows_with_the_outcome_pass_a_true_assumption(fuse):
    with warnings.catch_warnings(action="error"):
        assert "do not contradict" in fuse(*world(rows=200)).summary(1, 0)
