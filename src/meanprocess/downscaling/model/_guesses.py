"""Covariates that are themselves estimates, because they were measured only at stations.

A unit is then an embedding over the covariate's posterior, c ± s. To first order f(c + e) = f(c) + b e, so the field
gains a component with the covariance b² s(x) s(x′) ρ(x, x′), which vanishes where the covariate was measured.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from meanprocess.downscaling.model._components import Structure
from meanprocess.downscaling.model._model import Model, Prior
from meanprocess.downscaling.model._patches import Batch
from meanprocess.downscaling.model._units import SPREAD_OF, Columns, Feature
from meanprocess.embeddings import Embeddings, inner
from meanprocess.kernels import Linear, Matern12
from meanprocess.linalg import DenseFactor

# The slope b is taken over this many of the covariate's standard deviations to either side.
_STEP = 0.5


def with_spreads(columns: Columns, guessed: Collection[str]) -> Columns:
    """With a column s for each of these covariates that is used."""
    used = [each.name for each in columns.features if each.role == "covariate" and each.name in guessed]
    return columns.with_features([*columns.features, *(Feature(name + SPREAD_OF, role="spread") for name in used)])


def with_guess_errors(model: Model, batches: Sequence[Batch], lengths: Mapping[str, float]) -> Prior:
    """`lengths` are those over which each covariate's errors are alike."""
    prior, columns, errors = model.prior, model.columns, []
    for name, (column, spread) in columns.spreads.items():
        alike = Matern12(lengths[name] * model.scaling.factor[0], columns=[list(range(columns.n_position))])
        size = Linear(max(_mean_squared_slope(prior, batches, column), 1e-6), columns=[spread])
        errors.append(Structure(size * alike, shares=prior.structure.shares))
    return replace(prior, components=(*prior.components, *errors))


def _mean_squared_slope(prior: Prior, batches: Sequence[Batch], column: int) -> float:
    """b², of the posterior mean along one column, over the points that the prior was learned on."""
    squares = []
    for rows, groups in batches:
        points, covariance = rows.at.points, np.sum(prior.grams(rows), axis=0)
        step = _STEP * (np.arange(points.shape[1]) == column)
        above, below = (inner(prior.structure.kernel, Embeddings(points + each), rows.at) for each in (step, -step))
        rise = (above - below) * prior.gain(rows) / (2 * _STEP)
        for seen, values, known, _ in (group for group in groups if group.weight > 0):
            factor = DenseFactor(covariance[np.ix_(seen, seen)] + np.diag(known))
            squares.append(np.mean((rise[:, seen] @ factor.solve(values - prior.offset(rows)[seen, None])) ** 2))
    return float(np.mean(squares)) if squares else 0.0
