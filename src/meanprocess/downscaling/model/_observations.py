"""The measured side of a problem: what each source says."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.columns import outlying
from meanprocess.downscaling.model._climate import MappingError
from meanprocess.downscaling.model._footprints import Footprint
from meanprocess.downscaling.model._units import Units
from meanprocess.errors import InputError, warn


class Source(NamedTuple):
    """A map or a set of stations. `spacing` is the distance between its cells.

    It may be `biased` against other sources, or `corrected` by its own past, and its noise may be `learned`.
    A biased source's mean over a slice is m where the trusted ones' is about `offset` + `slope` × m, and its variance
    is `ratio` times theirs. `typical` is the variance in a usual slice. Beside a model that runs free, its values
    are `mapped`: they are what the model's stand for.

    Behind a link g, it reads the mean of g(f), unless it is `linearised` and reads g of the mean of f.

    Stations whose errors are `stated` have no others: what else sets them apart is their places' own.
    One on a grid may have a `footprint`, with the spread and `edge_error` of a `Width`, and `covariates` of its own.
    """

    name: str
    spacing: float = 0.0
    stations: bool = False
    biased: bool = False
    corrected: bool = False
    learned: bool = False
    offset: float = 0.0
    slope: float = 1.0
    ratio: float = 1.0
    typical: float = 0.0
    footprint: float = 0.0
    footprint_std: float = 0.0
    edge_error: float = 0.0
    covariates: Sequence[str] = ()
    stated: bool = False
    mapped: bool = False
    linearised: bool = False


@dataclass(frozen=True, eq=False)
class Observations:
    """A row for each cell or station of one source, or of several one under the other.

    Parameters
    ----------
    values, variance : ndarray of shape (n_rows, n_slices)
        The quantity's mean, density or rate, or NaN; and its known error, which is infinite for an outlier.
    exact : ndarray of shape (n_rows, n_slices)
        Where that value must be reproduced.
    amounts, extent : ndarray of shape (n_rows, n_slices)
        The totals or counts to share out, or NaN; and the mass that they are spread over.
    source, centres
        Each row's source, and its position.
    unit : ndarray of shape (n_rows,)
        For a station, the index of the fine unit that it lies in. Otherwise −1.
    nugget : ndarray of shape (n_rows,)
        The pattern of a further error variance, whose size is learned.
    slack : ndarray of shape (n_rows,)
        A further error variance, in mean squared differences between neighbours.
    unsupported : ndarray of shape (n_rows,)
        From 0 to 1, how unlike the row's mediator is to any that has a value.
    past, past_truth : ndarray of shape (n_rows, n_past_dates)
        What the source said on past dates, and the row's mean of the past fine fields.
    carried : Units, optional
        The points of rows that have none in the fine map, or that are wanted far from where it is read.
    under : csr_array of shape (n_rows, n_rows), optional
        For a station, the cells that it lies in.
    mix : csr_array of shape (n_rows, n_rows), optional
        Each row observes this combination of rows' bags, and not its own.
    footprints
        What the rows of some sources observe in place of their own bags.
    mapping_error : MappingError, optional
        What all the values may be off by in and around each row, if they are mapped.
    """

    values: Array
    variance: Array
    exact: Mask
    amounts: Array
    extent: Array
    source: Indices
    centres: Array
    unit: Indices
    nugget: Array
    slack: Array
    unsupported: Array
    past: Array
    past_truth: Array
    carried: Units | None = None
    under: Matrix | None = None
    mix: Matrix | None = None
    footprints: tuple[Footprint, ...] = ()
    mapping_error: MappingError | None = None

    @classmethod
    def of(cls, values: Array, noise: Array | float | None, kind: str, extent: Array, centres: Array) -> Observations:
        """`noise` is a standard deviation in the values' own units, or None to be learned."""
        count = len(values)
        variance = np.broadcast_to(0.0 if noise is None else np.square(noise), values.shape)
        kept = np.isfinite(values) & (variance == 0) & (noise is not None)
        amounts = np.broadcast_to(np.nan, values.shape)
        if kind != "mean":
            size = np.where(extent > 0, extent, np.nan)[:, None]
            amounts, values, variance = np.where(kept, values, np.nan), values / size, variance / size**2
        return cls(
            values,
            variance,
            exact=kept & (kind != "count"),
            amounts=amounts,
            extent=np.broadcast_to(extent[:, None], values.shape),
            source=np.zeros(count, np.intp),
            centres=centres,
            unit=np.full(count, -1),
            nugget=np.full(count, float(noise is None)),
            slack=np.zeros(count),
            unsupported=np.zeros(count),
            past=np.empty((count, 0)),
            past_truth=np.empty((count, 0)),
        )

    @classmethod
    def joined(cls, sources: Sequence[Observations]) -> Observations:
        if len(sources) == 1:
            return sources[0]
        numbered = [replace(each, source=each.source + number) for number, each in enumerate(sources)]
        stacked: dict[str, Any] = {key: np.concatenate([getattr(each, key) for each in numbered]) for key in _BY_ROW}
        return cls(**stacked)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def seen(self) -> Mask:
        """The rows with a value in any slice."""
        return np.asarray(np.isfinite(self.values).any(axis=1))

    @property
    def leading(self) -> Mask:
        """Those of the `seen` rows that are of the first source that has any."""
        return np.asarray(self.seen & (self.source == self.source[self.seen].min()))

    @cached_property
    def self_contained(self) -> Mask:
        """The rows whose points are carried."""
        return np.zeros(len(self), bool) if self.carried is None else np.diff(self.carried.mass.indptr) > 0

    def take(self, rows: Indices) -> Observations:
        taken: dict[str, Any] = {key: getattr(self, key)[rows] for key in _BY_ROW}
        carried = None if self.carried is None else self.carried.within(rows)
        mix = None if self.mix is None else self.mix[rows][:, rows]
        footprints = tuple(each.take(rows) for each in self.footprints)
        error = self.mapping_error and self.mapping_error.take(rows)
        return Observations(**taken, carried=carried, mix=mix, footprints=footprints, mapping_error=error)

    def of_slices(self, slices: Indices) -> Observations:
        changes: dict[str, Any] = {key: getattr(self, key)[:, slices] for key in _BY_SLICE}
        return replace(self, **changes)

    def followed_by(self, others: Sequence[Observations]) -> Observations:
        """The same rows, with the others' slices after their own."""
        changes: dict[str, Any] = {
            key: np.hstack([getattr(each, key) for each in (self, *others)]) for key in _BY_SLICE
        }
        return replace(self, **changes)

    def loosened(self, slack: Array) -> Observations:
        return replace(self, slack=self.slack + slack, exact=self.exact & (slack == 0)[:, None])

    def carrying(self, units: Units) -> Observations:
        return replace(self, carried=units if self.carried is None else Units.joined([self.carried, units]))


