import numpy as np
import pytest
from scipy import sparse

from meanprocess.downscaling._layout import compact_groups, tiled, untiled
from meanprocess.downscaling._model import Model
from meanprocess.downscaling._observed import Observed
from meanprocess.downscaling._pipeline import predict_field, prepare_tiles
from meanprocess.downscaling._prior_draws import PriorDraws
from meanprocess.downscaling._scaling import Scaling
from meanprocess.downscaling._units import Roles, Units
from meanprocess.kernels import Linear, Matern12, Matern32
from meanprocess.process._links import Link
from meanprocess.process._prior import Process

KERNEL = (
    Matern12(1.0, variance=0.3, columns=[0, 1]) + Matern32([1.0, 1.0, 2.0], variance=0.5) + Linear(0.2, columns=[2])
)


@pytest.fixture(scope="module")
def case():
    """A draw of the process on 48 × 48 pixels, seen through 144 cells, with its dense posterior."""
    rng = np.random.default_rng(0)
    y, x = (each.ravel() for each in np.mgrid[:48, :48])
    home = y // 4 * 12 + x // 4
    height = np.sin(y / 3) * np.cos(x / 2) + 0.3 * rng.normal(size=y.size)
    units = Units(np.column_stack([x, y, height]), sparse.csr_array((np.ones(y.size), (home, np.arange(y.size)))), home)
    scaling = Scaling.of([units], Roles.of([[0], [1]], [0], individuals=False), 4.0)
    prior, weights = KERNEL(scaling(units)), units.weights.toarray()
    values = weights @ np.linalg.cholesky(prior + 1e-8 * np.eye(y.size)) @ rng.normal(size=(y.size, 1))
    observed = Observed.of(values, Link(), np.zeros_like(values))
    gain = np.linalg.solve(weights @ prior @ weights.T, weights @ prior).T
    dense = (gain @ observed.standard)[:, 0], prior - gain @ weights @ prior
    return units, Model(scaling, [Process(KERNEL)]), observed, dense


def test_whole_bags_in_one_tile_are_the_dense_posterior(case):
    units, model, observed, (mean, covariance) = case
    layout = untiled(observed.seen, 10)
    found = prepare_tiles(model, observed, layout, units, np.float64).predict(layout.tiles[0], model.scaling(units))
    np.testing.assert_allclose([found.mean[:, 0], found.variance[:, 0]], [mean, np.diag(covariance)], atol=1e-3)


def test_tiles_stand_ins_and_single_precision_stay_near_it(case):
    units, model, observed, (mean, covariance) = case
    layout = tiled(units.weights @ units.points[:, :2] / 4, observed.seen)
    assert len(layout.tiles) > 4
    double, single = (
        predict_field(prepare_tiles(model, observed, layout, units, dtype), layout, units, observed.exact)
        for dtype in (np.float64, np.float32)
    )
    misses = ((double.latent - observed.level) / observed.scale)[:, 0] - mean
    assert np.sqrt(np.mean(misses**2 / np.diag(covariance))) < 0.5
    assert np.max(abs(single.latent - double.latent) / double.latent_std) < 0.02
    np.testing.assert_allclose(single.latent_std, double.latent_std, rtol=0.01)


def test_draws_have_the_dense_covariance(case):
    units, model, observed, (_, covariance) = case
    layout, some = untiled(observed.seen, 10), np.arange(1000, 1030)
    tiles = prepare_tiles(model, observed, layout, units, np.float64, PriorDraws(model, 2000, (0,), np.arange(144)))
    errors = tiles.predict(layout.tiles[0], model.scaling(units)[some]).errors[:, 0]
    expected = covariance[np.ix_(some, some)]
    assert abs(np.cov(errors) - expected).max() < 0.35 * expected.max()
    np.testing.assert_allclose(errors.var(), np.diag(expected).mean(), rtol=0.15)


def test_groups_are_small_and_do_not_depend_on_order():
    rng = np.random.default_rng(0)
    points, order = rng.random((500, 2)), rng.permutation(500)
    groups = compact_groups(points, 20)
    assert np.bincount(groups).max() <= 20
    np.testing.assert_array_equal(compact_groups(points[order], 20), groups[order])
