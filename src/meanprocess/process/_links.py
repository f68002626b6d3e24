"""Links keep a quantity inside its bounds: the process models f, and the quantity is g(f)."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, logit, ndtr

from meanprocess._types import Array

# Values nearer a bound than this share of their scale are fitted as if they were this near, or they would be outliers.
_MARGIN = 0.02
_NODES, _WEIGHTS = hermegauss(7)
_WEIGHTS /= _WEIGHTS.sum()
# No normal value lies this many standard deviations out.
_FAR = 9.0


@dataclass(frozen=True)
class Link:
    """The identity, for a quantity with no bounds. Every link is increasing.

    `scale` is how near the values typically lie to the nearer bound. Where a method takes a `std`, f is normal;
    with None it is certain.
    """

    low: float = -np.inf
    high: float = np.inf
    scale: float = 1.0

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.low) or np.isfinite(self.high))

    @property
    def censored(self) -> bool:
        """Whether values can sit on a bound, which then only says that f lies beyond it."""
        return False

    @property
    def step(self) -> float:
        """A change in f that is large near a bound."""
        return 1.0

    def __call__(self, latent: Array) -> Array:
        return latent

    def inverse(self, values: Array) -> Array:
        return values

    def inside(self, values: Array) -> Array:
        """The values, moved a little off the bounds."""
        return values.clip(self.low + _MARGIN * self.scale, self.high - _MARGIN * self.scale)

    def slope(self, latent: Array, std: Array | None = None) -> Array:
        """E g′(f)."""
        return np.ones_like(latent)

    def mean(self, latent: Array, std: Array | None) -> Array:
        """E g(f)."""
        return latent

    def std(self, latent: Array, std: Array) -> Array:
        """The standard deviation of g(f)."""
        return std


class Censored(Link):
    """f itself, cut off at the bounds, so that values can sit on one, as rain does on zero.

    >>> Censored(0.0).mean(np.array([0.0, 5.0]), np.array([1.0, 0.0])).round(3)
    array([0.399, 5.   ])
    """

    @property
    def censored(self) -> bool:
        return True

    @property
    def step(self) -> float:
        return self.scale

    def __call__(self, latent: Array) -> Array:
        return latent.clip(self.low, self.high)

    def inside(self, values: Array) -> Array:
        return values

    def _reach(self, latent: Array, std: Array, bound: float) -> Array:
        """How many standard deviations above f a bound lies."""
        if np.isinf(bound):
            return np.asarray(np.sign(bound) * _FAR)
        gap = bound - latent
        return np.asarray((gap / np.maximum(std, np.abs(gap) / _FAR + 1e-300)).clip(-_FAR, _FAR))

    def slope(self, latent: Array, std: Array | None = None) -> Array:
        if std is None:
            return np.asarray((latent > self.low) & (latent < self.high), np.float64)
        return np.asarray(ndtr(-self._reach(latent, std, self.low)) - ndtr(-self._reach(latent, std, self.high)))

    def mean(self, latent: Array, std: Array | None) -> Array:
        mean = self(latent)
        for bound, sign in ((self.low, 1), (self.high, -1)):
            if std is not None and np.isfinite(bound):
                gap = np.abs(self._reach(latent, std, bound))
                mean = mean + sign * std * np.where(gap < _FAR - 1e-9, _density(gap) - gap * ndtr(-gap), 0)
        return self(mean)

    def std(self, latent: Array, std: Array) -> Array:
        a, b = self._reach(latent, std, self.low), self._reach(latent, std, self.high)
        below, above = ndtr(a), ndtr(-b)
        first = a * below + b * above + _density(a) - _density(b)
        second = a**2 * below + b**2 * above + 1 - below - above + a * _density(a) - b * _density(b)
        return np.asarray(std * np.sqrt((second - first**2 - 1e-13).clip(min=0)))


def _density(z: Array) -> Array:
    return np.asarray(np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))


@dataclass(frozen=True)
class Power(Censored):
    """`low` + scale · (f / (power · scale))^power where f is positive, and otherwise `low`: Box and Cox's warp.

    The eighth power is all but a logarithm, yet it cannot explode, and it allows zeros. The slope is one at `scale`.

    >>> Power(0.0, power=2).mean(np.array([0.0, 6.0]), np.array([2.0, 2.0])).round(2)
    array([ 0.5, 10. ])
    """

    power: int = 2

    def __call__(self, latent: Array) -> Array:
        return np.asarray(self.low + self.scale * (latent.clip(min=0) / (self.power * self.scale)) ** self.power)

    def inverse(self, values: Array) -> Array:
        return np.asarray(self.power * self.scale * ((values - self.low).clip(min=0) / self.scale) ** (1 / self.power))

    def _moment(self, latent: Array, std: Array | None, order: int) -> Array:
        """Mₖ = E max(u, 0)ᵏ, for u = f / (power · scale). By parts, Mₖ = m Mₖ₋₁ + (k − 1) s² Mₖ₋₂."""
        mean = latent / (self.power * self.scale)
        if std is None:
            return np.asarray(mean.clip(min=0) ** order)
        spread = std / (self.power * self.scale)
        reach = -self._reach(mean, spread, 0.0)
        before = np.where(reach > 1e-9 - _FAR, ndtr(reach), 0)
        moment = mean * before + spread * np.where(np.abs(reach) < _FAR - 1e-9, _density(reach), 0)
        variance = spread**2
        for k in range(2, order + 1):
            before, moment = moment, mean * moment + (k - 1) * variance * before
        return np.asarray(moment.clip(min=0))

    def slope(self, latent: Array, std: Array | None = None) -> Array:
        return self._moment(latent, std, self.power - 1)

    def mean(self, latent: Array, std: Array | None) -> Array:
        return self.low + self.scale * self._moment(latent, std, self.power)

    def std(self, latent: Array, std: Array) -> Array:
        first, second = (self._moment(latent, std, order) for order in (self.power, 2 * self.power))
        return np.asarray(self.scale * np.sqrt((second - (1 + 1e-13) * first**2).clip(min=0)))


class Exponential(Link):
    """A rate of events."""

    def __call__(self, latent: Array) -> Array:
        return np.exp(latent)

    def inverse(self, values: Array) -> Array:
        return np.asarray(np.log(values.clip(min=1e-300)))

    def slope(self, latent: Array, std: Array | None = None) -> Array:
        return self.mean(latent, std)

    def mean(self, latent: Array, std: Array | None) -> Array:
        return np.exp(latent if std is None else latent + std**2 / 2)

    def std(self, latent: Array, std: Array) -> Array:
        return np.asarray(self.mean(latent, std) * np.sqrt(np.expm1(std**2)))


class _Smooth(Link):
    """Its moments come by quadrature."""

    def _slope(self, latent: Array) -> Array:
        raise NotImplementedError

    def slope(self, latent: Array, std: Array | None = None) -> Array:
        if std is None:
            return self._slope(latent)
        return np.asarray(sum(w * self._slope(latent + node * std) for node, w in zip(_NODES, _WEIGHTS, strict=True)))

    def mean(self, latent: Array, std: Array | None) -> Array:
        centre = self(latent)
        if std is None:
            return centre
        lift = sum(weight * (self(latent + node * std) - centre) for node, weight in zip(_NODES, _WEIGHTS, strict=True))
        return np.asarray(np.clip(centre + lift, self.low, self.high))

    def std(self, latent: Array, std: Array) -> Array:
        mean = self.mean(latent, std)
        squares = (w * (self(latent + node * std) - mean) ** 2 for node, w in zip(_NODES, _WEIGHTS, strict=True))
        return np.asarray(np.sqrt(sum(squares)))


class Softplus(_Smooth):
    """Exponential within `scale` of its one bound, and linear beyond, so that extrapolation cannot explode."""

    @property
    def _side(self) -> tuple[float, int]:
        return (self.low, 1) if np.isfinite(self.low) else (self.high, -1)

    def __call__(self, latent: Array) -> Array:
        bound, sign = self._side
        gap = np.maximum(sign * latent, 0) + np.log1p(np.exp(-np.abs(latent)))
        return np.asarray(bound + sign * self.scale * gap)

    def _slope(self, latent: Array) -> Array:
        return np.asarray(self.scale * expit(self._side[1] * latent))

    def inverse(self, values: Array) -> Array:
        bound, sign = self._side
        gap = np.maximum(sign * (values - bound) / self.scale, 1e-300)
        return np.asarray(sign * (gap + np.log(-np.expm1(-gap))))


class Logistic(_Smooth):
    """Between two bounds."""

    def __call__(self, latent: Array) -> Array:
        return np.asarray(self.low * expit(-latent) + self.high * expit(latent)).clip(self.low, self.high)

    def _slope(self, latent: Array) -> Array:
        return np.asarray((self.high - self.low) * expit(latent) * expit(-latent))

    def inverse(self, values: Array) -> Array:
        return np.asarray(logit(((values - self.low) / (self.high - self.low)).clip(1e-300, 1 - 1e-16)))


LINKS = {link.__name__: link for link in (Link, Censored, Power, Exponential, Softplus, Logistic)}


def link_for(low: float, high: float, values: Array, *, censored: bool | None = None) -> Link:
    """The link that suits these bounds, either of which may be infinite, and the finite values seen within them.

    Unless told, it is censored if a value all but touches a bound, and otherwise bends smoothly away from them.

    >>> [type(link_for(0.0, 1.0, np.array([lowest, 0.9]))).__name__ for lowest in (0.2, 0.0)]
    ['Logistic', 'Censored']
    """
    if np.isinf(low) and np.isinf(high):
        return Link()
    gaps = np.minimum(values - low, high - values)
    scale = float(gaps.mean()) or ((high - low) / 2 if np.isfinite(high - low) else 1.0)
    if gaps.min() < 1e-3 * scale if censored is None else censored:
        return Censored(low, high, scale)
    return (Logistic if np.isfinite(high - low) else Softplus)(low, high, scale)
