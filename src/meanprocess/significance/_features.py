"""Gaussian kernels of several widths, and a few features that stand in for them all."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import block_diag
from scipy.spatial.distance import pdist

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices
from meanprocess.embeddings import Embeddings, Nystroem, choose_landmarks, inner
from meanprocess.kernels import Gaussian
from meanprocess.linalg import eigen
from meanprocess.significance._samples import sorted_rows

SUBSAMPLE_ROWS = 2048
_WIDTH_ROWS = 512
_ROWS_AT_ONCE = 2048
_NEGLIGIBLE = 1e-5


class Features(Protocol):
    """Standardised features of any rows, with each kernel's weights on them, of shape (n_kernels, n_features)."""

    @property
    def weights(self) -> Array: ...

    def __call__(self, rows: slice | Indices) -> Array: ...


@dataclass(frozen=True, eq=False)
class StoredFeatures:
    """Features that are held for every row."""

    values: Array
    weights: Array

    def __call__(self, rows: slice | Indices) -> Array:
        return self.values[rows]


@dataclass(frozen=True, eq=False)
class ProductFeatures:
    """The features of the product of two kernels."""

    left: Features
    right: Features

    @property
    def weights(self) -> Array:
        return np.kron(self.left.weights, self.right.weights)

    def __call__(self, rows: slice | Indices) -> Array:
        return row_products(self.left(rows), self.right(rows))


@dataclass(frozen=True, eq=False)
class TakenFeatures:
    """The features of the rows `taken`, in that order."""

    features: Features
    taken: Indices

    @property
    def weights(self) -> Array:
        return self.features.weights

    def __call__(self, rows: slice | Indices) -> Array:
        return self.features(self.taken[rows])


@dataclass(frozen=True, eq=False)
class WithLinearKernel:
    """Features, and one more kernel whose features are the `points` themselves."""

    features: Features
    points: Array

    @property
    def weights(self) -> Array:
        return np.asarray(block_diag(self.features.weights, np.ones(self.points.shape[1])))

    def __call__(self, rows: slice | Indices) -> Array:
        return np.hstack([self.features(rows), self.points[rows]])


def row_products(left: Array, right: Array) -> Array:
    """Every column of `left` times every column of `right`."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def over_rows(work: Callable[[slice], Array], n_rows: int) -> Iterator[Array]:
    """Apply `work` to one run of rows after another."""
    return thread_map(work, [slice(start, start + _ROWS_AT_ONCE) for start in range(0, n_rows, _ROWS_AT_ONCE)])


def _subsample(points: Array, count: int) -> Array:
    """A fair sample, and the extremes of any column whose other values are too rare to show in it.

    It does not depend on the order of the rows, so features made from it favour no permutation.
    """
    if len(points) <= count:
        return points
    some = points[sorted_rows(points)[((np.arange(count) + 0.5) * len(points) / count).astype(np.intp)]]
    flat = [points[:, column] for column in np.flatnonzero(np.ptp(some, axis=0) == 0)]
    return np.vstack([some, *(points[[column.argmin(), column.argmax()]] for column in flat)])


def gaussian_kernels(points: Array, count: int) -> list[Gaussian]:
    """Kernels whose widths run from the near neighbours' distance to the typical far pair's."""
    distances = pdist(_subsample(points, _WIDTH_ROWS))
    apart = distances[distances > 0]
    near, far = np.quantile(apart, [0.1, 0.9]) if apart.size else (1.0, 1.0)
    return [Gaussian(width) for width in np.geomspace(near / 2, far, count)]


def landmark_count(points: Array) -> int:
    """Enough landmarks to see a shift along any column."""
    return int(np.clip(2 * points.shape[1], 128, 512))


def principal_axes(centred: Array, rank: int, negligible: float = _NEGLIGIBLE) -> tuple[Array, Array]:
    """Up to `rank` variances of a table's principal components, largest first, and the components' directions."""
    variances, axes = eigen(centred.T @ centred / len(centred))
    kept = np.flatnonzero(variances > max(negligible * variances[-1], 1e-18))[::-1][:rank]
    return variances[kept], axes[:, kept]


@dataclass(frozen=True, eq=False)
class KernelPCA:
    """Uncorrelated features φ of mean zero and variance one. Centred kernel k is about Σₐ `weights`ₖₐ φₐ(x) φₐ(x′)."""

    points: Array
    landmarks: Embeddings
    kernels: list[Gaussian]
    projections: list[Array]
    offset: Array
    weights: Array

    @classmethod
    def fit(cls, points: Array, kernels: list[Gaussian], rank: int, n_landmarks: int | None = None) -> Self:
        """Take the leading principal components of all the kernels' Nyström coordinates side by side."""
        subsample = _subsample(points, SUBSAMPLE_ROWS)
        landmarks = choose_landmarks(subsample, n_landmarks or landmark_count(points))
        roots, maps = [], []
        for kernel in kernels:
            span = Nystroem(kernel, landmarks)
            root = span(Embeddings(subsample))
            root -= root.mean(axis=0)
            variances, axes = principal_axes(root, rank)
            # Every kernel has the same say in which components are kept.
            axes /= np.sqrt(np.linalg.norm(variances))
            roots.append(root @ axes)
            maps.append(span.factor.whitener.T @ axes)
        stacked = np.hstack(roots)
        variances, axes = principal_axes(stacked, rank) if stacked.size else (np.empty(0), np.empty((0, 0)))
        axes /= np.sqrt(variances)
        features = stacked @ axes
        weights = np.array([np.sum((root.T @ features / len(subsample)) ** 2, axis=0) for root in roots])
        parts = np.split(axes, np.cumsum([root.shape[1] for root in roots])[:-1])
        projections: list[Array] = [each @ part for each, part in zip(maps, parts, strict=True)]
        sample, anchors = Embeddings(points, np.full((1, len(points)), 1 / len(points))), Embeddings(landmarks)
        offset = np.sum([inner(k, sample, anchors) @ p for k, p in zip(kernels, projections, strict=True)], axis=0)
        return cls(points, anchors, kernels, projections, offset, weights)

    def __call__(self, rows: slice | Indices) -> Array:
        """The features of some rows, of shape (n_rows, rank)."""
        at = Embeddings(self.points[rows])
        features = np.repeat(-self.offset, len(at), axis=0)
        for kernel, projection in zip(self.kernels, self.projections, strict=True):
            features += inner(kernel, at, self.landmarks) @ projection
        return features

    def stored(self, dtype: DTypeLike = np.float64) -> StoredFeatures:
        values, done = np.empty((len(self.points), self.weights.shape[1]), dtype), 0
        for part in over_rows(self, len(values)):
            values[done : done + len(part)] = part
            done += len(part)
        return StoredFeatures(values, self.weights)
