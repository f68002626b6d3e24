"""Tests of rows that come in groups, or lie on a map."""

from itertools import combinations, product

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import meanprocess as mp
from meanprocess.significance._features import StoredFeatures
from meanprocess.significance._groups import Groups
from meanprocess.significance._places import Places, _shortfalls
from meanprocess.significance._pvalues import Permutations

pytestmark = pytest.mark.filterwarnings("error::meanprocess.MeanprocessWarning")
QUICK = {"n_resamples": 99, "random_state": 0, "n_jobs": 1}


def visits(seed, n_people=40):
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(n_people), rng.integers(2, 9, n_people))
    return {"groups": person}, rng.normal(size=(3, n_people))[:, person] + 0.4 * rng.normal(size=(3, person.size))


def fields(seed, side=14, smoothness=1.5):
    noise = np.random.default_rng(seed).normal(size=(3, side, side))
    smooth = gaussian_filter(noise, (0, smoothness, smoothness), mode="wrap").reshape(3, -1)
    return {"places": np.indices((side, side)).reshape(2, -1).T}, smooth / smooth.std()


def twice(design):
    return {option: (rows, rows) for option, rows in design.items()}


def pvalue(test, design, values, effect):
    a, b, c = values
    if test == "two-sample":
        return mp.two_sample_test(a, b + 3 * effect, **twice(design), **QUICK).pvalue
    if test == "columns":
        return mp.compare_columns(a, b + 3 * effect, **twice(design), **QUICK).overall.pvalue
    if test == "independence":
        return mp.independence_test(a, b + effect * a, **design, **QUICK).pvalue
    if test == "conditional":
        return mp.conditional_independence_test(a + c, b + c + effect * a, c, **design, random_state=0).pvalue
    return mp.interaction_test(a, b, c + 4 * effect * a * b, **design, **QUICK).pvalue


@pytest.mark.parametrize("rows", [visits, fields])
@pytest.mark.parametrize("test", ["two-sample", "columns", "independence", "conditional", "interaction"])
def test_dependent_rows_raise_few_false_alarms_and_show_an_effect(test, rows):
    pvalues = np.array([pvalue(test, *rows(seed), 0) for seed in range(8)])
    assert np.sum(pvalues <= 0.05) <= 2 and np.median(pvalues) > 0.15
    assert np.median([pvalue(test, *rows(seed), 1) for seed in range(3)]) <= 0.05


def linear_pvalue(x, y, groups):
    samples, permutations = [x[:, None], y[:, None]], Permutations(20_000, np.random.default_rng(0))
    features = StoredFeatures(np.concatenate(samples), np.ones((1, 1)))
    return Groups.of(groups).comparison(samples, permutations.rng).test(features, permutations).pvalue


@pytest.mark.parametrize("count", [7, 10])
def test_pairs_give_the_p_value_of_all_sign_flips(count):
    x, change = np.random.default_rng(0).normal(0.5, 1, (2, count))
    flipped = np.abs(np.array(list(product([1, -1], repeat=count))) @ change)
    expected = np.mean(flipped >= flipped[0] - 1e-9)
    assert linear_pvalue(x, x + change, [np.arange(count)] * 2) == pytest.approx(expected, abs=0.01)


def test_clusters_give_the_p_value_of_all_their_permutations():
    values, cluster = np.random.default_rng(1).normal(size=(10, 3)), np.repeat(np.arange(10), 3)
    values[:5] += 0.3
    means = values.mean(axis=1) - values.mean()
    dealt = np.abs([means[list(chosen)].sum() for chosen in combinations(range(10), 5)])
    found = linear_pvalue(*np.split(values.ravel(), 2), np.split(cluster, 2))
    assert found == pytest.approx(np.mean(dealt >= dealt[0] - 1e-9), abs=0.01)


