import numpy as np
import pandas as pd
import pytest
import xarray as xr
from map_scores import covered, rmse

import meanprocess as mp


@pytest.fixture(scope="module")
def record(scene):
    """Sixty past days and four new ones, with a lasting pattern and one that follows each day's wind."""
    hills = scene((20, 20))
    days = hills.days(64, lasting=0.7)
    wind = xr.DataArray(np.random.default_rng(0).normal(size=64), {"time": days.time})
    days = (days + 0.5 * wind * hills.noise(1, seed=5)).rename("tas")
    past, truth = days[:60], days[60:]
    return hills, past, truth, mp.MapModel().fit(hills.coarsen(truth), hills.height, history=past)


def test_past_fields_beat_their_mean_which_beats_none(record):
    hills, past, truth, model = record
    result, coarse = model.predict(), hills.coarsen(truth)
    usual, plain = (mp.downscale(coarse, hills.height, history=each) for each in (past.mean("time"), None))
    assert rmse(result.tas - truth) < 0.8 * rmse(usual.tas - truth) < 0.6 * rmse(plain.tas - truth)
    assert 0.82 < covered(result, truth) < 0.97
    np.testing.assert_allclose(hills.coarsen(result.tas), coarse)
    assert model.explain().share["history"] > 0.2


def test_a_climatology_has_an_honest_spread_where_the_fine_pattern_lasts(scene):
    hills = scene((24, 24))
    days = hills.days(36, lasting=0.7)
    result = mp.downscale(hills.coarsen(days[30:]), hills.height, history=days[:30].mean("time"))
    assert 0.75 < covered(result, days[30:]) < 0.97


def test_four_degrees_in_give_four_degrees_out(record):
    hills, past, truth, model = record
    warmer = mp.downscale(hills.coarsen(truth) + 4, hills.height, history=past)
    np.testing.assert_allclose(warmer.tas - model.predict().tas, 4, atol=0.01)


def test_clouds_empty_dates_and_pixels_never_seen(record):
    hills, past, truth, model = record
    clear = xr.concat([hills.noise(2, seed) > -0.5 for seed in range(60)], past.time)
    clear[7], clear[:, :3, :2] = False, False
    result = mp.downscale(hills.coarsen(truth), hills.height, history=past.where(clear))
    assert rmse((result.tas - truth)[:, 4:]) < 1.5 * rmse(model.predict().tas - truth)
    assert 0.8 < covered(result, truth) < 0.98
    never = np.s_[:, :3, :2]
    assert rmse((result.tas - truth)[never]) < 1.5
    assert rmse(((result.tas - truth) / result.tas_std)[never]) < 2


def test_layout_order_and_calendar_change_nothing(record):
    hills, past, truth, model = record
    other = past.convert_calendar("all_leap")[::-1, ::-1].transpose("lon", "time", "lat").rename("t2m").to_dataset()
    result = mp.downscale(
        hills.coarsen(truth).convert_calendar("360_day", align_on="year"), hills.height, history=other
    )
    np.testing.assert_allclose(result.tas, model.predict().tas, atol=0.01)


@pytest.mark.parametrize("form", ["dates", "360 days", "by month"])
def test_the_season_is_followed(scene, form):
    hills = scene((16, 16))
    days = hills.days(38).assign_coords(time=pd.date_range("2017-01-01", periods=38, freq="MS"))
    # The pattern averages to nothing in each cell, so only the date can tell its sign.
    pattern = xr.DataArray(np.indices((16, 16)).sum(axis=0) % 2 - 0.5, hills.height.coords)
    days = (days + 2 * np.cos(2 * np.pi * days.time.dt.dayofyear / 365) * pattern).rename("tas")
    days = days.convert_calendar("360_day", align_on="date") if form == "360 days" else days
    past, truth = days[:36].groupby("time.month").mean() if form == "by month" else days[:36], days[36:]
    assert rmse(mp.downscale(hills.coarsen(truth), hills.height, history=past).tas - truth) < 0.3


