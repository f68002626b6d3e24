"""The two classic statistics, exactly as the textbooks define them."""

from typing import Any

import numpy as np

from meanprocess._threads import thread_map, threads
from meanprocess._types import Array
from meanprocess.columns import as_frame
from meanprocess.embeddings import Embeddings, inner
from meanprocess.errors import InputError
from meanprocess.kernels import Kernel
from meanprocess.toolbox._mean_embedding import MeanEmbedding
from meanprocess.toolbox._space import Space, check_paired, check_rows

MOST_HSIC_ROWS = 50_000
_ROWS_AT_ONCE = 128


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
