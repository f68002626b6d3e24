import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import meanprocess as mp


def test_ones_as_a_mean_and_as_a_total():
    fine = xr.DataArray(np.arange(144.0).reshape(12, 12), {"y": np.arange(12.0), "x": np.arange(12.0)})
    ones = xr.ones_like(fine).coarsen(y=3, x=3).mean()
    for kind, expected in (("mean", 1), ("total", 1 / 9)):
        result = mp.downscale(ones, fine, kind=kind)
        np.testing.assert_allclose(result.value, expected)
        assert result.attrs["kind"] == json.loads(result.meanprocess_options)["kind"] == kind


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 999), st.integers(2, 4), st.sampled_from(["total", "count"]))
def test_totals_and_their_draws_are_conserved(seed, block, kind):
    rng, side = np.random.default_rng(seed), 3 * block
    people = xr.DataArray(
        rng.lognormal(3, 2, (side, side)), {"y": np.arange(side), "x": np.arange(side)}, name="people"
    )
    totals = people.copy(data=rng.poisson(people / 9) * 1.0).coarsen(y=block, x=block).sum() * (
        rng.random((3, 3)) > 0.2
    )
    result = mp.downscale(totals.rename("n"), np.log(people), kind=kind, weights=people, draws=4)
    for field in (result.n, result.n_draws):
        assert field.min() >= 0
        assert abs(field.coarsen(y=block, x=block).sum() - totals).max() < 1e-6


@pytest.mark.parametrize("bounds", [(0, None), (0, 2), (None, 2)])
def test_bounds_hold_for_means_quantiles_and_draws(scene, bounds):
    hills = scene()
    truth = (hills.truth - hills.truth.median()).clip(*bounds)
    coarse = hills.coarsen(truth)
    result = mp.downscale(coarse, hills.height, bounds=bounds, quantiles=[0.001, 0.999], draws=6)
    for name in ("tas", "tas_quantiles", "tas_draws"):
        assert (result[name] == result[name].clip(*bounds)).all()
    for name in ("tas", "tas_draws"):
        assert abs(hills.coarsen(result[name]) - coarse).max() < 1e-5
    assert abs(result.tas - truth).mean() < 0.5 * abs(coarse.reindex_like(truth, method="nearest") - truth).mean()


def test_draws_have_the_stated_spread_are_joint_across_tiles_and_follow_the_seed(scene):
    hills = scene((32, 32))
    result = mp.downscale(hills.coarse, hills.height, draws=300, quantiles=[0.05, 0.5], random_state=3)
    errors = (result.tas_draws - result.tas) / result.tas_std
    assert 0.85 < errors.std("draw").median() < 1.15
    assert 0.03 < (result.tas_draws < result.tas_quantiles[0]).mean() < 0.07
    alike = (errors * errors.shift(lon=1)).mean(["draw", "lat"])[4::4]
    assert alike.min() > 0.6 * alike.median() > 0
    small = scene((12, 12))
    first, again, other = (mp.downscale(small.coarse, small.height, draws=2, random_state=seed) for seed in (1, 1, 2))
    assert first.identical(again)
    assert not np.allclose(first.tas_draws, other.tas_draws)


@pytest.mark.parametrize("noise", [1.0, "learn", "by cell"])
def test_noisy_values_are_smoothed(scene, noise):
    hills = scene((40, 40))
    noisy = hills.coarse + np.random.default_rng(0).normal(size=(10, 10))
    result = mp.downscale(noisy, hills.height, noise=xr.ones_like(noisy).T[::-1] if noise == "by cell" else noise)
    assert (hills.coarsen(result.tas) - hills.coarse).std() < 0.75
    assert (abs(result.tas - hills.truth) < 1.645 * result.tas_std).mean() > 0.75


