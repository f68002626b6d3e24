"""The measured side of a problem: what each source says, and what that tells the process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.columns import wild
from meanprocess.downscaling._units import Units
from meanprocess.errors import InputError, warn
from meanprocess.process import Link

# How much the spread among a source's values counts in a slice's scale, in values: a trusted source's, and another's.
_TRUSTED_SAY, _OTHER_SAY = 30, 5
_FEW_READINGS, _FEW_SLICES = 4, 8
# A biased source is flat in a slice where it has less than this share of the variance that it should.
_MISSED = 0.03


class Source(NamedTuple):
    """A map or a set of stations. `spacing` is the distance between its cells.

    It may be `biased` against other sources, or `corrected` by its own past, and its noise may be `learned`.
    A biased source's mean over a slice is m where the trusted ones' is about `offset` + `slope` × m, and its variance
    is `ratio` times theirs. `typical` is the variance in a usual slice.
    """

    name: str
    spacing: float = 0.0
    stations: bool = False
    biased: bool = False
    corrected: bool = False
    learned: bool = False
    offset: float = 0.0
    slope: float = 1.0
    ratio: float = 1.0
    typical: float = 0.0


@dataclass(frozen=True, eq=False)
class Observations:
    """A row for each cell or station of one source, or of several one under the other.

    Parameters
    ----------
    values, variance : ndarray of shape (n_rows, n_slices)
        The quantity's mean, density or rate, or NaN; and its known error, which is infinite for a wild value.
    exact : ndarray of shape (n_rows, n_slices)
        Where that value must be reproduced.
    amounts : ndarray of shape (n_rows, n_slices)
        The totals or counts to share out, or NaN.
    source, extent, centres
        Each row's source, its mass, and its position.
    nugget : ndarray of shape (n_rows,)
        The pattern of a further error variance, whose size is learned.
    slack : ndarray of shape (n_rows,)
        A further error variance, in mean squared differences between neighbours.
    unsupported : ndarray of shape (n_rows,)
        From 0 to 1, how unlike the row's mediator is to any that has a value.
    past, past_truth : ndarray of shape (n_rows, n_past_dates)
        What the source said on past dates, and the row's mean of the past fine fields.
    carried : Units, optional
        The points of rows that have none in the fine map, or that are wanted far from where it is read.
    under : csr_array of shape (n_rows, n_rows), optional
        For a station, the cells that it lies in.
    mix : csr_array of shape (n_rows, n_rows), optional
        Each row observes this combination of rows' bags, and not its own.
    """

    values: Array
    variance: Array
    exact: Mask
    amounts: Array
    source: Indices
    extent: Array
    centres: Array
    nugget: Array
    slack: Array
    unsupported: Array
    past: Array
    past_truth: Array
    carried: Units | None = None
    under: Matrix | None = None
    mix: Matrix | None = None

    @classmethod
    def of(cls, values: Array, noise: Array | float | None, kind: str, extent: Array, centres: Array) -> Observations:
        """`noise` is a standard deviation in the values' own units, or None to be learned."""
        count = len(values)
        variance = np.broadcast_to(0.0 if noise is None else np.square(noise), values.shape)
        kept = np.isfinite(values) & (variance == 0) & (noise is not None)
        amounts = np.broadcast_to(np.nan, values.shape)
        if kind != "mean":
            size = np.where(extent > 0, extent, np.nan)[:, None]
            amounts, values, variance = np.where(kept, values, np.nan), values / size, variance / size**2
        exact, zeros, no_dates = kept & (kind != "count"), np.zeros(count), np.empty((count, 0), np.float32)
        nugget, source = zeros + (noise is None), zeros.astype(np.intp)
        return cls(values, variance, exact, amounts, source, extent, centres, nugget, zeros, zeros, no_dates, no_dates)

    @classmethod
    def joined(cls, sources: Sequence[Observations]) -> Observations:
        if len(sources) == 1:
            return sources[0]
        numbered = [replace(each, source=each.source + number) for number, each in enumerate(sources)]
        stacked: dict[str, Any] = {key: np.concatenate([getattr(each, key) for each in numbered]) for key in _BY_ROW}
        return cls(**stacked)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def seen(self) -> Mask:
        """The rows with a value in any slice."""
        return np.asarray(np.isfinite(self.values).any(axis=1))

    @cached_property
    def self_contained(self) -> Mask:
        """The rows whose points are carried."""
        return np.zeros(len(self), bool) if self.carried is None else np.diff(self.carried.mass.indptr) > 0

    def take(self, rows: Indices) -> Observations:
        taken: dict[str, Any] = {key: getattr(self, key)[rows] for key in _BY_ROW}
        carried = None if self.carried is None else self.carried.within(rows)
        return Observations(**taken, carried=carried, mix=None if self.mix is None else self.mix[rows][:, rows])

    def of_slices(self, slices: Indices) -> Observations:
        changes: dict[str, Any] = {key: getattr(self, key)[:, slices] for key in _BY_ROW[:4]}
        return replace(self, **changes)

    def loosened(self, slack: Array) -> Observations:
        return replace(self, slack=self.slack + slack, exact=self.exact & (slack == 0)[:, None])

    def carrying(self, units: Units) -> Observations:
        return replace(self, carried=units if self.carried is None else Units.joined([self.carried, units]))


