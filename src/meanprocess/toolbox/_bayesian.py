"""The Bayesian embedding (Flaxman, Sejdinovic, Cunningham and Filippi 2016)."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar

from meanprocess._threads import threads
from meanprocess._types import Array
from meanprocess.columns import Encoder, as_frame
from meanprocess.embeddings import Embeddings, choose_landmarks, even_rows, inner
from meanprocess.errors import InputError, listing
from meanprocess.kernels import Constant, Gaussian, NuclearDominant
from meanprocess.process import Batch, Noise, Normal, Posterior, Process, learn
from meanprocess.toolbox._fitting import MOST_ROWS, Estimator, conditioned
from meanprocess.toolbox._samples import check_rows, draw_function, encode, grid_over, median_distance

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_COLUMNS = 30
MOST_ROWS_WITH_NOISE = 50_000
# In standard deviations: wide enough that the prior is all but stationary over the data.
_REACH = 10.0
_LEARNING_ROWS = 2000
_HELD_OUT = 64
_LANDMARKS = 300


class BayesianEmbedding(Estimator):
    """A posterior over the mean embedding of the distribution that a sample came from, under a Gaussian kernel.

    Parameters
    ----------
    length_scale : float, optional
        The kernel's width, in standard deviations of each column. By default it maximises the pseudo-likelihood.
    noise : float, optional
        The published model: the sample's embedding is seen at each of its n rows, with independent errors of variance
        `noise` / n. Those errors are in fact correlated, so by default their covariance is taken from the sample.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Attributes
    ----------
    length_scale_ : float
        The width used, in standard deviations.

    Examples
    --------
    >>> model = BayesianEmbedding(length_scale=1.0).fit(np.random.default_rng(0).normal(size=500))
    >>> low, high = model.interval([0.0], 0.95)
    >>> bool(low[0] < 0.5**0.5 < high[0])  # The true value.
    True
    """

    def __init__(
        self, *, length_scale: float | None = None, noise: float | None = None, n_jobs: int | None = None
    ) -> None:
        self.length_scale, self.noise, self.n_jobs = length_scale, noise, n_jobs

    def fit(self, x: Any) -> Self:
        """Learn from a sample of up to 200,000 rows and 30 columns of numbers."""
        for name, value in (("length_scale", self.length_scale), ("noise", self.noise)):
            if value is not None and not (isinstance(value, Real) and 0 < value < np.inf):
                raise InputError(f"{name} is {value!r}. Give a positive number, or leave it out.")
        frame = as_frame(x, "x").copy()
        encoder = Encoder.fit(frame, "x")
        if encoder.classes:
            raise InputError(f"Column {listing(encoder.classes)} holds labels. Leave it out, or use MeanEmbedding.")
        if frame.shape[1] > MOST_COLUMNS:
            raise InputError(f"x has {frame.shape[1]} columns, and the limit is {MOST_COLUMNS}. Use MeanEmbedding.")
        check_rows(len(frame), "x", 2 * frame.shape[1] + 3, MOST_ROWS_WITH_NOISE if self.noise else MOST_ROWS)
        points = encoder(frame)
        with threads(self.n_jobs):
            width = float(self.length_scale or _likeliest_width(points, self.noise or 1.0))
            self._posterior = _published(points, width, self.noise) if self.noise else _calibrated(points, width)
        self._encoder, self._frame, self.length_scale_ = encoder, frame, width
        return self

    def predict(self, x: Any, *, return_std: bool = False) -> Any:
        """The embedding's posterior mean at each row of `x` and, if asked, its standard deviation."""
        self._check_fitted()
        with threads(self.n_jobs):
            mean, variance = self._posterior.moments(Embeddings(encode(self._encoder, x, "x")))
        return (mean, np.sqrt(variance)) if return_std else mean

    def interval(self, x: Any, level: float = 0.9) -> tuple[Array, Array]:
        """The lower and upper ends of the credible band at each row of `x`. Like the kernel, they lie in [0, 1]."""
        reach = Normal(0.0, 1.0).interval(level)[1]
        mean, std = self.predict(x, return_std=True)
        return (mean - reach * std).clip(0, 1), (mean + reach * std).clip(0, 1)

    def plot(self, level: float = 0.9, *, ax: Axes | None = None) -> Axes:
        """Draw the mean over one column, with its credible band, or over two."""
        self._check_fitted()
        ax = draw_function(self.predict, self._encoder, {"sample": self._frame}, "mean embedding", ax)
        if self._frame.shape[1] == 1:
            grid = grid_over(self._frame.iloc[:, 0], 200)
            band = ax.fill_between(grid, *self.interval(pd.Series(grid), level), color="0.5", alpha=0.3, linewidth=0)
            ax.legend([band], [f"{100 * level:g}% credible band"], frameon=False)
        return ax


