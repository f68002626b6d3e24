"""The sampling baseline (Aglietti et al. 2020): a Gaussian process for each link, and draws through them."""

import numpy as np

from meanprocess._types import Array, Mask
from meanprocess.causal._estimates import Estimates, Moments
from meanprocess.causal._regression import Regression, regress
from meanprocess.causal._support import Support
from meanprocess.causal._variables import OutcomeStudy, TreatmentStudy
from meanprocess.embeddings import Embeddings
from meanprocess.kernels import Gaussian

_DRAWS = 400


class Sampling:
    """The moments of f(y), over draws of f and of y given do(x). Every dose uses the same random numbers.

    The spread includes how y varies from one unit to the next, so it does not vanish as the studies grow.
    """

    def __init__(self, first: TreatmentStudy, second: OutcomeStudy, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._first, self._support = first, Support(second.mediators.points)
        self._rows = rng.permutation(_DRAWS * len(first.treatment))[:_DRAWS] % len(first.treatment)
        self._door = _Sampler(first.treatment.points, first.frontdoor.points, rng)
        causes = first.treatment.beside(first.adjust).beside(first.frontdoor)
        self._mediators = _Sampler(causes.points, first.mediators.points, rng)
        self._link = _regress(second.mediators.beside(second.shared).points, second.outcome, rng)
        self._link_errors = rng.normal(size=(_DRAWS, self._link.root.shape[1])) @ self._link.root.T

    def moments(self, doses: Array) -> Moments:
        means, errors, unsupported = map(np.array, zip(*map(self._draw, doses), strict=True))
        first, second = (np.atleast_2d(np.cov(draws)) for draws in (means, errors))
        return Moments(
            means.mean(axis=1), first, second, np.zeros_like(first), first + second, unsupported.mean(axis=1)
        )

    def _draw(self, dose: Array) -> tuple[Array, Array, Mask]:
        first, given = self._first, np.tile(dose, (_DRAWS, 1))
        if first.frontdoor:
            causes = np.hstack([first.treatment.points[self._rows], self._door(given)])
        else:
            causes = np.hstack([given, first.adjust.points[self._rows]])
        mediators = self._mediators(causes)
        coordinates = self._link.span(Embeddings(np.hstack([mediators, first.shared.points[self._rows]])))
        errors = np.einsum("ij,ij->i", coordinates, self._link_errors)
        return coordinates @ self._link.weights.mean, errors, self._support.distance(mediators) > 0


class _Sampler:
    """Draws each output column from its own predictive distribution."""

    def __init__(self, inputs: Array, outputs: Array, rng: np.random.Generator) -> None:
        self._levels = outputs.mean(axis=0)
        self._fits = [_regress(inputs, column, rng) for column in (outputs - self._levels).T]
        self._normals = rng.normal(size=(len(self._fits), _DRAWS))

    def __call__(self, inputs: Array) -> Array:
        columns = []
        for fit, normal in zip(self._fits, self._normals, strict=True):
            coordinates = fit.span(Embeddings(inputs))
            left_out = (fit.span.kernel.diag(inputs) - np.sum(coordinates**2, axis=1)).clip(min=0)
            variance = left_out + np.sum((coordinates @ fit.root) ** 2, axis=1) + np.mean(fit.residuals**2)
            columns.append(coordinates @ fit.weights.mean + np.sqrt(variance) * normal)
        return np.asarray(np.column_stack(columns) + self._levels)


def _regress(inputs: Array, values: Array, rng: np.random.Generator) -> Regression:
    kernel = Gaussian(np.full(inputs.shape[1], 0.5 * inputs.shape[1] ** 0.5))
    return regress(kernel, inputs, lambda rows: Estimates.known(values[rows]), None, rng)
