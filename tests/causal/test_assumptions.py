import re
import warnings

import numpy as np
import pandas as pd
import pytest

from meanprocess import InputError, MeanprocessWarning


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


def test_the_surrogacy_test_allows_for_groups(fuse):
    """Whole schools were treated, and each has a level of its own that the mediator does not show."""
    second, alarms = world(rows=60)[1], {None: 0, "school": 0}
    for rng in map(np.random.default_rng, range(10)):
        school = np.arange(200) // 10
        y = rng.normal(school % 2)
        first = {"school": school, "x": school % 2, "y": y, "t": rng.normal(y + 2 * rng.normal(size=20)[school], 0.5)}
        for groups in alarms:
            with warnings.catch_warnings(record=True, action="always") as caught:
                fuse(first, second, groups=groups)
            alarms[groups] += any("contradict" in str(each.message) for each in caught)
    assert alarms[None] >= 4 and alarms["school"] <= 1


def with_treatment_in_both(selection, rows=600):
    """x lowers y by 1, and y raises t by 2, but x also raises t by 3. In the second study, y shows who was selected."""
    rng = np.random.default_rng(0)

    def study(selection):
        hidden = rng.normal(size=rows)
        x = 1 * (rng.normal(selection * hidden) > 0)
        return pd.DataFrame({"x": x, "y": hidden - x, "t": rng.normal(2 * (hidden - x) + 3 * x)})

    return study(0), study(selection)


@pytest.mark.parametrize("selection", [0, 1])
def test_a_second_study_with_the_treatment_needs_no_surrogacy(fuse, selection):
    first, second = with_treatment_in_both(selection)
    with warnings.catch_warnings(action="error"):
        model = fuse(first, second)
        effect, summary = model.contrast(1, 0), model.summary(1, 0)
    assert abs(effect.mean - 1) < 2.5 * effect.std < 0.6
    indirect, direct = (float(re.search(rf"{part} part.*?: (\S+)", summary)[1]) for part in ("Indirect", "Direct"))
    assert (indirect, direct) == pytest.approx((-2, 3), abs=0.4)
    assert indirect + direct == pytest.approx(effect.mean, abs=0.02)
    assert "Not surrogacy" in summary and "do not contradict" in " ".join(summary.split())
    assert model.sensitivity(1, 0).direct_effect is None


def test_arms_that_the_studies_code_differently_are_refused(fuse):
    first, second = with_treatment_in_both(0, rows=50)
    with pytest.raises(InputError, match="Code it in one way"):
        fuse(first, second.eval("x = 2 - x"))


def test_a_direct_effect_is_uncertain_at_doses_that_the_second_study_lacks(fuse):
    """It is straight up to 2, where the second study ends, and levels off at 3.5."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 2, 200), rng.uniform(-3, 3, 200)
    first = {"x": 2 * x, "y": rng.normal(0, 0.02, 200)}
    table = fuse(first, {"x": x, "y": y, "t": rng.normal(y + x, 0.01)}).curve([1, 3.8])
    assert table["std"][1] < 0.02
    assert table["lower"][3.8] < 3.5


def test_a_second_study_of_controls_alone_rests_on_surrogacy(fuse):
    first, second = with_treatment_in_both(0, rows=150)
    model = fuse(first.drop(columns="t"), second.query("x == 0"))
    assert model.contrast(1, 0).mean < -1
    assert "Surrogacy: x acts on t only through y" in model.summary()


def test_a_graph_with_a_path_around_the_mediator_needs_the_second_studys_treatment(fuse):
    first, second = with_treatment_in_both(0, rows=100)
    graph = "x -> {y t}; y -> t"
    assert fuse(first, second, graph=graph).contrast(1, 0) == fuse(first, second).contrast(1, 0)
    with pytest.raises(InputError, match="goes around"):
        fuse(first, second.drop(columns="x"), graph=graph)


def test_a_link_that_steepens_beyond_the_second_study_is_covered(fuse):
    covered = []
    for seed in range(10):
        first, second = bending(2, seed)
        second["t"] += second["y"] ** 2 / 4 - second["y"]
        with pytest.warns(MeanprocessWarning, match="Mediator shift"):
            table = fuse(first, second).curve([2.5, 3, 3.5])
        covered.append(table["upper"] > table.index**2 / 4)
    assert np.mean(covered) >= 0.8
