"""The constraint that fine values reproduce every exact coarse one."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling._groups import alike_columns
from meanprocess.downscaling.model import normalised
from meanprocess.downscaling.solve import Newton
from meanprocess.process import Link

# So far out that every link gives its bound exactly.
ON_THE_BOUND = 1e30
_ROOM = 0.5
# In the larger of a slice's scale and its worst first miss.
_MOST_SHIFT = 30
_MOST_STEPS, _MOST_INNER_STEPS = 80, 12


def _solver(response: Matrix) -> Any:
    # The ridge lets cells repeat, or nest, as long as they agree.
    return splu(sparse.csc_array(response + 1e-9 * sparse.eye_array(response.shape[0])))


def contradictions(shared: Matrix, values: Array, exact: Mask) -> Indices:
    """The exact cells whose values no fine field can reproduce together, given the mass that they share."""
    clashing, totals = np.zeros(len(values), bool), shared.sum(axis=1)
    for slices in alike_columns(exact):
        cells = np.flatnonzero(exact[:, slices[0]])
        if cells.size:
            wanted, response = values[np.ix_(cells, slices)], shared[cells][:, cells] / totals[cells, None]
            missed = np.abs(response @ _solver(response).solve(wanted) - wanted)
            allowed = 1e-3 * np.nanstd(values[:, slices], axis=0) + 1e-6 * np.abs(wanted).max(axis=0)
            clashing[cells] |= (missed > allowed).any(axis=1)
    return np.flatnonzero(clashing)


class Constraint:
    """Shifts in f, one for each of some cells, which a unit takes by its share in each."""

    def __init__(self, mass: Matrix) -> None:
        self.weights, self.shares, self._totals = normalised(mass), normalised(mass.T), mass.sum(axis=1)[:, None]
        self._coupled = np.diff(self.shares.indptr).max(initial=0) > 1

    @cached_property
    def _linear(self) -> Any:
        return _solver(self.weights @ self.shares)

    def shifts(self, residual: Array, slope: Array | None = None, damping: Array | float = 1e-200) -> Array:
        """Those that move each cell's mean by `residual`, where the link has this `slope` at each unit."""
        if slope is None:
            return np.asarray(self._linear.solve(residual)) if self._coupled else residual
        diagonal = self.weights @ slope + damping
        shift = residual / diagonal
        if not self._coupled:
            return np.asarray(shift)
        # Conjugate gradients for all fields at once. The system is symmetric in the metric of the cells' masses.
        direction, shift, left = shift, np.zeros_like(shift), residual
        size = np.sum(self._totals * left * direction, axis=0)
        for _ in range(_MOST_INNER_STEPS):
            moved = self.weights @ (slope * (self.shares @ direction)) + (damping + 1e-6 * diagonal) * direction
            length = size / np.sum(self._totals * direction * moved, axis=0).clip(min=1e-300)
            shift, left = shift + length * direction, left - length * moved
            size, last = np.sum(self._totals * left**2 / diagonal, axis=0), size
            direction = left / diagonal + size / last.clip(min=1e-300) * direction
        return np.asarray(shift)

    def meet(self, latent: Array, std: Array | None, link: Link, goal: Array, scale: Array) -> Array:
        """`latent`, of shape (n_units, n_fields), shifted until each cell's mean of E g(f) is its `goal`."""
        if not link.bounded:
            for _ in range(1 + 2 * self._coupled):
                latent = latent + self.shares @ self.shifts(goal - self.weights @ latent)
            return latent
        start, latent, active = latent, latent.copy(), np.arange(latent.shape[1])
        tolerance = 1e-11 * (np.abs(goal).max(axis=0) + link.scale)
        far = np.abs(goal - self.weights @ link.mean(latent, std)) * link.step / link.scale
        newton, smooth = Newton(link, goal, scale + far + 1e-9 * link.step), std is not None or not link.censored
        # Cells that share units may ask for what no field within the bounds can give, and would then pull against
        # each other without end. So a cell's whole shift is limited, and at the limit it gives way.
        total, limit = np.zeros(goal.shape), _MOST_SHIFT * newton.radius.max(axis=0) if self._coupled else np.inf
        limit, best, least = np.broadcast_to(limit, goal.shape), total.copy(), np.full(active.size, np.inf)
        for _ in range(_MOST_STEPS):
            reached = self.weights @ link.mean(latent[:, active], None if std is None else std[:, active])
            error = np.sum(self._totals * np.abs(newton.goal - reached), axis=0)
            better = error < least[active]
            best[:, active[better]], least[active[better]] = total[:, active[better]], error[better]
            free = total[:, active] * np.sign(newton.goal - reached) < limit[:, active]
            unsettled = np.abs(free * (newton.goal - reached)).max(axis=0) > tolerance[active]
            if not unsettled.any():
                return latent
            active, free = active[unsettled], free[:, unsettled]
            newton.keep(unsettled)
            residual, damping = newton(reached[:, unsettled], smooth)
            slope = link.slope(latent[:, active], None if std is None else std[:, active])
            step = self.shifts(free * residual, slope, np.where(free, damping, 1e30)).clip(
                -newton.radius, newton.radius
            )
            moved = (total[:, active] + step).clip(-limit[:, active], limit[:, active])
            latent[:, active] += self.shares @ (moved - total[:, active])
            total[:, active] = moved
        latent[:, active] = start[:, active] + self.shares @ best[:, active]
        return latent


