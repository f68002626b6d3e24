"""Quadrature points: a few weighted points that stand for a bag of many."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix
from meanprocess.embeddings._batch import Embeddings


def halvings(points: Array, mass: Array, groups: Indices) -> Iterator[tuple[Indices, Array, Array]]:
    """Split every group in two again and again, at its mean, across its widest column.

    Yields each point's part, the parts' centroids and their masses: first for the groups themselves, which must be
    counted from zero with no gaps. The parts of one group are numbered in a row.
    """
    columns = np.ascontiguousarray(points.T)
    while True:
        total = np.bincount(groups, mass).astype(np.float64)
        centroids = np.array([np.bincount(groups, mass * column) for column in columns]) / total
        yield groups, centroids.T, total
        offsets = columns - centroids[:, groups]
        spread = np.array([np.bincount(groups, mass * offset**2) for offset in offsets])
        # Square cells tie, and a pixel can sit on the mean: the margins settle both the same way in any units.
        widest = np.argmax(spread >= (1 - 1e-6) * spread.max(axis=0), axis=0)
        halves = 2 * groups + (offsets[widest[groups], np.arange(groups.size)] > 1e-7)
        groups = (np.cumsum(np.bincount(halves) > 0) - 1)[halves]


class Quadrature:
    """Each bag as the centroids of its 1, 2, 4, ... parts.

    Centroids keep a bag's mean exactly, so a linear kernel loses nothing and a smooth one only curvature.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_columns)
    weights : csr_array of shape (n_bags, n_points)
        Positive, with no empty row.
    depth : int
        The most halvings that will be asked for.
    metric : ndarray of shape (n_columns,)
        How much a unit of each column matters when choosing where to split. Positive.
    """

    def __init__(self, points: Array, weights: Matrix, depth: int, metric: Array) -> None:
        self.depth, n_bags = depth, weights.shape[0]
        bags = np.repeat(np.arange(n_bags), np.diff(weights.indptr))
        levels = halvings(points[weights.indices] * metric, weights.data, bags)
        centroids, masses, sizes = [], [], []
        for _, (parts, centroid, mass) in zip(range(depth + 1), levels, strict=False):
            centroids.append(centroid / metric)
            masses.append(mass)
            sizes.append(np.diff(np.minimum.reduceat(parts, weights.indptr[:-1]), append=mass.size))
        self.means = centroids[0]
        self._points, self._masses, self._sizes = np.concatenate(centroids), np.concatenate(masses), np.array(sizes)
        self._starts = np.cumsum(self._sizes).reshape(self._sizes.shape) - self._sizes

    def take(self, bags: Indices, depth: int | Indices) -> Embeddings:
        """These bags, each as up to 2^`depth` points."""
        level = np.minimum(depth, self.depth)
        sizes = self._sizes[level, bags]
        ends = np.cumsum(sizes)
        slots = np.arange(sizes.sum())
        chosen = slots + np.repeat(self._starts[level, bags] - (ends - sizes), sizes)
        weights = sparse.csr_array((self._masses[chosen], slots, np.append(0, ends)), (bags.size, slots.size))
        return Embeddings(self._points[chosen], weights)
