"""A batch of embeddings: weighted sets of points."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix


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
