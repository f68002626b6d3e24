"""Links keep a quantity inside its bounds: the process models f, and the quantity is g(f)."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, logit

from meanprocess._types import Array

# So far out that a link gives its bound exactly.
ON_THE_BOUND = 800.0
# Values nearer a bound than this share of their scale are fitted as if they were this near, or they would be outliers.
_MARGIN = 0.02
_NODES, _WEIGHTS = hermegauss(7)
_WEIGHTS /= _WEIGHTS.sum()


@dataclass(frozen=True)
class Link:
    """The identity, for a quantity with no bounds. Every link is increasing.

    `scale` is how near the values typically lie to the nearer bound.
    """

    low: float = -np.inf
    high: float = np.inf
    scale: float = 1.0

    def __call__(self, latent: Array) -> Array:
        return latent

    def slope(self, latent: Array) -> Array:
        return np.ones_like(latent)

    def inverse(self, values: Array) -> Array:
        return values

    def inside(self, values: Array) -> Array:
        """The values, moved a little off the bounds."""
        return values.clip(self.low + _MARGIN * self.scale, self.high - _MARGIN * self.scale)

    def mean(self, latent: Array, std: Array | None) -> Array:
        """E g(f) for a normal f. No `std` is a certain f."""
        return latent

    def std(self, latent: Array, std: Array) -> Array:
        """The standard deviation of g(f) for a normal f."""
        return std


class _Curved(Link):
    def mean(self, latent: Array, std: Array | None) -> Array:
        if std is None:
            return self(latent)
        centre = self(latent)
        lift = sum(weight * (self(latent + node * std) - centre) for node, weight in zip(_NODES, _WEIGHTS, strict=True))
        return np.asarray(np.clip(centre + lift, self.low, self.high))

    def std(self, latent: Array, std: Array) -> Array:
        mean = self.mean(latent, std)
        squares = (w * (self(latent + node * std) - mean) ** 2 for node, w in zip(_NODES, _WEIGHTS, strict=True))
        return np.asarray(np.sqrt(sum(squares)))


class Softplus(_Curved):
    """Exponential within `scale` of its one bound, and linear beyond, so that extrapolation cannot explode."""

    @property
    def _side(self) -> tuple[float, int]:
        return (self.low, 1) if np.isfinite(self.low) else (self.high, -1)

    def __call__(self, latent: Array) -> Array:
        bound, sign = self._side
        gap = np.maximum(sign * latent, 0) + np.log1p(np.exp(-np.abs(latent)))
        return np.asarray(bound + sign * self.scale * gap)

    def slope(self, latent: Array) -> Array:
        return np.asarray(self.scale * expit(self._side[1] * latent))

    def inverse(self, values: Array) -> Array:
        bound, sign = self._side
        gap = np.maximum(sign * (values - bound) / self.scale, 1e-300)
        return np.asarray(sign * (gap + np.log(-np.expm1(-gap))))


class Logistic(_Curved):
    """Between two bounds."""

    def __call__(self, latent: Array) -> Array:
        return np.asarray(self.low * expit(-latent) + self.high * expit(latent)).clip(self.low, self.high)

    def slope(self, latent: Array) -> Array:
        return np.asarray((self.high - self.low) * expit(latent) * expit(-latent))

    def inverse(self, values: Array) -> Array:
        return np.asarray(logit(((values - self.low) / (self.high - self.low)).clip(1e-300, 1 - 1e-16)))


def link_for(low: float, high: float, values: Array) -> Link:
    """The link that suits these bounds, either of which may be infinite, and the finite values seen within them.

    >>> link_for(0.0, 1.0, np.array([0.2, 0.9]))(np.array([-ON_THE_BOUND, 0.0, ON_THE_BOUND]))
    array([0. , 0.5, 1. ])
    """
    if np.isinf(low) and np.isinf(high):
        return Link()
    scale = float(np.minimum(values - low, high - values).mean())
    if np.isfinite(low) and np.isfinite(high):
        return Logistic(low, high, scale or (high - low) / 2)
    return Softplus(low, high, scale or 1.0)
