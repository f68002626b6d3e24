"""What a prior is learned on: a few patches of rows, in some slices and on some past dates that are held out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._groups import alike_columns, depth_for, evenly
from meanprocess.downscaling.model._components import Rows
from meanprocess.downscaling.model._footprints import seen_through
from meanprocess.downscaling.model._history import History, Record, filled, floor_of
from meanprocess.downscaling.model._model import LEAST_VARIANCE, Model, SliceGroup
from meanprocess.downscaling.model._observations import Observations
from meanprocess.downscaling.model._residuals import Residuals
from meanprocess.downscaling.model._units import Units
from meanprocess.embeddings import Embeddings, Quadrature

# About this many quadrature points in a patch suffice to learn from: four for each cell of a full one.
_PATCH_POINTS, _TABLE_POINTS = 450, 800
_MOST_SLICES = 24
# Slices of one field are far from independent, so together they count as this many, or as so many noisy values.
_INDEPENDENT_SLICES, _INDEPENDENT_VALUES, _INDEPENDENT_DATES = 3, 1200, 6
# The past is cut into so many runs of dates, each held out in turn; and so many units of a patch are predicted.
_FOLDS, _UNITS_HELD_OUT = 4, 110
# Held-out dates that see the same rows share a factorisation, so many of those cost little.
_MOST_DATES, _MOST_CLOUDY_DATES = 120, 8
_POOLINGS = np.linspace(0, 1, 5)
_SEASONAL_VARIANCES = (0.0, 0.1, 2.0)


class Patch(NamedTuple):
    """Some rows to learn from, and their units. They have these numbers, in the scene with that one and `record`."""

    units: Units
    residuals: Residuals
    rows: Indices
    scene: int
    record: Record | None = None


class Batch(NamedTuple):
    """The arguments of `Prior.evidence`."""

    rows: Rows
    groups: list[SliceGroup]


def rows_of(model: Model, observed: Observations, at: Embeddings, crowding: Array, past: Array) -> Rows:
    at = seen_through(observed.footprints, at, model.scaling)
    return Rows(at, model.scaling.of_points(observed.centres), observed.source, observed.nugget, crowding, past)


def crowding(units: Units) -> Array:
    """See `Rows`."""
    return np.asarray(units.weights.power(2).sum(axis=1))


def _groups(values: Array, variance: Array, n_independent: float) -> list[SliceGroup]:
    """All the slices together count as `n_independent`, or as their number if that is less."""
    weight, groups = min(1, n_independent / max(values.shape[1], 1)), []
    for own in alike_columns(np.where(np.isfinite(values), variance, -1)):
        if (rows := np.flatnonzero(np.isfinite(values[:, own[0]]))).size:
            known = variance[rows, own[0]] + LEAST_VARIANCE
            groups.append(SliceGroup(rows, values[np.ix_(rows, own)], known, weight * own.size))
    return groups


def _tempered(groups: list[SliceGroup], biased: Mask) -> list[SliceGroup]:
    """Let the biased rows together count as no more than the trusted ones, but for how well they predict those.

    Otherwise the process would learn to be the product, which has many more values than there are stations.
    """
    tempering = max(int(np.sum(~biased)), 1) / max(int(biased.sum()), 1)
    return groups + [
        SliceGroup(rows[own], values[own], variance[own], (tempering - 1) * weight)
        for rows, values, variance, weight in groups
        if tempering < 1 and (own := biased[rows]).any()
    ]


def batches_of(model: Model, patches: Sequence[Patch]) -> list[Batch]:
    """Each patch in some of the slices."""
    most, scaling = max(len(patch.residuals.standard) for patch in patches), model.scaling
    depth = max(depth_for(most, _PATCH_POINTS), 2) if scaling.columns.position else depth_for(most, _TABLE_POINTS)
    biased, batches = np.array([source.biased for source in model.sources]), []
    for units, residuals, _, _, record in patches:
        observed = residuals.observations
        at = Quadrature(scaling(units), units.weights, depth, scaling.metric).take(np.arange(len(observed)), depth)
        past = record.split(observed.past, model.history)[1] if record and model.history else observed.past[:, :0]
        telling = np.flatnonzero((residuals.scale > 0) & (np.isfinite(residuals.standard).sum(axis=0) > 1))
        chosen = telling[evenly(telling.size, _MOST_SLICES)]
        n_independent = max(_INDEPENDENT_SLICES, _INDEPENDENT_VALUES / len(observed) * (not observed.exact.any()))
        groups = _groups(residuals.standard[:, chosen], residuals.variance[:, chosen], n_independent)
        rows = rows_of(model, observed, at, crowding(units), past)
        batches.append(Batch(rows, _tempered(groups, biased[observed.source])))
    return batches


def _with_a_past(units: Units, count: int) -> Indices:
    """Some units that have a parent cell and a past, from all over. One that is a row by itself adds nothing to it."""
    alone = units.weights.max(axis=0).toarray().ravel() > 0.99
    usable = np.flatnonzero((units.parent >= 0) & np.isfinite(units.past).any(axis=1) & ~alone)
    # A step that shares no factor with a grid's width lands everywhere in its cells.
    return usable[np.unique((np.arange(min(count, usable.size)) * 0.6180339887 % 1 * usable.size).astype(np.intp))]


def _fold(record: Record, number: int) -> tuple[Mask, Indices]:
    """The dates that are kept, and some of the run that is held out."""
    held = np.array_split(np.arange(len(record.before)), _FOLDS)[-1 - number % _FOLDS]
    return ~np.isin(np.arange(len(record.before)), held), held[evenly(held.size, _MOST_DATES)]


def learn_history(record: Record, observed: Observations, patches: Sequence[Patch]) -> History:
    """Measure how units depart from their cells, and let held-out dates say how far that follows the season."""
    departures, unexplained = [], []
    for units, residuals, *_ in patches:
        rows, some = residuals.observations, _with_a_past(units, 500)
        departures.append(units.past[some] - rows.past_truth[units.parent[some]])
        own = filled(units.past[some], rows.past_truth[units.parent[some]]) - rows.past[units.parent[some]]
        unexplained.append(own if some.size else rows.past - record.level)
    departure, series = np.vstack(departures), np.vstack(unexplained)
    usual = np.nansum(departure, axis=1, keepdims=True) / np.isfinite(departure).sum(axis=1, keepdims=True)
    lasting = np.sum(usual**2) / max(len(usual), 1)
    passing = np.nansum((departure - usual) ** 2) / max(np.isfinite(departure).sum() - len(usual), 1)

    def held_out_error(seasonal: float) -> float:
        folds = (_fold(record, number) for number in range(_FOLDS))
        unlevelled = record._replace(level=0 * record.level)
        return sum(
            np.sum(
                (series[:, held] - unlevelled.held_out(kept, held).split(series[:, kept], History(seasonal))[0]) ** 2
            )
            for kept, held in folds
        )

    history = record.sized(observed, History().seasonal)
    if history.scale and record.before.any():
        history = record.sized(observed, min(_SEASONAL_VARIANCES, key=held_out_error))
    return history._replace(lasting=float(lasting), passing=float(passing))


def learn_pooling(record: Record, history: History, patches: Sequence[Patch]) -> tuple[float, float]:
    """How far a date's errors are of the usual size, and not of its own scale; and the usual scale.

    On a wet day all errors are large, but a reanalysis may miss a calm day's warmth by as much as a stormy day's.
    A ridge regression of some units on the rows, leaving out each date in turn, stands for the process.
    """
    scale = _date_scales(record.split(record.sample, history)[1][:, 1:] * np.sqrt(len(record.before)), 1.0)
    squares = np.zeros(scale.size)
    for units, residuals, *_ in patches:
        observed, some = residuals.observations, _with_a_past(units, _UNITS_HELD_OUT)
        own = filled(units.past[some], observed.past_truth[units.parent[some]]) - observed.past[units.parent[some]]
        own -= own.mean(axis=1, keepdims=True)
        basis, sizes, _ = np.linalg.svd(record.split(observed.past, history)[1][:, 1:].T, full_matrices=False)
        kept = sizes**2 / (sizes**2 + 0.1 * np.mean(sizes**2) + 1e-300)
        squares += np.sum(((own - own @ basis * kept @ basis.T) / (1 - basis**2 @ kept)) ** 2, axis=0)

    def deviance(pooling: float) -> float:
        variance = scale ** (2 - 2 * pooling)
        return float(np.mean(np.log(variance)) + np.log(np.mean(squares / variance)))

    return float(min(_POOLINGS, key=deviance)) if squares.any() else 0.0, history.scale * float(np.median(scale))


def _date_scales(departures: Array, usual: float) -> Array:
    """As in a slice, but a few rows cannot show a date's scale."""
    return np.asarray(np.sqrt((np.sum(departures**2, axis=0) + usual**2) / (len(departures) + 1)))


