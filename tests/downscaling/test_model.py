"""The evidence against finite differences, and the memory's shortcuts against dense Kronecker products."""

import numpy as np
import pytest
from scipy import sparse

from meanprocess.downscaling import Source
from meanprocess.downscaling.model import (
    Memory,
    OwnEffect,
    Patterns,
    Points,
    Prior,
    RowError,
    Rows,
    SliceGroup,
    SmoothError,
    Structure,
    dense,
)
from meanprocess.downscaling.model._memory_learning import Block
from meanprocess.downscaling.solve._smoother import Query, Smoother
from meanprocess.downscaling.solve._steps import Cross, DenseSteps
from meanprocess.embeddings import Embeddings
from meanprocess.kernels import Linear, Matern12, Matern32

COMPONENTS = [
    Structure(Matern12([1.0, 2.0], columns=[[0, 1], [2]]) + Linear(0.3, columns=[2])),
    Patterns(Matern32(0.8, variance=0.4, columns=[0, 1]), anomalies=True),
    Patterns(Matern32(0.5, variance=0.2, columns=[0, 1]), anomalies=False),
    OwnEffect(0.1),
    SmoothError(0.2, Matern32(0.7), source=0),
    RowError(0.05, source=1),
]
MEMORY, DAYS = Memory(persistence=1.5, period=1.0, coherence=3.0), np.array([0, 0.25, 0.5, 1.25, 1.5, 4.0])
SMOOTH, LOCAL = (0.3, 0.3, 0.2, 0.2), (0.6, 0.1, 0.0, 0.3)


@pytest.fixture
def rows():
    """Six cells of three points, and six stations."""
    rng, sizes = np.random.default_rng(0), np.repeat([3, 1], 6)
    row = np.repeat(np.arange(12), sizes)
    at = Embeddings(rng.normal(size=(24, 3)), sparse.csr_array((1 / sizes[row], (row, np.arange(24)))))
    return Rows(at, at.apply(at.points)[:, :2], np.repeat([0, 1], 6), np.ones(12), 1 / sizes, rng.normal(size=(12, 5)))


def test_the_evidence_is_the_normal_density_and_has_its_gradient(rows, finite_differences):
    rng, prior = np.random.default_rng(1), Prior.of(COMPONENTS, [Source("map", biased=True), Source("stations")])
    prior = prior.with_theta(prior.theta + 0.2 * rng.normal(size=prior.theta.size))
    whole = SliceGroup(np.arange(12), rng.normal(size=(12, 2)), np.full(12, 0.01), 2.0)
    covariance, residuals = np.sum(prior.grams(rows), axis=0) + 0.01 * np.eye(12), whole.values.T - prior.offset(rows)
    density = -np.sum(residuals.T * np.linalg.solve(covariance, residuals.T)) / 2
    density -= np.linalg.slogdet(2 * np.pi * covariance)[1]
    np.testing.assert_allclose(prior.evidence(rows, [whole])[0], density, rtol=1e-6)
    groups = [whole, SliceGroup(np.arange(3, 9), rng.normal(size=(6, 3)), np.full(6, 0.1), -0.7)]
    expected = finite_differences(lambda theta: prior.with_theta(theta).evidence(rows, groups)[0], prior.theta)
    np.testing.assert_allclose(prior.evidence(rows, groups)[1], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("component", COMPONENTS, ids=lambda each: type(each).__name__)
def test_a_component_s_features_have_its_covariance(rows, component):
    row = np.array([0, 7, -1])
    points = Points(rows.at.points[[0, 19, 5]], rows.past[row], row, np.array([1 / 3, 1, 0]), row > 5)
    features = [component.features(np.random.default_rng(seed)) for seed in range(30)]
    of_rows = np.hstack([each.of_rows(rows) for each in features]) / np.sqrt(30)
    of_points = np.hstack([each.of_points(rows, points) for each in features]) / np.sqrt(30)
    gram, cross = dense(component.gram(rows)), component.cross(rows, points)
    cross = cross * (np.arange(12)[:, None] == row) if cross.ndim == 1 else cross
    np.testing.assert_allclose(of_rows @ of_rows.T, gram, atol=0.06 * gram.max())
    np.testing.assert_allclose(of_rows @ of_points.T, cross, atol=0.06 * gram.max())
    np.testing.assert_allclose(np.sum(of_points**2, axis=1), component.diag(points), rtol=0.06)


def test_the_memories_evidence_has_its_gradient(rows, finite_differences):
    rng = np.random.default_rng(2)
    row, step = np.nonzero(rng.random((12, DAYS.size)) < 0.5)
    grams = np.array([dense(COMPONENTS[each].gram(rows))[np.ix_(row, row)] for each in (0, 3)])
    block = Block(grams, step, DAYS, rng.normal(size=row.size), 0.01 * np.eye(row.size), *np.ones((2, row.size)))

    def evidence(theta):
        return block.evidence(np.exp(theta[:8]).reshape(2, 4), Memory(np.exp(theta[8]), 1.0, np.exp(theta[9])))

    theta = 0.5 * rng.normal(size=10)
    expected = finite_differences(lambda each: evidence(each)[0], theta)
    np.testing.assert_allclose(np.append(*evidence(theta)[1:]), expected, rtol=1e-4, atol=1e-6)


def test_the_smoother_is_the_dense_posterior_in_space_and_time(rows):
    rng, (structure, own), wanted = np.random.default_rng(3), (COMPONENTS[0], COMPONENTS[3]), np.array([0, 3, 5])
    known = np.where(rng.random((12, DAYS.size)) < 0.6, 0.02, np.nan)
    known[:, 3] = np.nan
    row = np.array([0, 7, -1])
    points = Points(rng.normal(size=(3, 3)), np.empty((3, 0)), row, np.array([1 / 3, 1, 0]), row < -1)
    cross = Cross(structure.cross(rows, points), own.cross(rows, points)[None], row)
    grams, values = [structure.gram(rows), dense(own.gram(rows))], rng.normal(size=known.shape)
    query = Query(wanted, SMOOTH, [LOCAL], row[:2])
    smoother = Smoother(np.tensordot(np.transpose([SMOOTH, LOCAL]), grams, 1), known, MEMORY, DAYS, query)

    seen, times = np.isfinite(known).ravel(), np.tensordot([SMOOTH, LOCAL], MEMORY.correlations(DAYS), 1)
    covariance = sum(map(np.kron, grams, times))[np.ix_(seen, seen)]
    inverse = np.linalg.inv(covariance + 0.02 * np.eye(seen.sum()))
    crosses = cross.smooth, cross.local * (np.arange(12)[:, None] == row)
    to_points = sum(map(np.kron, crosses, times[:, :, wanted]))[seen]
    alpha = smoother.solve(values)
    np.testing.assert_allclose(alpha.ravel()[seen], inverse @ values.ravel()[seen], atol=1e-8)
    np.testing.assert_allclose(smoother.precision.ravel()[seen], inverse.diagonal(), atol=1e-8)
    np.testing.assert_allclose(smoother.explained(cross).ravel(), np.diag(to_points.T @ inverse @ to_points), atol=1e-8)
    np.testing.assert_allclose(smoother.carried(SMOOTH, alpha), alpha @ times[0], atol=1e-8)


def test_a_residual_s_share_of_noise_counts_its_neighbours_too():
    """Two rows see one value. The first is exact, so its residual is nothing but the second's noise."""
    steps = DenseSteps(np.ones((2, 2)), np.array([[1e-9], [1e-3]]), np.arange(1))
    np.testing.assert_allclose(steps.noise_share(np.array([[0], [1e-3]])), 1, atol=0.01)
