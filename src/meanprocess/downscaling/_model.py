"""What is learned: a mixture of processes, and how each source sees them. It holds no data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling._observations import Observations, Source
from meanprocess.downscaling._units import Columns, Scaling
from meanprocess.embeddings import Embeddings, inner, inner_gradient
from meanprocess.kernels import Constant, Kernel, Matern32
from meanprocess.linalg import DenseFactor
from meanprocess.process import Link, Noise, Process, normal_evidence

# Stand-ins are not quite their cell, so even an exact value is not forced through them.
LEAST_VARIANCE = 1e-6
# A biased source's smooth error is a sum of processes with these length scales, in its own cells.
_BIAS_LENGTHS = (3, 15, 75)
_LOG_GAIN_BOUNDS, _LEVEL_BOUNDS = (-4.0, 2.0), (-30.0, 30.0)


class ErrorTerm(NamedTuple):
    """A part of one source's error, whose size is learned: smooth with this `kernel`, or else independent."""

    source: int
    kernel: Kernel | None

    def covariance(self, observed: Observations, places: Array) -> Array:
        own = observed.source == self.source
        if self.kernel is None:
            return np.asarray(own * observed.nugget)
        covariance = np.zeros((own.size, own.size))
        covariance[np.ix_(own, own)] = inner(self.kernel, Embeddings(places[own])) if own.any() else 0
        return covariance


def error_terms(sources: Sequence[Source], scaling: Scaling) -> list[ErrorTerm]:
    terms = []
    for number, source in enumerate(sources):
        terms += [ErrorTerm(number, None)] * source.learned
        if source.biased:
            cell = source.spacing * scaling.factor[0] or 0.1
            terms += [
                ErrorTerm(number, kernel) for kernel in (*(Matern32(n * cell) for n in _BIAS_LENGTHS), Constant())
            ]
    return terms


class Slices(NamedTuple):
    """Slices that see the same `rows` of a patch with the same known `variance`, and how many they count as.

    A negative `worth` takes their evidence away.
    """

    rows: Indices
    values: Array
    variance: Array
    worth: float


@dataclass(frozen=True, eq=False)
class Member:
    """One process of the mixture. Source s observes `gains`[s] × μf + `levels`[s], with the process's noise.

    Only the `biased` sources' gains and levels are learned.
    """

    process: Process
    gains: Array
    levels: Array
    biased: Indices
    weight: float = 1.0

    @classmethod
    def of(cls, process: Process, sources: Sequence[Source]) -> Member:
        return cls(process, np.ones(len(sources)), np.zeros(len(sources)), np.flatnonzero([s.biased for s in sources]))

    @property
    def theta(self) -> Array:
        return np.concatenate([self.process.theta, np.log(self.gains[self.biased]), self.levels[self.biased]])

    @property
    def bounds(self) -> Array:
        return np.vstack([self.process.bounds, np.repeat([_LOG_GAIN_BOUNDS, _LEVEL_BOUNDS], self.biased.size, axis=0)])

    def with_theta(self, theta: Array) -> Member:
        own, gains, levels = theta.size - 2 * self.biased.size, self.gains.copy(), self.levels.copy()
        log_gains, levels[self.biased] = theta[own:].reshape(2, -1)
        gains[self.biased] = np.exp(log_gains)
        return replace(self, process=self.process.with_theta(theta[:own]), gains=gains, levels=levels)

    def covariance(self, at: Embeddings, source: Indices, noise: Noise) -> tuple[Array, Array]:
        """That of some rows' values, short of their known errors; and the process's part in it."""
        gain, error = self.gains[source], noise.covariance(self.process.noise_scales, len(at))
        signal = inner(self.process.kernel, at) * np.outer(gain, gain)
        return signal + (np.diag(error) if error.ndim == 1 else error), signal

    def evidence(self, at: Embeddings, source: Indices, noise: Noise, groups: Sequence[Slices]) -> tuple[float, Array]:
        """The log evidence of one patch, and its gradient in `theta`. All its slices share one pass over the pairs."""
        kernel, scales, gain = self.process.kernel, self.process.noise_scales, self.gains[source]
        covariance, signal = self.covariance(at, source, noise)
        evidence, slope, by_level = 0.0, np.zeros_like(signal), np.zeros(len(at))
        for rows, values, variance, count in groups:
            share = np.sqrt(abs(count) / values.shape[1])
            block = np.s_[:, :] if rows.size == len(at) else np.ix_(rows, rows)
            residual = share * (values - self.levels[source[rows], None])
            own, alpha, pull = normal_evidence(DenseFactor(covariance[block] + np.diag(variance)), residual, abs(count))
            evidence += np.sign(count) * own
            slope[block] += np.sign(count) * pull
            by_level[rows] += np.sign(count) * share * alpha.sum(axis=1)
        by_source = [
            np.bincount(source, each, self.gains.size)[self.biased]
            for each in (2 * np.sum(slope * signal, 1), by_level)
        ]
        by_kernel = inner_gradient(kernel, at, None, slope * np.outer(gain, gain))
        return evidence, np.concatenate([by_kernel, noise.gradient(scales, slope), *by_source])


