"""Values over intervals. What the door hands on is compared with means that are taken directly."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import meanprocess as mp
from meanprocess.cli import main
from meanprocess.maps._problem import Data, Options, read_problem
from meanprocess.maps._time import Intervals

pytestmark = pytest.mark.filterwarnings("error::meanprocess.MeanprocessWarning")
HOUR = pd.Timedelta("1h")
AXES = {"lat": 45 + 0.1 * np.arange(8), "lon": 7 + 0.1 * np.arange(8)}
HEIGHT = xr.DataArray(np.random.default_rng(0).random((8, 8)) * 900, AXES, name="height")
SITES = {
    "lat": xr.DataArray([0, 1, 3, 4, 6, 7], dims="station"),
    "lon": xr.DataArray([5, 1, 7, 3, 0, 6], dims="station"),
}


def weather(periods, freq, start="2021-01-01", **options):
    time = xr.date_range(start, periods=periods, freq=freq, name="time", **options)
    rng = np.random.default_rng(1)
    level = xr.DataArray(3 * rng.normal(size=periods) - 4 * np.cos(np.asarray(time.hour) * np.pi / 12), [time])
    return (level + 15 - 0.006 * HEIGHT + 0.1 * rng.normal(size=(periods, 8, 8))).rename("tas")


def cells(fine):
    return fine.coarsen(lat=2, lon=2).mean()


def gauges(fine):
    return fine.isel(SITES).to_dataframe().reset_index()


def door(coarse, stations=None, history=None, fine=HEIGHT):
    return read_problem(Data(coarse, fine, stations, history), Options(value="tas"))


def readings(problem):
    """Of shape (n_slices, n_stations), from south to north."""
    values = problem.problem.scenes[0].observations.values[-6:]
    return values[np.argsort([5, 1, 7, 3, 0, 6]).argsort()].T


def with_bounds(monthly):
    """Stamped at the end of each month, as CESM does."""
    starts = monthly.indexes["time"]
    ends = starts.shift(1, "MS")
    data = monthly.to_dataset().assign_coords(time=("time", ends, {"bounds": "time_bnds"}))
    return data.assign(time_bnds=(("time", "nv"), np.column_stack([starts, ends])))


@pytest.mark.parametrize(
    ("stamps", "method", "start", "end"),
    [
        (["2021-02-01", "2021-03-01"], None, "2021-02-01", "2021-03-01"),
        (["2021-02-28", "2021-03-31"], None, "2021-02-01", "2021-03-01"),
        (["2021-02-15 00:00", "2021-03-16 12:00"], None, "2021-02-01", "2021-03-01"),
        (["2020-12-01", "2021-03-01", "2021-06-01"], None, "2020-12-01", "2021-03-01"),
        (["2020-12-31", "2021-12-31"], None, "2020-01-01", "2021-01-01"),
        (["2020-07-01", "2021-07-01"], None, "2020-07-01", "2020-08-01"),
        (["2021-01-10", "2021-01-17", "2021-01-24"], "mean", "2021-01-04", "2021-01-11"),
        (["2021-01-21", "2021-02-01", "2021-02-11"], "sum", "2021-01-21", "2021-02-01"),
        (["2021-01-05", "2021-02-20", "2021-02-23"], None, "2021-01-05", "2021-01-06"),
        (["2021-01-05 12:00", "2021-01-06 12:00"], "mean", "2021-01-05", "2021-01-06"),
        (["2021-01-05", "2021-01-06"], "point", "2021-01-05", "2021-01-05"),
        (["2021-01-05 00:30", "2021-01-05 01:30"], "mean", "2021-01-05", "2021-01-05 01:00"),
        (["2021-01-05 03:00", "2021-01-05 06:00"], None, "2021-01-05 03:00", "2021-01-05 03:00"),
    ],
)
def test_the_first_step_by_spacing_and_method(stamps, method, start, end):
    found = Intervals.of(pd.to_datetime(stamps), method=method).bounds()[0]
    assert list(map(pd.Timestamp, found)) == [pd.Timestamp(start), pd.Timestamp(end)]


@pytest.mark.parametrize(
    ("periods", "own", "theirs"), [(90, "D", "MS"), (90, "D", "ME"), (28, "D", "7D"), (72, "h", "D"), (730, "D", "YS")]
)
def test_readings_are_averaged_over_the_map_s_steps(periods, own, theirs):
    truth = weather(periods, own)
    means = truth.resample(time=theirs).mean()
    np.testing.assert_allclose(readings(door(cells(means), gauges(truth))), means.isel(SITES))


@pytest.mark.parametrize("are_means", [False, True])
@pytest.mark.parametrize(
    ("own", "count", "place"), [("D", 7, 0), ("D", 8, 7), ("h", 24, 12), ("h", 24, 0), ("h", 3, 0)]
)
def test_a_denser_source_shows_whether_bare_stamps_are_means_or_samples(own, count, place, are_means):
    truth = weather(12 * count, own)
    sparse = truth[place::count]
    sparse = sparse.copy(data=truth.coarsen(time=count).mean()) if are_means else sparse
    coarse = cells(sparse) + 0.1 * np.random.default_rng(0).normal(size=(12, 1, 1))
    np.testing.assert_allclose(readings(door(coarse, gauges(truth))), sparse.isel(SITES))
    np.testing.assert_allclose(door(coarse, history=truth).past.variable.data, sparse if are_means else truth)
    hindcast = door(cells(truth), history=sparse).known.hindcast[0][0]
    np.testing.assert_allclose(hindcast.T, cells(sparse).values.reshape(12, -1))


def test_gauges_are_summed_where_the_map_is_and_a_short_month_is_left_out():
    truth = weather(59, "D")
    totals = truth.resample(time="MS").sum().assign_attrs(cell_methods="time: sum")
    table = gauges(truth).query("station > 0 or time < '2021-02-10'")
    with pytest.warns(mp.MeanprocessWarning, match="In 1 case .* less than 67%"):
        found = readings(door(cells(totals), table))
    expected = totals.isel(SITES).to_numpy().copy()
    expected[1, 0] = np.nan
    np.testing.assert_allclose(found, expected)


def test_a_day_s_highest_is_compared_with_the_highest_reading():
    truth = weather(48, "h")
    highest = truth.resample(time="D").max().assign_attrs(cell_methods="time: maximum")
    np.testing.assert_allclose(readings(door(cells(highest), gauges(truth))), highest.isel(SITES))


def test_networks_that_keep_different_times_are_all_used():
    truth = weather(72, "h")
    daily = truth.resample(time="D").mean()
    by_day = gauges(daily).assign(time=lambda table: table.time + HOUR * (9 * (table.station > 3)))
    table = pd.concat([gauges(truth).query("station < 2"), by_day.query("station >= 2")])
    np.testing.assert_allclose(readings(door(cells(daily), table)), daily.isel(SITES))
    mixed = pd.concat([gauges(truth).query("station < 4"), gauges(daily).query("station >= 4")])
    np.testing.assert_allclose(readings(door(None, mixed)), truth.isel(SITES), atol=0.5)
    # One image a day at noon is a snapshot.
    np.testing.assert_allclose(readings(door(cells(truth[12::24]), gauges(truth))), truth[12::24].isel(SITES))
    with pytest.warns(mp.MeanprocessWarning, match="taken as that midnight"):
        door(cells(daily[:1]), gauges(truth))


def test_daily_stations_correct_a_three_hourly_product():
    truth = weather(24, "3h")
    result = mp.downscale(cells(truth) + 2, HEIGHT, stations=gauges(truth.resample(time="D").mean()))
    assert abs(result.tas - truth).mean() < 0.25


def test_validation_scores_readings_as_the_map_sees_them():
    truth = weather(59, "D").assign_attrs(units="degC")
    coarse = (cells(truth.resample(time="MS").mean()) + 273.15).assign_attrs(units="K")
    scores = mp.validate(coarse, HEIGHT, stations=truth.isel(SITES)).rmse
    assert scores["meanprocess"] < 0.3 and scores["product alone"] < 0.3 and scores["stations alone"] < 3


def test_a_history_is_compared_over_the_longer_interval():
    truth = weather(80, "3h")
    daily = truth.resample(time="D").mean()
    for coarse, history in ((truth, daily), (daily, truth), (daily, truth.chunk(time=8))):
        problem = door(cells(coarse), history=history)
        np.testing.assert_allclose(problem.past.variable.data, daily)
        np.testing.assert_allclose(problem.known.hindcast[0][0].T, cells(daily).values.reshape(10, -1))


def test_covariates_are_averaged_over_the_step():
    truth = weather(16, "3h")
    daily = truth.resample(time="D").mean()
    scenes = door(cells(daily), fine=truth.rename("skin")).problem.scenes
    np.testing.assert_allclose([scene.domain.fine.arrays[0] for scene in scenes], daily)
    with pytest.raises(mp.InputError, match="steps differ in length need covariates that stay the same"):
        door([cells(daily), truth], fine=truth.rename("skin"))


def test_bounds_decide_for_months_that_are_stamped_at_their_end(tmp_path):
    truth = weather(181, "D")
    monthly = truth.resample(time="MS").mean()
    coarse = with_bounds(cells(monthly))
    coarse.to_netcdf(tmp_path / "a.nc", encoding={"time": {"units": "days since 2000-01-01"}})
    for given in (coarse, xr.load_dataset(tmp_path / "a.nc").tas):
        np.testing.assert_allclose(readings(door(given, gauges(truth))), monthly.isel(SITES))
    model = mp.MapModel().fit(coarse, HEIGHT)
    result = model.predict(draws=4)
    expected = result.tas[:3].weighted(xr.DataArray([31, 28, 31], dims="time")).mean("time")
    for name in ("out.nc", "out.tif"):
        mp.io.write_map(result, tmp_path / name)
        quarters = mp.aggregate(mp.io.read_map(tmp_path / name), time="QS")
        np.testing.assert_allclose(quarters.tas[0].values.mean(), expected.mean())
        assert list(quarters.time_bnds.values[1]) == list(pd.to_datetime(["2021-04-01", "2021-07-01"]))
    np.testing.assert_allclose(model.aggregate(time="QS").tas[0], expected)
    february = model.at(pd.DataFrame({"lon": 7.0, "lat": 45.0, "time": ["2021-02-01", "2021-02-28"]}))
    np.testing.assert_allclose(february.tas, result.tas[1, 0, 0], atol=0.05)


def test_a_selected_month_is_still_a_month(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = weather(59, "D")
    monthly = truth.resample(time="MS").mean()
    cells(monthly).to_netcdf("coarse.nc")
    HEIGHT.to_netcdf("fine.nc")
    gauges(truth).to_csv("gauges.csv")
    assert (
        main(["downscale", "coarse.nc", "fine.nc", "--stations=gauges.csv", "--select=time=2021-02", "-oout.nc"]) == 0
    )
    assert abs(xr.load_dataset("out.nc").tas - monthly[1]).mean() < 0.1


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Pacific/Auckland", "America/Denver"])
def test_a_day_is_the_same_day_in_any_zone(zone, tmp_path):
    truth = weather(5, "D", "2021-03-26")
    table = gauges(truth).assign(time=lambda table: table.time.dt.tz_localize(zone))
    table.to_csv(tmp_path / "a.csv")
    for given in (table, mp.io.read_stations(tmp_path / "a.csv")):
        np.testing.assert_allclose(readings(door(cells(truth), given)), truth.isel(SITES))


def test_a_map_with_a_zone_or_periods_is_read_aggregated_and_written(tmp_path):
    truth = weather(4, "D", "2021-03-30")
    days = truth.indexes["time"]
    for time in (days.tz_localize("Europe/Berlin"), days.to_period()):
        model = mp.MapModel().fit(cells(truth).assign_coords(time=time), HEIGHT)
        result = model.predict(draws=2)
        for asked in (days, time):
            found = model.at(pd.DataFrame({"lon": 7.0, "lat": 45.0, "time": asked}))
            np.testing.assert_allclose(found.tas, result.tas[:, 0, 0], atol=0.05)
        for name in ("a.nc", "a.tif", "a.zarr"):
            mp.io.write_map(result, tmp_path / name)
            with mp.io.read_map(tmp_path / name) as stored:
                months = mp.aggregate(stored, time="MS")
            np.testing.assert_allclose(months.tas[0].mean(), result.tas[:2].mean())
            mp.io.write_map(months, tmp_path / f"months-{name}")


def test_a_forecast_goes_by_the_time_that_it_is_valid_for():
    truth = weather(3, "6h", "2021-01-03")
    issued = ((), pd.Timestamp("2021-01-01"), {"standard_name": "forecast_reference_time"})
    valid = ("step", truth.time.values, {"standard_name": "time"})
    forecast = cells(truth).drop_vars("time").rename(time="step").assign_coords(time=issued, valid_time=valid)
    table = gauges(weather(20, "6h")).query("time < '2021-01-03'")
    table = pd.concat([table, gauges(truth)])
    np.testing.assert_allclose(readings(door(forecast, table)), truth.isel(SITES))
    np.testing.assert_allclose(readings(door(forecast[1], table))[0], truth[1].isel(SITES))


def test_stations_in_local_time_are_refused_with_their_shift():
    truth = weather(96, "h")
    with pytest.raises(mp.InputError, match="far better 6 hours later"):
        door(cells(truth), gauges(truth).assign(time=lambda table: table.time - 6 * HOUR))
    zoned = gauges(truth).assign(time=lambda table: table.time.dt.tz_localize("UTC").dt.tz_convert("America/Chicago"))
    np.testing.assert_allclose(readings(door(cells(truth), zoned)), truth.isel(SITES))


@pytest.mark.parametrize(("periods", "freq"), [(1, "h"), (5, "10min"), (5, "h"), (5, "D")])
def test_clocks_that_differ_by_seconds_give_one_step(periods, freq):
    truth = weather(periods, freq)
    table = gauges(truth)
    table["time"] += pd.to_timedelta(np.random.default_rng(0).integers(-20, 20, len(table)), "s")
    for coarse in (None, cells(truth)):
        problem = door(coarse, table)
        np.testing.assert_array_equal(problem.slices.dates(), truth.time)
        np.testing.assert_allclose(readings(problem), truth.isel(SITES))


def test_sums_over_time_are_summed():
    model = mp.MapModel().fit(cells(weather(4, "D", "2021-01-30")).assign_attrs(cell_methods="time: sum"), HEIGHT)
    result = model.predict(draws=50)
    by_draws, by_covariance = mp.aggregate(result, time="MS"), model.aggregate(time="MS")
    for found in (by_draws, by_covariance):
        np.testing.assert_allclose(found.tas, result.tas.resample(time="MS").sum())
        assert found.tas.cell_methods == "time: sum area: mean"
    assert by_draws.tas_std.mean() == pytest.approx(by_covariance.tas_std.mean().item(), rel=0.2)


def test_a_calendar_of_360_days(squares, tmp_path):
    truth = weather(4, "D", "2010-02-29", calendar="360_day")
    model = mp.MapModel().fit(cells(truth), HEIGHT)
    found = model.at(pd.DataFrame({"lon": [7.0], "lat": 45.0, "time": "2010-02-30"}))
    np.testing.assert_allclose(found.tas, model.predict().tas[1, 0, 0], atol=0.05)
    regions = mp.aggregate(model.predict(draws=2), squares(0.3, 2, (7, 45), 4326))
    mp.io.write_map(regions, tmp_path / "a.gpkg")
    months = mp.aggregate(mp.io.read_map(tmp_path / "a.gpkg"), time="MS")
    np.testing.assert_allclose(np.stack(months.tas), np.stack(regions.tas).reshape(4, 2, 2).mean(axis=2))
    real = gauges(weather(3, "D", "2010-02-28"))
    with warnings.catch_warnings(action="ignore"):
        assert np.isnan(readings(door(cells(truth), real))).all(axis=1).tolist() == [True, True, False, False]


@pytest.fixture
def years(districts):
    """Counties and tracts with a row for each year. Half of the tracts triple their people."""
    counties, tracts = districts
    rng, rows = np.random.default_rng(0), {"coarse": [], "fine": []}
    for year, growth in ((2001, 1), (2002, 3)):
        fine = tracts.assign(time=f"{year}-01-01", people=tracts.people * np.where(tracts.index % 2, growth, 1))
        sums = fine.assign(cases=rng.poisson(0.002 * fine.people)).groupby("county")[["cases", "people"]].sum()
        rows["fine"].append(fine.drop(columns="cases"))
        rows["coarse"].append(counties.assign(time=f"{year}-01-01", **sums))
    return [pd.concat(each, ignore_index=True).sample(frac=1, random_state=0) for each in rows.values()]


def test_counts_by_area_and_period(years, tmp_path):
    counties, tracts = years
    model = mp.MapModel(value="cases", kind="count", weights="people", covariates=[]).fit(counties, tracts)
    result = model.predict(draws=20)
    assert result.index.equals(tracts.index)
    np.testing.assert_allclose(result.groupby(["time", "county"]).cases.sum(), counties.sort_index().cases)
    np.testing.assert_allclose(result.cases / result.people, 0.002, rtol=0.4)
    mp.io.write_map(result, tmp_path / "a.gpkg")
    totals = result.groupby("name").cases.sum()
    for whole in (mp.aggregate(mp.io.read_map(tmp_path / "a.gpkg"), time="all"), model.aggregate(time="all")):
        np.testing.assert_allclose(whole.cases, totals[whole.name])
    for by_county in (mp.aggregate(result, counties), model.aggregate(counties)):
        np.testing.assert_allclose(by_county.cases, counties.cases, rtol=1e-3)
    assert mp.exceedance(result, 0.002, of="cases_rate").between(0, 1).all()
    model.plot()


def test_a_table_by_period_may_lack_rows_but_not_repeat_them(years):
    counties = years[0].drop(index=4).assign(time=lambda table: table.time.str[:4].astype(int))
    options = {"value": "cases", "kind": "count", "weights": "people", "covariates": []}
    np.testing.assert_allclose(mp.downscale(counties, counties, **options).cases, counties.cases)
    with pytest.raises(mp.InputError, match="repeat an area and a time"):
        mp.downscale(pd.concat([counties, counties[:1].assign(cases=1)]), counties, **options)
