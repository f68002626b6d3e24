"""A climate model that runs free, beside a record, through whole years of simulated seasons."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import meanprocess as mp
from meanprocess.cli import main

NOW, LATER = slice("1991", "1996"), slice("2071", "2076")


def weather(hills, time, seed, rough=0.4):
    """Standard normal in each pixel, and correlated by 0.7 from one step to the next."""
    noise = np.random.default_rng(seed).normal(size=(3, time.size, *hills.height.shape))
    smooth, fine = (
        gaussian_filter(each, (0, width, width), mode="wrap") for each, width in zip(noise, (3, 0.8), strict=False)
    )
    fields = noise[2, :, :1, :1] + smooth / smooth.std() + rough * fine / fine.std()
    fields = lfilter([1], [1, -0.7], fields, axis=0)
    return xr.DataArray(fields / fields.std(), {"time": time, **hills.height.coords}, ("time", *hills.height.dims))


def summer(series):
    return -np.cos(2 * np.pi * series.time.dt.dayofyear / series.time.dt.days_in_year)


def steps(years, calendar="standard"):
    options = {"freq": "3D", "calendar": calendar, "use_cftime": calendar != "standard"}
    return xr.date_range(f"{years.start}-01-01", f"{years.stop}-12-30", **options)


class World(NamedTuple):
    hills: object
    record: xr.DataArray
    model: xr.DataArray


@pytest.fixture(scope="module")
def warmth(scene):
    """The model has 360 days, and is too cold in winter and too lively. It warms by 3 K, and more on its warm days."""
    hills = scene((12, 12))
    seen = weather(hills, steps(NOW), 0)
    record = 20 - 0.0065 * hills.height + 8 * summer(seen) + 2 * seen
    runs = [weather(hills, steps(years, "360_day"), seed, rough=0) for seed, years in ((1, NOW), (2, LATER))]
    own = xr.concat([3 * runs[0], 3 + 3.6 * runs[1]], "time")
    model = hills.coarsen(11 + 11 * summer(own) + own)
    return World(hills, record.transpose(*seen.dims).rename("tas"), model.transpose(*seen.dims).rename("tas"))


@pytest.fixture(scope="module")
def fitted(warmth):
    with pytest.warns(mp.MeanprocessWarning, match="taken to run free"):
        return mp.MapModel().fit(warmth.model, warmth.hills.height, history=warmth.record)


@pytest.fixture(scope="module")
def result(fitted):
    return fitted.predict(draws=2)


def anomalies(series):
    return series.groupby("time.month") - series.groupby("time.month").mean()


def monthly(series):
    return series.mean(set(series.dims) - {"time"}).groupby("time.month").mean()


def test_draws_have_the_record_s_seasons_variance_memory_and_detail(warmth, fitted, result):
    record, draws = warmth.record, result.tas_draws.sel(time=NOW)
    assert fitted.paired_ is False
    assert abs(monthly(warmth.model.sel(time=NOW)) - monthly(record)).max() > 4
    assert abs(monthly(draws) - monthly(record)).max() < 0.8
    assert abs(draws.mean(["time", "draw"]) - record.mean("time")).max() < 0.2
    own, true = anomalies(draws), anomalies(record)
    assert own.std() == pytest.approx(float(true.std()), rel=0.07)
    assert xr.corr(own, own.shift(time=1)) == pytest.approx(float(xr.corr(true, true.shift(time=1))), abs=0.1)
    assert own.diff("lon").std() == pytest.approx(float(true.diff("lon").std()), rel=0.15)


def test_the_model_keeps_its_days_and_its_change_in_each_quantile(warmth, result):
    model, cells = anomalies(warmth.model), anomalies(warmth.hills.coarsen(result.tas))
    assert xr.corr(model.sel(time=NOW), cells.sel(time=NOW)) > 0.95

    def change(series):
        return series.sel(time=LATER).quantile([0.1, 0.5, 0.9]) - series.sel(time=NOW).quantile([0.1, 0.5, 0.9])

    assert np.ptp(change(model).values) > 1
    np.testing.assert_allclose(change(cells), change(model), atol=0.3)


def test_there_is_no_step_between_months(warmth, result):
    correction = (result.tas.mean(["lat", "lon"]) - warmth.model.mean(["lat", "lon"])).sel(time=NOW)
    jumps, turns = abs(correction.diff("time")), correction.time.dt.month.diff("time") != 0
    assert jumps[turns].mean() < 1.15 * jumps[~turns].mean()


def test_a_change_far_beyond_the_record_passes_whole(warmth, fitted, result):
    hotter = fitted.condition(warmth.model.sel(time=LATER) + 40, warmth.hills.height).predict()
    np.testing.assert_allclose(hotter.tas - result.tas.sel(time=LATER), 40, atol=0.01)


def test_the_spread_of_a_mean_has_the_error_of_the_mapping(warmth, fitted):
    draws = fitted.condition(warmth.model.sel(time="2071"), warmth.hills.height).predict(draws=30).tas_draws
    years = warmth.record.mean(["lat", "lon"]).groupby("time.year").mean()
    # The cells fix the map's mean, so all of its spread is that of two means of six years.
    expected = float(years.std(ddof=1)) * np.sqrt(2 / 6)
    assert draws.mean(["time", "lat", "lon"]).std() == pytest.approx(expected, rel=0.35)


def test_a_saved_model_corrects_a_new_scenario_from_the_command_line(warmth, fitted, result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted.save("model.json")
    (warmth.model.sel(time=LATER) + 1).to_netcdf("scenario.nc")
    warmth.hills.height.to_netcdf("height.nc")
    command = "downscale scenario.nc height.nc --model model.json --paired false --chunks 16 -o out.nc"
    assert main(command.split()) == 0
    np.testing.assert_allclose(xr.load_dataset("out.nc").tas, result.tas.sel(time=LATER) + 1, atol=0.01)


def test_a_long_record_is_lazy_in_time_and_gives_the_same(warmth, fitted, result):
    lazy = fitted.condition(warmth.model, warmth.hills.height.chunk()).predict(draws=2)
    assert max(lazy.tas_draws.chunksizes["time"]) < lazy.time.size
    xr.testing.assert_allclose(lazy.compute(), result, atol=1e-3)


def test_each_member_has_its_own_correction(warmth):
    now = warmth.model.sel(time=slice("1991", "1993"))
    members = xr.concat([now, 1.5 * now + 2], pd.Index(["a", "b"], name="member"))
    record = warmth.record.sel(time=slice("1991", "1993"))
    model = mp.MapModel(paired=False).fit(members, warmth.hills.height, history=record)
    both = model.predict().tas
    assert abs(both.sel(member="a") - both.sel(member="b")).mean() < 0.1
    alone = model.condition(members.sel(member="b"), warmth.hills.height).predict().tas
    np.testing.assert_allclose(alone, both.sel(member="b"), atol=0.01)
    with pytest.raises(mp.InputError, match="corrects each member by itself"):
        model.condition(members.assign_coords(member=["a", "c"]), warmth.hills.height)


def test_the_record_may_be_stations(warmth):
    hills, record, model = warmth
    gauges = hills.gauges(record, 20)
    fit = mp.MapModel(paired=False).fit(model, hills.height, stations=gauges)
    found = fit.predict().tas
    now = found.sel(time=NOW)
    assert np.sqrt(((now.mean("time") - record.mean("time")) ** 2).mean()) < 0.3
    assert anomalies(now).std() == pytest.approx(float(anomalies(record).std()), rel=0.12)
    change = model.sel(time=LATER).mean() - model.sel(time=NOW).mean()
    assert found.sel(time=LATER).mean() - now.mean() == pytest.approx(float(change), abs=0.1)
    with pytest.raises(mp.InputError, match="runs free of the stations"):
        mp.validate(model, hills.height, stations=gauges)
    again = fit.condition(model.sel(time=LATER), hills.height).predict().tas
    assert abs(again - found.sel(time=LATER)).mean() < 0.05


@pytest.mark.filterwarnings("ignore:.*stick out")
def test_rain_gets_the_record_s_dry_days_and_keeps_its_ratio(scene):
    hills, years = scene((12, 12)), slice("1991", "1994")
    record = (2 * weather(hills, steps(years), 3) - 0.8).clip(min=0) ** 2 * hills.height / 1000
    drizzle = (weather(hills, steps(years), 4, rough=0) + 1.5).clip(min=0) ** 2
    # These cells do not nest in the pixels, so neighbours share some.
    now = drizzle.interp({dim: drizzle[dim].values[1] + 0.8 * np.arange(4) - 0.1 for dim in ("lat", "lon")}).rename(
        "pr"
    )
    later = 0.8 * now.assign_coords(time=now.time + pd.Timedelta(days=29220))
    model = xr.concat([now, later], "time")
    draws = mp.downscale(model, hills.height, history=record.rename("pr"), paired=False, draws=2).pr_draws
    present = draws.sel(time=years)
    assert (now > 0.1).mean() > 2 * (record > 0.1).mean()
    assert (present > 0.1).mean() == pytest.approx(float((record > 0.1).mean()), rel=0.15)
    assert present.mean() == pytest.approx(float(record.mean()), rel=0.07)
    assert draws.sel(time=slice("2060", None)).mean() / present.mean() == pytest.approx(0.8, abs=0.03)
    assert 0 <= draws.min() <= draws.max() < 3 * record.max()


def test_a_reanalysis_pairs_and_its_correction_does_not_run_away(warmth):
    hills, record = warmth.hills, warmth.record.sel(time=slice("1991", "1993"))
    cells = hills.coarsen(record)
    # It has half of each day's pattern, so within the record's range its patterns are doubled.
    level, usual = cells.mean(["lat", "lon"]), (cells - cells.mean(["lat", "lon"])).mean("time")
    reanalysis = ((cells + level + usual) / 2).rename("tas")
    model = mp.MapModel().fit(reanalysis, hills.height, history=record)
    assert model.paired_ is True
    tilt = xr.DataArray([-1.0, 0, 1], {"lon": cells.lon})

    def gain(size):
        before, after = (
            model.condition(reanalysis[:5] + each * tilt, hills.height).predict().tas for each in (0, size)
        )
        return float((hills.coarsen(after - before) * tilt).mean() / (tilt**2).mean() / size)

    assert gain(0.1) == pytest.approx(2, abs=0.2)
    assert gain(50) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda world: world._replace(model=world.model.sel(time=LATER)), "needs 2 years or more"),
        (lambda world: world._replace(record=world.record[world.record.time.dt.month < 4]), "Select the seasons"),
    ],
)
def test_what_cannot_be_corrected_is_refused(warmth, spoil, message):
    hills, record, model = spoil(warmth)
    with pytest.raises(mp.InputError, match=message):
        mp.downscale(model, hills.height, history=record, paired=False)
