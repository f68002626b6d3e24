"""The error of observations."""

from dataclasses import dataclass

import numpy as np

from meanprocess._types import Array


@dataclass(frozen=True, eq=False)
class Noise:
    """A covariance `known` + Σ scaleₖ `parts`ₖ. The process holds the scales, and learns them.

    `known` and each part is a variance for all observations, one for each, or a whole covariance matrix.
    """

    known: Array | float = 0.0
    parts: tuple[Array | float, ...] = ()

    def covariance(self, scales: tuple[float, ...], size: int) -> Array:
        """Of shape (size,) while every term is diagonal, and otherwise (size, size)."""
        terms = [self.known, *(scale * part for scale, part in zip(scales, self.parts, strict=True))]
        diagonal = sum((term for term in terms if np.ndim(term) < 2), np.zeros(size))
        dense = [term for term in terms if np.ndim(term) == 2]
        return np.asarray(sum(dense, np.diag(diagonal)) if dense else diagonal)

    def gradient(self, scales: tuple[float, ...], slope: Array) -> Array:
        """The gradient in the log scales, given that in the covariance: a matrix, or its diagonal."""
        diagonal = slope if slope.ndim == 1 else np.diag(slope)
        return np.multiply(scales, [np.sum(part * (slope if np.ndim(part) == 2 else diagonal)) for part in self.parts])
