import numpy as np
import pytest
from scipy.stats import norm

import meanprocess as mp


def test_aggregate_uses_the_weights_and_the_correlation(scene, squares):
    hills = scene((16, 16), crs=32618)
    coarse = hills.coarsen(hills.truth, hills.height)
    result = mp.downscale(coarse, hills.height, weights="height", draws=40, quantiles=[0.1, 0.9])
    back = mp.aggregate(result, coarse[::-1])
    np.testing.assert_allclose(back.tas, coarse[::-1])
    assert back.tas_std.max() < 1e-6
    small = mp.aggregate(result, squares(2000, 9))
    weights = hills.height[:2, :2]
    draws = (result.tas_draws * weights).sum(["y", "x"]) / weights.sum()
    np.testing.assert_allclose([small.tas_std[0], small.tas_quantiles[0][1]], [draws.std(ddof=1), draws.quantile(0.9)])
    assert small.tas.isna().sum() == 17


def test_counts_are_summed_and_rates_averaged(districts):
    counties, tracts = districts
    result = mp.downscale(counties, tracts, value="cases", kind="count", weights="people", covariates=["age"], draws=50)
    back = mp.aggregate(result, counties)
    np.testing.assert_allclose(back.cases, counties.cases)
    np.testing.assert_allclose(
        back.cases_rate, (result.cases_rate * tracts.people).groupby(tracts.county).sum() / counties.people
    )
    chance = mp.exceedance(result, 0.002, of="cases_rate")
    np.testing.assert_allclose(chance, [np.mean(row > 0.002) for row in result.cases_rate_draws])
    with pytest.raises(mp.InputError, match="Did you mean 'cases_rate'"):
        mp.exceedance(result, 0.002, of="case_rate")


def test_without_draws_only_a_normal_exceedance_is_known(scene):
    hills = scene((12, 12))
    result = mp.downscale(hills.coarse, hills.height.where(hills.height < 1400))
    np.testing.assert_allclose(mp.exceedance(result, 13.0), norm.sf(13, result.tas, result.tas_std))
    with pytest.raises(mp.InputError, match="draws=200"):
        mp.aggregate(result, hills.coarse)
    with pytest.raises(mp.InputError, match="is bounded"):
        mp.exceedance(mp.downscale(hills.coarse, hills.height, bounds=(0, None)), 13.0)


def test_validation_tells_a_useful_covariate_from_a_useless_one(scene):
    hills = scene((36, 36), 3)
    useful, useless = (mp.validate(hills.coarse, each) for each in (hills.height, scene((36, 36), seed=5).height))
    assert useful.rmse["meanprocess"] < 0.3 * useful.rmse[["no covariates", "interpolation"]].min()
    assert useless.rmse["meanprocess"] > 0.9 * useless.rmse["no covariates"]
    assert 0.7 < useful.coverage_90["meanprocess"] <= 1
    assert "one scale up" in useful.attrs["note"]


def test_counts_that_lost_their_record_are_not_averaged(districts):
    counties, tracts = districts
    result = mp.downscale(counties, tracts, value="cases", kind="count", weights="people", covariates=[], draws=5)
    result.attrs = {}
    with pytest.raises(mp.InputError, match="average it or sum it"):
        mp.aggregate(result, counties)


def test_an_earlier_result_leaves_nothing_in_a_later_one(districts):
    counties, tracts = districts
    earlier = mp.downscale(counties, tracts, value="cases", kind="count", weights="people", covariates=[], draws=5)
    later = mp.downscale(counties, earlier, value="cases", covariates=[])
    assert {name for name in later if name.startswith("cases")} == {"cases", "cases_std"}
