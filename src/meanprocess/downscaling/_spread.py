"""From the mixture's variance to the one that is reported."""

from __future__ import annotations

import numpy as np

from meanprocess._types import Array
from meanprocess.downscaling._model import Model
from meanprocess.downscaling._observations import Residuals
from meanprocess.embeddings import Embeddings, inner
from meanprocess.kernels import Gaussian

_REACH = 1.5


class Calibration:
    def __init__(
        self,
        model: Model,
        residuals: Residuals,
        places: Array,
        miss: Array,
        variance: Array,
        noise: Array,
        detail: Array,
    ) -> None:
        self.model, self.places, self.source = model, places, residuals.observations.source
        known = np.isfinite(miss)
        self.weight = np.where(known, (1 - noise / variance).clip(0, 1) ** 2, 0)
        self.surprise = np.where(known, miss**2 / variance, 0) * self.weight
        self.known, self.detail, self.level = known * 1.0, detail * known, np.nan_to_num(residuals.standard)
        self.exact = residuals.observations.exact * self.known
        self.miss, self.variance = miss, variance

    def windows(self, x: Array) -> Array:
        if not self.places.shape[1]:
            return np.ones((1, len(self.places)))
        wide, at = np.empty((len(self.places), len(x))), Embeddings(x[:, : self.places.shape[1]])
        for number in np.unique(self.source):
            own, cell = self.source == number, self.model.sources[number].spacing * self.model.scaling.factor[0] or 0.1
            wide[own] = inner(Gaussian(_REACH * cell), Embeddings(self.places[own]), at, dtype=np.float32)
        return wide.T

    def __call__(self, x: Array, mean: Array, variance: Array, disagreement: Array) -> Array:
        model = self.model
        if model.method != "auto" or model.kind == "count":
            return variance + disagreement
        wide = self.windows(x)
        usual = model.history.surprise if model.history else 1.0
        amplitude = (1 + wide @ self.surprise / usual) / (1 + wide @ self.weight)
        variance = amplitude * variance + disagreement
        if model.history:
            return model.history.inflation * variance
        if model.columns.individuals:
            return variance + model.nugget
        close = wide * wide
        close *= close * close
        near = close @ self.known
        total = near + 1e-3
        around, here = close @ self.detail / total, ((mean * near - close @ self.level) / total) ** 2
        drawn = np.minimum(0.45 * around + 0.15 * here, 3.5 * variance)
        return np.sqrt(variance * ((1 - 0.75 * (near + close @ self.exact) / (2 * total)) * variance + drawn))


def calibrated(model, patches, batches):
    return model
