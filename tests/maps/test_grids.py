import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import zoom

import meanprocess as mp
from meanprocess.downscaling.tiling import _domain


def rmse(error):
    return float(np.sqrt((error**2).mean()))


def test_beats_interpolation_with_no_seams(scene):
    hills = scene((60, 60), 5)
    result = mp.downscale(hills.coarse.assign_attrs(units="K"), hills.height)
    error = result.tas - hills.truth
    assert rmse(error) < 0.2 * rmse(zoom(hills.coarse, 5, mode="nearest", grid_mode=True) - hills.truth)
    np.testing.assert_allclose(hills.coarsen(result.tas), hills.coarse, atol=1e-8)
    assert result.tas.units == result.tas_std.units == "K"
    for field in (result.tas + 0.0065 * hills.height, result.tas_std):
        steps = abs(field.diff("lon")).mean("lat").to_numpy()
        assert steps[4::5].max() < 2 * np.delete(steps, np.s_[4::5]).mean()


CHANGES = {
    "flipped": lambda grid: grid.isel(lat=slice(None, None, -1), lon=slice(None, None, -1)),
    "transposed": lambda grid: grid.T,
    "turned": lambda grid: grid.assign_coords(lon=grid.lon + 360),
    "single precision": lambda grid: grid.assign_coords(lon=grid.lon.astype("f4") + np.float32(1e-5)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_layout_of_either_grid_changes_nothing(scene, change):
    hills = scene()
    plain = mp.downscale(hills.coarse, hills.height)
    np.testing.assert_allclose(mp.downscale(change(hills.coarse), hills.height).tas, plain.tas, atol=1e-3)
    changed = mp.downscale(hills.coarse, change(hills.height))
    assert changed.tas.dims == change(hills.height).dims
    np.testing.assert_allclose(changed.tas, change(plain.tas), atol=1e-3)
    np.testing.assert_allclose(changed.tas_std, change(plain.tas_std), atol=1e-3)


def test_units_order_and_threads_change_nothing(scene):
    hills, other = scene(), scene(seed=1).height
    plain = mp.downscale(hills.coarse, xr.Dataset({"a": hills.height, "b": other}), n_jobs=1)
    changed = mp.downscale(
        hills.coarse * 1.8 + 32, xr.Dataset({"b": other * 1e-9, "a": hills.height * 3.28 + 5}), n_jobs=2
    )
    np.testing.assert_allclose(changed.tas, plain.tas * 1.8 + 32, atol=1e-4)
    np.testing.assert_allclose(changed.tas_std, plain.tas_std * 1.8, atol=1e-4)


def test_the_date_line_is_no_edge(scene):
    hills = scene(corner=(40, 177))

    def split(grid):
        return grid.assign_coords(lon=(grid.lon + 180) % 360 - 180).sortby("lon")

    result = mp.downscale(split(hills.coarse), split(hills.height))
    np.testing.assert_allclose(result.tas, split(mp.downscale(hills.coarse, hills.height).tas), atol=1e-4)


def test_a_global_grid_with_its_poles_in_several_chunks(monkeypatch):
    lat, lon = np.linspace(90, -90, 37), np.arange(0, 360, 5.0)
    grid = xr.DataArray(np.zeros((37, 72)), {"lat": lat, "lon": lon})
    north, east = np.radians(grid.lat), np.radians(grid.lon)
    truth = (grid + np.cos(north) * np.sin(east) + np.sin(north)).rename("tas")
    coarse = truth.sel(lat=lat[2::4], lon=lon[::4])
    whole = mp.downscale(coarse, grid, covariates=[])
    assert abs(whole.tas - truth).max() < 0.1
    monkeypatch.setattr(_domain, "CHUNK_UNITS", 700)
    np.testing.assert_allclose(mp.downscale(coarse, grid, covariates=[]).tas, whole.tas, atol=1e-4)


def test_missing_pixels_and_cells(scene):
    hills = scene()
    sea = (hills.height.lat < 40.6) & (hills.height.lon < -98.4)
    cloud = (abs(hills.height.lat - 43) < 0.4) & (abs(hills.height.lon + 96) < 0.4)
    fine = xr.Dataset({"height": hills.height.where(~cloud), "other": scene(seed=1).height}).where(~sea)
    coarse = hills.coarsen(hills.truth.where(~sea))
    known = mp.downscale(coarse, fine)
    coarse[4, 0] = np.nan
    result = mp.downscale(coarse, fine)
    assert (result.tas.isnull() == sea).all()
    assert abs(hills.coarsen(result.tas) - coarse).max() < 1e-8
    typical = result.tas_std.median()
    assert result.tas_std.where(cloud).min() > 1.5 * typical
    assert result.tas_std[16:, :4].mean() > 1.5 * known.tas_std[16:, :4].mean()


def test_constant_field_constant_covariate_and_single_cell(scene):
    hills = scene((12, 12), 3)
    flat = mp.downscale(xr.full_like(hills.coarse, 1.0), hills.height)
    np.testing.assert_allclose([flat.tas, flat.tas_std + 1], 1, atol=1e-12)
    same = mp.downscale(hills.coarse, xr.full_like(hills.height, 0.1))
    np.testing.assert_allclose(same.tas, mp.downscale(hills.coarse, hills.height, covariates=[]).tas, atol=1e-6)
    with pytest.warns(mp.MeanprocessWarning, match="Only one cell"):
        lone = mp.downscale(hills.truth.coarsen(lat=12, lon=12).mean().rename(None), hills.height)
    np.testing.assert_allclose(lone.value, float(hills.truth.mean()))


def test_a_wider_coarse_grid_and_an_empty_band(scene):
    hills = scene()
    part = hills.height[4:16, 4:20]
    bands = xr.concat([part, part * np.nan], "band").assign_coords(band=[1, 2])
    with pytest.warns(mp.MeanprocessWarning, match="'height_2' of fine is missing"):
        result = mp.downscale(hills.coarse, bands)
    np.testing.assert_allclose(result.tas, mp.downscale(hills.coarse, part).tas, atol=1e-6)
    np.testing.assert_allclose(hills.coarsen(result.tas), hills.coarse[1:4, 1:5], atol=1e-8)


def test_pixels_beyond_the_coarse_grid_need_extrapolate(scene):
    hills = scene()
    assert mp.downscale(hills.coarse[:, :4], hills.height).tas[:, 16:].isnull().all()
    beyond = mp.downscale(hills.coarse[:, :4], hills.height, extrapolate=True)
    assert beyond.tas_std[:, -1].mean() > 2 * beyond.tas_std[:, :16].mean()
    assert rmse((beyond.tas - hills.truth)[:, 16:]) < hills.truth.std()


def test_cut_cells_are_reported_and_not_forced(scene):
    hills = scene()
    with pytest.warns(mp.MeanprocessWarning, match="5 of the coarse cells stick out"):
        result = mp.downscale(hills.coarse, hills.height[:, :21])
    forced = hills.coarse[:, 5].to_numpy().repeat(4) - hills.truth[:, 20]
    assert rmse((result.tas - hills.truth)[:, 20]) < 0.5 * rmse(forced)


def test_classes_are_labels_not_amounts(scene):
    hills = scene((32, 32))
    cover = xr.apply_ufunc(np.digitize, hills.height, kwargs={"bins": [850, 1100]}).rename("cover")
    truth = xr.where(cover == 1, 3.0, 0.0).rename("tas")
    named = mp.downscale(hills.coarsen(truth), cover, labels="cover")
    assert rmse(named.tas - truth) < 0.1
    recoded = ((cover + 1) % 3 * 40).assign_attrs(flag_values=[0, 40, 80])
    np.testing.assert_allclose(mp.downscale(hills.coarsen(truth), recoded).tas, named.tas, atol=0.05)


PACKINGS = {
    "fill": lambda stored, hole: stored.where(~hole, -9999).assign_attrs(_FillValue=-9999),
    "default fill": lambda stored, hole: stored.where(~hole, np.float32(9.96921e36)),
    "range": lambda stored, hole: stored.where(~hole, 1e6).assign_attrs(valid_range=[0.0, 9000.0]),
    "packed": lambda stored, hole: (
        ((stored - 7) * 2)
        .where(~hole, 30000)
        .astype("i2")
        .assign_attrs(scale_factor=0.5, add_offset=7, valid_max=np.int16(20000))
    ),
}


@pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)
def test_nodata_is_masked_however_it_was_opened(scene, pack):
    hills = scene((12, 12))
    height, hole = hills.height.round(), hills.height > 1300
    expected = mp.downscale(hills.coarse, height.where(~hole))
    stored = pack(height, hole)
    for opened in (stored, xr.decode_cf(stored.to_dataset())):
        np.testing.assert_allclose(mp.downscale(hills.coarse, opened).tas, expected.tas, atol=1e-5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c, f: (xr.Dataset({"a": c, "b": c}), f, {}), "several variables: 'a', 'b'"),
        (lambda c, f: (c.to_dataset(), f, {"value": "Tas"}), "Did you mean 'tas'"),
        (lambda c, f: (c, f.assign_coords(lon=f.lon + 50), {}), "do not overlap"),
        (lambda c, f: (f, c, {}), "fine is coarser"),
        (lambda c, f: (c, f.sel(lat=slice(44, 41)), {}), "fine is empty along 'lat'.*the same way"),
        (lambda c, f: (c.expand_dims(time=2)[:0], f, {}), "coarse is empty along 'time'"),
        (lambda c, f: (c * np.nan, f, {}), "no valid cell"),
        (lambda c, f: (c, f * np.nan, {}), "only missing covariates"),
        (lambda c, f: (c, f / (f < f.max()), {}), "'height' of fine is infinite"),
        (lambda c, f: (c.to_numpy(), f, {}), "Give a DataArray"),
        (lambda c, f: (c, f.rename(lat="y", lon="x"), {}), "fine has no CRS"),
        (lambda c, f: (c, f.drop_vars("lat"), {}), "no coordinates"),
        (lambda c, f: (c, f, {"weights": -f}), "weights are negative"),
        (lambda c, f: (c, f, {"bounds": (0, 1)}), "outside the bounds 0 to 1"),
        (lambda c, f: (c, f, {"bounds": (1, 0)}), "lower and then the upper"),
        (lambda c, f: (c, f, {"noise": -1}), "noise is negative"),
        (lambda c, f: (c, f, {"kind": "count"}), "number at risk"),
        (lambda c, f: (c, f, {"quantiles": [5, 95]}), "between 0 and 1"),
        (lambda c, f: (c.expand_dims(time=300), f, {"draws": 10_000}), "limit in memory"),
    ],
)
def test_bad_input_names_its_cause(scene, spoil, message):
    hills = scene()
    coarse, fine, options = spoil(hills.coarse, hills.height)
    with pytest.raises(mp.InputError, match=message):
        mp.downscale(coarse, fine, **options)


def test_coastal_cells_that_share_their_only_pixels_are_named(scene):
    hills = scene((12, 16))
    # The pixels are moved half their width, and in the first row of cells one island straddles two cells.
    fine = hills.height.assign_coords(lon=hills.height.lon + 0.125)
    fine[:4] = np.nan
    fine[1, 7] = 1000
    with pytest.warns(mp.MeanprocessWarning) as caught:
        result = mp.downscale(hills.coarse, fine)
    assert any("share their only fine units" in str(each.message) for each in caught)
    assert (result.tas.notnull() == fine.notnull()).all()


def test_cells_too_large_to_solve_are_refused_before_any_pixel_is_read():
    axis, cells = (np.arange(6330) + 0.5) / 6330, (np.arange(3) + 0.5) / 3
    fine = xr.DataArray(np.broadcast_to(np.float32(np.inf), (6330, 6330)), {"y": axis, "x": axis})
    with pytest.raises(mp.InputError, match="Coarsen the fine map"):
        mp.downscale(xr.DataArray(np.eye(3), {"y": cells, "x": cells}), fine)
