"""Gaussian kernels of several widths, and a few features that stand in for them all."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import pdist

from meanprocess._types import Array
from meanprocess.embeddings import Embeddings, Nystroem, choose_landmarks, inner
from meanprocess.kernels import Gaussian

# Widths and landmarks come from the first rows, which are a random sample. Permuting groups keeps them first.
GUIDE_ROWS = 2048
_NEGLIGIBLE = 1e-5


def _guide(points: Array) -> Array:
    """The first rows, and the extremes of any column whose other values are too rare to show among them."""
    first = points[:GUIDE_ROWS]
    flat = [points[:, column] for column in np.flatnonzero(np.ptp(first, axis=0) == 0)]
    return np.vstack([first, *(points[[column.argmin(), column.argmax()]] for column in flat)])


def kernel_ladder(points: Array, count: int) -> list[Gaussian]:
    """Kernels whose widths run from the near neighbours' distance to the typical far pair's."""
    distances = pdist(_guide(points))
    apart = distances[distances > 0]
    near, far = np.quantile(apart, [0.1, 0.9]) if apart.size else (1.0, 1.0)
    return [Gaussian(width) for width in np.geomspace(near / 2, far, count)]


def landmark_count(points: Array) -> int:
    """Enough landmarks to see a shift along any column."""
    return int(np.clip(2 * points.shape[1], 128, 512))


def principal_axes(centred: Array, rank: int, negligible: float = _NEGLIGIBLE) -> tuple[Array, Array]:
    """Up to `rank` variances of a table's principal components, largest first, and the components' directions."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    kept = np.flatnonzero(variances > max(negligible * variances[-1], 1e-18))[::-1][:rank]
    return variances[kept], axes[:, kept]


@dataclass(frozen=True, eq=False)
class Spectrum:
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
        guide = _guide(points)
        landmarks = choose_landmarks(guide, n_landmarks or landmark_count(points))
        roots, maps = [], []
        for kernel in kernels:
            span = Nystroem(kernel, landmarks)
            root = span(Embeddings(guide))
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
        weights = np.array([np.sum((root.T @ features / len(guide)) ** 2, axis=0) for root in roots])
        parts = np.split(axes, np.cumsum([root.shape[1] for root in roots])[:-1])
        projections: list[Array] = [each @ part for each, part in zip(maps, parts, strict=True)]
        sample, anchors = Embeddings(points, np.full((1, len(points)), 1 / len(points))), Embeddings(landmarks)
        offset = np.sum([inner(k, sample, anchors) @ p for k, p in zip(kernels, projections, strict=True)], axis=0)
        return cls(points, anchors, kernels, projections, offset, weights)

    def __call__(self, rows: slice) -> Array:
        """The features of some rows, of shape (n_rows, rank)."""
        at = Embeddings(self.points[rows])
        features = np.repeat(-self.offset, len(at), axis=0)
        for kernel, projection in zip(self.kernels, self.projections, strict=True):
            features += inner(kernel, at, self.landmarks) @ projection
        return features
