"""The mean embedding of a weighted sample, the witness of a difference between two, and MMD and HSIC."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from meanprocess._threads import thread_map, threads
from meanprocess._types import Array
from meanprocess.columns import as_frame, pooled_frame
from meanprocess.embeddings import Embeddings, herd, inner
from meanprocess.errors import InputError
from meanprocess.kernels import Kernel
from meanprocess.toolbox._samples import Space, check_paired, check_rows, draw_function

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Whatever needs every pair of rows takes about a minute of one core here.
MOST_PAIRED_ROWS = 100_000
MOST_HSIC_ROWS = 50_000
MOST_HERDED = 10_000
_ROWS_AT_ONCE = 128


class _KernelSum:
    """The function Σᵢ wᵢ k(·, xᵢ)."""

    def __init__(self, space: Space, frame: pd.DataFrame, weights: Array, n_jobs: int | None) -> None:
        self._space, self._frame, self._n_jobs = space, frame, n_jobs
        self._embedding = Embeddings(space.points(frame, space.encoder.what), weights[None])

    def __call__(self, x: Any) -> Array:
        """The function's value at each row of `x`."""
        with threads(self._n_jobs):
            return np.asarray(inner(self._space.kernel, self._embedding, Embeddings(self._space.points(x, "x")))[0])

    def norm(self) -> float:
        """The function's length in the kernel's space."""
        check_rows(len(self._frame), "the sample", 1, MOST_PAIRED_ROWS)
        with threads(self._n_jobs):
            return float(np.sqrt(max(0.0, inner(self._space.kernel, self._embedding).item())))


