import json
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import geopandas as gpd
import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import shapely
import xarray as xr
from compliance_checker.suite import CheckSuite
from pyproj import CRS, Transformer

import meanprocess as mp
from meanprocess.cli import main
from meanprocess.geo import finest, grid_variables
from meanprocess.io import map_output, read_map, write_map

RELEASED = Path(__file__).with_name("released")
VALUES = np.random.default_rng(0).random((4, 6))
PLACE = rasterio.Affine(1000, 0, 5e5, 0, -1000, 4.504e6)
LOCAL = "+proj=laea +lat_0=41 +lon_0=-75 +ellps=WGS84"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def grid(corner, step, names=("y", "x"), crs=None, units=None):
    axes = zip(names, corner, VALUES.shape, strict=True)
    coords = {name: (name, at + step * np.arange(n), {"units": units} if units else {}) for name, at, n in axes}
    mapping = {} if crs is None else {"crs": ((), 0, crs if isinstance(crs, dict) else CRS(crs).to_cf())}
    return xr.DataArray(VALUES, coords | mapping, names, name="tas", attrs={"units": "K"})


def bare(crs, **changes):
    return {key: each for key, each in CRS(crs).to_cf().items() if key != "crs_wkt"} | changes


def raster(path, bands, **options):
    with rasterio.open(
        path, "w", "GTiff", *bands.shape[:0:-1], len(bands), 32618, PLACE, bands.dtype, **options
    ) as file:
        file.write(bands)
    return path


GEOSTATIONARY = "+proj=geos +h=35786023 +lon_0=-75 +sweep=x +ellps=GRS80"
ROTATED = {"grid_mapping_name": "rotated_latitude_longitude", "grid_north_pole_latitude": 39.25}
ROTATED |= {"grid_north_pole_longitude": -162.0}
DEGREES = grid((40, -75), 0.5, ("lat", "lon"))
# Each grid, with its CRS and the place in it of VALUES[1, 2].
GRIDS = {
    "degrees": (DEGREES, 4326, (-74, 40.5)),
    "transposed": (DEGREES.T[::-1, ::-1], 4326, (-74, 40.5)),
    "indexed": (
        DEGREES.assign_coords(j=("lat", range(4)), i=("lon", range(6))).swap_dims(lat="j", lon="i"),
        4326,
        (-74, 40.5),
    ),
    "metres": (grid((4.5e6, 5e5), 1e3, crs=32618), 32618, (5.02e5, 4.501e6)),
    "kilometres": (grid((4500, 500), 1, crs=32618, units="km"), 32618, (5.02e5, 4.501e6)),
    "bare kilometres": (
        grid((3000, 4000), 1, crs=bare(3035, false_easting=4321, false_northing=3210), units="km"),
        3035,
        (4.002e6, 3.001e6),
    ),
    "feet": (grid((2e5, 1e6), 1e3, crs=2263), 2263, (1.002e6, 2.01e5)),
    "rotated": (grid((1, 2), 0.5, ("rlat", "rlon"), ROTATED), CRS.from_cf(ROTATED), (3, 1.5)),
    "scan angles": (
        grid((0.09, 0.01), 1e-3, crs=bare(GEOSTATIONARY), units="rad"),
        GEOSTATIONARY,
        (0.012 * 35786023, 0.091 * 35786023),
    ),
}


@pytest.mark.parametrize("suffix", [".nc", ".tif"])
@pytest.mark.parametrize(("data", "crs", "point"), GRIDS.values(), ids=GRIDS)
def test_gdal_and_read_map_find_a_grid_in_its_place(data, crs, point, suffix):
    write_map(data, f"out{suffix}")
    with rasterio.open("out.tif" if suffix == ".tif" else "netcdf:out.nc:tas") as file:
        column, row = ~file.transform * Transformer.from_crs(crs, file.crs.to_wkt(), always_xy=True).transform(*point)
        np.testing.assert_allclose([row % 1, column % 1], 0.5, atol=0.01)
        assert file.read(1)[int(row), int(column)] == VALUES[1, 2]
    stored, frame = finest(grid_variables(read_map(f"out{suffix}"), "map"))
    pixel = frame.grid.pixel_at(*np.array(Transformer.from_crs(crs, frame.grid.crs, always_xy=True).transform(*point)))
    assert frame.arrange(stored).values.flat[pixel] == VALUES[1, 2]


