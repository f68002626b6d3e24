"""Test the method one scale up: merge the cells, downscale back to them, and compare."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.interpolate import RBFInterpolator

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling._amounts import finish
from meanprocess.downscaling._default import fit_default
from meanprocess.downscaling._layout import compact_groups
from meanprocess.downscaling._options import Request
from meanprocess.downscaling._problem import Problem
from meanprocess.downscaling._quantity import Quantity
from meanprocess.downscaling._units import Roles, Units, normalised
from meanprocess.embeddings import StandIns
from meanprocess.errors import InputError

NOTE = (
    "Measured one scale up: {} cells or bags were merged into {} and recovered. "
    "Errors at the fine scale are usually larger, and a relation can change with scale."
)
_MOST_MERGED, _FEWEST_CELLS, _DEPTH, _DRAWS = 5, 8, 4, 120


def one_scale_up(problem: Problem, values: Array, quantity: Quantity, seed: int) -> pd.DataFrame:
    """`values` are the cells' own, of shape (n_cells, n_slices), and NaN for any cell that is to be left out."""
    cells = np.flatnonzero(np.isfinite(values).any(axis=1) & problem.filled)
    if cells.size < _FEWEST_CELLS:
        raise InputError(
            f"Validation merges cells, so it needs {_FEWEST_CELLS} with values, but there are {cells.size}."
        )
    scaling, roles, truth = problem.scaling, problem.roles, values[cells]
    mass = problem.units.mass[cells].sum(axis=1)
    # Only the cells' means are asked for, so stand-ins will do for their units.
    stand_ins = StandIns(scaling(problem.units), problem.units.weights[cells], _DEPTH, scaling.metric)
    bags = stand_ins.take(np.arange(cells.size), _DEPTH)
    centres = stand_ins.means[:, : roles.n_position or None]
    groups = compact_groups(centres, _MOST_MERGED)
    merge = sparse.csr_array((np.ones(cells.size), (groups, np.arange(cells.size))))
    by_cell, summed = sparse.csr_array(bags.weights * mass[:, None]), quantity.kind != "mean"
    units = Units(scaling.undo(bags.points), merge @ by_cell, np.repeat(groups, np.diff(by_cell.indptr)))
    pooling = merge if summed else normalised(merge * mass)
    noise = None if quantity.noise is None else np.sqrt(pooling**2 @ quantity.noise[cells] ** 2)
    observed, amounts = replace(quantity, noise=noise).observe(pooling @ truth, merge @ mass)
    if not roles.position:
        observed = replace(observed, doubt=np.ones(merge.shape[0]))
    request = Request(quantity.kind, np.empty(0), _DRAWS, seed, False)
    gather: Matrix = (by_cell > 0) * 1.0 if summed else normalised(by_cell)

    def recovered(roles: Roles, width: int | None) -> tuple[Array, Array]:
        own = replace(units, points=units.points[:, :width])
        field = fit_default(Problem(own, roles, observed), None).predict(own, observed.exact, request)
        outputs = finish(field, own, by_cell.sum(axis=0), amounts, np.arange(len(amounts)), request)
        draws = (gather @ outputs["_draws"].reshape(len(own.points), -1)).reshape(*truth.shape, -1)
        return gather @ outputs[""][..., 0], draws.std(axis=2, ddof=1)

    estimates: dict[str, tuple[Array, Array | None]] = {"meanprocess": recovered(roles, None)}
    extent = mass[:, None] if summed else 1
    if roles.position:
        estimates["no covariates"] = recovered(replace(roles, amounts=[], labels=[]), roles.n_position)
        estimates["interpolation"] = _interpolated(centres, normalised(merge * mass), observed.values) * extent, None
    estimates["merged value" if roles.position else "no covariates"] = observed.values[groups] * extent, None
    compared = np.isfinite(observed.values[groups])
    report = pd.DataFrame(
        [_scores(truth, *each, compared) for each in estimates.values()], pd.Index(estimates, name="method")
    )
    report.attrs["note"] = NOTE.format(cells.size, merge.shape[0])
    return report


def _interpolated(centres: Array, pooling: Matrix, merged: Array) -> Array:
    """Linear splines through the merged cells' centres."""
    knots = pooling @ centres

    def through(values: Array) -> Array:
        known: Indices = np.flatnonzero(np.isfinite(values))
        if known.size < 2:
            return np.full(len(centres), values[known].sum())
        spline = RBFInterpolator(knots[known], values[known], neighbors=30, kernel="linear", degree=0, smoothing=1e-9)
        return np.asarray(spline(centres))

    return np.column_stack([through(values) for values in merged.T])


def _scores(truth: Array, mean: Array, std: Array | None, compared: Mask) -> dict[str, float]:
    error = np.abs(mean - truth)[compared]
    covered = np.nan if std is None else np.mean(error <= 1.645 * std[compared] + 1e-9 * np.abs(truth[compared]))
    return {"rmse": float(np.sqrt(np.mean(error**2))), "mae": float(error.mean()), "coverage_90": float(covered)}
