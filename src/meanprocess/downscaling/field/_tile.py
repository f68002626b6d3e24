"""One tile's beliefs about points, in one window of slices and in the latent field's own units."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from meanprocess._types import Array, Indices
from meanprocess.downscaling.field._amplitude import Amplitude, Neighbourhood, Texture, amplitude_draws, quartile_share
from meanprocess.downscaling.field._draws import Draws, ErrorRoots, RandomFeatures, reconciling
from meanprocess.downscaling.model import Model, Points, Residuals, Rows
from meanprocess.downscaling.solve import Question, TilePosterior


class Marginals(NamedTuple):
    """Of shape (n_points, n_slices), with the mean short of the usual value. `inverse_degrees` is 1 / ν.

    `biases` has one for each biased source: what it would read, less the truth.
    """

    mean: Array
    variance: Array
    inverse_degrees: Array
    biases: Array


class TileField:
    """`slices` are the places of the wanted ones among those of the whole answer."""

    def __init__(
        self,
        model: Model,
        rows: Rows,
        widths: Array,
        residuals: Residuals,
        linked: bool,
        question: Question,
        slices: Indices,
        dtype: DTypeLike,
    ) -> None:
        self.model, self.slices, self.residuals = model, slices, residuals.of_slices(question.wanted)
        near = Neighbourhood(rows.places, widths)
        self.posterior = TilePosterior(model, rows, residuals, linked, question, near.wide_amplitude, dtype)
        self._amplitude: Amplitude | None = None
        self._of_stations = all(model.sources[each].stations for each in np.unique(rows.source))
        if not (model.published or model.poisson):
            seen, texture = np.isfinite(residuals.standard), None
            several = residuals.observations.exact & (rows.crowding < 1)[:, None]
            if model.textured and several.any():
                texture = Texture(seen, several, self.posterior.detail(), np.nan_to_num(residuals.standard))
            self._amplitude = Amplitude(near, self.posterior.leave_one_out(), question.wanted, texture)

    def marginals(self, points: Points) -> Marginals:
        (mean, variance), degrees = self.posterior.moments(points), np.array(np.inf)
        if self._amplitude:
            variance, degrees = self._amplitude(points.x, mean, variance)
        if self.model.link.bounded:
            # A link's moments are those of a normal f, so its quantiles and draws must be too. Where the
            # residuals are of stations alone, t's whole variance would lift the mean of a skewed quantity.
            variance = variance * quartile_share(degrees) if self._of_stations else variance
            degrees = np.array(np.inf)
        residuals, biased = self.residuals, self.model.prior.biased
        biases = np.empty((*mean.shape, biased.size))
        for number, source in enumerate(biased):
            biases[..., number] = residuals.offsets[source] + residuals.scale * self.posterior.bias(
                source, points, mean
            )
        mean, variance = residuals.level + residuals.scale * mean, residuals.scale**2 * variance
        return Marginals(mean, variance, np.broadcast_to(1 / degrees, mean.shape), biases)


class TileDraws:
    """A tile's part in some `draws`. `usual` is each row's usual value, for the probes."""

    def __init__(self, tile: TileField, draws: Draws, features: RandomFeatures, usual: Array) -> None:
        self._tile, self._draws, self._usual = tile, draws, usual
        self._roots = ErrorRoots(tile.posterior, features)

    def errors(self, points: Points, marginals: Marginals) -> Array:
        """In standard deviations, of shape (n_points, n_slices, n_draws)."""
        errors = self._draws.errors(self._roots, points, self._tile.slices)
        if marginals.inverse_degrees.any():
            normals = self._draws.amplitude_normals(points.x, self._tile.slices)
            errors *= amplitude_draws(1 / marginals.inverse_degrees[..., None].astype(np.float32), normals)
        return errors

    @cached_property
    def _reconciling(self) -> Callable[[Points], Array]:
        posterior = self._tile.posterior
        found = self._tile.marginals(posterior.probes)
        std, mean = np.sqrt(found.variance), found.mean + self._usual[posterior.probe_rows]
        return reconciling(posterior, mean[..., None] + std[..., None] * self.errors(posterior.probes, found), std)

    def shifts(self, points: Points) -> Array | float:
        """What brings each draw back towards the exact values behind a link."""
        return self._reconciling(points) if self._tile.posterior.probed else 0.0
