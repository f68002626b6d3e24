import numpy as np
import pytest
from scipy.stats import norm

from meanprocess.process._links import link_for


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0, np.inf), (-np.inf, 3), (0, 3)])
def test_inverse_slope_and_moments(bounds):
    link, latent = link_for(*bounds, np.array([0.5, 2.0])), np.linspace(-4, 4, 9)
    np.testing.assert_allclose(link.inverse(link(latent)), latent, atol=1e-9)
    np.testing.assert_allclose(link.slope(latent), (link(latent + 1e-6) - link(latent - 1e-6)) / 2e-6, rtol=1e-5)
    std = np.full(9, 0.8)
    samples = link(latent + std * norm.ppf((np.arange(20_000)[:, None] + 0.5) / 20_000))
    np.testing.assert_allclose(
        [link.mean(latent, std), link.std(latent, std)], [samples.mean(0), samples.std(0)], rtol=0.01, atol=1e-9
    )
