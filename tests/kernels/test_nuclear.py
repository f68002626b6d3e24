import numpy as np
import pytest
from scipy.integrate import quad

from meanprocess.kernels._nuclear import NuclearDominant

KERNELS = [NuclearDominant(0.8, reach=1.7), NuclearDominant([0.5, 2.0], reach=0.9, variance=3.0)]


@pytest.fixture
def points():
    x, y = np.random.default_rng(0).normal(size=(2, 5, 2))
    y[0] = x[0]
    return x, y


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_values_match_quadrature(kernel, points):
    def along_one_column(a, b, width):
        def integrand(u):
            return np.exp(-((a - u) ** 2 + (u - b) ** 2) / (2 * width**2) - u**2 / (2 * kernel.reach**2))

        return quad(integrand, -12, 12)[0]

    widths = np.broadcast_to(kernel.length_scale, 2)
    expected = [[np.prod(list(map(along_one_column, a, b, widths))) for b in points[1]] for a in points[0]]
    np.testing.assert_allclose(kernel(*points), kernel.variance * np.array(expected), rtol=1e-7)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_gradient_matches_finite_differences(kernel, points, finite_differences):
    weights = np.random.default_rng(1).normal(size=(5, 5))
    expected = finite_differences(lambda theta: np.sum(weights * kernel.with_theta(theta)(*points)), kernel.theta)
    np.testing.assert_allclose(kernel.gradient(*points, weights), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_diagonal_and_random_features_agree_with_the_values(kernel, points):
    x, rng = points[0], np.random.default_rng(2)
    np.testing.assert_allclose(kernel.diag(x), np.diag(kernel(x)))
    features = np.hstack([kernel.features(rng)(x) for _ in range(60)])
    np.testing.assert_allclose(features @ features.T / 60, kernel(x), atol=0.04 * kernel.diag(x).max())
