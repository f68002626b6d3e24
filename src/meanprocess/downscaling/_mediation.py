"""Unmatched data: what the covariates of a cell with only a value are likely to be, given its mediator."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._model import evenly
from meanprocess.downscaling._scaling import Scaling
from meanprocess.downscaling._units import Roles, Units
from meanprocess.embeddings import Embeddings, StandIns, choose_landmarks, inner
from meanprocess.errors import warn
from meanprocess.kernels import Constant, Linear, Matern32
from meanprocess.process import Batch, Noise, Posterior, Process, VariationalProcess, learn

SCATTER = Noise(parts=(1.0,))
_DONORS = 2
_DONOR_DEPTH = 4
_SHIFT_SPREAD = 2.0
_MOST_LEARNED_FROM, _MOST_EXACT, _LANDMARKS = 400, 2000, 600
_LEAST_REACH = 0.25
_WORRYING_SHARE = 0.12


@dataclass(frozen=True, eq=False)
class Mediator:
    """Each cell's standardised `values`, NaN where unknown. On a map, `spots` are positions spread over each cell.

    Where the mediator is also the last of the covariates, `at_spots` has it at those positions.
    """

    values: Array
    spots: Array | None = None
    at_spots: Array | None = None

    def inputs(self, scaling: Scaling) -> Array:
        """What covariates are regressed on: the cell's position, where it has one, and its values."""
        if self.spots is None:
            return self.values
        return np.column_stack([scaling.of_points(self.spots.mean(axis=1)), self.values])

    def unsupported(self, observed: Mask) -> Array:
        """For each cell, from 0 to 1, how far its mediator lies from that of every cell with a value."""
        known = np.isfinite(self.values).all(axis=1)
        seen = np.unique(self.values[observed & known], axis=0)
        tree = KDTree(seen)
        # Gaps no wider than those between the observed cells themselves are bridged.
        usual = np.quantile(tree.query(seen, [2])[0], 0.75) if len(seen) > 1 else 0
        distance = tree.query(np.nan_to_num(self.values))[0] / max(_LEAST_REACH, 2 * usual)
        return np.where(known, -np.expm1(-(distance**2) / 2), np.nan)


def shift_spread(unsupported: Array, scale: Array) -> Array:
    """Where a unit has no support, it may miss its estimate by more than the cells that were seen differ."""
    return np.asarray(_SHIFT_SPREAD * np.nan_to_num(unsupported)[:, None] * scale)


def warn_of_shift(unsupported: Array, units: str) -> None:
    """`unsupported` has an entry for each unit that is asked about."""
    if (share := float(np.nan_to_num(unsupported).mean())) > _WORRYING_SHARE:
        warn(
            f"About {share:.0%} of the {units} have mediator values unlike those of any cell or bag with a response. "
            "Estimates there are extrapolations, and their spread is widened. Get responses over that range."
        )


def regress(inputs: Array, targets: Array, position: list[list[int]]) -> tuple[Process, Posterior]:
    """Regress standardised targets on the mediator, by the evidence of that regression alone.

    Tuning it by the evidence of the coarse values is degenerate.
    """
    columns = list(range(sum(map(len, position)), inputs.shape[1]))
    kernel = Matern32([1.5] * len(columns), variance=0.3, columns=columns) + Linear(0.3, columns=columns)
    if position:
        kernel = kernel + Matern32([0.5] * len(position), variance=0.3, columns=position)
    process, some = Process(kernel + Constant().fixed(), noise_scales=(0.05,)), np.lexsort(inputs.T)
    some = some[evenly(len(inputs), _MOST_LEARNED_FROM)]
    process = learn(process, [Batch(Embeddings(inputs[some]), targets[some], SCATTER)], spread=2.5, tolerance=0.1)[0]
    solver = process
    if len(inputs) > _MOST_EXACT:
        solver = VariationalProcess(
            process.kernel, 0, process.noise_scales, landmarks=choose_landmarks(inputs, _LANDMARKS)
        )
    return process, solver.condition(Embeddings(inputs), targets, SCATTER)


def lend_covariates(
    units: Units, roles: Roles, scaling: Scaling, mediator: Mediator, donors: Indices, takers: Indices
) -> tuple[Units, Array]:
    """Add imagined units to the `takers`, and give how doubtful each one's are.

    They stand in for the conditional embedding of the covariates: the shapes of the bags with the nearest mediators,
    moved to the mean that a regression on the mediator predicts. Their weights are positive, so from here on the cell
    is like any other.
    """
    inputs, n_position = mediator.inputs(scaling), roles.n_position
    stand_ins = StandIns(scaling(units), units.weights[donors], _DONOR_DEPTH, scaling.metric)
    means = stand_ins.means[:, n_position:]
    level, spread = means.mean(axis=0), means.std(axis=0)
    at = Embeddings(inputs[takers])

    def predict(group: list[int]) -> tuple[Array, Array, Process]:
        columns = np.array(group) - n_position
        size = float(np.linalg.norm(spread[columns])) or 1.0
        process, posterior = regress(inputs[donors], (means - level)[:, columns] / size, roles.position)
        mean, variance = posterior.moments(at)
        return level[columns] + size * mean, size**2 * (variance + process.noise_scales[0]), process

    end = units.points.shape[1] - (0 if mediator.at_spots is None else mediator.at_spots.shape[2])
    groups = [group for group in sorted(roles.covariates) if group[0] < end]
    predicted, variances, processes = zip(*thread_map(predict, groups), strict=True)
    chosen, shares = _nearest_donors(list(processes), inputs[donors], inputs[takers])
    lent = stand_ins.take(chosen.ravel(), _DONOR_DEPTH)
    pieces = sparse.coo_array(lent.weights)
    owner, mass = pieces.row // chosen.shape[1], pieces.data * shares.ravel()[pieces.row]
    weights = sparse.csr_array((mass, (owner, pieces.col)), (takers.size, mass.size))
    points = lent.points.copy()
    points[:, n_position:end] += (np.hstack(predicted) - weights @ points[:, n_position:end])[owner]
    points = scaling.undo(points)
    if mediator.spots is not None:
        # A stride, so that a cell's covariates are not sorted from one side of it to the other.
        place = (np.arange(owner.size) - weights.indptr[owner]) * 11 % mediator.spots.shape[1]
        points[:, :n_position] = mediator.spots[takers[owner], place]
        if mediator.at_spots is not None:
            points[:, end:] = mediator.at_spots[takers[owner], place]
    imagined = sparse.csr_array((mass, (takers[owner], pieces.col)), (units.mass.shape[0], mass.size))
    real = sparse.csr_array(units.mass * np.isin(np.arange(units.mass.shape[0]), takers, invert=True)[:, None])
    real.eliminate_zeros()
    joined = Units(
        np.vstack([units.points, points]), sparse.hstack([real, imagined], "csr"), np.append(units.home, takers[owner])
    )
    doubt = np.sum(variances, axis=0) + 1e-12
    return joined, doubt / np.median(doubt)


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
