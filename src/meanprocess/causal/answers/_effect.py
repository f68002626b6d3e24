"""Answers: estimates under each candidate graph, mixed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from meanprocess._types import Array, Mask
from meanprocess.causal.answers._analysis import Marginals
from meanprocess.errors import InputError
from meanprocess.process import GAUSSIAN, Family, Normal

SOURCES = ("first study", "second study", "both at once", "choice of graph")
# Mediator values outside the second study drive an answer when they concern this share of the units, and make this
# share of the variance.
_NOTABLE_UNITS, _NOTABLE_VARIANCE = 0.15, 0.25
_NOTABLE_UNMATCHED = 0.1
_HALVINGS = 50


def no_spread() -> InputError:
    return InputError(
        "IME uses ridge regression in both studies, so it gives an estimate with no spread. "
        "Use method='auto' or 'bayesimp' for error bars."
    )


def _limits(means: Array, stds: Array, weights: Array, family: Family, level: float) -> Array:
    """The central intervals of mixtures whose parts, in rows, are normal on the link's scale. Of shape (2, n)."""
    if family != GAUSSIAN:
        means = means.clip(*family.mean(np.array([-30.0, 30.0])))
    centres, spreads = family.link(means), stds / family.slope(means)
    ends = centres + np.array(Normal(0.0, 1.0).interval(level))[:, None, None] * spreads
    low, high = ends.min(axis=1), ends.max(axis=1)
    shares = np.array([[0.5 - level / 2], [0.5 + level / 2]])
    for _ in range(_HALVINGS if len(weights) > 1 else 0):
        middle = (low + high) / 2
        short = weights @ ndtr((middle[:, None] - centres) / spreads.clip(min=1e-150)) < shares
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return family.mean((low + high) / 2)


@dataclass(frozen=True)
class Estimate(Normal):
    """A risk, a rate or a ratio, whose interval is taken on the scale of its link."""

    family: Family = field(repr=False)

    def interval(self, level: float = 0.9) -> tuple[float, float]:
        return Effect((self,), (1.0,)).interval(level)


@dataclass(frozen=True, repr=False)
class Effect:
    """Belief about an effect: one normal distribution for each candidate graph, mixed.

    A ratio is normal on the log scale.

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
        means, stds = np.array([(part.mean, part.std) for part in self.parts]).T[:, :, None]
        if np.isnan(stds).any():
            raise no_spread()
        family = self.parts[0].family if isinstance(self.parts[0], Estimate) else GAUSSIAN
        lower, upper = _limits(means, stds, np.array(self.weights), family, level).ravel().tolist()
        return lower, upper


@dataclass(frozen=True, eq=False)
class Answers:
    """Some quantities. The members of `by_graph` have shape (n_graphs, n_quantities), and the graphs have `weights`."""

    by_graph: Marginals
    weights: Array
    family: Family
    has_spread: bool

    @property
    def mean(self) -> Array:
        return self.weights @ self.by_graph.mean

    @property
    def variances(self) -> Array:
        """A row for each of `SOURCES`."""
        parts = (*self.by_graph[1:4], (self.by_graph.mean - self.mean) ** 2)
        return np.array([self.weights @ part for part in parts]).clip(min=0)

    @property
    def std(self) -> Array:
        return np.asarray(np.sqrt(self.variances.sum(axis=0)))

    @property
    def outside(self) -> Array:
        """The share of the mediators' values that the second study lacks."""
        return self.weights @ self.by_graph.unsupported

    @property
    def unmatched(self) -> Array:
        """The share of the units with no counterpart at a dose."""
        return self.weights @ self.by_graph.unmatched

    @property
    def shifted(self) -> Mask:
        """Where mediator values that the second study lacks drive the answer."""
        drives = self.weights @ self.by_graph.beyond >= _NOTABLE_VARIANCE * self.variances[:3].sum(axis=0)
        return np.asarray(drives & (self.outside >= _NOTABLE_UNITS))

    @property
    def lacks_overlap(self) -> Mask:
        return self.unmatched >= _NOTABLE_UNMATCHED

    @property
    def _stds(self) -> Array:
        return np.asarray(np.sqrt(np.sum(self.by_graph[1:4], axis=0).clip(min=0)) * (1 if self.has_spread else np.nan))

    @property
    def effect(self) -> Effect:
        """The first quantity."""
        pairs = zip(self.by_graph.mean[:, 0].tolist(), self._stds[:, 0].tolist(), strict=True)
        parts = [Normal(*pair) if self.family == GAUSSIAN else Estimate(*pair, self.family) for pair in pairs]
        return Effect(tuple(parts), tuple(self.weights.tolist()))

    def table(self, level: float) -> pd.DataFrame:
        columns: dict[str, Any] = {"mean": self.mean}
        if self.has_spread:
            lower, upper = _limits(self.by_graph.mean, self._stds, self.weights, self.family, level)
            columns |= {"std": self.std, "lower": lower, "upper": upper}
        return pd.DataFrame(columns).assign(unsupported=(1 - (1 - self.outside) * (1 - self.unmatched)).round(3))
