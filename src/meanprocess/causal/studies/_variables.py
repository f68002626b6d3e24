"""Which column plays which part, and a study as the estimators see it."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix, Seed
from meanprocess.embeddings import Embeddings, bag_weights
from meanprocess.errors import InputError, listing

Names: TypeAlias = Hashable | Iterable[Hashable] | None
Derived = TypeVar("Derived")

IMPUTATIONS = 6


@dataclass(frozen=True)
class Specification:
    """The columns by role, and how to treat them.

    `shared` columns are the adjustment variables that the second study has too. `no_path` says that the graph has
    no path from the treatment to the outcome.
    """

    treatments: tuple[Hashable, ...]
    outcome: Hashable
    mediators: tuple[Hashable, ...] = ()
    adjust: tuple[Hashable, ...] = ()
    frontdoor: tuple[Hashable, ...] = ()
    shared: tuple[Hashable, ...] = ()
    groups: Hashable | None = None
    weights: Hashable | None = None
    no_path: bool = False
    method: str = "auto"
    likelihood: str = "auto"
    missing: str = "raise"
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.treatments:
            raise InputError("There is no `treatment`. Give the name of a column, or a list of them.")
        for role, name in {"outcome": self.outcome, "groups": self.groups, "weights": self.weights}.items():
            if not isinstance(name, str | int) and (name is not None or role == "outcome"):
                given = repr(name) if np.size(np.asarray(name, dtype=object)) < 5 else f"a {type(name).__name__}"
                raise InputError(f"`{role}` is {given}. Give the name of one column.")
        parts = [
            ("the treatment", self.treatments),
            ("the outcome", [self.outcome]),
            ("a mediator", self.mediators),
            ("a front door", self.frontdoor),
            # Adjusting for a cluster and allowing for it in the errors go together.
            ("the groups", [] if self.groups in (None, *self.adjust) else [self.groups]),
            ("the weights", [] if self.weights in (None, *self.adjust) else [self.weights]),
            ("an adjustment", self.adjust),
        ]
        taken: dict[Hashable, str] = {}
        for role, name in ((role, name) for role, columns in parts for name in columns):
            if taken.setdefault(name, role) != role:
                raise InputError(f"Column {listing([name])} is both {taken[name]} and {role}. Give it one role.")
        if self.adjust and self.frontdoor:
            raise InputError("`adjust` and `frontdoor` are two ways to the same effect. Give one of them.")

    @property
    def strategy(self) -> str:
        if self.no_path:
            return "no path to the outcome"
        if self.frontdoor:
            return f"front door through {joined(self.frontdoor)}"
        return f"adjusted for {joined(self.adjust)}" if self.adjust else "no adjustment"


def in_order(given: Names) -> tuple[Hashable, ...]:
    """One name or several, without repeats."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(dict.fromkeys(given))
    return () if given is None else (given,)


def names(given: Names) -> tuple[Hashable, ...]:
    """One name or several, sorted so that their order cannot change a result.

    >>> names("age"), names(["sex", "age"]), names(None)
    (('age',), ('age', 'sex'), ())
    """
    return tuple(sorted(in_order(given), key=str))


def joined(columns: Iterable[Hashable]) -> str:
    return ", ".join(map(str, columns))


def as_seed(random_state: Seed) -> int:
    """A number from which each step can start its own generator."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    raise InputError(f"`random_state` is {random_state!r}. Give a whole number from 0, or a NumPy Generator.")


def one_of(option: str, given: object, choices: tuple[str, ...]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"`{option}` is {given!r}. Give {listing(choices[:-1])} or {choices[-1]!r}.")
    return given


@dataclass(frozen=True, eq=False)
class Variables:
    """Standardised variables side by side. `widths` counts each one's columns: one for an amount, one for each label.

    Where a value is blank, `points` has its expectation, and the sparse `imputations` have `IMPUTATIONS` rows of
    plausible departures from that for each row.
    """

    points: Array
    widths: tuple[int, ...]
    imputations: Matrix | None = None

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
        return Variables(np.hstack([self.points, other.points]), self.widths + other.widths, both)

    def take(self, rows: Indices) -> "Variables":
        kept = (IMPUTATIONS * rows[:, None] + np.arange(IMPUTATIONS)).ravel()
        return Variables(self.points[rows], self.widths, None if self.imputations is None else self.imputations[kept])

    def select(self, indices: Iterable[int]) -> "Variables":
        groups = [self.columns()[index] for index in indices]
        columns = [column for group in groups for column in group]
        imputations = None if self.imputations is None else self.imputations[:, columns]
        return Variables(self.points[:, columns], tuple(map(len, groups)), imputations)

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
        parts = (self.treatment, self.adjust, self.frontdoor, self.mediators)
        treatment, adjust, frontdoor, mediators = (part.take(rows) for part in parts)
        clusters = None if self.clusters is None else np.unique(self.clusters[rows], return_inverse=True)[1]
        weights = self.weights[rows] / self.weights[rows].mean()
        return Study(treatment, adjust, frontdoor, mediators, self.n_shared, self.outcome[rows], weights, clusters)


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
