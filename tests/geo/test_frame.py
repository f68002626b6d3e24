"""A map gives the same result however it is stored."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import CRS, Transformer

import meanprocess as mp
from meanprocess.geo import WGS84, Packing, finest, grid_variables, reproject

pytestmark = pytest.mark.filterwarnings("error::meanprocess.MeanprocessWarning")


def grid_of(data):
    return finest(grid_variables(data, "map")).frame.grid


def degrees(data):
    grid = grid_of(data)
    return np.array(reproject(*grid.centres(grid.whole), grid.crs, WGS84))


def values_of(data):
    return Packing.of(data)(data.values)


def plain(y, x, names=("y", "x"), units=None, **mappings):
    attrs = {} if units is None else {"units": units}
    coords = {name: (name, np.array(each, float), attrs) for name, each in zip(names, (y, x), strict=True)}
    data = xr.DataArray(np.zeros((len(y), len(x))), coords, names, name="tas")
    return data.assign_coords({name: ((), 0, attrs) for name, attrs in mappings.items()})


def without_wkt(code):
    return {key: each for key, each in CRS(code).to_cf().items() if key != "crs_wkt"}


def expected(y, x, crs):
    return np.array(Transformer.from_crs(crs, 4326, always_xy=True).transform(*np.meshgrid(x, y)))


HEIGHT = plain(40.125 + np.arange(6) / 4, -0.875 + np.arange(8) / 4, ("lat", "lon")).rename("height")
HEIGHT += np.random.default_rng(0).integers(0, 120, HEIGHT.shape)
HEIGHT[0, 0] = np.nan
COARSE = (280 - HEIGHT / 8 + 4 * HEIGHT.lon).coarsen(lat=2, lon=2).mean().round().rename("tas")
AXES = [
    (("lat", "lon"), {}, {}),
    (("Latitude", "Longitude"), {}, {}),
    (("a", "b"), {"units": "degreesN"}, {"units": "degreeE"}),
    (("y", "x"), {"units": "Degrees_North", "axis": "Y"}, {"units": "degrees_E", "axis": "X"}),
    (("b", "a"), {"standard_name": "latitude"}, {"standard_name": "longitude"}),
]
ENCODINGS = [
    {},
    {"dtype": "f4", "_FillValue": -9999},
    {"dtype": ">f8"},
    {"dtype": "i2", "scale_factor": 0.25, "add_offset": 100, "_FillValue": -32768},
    {"dtype": "i4", "scale_factor": -0.5, "_FillValue": None, "missing_value": 7777},
    {"dtype": "u2", "_FillValue": 65535},
]


@st.composite
def stored(draw, data):
    """The map in some legal form, and how to undo that on a result."""
    names, north, east = draw(st.sampled_from(AXES))
    form = data.assign_coords(lon=data.lon % 360) if draw(st.booleans()) else data
    form = form.sortby("lon") if draw(st.booleans()) else form
    form = form.isel({dim: slice(None, None, draw(st.sampled_from([1, -1]))) for dim in data.dims})
    form = form.transpose(*draw(st.permutations(data.dims)))
    precision = draw(st.sampled_from(["f4", "f8"]))
    form = form.assign_coords(lat=("lat", form.lat.values.astype(precision), north))
    form = form.assign_coords(lon=("lon", form.lon.values.astype(precision), east))
    form = form.rename({old: new for old, new in zip(("lat", "lon"), names, strict=True) if old != new})
    form.encoding = dict(draw(st.sampled_from(ENCODINGS)))
    raw = xr.Dataset({data.name: xr.conventions.encode_cf_variable(form.variable)}, form.coords)
    return draw(st.sampled_from([raw, raw[data.name], xr.decode_cf(raw)])), names


@pytest.fixture(scope="module")
def reference():
    return mp.downscale(COARSE, HEIGHT)


@settings(max_examples=20)
@given(stored(COARSE), stored(HEIGHT))
def test_any_legal_storage_gives_the_same_result(reference, coarse, fine):
    (north, east), result = fine[1], mp.downscale(coarse[0], fine[0])
    result = result.assign_coords({east: (result[east] + 180) % 360 - 180}).sortby([north, east])
    for name in ("tas", "tas_std"):
        np.testing.assert_allclose(result[name].transpose(north, east), reference[name], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("units", "metres"),
    [("km", 1e3), ("100 km", 1e5), ("feet", 0.3048), ("US_survey_foot", 1200 / 3937), ("Meters", 1)],
)
@pytest.mark.parametrize("wkt", [False, True])
def test_the_false_origin_has_the_unit_of_the_axes(units, metres, wkt):
    y, x = np.array([3.0e6, 3.1e6]), np.array([4.2e6, 4.3e6, 4.4e6])
    mapping = without_wkt(3035) | {"false_easting": 4321e3 / metres, "false_northing": 3210e3 / metres}
    data = plain(y / metres, x / metres, units=units, crs=CRS(3035).to_cf() if wkt else mapping)
    np.testing.assert_allclose(degrees(data), expected(y, x, 3035), atol=1e-6)


def test_a_false_origin_that_fits_only_as_metres_is_named():
    y, x = np.array([3.0e6, 3.1e6]), np.array([4.2e6, 4.3e6])
    with pytest.warns(mp.MeanprocessWarning, match="taken as metres"):
        found = degrees(plain(y / 1e3, x / 1e3, units="km", crs=without_wkt(3035)))
    np.testing.assert_allclose(found, expected(y, x, 3035), atol=1e-6)
    with pytest.warns(mp.MeanprocessWarning, match="taken in 'ft'"):
        degrees(plain(y / 0.3048, x / 0.3048, units="ft", crs=without_wkt(3035)))


def test_scan_angles():
    crs = CRS("+proj=geos +h=35786023 +lon_0=-75 +sweep=x +ellps=GRS80")
    y, x = np.array([0.09, 0.095]), np.array([-0.025, -0.02])
    data = plain(y, x, units="rad", imager=without_wkt(crs))
    np.testing.assert_allclose(degrees(data), expected(y * 35786023, x * 35786023, crs))


@pytest.mark.parametrize("named", [{"grid_mapping": "wgs: lat lon osgb: x y"}, {}])
def test_of_two_grid_mappings_that_of_the_axes_is_used(named):
    y, x = np.array([2e5, 2.1e5]), np.array([4e5, 4.1e5])
    lon, lat = expected(y, x, 27700)
    data = plain(y, x, wgs=CRS(4326).to_cf(), osgb=CRS(27700).to_cf()).assign_attrs(named)
    assert grid_of(data.assign_coords(lat=(data.dims, lat), lon=(data.dims, lon))).crs == 27700


def test_wrf_output(reference):
    lon, lat = (np.stack([each] * 2) for each in np.meshgrid(HEIGHT.lon, HEIGHT.lat))
    dims = ("Time", "south_north", "west_east")
    wrf = xr.Dataset({"XLAT": (dims, lat), "XLONG": (dims, lon), "HGT": (dims[1:], HEIGHT.values)})
    np.testing.assert_allclose(mp.downscale(COARSE, wrf).tas, reference.tas, atol=0.05)
    steps = wrf.assign(T2=(dims, lat)).set_coords(["XLAT", "XLONG"]).T2
    np.testing.assert_allclose(degrees(steps), [lon[0], lat[0]])
    with pytest.raises(mp.InputError, match="grid that moves"):
        grid_of(steps.assign_coords(XLAT=(dims, lat + np.arange(2)[:, None, None])))


def test_bounds_are_used_only_around_their_centres():
    data = plain([10, 12], [358, 1], ("lat", "lon")).to_dataset()
    data["lat_bnds"], data["lon_bnds"] = (("lat", "nv"), [[9, 10.5], [10.5, 14]]), (("lon", "nv"), [[357, 0], [0, 2]])
    data.lat.attrs["bounds"], data.lon.attrs["bounds"] = "lat_bnds", "lon_bnds"
    assert (grid_of(data).y_edges.tolist(), grid_of(data).x_edges.tolist()) == ([9, 10.5, 14], [357, 360, 362])
    with pytest.warns(mp.MeanprocessWarning, match="'lat_bnds' of map does not surround"):
        assert grid_of(data.assign_coords(lat=("lat", [30, 32], data.lat.attrs))).y_edges.tolist() == [29, 31, 33]


def saved(path, values, dtype, **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("n", len(values))
        variable = file.createVariable("tas", dtype, "n")
        variable[:] = values
        variable.setncatts(attrs)
    return path


@pytest.mark.parametrize(
    ("values", "dtype", "attrs"),
    [
        ([0, 100, -56, -6, -5, -1], "i1", {"_Unsigned": "true", "valid_range": np.int8([0, -6])}),
        ([5, 3000, 9000, -32767], "i2", {"scale_factor": 0.01, "add_offset": 250.0, "valid_max": np.int16(8000)}),
        ([0.5, 1200.25, -3.5, 9.969209968386869e36], "f4", {"valid_range": np.float32([0, 1000])}),
        ([0.5, 9.969209968386869e36], "f4", {}),
    ],
)
def test_stored_numbers_are_read_as_netcdf4_reads_them(values, dtype, attrs, tmp_path):
    path = saved(tmp_path / "a.nc", values, dtype, **attrs)
    with netCDF4.Dataset(path) as file:
        truth = file["tas"][:].astype(float).filled(np.nan)
    assert 0 < np.isnan(truth).sum() < truth.size
    for decoded in (False, True):
        np.testing.assert_allclose(values_of(xr.load_dataset(path, mask_and_scale=decoded).tas), truth)
    np.testing.assert_allclose(values_of(mp.io.read_map(path).tas - 273.15), truth - 273.15, rtol=1e-6)


@pytest.mark.parametrize(
    "change", [lambda data: data.where(data > 0), lambda data: data - 273.15, lambda data: data * 3]
)
@pytest.mark.parametrize("limits", [np.int16([0, 9000]), np.int16([2000, 9000]), np.float32([200, 850])])
def test_a_range_is_not_applied_to_other_numbers(change, limits, tmp_path):
    path = saved(tmp_path / "a.nc", [2011, 2402, 4033], "i2", scale_factor=0.01, add_offset=250.0, valid_range=limits)
    changed = change(xr.load_dataset(path).tas).assign_attrs(valid_range=limits)
    for data in (changed, changed.chunk()):
        np.testing.assert_array_equal(values_of(data), changed)


def test_a_scale_factor_that_may_have_been_applied_is_named():
    with pytest.warns(mp.MeanprocessWarning, match="applied them already"):
        Packing.of(xr.DataArray([20.11], attrs={"scale_factor": 0.01}))
