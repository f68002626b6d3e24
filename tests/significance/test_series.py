"""Tests of rows that are a time series."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter

import meanprocess as mp
from meanprocess.significance._series import choose_blocks

pytestmark = pytest.mark.filterwarnings("error::meanprocess.MeanprocessWarning")
QUICK = {"n_resamples": 99, "random_state": 0, "n_jobs": 1}


def series(seed, count, n_rows=500, memory=0.9):
    noise = np.random.default_rng(seed).normal(size=(count, n_rows + 200))
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise)[:, 200:]


@pytest.mark.parametrize(
    ("test", "count", "options"),
    [
        (mp.two_sample_test, 2, QUICK),
        (mp.independence_test, 2, QUICK),
        (mp.conditional_independence_test, 3, {"random_state": 0}),
        (mp.interaction_test, 3, QUICK),
    ],
)
def test_unrelated_series_raise_few_false_alarms(test, count, options):
    pvalues = np.array([test(*series(seed, count, 300, 0.8), serial=True, **options).pvalue for seed in range(12)])
    assert np.sum(pvalues <= 0.05) <= 2 and np.median(pvalues) > 0.25


def test_each_test_finds_its_effect_in_series():
    a, b, c = series(0, 3, 1500, 0.8)
    found = [
        mp.two_sample_test(a, 2 * b[:900], serial=True, **QUICK),
        mp.k_sample_test(a, b, c + 1, serial=True, **QUICK),
        mp.independence_test(a, a**2 + b, serial=True, **QUICK),
        mp.interaction_test(a, b, a * b + c, serial=True, **QUICK),
        mp.conditional_independence_test(a + c, a + b + c, c, serial=True, random_state=0),
    ]
    assert all(each.pvalue <= 0.01 and "blocks of" in each.method for each in found)


@pytest.mark.parametrize(("lags", "lag"), [(10, 7), (10, -4), ([0, 7, 14], 7)])
def test_the_strongest_lag_is_the_rows_by_which_x_leads(lags, lag):
    x, noise = series(1, 2, memory=0.7)
    y = pd.Series(np.abs(x)).shift(lag).fillna(1) + noise / 3
    result = mp.independence_test(x, y, lags=lags, **QUICK)
    assert (result.lag, result.pvalue) == (lag, 0.01)


def test_a_search_over_lags_is_paid_for():
    pvalues = [mp.independence_test(*series(seed, 2, 200, 0.3), lags=8, **QUICK).pvalue for seed in range(8)]
    assert np.median(pvalues) > 0.25


def test_the_excess_variance_of_blocks_is_that_of_their_covariance_matrix():
    correlations = 0.9 ** np.arange(200)
    blocks = choose_blocks(correlations, 400, 16)
    inside = np.arange(2000) % blocks.spacing < blocks.length
    middle = inside & (np.arange(2000) // blocks.spacing == 1000 // blocks.spacing)
    with_middle = middle @ toeplitz(0.9 ** np.arange(2000))
    assert blocks.length < blocks.spacing
    assert blocks.excess == pytest.approx(with_middle @ inside / (with_middle @ middle) - 1, abs=1e-6)


@pytest.mark.parametrize(
    ("test", "count"),
    [
        (mp.two_sample_test, 2),
        (mp.independence_test, 2),
        (mp.conditional_independence_test, 3),
        (mp.interaction_test, 3),
        (mp.k_sample_test, 3),
        (mp.compare_columns, 2),
    ],
)
def test_series_taken_for_independent_rows_get_a_warning(test, count):
    with pytest.warns(mp.MeanprocessWarning, match="serial=True"):
        test(*series(2, count, 200))


@pytest.mark.parametrize("n_rows", [100, 600])
@pytest.mark.parametrize("by", [["x"], ["y"], ["hidden"], ["group"], ["group", "x"]])
def test_a_sorted_table_gets_no_warning(by, n_rows):
    rng = np.random.default_rng(3)
    hidden, group = rng.normal(size=n_rows), rng.integers(3, size=n_rows)
    x, y = hidden + 2 * group + rng.normal(0, 0.3, (2, n_rows))
    table = pd.DataFrame({"x": x, "y": y, "hidden": hidden, "group": group}).sort_values(by)
    assert mp.independence_test(table.x, table.y, **QUICK).pvalue == 0.01
    assert mp.two_sample_test(table[["x", "y"]], table[["x", "y"]], **QUICK).pvalue > 0.5


def test_series_that_mostly_rise_are_not_taken_for_a_sorted_table():
    with pytest.warns(mp.MeanprocessWarning, match="serial=True"):
        mp.independence_test(*np.random.default_rng(0).normal(1.5, 1, (2, 200)).cumsum(axis=1), **QUICK)


def test_a_wide_table_of_few_rows_gets_no_warning():
    old, new = np.random.default_rng(1).laplace(size=(2, 40, 400))
    assert mp.two_sample_test(old, new, **QUICK).pvalue > 0.01


def test_one_series_beside_independent_rows_gets_no_warning():
    assert mp.independence_test(series(4, 1, 200)[0], series(5, 1, 200, 0)[0], **QUICK).pvalue > 0.01


@pytest.mark.parametrize("test", [mp.two_sample_test, mp.independence_test, mp.compare_columns])
@pytest.mark.parametrize(
    ("shape", "cause"), [(np.linspace(0, 9, 300), "a trend"), (np.linspace(-3, 3, 300) ** 2, "too short")]
)
def test_the_cause_is_named_where_no_test_is_valid(test, shape, cause):
    with pytest.warns(mp.MeanprocessWarning, match=cause):
        test(*(series(6, 2, 300, 0.3) / 2 + shape), serial=True, **QUICK)


def test_a_shared_season_is_named():
    with pytest.warns(mp.MeanprocessWarning, match="share a cycle"):
        mp.independence_test(*(series(7, 2, 360, 0.3) + 2 * np.sin(np.arange(360) * np.pi / 6)), serial=True, **QUICK)


@pytest.mark.parametrize(
    ("n_rows", "options", "message"),
    [
        (20, {"serial": True}, "too few rows"),
        (100, {"lags": 30}, "up to 25"),
        (100, {"lags": -2}, "lags is -2"),
        (100, {"lags": [1.5]}, "number of rows"),
        (100, {"lags": 10**12}, "up to 1,001 lags"),
    ],
)
def test_bad_input_is_named(n_rows, options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.independence_test(*series(8, 2, n_rows), **options)
