"""Sources that are smoother than their grid, or that saw a terrain of their own."""

import json

import numpy as np
import pytest
import xarray as xr
from map_scores import covered, rmse
from scipy.ndimage import gaussian_filter

import meanprocess as mp
from meanprocess.downscaling.model._footprints import Footprint, Lattice, Parts
from meanprocess.errors import InputError, MeanprocessWarning

pytestmark = pytest.mark.filterwarnings("ignore:.* is smoother than its grid", "ignore:.* comes with its own")


@pytest.fixture(scope="module")
def hills(scene):
    return scene((40, 40), block=5, crs=32618)


def blurred(hills, fine, width=0.6):
    """Cells that see `fine` through a Gaussian of this width, in cells."""
    pixels = [0] * (fine.ndim - 2) + [width * hills.block] * 2
    smooth, share = (gaussian_filter(each, pixels, mode="constant") for each in (fine, np.ones(fine.shape)))
    return hills.coarsen(fine.copy(data=smooth / share))


def lowered(hills, fine):
    """A model whose mountains are 0.6 of the true ones, and which is the warmer for it."""
    height = hills.coarsen(hills.height)
    return xr.Dataset({"tas": hills.coarsen(fine) + 0.0065 * 0.4 * height, "height": 0.6 * height})


def recorded(result):
    return json.loads(result.attrs["meanprocess_options"])


@pytest.fixture(scope="module")
def smooth(hills):
    with pytest.warns(MeanprocessWarning, match=r"'tas' is smoother than its grid.* 0\.\d+ cells.*footprint=0"):
        return mp.MapModel().fit(blurred(hills, hills.truth), hills.height)


@pytest.fixture(scope="module")
def low(hills):
    with pytest.warns(MeanprocessWarning, match="'tas' comes with its own 'height'"):
        return mp.MapModel(value="tas").fit(lowered(hills, hills.truth), hills.height)


def test_a_footprint_is_learned_and_reported(hills, smooth):
    result, table = smooth.predict(), smooth.explain()
    assert table.footprint["tas"] == pytest.approx(0.6, abs=0.05)
    assert recorded(result)["footprint"] == table.footprint["tas"]
    assert table.slope["height"] == pytest.approx(-0.0065, rel=0.1)
    assert rmse(result.tas - hills.truth) < 0.25
    assert 0.7 < covered(result, hills.truth) < 0.99


def test_the_map_and_its_draws_reproduce_the_source_through_its_footprint(hills, smooth):
    result, coarse = smooth.predict(draws=2), blurred(hills, hills.truth)
    for fine in (result.tas, result.tas_draws):
        assert rmse(blurred(hills, fine) - coarse) < 0.15 * rmse(hills.coarsen(fine) - coarse)


def test_a_footprint_of_zero_keeps_cells_exact(hills, smooth):
    coarse = blurred(hills, hills.truth)
    result = mp.downscale(coarse, hills.height, footprint=0)
    np.testing.assert_allclose(hills.coarsen(result.tas), coarse, atol=1e-4)
    assert rmse(result.tas - hills.truth) > 3 * rmse(smooth.predict().tas - hills.truth)


@pytest.mark.filterwarnings("error:.* is smoother than its grid", "error:.* comes with its own")
def test_exact_cells_stay_exact_even_beside_their_own_mean_height(hills):
    coarse = xr.Dataset({"tas": hills.coarse, "height": hills.coarsen(hills.height)})
    result = mp.downscale(coarse, hills.height, value="tas")
    assert recorded(result)["footprint"] == 0
    np.testing.assert_allclose(hills.coarsen(result.tas), hills.coarse, atol=1e-4)


def test_a_given_width_sharpens_a_map_with_no_covariate(hills):
    truth, flat = hills.noise(4, seed=3).rename("tas"), 0 * hills.height
    given, exact = (mp.downscale(blurred(hills, truth), flat, footprint=each).tas - truth for each in (0.6, 0))
    assert rmse(given) < 0.6 * rmse(exact)