def test_a_product_s_own_past_corrects_it(record):
    hills, past, truth, _ = record
    bias = 2 + hills.coarsen(hills.noise(3, seed=8))
    coarse = (hills.coarsen(xr.concat([past, truth], "time")) + bias).rename("tas")
    model = mp.MapModel().fit(coarse, hills.height, history=past)
    for result in (model.predict().sel(time=truth.time), model.condition(coarse[60:], hills.height).predict()):
        assert rmse(result.tas - truth) < 0.3
        assert rmse(hills.coarsen(result.tas_bias) - bias) < 0.1
    np.testing.assert_allclose(model.explain().loc["tas", ["bias", "gain"]].astype(float), [bias.mean(), 1], atol=0.02)
    exact = mp.downscale(coarse[50:], hills.height, history=past, bias=False)
    np.testing.assert_allclose(hills.coarsen(exact.tas), coarse[50:])


def test_history_goes_with_stations_bounds_and_draws(record):
    hills, past, truth, _ = record
    past, truth = ((each - 12).clip(min=0) for each in (past, truth))
    gauges = hills.gauges(truth, 25, error=0)
    result = mp.downscale(
        hills.coarsen(truth) + 1, hills.height, history=past, stations=gauges, bounds=(0, None), draws=100
    )
    assert result.tas_draws.min() >= 0
    assert rmse(result.tas - truth) < 0.45
    np.testing.assert_allclose((result.tas_draws.std("draw") / result.tas_std).where(truth > 1).median(), 1, atol=0.1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda past: past.expand_dims(member=2), "Give it one, of past dates"),
        (lambda past: xr.Dataset({"a": past, "b": past}), "none is 'tas'"),
        (lambda past: past.coarsen(lat=2, lon=2).mean(), "2 times as wide"),
        (lambda past: past * np.nan, "history has no value"),
        (lambda past: past.where(past < past.max(), np.inf), "history is infinite"),
        (lambda past: past.assign_coords(lon=past.lon + 40), "overlap"),
    ],
)
def test_a_slip_in_the_history_is_named(record, spoil, message):
    hills, past, truth, _ = record
    with pytest.raises(mp.InputError, match=message):
        mp.downscale(hills.coarsen(truth), hills.height, history=spoil(past))


def test_a_history_may_reach_far_beyond_the_map(scene):
    world, part = scene((80, 8), corner=(-5, 0), step=1), np.s_[..., 72:, :]
    days = world.days(2)
    result = mp.downscale(world.coarsen(days[1])[18:], world.height[part], history=days[0])
    assert rmse(result.tas - days[1][part]) < 0.4


def test_a_history_in_other_units_is_named(record):
    hills, past, truth, model = record
    coarse = hills.coarsen(truth).assign_attrs(units="degC")
    with pytest.warns(mp.MeanprocessWarning, match="kelvins"):
        model.condition(coarse, hills.height, history=past + 273.15)
    with pytest.raises(mp.InputError, match="'hPa' and 'degC'"):
        model.condition(coarse, hills.height, history=(past + 1000).assign_attrs(units="hPa"))


def test_one_code_for_a_missing_value_in_the_history_spoils_nothing(record):
    hills, past, truth, model = record
    spoiled = past.copy()
    spoiled[9, 5, 5] = -9999
    with pytest.warns(mp.MeanprocessWarning, match="history.*-9999"):
        result = mp.downscale(hills.coarsen(truth), hills.height, history=spoiled)
    assert abs(result.tas - model.predict().tas).max() < 0.2


def test_the_zero_of_the_scale_changes_nothing(record):
    hills, past, truth, model = record
    result, pascals = (
        model.predict(),
        mp.downscale(hills.coarsen(truth) + 101_325, hills.height, history=past + 101_325),
    )
    np.testing.assert_allclose(pascals.tas - 101_325, result.tas, atol=1e-3)
    np.testing.assert_allclose(pascals.tas_std, result.tas_std, rtol=0.01)


def test_a_history_helps_stations_alone(record):
    hills, past, truth, _ = record
    gauges = hills.gauges(truth, 25)
    helped, plain = (
        mp.downscale(None, hills.height, stations=gauges, value="tas", history=each) for each in (past, None)
    )
    assert rmse(helped.tas - truth) < 0.5 * rmse(plain.tas - truth)
