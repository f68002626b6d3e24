"""Gaussian process regression, from rows and from whole samples."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from meanprocess._threads import threads
from meanprocess._types import Array, Seed
from meanprocess.columns import Encoder, as_frame, check_complete, frame_like
from meanprocess.embeddings import Embeddings, Nystroem, bag_weights, choose_landmarks, even_rows
from meanprocess.errors import InputError
from meanprocess.kernels import Constant, Gaussian, Kernel, Linear
from meanprocess.process import Noise
from meanprocess.toolbox._fitting import MOST_ROWS, Estimator, Response, conditioned, default_kernel, fitted_process
from meanprocess.toolbox._samples import Space, check_paired, check_rows, checked_kernel, encode

MOST_JOINT_ROWS = 5000
MOST_SAMPLE_ROWS = 10_000_000
_LANDMARKS = 128


class GaussianProcessRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """Regression with error bars. Exact up to 3,000 rows, and through inducing points up to 200,000.

    It is a scikit-learn regressor, for use in pipelines and searches too.

    Parameters
    ----------
    kernel : Kernel, optional
        Where the search starts, on standardised columns and a standardised response; `kernel.fixed()` is left alone.
        By default, a Matérn 5/2 kernel with a length scale for each column, over a plane.
    noise : "learn", float or array of shape (n_rows,)
        The standard deviation of the errors in y, in its units.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Attributes
    ----------
    kernel_ : Kernel
        The fitted kernel.
    noise_ : float
        The errors' standard deviation, in y's units. Their root mean square, if each row has its own.
    n_features_in_ : int
        The number of columns of x.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)
    >>> GaussianProcessRegressor().fit(x, np.sin(x)).predict([np.pi / 2]).round(2)
    array([1.])
    """

    def __init__(
        self, *, kernel: Kernel | None = None, noise: Literal["learn"] | ArrayLike = "learn", n_jobs: int | None = None
    ) -> None:
        self.kernel, self.noise, self.n_jobs = kernel, noise, n_jobs

    def fit(self, x: Any, y: Any) -> Self:
        """Learn from rows `x` of numbers, Booleans or labels, and one number `y` for each."""
        frame, response = as_frame(x, "x"), Response.read(y)
        check_paired(len(frame), len(response.values))
        check_rows(len(frame), "x", 2, MOST_ROWS)
        encoder, noise = Encoder.fit(frame, "x"), _noise(self.noise, response)
        kernel, points = default_kernel(encoder) if self.kernel is None else checked_kernel(self.kernel), encoder(frame)
        with threads(self.n_jobs):
            process = fitted_process(kernel, points, response.values, noise)
            self._posterior = conditioned(process, points, response.values, noise)
        self._encoder, self._response, self.kernel_ = encoder, response, process.kernel
        self.n_features_in_ = frame.shape[1]
        self.noise_ = response.scale * float(np.sqrt(noise.covariance(process.noise_scales, len(points)).mean()))
        return self

    def predict(self, x: Any, *, return_std: bool = False, return_cov: bool = False) -> Any:
        """The function's mean at each row of `x`, and its standard deviation or covariance if asked.

        They describe the function. A new observation has the variance `std**2 + noise_**2`.
        """
        if return_std and return_cov:
            raise InputError("Both return_std and return_cov are set. Ask for one of them.")
        at = self._queries(x, joint=return_cov)
        centre, scale = self._response.centre, self._response.scale
        with threads(self.n_jobs):
            if return_std:
                mean, variance = self._posterior.moments(at)
                return centre + scale * mean, scale * np.sqrt(variance)
            mean = centre + scale * self._posterior.mean(at)
            return (mean, scale**2 * self._posterior.covariance(at)) if return_cov else mean

    def sample_y(self, x: Any, n_samples: int = 1, *, random_state: Seed = None) -> Array:
        """Joint draws of the function, of shape (n_rows, n_samples)."""
        at = self._queries(x, joint=True)
        with threads(self.n_jobs):
            draws = self._posterior.draw(at, np.random.default_rng(random_state), n_samples)
        return self._response.centre + self._response.scale * draws

    def _queries(self, x: Any, *, joint: bool) -> Embeddings:
        self._check_fitted()
        points = encode(self._encoder, x, "x")
        if joint and len(points) > MOST_JOINT_ROWS:
            raise InputError(
                f"A joint distribution of {len(points):,} rows is past the limit of {MOST_JOINT_ROWS:,}. "
                "Give fewer rows, or use return_std."
            )
        return Embeddings(points)


def _noise(noise: Any, response: Response) -> Noise:
    if isinstance(noise, str) and noise == "learn":
        return Noise(parts=(1.0,))
    refusal = InputError("noise must be 'learn', a standard deviation of zero or more, or one for each row.")
    try:
        std = np.broadcast_to(np.asarray(noise, dtype=np.float64), response.values.shape)
    except (TypeError, ValueError):
        raise refusal from None
    if not np.all(np.isfinite(std) & (std >= 0)):
        raise refusal
    return Noise((std / response.scale) ** 2)


class DistributionRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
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
        self._check_fitted()
        frame, sizes = _stacked(samples)
        with threads(self.n_jobs):
            coordinates = self._span(_bags(self._space.points(frame, "the samples"), sizes))
            mean, variance = self._posterior.moments(Embeddings((coordinates - self._origin) / self._unit))
        mean = self._response.centre + self._response.scale * mean
        variance += self._noise(sizes).covariance(self._noise_scales, len(sizes))
        return (mean, self._response.scale * np.sqrt(variance)) if return_std else mean

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # Given a table, it takes each row for a sample, whose order does not matter.
        tags.regressor_tags.poor_score = True
        return tags

    def _noise(self, sizes: Array) -> Noise:
        return Noise(parts=(1.0, self._usual_size / sizes))


def _stacked(samples: Iterable[Any]) -> tuple[pd.DataFrame, Array]:
    """All the samples' rows in one frame, and the number in each."""
    if issparse(samples):
        raise InputError("The samples are a sparse matrix. Give a list of them, or convert it with toarray().")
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
