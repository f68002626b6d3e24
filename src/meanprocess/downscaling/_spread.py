"""From the mixture's variance to the one that is reported.

A stationary process is as unsure on a plain as in the mountains. So the variance follows the leave-one-out errors of
the values nearby, and the detail that the mean paints there. `benchmarks/downscaling_spread.py` chooses the constants.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from meanprocess._types import Array
from meanprocess.downscaling._learning import PatchBatch
from meanprocess.downscaling._model import Model
from meanprocess.downscaling._observations import Residuals
from meanprocess.embeddings import Embeddings, inner
from meanprocess.kernels import Gaussian
from meanprocess.linalg import DenseFactor
from meanprocess.process import Noise

# Errors are pooled in a Gaussian window of this many cells, and in one a third as wide.
_REACH = 3.0
# How many values the narrow window borrows from the wide one.
_BORROWED = 0.5
# The variance's factor where the mean is flat, and where its detail is far above this share of the variance.
FLAT, BUSY, DETAIL_SHARE = 0.4, 1.6, 1.0
# Individuals differ by this many times what their covariates suggest, since a slope between bags is not theirs.
INDIVIDUAL = 3.0


class Calibration:
    """`miss`, its `variance` and the `noise` in that are each row's when it is left out, of shape (n_rows, n_slices).

    `detail` is the variance of the posterior mean inside each row.
    """

    def __init__(
        self, model: Model, residuals: Residuals, miss: Array, variance: Array, noise: Array, detail: Array
    ) -> None:
        observed, known = residuals.observations, np.isfinite(miss)
        self._model, self._source, self._places = model, observed.source, model.scaling.of_points(observed.centres)
        # A miss that is mostly noise says little of the field.
        weight = np.where(known, (1 - noise / variance).clip(0, 1) ** 2, 0)
        usual = model.history.surprise if model.history else 1.0
        errors = np.hstack([np.where(known, miss**2 / variance, 0) * weight / usual, weight]).astype(np.float32)
        # A biased map may be calm only because it is smooth, and two maps agree because one is made from the other.
        # So where there is one, maps can widen the spread, and only stations can narrow it.
        stations = np.array([source.stations for source in model.sources])[self._source]
        self._errors = [errors, errors * stations[:, None]] if model.members[0].biased.size else [errors]
        cells = (known, known * observed.exact, known * detail, np.nan_to_num(residuals.standard))
        self._cells = np.hstack(cells).astype(np.float32)

    def _window(self, x: Array) -> Array:
        """Each row's weight at each point, of shape (n_points, n_rows)."""
        if not self._places.shape[1]:
            return np.ones((1, len(self._places)), np.float32)
        window, at = np.empty((len(self._places), len(x)), np.float32), Embeddings(x[:, : self._places.shape[1]])
        for number in np.unique(self._source):
            own, cell = self._source == number, self._model.sources[number].spacing * self._model.scaling.factor[0]
            window[own] = inner(Gaussian(_REACH * (cell or 0.1)), Embeddings(self._places[own]), at, dtype=np.float32)
        return window.T

    def _amplitude(self, errors: Array, wide: Array, narrow: Array) -> Array:
        surprise, weight = np.hsplit(wide @ errors, 2)
        amplitude = (1 + surprise) / (1 + weight)
        if self._model.stationary:
            return np.asarray(amplitude)
        surprise, weight = np.hsplit(narrow @ errors, 2)
        return np.asarray((_BORROWED * amplitude + surprise) / (_BORROWED + weight))

    def __call__(self, x: Array, mean: Array, variance: Array, disagreement: Array) -> Array:
        """`variance` is the members' own, and `disagreement` that of their means."""
        model = self._model
        if model.method != "auto" or model.kind == "count":
            return variance + disagreement
        wide = self._window(x)
        narrow = _power(wide, 3)
        amplitude = np.max([self._amplitude(errors, wide, narrow) for errors in self._errors], axis=0)
        variance = amplitude * variance + 2 * disagreement
        if model.history and model.history.scale:
            return np.asarray(model.history.inflation * variance + model.nugget)
        if model.columns.individuals or model.stationary:
            return np.asarray(variance + model.nugget)
        known, exact, around, level = np.hsplit(_power(narrow, 2) @ self._cells, 4)
        total = known + 1e-6
        detail = around / total + ((mean * known - level) / total) ** 2
        factor = FLAT + (BUSY - FLAT) * detail / (detail + DETAIL_SHARE * variance + 1e-300)
        # Beside a climatology or a biased source, a flat mean may only be one whose detail they have explained.
        factor = np.maximum(factor, 1) if model.history or model.members[0].biased.size else factor
        # That holds of what is left inside a cell whose mean is known, and not of the error in its mean.
        return np.asarray(variance * (1 + exact / (known + 1e-3) * (factor - 1)) + model.nugget)


