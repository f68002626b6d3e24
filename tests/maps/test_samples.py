"""A survey's samples: skewed values, anisotropy, points alone, stated errors and cokriging."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from map_scores import rmse
from scipy.spatial.distance import cdist

import meanprocess as mp
from meanprocess.downscaling import left_out


def gaussian_field(places, length, seed, nugget=0.0):
    """An exact draw with an exponential covariance."""
    covariance = np.exp(-cdist(places, places) / length) + (nugget + 1e-9) * np.eye(len(places))
    return np.linalg.cholesky(covariance) @ np.random.default_rng(seed).normal(size=len(places))


def scattered(count, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).uniform(0, 1000, (count, 2)), columns=["x", "y"])


def covers(found, truth, name):
    return (abs(found[name] - truth) < 1.645 * found[f"{name}_std"]).mean()


@pytest.fixture(scope="module")
def survey():
    """Log-normal zinc at 100 samples and 200 other places, and its model."""
    table = scattered(300)
    table["zinc"] = 200 * np.exp(gaussian_field(table, 400, seed=1, nugget=0.03))
    return table[:100], table[100:], mp.MapModel().fit(None, stations=table[:100])


def test_skewed_values_get_a_link_and_stay_positive(survey):
    samples, others, model = survey
    result = model.predict(quantiles=[0.001], draws=20)
    assert min(result.zinc_quantiles.min(), result.zinc_draws.min()) >= 0
    assert "to the power 1/" in model.explain().acts["link"]
    found = model.at(others, readings=True, quantiles=[0.05, 0.95])
    assert 0.78 < others.zinc.between(found["zinc_quantiles_0.05"], found["zinc_quantiles_0.95"]).mean() < 0.98
    # The error grows with the value, and so does the spread.
    high = found.zinc > found.zinc.median()
    assert found.zinc_std[high].mean() > 1.4 * found.zinc_std[~high].mean()
    free = mp.MapModel(bounds=(None, None)).fit(None, stations=samples)
    assert free.predict(quantiles=[0.001]).zinc_quantiles.min() < 0


@pytest.mark.parametrize(("units", "negative"), [("mg/kg", False), ("degC", True), (None, True)])
def test_only_amounts_are_kept_from_being_negative(units, negative):
    samples = scattered(60)
    values = gaussian_field(samples, 300, seed=3)
    samples["v"] = values - values.min() + 0.3
    samples.attrs["units"] = {"v": units} if units else {}
    assert (mp.downscale(None, stations=samples, quantiles=[0.001]).v_quantiles.min() < 0) == negative


def test_dry_days_beside_a_history_do_not_lengthen_the_tail(scene):
    hills = scene((16, 16))
    storms = xr.concat([hills.noise(3, seed).clip(min=0) ** 2 for seed in range(12)], "time").rename("rain")
    rain = (5 * storms * (np.arange(12) % 2)[:, None, None]).assign_coords(time=pd.date_range("2020", periods=12))
    model = mp.MapModel().fit(None, hills.height, stations=hills.gauges(rain, 30, error=0), history=storms.mean("time"))
    assert model.explain().acts["link"] == "to the power 1/2, above 0"
    assert model.predict().rain.max() < 2 * rain.max()


def test_a_total_follows_a_covariate_in_the_log_of_its_density(scene):
    hills = scene((32, 32), crs=32618)
    people = (100 * np.exp(-(hills.height - 1000) / 200 + hills.noise(4, seed=1))).rename("people")
    model = mp.MapModel(kind="total").fit(people.coarsen(x=4, y=4).sum(), hills.height)
    assert "to the power 1/" in model.explain().acts["link"]
    assert rmse(np.log(model.predict().people / people)) < 0.5


@pytest.mark.parametrize("crs", [None, 32631])
def test_anisotropy_is_found_at_any_angle(crs):
    samples, bearing = scattered(150), np.radians(30)
    axes = np.array([[np.sin(bearing), np.cos(bearing)], [np.cos(bearing), -np.sin(bearing)]])
    samples["v"] = gaussian_field(samples.to_numpy() @ axes.T / [5, 1], 120, seed=2)
    points = gpd.points_from_xy(samples.x + 5e5, samples.y + 5e6)
    model = mp.MapModel().fit(None, stations=gpd.GeoDataFrame(samples[["v"]], geometry=points, crs=crs))
    ratio, *_, along, _, _ = model.explain().acts["position"].split()
    assert 2.5 < float(ratio) < 6
    assert abs(int(along.rstrip("°")) - 30) < 12
    assert model.predict().rio.crs == crs


def test_a_grid_is_laid_over_samples_and_at_does_not_depend_on_it(survey):
    samples, others, model = survey
    result = model.predict()
    assert result.x[0] < samples.x.min() < samples.x.max() < result.x[-1]
    assert result.zinc.notnull().all()
    pixels = result.to_dataframe().reset_index().sample(50, random_state=0)
    pixels = pixels[cdist(pixels[["x", "y"]], samples[["x", "y"]]).min(axis=1) > 10]
    np.testing.assert_allclose(model.at(pixels[["x", "y"]]), pixels[["zinc", "zinc_std"]], rtol=1e-3)
    # Within one pixel, at the samples themselves, and far beyond the grid.
    places = pd.concat([others[:5], others[:5] + 0.5, samples[:5], pd.DataFrame({"x": [9e3], "y": 0.0})])[["x", "y"]]
    found = model.at(places)
    assert (found.zinc[:5].to_numpy() != found.zinc[5:10].to_numpy()).all()
    np.testing.assert_allclose(mp.downscale(None, places, stations=samples)[list(found)], found, rtol=1e-6)
    np.testing.assert_allclose(model.predict(onto=others[:5]).zinc, found.zinc[:5], rtol=1e-6)


def test_one_site_sees_all_the_samples(survey):
    samples, others, model = survey
    site = others[["x", "y"]][:1].assign(name="the well")
    result = mp.downscale(None, site, stations=samples)
    assert result.name.tolist() == ["the well"]
    np.testing.assert_allclose(result.zinc, model.at(site).zinc, rtol=1e-6)


def test_a_grid_crosses_the_date_line():
    samples = scattered(30) / 100
    samples = pd.DataFrame({"lon": (samples.x + 355) % 360 - 180, "lat": samples.y + 50, "v": samples.x - 5})
    result = mp.downscale(None, stations=samples)
    assert np.ptp(result.lon.values) < 12
    assert (result.v.mean("lat").diff("lon")[10:-10] > 0).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda samples: {"stations": samples.drop(columns="y")}, "do not say where"),
        (lambda samples: {"stations": samples.assign(x=1.0, y=2.0)}, "no grid can be laid"),
        (lambda samples: {"stations": samples.rename(columns={"x": "lon", "y": "lat"})}, "beyond ±90"),
        (lambda samples: {"stations": None}, "no fine map"),
        (lambda samples: {"fine": samples[["x", "y"]] + 5e6}, "far from the stations"),
        (lambda samples: {"fine": samples}, "Name its covariates"),
        (lambda samples: {"noise": "error"}, "no column 'error'"),
        (lambda samples: {"noise": [1.0, 2.0]}, "2 values for 100"),
        (lambda samples: {"noise": samples.x.mask(samples.index == 7)}, "missing in rows 7"),
        (lambda samples: {"covariates": ["lead"]}, "Neither fine nor the stations have .*'lead'"),
        (lambda samples: {"covariates": ["zinc"]}, "its own covariate"),
        (lambda samples: {"stations": samples.assign(rock="clay"), "covariates": "rock"}, "'rock' is a label"),
    ],
)
def test_a_slip_in_a_survey_is_named(survey, change, message):
    with pytest.raises(mp.InputError, match=message):
        mp.downscale(None, **{"stations": survey[0], "value": "zinc"} | change(survey[0]))


def test_leaving_a_station_out_is_refitting_without_it():
    samples = scattered(80)
    samples["v"] = gaussian_field(samples, 300, seed=4, nugget=0.1)
    model = mp.MapModel().fit(None, stations=samples)
    read, predicted = left_out(model._fitted.fields[0])
    for row in (3, 40, 77):
        without = model.condition(None, stations=samples.drop(row)).at(samples.loc[[row], ["x", "y"]])
        np.testing.assert_allclose(predicted[read == samples.v[row]], without.v, atol=0.01)
    (panel,) = (each for each in model.plot().axes if each.get_title() == "Each station left out")
    np.testing.assert_allclose(panel.collections[0].get_offsets(), np.column_stack([predicted, read]))


def test_each_reading_counts_by_its_stated_error():
    table, rng = scattered(300), np.random.default_rng(5)
    truth = gaussian_field(table, 500, seed=5)
    table["error"] = np.where(np.arange(300) % 2, 0.02, 1.5)
    table["v"] = truth + table.error * rng.normal(size=300)
    samples, sites = table[:120], table[["x", "y"]]
    result = mp.downscale(None, sites, stations=samples, noise="error")
    plain = mp.downscale(None, sites, stations=samples, value="v")
    assert rmse(result.v - truth) < 0.75 * rmse(plain.v - truth)
    assert 0.8 < covers(result, truth, "v") < 0.98
    np.testing.assert_allclose(result.v[1:120:2], samples.v[1::2], atol=0.02)
    # Two readings at a place are one, at their mean by precision: 1 / 0.6² = 1 / 1² + 1 / 0.75².
    model, one = mp.MapModel(noise="error").fit(None, stations=samples), samples[:1]
    twice = [one.assign(v=0.0, error=1.0), one.assign(v=1.0, error=0.75)]
    found = [
        model.condition(None, stations=pd.concat([*first, samples[1:]])).at(sites[:9])
        for first in (twice, [one.assign(v=0.64, error=0.6)])
    ]
    np.testing.assert_allclose(*found, rtol=1e-6)
    assert (model.at(sites[120:], readings=True).v_std > 1.2 * model.at(sites[120:]).v_std).all()


def test_stated_errors_serve_beside_a_map_and_in_time(scene):
    hills = scene((16, 16))
    truth = hills.days(2)
    gauges = hills.gauges(truth, 20, error=0).assign(error=0.01)
    gauges.loc[gauges.station == 3, ["tas", "error"]] += 3.0
    result = mp.downscale(hills.coarsen(truth + 1), hills.height, stations=gauges, noise="error")
    assert abs(result.tas - truth).max() < 1


@pytest.fixture(scope="module")
def ore():
    """Gold at 40 places follows copper, which is known at 150. There are 400 more places on a grid."""
    axis = np.arange(25.0, 1000, 50)
    table = pd.concat([scattered(150), pd.DataFrame({"x": np.tile(axis, 20), "y": axis.repeat(20)})], ignore_index=True)
    copper, own = gaussian_field(table, 200, seed=6), gaussian_field(table, 400, seed=7, nugget=0.1)
    table = table.assign(copper=copper, gold=2 * copper + 0.3 * own)
    samples = table[:150].assign(gold=table.gold[:40])
    grid = xr.DataArray(np.zeros((20, 20)), {"y": axis, "x": axis}, name="flat")
    return table, samples, grid, mp.MapModel(value="gold", covariates=["copper"]).fit(None, grid, stations=samples)


def test_a_covariate_that_only_stations_have_sharpens_the_map(ore):
    table, samples, grid, model = ore
    truth, result = table.gold[150:].to_numpy().reshape(20, 20), model.predict()
    alone = mp.downscale(None, grid, stations=samples, value="gold", covariates=[])
    assert list(result) == ["gold", "gold_std"]
    assert rmse(result.gold - truth) < 0.85 * rmse(alone.gold - truth)
    assert 0.82 < covers(result, truth, "gold") < 0.97
    assert abs(model.explain().slope["copper"] - 2) < 0.3
    # Where copper was measured, only gold's own part is in doubt.
    measured = model.at(table[["x", "y"]][40:150])
    assert rmse(measured.gold - table.gold[40:150]) < 0.35
    assert measured.gold_std.mean() < 0.4 * result.gold_std.mean()
    assert rmse(model.at(table[["x", "y", "copper"]][150:]).gold - truth.ravel()) < 0.35


def test_the_covariate_s_errors_go_together_in_a_block(ore):
    _, samples, grid, model = ore
    corners = np.arange(0, 1000, 250)
    blocks = gpd.GeoDataFrame(geometry=[shapely.box(x, y, x + 250, y + 250) for x in corners for y in corners])
    copper = mp.MapModel(value="copper", covariates=[]).fit(None, grid, stations=samples).aggregate(blocks)
    assert 0.8 < (model.aggregate(blocks).gold_std / (2 * copper.copper_std)).median() < 1.5


def test_cokriging_is_saved_and_applied_to_other_places(ore, tmp_path):
    table, samples, grid, model = ore
    model.save(tmp_path / "gold.json")
    again = mp.MapModel.load(tmp_path / "gold.json").condition(None, grid, stations=samples)
    xr.testing.assert_allclose(again.predict(), model.predict())
    assert rmse(model.predict(onto=grid[5:9]).gold - model.predict().gold[5:9]) < 0.06
    sites = mp.downscale(None, table[["x", "y"]][150:], stations=samples, value="gold", covariates="copper")
    assert rmse(sites.gold - model.predict().gold.values.ravel()) < 0.1
    days = pd.concat([samples.assign(time=f"2020-01-0{day}", copper=samples.copper + day) for day in (1, 2)])
    with pytest.raises(mp.InputError, match="covariate 'copper': It changes with 'time'"):
        mp.downscale(None, stations=days, value="gold", covariates="copper")
