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
from meanprocess.embeddings import Embeddings, StandIns, inner
from meanprocess.process import Noise, Posterior, Process
from meanprocess.process._links import Link

_PROBE_DEPTH = 3
_UNBENDING_STEPS = 3


class Prediction(NamedTuple):
    """Of shape (n_points, n_slices), unless said otherwise.

    Parameters
    ----------
    mean, variance, disagreement
        The processes' mean, their mean variance, and the variance of their means.
    errors : ndarray of shape (n_points, n_slices, n_draws)
        Joint draws of the mean's error.
    texture : ndarray of shape (3, n_own_cells, n_slices)
        A cell's squared leave-one-out error; that over its expected size; and the variance of the mean inside it.
    """

    mean: Array
    variance: Array
    disagreement: Array
    errors: Array
    texture: Array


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
        """A slice with no value near the tile gets the prior."""
        shape = (len(points), self.observed.level.size)
        errors = np.zeros((*shape, self.draws.count if self.draws else 0))
        by_cell = np.full((3, tile.cells.size, shape[1]), np.nan)
        mean, variance, disagreement = np.zeros(shape), np.ones(shape), np.zeros(shape)
        for slices, rows, noise in self.observed.groups(tile.cells):
            if rows.size:
                part = self._mixture(tile.take(rows), slices, noise, points)
                mean[:, slices], variance[:, slices], disagreement[:, slices], errors[:, slices] = part[:4]
                by_cell[:, rows[tile.own[rows], None], slices] = part.texture
        return Prediction(mean, variance, disagreement, errors, by_cell[:, tile.own])

    def _mixture(self, tile: Tile, slices: Indices, noise: Noise, points: Array) -> Prediction:
        basis = self.basis(tile)
        posteriors = [self.condition(process, tile, basis, slices, noise) for process in self.model.processes]
        probes = self.stand_ins.take(self.slot[tile.cells[tile.own]], _PROBE_DEPTH)
        at, asked = Embeddings(np.vstack([points, probes.points])), slice(len(points))
        means, variances = zip(*(posterior.moments(at, dtype=self.dtype) for posterior in posteriors), strict=True)
        mean = np.mean(means, axis=0)
        departures = [each[asked] - mean[asked] for each in means]
        errors = np.empty((len(points), slices.size, self.draws.count if self.draws else 0))
        for index, process in enumerate(self.model.processes if self.draws else []):
            assert self.draws
            noise_std = np.sqrt(noise.covariance(process.noise_scales, tile.cells.size))
            own = self.draws.errors(index, posteriors[index], basis, tile.cells, noise_std, slices, Embeddings(points))
            errors[..., index :: len(means)] = own + departures[index][..., None]
        held_out = [posterior.leave_one_out() for posterior in posteriors]
        misses = np.mean([(error**2, error**2 / expected[:, None]) for error, expected in held_out], axis=0)
        detail = (probes.apply(mean[len(points) :] ** 2) - probes.apply(mean[len(points) :]) ** 2).clip(min=0)
        disagreement = np.asarray(sum(departure**2 for departure in departures) / len(means))
        texture = np.concatenate([misses[:, tile.own], detail[None]])
        return Prediction(mean[asked], np.mean(variances, axis=0)[asked, None], disagreement, errors, texture)

    def basis(self, tile: Tile) -> Embeddings:
        return self.stand_ins.take(self.slot[tile.cells], tile.depths)

    def condition(self, process: Process, tile: Tile, basis: Embeddings, slices: Indices, noise: Noise) -> Posterior:
        values = self.observed.standard[np.ix_(tile.cells, slices)]
        posterior = process.condition(basis, values, noise)
        if type(self.observed.link) is Link:
            return posterior
        # Behind a link, a cell's mean of g(f) is not g of its mean of f. Allow for the gap, measured on stand-ins.
        link, level, scale = self.observed.link, self.observed.level[slices], self.observed.scale[slices]
        probes = self.stand_ins.take(self.slot[tile.cells], (tile.depths - 1).clip(1, _PROBE_DEPTH))
        cross = inner(process.kernel, Embeddings(probes.points), posterior.basis, dtype=self.dtype)
        variance = process.kernel.diag(probes.points) - np.sum((cross @ posterior.reduction.T) ** 2, axis=1)
        std = np.sqrt(variance.clip(min=0))[:, None] * scale
        for _ in range(_UNBENDING_STEPS):
            latent = level + scale * (cross @ posterior.alpha)
            gap = link.inverse(probes.apply(link.mean(latent, std))) - probes.apply(latent)
            posterior = posterior.with_values(values - gap.clip(-2, 2) / np.where(scale > 0, scale, np.inf))
        return posterior
