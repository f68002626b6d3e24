"""Unmatched data: what the covariates of a cell with only a value are likely to be, given its mediator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._groups import members, spacing
from meanprocess.downscaling.field import Field
from meanprocess.downscaling.model import (
    Columns,
    Model,
    Observations,
    Points,
    Prior,
    Scaling,
    Source,
    Structure,
    Units,
    standardised,
)
from meanprocess.downscaling.tiling import tiled
from meanprocess.embeddings import Embeddings, Quadrature, inner
from meanprocess.errors import warn
from meanprocess.kernels import Constant, Kernel, Linear, Matern32
from meanprocess.process import Link, Noise, Posterior, Process, learn_from_rows, sized_for

SCATTER = Noise(parts=(1.0,))
_DONORS = 2
DONOR_DEPTH = 4
_LANDMARKS = 600
_LEAST_REACH = 0.25
_WORRYING_SHARE = 0.12


class Surface:
    """A smooth field whose means over cells are their `values`. `spots` are positions spread over each cell."""

    def __init__(self, spots: Array, values: Array) -> None:
        n_cells, n_spots, n_position = spots.shape
        units = Units.in_cells(spots.reshape(-1, n_position), np.repeat(np.arange(n_cells), n_spots), n_cells)
        observed, sources = Observations.of(values, 0.0, "mean", np.ones(n_cells), spots.mean(axis=1)), [Source("")]
        scaling = Scaling.of([units], Columns(n_position, ()), spacing(observed.centres))
        model = Model(
            scaling, Link(), "mean", "kriging", sources, Prior.of([Structure(Matern32(0.15) + Constant())], sources)
        )
        self._field = Field(model, standardised(observed, sources, Link()), tiled(observed, observed.seen), units)

    def __call__(self, places: Array) -> Array:
        field, found = self._field, np.empty((len(places), self._field.residuals.level.size))
        parents = KDTree(field.residuals.observations.centres).query(places)[1]
        for tile, some in zip(field.layout.tiles, members(field.layout.tile_of[parents]), strict=False):
            for window in field.tile_fields(tile) if some.size else []:
                points = Points.of(field.model.scaling.of_points(places[some]))
                found[np.ix_(some, window.slices)] = window.posterior.mean(points)
        return np.asarray(field.residuals.level + field.residuals.scale * found)


@dataclass(frozen=True, eq=False)
class Mediator:
    """Each cell's `values`, NaN where unknown. `filled` cells have all their covariates, and need to borrow none.

    The `donors` show how covariates follow the mediator. On a map, `spots` are positions spread over each of the
    `outlined` cells, and the mediator's `surface` is the last of the covariates.
    """

    values: Array
    filled: Mask
    donors: Indices
    outlined: Indices | None = None
    spots: Array | None = None
    surface: Surface | None = None

    @property
    def standard(self) -> Array:
        lent = self.values[self.donors]
        return np.asarray((self.values - lent.mean(axis=0)) / np.nanstd(self.values, axis=0).clip(min=1e-300))

    def inputs(self, scaling: Scaling) -> Array:
        """What covariates are regressed on: the cell's position, where it has one, and its values."""
        if self.spots is None:
            return self.standard
        centres = np.full((len(self.values), self.spots.shape[2]), np.nan)
        centres[self.outlined] = self.spots.mean(axis=1)
        return np.column_stack([scaling.of_points(centres), self.standard])

    def unsupported(self, observed: Mask) -> Array:
        """For each cell, from 0 to 1, how far its mediator lies from that of every cell with a value."""
        values = self.standard
        known = np.isfinite(values).all(axis=1)
        seen = np.unique(values[observed & known], axis=0)
        tree = KDTree(seen)
        # Gaps no wider than those between the observed cells themselves are bridged.
        usual = np.quantile(tree.query(seen, [2])[0], 0.75) if len(seen) > 1 else 0
        distance = tree.query(np.nan_to_num(values))[0] / max(_LEAST_REACH, 2 * usual)
        return np.where(known, -np.expm1(-(distance**2) / 2), 0)


def warn_of_shift(unsupported: Array, n_children: Array, units: str) -> None:
    """`n_children` is how many of the units that are asked about each cell has."""
    if (share := float(unsupported @ n_children / n_children.sum())) > _WORRYING_SHARE:
        warn(
            f"About {share:.0%} of the {units} have mediator values unlike those of any cell or bag with a response. "
            "Estimates there are extrapolations, and their spread is widened. Get responses over that range."
        )


def mediator_kernel(n_columns: int, position: list[list[int]]) -> Kernel:
    columns = list(range(sum(map(len, position)), n_columns))
    kernel = Matern32([1.5] * len(columns), variance=0.3, columns=columns) + Linear(0.3, columns=columns)
    if position:
        kernel = kernel + Matern32([0.5] * len(position), variance=0.3, columns=position)
    return kernel + Constant().fixed()