def test_a_footprint_s_weights_are_those_of_a_gaussian_filter():
    rng, shape, split = np.random.default_rng(0), (9, 9), 3
    count, area = rng.integers(1, 5, (27, 27)) * 1.0, np.linspace(1, 3, 27)[:, None]
    field = rng.normal(size=count.shape)

    def by_cell(fine):
        return fine.reshape(9, split, 9, split).transpose(0, 2, 1, 3).reshape(81, split, split)

    parts = Parts(np.arange(81), by_cell(count * area), by_cell(count), by_cell(field)[..., None])
    footprint = Footprint(Lattice(0, shape, False), 0.8, np.arange(81), np.full((81, 1), np.nan), parts)
    smooth, share = (gaussian_filter(each, 0.8 * split, mode="constant") for each in (count * field, count))
    expected = np.sum(parts.mass * by_cell(smooth / share), axis=(1, 2)) / parts.mass.sum(axis=(1, 2))
    np.testing.assert_allclose(footprint.means(parts.points, 0.8)[:, 0], expected, atol=0.05 * expected.std())


def test_totals_are_always_exact(hills):
    totals = 25 * blurred(hills, hills.truth)
    np.testing.assert_allclose(25 * hills.coarsen(mp.downscale(totals, hills.height, kind="total").tas), totals, 1e-5)
    with pytest.raises(InputError, match="cannot have a footprint"):
        mp.downscale(totals, hills.height, kind="total", footprint=0.5)


@pytest.mark.parametrize("footprint", [-1, 10, np.nan, True, "wide"])
def test_a_bad_footprint_is_refused(hills, footprint):
    with pytest.raises(InputError, match="Give 'auto', 0 for exact cells"):
        mp.downscale(hills.coarse, hills.height, footprint=footprint)


def test_a_source_s_own_terrain_gives_the_lapse_rate_correction(hills, low):
    result = low.predict()
    assert rmse(lowered(hills, hills.truth).tas - hills.coarse) > 2.5
    assert rmse(result.tas - hills.truth) < 0.3
    assert covered(result, hills.truth) > 0.6
    assert low.explain().acts["tas"] == "at its own height"
    assert recorded(result)["own_covariates"] == ["height"]


def test_a_geopotential_is_converted_and_other_units_are_refused(hills, low):
    source, height = lowered(hills, hills.truth), hills.height.assign_attrs(units="m")
    potential = 9.80665 * source.height
    result = mp.downscale(source.assign(height=potential.assign_attrs(units="m**2 s**-2")), height, value="tas")
    np.testing.assert_allclose(result.tas, low.predict().tas, atol=1e-3)
    with pytest.raises(InputError, match="as if in other units"):
        mp.downscale(source.assign(height=potential), height, value="tas")
    with pytest.raises(InputError, match="is in 'hPa', and the fine map's is in 'm'"):
        mp.downscale(source.assign(height=potential.assign_attrs(units="hPa")), height, value="tas")


def test_stated_units_are_believed_however_low_the_source_s_terrain(hills):
    height = hills.coarsen(hills.height)
    source = xr.Dataset({"tas": hills.coarse + 0.0065 * 0.7 * height, "height": (0.3e-3 * height)})
    source.height.attrs["units"] = "km"
    result = mp.downscale(source, hills.height.assign_attrs(units="m"), value="tas")
    assert rmse(result.tas - hills.truth) < 1


def test_each_step_has_a_lapse_rate_of_its_own(hills):
    truth, height = hills.days(3), hills.coarsen(hills.height)
    rates = xr.DataArray([-0.0065, -0.003, 0.003], {"time": truth.time})
    truth = (truth + (rates + 0.0065) * hills.height).rename("tas")
    own = 0.6 * blurred(hills, hills.height)
    source = xr.Dataset({"tas": blurred(hills, truth - rates * hills.height) + rates * own, "height": own})
    source.tas[1, 2:4, 2:4] = np.nan
    error = mp.downscale(source, hills.height, value="tas").tas - truth
    for step in range(3):
        assert rmse(error[step]) < 0.3 * rmse(rates[step] * (own - height))