class Conservation:
    """The exact `values`, of shape (n_cells, n_slices), of cells that some units fill whole."""

    def __init__(self, mass: Matrix, values: Array, exact: Mask, link: Link, scale: Array) -> None:
        self.mass, self.values, self.exact, self.link, self.scale = mass, values, exact, link, scale
        # A mean on a bound puts all of its cell there.
        self._pins = [
            (exact & (values == end), sign) for end, sign in ((link.low, -1), (link.high, 1)) if np.isfinite(end)
        ]
        sets = [(slices, np.flatnonzero(exact[:, slices[0]])) for slices in alike_columns(exact)]
        self.constraints = [(slices, cells, Constraint(mass[cells])) for slices, cells in sets if cells.size]

    def pin(self, latent: Array, std: Array) -> None:
        for cells, sign in self._pins:
            units = self.mass.T @ cells.astype(np.float64) > 0
            latent[units], std[units] = sign * ON_THE_BOUND, 0

    def damp(self, latent: Array, std: Array) -> None:
        """Shrink f's variation inside the cells that lie near a bound, in place.

        No unit of n can exceed n times its cell's distance from the bound, but a normal f has no such limit. So its
        spread s there becomes s / √(1 + (s / limit)²), which the cell's mean can still be reached with.
        """
        for slices, cells, constraint in self.constraints:
            values, weights, shares = self.values[np.ix_(cells, slices)], constraint.weights, constraint.shares
            room = np.minimum(values - self.link.low, self.link.high - values)
            inside = np.where(room > 0, values, self.link.inside(values))
            room /= self.link.slope(self.link.inverse(inside)).clip(min=1e-300)
            limit = _ROOM * room / weights.power(2).sum(axis=1)[:, None]
            free = np.abs(latent[:, slices]) < ON_THE_BOUND
            own = np.where(free, latent[:, slices], 0)
            centre = weights @ own / (weights @ free.astype(np.float64)).clip(min=1e-300)
            departure = free * (own - shares @ centre)
            spread = np.sqrt(weights @ (departure**2 + std[:, slices] ** 2))
            lost = shares @ (1 - limit / np.hypot(limit, spread).clip(min=1e-300))
            latent[:, slices] -= lost * departure
            std[:, slices] *= 1 - lost

    def meet(self, latent: Array, std: Array | None) -> None:
        """Shift `latent` in place. It has shape (n_units, n_slices, n_fields), and `std` (n_units, n_slices)."""
        count = latent.shape[2]
        for slices, cells, constraint in self.constraints:
            goal, scale = np.repeat(self.values[np.ix_(cells, slices)], count, 1), np.repeat(self.scale[slices], count)
            fields, width = latent[:, slices].reshape(len(latent), -1), None if std is None else std[:, slices]
            latent[:, slices] = constraint.meet(fields, width, self.link, goal, scale).reshape(len(latent), -1, count)

    def narrowed(self, latent: Array, std: Array, errors: Array) -> Array:
        """The spread of f that is left once its cell's mean of g(f) is known.

        Behind a link that mean leans on the units where g is steep. `errors`, of shape (n_units, n_samples), is a
        fixed sample of errors, with rows of unit length, which shows how those units go together.
        """
        slopes, left = self.link.slope(latent, std), std.copy()
        for slices, _, constraint in self.constraints:
            for each in slices:
                own, slope = std[:, [each]] * errors, slopes[:, [each]]
                shifts = constraint.weights @ (slope * own) / (constraint.weights @ slope).clip(min=1e-200)
                own -= constraint.shares @ shifts
                left[:, each] = np.sqrt(np.einsum("ij,ij->i", own, own)) * (std[:, each] > 0)
        return left

    def misses(self, mean: Array) -> str | None:
        """Bounds can make neighbours irreconcilable: one unit cannot be both all cloud and all clear."""
        misses = np.where(self.exact, np.abs(normalised(self.mass) @ mean - self.values), 0)
        missed = int((misses > 1e-3 * np.abs(self.values[self.exact]).max(initial=1e-300)).any(axis=1).sum())
        if not missed:
            return None
        return (
            f"{missed:,} coarse values are missed by up to {misses.max():.2g}, because they share fine units with "
            "cells on or near a bound. Use finer units, or ones that nest in the cells."
        )
