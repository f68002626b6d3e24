"""A dose-response curve, updated by experiments that may overrule it."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri, softmax

from meanprocess._types import Array, Indices
from meanprocess.causal.answers import Effect
from meanprocess.linalg import DenseFactor
from meanprocess.process import Normal, log_density

# With their prior weights, in units of the curve's own spread: how wrong the studies are, and how noisy a result is
# when its error is not given. A handful of results cannot settle either, so every choice is kept and weighted.
_MISFITS = {0.1: 0.6, 0.5: 0.25, 2.0: 0.1, 8.0: 0.04, 64.0: 0.01}
_NOISES = {0.001: 0.4, 0.1: 0.25, 0.4: 0.2, 1.5: 0.1, 6.0: 0.04, 24.0: 0.01}
# The prior odds that results have such noise on top of the errors that are stated for them.
_UNDERSTATED = 0.02


class Results(NamedTuple):
    """Positions among the doses, outcomes, and their standard deviations, which are NaN where unknown."""

    at: Indices
    outcomes: Array
    stds: Array


@dataclass(frozen=True, eq=False)
class _Hypothesis:
    mean: Array
    covariance: Array
    noise: float
    log_weight: float
    understated: bool


class Belief:
    """A mixture of Gaussian processes on a finite set of doses. Lower outcomes are better.

    `mean` and `covariance` come from the studies, and `misfit` is the correlation of the error in their assumptions.
    """

    def __init__(self, mean: Array, covariance: Array, misfit: Array, results: Results) -> None:
        spread = float(np.sqrt(mean.var() + np.diag(covariance).mean())) or 1.0
        hypotheses = []
        for (size, size_weight), (noise, noise_weight) in product(_MISFITS.items(), _NOISES.items()):
            prior = covariance + (size * spread) ** 2 * misfit
            for understated in {False, bool(np.isfinite(results.stds).any())}:
                log_weight = np.log(size_weight * noise_weight * _UNDERSTATED**understated)
                hypotheses.append(_updated(_Hypothesis(mean, prior, noise * spread, log_weight, understated), results))
        weights = softmax([each.log_weight for each in hypotheses])
        self._hypotheses = [each for each, weight in zip(hypotheses, weights, strict=True) if weight > 1e-4]
        self._weights = softmax([each.log_weight for each in self._hypotheses])
        self._spread = spread
        self.mean: Array = self._weights @ np.array([each.mean for each in self._hypotheses])

    def std(self, at: int) -> float:
        """That of a normal with the same 90% interval. The mixture's own is set by its least likely hypothesis."""
        parts = [Normal(each.mean[at], max(each.covariance[at, at], 0) ** 0.5) for each in self._hypotheses]
        lower, upper = Effect(tuple(parts), tuple(self._weights)).interval(0.9)
        return (upper - lower) / (2 * float(ndtri(0.95)))

    def promise(self, tried: Indices, pending: Indices) -> Array:
        """Each dose's log expected improvement on the best so far, if pending results come out as expected.

        With nothing yet to improve on, a lower mean is more promising.
        """
        taken, gains = np.concatenate([tried, pending]), []
        if not taken.size:
            return -self.mean / self._spread
        for each in self._hypotheses:
            expected = _updated(each, Results(pending, each.mean[pending], np.zeros(pending.size)))
            std = np.sqrt(np.diag(expected.covariance).clip(min=1e-12 * self._spread**2))
            # The best is judged by the mean, not by the raw results, so that a lucky one does not set the bar.
            gains.append(np.log(std) + _log_normal_gain((each.mean[taken].min() - each.mean) / std))
        return np.asarray(logsumexp(gains, axis=0, b=self._weights[:, None]))


def _updated(prior: _Hypothesis, results: Results) -> _Hypothesis:
    if not results.at.size:
        return prior
    errors = np.nan_to_num(results.stds) ** 2 + (np.isnan(results.stds) | prior.understated) * prior.noise**2
    cross, residual = prior.covariance[results.at], results.outcomes - prior.mean[results.at]
    factor = DenseFactor(cross[:, results.at] + np.diag(errors))
    alpha, explained = factor.solve(residual), factor.whitener @ cross
    log_weight = prior.log_weight + log_density(residual, alpha, factor.logdet, 1)
    covariance = prior.covariance - explained.T @ explained
    return replace(prior, mean=prior.mean + alpha @ cross, covariance=covariance, log_weight=log_weight)


def _log_normal_gain(z: Array) -> Array:
    """log E[max(z + ε, 0)] for a standard normal ε, without underflow far below zero.

    >>> np.exp(_log_normal_gain(np.array([0.0, 3.0, -3.0]))).round(5).tolist()
    [0.39894, 3.00038, 0.00038]
    """
    near, far = z.clip(min=-20), z.clip(max=-20)
    exact = np.log(near * np.exp(log_ndtr(near)) + np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi))
    return np.asarray(np.where(z > -20, exact, -(far**2) / 2 - np.log(np.sqrt(2 * np.pi) * far**2)))
