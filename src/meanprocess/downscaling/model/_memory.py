"""How a component carries over from step to step: it lasts, persists, cycles, or is fresh each time.

With shares c of these four, its correlation at a lag Δ is

    T(Δ) = c₀ + c₁ exp(−|Δ| / persistence) + c₂ exp(−|Δ| / coherence) cos(2πΔ / period) + c₃ [the same step].
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling._groups import members

MEMORIES = ("lasting", "persistent", "cyclic", "fresh")
Shares = tuple[float, float, float, float]
FRESH: Shares = (0.0, 0.0, 0.0, 1.0)
# As a Markov process, T has one state that lasts, one that persists, and a cycle's cosine and sine.
STATE_MEMORIES = np.array([0, 1, 2, 2])


class Timeline(NamedTuple):
    """When each slice is. Slices of one `series` differ only in time, and lie so many `days` after any one origin.

    `year` is the calendar's, in days. It is zero where steps are bare numbers, which have no cycle. A slice before
    the origin only sums up an earlier record. One with a row in `means` is that weighted mean of other slices.
    """

    series: Indices
    days: Array
    year: float = 0.0
    means: Matrix | None = None

    @classmethod
    def unrelated(cls, n_slices: int) -> Timeline:
        return cls(np.arange(n_slices), np.zeros(n_slices))

    def take(self, slices: Indices) -> Timeline:
        means = None if self.means is None else self.means[slices][:, slices]
        return Timeline(self.series[slices], self.days[slices], self.year, means)

    def followed_by(self, other: Timeline) -> Timeline:
        means = self.means
        if means is not None:
            means = sparse.block_diag([means, sparse.csr_array((other.days.size,) * 2)], format="csr")
        return Timeline(np.append(self.series, other.series), np.append(self.days, other.days), self.year, means)

    def with_means(self, weights: Matrix) -> Timeline:
        """Followed by a slice for each row of `weights`. Those of one series make a series of their own."""
        size = self.days.size + weights.shape[0]
        series = self.series[weights.indices[weights.indptr[:-1]]] + self.series.max() + 1
        means = sparse.vstack([sparse.csr_array((self.days.size,) * 2), weights], format="csr")
        means.resize(size, size)
        return self.followed_by(Timeline(series, weights @ self.days))._replace(means=means)

    @property
    def is_mean(self) -> Mask:
        return np.zeros(self.days.size, bool) if self.means is None else np.diff(self.means.indptr) > 0

    def records(self) -> list[Indices]:
        """Each series' slices, in order of time."""
        series = members(np.unique(self.series, return_inverse=True)[1])
        return [slices[np.argsort(self.days[slices], kind="stable")] for slices in series]

    @property
    def step(self) -> float:
        """The usual time between steps, or zero if there is only one."""
        gaps = np.diff(np.unique(self.days[~self.is_mean]))
        return float(np.median(gaps)) if gaps.size else 0.0

    @property
    def period(self) -> float:
        """The day, or else the year, if the steps both resolve it and span it twice. Otherwise zero."""
        span = np.ptp(self.days) + self.step
        cycles = (1.0, self.year) if self.year else ()
        return next((cycle for cycle in cycles if 2.5 * self.step < cycle <= span / 1.9), 0.0)


class Memory(NamedTuple):
    """The time scales, in days, which all components share."""

    persistence: float = 1.0
    period: float = 0.0
    coherence: float = 1.0

    def phase(self, days: Array) -> Array:
        return 2 * np.pi * days / (self.period or np.inf)

    def correlations(self, days: Array) -> Array:
        """That of each memory between these distinct steps, of shape (4, n_steps, n_steps)."""
        lag = np.abs(days[:, None] - days)
        cycle = np.exp(-lag / self.coherence) * np.cos(self.phase(lag))
        return np.array([np.ones_like(lag), np.exp(-lag / self.persistence), cycle, np.eye(days.size)])

    def states(self, days: Array) -> tuple[Array, Array]:
        """How each step loads on each state, and the states' decay since the step before: both (n_steps, 4)."""
        ones, phase = np.ones(days.size), self.phase(days)
        time_scales = np.array([np.inf, self.persistence, self.coherence, self.coherence])
        decays = np.exp(-np.diff(days, prepend=days[0])[:, None] / time_scales)
        return np.column_stack([ones, ones, np.cos(phase), np.sin(phase)]), decays

    def carried(self, shares: Shares, days: Array, values: Array) -> Array:
        """Σₜ′ T(t − t′) values[…, t′] for each t, in time linear in the steps, which must be in order."""
        used = np.flatnonzero(np.take(shares, STATE_MEMORIES))
        loadings, decays = (each[:, used] for each in self.states(days))
        pushes = np.moveaxis(values, -1, 0)[..., None] * np.expand_dims(loadings, tuple(range(1, values.ndim)))
        before, after = pushes.copy(), pushes.copy()
        for step in range(1, days.size if used.size else 0):
            before[step] += decays[step] * before[step - 1]
            after[-1 - step] += decays[-step] * after[-step]
        weights = loadings * np.take(shares, STATE_MEMORIES[used])
        return np.asarray(shares[-1] * values + np.einsum("t...j,tj->...t", before + after - pushes, weights))

    def frequencies(self, shares: Shares, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draws from T's spectrum, in radians a day. NaN stands for the fresh share, which has none."""
        memory = np.searchsorted(np.cumsum(shares[:-1]), rng.random(shape), side="right")
        centres = np.array([0, 0, self.phase(np.ones(1))[0], np.nan])
        widths = np.array([0, 1 / self.persistence, 1 / self.coherence, 0])
        return np.asarray(centres[memory] + widths[memory] * rng.standard_cauchy(shape))


class Levels(NamedTuple):
    """How the level of the whole map moves in time. It serves the steps that have no value."""

    memory: Memory
    shares: Shares
    variance: float

    def filled(self, level: Array, timeline: Timeline, nearest: int = 48) -> tuple[Array, Array]:
        """The levels with their gaps kriged from the `nearest` steps, and the variance of each."""
        level, variance = level.copy(), np.zeros(level.size)
        for slices in timeline.records() if np.isnan(level).any() else []:
            known, blank = (
                slices[np.isfinite(level[slices]) & (timeline.days[slices] >= 0)],
                slices[np.isnan(level[slices])],
            )
            if known.size < 2:
                continue
            mean = level[known].mean()
            for step, place in zip(blank, np.searchsorted(timeline.days[known], timeline.days[blank]), strict=True):
                start = np.clip(place - nearest // 2, 0, max(known.size - nearest, 0))
                near = known[start : start + nearest]
                gram = np.tensordot(self.shares, self.memory.correlations(timeline.days[np.append(near, step)]), 1)
                weights = np.linalg.solve(gram[:-1, :-1] + 1e-9 * np.eye(near.size), gram[-1, :-1])
                level[step] = mean + weights @ (level[near] - mean)
                # Few steps show the mean and the variance poorly.
                variance[step] = self.variance * (1 - weights @ gram[-1, :-1]) * (1 + 3 / (known.size - 1))
        return level, variance