def past_batches(model: Model, patches: Sequence[Patch], batches: Sequence[Batch], usual_scale: float) -> list[Batch]:
    """Each patch on past dates, with patterns from the other dates, and with some of its units as further rows.

    These show the field inside the cells, which the slices do not.
    """
    history, found = model.history, []
    assert history
    for number in range(max(len(patches), _FOLDS)):
        (units, residuals, _, _, record), rows = patches[number % len(patches)], batches[number % len(patches)].rows
        assert record
        sample = record.sample
        rows, past, seen = _past_rows(model, units, residuals.observations, rows)
        kept, held = _fold(record, number)
        if len(alike_columns(seen[:, held])) > _MOST_CLOUDY_DATES:
            held = held[evenly(held.size, _MOST_CLOUDY_DATES)]
        fold = record.held_out(kept, held)
        if (floor := floor_of(model.link, model.sources)) is not None:
            fold = fold.in_proportion(sample[:, held], sample[:, kept], floor)
        usual, patterns = fold.split(past[:, kept], history)
        departures = sample[:, held] - record.level[held] - fold.split(sample[:, kept], history)[0]
        scale = _date_scales(departures, history.scale) ** (1 - model.pooling) * usual_scale**model.pooling
        values = np.where(seen[:, held], (past[:, held] - record.level[held] - usual) / scale, np.nan)
        found.append(Batch(rows._replace(past=patterns), _groups(values, np.zeros(values.shape), _INDEPENDENT_DATES)))
    return found