def _power(window: Array, squarings: int) -> Array:
    """A narrower Gaussian window. The floor keeps out subnormal numbers, which are slow."""
    window = np.maximum(window, np.float32(1e-30 ** (0.5**squarings)))
    for _ in range(squarings):
        window *= window
    return window


def with_nugget(model: Model, batches: Sequence[PatchBatch]) -> Model:
    """Give units a variance of their own, which means cannot show and stations cannot tell from their noise."""
    if model.kind == "count" or model.stationary:
        return model
    if model.reading_variance:
        return replace(model, nugget=_between_stations(model, batches))
    individuals = model.columns.individuals and not model.history
    return replace(model, nugget=_of_individuals(model, batches)) if individuals else model


def _between_stations(model: Model, batches: Sequence[PatchBatch]) -> float:
    """A share of the stations' learned noise, which is less than the field's own variance at a hidden station."""
    member, noise, found = model.members[0], model.reading_variance, []
    last = len(model.sources) - 1
    own = model.learned_noise(last)[0]
    for batch in batches:
        covariance = member.covariance(batch.at, batch.source, batch.noise)[0]
        for rows, _, variance, count in batch.groups[:4]:
            if count > 0 and (stations := batch.source[rows] == last).any():
                precision = DenseFactor(covariance[np.ix_(rows, rows)] + np.diag(variance)).inverse.diagonal()
                found.append(np.median((1 / precision - variance)[stations]) - own)
    hidden = max(float(np.mean(found)), 0) if found else 0.0
    hidden *= min(model.history.inflation, 1) if model.history else 1
    return noise * hidden / (noise + hidden)


def _of_individuals(model: Model, batches: Sequence[PatchBatch]) -> float:
    """What the covariates leave unexplained is taken to vary inside bags, beside between them, as they do."""
    covariates = slice(model.columns.n_position, None)
    means = np.vstack([batch.at.apply(batch.at.points) for batch in batches])
    within, between = np.sum(model.scaling.within[covariates] ** 2), np.sum(means[:, covariates].var(axis=0))
    ratio = within / between if between else float(model.scaling.within.any())
    excess = [each for batch in batches for each in _unexplained(model, batch)]
    return INDIVIDUAL * float(ratio) * max(float(np.mean(excess)), 0) if excess else 0.0


def _unexplained(model: Model, batch: PatchBatch) -> list[float]:
    """For some slices, the first source's mean squared leave-one-out error, less what is noise in its values."""
    found, member = [], model.members[0]
    learned = batch.noise.covariance(member.process.noise_scales, len(batch.at))
    learned = learned if learned.ndim == 1 else learned.diagonal()
    for rows, values, variance, count in batch.groups[:4]:
        if count > 0 and (own := batch.source[rows] == 0).sum() > 2:
            rows, noise = rows[own], variance[own] + learned[rows[own]]
            posterior = replace(member.process, noise_scales=()).condition(
                batch.at.take(rows), values[own], Noise(noise)
            )
            error = variance[own] if model.effects else noise
            found.append(float(np.mean(posterior.leave_one_out()[0] ** 2) - error.mean()))
    return found