def regress(
    inputs: Array, targets: Array, position: list[list[int]], process: Process | None = None
) -> tuple[Process, Posterior]:
    """Regress standardised targets on the mediator: by this `process`, or by the evidence of that regression alone.

    Tuning it by the evidence of the coarse values is degenerate.
    """
    if process is None:
        start = Process(mediator_kernel(inputs.shape[1], position), noise_scales=(0.05,))
        process = learn_from_rows(start, inputs, targets, SCATTER, tolerance=0.1)
    return process, sized_for(process, inputs, landmarks=_LANDMARKS).condition(Embeddings(inputs), targets, SCATTER)


def lend_covariates(
    observed: Observations, lenders: Units, scaling: Scaling, mediator: Mediator, learned: Sequence[Process]
) -> tuple[Observations, list[Process]]:
    """Give imagined units to the cells with a value that are not filled. Also give the regressions that were used.

    The units stand in for the conditional embedding of the covariates: the shapes of the donors with the nearest
    mediators, moved to the mean that a regression on the mediator predicts. Their weights are positive, so from here
    on the cell is like any other, but for its error.
    """
    donors, takers, columns = mediator.donors, np.flatnonzero(observed.seen & ~mediator.filled), scaling.columns
    if not takers.size:
        return observed, list(learned)
    inputs, n_position = mediator.inputs(scaling), columns.n_position
    quadrature = Quadrature(scaling(lenders), lenders.weights[donors], DONOR_DEPTH, scaling.metric)
    means = quadrature.means
    level, spread, at = means.mean(axis=0), means.std(axis=0), Embeddings(inputs[takers])
    groups = [
        group for feature, group in zip(columns.features, columns.groups, strict=True) if feature.role != "mediator"
    ]

    def predict(number: int) -> tuple[Array, Array, Process]:
        group, known = groups[number], learned[number] if learned else None
        size = float(np.linalg.norm(spread[group])) or 1.0
        process, posterior = regress(inputs[donors], (means - level)[:, group] / size, columns.position, known)
        mean, variance = posterior.moments(at)
        return level[group] + size * mean, size**2 * (variance + process.noise_scales[0]), process

    found = list(thread_map(predict, range(len(groups))))
    processes = [each[2] for each in found] or [Process(mediator_kernel(inputs.shape[1], columns.position))]
    chosen, shares = _nearest_donors(processes, inputs[donors], inputs[takers])
    lent = quadrature.take(chosen.ravel(), DONOR_DEPTH)
    pieces = sparse.coo_array(lent.weights)
    owner, mass = pieces.row // chosen.shape[1], pieces.data * shares.ravel()[pieces.row]
    weights, points = sparse.csr_array((mass, (owner, pieces.col)), (takers.size, mass.size)), lent.points.copy()
    for group, (predicted, _, _) in zip(groups, found, strict=True):
        points[:, group] += (predicted - weights @ points[:, group])[owner]
    points = scaling.undo(points)
    if mediator.spots is not None and mediator.outlined is not None:
        # A stride, so that a cell's covariates are not sorted from one side of it to the other.
        place = (np.arange(owner.size) - weights.indptr[owner]) * 11 % mediator.spots.shape[1]
        points[:, :n_position] = mediator.spots[np.searchsorted(mediator.outlined, takers)[owner], place]
        if mediator.surface:
            points[:, -mediator.values.shape[1] :] = mediator.surface(points[:, :n_position])
    nugget, error = observed.nugget.copy(), sum((each[1] for each in found), np.full(takers.size, 1e-12))
    nugget[takers] += error / np.median(error)
    observed = replace(observed, nugget=nugget, exact=observed.exact & mediator.filled[:, None])
    return observed.carrying(Units.in_cells(points, takers[owner], len(observed), mass)), processes[: len(groups)]


def _nearest_donors(processes: list[Process], donors: Array, takers: Array) -> tuple[Indices, Array]:
    """The most alike bags by the regressions' own kernels, and their shares; each of shape (n_takers, n_chosen)."""
    kernel = sum((process.kernel for process in processes[1:]), processes[0].kernel)
    count, chosen, gaps = min(_DONORS, len(donors)), [], []
    for part in np.array_split(takers, len(takers) * len(donors) // 2**22 + 1):
        squared = (
            kernel.diag(part)[:, None] + kernel.diag(donors) - 2 * inner(kernel, Embeddings(part), Embeddings(donors))
        )
        chosen.append(np.argpartition(squared, count - 1, axis=1)[:, :count])
        chosen[-1] = np.take_along_axis(chosen[-1], np.take_along_axis(squared, chosen[-1], 1).argsort(axis=1), 1)
        gaps.append(np.take_along_axis(squared, chosen[-1], axis=1))
    closeness = 1 / np.vstack(gaps).clip(min=1e-12)
    return np.vstack(chosen), closeness / closeness.sum(axis=1, keepdims=True)
