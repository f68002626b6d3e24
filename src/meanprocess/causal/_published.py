"""IME, IMP, BayesIME and BayesIMP (Chau, Ton, González, Teh and Sejdinovic 2021).

y is the first study's mediators and ỹ the second's. K is the Gaussian kernel's matrix, and R its nuclear dominant's.
"""

from typing import NamedTuple

import numpy as np

from meanprocess._types import Array
from meanprocess.causal._estimates import Moments
from meanprocess.causal._interventional import InterventionalEmbedding, Weights, thinned
from meanprocess.causal._support import Support
from meanprocess.causal._variables import OutcomeStudy, TreatmentStudy
from meanprocess.embeddings import Embeddings
from meanprocess.kernels import Gaussian, NuclearDominant
from meanprocess.linalg import DenseFactor
from meanprocess.process import Batch, Noise, Process, learn


class Parts(NamedTuple):
    """A curve's mean, and its covariance by source."""

    mean: Array
    first: Array
    second: Array
    both: Array


class IME:
    """Ridge regression in both studies: a curve with no spread."""

    def __init__(self, first: TreatmentStudy, second: OutcomeStudy) -> None:
        self.asked = first.mediators.beside(first.shared).points
        self.seen = second.mediators.beside(second.shared).points
        self._reach = float(np.abs(np.vstack([self.asked, self.seen])).max())
        observed = Batch(Embeddings(self.seen), second.outcome, Noise(parts=(1.0,)))
        width = self.seen.shape[1]
        starts = [self._outcome_prior(np.full(width, scale * width**0.5)) for scale in (0.3, 1.0)]
        fits = [learn(Process(start, noise_scales=(0.2,)), [observed], tolerance=0.1) for start in starts]
        process = max(fits, key=lambda fit: fit[1])[0]
        self.link = process.condition(*observed[:3])
        length_scale = np.exp(process.kernel.theta[1:])
        self.k, self.r = Gaussian(length_scale), NuclearDominant(length_scale, reach=self._reach)
        self.embedding = InterventionalEmbedding(first, self.asked, self.r)
        self._unsupported = Support(second.mediators.points).distance(first.mediators.points) > 0

    def _outcome_prior(self, length_scale: Array) -> Gaussian | NuclearDominant:
        return Gaussian(length_scale)

    def moments(self, doses: Array) -> Moments:
        weights = self.embedding.weights(doses)
        parts = self._parts(weights)
        # These methods do not trace their variance to its source, so all of it may come from beyond the support.
        return Moments(*parts, parts.first + parts.second + parts.both, (self._unsupported @ weights.beta).clip(0, 1))

    def _parts(self, weights: Weights) -> Parts:
        nothing = np.zeros_like(weights.prior)
        return Parts(weights.beta.T @ self.link.mean(Embeddings(self.asked)), nothing, nothing, nothing)

    def embedding_at(self, points: Array, weights: Weights) -> tuple[Array, Array, Array]:
        """The Bayesian embedding's posterior mean at `points`, and A and B in its covariance F A − G B."""
        landmarks = thinned(self.r, self.asked)
        whitener = DenseFactor(self.r(landmarks)).whitener
        cross = self.r(points, landmarks) @ whitener.T
        return cross @ (whitener @ self.k(landmarks, self.asked) @ weights.beta), self.r(points), cross @ cross.T


class IMP(IME):
    """A Gaussian process in the second study: only its uncertainty counts."""

    def _parts(self, weights: Weights) -> Parts:
        return super()._parts(weights)._replace(second=self.link.covariance(Embeddings(self.asked, weights.beta.T)))


class BayesIME(IME):
    """A Bayesian embedding in the first study: only its uncertainty counts."""

    def _parts(self, weights: Weights) -> Parts:
        # The ridge estimate of f is Σⱼ aⱼ k(·, ỹⱼ), so g is Σⱼ aⱼ μ(ỹⱼ).
        a = self.link.alpha * np.exp(self.link.kernel.theta[0])
        mean, whole, spanned = self.embedding_at(self.seen, weights)
        first = (a @ whole @ a) * weights.prior - (a @ spanned @ a) * weights.explained
        return Parts(a @ mean, first, np.zeros_like(first), np.zeros_like(first))


class BayesIMP(IME):
    """Both at once: g = f(ŷ)ᵀ K⁻¹ μ(ŷ) at landmarks ŷ from both studies, a bilinear form in two normal vectors."""

    def _outcome_prior(self, length_scale: Array) -> NuclearDominant:
        kernel = NuclearDominant(length_scale, reach=self._reach)
        return NuclearDominant(length_scale, reach=self._reach, variance=1 / kernel(0 * self.seen[:1]).item())

    def _parts(self, weights: Weights) -> Parts:
        landmarks = thinned(self.r, np.vstack([self.asked, self.seen]))
        inverse = DenseFactor(self.k(landmarks)).inverse
        f_mean = inverse @ self.link.mean(Embeddings(landmarks))
        f_covariance = inverse @ self.link.covariance(Embeddings(landmarks)) @ inverse
        mean, whole, spanned = self.embedding_at(landmarks, weights)
        return Parts(
            mean=f_mean @ mean,
            first=(f_mean @ whole @ f_mean) * weights.prior - (f_mean @ spanned @ f_mean) * weights.explained,
            second=mean.T @ f_covariance @ mean,
            both=np.vdot(f_covariance, whole) * weights.prior - np.vdot(f_covariance, spanned) * weights.explained,
        )