def cf_errors(path):
    suite = CheckSuite()
    suite.load_all_available_checkers()
    with suite.load_dataset(path) as file:
        results, failures = suite.run_all(file, ["cf:1.11"], skip_checks=[])["cf:1.11"]
    assert results and not failures
    return [message for each in results if each.weight == 3 and each.value[0] != each.value[1] for message in each.msgs]


# The checker does not know the standard names that CF 1.9 gave to scan angles.
@pytest.mark.parametrize("name", sorted(GRIDS.keys() - {"scan angles"}))
def test_a_cf_checker_finds_no_error(name):
    write_map(GRIDS[name][0].expand_dims(time=pd.date_range("2000", periods=2)).rename("NO2 (ug/m3)"), "out.nc")
    assert cf_errors("out.nc") == []


def test_a_whole_result_passes_the_cf_checker():
    fine = GRIDS["feet"][0].rename("height")
    coarse = fine.coarsen(y=2, x=2).mean().rename("tas").assign_attrs(standard_name="air_temperature")
    write_map(mp.downscale(coarse, fine, draws=2, quantiles=[0.1, 0.9]), "out.nc")
    assert cf_errors("out.nc") == []


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".tif"])
def test_any_name_comes_back(suffix):
    names = ["cases/100k", "cases_per_100k", "% poor", "NO2 (ug/m3)", "雨 mm", "%", "a\\b "]
    data = xr.Dataset({name: DEGREES + number for number, name in enumerate(names)}, attrs={"checked": True})
    write_map(data, f"out{suffix}")
    stored = read_map(f"out{suffix}")
    assert [round(float(stored[name].mean() - VALUES.mean())) for name in names] == list(range(len(names)))
    if suffix == ".nc":
        assert xr.load_dataset("out.nc").percent_poor.long_name == "% poor"


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".tif"])
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_steps_come_back_and_packing_is_not_inherited(suffix, calendar):
    data = GRIDS["metres"][0].expand_dims(time=xr.date_range("2000-02-28", periods=3, calendar=calendar))
    data.encoding = {"dtype": "i1", "scale_factor": 1.0}
    write_map(data.chunk(y=(1, 3)), f"out{suffix}")
    stored = read_map(f"out{suffix}", chunks=16).tas.sortby("y")
    np.testing.assert_array_equal(stored, data)
    assert stored.indexes["time"].equals(data.indexes["time"])


def test_any_part_of_a_raster_can_be_read():
    stored = read_map(RELEASED / "grid.tif").tas_draws
    whole = xr.load_dataset(RELEASED / "grid.nc").tas_draws
    for part in ({"y": slice(None, None, -2), "x": 3}, {"draw": [2, 0], "x": slice(1, 6, 3)}, {"y": slice(0, 0)}):
        np.testing.assert_array_equal(stored[part], whole[part])


def test_a_raster_is_unpacked_and_masked_by_its_tags(tmp_path, monkeypatch):
    with rasterio.open(raster("a.tif", np.int16([[[5, 1001], [-1, 7]]]), nodata=7), "r+") as file:
        file.update_tags(valid_range="0, 1000")
        file.scales, file.offsets = [0.5], [10]
    stored = read_map("a.tif", chunks=16)
    stored.close()
    monkeypatch.chdir(tmp_path.parent)  # As a worker that was started elsewhere.
    np.testing.assert_array_equal(stored.a, [[12.5, np.nan], [np.nan, np.nan]])


