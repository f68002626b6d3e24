"""Past fine fields give the prior a mean, and a covariance: that of their anomalies, tapered with distance.

An observation's anomalies are its source's own past values where those are known. Conditioning then gives the
conditional embedding of the fine field given the coarse one, which corrects the source's bias as it goes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices
from meanprocess.downscaling._domain import Domain, gather
from meanprocess.downscaling._learning import Patch, PatchBatch
from meanprocess.downscaling._model import LEAST_VARIANCE, History, Model
from meanprocess.downscaling._observations import Observations
from meanprocess.downscaling._tiles import evenly
from meanprocess.downscaling._units import Columns, Units, cell_means, normalised
from meanprocess.embeddings import Embeddings, inner
from meanprocess.kernels import Kernel, Linear, Matern32
from meanprocess.linalg import DenseFactor

# With fewer past dates than this, none can be held out.
FEW_DATES = 8
_SEASONAL, _LENGTHS, _WEIGHTS = (0.0, 0.1, 2.0), (0.2, 0.4, 0.8, 2.0), (0.02, 0.1, 0.5, 2.5, 12.0)
_HELD_OUT_SHARE, _MOST_HELD_OUT, _MOST_CHECKED_UNITS = 0.25, 60, 500
# A source whose past differs from the truth's by less than this share of the anomalies is exact.
_AGREEMENT = 0.02


class Record(NamedTuple):
    """The harmonics of the day and the year on the past dates, in order, and in each slice; and each date's level."""

    before: Array
    now: Array
    level: Array

    def split(self, past: Array, seasonal: float) -> tuple[Array, Array]:
        """Each row's mean in each slice, and its anomalies, whose products are a covariance.

        A date's level is left out, so that a slice's own, however new, passes through unchanged.
        """
        centre, count = self.before.mean(axis=0), len(self.before)
        harmonics, anomalies = self.before - centre, past - self.level
        mean = anomalies.mean(axis=1, keepdims=True)
        ridge = DenseFactor(seasonal * harmonics.T @ harmonics + np.eye(centre.size)).solve(seasonal * harmonics.T)
        loads = anomalies @ ridge.T
        anomalies -= mean + loads @ harmonics.T
        freedom = max(count - 1 - np.trace(ridge @ harmonics), 1)
        return mean + loads @ (self.now - centre).T, anomalies / np.sqrt(freedom)


def taper(history: History, n_position: int) -> Kernel:
    return Matern32(history.length, columns=range(n_position))


def covariance_kernel(history: History, n_position: int, n_dates: int) -> Kernel:
    """The past's part of the prior, on a position followed by anomalies."""
    return taper(history, n_position) * Linear(columns=range(n_position, n_position + n_dates))


def covariance(history: History, places: Array, anomalies: Array, others: Array, their_anomalies: Array) -> Array:
    """`covariance_kernel`, with the long product over dates left to BLAS."""
    near = inner(taper(history, places.shape[1]), Embeddings(places), Embeddings(others[:, : places.shape[1]]))
    return np.asarray(near * (anomalies @ their_anomalies.T))


def filled(past: Array, around: Array) -> Array:
    """A unit's gaps, filled from the cell `around` it and its own usual departure from that."""
    known = np.isfinite(past)
    if known.all():
        return past
    count = known.sum(axis=1, keepdims=True).clip(min=1)
    departure = np.where(known, past - around, 0)
    usual = departure.sum(axis=1, keepdims=True) / count
    # The dates that are left must carry the variance of all.
    return np.asarray(around + usual + known * (departure - usual) * np.sqrt(past.shape[1] / count))


def gap_variance(history: History, past: Array) -> Array:
    """For each unit, the variance of what `filled` had to guess: all of its departure, if it was never seen."""
    count = np.isfinite(past).sum(axis=1)
    # Its few dates misplace its mean, and hide as much again of how it varies.
    rare = 2 * history.passing * (1 / count.clip(min=1) - 1 / past.shape[1])
    return np.where(count > 0, rare, history.lasting + history.passing)


def _checked_units(units: Units) -> Indices:
    """Some of those that have a home and a past, from all over."""
    usable = np.flatnonzero((units.home >= 0) & np.isfinite(units.past).any(axis=1))
    return usable[evenly(usable.size, _MOST_CHECKED_UNITS)]


def _departures(patches: Sequence[Patch]) -> tuple[float, float]:
    """`History.lasting` and `History.passing`."""
    sums, counts = np.zeros(2), np.zeros(2)
    for units, residuals in patches:
        some = _checked_units(units)
        departure = units.past[some] - residuals.observations.past_truth[units.home[some]].astype(np.float64)
        usual = np.nanmean(departure, axis=1, keepdims=True)
        sums += np.sum(usual**2), np.nansum((departure - usual) ** 2)
        counts += some.size, np.isfinite(departure).sum() - some.size
    lasting, passing = sums / counts.clip(min=1)
    return float(lasting), float(passing)


