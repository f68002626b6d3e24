import geopandas as gpd
import numpy as np
import pytest
import rioxarray  # noqa: F401
import shapely
import xarray as xr

from meanprocess import InputError
from meanprocess.geo import finest, grid_variables, onto_frame


def raster(values, step, corner=(4.5e6, 5e5), crs=32618):
    axes = {dim: start + step * (np.arange(n) + 0.5) for dim, start, n in zip("yx", corner, values.shape, strict=True)}
    return xr.DataArray(values, axes).rio.write_crs(crs)


def onto(source, target, how, **options):
    source, target = (finest(grid_variables(each, "map")) for each in (source, target))
    return onto_frame(source, target.frame, "cover", how, **options)


def pixels(data):
    x, y = (each.ravel() for each in np.meshgrid(data.x, data.y))
    half = float(data.x[1] - data.x[0]) / 2
    return gpd.GeoSeries(shapely.box(x - half, y - half, x + half, y + half), crs=data.rio.crs)


@pytest.fixture(autouse=True, params=[2**20, 300], ids=["whole", "tiles"])
def tiles(request, monkeypatch):
    monkeypatch.setattr("meanprocess.geo._resample._PIXELS_AT_ONCE", request.param)


@pytest.mark.parametrize(("up", "down"), [(5, 2), (100, 1), (2, 5)])
def test_sums_are_exact_at_any_ratio(up, down):
    people = np.random.default_rng(0).lognormal(0, 3, (2 * up, 2 * up))
    n = 2 * down
    expected = people.repeat(down, 0).repeat(down, 1).reshape(n, up, n, up).sum(axis=(1, 3)) / down**2
    result = onto(raster(people, 10 * down)[::-1], raster(np.zeros((n, n)), 10 * up), "sum")
    np.testing.assert_allclose(result, expected)


@pytest.mark.parametrize("chunked", [False, True])
def test_crossing_grids_match_the_areas_of_polygons(chunked):
    rng = np.random.default_rng(0)
    source = raster(rng.choice([1.0, 4, 7, np.nan], (30, 40)), 0.004, (40.64, -75.03), 4326)
    target = raster(np.zeros((4, 5)), 2000)
    small, large = pixels(source).to_crs(32618).to_numpy(), pixels(target).to_numpy()
    share = shapely.area(shapely.intersection(large[:, None], small)) / shapely.area(small)
    values, given = source.values.ravel(), source.chunk(13) if chunked else source
    sums, means, shares = (onto(given, target, how) for how in ("sum", "mean", "shares"))
    assert all((each.chunks is not None) == chunked for each in (sums, means, shares))
    known = share @ np.isfinite(values)
    np.testing.assert_allclose(sums.values.ravel(), share @ np.nan_to_num(values), rtol=2e-3)
    np.testing.assert_allclose(means.values.ravel(), share @ np.nan_to_num(values) / known, rtol=2e-3)
    assert (shares.dims, shares["__class"].values.tolist()) == (("__class", "y", "x"), [1, 4, 7])
    np.testing.assert_allclose(shares.values.reshape(3, -1), (values == [[1], [4], [7]]) @ share.T / known, atol=1e-3)


def test_shares_over_time_of_packed_or_named_classes():
    codes = np.random.default_rng(0).integers(0, 3, (12, 12))
    cover, target = raster(codes, 10), raster(np.zeros((3, 4)), 40)
    expected = (cover == 2).coarsen(y=4, x=4).sum() / (cover > 0).coarsen(y=4, x=4).sum()
    years = cover.assign_attrs(_FillValue=0).expand_dims(year=[2000, 2010]).chunk(year=1)
    shares = onto(years, target, "shares", classes=[2, 9])
    assert shares.dims == ("year", "__class", "y", "x")
    np.testing.assert_allclose(shares[1, :, :, :3], [expected, 0 * expected])
    assert shares[..., 3].isnull().all()
    names = raster(np.array([None, "wood", "field"], object)[codes], 10)
    np.testing.assert_allclose(onto(names, target, "shares").sel(__class="field")[:, :3], expected)
    np.testing.assert_array_equal(onto(cover, cover, "shares").argmax("__class"), codes)


def test_nothing_is_lost_where_longitudes_start_again():
    people = raster(np.zeros((10, 720)), 0.5, (48, 0), 4326)
    people[4:6, [0, 1, -1]] = 5
    target = raster(np.zeros((9, 9)), 4e4, (5.4e6, 1.1e5), 32631)
    np.testing.assert_allclose(onto(people, target, "sum").sum(), 30, rtol=1e-5)


@pytest.mark.parametrize("step", [700, 3000])
def test_a_slope_is_kept_by_averaging_and_by_interpolation(step):
    source = raster(np.zeros((20, 20)), 0.02, (40.5, -75.1), 4326)
    target = raster(np.zeros((4, 4)), step)
    centres = pixels(target).centroid.to_crs(4326)
    result = onto(source + 3 * source.x - source.y, target, "mean")
    np.testing.assert_allclose(result.values.ravel(), 3 * centres.x - centres.y, rtol=0, atol=1e-4)


@pytest.mark.parametrize("chunked", [False, True])
def test_grids_that_do_not_meet_are_refused(chunked):
    source = raster(np.ones((4, 4)), 10, (0, 0))
    with pytest.raises(InputError, match="do not overlap"):
        onto(source.chunk() if chunked else source, raster(np.ones((4, 4)), 10), "mean")
