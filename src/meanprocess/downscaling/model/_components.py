"""The covariances that add up to the field, and to each source's error.

Each gives its `gram` between rows, its `cross` from rows to points, its `diag` at points, random `features` for draws,
and the `gradient` of its Gram matrix. The code above asks for these, and never for which component it has.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling.model._memory import FRESH, Shares
from meanprocess.embeddings import Embeddings, inner, inner_gradient
from meanprocess.kernels import Gaussian, Kernel, Linear, weighted_sum

# The `source` of a component that is part of the field, and no source's error.
FIELD = -1
_VARIANCE_BOUNDS = np.log([[1e-6, 1e3]])


class Rows(NamedTuple):
    """The observed cells and stations in view, in scaled units.

    Parameters
    ----------
    at : Embeddings
        Each row's quadrature points.
    places, source : ndarray of shape (n_rows, n_position) and (n_rows,)
        The number after the last source's stands for the truth, which has no gain, offset or error.
    nugget : ndarray of shape (n_rows,)
        The pattern of its source's independent error.
    crowding : ndarray of shape (n_rows,)
        The sum of its units' squared weights: 1 / n for a mean of n, and 1 for a station.
    past : ndarray of shape (n_rows, 1 + n_past_dates)
        Its usual value, and then its anomalies. With no history there are no columns.
    """

    at: Embeddings
    places: Array
    source: Indices
    nugget: Array
    crowding: Array
    past: Array

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        weights = sparse.block_diag([part.at.weights for part in parts], format="csr")
        at = Embeddings(np.vstack([part.at.points for part in parts]), weights)
        return cls(at, *(np.concatenate(each) for each in zip(*(part[1:] for part in parts), strict=True)))

    def take(self, rows: Indices) -> Rows:
        return Rows(self.at.take(rows), *(each[rows] for each in self[1:]))  # type: ignore[arg-type]


class Points(NamedTuple):
    """Where the field is asked about, in scaled units, with a `past` like the rows'.

    Each point has the `weight` that it does in one `row`, or −1. A `member` shares that row's own error too.
    """

    x: Array
    past: Array
    row: Indices
    weight: Array
    member: Mask

    @classmethod
    def of(cls, x: Array, past: Array | None = None) -> Points:
        """Points that lie in no row."""
        count = len(x)
        past = np.empty((count, 0)) if past is None else past
        return cls(x, past, np.full(count, -1), np.zeros(count), np.zeros(count, bool))

    def take(self, points: Indices | slice) -> Points:
        return Points(*(each[points] for each in self))  # type: ignore[arg-type]


class Features(NamedTuple):
    """Random features, whose products are a component's covariance on average. All tiles share them."""

    of_rows: Callable[[Rows], Array]
    of_points: Callable[[Rows, Points], Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class Component(ABC):
    """Part of the field, or of the error of one `source`. `shares` are those of its memories.

    A `Local` one has a diagonal Gram matrix, and ties each point to one row, so it gives vectors for both.
    """

    source: int = FIELD
    shares: Shares = FRESH

    @property
    @abstractmethod
    def theta(self) -> Array: ...

    @property
    @abstractmethod
    def bounds(self) -> Array: ...

    @abstractmethod
    def with_theta(self, theta: Array) -> Self: ...

    @abstractmethod
    def times(self, factor: float) -> Self: ...

    @abstractmethod
    def gram(self, rows: Rows) -> Array: ...

    @abstractmethod
    def gradient(self, rows: Rows, slope: Array) -> Array:
        """Σ `slope` ∘ ∂gram/∂theta."""

    @abstractmethod
    def cross(self, rows: Rows, points: Points, dtype: DTypeLike = np.float64) -> Array: ...

    @abstractmethod
    def diag(self, points: Points) -> Array: ...

    @abstractmethod
    def features(self, rng: np.random.Generator) -> Features: ...

    def averaged(self, fits: Sequence[Self], weights: Array) -> Self:
        """One component for several fits of it."""
        return self.with_theta(np.log(weights @ np.exp([each.theta for each in fits])))


@dataclass(frozen=True, eq=False)
class Smooth(Component):
    """A component that a kernel describes."""

    kernel: Kernel

    @property
    def theta(self) -> Array:
        return self.kernel.theta

    @property
    def bounds(self) -> Array:
        return self.kernel.bounds

    def with_theta(self, theta: Array) -> Self:
        return replace(self, kernel=self.kernel.with_theta(theta))

    def times(self, factor: float) -> Self:
        return replace(self, kernel=weighted_sum([self.kernel], [factor]))


@dataclass(frozen=True, eq=False)
class Structure(Smooth):
    """The kernel of position and covariates. With `landmarks`, the rows are seen only through its values there."""

    landmarks: Array | None = field(default=None, kw_only=True)

    def gram(self, rows: Rows) -> Array:
        return inner(self.kernel, rows.at)

    def gradient(self, rows: Rows, slope: Array) -> Array:
        return inner_gradient(self.kernel, rows.at, None, slope)

    def cross(self, rows: Rows, points: Points, dtype: DTypeLike = np.float64) -> Array:
        span = rows.at if self.landmarks is None else Embeddings(self.landmarks)
        return inner(self.kernel, span, Embeddings(points.x), dtype=dtype)

    def diag(self, points: Points) -> Array:
        return self.kernel.diag(points.x)

    def features(self, rng: np.random.Generator) -> Features:
        waves = self.kernel.features(rng)

        def of_rows(rows: Rows) -> Array:
            step = 128 if rows.at.mix is None else len(rows.at)
            runs = (rows.at.take(slice(start, start + step)) for start in range(0, len(rows.at), step))
            return np.vstack([run.apply(waves(run.points)) for run in runs])

        return Features(of_rows, lambda _, points: waves(points.x))

    def averaged(self, fits: Sequence[Self], weights: Array) -> Self:
        """The covariance of a mixture of processes, which gives the best linear predictor under that mixture."""
        return replace(self, kernel=weighted_sum([each.kernel for each in fits], weights))


@dataclass(frozen=True, eq=False)
class Patterns(Smooth):
    """Past patterns, with loadings that change from place to place: kernel(s, s′) Σⱼ pⱼ(s) pⱼ(s′).

    The patterns p are the `anomalies` of the past dates, or else the usual field, which a step has more or less of.
    """

    anomalies: bool

    def _patterns(self, past: Array) -> Array:
        return past[:, 1:] if self.anomalies else past[:, :1]

    def gram(self, rows: Rows) -> Array:
        patterns = self._patterns(rows.past)
        return np.asarray(inner(self.kernel, Embeddings(rows.places)) * (patterns @ patterns.T))

    def gradient(self, rows: Rows, slope: Array) -> Array:
        patterns = self._patterns(rows.past)
        return inner_gradient(self.kernel, Embeddings(rows.places), None, slope * (patterns @ patterns.T))

    def cross(self, rows: Rows, points: Points, dtype: DTypeLike = np.float64) -> Array:
        taper = inner(self.kernel, Embeddings(rows.places), Embeddings(points.x[:, : rows.places.shape[1]]))
        return np.asarray(taper * (self._patterns(rows.past) @ self._patterns(points.past).T))

    def diag(self, points: Points) -> Array:
        return np.asarray(self.kernel.diag(points.x) * np.sum(self._patterns(points.past) ** 2, axis=1))

    def features(self, rng: np.random.Generator) -> Features:
        taper, mixtures = self.kernel.features(rng), Linear().features(rng)

        def waves(places: Array, past: Array) -> Array:
            mixed = mixtures(self._patterns(past))
            return np.asarray(taper(places) * mixed * np.sqrt(mixed.shape[1]))

        return Features(
            lambda rows: waves(rows.places, rows.past),
            lambda rows, points: waves(points.x[:, : rows.places.shape[1]], points.past),
        )


@dataclass(frozen=True, eq=False)
class Shaped(Component):
    """A component of a fixed shape, of which only the `variance` is learned."""

    variance: float

    @property
    def theta(self) -> Array:
        return np.log([self.variance])

    @property
    def bounds(self) -> Array:
        return _VARIANCE_BOUNDS

    def with_theta(self, theta: Array) -> Self:
        return replace(self, variance=float(np.exp(theta[0])))

    def times(self, factor: float) -> Self:
        return replace(self, variance=self.variance * factor)

    def gradient(self, rows: Rows, slope: Array) -> Array:
        return np.array([np.vdot(dense(self.gram(rows)), slope)])

    def diag(self, points: Points) -> Array:
        return np.full(len(points.x), self.variance)


@dataclass(frozen=True, eq=False)
class SmoothError(Shaped):
    """A source's error that changes slowly from place to place, as the kernel `shape` does."""

    shape: Kernel

    def gram(self, rows: Rows) -> Array:
        own = rows.source == self.source
        return np.asarray(inner(self.shape, Embeddings(rows.places)) * np.outer(self.variance * own, own))

    def cross(self, rows: Rows, points: Points, dtype: DTypeLike = np.float64) -> Array:
        at = Embeddings(points.x[:, : rows.places.shape[1]])
        cross = inner(self.shape, Embeddings(rows.places), at, dtype=dtype)
        return np.asarray(cross * (self.variance * (rows.source == self.source))[:, None])

    def features(self, rng: np.random.Generator) -> Features:
        waves, size = self.shape.features(rng), np.sqrt(self.variance)
        return Features(
            lambda rows: size * waves(rows.places) * (rows.source == self.source)[:, None],
            lambda rows, points: size * waves(points.x[:, : rows.places.shape[1]]),
        )


class Local(Shaped):
    """A component that is independent from one row, or one unit, to the next."""

    def features(self, rng: np.random.Generator) -> Features:
        by_row, by_point = white_features(rng), white_features(rng)

        def of_points(rows: Rows, points: Points) -> Array:
            # Each point is the regression on its row, plus a remainder of its own.
            shared = self.cross(rows, points) / np.sqrt(self.gram(rows)[points.row]).clip(min=1e-150)
            found = np.sqrt((self.variance - shared**2).clip(min=0))[:, None] * by_point(points.x)
            tied = np.flatnonzero(shared)
            used, again = np.unique(points.row[tied], return_inverse=True)
            found[tied] += shared[tied, None] * by_row(identities(rows)[used])[again]
            return np.asarray(found)

        return Features(lambda rows: np.sqrt(self.gram(rows))[:, None] * by_row(identities(rows)), of_points)


class OwnEffect(Local):
    """What a unit has that neither its place nor its covariates show. A station has that of the unit it stands in."""

    def gram(self, rows: Rows) -> Array:
        return self.variance * rows.crowding

    def cross(self, rows: Rows, points: Points, dtype: DTypeLike = np.float64) -> Array:
        return self.variance * points.weight


class RowError(Local):
    """A source's independent error. In a table it is each bag's own effect, which its members share."""

    def gram(self, rows: Rows) -> Array:
        return np.asarray(self.variance * rows.nugget * (rows.source == self.source))

    def cross(self, rows: Rows, points: Points, dtype: DTypeLike = np.float64) -> Array:
        return np.asarray(self.gram(rows)[points.row] * points.member)


def white_features(rng: np.random.Generator) -> Callable[[Array], Array]:
    """Features that are unrelated between any two distinct points."""
    return Gaussian(1e-3).features(rng)


def identities(rows: Rows) -> Array:
    """What a row's independent draws belong to: where it is, and not its number, so that order changes nothing."""
    return np.column_stack([rows.at.apply(rows.at.points), rows.source])


def dense(gram: Array) -> Array:
    return np.diag(gram) if gram.ndim == 1 else gram
