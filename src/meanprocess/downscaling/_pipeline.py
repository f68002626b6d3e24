"""From a learned model to a fine field, tile by tile. Maps and tables both come through here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import ndtri

from meanprocess._threads import thread_map
from meanprocess._types import Array, Mask
from meanprocess.downscaling._conserve import conserve, warn_of_misses
from meanprocess.downscaling._layout import Layout, members
from meanprocess.downscaling._model import Model
from meanprocess.downscaling._observed import Observed
from meanprocess.downscaling._prior_draws import PriorDraws
from meanprocess.downscaling._spread import reported_variance
from meanprocess.downscaling._tile import Tiles
from meanprocess.downscaling._units import Units
from meanprocess.embeddings import StandIns
from meanprocess.process._links import Link


@dataclass(frozen=True, eq=False)
class Field:
    """A normal belief behind a link, of shape (n_units, n_slices), and joint draws of it along one more axis."""

    link: Link
    latent: Array
    latent_std: Array
    latent_draws: Array

    def mean(self) -> Array:
        return self.link.mean(self.latent, self.latent_std)

    def std(self) -> Array:
        return self.link.std(self.latent, self.latent_std)

    def quantiles(self, levels: Array) -> Array:
        return self.link(self.latent[..., None] + self.latent_std[..., None] * ndtri(levels))

    def draws(self) -> Array:
        return self.link(self.latent_draws)

    def widened(self, by: Array) -> Field:
        """With a further standard deviation behind the link."""
        std = np.hypot(self.latent_std, by)
        stretch = np.divide(std, self.latent_std, out=np.ones_like(std), where=self.latent_std > 0)[..., None]
        latent = self.latent[..., None]
        return Field(self.link, self.latent, std, latent + stretch * (self.latent_draws - latent))


def precision(n_units: int) -> DTypeLike:
    """Single precision halves the time of a large prediction, and changes it by a thousandth of its spread."""
    return np.float32 if n_units > 20_000 else np.float64


def prepare_tiles(
    model: Model, observed: Observed, layout: Layout, units: Units, dtype: DTypeLike, draws: PriorDraws | None = None
) -> Tiles:
    """Give stand-ins to every observed cell that has units."""
    usable = observed.seen & (np.diff(units.mass.indptr) > 0)
    depth = max(int(tile.depths.max()) for tile in layout.tiles)
    stand_ins = StandIns(model.scaling(units), units.weights[usable], depth, model.scaling.metric)
    return Tiles(model, observed, stand_ins, np.cumsum(usable) - 1, dtype, draws)


def predict_field(
    tiles: Tiles, layout: Layout, units: Units, exact: Mask | None, advance: Callable[[int], None] | None = None
) -> Field:
    """Predict these units, and make them reproduce the `exact` values, whose cells they must hold whole."""
    observed, points = tiles.observed, tiles.model.scaling(units)
    shape = (len(points), observed.level.size)
    mean, variance = np.empty(shape), np.empty(shape)
    errors = np.empty((*shape, tiles.draws.count if tiles.draws else 0))
    jobs = [job for job in enumerate(members(layout.tile_of[units.home])) if job[1].size]

    predictions, texture = [], np.full((3, *observed.values.shape), np.nan)
    work = thread_map(lambda job: tiles.predict(layout.tiles[job[0]], points[job[1]]), jobs)
    for (tile, rows), prediction in zip(jobs, work, strict=True):
        texture[:, layout.tiles[tile].cells[layout.tiles[tile].own]] = prediction.texture
        predictions.append(prediction)
        if advance:
            advance(rows.size)

    def settle(number: int) -> None:
        (tile, rows), prediction = jobs[number], predictions[number]
        guessed = np.isnan(units.points[rows]) @ tiles.model.guess_variances
        wanted = reported_variance(tiles, layout.tiles[tile], points[rows], prediction, texture) + guessed[:, None]
        stretch = np.sqrt(wanted / (prediction.variance + prediction.disagreement + 1e-300))
        mean[rows], variance[rows], errors[rows] = prediction.mean, wanted, prediction.errors * stretch[..., None]

    list(thread_map(settle, range(len(jobs))))
    predictions.clear()
    latent, std = observed.level + observed.scale * mean, observed.scale * np.sqrt(variance)
    errors *= observed.scale[:, None]
    if exact is not None:
        conserve(latent[..., None], std[..., None], observed.link, units.mass, observed.values, exact)
    errors += latent[..., None]
    if exact is not None and errors.size:
        conserve(errors, None, observed.link, units.mass, observed.values, exact)
    field = Field(observed.link, latent, std, errors)
    if exact is not None and type(observed.link) is not Link:
        warn_of_misses(field.mean(), units.mass, observed.values, exact)
    return field