def test_transparent_pixels_are_missing_but_a_fourth_band_of_data_is_kept():
    bands = np.random.default_rng(0).integers(1, 255, (4, 4, 6), dtype="u1")
    bands[3, 0, 0] = 0
    np.testing.assert_array_equal(read_map(raster("infrared.tif", bands)).to_dataarray(), bands)
    bands[3] = 255 * (VALUES > 0.3)
    picture = read_map(raster("picture.tif", bands, photometric="RGB", alpha="YES")).to_dataarray()
    np.testing.assert_array_equal(picture, np.where(VALUES > 0.3, bands[:3], np.nan))
    for masked in (False, True):
        found = grid_variables(rioxarray.open_rasterio("picture.tif", masked=masked), "fine")
        np.testing.assert_array_equal([each.data for each in found.values()], picture)


def cut(path, n_bytes):
    Path(path).write_bytes(Path(path).read_bytes()[:-n_bytes])


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize(("steps", "names"), [(3, "a"), (None, "a"), (None, "ab")])
def test_a_classic_netcdf_file_that_is_cut_short_is_refused(kind, steps, names):
    with netCDF4.Dataset("a.nc", "w", format=kind) as file:
        file.title = "odd"
        file.createDimension("time", steps)
        for dim in ("lat", "lon"):
            file.createDimension(dim, 3)
            file.createVariable(dim, "f4", dim)[:] = range(3)
        for name in names:
            file.createVariable(name, "i2", ("time", "lat", "lon"))[:3] = np.ones((3, 3, 3))
    with read_map("a.nc") as whole:
        assert whole.a.sum() == 27
    cut("a.nc", 3)
    for attempt in (lambda: read_map("a.nc"), lambda: mp.downscale(xr.load_dataset("a.nc").a, DEGREES)):
        with pytest.raises(mp.InputError, match=r"a\.nc is cut short"):
            attempt()


@pytest.mark.parametrize("options", [{}, {"tiled": True, "compress": "deflate", "interleave": "band"}])
def test_a_geotiff_that_is_cut_short_is_refused(options):
    cut(raster("a.tif", np.random.default_rng(0).random((2, 300, 30)), **options), 9)
    with pytest.raises(mp.InputError, match=r"a\.tif is cut short"):
        read_map("a.tif")