class MeanEmbedding(_KernelSum):
    """A sample's distribution as one function, Σᵢ wᵢ k(·, xᵢ). Call it to evaluate it.

    Parameters
    ----------
    sample : array, Series or DataFrame
        A row for each observation: numbers, Booleans or labels.
    weights : array of shape (n_rows,), optional
        In any unit: they are scaled to sum to one. Equal, by default.
    kernel : Kernel, optional
        Reads numbers in their own units. By default, a Gaussian kernel on standardised columns whose length scale is
        the median distance between rows.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Examples
    --------
    >>> from meanprocess.kernels import Gaussian
    >>> embedding = MeanEmbedding([0.0, 2.0], weights=[3, 1], kernel=Gaussian(2.0))
    >>> embedding([0.0]).round(4)  # 3/4 + exp(−1/2) / 4
    array([0.9016])
    >>> embedding.expect(lambda x: x**2)
    1.0
    """

    def __init__(
        self, sample: Any, *, weights: ArrayLike | None = None, kernel: Kernel | None = None, n_jobs: int | None = None
    ) -> None:
        frame = as_frame(sample, "the sample").copy()
        space = Space.fit(frame, "the sample", kernel)
        super().__init__(space, frame, _shares(weights, len(frame)), n_jobs)
        self._sample, self._kernel = _in_form_of(sample, frame), kernel

    @property
    def weights(self) -> Array:
        """Each row's weight, of shape (n_rows,)."""
        return np.array(self._embedding.weights).ravel()

    def expect(self, function: Callable[[Any], ArrayLike]) -> float | Array:
        """The weighted sum of `function`, which takes the whole sample and gives a value, or several, for each row."""
        total = self.weights @ self._values_of(function)
        return float(total) if total.ndim == 0 else np.asarray(total)

    def shrink(self) -> Self:
        """The shrinkage estimator (Muandet et al. 2014), which on average lies closer to the true embedding."""
        check_rows(int(np.count_nonzero(self.weights)), "the sample", 2, MOST_PAIRED_ROWS)
        squared_norm = self.norm() ** 2
        risk = squared_norm - unbiased_squared_norm(self._space.kernel, self._embedding, squared_norm)
        return self._with_weights(self.weights * (1 - risk / (risk + squared_norm) if risk > 0 else 1))

    def herd(self, count: int) -> Any:
        """`count` rows of the sample whose plain average is close to this embedding, the most telling first."""
        most = min(len(self._frame), MOST_HERDED)
        if not isinstance(count, Integral) or not 1 <= count <= most:
            raise InputError(f"Cannot herd {count!r} rows. Give a whole number from 1 to {most:,}.")
        with threads(self._n_jobs):
            return self._sample.take(herd(self._space.kernel, self._embedding, count), axis=0)

    def witness(self, other: Any) -> Witness:
        """This embedding less that of `other`, a sample or an embedding. The default kernel is set by both samples."""
        other = other if isinstance(other, MeanEmbedding) else MeanEmbedding(other, kernel=self._kernel)
        kernels = [each._kernel for each in (self, other) if each._kernel is not None]
        if len({repr(kernel) for kernel in kernels}) > 1:
            raise InputError("The two embeddings have different kernels. Give both the same one.")
        frame, n_first = pooled_frame(self._sample, other._sample)
        space = Space.fit(frame, "x and y", kernels[0] if kernels else None)
        return Witness(space, frame, np.concatenate([self.weights, -other.weights]), n_first, self._n_jobs)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the embedding of one column, or of two columns of numbers."""
        return draw_function(self, self._space.encoder, {"sample": self._frame}, "mean embedding", ax)

    def _with_weights(self, weights: Array) -> Self:
        changed = copy(self)
        changed._embedding = Embeddings(self._embedding.points, weights[None])
        return changed

    def _values_of(self, function: Callable[[Any], ArrayLike]) -> Array:
        values = np.asarray(function(self._sample.copy()), dtype=np.float64)
        if values.ndim not in (1, 2) or len(values) != len(self._frame) or not np.isfinite(values).all():
            raise InputError(
                f"The function gave an array of shape {values.shape} for {len(self._frame):,} rows. "
                "It must give a finite value, or a row of them, for each."
            )
        return values


class Witness(_KernelSum):
    """The difference of two embeddings: positive where the first sample is denser. Its `norm()` is the MMD."""

    def __init__(self, space: Space, frame: pd.DataFrame, weights: Array, n_first: int, n_jobs: int | None) -> None:
        super().__init__(space, frame, weights, n_jobs)
        self._sides = (slice(n_first), slice(n_first, None))

    def plot(self, *, names: tuple[str, str] = ("x", "y"), ax: Axes | None = None) -> Axes:
        """Draw the witness of one column, or of two columns of numbers, with the samples under their `names`."""
        keys = names if names[0] != names[1] else (f"{names[0]} (first)", f"{names[1]} (second)")
        samples = {str(key): self._frame.iloc[side] for key, side in zip(keys, self._sides, strict=True)}
        return draw_function(self, self._space.encoder, samples, "witness", ax)

    def _unbiased_squared_norm(self) -> float:
        kernel, points, weights = self._space.kernel, self._embedding.points, np.asarray(self._embedding.weights)
        check_rows(len(points), "x and y", 4, MOST_PAIRED_ROWS)
        x, y = (Embeddings(points[side], weights[:, side]) for side in self._sides)
        check_rows(
            min(int(np.count_nonzero(weights[:, side])) for side in self._sides), "a sample", 2, MOST_PAIRED_ROWS
        )
        within = sum(unbiased_squared_norm(kernel, each, inner(kernel, each).item()) for each in (x, y))
        return float(within + 2 * inner(kernel, x, y).item())


def mmd(x: Any, y: Any, *, kernel: Kernel | None = None, unbiased: bool = True, n_jobs: int | None = None) -> float:
    """The squared maximum mean discrepancy, MMD², between two samples.

    Parameters
    ----------
    x, y : array, Series, DataFrame or MeanEmbedding
        The same columns in both, and up to 100,000 rows in all. Embeddings bring their weights and their kernel.
    kernel : Kernel, optional
        Reads numbers in their own units. By default, a Gaussian kernel on standardised columns whose length scale is
        the median distance between pooled rows.
    unbiased : bool
        Leave out the pairs of a row with itself. The estimate may then be negative.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Examples
    --------
    >>> from meanprocess.kernels import Linear
    >>> round(mmd([1.0, 3.0], [4.0, 6.0], kernel=Linear(), unbiased=False), 9)  # The means are 3 apart.
    9.0
    """
    if kernel is not None and any(isinstance(each, MeanEmbedding) for each in (x, y)):
        raise InputError("An embedding has its kernel already. Give kernel= to MeanEmbedding instead.")
    with threads(n_jobs):
        witness = (x if isinstance(x, MeanEmbedding) else MeanEmbedding(x, kernel=kernel)).witness(y)
        return witness._unbiased_squared_norm() if unbiased else witness.norm() ** 2


def hsic(
    x: Any,
    y: Any,
    *,
    x_kernel: Kernel | None = None,
    y_kernel: Kernel | None = None,
    unbiased: bool = True,
    n_jobs: int | None = None,
) -> float:
    """The Hilbert–Schmidt independence criterion: the MMD² between the joint distribution and its margins' product.

    Parameters
    ----------
    x, y : array, Series or DataFrame
        Up to 50,000 rows, paired by position.
    x_kernel, y_kernel : Kernel, optional
        Read numbers in their own units. By default, Gaussian kernels on standardised columns whose length scales are
        the median distances between rows.
    unbiased : bool
        Use only distinct rows in each term. The estimate may then be negative.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Examples
    --------
    >>> from meanprocess.kernels import Linear
    >>> round(hsic([-1.0, 1.0], [-3.0, 3.0], x_kernel=Linear(), y_kernel=Linear(), unbiased=False), 9)  # Covariance 3.
    9.0
    """
    frames = {"x": as_frame(x, "x"), "y": as_frame(y, "y")}
    n = len(frames["x"])
    check_paired(n, len(frames["y"]))
    check_rows(n, "x and y", 4 if unbiased else 1, MOST_HSIC_ROWS)
    spaces = {name: Space.fit(frames[name], name, kernel) for name, kernel in (("x", x_kernel), ("y", y_kernel))}
    sides = [(space.kernel, Embeddings(space.points(frames[name], name))) for name, space in spaces.items()]

    def row_sums(start: int) -> Array:
        left, right = (inner(kernel, at.take(slice(start, start + _ROWS_AT_ONCE)), at) for kernel, at in sides)
        if unbiased:
            np.fill_diagonal(left[:, start:], 0)
            np.fill_diagonal(right[:, start:], 0)
        return np.array([np.einsum("ij,ij->i", left, right), left.sum(axis=1), right.sum(axis=1)])

    with threads(n_jobs):
        joint, of_x, of_y = np.hstack(list(thread_map(row_sums, range(0, n, _ROWS_AT_ONCE))))
    if unbiased:
        return float(
            (joint.sum() - 2 * of_x @ of_y / (n - 2) + of_x.sum() * of_y.sum() / (n - 1) / (n - 2)) / n / (n - 3)
        )
    return float((joint.sum() - 2 * of_x @ of_y / n + of_x.sum() * of_y.sum() / n**2) / n**2)


def unbiased_squared_norm(kernel: Kernel, embedding: Embeddings, squared_norm: float) -> float:
    """Take the pairs of a row with itself out of a squared norm, and scale the others up to the same total weight."""
    weights = np.asarray(embedding.weights)[0]
    own = weights**2 @ kernel.diag(embedding.points)
    return float((squared_norm - own) / (1 - weights @ weights / weights.sum() ** 2))


def _shares(weights: ArrayLike | None, n_rows: int) -> Array:
    if weights is None:
        return np.full(n_rows, 1 / n_rows)
    column = pd.to_numeric(as_frame(weights, "weights").to_numpy().ravel(), errors="coerce").astype(np.float64)
    if column.size != n_rows or not np.isfinite(column).all() or column.min() < 0 or not column.any():
        raise InputError(f"The weights must be {n_rows:,} finite numbers, one a row, none negative and not all zero.")
    return np.asarray(column / column.sum())


def _in_form_of(sample: Any, frame: pd.DataFrame) -> Any:
    """The frame as the kind of object that the user gave, with arrays standing for lists."""
    if isinstance(sample, pd.Series):
        return frame.iloc[:, 0]
    if isinstance(sample, np.ndarray | list | tuple | range) and list(frame.columns) == list(range(frame.shape[1])):
        return frame.to_numpy()[:, 0] if np.ndim(sample[0]) == 0 else frame.to_numpy()
    return frame