_BY_ROW = [each.name for each in fields(Observations)][:-3]


def checked_values(
    values: Array,
    name: str,
    cells: Callable[[Indices], str],
    kind: str,
    bounds: tuple[float, float],
    noise: Array | None,
) -> tuple[Array, tuple[float, float]]:
    """The values, and the bounds that hold for their `kind`. `cells` names some rows for a message."""
    if kind != "mean":
        if any(np.isfinite(bound) and bound for bound in bounds):
            raise InputError(f"A {kind} can only be bounded by zero, since units differ in size. Use a mean instead.")
        # People and tonnes are never negative, unless the data say that they can be.
        if kind == "count" or (bounds == (-np.inf, np.inf) and not (values < 0).any()):
            bounds = (0, np.inf)
    low, high = bounds
    # Packing leaves a value that is on its bound a rounding error beyond it.
    slack = 2e-5 * np.nanmax(np.abs(values), initial=0) if kind == "mean" else 0
    if (bad := np.flatnonzero(((values < low - slack) | (values > high + slack)).any(axis=1))).size:
        cure = "Counts cannot be negative: correct them." if kind == "count" else "Correct them, or widen the bounds."
        raise InputError(
            f"{name!r} runs from {np.nanmin(values):g} to {np.nanmax(values):g}, outside the bounds "
            f"{low:g} to {high:g}, at {cells(bad)}. {cure}"
        )
    unusable = np.isfinite(values) & (False if noise is None else ~((noise >= 0) & (noise < np.inf)))
    if (bad := np.flatnonzero(unusable.any(axis=1))).size:
        raise InputError(f"The noise is negative or missing at {cells(bad)}. Give a standard deviation for each.")
    return values.clip(low, high), bounds


def wild_values(values: Array) -> Mask:
    """Those that stand far apart from all others. A slice that does so as a whole is only on another scale."""
    marked = wild(values)
    return np.asarray(marked & (2 * marked.sum(axis=0) < np.isfinite(values).sum(axis=0)))


def without_wild(observed: Observations, name: str, cells: Callable[[Indices], str]) -> Observations:
    """A wild value stays in its own cell, and has no say in the others."""
    marked = wild_values(observed.values)
    if not marked.any():
        return observed
    rows, calm = np.flatnonzero(marked.any(axis=1)), observed.values[~marked]
    warn(
        f"{name!r} is {observed.values[marked][0]:.7g} at {cells(rows)}, while all other values lie between "
        f"{np.nanmin(calm):.4g} and {np.nanmax(calm):.4g}. Nothing is learned from it. If that is a slip, or a code "
        "for a missing value, correct it or mark it as missing."
    )
    return replace(observed, variance=np.where(marked, np.inf, observed.variance))


