"""The one rule for the spread: the variance has a factor that is itself uncertain.

A stationary process is as unsure on a plain as in the mountains. So the factor a has a scaled inverse-χ² prior, which
the squared standardised leave-one-out residuals e² nearby update, with weights w that fall off with distance:

    a = (ν a₀ + Σ w e²) / (ν + Σ w)

The rule is applied in a wide window at the one step, then in a narrow one at the other steps, and then in the narrow
one at the step, each giving the next its a₀. The marginals are Student's t. Every constant of the spread is here, and
`benchmarks/downscaling_spread.py` scores them on real fields, of which seven had no part in choosing them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling.solve import LeaveOneOut


class Constants(NamedTuple):
    """
    Parameters
    ----------
    wide, narrow, close
        The windows' widths, in distances between rows. The last is that in which detail is measured.
    wide_prior, narrow_prior, lasting_prior
        ν, in each of the three updates.
    steps
        How many independent residuals a row's whole record counts as, at most.
    reach
        Residuals show a only at their own scale. It tends to one where the variance is this many times theirs.
    flat, onset, ceiling, power
        Inside a cell, a variance v is multiplied by `flat` (1 + d / (`onset` v + `ceiling` d̄))^`power`, where d is the
        variance of the mean's detail, and d̄ is the mean of that in the wide window.
    degrees, degrees_prior
        Those of Student's t before the residuals' own tails are seen, and how many residuals that belief counts as.
    unsupported
        Where a unit has no support, it may miss its estimate by this many times the spread of the values.
    """

    wide: float = 3.0
    narrow: float = 1.06
    close: float = 0.53
    wide_prior: float = 10.0
    narrow_prior: float = 1.5
    lasting_prior: float = 12.0
    steps: float = 20.0
    reach: float = 10.0
    flat: float = 0.3
    onset: float = 0.3
    ceiling: float = 0.1
    power: float = 0.6
    degrees: float = 5.0
    degrees_prior: float = 300.0
    unsupported: float = 2.0


SPREAD = Constants()
_LEAST_DEGREES = 4


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """The rows' `places`, and each one's distance to its next rows."""

    places: Array
    widths: Array

    def distances(self, x: Array) -> Array:
        """Squared, in each row's width, of shape (n_points, n_rows). With no position, all rows are everywhere."""
        if not self.places.shape[1]:
            return np.zeros((1, len(self.places)), np.float32)
        rows, points = self.places - self.places[0], x[:, : self.places.shape[1]] - self.places[0]
        left = np.column_stack([-2 * points, np.sum(points**2, axis=1), np.ones(len(x))])
        right = np.column_stack([rows, np.ones(len(rows)), np.sum(rows**2, axis=1)]) / self.widths[:, None] ** 2
        return np.asarray(left @ right.T, np.float32)

    @cached_property
    def between_rows(self) -> Array:
        return self.distances(self.places)

    @cached_property
    def wide(self) -> Array:
        """The wide window about each row."""
        return _window(self.between_rows, SPREAD.wide)

    def wide_amplitude(self, errors: LeaveOneOut, prior: Array | float = 1.0) -> Array:
        """The first update, by row and slice."""
        squares, weights = self.wide @ (errors.weights * errors.squares), self.wide @ errors.weights
        amplitude = _updated(prior, SPREAD.wide_prior, squares, weights)
        return np.broadcast_to(amplitude, errors.weights.shape)

    def inverse_degrees(self, squares: Array, weights: Array) -> Array:
        """1 / ν by row. Geary's ratio (mean |e|)² / mean e² is 2 / π for a normal e, and about 0.48 / ν less for t."""
        count, first, second = (self.wide @ np.sum(weights * squares**power, axis=1) for power in (0, 0.5, 1))
        shown = (2 / np.pi - first**2 / (count * second + 1e-300)) / 0.48 * (second > 0)
        inverse = _updated(1 / SPREAD.degrees, SPREAD.degrees_prior, count * shown, count)
        return np.broadcast_to(inverse.clip(1e-3, 1 / _LEAST_DEGREES), len(squares))


def _window(distances: Array, width: float) -> Array:
    """(1 + d²/16w²)⁻⁸ is nearly Gaussian, but costs less, and never underflows."""
    window = distances * np.float32(1 / (16 * width**2))
    window += 1
    np.reciprocal(np.minimum(window, np.float32(1e4), out=window), out=window)
    for _ in range(3):
        window *= window
    return window


def _updated(prior: Array | float, strength: float, squares: Array, weights: Array) -> Array:
    return np.asarray((strength * prior + squares) / (strength + weights))


