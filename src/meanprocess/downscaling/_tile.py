"""The mixture's prediction for one tile, behind the link and in standard units."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from meanprocess._types import Array, Indices
from meanprocess.downscaling._layout import Tile
from meanprocess.downscaling._model import Model
from meanprocess.downscaling._observed import Observed
from meanprocess.downscaling._prior_draws import PriorDraws
from meanprocess.downscaling._scaling import CELLS_PER_UNIT
from meanprocess.embeddings._batch import Embeddings
from meanprocess.embeddings._pairwise import inner
from meanprocess.embeddings._stand_ins import StandIns
from meanprocess.kernels import Gaussian
from meanprocess.process._links import Link
from meanprocess.process._noise import Noise
from meanprocess.process._posterior import Posterior
from meanprocess.process._prior import Process

# The amplitude is read from leave-one-out errors within about this many cells, and from this many imagined typical ones.
AMPLITUDE_REACH = 1.5
AMPLITUDE_PRIOR = 1.0
_UNBENDING_STEPS = 4


class Prediction(NamedTuple):
    """Of shape (n_points, n_slices). `errors` has a last axis of joint draws of the error, of no particular size."""

    mean: Array
    variance: Array
    errors: Array


@dataclass(frozen=True, eq=False)
class Tiles:
    """Predicts any tile whose cells have stand-ins. `slot` has each cell's place among them."""

    model: Model
    observed: Observed
    stand_ins: StandIns
    slot: Indices
    dtype: DTypeLike
    draws: PriorDraws | None = None

    def predict(self, tile: Tile, points: Array) -> Prediction:
        shape = (len(points), self.observed.level.size)
        mean, variance = np.zeros(shape), np.ones(shape)
        errors = np.zeros((*shape, self.draws.count if self.draws else 0))
        for slices, rows, noise in self.observed.groups(tile.cells):
            if rows.size:
                part = self._mixture(Tile(tile.cells[rows], tile.depths[rows]), slices, noise, Embeddings(points))
                mean[:, slices], variance[:, slices], errors[:, slices] = part
        return Prediction(mean, variance, errors)

    def _mixture(self, tile: Tile, slices: Indices, noise: Noise, at: Embeddings) -> Prediction:
        posteriors = [self.condition(process, tile, slices, noise) for process in self.model.processes]
        means, variances = zip(*(posterior.moments(at, dtype=self.dtype) for posterior in posteriors), strict=True)
        mean = sum(means) / len(means)
        disagreement = sum((each - mean) ** 2 for each in means) / len(means)
        amplitude = self._amplitude(posteriors, tile, at)
        variance = amplitude * np.mean(variances, axis=0)[:, None] + disagreement
        if not self.draws:
            return Prediction(mean, variance, np.empty((*mean.shape, 0)))
        errors = np.empty((*mean.shape, self.draws.count))
        for index, (process, posterior) in enumerate(zip(self.model.processes, posteriors, strict=True)):
            noise_std = np.sqrt(noise.covariance(process.noise_scales, tile.cells.size))
            own = self.draws.errors(index, posterior, tile.cells, noise_std, slices, at)
            errors[..., index :: len(means)] = own * np.sqrt(amplitude)[..., None] + (means[index] - mean)[..., None]
        return Prediction(mean, variance, errors)

    def condition(self, process: Process, tile: Tile, slices: Indices, noise: Noise) -> Posterior:
        values = self.observed.standard[np.ix_(tile.cells, slices)]
        posterior = process.condition(self.stand_ins.take(self.slot[tile.cells], tile.depths), values, noise)
        if type(self.observed.link) is Link:
            return posterior
        # Behind a link, a cell's mean of g(f) is not g of its mean of f. Measure the gap on stand-ins, and allow for it.
        link, level, scale = self.observed.link, self.observed.level[slices], self.observed.scale[slices]
        probes = self.stand_ins.take(self.slot[tile.cells], np.minimum(tile.depths, 3))
        cross = inner(process.kernel, Embeddings(probes.points), posterior.basis, dtype=self.dtype)
        variance = process.kernel.diag(probes.points) - np.sum((cross @ posterior.reduction.T) ** 2, axis=1)
        std = np.sqrt(variance.clip(min=0))[:, None] * scale
        for _ in range(_UNBENDING_STEPS):
            latent = level + scale * (cross @ posterior.alpha)
            gap = link.inverse(probes.apply(link.mean(latent, std))) - probes.apply(latent)
            posterior = posterior.with_values(values - gap.clip(-2, 2) / np.where(scale > 0, scale, np.inf))
        return posterior

    def _amplitude(self, posteriors: list[Posterior], tile: Tile, at: Embeddings) -> Array:
        """How much rougher than its kernel the field is around each point, in each slice."""
        surprise = np.mean([posterior.leave_one_out() ** 2 for posterior in posteriors], axis=0)
        roles = self.model.scaling.roles
        nearness = np.ones((1, tile.cells.size))
        if roles.position:
            window = Gaussian(AMPLITUDE_REACH / CELLS_PER_UNIT, columns=range(roles.n_position))
            nearness = inner(window, at, Embeddings(self.stand_ins.means[self.slot[tile.cells]]), dtype=self.dtype)
        total = AMPLITUDE_PRIOR + nearness.sum(axis=1, keepdims=True)
        return np.asarray((AMPLITUDE_PRIOR + nearness @ surprise) / total)
