import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meanprocess import CausalFusion, InputError, MeanprocessWarning

pytestmark = pytest.mark.filterwarnings("ignore::meanprocess.MeanprocessWarning")


def holds(effect, truth, widest):
    return abs(effect.mean - truth) < 3 * effect.std and effect.std < widest


def test_the_back_door_recovers_an_effect_that_no_adjustment_gets_wrong(confounded, fuse):
    assert holds(fuse(*confounded(), adjust="z").contrast(1, 0), 2, 0.2)
    assert fuse(*confounded()).contrast(1, 0).interval(0.99)[0] > 3


def test_the_front_door_recovers_an_effect_under_hidden_confounding(fuse):
    hidden, a, b, c, d = np.random.default_rng(0).normal(size=(5, 500))
    x = hidden + a
    y = (u := x + b) + 2 * hidden + 0.3 * c
    world = pd.DataFrame({"x": x, "u": u, "y": y, "t": y + 0.3 * d})
    studies = world[:250].drop(columns="t"), world[250:][["y", "t"]]
    assert holds(fuse(*studies, frontdoor="u").contrast(1, 0), 1, 0.2)
    assert fuse(*studies).contrast(1, 0).mean > 1.7
    assert holds(fuse(world[:250], mediator=None, frontdoor="u").contrast(1, 0), 1, 0.2)


def test_a_confounder_of_the_outcome_is_used_in_both_studies(fuse):
    z, a, b, c = np.random.default_rng(0).normal(size=(4, 500))
    world = pd.DataFrame({"z": z, "x": z + a, "y": 2 * z + a + b, "t": 4 * z + a + b + c})
    first, second = world[:250].drop(columns="t"), world[250:].drop(columns="x")
    assert holds(fuse(first, second, adjust="z").contrast(1, 0), 1, 0.15)
    assert fuse(first, second.drop(columns="z"), adjust="z").contrast(1, 0).mean > 1.4


def test_a_single_trial_matches_welchs_difference_of_means(fuse):
    rng = np.random.default_rng(0)
    treated = np.arange(2000) < 300
    outcome = 0.3 * treated + np.where(treated, 3, 1) * rng.normal(size=2000)
    effect = fuse(pd.DataFrame({"x": treated, "t": outcome}), mediator=None).contrast(1, 0)
    arms = outcome[treated], outcome[~treated]
    assert effect.mean == pytest.approx(arms[0].mean() - arms[1].mean(), abs=0.01)
    assert effect.std == pytest.approx(np.sqrt(sum(arm.var() / arm.size for arm in arms)), rel=0.05)


def test_groups_give_the_cluster_robust_error(fuse):
    rng = np.random.default_rng(0)
    school, x = rng.integers(40, size=5000), rng.integers(2, size=5000)
    t = x * rng.normal(1, 1, 40)[school] + rng.normal(size=5000)
    data = pd.DataFrame({"x": x, "t": t, "school": school})
    design = np.column_stack([np.ones(5000), x])
    influence = np.linalg.pinv(design)[1] * (t - design @ np.linalg.lstsq(design, t)[0])
    clustered = fuse(data, mediator=None, groups="school").contrast(1, 0).std
    assert clustered == pytest.approx(np.linalg.norm(np.bincount(school, influence)), rel=0.03)
    assert clustered > 3 * fuse(data, mediator=None).contrast(1, 0).std


def test_several_mediators_add_up(fuse):
    x, a, b, c = np.random.default_rng(0).normal(size=(4, 400))
    world = pd.DataFrame({"x": x, "y1": x + a, "y2": b - 2 * x, "t": 3 * (x + a) + (b - 2 * x) + c})
    assert holds(fuse(world[:200].drop(columns="t"), world[200:], mediator=["y1", "y2"]).contrast(1, 0), 1, 0.35)


def test_successive_contrasts_shrink_when_the_mediator_is_a_square_root(fuse):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 9, 200), rng.uniform(-0.5, 3.5, 100)
    model = fuse({"x": x, "y": x**0.5 + rng.normal(0, 0.1, 200)}, {"y": y, "t": y + rng.normal(0, 0.1, 100)})
    steps = [model.contrast(dose + 2.5, dose).mean for dose in (0.5, 3, 5.5)]
    assert steps[0] > steps[1] > steps[2] > 0


