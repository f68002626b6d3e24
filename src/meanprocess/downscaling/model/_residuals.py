"""Observations as the process sees them: behind the link, less each slice's level, and over its scale."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices
from meanprocess.downscaling._groups import alike_columns
from meanprocess.downscaling.model._memory import Levels, Timeline
from meanprocess.downscaling.model._observations import Observations, Source
from meanprocess.process import Link

# How many values the spread among a source's counts as, at most, in a slice's scale: a trusted source's, and another's.
_TRUSTED_WEIGHT, _OTHER_WEIGHT = 30, 5
_FEW_VALUES, _FEW_SLICES = 5, 8
# A biased source is flat in a slice where it has less than this share of the variance that it should.
_FLAT = 0.03


@dataclass(frozen=True, eq=False)
class Residuals:
    """
    Parameters
    ----------
    standard, variance : ndarray of shape (n_rows, n_slices)
        NaN where there is nothing to learn from; and the known error.
    level, level_variance, scale : ndarray of shape (n_slices,)
        A level is only in doubt at a step with no value, and is NaN where no other step shows it.
    offsets : ndarray of shape (n_sources, n_slices)
        What was taken from each source's values besides the level.
    flat : ndarray of shape (n_sources, n_slices)
        What a biased source read where it was flat and the trusted ones were not, and so was set aside. Otherwise NaN.
    """

    observations: Observations
    timeline: Timeline
    standard: Array
    variance: Array
    level: Array
    level_variance: Array
    scale: Array
    offsets: Array
    flat: Array

    def take(self, rows: Indices) -> Residuals:
        observations = self.observations.take(rows)
        return replace(self, observations=observations, standard=self.standard[rows], variance=self.variance[rows])

    def of_slices(self, slices: Indices) -> Residuals:
        if slices.size == self.level.size and (np.diff(slices) == 1).all():
            return self
        parts = (self.standard, self.variance, self.level, self.level_variance, self.scale, self.offsets, self.flat)
        observations, timeline = self.observations.of_slices(slices), self.timeline.take(slices)
        return Residuals(observations, timeline, *(part[..., slices] for part in parts))

    def followed_by(self, timeline: Timeline, values: Array, standard: Array, level: float, scale: float) -> Residuals:
        """With further slices, which have one level and one scale, and no known error."""
        observed, count = self.observations, timeline.days.size
        blank = observed.of_slices(np.zeros(count, np.intp))
        blank = replace(blank, values=values, exact=blank.exact & False, amounts=np.nan * values)
        further: tuple[Array | float, ...] = (standard, 0.0, level, 0.0, scale, 0.0, np.nan)
        own = (self.standard, self.variance, self.level, self.level_variance, self.scale, self.offsets, self.flat)
        parts = (
            np.concatenate([part, np.broadcast_to(more, (*part.shape[:-1], count))], axis=-1)
            for part, more in zip(own, further, strict=True)
        )
        observed = observed.followed_by([replace(blank, variance=np.zeros(values.shape))])
        return Residuals(observed, self.timeline.followed_by(timeline), *parts)

    @property
    def known(self) -> Array:
        """The known error, or NaN where there is no value."""
        return np.where(np.isfinite(self.standard), self.variance, np.nan)

    def groups(self) -> Iterator[tuple[Indices, Indices]]:
        """Slices that can share a factorisation, and the rows that they see."""
        for slices in alike_columns(self.known):
            yield slices, np.flatnonzero(np.isfinite(self.standard[:, slices[0]]))

    def with_blanks_filled(self, levels: Levels) -> Residuals:
        """A step with no value takes its level from the steps around, and a scale that is as large on average."""
        level, variance = levels.filled(self.level, self.timeline)
        blank = np.isnan(self.level) & np.isfinite(level)
        if not blank.any():
            return self
        usual = np.sqrt(np.mean(self.scale[np.isfinite(self.level)] ** 2))
        variance = variance + self.level_variance
        return replace(self, level=level, level_variance=variance, scale=np.where(blank, usual, self.scale))


def behind_link(observed: Observations, link: Link, usual: Array | float = 0.0) -> tuple[Array, Array]:
    """The values less the `usual` ones, and their known error, where the link is linearised at each."""
    values = np.where(np.isinf(observed.variance), np.nan, observed.values)
    latent = link.inverse(link.inside(values))
    slope = link.slope(latent)
    return latent - usual, np.where(np.isfinite(values), observed.variance, 0) / np.where(slope > 0, slope, 1) ** 2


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
    level = _first_known(np.where(trusted & (count > 0), mean, np.nan))
    spread = _first_known(np.where(trusted & (count > 2), variance, np.nan))
    found = []
    for source, counts, means, variances in zip(sources, count, mean, variance, strict=True):
        varied = variances[(counts > 1) & (variances > 0)]
        source = source._replace(typical=float(np.median(varied)) if varied.size else 0.0)
        if source.biased and (both := np.isfinite(level + means)).any():
            own, true = means[both] - means[both].mean(), level[both] - level[both].mean()
            # Ridge towards a slope of one, which a few slices cannot overrule.
            ridge = _FEW_SLICES * np.mean((own - true) ** 2) + 1e-3 * source.typical + 1e-300
            slope = float((own @ true + ridge) / (own @ own + ridge))
            source = source._replace(offset=float(level[both].mean() - slope * means[both].mean()), slope=slope)
            both = np.isfinite(spread) & (counts > 2)
            if spread[both].sum() > 0 and variances[both].sum() > 0:
                source = source._replace(ratio=float(variances[both].sum() / spread[both].sum()))
        found.append(source)
    return found


def standardised(
    observed: Observations,
    sources: Sequence[Source],
    link: Link,
    timeline: Timeline | None = None,
    usual: Array | float = 0.0,
    pooling: float = 0.0,
) -> Residuals:
    """Give each slice its own level and scale. See `Model` for `pooling`."""
    latent, error = behind_link(observed, link, usual)
    count, mean, variance = _moments(latent, observed.source, len(sources))
    biased, offset, slope, ratio = (
        np.array([getattr(source, key) for source in sources])[:, None]
        for key in ("biased", "offset", "slope", "ratio")
    )
    scale = _scales(sources, count, variance, error, pooling)
    divisor = np.where(scale > 0, scale, np.inf)
    mean = mean - scale * _sampling_shift((latent - mean[observed.source]) / divisor, observed.source, len(sources))
    implied = offset + slope * mean
    level = _first_known(np.vstack([np.where(biased, np.nan, mean), implied]))
    offsets = np.nan_to_num(mean - implied)
    standard = (latent - offsets[observed.source] - level) / divisor
    # A product that is flat where the trusted values are not has missed the event, and cannot say where it was.
    trusted = np.max(np.where(biased | (count < _FEW_VALUES - 1), 0, variance), axis=0)
    flat = biased & (count > 1) & (variance < _FLAT * ratio * trusted)
    standard[flat[observed.source]] = np.nan
    error = error / divisor**2 + (observed.slack * _contrasts(observed, standard))[:, None]
    if link.bounded:
        # A slice that is the same everywhere needs no margin from the bounds.
        values = _moments(np.where(np.isnan(latent), np.nan, observed.values), 0 * observed.source, 1)[1][0]
        uniform = (scale == 0) & ~np.atleast_2d(usual).any(axis=0)
        level = np.where(uniform & np.isin(values, [link.low, link.high]), link.inverse(values), level)
    read = _moments(latent + usual, observed.source, len(sources))[1] if flat.any() else mean
    timeline = timeline or Timeline.unrelated(level.size)
    certain = np.zeros(level.size)
    return Residuals(observed, timeline, standard, error, level, certain, scale, offsets, np.where(flat, read, np.nan))


def _scales(sources: Sequence[Source], count: Array, variance: Array, error: Array, pooling: float) -> Array:
    """Each slice's standard deviation, from each source's `count` and `variance` in it."""
    biased, ratio, typical = (
        np.array([getattr(source, key) for source in sources])[:, None] for key in ("biased", "ratio", "typical")
    )
    weight = (count - 1).clip(0, np.where(biased, _OTHER_WEIGHT, _TRUSTED_WEIGHT))
    # A handful of values cannot show how much a slice varies.
    borrowed = (count > 0) * (_FEW_VALUES - count).clip(min=0)
    total = np.sum((weight * variance + borrowed * typical) / ratio, axis=0)
    scale = np.sqrt(total / np.sum(weight + borrowed, axis=0).clip(min=1))
    if pooling and typical.any():
        usual = np.sqrt((typical / ratio)[typical > 0].mean())
        scale = np.where(scale > 0, scale ** (1 - pooling) * usual**pooling, 0)
    if error.any():
        noise = np.sqrt(error.sum(axis=0) / count.sum(axis=0).clip(min=1))
        scale = np.where(scale > 0, scale, noise)
        if scale.size > _FEW_SLICES:
            # Slices with one scale and one error share a factorisation, and a scale need not be exact.
            steps = np.log2(np.maximum(scale / noise.max(), 1e-30))
            scale = np.where(scale > 0, noise.max() * 2 ** (np.round(4 * steps) / 4), 0)
    return np.asarray(scale)


def _sampling_shift(departures: Array, source: Indices, n_sources: int) -> Array:
    """How far each source's mean in each slice is moved by which of its rows were seen, each being high or low."""
    seen = np.isfinite(departures)
    shift = np.zeros((n_sources, seen.shape[1]))
    if (seen == seen[:, :1]).all():
        return shift
    for _ in range(3):
        # One imagined slice of no departure keeps a row that was seen once from claiming all of it.
        effects = np.nansum(departures + shift[source], axis=1, keepdims=True) / (1 + seen.sum(axis=1, keepdims=True))
        shift = np.nan_to_num(_moments(np.where(seen, effects, np.nan), source, n_sources)[1])
    return shift


def standardised_counts(observed: Observations, timeline: Timeline) -> Residuals:
    """Log risks against each slice's overall one. They are a first guess, which the Poisson likelihood refines."""
    exposure = np.where(np.isfinite(observed.values), observed.extent, np.nan)
    cases = observed.values * exposure
    at_risk = np.where(np.isfinite(cases).any(axis=0), np.nansum(exposure, axis=0), np.nan)
    overall = (np.nansum(cases, axis=0) + 0.5) / at_risk
    # One imagined case at the overall rate keeps a cell with none from claiming a rate of exactly zero.
    risk = (np.nansum(cases, axis=1) + 1) / (np.nansum(exposure * overall, axis=1) + 1)
    expected = exposure * overall * risk[:, None]
    standard = np.log(risk)[:, None] + cases / expected - 1
    variance = np.nan_to_num((1 + observed.variance * exposure**2 / expected) / expected)
    variance = variance + (observed.slack * _contrasts(observed, standard))[:, None]
    zeros, ones = np.zeros(overall.size), np.ones(overall.size)
    return Residuals(
        observed, timeline, standard, variance, np.log(overall), zeros, ones, zeros[None], np.nan * ones[None]
    )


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
