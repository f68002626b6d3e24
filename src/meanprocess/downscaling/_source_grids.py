"""Sources on grids: finding what their values are the means of, and letting their rows observe that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter

from meanprocess._types import Array, Indices
from meanprocess.downscaling._groups import evenly
from meanprocess.downscaling._problem import Problem, Scene
from meanprocess.downscaling.model import (
    WIDTHS,
    Columns,
    Footprint,
    LapseRates,
    Observations,
    Parts,
    Screen,
    Source,
    SourceGrid,
    Units,
    Width,
    behind_link,
    cell_means,
    given_width,
    learned_width,
    own_columns,
    reach_of,
    split_for,
)
from meanprocess.downscaling.tiling import PATCHES, choose_patches, gather
from meanprocess.errors import InputError, listing, warn
from meanprocess.process import Link

_SLICES = 6
# To show a footprint, a source needs so many cells with values, each so many fine units across.
_FEWEST_CELLS, _LEAST_SIDE = 25, 1.9
# An own covariate is only the fine map's cell means if nine in ten differ from them by under this share of its spread.
_AGREEMENT = 0.02
# A model's terrain may be half as high as the true one. Feet are 3.3 times as many as metres, and geopotential 9.8.
_OTHER_UNITS = 2.5
# The share of a footprint that is out of sight is measured at this width, in cells.
_EDGE_WIDTH = 0.7


def with_footprints(problem: Problem, fitted: Sequence[Source] | None = None) -> Problem:
    """Settle each source's footprint, unless it was `fitted` before, and which covariates it has of its own.

    Only the `grids` that do not see their plain cells are left.
    """
    sources, grids = list(problem.sources), {}
    for number, grid in problem.grids.items():
        source, scene = sources[number], max(problem.scenes, key=lambda each: each.observations.seen[grid.cells].sum())
        # A source's past shows all that it sees.
        own = {} if source.corrected else _own_covariates(problem, scene, grid, source.name)
        width = _width(problem, scene, grid, source) if fitted is None else _fitted_width(fitted[number], grid)
        if own and (fitted is None or tuple(own) != tuple(fitted[number].covariates)):
            warn(
                f"{source.name!r} comes with its own {listing(own)}, so the map is corrected to the fine map's, and "
                "does not keep the cells' means. To keep them, leave that out of coarse."
            )
        if width.mean or own:
            grids[number] = _with_bridges(problem, scene, replace(grid, footprint=width.mean, covariates=own))
            sources[number] = source._replace(
                learned=source.learned or width.mean > 0,
                footprint=width.mean,
                footprint_std=width.std,
                edge_error=width.edge,
                covariates=tuple(own),
            )
    problem = replace(problem, sources=sources, grids=grids)
    for number, grid in grids.items():
        observed = [_loosened(scene, grid, sources[number]) for scene in problem.scenes]
        if problem.record and not sources[number].corrected:
            cells, past = _seen_past(problem, grid)
            observed = [_with_past(each, cells, past) for each in observed]
        problem = problem.observing(observed)
    return problem


def lapse_offsets(problem: Problem, scene: Scene, link: Link, usual: Array | float) -> Array | float:
    """By row and slice, and behind the link: what the `bridged` gaps add to the values, beyond the `usual` ones."""
    grids = [grid for grid in problem.grids.values() if grid.bridged]
    if not grids:
        return 0.0
    latent = behind_link(scene.observations, link, usual)[0]
    offsets = np.zeros(latent.shape)
    for grid in grids:
        rates = _lapse_rates(scene, grid, latent)
        for name, slopes in zip(grid.covariates, rates.slopes, strict=True):
            offsets[grid.cells] += np.outer(_steady(grid.bridged[name], scene.slices), slopes)
    return offsets


def with_parts(problem: Problem, scene: Scene, columns: Columns, rows: Indices | None = None) -> Observations:
    """Give these rows, or all, the quadrature points of their footprints."""
    observed, footprints = scene.observations, []
    for grid in problem.grids.values():
        cells = np.intersect1d(grid.cells, np.flatnonzero(scene.domain.survey.mass) if rows is None else rows)
        if cells.size:
            footprints.append(_footprint(scene, grid, cells, grid.footprint or 0.0, columns, _points))
    return replace(observed, footprints=tuple(footprints)) if footprints else observed


def _points(units: Units) -> Array:
    return units.points


def _points_and_past(units: Units) -> Array:
    return np.hstack([units.points, units.past])


def _points_and_usual(level: Array, units: Units) -> Array:
    """The mean of the past fields is one more covariate."""
    count = np.isfinite(units.past).sum(axis=1)
    return np.column_stack([units.points, np.nansum(units.past - level, axis=1) / np.where(count > 0, count, np.nan)])


def _cut(
    grid: SourceGrid, of: Callable[[Units], Array], split: int, side: float, cells: Indices, units: Units
) -> Parts:
    return Parts.of(grid, cells, units, of(units), split, side)


def _side(scene: Scene, grid: SourceGrid) -> float:
    """How many fine units a cell is across."""
    held = scene.domain.survey.held[grid.cells]
    return float(np.sqrt(np.median(held[held > 0]))) if held.any() else 0.0


def _footprint(
    scene: Scene, grid: SourceGrid, cells: Indices, width: float, columns: Columns, of: Callable[[Units], Array]
) -> Footprint:
    """For these cells. Its parts hold the means of what `of` makes of the units, which starts with their points."""
    around = np.unique(grid.lattice.around(cells, reach_of(width)))
    around = around[(around >= 0) & (scene.domain.survey.mass[around] > 0)]
    work = partial(_cut, grid, of, split_for(width), _side(scene, grid))
    parts = Parts.joined([each for _, each in gather(scene.domain, around, columns, work, past=of is not _points)])
    served = np.full(len(scene.observations), -1)
    served[cells] = cells
    own = np.full((served.size, parts.means.shape[-1]), np.nan)
    for column, name in own_columns(columns, grid.covariates).items():
        own[grid.cells, column] = _steady(grid.covariates[name], scene.slices)
        if grid.bridged:
            own[grid.cells, column] -= _steady(grid.bridged[name], scene.slices)
    return Footprint(grid.lattice, width, served, own, parts)


def _steady(covariate: Array, slices: Indices) -> Array:
    """Its mean over the slices that share one fine map."""
    if covariate.shape[1] == 1:
        return covariate[:, 0]
    return cell_means(np.ones((1, slices.size)), covariate[:, slices].T).ravel()


def _filled(scene: Scene, grid: SourceGrid) -> Indices:
    return grid.cells[scene.domain.survey.mass[grid.cells] > 0]


def _shared_columns(problem: Problem, grid: SourceGrid) -> Columns:
    """Position, and the covariates that the source has too."""
    return problem.columns.with_features([each for each in problem.columns.features if each.name in grid.covariates])


def _own_covariates(problem: Problem, scene: Scene, grid: SourceGrid, source: str) -> dict[str, Array]:
    """Those that are not just the fine map's cell means."""
    observed, found = scene.observations, {}
    cells = grid.cells[observed.seen[grid.cells] & (observed.slack[grid.cells] == 0)]
    if not (grid.covariates and cells.size):
        return grid.covariates
    columns = _shared_columns(problem, grid)
    footprint = _footprint(scene, grid, cells[evenly(cells.size, 500)], 0.0, columns, _points)
    points = footprint.parts.points
    means = footprint.means(points, 0.0)
    for column, name in own_columns(columns, grid.covariates).items():
        pairs = np.array([footprint.own[footprint.rows, column], means[:, column]])
        own, mapped = pairs[:, np.isfinite(pairs).all(axis=0)]
        if not own.size or np.quantile(np.abs(own - mapped), 0.9) <= _AGREEMENT * np.nanstd(points[:, column]):
            continue
        less, more = sorted([own @ own, mapped @ mapped])
        if name not in grid.declared and more > _OTHER_UNITS**2 * less:
            raise InputError(
                f"The {name!r} that comes with {source!r} is {own.mean():.4g} on average, where the fine map's is "
                f"{mapped.mean():.4g}, as if in other units. State the units of both, convert it, or leave it out."
            )
        found[name] = grid.covariates[name]
    return found


