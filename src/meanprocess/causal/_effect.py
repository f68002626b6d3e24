"""The answer to a contrast."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from meanprocess.errors import InputError
from meanprocess.process import Normal


def no_spread() -> InputError:
    return InputError(
        "IME uses ridge regression in both studies, so it gives an estimate with no spread. "
        "Use method='auto' or 'bayesimp' for error bars."
    )


@dataclass(frozen=True, repr=False)
class Effect:
    """Belief about an effect: one normal distribution for each candidate graph, mixed.

    Attributes
    ----------
    mean, std : float
    parts : tuple
        The estimate under each graph that was kept, with its own `mean`, `std` and `interval`.
    weights : tuple of float
        The weight of each part.

    Examples
    --------
    >>> effect = Effect((Normal(0.0, 0.1), Normal(4.0, 0.1)), (0.5, 0.5))
    >>> effect.mean, [round(limit, 2) for limit in effect.interval(0.9)]
    (2.0, [-0.13, 4.13])
    """

    parts: tuple[Normal, ...]
    weights: tuple[float, ...]

    def __repr__(self) -> str:
        spread = "" if np.isnan(self.parts[0].std) else f", std={self.std:.4g}"
        return f"Effect(mean={self.mean:.4g}{spread})"

    @property
    def mean(self) -> float:
        return float(np.dot(self.weights, [part.mean for part in self.parts]))

    @property
    def std(self) -> float:
        variance = np.dot(self.weights, [part.std**2 + (part.mean - self.mean) ** 2 for part in self.parts])
        if np.isnan(variance):
            raise no_spread()
        return float(np.sqrt(variance))

    def interval(self, level: float = 0.9) -> tuple[float, float]:
        """The central interval that holds this share of the belief."""
        std, ends = self.std, np.array([part.interval(level) for part in self.parts])
        if len(self.parts) == 1 or not std:
            return float(ends[0, 0]), float(ends[0, 1])
        means, stds = np.array([(part.mean, max(part.std, 1e-9 * std)) for part in self.parts]).T

        def quantile(share: float) -> float:
            def excess(limit: float) -> float:
                return float(ndtr((limit - means) / stds) @ self.weights - share)

            return float(brentq(excess, ends.min() - std, ends.max() + std, xtol=1e-10 * std))

        return quantile(0.5 - level / 2), quantile(0.5 + level / 2)