def _past_rows(model: Model, units: Units, observed: Observations, rows: Rows) -> tuple[Rows, Array, Mask]:
    """The rows whose past is known, then some units; their past values; and which of those were seen, not guessed."""
    corrected = np.array([source.corrected for source in model.sources])[observed.source]
    biased = np.array([source.biased for source in model.sources])[observed.source]
    kept, some = np.flatnonzero(corrected | ~biased), _with_a_past(units, _UNITS_HELD_OUT)
    x, cells = model.scaling(units)[some], rows.at.take(kept)
    weights = sparse.block_diag([cells.weights, sparse.eye_array(some.size)], format="csr")
    in_sight = units.weights @ np.isfinite(units.past).astype(np.float64)
    # A station's past is that of its unit, and comes with the row.
    seen = (in_sight > 0.5) | ~in_sight.any(axis=1, keepdims=True) | corrected[:, None]
    truth = len(model.sources)
    blurred = np.array([source.footprint > 0 for source in model.sources])[observed.source]
    source = np.append(np.where(corrected | blurred, observed.source, truth)[kept], np.full(some.size, truth))
    joined = Rows(
        Embeddings(np.vstack([cells.points, x]), weights),
        np.vstack([rows.places[kept], x[:, : rows.places.shape[1]]]),
        source,
        np.ones(source.size),
        np.append(rows.crowding[kept], np.ones(some.size)),
        rows.past,
    )
    past = np.vstack([observed.past[kept], filled(units.past[some], observed.past_truth[units.parent[some]])])
    return joined, past, np.vstack([seen[kept], np.isfinite(units.past[some])])
