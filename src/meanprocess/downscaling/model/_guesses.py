"""Covariates that are themselves estimates, because they were measured only at stations.

A unit is then an embedding over the covariate's posterior, c ± s. With g the field's response to the covariate, that
moves it by p = (g(c + s) − g(c − s)) / 2. So the field gains a component with the covariance p(x) p(x′) ρ(x, x′),
which vanishes where the covariate was measured.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from meanprocess._types import Array
from meanprocess.downscaling._groups import evenly
from meanprocess.downscaling.model._components import Features, Points, Rows, Structure
from meanprocess.downscaling.model._model import Model, Prior
from meanprocess.downscaling.model._patches import Batch
from meanprocess.downscaling.model._units import SPREAD_OF, Columns, Feature
from meanprocess.embeddings import Embeddings, inner
from meanprocess.kernels import Linear, Matern12
from meanprocess.linalg import DenseFactor

# The response is tabulated at these values, in the covariate's standard deviations, as a mean over so many places.
_KNOTS, _PLACES = np.linspace(-8, 8, 33), 30


@dataclass(frozen=True, eq=False)
class GuessError(Structure):
    """`columns` are the covariate's and its spread's. The kernel reads p in place of the spread."""

    columns: Sequence[int]
    response: Sequence[float]

    def _moved(self, x: Array) -> Array:
        (centre, spread), moved = x[:, self.columns].T, x.copy()
        above, below = (np.interp(centre + each, _KNOTS, self.response) for each in (spread, -spread))
        moved[:, self.columns[1]] = (above - below) / 2
        return moved

    def _rows(self, rows: Rows) -> Rows:
        return rows._replace(at=replace(rows.at, points=self._moved(rows.at.points)))

    def _points(self, points: Points) -> Points:
        return points._replace(x=self._moved(points.x))

    def gram(self, rows: Rows) -> Array:
        return super().gram(self._rows(rows))

    def gradient(self, rows: Rows, slope: Array) -> Array:
        return super().gradient(self._rows(rows), slope)

    def cross(self, rows: Rows, points: Points, dtype: DTypeLike = np.float64) -> Array:
        return super().cross(self._rows(rows), self._points(points), dtype)

    def diag(self, points: Points) -> Array:
        return super().diag(self._points(points))

    def features(self, rng: np.random.Generator) -> Features:
        plain = super().features(rng)
        return Features(
            lambda rows: plain.of_rows(self._rows(rows)),
            lambda rows, points: plain.of_points(rows, self._points(points)),
        )


def with_spreads(columns: Columns, guessed: Collection[str]) -> Columns:
    """With a column s for each of these covariates that is used."""
    used = [each.name for each in columns.features if each.role == "covariate" and each.name in guessed]
    return columns.with_features([*columns.features, *(Feature(name + SPREAD_OF, role="spread") for name in used)])


def with_guess_errors(model: Model, batches: Sequence[Batch], lengths: Mapping[str, float]) -> Prior:
    """`lengths` are those over which each covariate's errors are alike."""
    prior, columns, errors = model.prior, model.columns, []
    for name, (column, spread) in columns.spreads.items():
        alike = Matern12(lengths[name] * model.scaling.factor[0], columns=[list(range(columns.n_position))])
        kernel, response = Linear(columns=[spread]) * alike, _response(prior, batches, column).tolist()
        errors.append(GuessError(kernel, [column, spread], response, shares=prior.structure.shares))
    return replace(prior, components=(*prior.components, *errors))


def _response(prior: Prior, batches: Sequence[Batch], column: int) -> Array:
    """g at the knots. From one to the next it rises as much as the posterior mean moves, in root mean square."""
    squares = []
    for rows, groups in batches:
        some = rows.at.points[evenly(len(rows.at.points), _PLACES)]
        points, covariance = np.tile(some, (_KNOTS.size, 1)), np.sum(prior.grams(rows), axis=0)
        points[:, column] = _KNOTS.repeat(len(some))
        cross = inner(prior.structure.kernel, Embeddings(points), rows.at) * prior.gain(rows)
        rises = np.diff(cross.reshape(_KNOTS.size, len(some), -1), axis=0)
        for seen, values, known, _ in (group for group in groups if group.weight > 0):
            factor = DenseFactor(covariance[np.ix_(seen, seen)] + np.diag(known))
            moves = rises[..., seen] @ factor.solve(values - prior.offset(rows)[seen, None])
            squares.append(np.mean(moves**2, axis=(1, 2)))
    return np.cumsum(np.append(0, np.sqrt(np.mean(squares, axis=0)))) if squares else 0 * _KNOTS
