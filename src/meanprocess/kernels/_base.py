"""What every kernel offers, and the kernels made from other kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from meanprocess._types import Array

Blocks: TypeAlias = Callable[[slice, slice], Array]
FeatureMap: TypeAlias = Callable[[Array], Array]

FEATURE_COUNT = 1024
# Parameters are searched in logs, on standardised inputs.
VARIANCE_BOUNDS = (np.log(1e-6), np.log(1e4))
LENGTH_BOUNDS = (np.log(1e-3), np.log(1e3))


def as_points(points: ArrayLike) -> Array:
    """An array of shape (n_points, n_columns); a flat one is a single column."""
    array = np.asarray(points, dtype=np.float64)
    return array if array.ndim == 2 else array.reshape(-1, 1)


class Kernel(ABC):
    """A covariance function of points with shape (n_points, n_columns)."""

    @property
    @abstractmethod
    def theta(self) -> Array:
        """The logarithms of the parameters, of shape (n_parameters,)."""

    @property
    @abstractmethod
    def bounds(self) -> Array:
        """The range in which to search for `theta`, of shape (n_parameters, 2)."""

    @abstractmethod
    def with_theta(self, theta: Array) -> Kernel:
        """The same kernel with other parameters."""

    @abstractmethod
    def diag(self, x: Array) -> Array:
        """k(xᵢ, xᵢ), of shape (n_x,)."""

    @abstractmethod
    def gradient(self, x: Array, y: Array, pair_weights: Array) -> Array:
        """Σᵢⱼ `pair_weights`ᵢⱼ ∂k(xᵢ, yⱼ)/∂`theta`, of shape (n_parameters,)."""

    @abstractmethod
    def features(self, rng: np.random.Generator) -> FeatureMap:
        """A random map φ, zero on average, for which φ(x) φ(y)ᵀ is k(x, y) on average."""

    @abstractmethod
    def _blocks(self, x: Array, y: Array, dtype: DTypeLike) -> Blocks:
        """Do the work that is per point, and return a function that gives any block of k(x, y) as a new array."""

    def _terms(self) -> list[Kernel]:
        """Kernels that add up to this one."""
        return [self]

    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> Array:
        """k(xᵢ, yⱼ), of shape (n_x, n_y). `y` is `x` by default."""
        return self._blocks(as_points(x), as_points(x if y is None else y), np.float64)(slice(None), slice(None))

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel) -> Kernel:
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    def fixed(self) -> Kernel:
        """The same kernel, with parameters that fitting leaves alone."""
        return Fixed(self)


@dataclass(frozen=True)
class _Pair(Kernel):
    left: Kernel
    right: Kernel

    @staticmethod
    @abstractmethod
    def _merge(fresh: Array, other: Array) -> Array:
        """Combine the two kernels' values, overwriting the first."""

    @property
    def theta(self) -> Array:
        return np.concatenate([self.left.theta, self.right.theta])

    @property
    def bounds(self) -> Array:
        return np.concatenate([self.left.bounds, self.right.bounds])

    def with_theta(self, theta: Array) -> Kernel:
        split = self.left.theta.size
        return type(self)(self.left.with_theta(theta[:split]), self.right.with_theta(theta[split:]))

    def diag(self, x: Array) -> Array:
        return self._merge(self.left.diag(x), self.right.diag(x))

    def _blocks(self, x: Array, y: Array, dtype: DTypeLike) -> Blocks:
        left, right = self.left._blocks(x, y, dtype), self.right._blocks(x, y, dtype)
        return lambda rows, columns: self._merge(left(rows, columns), right(rows, columns))


class Sum(_Pair):
    @staticmethod
    def _merge(fresh: Array, other: Array) -> Array:
        fresh += other
        return fresh

    def _terms(self) -> list[Kernel]:
        return self.left._terms() + self.right._terms()

    def gradient(self, x: Array, y: Array, pair_weights: Array) -> Array:
        return np.concatenate([self.left.gradient(x, y, pair_weights), self.right.gradient(x, y, pair_weights)])

    def features(self, rng: np.random.Generator) -> FeatureMap:
        left, right = self.left.features(rng), self.right.features(rng)
        return lambda x: left(x) + right(x)


class Product(_Pair):
    @staticmethod
    def _merge(fresh: Array, other: Array) -> Array:
        fresh *= other
        return fresh

    def gradient(self, x: Array, y: Array, pair_weights: Array) -> Array:
        left = self.left.gradient(x, y, pair_weights * self.right(x, y))
        return np.concatenate([left, self.right.gradient(x, y, pair_weights * self.left(x, y))])

    def features(self, rng: np.random.Generator) -> FeatureMap:
        left, right = self.left.features(rng), self.right.features(rng)
        return lambda x: FEATURE_COUNT**0.5 * left(x) * right(x)


@dataclass(frozen=True)
class Fixed(Kernel):
    kernel: Kernel

    @property
    def theta(self) -> Array:
        return np.empty(0)

    @property
    def bounds(self) -> Array:
        return np.empty((0, 2))

    def with_theta(self, theta: Array) -> Kernel:
        return self

    def diag(self, x: Array) -> Array:
        return self.kernel.diag(x)

    def gradient(self, x: Array, y: Array, pair_weights: Array) -> Array:
        return np.empty(0)

    def features(self, rng: np.random.Generator) -> FeatureMap:
        return self.kernel.features(rng)

    def _blocks(self, x: Array, y: Array, dtype: DTypeLike) -> Blocks:
        return self.kernel._blocks(x, y, dtype)

    def _terms(self) -> list[Kernel]:
        return self.kernel._terms()
