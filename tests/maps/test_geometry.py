import geopandas as gpd
import numpy as np
import pytest
import shapely
import xarray as xr
from pyproj import CRS, Transformer

import meanprocess as mp
from meanprocess.geo._frame import frame_of
from meanprocess.geo._overlap import overlap
from meanprocess.geo._regions import Regions

ROTATED = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 49.0,
    "grid_north_pole_longitude": 105.0,
}


def grid(lat, lon, values=0.0):
    return xr.DataArray(np.zeros((len(lat), len(lon))), {"lat": lat, "lon": lon}) + values


def plane(lon, lat):
    return 2 * lon - 3 * lat


def degrees(data, crs):
    x, y = np.meshgrid(*(data[dim] for dim in data.dims[::-1]))
    return Transformer.from_crs(crs, 4326, always_xy=True).transform(x, y)


@pytest.fixture
def sloping():
    empty = grid(np.arange(39.5, 42, 0.1), np.arange(283.5, 286.5, 0.1))
    return (empty + plane(empty.lon - 360, empty.lat)).rename("tas")


def test_shares_between_crossing_grids_match_polygon_areas(scene, squares, sloping):
    fine = frame_of(scene((12, 12), crs=32618, step=2500).height, "fine").grid
    cells = frame_of(sloping, "coarse").grid
    sampled = overlap(cells, fine, ("coarse", "fine")).shares(fine.whole).toarray()
    north, east = (each.ravel() for each in np.meshgrid(sloping.lat, sloping.lon - 360, indexing="ij"))
    boxes = gpd.GeoSeries(shapely.box(east - 0.05, north - 0.05, east + 0.05, north + 0.05), crs=4326)
    exact = (
        shapely.area(
            shapely.intersection(boxes.to_crs(32618).to_numpy()[:, None], squares(2500, 12).geometry.to_numpy())
        )
        / 2500**2
    )
    assert abs(sampled - exact).max() < 0.07
    for units in (fine, Regions.of(squares(2500, 12), "fine")):
        for coarse in (Regions.of(boxes.to_frame("geometry"), "coarse"), *([] if units is fine else [cells])):
            np.testing.assert_allclose(
                overlap(coarse, units, ("coarse", "fine")).shares(units.whole).toarray(), exact, atol=0.011
            )


@pytest.mark.filterwarnings("ignore:.*stick out")
@pytest.mark.parametrize("kind", ["projected", "kilometres", "rotated", "curvilinear"])
def test_a_slope_lands_in_the_right_place(scene, sloping, kind):
    fine = scene((30, 30), crs=32618, step=2000).height
    lon, lat = degrees(fine, 32618)
    if kind == "kilometres":
        fine = fine.assign_coords({dim: (fine[dim] / 1000).assign_attrs(units="km") for dim in "xy"})
    if kind == "curvilinear":
        fine = xr.DataArray(fine.values, {"lat": (("j", "i"), lat), "lon": (("j", "i"), lon)}, ("j", "i"))
    if kind == "rotated":
        axis = np.linspace(-0.3, 0.3, 30)
        fine = xr.DataArray(fine.values, {"rlat": axis, "rlon": axis}).assign_coords(pole=((), 0, ROTATED))
        lon, lat = degrees(fine, CRS.from_cf(ROTATED))
    result = mp.downscale(sloping, fine, covariates=[])
    assert abs(result.tas - plane(lon, lat))[5:-5, 5:-5].max() < 0.03
    assert set(fine.coords) <= set(result.coords)


@pytest.mark.filterwarnings("ignore:.*stick out")
def test_a_curvilinear_coarse_grid(scene):
    lon, lat = degrees(scene((10, 10), crs=32618, step=8000).height, 32618)
    coarse = xr.DataArray(plane(lon, lat), {"lat": (("j", "i"), lat), "lon": (("j", "i"), lon)}, ("j", "i"))
    fine = grid(np.arange(40.4, 41.6, 0.025), np.arange(-75.2, -73.8, 0.025))
    result = mp.downscale(coarse, fine, covariates=[]).value
    assert abs(result - plane(fine.lon, fine.lat)).quantile(0.9) < 0.04
    assert result.sel(lat=41, lon=[-75.1, -74.5], method="nearest").isnull().values.tolist() == [True, False]


def test_grids_that_do_not_nest_conserve_fractional_pixels(scene):
    hills = scene((15, 15), crs=32618)
    halves = hills.truth.to_numpy().repeat(2, 0).repeat(2, 1).reshape(6, 5, 6, 5).mean(axis=(1, 3))
    coarse = scene((6, 6), crs=32618, step=2500).truth.copy(data=halves)
    result = mp.downscale(coarse, hills.height).tas.to_numpy()
    np.testing.assert_allclose(
        result.repeat(2, 0).repeat(2, 1).reshape(6, 5, 6, 5).mean(axis=(1, 3)), halves, atol=1e-4
    )


@pytest.mark.filterwarnings("ignore:.*stick out")
def test_further_grids_are_resampled_onto_the_first(scene):
    detailed = scene((40, 48), 8, step=0.125)
    first = detailed.height.coarsen(lat=2, lon=2).mean()
    expected = mp.downscale(detailed.coarse, first)
    result = mp.downscale(
        detailed.coarse, [(first * 0).rename("flat"), detailed.height.assign_coords(lon=detailed.height.lon + 360)]
    )
    np.testing.assert_allclose(result.tas, expected.tas, atol=1e-4)


def test_polygons_on_a_0_to_360_grid_and_across_the_date_line():
    fine = grid(np.arange(-4.5, 5), np.arange(0.5, 360))
    halves = shapely.MultiPolygon([shapely.box(176, -3, 180, 3), shapely.box(-180, -3, -177, 3)])
    regions = gpd.GeoDataFrame(
        {"n": [420.0, 60, 24]}, geometry=[halves, shapely.box(-122, 0, -117, 2), shapely.box(-2, 0, 2, 2)], crs=4326
    )
    result = mp.downscale(regions, fine, value="n", kind="total").n
    sums = [result.sel(lon=part).sum() for part in (slice(176, 183), slice(238, 243), [358.5, 359.5, 0.5, 1.5])]
    np.testing.assert_allclose(sums, regions.n)
    assert result.count() == 42 + 10 + 8


def test_a_polygon_around_the_pole():
    cap = Regions.of(gpd.GeoDataFrame(geometry=[shapely.Point(0, 0).buffer(5e5)], crs=3413), "coarse")
    fine = frame_of(grid(np.arange(80.25, 90, 0.5), np.arange(2.5, 360, 5)), "fine").grid
    inside = overlap(cap, fine, ("coarse", "fine")).shares(fine.whole) @ fine.areas(fine.whole)
    np.testing.assert_allclose([inside[0], cap.areas(cap.whole)[0]], np.pi * (5e5 / 0.97 / 6.4e6) ** 2, rtol=0.01)
