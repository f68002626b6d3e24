"""The probability model under every map. It holds no readings.

    field    f(s, t) = link( level(t) + usual(s, t) + scale(t) · amplitude(s, t) · Σ components(s, t) )
    source   y = gain · (mean of f over the source's support) + offset + Σ its error's components

`Prior` has the components, gains and offsets, and the one evidence by which all of them are learned.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling.model._components import FIELD, Component, RowError, Rows, Structure, dense
from meanprocess.downscaling.model._history import History
from meanprocess.downscaling.model._lasting import Lasting
from meanprocess.downscaling.model._memory import FRESH, Levels, Memory
from meanprocess.downscaling.model._observations import Source
from meanprocess.downscaling.model._units import Columns, Scaling
from meanprocess.linalg import DenseFactor
from meanprocess.process import Link, Process, normal_evidence

# Quadrature points are not quite their cell, so even an exact value is not forced through them.
LEAST_VARIANCE = 1e-6
_LOG_GAIN_BOUNDS, _OFFSET_BOUNDS = (-4.0, 2.0), (-30.0, 30.0)


class SliceGroup(NamedTuple):
    """Slices that see the same `rows` of a patch with the same known `variance`.

    Their log evidence counts as that of `weight` slices. A negative one takes it away, which leaves a conditional.
    """

    rows: Indices
    values: Array
    variance: Array
    weight: float


@dataclass(frozen=True, eq=False)
class Prior:
    """The first of the `components` is the `Structure`. Only the `biased` sources' gains and offsets are learned."""

    components: tuple[Component, ...]
    gains: Array
    offsets: Array
    biased: Indices
    memory: Memory = field(default_factory=Memory)

    @classmethod
    def of(cls, components: Sequence[Component], sources: Sequence[Source]) -> Prior:
        biased = np.flatnonzero([source.biased for source in sources])
        return cls(tuple(components), np.ones(len(sources)), np.zeros(len(sources)), biased)

    @classmethod
    def average(cls, fits: Sequence[Prior], weights: Array) -> Prior:
        weights = weights / weights.sum()
        alike = zip(*(fit.components for fit in fits), strict=True)
        return replace(
            fits[0],
            components=tuple(each[0].averaged(each, weights) for each in alike),
            gains=weights @ [fit.gains for fit in fits],
            offsets=weights @ [fit.offsets for fit in fits],
        )

    @property
    def structure(self) -> Structure:
        assert isinstance(self.components[0], Structure)
        return self.components[0]

    @property
    def remembers(self) -> bool:
        return any(component.shares != FRESH for component in self.components)

    def of_source(self, source: int) -> list[Component]:
        """The components of a source's error, or of the `FIELD`."""
        return [component for component in self.components if component.source == source]

    def noise(self, source: int) -> float:
        """The variance of a source's independent error."""
        return sum(each.variance for each in self.of_source(source) if isinstance(each, RowError))

    @property
    def theta(self) -> Array:
        own = [component.theta for component in self.components]
        return np.concatenate([*own, np.log(self.gains[self.biased]), self.offsets[self.biased]])

    @property
    def bounds(self) -> Array:
        own = [component.bounds for component in self.components]
        return np.vstack([*own, np.repeat([_LOG_GAIN_BOUNDS, _OFFSET_BOUNDS], self.biased.size, axis=0)])

    def with_theta(self, theta: Array) -> Prior:
        *own, rest = np.split(theta, np.cumsum([component.theta.size for component in self.components]))
        gains, offsets = self.gains.copy(), self.offsets.copy()
        gains[self.biased], offsets[self.biased] = np.exp(rest[: self.biased.size]), rest[self.biased.size :]
        components = tuple(component.with_theta(each) for component, each in zip(self.components, own, strict=True))
        return replace(self, components=components, gains=gains, offsets=offsets)

    def gain(self, rows: Rows) -> Array:
        return np.asarray(np.append(self.gains, 1.0)[rows.source])

    def offset(self, rows: Rows) -> Array:
        return np.asarray(np.append(self.offsets, 0.0)[rows.source])

    def grams(self, rows: Rows) -> list[Array]:
        """Each component's part in the covariance of the rows' values."""
        gain = self.gain(rows)
        return [
            dense(each.gram(rows)) * (np.outer(gain, gain) if each.source == FIELD else 1) for each in self.components
        ]

    def evidence(self, rows: Rows, groups: Sequence[SliceGroup]) -> tuple[float, Array]:
        """The log evidence of one patch, and its gradient in `theta`. All its slices share one pass over the pairs."""
        grams, gain, offset = self.grams(rows), self.gain(rows), self.offset(rows)
        covariance = np.sum(grams, axis=0)
        evidence, slope, by_offset = 0.0, np.zeros_like(covariance), np.zeros(gain.size)
        for seen, values, variance, weight in groups:
            share, sign = np.sqrt(abs(weight) / values.shape[1]), np.sign(weight)
            block = np.s_[:, :] if seen.size == gain.size else np.ix_(seen, seen)
            residual = share * (values - offset[seen, None])
            factor = DenseFactor(covariance[block] + np.diag(variance))
            own, alpha, own_slope = normal_evidence(factor, residual, abs(weight))
            evidence += sign * own
            slope[block] += sign * own_slope
            by_offset[seen] += sign * share * alpha.sum(axis=1)
        in_field = [component.source == FIELD for component in self.components]
        by_component = [
            component.gradient(rows, slope * np.outer(gain, gain) if gained else slope)
            for component, gained in zip(self.components, in_field, strict=True)
        ]
        signal = sum(gram for gram, gained in zip(grams, in_field, strict=True) if gained)
        by_gain = 2 * np.sum(slope * signal, axis=1)
        by_source = [np.bincount(rows.source, each, self.gains.size)[self.biased] for each in (by_gain, by_offset)]
        return evidence, np.concatenate([*by_component, *by_source])


