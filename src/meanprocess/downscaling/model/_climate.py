"""A model that runs free shares a record's climate but not its days, so only distributions can be compared.

Such a source sees the field through a monotone mapping of its own, by row, season and member. A value x at the rank τ
among those of its season and its decades stands for

    Q_record(τ) + x − Q_reference(τ)        or, above a floor,        Q_record(τ) · x / Q_reference(τ)

where the reference is the model's own values in the record's years (Cannon, Sobie and Murdock 2015). So the change in
each quantile is the model's, however far that goes. What the values stand for is then observed like any other value.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling._groups import compact_groups, evenly, members
from meanprocess.downscaling.model._memory import Timeline
from meanprocess.errors import InputError
from meanprocess.linalg import eigen
from meanprocess.process import Link

FEWEST_YEARS = 2
# There is a mapping for the middle of each month, and a window about every fifteenth year.
_SEASONS, _PERIOD = 12, 15.0
# A window with fewer steps than this cannot rank them, and is filled up from the reference.
_FEWEST_STEPS = 20
# A ratio makes the model's change at most this many times as large, which matters where the model is all but dry.
# A trace is this share of its mean.
_MOST_GAIN, _TRACE = 3.0, 0.05
# Rows are mixed in groups of this size, each seen with so many rows in all. The ridge is for as many steps as rows.
_GROUP_ROWS, _ROWS_IN_VIEW, _RIDGE = 32, 96, 0.02


class Sample(NamedTuple):
    """`values` with steps along the last axis, each at a date in `years`, such as 1990.5, and at an hour of the day."""

    values: Array
    years: Array
    hours: Indices

    def take(self, steps: Indices | Mask) -> Sample:
        return Sample(self.values[..., steps], self.years[steps], self.hours[steps])

    def known(self) -> Sample:
        """The steps that have any value."""
        return self.take(np.flatnonzero(np.isfinite(self.values).any(axis=tuple(range(self.values.ndim - 1)))))

    def of_rows(self, rows: Indices | Mask) -> Sample:
        return self.holding(self.values[..., rows, :])

    def holding(self, values: Array) -> Sample:
        return self._replace(values=values)

    def at_hour(self, hour: int) -> Sample:
        """The steps at the hour of the day that is nearest to this one."""
        gaps = (self.hours - hour + 11.9) % 24 - 11.9
        return self.take(gaps == gaps[np.abs(gaps).argmin()])

    def in_seasons_of(self, other: Sample) -> Sample:
        """The steps at times of the year that the other has too."""
        known = np.unique(other.years % 1)
        gaps = KDTree(known[:, None] % 1, boxsize=1).query(self.years[:, None] % 1)[0]
        step = np.median(np.diff(np.unique(other.years))) if other.years.size > 1 else 0.0
        return self.take(gaps <= max(0.6 * step, 2 / 365))

    @property
    def year_numbers(self) -> Indices:
        """Each step's year, counted from zero. Years are cut where the steps pause, so that a winter stays whole."""
        phases = np.unique(self.years % 1)
        gaps = np.diff(phases, prepend=phases[-1] - 1)
        start = phases[gaps.argmax()] if gaps.max() > 2 / _SEASONS else self.years.min()
        return np.unique(np.floor(self.years - start + 1e-4), return_inverse=True)[1]

    @property
    def n_years(self) -> int:
        """In units of the fullest."""
        return round(self.years.size / np.bincount(self.year_numbers).max()) if self.years.size else 0


def _weights(distance: Array) -> Array:
    """Of knots one apart. They sum to one, and a step that is all but on a knot has that one alone."""
    return np.asarray(((0.9 - np.abs(distance)) / 0.8).clip(0, 1))


def season_weights(years: Array) -> Array:
    """Of shape (n_steps, n_seasons)."""
    months = _SEASONS * years[:, None] - (np.arange(_SEASONS) + 0.5)
    return _weights((months + _SEASONS / 2) % _SEASONS - _SEASONS / 2)


def mean_of_known(values: Array, axis: int = -1) -> Array:
    """NaN where there are none. The axis is kept."""
    count = np.isfinite(values).sum(axis=axis, keepdims=True)
    return np.asarray(np.nansum(values, axis=axis, keepdims=True) / np.where(count > 0, count, np.nan))


