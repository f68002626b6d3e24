"""A downscaling problem that is held in memory, and what any method makes of one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._layout import spacing
from meanprocess.downscaling._mediation import Mediator
from meanprocess.downscaling._observed import Observed
from meanprocess.downscaling._options import Request
from meanprocess.downscaling._pipeline import Field
from meanprocess.downscaling._scaling import Scaling
from meanprocess.downscaling._units import Roles, Units


@dataclass(frozen=True, eq=False)
class Problem:
    """A cell with a value but no units needs the `mediator`."""

    units: Units
    roles: Roles
    observed: Observed
    mediator: Mediator | None = None

    @cached_property
    def filled(self) -> Mask:
        """The cells with units."""
        return np.asarray(np.diff(self.units.mass.indptr) > 0)

    @cached_property
    def donors(self) -> Indices:
        """The cells that show how covariates follow the mediator."""
        assert self.mediator
        return np.flatnonzero(self.filled & np.isfinite(self.mediator.values).all(axis=1))

    @cached_property
    def centres(self) -> Array:
        """Each cell's position, or NaN."""
        centres = self.units.weights @ self.units.points[:, : self.roles.n_position]
        spots = self.mediator.spots if self.mediator else None
        return np.where(self.filled[:, None], centres, np.nan if spots is None else spots.mean(axis=1))

    @cached_property
    def spacing(self) -> float:
        return spacing(self.centres[np.isfinite(self.centres[:, 0])]) if self.roles.position else 0.0

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.of([self.units], self.roles, self.spacing)


class Fitted(Protocol):
    def predict(self, units: Units, exact: Mask | None = None, request: Request | None = None) -> Field:
        """The field at these units, reproducing the `exact` values if the method can."""

    def correlation(self, units: Units) -> Array:
        """Between the errors at these units, in the first slice."""


def correlation_of(covariance: Array) -> Array:
    std = np.sqrt(np.diag(covariance).clip(min=1e-300))
    correlation = (covariance + covariance.T) / 2 / np.outer(std, std)
    np.fill_diagonal(correlation, 1)
    return np.asarray(correlation.clip(-1, 1))
