"""Scores under permutation: from whole Gram matrices while they fit, and from features after that.

A score is the unbiased HSIC of a pair of kernels, divided by its standard deviation over all permutations.
MMD² is the HSIC of the rows and the contrasts between their samples.
"""

from collections.abc import Sequence

import numpy as np

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices
from meanprocess.embeddings import Embeddings, inner
from meanprocess.kernels import Kernel
from meanprocess.significance._features import Features

GROUPS = 16
_ROWS_A_GROUP = 512
_ORDERS_AT_ONCE = 250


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


def sample_contrasts(sizes: Sequence[int]) -> Array:
    """Uncorrelated, standardised contrasts between samples that lie each under the last, of shape (n_rows, k − 1).

    A sample's mean counts in proportion to its size, as in the analysis of variance.

    >>> sample_contrasts([1, 4]).ravel()
    array([ 2. , -0.5, -0.5, -0.5, -0.5])
    """
    ends, contrasts = np.cumsum(sizes), np.zeros((sum(sizes), len(sizes) - 1))
    for column, middle, end in zip(contrasts.T, ends, ends[1:], strict=False):
        column[:middle], column[middle:end] = 1 / middle, -1 / (end - middle)
    return np.asarray(contrasts / contrasts.std(axis=0))


def contrast_scores(left: Sequence[Array], contrasts: Array, orders: Indices) -> Array:
    """`paired_scores` against the linear kernel of `sample_contrasts`, by one product for each kernel and contrast."""
    size = np.linalg.norm(_u_centred(contrasts @ contrasts.T))
    units = [_unit(gram).astype(np.float32) for gram in left]

    def sums(start: int) -> Array:
        moved = [column[orders[start : start + _ORDERS_AT_ONCE]] for column in contrasts.T.astype(np.float32)]
        return np.column_stack([sum(np.sum(each @ unit * each, axis=1) for each in moved) for unit in units])

    total = np.concatenate(list(thread_map(sums, range(0, len(orders), _ORDERS_AT_ONCE))), dtype=np.float64)
    return np.asarray(_per_deviation(len(contrasts)) / size * total)


def grouped_scores(left: Features, right: Features, n_rows: int, orders: Indices) -> Array:
    """The scores with the groups in each of `orders`, of shape (n_orders, n_left_kernels × n_right_kernels).

    Rows are dealt in turn into equal groups, and whole groups change partners. Such moves form a subgroup of the
    permutations, so the test stays exact, and each is a sum of cross products that one pass over the rows computes.
    """
    if not (left.weights.size and right.weights.size):
        return np.zeros((len(orders), 1))
    groups = orders.shape[1]
    dealt, step = n_rows - n_rows % groups, groups * _ROWS_A_GROUP

    def cross_products(start: int) -> Array:
        rows = slice(start, min(start + step, dealt))
        a, b = (side(rows).astype(np.float32).reshape((rows.stop - start) // groups, -1) for side in (left, right))
        return np.asarray(a.T @ b)

    u, v = (
        side.weights / np.linalg.norm(side.weights, axis=1, keepdims=True).clip(min=1e-30) for side in (left, right)
    )
    total = np.zeros((groups * u.shape[1], groups * v.shape[1]))
    for part in thread_map(cross_products, range(0, dealt, step)):
        total += part
    by_pair = total.reshape(groups, u.shape[1], groups, v.shape[1]).transpose(0, 2, 1, 3).reshape(groups**2, -1)
    left_over = left(slice(dealt, n_rows)).T @ right(slice(dealt, n_rows)) if dealt < n_rows else 0.0

    def scores(start: int) -> Array:
        partners = np.eye(groups)[orders[start : start + _ORDERS_AT_ONCE]].reshape(-1, groups**2)
        sums = (partners @ by_pair).reshape(-1, u.shape[1], v.shape[1]) + left_over
        # Under the null each sum² / n is chi-square with one degree of freedom: mean 1, variance 2.
        return np.asarray(u @ ((sums**2 / n_rows - 1) / np.sqrt(2)) @ v.T).reshape(len(sums), -1)

    return np.concatenate(list(thread_map(scores, range(0, len(orders), _ORDERS_AT_ONCE))))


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