def _quantiles(ordered: Array, levels: Array) -> Array:
    """Each row's at its own `levels`. The rows are sorted, with any NaN last."""
    count = np.isfinite(ordered).sum(axis=1, keepdims=True)
    last = (count - 1).clip(min=0)
    place = (levels * count - 0.5).clip(0, last)
    below = place.astype(np.intp)
    low, high = (np.take_along_axis(ordered, each, 1) for each in (below, np.minimum(below + 1, last)))
    return np.asarray(low + (place - below) * (high - low))


def _levels(values: Array) -> Array:
    """Those of the values, once each row is sorted."""
    return np.asarray((np.arange(values.shape[1]) + 0.5) / np.isfinite(values).sum(axis=1, keepdims=True).clip(min=1))


def _order(values: Array) -> Indices:
    """Each row's steps from least to greatest. Of two dry days, that with more rain elsewhere is the wetter."""
    scattered = np.arange(values.shape[1]) * 0.6180339887 % 1
    steps = np.lexsort([scattered, np.nansum(values, axis=0, dtype=np.float64).astype(np.float32)])
    return np.asarray(steps[np.argsort(values[:, steps], axis=1, kind="stable")])


def _placed(ordered: Array, order: Indices) -> Array:
    found = np.empty_like(ordered)
    np.put_along_axis(found, order, ordered, 1)
    return found


def _power(matrix: Array, exponent: float, ridge: float = 0.0) -> Array:
    values, vectors = eigen(matrix)
    return np.asarray(vectors * (values.clip(min=0) + ridge) ** exponent @ vectors.T)


def _correlations(scores: Array) -> Array:
    """Each pair's, over the steps that both have."""
    known, scores = np.isfinite(scores) * 1.0, np.nan_to_num(scores)
    return np.asarray(scores @ scores.T / (known @ known.T).clip(min=1))


def transport(given: Array, wanted: Array, ridge: float) -> Array:
    """The linear map from one covariance to another that moves each vector least (Olkin and Pukelsheim 1982).

    With the `ridge` on both, a direction in which neither varies is left alone.
    """
    root, inverse = _power(given, 0.5, ridge), _power(given, -0.5, ridge)
    return np.asarray(inverse @ _power(root @ _power(wanted, 1.0, ridge) @ root, 0.5) @ inverse)


def _neighbourhoods(places: Array) -> list[tuple[Indices, Indices]]:
    """Groups of close rows, each with the rows around it."""
    if len(places) <= _ROWS_IN_VIEW:
        return [(np.arange(len(places)),) * 2]
    tree, found = KDTree(places), []
    for own in members(compact_groups(places, _GROUP_ROWS)):
        centre = places[own].mean(axis=0)
        reach = tree.query(centre, [_ROWS_IN_VIEW])[0][0] * (1 + 1e-6)
        found.append((own, np.union1d(own, tree.query_ball_point(centre, reach))))
    return found


class _Window(NamedTuple):
    """`values` of shape (n_rows, n_steps), and the weight that the window has at each step."""

    values: Array
    weights: Array

    @property
    def mean(self) -> Array:
        total = np.isfinite(self.values) @ self.weights
        return np.asarray(np.nan_to_num(self.values) @ self.weights / np.where(total > 0, total, np.nan))[:, None]


