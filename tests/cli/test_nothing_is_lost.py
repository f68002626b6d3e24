"""No run destroys a file that the user did not name as its output, or what else that file holds."""

import pickle
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio.shutil
import shapely
import xarray as xr

import meanprocess as mp
from meanprocess.cli import main

RNG = np.random.default_rng(0)
AXES = {"lat": 45 + 0.05 * np.arange(8), "lon": 7 + 0.05 * np.arange(8)}
HEIGHT = xr.DataArray(RNG.random((8, 8)) * 900, AXES, name="height")
DAYS = pd.date_range("2001-01-01", periods=10, name="time")
PAST = (15 - 0.006 * HEIGHT + xr.DataArray(RNG.normal(size=(10, 8, 8)), {"time": DAYS} | AXES)).rename("tas")
COARSE = PAST.isel(time=0, drop=True).coarsen(lat=2, lon=2).mean()
CORNERS = 7 + 0.1 * np.arange(3)
ZONES = gpd.GeoDataFrame({"a": [1, 2, 4]}, geometry=shapely.box(CORNERS, 45, CORNERS + 0.1, 45.1), crs=4326)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    HEIGHT.to_netcdf("fine.nc")
    COARSE.to_netcdf("coarse.nc")
    PAST.to_netcdf("obs.history.nc")
    ZONES.to_file("zones.shp")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(capsys, monkeypatch):
    def check(line, message):
        for step in ("fit", "condition"):
            monkeypatch.delattr(mp.MapModel, step, raising=False)
        before = contents()
        assert main(line.split()) == 2
        assert message in capsys.readouterr().err
        assert contents() == before

    return check


def add_table(path):
    pyogrio.write_dataframe(pd.DataFrame({"b": [1]}), path, layer="notes")


def add_raster(path):
    place = {"crs": 4326, "transform": rasterio.Affine(1, 0, 7, 0, -1, 46), "dtype": "uint8"}
    with rasterio.open(path, "w", "GPKG", 2, 2, 1, **place, RASTER_TABLE="notes", APPEND_SUBDATASET="YES") as file:
        file.write(np.ones((1, 2, 2), "u1"))


@pytest.mark.parametrize("with_layer", [False, True])
@pytest.mark.parametrize("add", [add_table, add_raster])
def test_a_geopackage_keeps_its_tables_and_rasters(refused, add, with_layer):
    if with_layer:
        ZONES.to_file("project.gpkg")
    add("project.gpkg")
    refused("downscale coarse.nc zones.shp --covariates a -o project.gpkg", "'notes'")


def test_other_containers_keep_their_contents(refused):
    with pd.ExcelWriter("book.xlsx") as book:
        for sheet in ("data", "notes"):
            pd.DataFrame({"b": [1]}).to_excel(book, sheet_name=sheet)
    refused("validate coarse.nc fine.nc -o book.xlsx", "'data', 'notes' would be lost")
    HEIGHT.to_zarr("store.zarr", group="terrain", consolidated=False)
    refused("downscale coarse.nc fine.nc -o store.zarr", "'terrain' would be lost")
    Path("zones.dbf").rename("census.dbf")
    with pytest.raises(mp.InputError, match=r"'census\.dbf' would be lost"):
        mp.io.write_map(ZONES, "census.shp")


@pytest.mark.parametrize("name", ["out.gpkg", "out.shp", "out.geojson"])
def test_an_earlier_result_is_replaced(name):
    mp.io.write_map(ZONES, name)
    mp.io.write_map(ZONES.head(1), name)
    assert len(mp.io.read_map(name)) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("fine.nc --history obs.history.nc --save-model obs.json -o out.nc", "obs.history.nc"),
        ("fine.nc --history obs.history.nc --save-model run.json -o run.history.nc", "run.history.nc"),
        ("zones.shp --covariates a --save-model out.fgb.json -o out.fgb", "another output"),
        ("zones.shp --covariates a --save-model zones.shp.json -o out.fgb", "an input"),
        ("fine.nc -o link.nc", "an input"),
        ("mosaic.vrt -o tile.tif", "an input"),
    ],
)
def test_side_files_are_checked_too(refused, flags, message):
    Path("link.nc").hardlink_to("fine.nc")
    mp.io.write_map(HEIGHT, "tile.tif")
    rasterio.shutil.copy("tile.tif", "mosaic.vrt", driver="VRT")
    refused(f"downscale coarse.nc {flags}", message)


def test_a_model_keeps_its_history_and_saves_the_one_in_use(refused):
    model = mp.MapModel().fit(COARSE, HEIGHT, history=PAST)
    with pytest.raises(mp.InputError, match="which no model wrote"):
        model.save("obs.json")
    model.save("m.json")
    renewed = model.condition(COARSE, HEIGHT, history=PAST + 2 * RNG.normal(size=(8, 8)).T[..., None], noise=0.1)
    renewed.save("m.json")
    for again in (mp.MapModel.load("m.json"), pickle.loads(pickle.dumps(renewed)), renewed):
        xr.testing.assert_allclose(again.condition(COARSE, HEIGHT).predict(), renewed.predict(), atol=1e-5)
    assert abs(model.predict().tas - renewed.predict().tas).max() > 0.5
    refused("downscale coarse.nc fine.nc --model m.json -o m.history.nc", "an input")


def test_weights_may_be_named_array():
    fine = xr.Dataset({"height": HEIGHT, "array": HEIGHT + 100})
    model = mp.MapModel(covariates="height", weights="array").fit(COARSE, fine)
    model.save("m.json")
    xr.testing.assert_allclose(mp.MapModel.load("m.json").condition(COARSE, fine).predict(), model.predict())
