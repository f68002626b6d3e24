"""Values that are not Gaussian, as Gaussian ones that give nearly the same posterior.

Behind a link g, a cell's mean of g(f) is not g of its mean of f. Inside the cell, f is taken to be normal about that
mean, so each row gives one equation of its own, however little of the map it holds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from meanprocess._types import Array, Mask
from meanprocess.downscaling.model import Residuals
from meanprocess.downscaling.solve._steps import Solver
from meanprocess.process import Link, Poisson, Sites, fit_sites

_ROUNDS, _NEWTON_STEPS, _MOST_GROWTH = 3, 4, 6
# A cell on a bound is fitted as if its mean were inside it by this share of what a mean f on the bound gives.
_NEARLY_DRY = 0.0075


class Solution(NamedTuple):
    """A solver, the known error that it was made with, and α for the values."""

    solver: Solver
    known: Array
    alpha: Array


# By row and slice, in standard units: the variance of f inside each row, and the amplitude there.
Inside = Callable[[Solution], tuple[Array, Array]]


class Newton:
    """Damped Newton steps that bring cells' means of g(f) to their `goal`. `radius` is a first limit on a step in f."""

    def __init__(self, link: Link, goal: Array, radius: Array) -> None:
        self.link, self.goal, self.radius = link, goal, np.broadcast_to(radius, goal.shape)
        self._last: Array = np.zeros(goal.shape)
        self._widest = _MOST_GROWTH * self.radius

    def __call__(self, reached: Array, smooth: bool) -> tuple[Array, Array]:
        """The miss to make up, and the damping to add to the slope."""
        residual, low, high = self.goal - reached, self.link.low, self.link.high
        if smooth:
            # Towards a bound the mean falls exponentially, so the miss is measured in logs.
            gaps = [(np.abs(self.goal - end), np.abs(reached - end)) for end in (low, high) if np.isfinite(end)]
            gaps = [(wanted.clip(min=1e-100), found.clip(min=1e-100)) for wanted, found in gaps]
            distance = sum(np.abs(np.log(wanted / found)) for wanted, found in gaps)
            residual = np.sign(residual) * distance / sum(1 / found for _, found in gaps)
        turn = np.sign(residual) * np.sign(self._last)
        self.radius = np.minimum(self.radius * np.where(turn < 0, 0.5, np.where(turn > 0, 1.5, 1)), self._widest)
        self._last = residual
        return residual, np.abs(residual) / self.radius + 1e-200

    def keep(self, fields: Mask) -> None:
        state = self.goal, self.radius, self._last, self._widest
        self.goal, self.radius, self._last, self._widest = (each[:, fields] for each in state)


def reachable(link: Link, values: Array, std: Array) -> Array:
    """The values, moved off the bounds so far that a normal f with this spread can have them as its mean of g(f)."""
    if not link.censored:
        return link.inside(values)
    bound = np.full(1, link.low if np.isfinite(link.low) else link.high)
    # At the bound itself the mean is this far inside it: 0.4 standard deviations, unless the link bends there.
    inside = np.abs(link.mean(link.inverse(bound) + 0 * std, std) - bound)
    margin = np.minimum(_NEARLY_DRY * inside + 1e-12 * link.scale, (link.high - link.low) / 4)
    return np.asarray(values.clip(link.low + margin, link.high - margin))


def bounded(
    solution: Solution, values: Array, residuals: Residuals, link: Link, true: Mask, inside: Inside
) -> Solution:
    """Find the means of f that give the `true` rows' values. One on a bound only says that f lies beyond it."""
    solver, seen = solution.solver, np.isfinite(values) & true[:, None] & (residuals.scale > 0)
    read, scale = residuals.observations.values[seen], np.broadcast_to(residuals.scale, seen.shape)[seen]
    side = ((read == link.high) * 1.0 - (read == link.low)) * link.censored
    origin = link.inverse(link.inside(read))
    latent, start, values = origin, values[seen], values.copy()
    for _ in range(_ROUNDS):
        variance, amplitude = (each[seen] for each in inside(solution))
        std = scale * np.sqrt(variance)
        newton = Newton(link, reachable(link, read, std), std + 1e-9 * scale)
        for _step in range(_NEWTON_STEPS):
            residual, damping = newton(link.mean(latent, std), smooth=True)
            latent = latent + residual / np.maximum(link.slope(latent, std), damping)
        edge = start + (latent - origin) / scale
        # The mean of the row's leave-one-out belief, cut off at the edge. Rows move together, so each goes half way.
        precision, current = solver.precision[seen], values[seen]
        mean, spread = current - solution.alpha[seen] / precision, np.sqrt(amplitude / precision) + 1e-9
        reach = (side * (mean - edge) / spread).clip(min=-30)
        beyond = edge + side * spread * (reach + np.exp(-(reach**2) / 2 - log_ndtr(reach)) / np.sqrt(2 * np.pi))
        values[seen] = edge + side * (side * ((current + beyond) / 2 - edge)).clip(min=0)
        solution = solution._replace(alpha=solver.solve(values))
    return solution


def counted(solver_for: Callable[[Array], Solver], residuals: Residuals, inside: Inside) -> Solution:
    """The Poisson likelihood, as the Gaussian sites that agree with the posterior."""
    observed, seen = residuals.observations, np.isfinite(residuals.standard)
    cases, expected = (observed.values * observed.extent)[seen], (observed.extent * np.exp(residuals.level))[seen]
    slack = np.broadcast_to(observed.slack[:, None], seen.shape)[seen]
    further = observed.variance[seen] * (observed.extent[seen] / (cases + 1)) ** 2 + slack / 4
    solutions: list[Solution] = []

    def smooth(sites: Sites) -> tuple[Array, Array]:
        values, known = np.full((2, *seen.shape), np.nan)
        values[seen], known[seen] = sites.values, (sites.variance + further).clip(max=1e6)
        solver = solver_for(known)
        solutions[:] = [Solution(solver, known, solver.solve(values))]
        mean, variance = values - known * solutions[0].alpha, known * (1 - known * solver.precision)
        return mean[seen], variance[seen].clip(min=0)

    if not seen.any():
        smooth(Sites(cases, cases))
        return solutions[0]
    mean = smooth(fit_sites(Poisson(cases, expected), smooth, np.zeros(cases.size), tolerance=0.02))[0]
    if (lift := np.exp(inside(solutions[0])[0][seen] / 2)).max() > 1.001:
        smooth(fit_sites(Poisson(cases, expected * lift), smooth, mean, tolerance=0.02))
    return solutions[0]