class Texture(NamedTuple):
    """By row and slice: whether it is `seen`, whether it is an exact mean of `several` units, the variance of the
    posterior mean inside it, and its value."""

    seen: Array | Mask
    several: Array | Mask
    detail: Array
    values: Array


class Amplitude:
    """a, for the `wanted` slices of a tile. With a `texture`, a₀ also follows the detail that the mean has in cells."""

    def __init__(self, near: Neighbourhood, errors: LeaveOneOut, wanted: Indices, texture: Texture | None) -> None:
        self._near, (squares, weights, precision) = near, errors
        inverse_degrees = near.inverse_degrees(squares, weights)
        # With a₀ = (ν − 2) / ν, residuals that say nothing leave the process's own variance.
        prior = near.wide_amplitude(errors, 1 - 2 * inverse_degrees[:, None])
        if squares.shape[1] > 1:
            narrow, relative = _window(near.between_rows, SPREAD.narrow), weights * squares / prior
            tempering = min(1, SPREAD.steps / squares.shape[1])
            others = [tempering * narrow @ (each.sum(axis=1, keepdims=True) - each) for each in (relative, weights)]
            prior = prior * _updated(1.0, SPREAD.lasting_prior, *others)
        self._by_row = np.hstack([each[:, wanted] for each in (prior, weights * squares, weights)]).astype(np.float32)
        precision = np.sum(weights * precision, axis=1) / weights.sum(axis=1).clip(min=1e-3)
        self._of_all_slices = np.column_stack([np.ones(len(squares)), precision, inverse_degrees]).astype(np.float32)
        self._texture = None
        if texture:
            usual_detail = near.wide @ (texture.seen * texture.detail) / (near.wide @ texture.seen).clip(min=1e-30)
            by_row = [(texture.seen * each)[:, wanted] for each in (*texture, usual_detail)]
            self._texture = np.hstack(by_row).astype(np.float32)

    def __call__(self, x: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The variance of Student's t, a ν / (ν − 2) times the process's, and its degrees of freedom ν."""
        distances = self._near.distances(x)
        narrow = _window(distances, SPREAD.narrow)
        prior, squares, weights = np.hsplit(narrow @ self._by_row, 3)
        total, precision, inverse_degrees = np.hsplit(narrow @ self._of_all_slices, 3)
        degrees = total / inverse_degrees
        amplitude = _updated(prior / total, SPREAD.narrow_prior, squares, weights)
        beyond = (variance * (precision / total) / SPREAD.reach) ** 2
        variance = variance * (amplitude + beyond) / (1 + beyond) * (degrees / (degrees - 2))
        if self._texture is not None:
            *sums, usual_detail = np.hsplit(_window(distances, SPREAD.close) @ self._texture, 5)
            # A field whose residuals are normal is equally rough everywhere.
            strength = (SPREAD.degrees / degrees).clip(max=1)
            variance *= _roughness(Texture(*sums), usual_detail, mean, variance) ** strength
        return variance, np.broadcast_to(degrees, variance.shape)


def _roughness(sums: Texture, usual_detail: Array, mean: Array, variance: Array) -> Array:
    """Real fields are rough where their covariates are. That holds only inside a cell whose mean is known."""
    total = sums.seen + 1e-6
    detail = sums.detail / total + ((mean * sums.seen - sums.values) / total) ** 2
    measure = SPREAD.onset * variance + SPREAD.ceiling * usual_detail / total + 1e-300
    factor = SPREAD.flat * (1 + (detail / measure).clip(max=100)) ** SPREAD.power
    return np.asarray(1 + sums.several / (sums.seen + 1e-3) * (factor - 1))


def standard_quantiles(degrees: Array, levels: Array) -> Array:
    """Those of Student's t with unit variance, along one more axis. They are nearly straight in 1 / `degrees`."""
    inverse = np.linspace(0, 1 / 3, 41)
    table = np.vstack([ndtri(levels), stdtrit(1 / inverse[1:, None], levels) * np.sqrt(1 - 2 * inverse[1:, None])])
    return np.stack([np.interp(1 / degrees, inverse, column) for column in table.T], axis=-1)


def quartile_share(degrees: Array) -> Array:
    """The variance of the normal law that has the quartiles of Student's t, as a share of t's own."""
    return np.asarray((1 - 2 / degrees) * (1 + 0.8 / degrees))


def amplitude_draws(degrees: Array, normal: Array) -> Array:
    """√((ν − 2) / χ²), whose mean square is one, from standard normal values (Wilson and Hilferty 1931)."""
    spread = 2 / (9 * degrees)
    return np.asarray(np.sqrt((1 - 2 / degrees) / (1 - spread + np.sqrt(spread) * normal.clip(-2.8, None)) ** 3))