@dataclass(frozen=True, eq=False)
class Residuals:
    """Observations as the process sees them: behind the link, less the prior mean, and over each slice's scale.

    Parameters
    ----------
    standard, variance : ndarray of shape (n_rows, n_slices)
        NaN where there is nothing to learn from; and the known error.
    level, scale : ndarray of shape (n_slices,)
    offsets : ndarray of shape (n_sources, n_slices)
        What was taken from each source's values besides the level.
    """

    observations: Observations
    standard: Array
    variance: Array
    level: Array
    scale: Array
    offsets: Array

    def take(self, rows: Indices) -> Residuals:
        observations = self.observations.take(rows)
        return replace(self, observations=observations, standard=self.standard[rows], variance=self.variance[rows])

    def of_slices(self, slices: Indices) -> Residuals:
        parts = (self.standard, self.variance, self.level, self.scale, self.offsets)
        return Residuals(self.observations.of_slices(slices), *(part[..., slices] for part in parts))

    def groups(self) -> Iterator[tuple[Indices, Indices]]:
        """Slices that can share a factorisation, and the rows that they see."""
        for slices in alike_columns(np.where(np.isfinite(self.standard), self.variance, -1)):
            yield slices, np.flatnonzero(np.isfinite(self.standard[:, slices[0]]))


def alike_columns(pattern: Array | Mask) -> list[Indices]:
    """The indices of each set of equal columns."""
    sets: dict[bytes, list[int]] = {}
    for index, column in enumerate(pattern.T):
        sets.setdefault(column.tobytes(), []).append(index)
    return [np.array(indices) for indices in sets.values()]


def behind_link(observed: Observations, link: Link, prior: Array | float = 0.0) -> tuple[Array, Array]:
    """The values less a prior mean, and their known error, where the link is linearised at each."""
    values = np.where(np.isinf(observed.variance), np.nan, observed.values)
    latent = link.inverse(link.inside(values))
    slope = link.slope(latent)
    return latent - prior, np.where(np.isfinite(values), observed.variance, 0) / np.where(slope > 0, slope, 1) ** 2


def _moments(latent: Array, source: Indices, n_sources: int) -> tuple[Array, Array, Array]:
    """Each source's count, mean and variance in each slice."""
    member = sparse.csr_array((np.ones(source.size), (source, np.arange(source.size))), (n_sources, source.size))
    count = member @ np.isfinite(latent).astype(np.float64)
    mean = member @ np.nan_to_num(latent) / np.where(count > 0, count, np.nan)
    variance = member @ np.nan_to_num((latent - mean[source]) ** 2) / count.clip(min=1)
    return count, mean, np.where(variance > 1e-24 * mean**2, variance, 0)


def _first_known(figures: Array) -> Array:
    return np.asarray(figures[np.isfinite(figures).argmax(axis=0), np.arange(figures.shape[1])])


def aligned(sources: Sequence[Source], scenes: Sequence[tuple[Array, Indices]]) -> list[Source]:
    """Learn how each source's slices follow the trusted ones'. A scene is latent values, and each row's source."""
    count, mean, variance = (
        np.hstack(each) for each in zip(*(_moments(*scene, len(sources)) for scene in scenes), strict=True)
    )
    trusted = np.array([not source.biased for source in sources])[:, None]
    level, spread = (
        _first_known(np.where(trusted & (count > n), each, np.nan)) for each, n in ((mean, 0), (variance, 2))
    )
    found = []
    for source, counts, means, variances in zip(sources, count, mean, variance, strict=True):
        source = source._replace(typical=float(np.median(variances[counts > 1])) if (counts > 1).any() else 0.0)
        if source.biased and (both := np.isfinite(level + means)).any():
            own, true = means[both] - means[both].mean(), level[both] - level[both].mean()
            # Ridge towards a slope of one, which a few slices cannot overrule.
            pull = _FEW_SLICES * np.mean((own - true) ** 2) + 1e-3 * source.typical + 1e-300
            slope = float((own @ true + pull) / (own @ own + pull))
            source = source._replace(offset=float(level[both].mean() - slope * means[both].mean()), slope=slope)
            both = np.isfinite(spread) & (counts > 2)
            if spread[both].sum() > 0 and variances[both].sum() > 0:
                source = source._replace(ratio=float(variances[both].sum() / spread[both].sum()))
        found.append(source)
    return found