_BY_ROW = [each.name for each in fields(Observations) if each.default not in (None, ())]
_BY_SLICE = _BY_ROW[:5]


def checked_values(
    values: Array,
    name: str,
    cells: Callable[[Indices], str],
    kind: str,
    bounds: tuple[float, float],
    noise: Array | None,
) -> tuple[Array, tuple[float, float]]:
    """The values, and the bounds that hold for their `kind`. `cells` names some rows for a message."""
    if kind != "mean":
        if any(np.isfinite(bound) and bound for bound in bounds):
            raise InputError(f"A {kind} can only be bounded by zero, since units differ in size. Use a mean instead.")
        # People and tonnes are never negative, unless the data say that they can be.
        if kind == "count" or (bounds == (-np.inf, np.inf) and not (values < 0).any()):
            bounds = (0, np.inf)
    low, high = bounds
    # Packing leaves a value that is on its bound a rounding error beyond it.
    slack = 2e-5 * np.nanmax(np.abs(values), initial=0) if kind == "mean" else 0
    if (bad := np.flatnonzero(((values < low - slack) | (values > high + slack)).any(axis=1))).size:
        cure = "Counts cannot be negative: correct them." if kind == "count" else "Correct them, or widen the bounds."
        raise InputError(
            f"{name!r} runs from {np.nanmin(values):g} to {np.nanmax(values):g}, outside the bounds "
            f"{low:g} to {high:g}, at {cells(bad)}. {cure}"
        )
    unusable = np.isfinite(values) & (False if noise is None else ~((noise >= 0) & (noise < np.inf)))
    if (bad := np.flatnonzero(unusable.any(axis=1))).size:
        raise InputError(f"The noise is negative or missing at {cells(bad)}. Give a standard deviation for each.")
    return values.clip(low, high), bounds


def outlying_values(values: Array) -> Mask:
    """Those that stand far apart from all others. A slice that does so as a whole is only on another scale."""
    marked = outlying(values)
    return np.asarray(marked & (2 * marked.sum(axis=0) < np.isfinite(values).sum(axis=0)))


def with_outliers_named(observed: Observations, name: str, cells: Callable[[Indices], str]) -> Observations:
    """An outlier stays in its own cell, and teaches nothing about the others."""
    marked = outlying_values(observed.values)
    if not marked.any():
        return observed
    rows, calm = np.flatnonzero(marked.any(axis=1)), observed.values[~marked]
    warn(
        f"{name!r} is {observed.values[marked][0]:.7g} at {cells(rows)}, while all other values lie between "
        f"{np.nanmin(calm):.4g} and {np.nanmax(calm):.4g}. Nothing is learned from it. If that is a slip, or a code "
        "for a missing value, correct it or mark it as missing."
    )
    return replace(observed, variance=np.where(marked, np.inf, observed.variance))
