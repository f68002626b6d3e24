"""Files as programs really write them, each against the values that were put in."""

import os
import pickle
import warnings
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

import meanprocess as mp
from meanprocess.geo import Packing, conversion, finest, grid_variables
from meanprocess.io import read_map, read_table, station_table, write_map

PLACE = {"crs": 32618, "transform": rasterio.Affine(1000, 0, 5e5, 0, -1000, 4.504e6)}
VALUES = np.random.default_rng(0).integers(1, 999, (2, 4, 6)).astype("i2")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def raster(path, bands, driver="GTiff", **options):
    with rasterio.open(
        path, "w", driver, *bands.shape[:0:-1], len(bands), dtype=bands.dtype, **PLACE, **options
    ) as file:
        file.write(bands)
    return path


def seen(data):
    """The values as `downscale` takes them."""
    return np.array([Packing.of(each.data)(each.data.values) for each in grid_variables(data, "map").values()])


@pytest.mark.parametrize("kind", ["i2", "u2", "i4", "i8", "f4", "f8"])
@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)},
        {"scale_factor": 0.0017, "add_offset": 55.7},
        {"scale_factor": np.float32(0.1), "missing_value": 1000},
    ],
)
def test_what_was_never_written_is_missing_as_in_netcdf4(kind, attrs):
    with netCDF4.Dataset("a.nc", "w") as file:
        for dim, size in (("lat", 4), ("lon", 6)):
            file.createDimension(dim, size)
            file.createVariable(dim, "f4", dim)[:] = range(size)
        variable = file.createVariable("tas", kind, ("lat", "lon"))
        variable[:3] = VALUES[0, :3]
        variable.setncatts(attrs)
    with netCDF4.Dataset("a.nc") as file:
        expected = file["tas"][:].astype(float).filled(np.nan)
    assert np.isnan(expected[3]).all()
    for data in (read_map("a.nc"), xr.load_dataset("a.nc"), xr.load_dataset("a.nc", mask_and_scale=False)):
        np.testing.assert_allclose(seen(data)[0], expected, rtol=1e-6)


def test_each_band_has_its_own_scale_and_offset():
    with rasterio.open(raster("a.tif", VALUES, nodata=VALUES[0, 0, 0]), "r+") as file:
        file.scales, file.offsets = [0.5, 0.1], [10, -3]
    expected = np.where(VALUES[0, 0, 0] == VALUES, np.nan, (VALUES.T * [0.5, 0.1] + [10, -3]).T)
    np.testing.assert_allclose(seen(read_map("a.tif")), expected)
    for options in ({}, {"masked": True}, {"mask_and_scale": True}, {"chunks": 3}, {"band_as_variable": True}):
        with warnings.catch_warnings(action="ignore"):
            opened = rioxarray.open_rasterio("a.tif", **options)
        np.testing.assert_allclose(seen(opened), expected, rtol=1e-5, atol=1e-5)
        if "band" in opened.dims:
            np.testing.assert_allclose(seen(opened.sel(band=2)), expected[1:], rtol=1e-5, atol=1e-5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows does not fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_raster_reads_right_in_a_forked_child_and_in_its_parent():
    values = np.random.default_rng(0).random((1, 300, 300))
    first = read_map(raster("a.tif", values)).a
    for stored in (first, pickle.loads(pickle.dumps(first))):
        np.testing.assert_array_equal(stored[:50], values[0, :50])
        if not (child := os.fork()):
            os._exit(0 if np.array_equal(stored[150:200], values[0, 150:200]) else 1)
        assert os.waitpid(child, 0)[1] == 0
        np.testing.assert_array_equal(stored[50:], values[0, 50:])


def test_bands_of_several_types():
    bands = "".join(
        f'<VRTRasterBand dataType="{kind}" band="{band}"><SimpleSource><SourceFilename>{Path("a.tif").resolve()}'
        f"</SourceFilename><SourceBand>{band}</SourceBand></SimpleSource></VRTRasterBand>"
        for band, kind in ((1, "Int16"), (2, "Float32"))
    )
    raster("a.tif", VALUES)
    place = "<GeoTransform>5e5, 1e3, 0, 4e6, 0, -1e3</GeoTransform>"
    Path("a.vrt").write_text(f'<VRTDataset rasterXSize="6" rasterYSize="4">{place}{bands}</VRTDataset>')
    np.testing.assert_array_equal(seen(read_map("a.vrt")), VALUES)


def test_a_raster_in_a_geopackage():
    raster("a.gpkg", VALUES[:1].astype("f4"), "GPKG", RASTER_TABLE="height")
    np.testing.assert_array_equal(read_map("a.gpkg").height, VALUES[0])
    raster("a.gpkg", VALUES[1:].astype("f4"), "GPKG", RASTER_TABLE="slope", APPEND_SUBDATASET="YES")
    np.testing.assert_array_equal(read_map("a.gpkg:slope").slope, VALUES[1])
    with pytest.raises(mp.InputError, match="rasters: 'height', 'slope'"):
        read_map("a.gpkg")


@pytest.mark.parametrize(("version", "fill", "refused"), [(3, -9999, True), (2, None, True), (2, -9999, False)])
def test_a_lost_chunk_of_packed_zarr_is_no_number(version, fill, refused):
    data = xr.DataArray(280 + VALUES[0] / 100, {"lat": range(4), "lon": range(6)}, name="tas")
    data.encoding = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": fill, "chunks": (2, 3)}
    with warnings.catch_warnings(action="ignore"):
        data.to_zarr("a.zarr", zarr_format=version, consolidated=False)
    np.testing.assert_allclose(read_map("a.zarr").tas, data)
    Path("a.zarr/tas", "c/0/0" if version == 3 else "0.0").unlink()
    if refused:
        with pytest.raises(mp.InputError, match="lacks some chunks of 'tas'"):
            read_map("a.zarr")
    else:
        assert read_map("a.zarr").tas[:2, :3].isnull().all()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("05 Jan 2024 10:00 GMT+1", "09:00"),
        ("Jan 5, 2024 10:00 UTC-03:30", "13:30"),
        ("05 Jan 2024 10:00:00 GMT+0100", "09:00"),
        ("2024-01-05 10:00:00 UTC", "10:00"),
        ("2024-01-05 10:00 UTC+10", "00:00"),
        ("05 Jan 2024 10:00 +0100", "09:00"),
    ],
)
def test_a_zone_is_ahead_of_utc_by_its_offset(text, expected):
    pd.DataFrame({"time": [text]}).to_csv("a.csv", index=False)
    assert read_table("a.csv", ["time"]).time.tolist() == [pd.Timestamp(f"2024-01-05 {expected}")]


