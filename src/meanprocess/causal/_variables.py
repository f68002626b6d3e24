"""Standardised columns, and the two studies as the estimators see them."""

from dataclasses import dataclass

import numpy as np

from meanprocess._types import Array, Indices


@dataclass(frozen=True, eq=False)
class Variables:
    """Variables side by side. `widths` counts each one's columns: one for an amount, and one for each label."""

    points: Array
    widths: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.points)

    def __bool__(self) -> bool:
        return bool(self.widths)

    def beside(self, other: "Variables") -> "Variables":
        return Variables(np.hstack([self.points, other.points]), self.widths + other.widths)

    def take(self, rows: Indices) -> "Variables":
        return Variables(self.points[rows], self.widths)

    def without(self, index: int) -> "Variables":
        return Variables(
            np.delete(self.points, self.columns()[index], 1), self.widths[:index] + self.widths[index + 1 :]
        )

    def residual(self, other: "Variables") -> Array:
        """What a straight line in `other` leaves of each column."""
        design = np.column_stack([np.ones(len(self)), other.points])
        return np.asarray(self.points - design @ np.linalg.lstsq(design, self.points, rcond=1e-9)[0])

    def columns(self, start: int = 0) -> list[list[int]]:
        """Each variable's columns, in an array where the first of them is at `start`.

        >>> Variables(np.empty((0, 3)), (1, 2)).columns(start=4)
        [[4], [5, 6]]
        """
        ends = start + np.cumsum(self.widths, dtype=int)
        return [list(range(end - width, end)) for end, width in zip(ends, self.widths, strict=True)]


@dataclass(frozen=True, eq=False)
class OutcomeStudy:
    """The second study. `shared` holds the adjustment variables that both studies record."""

    mediators: Variables
    shared: Variables
    outcome: Array
    clusters: Indices | None


@dataclass(frozen=True, eq=False)
class TreatmentStudy:
    """The first study. Its `mediators` and `shared` are on the second study's scale.

    `outcome` is NaN wherever it was not recorded.
    """

    treatment: Variables
    adjust: Variables
    frontdoor: Variables
    mediators: Variables
    shared: Variables
    outcome: Array
    clusters: Indices | None

    def take(self, rows: Indices) -> "TreatmentStudy":
        parts = (self.treatment, self.adjust, self.frontdoor, self.mediators, self.shared)
        treatment, adjust, frontdoor, mediators, shared = (part.take(rows) for part in parts)
        clusters = None if self.clusters is None else np.unique(self.clusters[rows], return_inverse=True)[1]
        return TreatmentStudy(treatment, adjust, frontdoor, mediators, shared, self.outcome[rows], clusters)
