import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import norm

from meanprocess.kernels import Matern32
from meanprocess.process import Bernoulli, Poisson, fit_sites

POINTS = np.linspace(0, 3, 12)
PRIOR = Matern32(1.0, variance=2.0)(POINTS)
CASES = {
    "poisson": (
        lambda values: Poisson(values, 2.0),
        np.array([0.0, 0, 1, 0, 3, 9, 40, 12, 2, 0, 0, 1]),
        lambda values, latent: values * latent - 2 * np.exp(latent),
    ),
    "bernoulli": (
        Bernoulli,
        np.array([0.0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 0, 0]),
        lambda values, latent: log_expit((2 * values - 1) * latent),
    ),
}


def posterior(sites):
    gain = np.linalg.solve(PRIOR + np.diag(sites.variance), PRIOR).T
    return gain @ sites.values, np.diag(PRIOR - gain @ PRIOR)


@pytest.mark.parametrize("name", CASES)
def test_slopes_match_quadrature(name):
    likelihood, _, log_density = CASES[name]
    mean, std = 0.4, 0.9

    def expected(weight):
        return quad(lambda z: weight(z) * log_density(1.0, mean + std * z) * norm.pdf(z), -10, 10)[0]

    slope, curvature = likelihood(np.ones(1)).slopes(np.array([mean]), np.array([std**2]))
    assert slope.item() == pytest.approx(expected(lambda z: z / std), rel=1e-5)
    assert curvature.item() == pytest.approx(-expected(lambda z: (z**2 - 1) / std**2), rel=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_certain_sites_give_the_posterior_mode(name):
    likelihood, values, log_density = CASES[name]
    sites = fit_sites(likelihood(values), lambda each: (posterior(each)[0], np.zeros(12)), np.zeros(12))
    mode = minimize(lambda f: f @ np.linalg.solve(PRIOR, f) / 2 - log_density(values, f).sum(), np.zeros(12)).x
    np.testing.assert_allclose(posterior(sites)[0], mode, atol=2e-3)


def test_uncertain_sites_come_near_the_exact_posterior():
    likelihood, values, log_density = CASES["bernoulli"]
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(12), PRIOR, 200_000)
    weights = np.exp(log_density(values, draws).sum(axis=1))
    exact = np.average(draws, axis=0, weights=weights)
    mean, variance = posterior(fit_sites(likelihood(values), posterior, np.zeros(12)))
    np.testing.assert_allclose(mean, exact, atol=0.03)
    np.testing.assert_allclose(variance, np.average((draws - exact) ** 2, axis=0, weights=weights), rtol=0.08)
    assert expit(mean[7]) > 0.7


def test_sites_reach_counts_far_above_the_start():
    sites = fit_sites(Poisson(np.full(12, 1e6)), posterior, np.zeros(12))
    np.testing.assert_allclose(np.exp(posterior(sites)[0]), 1e6, rtol=1e-3)
