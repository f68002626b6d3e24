"""What the tests promise their users."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import meanprocess as mp

ARITY = {mp.two_sample_test: 2, mp.independence_test: 2, mp.conditional_independence_test: 3, mp.interaction_test: 3}
every_test = pytest.mark.parametrize("test", ARITY)


def mixed_frames(test, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return [
        pd.DataFrame({"a": rng.normal(size=n_rows), "b": rng.poisson(2, n_rows), "c": rng.choice(["p", "q"], n_rows)})
        for _ in range(ARITY[test])
    ]


@pytest.mark.parametrize(("test", "n_rows"), [*((test, 60) for test in ARITY), (mp.two_sample_test, 800)])
def test_units_order_and_threads_change_no_p_value(test, n_rows):
    frames, order = mixed_frames(test, n_rows), np.random.default_rng(1).permutation(n_rows)
    changed = [f.assign(a=f.a * 1e7 + 5, b=f.b / 1e9, same=1.0).iloc[order, ::-1] for f in frames]
    before, after = test(*frames, random_state=0, n_jobs=1), test(*changed, random_state=0, n_jobs=2)
    assert tuple(after) == pytest.approx(tuple(before), rel=1e-4)


@pytest.mark.parametrize("backend", ["pyarrow", "numpy_nullable"])
def test_a_parquet_category_counts_with_any_backend(tmp_path, backend):
    rng = np.random.default_rng(0)
    codes, (a, b) = rng.integers(3, size=60), rng.normal(0, 0.3, (2, 60))
    plain = pd.DataFrame({"town": pd.Categorical.from_codes(codes, list("pqr")), "a": codes + a, "b": codes + b})
    plain.to_parquet(tmp_path / "table.parquet")

    def results(table):
        alone = mp.independence_test(table.town, table.a, random_state=0)
        given = mp.conditional_independence_test(table.a, table.b, table.town, random_state=0)
        return alone.pvalue, given.pvalue, mp.hsic(table.town, table.a)

    found = results(pd.read_parquet(tmp_path / "table.parquet", dtype_backend=backend))
    assert found == pytest.approx(results(plain)) and found[0] == 0.001 and found[1] > 0.01


def test_a_code_for_a_missing_value_is_named_and_hides_no_dependence():
    x, noise = np.random.default_rng(0).uniform(size=(2, 100))
    with pytest.warns(mp.MeanprocessWarning, match="-999 in row 0"):
        assert mp.independence_test(np.r_[-999, x[1:]], x + noise, n_resamples=99, random_state=0).pvalue == 0.01


def test_the_two_samples_may_change_places():
    x, y = mixed_frames(mp.two_sample_test, 30)
    assert mp.two_sample_test(x, y, random_state=0).pvalue == mp.two_sample_test(y, x, random_state=0).pvalue


@every_test
@pytest.mark.filterwarnings("ignore:.*slip")
@settings(max_examples=5)
@given(values=st.lists(st.tuples(*[st.sampled_from([0.0, 0.0, 1.0, 1e12])] * 3), min_size=10, max_size=14))
def test_ties_repeats_and_constants_give_a_p_value(test, values):
    statistic, pvalue = test(*np.transpose(values)[: ARITY[test]], random_state=0)
    assert np.isfinite(statistic) and 0 < pvalue <= 1


def test_samples_of_50_and_200_give_uniform_p_values():
    rng = np.random.default_rng(0)
    results = [
        mp.two_sample_test(rng.normal(size=50), rng.normal(size=200), n_resamples=99, random_state=rng)
        for _ in range(60)
    ]
    assert stats.kstest([result.pvalue for result in results], "uniform").pvalue > 0.01


@pytest.mark.parametrize("n_rows", [120, 1600])
def test_each_test_finds_its_kind_of_effect(n_rows):
    x, y, noise = np.random.default_rng(0).normal(size=(3, n_rows))
    options = {"random_state": 0, "n_resamples": 199}
    found = [
        mp.two_sample_test(x, 2 * y, **options),
        mp.independence_test(x, x**2 + noise, **options),
        mp.interaction_test(x, y, x * y + noise / 2, **options),
    ]
    assert [(each.pvalue, each.approximate) for each in found] == [(1 / 200, n_rows > 1500)] * 3
    assert mp.interaction_test(x, x**2 + noise, y, **options).pvalue > 0.05


@pytest.mark.parametrize(
    "signal", [lambda z: np.abs(z).sum(axis=1) * 2, lambda z: 2 * np.cos(z.sum(axis=1)), lambda z: z[:, 0] * z[:, 1]]
)
def test_confounding_is_not_taken_for_dependence(signal):
    def pvalue(seed, link):
        rng = np.random.default_rng(seed)
        z, (own, other) = rng.normal(size=(150, 3)), rng.normal(size=(2, 150))
        x, y = signal(z) + own, signal(z) + other + link * own
        return mp.conditional_independence_test(x, y, z, random_state=0).pvalue

    assert np.median([pvalue(seed, 0) for seed in range(5)]) > 0.1
    assert pvalue(0, 0.7) < 0.001


def test_confounders_of_a_few_values_may_act_only_together():
    rng = np.random.default_rng(0)
    z = rng.random((12, 150, 3)) < 0.5
    x, y = rng.random((2, 12, 150)) < 0.15 + 0.7 * (z.sum(axis=2) % 2)
    pvalues = [mp.conditional_independence_test(*each, random_state=0).pvalue for each in zip(x, y, z, strict=True)]
    assert np.median(pvalues) > 0.2


def test_a_constant_confounder_changes_nothing():
    x, y, z = np.random.default_rng(0).normal(size=(3, 50))
    test = mp.conditional_independence_test
    assert tuple(test(x, y, np.c_[z, np.ones(50)], random_state=0)) == pytest.approx(
        tuple(test(x, y, z, random_state=0))
    )
    assert test(x, y, np.ones(50), random_state=0) == mp.independence_test(x, y, random_state=0)


def test_a_variable_that_the_confounder_determines_is_independent():
    y, z = np.random.default_rng(0).normal(size=(2, 50))
    assert mp.conditional_independence_test(2 * z, y + z, z).pvalue == 1


def test_an_event_too_rare_for_the_landmarks_sample_is_still_seen():
    rare = np.arange(60_000) < 6
    assert mp.independence_test(rare, ~rare, n_resamples=99, random_state=0).pvalue <= 0.05


def test_a_quarter_of_a_million_rows_a_sample_take_little_memory_and_say_how():
    rng = np.random.default_rng(0)
    x, y = rng.poisson(1.0, 250_000), rng.poisson(1.02, 250_000)
    tracemalloc.start()
    result = mp.two_sample_test(x, y, random_state=0, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6
    assert result.pvalue < 0.01 and result.approximate and "landmarks" in result.method


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mp.independence_test(range(9), range(8)), "x has 9, y has 8"),
        (lambda: mp.interaction_test(range(3), range(3), range(3)), "too few rows"),
        (lambda: mp.two_sample_test([1], range(9)), "too few rows in x"),
        (lambda: mp.two_sample_test({"a": [1, 2]}, {"a": [1, None]}), "missing values in y: 1 in column 'a'"),
        (lambda: mp.two_sample_test({"a": [1, 2]}, {"b": [1, 2]}), "'a' missing; 'b' extra"),
        (lambda: mp.two_sample_test({"a": [1, 2]}, {"a": ["p", "q"]}), "'a' holds labels in one sample"),
        (lambda: mp.compare_columns(*[pd.DataFrame({"tags": [["p"], ["q", "r"]]})] * 2), "'tags' of old holds lists"),
        (lambda: mp.two_sample_test([1, 2], [3, 4], n_resamples=0), "n_resamples"),
        (lambda: mp.independence_test(*[pd.Categorical(np.arange(60_000) % 900)] * 2), "the limit is"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mp.InputError, match=message):
        call()


def test_rows_whose_indexes_disagree_get_a_warning():
    x = pd.Series(np.arange(10.0))
    with pytest.warns(mp.MeanprocessWarning, match="by position"):
        mp.independence_test(x, x[::-1])


def test_labels_that_differ_in_every_row_are_refused():
    with pytest.raises(mp.InputError, match="different label in every row"):
        mp.independence_test([f"09:{minute:02}" for minute in range(30)], np.arange(30))