def _cell_pasts(_: Indices, units: Units) -> Array:
    """Each cell's mean on each date, allowing for which of its units were in sight."""
    weights, past = units.weights.astype(np.float32), units.past
    means = cell_means(weights, past)
    if np.isnan(past).any():
        shares = normalised(units.mass.T).astype(np.float32)
        for _pass in range(2):
            departure = past - shares @ means
            usual = np.nansum(departure, axis=1) / np.isfinite(departure).sum(axis=1).clip(min=1)
            means = cell_means(weights, past - usual[:, None].astype(np.float32)) + (weights @ usual)[:, None]
    return means


def _completed(table: Array, centres: Array) -> Array:
    """Fill the gaps in rows by dates with a row's mean, a date's mean, and what the nearest rows had beyond theirs."""
    known = np.isfinite(table)
    if known.all():
        return table
    placed, by_row = np.isfinite(centres).all(axis=1), np.zeros((len(table), 1))
    for _ in range(5):
        by_date = np.nansum(table - by_row, axis=0) / known.sum(axis=0).clip(min=1)
        by_row = (np.nansum(table - by_date, axis=1) / known.sum(axis=1).clip(min=1))[:, None]
    some, rest = np.flatnonzero(known.any(axis=1)), np.nan_to_num(table - by_row - by_date).astype(np.float32)
    near = some[KDTree(centres[some]).query(centres[placed], np.arange(min(6, some.size)) + 1)[1]]
    by_row[placed & ~known.any(axis=1)] = by_row[near[~known[placed].any(axis=1), 0]]
    for _ in range(8):
        rest[placed] = np.where(known[placed], rest[placed], sum(rest[each] for each in near.T) / near.shape[1])
    return np.where(known, table, by_row + by_date + rest).astype(np.float32)


def pasts(observed: Observations, domain: Domain, columns: Columns) -> tuple[Array, Array]:
    """What every row said on each past date, and what was true there, with no gaps.

    `observed.past` comes with what the sources said on the past dates, or NaN.
    """
    truth = np.full(observed.past.shape, np.nan, np.float32)
    cells = np.flatnonzero(domain.survey.mass > 0)
    for some, means in gather(domain, cells, columns.with_features(()), _cell_pasts, past=True):
        truth[some] = means
    truth = _completed(truth, observed.centres)
    if (carried := observed.carried) is not None and carried.past.size:
        sites = np.isfinite(carried.past).any(axis=1)
        truth[carried.home[sites]] = filled(carried.past[sites], truth[carried.home[sites]])
    said = truth.copy()
    for source in np.unique(observed.source[np.isfinite(observed.past).any(axis=1)]):
        rows = np.flatnonzero((observed.source == source) & (domain.survey.mass > 0))
        errors = (observed.past - truth)[rows]
        if not (dates := np.flatnonzero(np.isfinite(errors).any(axis=0))).size:
            continue
        errors = _completed(errors[:, dates], observed.centres[rows])
        contrast = np.std(truth[rows] - truth[rows].mean(axis=0))
        if np.sqrt(np.mean(errors**2)) > _AGREEMENT * contrast:
            # A date on which the source is silent borrows the error of another.
            borrowed = np.arange(len(truth.T)) % dates.size
            borrowed[dates] = np.arange(dates.size)
            said[rows] = truth[rows] + errors[:, borrowed]
    return said, truth


def date_levels(observed: Observations) -> Array:
    first = observed.seen & (observed.source == observed.source[observed.seen].min())
    return np.asarray(observed.past[first].mean(axis=0, dtype=np.float64))


def usual_scale(record: Record, observed: Observations) -> float:
    """The standard deviation of the past's anomalies, or zero if there are too few."""
    rows = np.flatnonzero(observed.seen)
    anomalies = record.split(observed.past[rows[evenly(rows.size, 2000)]], History().seasonal)[1]
    return float(np.sqrt(np.mean(np.sum(anomalies**2, axis=1)))) * (len(record.before) >= FEW_DATES)