class _SeasonMapping:
    """From the `reference` to the `record`. If `relative`, both are amounts above a floor."""

    def __init__(
        self, reference: _Window, record: _Window, groups: list[tuple[Indices, Indices]], relative: bool
    ) -> None:
        self._relative, self._steps, self._means = relative, reference.values, (record.mean, reference.mean)
        self._reference, self._record = np.sort(reference.values), np.sort(record.values)
        self._wetness = np.nansum(reference.mean) / (np.nansum(record.mean) or 1.0)
        mapped = _quantiles(self._record, _levels(reference.values)) + 0 * self._reference
        given = self._scores(_placed(mapped, _order(reference.values)))
        self._mixing = self._transport(given, self._scores(record.values), groups)

    def _scores(self, values: Array) -> Array:
        """Standardised. A root keeps a few storms from deciding how rain goes together."""
        values = np.sqrt(values) if self._relative else values
        anomalies = values - mean_of_known(values)
        return np.asarray(anomalies / np.sqrt(mean_of_known(anomalies**2)).clip(min=1e-150))

    @staticmethod
    def _transport(given: Array, wanted: Array, groups: list[tuple[Indices, Indices]]) -> Matrix:
        """A model is smoother than the truth from cell to cell, or rougher, which the fine field would inherit."""
        parts = []
        for own, near in groups:
            ridge = _RIDGE * near.size / min(given.shape[1], wanted.shape[1])
            block = transport(_correlations(given[near]), _correlations(wanted[near]), ridge)
            parts.append(
                (block[np.searchsorted(near, own)].ravel(), np.repeat(own, near.size), np.tile(near, own.size))
            )
        entries, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((entries, (rows, columns)), (len(given), len(given)))

    def _changed(self, record: Array, reference: Array, values: Array, trace: Array | float = 0.0) -> Array:
        """The record, with the change from the reference to the values. A `trace` is too little to change."""
        if not self._relative:
            return record + values - reference
        offset = np.maximum(self._wetness * record / _MOST_GAIN - reference, trace) + 1e-300
        return np.asarray(record * (values + offset) / (reference + offset))

    def __call__(self, run: _Window) -> Array:
        count = run.weights.size
        lent = evenly(self._steps.shape[1], max(_FEWEST_STEPS - count, 0))
        run = _Window(np.hstack([run.values, self._steps[:, lent]]), np.append(run.weights, np.ones(lent.size)))
        found = run._replace(values=self._by_quantile(run.values))
        # Ratios of quantiles do not keep the ratio of the means, and steps that swap ranks differ in weight.
        wanted = self._changed(*self._means, run.mean)
        if self._relative:
            return np.asarray(found.values * (wanted / found.mean.clip(min=1e-300)).clip(0.5, 2))[:, :count]
        return np.asarray(found.values + wanted - found.mean)[:, :count]

    def _by_quantile(self, values: Array) -> Array:
        order, levels = _order(values), _levels(values)
        ordered = np.take_along_axis(values, order, 1)
        record, reference = _quantiles(self._record, levels) + 0 * ordered, _quantiles(self._reference, levels)
        found = np.sort(self._changed(record, reference, ordered, _TRACE * mean_of_known(self._reference)))
        scores = self._scores(_placed(record, order))
        mixed = np.take_along_axis(self._mixing @ np.nan_to_num(scores) + 0 * scores, order, 1)
        # Mixing settles only which step has which rank, so each row keeps its distribution.
        reordered = np.take_along_axis(order, np.argsort(mixed.astype(np.float32), axis=1, kind="stable"), 1)
        return _placed(found, reordered)


class Mapping:
    """From a model's `reference` values to the `record`, for rows at these `places`.

    With a `floor`, such as no rain, changes are ratios of the amounts above it. Otherwise they are differences.
    """

    def __init__(self, reference: Sample, record: Sample, places: Array, floor: float | None) -> None:
        self._reference, self._record = reference.in_seasons_of(record), record.in_seasons_of(reference)
        self._groups, self._floor = _neighbourhoods(places), floor
        self._middle = float(reference.years.mean())

    def _above(self, values: Array) -> Array:
        return values if self._floor is None else (values - self._floor).clip(min=0)

    def _of_season(self, season: int, hour: int) -> _SeasonMapping:
        samples = [each.take(season_weights(each.years)[:, season] > 0) for each in (self._reference, self._record)]
        if not all(each.years.size for each in samples):
            raise InputError(
                f"coarse has steps in or beside month {season + 1} of the year, but it and the record do not both have "
                "that season in the record's years, so it cannot be corrected. Select the seasons that both have."
            )
        samples = [each.at_hour(hour) for each in samples]
        reference, record = (
            _Window(self._above(each.values), season_weights(each.years)[:, season]) for each in samples
        )
        return _SeasonMapping(reference, record, self._groups, self._floor is not None)

    def __call__(self, run: Sample) -> Array:
        """What one series of the model stands for. Each step blends two seasons' mappings, in two windows of years."""
        found, seasons = np.zeros(run.values.shape), season_weights(run.years)
        periods, touched = (run.years - self._middle) / _PERIOD, np.nonzero(seasons)
        for hour, season in np.unique([run.hours[touched[0]], touched[1]], axis=1).T:
            mapping, own = self._of_season(season, hour), seasons[:, season] * (run.hours == hour)
            for period in range(int(np.floor(periods.min())), int(np.ceil(periods.max())) + 1):
                weights = own * _weights(periods - period)
                if (steps := np.flatnonzero(weights)).size:
                    found[:, steps] += weights[steps] * mapping(
                        _Window(self._above(run.values[:, steps]), weights[steps])
                    )
        return found + (self._floor or 0.0)

    def error(self, start: float) -> MappingError:
        """From how much the record's years differ. The reference is taken to vary as much, once it is mapped."""
        values, years = self._above(self._record.values), self._record.year_numbers
        known, by_year = np.isfinite(values) * 1.0, np.eye(years.max() + 1)[years]
        root = np.zeros((len(values), _SEASONS, by_year.shape[1]))
        for season, weights in enumerate(season_weights(self._record.years).T):
            inside = by_year * (weights > 0)[:, None]
            counts, sums = known @ inside, np.nan_to_num(values) @ inside
            total = counts.sum(axis=1, keepdims=True).clip(min=1)
            mean, shares = sums.sum(axis=1, keepdims=True) / total, counts / total
            # The jackknife over years: what leaving each out does to the mean.
            moves = (sums / total - shares * mean) / np.sqrt(1 - shares).clip(min=1e-3)
            root[:, season] = moves if self._floor is None else moves / mean.clip(min=1e-300)
        both = np.sqrt(1 + self._record.n_years / self._reference.n_years)
        return MappingError(both * root, self._floor, start)


