"""A few points that represent or span a sample, and coordinates for embeddings in their span."""

import numpy as np
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices
from meanprocess.embeddings._batch import Embeddings
from meanprocess.embeddings._pairwise import inner
from meanprocess.kernels import Kernel
from meanprocess.linalg import DenseFactor, pivoted_cholesky

_CANDIDATES = 4000
_FEWEST_CANDIDATES, _REFERENCES = 600, 64


def even_rows(points: Array, count: int) -> Indices:
    """Up to `count` rows at even steps from the centre outwards: a fair sample that needs no seed and no row order.

    >>> even_rows(np.array([[9.0], [0.0], [4.0], [5.0], [3.0], [7.0]]), 2)
    array([2, 0])
    """
    distance = np.sum((points - points.mean(axis=0)) ** 2, axis=1)
    order = np.lexsort([*points.T.round(9), distance.round(9)])
    count = min(count, len(points))
    return order[((np.arange(count) + 0.5) * len(points) / count).astype(np.intp)]


def herd(kernel: Kernel, target: Embeddings, count: int) -> Indices:
    """Choose `count` of one embedding's points in turn, each bringing their plain average closest to it."""
    rows = even_rows(target.points, max(_CANDIDATES, 2 * count))
    candidates = target.points[rows]
    attraction = inner(kernel, target, Embeddings(candidates))[0]
    crowding = kernel.diag(candidates) / 2
    chosen: list[int] = []
    for size in range(1, count + 1):
        chosen.append(int(np.argmax((attraction - crowding / size).round(12))))
        crowding = crowding + kernel(candidates[chosen[-1:]], candidates)[0]
        crowding[chosen[-1]] = np.inf
    return rows[chosen]


def choose_landmarks(points: Array, count: int, kernel: Kernel | None = None, *, enough: float = 1e-8) -> Array:
    """Up to `count` distinct points, each the farthest from those before it.

    Landmarks drawn at random miss the thin parts of a sample, which is where questions are often asked.
    With a fitted `kernel`, distance is its own, so that no landmark is spent on an idle column, and the choice
    stops once the variance that they leave out is nowhere above `enough`.
    The choice does not depend on the order of the rows.

    >>> choose_landmarks(np.array([[0.0], [4.0], [5.0], [5.0], [9.0]]), 3).ravel()
    array([5., 0., 9.])
    """
    if kernel is not None:
        pool = _candidates(points, max(count, _FEWEST_CANDIDATES))
        gram = inner(kernel, Embeddings(pool))
        # Rounded, so that ties fall the same way in any units.
        diagonal = np.diag(gram).round(12)
        tolerance = float(np.clip(enough / max(diagonal.max(), 1e-300), 1e-12, 0.5))
        return pool[pivoted_cholesky(diagonal, gram.__getitem__, rank=count, tolerance=tolerance)[1]]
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


def _candidates(points: Array, count: int) -> Array:
    """A fair sample for the bulk, and the `count` rows that lie farthest from it for the thin places."""
    ordered = points[even_rows(points, len(points))]
    if len(points) <= 2 * count:
        return ordered
    fair = np.linspace(0, len(points) - 1, count).astype(np.intp)
    gap = KDTree(ordered[fair[:: count // _REFERENCES]]).query(ordered)[0].round(9)
    return ordered[np.union1d(fair, np.argsort(-gap, kind="stable")[:count])]


class Nystroem:
    """Coordinates whose dot products are the inner products of embeddings projected onto the landmarks."""

    def __init__(self, kernel: Kernel, landmarks: Array) -> None:
        self.kernel, self.landmarks = kernel, Embeddings(landmarks)
        self.factor = DenseFactor(inner(kernel, self.landmarks))

    def __call__(self, at: Embeddings) -> Array:
        """An array of shape (len(at), n_landmarks)."""
        return inner(self.kernel, at, self.landmarks) @ self.factor.whitener.T
