"""Permutation scores from whole Gram matrices, for samples small enough to hold them.

A score is the unbiased HSIC of a pair of kernels, divided by its standard deviation over all permutations.
"""

from collections.abc import Sequence

import numpy as np

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices
from meanprocess.embeddings import Embeddings, inner
from meanprocess.kernels import Kernel


def grams(points: Array, kernels: Sequence[Kernel]) -> list[Array]:
    """The Gram matrices of the centred features."""
    raw = (inner(kernel, Embeddings(points)) for kernel in kernels)
    return [gram - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True) + gram.mean() for gram in raw]


def paired_scores(left: Sequence[Array], right: Sequence[Array], orders: Indices) -> Array:
    """The scores with `left`'s rows in each of `orders`, of shape (n_orders, n_left × n_right)."""
    n_rows = orders.shape[1]
    row, column = np.triu_indices(n_rows, 1)
    moving = np.stack([_unit(gram).ravel() for gram in left], axis=1).astype(np.float32)
    still = np.stack([_unit(gram)[row, column] for gram in right]).astype(np.float32)
    run_lengths = np.arange(n_rows)[::-1]

    def products(order: Indices) -> Array:
        pairs = np.repeat(order * n_rows, run_lengths) + order.take(column)
        return np.asarray(still @ moving.take(pairs, axis=0)).ravel()

    return 2 * _per_deviation(n_rows) * np.array(list(thread_map(products, list(orders))), dtype=np.float64)


def marked_scores(left: Sequence[Array], marks: Array, orders: Indices) -> Array:
    """`paired_scores` against a column of zeros and ones, which is the unbiased MMD², by one product per kernel."""
    size = np.linalg.norm(_u_centred(marks @ marks.T))
    moved = marks.ravel()[orders]
    sums = thread_map(lambda gram: np.einsum("ij,ij->i", moved @ _unit(gram), moved), left)
    return np.asarray(_per_deviation(len(marks)) / size * np.column_stack(list(sums)))


def _per_deviation(n_rows: int) -> float:
    return float(np.sqrt(n_rows * (n_rows - 3) / 2))


def _u_centred(gram: Array) -> Array:
    """Centre without the diagonal, so that every row sums to zero and inner products are unbiased."""
    n_rows = len(gram)
    sums = gram.sum(axis=0) - np.diag(gram)
    centred: Array = gram - (sums + sums[:, None] - sums.sum() / (n_rows - 1)) / (n_rows - 2)
    np.fill_diagonal(centred, 0)
    return centred


def _unit(gram: Array) -> Array:
    centred = _u_centred(gram)
    size = float(np.linalg.norm(centred))
    return centred / size if size > 1e-9 else 0 * centred