@pytest.mark.parametrize("exchange", [Groups(np.arange(1200) // 3), Places(np.random.default_rng(0).random((1200, 2)))])
def test_the_terms_add_up_to_the_covariance(exchange):
    a, b = np.random.default_rng(2).normal(1, 1, (2, 1200, 2))
    terms = exchange.pairing({"a": a}, 0).terms(a.__getitem__, b.__getitem__)
    np.testing.assert_allclose(terms.sum(axis=0), 1199 * np.cov(a.T, b.T)[:2, 2:].ravel())


def test_the_bias_of_centring_is_that_of_simulation():
    rng, codes = np.random.default_rng(3), np.repeat(np.arange(8), 4)
    a, b = (StoredFeatures(rng.normal(size=(8, 150))[codes], np.ones((1, 150))) for _ in range(2))
    pairing = Groups(codes).pairing({}, 0)
    terms = pairing.terms(a, b)
    excess = terms.sum(axis=0) ** 2 - np.sum(terms**2, axis=0)
    assert excess.mean() == pytest.approx(pairing.centring_bias(a, b).mean(), rel=0.15)


def test_a_field_s_spectrum_gives_the_shortfall_of_each_wave():
    rng, wave = np.random.default_rng(12), np.arange(161)
    spectrum = 1 + 100 * (1 + wave / 8) ** -1.5
    found = np.median([_shortfalls(spectrum[1:] * rng.chisquare(2, 160))[:7] for _ in range(50)], axis=0)
    np.testing.assert_allclose(found, spectrum[0] / spectrum[:7], rtol=0.3)
    assert len(_shortfalls(np.ones(160))) > 12 > len(_shortfalls(spectrum[1:]))


@pytest.mark.parametrize("count", [60, 1500])
def test_a_small_shift_shows_in_pairs_though_some_lack_a_partner(count):
    rng, person = np.random.default_rng(4), np.arange(count)
    before = rng.normal(size=count)
    after = before + 0.1 * rng.normal(size=count) + 0.8 / count**0.5
    assert mp.two_sample_test(before[5:], after[:-5], groups=(person[5:], person[:-5]), **QUICK).pvalue == 0.01
    assert mp.two_sample_test(before[5:], after[:-5], **QUICK).pvalue > 0.05


def test_a_few_blocks_are_compared_within():
    rng = np.random.default_rng(5)
    x, y = (pd.DataFrame({"site": rng.choice(3, 700, p=shares)}) for shares in ([0.6, 0.3, 0.1], [0.1, 0.3, 0.6]))
    x, y = (each.assign(value=3 * each.site + rng.normal(size=700)) for each in (x, y))
    result = mp.two_sample_test(x, y, groups="site", **QUICK)
    assert result.pvalue > 0.05 and "within 3 groups" in result.method
    assert mp.two_sample_test(x, y.assign(value=y.value + 0.4), groups="site", **QUICK).pvalue == 0.01


@pytest.mark.parametrize(("rows", "names"), [(visits, ["id"]), (fields, ["east", "north"])])
def test_several_samples_name_the_one_that_differs(rows, names):
    design, (a, b, c) = rows(6)
    ((option, labels),) = design.items()
    samples = {"p": a + 4, "q": b, "r": c}
    result = mp.k_sample_test(samples, **{option: dict.fromkeys("rqp", labels)}, random_state=0)
    assert set(result.pairs.query("pvalue_adjusted <= 0.05").index) == {("p", "q"), ("p", "r")}
    table = pd.concat(pd.DataFrame(labels, columns=names).assign(arm=arm, v=v) for arm, v in samples.items())
    assert mp.k_sample_test(table.groupby("arm"), **{option: names}, random_state=0).pvalue == result.pvalue


@pytest.mark.parametrize("rows", [visits, fields])
@pytest.mark.parametrize("test", ["two-sample", "independence"])
def test_the_order_of_the_rows_does_not_matter(test, rows):
    design, values = rows(7)
    order = np.random.default_rng(0).permutation(values.shape[1])
    moved = {option: each[order] for option, each in design.items()}
    assert pvalue(test, moved, values[:, order], 0) == pvalue(test, design, values, 0)


def test_a_layer_and_stations_bring_their_places():
    _, (a, b, _) = fields(8)
    lon, lat = np.random.default_rng(0).uniform([[175], [60]], [[185], [65]], (2, a.size))
    lon = (lon + 180) % 360 - 180
    expected = mp.independence_test(a, b, places=pd.DataFrame({"Lat": lat, "Lon": lon}), **QUICK)
    layer = gpd.GeoDataFrame({"a": a}, geometry=gpd.points_from_xy(lon, lat), crs=4326)
    stations = xr.DataArray(a, {"lon": ("station", lon), "lat": ("station", lat)}, "station")
    for x, options in ((layer, {}), (stations, {}), (a, {"places": layer.to_crs(3995).geometry})):
        assert mp.independence_test(x, b, **options, **QUICK).statistic == pytest.approx(expected.statistic)


def test_grids_are_paired_by_pixel_without_their_masks():
    a, b, _ = (
        xr.DataArray(each.reshape(14, 14), {"y": np.arange(14.0), "x": np.arange(14.0)}) for each in fields(9)[1]
    )
    result = mp.independence_test(a.where(a.x > 2), (a + b).T.sortby("y", ascending=False), **QUICK)
    assert result.pvalue == 0.01 and "153 waves" in result.method
    assert mp.two_sample_test(a.rename("old"), (b + 3).rename("new"), **QUICK).pvalue == 0.01
    with pytest.raises(mp.InputError, match="one grid"):
        mp.independence_test(a, b.assign_coords(x=b.x + 1))


@pytest.mark.parametrize("rows", [visits, fields])
def test_a_graph_is_checked_under_the_design(rows):
    design, (a, b, _) = rows(10)
    table = pd.DataFrame({"a": a, "b": b, "c": 0.0}).mask(np.arange(a.size)[:, None] + [0, 9, 9] < 3)
    with pytest.warns(mp.MeanprocessWarning, match="Dropped 3"):
        found = mp.check_graph("a -> c; b -> c", table, missing="drop", **design)
    kept = {option: each[3:] for option, each in design.items()}
    assert found.raw_pvalue.item() == mp.independence_test(a[3:], b[3:], **kept, random_state=0).pvalue


def test_large_clusters_that_differ_little_get_a_warning():
    rng = np.random.default_rng(11)
    x, y = np.repeat(rng.normal(0, 0.5, (2, 60)), 40, axis=1) + rng.normal(size=(2, 2400))
    with pytest.warns(mp.MeanprocessWarning, match="groups="):
        mp.two_sample_test(x, y, **QUICK)


ROWS = np.arange(30)


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (mp.two_sample_test, {"groups": (ROWS % 3, 3 + ROWS % 3)}, "too few groups.* 0.1 at the least"),
        (mp.compare_columns, {"groups": (0 * ROWS, 0 * ROWS + 1)}, "too few groups"),
        (mp.independence_test, {"groups": ROWS % 5}, "too few groups"),
        (mp.independence_test, {"places": np.c_[ROWS % 2, ROWS % 3]}, "too few different places"),
        (mp.two_sample_test, {"groups": np.r_[ROWS, ROWS]}, "one for each"),
        (mp.independence_test, {"groups": ROWS[1:]}, "29 rows"),
        (mp.independence_test, {"groups": "person"}, "person"),
        (mp.independence_test, {"groups": np.where(ROWS, ROWS, np.nan)}, "blank in 1"),
        (mp.independence_test, {"places": np.where(ROWS, ROWS, np.nan)}, "blank in 1"),
        (mp.independence_test, {"places": np.array([ROWS, ROWS])}, "2 rows"),
        (mp.independence_test, {"places": {"lon": ROWS, "lat": 100 + ROWS}}, "beyond ±90"),
        (mp.independence_test, {"groups": ROWS, "lags": 2}, "only one"),
    ],
)
def test_bad_input_is_named(test, options, message):
    with pytest.raises(mp.InputError, match=message):
        test(*np.random.default_rng(0).normal(size=(2, 30)), **options)