@pytest.mark.parametrize(
    "name", ["grid.nc", "tracts.gpkg", "tracts.shp", "tracts.dbf", "tracts.fgb", "tracts.geojson", "tracts.parquet"]
)
def test_other_files_that_are_cut_short_are_refused(name):
    for path in RELEASED.glob(f"{Path(name).stem}.*"):
        if path.is_file():
            shutil.copy(path, path.name)
    cut(name, Path(name).stat().st_size // 5)
    with pytest.raises(mp.InputError, match=Path(name).stem):
        read_map(name.replace(".dbf", ".shp"))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@contextmanager
def room_for(n_bytes):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("suffix", [".tif", ".nc", ".zarr", ".gpkg", ".shp", ".geojson", ".fgb", ".parquet", ".csv"])
def test_a_full_disk_leaves_the_old_file_whole(suffix):
    is_grid = suffix in (".tif", ".nc", ".zarr")
    result = read_map(RELEASED / ("grid.nc" if is_grid else "tracts.parquet"))
    write_map(result, f"old{suffix}")
    before = contents()
    largest = max(map(len, before.values()))
    for room in (largest // 4, largest * 99 // 100, largest - 3):
        with pytest.raises(mp.InputError, match=f"^Cannot write old{suffix} .* disk's space"), room_for(room):
            write_map(result, f"old{suffix}")
        assert contents() == before


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signals to catch")
def test_a_run_that_is_told_to_stop_cleans_up():
    script = """
import os, signal, sys, meanprocess.cli._app as cli, meanprocess.io as io, pathlib

@cli.app.command()
def wait():
    with io.staged(io.Output(pathlib.Path("out.csv"), [".csv"])):
        os.kill(os.getpid(), signal.SIGTERM)

sys.exit(cli.main(["wait"]))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 128 + signal.SIGTERM
    assert not list(Path().iterdir())


def layer(crs=32618, **columns):
    return gpd.GeoDataFrame(columns, geometry=shapely.box([2e3, 0], 0, [3e3, 1e3], 1e3), crs=crs)


@pytest.mark.parametrize("name", ["gpkg_out.gpkg", "#1.gpkg", "a.fgb", "a.shp", "a.geojson", "a.parquet"])
def test_a_layer_keeps_its_rows_names_and_arrays(name):
    columns = {"NO2 (ug/m3)": [1.5, np.nan], "a:b": ["é", "雨"], "n_draws": [np.arange(3.0), np.array([1, np.nan, 2])]}
    write_map(layer(LOCAL, **columns), name)
    stored = read_map(name)
    for key, cells in columns.items():
        np.testing.assert_array_equal(stored[key].tolist(), cells)
    np.testing.assert_allclose(stored.to_crs(LOCAL).bounds, layer().bounds, atol=1e-2)


def test_geojson_is_in_degrees():
    write_map(layer(LOCAL), "out.geojson")
    written = json.loads(Path("out.geojson").read_text())
    assert "crs" not in written
    np.testing.assert_allclose(written["features"][0]["geometry"]["coordinates"][0][0], [-75, 41], atol=0.05)
    with pytest.warns(mp.MeanprocessWarning, match="no CRS"):
        write_map(layer(None), "out.geojson")
    assert read_map("out.geojson").crs is None


@pytest.mark.parametrize("cells", [[1.2e-15, 3e-16], ["long" * 70, ""]])
def test_what_a_shapefile_loses_is_named(cells):
    with pytest.warns(mp.MeanprocessWarning, match="shapefile cannot hold all of 'concentration_std'"):
        write_map(layer(concentration_std=cells, fine=[1e-3, 1e9]), "out.shp")


@pytest.mark.parametrize(
    ("name", "like", "n_values", "message"),
    [
        ("a.tif", DEGREES, 65_814, "65,535 bands"),
        ("a.tif", DEGREES[:, [0, 1, 4]], 2, "evenly spaced"),
        ("a.shp", layer(), 300, "255 columns"),
        ("a.nc", pd.DataFrame(), 2, "write_table"),
    ],
)
def test_an_output_is_refused_before_the_work(name, like, n_values, message):
    with pytest.raises(mp.InputError, match=f"Cannot write {name}.*{message}"):
        map_output(name, like, n_values)


def test_a_file_from_a_later_version_is_refused(capsys):
    write_map(layer(), "out.fgb")
    Path("out.fgb.json").write_text('{"format": 2}')
    assert main(["exceedance", "out.fgb", "--threshold", "1", "-o", "above.csv"]) == 2
    assert "format 2" in capsys.readouterr().err


def test_a_geopackage_of_several_layers_is_not_replaced():
    for name in ("roads", "towns"):
        layer().to_file("project.gpkg", layer=name)
    with pytest.raises(mp.InputError, match="'roads', 'towns' would be lost"):
        write_map(layer(), "project.gpkg")


def test_netcdf_with_no_ending_or_in_groups():
    DEGREES.to_netcdf("wrfout_d01", format="NETCDF3_64BIT")
    DEGREES.to_netcdf("rain.HDF5", group="Grid", engine="netcdf4")
    for name in ("wrfout_d01", "rain.HDF5", "rain.HDF5:tas"):
        with read_map(name) as stored:
            np.testing.assert_array_equal(stored.tas, VALUES)
    shutil.copy("rain.HDF5", "two.h5")
    (DEGREES + 1).to_netcdf("two.h5", mode="a", group="Late", engine="netcdf4")
    np.testing.assert_array_equal(read_map("two.h5:Late/tas").tas, VALUES + 1)
    with pytest.raises(mp.InputError, match="groups 'Grid', 'Late'"):
        read_map("two.h5")
