"""What the map pictures show, read back from their axes."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401
import shapely
import xarray as xr

import meanprocess as mp
from meanprocess.maps import exceedance_map, result_picture, summary_picture

# North is up, as in a GeoTIFF, and the picture must not turn it over.
AXES = {"y": 4.516e6 - 1000 * (np.arange(16) + 0.5), "x": 5e5 + 1000 * (np.arange(16) + 0.5)}
HEIGHT = xr.DataArray(np.random.default_rng(0).random((16, 16)) * 900, AXES, name="height").rio.write_crs(32618)
TRUTH = (15 - 0.006 * HEIGHT).rename("tas")
ROWS, COLUMNS = np.divmod(np.arange(5, 256, 21), 16)
STATIONS = pd.DataFrame({"x": AXES["x"][COLUMNS], "y": AXES["y"][ROWS], "tas": TRUTH.values[ROWS, COLUMNS]})


def cells(fine, side=4):
    return fine.coarsen(y=side, x=side).mean()


def panels(figure):
    return {axes.get_title(): axes.collections for axes in figure.axes if axes.get_title()}


def test_a_model_shows_its_map_and_each_response(monkeypatch):
    forest = np.random.default_rng(1).random((16, 16)) < np.kron(np.linspace(0, 1, 16).reshape(4, 4), np.ones((4, 4)))
    cover = HEIGHT.copy(data=1 + forest).assign_attrs(flag_values=[1, 2], flag_meanings="grass forest")
    model = mp.MapModel().fit(cells(TRUTH - 3 * forest).rename("tas"), xr.Dataset({"height": HEIGHT, "cover": cover}))
    figure, expected = model.plot(), model.predict().sortby("y")
    np.testing.assert_allclose(panels(figure)["Fine estimate"][0].get_array(), expected.tas)
    np.testing.assert_allclose(panels(figure)["Spread"][0].get_array(), expected.tas_std)
    curves = {axes.get_xlabel(): axes for axes in figure.axes}
    assert np.polyfit(*curves["height"].lines[1].get_data(), 1)[0] == pytest.approx(-0.006, rel=0.1)
    names = [label.get_text() for label in curves["cover"].get_xticklabels()]
    effects = dict(zip(names, curves["cover"].lines[1].get_ydata(), strict=True))
    assert effects["forest"] - effects["grass"] == pytest.approx(-3, rel=0.1)

    monkeypatch.setattr("meanprocess.maps._picture._MOST_SIDE", 9)
    np.testing.assert_allclose(panels(model.plot())["Fine estimate"][0].get_array(), expected.tas[::2, ::2])


def test_stations_alone_are_drawn_in_place_with_their_readings():
    model = mp.MapModel().fit(None, HEIGHT, stations=STATIONS)
    (dots,) = panels(result_picture(model, model.predict()))["Stations"]
    shown = np.column_stack([dots.get_offsets() * 1000, dots.get_array()])
    np.testing.assert_allclose(shown[np.argsort(shown[:, 2])], STATIONS.sort_values("tas"))
    assert len(panels(model.plot())["Spread"][1].get_offsets()) == len(STATIONS)


def test_each_map_has_a_panel_for_the_first_step_with_values():
    steps = xr.DataArray([np.nan, 1.0], {"time": pd.date_range("2001-01-01", periods=2)})
    first, second = (cells(TRUTH) * steps).rename("tas"), (cells(TRUTH + 2, 8) * steps).rename("other")
    model = mp.MapModel().fit([first, second], HEIGHT)
    shown = panels(result_picture(model, model.predict()))
    np.testing.assert_allclose(shown["other"][0].get_array(), cells(TRUTH + 2, 8).sortby("y"))
    assert shown["tas"][0].get_clim() == shown["other"][0].get_clim() == shown["Fine estimate"][0].get_clim()
    assert sum(shown["Bias"][0].get_clim()) == 0


def test_a_summary_names_its_step_and_unit():
    steps = xr.DataArray([1.0, 2.0], {"time": pd.to_datetime(["2001-03-05", "2001-04-05"])})
    result = mp.downscale((cells(TRUTH) * steps).rename("tas").assign_attrs(units="K"), HEIGHT, draws=5)
    region = gpd.GeoDataFrame(geometry=[shapely.box(5e5, 4.5e6, 5.08e5, 4.508e6)], crs=32618)
    for regions in (None, region):
        figure = summary_picture(mp.aggregate(result, regions, time="MS"))
        assert figure.get_suptitle() == "time 2001-03-01"
        assert {"tas (K)", "tas_std (K)"} <= {axes.get_xlabel() for axes in figure.axes}


def test_counts_are_drawn_as_risks_and_a_probability_from_0_to_1():
    def squares(count, **columns):
        north, east = (each.ravel() * 12e3 / count for each in np.mgrid[:count, :count])
        shapes = shapely.box(east, north, east + 12e3 / count, north + 12e3 / count)
        return gpd.GeoDataFrame(columns, geometry=shapes, crs=3857)

    model = mp.MapModel(value="cases", kind="count", weights="people", covariates=[])
    model.fit(squares(2, cases=[30, 20, 40, 10]), squares(4, people=np.full(16, 250)))
    result = model.predict(draws=20)
    shown = panels(result_picture(model, result))
    np.testing.assert_allclose(shown["Coarse input"][0].get_array(), [0.03, 0.02, 0.04, 0.01])
    np.testing.assert_allclose(shown["Fine estimate"][0].get_array(), result.cases_rate)
    np.testing.assert_allclose(panels(model.plot())["Spread"][0].get_array(), result.cases_rate_std)
    summed = summary_picture(mp.aggregate(result, squares(2)))
    cases, risk = (axes.collections[0].get_array() for axes in summed.axes if axes.get_title() == "Spread")
    assert (cases == 0).all() and (risk > 0).all()
    (chance,) = panels(summary_picture(exceedance_map(result, 0.5, "cases_rate"))).values()
    assert chance[0].get_clim() == (0, 1)