@dataclass(frozen=True, eq=False)
class _Trial:
    """One patch's past, and the usual kernel's covariances, from which any choice can be tried on the latest dates.

    `present` has some rows, and their values in a few of the slices that are to be downscaled.
    """

    places: Array
    said: Array
    points: Array
    truth: Array
    gram: Array
    noise: Array
    cross: Array
    prior: Array
    present: tuple[Indices, Array]

    @classmethod
    def of(cls, model: Model, patch: Patch, batch: PatchBatch) -> _Trial:
        units, observed = patch.units, patch.residuals.observations
        some = _checked_units(units)
        points, shares = model.scaling(units)[some], model.shares
        kernels = [member.process.kernel for member in model.members]
        errors = [batch.noise.covariance(member.process.noise_scales, len(observed)) for member in model.members]
        slices, rows = max(patch.residuals.groups(), key=lambda group: group[0].size * group[1].size)
        return cls(
            model.scaling.of_points(observed.centres),
            np.stack([observed.past, observed.past_truth]),
            np.column_stack([points, units.home[some]]),
            units.past[some],
            np.tensordot(shares, [inner(kernel, batch.at) for kernel in kernels], 1),
            np.tensordot(shares, [np.diag(each) if each.ndim == 1 else each for each in errors], 1),
            np.tensordot(shares, [inner(kernel, batch.at, Embeddings(points)) for kernel in kernels], 1),
            shares @ [kernel.diag(points) for kernel in kernels],
            (rows, patch.residuals.standard[np.ix_(rows, slices[evenly(slices.size, _MOST_HELD_OUT)])]),
        )

    def errors(self, record: Record, choices: Sequence[History]) -> Array:
        """For each choice: the sum of squared errors, the same over their variances, their number, and the surprise."""
        count = len(record.before)
        kept = count - round(_HELD_OUT_SHARE * count)
        held = kept + evenly(count - kept, _MOST_HELD_OUT)
        earlier = Record(record.before[:kept], record.before[held], record.level[:kept])
        (said, cells), scale = self.said, choices[0].scale
        past = filled(self.truth[:, :kept], cells[self.points[:, -1].astype(int), :kept])
        found, clouded = [], np.isnan(self.truth[:, held]).any()
        for number, history in enumerate(choices):
            last = choices[number - 1] if number else None
            if not last or (last.seasonal, last.length) != (history.seasonal, history.length):
                (row_mean, z), (mean, a) = (earlier.split(each, history.seasonal) for each in (said[:, :kept], past))
                z, a = z / scale, a / scale
                gram, cross = (
                    covariance(history, self.places, z, self.places, z),
                    covariance(history, self.places, z, self.points, a),
                )
                values = (said[:, held] - row_mean - record.level[held]) / scale
                wanted = (self.truth[:, held] - mean - record.level[held]) / scale
            gram_of_all = history.weight * self.gram + gram + self.noise + LEAST_VARIANCE * np.eye(len(gram))
            factor = DenseFactor(gram_of_all)
            explained = factor.whitener @ (history.weight * self.cross + cross)
            variance = history.weight * self.prior + np.sum(a**2, axis=1) - np.sum(explained**2, axis=0)
            squares = (explained.T @ (factor.whitener @ values) - wanted) ** 2
            ratios = np.nansum(squares / variance.clip(min=1e-9)[:, None])
            surprise = _surprise(factor, values)
            if clouded and (rows := self.present[0]).size:
                # A cell's mean under cloud is a guess, whose error would make every real one look calm.
                surprise = min(surprise, _surprise(DenseFactor(gram_of_all[np.ix_(rows, rows)]), self.present[1]))
            found.append([np.nansum(squares), ratios, np.isfinite(squares).sum(), surprise])
        return np.array(found)


def _surprise(factor: DenseFactor, values: Array) -> float:
    """The mean of the squared leave-one-out errors, over their variances."""
    return float(np.mean(factor.solve(values) ** 2 / np.diag(factor.inverse)[:, None]))


def tuned(model: Model, record: Record, patches: Sequence[Patch], batches: Sequence[PatchBatch]) -> History:
    """Choose by the error on the latest dates, predicted from the earlier ones, and set the spread by the same."""
    assert model.history
    lasting, passing = _departures(patches)
    untuned = model.history._replace(lasting=lasting, passing=passing)
    if not untuned.scale:
        return untuned
    seasonal = _SEASONAL if record.before.any() else (0.0,)
    choices = [History(*each, *untuned[3:]) for each in product(seasonal, _LENGTHS, _WEIGHTS)]
    pairs = list(zip(patches, batches, strict=True))
    by_patch = list(thread_map(lambda pair: _Trial.of(model, *pair).errors(record, choices), pairs))
    squares, ratios, count, surprise = np.sum(by_patch, axis=0).T
    if not count[0]:
        return untuned
    best = int(squares.argmin())
    inflation, usual = ratios[best] / count[best], surprise[best] / len(pairs)
    return choices[best]._replace(inflation=max(float(inflation), 1e-6), surprise=max(float(usual), 1e-6))
