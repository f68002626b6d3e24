"""Every factorisation in the package, and the one place that adds jitter."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf, dtrtri

from meanprocess._types import Array, Indices

_JITTERS = (1e-10, 1e-8, 1e-6, 1e-4)


class Factor(ABC):
    """A positive definite matrix S, factorised once and solved many times."""

    logdet: float

    @abstractmethod
    def solve(self, right: Array) -> Array:
        """S⁻¹ `right`, for `right` of shape (n,) or (n, k)."""


class DenseFactor(Factor):
    """S = LLᵀ, with the least jitter that lets the factorisation through."""

    def __init__(self, matrix: Array) -> None:
        size = float(matrix.trace()) / max(len(matrix), 1) or 1.0
        for jitter in _JITTERS:
            padded = np.array(matrix, dtype=np.float64, order="F")
            np.einsum("ii->i", padded)[:] += jitter * size
            lower, failed = dpotrf(padded, lower=True, overwrite_a=True)
            if not failed and np.isfinite(size):
                self.lower: Array = lower
                self.logdet = 2 * float(np.log(lower.diagonal()).sum())
                return
        raise np.linalg.LinAlgError("The covariance is not positive definite, even with jitter.")

    def solve(self, right: Array) -> Array:
        return np.asarray(cho_solve((self.lower, True), right, check_finite=False))

    @cached_property
    def whitener(self) -> Array:
        """L⁻¹. Multiplying by it is several times quicker than a triangular solve."""
        return np.asarray(dtrtri(self.lower, lower=True)[0])

    @cached_property
    def inverse(self) -> Array:
        """S⁻¹."""
        return self.whitener.T @ self.whitener


class LowRankFactor(Factor):
    """S = UUᵀ + diag(d) for a tall U of shape (n, rank), by the Woodbury identity."""

    def __init__(self, root: Array, diagonal: Array) -> None:
        self.diagonal = diagonal
        self.scaled = root / diagonal[:, None]
        self.core = DenseFactor(np.eye(root.shape[1]) + root.T @ self.scaled)
        self.logdet = self.core.logdet + float(np.log(diagonal).sum())

    def solve(self, right: Array) -> Array:
        return np.asarray((right.T / self.diagonal).T - self.scaled @ self.core.solve(self.scaled.T @ right))

    def inverse_diagonal(self) -> Array:
        """The diagonal of S⁻¹."""
        return np.asarray(1 / self.diagonal - np.sum((self.scaled @ self.core.whitener.T) ** 2, axis=1))


def pivoted_cholesky(
    diagonal: Array, column: Callable[[int], Array], *, rank: int, tolerance: float = 1e-8
) -> tuple[Array, Indices]:
    """Approximate a positive semi-definite matrix as UUᵀ from a few of its columns.

    Stops at `rank` columns, or once no diagonal entry is left above `tolerance` times the largest.

    Returns
    -------
    root : ndarray of shape (n, n_pivots)
    pivots : ndarray of shape (n_pivots,)
    """
    left = np.array(diagonal, dtype=np.float64)
    floor = tolerance * left.max()
    rows = np.empty((min(rank, left.size), left.size))
    pivots: list[int] = []
    while len(pivots) < len(rows) and left.max() > floor:
        pivot, done = int(left.argmax()), len(pivots)
        rows[done] = (column(pivot) - rows[:done, pivot] @ rows[:done]) / np.sqrt(left[pivot])
        left -= rows[done] ** 2
        pivots.append(pivot)
    return rows[: len(pivots)].T, np.array(pivots, dtype=np.intp)


def eigen(matrix: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    spectrum, directions = np.linalg.eigh(matrix)
    return spectrum, directions


def covariance_root(covariance: Array) -> Array:
    """The symmetric R with RRᵀ = `covariance`, which may be singular.

    Eigenvectors have arbitrary signs, which would change any draws made with them. This root has none.
    """
    spectrum, directions = eigen(covariance)
    return np.asarray(directions * np.sqrt(spectrum.clip(min=0)) @ directions.T)
