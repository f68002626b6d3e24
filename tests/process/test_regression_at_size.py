import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import nbinom
from sklearn.linear_model import LogisticRegression

from meanprocess.embeddings import Embeddings, choose_landmarks
from meanprocess.kernels import Constant, Linear, Matern52
from meanprocess.process import (
    BERNOULLI,
    POISSON,
    Noise,
    Process,
    Sample,
    conditional_weights,
    learn_from_rows,
    regress,
    sized_for,
)

NOISE = Noise(parts=(1.0,))
WIDE = (Linear(100.0) + Constant(100.0)).fixed()


def wave(count):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(count, 2))
    return points, np.sin(2 * points[:, 0]) + rng.normal(0, 0.3, count)


def sample(points, values, weights=None):
    table, count = values.reshape(len(points), -1), len(points)
    weights = np.ones(count) if weights is None else weights / weights.mean()
    return Sample(
        points, table.__getitem__, 0, lambda rows: Embeddings(points[rows]), (), np.zeros(count, int), weights, None
    )


def slope_and_error(posterior):
    step = np.diff(posterior.span(Embeddings(np.array([[0.0], [1.0]]))), axis=0)[0]
    return step @ posterior.weights[:, 0], np.linalg.norm(step @ posterior.root)


def test_a_subsample_finds_the_noise_and_the_idle_column_in_any_row_order():
    (points, values), start = wave(3000), Process(Matern52([1.0, 1.0]), noise_scales=(0.5,))
    learned = learn_from_rows(start, points, values, NOISE, rows=150, batches=2)
    assert learned.noise_scales[0] == pytest.approx(0.09, rel=0.25)
    assert learned.kernel.length_scale[1] > 5 * learned.kernel.length_scale[0]
    again = learn_from_rows(start, points[::-1], values[::-1], NOISE, rows=150, batches=2)
    np.testing.assert_allclose(again.theta, learned.theta, atol=1e-6)


def test_landmarks_give_the_exact_posterior():
    (points, values), process = wave(500), Process(Matern52([1.0, 8.0]), noise_scales=(0.1,))
    sparse = sized_for(process, points, most_exact=100, landmarks=100)
    assert sparse is not process and sized_for(process, points) is process
    exact, found = (each.condition(Embeddings(points), values, NOISE) for each in (process, sparse))
    at = Embeddings(points[:40] + 0.05)
    np.testing.assert_allclose(found.moments(at), exact.moments(at), atol=5e-3)


def test_conditional_weights_are_those_of_ridge_regression():
    (points, values), kernel = wave(30), Matern52()
    posterior = Process(kernel, noise_scales=(0.1,)).condition(Embeddings(points), values, NOISE)
    expected = np.linalg.solve(kernel(points) + 0.1 * np.eye(30), kernel(points, points[:3] + 0.1)).T
    np.testing.assert_allclose(conditional_weights(posterior, Embeddings(points[:3] + 0.1)), expected, atol=1e-7)


def test_landmarks_reach_a_few_distant_rows_among_many():
    points = np.vstack([wave(20_000)[0], [[9.0, 9.0]]])
    assert (choose_landmarks(points, 50, Matern52()) == 9).all(axis=1).any()


def test_a_straight_line_has_weighted_least_squares_and_its_robust_error():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=9000), rng.uniform(0.2, 3, 9000)
    y = x + np.abs(x) * rng.normal(size=9000)
    posterior = regress(WIDE, sample(x[:, None], np.column_stack([y, 3 * y]), weights), rows=50, batches=1)
    design = np.column_stack([np.ones(9000), x])
    influence = np.linalg.solve(design.T * weights @ design, design.T * weights)
    error = np.linalg.norm(influence[1] * (y - design @ (influence @ y)))
    assert slope_and_error(posterior) == pytest.approx((influence[1] @ y, error), rel=0.01)
    np.testing.assert_allclose(posterior.weights[:, 1], 3 * posterior.weights[:, 0])


def test_a_yes_or_no_gives_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 1))
    events = 1.0 * (rng.random(2000) < expit(x[:, 0] - 2))
    peer = LogisticRegression(C=1e6, tol=1e-8).fit(x, events)
    design, chance = np.column_stack([np.ones(2000), x]), peer.predict_proba(x)[:, 1]
    error = np.linalg.inv(design.T * chance * (1 - chance) @ design)[1, 1] ** 0.5
    found = slope_and_error(regress(WIDE, sample(x, events), BERNOULLI, rows=50, batches=1))
    assert found == pytest.approx((peer.coef_.item(), error), rel=0.005)


def test_overdispersed_counts_give_negative_binomial_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 1))
    counts = 1.0 * rng.poisson(np.exp(1 + 0.5 * x[:, 0]) * rng.gamma(1, size=3000))
    design = np.column_stack([np.ones(3000), x])
    peer = minimize(lambda beta: -nbinom.logpmf(counts, 1, expit(-design @ beta)).sum(), np.zeros(2))
    rate = np.exp(design @ peer.x)
    error = np.linalg.inv(design.T * rate / (1 + rate) @ design)[1, 1] ** 0.5
    found = slope_and_error(regress(WIDE, sample(x, counts), POISSON, rows=100, batches=2))
    assert found[0] == pytest.approx(peer.x[1], rel=0.01)
    assert found[1] == pytest.approx(error, rel=0.05)
