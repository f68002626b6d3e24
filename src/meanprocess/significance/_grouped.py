"""Permutation scores from features, at a cost that is linear in the rows and all but free of the permutations.

The rows, in random order, are dealt into equal groups, and whole groups change partners. Such moves form a subgroup
of the permutations, so the test stays exact, and each is a sum of cross products that one pass computes.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices

GROUPS = 16
_ROWS_AT_ONCE = 512 * GROUPS
_ORDERS_AT_ONCE = 250


class Features(Protocol):
    """Standardised features of any rows, with each kernel's weights on them, of shape (n_kernels, n_features)."""

    @property
    def weights(self) -> Array: ...

    def __call__(self, rows: slice) -> Array: ...


@dataclass(frozen=True, eq=False)
class Products:
    """The features of the product of two kernels."""

    left: Features
    right: Features

    @property
    def weights(self) -> Array:
        return np.kron(self.left.weights, self.right.weights)

    def __call__(self, rows: slice) -> Array:
        return row_products(self.left(rows), self.right(rows))


def row_products(left: Array, right: Array) -> Array:
    """Every column of `left` times every column of `right`."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def grouped_scores(left: Features, right: Features, n_rows: int, orders: Indices) -> Array:
    """The scores with the groups in each of `orders`, of shape (n_orders, n_left_kernels × n_right_kernels)."""
    if not (left.weights.size and right.weights.size):
        return np.zeros((len(orders), 1))
    dealt = n_rows - n_rows % GROUPS

    def cross_products(start: int) -> Array:
        rows = slice(start, min(start + _ROWS_AT_ONCE, dealt))
        a, b = (side(rows).astype(np.float32).reshape((rows.stop - start) // GROUPS, -1) for side in (left, right))
        return np.asarray(a.T @ b)

    u, v = (
        side.weights / np.linalg.norm(side.weights, axis=1, keepdims=True).clip(min=1e-30) for side in (left, right)
    )
    total = np.zeros((GROUPS * u.shape[1], GROUPS * v.shape[1]))
    for part in thread_map(cross_products, range(0, dealt, _ROWS_AT_ONCE)):
        total += part
    by_pair = total.reshape(GROUPS, u.shape[1], GROUPS, v.shape[1]).transpose(0, 2, 1, 3).reshape(GROUPS**2, -1)
    left_over = left(slice(dealt, n_rows)).T @ right(slice(dealt, n_rows)) if dealt < n_rows else 0.0

    def scores(start: int) -> Array:
        partners = np.eye(GROUPS)[orders[start : start + _ORDERS_AT_ONCE]].reshape(-1, GROUPS**2)
        sums = (partners @ by_pair).reshape(-1, u.shape[1], v.shape[1]) + left_over
        # Under the null each sum² / n is chi-square with one degree of freedom: mean 1, variance 2.
        return np.asarray(u @ ((sums**2 / n_rows - 1) / np.sqrt(2)) @ v.T).reshape(len(sums), -1)

    return np.concatenate(list(thread_map(scores, range(0, len(orders), _ORDERS_AT_ONCE))))
