"""The fitted map: reading it at sites, summing it over regions and periods, and explaining it."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone

import meanprocess as mp


def test_downscale_is_fit_and_predict_and_a_clone_has_no_fit(scene):
    hills = scene((12, 12))
    model = mp.MapModel(bounds=(0, None), random_state=2).fit(hills.coarse, hills.height)
    asked = {"quantiles": [0.1], "draws": 2}
    expected = mp.downscale(hills.coarse, hills.height, bounds=(0, None), random_state=2, **asked)
    xr.testing.assert_identical(model.predict(**asked), expected)
    assert clone(model).get_params() == model.get_params()
    for question in ("predict", "explain", "aggregate"):
        with pytest.raises(mp.InputError, match="Call fit first"):
            getattr(clone(model), question)()


def test_sites_read_the_map_in_any_crs_and_at_their_own_height(scene):
    hills = scene(crs=32618)
    model = mp.MapModel().fit(hills.over(3), hills.height)
    pixels = model.predict(quantiles=[0.9]).isel(
        time=("site", [2, 0, 0]), y=("site", [0, 7, 19]), x=("site", [5, 5, 23])
    )
    sites = pd.DataFrame({"x": pixels.x + 300, "y": pixels.y - 300, "time": pixels.time}, index=[*"abc"])
    found = model.at(sites, quantiles=[0.9])
    assert (list(found.index), list(found)) == ([*"abc"], ["tas", "tas_std", "tas_quantiles_0.9"])
    np.testing.assert_allclose(found.T, [pixels.tas, pixels.tas_std, pixels.tas_quantiles[0]])
    points = gpd.GeoDataFrame(sites[["time"]], geometry=gpd.points_from_xy(sites.x, sites.y), crs=32618).to_crs(4326)
    for other in (points, sites[["time"]].assign(lon=points.geometry.x, lat=points.geometry.y)):
        np.testing.assert_allclose(model.at(other).tas, found.tas)
    higher = model.at(sites.assign(height=hills.height.sel(x=pixels.x, y=pixels.y) + 100))
    np.testing.assert_allclose(higher.tas - found.tas, -0.65, atol=0.1)

    with pytest.warns(mp.MeanprocessWarning, match="Rows 'a', 'c' of points lie outside"):
        partly = model.at(
            sites.assign(x=sites.x + np.array([1e5, 0, 0]), time=sites.time + pd.to_timedelta([0, 0, 99], "D"))
        )
    np.testing.assert_allclose(partly.tas, [np.nan, found.tas["b"], np.nan])
    with pytest.raises(mp.InputError, match="no column 'time'"):
        model.at(sites[["x", "y"]])
    with pytest.raises(mp.InputError, match="fitted without stations"):
        model.at(sites, readings=True)


@pytest.mark.parametrize("options", [{}, {"noise": 0.3}, {"bounds": (13, None)}, {"kind": "total"}], ids=str)
def test_the_exact_spread_of_regions_is_that_of_draws(scene, squares, options):
    # Near a bound the covariance is linearised, and it takes more regions to show that it is usually right.
    count = 8 if "bounds" in options else 4
    hills = scene((3 * count, 3 * count), crs=32618)
    coarse = hills.coarsen(hills.truth.clip(*options.get("bounds", (0, None))))
    model, regions = mp.MapModel(**options).fit(coarse, hills.height), squares(3000, count)
    exact, drawn = model.aggregate(regions), mp.aggregate(model.predict(draws=400), regions)
    np.testing.assert_allclose(exact.tas, drawn.tas)
    ratio = (exact.tas_std / drawn.tas_std)[drawn.tas_std > 0.3 * drawn.tas_std.median()]
    np.testing.assert_allclose(ratio.quantile([0.1, 0.5, 0.9]), 1, atol=0.35 if "bounds" in options else 0.2)
    np.testing.assert_allclose(ratio.median(), 1, atol=0.15 if "bounds" in options else 0.08)
    if "noise" not in options:
        cells = model.aggregate(coarse[::-1])
        np.testing.assert_allclose(cells.tas, coarse[::-1])
        assert cells.tas_std.max() < 1e-3 * exact.tas_std.median()


def test_the_exact_spread_of_counts_is_that_of_draws(districts, squares):
    counties, tracts = districts
    model = mp.MapModel(value="cases", kind="count", weights="people", covariates=["age"]).fit(counties, tracts)
    regions = squares(4000, 4)
    exact, drawn = model.aggregate(regions), mp.aggregate(model.predict(draws=1000), regions)
    np.testing.assert_allclose(exact[["cases", "cases_rate"]], drawn[["cases", "cases_rate"]])
    np.testing.assert_allclose(exact[["cases_std", "cases_rate_std"]], drawn[["cases_std", "cases_rate_std"]], rtol=0.2)
    assert model.aggregate(counties).cases_std.max() < 1e-3


@pytest.mark.parametrize("lasting", [True, False])
def test_a_mean_over_time_keeps_the_error_that_lasts(scene, squares, lasting):
    hills = scene((16, 24), crs=32618)
    truth = hills.days(24, start="2020-01-20", lasting=0.4 * lasting)
    model = mp.MapModel().fit(hills.coarsen(truth), hills.height)
    result, months = model.predict(draws=60), model.aggregate(time="MS")
    np.testing.assert_allclose(months.tas, result.tas.resample(time="MS").mean())
    assert list(months.time.dt.month) == [1, 2]
    drawn = mp.aggregate(result, time="MS")
    np.testing.assert_allclose((months.tas_std / drawn.tas_std).median(["y", "x"]), 1, atol=0.1)
    whole = model.aggregate(time="all")
    assert (abs(whole.tas - truth.mean("time")) < 1.645 * whole.tas_std).mean() > 0.75
    kept = float((whole.tas_std / result.tas_std.mean("time")).median())
    assert kept > 0.6 if lasting else kept < 0.35
    exact, drawn = model.aggregate(squares(5000, 3), time="all"), mp.aggregate(result, squares(5000, 3), time="all")
    np.testing.assert_allclose(exact.tas, drawn.tas)
    np.testing.assert_allclose((exact.tas_std / drawn.tas_std).median(), 1, atol=0.15)
    with pytest.raises(mp.InputError, match="give a frequency"):
        model.aggregate(time="monthly")


def test_explain_recovers_slopes_and_shares(scene):
    hills = scene((40, 40))
    green, idle = hills.noise(1.2, seed=1), hills.noise(1.2, seed=2)
    fine = xr.Dataset({"height": hills.height, "green": 0.1 * green, "idle": idle})
    # Both are as rough, so their shares of the detail go as the squares of their effects: 4 to 1.
    truth = (20 - 0.006 * hills.height + 0.9 * green + 0.3 * hills.noise(8, seed=3)).rename("tas")
    table = mp.MapModel().fit(hills.coarsen(truth), fine).explain()
    np.testing.assert_allclose(table.slope[["height", "green"]], [-0.006, 9], rtol=0.03)
    np.testing.assert_allclose(table.share[["position", "height", "green", "idle"]], [0, 0.8, 0.2, 0], atol=0.05)
    assert (abs(table.slope - pd.Series({"height": -0.006, "green": 9})) / table.slope_std).max() < 3
    assert table.slope_std["green"] < 0.5
    assert list(table.acts[["height", "idle"]]) == ["directly", "not used"]
    assert 50 < table.length_scale["position"] < 50_000
    assert list(table.loc["tas", ["role", "bias", "gain", "noise", "worth"]]) == ["source", 0, 1, 0, 1]


@pytest.mark.parametrize("method", ["auto", "deconditional", "vbagg", "kriging"])
def test_explain_takes_polygons_labels_and_any_method(districts, method):
    counties, tracts = districts
    tracts["kind"] = np.where(np.random.default_rng(1).random(81) > 0.5, "town", "farm")
    counties["price"] = (10 * tracts.age + 5 * (tracts.kind == "town")).groupby(tracts.county).mean()
    model = mp.MapModel(value="price", covariates=["age", "kind"], method=method).fit(counties, tracts)
    shares = model.explain().share.dropna()
    np.testing.assert_allclose(shares.sum(), 1)
    assert shares["position"] == 1 if method == "kriging" else min(shares["age"], shares["kind"]) > 0.15


def test_covariates_in_other_units_are_named_and_unsupported(scene):
    hills = scene()
    model, feet = mp.MapModel().fit(hills.coarse, hills.height), hills.height * 3.28
    for predict in (lambda: model.predict(onto=feet), lambda: model.condition(hills.coarse, feet).predict()):
        with pytest.warns(mp.MeanprocessWarning, match="'height' of .* far outside .* Check its units"):
            result = predict()
        assert result.tas_unsupported.median() > 0.5
        assert result.tas_std.median() > 5 * model.predict().tas_std.median()
    with pytest.warns(mp.MeanprocessWarning, match="far outside"):
        model.at(pd.DataFrame({"lon": [-97.0], "lat": [42.0], "height": [5000.0]}))
    with pytest.warns(mp.MeanprocessWarning, match="far outside"):
        model.condition(hills.coarse, feet).aggregate(hills.coarse)
    assert model.predict(onto=hills.height).tas_unsupported.max() == 0
