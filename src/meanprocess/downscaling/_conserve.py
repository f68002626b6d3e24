"""The last small shift, after which the fine values reproduce every exact coarse one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling._observed import alike_columns
from meanprocess.downscaling._units import normalised
from meanprocess.errors import warn
from meanprocess.process._links import ON_THE_BOUND, Link

_MOST_STEPS = 40


def _solver(response: Matrix) -> Any:
    # The ridge lets cells repeat, or nest, as long as they agree.
    return splu(sparse.csc_array(response + 1e-9 * sparse.eye_array(response.shape[0])))


def _spreader(mass: Matrix) -> Callable[[Array], Array]:
    """The least change to the units that moves each cell's mean by a given amount."""
    shares = normalised(mass.T)
    solver = _solver(normalised(mass) @ shares)
    return lambda change: np.asarray(shares @ solver.solve(change))


def sharing(mass: Matrix) -> Matrix:
    """How much mass each pair of cells has in common. It adds up over any division of the units."""
    return mass @ normalised(mass.T)


def contradictions(shared: Matrix, values: Array, exact: Mask) -> Indices:
    """The exact cells whose values no fine field can reproduce together, given their `sharing`."""
    clashing, totals = np.zeros(len(values), bool), shared.sum(axis=1)
    for slices in alike_columns(exact):
        cells = np.flatnonzero(exact[:, slices[0]])
        if cells.size:
            wanted, response = values[np.ix_(cells, slices)], shared[cells][:, cells] / totals[cells, None]
            missed = np.abs(response @ _solver(response).solve(wanted) - wanted)
            allowed = 1e-3 * np.nanstd(values[:, slices], axis=0) + 1e-6 * np.abs(wanted).max(axis=0)
            clashing[cells] |= (missed > allowed).any(axis=1)
    return np.flatnonzero(clashing)


def warn_of_misses(mean: Array, mass: Matrix, values: Array, exact: Mask) -> None:
    """Bounds can make neighbours irreconcilable: one unit cannot be both all cloud and all clear."""
    misses = np.where(exact, np.abs(normalised(mass) @ mean - values), 0)
    if missed := int((misses > 1e-3 * np.abs(values[exact]).max(initial=1e-300)).any(axis=1).sum()):
        warn(
            f"{missed:,} coarse values are missed by up to {misses.max():.2g}, because they share fine units with "
            "cells on or near a bound. Use finer units, or ones that nest in the cells."
        )


def conserve(latent: Array, std: Array | None, link: Link, mass: Matrix, values: Array, exact: Mask) -> None:
    """Shift `latent` in place, until each exact cell's mean of E g(f) is its value.

    Parameters
    ----------
    latent : ndarray of shape (n_units, n_slices, n_fields)
    std : ndarray of shape (n_units, n_slices, 1), optional
    values, exact : ndarray of shape (n_cells, n_slices)
    """
    for bound, sign in ((link.low, -1), (link.high, 1)):
        # A mean on a bound puts all of its cell there.
        pinned = exact & (values == bound)
        latent[mass.T @ pinned.astype(np.float64) > 0] = sign * 2 * ON_THE_BOUND
        exact = exact & ~pinned
    for slices in alike_columns(exact):
        cells = np.flatnonzero(exact[:, slices[0]])
        if not cells.size:
            continue
        weights, spread = normalised(mass[cells]), _spreader(mass[cells])
        fields = latent[:, slices].reshape(len(latent), -1)
        width = None if std is None else std[:, slices, 0]
        goal = np.repeat(link.inverse(values[np.ix_(cells, slices)]), latent.shape[2], axis=1)
        tolerance, longest = (1e-12 * np.abs(goal).max(), np.inf) if type(link) is Link else (1e-8, 20)
        gain, last = np.ones_like(goal), np.full_like(goal, np.inf)
        for _ in range(_MOST_STEPS):
            # Measured behind the link, a step is exact where the link is linear and where it is exponential.
            miss = goal - link.inverse(weights @ link.mean(fields, width))
            if np.abs(miss).max() <= tolerance:
                break
            # Elsewhere it falls short, and the last step shows by how much.
            shortfall = np.divide(miss, last, out=np.zeros_like(miss), where=np.abs(last) > tolerance)
            gain, last = np.where(np.abs(shortfall) < 1, gain / (1 - shortfall.clip(-1, 0.75)), 1).clip(1, 50), miss
            fields += spread((gain * miss).clip(-longest, longest))
        latent[:, slices] = fields.reshape(len(latent), slices.size, -1)