def _lapse_rates(scene: Scene, grid: SourceGrid, values: Array) -> LapseRates:
    own = np.column_stack([_steady(each, scene.slices) for each in grid.covariates.values()])
    return LapseRates.of(grid.lattice.shape, own, values[grid.cells])


def _with_bridges(problem: Problem, fullest: Scene, grid: SourceGrid) -> SourceGrid:
    if not grid.covariates:
        return grid
    values = np.where(np.isinf(fullest.observations.variance), np.nan, fullest.observations.values)
    if not (shares := _lapse_rates(fullest, grid, values).shares).any():
        return grid
    scenes = [fullest] if problem.steady else problem.scenes
    n_slices = 1 if problem.steady else sum(scene.slices.size for scene in scenes)
    columns, bridged = _shared_columns(problem, grid), np.zeros((shares.size, grid.cells.size, n_slices))
    column_of = {name: column for column, name in own_columns(columns, grid.covariates).items()}
    for scene in scenes:
        if (cells := _filled(scene, grid)).size:
            footprint = _footprint(scene, grid, cells, grid.footprint or 0.0, columns, _points)
            gaps = np.nan_to_num(footprint.own[cells] - footprint.means(footprint.parts.points, footprint.width))
            block = np.ix_(cells - grid.first, np.arange(1) if problem.steady else scene.slices)
            for each, name, share in zip(bridged, grid.covariates, shares, strict=True):
                each[block] = share * gaps[:, [column_of[name]]]
    return replace(grid, bridged=dict(zip(grid.covariates, bridged, strict=True)))


