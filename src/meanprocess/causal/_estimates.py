"""What is believed about the expected outcome, in a form that one regression can hand to the next."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from meanprocess._types import Array, Indices, Matrix


class Estimates(NamedTuple):
    """Jointly normal quantities, one for each row of every member.

    All the members are linear in the quantities, so a weighted sum of rows estimates that weighted sum.

    Attributes
    ----------
    mean : ndarray of shape (n,)
    first, second : ndarray of shape (n, rank)
        Roots R of the covariance RRᵀ that each study's uncertainty adds.
    beyond : ndarray of shape (n, rank)
        The part of `second` that comes from mediator values which the second study lacks.
    unsupported : ndarray of shape (n,)
        The share of the mediators that have such values.
    mediators : ndarray of shape (n, n_mediator_columns)
        The mediators' mean.
    """

    mean: Array
    first: Array
    second: Array
    beyond: Array
    unsupported: Array
    mediators: Array

    @classmethod
    def known(cls, values: Array) -> "Estimates":
        nothing = np.empty((len(values), 0))
        return cls(values, nothing, nothing, nothing, np.zeros(len(values)), nothing)

    def mapped(self, matrix: Matrix) -> "Estimates":
        return Estimates(*(matrix @ member for member in self))

    def plus(self, other: "Estimates") -> "Estimates":
        return Estimates(*map(np.add, self, other))

    def widened(self, *roots: Array) -> "Estimates":
        """With further uncertainty from the first study."""
        return self._replace(first=np.hstack([self.first, *roots]))


# The estimates at some of a study's rows. All rows at once would not fit in memory.
Response: TypeAlias = Callable[[Indices], Estimates]


class Moments(NamedTuple):
    """A curve at some doses. Its covariance comes in three parts: from each study alone, and from both at once."""

    mean: Array
    first: Array
    second: Array
    both: Array
    beyond: Array
    unsupported: Array

    @classmethod
    def of(cls, found: Estimates, left_out: Array) -> "Moments":
        """`left_out` is a further covariance from the first study."""
        first, second, beyond = (root @ root.T for root in (found.first, found.second, found.beyond))
        return cls(found.mean, first + left_out, second, np.zeros_like(first), beyond, found.unsupported.clip(0, 1))

    @property
    def covariance(self) -> Array:
        return self.first + self.second + self.both


class Curve(Protocol):
    """A fitted dose-response curve, on standardised scales."""

    def moments(self, doses: Array) -> Moments:
        """At encoded doses of shape (n_doses, n_treatment_columns)."""
