"""What every kernel offers, the kernels made from other kernels, and how any of them reaches the block loop."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from meanprocess._types import Array
from meanprocess.errors import InputError
from meanprocess.kernels._loop import DOT, Bags, Program, add_products, slopes

Columns: TypeAlias = Sequence[int | Sequence[int]] | None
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
    def features(self, rng: np.random.Generator) -> FeatureMap:
        """A random map φ, zero on average, for which φ(x) φ(y)ᵀ is k(x, y) on average."""

    @abstractmethod
    def _expanded(self) -> tuple[list[tuple[Factor, bool]], list[list[int]]]:
        """The factors in the order of `theta`, each with whether it is learned; and the products that add up."""

    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> Array:
        """k(xᵢ, yⱼ), of shape (n_x, n_y). `y` is `x` by default."""
        expansion = Expansion(self)
        a, b = expansion.bare(as_points(x), as_points(x if y is None else y))
        values = np.zeros((len(a.points), len(b.points)))
        add_products(expansion.program, a, b, range(len(b.points)), False, values)
        return values

    def gradient(self, x: Array, y: Array, pair_weights: Array) -> Array:
        """Σᵢⱼ `pair_weights`ᵢⱼ ∂k(xᵢ, yⱼ)/∂`theta`, of shape (n_parameters,)."""
        expansion = Expansion(self)
        a, b = expansion.bare(x, y)
        weights = np.array(np.broadcast_to(pair_weights, (len(x), len(y))), np.float64, order="C")
        return expansion.gradient(slopes(expansion.program, a, b, range(len(y)), False, weights))

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel) -> Kernel:
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    def _times(self, factor: float) -> Kernel:
        """The same kernel, with its variance multiplied."""
        theta = self.theta.copy()
        theta[0] += np.log(factor)
        return self.with_theta(theta)

    def summands(self) -> list[Kernel]:
        """The kernels that add up to this one, in the order of `theta`."""
        return [self]

    def fixed(self) -> Kernel:
        """The same kernel, with parameters that fitting leaves alone."""
        return Fixed(self)


class Factor(Kernel):
    """A kernel that is one formula of some scaled columns."""

    _FORMULA: ClassVar[int]

    def _height(self, width: int) -> float:
        """What the formula is multiplied by, when it reads this many columns."""
        return 1.0

    @abstractmethod
    def _scaled(self, x: Array) -> Array:
        """The columns that the formula reads."""

    def _scaled_second(self, y: Array) -> Array:
        return self._scaled(y)

    @abstractmethod
    def _chain(self, by_amplitude: float, by_column: Array) -> Array:
        """The gradient in `theta`, from those in the log amplitude and in each column's log scale."""

    def _expanded(self) -> tuple[list[tuple[Factor, bool]], list[list[int]]]:
        return [(self, True)], [[0]]


