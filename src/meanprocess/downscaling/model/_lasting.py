"""What a record of stations shows of the components that last, kept so that a model can be used without them.

For a lasting component, n steps say as much as n copies of their mean. So each row's mean residual is kept, and is
observed again at steps so long ago that nothing else carries over from them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices
from meanprocess.downscaling.model._memory import Timeline
from meanprocess.downscaling.model._residuals import Residuals
from meanprocess.process import Link

# Neighbouring steps are not independent, so a record counts as this many at most. They lie so many days apart.
_MOST_COPIES, _APART = 32, 1e9
# A row is the one that was kept if it lies within this share of the distance between its source's rows.
_SAME_PLACE = 0.25


class Lasting(NamedTuple):
    """The stations and the cells that they lie in, each with the `mean` of its standard residuals at `n_steps`."""

    centres: Array
    source: Indices
    mean: Array
    n_steps: Indices

    @classmethod
    def of(cls, residuals: Residuals) -> Lasting:
        observed = residuals.observations
        assert observed.under is not None
        stations = np.flatnonzero(observed.source == observed.source[-1])
        rows = np.union1d(stations, observed.under.indices)
        read = np.isfinite(residuals.standard[stations]).any(axis=0) & (residuals.scale > 0)
        count = np.isfinite(residuals.standard[rows][:, read]).sum(axis=1)
        rows, count = rows[count > 0], count[count > 0]
        mean = np.nansum(residuals.standard[rows][:, read], axis=1) / count
        return cls(observed.centres[rows], observed.source[rows], mean, count)

    def observed_again(self, residuals: Residuals, link: Link, spacings: list[float]) -> Residuals:
        """These residuals, followed by the copies, once for each series."""
        observed, n_copies = residuals.observations, min(int(self.n_steps.max()), _MOST_COPIES)
        copies = np.full((len(observed), n_copies), np.nan)
        for source in np.unique(self.source):
            kept = np.flatnonzero(self.source == source)
            rows = np.flatnonzero((observed.source == source) & np.isfinite(observed.centres).all(axis=1))
            distance, nearest = KDTree(self.centres[kept]).query(observed.centres[rows])
            same = distance <= _SAME_PLACE * spacings[source]
            rows, kept = rows[same], kept[nearest[same], None]
            copies[rows] = np.where(np.arange(n_copies) < self.n_steps[kept], self.mean[kept], np.nan)
        series = np.unique(residuals.timeline.series)
        timeline = Timeline(np.repeat(series, n_copies), np.tile(-_APART * (1.0 + np.arange(n_copies)), series.size))
        level, scale = float(np.nanmean(residuals.level)), float(np.sqrt(np.mean(residuals.scale**2)))
        standard = np.tile(copies, series.size)
        return residuals.followed_by(timeline, link(level + scale * standard), standard, level, scale)
