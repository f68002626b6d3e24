"""A study and a population, as the estimators see them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix
from meanprocess.embeddings import Embeddings, bag_weights

Derived = TypeVar("Derived")

IMPUTATIONS = 6


@dataclass(frozen=True, eq=False)
class Variables:
    """Standardised variables side by side. `widths` counts each one's columns: one for an amount, one for each label.

    Where a value is blank, `points` has its expectation, and the sparse `imputations` have `IMPUTATIONS` rows of
    plausible departures from that for each row. Labels that are too many for a column each are in `absorbed`, as
    codes of shape (n_rows, n_sets_of_labels).
    """

    points: Array
    widths: tuple[int, ...]
    imputations: Matrix | None = None
    absorbed: Indices | None = None

    @classmethod
    def of(cls, amounts: Array) -> "Variables":
        return cls(amounts, (1,) * amounts.shape[1])

    def __len__(self) -> int:
        return len(self.points)

    def __bool__(self) -> bool:
        return bool(self.widths)

    def beside(self, other: "Variables") -> "Variables":
        both, parts = None, (self, other)
        if any(part.imputations is not None for part in parts):
            blocks = [
                sparse.csr_array((IMPUTATIONS * len(part), sum(part.widths)))
                if part.imputations is None
                else part.imputations
                for part in parts
            ]
            both = sparse.hstack(blocks, format="csr")
        absorbed = other.absorbed if self.absorbed is None else self.absorbed
        return Variables(np.hstack([self.points, other.points]), self.widths + other.widths, both, absorbed)

    def take(self, rows: Indices) -> "Variables":
        kept = (IMPUTATIONS * rows[:, None] + np.arange(IMPUTATIONS)).ravel()
        imputations = None if self.imputations is None else self.imputations[kept]
        return Variables(
            self.points[rows], self.widths, imputations, None if self.absorbed is None else self.absorbed[rows]
        )

    def select(self, indices: Iterable[int]) -> "Variables":
        groups = [self.columns()[index] for index in indices]
        columns = [column for group in groups for column in group]
        imputations = None if self.imputations is None else self.imputations[:, columns]
        return Variables(self.points[:, columns], tuple(map(len, groups)), imputations, self.absorbed)

    def columns(self, start: int = 0) -> list[list[int]]:
        """Each variable's columns, in an array where the first of them is at `start`.

        >>> Variables(np.empty((0, 3)), (1, 2)).columns(start=4)
        [[4], [5, 6]]
        """
        ends = start + np.cumsum(self.widths, dtype=int)
        return [list(range(end - width, end)) for end, width in zip(ends, self.widths, strict=True)]

    def residual(self, other: "Variables") -> Array:
        """What a straight line in `other` leaves of each column."""
        design = np.column_stack([np.ones(len(self)), other.points])
        return np.asarray(self.points - design @ np.linalg.lstsq(design, self.points, rcond=1e-9)[0])

    def blanks(self) -> list[Array]:
        """For each variable that has blanks, 1 in the rows that have them."""
        if self.imputations is None:
            return []
        by_column = abs(self.imputations).tocsc()
        marks = [by_column[:, group].sum(axis=1).reshape(-1, IMPUTATIONS).any(axis=1) for group in self.columns()]
        return [mark.astype(np.float64) for mark in marks if mark.any()]

    def embeddings(self) -> Embeddings:
        """A point for each complete row, and for each other row the bag of its imputations."""
        if self.imputations is None:
            return Embeddings(self.points)
        used = np.repeat(np.diff(self.imputations.indptr[::IMPUTATIONS]) > 0, IMPUTATIONS)
        used[::IMPUTATIONS] = True
        kept = np.flatnonzero(used)
        owners = kept // IMPUTATIONS
        points = self.points[owners] + self.imputations[kept].toarray()
        return Embeddings(points, bag_weights(owners, np.ones(owners.size)))


@dataclass(frozen=True, eq=False)
class Study:
    """One study's rows. A role that it lacks has no columns, and `outcome` is NaN wherever it was not recorded.

    The last `n_shared` variables of `adjust` are those that both studies record. `weights` have a mean of 1.
    """

    treatment: Variables
    adjust: Variables
    frontdoor: Variables
    mediators: Variables
    instruments: Variables
    n_shared: int
    outcome: Array
    weights: Array
    clusters: Indices | None

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def shared(self) -> Variables:
        return self.shared_of(self.adjust)

    def shared_of(self, covariates: Variables) -> Variables:
        """The part of some rows of `adjust` that both studies record."""
        return covariates.select(range(len(covariates.widths) - self.n_shared, len(covariates.widths)))

    def take(self, rows: Indices) -> "Study":
        clusters = None if self.clusters is None else np.unique(self.clusters[rows], return_inverse=True)[1]
        return Study(
            self.treatment.take(rows),
            self.adjust.take(rows),
            self.frontdoor.take(rows),
            self.mediators.take(rows),
            self.instruments.take(rows),
            self.n_shared,
            self.outcome[rows],
            self.weights[rows] / self.weights[rows].mean(),
            clusters,
        )


@dataclass(frozen=True, eq=False)
class Population:
    """The units to average over. `rows` are their places in the first study, or None for the user's own table.

    A study's rows stand for a wider population, so their average has a sampling error. A table is taken as it is.
    """

    covariates: Variables
    weights: Array
    clusters: Indices | None = None
    rows: Indices | None = None
    _derived: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, study: Study, covariates: Variables, tilt: Any = 1.0) -> "Population":
        """The study's rows, with their weights multiplied by `tilt`."""
        weights = study.weights * tilt
        rows = np.flatnonzero(weights)
        clusters = None if study.clusters is None else study.clusters[rows]
        return cls(covariates.take(rows), weights[rows] / weights.sum(), clusters, rows)

    def derived(self, method: Callable[["Population"], Derived]) -> Derived:
        """What a model's `method` makes of this population, worked out once for all the doses that are asked about."""
        if method not in self._derived:
            self._derived[method] = method(self)
        found: Derived = self._derived[method]
        return found

    def subsample(self, count: int, along: Array | None = None) -> "Population":
        """Up to `count` units, at even steps of weight in the order of `along`."""
        if len(self.weights) <= count:
            return self
        order = np.arange(len(self.weights)) if along is None else np.argsort(along.round(9), kind="stable")
        steps = (np.arange(count) + 0.5 + 1e-7) / count
        chosen = order[np.searchsorted(np.cumsum(self.weights[order]), steps)]
        clusters, rows = (None if each is None else each[chosen] for each in (self.clusters, self.rows))
        return Population(self.covariates.take(chosen), np.full(count, 1 / count), clusters, rows)
