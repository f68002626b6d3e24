import numpy as np
import pytest
from scipy.stats import norm

from meanprocess.process._links import Censored, Exponential, Link, Logistic, Power, Softplus, link_for

SMOOTH = [Link(), Exponential(0.0), Softplus(0.0, scale=1.3), Softplus(high=3.0, scale=0.4), Logistic(-1.0, 3.0)]
CENSORED = [Censored(0.0), Censored(high=1.0), Censored(-1.0, 0.5)]
LATENT = np.linspace(-4.2, 4.2, 8)


@pytest.mark.parametrize("link", SMOOTH, ids=repr)
def test_inverse_and_slope(link):
    np.testing.assert_allclose(link.inverse(link(LATENT)), LATENT, atol=1e-9)
    np.testing.assert_allclose(link.slope(LATENT), (link(LATENT + 1e-6) - link(LATENT - 1e-6)) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize("spread", [0.1, 0.8, 2.0])
@pytest.mark.parametrize("link", SMOOTH + CENSORED, ids=repr)
def test_moments_match_a_dense_quadrature(link, spread):
    z, std = np.linspace(-10, 10, 20_001), np.full(LATENT.size, spread)
    weights, values = norm.pdf(z) / norm.pdf(z).sum(), link(LATENT + std * z[:, None])
    mean = weights @ values
    expected = np.sqrt(weights @ (values - mean) ** 2)
    np.testing.assert_allclose(link.mean(LATENT, std), mean, rtol=0.005, atol=0.005 * expected.max())
    np.testing.assert_allclose(link.std(LATENT, std), expected, rtol=0.03, atol=1e-6)
    # Stein's identity: E g′(f) = E[z g(f)] / σ.
    np.testing.assert_allclose(link.slope(LATENT, std), (weights * z) @ values / spread, rtol=0.05, atol=1e-6)


@pytest.mark.parametrize("link", SMOOTH + CENSORED, ids=repr)
def test_a_certain_value_has_no_spread(link):
    np.testing.assert_allclose(link.mean(LATENT, 0 * LATENT), link(LATENT), atol=1e-12)
    np.testing.assert_allclose(link.std(LATENT, 0 * LATENT), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("bounds", "values", "kind"),
    [
        ((-np.inf, np.inf), [0, 2], Link),
        ((0, np.inf), [0.5, 2], Softplus),
        ((0, np.inf), [0, 2], Censored),
        ((0, 3), [0.5, 2], Logistic),
        ((0, 3), [0.5, 3], Censored),
    ],
)
def test_values_can_sit_on_a_bound_only_if_one_was_seen_there(bounds, values, kind):
    assert type(link_for(*bounds, np.array(values, float))) is kind


@pytest.mark.parametrize("power", [2, 3, 8])
def test_a_power_s_moments_are_those_of_quadrature(power):
    link, latent, std = Power(1.0, scale=3.0, power=power), np.array([-1.0, 0.5, 9.0]), np.array([2.0, 1.0, 4.0])
    z = np.linspace(-12, 12, 48_001)[:, None]
    weights, values = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum(), link(latent + std * z)
    mean = np.sum(weights * values, axis=0)
    np.testing.assert_allclose(link.mean(latent, std), mean, rtol=1e-6)
    np.testing.assert_allclose(link.std(latent, std), np.sum(weights * (values - mean) ** 2, axis=0) ** 0.5, rtol=1e-5)
    rise = (link.mean(latent + 1e-2, std) - link.mean(latent - 1e-2, std)) / 2e-2
    np.testing.assert_allclose(link.slope(latent, std), rise, rtol=1e-3)
    np.testing.assert_allclose(link(link.inverse(np.array([1.0, 2.0, 50.0]))), [1, 2, 50])
