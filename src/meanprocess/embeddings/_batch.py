"""A batch of embeddings: weighted sets of points."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix

# A larger block leaves a core's second-level cache, and on a smaller one threads mostly wait for the interpreter.
_BLOCK_BYTES = 2**20


class Strip(NamedTuple):
    """A run of points, the embeddings that use them, and the weights between the two (None for bare points)."""

    points: slice
    rows: slice | Indices
    weights: Matrix | None


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Embedding a is Σᵢ (`mix` @ `weights`)ₐᵢ k(·, `points`ᵢ).

    Parameters
    ----------
    points : ndarray of shape (n_points, n_columns)
    weights : sparse or dense array of shape (n_bags, n_points), optional
        Without them, each point is its own bag.
    mix : ndarray of shape (n_embeddings, n_bags), optional
        Kept apart from `weights`, because their product is dense.
    """

    points: Array
    weights: Matrix | None = None
    mix: Array | None = None
    _strips: dict[np.dtype, list[Strip]] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return self.n_bags if self.mix is None else len(self.mix)

    @property
    def n_bags(self) -> int:
        return len(self.points) if self.weights is None else int(self.weights.shape[0])

    def apply(self, values: Array) -> Array:
        """Each embedding's weighted sum of `values`, which has a row for each point."""
        return self.mixed(values if self.weights is None else self.weights @ values)

    def mixed(self, by_bag: Array) -> Array:
        """Turn a row for each bag into a row for each embedding."""
        return by_bag if self.mix is None else self.mix @ by_bag

    def combine(self, coefficients: Array) -> Embeddings:
        """Linear combinations of these embeddings, one for each row of `coefficients`."""
        return Embeddings(self.points, self.weights, coefficients if self.mix is None else coefficients @ self.mix)

    def take(self, rows: Indices | slice) -> Embeddings:
        """Some of the embeddings, without the points that they do not use."""
        if self.mix is not None:
            return Embeddings(self.points, self.weights, self.mix[rows])
        if self.weights is None:
            return Embeddings(self.points[rows])
        weights = self.weights[rows]
        if not sparse.issparse(weights):
            return Embeddings(self.points, weights)
        used, renumbered = np.unique(weights.indices, return_inverse=True)
        shape = (weights.shape[0], used.size)
        return Embeddings(self.points[used], sparse.csr_array((weights.data, renumbered, weights.indptr), shape))

    def strips(self, dtype: DTypeLike = np.float64) -> list[Strip]:
        """The points cut into even runs for the block loop, with weights of this type."""
        if (kind := np.dtype(dtype)) not in self._strips:
            self._strips[kind] = self._cut(kind)
        return self._strips[kind]

    def _cut(self, dtype: np.dtype) -> list[Strip]:
        count = -(-len(self.points) // int((_BLOCK_BYTES / dtype.itemsize) ** 0.5))
        runs = [slice(i * len(self.points) // count, (i + 1) * len(self.points) // count) for i in range(count)]
        if self.weights is None:
            return [Strip(run, run, None) for run in runs]
        if not sparse.issparse(self.weights):
            return [Strip(run, slice(None), self.weights[:, run].astype(dtype, copy=False)) for run in runs]
        by_point = self.weights.tocsc().astype(dtype, copy=False)
        return [_sparse_strip(by_point, run) for run in runs]


def _sparse_strip(by_point: Matrix, run: slice) -> Strip:
    starts = by_point.indptr[run.start : run.stop + 1]
    entries = slice(starts[0], starts[-1])
    rows, renumbered = np.unique(by_point.indices[entries], return_inverse=True)
    shape = (rows.size, run.stop - run.start)
    weights = sparse.csc_array((by_point.data[entries], renumbered, starts - starts[0]), shape)
    in_a_row = rows.size and rows[-1] - rows[0] + 1 == rows.size
    # Over a few dozen bags a dense product is the quicker one.
    return Strip(
        run, slice(rows[0], rows[-1] + 1) if in_a_row else rows, weights.toarray() if rows.size <= 48 else weights
    )


def bag_weights(bags: Indices, mass: Array, n_bags: int | None = None) -> Matrix:
    """Build the weights that average each bag's points by mass.

    Parameters
    ----------
    bags : ndarray of shape (n_points,)
        Each point's bag, counted from zero.
    mass : ndarray of shape (n_points,)
        Positive, in any one unit.

    Returns
    -------
    csr_array of shape (n_bags, n_points)
        The row of a bag with any points sums to one.

    Examples
    --------
    >>> bag_weights(np.array([0, 0, 1]), np.array([1.0, 3.0, 2.0])) @ np.array([10.0, 20.0, 7.0])
    array([17.5,  7. ])
    """
    totals = np.bincount(bags, weights=mass, minlength=n_bags or 0)
    return sparse.csr_array((mass / totals[bags], (bags, np.arange(bags.size))), (totals.size, bags.size))
