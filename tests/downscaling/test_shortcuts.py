"""Tiles, quadrature points, single precision and random features, each against a dense solve."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse

from meanprocess.downscaling import (
    Columns,
    Feature,
    Observations,
    Problem,
    Scene,
    Source,
    Timeline,
    Units,
    WholeField,
    compact_groups,
)
from meanprocess.downscaling._fit import fit
from meanprocess.downscaling.field import Field
from meanprocess.downscaling.field._draws import Draws
from meanprocess.downscaling.model import Points
from meanprocess.downscaling.tiling import QUICK_VIEW, InMemory, tiled, untiled
from meanprocess.kernels import Linear, Matern12, Matern32

KERNEL = (
    Matern12(1.0, variance=0.3, columns=[0, 1]) + Matern32([1.0, 1.0, 2.0], variance=0.5) + Linear(0.2, columns=[2])
).fixed()


class Case(NamedTuple):
    whole: WholeField
    units: Units
    mean: np.ndarray
    covariance: np.ndarray

    def field(self, layout, dtype=np.float64):
        return Field(self.whole.model, self.whole.residuals, layout, self.units, dtype=dtype)

    def moments(self, layout, dtype=np.float64):
        """The process's own mean and variance at every pixel, at an amplitude of one."""
        field, found = self.field(layout, dtype), np.empty((2, len(self.units)))
        for number, tile in enumerate(layout.tiles):
            own = layout.tile_of[self.units.parent] == number
            points = Points.of(self.whole.model.scaling(self.units)[own])
            found[:, own] = np.squeeze(next(field.tile_fields(tile)).posterior.moments(points))
        return found


@pytest.fixture(scope="module")
def case():
    """A draw of the process on 40 × 40 pixels, seen through 100 cells, with its dense posterior."""
    rng = np.random.default_rng(0)
    y, x = (each.ravel() for each in np.mgrid[:40, :40])
    height = np.sin(y / 3) * np.cos(x / 2) + 0.3 * rng.normal(size=y.size)
    units = Units.in_cells(np.column_stack([x, y, height]), y // 4 * 10 + x // 4, 100)
    columns, weights = Columns(2, (Feature("height"),)), units.weights.toarray()
    domain = InMemory(units, columns)
    prior = KERNEL(units.points / [40, 40, height.std()])
    values = weights @ np.linalg.cholesky(prior + 1e-8 * np.eye(y.size)) @ rng.normal(size=(y.size, 1))
    observed = Observations.of(values, 0.0, "mean", domain.survey.mass, domain.survey.centres)
    scenes = [Scene(domain, observed, np.arange(1))]
    (whole,) = fit(Problem(scenes, columns, [Source("z", 4.0)], "mean", (-np.inf, np.inf)), kernel=KERNEL)
    prior = KERNEL(whole.model.scaling(units))
    gain = np.linalg.solve(weights @ prior @ weights.T, weights @ prior).T
    return Case(whole, units, gain @ whole.residuals.standard[:, 0], prior - gain @ weights @ prior)


def test_whole_bags_in_one_tile_are_the_dense_posterior(case):
    found = case.moments(untiled(case.whole.observations.seen, 10))
    np.testing.assert_allclose(found, [case.mean, np.diag(case.covariance)], atol=1e-3)


@pytest.mark.parametrize("large", [False, True])
def test_tiles_quadrature_and_single_precision_stay_near_it(case, large):
    observed, variance = case.whole.observations, np.diag(case.covariance)
    layout = tiled(observed, observed.seen, QUICK_VIEW) if large else case.whole.layout
    assert len(layout.tiles) > 3
    double, single = case.moments(layout), case.moments(layout, np.float32)
    assert np.sqrt(np.mean((double[0] - case.mean) ** 2 / variance)) < (0.5 if large else 0.35)
    np.testing.assert_allclose(double[1].mean(), variance.mean(), rtol=0.08 if large else 0.05)
    assert np.max(abs(single[0] - double[0]) / np.sqrt(variance)) < 0.02
    np.testing.assert_allclose(single[1], double[1], rtol=0.02)


def test_draws_and_the_covariance_have_the_dense_correlation_across_tiles(case):
    field, kept, some = case.field(case.whole.layout), np.ones(100, bool), np.arange(760, 840)
    assert np.unique(case.whole.layout.tile_of[case.units.parent[some]]).size > 1
    estimate = field.estimate(case.units, kept, Draws(1500, 0, field.model, np.arange(1), Timeline.unrelated(1)))
    picked = sparse.eye_array(len(case.units), format="csr")[some]
    root = np.hstack([field.covariance_root(case.units, kept, estimate, picked, seed)[:, 0] for seed in range(4)])
    expected = case.covariance[np.ix_(some, some)]
    for found in (np.cov(estimate.latent_draws[some, 0]), root @ root.T):
        assert np.sqrt(np.mean((correlation(found) - correlation(expected)) ** 2)) < 0.1


def correlation(covariance):
    return covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))


def test_a_chunk_changes_nothing_but_what_is_read(case):
    whole = case.whole
    (part,) = whole.ask(lambda part: part, whole.chunks(1, parent_cells=np.array([0, 1])))
    assert len(part.units) == 32
    expected = case.field(whole.layout).estimate(case.units, np.ones(100, bool))
    found = part.field.estimate(part.units, part.chunk.kept)
    np.testing.assert_allclose(found.mean(), expected.mean()[part.units.index], atol=1e-8)
    np.testing.assert_allclose(found.std(), expected.std()[part.units.index], atol=1e-8)


def test_groups_are_small_and_do_not_depend_on_order():
    rng = np.random.default_rng(0)
    points, order = rng.random((500, 2)), rng.permutation(500)
    groups = compact_groups(points, 20)
    assert np.bincount(groups).max() <= 20
    np.testing.assert_array_equal(compact_groups(points[order], 20), groups[order])
