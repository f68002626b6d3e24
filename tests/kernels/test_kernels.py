import numpy as np
import pytest
from sklearn.gaussian_process import kernels as sk

from meanprocess import InputError
from meanprocess.kernels import Constant, Gaussian, Linear, Matern12, Matern32, Matern52, Projected

SCALES = [0.7, 1.3, 2.0]
KERNELS = [
    Gaussian(SCALES, variance=2.0),
    Matern12(SCALES, variance=0.5),
    Matern32(0.8),
    Matern52([0.5, 2.0], columns=[[0, 2], 1]),
    Linear(SCALES),
    Linear(0.3, columns=[1]),
    Projected(np.array([[1.0, 0.5], [-2.0, 0.3]]), np.array([0.2, -0.1]), 0.7, columns=[0, 2]),
    Constant(0.4),
    Matern12(columns=[0]) + Matern32(SCALES) * Linear(),
    Gaussian().fixed() * Matern52(SCALES),
]


@pytest.fixture
def points():
    x, y = np.random.default_rng(0).normal(size=(2, 12, 3))
    y[:3] = x[:3]
    return x, y


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Gaussian(SCALES, variance=2.0), 2.0 * sk.RBF(SCALES)),
        (Matern12(SCALES), sk.Matern(SCALES, nu=0.5)),
        (Matern32(SCALES) + Linear(), sk.Matern(SCALES, nu=1.5) + sk.DotProduct(0)),
        (Matern52(SCALES) * Constant(3.0), 3.0 * sk.Matern(SCALES, nu=2.5)),
        (Gaussian([0.5, 2.0], columns=[[0, 2], 1]), sk.RBF([0.5, 2.0, 0.5])),
    ],
)
def test_values_match_scikit_learn(ours, theirs, points):
    np.testing.assert_allclose(ours(*points), theirs(*points), atol=1e-12)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_gradient_matches_finite_differences(kernel, points, finite_differences):
    weights = np.random.default_rng(1).normal(size=(12, 12))
    expected = finite_differences(lambda theta: np.sum(weights * kernel.with_theta(theta)(*points)), kernel.theta)
    np.testing.assert_allclose(kernel.gradient(*points, weights), expected, atol=1e-6)
    assert kernel.bounds.shape == (kernel.theta.size, 2)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_diagonal_and_random_features_agree_with_the_values(kernel, points):
    x, rng = points[0], np.random.default_rng(2)
    np.testing.assert_allclose(kernel.diag(x), np.diag(kernel(x)))
    features = np.hstack([kernel.features(rng)(x) for _ in range(60)])
    np.testing.assert_allclose(features @ features.T / 60, kernel(x), atol=0.04 * kernel.diag(x).max())


def test_points_far_from_the_origin_lose_no_precision(points):
    x, y = points
    np.testing.assert_allclose(Matern12()(x + 1e6, y + 1e6), Matern12()(x, y), atol=1e-8)


@pytest.mark.parametrize(
    "misuse",
    [lambda: Gaussian(-1.0), lambda: Linear([1, 2], columns=[0]), lambda: Gaussian([1, 2])(np.ones((2, 3)))],
)
def test_impossible_parameters_are_refused(misuse):
    with pytest.raises(InputError):
        misuse()


def test_the_compiled_loop_matches_the_formulas_in_plain_numpy():
    # More points than one strip holds, and distances from nothing to far beyond where the exponential is cut off.
    rng = np.random.default_rng(3)
    x, y = (rng.normal(size=(count, 3)) * 10 ** rng.uniform(-4, 2.5, (count, 1)) for count in (40, 700))
    r = np.linalg.norm((x[:, None] - y) / SCALES, axis=2)
    gaussian, rough = np.exp(-(r**2) / 2), np.exp(-r)
    once = (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)
    twice = (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)
    kernel = Gaussian(SCALES) + (Matern12(SCALES) + Linear(1e-4)) * Matern32(SCALES) + Matern52(SCALES, variance=2)
    np.testing.assert_allclose(kernel(x, y), gaussian + (rough + 1e-4 * x @ y.T) * once + 2 * twice, atol=1e-11)
