"""Kernels of distance alone. Each names its formula in the block loop, and supplies its spectrum."""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv

from meanprocess._types import Array
from meanprocess.kernels._base import (
    FEATURE_COUNT,
    LENGTH_BOUNDS,
    VARIANCE_BOUNDS,
    Columns,
    Factor,
    FeatureMap,
    Selection,
    positive,
)
from meanprocess.kernels._loop import GAUSSIAN, MATERN12, MATERN32, MATERN52


class Stationary(Factor):
    """variance × profile(r), where r is the distance in length scales.

    Parameters
    ----------
    length_scale : float or array
        One for all columns, or one for each entry of `columns`.
    variance : float
        k(x, x).
    columns : list, optional
        The columns to read, by position. All, by default. Columns in an inner list share a length scale.
    """

    # Profiles are written in q = _STRETCH × r², which folds their constant into the work done per point.
    _STRETCH: ClassVar[float]

    def __init__(self, length_scale: ArrayLike = 1.0, *, variance: float = 1.0, columns: Columns = None) -> None:
        self.length_scale = positive("length scale", length_scale)
        self.variance = float(positive("variance", variance)[0])
        self._selection = Selection(columns, self.length_scale.size)

    def __repr__(self) -> str:
        scales, columns = self.length_scale.round(4).tolist(), self._selection.columns
        return f"{type(self).__name__}({scales}, variance={self.variance:.4g}, columns={columns})"

    @abstractmethod
    def _frequency_scale(self, quantile: Array) -> Array:
        """The spectrum is a mixture of Gaussians: the width of the one at this upper quantile, per unit of √q."""

    @property
    def theta(self) -> Array:
        return np.asarray(np.log(np.append(self.variance, self.length_scale)))

    @property
    def bounds(self) -> Array:
        return np.array([VARIANCE_BOUNDS, *[LENGTH_BOUNDS] * self.length_scale.size])

    def with_theta(self, theta: Array) -> Self:
        changed = object.__new__(type(self))
        changed.variance, changed.length_scale = float(np.exp(theta[0])), np.exp(theta[1:])
        changed._selection = self._selection
        return changed

    def diag(self, x: Array) -> Array:
        return np.full(len(x), self.variance)

    def _scaled(self, x: Array) -> Array:
        return np.asarray(
            self._selection.take(x) * (self._STRETCH**0.5 / self._selection.per_column(self.length_scale))
        )

    def _height(self, width: int) -> float:
        return self.variance

    def _chain(self, by_amplitude: float, by_column: Array) -> Array:
        return np.append(by_amplitude, self._selection.per_parameter(by_column))

    def features(self, rng: np.random.Generator) -> FeatureMap:
        # High frequencies are rare, yet they are all that conditioning leaves. Oversample them, and weigh them down.
        strata = (rng.permutation(FEATURE_COUNT) + 1 - rng.random(FEATURE_COUNT)) / FEATURE_COUNT
        widths = self._frequency_scale(strata**4)
        amplitudes = np.sqrt(2 * self.variance * 4 * strata**3 / FEATURE_COUNT)
        phases, seed = rng.uniform(0, 2 * np.pi, FEATURE_COUNT), rng.integers(2**63)

        def waves(x: Array) -> Array:
            scaled = self._scaled(x)
            frequencies = np.random.default_rng(seed).normal(size=(scaled.shape[1], FEATURE_COUNT)) * widths
            # A cosine costs a tenth as much in single precision.
            return np.asarray(amplitudes * np.cos((scaled @ frequencies + phases).astype(np.float32)))

        return waves


class Gaussian(Stationary):
    """exp(−r²/2): infinitely smooth.

    Examples
    --------
    >>> Gaussian(2.0)([0.0], [0.0, 2.0]).round(4)
    array([[1.    , 0.6065]])
    """

    _FORMULA, _STRETCH = GAUSSIAN, 0.5

    def _frequency_scale(self, quantile: Array) -> Array:
        return np.full_like(quantile, 2**0.5)


class _Matern(Stationary):
    def _frequency_scale(self, quantile: Array) -> Array:
        return np.asarray((2 * gammaincinv(self._STRETCH / 2, quantile)) ** -0.5)


class Matern12(_Matern):
    """exp(−r): continuous but rough."""

    _FORMULA, _STRETCH = MATERN12, 1.0


class Matern32(_Matern):
    """(1 + √3 r) exp(−√3 r): once differentiable."""

    _FORMULA, _STRETCH = MATERN32, 3.0


class Matern52(_Matern):
    """(1 + √5 r + 5r²/3) exp(−√5 r): twice differentiable."""

    _FORMULA, _STRETCH = MATERN52, 5.0
