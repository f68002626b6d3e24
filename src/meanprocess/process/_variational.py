"""The process through inducing points, at a cost linear in the observations (Titsias 2009)."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from meanprocess._types import Array
from meanprocess.embeddings import Embeddings, Nystroem, inner_gradient, squared_norms, squared_norms_gradient
from meanprocess.linalg import LowRankFactor, covariance_root
from meanprocess.process._noise import Noise
from meanprocess.process._posterior import Posterior
from meanprocess.process._prior import Process, log_density

_LEAST_NOISE = 1e-8


@dataclass(frozen=True, eq=False)
class _Projected(Posterior):
    whitener: Array
    factor: LowRankFactor
    residuals: Array

    def with_values(self, residuals: Array) -> Self:
        alpha = self.whitener.T @ self.factor.core.solve(self.factor.scaled.T @ residuals)
        return replace(self, alpha=alpha, residuals=residuals)

    @cached_property
    def influence(self) -> Array:
        return np.asarray(self.whitener.T @ self.factor.core.solve(self.factor.scaled.T))

    def leave_one_out(self) -> tuple[Array, Array]:
        variance = 1 / self.factor.inverse_diagonal()
        return (self.factor.solve(self.residuals).T * variance).T, variance


@dataclass(frozen=True, eq=False)
class VariationalProcess(Process):
    """Sees the data only through f at the `landmarks`, with the Gaussian over them that maximises the evidence bound.

    The noise must be diagonal. Variances include all that the landmarks leave out.
    """

    landmarks: Array = field(kw_only=True)

    def condition(self, at: Embeddings, values: Array, noise: Noise, gram: Array | None = None) -> Posterior:
        span, _, factor = self._project(at, noise)
        whitener = span.factor.whitener
        reduction = covariance_root(np.eye(len(whitener)) - factor.core.inverse).T @ whitener
        residual = self._residual(at, values)
        blank = _Projected(self.kernel, self.mean, span.landmarks, np.empty(0), reduction, whitener, factor, residual)
        return blank.with_values(residual)

    def evidence(self, at: Embeddings, values: Array, noise: Noise, count: float | None = None) -> tuple[float, Array]:
        """The collapsed lower bound on the log evidence, and its gradient in `theta`."""
        span, root, factor = self._project(at, noise)
        residual = self._residual(at, values).reshape(len(at), -1)
        count = residual.shape[1] if count is None else count
        alpha, precision, whitener = factor.solve(residual), 1 / factor.diagonal, span.factor.whitener
        left_out = squared_norms(self.kernel, at) - np.einsum("ij,ij->i", root, root)
        bound = log_density(residual, alpha, factor.logdet, count) - count * float(left_out @ precision) / 2

        # The bound's slope in the projected covariance UUᵀ is G = ½ (ααᵀ − cS⁻¹ + cΣ⁻¹). This is 2GU.
        pull = alpha @ (alpha.T @ root) + count * factor.scaled @ (np.eye(len(whitener)) - factor.core.inverse)
        by_kernel = (
            inner_gradient(self.kernel, at, span.landmarks, pull @ whitener)
            - inner_gradient(self.kernel, span.landmarks, None, whitener.T @ (root.T @ pull) @ whitener) / 2
            - squared_norms_gradient(self.kernel, at, count * precision / 2)
        )
        by_noise = (np.sum(alpha**2, axis=1) - count * (factor.inverse_diagonal() - left_out * precision**2)) / 2
        return bound, np.concatenate([by_kernel, noise.gradient(self.noise_scales, by_noise)])

    def _project(self, at: Embeddings, noise: Noise) -> tuple[Nystroem, Array, LowRankFactor]:
        span = Nystroem(self.kernel, self.landmarks)
        root = span(at)
        return span, root, LowRankFactor(root, noise.covariance(self.noise_scales, len(at)) + _LEAST_NOISE)
