"""Values over intervals that are longer than a step. Such a mean is an embedding in time.

Each interval is a slice of its own, which sees every source's mean over it. The steps' errors have the covariance
C = scale · T · scale in time, so with W the intervals' weights on the steps, conditioning on the intervals' slices f̄ is

    f ← f + B (f̄ − W f),   B = C Wᵀ (W C Wᵀ)⁻¹.

B is the same for every unit, so the cells' means stay as they were.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling.field._conservation import ON_THE_BOUND, Conservation
from meanprocess.downscaling.field._draws import Draws
from meanprocess.downscaling.field._field import Estimate, Field
from meanprocess.downscaling.model import Model, Residuals, Units
from meanprocess.downscaling.solve import Newton

# Behind a link, the intervals' and the cells' means are restored in turn.
_ROUNDS, _NEWTON_STEPS = 6, 3


def gains(model: Model, residuals: Residuals) -> tuple[Matrix, Array]:
    """B, from each interval and its two neighbours, and the share of each step's variance that they explain."""
    timeline, prior = residuals.timeline, model.prior
    assert timeline.means is not None
    gain, explained = sparse.lil_array(timeline.means.shape), np.zeros(timeline.days.size)
    # Even a flat step must be able to take its part.
    scale = np.maximum(residuals.scale, 1e-3 * residuals.scale.max()) + 1e-100
    for record in timeline.records():
        intervals = record[timeline.is_mean[record]]
        for place, interval in enumerate(intervals):
            near = intervals[max(place - 1, 0) : place + 2]
            steps = np.unique(timeline.means[near].indices)
            own = np.isin(steps, timeline.means[[interval]].indices)
            correlation = np.tensordot(prior.structure.shares, prior.memory.correlations(timeline.days[steps]), 1)
            weights = timeline.means[near][:, steps].toarray() * scale[steps]
            to_means = correlation[own] @ weights.T
            regression = to_means @ np.linalg.pinv(weights @ correlation @ weights.T, hermitian=True)
            gain[np.ix_(steps[own], near)] = scale[steps[own], None] * regression
            explained[steps[own]] = np.sum(regression * to_means, axis=1)
    return sparse.csr_array(gain), explained.clip(0, 1)


def _in_time(matrix: Matrix, values: Array) -> Array:
    """The matrix times `values`, along their second axis."""
    moved = np.moveaxis(values, 1, 0)
    return np.asarray(np.moveaxis((matrix @ moved.reshape(len(moved), -1)).reshape(moved.shape), 0, 1))


class IntervalField(Field):
    """A field some of whose slices are means over others."""

    @cached_property
    def _solved(self) -> tuple[Indices, Matrix, Matrix, Array]:
        """The slices that the wanted ones need; and among those W, B and the variance explained."""
        means, (gain, explained) = self._all.timeline.means, gains(self.model, self._all)
        assert means is not None
        intervals = np.unique(gain[self._wanted].indices)
        slices = np.unique(np.concatenate([self._wanted, intervals, means[intervals].indices]))
        return slices, means[slices][:, slices], gain[slices][:, slices], explained[slices]

    def estimate(
        self,
        units: Units,
        kept: Mask | None = None,
        draws: Draws | None = None,
        advance: Callable[[float], None] | None = None,
        stations: Indices | None = None,
    ) -> Estimate:
        slices, _, gain, explained = self._solved
        apart = self.for_slices(slices)
        draws = draws and replace(draws, numbers=slices, timeline=apart.residuals.timeline)
        found, conservation = apart.estimate(units, kept, draws, advance, stations), apart.conservation(units, kept)
        std, free_std = (
            np.sqrt(each**2 * (1 - explained) + _in_time(gain.power(2), np.nan_to_num(each**2)))
            for each in (found.latent_std, found.free_std)
        )
        mean = found.mean()[..., None]
        latent = self._conditioned(found.latent[..., None], std, mean, conservation)[..., 0]
        drawn = (
            self._conditioned(found.latent_draws, None, found.draws(), conservation) if draws else found.latent_draws
        )
        std[np.abs(latent) > ON_THE_BOUND / 2] = 0
        found = replace(found, latent=latent, latent_std=std, free_std=free_std, latent_draws=drawn)
        by_slice = [each.name for each in fields(found) if each.name not in ("link", "unsupported", "samples")]
        places = np.searchsorted(slices, self._wanted)
        return replace(found, **{name: getattr(found, name)[:, places] for name in by_slice})

    def _conditioned(self, latent: Array, std: Array | None, values: Array, conservation: Conservation) -> Array:
        """`latent` and its `values` have shape (n_units, n_slices, n_fields)."""
        link, (_, means, gain, _) = self.model.link, self._solved
        if not link.bounded:
            return latent + _in_time(gain, np.nan_to_num(values - _in_time(means, values)))
        # A step moves with its own interval alone, and one on a bound puts all its steps there.
        within = sparse.csr_array(means.T > 0) * 1.0
        shape, pinned = sparse.csr_array(gain * within), np.where(np.abs(latent) > ON_THE_BOUND / 2, latent, 0)
        latent = np.where(_in_time(within, pinned) != 0, _in_time(within, pinned), latent)
        spread = None if std is None else std[..., None]
        response = sparse.csr_array(means * shape.T)
        for _ in range(_ROUNDS):
            newton = Newton(link, values, conservation.scale.max(keepdims=True) + 1e-100)
            for _step in range(_NEWTON_STEPS):
                residual, damping = newton(_in_time(means, link.mean(latent, spread)), smooth=std is not None)
                slope = np.maximum(_in_time(response, link.slope(latent, spread)), damping)
                latent = latent + _in_time(shape, np.nan_to_num(residual / slope))
            conservation.meet(latent, std)
        return latent
