"""Draws of the posterior's error that are joint across tiles, because every tile starts from the same prior draws."""

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling._model import Model
from meanprocess.embeddings import Embeddings
from meanprocess.kernels import FEATURE_COUNT
from meanprocess.process import Posterior

_POINTS_AT_ONCE = 512


class PriorDraws:
    """`count` draws for each slice, which the mixture's processes take in turn.

    `cell_ids` name the cells in the whole problem, so that workers with different parts of it draw the same noise.
    """

    def __init__(self, model: Model, count: int, seed: tuple[int, ...], cell_ids: Indices) -> None:
        self.count, self.seed, self._cell_ids = count, seed, cell_ids
        self._features = [process.kernel.features(self.rng(0, i)) for i, process in enumerate(model.processes)]

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, *purpose])

    def errors(
        self,
        index: int,
        posterior: Posterior,
        basis: Embeddings,
        cells: Indices,
        noise_std: Array,
        slices: Indices,
        at: Embeddings,
    ) -> Array:
        """Matheron's rule: a prior draw, less the posterior mean fitted to it.

        Of shape (len(at), n_slices, this process's share of the draws).
        """
        share = len(range(index, self.count, len(self._features)))
        if not share:
            return np.empty((len(at), slices.size, 0))
        loads = np.hstack([self.rng(1, index, each).standard_normal((FEATURE_COUNT, share)) for each in slices])

        def prior(points: Array) -> Array:
            runs = range(0, len(points), _POINTS_AT_ONCE)
            return np.vstack([self._features[index](points[run : run + _POINTS_AT_ONCE]) @ loads for run in runs])

        seen = basis.apply(prior(basis.points))
        for row in np.flatnonzero(noise_std > 2e-3):
            noise = self.rng(2, index, self._cell_ids[cells[row]]).standard_normal((slices.max() + 1, share))
            seen[row] += noise_std[row] * noise[slices].ravel()
        return np.asarray(prior(at.points) - posterior.with_values(seen).mean(at)).reshape(len(at), slices.size, share)
