"""What a source's attributes and further coordinates say of its numbers."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

import meanprocess as mp
from meanprocess.maps import _history, _readings
from meanprocess.maps._problem import Data, Options, read_problem
from meanprocess.maps._quantity import is_total, with_area_method


@pytest.fixture(scope="module")
def hills(scene):
    return scene((8, 8), 2)


def observed(coarse, fine, **data):
    problem = read_problem(Data(coarse, fine, **data), Options())
    return problem, problem.problem.scenes[0].observations.values


@pytest.mark.parametrize(
    ("methods", "total", "written"),
    [
        ("area: time: sum", True, "area: time: sum"),
        ("lat: sum lon: sum", True, "lat: sum lon: sum"),
        ("time: mean (comment: area: sum) longitude: latitude: sum", True, None),
        ("lon: sum lat: mean", False, "area: mean"),
        ("area: time: mean", False, "area: time: mean"),
        ("day: maximum", False, "day: maximum area: mean"),
        ("area: mean where land time: sum", False, "area: mean where land time: sum"),
        ("area: time: point", False, "time: point area: mean"),
    ],
)
def test_cell_methods_are_read_by_their_grammar(methods, total, written):
    assert is_total({"cell_methods": methods}) == total
    assert with_area_method(methods, "sum" if total else "mean") == (written or methods)


def test_a_sum_over_area_and_time_is_a_total(hills):
    with pytest.warns(mp.MeanprocessWarning, match="taken as a total"):
        result = mp.downscale(hills.coarse.assign_attrs(cell_methods="area: time: sum"), hills.height)
    assert result.tas.sum() == pytest.approx(hills.coarse.sum().item())
    assert result.tas.cell_methods == "area: time: sum"


def test_an_uneven_grid_keeps_its_bounds(hills, tmp_path):
    edges = 40 + np.cumsum([0, 0.1, 0.4, 0.4, 0.1, 0.1, 0.4, 0.45, 0.05])
    fine = hills.height.assign_coords(lat=("lat", (edges[1:] + edges[:-1]) / 2, {"bounds": "lat_bnds"})).to_dataset()
    fine["lat_bnds"] = ("lat", "nv"), np.column_stack([edges[:-1], edges[1:]])
    mp.io.write_map(mp.downscale(hills.coarse, fine, kind="total", draws=2), tmp_path / "a.nc")
    result = mp.io.read_map(tmp_path / "a.nc")
    xr.testing.assert_equal(result.lat_bnds.variable, fine.lat_bnds.variable)
    np.testing.assert_allclose(mp.aggregate(result, hills.coarse).tas, hills.coarse, rtol=1e-3)


@pytest.mark.parametrize(("units", "factor"), [("mm/day", 86400), ("mm", 86400), ("in h-1", 3600 / 25.4)])
def test_every_source_is_brought_to_the_first_map_s_units(hills, units, factor):
    flux = (hills.days(9) / 86400).assign_attrs(units="kg m-2 s-1")
    coarse, other = hills.coarsen(flux).assign_attrs(flux.attrs), (flux * factor).assign_attrs(units=units)
    gauges = hills.gauges(flux, 6, error=0)
    converted = gauges.assign(tas=gauges.tas * factor)
    converted.attrs["units"] = {"tas": units}
    _, expected = observed([coarse, flux], hills.height, stations=gauges)
    problem, found = observed([coarse, other], hills.height, stations=converted, history=other)
    np.testing.assert_allclose(found, expected)
    np.testing.assert_allclose(problem.past.variable.data, flux)
    assert problem.attrs["units"] == "kg m-2 s-1"


def test_a_gauge_s_own_height_is_brought_to_the_map_s_units(hills):
    gauges = hills.gauges(hills.truth, 6).assign(height=3000.0)
    gauges.attrs["units"] = {"height": "ft"}
    problem, _ = observed(hills.coarse, hills.height.assign_attrs(units="m"), stations=gauges)
    np.testing.assert_allclose(problem.stations.covariates["height"], 914.4)


def test_temperatures_get_their_offset_and_anomalies_do_not(hills):
    past = hills.days(2).assign_attrs(units="degC")
    for offset in (273.15, 0):
        coarse = (hills.coarsen(past) + offset).assign_attrs(units="K")
        np.testing.assert_allclose(observed(coarse, hills.height, history=past)[0].past.variable.data, past + offset)


def test_a_map_that_only_guides_the_stations_does_not_label_the_result(hills, tmp_path):
    gauges = hills.gauges(hills.truth, 9)
    gauges.attrs["units"] = "ug m-3"
    coarse = hills.coarse.assign_attrs(units="1", standard_name="aerosol_optical_thickness")
    model = mp.MapModel().fit(coarse, hills.height, stations=gauges)
    model.save(tmp_path / "a.json")
    for each in (model, mp.MapModel.load(tmp_path / "a.json").condition(coarse, hills.height)):
        attrs = each.predict().tas.attrs
        assert attrs["units"] == "ug m-3" and "standard_name" not in attrs
    with pytest.raises(mp.InputError, match="cannot be kept exact"):
        mp.downscale(coarse, hills.height, stations=gauges, bias=False)


def test_a_direction_is_refused_by_name(hills):
    wind = hills.truth.assign_attrs(standard_name="wind_from_direction", units="degree")
    at_sites = wind.isel(lat=("station", [0, 3, 5]), lon=("station", [1, 7, 2]))
    for coarse, data in ((wind, {}), (None, {"stations": at_sites}), (hills.coarse, {"history": wind})):
        with pytest.raises(mp.InputError, match=r"is a direction.*sine and its cosine"):
            mp.downscale(coarse, hills.height, **data)


def test_depths_are_kept_apart_or_refused(hills):
    profile = hills.truth * xr.DataArray([10, 5, 1], {"depth": [0, 10, 50]})
    table = hills.gauges(profile.rename("tas"), 6, error=0)
    array = profile.rename("tas").isel(lat=("station", [0, 3, 5, 6, 7]), lon=("station", [1, 7, 2, 4, 0]))
    for stations in (table, array, array.rename(depth="soil")):
        problem, values = observed(None, hills.height, stations=stations)
        assert list(problem.slices.sizes.values()) == [3]
        np.testing.assert_allclose(values[-5:] / values[-5:, 2:], [[10, 5, 1]] * 5)
    level = observed(hills.coarsen(profile.sel(depth=10).rename("tas")), hills.height, stations=table)[1]
    np.testing.assert_allclose(np.sort(level[-6:, 0]), np.sort(table.tas[table.depth == 10]))
    points = gpd.GeoDataFrame(table[["tas"]], geometry=shapely.points(table[["lon", "lat", "depth"]]), crs=4326)
    for coarse, stations in ((hills.coarse, table), (None, points), (None, table.assign(depth=range(18)))):
        with pytest.raises(mp.InputError, match=r"several values of .*(depth|z).* in one place"):
            mp.downscale(coarse, hills.height, stations=stations)


def test_an_empty_point_is_named(hills):
    table = hills.gauges(hills.truth, 7)
    points = gpd.GeoDataFrame(table[["tas"]], geometry=shapely.points(table[["lon", "lat"]]), crs=4326)
    points.loc[3, "geometry"] = shapely.Point()
    with pytest.warns(mp.MeanprocessWarning, match="rows 3 have no place"):
        model = mp.MapModel().fit(hills.coarse, hills.height, stations=points)
    with pytest.warns(mp.MeanprocessWarning, match="Rows 3 of points"):
        assert model.at(points).tas.isna().tolist() == list(points.is_empty)


@pytest.mark.parametrize("line", [{"lat": [3]}, {"lon": [3]}])
@pytest.mark.parametrize("sources", ["map", "stations", "both", "history"])
def test_one_row_of_pixels(scene, line, sources):
    hills = scene((16, 16), 2)
    truth, height = hills.truth[line], hills.height[line]
    coarse = truth.coarsen({dim: 2 for dim in truth.dims if dim not in line}).mean()
    data = {"history": hills.days(9)[line]} if sources == "history" else {}
    data |= {"stations": truth.to_dataframe().reset_index()[::2]} if sources in ("stations", "both") else {}
    result = mp.downscale(None if sources == "stations" else coarse, height, **data)
    assert abs(result.tas - truth).mean() < 0.5 * truth.std()


def test_a_history_past_the_limit_is_refused_unread(hills, monkeypatch):
    monkeypatch.setattr(_history, "MOST_PAST_VALUES", 16 * 8)
    monkeypatch.delattr(_history, "_glance")
    with pytest.raises(mp.InputError, match="16 cells by 9 past dates"):
        mp.downscale(hills.coarse, hills.height, history=hills.days(9))


def test_rows_are_numbered_alike_in_blocks(monkeypatch):
    table = pd.DataFrame(np.random.default_rng(0).choice([1, 2, 5, np.nan], (50, 2)))
    monkeypatch.setattr(_readings, "ROWS_AT_ONCE", 7)
    numbers, first = _readings.distinct_rows(table[0].values, table[1].values)
    np.testing.assert_array_equal(numbers, table.groupby([0, 1], dropna=False).ngroup())
    np.testing.assert_array_equal(first, np.unique(numbers, return_index=True)[1])
