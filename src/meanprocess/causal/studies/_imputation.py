"""Blank covariates. A row with blanks observes the process at the embedding of its plausible completions.

Completions are drawn given the row's treatment, or the part of a blank confounder that the treatment reveals would be
taken for the treatment's effect. They are never drawn given the outcome, which is what is being regressed.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._types import Array
from meanprocess.causal.studies._variables import IMPUTATIONS, Variables
from meanprocess.linalg import DenseFactor

_EM_STEPS, _EM_ROWS = 15, 20_000
_ENTRIES_AT_ONCE = 2**22


class NormalModel:
    """A joint normal distribution of the columns, fitted by expectation-maximisation where some values are NaN."""

    def __init__(self, points: Array) -> None:
        self.mean, variance = np.nanmean(points, axis=0), np.nanvar(points, axis=0)
        points = points[:: -(-len(points) // _EM_ROWS)]
        # Indicators of labels add up to one, so the covariance needs a ridge.
        ridge = np.diag(1e-4 + variance * 0.25 * points.shape[1] / len(points))
        self.precision = DenseFactor(np.diag(variance) + ridge).inverse
        for _ in range(_EM_STEPS if np.isnan(points).any() else 1):
            filled, hidden = self._expectation(points)
            self.mean = filled.mean(axis=0)
            scatter = (filled - self.mean).T @ (filled - self.mean) + hidden
            self.precision = DenseFactor(scatter / len(points) + ridge).inverse

    def filled(self, points: Array) -> Array:
        """With each blank's expectation, given the rest of its row."""
        return self._expectation(points)[0]

    def _expectation(self, points: Array) -> tuple[Array, Array]:
        """The filled rows, and the sum of the blanks' covariances."""
        blank = np.isnan(points)
        filled, counts = np.where(blank, self.mean, points), blank.sum(axis=1)
        hidden = np.zeros_like(self.precision)
        # Rows with equally many blanks are solved together, whichever columns those are in.
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for rows in np.array_split(alike, -(-alike.size * count**2 // _ENTRIES_AT_ONCE)):
                columns = np.nonzero(blank[rows])[1].reshape(-1, count)
                block = columns[:, :, None], columns[:, None, :]
                covariance = np.linalg.inv(self.precision[block])
                pull = np.take_along_axis((filled[rows] - self.mean) @ self.precision, columns, axis=1)
                filled[rows[:, None], columns] -= np.einsum("nij,nj->ni", covariance, pull)
                np.add.at(hidden, block, covariance)
        return filled, hidden


def imputed(covariates: Variables, given: Variables) -> Variables:
    """The covariates with each blank's expectation, and departures from it that are borrowed from like rows."""
    blank = np.isnan(covariates.points)
    if not blank.any():
        return covariates
    both = covariates.beside(given).points
    model, rng = NormalModel(both), np.random.default_rng(0)
    filled, blocks = model.filled(both), []
    for group in covariates.columns():
        lacking, block = blank[:, group[0]], sparse.csr_array((IMPUTATIONS * len(both), len(group)))
        if lacking.any():
            pull = (filled - model.mean) @ model.precision[:, group]
            residual = np.linalg.solve(model.precision[np.ix_(group, group)], pull.T).T
            # Donors are matched on their prediction and their treatment. The jitter spreads the choice among equals.
            keys = np.hstack([(filled[:, group] - residual)[:, :4], given.points[:, :4]])
            keys = keys + rng.normal(0, 1e-3, keys.shape)
            donors = KDTree(keys[~lacking]).query(keys[lacking], k=IMPUTATIONS)[1] % np.count_nonzero(~lacking)
            borrowed = residual[~lacking][donors]
            borrowed = (borrowed - borrowed.mean(axis=1, keepdims=True)) * (1 - 1 / IMPUTATIONS) ** -0.5
            block = sparse.eye_array(block.shape[0], format="csc")[:, np.repeat(lacking, IMPUTATIONS)]
            block = block @ sparse.csr_array(borrowed.reshape(-1, len(group)))
        blocks.append(block)
    return replace(covariates, points=filled[:, : blank.shape[1]], imputations=sparse.hstack(blocks, format="csr"))
