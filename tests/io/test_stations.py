import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pyproj import CRS

from meanprocess import InputError, MeanprocessWarning
from meanprocess.io import read_stations, station_table

DAYS = pd.to_datetime(["2024-01-30", "2024-01-31"])
PLACES = pd.DataFrame({"id": ["007", "012", "300"], "lon": [-74.5, -75.0, -75.25], "lat": [40.5, 41.0, 40.75]})
RAIN = np.array([[1.5, np.nan, 0.0], [2.5, 4.0, 7.25]])
LONG = pd.concat([PLACES.assign(time=day, rain=row) for day, row in zip(DAYS, RAIN, strict=True)]).dropna()
WIDE = pd.DataFrame(RAIN, DAYS, PLACES.id.tolist())


def check(table):
    if isinstance(table, gpd.GeoDataFrame):
        table = table.assign(lon=table.to_crs(4326).geometry.x, lat=table.to_crs(4326).geometry.y)
    table = table.sort_values(["time", "lon"], ascending=[True, False])
    assert table.time.tolist() == LONG.time.tolist()
    np.testing.assert_allclose(table[["lon", "lat", "rain"]], LONG[["lon", "lat", "rain"]])


def points(table):
    geometry = gpd.points_from_xy(table.lon, table.lat, crs=4326)
    return gpd.GeoDataFrame(table.drop(columns=["lon", "lat"]), geometry=geometry).to_crs(32618)


def array():
    coords = {"t": DAYS, "site": PLACES.id.tolist()}
    places = {
        "a": ("site", PLACES.lon, {"units": "degreesE"}),
        "b": ("site", PLACES.lat, {"standard_name": "latitude"}),
    }
    return xr.DataArray(RAIN, coords, name="rain", attrs={"units": "mm"}).assign_coords(places)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda table: table,
        lambda table: table.rename(columns={"lon": "Longitude", "lat": "LAT (deg)", "time": "Date", "rain": "Rain"}),
        lambda table: table.assign(time=table.time.dt.strftime("%d/%m/%Y"), remark=["1", "2", "3", "4", "wet"]),
        lambda table: table.assign(time=table.time.dt.strftime("%Y%m%d").astype(int)),
        lambda table: table.assign(date=table.time.dt.strftime("%d-%b-%y"), time="00:00"),
        lambda table: table.assign(Year=2024, Month=1, Day=table.time.dt.day).drop(columns="time"),
        lambda table: table.assign(time=table.time.dt.tz_localize("UTC").dt.tz_convert("America/Lima")),
        lambda table: table.pivot(index=["id", "lon", "lat"], columns="time", values="rain").reset_index(),
    ],
)
def test_long_tables_in_files_and_in_memory(spoil, tmp_path):
    spoil(LONG).to_csv(tmp_path / "gauges.csv", index=False, sep=";", decimal=",")
    table = read_stations(tmp_path / "gauges.csv", value="rain")
    check(table)
    assert set(table.id) == set(PLACES.id)
    check(station_table(spoil(LONG), value="rain"))


@pytest.mark.parametrize("places", [PLACES, PLACES.astype({"id": int}), PLACES.set_index("id"), points(PLACES)])
def test_readings_get_their_places(places, tmp_path):
    check(station_table(WIDE, places=places, value="rain"))
    check(station_table(LONG[["id", "time", "rain"]].rename(columns={"id": "Station"}), places=places))
    WIDE.add_prefix("X").to_csv(tmp_path / "wide.csv")
    saved = tmp_path / ("places.gpkg" if "geometry" in places else "places.csv")
    places.to_file(saved) if "geometry" in places else places.to_csv(saved)
    check(read_stations(tmp_path / "wide.csv", places=saved, value="rain"))


def test_a_station_with_no_place_is_named():
    with pytest.warns(MeanprocessWarning, match="'999' of stations have no row in places"):
        check(station_table(WIDE.assign(**{"999": 1.0}), places=PLACES, value="rain"))


def test_a_point_layer_keeps_its_crs(tmp_path):
    points(LONG).rename(columns={"time": "date"}).to_file(tmp_path / "gauges.gpkg", index=False)
    table = read_stations(tmp_path / "gauges.gpkg")
    assert table.crs == 32618
    check(table)


def ragged(indexed):
    order = LONG if indexed else LONG.sort_values("id")
    data = xr.Dataset(
        {"rain": ("obs", order.rain, {"units": "mm"}), "lon": ("n", PLACES.lon), "lat": ("n", PLACES.lat)}
    )
    if indexed:
        data["owner"] = ("obs", pd.Index(PLACES.id).get_indexer(order.id), {"instance_dimension": "n"})
    else:
        data["count"] = ("n", [2, 1, 2], {"sample_dimension": "obs"})
    return data.assign_coords(time=("obs", order.time))


def in_kilometres():
    where = points(PLACES).geometry
    axes = {name: ("site", getattr(where, name) / 1000, {"units": "km"}) for name in "xy"}
    return array().drop_vars(["a", "b"]).assign_coords(**axes, crs=((), 0, CRS(32618).to_cf()))


@pytest.mark.parametrize(
    "make",
    [array, lambda: array().T.to_dataset().reset_coords(), in_kilometres, lambda: ragged(True), lambda: ragged(False)],
)
def test_cf_stations(make, tmp_path):
    make().to_netcdf(tmp_path / "gauges.nc")
    for table in (station_table(make()), read_stations(tmp_path / "gauges.nc", value="rain")):
        check(table)
        assert table.attrs["units"]["rain"] == "mm"


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (LONG, {"value": "rian"}, "Did you mean 'rain'"),
        (WIDE, {"places": PLACES.assign(id=list("abc"))}, "No station of stations is named in places"),
        (WIDE, {"places": pd.concat([PLACES, PLACES.assign(lon=0)])}, "at two places"),
        (WIDE.astype(object).assign(**{"300": ["0.5", "T"]}), {"places": PLACES}, "row 2 has 'T'"),
        (LONG.assign(time="01/02/2024"), {}, "Write dates as in"),
        (LONG.drop(columns="time").assign(date=45296), {}, "as a spreadsheet counts days"),
        (LONG.assign(lon="74°30′W"), {}, "'lon' of stations holds '74°30′W', not numbers"),
        (array().drop_vars("a"), {}, "where its stations are"),
        (points(LONG).set_geometry(points(LONG).buffer(1)), {}, "must be points"),
    ],
)
def test_faults_are_named(given, options, message):
    with pytest.raises(InputError, match=message):
        station_table(given, **options)
