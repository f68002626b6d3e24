"""Coverage on draws of a Gaussian process, made here by a dense Cholesky factor."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import norm

import meanprocess as mp
from meanprocess.kernels import Linear, Matern12


def assert_calibrated(error, std):
    """Until the residuals have shown their tails to be normal, the spread may be a tenth too wide."""
    sizes = np.abs(np.ravel(error / std))
    assert 0.87 < np.sqrt(np.mean(sizes**2)) < 1.15
    assert 0.86 < np.mean(sizes < norm.ppf(0.95)) < 0.945
    assert np.mean(sizes < norm.ppf(0.995)) > 0.97


def draws(covariance, count):
    root = np.linalg.cholesky(covariance + 1e-9 * np.eye(len(covariance)))
    return (root @ np.random.default_rng(0).normal(size=(len(covariance), count))).T


@pytest.fixture(scope="module")
def fields(scene):
    """Twelve rough fields, each with its own slope on height."""
    hills, places = scene((32, 32), crs=32618), np.indices((32, 32)).reshape(2, -1).T
    height = ((hills.height - 1000) / 300).to_numpy().ravel()
    values = draws(np.exp(-cdist(places, places) / 10) + np.outer(height, height), 12).reshape(-1, 32, 32)
    return hills, hills.height.expand_dims(member=12).copy(data=values).rename("tas")


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("kernel", [None, Matern12(1.0, columns=[0, 1, 2]) + Linear(columns=[3])], ids=["mix", "own"])
def test_pixels(fields, kernel, noise):
    hills, truth = fields
    coarse = hills.coarsen(truth) + noise * np.random.default_rng(1).normal(size=(12, 8, 8))
    result = mp.downscale(coarse, hills.height, kernel=kernel, noise=noise)
    assert_calibrated(result.tas - truth, result.tas_std)


def test_regions_that_straddle_the_cells(fields):
    hills, truth = fields
    regions = hills.coarsen(truth[:, 2:-2, 2:-2])
    result = mp.MapModel().fit(hills.coarsen(truth), hills.height).aggregate(regions[0])
    assert_calibrated(result.tas - regions, result.tas_std)


def table_errors(count, kernel):
    """Rows' errors and spreads, for draws of a rough function. `kernel` is made from the rows and the bags' values."""
    rng, bags, found = np.random.default_rng(0), np.arange(400) // 5, []
    x = pd.DataFrame(rng.normal(size=(80, 2))[bags] + 0.6 * rng.normal(size=(400, 2)))
    for truth in draws(np.exp(-cdist(x, x) / 2), count):
        z = pd.Series(truth).groupby(bags).mean()
        mean, std = mp.Downscaler(kernel=kernel(x, z)).fit(x, bags, z).predict(return_std=True)
        found.append((mean - truth, std))
    return np.hstack(found)


def test_rows_of_a_table_with_the_true_kernel():
    assert_calibrated(*table_errors(6, lambda x, z: Matern12(2 / x.std().to_numpy(), variance=1 / z.var()).fixed()))


def test_rows_of_a_table_with_the_default_kernel():
    """How rough a function is inside bags is hard to see from 80 of them, so coverage is only roughly right."""
    error, std = table_errors(12, lambda x, z: None)
    assert 0.8 < np.mean(abs(error) < 1.645 * std) < 0.95
