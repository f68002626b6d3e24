"""Regression from samples to numbers."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from meanprocess._threads import threads
from meanprocess._types import Array
from meanprocess.columns import as_frame, check_complete, frame_like
from meanprocess.embeddings import Embeddings, Nystroem, bag_weights, choose_landmarks, even_rows
from meanprocess.errors import InputError
from meanprocess.kernels import Constant, Gaussian, Kernel, Linear
from meanprocess.process import Noise
from meanprocess.toolbox._fitting import MOST_ROWS, Response, conditioned, fitted_process, not_fitted
from meanprocess.toolbox._space import Space, check_rows

MOST_SAMPLE_ROWS = 10_000_000
_LANDMARKS = 128


class DistributionRegressor:
    """Predict a number from a whole sample: a process with the kernel exp(−MMD² / 2θ²) plus a linear one.

    A small sample shows its distribution only roughly, so it counts for less and gets a wider spread.

    Parameters
    ----------
    kernel : Kernel, optional
        Embeds the rows of each sample, as for `MeanEmbedding`.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> spreads = np.linspace(1, 3, 40)
    >>> model = DistributionRegressor().fit([rng.normal(0, spread, 500) for spread in spreads], spreads)
    >>> model.predict([rng.normal(0, 2, 5000)]).round()
    array([2.])
    """

    def __init__(self, *, kernel: Kernel | None = None, n_jobs: int | None = None) -> None:
        self.kernel, self.n_jobs = kernel, n_jobs

    def fit(self, samples: Iterable[Any], y: Any) -> Self:
        """Learn from a list of samples, which have the same columns and any numbers of rows, and a number for each."""
        (frame, sizes), response = _stacked(samples), Response.read(y)
        if len(sizes) != len(response.values) or not 3 <= len(sizes) <= MOST_ROWS:
            raise InputError(
                f"There are {len(sizes):,} samples and {len(response.values):,} values of y. "
                f"Give one value for each sample, and from 3 to {MOST_ROWS:,} samples."
            )
        with threads(self.n_jobs):
            space = Space.fit(frame, "the samples", self.kernel)
            points = space.points(frame, "the samples")
            span = Nystroem(space.kernel, choose_landmarks(points[even_rows(points, 50 * _LANDMARKS)], _LANDMARKS))
            coordinates = span(_bags(points, sizes))
            self._origin, self._unit = coordinates.mean(axis=0), float(np.sqrt(coordinates.var(axis=0).sum())) + 1e-9
            self._usual_size = float(np.median(sizes))
            coordinates, noise = (coordinates - self._origin) / self._unit, self._noise(sizes)
            process = fitted_process(Gaussian(2.0) + Linear() + Constant().fixed(), coordinates, response.values, noise)
            self._posterior = conditioned(process, coordinates, response.values, noise)
        self._space, self._span, self._response, self._noise_scales = space, span, response, process.noise_scales
        return self

    def predict(self, samples: Iterable[Any], *, return_std: bool = False) -> Any:
        """The number for each of a list of samples and, if asked, the standard deviation of its error."""
        if not hasattr(self, "_space"):
            raise not_fitted(self)
        frame, sizes = _stacked(samples)
        with threads(self.n_jobs):
            coordinates = self._span(_bags(self._space.points(frame, "the samples"), sizes))
            mean, variance = self._posterior.moments(Embeddings((coordinates - self._origin) / self._unit))
        mean = self._response.centre + self._response.scale * mean
        variance += self._noise(sizes).covariance(self._noise_scales, len(sizes))
        return (mean, self._response.scale * np.sqrt(variance)) if return_std else mean

    def _noise(self, sizes: Array) -> Noise:
        return Noise(parts=(1.0, self._usual_size / sizes))


def _stacked(samples: Iterable[Any]) -> tuple[pd.DataFrame, Array]:
    """All the samples' rows in one frame, and the number in each."""
    if isinstance(samples, pd.DataFrame | Mapping | str) or not isinstance(samples, Iterable):
        raise InputError("Give the samples as a list, such as [rows[columns] for _, rows in table.groupby('bag')].")
    frames: list[pd.DataFrame] = []
    for position, sample in enumerate(samples):
        what = f"sample {position}"
        frames.append(frame_like(sample, frames[0].columns, what) if frames else as_frame(sample, what))
        check_complete(frames[-1], tuple(frames[0].columns), what)
    sizes = np.array([len(frame) for frame in frames])
    check_rows(int(sizes.sum()), "the samples", 1, MOST_SAMPLE_ROWS)
    return pd.concat(frames, ignore_index=True), sizes


def _bags(points: Array, sizes: Array) -> Embeddings:
    return Embeddings(
        points, bag_weights(np.repeat(np.arange(len(sizes)), sizes.astype(np.intp)), np.ones(len(points)))
    )