@dataclass(frozen=True, eq=False)
class Model:
    """Small, so that it can be saved, and sent to workers.

    Parameters
    ----------
    effects
        Whether the first source's independent error is each bag's own effect, and so part of the answer.
    ranges
        The least and the greatest value of each covariate that was seen.
    regressions
        The processes that regress covariates or values on the mediator.
    textured
        Whether roughness inside cells is guessed from the covariates', because no data show it.
    pooling
        From 0 to 1, how far each slice's scale is drawn to the usual one, in logs.
    """

    scaling: Scaling
    link: Link
    kind: str
    method: str
    sources: list[Source]
    prior: Prior
    effects: bool = False
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    regressions: list[Process] = field(default_factory=list)
    history: History | None = None
    textured: bool = False
    pooling: float = 0.0
    levels: Levels | None = None
    lasting: Lasting | None = None

    @property
    def columns(self) -> Columns:
        return self.scaling.columns

    @property
    def published(self) -> bool:
        """A published method is a plain Gaussian process behind the link."""
        return self.method != "auto"

    @property
    def poisson(self) -> bool:
        return self.kind == "count" and not self.published

    def answer(self, readings: bool = False) -> list[Component]:
        """The components of what is asked about: the field, or what a station would read of it."""
        asked = self.prior.of_source(FIELD) + self.prior.of_source(0) * self.effects
        for error in self.prior.of_source(len(self.sources) - 1) if readings else []:
            # A station keeps its own offset, but the fresh part of its error is new at each reading.
            fresh, kept = error.shares[-1], np.multiply(error.shares, [1, 1, 1, 0])
            asked.append(replace(error.times(fresh), source=len(self.sources) + 1, shares=FRESH))
            if fresh < 1:
                asked.append(replace(error.times(1 - fresh), shares=tuple(kept / kept.sum())))
        return asked

    @cached_property
    def guess_variances(self) -> Array:
        """For each column, the variance that a guess at it adds: what a typical step within a cell would change."""
        within = self.scaling.within if self.scaling.within.any() else (self.scaling.factor > 0) * 1.0
        steps, origin, kernel = np.diag(within), np.zeros((1, within.size)), self.prior.structure.kernel
        return np.asarray((kernel.diag(steps) + kernel.diag(origin) - 2 * kernel(steps, origin)[:, 0]).clip(min=0))

    def unsupported(self, points: Array) -> Array:
        """For each point, from 0 to 1, how far its covariates lie outside those that were seen."""
        beyond = np.zeros(len(points))
        for feature, group in zip(self.columns.features, self.columns.groups, strict=True):
            if feature.name in self.ranges and feature.role != "mediator":
                beyond = np.fmax(beyond, self.excess(feature.name, points[:, group[0]]))
        return np.asarray(-np.expm1(-(beyond**2) / 2))

    def excess(self, name: str, values: Array) -> Array:
        """How far values lie outside a covariate's range, in halves of it."""
        low, high = self.ranges[name]
        return np.asarray(np.maximum(low - values, values - high).clip(min=0) * (2 / (high - low) if high > low else 0))
