"""From users' units to the standard ones that kernels start from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from meanprocess._types import Array
from meanprocess.downscaling._units import Roles, Units, cell_means

CELLS_PER_UNIT = 10


@dataclass(frozen=True, eq=False)
class Scaling:
    """Position in tens of cells, amounts in standard deviations, and labels as they are.

    `within` is each scaled column's standard deviation inside a cell.
    """

    roles: Roles
    centre: Array
    factor: Array
    within: Array

    @classmethod
    def of(cls, samples: Sequence[Units], roles: Roles, spacing: float) -> Scaling:
        """Measure these units. `spacing` is the distance between cells."""
        chosen = [(units.weights, units.points) for units in samples]
        points = np.concatenate([points[weights.indices] for weights, points in chosen])
        sizes = np.concatenate([np.diff(weights.indptr) for weights, _ in chosen])
        shares = np.concatenate([weights.data for weights, _ in chosen])
        by_cell = sparse.csr_array((shares, np.arange(shares.size), np.append(0, np.cumsum(sizes))))
        centre = np.nan_to_num(cell_means(shares[None], points)[0])
        total = np.sqrt(np.nan_to_num(cell_means(shares[None], (points - centre) ** 2)[0]))
        offsets = points - np.repeat(cell_means(by_cell, points), sizes, axis=0)
        within = np.sqrt(np.nan_to_num(cell_means(shares[None], offsets**2)[0]))

        # A constant covariate says nothing, and must not be blown up from its rounding errors.
        factor = 1 / np.where(total > 1e-12 * np.abs(centre), total, np.inf)
        for group in roles.labels:
            factor[group] = 1.0
        place = slice(roles.n_position)
        factor[place] = 1 / (CELLS_PER_UNIT * (spacing or 3 * float(np.linalg.norm(within[place])) or 1.0))
        return cls(roles, centre, factor, within * factor)

    def __call__(self, units: Units) -> Array:
        """The scaled points. A missing covariate takes its cell's mean, or failing that the overall one."""
        points = self.of_points(units.points)
        missing = np.isnan(points)
        if missing.any():
            points[missing] = np.nan_to_num(cell_means(units.weights, points))[units.home][missing]
        return points

    def of_points(self, points: Array) -> Array:
        """Scale points, or only their first columns."""
        width = points.shape[1]
        return np.asarray((points - self.centre[:width]) * self.factor[:width])

    def undo(self, points: Array) -> Array:
        return np.asarray(self.centre + points / np.where(self.factor > 0, self.factor, np.inf))

    @property
    def informative(self) -> list[list[int]]:
        """The covariates that vary."""
        return [group for group in self.roles.covariates if self.factor[group].any()]

    @property
    def metric(self) -> Array:
        """How much each column counts in cutting a cell into stand-ins: all covariates together as much as position."""
        n_position = self.roles.n_position
        place, rest = np.linalg.norm(self.within[:n_position]), np.linalg.norm(self.within[n_position:])
        metric = np.ones(self.within.size)
        if place > 1e-9 and rest > 1e-9:
            metric[:n_position], metric[n_position:] = 1 / place, 0.7 / rest
        return metric
