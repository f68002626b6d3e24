"""Test the method one scale up: merge the cells, downscale back to them, and compare."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.interpolate import RBFInterpolator

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling._fit import fit
from meanprocess.downscaling._groups import compact_groups, evenly, spacing
from meanprocess.downscaling._options import Request
from meanprocess.downscaling._problem import Problem, Scene, condensed
from meanprocess.downscaling._source_grids import with_footprints, with_parts
from meanprocess.downscaling.field import OverRegions, sums_over
from meanprocess.downscaling.model import Columns, Observations, Scaling, Units, cell_means, normalised, seen_means
from meanprocess.downscaling.tiling import InMemory
from meanprocess.errors import InputError

NOTE = (
    "Measured one scale up: {} cells or bags were merged into {} and recovered. "
    "Errors at the fine scale are usually larger, and a relation can change with scale."
)
_MOST_MERGED, _FEWEST_CELLS, _DEPTH, _MOST_SLICES = 5, 8, 4, 4
_MOST_CELLS = 20_000


def one_scale_up(problem: Problem) -> pd.DataFrame:
    """Of the first source, in a few slices of the first scene. Cells that are not seen whole are left out."""
    scene, columns, summed = problem.scenes[0], problem.columns, problem.kind != "mean"
    observed = scene.observations.of_slices(evenly(scene.slices.size, _MOST_SLICES))
    cells = np.flatnonzero(
        observed.seen & (observed.source == 0) & (observed.slack == 0) & (scene.domain.survey.mass > 0)
    )
    if cells.size < _FEWEST_CELLS:
        raise InputError(
            f"Validation merges cells, so it needs {_FEWEST_CELLS} with values, but there are {cells.size}."
        )
    if columns.position:
        middle = np.linalg.norm(observed.centres[cells] - observed.centres[cells].mean(axis=0), axis=1)
        cells = np.sort(cells[np.argsort(middle, kind="stable")[:_MOST_CELLS]])
    mass = observed.extent[cells, 0]
    extent = mass[:, None] if summed else 1
    truth = observed.values[cells] * extent
    # Only the cells' means are asked for, so quadrature points will do for their units.
    parts = _as_seen(problem, cells, condensed(scene, cells, columns, _DEPTH).within(cells))
    centres = (parts.weights @ Scaling.of([parts], columns, problem.spacing)(parts))[:, : columns.n_position or None]
    groups = compact_groups(centres, _MOST_MERGED)
    merge = sparse.csr_array((np.ones(cells.size), (groups, np.arange(cells.size))))
    by_cell = sparse.csr_array(parts.weights * mass[:, None])
    units = replace(Units.of(parts.points, merge @ by_cell, groups[parts.parent]), size=by_cell.sum(axis=0))
    pooling = merge if summed else normalised(merge * mass)
    learned = problem.sources[0].learned and not problem.effects
    noise = None if learned else np.sqrt(pooling**2 @ np.nan_to_num(observed.variance[cells] * extent**2, posinf=0))
    places = units.weights @ units.points[:, : columns.n_position]
    merged = Observations.of(pooling @ truth, noise, problem.kind, merge @ mass, places)
    merged = replace(merged, nugget=np.ones(len(merged))) if problem.effects else merged
    sources, members = (
        [problem.sources[0]._replace(spacing=spacing(places), biased=False)],
        sparse.csc_array(by_cell > 0) * 1.0,
    )

    def recovered(used: Columns) -> tuple[Array, Array]:
        domain = InMemory(replace(units, points=units.points[:, : None if used.features else used.n_position]), used)
        scenes = [Scene(domain, merged, np.arange(truth.shape[1]))]
        wider = Problem(scenes, used, sources, problem.kind, problem.bounds, effects=problem.effects)
        field = fit(replace(wider, floor=problem.floor))[0]
        question = OverRegions(lambda index: members[:, index], Request(problem.kind, np.empty(0), 0, 0, False), 1)
        _, total, weight, std = (np.hstack(each) for each in zip(*sums_over(field, question, cells.size), strict=True))
        weight = np.where(weight > 0, 1 if summed else weight, np.nan)
        return total / weight, std / weight

    estimates: dict[str, tuple[Array, Array | None]] = {"meanprocess": recovered(columns)}
    if columns.position:
        estimates["no covariates"] = recovered(columns.with_features(()))
        estimates["interpolation"] = _interpolated(centres, normalised(merge * mass), merged.values) * extent, None
    estimates["merged value" if columns.position else "no covariates"] = merged.values[groups] * extent, None
    report = scores(truth, estimates, np.isfinite(merged.values[groups]))
    report.attrs["note"] = NOTE.format(cells.size, merge.shape[0])
    return report


def _as_seen(problem: Problem, cells: Indices, parts: Units) -> Units:
    """What is recovered is the source's own values, and those follow the covariates as the source saw them."""
    problem = with_footprints(problem)
    problem = replace(problem, grids={number: replace(grid, bridged={}) for number, grid in problem.grids.items()})
    footprints = with_parts(problem, problem.scenes[0], problem.columns, cells).take(cells).footprints
    shifts = np.nan_to_num(
        seen_means(footprints, parts, lambda points: points) - cell_means(parts.weights, parts.points)
    )
    shifts[:, : problem.columns.n_position] = 0
    return replace(parts, points=parts.points + shifts[parts.parent])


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


def scores(truth: Array, estimates: dict[str, tuple[Array, Array | None]], compared: Mask) -> pd.DataFrame:
    """A row for each estimate, which is a mean and perhaps its spread."""
    rows = []
    for mean, std in estimates.values():
        error = np.abs(mean - truth)[compared]
        covered = np.nan if std is None else np.mean(error <= 1.645 * std[compared] + 1e-9 * np.abs(truth[compared]))
        rows.append({"rmse": np.sqrt(np.mean(error**2)), "mae": error.mean(), "coverage_90": covered})
    return pd.DataFrame(rows, pd.Index(estimates, name="method"))
