"""A Gaussian process before it has seen data: its evidence, and conditioning."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from meanprocess._types import Array
from meanprocess.embeddings import Embeddings, inner, inner_gradient
from meanprocess.kernels import Kernel
from meanprocess.linalg import DenseFactor
from meanprocess.process._noise import Noise
from meanprocess.process._posterior import Posterior

_NOISE_BOUNDS = (np.log(1e-6), np.log(1e3))


@dataclass(frozen=True, eq=False)
class Process:
    """f ~ GP(`mean`, `kernel`), with a scale for each part of the observations' `Noise`.

    Values have shape (len(at),), or (len(at), n_slices) for independent slices that share one factorisation.
    """

    kernel: Kernel
    mean: float = 0.0
    noise_scales: tuple[float, ...] = ()

    @property
    def theta(self) -> Array:
        return np.concatenate([self.kernel.theta, np.log(self.noise_scales)])

    @property
    def bounds(self) -> Array:
        return np.concatenate([self.kernel.bounds, np.tile(_NOISE_BOUNDS, (len(self.noise_scales), 1))])

    def with_theta(self, theta: Array) -> Self:
        split = theta.size - len(self.noise_scales)
        return replace(self, kernel=self.kernel.with_theta(theta[:split]), noise_scales=tuple(np.exp(theta[split:])))

    def condition(self, at: Embeddings, values: Array, noise: Noise, gram: Array | None = None) -> Posterior:
        """`gram` is the embeddings' covariance, where the caller has it already."""
        whitener = self._factor(at, noise, gram).whitener
        return Posterior(self.kernel, self.mean, at, whitener.T @ (whitener @ self._residual(at, values)), whitener)

    def evidence(self, at: Embeddings, values: Array, noise: Noise, count: float | None = None) -> tuple[float, Array]:
        """The log evidence −½ tr(S⁻¹ZZᵀ) − (`count`/2) log|2πS|, and its gradient in `theta`.

        `count` is the number of slices by default. With `count=1` and Z a root of E[zzᵀ], this is an expected evidence.
        """
        factor, residual = self._factor(at, noise), self._residual(at, values).reshape(len(at), -1)
        evidence, _, slope = normal_evidence(factor, residual, residual.shape[1] if count is None else count)
        gradient = [inner_gradient(self.kernel, at, None, slope), noise.gradient(self.noise_scales, slope)]
        return evidence, np.concatenate(gradient)

    def _residual(self, at: Embeddings, values: Array) -> Array:
        return np.asarray((values.T - self.mean * at.apply(np.ones(len(at.points)))).T) if self.mean else values

    def _factor(self, at: Embeddings, noise: Noise, gram: Array | None = None) -> DenseFactor:
        error = noise.covariance(self.noise_scales, len(at))
        gram = inner(self.kernel, at) if gram is None else gram
        return DenseFactor(gram + (np.diag(error) if error.ndim == 1 else error))


def normal_evidence(factor: DenseFactor, residual: Array, count: float) -> tuple[float, Array, Array]:
    """The log evidence of the columns of `residual`; S⁻¹ times them; and the evidence's slope in S."""
    alpha = factor.solve(residual)
    return log_density(residual, alpha, factor.logdet, count), alpha, (alpha @ alpha.T - count * factor.inverse) / 2


def log_density(residual: Array, alpha: Array, logdet: float, count: float) -> float:
    return float(-np.vdot(residual, alpha) - count * (logdet + len(residual) * np.log(2 * np.pi))) / 2
