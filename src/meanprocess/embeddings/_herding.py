"""A few rows of a sample that represent it."""

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.embeddings._batch import Embeddings
from meanprocess.embeddings._pairwise import inner
from meanprocess.kernels import Kernel

_CANDIDATES = 4000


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
