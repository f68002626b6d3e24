"""Kernels with finitely many features: a level, and a slope for each column."""

from functools import cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from meanprocess._types import Array
from meanprocess.kernels._base import FEATURE_COUNT, VARIANCE_BOUNDS, Columns, Factor, FeatureMap, Selection, positive
from meanprocess.kernels._loop import DOT


class Linear(Factor):
    """k(x, y) = Σ varianceⱼ xⱼ yⱼ.

    Parameters
    ----------
    variance : float or array
        The prior variance of a slope: one for all columns, or one for each entry of `columns`.
    columns : list, optional
        The columns to read, by position. All, by default. Columns in an inner list share a variance.

    Examples
    --------
    >>> Linear(4.0)([[1.0, 2.0]], [[3.0, 1.0]])
    array([[20.]])
    """

    _FORMULA = DOT

    def __init__(self, variance: ArrayLike = 1.0, *, columns: Columns = None) -> None:
        self.variance = positive("variance", variance)
        self._selection = Selection(columns, self.variance.size)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.variance.round(4).tolist()}, columns={self._selection.columns})"

    @property
    def theta(self) -> Array:
        return np.log(self.variance)

    @property
    def bounds(self) -> Array:
        return np.tile(VARIANCE_BOUNDS, (self.variance.size, 1))

    def with_theta(self, theta: Array) -> Self:
        changed = object.__new__(type(self))
        changed.variance, changed._selection = np.exp(theta), self._selection
        return changed

    def _times(self, factor: float) -> Self:
        return self.with_theta(self.theta + np.log(factor))

    def _scaled(self, x: Array) -> Array:
        return np.asarray(self._selection.take(x) * np.sqrt(self._selection.per_column(self.variance)))

    def diag(self, x: Array) -> Array:
        return np.asarray(np.sum(self._scaled(x) ** 2, axis=1))

    def _chain(self, by_amplitude: float, by_column: Array) -> Array:
        return self._selection.per_parameter(by_column)

    def features(self, rng: np.random.Generator) -> FeatureMap:
        seed = rng.integers(2**63)

        @cache
        def directions(n_columns: int) -> Array:
            return np.random.default_rng(seed).normal(0, FEATURE_COUNT**-0.5, (n_columns, FEATURE_COUNT))

        def project(x: Array) -> Array:
            scaled = self._scaled(x)
            return scaled @ directions(scaled.shape[1])

        return project


class Constant(Linear):
    """k(x, y) = variance: an unknown level."""

    def __init__(self, variance: float = 1.0) -> None:
        super().__init__(variance)

    def __repr__(self) -> str:
        return f"Constant({self.variance[0]:.4g})"

    def _scaled(self, x: Array) -> Array:
        return np.full((len(x), 1), np.sqrt(self.variance[0]))


class Projected(Linear):
    """k(x, y) = variance ⟨(x − centre) D, (y − centre) D⟩: slopes only along the `directions` D, which are columns.

    >>> Projected(np.array([[1.0], [-1.0]]), np.zeros(2), columns=[0, 1])([[3.0, 1.0]], [[5.0, 0.0]])
    array([[10.]])
    """

    def __init__(self, directions: Array, centre: Array, variance: float = 1.0, *, columns: Columns = None) -> None:
        super().__init__(variance, columns=columns)
        self._directions, self._centre = directions, centre

    def with_theta(self, theta: Array) -> Self:
        return type(self)(self._directions, self._centre, float(np.exp(theta[0])), columns=self._selection.columns)

    def _scaled(self, x: Array) -> Array:
        return np.asarray((self._selection.take(x) - self._centre) @ self._directions * np.sqrt(self.variance[0]))
