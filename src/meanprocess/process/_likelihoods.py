"""Observations that are not Gaussian, as Gaussian sites that the one conditioning can take.

A site is a working value and its variance. With a certain latent value the sites are Laplace's; with an uncertain one
they are those of the best Gaussian approximation (Opper and Archambeau 2009). At their fixed point, the gradient of the
sites' Gaussian evidence is that of the evidence bound, so the one search serves too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, logit

from meanprocess._types import Array

_NODES, _WEIGHTS = hermegauss(15)
_WEIGHTS /= _WEIGHTS.sum()
_MOST_STEPS = 50
_HIGHEST_LOG = 50.0


class Sites(NamedTuple):
    """Gaussian observations of the latent process that stand in for the real ones."""

    values: Array
    variance: Array


class Likelihood(ABC):
    @abstractmethod
    def slopes(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The log likelihood's slope and its negated curvature, expected under a normal latent value."""

    def sites(self, mean: Array, variance: Array) -> Sites:
        slope, curvature = self.slopes(mean, variance)
        curvature = curvature.clip(min=1e-10)
        return Sites(mean + slope / curvature, 1 / curvature)


@dataclass(frozen=True, eq=False)
class Poisson(Likelihood):
    """`cases` fall at the rate `exposure` × exp(f)."""

    cases: Array
    exposure: Array | float = 1.0

    def slopes(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        expected = self.exposure * _exp(mean + variance / 2)
        return self.cases - expected, expected


@dataclass(frozen=True, eq=False)
class Bernoulli(Likelihood):
    """`events`, which are 0 or 1, happen with the probability expit(f)."""

    events: Array

    def slopes(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        nodes, weights = (_NODES, _WEIGHTS) if variance.any() else (np.zeros(1), np.ones(1))
        chance = expit(mean[..., None] + np.sqrt(variance)[..., None] * nodes)
        return self.events - chance @ weights, _bernoulli_variance(chance) @ weights


class Family(NamedTuple):
    """A kind of response in a generalised linear model, with its canonical link.

    `mean` undoes `link`. `slope` is its derivative, given the mean, and so the response's variance too.
    """

    name: str
    link: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    likelihood: Callable[[Array], Likelihood] | None


def _exp(latent: Array) -> Array:
    return np.asarray(np.exp(np.minimum(latent, _HIGHEST_LOG)))


def _bernoulli_variance(chance: Array) -> Array:
    return chance * (1 - chance)


GAUSSIAN = Family("gaussian", np.asarray, np.asarray, np.ones_like, None)
BERNOULLI = Family("bernoulli", logit, expit, _bernoulli_variance, Bernoulli)
POISSON = Family("poisson", np.log, _exp, np.asarray, Poisson)


def fit_sites(
    likelihood: Likelihood, smooth: Callable[[Sites], tuple[Array, Array]], start: Array, *, tolerance: float = 1e-3
) -> Sites:
    """The sites that agree with the posterior that they give.

    `smooth` conditions on sites, and gives the latent mean and variance at the observations. `start` is a first mean.
    """
    mean, variance = start, np.zeros_like(start)
    for _ in range(_MOST_STEPS):
        sites = likelihood.sites(mean, variance)
        found, spread = smooth(sites)
        step = found - mean
        # A Newton step through an exponential overshoots, and the variance's own update can oscillate.
        mean, change = mean + step / max(1.0, float(np.abs(step).max()) / 2), 0.7 * (spread - variance)
        variance = variance + change
        if max(np.abs(step).max(), np.abs(change).max()) < tolerance:
            break
    return likelihood.sites(mean, variance)