def log_pseudo_likelihood(points: Array, landmarks: Array, width: float, noise: float) -> float:
    """log N(φ(x₁), …, φ(xₙ); 0, 11ᵀ ⊗ R + τ²I) + Σᵢ log √det(JᵢᵀJᵢ), with φ = k(·, `landmarks`) and τ² = `noise`."""
    features = Gaussian(width)(points, landmarks)
    (n_rows, n_landmarks), mean = features.shape, features.mean(axis=0)
    # The Kronecker covariance splits into one term for the features' mean, and white noise around it.
    prior = Process(NuclearDominant(width, reach=_REACH, variance=n_rows).fixed())
    of_mean = prior.evidence(Embeddings(landmarks), n_rows**0.5 * mean, Noise(noise))[0]
    around = -(np.sum((features - mean) ** 2) / noise + (n_rows - 1) * n_landmarks * np.log(2 * np.pi * noise)) / 2
    jacobians = features[:, :, None] * (landmarks - points[:, None]) / width**2
    # The floor keeps one outlier, far from every landmark, from setting the width alone.
    volumes = np.linalg.slogdet(jacobians.transpose(0, 2, 1) @ jacobians + 1e-10 * np.eye(points.shape[1]))[1]
    return float(of_mean + around + volumes.sum() / 2)


def _likeliest_width(points: Array, noise: float) -> float:
    points = points[even_rows(points, _LEARNING_ROWS)]
    # The width found follows the landmarks' spacing, so a single column must not be crowded with them.
    n_columns = points.shape[1]
    held_out = even_rows(points, int(np.clip(len(points) // 4, n_columns + 1, min(10**n_columns, _HELD_OUT))))
    rest, landmarks = np.delete(points, held_out, axis=0), points[held_out]

    def loss(log_width: float) -> float:
        return -log_pseudo_likelihood(rest, landmarks, float(np.exp(log_width)), noise)

    # Data with structure at several scales give several peaks, so a grid comes first.
    grid, step = np.linspace(-5, 1.5, 27, retstep=True)
    best = min(grid + np.log(median_distance(points)), key=loss)
    return float(np.exp(minimize_scalar(loss, bounds=(best - step, best + step), method="bounded").x))


def _published(points: Array, width: float, noise: float) -> Posterior:
    sample = Embeddings(points, np.full((1, len(points)), 1 / len(points)))
    seen = inner(Gaussian(width), sample, Embeddings(points))[0]
    return conditioned(Process(NuclearDominant(width, reach=_REACH)), points, seen, Noise(noise / len(points)))


def _calibrated(points: Array, width: float) -> Posterior:
    """Observe the sample's embedding at landmarks, with the covariance that an average of n rows has."""
    # That no row fell between two clusters is evidence too, so landmarks may also lie between rows.
    some, n_rows = points[even_rows(points, _LEARNING_ROWS)], len(points)
    between = some + np.linspace(0, 1, len(some))[:, None] * (np.roll(some, 1, axis=0) - some)
    at = Embeddings(choose_landmarks(np.vstack([points, between]), _LANDMARKS))
    features = inner(Gaussian(width), Embeddings(points), at)
    seen = features.mean(axis=0)
    features -= seen
    # One more row could have fallen anywhere, which keeps the band open where none did.
    noise = Noise(features.T @ features / n_rows / (n_rows - 1) + np.eye(len(at)) / n_rows**2)
    # The embedding fades where the data do, and so does this prior.
    reach = max(1.0, float(np.abs(points).max()) / 3)
    shape = NuclearDominant(width, reach=reach)
    size = float(np.mean(seen**2) / np.mean(shape.diag(at.points)))
    prior = Process(Constant() * NuclearDominant(width, reach=reach, variance=size).fixed())
    return learn(prior, [Batch(at, seen, noise)])[0].condition(at, seen, noise)
