"""The conditional mean embedding: how one variable is distributed, given another."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from meanprocess._threads import threads
from meanprocess._types import Array
from meanprocess.columns import Encoder, as_frame
from meanprocess.embeddings import Embeddings, Nystroem, choose_landmarks, inner
from meanprocess.errors import InputError
from meanprocess.kernels import Kernel
from meanprocess.linalg import eigen
from meanprocess.process import Noise
from meanprocess.toolbox._embedding import MeanEmbedding
from meanprocess.toolbox._fitting import MOST_ROWS, Estimator, conditioned, default_kernel, fitted_process
from meanprocess.toolbox._samples import check_paired, check_rows, checked_kernel, encode

_TARGET_FEATURES = 32


class ConditionalMeanEmbedding(Estimator):
    """The distribution of y at any x, as weights on the observed y.

    The weights are those of a kernel ridge regression with a level, so they sum to one and some may be negative.

    Parameters
    ----------
    x_kernel : Kernel, optional
        Where the search starts, on standardised columns; `x_kernel.fixed()` is left alone. By default, a Matérn 5/2
        kernel with a length scale for each column, over a plane.
    y_kernel : Kernel, optional
        The kernel of the embeddings, as for `MeanEmbedding`.
    ridge : float, optional
        What is added to the diagonal of x's Gram matrix. Learned, by default.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Attributes
    ----------
    x_kernel_ : Kernel
    ridge_ : float
        Both are chosen by the evidence of y's features.

    Examples
    --------
    >>> x = np.linspace(0, 4, 100)
    >>> model = ConditionalMeanEmbedding().fit(x, 3 * x)
    >>> model.expect(lambda y: y**2, [1.0, 2.0]).round(1)
    array([ 9., 36.])
    """

    def __init__(
        self,
        *,
        x_kernel: Kernel | None = None,
        y_kernel: Kernel | None = None,
        ridge: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.x_kernel, self.y_kernel, self.ridge, self.n_jobs = x_kernel, y_kernel, ridge, n_jobs

    def fit(self, x: Any, y: Any) -> Self:
        """Learn from up to 200,000 paired rows of numbers, Booleans or labels."""
        if self.ridge is not None and not (isinstance(self.ridge, Real) and 0 < self.ridge < np.inf):
            raise InputError(f"The ridge is {self.ridge!r}. Give a positive number, or leave it out to learn it.")
        frame = as_frame(x, "x")
        check_paired(len(frame), len(as_frame(y, "y")))
        check_rows(len(frame), "x", 2, MOST_ROWS)
        encoder, marginal = Encoder.fit(frame, "x"), MeanEmbedding(y, kernel=self.y_kernel, n_jobs=self.n_jobs)
        kernel = default_kernel(encoder) if self.x_kernel is None else checked_kernel(self.x_kernel)
        points, noise = encoder(frame), Noise(parts=(1.0,)) if self.ridge is None else Noise(float(self.ridge))
        with threads(self.n_jobs):
            features = _features(marginal)
            process = fitted_process(kernel, points, features, noise)
            self.x_kernel_, self.ridge_ = process.kernel, float(noise.covariance(process.noise_scales, 1)[0])
            self._posterior = conditioned(process, points, features, noise)
        self._encoder, self._marginal = encoder, marginal
        return self

    def given(self, x: Any) -> MeanEmbedding:
        """The embedding of y at one value or row of x."""
        at = self._queries(x, one_row=True)
        if len(at) != 1:
            raise InputError(f"given takes one row of x, but got {len(at):,}. Call it for each, or use expect.")
        with threads(self.n_jobs):
            weights = inner(self.x_kernel_, at, self._posterior.basis)[0] @ self._posterior.influence
        return self._marginal._with_weights(weights + (1 - weights.sum()) / weights.size)

    def expect(self, function: Callable[[Any], ArrayLike], x: Any) -> Array:
        """E[`function`(y) | x] at each row of `x`. The function takes all of y, and gives a value or several a row."""
        at, values = self._queries(x), self._marginal._values_of(function)
        level = values.mean(axis=0)
        with threads(self.n_jobs):
            return np.asarray(level + self._posterior.with_values(values - level).mean(at))

    def _queries(self, x: Any, *, one_row: bool = False) -> Embeddings:
        self._check_fitted()
        return Embeddings(encode(self._encoder, _as_row(x) if one_row else x, "x"))


def _as_row(x: Any) -> Any:
    """A flat list, Series or dictionary of values as a table of one row."""
    if isinstance(x, dict | pd.Series) and all(np.isscalar(value) for _, value in x.items()):
        return [dict(x)] if len(x) > 1 or isinstance(x, dict) else x
    return [list(x)] if isinstance(x, list | tuple | np.ndarray) and all(map(np.isscalar, x)) else x


def _features(marginal: MeanEmbedding) -> Array:
    """The few standardised components that carry most of y's kernel. The rest are mostly noise to any x."""
    at = Embeddings(marginal._embedding.points)
    root = Nystroem(marginal._space.kernel, choose_landmarks(at.points, _TARGET_FEATURES))(at)
    root -= root.mean(axis=0)
    variances, axes = eigen(root.T @ root / len(root))
    leading = variances >= 0.1 * variances[-1]
    features = root @ axes[:, leading] / np.sqrt(variances[leading].clip(min=1e-12))
    # An eigenvector's sign is arbitrary, and would change which rows are sampled.
    return np.asarray(features * np.where(np.sum(features**3, axis=0) < 0, -1, 1))