def test_predictions_contrasts_and_tables_agree(confounded, fuse):
    model, doses = fuse(*confounded(rows=60), adjust="z"), np.linspace(-1, 1, 300)
    (mean, std), (_, covariance) = model.predict(doses, return_std=True), model.predict(doses, return_cov=True)
    np.testing.assert_allclose(np.diag(covariance), std**2, rtol=1e-6)
    assert np.linalg.eigvalsh(covariance).min() > -1e-7
    step, effect = np.eye(300)[-1] - np.eye(300)[0], model.contrast(1, -1)
    assert (effect.mean, effect.std**2) == pytest.approx((step @ mean, step @ covariance @ step))
    np.testing.assert_allclose(model.curve(doses)["upper"], mean + 1.644854 * std, atol=1e-5)
    assert model.contrast(1, 1).std == pytest.approx(0, abs=1e-6)


def test_a_small_study_owns_most_of_the_variance(confounded, fuse):
    first, second = confounded(rows=250)
    noisy = second.assign(t=second["t"] + np.random.default_rng(0).normal(0, 5, 250))

    def share_of_first(model):
        return int(model.summary(1, 0).split("first study ")[1].split("%")[0])

    assert share_of_first(fuse(first[:25], second, adjust="z")) > 80
    assert share_of_first(fuse(first, noisy[:25], adjust="z")) < 20


def test_the_summary_says_what_was_assumed(confounded, fuse):
    summary = fuse(*confounded(rows=40), adjust="z").summary()
    assert "x acts on t only through y" in summary
    assert "Nothing but z confounds x and y" in summary


def test_integer_codes_give_the_contrasts_of_their_labels(classes, fuse):
    first, second = classes
    coded = first.assign(x=first["x"].map({"small": 1, "aide": 2, "regular": 3}).astype("category"))
    by_name, by_code = fuse(first, second).contrast("small", "regular"), fuse(coded, second).contrast(1, 3)
    assert holds(by_name, 4, 0.6)
    assert (by_code.mean, by_code.std) == pytest.approx((by_name.mean, by_name.std), rel=1e-9)


def test_subgroups_have_their_own_contrasts_and_intervals(classes, fuse):
    table = fuse(*classes).contrast("small", "regular", by="lunch", level=0.99)
    assert table["rows"].sum() == 240
    for lunch, truth in {"free": 6, "paid": 2}.items():
        assert truth - 2.5 < table.loc[lunch, "lower"] < truth < table.loc[lunch, "upper"] < truth + 2.5


def test_a_subgroup_that_is_too_small_is_named_and_left_blank(classes, fuse):
    model = fuse(classes[0][:60].assign(site=["a"] * 57 + ["b"] * 3), classes[1][:60])
    with pytest.warns(MeanprocessWarning, match="no estimate where 'site' is 'b'"):
        table = model.contrast("small", "regular", by="site")
    assert table["mean"].isna().tolist() == [False, True]


def test_a_dose_outside_the_data_warns_and_widens():
    """The curve is straight wherever it was seen, and levels off at 1.2."""
    x = np.linspace(0, 1, 200)
    model = CausalFusion(treatment="x", outcome="t").fit({"x": x, "t": np.random.default_rng(0).normal(x, 0.002)})
    with pytest.warns(MeanprocessWarning, match="outside the observed range"):
        table = model.curve([0.5, 1.3])
    assert table["std"][0.5] < 0.001
    assert table["lower"][1.3] < 1.2


@settings(max_examples=2)
@given(st.integers(0, 1000), st.floats(1e-6, 1e6), st.floats(-100, 100))
def test_units_and_order_change_nothing(confounded, fuse, seed, scale, shift):
    first, second = confounded(seed, rows=40)
    first["w"] = np.random.default_rng(seed).choice(["a", "b"], 40)
    expected = fuse(first, second, adjust=["z", "w"]).contrast(1, 0)
    moved = [study.sample(frac=1, random_state=seed).iloc[:, ::-1].copy() for study in (first, second)]
    for study in moved:
        amounts = study.columns.drop("w", errors="ignore")
        study[amounts] = (study[amounts] + shift) * scale
    found = fuse(*moved, adjust=["w", "z"]).contrast((1 + shift) * scale, shift * scale)
    assert (found.mean / scale, found.std / scale) == pytest.approx((expected.mean, expected.std), rel=1e-4)


