"""Which covariates are used, and how they act."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import meanprocess as mp
from meanprocess.kernels import Linear, Matern32


def test_two_hundred_irrelevant_covariates_drop_out(scene):
    hills = scene((32, 32))
    bands = {f"band {number}": hills.noise(0.5 + number % 3, seed=100 + number) for number in range(200)}
    model = mp.MapModel().fit(hills.coarse, xr.Dataset(bands | {"height": hills.height}))
    plain = mp.downscale(hills.coarse, hills.height)
    assert (model.predict().tas - hills.truth).std() < 1.04 * (plain.tas - hills.truth).std()
    assert (model.explain().acts[list(bands)] == "not used").sum() >= 198


def test_a_sensor_s_blur_is_found_and_reported(scene):
    hills = scene((40, 40))
    green = hills.noise(0.4, seed=1).rename("green")
    seen = green.copy(data=gaussian_filter(green, 0.9) / gaussian_filter(np.ones(green.shape), 0.9))
    truth = (3 * seen + 0.3 * hills.noise(6, seed=2)).rename("tas")
    model = mp.MapModel().fit(hills.coarsen(truth), green)
    words = model.explain().acts["green"].split()
    assert words[:4] == ["through", "a", "blur", "of"]
    assert 0.7 <= float(words[4].strip(";")) <= 1.2
    assert (model.predict().tas - truth).std() < 0.2 * (3 * (green - seen)).std()


def test_a_covariate_s_surroundings_are_found_and_reported(scene):
    hills = scene((48, 48))
    relief = hills.noise(0.8, seed=1).rename("relief")
    around = relief.copy(data=gaussian_filter(relief, 2) / gaussian_filter(np.ones(relief.shape), 2))
    # Cold air pools in a hollow: what counts is how a place differs from those around it.
    truth = (2 * (relief - around) + 0.1 * hills.noise(8, seed=2)).rename("tas")
    model = mp.MapModel().fit(hills.coarsen(truth), relief)
    assert "directly; through its surroundings" in model.explain().acts["relief"]
    direct = mp.downscale(hills.coarsen(truth), relief, kernel=Matern32(1.0, columns=[0, 1, 2]) + Linear(columns=[3]))
    assert (model.predict().tas - truth).std() < 0.75 * (direct.tas - truth).std()


def test_classes_on_a_finer_grid_enter_as_their_shares(scene):
    hills, finer = scene((24, 24)), scene((72, 72), step=0.25 / 3)
    cover = xr.where(finer.noise(1.5, seed=1) > 0, 7, 2).rename("cover")
    truth = hills.height.copy(data=(4.0 * (cover == 7)).coarsen(lat=3, lon=3).mean()).rename("tas")
    result = mp.downscale(hills.coarsen(truth), [hills.height, cover], labels="cover")
    at_centres = 4.0 * (cover[1::3, 1::3] == 7).to_numpy()
    assert (result.tas - truth).std() < 0.25 * (at_centres - truth).std()
