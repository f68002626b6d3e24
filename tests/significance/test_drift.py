"""Which columns changed, and which samples differ."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.signal import lfilter

import meanprocess as mp

pytestmark = pytest.mark.filterwarnings("error::meanprocess.MeanprocessWarning")


def table(seed, n_rows=4000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=list("abcd"))
    frame = frame.assign(pay=rng.lognormal(10, 1, n_rows), flag=rng.random(n_rows) < 0.2, visits=rng.poisson(1, n_rows))
    return frame.assign(town=rng.choice(["p", "q", "r"], n_rows), d=frame.d.mask(rng.random(n_rows) < 0.05))


@pytest.mark.parametrize(
    ("column", "changed", "words"),
    [
        ("a", lambda t: t.a + 0.2, r"level up: median -?0\.0\d to 0\.\d\d"),
        ("a", lambda t: t.a * 0.8, r"spread down: sd \S+ to 0\.\d\d"),
        ("a", lambda t: (stats.norm.cdf(t.a) - 0.5) * 12**0.5, "shape"),
        ("pay", lambda t: t.pay * 1.3, r"level up: median 2\d,\d\d\d to 2\d,\d\d\d"),
        ("pay", lambda t: t.pay.mask(t.index % 100 == 0, -999), r"share of -999 up: 0\.0% to 1\.0%"),
        ("a", lambda t: t.a.mask(t.index % 100 == 0, 0.25), r"share of 0\.25 up: 0\.0% to 1\.0%"),
        ("visits", lambda t: t.visits + (t.b > 0.8), r"level up: mean \S+ to 1\.\d\d"),
        ("town", lambda t: t.town.mask(t.b > 2, "s"), r"share of 's' up: 0\.0% to 2\.\d%"),
        ("flag", lambda t: t.flag | (t.index % 10 == 0), r"share of True up: \S+ to 2\d\.\d%"),
        ("d", lambda t: t.d.mask(t.index % 20 == 0), r"blanks up: \S+ to \S+"),
        (
            "d",
            lambda t: t.d.fillna(t.c[::-1].reset_index(drop=True)) + 0.5,
            r"level up[^;]*; blanks down: \S+ to 0\.0%",
        ),
        ("town", lambda t: np.nan, "blanks up: 0% to 100%"),
    ],
)
def test_the_changed_column_comes_first_and_is_described(column, changed, words):
    result = mp.compare_columns(table(0), table(1).assign(**{column: changed}), random_state=0)
    assert result.index[0] == column and result.change[:1].str.fullmatch(words).all(), result.change.iloc[0]
    assert result.pvalue.iloc[0] == 0.001 and result.pvalue_adjusted.iloc[0] < 1e-4 and result.overall.pvalue < 1e-3
    assert (result.change[1:] == "").all()


def test_a_rare_new_label_among_many_is_found_about_as_by_fisher_s_test():
    old = np.repeat([f"town {rank}" for rank in range(1, 21)], 300 // np.arange(1, 21))
    result = mp.compare_columns({"town": old}, {"town": [*old, *["new"] * 20]}, random_state=0)
    exact = 21 * stats.fisher_exact([[0, len(old)], [20, len(old)]]).pvalue
    assert exact / 10 < result.pvalue_adjusted.item() < 30 * exact
    assert result.change.item().startswith("share of 'new' up")


def test_a_yes_or_no_column_gets_the_hypergeometric_p_value():
    old, new = np.arange(300) < 60, np.arange(300) < 85
    result = mp.compare_columns(old, new, n_resamples=99_999, random_state=0)
    assert result.pvalue.item() == pytest.approx(stats.fisher_exact([[60, 240], [85, 215]]).pvalue, rel=0.1)


def test_unchanged_columns_get_uniform_p_values():
    rng = np.random.default_rng(0)
    old, new = (np.where(rng.random((n, 150)) < 0.1, np.nan, rng.lognormal(size=(n, 150))) for n in (150, 40))
    result = mp.compare_columns(old, new, n_resamples=199, random_state=0)
    assert stats.kstest(result.pvalue, "uniform").pvalue > 0.01
    assert result.pvalue_adjusted.min() > 0.05 and result.overall.pvalue > 0.05


def test_a_changed_correlation_is_found_and_named():
    new = table(1)
    result = mp.compare_columns(table(0), new.assign(c=0.2 * new.a + 0.98 * new.c), random_state=0)
    assert result.pvalue_adjusted.min() > 0.05 and result.overall.pvalue < 1e-4
    assert result.overall_change.startswith("correlation of 'a' and 'c' up") and result.overall_change in repr(result)


def test_a_changed_dependence_with_no_correlation_is_found():
    old, new = (table(seed, 1500)[["a", "b"]] for seed in (0, 1))
    result = mp.compare_columns(old, new.assign(b=new.a * np.sign(new.b)), random_state=0)
    assert result.overall.pvalue < 1e-4 and "changed together" in result.overall_change


def test_units_order_dtypes_and_threads_change_nothing():
    old, new = table(0, 300), table(1, 200)
    changed = [
        each.assign(a=each.a * 1e6).iloc[::-1, ::-1].convert_dtypes(dtype_backend="pyarrow") for each in (old, new)
    ]
    before, after = (mp.compare_columns(*pair, random_state=0, n_jobs=n) for n, pair in ((1, (old, new)), (2, changed)))
    pd.testing.assert_frame_equal(pd.DataFrame(before), pd.DataFrame(after))
    assert tuple(before.overall) == pytest.approx(tuple(after.overall), rel=1e-4)


def test_identifiers_times_and_empty_columns_are_compared_and_drawn():
    def month(number):
        days = pd.date_range(f"2024-0{number}-01", periods=2000, freq="15min")
        ids = [f"u{number}-{row}" for row in range(2000)]
        return pd.DataFrame({"id": ids, "when": days, "none": np.nan, "same": 1, "cost $ per $": [number, 7] * 1000})

    with pytest.warns(mp.MeanprocessWarning, match="column 'id' are too rare"):
        result = mp.compare_columns(month(1), month(2), random_state=0)
    assert result.change["when"] == "level up: median 2024-01-11 to 2024-02-11"
    assert (result.pvalue[["id", "none", "same"]] == 1).all()
    figure = result.plot(figure=Figure())
    figure.draw_without_rendering()
    assert {axes.get_title("left").split("\n")[0] for axes in figure.axes[:2]} == {"when", r"cost \$ per \$"}


def test_dates_left_as_text_are_not_passed_in_silence():
    days = pd.DataFrame({"day": pd.date_range("2024-01-05", periods=60).strftime("%d %b %Y")})
    with pytest.warns(mp.MeanprocessWarning, match="'day' are too rare.*to_datetime"):
        mp.compare_columns(days[:30], days[30:])


def test_labels_that_differ_only_in_type_are_one_label():
    codes = np.random.default_rng(0).integers(7, 10, 60)
    assert mp.compare_columns({"k": codes}, {"k": codes.astype(str)}).pvalue.item() == 1
    assert mp.two_sample_test(1.0 * codes, codes.astype(str)).pvalue == 1
    assert mp.k_sample_test(pd.Categorical(codes), codes.astype(str), codes).pvalue == 1


def test_a_column_that_one_table_lacks_is_named():
    with pytest.warns(mp.MeanprocessWarning, match="Only old has the column 'a'"):
        assert len(mp.compare_columns(table(0, 50), table(1, 50).drop(columns="a"))) == 7
    with pytest.raises(mp.InputError, match="No column is in both"):
        mp.compare_columns({"a": [1, 2]}, {"b": [1, 2]})


def test_columns_of_series_drift_only_where_they_changed():
    old, new = lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(size=(2, 3000, 8)), axis=1)
    result = mp.compare_columns(old, new + 0.7 * np.eye(8)[5], serial=True, random_state=0)
    assert result.index[result.pvalue_adjusted <= 0.05].tolist() == [5]


@pytest.mark.parametrize("n_rows", [60, 2000])
def test_the_pairs_that_differ_are_named_whatever_the_order_of_the_samples(n_rows):
    rng = np.random.default_rng(0)
    samples = {name: rng.normal(size=(n_rows + extra, 2)) for extra, name in enumerate("abcd")}
    samples["c"] = samples["c"] * (1 + 12 / n_rows**0.5)
    result, backwards = (mp.k_sample_test(dict([*samples.items()][::way]), random_state=0) for way in (1, -1))
    assert set(result.pairs.index[result.pairs.pvalue_adjusted <= 0.05]) == {("a", "c"), ("b", "c"), ("c", "d")}
    assert result.pvalue == 0.001 and result.statistic == pytest.approx(backwards.statistic)


def test_k_samples_give_uniform_p_values():
    rng = np.random.default_rng(0)
    draws = ([rng.exponential(size=size) for size in (5, 20, 40)] for _ in range(25))
    pvalues = [mp.k_sample_test(*samples, n_resamples=99, random_state=rng).pvalue for samples in draws]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_groups_may_be_a_groupby_and_two_are_the_two_sample_test():
    frame = table(0, 100)[["a", "town", "flag"]]
    grouped, (x, y) = mp.k_sample_test(frame.groupby("flag"), random_state=0), (frame[frame.flag == v] for v in (0, 1))
    assert tuple(grouped) == tuple(mp.two_sample_test(x[["a", "town"]], y[["a", "town"]], random_state=0))
    assert grouped.pairs.index.tolist() == [(False, True)]
    with pytest.raises(mp.InputError, match="from 2 to 50"):
        mp.k_sample_test(frame)


def test_a_category_with_no_rows_is_no_group():
    groups = pd.Categorical(list("ab") * 10, categories=list("abc"))
    result = mp.k_sample_test(pd.Series(np.arange(20)).groupby(groups, observed=False))
    assert result.pairs.index.tolist() == [("a", "b")]


def test_the_tail_never_claims_more_than_a_few_rows_can_show():
    assert mp.two_sample_test(range(5), range(10, 15), random_state=0).pvalue_tail > 0.004  # Truly 2 / 252.
    apart = np.arange(8.0), np.arange(20.0, 28)
    assert mp.two_sample_test(*apart, random_state=0).pvalue_tail > 1.5e-4  # Truly 2 / 12,870.
    assert mp.compare_columns(*apart, random_state=0).pvalue_adjusted.item() > 1.5e-4
    rare = np.arange(400) == 7
    assert mp.independence_test(rare, rare, n_resamples=199, random_state=0).pvalue_tail > 1 / 800


@pytest.mark.parametrize("types", [["float32"], ["Float32"], ["float32", "float64"]])
def test_values_are_the_same_in_single_and_double_precision(types):
    double = pd.DataFrame({"rate": np.random.default_rng(0).choice([0.1, 0.2, 0.3], 300)})
    single = double
    for dtype in types:
        single = single.astype(dtype)
    assert mp.compare_columns(single, double, random_state=0).overall.pvalue > 0.9
    assert mp.two_sample_test(double, single, n_resamples=99, random_state=0).pvalue > 0.9
    assert mp.k_sample_test(double[:60], single[:60], double[:60], n_resamples=99, random_state=0).pvalue > 0.9
