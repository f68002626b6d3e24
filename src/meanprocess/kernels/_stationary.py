"""Kernels of distance alone. Each supplies its value and its slope; distances are handled once, here."""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.special import gammaincinv

from meanprocess._types import Array
from meanprocess.kernels._base import FEATURE_COUNT, LENGTH_BOUNDS, VARIANCE_BOUNDS, Blocks, FeatureMap, Kernel
from meanprocess.kernels._selection import Columns, Selection, positive


class Stationary(Kernel):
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
    def _value(self, q: Array) -> Array:
        """The kernel. May overwrite `q`."""

    @abstractmethod
    def _value_and_slope(self, q: Array) -> tuple[Array, Array]:
        """The kernel and −2 ∂k/∂q, as two arrays. May overwrite `q`."""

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

    def _operands(self, x: Array, y: Array, dtype: DTypeLike) -> tuple[Array, Array]:
        """Rows [x, |x|², 1] and [−2y, 1, |y|²], so that one matrix product gives every q."""
        x, y = self._scaled(x), self._scaled(y)
        centre = y[len(y) // 2 : len(y) // 2 + 1] if len(y) else 0.0
        x, y = x - centre, y - centre
        # Rounding must not leave a point at a distance from itself, which a square root would magnify.
        shave = 1 - 4 * float(np.spacing(np.ones(1, dtype))[0])
        left, right = np.ones((len(x), x.shape[1] + 2), dtype), np.ones((len(y), y.shape[1] + 2), dtype)
        left[:, :-2], left[:, -2] = x, shave * np.einsum("ij,ij->i", x, x)
        right[:, :-2], right[:, -1] = -2 * y, shave * np.einsum("ij,ij->i", y, y)
        return left, right

    def _blocks(self, x: Array, y: Array, dtype: DTypeLike) -> Blocks:
        left, right = self._operands(x, y, dtype)
        return lambda rows, columns: self._value(_squared_distances(left[rows], right[columns]))

    def gradient(self, x: Array, y: Array, pair_weights: Array) -> Array:
        left, right = self._operands(x, y, np.float64)
        value, slope = self._value_and_slope(_squared_distances(left, right))
        slope *= pair_weights
        x, y = left[:, :-2], right[:, :-2] / -2
        # Σᵢⱼ slopeᵢⱼ (xᵢ − yⱼ)² for every column, expanded so that it costs one matrix product.
        sums, width = slope @ np.column_stack([y, y**2, np.ones(len(y))]), x.shape[1]
        by_column = np.sum(x * (x * sums[:, -1:] - 2 * sums[:, :width]) + sums[:, width:-1], axis=0)
        return np.concatenate([[np.vdot(value, pair_weights)], self._selection.per_parameter(by_column)])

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


def _squared_distances(left: Array, right: Array) -> Array:
    q: Array = left @ right.T
    # A row of zeros takes half the time that the number does.
    return np.maximum(q, np.zeros(q.shape[1], q.dtype), out=q)


class Gaussian(Stationary):
    """exp(−r²/2): infinitely smooth.

    Examples
    --------
    >>> Gaussian(2.0)([0.0], [0.0, 2.0]).round(4)
    array([[1.    , 0.6065]])
    """

    _STRETCH = 0.5

    def _value(self, q: Array) -> Array:
        return _decay(q, self.variance, out=q)

    def _value_and_slope(self, q: Array) -> tuple[Array, Array]:
        value = self._value(q)
        return value, 2 * value

    def _frequency_scale(self, quantile: Array) -> Array:
        return np.full_like(quantile, 2**0.5)


def _decay(distance: Array, variance: float, out: Array | None = None) -> Array:
    """variance × exp(−distance)."""
    exponent: Array = np.subtract(float(np.log(variance)), distance, out=out)
    return np.exp(exponent, out=exponent)


class _Matern(Stationary):
    def _frequency_scale(self, quantile: Array) -> Array:
        return np.asarray((2 * gammaincinv(self._STRETCH / 2, quantile)) ** -0.5)


class Matern12(_Matern):
    """exp(−r): continuous but rough."""

    _STRETCH = 1.0

    def _value(self, q: Array) -> Array:
        return _decay(np.sqrt(q, out=q), self.variance, out=q)

    def _value_and_slope(self, q: Array) -> tuple[Array, Array]:
        distance = np.sqrt(q, out=q)
        value = _decay(distance, self.variance)
        # There is no slope at zero, where the distance that it multiplies is zero too.
        distance[distance < 1e-7] = np.inf
        return value, np.divide(value, distance, out=distance)


class Matern32(_Matern):
    """(1 + √3 r) exp(−√3 r): once differentiable."""

    _STRETCH = 3.0

    def _value(self, q: Array) -> Array:
        return self._value_and_slope(q)[0]

    def _value_and_slope(self, q: Array) -> tuple[Array, Array]:
        value = np.sqrt(q, out=q)
        decay = _decay(value, self.variance)
        value += 1
        value *= decay
        return value, decay


class Matern52(_Matern):
    """(1 + √5 r + 5r²/3) exp(−√5 r): twice differentiable."""

    _STRETCH = 5.0

    def _value(self, q: Array) -> Array:
        distance = np.sqrt(q)
        q *= 1 / 3
        q += distance
        q += 1
        q *= _decay(distance, self.variance, out=distance)
        return q

    def _value_and_slope(self, q: Array) -> tuple[Array, Array]:
        distance = np.sqrt(q)
        decay = _decay(distance, self.variance / 3)
        slope = (1 + distance) * decay
        return 3 * slope + q * decay, slope
