"""A few points that span a sample, and coordinates for embeddings in their span."""

import numpy as np

from meanprocess._types import Array
from meanprocess.embeddings._batch import Embeddings
from meanprocess.embeddings._pairwise import inner
from meanprocess.kernels import Kernel
from meanprocess.linalg import DenseFactor


def choose_landmarks(points: Array, count: int) -> Array:
    """Up to `count` distinct points, each the farthest from those before it.

    Landmarks drawn at random miss the thin parts of a sample, which is where questions are often asked.
    The choice does not depend on the order of the rows.

    >>> choose_landmarks(np.array([[0.0], [4.0], [5.0], [5.0], [9.0]]), 3).ravel()
    array([5., 0., 9.])
    """
    by_column = np.ascontiguousarray(points[np.lexsort(points.T.round(9))].T)

    def squared_distance(point: Array) -> Array:
        # Rounded, so that ties fall the same way in any units.
        return np.asarray(np.sum((by_column - point[:, None]) ** 2, axis=0).round(9))

    chosen = [int(squared_distance(by_column.mean(axis=1)).argmin())]
    gap = squared_distance(by_column[:, chosen[0]])
    while len(chosen) < count and gap.max() > 0:
        chosen.append(int(gap.argmax()))
        np.minimum(gap, squared_distance(by_column[:, chosen[-1]]), out=gap)
    return by_column[:, chosen].T


class Nystroem:
    """Coordinates whose dot products are the inner products of embeddings projected onto the landmarks."""

    def __init__(self, kernel: Kernel, landmarks: Array) -> None:
        self.kernel, self.landmarks = kernel, Embeddings(landmarks)
        self.factor = DenseFactor(inner(kernel, self.landmarks))

    def __call__(self, at: Embeddings) -> Array:
        """An array of shape (len(at), n_landmarks)."""
        return inner(self.kernel, at, self.landmarks) @ self.factor.whitener.T