def test_an_own_covariate_may_change_from_step_to_step(hills):
    height = xr.concat([hills.height, hills.height.copy(data=hills.height.T)], hills.over(2).time)
    truth = (hills.truth - 0.0065 * (height - hills.height)).rename("tas").transpose(*height.dims)
    own = 0.6 * hills.coarsen(height)
    source = xr.Dataset({"tas": hills.coarsen(truth) + 0.0065 * own * 0.4 / 0.6, "height": own})
    assert rmse(mp.downscale(source, height, value="tas").tas - truth) < 0.3


def test_stations_correct_a_smooth_source_s_bias(hills):
    stations = hills.gauges(hills.truth, 12)
    model = mp.MapModel().fit(blurred(hills, hills.truth) + 2, hills.height, stations=stations)
    assert model.explain().footprint["tas"] == pytest.approx(0.6, abs=0.1)
    assert rmse(model.predict().tas - hills.truth) < 0.3


def test_a_history_shows_a_footprint_and_is_seen_through_it(hills):
    past, truth = hills.days(20, lasting=1, start="2019-01-01"), hills.days(2, lasting=1, seed=1)
    result = mp.downscale(blurred(hills, truth), 0 * hills.height, history=past)
    assert recorded(result)["footprint"] == pytest.approx(0.6, abs=0.1)
    assert rmse(result.tas - truth) < 0.25


def test_a_history_is_moved_to_the_source_s_own_terrain(hills):
    past, truth = hills.days(20, lasting=0.3, start="2019-01-01"), hills.days(2, lasting=0.3, seed=1)
    result = mp.downscale(lowered(hills, truth), hills.height, value="tas", history=past)
    assert rmse(result.tas - truth) < 0.4


def test_bounds_hold_through_a_footprint(hills):
    rain = (14 - hills.truth).clip(min=0).rename("tas")
    result = mp.downscale(blurred(hills, rain), hills.height, bounds=(0, None), draws=2)
    assert recorded(result)["footprint"] > 0.4
    assert min(result.tas.min(), result.tas_draws.min()) >= 0
    assert rmse(result.tas - rain) < 0.3 * rain.std()


def test_a_dry_day_stays_dry_beside_the_source_s_own_terrain(hills):
    height = hills.coarsen(hills.height)
    wet = xr.DataArray([1.0, 0.0], {"time": hills.over(2).time})
    source = xr.Dataset(
        {"rain": wet * (0.01 * 0.6 * height + hills.coarsen(hills.noise(6, 1))), "height": 0.6 * height}
    )
    result = mp.downscale(source, hills.height, value="rain", bounds=(0, None))
    assert rmse(result.rain[0] - 0.01 * hills.height - hills.noise(6, 1)) < 1
    assert (result.rain[1] == 0).all()


def test_a_saved_model_keeps_the_footprint_and_needs_the_same_own_covariates(hills, smooth, low, tmp_path):
    for model, coarse in ((smooth, blurred(hills, hills.truth)), (low, lowered(hills, hills.truth))):
        model.save(tmp_path / "model.json")
        loaded = mp.MapModel.load(tmp_path / "model.json")
        xr.testing.assert_allclose(loaded.condition(coarse, hills.height).predict(), model.predict())
    with pytest.raises(InputError, match="beside its own 'height', which coarse now lacks"):
        loaded.condition(coarse.tas, hills.height)


def test_chunks_change_nothing(hills, smooth, low):
    pytest.importorskip("dask")
    for model, coarse in ((smooth, blurred(hills, hills.truth)), (low, lowered(hills, hills.truth))):
        result = mp.downscale(coarse, hills.height.chunk(20), value="tas")
        assert result.tas.chunks
        xr.testing.assert_allclose(result.compute(), model.predict(), atol=1e-3)


def test_validation_recovers_the_source_s_own_values(hills):
    for coarse in (blurred(hills, hills.truth), lowered(hills, hills.truth)):
        report = mp.validate(coarse, hills.height, value="tas")
        assert report.rmse["meanprocess"] < 0.7 * report.rmse["no covariates"]
