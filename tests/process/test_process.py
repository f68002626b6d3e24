import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

from meanprocess.embeddings._batch import Embeddings, bag_weights
from meanprocess.embeddings._landmarks import choose_landmarks
from meanprocess.kernels import Linear, Matern32, Matern52
from meanprocess.process._noise import Noise
from meanprocess.process._prior import Process
from meanprocess.process._search import Batch, learn
from meanprocess.process._variational import VariationalProcess

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(90, 2)), RNG.normal(size=(8, 2))
T = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 3 + RNG.normal(0, 0.1, 90)
BAGS = Embeddings(X, bag_weights(np.arange(90) % 15, RNG.uniform(1, 2, 90)))
KERNEL = Matern32([0.9, 1.4]) + Linear(0.3)


def test_conditioning_on_bags_is_the_textbook_solve():
    w, z = BAGS.weights.toarray(), BAGS.apply(T)
    s, cross = w @ KERNEL(X) @ w.T + 0.01 * np.eye(15), KERNEL(NEW, X) @ w.T
    covariance = KERNEL(NEW) - cross @ np.linalg.solve(s, cross.T)
    process, at = Process(KERNEL, mean=0.5), Embeddings(NEW)
    posterior = process.condition(BAGS, z, Noise(0.01))
    np.testing.assert_allclose(posterior.mean(at), 0.5 + cross @ np.linalg.solve(s, z - 0.5), atol=1e-7)
    np.testing.assert_allclose(posterior.covariance(at), covariance, atol=1e-7)
    np.testing.assert_allclose(posterior.variance(at), np.diag(covariance), atol=1e-7)
    assert process.evidence(BAGS, z, Noise(0.01))[0] == pytest.approx(
        multivariate_normal(np.full(15, 0.5), s).logpdf(z)
    )
    draws = posterior.draw(at, np.random.default_rng(1), 20_000)
    np.testing.assert_allclose(np.cov(draws), covariance, atol=0.04)


def test_search_and_prediction_match_scikit_learn():
    theirs = GaussianProcessRegressor(1.0 * sk.Matern([1.0, 1.0], nu=2.5) + sk.WhiteKernel(0.1)).fit(X, T)
    data = Batch(Embeddings(X), T, Noise(parts=(1.0,)))
    process, evidence = learn(Process(Matern52([1.0, 1.0]), noise_scales=(0.1,)), [data], tolerance=1e-5)
    assert evidence == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-3)
    mean, variance = process.condition(*data[:3]).moments(Embeddings(NEW))
    expected = theirs.predict(NEW, return_std=True)
    np.testing.assert_allclose([mean, np.sqrt(variance + process.noise_scales[0])], expected, atol=1e-3)


@pytest.mark.parametrize("count", [None, 1.0])
@pytest.mark.parametrize(
    ("process", "part"),
    [
        (Process(KERNEL, 0.2, (0.1, 0.05)), np.eye(15) + 0.3),
        (VariationalProcess(KERNEL, 0.2, (0.1, 0.05), landmarks=X[:12]), np.linspace(1, 2, 15)),
    ],
)
def test_evidence_gradient_matches_finite_differences(process, part, count, finite_differences):
    data = Batch(BAGS, BAGS.apply(np.c_[T, T**2]), Noise(0.01, (1.0, part)), count)
    expected = finite_differences(lambda theta: process.with_theta(theta).evidence(*data)[0], process.theta)
    np.testing.assert_allclose(process.evidence(*data)[1], expected, rtol=1e-5, atol=1e-6)


def test_the_variational_process_rises_to_the_exact_one():
    data, at = (BAGS, BAGS.apply(T), Noise(0.01)), Embeddings(NEW)
    approximations = [VariationalProcess(KERNEL, landmarks=choose_landmarks(X, count)) for count in (5, 20, 50, 90)]
    bounds = [process.evidence(*data)[0] for process in approximations]
    assert bounds == sorted(bounds)
    assert bounds[-1] == pytest.approx(Process(KERNEL).evidence(*data)[0], abs=1e-3)
    exact = Process(KERNEL).condition(*data).moments(at)
    np.testing.assert_allclose(approximations[-1].condition(*data).moments(at), exact, atol=1e-5)