class History(NamedTuple):
    """How past fields are used: the prior is `weight` × the usual kernel, plus their covariance, tapered.

    `seasonal` is the prior variance of a harmonic of the day or the year, over that of the anomalies. `length` is the
    taper's, in scaled units. `scale` is every slice's, or zero for each to have its own. `inflation` multiplies the
    variance, and `surprise` is the usual squared leave-one-out error over its expected size. `lasting` and
    `passing` are the variances of a unit's departure from its cell: of its mean over the dates, and about that.
    """

    seasonal: float = 0.1
    length: float = 0.4
    weight: float = 1.0
    scale: float = 0.0
    inflation: float = 1.0
    surprise: float = 1.0
    lasting: float = 0.0
    passing: float = 0.0


@dataclass(frozen=True, eq=False)
class Model:
    """Small, so that it can be saved, and sent to workers.

    Parameters
    ----------
    effects
        Whether the learned nugget is each bag's own effect, and so part of the answer, or an error in its value.
    nugget
        The variance of a unit about the process, in standard units.
    ranges
        The least and the greatest value of each covariate that was seen.
    regressions
        The processes that regress covariates or values on the mediator.
    stationary
        Whether the kernel is the user's own, whose spread is then only scaled to the errors nearby.
    """

    scaling: Scaling
    link: Link
    kind: str
    method: str
    sources: list[Source]
    members: list[Member]
    effects: bool = False
    nugget: float = 0.0
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    regressions: list[Process] = field(default_factory=list)
    history: History | None = None
    stationary: bool = False

    @property
    def columns(self) -> Columns:
        return self.scaling.columns

    @cached_property
    def shares(self) -> Array:
        weights = np.array([member.weight for member in self.members])
        return np.asarray(weights / weights.sum())

    @cached_property
    def error_terms(self) -> list[ErrorTerm]:
        return error_terms(self.sources, self.scaling)

    @cached_property
    def guess_variances(self) -> Array:
        """For each column, the variance that a guess at it adds: what a typical step within a cell would change."""
        within = self.scaling.within if self.scaling.within.any() else (self.scaling.factor > 0) * 1.0
        steps, origin = np.diag(within), np.zeros((1, within.size))
        kernels = [member.process.kernel for member in self.members]
        changes = [kernel.diag(steps) + kernel.diag(origin) - 2 * kernel(steps, origin)[:, 0] for kernel in kernels]
        return np.asarray((self.shares @ changes).clip(min=0))

    def learned_noise(self, source: int) -> Array:
        """For each member, the variance of a source's independent error, in standard units."""
        terms = [n for n, term in enumerate(self.error_terms) if term.source == source and term.kernel is None]
        return np.array([sum(member.process.noise_scales[n] for n in terms) for member in self.members], np.float64)

    @property
    def reading_variance(self) -> float:
        """That of a station's own error, in standard units. The rest of its learned noise is the nugget."""
        if not self.sources[-1].stations:
            return 0.0
        return max(float(self.shares @ self.learned_noise(len(self.sources) - 1)) - self.nugget, 0)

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