def _unseen(scene: Scene, grid: SourceGrid) -> Array:
    """By row, the share of its surroundings that has no fine units."""
    held, unseen = scene.domain.survey.held[grid.cells].reshape(grid.lattice.shape), np.zeros(len(scene.observations))
    modes = ("constant", "wrap" if grid.lattice.wraps else "constant")
    filled = held / maximum_filter(held, 3, mode=modes).clip(min=1)
    unseen[grid.cells] = 1 - gaussian_filter(filled, _EDGE_WIDTH, mode=modes).ravel()
    return unseen


def _fitted_width(source: Source, grid: SourceGrid) -> Width:
    if lacking := [name for name in source.covariates if name not in grid.covariates]:
        raise InputError(
            f"The model was fitted with {source.name!r} beside its own {listing(lacking)}, which coarse now lacks. "
            "Add it to coarse."
        )
    return Width(source.footprint, source.footprint_std, source.edge_error)


def _width(problem: Problem, scene: Scene, grid: SourceGrid, source: Source) -> Width:
    seen, side = grid.cells[scene.observations.seen[grid.cells]], _side(scene, grid)
    if grid.footprint == 0 or seen.size < _FEWEST_CELLS:
        return Width(grid.footprint or 0.0)
    telling = problem.smoothable and side >= _LEAST_SIDE and (problem.columns.features or problem.record)
    if grid.footprint is None and (source.corrected or not telling):
        return Width()
    screens = _screens(problem, scene, grid, seen, source.spacing)
    if grid.footprint:
        return given_width(screens, grid.footprint) if screens else Width(grid.footprint)
    width = learned_width(screens, side) if screens else Width()
    if width.mean:
        warn(
            f"{source.name!r} is smoother than its grid, so the map reproduces it through a footprint of "
            f"{width.mean:.2f} cells, and not cell by cell. If each cell is an exact mean, give footprint=0."
        )
    return width


def _screens(problem: Problem, scene: Scene, grid: SourceGrid, seen: Indices, spacing: float) -> list[Screen]:
    """On a few patches of the cells that are `seen`, in a few slices that vary."""
    sample = scene.observations.values[seen[evenly(seen.size, 500)]]
    varied = np.flatnonzero(np.fmax.reduce(sample) > np.fmin.reduce(sample))
    observed = scene.observations.of_slices(varied[evenly(varied.size, _SLICES)])
    if not varied.size:
        return []
    patches = [seen[rows] for rows in choose_patches(observed.take(seen), PATCHES)]
    of = partial(_points_and_usual, problem.record.level) if problem.record else _points
    footprint = _footprint(scene, grid, np.concatenate(patches), grid.footprint or WIDTHS[-1], problem.columns, of)
    values, unseen = np.where(np.isinf(observed.variance), np.nan, observed.values), _unseen(scene, grid)
    n_position = problem.columns.n_position
    return [Screen(footprint.take(rows), values[rows], unseen[rows], n_position, spacing) for rows in patches]


def _loosened(scene: Scene, grid: SourceGrid, source: Source) -> Observations:
    """The source's values are no longer its cells' means, and with a footprint they have a small error."""
    observed, own = scene.observations, np.isin(np.arange(len(scene.observations)), grid.cells)
    observed = replace(observed, exact=observed.exact & ~own[:, None])
    if not source.footprint:
        return observed
    nugget = np.where(own, 1 + source.edge_error * _unseen(scene, grid) ** 2, observed.nugget)
    # ∂y/∂w = w ∇²y, and a smooth field's Laplacian is about as large as the step between neighbours.
    return replace(observed, nugget=nugget).loosened(own * (source.footprint * source.footprint_std) ** 2)


def _seen_past(problem: Problem, grid: SourceGrid) -> tuple[Indices, Array]:
    """The source's cells that hold fine units, and the past fields as it would have seen them there."""
    scene, columns = max(problem.scenes, key=lambda each: each.domain.survey.mass.sum()), _shared_columns(problem, grid)
    cells, first = _filled(scene, grid), columns.n_position + len(columns.features)
    footprint = _footprint(scene, replace(grid, bridged={}), cells, grid.footprint or 0.0, columns, _points_and_past)
    points, cell = footprint.parts.points, np.repeat(np.arange(cells.size), footprint.parts.mass[0].size)
    departures = np.nan_to_num(points - footprint.means(points, 0.0)[cell])
    past = footprint.means(scene.observations.past_truth[cells][cell] + departures[:, first:], footprint.width)
    if own := list(own_columns(columns, grid.covariates)):
        # At other covariates, the past would have differed as it does from one part of a cell to the next.
        slopes = np.linalg.lstsq(departures[:, own], departures[:, first:])[0]
        past += np.nan_to_num(footprint.own[cells][:, own] - footprint.means(points[:, own], footprint.width)) @ slopes
    return cells, past


def _with_past(observed: Observations, cells: Indices, past: Array) -> Observations:
    every = observed.past.copy()
    every[cells] = past
    return replace(observed, past=every)
