"""Stations, and several products."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from map_scores import covered, rmse

import meanprocess as mp


@pytest.fixture(scope="module")
def network(scene):
    """Three days of a product that is too warm, more so to the east, and 30 gauges."""
    hills = scene((24, 24))
    truth = hills.days(3)
    bias = 1.5 + 0.3 * (truth.lon - truth.lon.mean())
    coarse, gauges = hills.coarsen(truth + bias).rename("tas"), hills.gauges(truth, 30)
    return hills, truth, bias, coarse, gauges, mp.MapModel().fit(coarse, hills.height, stations=gauges)


def test_gauges_show_a_product_s_bias(network):
    hills, truth, bias, _, gauges, model = network
    result, alone = model.predict(), mp.downscale(None, hills.height, stations=gauges, value="tas")
    assert rmse(result.tas - truth) < min(0.25, 0.95 * rmse(alone.tas - truth))
    assert 0.78 < covered(result, truth) < 0.98
    assert 0.78 < covered(alone, truth) < 0.98
    assert rmse(result.tas_bias - bias) < 0.2
    table = model.explain()
    np.testing.assert_allclose(table.loc["tas", ["bias", "gain"]].astype(float), [1.5, 1], atol=0.15)
    assert table.worth["tas"] > 0.1
    assert table.worth["stations"] > 0.1
    hidden = hills.gauges(truth, 100, seed=1)
    assert (model.at(hidden, readings=True).tas_std > model.at(hidden).tas_std).all()


def test_a_day_with_no_value_is_predicted_from_the_others(network):
    hills, truth, _, coarse, gauges, model = network
    later = model.condition(coarse.where(coarse.time > coarse.time[0]), hills.height, stations=gauges[30:])
    result = later.predict()
    assert result.tas_bias.notnull().all()
    assert rmse(result.tas[0] - truth[0]) < 2 * result.tas_std[0].mean()
    assert (result.tas_std[0] > 2 * result.tas_std[1]).all()


def test_an_exact_product_is_still_reproduced(network):
    hills, truth, _, _, gauges, _ = network
    result = mp.downscale(hills.coarsen(truth), hills.height, stations=gauges, bias=False, draws=2)
    assert "tas_bias" not in result
    assert abs(hills.coarsen(result.tas_draws) - hills.coarsen(truth)).max() < 1e-8
    places = {name: xr.DataArray(gauges[name]) for name in ("time", "lat", "lon")}
    assert rmse(result.tas.sel(places) - truth.sel(places)) < 0.1


def test_too_few_stations_are_named(network):
    hills, _, _, coarse, gauges, _ = network
    with pytest.warns(mp.MeanprocessWarning, match="only 2 places, too few to show a bias"):
        result = mp.downscale(coarse, hills.height, stations=gauges[gauges.station < 2])
    np.testing.assert_allclose(hills.coarsen(result.tas), coarse)
    with pytest.warns(mp.MeanprocessWarning, match="only 4 places.*too narrow"):
        assert "tas_bias" in mp.downscale(coarse, hills.height, stations=gauges[gauges.station < 4])
    with pytest.raises(mp.InputError, match="only 1 place, and a map needs 3"):
        mp.downscale(None, hills.height, stations=gauges[gauges.station < 1], value="tas")


FORMS = {
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "other names": lambda table: table.rename(columns={"lon": "Longitude", "lat": "Latitude", "time": "date"}),
    "dates as text": lambda table: table.assign(time=table.time.dt.strftime("%Y-%m-%d")),
    "read at noon": lambda table: table.assign(time=table.time + pd.Timedelta("12h")),
    "east of Greenwich": lambda table: table.assign(lon=table.lon + 360),
    "repeats": lambda table: pd.concat([table.assign(tas=table.tas + shift) for shift in (-0.1, 0.1)]),
    "blanks and other days": lambda table: pd.concat(
        [table, table[:9].assign(tas=np.nan), table.assign(time=table.time + pd.Timedelta("100D"))]
    ),
    "points": lambda table: gpd.GeoDataFrame(
        table[["time", "tas"]], geometry=gpd.points_from_xy(table.lon, table.lat), crs=4326
    ).to_crs(5070),
    "wide": lambda table: table.pivot(index=["lon", "lat"], columns="time", values="tas").reset_index(),
    "CF": lambda table: (
        table.set_index(["station", "time"])
        .tas.to_xarray()
        .assign_coords({name: ("station", table.groupby("station")[name].first()) for name in ("lon", "lat")})
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_stations_come_in_any_form(network, form):
    hills, _, _, coarse, gauges, model = network
    result = model.condition(coarse, hills.height, stations=form(gauges)).predict()
    xr.testing.assert_allclose(result, model.predict(), atol=1e-4)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.rename(columns={"lon": "lat", "lat": "lon"}), "seem to be swapped"),
        (lambda table: table.assign(lon=-table.lon), "No row of stations lies in fine.*signs"),
        (lambda table: table.assign(time=table.time + pd.Timedelta("366D")), "No time of stations matches.*2021-01-01"),
        (lambda table: table.drop(columns="time"), "no column 'time'"),
        (lambda table: table.drop(columns="lon"), "do not say where"),
        (lambda table: table.rename(columns={"tas": "temp"}), "'tas'"),
        (lambda table: table.assign(tas=np.nan), "no reading"),
        (lambda table: table.assign(tas=table.tas + 273.15), "kelvins"),
        (lambda table: table.assign(tas=table.tas * 1.8 + 32), "°F"),
        (lambda table: table[:0], "no reading"),
    ],
)
def test_a_slip_in_the_stations_is_named(network, spoil, message):
    hills, _, _, coarse, gauges, _ = network
    with pytest.raises(mp.InputError, match=message):
        mp.downscale(coarse, hills.height, stations=spoil(gauges))


def test_gaps_far_sites_and_other_units(network):
    hills, truth, _, coarse, gauges, model = network
    gaps = gauges[gauges.time != "2020-01-02"].sample(frac=0.8, random_state=0)
    far = gauges[:1].assign(lon=10.0).set_axis(["Oslo"])
    with pytest.warns(mp.MeanprocessWarning, match="'Oslo'.*far outside"):
        result = mp.downscale(coarse, hills.height, stations=pd.concat([gaps, far]))
    # The day with no reading still loses the level of the bias that the others show.
    assert abs((result.tas - truth)[1].mean()) < 0.3
    with pytest.warns(mp.MeanprocessWarning, match="other units"):
        model.condition(coarse, hills.height, stations=gauges.assign(tas=gauges.tas / 25.4))


@pytest.mark.parametrize("slip", [8, 9999])
def test_an_outlier_is_named_and_moves_only_its_own_pixel(network, slip):
    hills, _, _, coarse, gauges, model = network
    odd = gauges.assign(tas=gauges.tas + slip * (gauges.index == 40))
    where = r"at station 10 \(time 2020-01-02\)"
    with pytest.warns(mp.MeanprocessWarning, match=f"{odd.tas[40]:.7g} {where}.*far from") as caught:
        result = mp.downscale(coarse, hills.height, stations=odd)
    assert len(caught) == 1
    change, pixel = result.tas - model.predict().tas, dict(odd.loc[40, ["time", "lat", "lon"]])
    assert 0.8 * slip < change.loc[pixel] < slip
    change.loc[pixel] = 0
    assert abs(change).max() < 0.35


def test_a_code_for_a_missing_reading_is_named_and_left_out(network):
    hills, _, _, coarse, gauges, model = network
    coded = gauges.assign(tas=gauges.tas.mask(gauges.index == 40, -9999))
    with pytest.warns(mp.MeanprocessWarning, match="-9999'? in rows 40.*left out"):
        result = model.condition(coarse, hills.height, stations=coded).predict()
    xr.testing.assert_allclose(result, model.condition(coarse, hills.height, stations=gauges.drop(40)).predict())


def test_a_useless_product_gets_no_weight(network):
    hills, truth, _, coarse, gauges, _ = network
    useless = coarse.copy(data=np.random.default_rng(0).normal(15, 2, coarse.shape))
    model = mp.MapModel().fit(useless, hills.height, stations=gauges)
    alone = mp.downscale(None, hills.height, stations=gauges, value="tas")
    assert rmse(model.predict().tas - truth) < 1.1 * rmse(alone.tas - truth)
    assert model.explain().worth["tas"] < 0.05


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_products_may_differ_in_grid_crs_extent_and_dates(scene):
    hills = scene((24, 24), block=8, crs=32618)
    truth = hills.days(3, lasting=0.6)
    first, other = hills.coarsen(truth), (truth + 2).coarsen(y=2, x=2).mean().rename("lst")
    plain = mp.downscale(first, hills.height)
    warped = other.rio.write_crs(32618).rio.reproject(4326, nodata=np.nan, resampling=5)
    result = mp.downscale([first[:2], warped[1:, 2:-2, 2:-2]], hills.height)
    assert (result.time == truth.time).all()
    assert abs(hills.coarsen(result.tas)[:2] - first).max() < 1e-4
    middle = np.s_[1:, 6:-6, 6:-6]
    assert rmse((result.tas - truth)[middle]) < 0.85 * rmse((plain.tas - truth)[middle])
    np.testing.assert_allclose(result.tas_bias[middle].mean(), 2, atol=0.3)
    with pytest.raises(mp.InputError, match="match none of the first map's"):
        mp.downscale([first[:1], other[1:]], hills.height)


def test_a_cloudy_product_on_the_fine_grid(scene):
    hills = scene((16, 16))
    truth = hills.days(1, lasting=0.6)[0]
    clear = hills.noise(2, seed=3) > 0
    result = mp.downscale([hills.coarsen(truth), (truth - 3).where(clear)], hills.height)
    error, plain = result.tas - truth, mp.downscale(hills.coarsen(truth), hills.height).tas - truth
    assert error.where(clear).std() < 0.4 * plain.where(clear).std()
    assert rmse(error) < rmse(plain)
    assert result.tas_std.where(clear).mean() < 0.7 * result.tas_std.where(~clear).mean()


def test_rain_at_gauges_keeps_its_bound_in_means_quantiles_and_draws(scene):
    hills = scene((24, 24))
    rain = (hills.days(3) - 13.5).clip(min=0)
    gauges = hills.gauges(rain, 40, error=0)
    result = mp.downscale(
        hills.coarsen(1.6 * rain), hills.height, stations=gauges, bounds=(0, None), quantiles=[0.05, 0.95], draws=200
    )
    assert min(result.tas.min(), result.tas_quantiles.min(), result.tas_draws.min()) >= 0
    assert rmse(result.tas - rain) < 0.3 * rain.std()
    np.testing.assert_allclose((result.tas_draws == 0).mean(), (rain == 0).mean(), atol=0.1)
    wet = result.tas_quantiles[0] > 0
    np.testing.assert_allclose((result.tas_draws.std("draw") / result.tas_std).where(wet).median(), 1, atol=0.07)
    assert ((result.tas_quantiles[0] <= rain) & (rain <= result.tas_quantiles[1])).where(rain > 0).mean() > 0.75


def test_a_gauge_s_own_height_is_used(scene):
    hills = scene((24, 24))
    gauges = hills.gauges(hills.truth, 40)
    below = np.random.default_rng(0).uniform(0, 400, 40)
    gauges = gauges.assign(tas=gauges.tas + 0.0065 * below, height=hills.gauges(hills.height, 40).height - below)
    own, mapped = (mp.downscale(None, hills.height, stations=each) for each in (gauges, gauges.drop(columns="height")))
    assert rmse(own.tas - hills.truth) < 0.4 * rmse(mapped.tas - hills.truth)


def test_a_gauge_s_own_height_in_feet_or_as_a_code_is_named(scene, recwarn):
    hills = scene((12, 12))
    gauges = hills.gauges(hills.truth, 15).assign(height=hills.gauges(hills.height, 15, error=50).height)
    recwarn.clear()
    blank = mp.downscale(None, hills.height, stations=gauges.assign(height=gauges.height.mask(gauges.index == 3)))
    assert not recwarn.list
    with pytest.warns(mp.MeanprocessWarning, match="own 'height' is '-9999' somewhere"):
        coded = mp.downscale(
            None, hills.height, stations=gauges.assign(height=gauges.height.mask(gauges.index == 3, -9999))
        )
    xr.testing.assert_allclose(coded, blank)
    with pytest.warns(mp.MeanprocessWarning, match=r"own 'height' is 3\d{3} on average, .* as if in other units"):
        mp.downscale(None, hills.height, stations=gauges.assign(height=3.28 * gauges.height))


def test_stations_among_polygons(districts):
    counties, tracts = districts
    truth, read = 10 * tracts.age, tracts[::4]
    points = read[["geometry"]].set_geometry(read.centroid).assign(price=truth)
    coarse = counties.assign(price=truth.groupby(tracts.county).mean() + 3)
    model = mp.MapModel(value="price", covariates=["age"]).fit(coarse, tracts, stations=points)
    assert abs(model.predict().price - truth).max() < 0.5
    np.testing.assert_allclose(model.at(points[["geometry"]]).price, model.predict().price[::4])


def test_validation_hides_stations_and_compares_each_source_alone(network):
    hills, _, _, coarse, gauges, _ = network
    report = mp.validate(coarse[0], hills.height, stations=gauges)
    assert list(report.index) == ["meanprocess", "product alone", "stations alone"]
    assert 0.1 < report.rmse["meanprocess"] < 0.3 * report.rmse["product alone"]
    assert report.coverage_90["product alone"] < 0.3 < 0.7 < report.coverage_90["meanprocess"]
    assert "30 stations" in report.attrs["note"]
    with pytest.raises(mp.InputError, match="needs 6, but there are 5"):
        mp.validate(coarse, hills.height, stations=gauges[gauges.station < 5])


def test_a_map_that_repeats_another_does_not_narrow_the_spread(scene):
    hills = scene((32, 32), crs=32618)
    assert covered(mp.downscale([hills.coarse, hills.coarse], hills.height), hills.truth) > 0.85
