"""The interventional mean embedding of Chau, Ton, González, Teh and Sejdinovic (2021), as weights on the rows."""

from typing import NamedTuple

import numpy as np

from meanprocess._types import Array
from meanprocess.causal._variables import TreatmentStudy
from meanprocess.embeddings import Embeddings
from meanprocess.kernels import Gaussian, Kernel, NuclearDominant
from meanprocess.kernels._base import Product
from meanprocess.linalg import DenseFactor, pivoted_cholesky
from meanprocess.process import Batch, Noise, Process, learn

MOST_LANDMARKS = 300


class Weights(NamedTuple):
    """The paper's β(x), of shape (n_rows, n_doses), and its F(x, x′) and G(x, x′)."""

    beta: Array
    prior: Array
    explained: Array


def thinned(kernel: Kernel, points: Array) -> Array:
    """The points on which the kernel's matrix can be inverted. On all of them it is numerically singular."""
    gram = kernel(points)
    return points[pivoted_cholesky(np.diag(gram), gram.__getitem__, rank=MOST_LANDMARKS, tolerance=1e-6)[1]]


class InterventionalEmbedding:
    """μ(x) = Σᵢ βᵢ(x) k(·, yᵢ) for the mediators y under do(x). `prior` is the nuclear dominant kernel of k."""

    def __init__(self, study: TreatmentStudy, mediators: Array, prior: NuclearDominant) -> None:
        self._treatment = treatment = study.treatment.points
        context = study.adjust.beside(study.frontdoor)
        points = study.treatment.beside(context).points
        kernel: Kernel = Gaussian(columns=study.treatment.columns())
        if context:
            scales = np.full(len(context.widths), len(context.widths) ** 0.5)
            kernel *= Gaussian(scales, columns=context.columns(treatment.shape[1]))
        kernel, self._factor = _fit(kernel, points, mediators, prior)
        self._of_treatment = kernel
        self._of_context: Array = np.ones((len(points), len(points)))
        if isinstance(kernel, Product):
            self._of_treatment, self._of_context = kernel.left, kernel.right(points)
        self._door = None
        if study.frontdoor:
            door = study.frontdoor.points
            door_prior = NuclearDominant(door.shape[1] ** 0.5, reach=float(np.abs(door).max()))
            self._door = _fit(Gaussian(), treatment, door, door_prior)

    def weights(self, doses: Array) -> Weights:
        if self._door is None:
            cross = self._of_treatment(self._treatment, doses) * self._of_context.mean(axis=1, keepdims=True)
            prior = self._of_treatment(doses) * self._of_context.mean()
        else:
            of_treatment, (kernel, factor) = self._of_treatment(self._treatment), self._door
            gamma = factor.solve(kernel(self._treatment, doses))
            cross = of_treatment.mean(axis=1, keepdims=True) * (self._of_context @ gamma)
            prior = of_treatment.mean() * gamma.T @ self._of_context @ gamma
        beta = self._factor.solve(cross)
        return Weights(beta, prior, cross.T @ beta)


def _fit(kernel: Kernel, inputs: Array, outputs: Array, prior: NuclearDominant) -> tuple[Kernel, DenseFactor]:
    """Maximise −(c/2) log|Σ| − ½ tr(Σ⁻¹ K R⁻¹ K), where c counts the landmarks at which the embedding is seen."""
    landmarks = thinned(prior, outputs)
    whitened = Gaussian(prior.length_scale)(outputs, landmarks) @ DenseFactor(prior(landmarks)).whitener.T
    observed = Batch(Embeddings(inputs), whitened, Noise(parts=(1.0,)))
    process, _ = learn(Process(kernel, noise_scales=(0.1,)), [observed], tolerance=0.1)
    return process.kernel, DenseFactor(process.kernel(inputs) + process.noise_scales[0] * np.eye(len(inputs)))
