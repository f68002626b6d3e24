"""The analyses of all candidate graphs, weighted. With one graph or none, it is a mixture of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from meanprocess._types import Array, Mask
from meanprocess.causal._analysis import Analysis, difference
from meanprocess.causal._effect import Effect
from meanprocess.causal._estimates import Moments
from meanprocess.causal._roles import joined
from meanprocess.causal._treatment import Treatment, shown
from meanprocess.errors import warn
from meanprocess.process import Normal

SOURCES = ("first study", "second study", "both at once", "choice of graph")
# Missing support drives an answer when it concerns this share of the units, and makes this share of the variance.
_NOTABLE_UNITS, _NOTABLE_VARIANCE = 0.15, 0.25
_DOSES_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Answers:
    """Some quantities under each graph: arrays of shape (n_graphs, n_quantities), and the graphs' `weights`."""

    weights: Array
    means: Array
    first: Array
    second: Array
    both: Array
    beyond: Array
    unsupported_by_graph: Array
    has_spread: bool

    @property
    def mean(self) -> Array:
        return self.weights @ self.means

    @property
    def variances(self) -> Array:
        """A row for each of `SOURCES`."""
        parts = (self.first, self.second, self.both, (self.means - self.mean) ** 2)
        return np.array([self.weights @ part for part in parts]).clip(min=0)

    @property
    def std(self) -> Array:
        return np.asarray(np.sqrt(self.variances.sum(axis=0)))

    @property
    def unsupported(self) -> Array:
        return self.weights @ self.unsupported_by_graph

    @property
    def shifted(self) -> Mask:
        """Where mediator values that the second study lacks drive the answer."""
        drives = self.weights @ self.beyond >= _NOTABLE_VARIANCE * self.variances[:3].sum(axis=0)
        return np.asarray(drives & (self.unsupported >= _NOTABLE_UNITS))

    @property
    def effects(self) -> list[Effect]:
        stds = np.sqrt((self.first + self.second + self.both).clip(min=0)) * (1 if self.has_spread else np.nan)
        weights = tuple(self.weights.tolist())
        return [
            Effect(tuple(map(Normal, *pair)), weights)
            for pair in zip(self.means.T.tolist(), stds.T.tolist(), strict=True)
        ]

    def table(self, level: float) -> pd.DataFrame:
        columns: dict[str, Any] = {"mean": self.mean}
        if self.has_spread:
            lower, upper = zip(*(effect.interval(level) for effect in self.effects), strict=True)
            columns |= {"std": self.std, "lower": lower, "upper": upper}
        return pd.DataFrame(columns).assign(unsupported=self.unsupported.round(3))


@dataclass(frozen=True, eq=False)
class Mixture:
    analyses: Sequence[Analysis]
    weights: Array

    @property
    def leading(self) -> Analysis:
        """The weightiest analysis, among those that allow for an effect."""
        return self.analyses[int(np.argmax(self.weights - [each.roles.inert for each in self.analyses]))]

    @property
    def treatment(self) -> Treatment:
        return self.leading.treatment

    def at(self, doses: list[Any]) -> Answers:
        runs = [doses[start : start + _DOSES_AT_ONCE] for start in range(0, len(doses), _DOSES_AT_ONCE)]
        answers = self._answers([np.hstack([_diagonals(each.moments(run)) for run in runs]) for each in self.analyses])
        self.treatment.warn_if_outside(doses)
        if answers.shifted.any():
            where = self.treatment.describe([dose for dose, bad in zip(doses, answers.shifted, strict=True) if bad])
            self._warn_of_shift(where, answers.unsupported[answers.shifted].max())
        return answers

    def contrast(self, a: Any, b: Any) -> Answers:
        answers = self._answers([_diagonals(difference(each.moments([a, b]))) for each in self.analyses])
        self.treatment.warn_if_outside([a, b])
        if answers.shifted.any() and a != b:
            self._warn_of_shift(f"{shown(a)} or {shown(b)}", answers.unsupported.item())
        return answers

    def joint(self, doses: list[Any]) -> tuple[Array, Array]:
        """The mean and the covariance."""
        found = [each.moments(doses) for each in self.analyses]
        mean = self.weights @ np.array([each.mean for each in found])
        about_mean = np.array([each.covariance + np.outer(each.mean - mean, each.mean - mean) for each in found])
        mixed = np.tensordot(self.weights, about_mean, axes=1)
        return mean, (mixed + mixed.T) / 2

    def _answers(self, by_graph: list[Array]) -> Answers:
        mean, first, second, both, beyond, unsupported = np.swapaxes(by_graph, 0, 1)
        has_spread = self.leading.settings.method != "ime"
        return Answers(self.weights, mean, first, second, both, beyond, unsupported, has_spread)

    def _warn_of_shift(self, where: str, share: float) -> None:
        roles = self.leading.roles
        warn(
            f"Mediator shift: with {roles.treatment} at {where}, up to {share:.0%} of the values of "
            f"{joined(roles.mediators)} lie outside the second study's support, so the estimate there is an "
            "extrapolation. Check that the units agree, or find a second study with more overlap."
        )


def _diagonals(moments: Moments) -> Array:
    return np.array([part if part.ndim == 1 else np.diag(part) for part in moments])