def standardised(
    observed: Observations, sources: Sequence[Source], link: Link, prior: Array | float = 0.0, scale: float = 0.0
) -> Residuals:
    """Give each slice its own level, and its own scale unless one is given."""
    latent, error = behind_link(observed, link, prior)
    count, mean, variance = _moments(latent, observed.source, len(sources))
    biased, offset, slope, ratio, typical, stations = (
        np.array([getattr(source, key) for source in sources])[:, None]
        for key in ("biased", "offset", "slope", "ratio", "typical", "stations")
    )
    implied = offset + slope * mean
    # A slice with no value at all has no level, and so comes out missing.
    level = _first_known(np.vstack([np.where(biased, np.nan, mean), implied]))
    offsets = np.nan_to_num(mean - implied)
    say = (count - 1).clip(0, np.where(biased, _OTHER_SAY, _TRUSTED_SAY))
    # A handful of readings cannot show how much a day varies.
    borrowed = stations * (count > 0) * (_FEW_READINGS - count).clip(min=0)
    spread = np.sqrt(np.sum((say * variance + borrowed * typical) / ratio, 0) / np.sum(say + borrowed, 0).clip(min=1))
    if error.any():
        noise = np.sqrt(error.sum(axis=0) / count.sum(axis=0).clip(min=1))
        spread = np.where(spread > 0, spread, noise)
        if level.size > _FEW_SLICES:
            # Slices with one scale and one error share a factorisation, and a scale need not be exact.
            steps = np.log2(np.maximum(spread / noise.max(), 1e-30))
            spread = np.where(spread > 0, noise.max() * 2 ** (np.round(4 * steps) / 4), 0)
    spread = np.full_like(spread, scale) if scale else spread
    divisor = np.where(spread > 0, spread, np.inf)
    standard = (latent - offsets[observed.source] - level) / divisor
    # A product that is flat where the trusted values are not has missed the event, and cannot say where it was.
    trusted = np.max(np.where(biased | (count < _FEW_READINGS), 0, variance), axis=0)
    standard[(biased & (count > 1) & (variance < _MISSED * ratio * trusted))[observed.source]] = np.nan
    error = error / divisor**2 + (observed.slack * _contrasts(observed, standard))[:, None]
    if link.bounded and not np.ndim(prior):
        # A slice that is the same everywhere needs no margin from the bounds.
        values = _moments(np.where(np.isnan(latent), np.nan, observed.values), 0 * observed.source, 1)[1][0]
        level = np.where((spread == 0) & np.isin(values, [link.low, link.high]), link.inverse(values), level)
    return Residuals(observed, standard, error, level, spread, offsets)


def standardised_counts(observed: Observations) -> Residuals:
    """Log risks against each slice's overall one. They are a first guess, which the Poisson likelihood refines."""
    exposure = np.where(np.isfinite(observed.values), observed.extent[:, None], np.nan)
    cases = observed.values * exposure
    overall = (np.nansum(cases, axis=0) + 0.5) / np.where(
        np.isfinite(cases).any(axis=0), np.nansum(exposure, 0), np.nan
    )
    # One imagined case at the overall rate keeps a cell with none from claiming a rate of exactly zero.
    expected = exposure * (cases + 1) / (exposure + 1 / overall)
    standard = np.log(expected / exposure / overall) + cases / expected - 1
    variance = np.nan_to_num((1 + observed.variance * exposure**2 / expected) / expected)
    variance = variance + (observed.slack * _contrasts(observed, standard))[:, None]
    return Residuals(observed, standard, variance, np.log(overall), np.ones(overall.size), np.zeros((1, overall.size)))


def _contrasts(observed: Observations, standard: Array) -> Array:
    """For each row with slack, the mean squared difference between neighbours in its source."""
    contrasts = np.ones(len(observed))
    for source in np.unique(observed.source[observed.slack > 0]):
        rows = np.flatnonzero(observed.seen & (observed.source == source))
        if rows.size > 2:
            near = rows[KDTree(observed.centres[rows]).query(observed.centres[rows], [2, 3])[1]]
            squares = (standard[near] - standard[rows, None]) ** 2
            contrasts[rows] = max(float(np.nansum(squares) / max(np.isfinite(squares).sum(), 1)), 1e-4)
    return contrasts