class MappingError(NamedTuple):
    """A mapping that was learned from few years is off, by the same in every year. No value of the model can show it.

    Parameters
    ----------
    root : ndarray of shape (n_rows, n_seasons, n_years)
        Of the errors' covariance. With a `floor`, they are errors in the log of the amount above it.
    start : float
        The date of the first slice, in years.
    """

    root: Array
    floor: float | None
    start: float

    def take(self, rows: Indices) -> MappingError:
        return self._replace(root=self.root[rows])

    def _seasons(self, timeline: Timeline) -> Array:
        return season_weights(self.start + timeline.days / timeline.year)

    def _log_variance(self, timeline: Timeline) -> Array:
        seasons = self._seasons(timeline)
        return np.asarray(np.einsum("rjt,tj->rt", self.root @ self.root.swapaxes(1, 2) @ seasons.T, seasons))

    def _effect(self, link: Link, latent: Array) -> Array:
        """How far an error of one moves the field behind the link. That is a power of the amount above any floor."""
        if self.floor is None:
            return np.ones_like(latent)
        return np.asarray((link(latent) - self.floor).clip(min=0) / link.slope(latent).clip(min=1e-300))

    def variance(self, rows: Indices, timeline: Timeline, link: Link, latent: Array) -> Array:
        """At units in these `rows`, where the field is `latent`, of shape (n_units, n_slices)."""
        return np.asarray(self._log_variance(timeline)[rows] * self._effect(link, latent) ** 2)

    def added_to(self, draws: Array, rows: Indices, timeline: Timeline, link: Link, seed: int) -> Array:
        """`draws` have one more axis. Their errors are centred, so that on average they have the best mapping."""
        normals = np.random.default_rng([seed, 4]).standard_normal((self.root.shape[2], draws.shape[2]))
        errors = self._seasons(timeline) @ (self.root @ (normals - normals.mean(axis=1, keepdims=True)))
        if self.floor is None:
            return np.asarray(draws + errors[rows])
        factors, amounts = np.exp(errors), link(draws) - self.floor
        factors /= factors.mean(axis=2, keepdims=True)
        return np.where(amounts > 0, link.inverse(self.floor + amounts * factors[rows]), draws)

    def root_of_sums(self, weights: Matrix, rows: Indices, timeline: Timeline, mean: Array) -> Array:
        """That of the covariance of weighted sums of the units, of shape (n_sums, n_slices, n_years)."""
        by_slice = zip(self._effect(Link(), mean).T, self._seasons(timeline), strict=True)
        return np.stack([weights @ (effect[:, None] * (own @ self.root)[rows]) for effect, own in by_slice], axis=1)


def nearby_means(places: Array, wanted: Array) -> Matrix:
    """Weights by inverse squared distance on the four nearest `places`, of shape (n_wanted, n_places)."""
    distances, nearest = KDTree(places).query(wanted, np.arange(min(4, len(places))) + 1)
    weights = 1 / (distances**2 + 1e-12 * distances.max() ** 2 + 1e-300)
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.arange(len(wanted) + 1) * nearest.shape[1]
    return sparse.csr_array((weights.ravel(), nearest.ravel(), starts), (len(wanted), len(places)))
