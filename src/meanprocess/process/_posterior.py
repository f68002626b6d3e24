"""A process after conditioning."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from meanprocess._types import Array
from meanprocess.embeddings import Embeddings, inner, squared_norms
from meanprocess.kernels import Kernel
from meanprocess.linalg import covariance_root

_ENTRIES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Posterior:
    """mean(ν) = ν m + ⟨ν, basis⟩ α, and cov(ν, ν′) = ⟨ν, ν′⟩ − ⟨ν, basis⟩ RᵀR ⟨basis, ν′⟩.

    The basis is the observed embeddings, or the landmarks of an approximate process.
    """

    kernel: Kernel
    level: float
    basis: Embeddings
    alpha: Array
    reduction: Array

    def mean(self, at: Embeddings) -> Array:
        """Of shape (len(at),), or (len(at), n_slices) where the values had slices."""
        return np.concatenate([self._mean(part, inner(self.kernel, self.basis, part)) for part in self._cut(at)])

    def variance(self, at: Embeddings) -> Array:
        """Of shape (len(at),)."""
        return self.moments(at)[1]

    def moments(self, at: Embeddings, *, dtype: DTypeLike = np.float64) -> tuple[Array, Array]:
        """The mean and the variance, from one pass over the pairs."""
        means, variances = [], []
        for part in self._cut(at):
            cross = inner(self.kernel, self.basis, part, dtype=dtype).astype(np.float64, copy=False)
            explained = self.reduction @ cross
            means.append(self._mean(part, cross))
            variances.append(squared_norms(self.kernel, part) - np.einsum("ij,ij->j", explained, explained))
        return np.concatenate(means), np.concatenate(variances).clip(min=0)

    def covariance(self, at: Embeddings, other: Embeddings | None = None) -> Array:
        """Of shape (len(at), len(other)). `other` is `at` by default."""
        left = self.reduction @ inner(self.kernel, self.basis, at)
        right = left if other is None else self.reduction @ inner(self.kernel, self.basis, other)
        return inner(self.kernel, at, other) - left.T @ right

    def draw(self, at: Embeddings, rng: np.random.Generator, count: int = 1) -> Array:
        """Joint draws for one slice, of shape (len(at), count). The cost is cubic in len(at)."""
        wobble = covariance_root(self.covariance(at)) @ rng.normal(size=(len(at), count))
        return np.asarray(self.mean(at).reshape(-1, 1) + wobble)

    def with_values(self, residuals: Array) -> Self:
        """The posterior for other values, less the prior mean, from the same factorisation."""
        return replace(self, alpha=self.reduction.T @ (self.reduction @ residuals))

    @cached_property
    def influence(self) -> Array:
        """What turns residuals into α, of shape (len(basis), n_observations)."""
        return self.reduction.T @ self.reduction

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each observation's error when it is predicted from the others, and the variance expected of it."""
        variance = 1 / np.einsum("ij,ij->j", self.reduction, self.reduction)
        return (self.alpha.T * variance).T, variance

    def _mean(self, at: Embeddings, cross: Array) -> Array:
        return np.asarray((self.alpha.T @ cross + self.level * at.apply(np.ones(len(at.points)))).T)

    def _cut(self, at: Embeddings) -> list[Embeddings]:
        step = max(1, _ENTRIES_AT_ONCE // self.basis.n_bags)
        if len(at) <= step or at.mix is not None:
            return [at]
        return [at.take(slice(start, start + step)) for start in range(0, len(at), step)]
