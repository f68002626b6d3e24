import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from matplotlib.image import imread

import meanprocess as mp
from meanprocess.cli import main
from meanprocess.io import read_map


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y, x = 4.512e6 - 1000 * (np.arange(12) + 0.5), 5e5 + 1000 * (np.arange(12) + 0.5)
    height = xr.DataArray(
        np.random.default_rng(0).random((12, 12)) * 900, {"y": y, "x": x}, name="height"
    ).rio.write_crs(32618)
    height.rio.to_raster("fine.tif")
    coarse = (
        (290 - 0.006 * height + (x - 5e5) / 1e4)
        .coarsen(y=3, x=3)
        .mean()
        .rename("tas")
        .assign_attrs(units="K", long_name="$a$ $^")
    )
    coarse.to_netcdf(
        "coarse.nc", encoding={"tas": {"dtype": "i2", "scale_factor": 0.001, "add_offset": 285, "_FillValue": -1}}
    )
    xr.Dataset({"tas": coarse, "pr": coarse}).to_netcdf("two.nc")

    def squares(count):
        north, east = (each.ravel() * 12e3 / count for each in np.mgrid[:count, :count])
        return shapely.box(5e5 + east, 4.5e6 + north, 5e5 + east + 12e3 / count, 4.5e6 + north + 12e3 / count)

    gpd.GeoDataFrame({"admissions": [30, 12, 50, 0]}, geometry=squares(2), crs=32618).to_file(
        "map.gpkg", layer="counties"
    )
    gpd.GeoDataFrame({"people": np.arange(100, 1700, 100)}, geometry=squares(4), crs=32618).to_file(
        "map.gpkg", layer="tracts"
    )


def run(line):
    return main(line.split())


@pytest.mark.parametrize(
    ("name", "chunks"),
    [("out.tif", ""), ("out.nc", ""), ("out.zarr", ""), ("out.tif", "--chunks 16"), ("out.nc", "--chunks 16")],
)
def test_a_grid_comes_back_whole_and_in_place(name, chunks, tmp_path):
    assert run(f"downscale coarse.nc fine.tif -o {name} --draws 3 --quantiles 0.05 0.95 --seed 4 {chunks}") == 0
    expected = mp.downscale(
        xr.open_dataset("coarse.nc"), read_map("fine.tif"), draws=3, quantiles=[0.05, 0.95], random_state=4
    )
    stored = read_map(name)
    for variable in expected:
        np.testing.assert_allclose(stored[variable], expected[variable])
    assert (stored.tas.units, json.loads(stored.meanprocess_options)["random_state"]) == ("K", 4)
    assert mp.__version__ in stored.source
    if name != "out.zarr":
        with (
            rasterio.open(name if name == "out.tif" else f"netcdf:{name}:tas") as written,
            rasterio.open("fine.tif") as fine,
        ):
            assert (written.crs, written.transform) == (fine.crs, fine.transform)
            np.testing.assert_allclose(written.read(1), expected.tas)
    assert {path.name for path in tmp_path.iterdir()} == {name, "coarse.nc", "two.nc", "fine.tif", "map.gpkg"}


def test_kilometres_and_an_ascending_axis_are_written_in_place():
    fine = read_map("fine.tif").sortby("y")
    fine.assign_coords({dim: (fine[dim] / 1000).assign_attrs(units="km") for dim in "xy"}).to_netcdf("km.nc")
    assert run("downscale coarse.nc km.nc -o a.tif --plot a.png") == run("downscale coarse.nc fine.tif -o b.tif") == 0
    with rasterio.open("a.tif") as first, rasterio.open("b.tif") as second:
        assert first.transform.almost_equals(second.transform)
        np.testing.assert_allclose(first.read(), second.read(), atol=1e-6)
    assert imread("a.png").std() > 0.1


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".parquet"])
def test_polygons_keep_every_draw_for_later_commands(suffix):
    options = "--value admissions --kind count --weights people --covariates people --draws 20 --quantiles 0.1,0.9"
    assert run(f"downscale map.gpkg:counties map.gpkg:tracts -o out{suffix} {options}") == 0
    stored = read_map(f"out{suffix}")
    np.testing.assert_allclose(np.sum(stored.admissions_draws.tolist(), axis=0), np.full(20, 92))
    assert np.shape(stored.admissions_rate_quantiles.tolist()) == (16, 2)
    picture = "--plot back.png" * (suffix == ".gpkg")
    assert run(f"aggregate out{suffix} map.gpkg:counties -o back.gpkg {picture}") == 0
    np.testing.assert_allclose(gpd.read_file("back.gpkg").admissions, [30, 12, 50, 0])
    assert run(f"exceedance out{suffix} --threshold 0.005 --of admissions_rate -o above.csv {picture}") == 0
    expected = [np.mean(row > 0.005) for row in stored.admissions_rate_draws]
    np.testing.assert_allclose(pd.read_csv("above.csv").admissions_rate_exceedance, expected)