def test_slices_keep_their_calendar_level_and_amplitude(scene):
    hills = scene()
    time = xr.date_range("2001-02-29", periods=3, calendar="360_day", use_cftime=True)
    coarse = xr.concat([hills.coarse, 5 * hills.coarse + 100, hills.coarse * np.nan], pd.Index(time, name="time"))
    result = mp.downscale(coarse.transpose("lat", "time", "lon"), hills.height)
    assert result.tas.dims == ("time", "lat", "lon")
    assert (result.time == time).all()
    np.testing.assert_allclose(result.tas[1], 5 * result.tas[0] + 100)
    np.testing.assert_allclose(result.tas_std[1], 5 * result.tas_std[0], rtol=1e-4)
    assert (result.tas_std[2] > 10 * result.tas_std[1]).all()


def test_covariates_are_aligned_in_time(scene):
    days, time = [scene(seed=seed) for seed in range(3)], pd.date_range("2020-01-01", periods=3, name="time")
    truth, height = (xr.concat([getattr(day, name) for day in days], time) for name in ("truth", "height"))
    coarse = days[0].coarsen(truth)[:2].expand_dims(member=2)
    result = mp.downscale(coarse, height[::-1])
    assert result.tas.dims == ("member", "time", "lat", "lon")
    assert (result.tas - truth).std() < 0.3
    with pytest.raises(mp.InputError, match="lacks these steps of coarse's 'time': '2020-01-01"):
        mp.downscale(coarse, height[1:])
    with pytest.raises(mp.InputError, match="3 steps along 'time', which coarse lacks"):
        mp.downscale(days[0].coarse, height)


def test_neighbours_on_opposite_bounds_that_share_pixels_are_reported():
    pixels, cells = (np.arange(10) + 0.5) / 10, (np.arange(4) + 0.5) / 4
    fine = xr.DataArray(np.random.default_rng(0).random((10, 10)), {"y": pixels, "x": pixels}, name="height")
    coarse = xr.DataArray(np.tile([0, 1, 0.5, 0.3], (4, 1)), {"y": cells, "x": cells}, name="cloud")
    with pytest.warns(mp.MeanprocessWarning, match=r"4 coarse values are missed by up to 0\.2"):
        mp.downscale(coarse, fine, bounds=(0, 1))


@pytest.mark.parametrize("noise", [0.05, "learn"])
def test_a_wild_slice_does_not_widen_a_calm_one(scene, noise):
    hills = scene()
    calm, wild = (hills.over(2) * xr.DataArray([1, times], dims="time") for times in (1, 50))
    spreads = [mp.downscale(each, hills.height, noise=noise, value="tas").tas_std[0].mean() for each in (calm, wild)]
    np.testing.assert_allclose(*spreads, rtol=0.3)


@pytest.mark.parametrize(("bounds", "floor"), [((0, None), -1.0), ((0, None), 0.1), ((0, 4), 0.1)])
def test_bounded_draws_have_the_stated_spread(scene, bounds, floor):
    hills = scene()
    truth = (1 + hills.noise(3, seed=1) + 0.4 * hills.noise(1, seed=2)).clip(floor, 3.9).rename("tas")
    coarse = hills.coarsen(truth.clip(min=0)).where(lambda cells: (cells > 0.2) | (floor > 0), 0)
    result = mp.downscale(coarse, hills.height, bounds=bounds, draws=400)
    ratio = (result.tas_draws.std("draw") / result.tas_std).where(result.tas_std > 0.1 * result.tas_std.mean())
    np.testing.assert_allclose(ratio.median(), 1, atol=0.07)
    clear = result.tas > result.tas_std
    np.testing.assert_allclose(ratio.where(clear).quantile([0.05, 0.95]), 1, atol=0.2)
    # A limit that the manual states: nearer the bound, the cell's mean cuts a tail that the stated spread keeps.
    low, high = ratio.where(~clear).quantile([0.05, 0.95])
    assert 0.45 < low < high < 1.1