class Expansion:
    """A kernel as the block loop takes it.

    With `apart`, linear terms are left out of the program: they see only each bag's mean, and need no pairs of points.
    """

    def __init__(self, kernel: Kernel, *, apart: bool = False) -> None:
        self._all, terms = kernel._expanded()
        alone = [term for term in terms if apart and len(term) == 1 and self._all[term[0]][0]._FORMULA == DOT]
        self._linear, self._terms = [term[0] for term in alone], [term for term in terms if term not in alone]
        self._looped = sorted({factor for term in self._terms for factor in term})

    @property
    def loops(self) -> bool:
        return bool(self._terms)

    def columns(self, x: Array, y: Array, dtype: DTypeLike = np.float64) -> tuple[Array, Array]:
        """Both sides' scaled columns, which also settles the `program`."""
        factors = [self._all[index][0] for index in self._looped]
        left, right = [each._scaled(x) for each in factors], [each._scaled_second(y) for each in factors]
        if x.shape[1] != y.shape[1] and [each.shape[1] for each in left] != [each.shape[1] for each in right]:
            raise InputError(f"The two sets of points have {x.shape[1]} and {y.shape[1]} columns. Give them the same.")
        ends = np.cumsum([0, *(each.shape[1] for each in left)])
        self.program = Program(
            np.array([each._FORMULA for each in factors]),
            np.array([each._height(side.shape[1]) for each, side in zip(factors, left, strict=True)], dtype),
            ends,
            np.array([self._looped.index(factor) for term in self._terms for factor in term]),
            np.cumsum([0, *map(len, self._terms)]),
        )
        sides = np.empty((len(x), ends[-1]), dtype), np.empty((len(y), ends[-1]), dtype)
        for factor, start, stop, one, other in zip(factors, ends, ends[1:], left, right, strict=False):
            # Single precision resolves distances best near the origin.
            centre = other[len(y) // 2] if len(y) and factor._FORMULA != DOT else 0.0
            np.subtract(one, centre, out=sides[0][:, start:stop], casting="same_kind")
            np.subtract(other, centre, out=sides[1][:, start:stop], casting="same_kind")
        return sides

    def bare(self, x: Array, y: Array) -> list[Bags]:
        return [Bags(side, np.ones(len(side)), np.arange(len(side) + 1)) for side in self.columns(x, y)]

    def features(self, x: Array) -> list[Array]:
        """The features of each linear term that was left out."""
        return [self._all[index][0]._scaled(x) for index in self._linear]

    def gradient(self, sums: Array | None, by_feature: Sequence[Array] = ()) -> Array:
        """The gradient in `theta`, from what the loop summed and from the linear terms' slope in each feature."""
        parts = [np.zeros(factor.theta.size) for factor, _ in self._all]
        if sums is not None:
            by_column = np.split(sums[len(self._looped) :], self.program.columns[1:-1])
            for index, total, columns in zip(self._looped, sums, by_column, strict=False):
                parts[index] += self._all[index][0]._chain(total, columns)
        for index, columns in zip(self._linear, by_feature, strict=True):
            parts[index] += self._all[index][0]._chain(0.0, columns)
        return np.concatenate([np.empty(0), *(part for part, each in zip(parts, self._all, strict=True) if each[1])])


@dataclass(frozen=True)
class _Pair(Kernel):
    left: Kernel
    right: Kernel

    @property
    def theta(self) -> Array:
        return np.concatenate([self.left.theta, self.right.theta])

    @property
    def bounds(self) -> Array:
        return np.concatenate([self.left.bounds, self.right.bounds])

    def with_theta(self, theta: Array) -> Kernel:
        split = self.left.theta.size
        return type(self)(self.left.with_theta(theta[:split]), self.right.with_theta(theta[split:]))

    @staticmethod
    @abstractmethod
    def _joined(left: list[list[int]], right: list[list[int]]) -> list[list[int]]: ...

    def _expanded(self) -> tuple[list[tuple[Factor, bool]], list[list[int]]]:
        (first, left), (second, right) = self.left._expanded(), self.right._expanded()
        return first + second, self._joined(left, [[len(first) + factor for factor in term] for term in right])


class Sum(_Pair):
    @staticmethod
    def _joined(left: list[list[int]], right: list[list[int]]) -> list[list[int]]:
        return left + right

    def summands(self) -> list[Kernel]:
        return self.left.summands() + self.right.summands()

    def diag(self, x: Array) -> Array:
        return self.left.diag(x) + self.right.diag(x)

    def _times(self, factor: float) -> Kernel:
        return Sum(self.left._times(factor), self.right._times(factor))

    def features(self, rng: np.random.Generator) -> FeatureMap:
        left, right = self.left.features(rng), self.right.features(rng)
        return lambda x: left(x) + right(x)


class Product(_Pair):
    @staticmethod
    def _joined(left: list[list[int]], right: list[list[int]]) -> list[list[int]]:
        return [one + other for one in left for other in right]

    def diag(self, x: Array) -> Array:
        return self.left.diag(x) * self.right.diag(x)

    def _times(self, factor: float) -> Kernel:
        return Product(self.left._times(factor), self.right)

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

    def _times(self, factor: float) -> Kernel:
        return Fixed(self.kernel._times(factor))

    def features(self, rng: np.random.Generator) -> FeatureMap:
        return self.kernel.features(rng)

    def _expanded(self) -> tuple[list[tuple[Factor, bool]], list[list[int]]]:
        factors, terms = self.kernel._expanded()
        return [(factor, False) for factor, _ in factors], terms


def weighted_sum(kernels: Sequence[Kernel], weights: Iterable[float]) -> Kernel:
    """Σ weightᵢ kernelᵢ, for positive weights."""
    first, *rest = (kernel._times(weight) for kernel, weight in zip(kernels, weights, strict=True))
    return sum(rest, first)


def positive(name: str, values: ArrayLike) -> Array:
    array = np.array(values, dtype=np.float64, ndmin=1)
    if array.ndim != 1 or not np.all(np.isfinite(array) & (array > 0)):
        raise InputError(f"A kernel's {name} must be positive and finite, but it is {values!r}.")
    return array


class Selection:
    """One parameter for all the chosen columns, or one for each entry of `columns`."""

    def __init__(self, columns: Columns, n_parameters: int) -> None:
        self.columns = None if columns is None else list(columns)
        self._shared = n_parameters == 1
        groups = [np.atleast_1d(group) for group in (range(n_parameters) if columns is None else columns)]
        if not self._shared and len(groups) != n_parameters:
            raise InputError(f"A kernel has {n_parameters} scales for {len(groups)} columns. Give one, or one each.")
        self._index = np.array([column for group in groups for column in group], dtype=np.intp)
        self._owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        self._width = int(self._index.max(initial=-1)) + 1

    def take(self, x: Array) -> Array:
        if self.columns is None and (self._shared or x.shape[1] == self._index.size):
            return x
        if self.columns is None or self._width > x.shape[1]:
            raise InputError(
                f"A kernel reads {self._width} columns, but the data have {x.shape[1]}. "
                "Give it one scale, or one for each column."
            )
        return x[:, self._index]

    def per_column(self, parameters: Array) -> Array:
        return parameters if self._shared else parameters[self._owner]

    def per_parameter(self, by_column: Array) -> Array:
        return np.atleast_1d(by_column.sum() if self._shared else np.bincount(self._owner, by_column))