def test_exceedance_from_a_geotiff():
    assert run("downscale coarse.nc fine.tif -o out.tif --bounds 0 None --draws 9") == 0
    assert run("exceedance out.tif --threshold 288 -o above.nc") == 0
    draws = read_map("out.tif").tas_draws
    np.testing.assert_allclose(xr.open_dataset("above.nc").tas_exceedance, (draws > 288).mean("draw"))


def test_two_tables_and_their_validation(capsys):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"zip": [f"0{i // 6}" for i in range(120)], "income": rng.random(120) + np.arange(120) // 6 % 5}
    )
    rows.to_csv("rows.csv", index=False, sep=";", decimal=",")
    (2 * rows.income).groupby(rows.zip).mean().rename("Price").to_csv("bags.csv")
    line = "bags.csv rows.csv --bag zip --value price --covariates income"
    assert run(f"downscale {line} -o out.csv --quantiles 0.05 --plot out.png") == run(f"validate {line}") == 0
    written = pd.read_csv("out.csv", dtype={"zip": str})
    assert written.zip.equals(rows.zip)
    np.testing.assert_allclose(written.price, 2 * rows.income, atol=0.05)
    assert (written["price_quantiles_0.05"] < written.price).all()
    assert "one scale up" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nowhere.nc fine.tif -o old.nc", "There is no file nowhere.nc"),
        ("old.nc fine.tif -o new.nc", "Cannot read old.nc"),
        ("two.nc fine.tif -o old.nc", "several variables"),
        ("fine.tif coarse.nc -o old.nc", "Swap the two. (coarse: fine.tif"),
        ("map.gpkg fine.tif -o old.nc", "map.gpkg:LAYER"),
        ("coarse.nc fine.tif -o missing/new.nc", "Cannot write missing/new.nc"),
        ("coarse.nc fine.tif -o old.nc --plot missing/new.png", "Cannot write missing/new.png"),
        ("coarse.nc fine.tif -o new.gpkg", "one of the endings .nc"),
        ("coarse.nc fine.tif -o fine.tif", "also an input"),
        ("coarse.nc fine.tif -o old.nc --bounds 0 many", "--bounds takes numbers"),
        ("coarse.nc fine.tif -o old.nc --select day=3", "no input has such a dimension"),
        ("coarse.nc fine.tif", "Missing option"),
    ],
)
def test_bad_input_is_one_line_and_loses_nothing(line, message, tmp_path, capsys):
    (tmp_path / "old.nc").write_text("earlier work")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run(f"downscale {line}") == 2
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_interruption_leaves_no_partial_output(monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("meanprocess.maps.result_picture", interrupt)
    before = set(tmp_path.iterdir())
    assert run("downscale coarse.nc fine.tif -o out.nc --plot out.png") == 130
    assert set(tmp_path.iterdir()) == before


def test_a_missing_extra_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setattr("meanprocess.io._files.find_spec", lambda name: None)
    assert run("downscale coarse.nc fine.tif -o out.zarr") == 2
    assert "pip install '.[dask]'" in capsys.readouterr().err


def months(*dates):
    coarse = xr.load_dataset("coarse.nc", decode_coords="all").drop_encoding().tas
    steps = xr.concat([coarse + i for i in range(len(dates))], pd.DatetimeIndex(dates, name="time"))
    steps.rio.write_crs(32618).to_netcdf("months.nc")


def test_only_the_steps_asked_for_are_selected():
    months("2000-01-01", "2000-10-01", "2000-11-01")
    assert run("downscale months.nc fine.tif -o out.nc --select time=2000-11 --select time=2000-01") == 0
    assert xr.load_dataset("out.nc").time.dt.month.values.tolist() == [1, 11]
    assert run("downscale months.nc fine.tif -o out.nc --select time=2000-1") == 2
    months("2000-01-01")
    assert run("downscale months.nc fine.tif -o out.nc --select time=1987") == 2


def test_draws_over_time_come_back_from_parquet():
    months("2000-01-01", "2000-02-01")
    assert run("downscale months.nc map.gpkg:tracts --covariates people --draws 4 -o out.parquet") == 0
    assert run("exceedance out.parquet --threshold 0 -o above.parquet") == 0
    assert np.array(gpd.read_parquet("above.parquet").tas_exceedance.tolist()).tolist() == [[1, 1]] * 16


def test_a_geopackage_keeps_columns_whose_names_it_reserves():
    tracts = gpd.read_file("map.gpkg", layer="tracts").assign(fid=0.5, geom="square", ADMISSIONS=7)
    tracts.to_parquet("tracts.parquet")
    assert run("downscale map.gpkg:counties tracts.parquet --value admissions --covariates people -o out.gpkg") == 0
    assert read_map("out.gpkg").loc[0, ["fid", "geom", "ADMISSIONS"]].tolist() == [0.5, "square", 7]
    assert "admissions" in gpd.read_file("out.gpkg")