@pytest.mark.filterwarnings("ignore:The values show no sign")
def test_a_dry_month_is_dry_on_grids_that_do_not_nest(scene):
    hills, cells = scene(), scene((7, 9), step=0.71, corner=(40.02, -100.1))
    months = xr.concat([cells.truth, 0 * cells.truth], "time")[:, :, :8]
    with pytest.warns(mp.MeanprocessWarning, match="stick out"):
        result = mp.downscale(months, hills.height, bounds=(0, None), quantiles=[0.99], draws=2, extrapolate=True)
    assert all(abs(each.isel(time=1)).max(skipna=False) < 1e-12 for each in result.data_vars.values())


@pytest.mark.filterwarnings("ignore:The values show no sign")
def test_rain_has_dry_pixels_in_wet_cells_and_no_square_edges(scene):
    hills = scene((48, 48), 6)
    rain = (5 * (hills.noise(4, seed=1) + 0.35 * hills.noise(1.2, seed=2) - 0.3).clip(min=0) ** 1.5).rename("rain")
    coarse = hills.coarsen(rain)
    result = mp.downscale(coarse, hills.height, bounds=(0, None), draws=30, quantiles=[0.05])
    wet = coarse.reindex_like(rain, method="nearest") > 0
    np.testing.assert_allclose((result.rain_draws == 0).where(wet).mean(), (rain == 0).where(wet).mean(), rtol=0.3)
    assert (result.rain_quantiles == 0).where(wet).mean() > (rain == 0).where(wet).mean()
    for dim, other in (("lat", "lon"), ("lon", "lat")):
        steps = abs(result.rain_draws.diff(dim)).mean(["draw", other]).to_numpy()
        assert steps[5::6].mean() < 1.25 * np.delete(steps, np.s_[5::6]).mean()


def test_one_outlying_cell_is_named_and_stays_in_its_place(scene):
    hills = scene((24, 24))
    coarse = hills.coarse
    coarse[0, 0] = 1e7
    with pytest.warns(mp.MeanprocessWarning, match=r"'tas' is 1e\+07 at .*40\.5"):
        result = mp.downscale(coarse, hills.height)
    assert abs(result.tas - hills.truth)[4:].max() < 1
    assert result.tas_std[4:].max() < 1


def test_cell_methods_say_that_cells_are_totals_and_the_rest_is_kept(scene):
    hills = scene((12, 12))
    coarse = hills.coarse.assign_attrs(cell_methods="time: maximum area: sum")
    with pytest.warns(mp.MeanprocessWarning, match="taken as a total"):
        result = mp.downscale(coarse, hills.height)
    np.testing.assert_allclose(result.tas.sum(), coarse.sum())
    assert result.tas.cell_methods == "time: maximum area: sum"
    assert mp.downscale(coarse, hills.height, kind="mean").tas.cell_methods == "time: maximum area: mean"


def test_steps_that_agree_to_seven_digits_differ(scene):
    hills = scene((12, 12))
    with pytest.raises(mp.InputError, match=r"lacks these steps.*2459000\.25"):
        mp.downscale(
            hills.coarse.expand_dims(day=[2459000.25, 2459001.0]), hills.height.expand_dims(day=[2459000.0, 2459001.0])
        )


@pytest.mark.filterwarnings("ignore::meanprocess.MeanprocessWarning")
def test_wet_and_dry_cells_that_share_a_coast_s_few_pixels_stay_in_range(scene):
    hills, cells, rng = scene((16, 16)), scene((7, 7), step=0.63, corner=(39.9, -100.1)), np.random.default_rng(0)
    land = hills.height.where(hills.noise(1, seed=3) > 0)
    rain = cells.truth.expand_dims(member=12).copy(data=rng.normal(size=(12, 7, 7)).clip(min=0) ** 4)
    result = mp.downscale(rain, land, bounds=(0, None), draws=2)
    assert max(result.tas.max(), result.tas_draws.max()) < 30 * rain.max()
