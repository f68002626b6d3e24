"""A prior whose paths lie inside the Gaussian kernel's own function space."""

import numpy as np
from numpy.typing import ArrayLike

from meanprocess._types import Array
from meanprocess.kernels._base import LENGTH_BOUNDS, VARIANCE_BOUNDS, Factor, FeatureMap, Selection, positive
from meanprocess.kernels._loop import GAUSSIAN
from meanprocess.kernels._stationary import Gaussian


class NuclearDominant(Factor):
    """r(x, y) = variance × ∫ k(x, u) k(u, y) exp(−|u|² / 2η²) du, for k = `Gaussian(length_scale)`.

    Paths of GP(0, k) lie outside k's RKHS, so a prior on an embedding uses r (Flaxman et al. 2016).

    Parameters
    ----------
    length_scale : float or array
        The width θ of k: one for all columns, or one for each.
    reach : float
        The width η of the measure, which is centred on the origin. Fitting leaves it alone.
    variance : float
        A factor on the whole.

    Examples
    --------
    >>> NuclearDominant(1.0, reach=1.0)([0.0]).round(4)  # √(2π/3)
    array([[1.4472]])
    """

    _FORMULA = GAUSSIAN

    def __init__(self, length_scale: ArrayLike = 1.0, *, reach: float = 1.0, variance: float = 1.0) -> None:
        self.length_scale = positive("length scale", length_scale)
        self.reach = float(positive("reach", reach)[0])
        self.variance = float(positive("variance", variance)[0])
        self._selection = Selection(None, self.length_scale.size)
        self._envelope_width = self.length_scale**2 + 2 * self.reach**2
        self._precision = 2 / self.length_scale**2 + 1 / self.reach**2
        # r is a wider Gaussian kernel between two copies of an envelope that fades away from the origin.
        self._carrier = Gaussian(self.length_scale * np.sqrt(self._envelope_width) / self.reach)

    def __repr__(self) -> str:
        scales = self.length_scale.round(4).tolist()
        return f"NuclearDominant({scales}, reach={self.reach:.4g}, variance={self.variance:.4g})"

    @property
    def theta(self) -> Array:
        return np.asarray(np.log(np.append(self.variance, self.length_scale)))

    @property
    def bounds(self) -> Array:
        return np.array([VARIANCE_BOUNDS, *[LENGTH_BOUNDS] * self.length_scale.size])

    def with_theta(self, theta: Array) -> "NuclearDominant":
        return NuclearDominant(np.exp(theta[1:]), reach=self.reach, variance=float(np.exp(theta[0])))

    def _envelope(self, x: Array) -> Array:
        by_column = np.log(2 * np.pi / self._precision) / 4 - self._selection.take(x) ** 2 / (2 * self._envelope_width)
        return np.asarray(np.sqrt(self.variance) * np.exp(by_column.sum(axis=1)))

    def diag(self, x: Array) -> Array:
        return self._envelope(x) ** 2

    # r is exp(−|x − y|² / 4θ² − |x + y|² / 4(θ² + 2η²)): one Gaussian formula, whose second half reads −y.
    def _scaled(self, x: Array, sign: int = 1) -> Array:
        x = self._selection.take(x)
        return np.hstack([x / (2 * self.length_scale), sign * x / (2 * np.sqrt(self._envelope_width))])

    def _scaled_second(self, y: Array) -> Array:
        return self._scaled(y, -1)

    def _height(self, width: int) -> float:
        return float(self.variance * np.prod(np.broadcast_to(2 * np.pi / self._precision, width // 2)) ** 0.5)

    def _chain(self, by_amplitude: float, by_column: Array) -> Array:
        (apart, together), squared = np.split(by_column, 2), self.length_scale**2
        by_scale = 2 * by_amplitude / (squared * self._precision) + apart + together * squared / self._envelope_width
        return np.append(by_amplitude, self._selection.per_parameter(by_scale))

    def features(self, rng: np.random.Generator) -> FeatureMap:
        waves = self._carrier.features(rng)
        return lambda x: self._envelope(x)[:, None] * waves(x)
