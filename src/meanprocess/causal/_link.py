"""The second study: the expected outcome given the mediators, at each row of the first."""

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.causal._estimates import Estimates
from meanprocess.causal._priors import link_kernel
from meanprocess.causal._regression import regress
from meanprocess.causal._support import Support
from meanprocess.causal._variables import OutcomeStudy, TreatmentStudy
from meanprocess.embeddings import Embeddings, Nystroem, choose_landmarks
from meanprocess.kernels import Gaussian

# Beyond the data, the least error that is allowed for: outcome's standard deviations per mediator's.
_DRIFT = 1.4


class Link:
    """f(y, z) = E[outcome | mediators y, shared adjustment variables z]. Call it with rows of the first study."""

    def __init__(
        self, first: TreatmentStudy, second: OutcomeStudy, rng: np.random.Generator, *, also_at: Array | None = None
    ) -> None:
        inputs, self._width = second.mediators.beside(second.shared), second.mediators.points.shape[1]
        self._points = first.mediators.beside(first.shared).points
        used_at = self._points if also_at is None else np.vstack([self._points, also_at])
        self.regression = regress(
            link_kernel(inputs),
            inputs.points,
            lambda rows: Estimates.known(second.outcome[rows]),
            second.clusters,
            rng,
            used_at=used_at,
        )
        self._support = Support(second.mediators.points)
        self._drift = Nystroem(Gaussian(2.0 * self._width**0.5), choose_landmarks(used_at[:, : self._width], 16))

    def __call__(self, rows: Indices) -> Estimates:
        return self.at(self._points[rows])

    def at(self, points: Array) -> Estimates:
        mediators, coordinates = points[:, : self._width], self.regression.span(Embeddings(points))
        root, distance = coordinates @ self.regression.root, self._support.distance(mediators)
        # A relation that looks straight where it was seen may bend beyond, which no fitted kernel can know.
        lacking = ((_DRIFT * distance) ** 2 - np.einsum("ij,ij->i", root, root)).clip(min=0)
        root = np.hstack([root, self._drift(Embeddings(mediators)) * np.sqrt(lacking)[:, None]])
        unsupported = (distance > 0).astype(np.float64)
        mean = coordinates @ self.regression.weights.mean
        return Estimates(mean, np.empty((len(points), 0)), root, root * unsupported[:, None], unsupported, mediators)