def test_a_large_study_is_sharper_and_does_not_depend_on_threads_or_order(confounded, fuse):
    first, second = confounded(rows=5000)
    effect = fuse(first, second[:200], adjust="z").contrast(1, 0)
    again = fuse(first[::-1], second[:200], adjust="z", n_jobs=2).contrast(1, 0)
    assert holds(effect, 2, 0.04)
    assert (again.mean, again.std) == pytest.approx((effect.mean, effect.std), rel=1e-5)


def test_missing_values_are_counted_by_study_and_column(confounded, fuse):
    first, second = confounded(rows=40)
    gappy = second.assign(t=second["t"].mask(np.arange(40) < 3))
    with pytest.raises(InputError, match="second study: 3 in 't'"):
        fuse(first, gappy)
    with pytest.warns(MeanprocessWarning, match="Dropped 3 of the 40 rows of the second study"):
        dropped = fuse(first, gappy, missing="drop")
    assert dropped.contrast(1, 0) == fuse(first, second[3:]).contrast(1, 0)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda first: first, {"adjust": "Z"}, "no column 'Z' in the first study. Did you mean 'z'"),
        (lambda first: first, {"adjust": "y"}, "both a mediator and an adjustment"),
        (lambda first: first.assign(x=1.0), {}, "'x' of the first study is constant"),
        (lambda first: first[:5], {}, "too few rows"),
        (lambda first: first.assign(x=[*map(str, range(39)), "4O"]), {}, "holds numbers, but also '4O'"),
        (lambda first: first.assign(x=np.inf * (first["x"] > 0) ** 0 * first["x"]), {}, "infinite"),
        (lambda first: first.assign(y=["a", "b"] * 20), {}, "Code it in one way"),
        (lambda first: first.assign(z=2 * first["x"]), {"adjust": "z"}, "not identified"),
        (lambda first: first, {"method": "bayesimpp"}, "Did you mean 'bayesimp'"),
        (lambda first: first, {"mediator": None}, "need a mediator"),
        (lambda first: first, {"missing": "fill"}, "'raise' or 'drop'"),
        (lambda first: pd.concat([first] * 51), {"method": "imp"}, "up to 2,000 rows"),
        (lambda first: pd.concat([first] * 10).assign(z=[f"id{i}" for i in range(400)]), {"adjust": "z"}, "follows"),
    ],
)
def test_bad_studies_are_refused_with_the_cause(confounded, fuse, change, options, message):
    first, second = confounded(rows=40)
    with pytest.raises(InputError, match=message):
        fuse(change(first), second, **options)


def test_bad_questions_are_refused_with_the_cause(classes, fuse):
    model = fuse(classes[0][:40], classes[1][:40])
    with pytest.raises(InputError, match="Did you mean 'small'"):
        model.contrast("smal", "regular")
    with pytest.raises(InputError, match="depend on the treatment"):
        model.contrast("small", "regular", by="y")
    with pytest.raises(InputError, match="not been fitted"):
        CausalFusion(treatment="x", outcome="t").predict([1])


def test_the_figure_shows_the_curve_and_keeps_names_as_text(confounded, fuse):
    first, second = confounded(rows=40)
    model = fuse(first.rename(columns={"x": r"$\oops$"}), second, treatment=r"$\oops$")
    axes = model.plot([-1, 0, 1])
    axes.figure.canvas.draw()
    np.testing.assert_allclose(axes.lines[0].get_ydata(), model.predict([-1, 0, 1]))


def test_a_label_that_only_one_row_has_is_pointed_out(classes, fuse):
    first, second = classes
    with pytest.warns(MeanprocessWarning, match="Only one row .* 'smal'"):
        fuse(first.assign(x=first["x"].mask(first.index == 0, "smal")), second)