@pytest.mark.parametrize(("units", "metres"), [("1e3 m", 1e3), ("10^3 m", 1e3), ("Kilometers", 1e3), ("cm", 0.01)])
def test_axes_in_any_length(units, metres):
    axes = {name: (name, (5e5 + 1e3 * np.arange(n)) / metres, {"units": units}) for name, n in (("y", 4), ("x", 6))}
    grid = finest(grid_variables(xr.DataArray(VALUES[0], axes, ("y", "x")).rio.write_crs(32618), "map")).frame.grid
    np.testing.assert_allclose(grid.x, 5e5 + 1e3 * np.arange(6))


def test_units_by_their_definitions():
    assert conversion("degrees F", "deg C") == pytest.approx((5 / 9, -160 / 9, 0))
    assert conversion("mm/3hr", "kg m**-2 s**-1") == pytest.approx((1 / 10800, 0, 0))
    assert conversion("kg m-2 s-1", "inches") == pytest.approx((1 / 25.4, 0, 1))
    for given, wanted in (("ug/m3", "ppb"), ("K", "m"), ("9**9**9", "1"), ("(0 - 1)", "%"), ("furlongs!", "K")):
        assert conversion(given, wanted) is None


@pytest.mark.parametrize("fill", [-1, None])
@pytest.mark.parametrize("indexed", [False, True])
def test_ragged_stations_with_unused_slots(indexed, fill):
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("station", 3)
        file.createDimension("obs", 5)
        for name in ("lon", "lat"):
            file.createVariable(name, "f4", "station")[:2] = [10, 20]
        file.createVariable("rain", "f4", "obs")[:3] = [1, 2, 3]
        link = file.createVariable("link", "i4", "obs" if indexed else "station", fill_value=fill)
        link.setncatts({"instance_dimension": "station"} if indexed else {"sample_dimension": "obs"})
        link[: 2 + indexed] = [0, 0, 1] if indexed else [2, 1]
    table = station_table(read_map("a.nc"), value="rain")
    assert table[["lon", "rain"]].to_numpy().tolist() == [[10, 1], [10, 2], [20, 3]]


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".fgb", ".csv"])
def test_a_second_geometry_is_written_as_text(suffix):
    table = gpd.GeoDataFrame(geometry=shapely.box([0, 1], 0, [1, 2], 1), crs=3857)
    write_map(table.assign(centre=table.centroid), f"a{suffix}")
    stored = pd.read_csv("a.csv") if suffix == ".csv" else read_map(f"a{suffix}")
    assert stored.centre.tolist() == ["POINT (0.5 0.5)", "POINT (1.5 0.5)"]
