"""Whether a map has a record's own weather, as a reanalysis does, or runs free, as a climate model does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from meanprocess._types import Array, Indices
from meanprocess.downscaling._groups import evenly
from meanprocess.downscaling.model._climate import Sample, mean_of_known

# With no more steps in common than this, a correlation shows nothing.
FEW_SHARED_STEPS = 12
# Anomalies pair if they correlate by three times what shifted ones do, within these limits.
_CORRELATIONS = (0.2, 0.5)
_HARMONICS, _SHIFTS, _MOST_ROWS = 4, 8, 200


class Run(NamedTuple):
    """The first map's values in the rows of a `source`, beside a `record` of the truth there.

    Parameters
    ----------
    source : int
        The map's own cells, whose record comes from the history; or stations, which hold its values at their places.
    years, hours : ndarray of shape (n_slices,)
    reference : Sample
        Its values in the record's years, of shape (n_members, n_rows, n_steps).
    stated : bool
        Whether the user said that it runs free. Otherwise its cells' values are to show it.
    """

    source: int
    years: Array
    hours: Indices
    reference: Sample
    record: Sample
    stated: bool

    def sample(self, values: Array, slices: Indices) -> Sample:
        return Sample(values, self.years[slices], self.hours[slices])


def _anomalies(sample: Sample, trend: bool) -> Array:
    """Each row less its seasons and perhaps its `trend`, which a model that runs free shares with the record too."""
    angles = 2 * np.pi * sample.years[:, None] * np.arange(_HARMONICS + 1)
    design = np.column_stack([np.cos(angles), np.sin(angles), trend * (sample.years - sample.years.mean()) / 10])
    centred = sample.values - mean_of_known(sample.values)
    return np.asarray(centred - np.nan_to_num(centred) @ np.linalg.pinv(design, 1e-3).T @ design.T)


def follows(hindcast: Array, record: Sample) -> bool | None:
    """Whether a map's `hindcast` of the record's dates, by member, has its weather. None if they share too few."""
    both = np.isfinite(hindcast + record.values)
    rows = np.flatnonzero(both.any(axis=(0, 2)))
    rows, steps = rows[evenly(rows.size, _MOST_ROWS)], both.any(axis=(0, 1))
    # One hour of the day has no daily cycle.
    steps &= record.hours == np.bincount(record.hours[steps], minlength=1).argmax()
    if steps.sum() <= FEW_SHARED_STEPS:
        return None
    own, true = (
        np.nan_to_num(_anomalies(record.holding(np.where(both[:, rows], each, np.nan)).take(steps), trend=True))
        for each in (hindcast[:, rows], record.values[rows])
    )
    own, true = (each / np.linalg.norm(each, axis=2, keepdims=True).clip(min=1e-150) for each in (own, true))
    varied = max(np.count_nonzero(own.any(axis=2) & true.any(axis=2)), 1)
    shifts = np.arange(_SHIFTS + 1) * steps.sum() // (_SHIFTS + 1)
    found, *shifted = (np.sum(np.roll(own, shift, axis=2) * true) / varied for shift in shifts)
    return bool(found > np.clip(3 * np.sqrt(np.mean(np.square(shifted))), *_CORRELATIONS))


def climates_differ(reference: Sample, record: Sample) -> bool:
    """Whether a map's years, which are not the record's, differ from them by more than chance and a trend allow.

    Ranks show drizzle as they show a bias. A trend moves the level of the whole map far more than its pattern.
    """
    reference, record = reference.in_seasons_of(record), record.in_seasons_of(reference)
    rows = np.flatnonzero(np.isfinite(reference.values).any(axis=1) & np.isfinite(record.values).any(axis=1))
    if not rows.size:
        return False
    rows, count = rows[evenly(rows.size, _MOST_ROWS)], reference.years.size
    joined = Sample(*map(np.hstack, zip(*(each.of_rows(rows) for each in (reference, record)), strict=True)))
    ranks = _anomalies(joined.holding(rankdata(joined.values, axis=1, nan_policy="omit")), trend=False)
    yearly = [_yearly_means(reference.holding(ranks[:, :count])), _yearly_means(record.holding(ranks[:, count:]))]
    levels = [mean_of_known(each, axis=0) for each in yearly]
    patterns = [each - level for each, level in zip(yearly, levels, strict=True)]
    apart = reference.years.mean() - record.years.mean()
    return _differ(levels, drift=apart / 5) or _differ(patterns, drift=apart / 20)


def _yearly_means(sample: Sample) -> Array:
    """Of shape (n_rows, n_years), without the years that are mostly missing."""
    years = sample.year_numbers
    full = np.flatnonzero(2 * np.bincount(years) > np.bincount(years).max())
    return np.hstack([mean_of_known(sample.values[:, years == year]) for year in full])


def _differ(yearly: Sequence[Array], drift: float) -> bool:
    """By four standard errors, beyond one year's standard deviation and a `drift` of so many more."""
    one, other = yearly
    gap = np.nansum((mean_of_known(one) - mean_of_known(other)) ** 2)
    squares = sum(np.nansum((each - mean_of_known(each)) ** 2) for each in (one, other))
    counts = np.array([one.shape[1], other.shape[1]])
    return bool(gap > squares / max(counts.sum() - 2, 1) * (1 + drift**2 + 16 * np.sum(1 / counts)))
