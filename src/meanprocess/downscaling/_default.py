"""The default method on a problem in memory. A large matched map takes the same steps sheet by sheet."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._layout import Layout, Tile, choose_patches, tiled, untiled
from meanprocess.downscaling._mediation import lend_covariates
from meanprocess.downscaling._model import PATCHES, Lesson, depth_for, evenly, learn_model
from meanprocess.downscaling._options import Request
from meanprocess.downscaling._pipeline import Field, precision, predict_field, prepare_tiles
from meanprocess.downscaling._prior_draws import PriorDraws
from meanprocess.downscaling._problem import Problem, correlation_of
from meanprocess.downscaling._tile import Tiles
from meanprocess.downscaling._units import Units, cell_means
from meanprocess.embeddings import Embeddings, choose_landmarks
from meanprocess.errors import InputError
from meanprocess.kernels import Kernel
from meanprocess.process import VariationalProcess

# How many stand-ins there may be in all: to learn from, to solve for exactly, and to project onto landmarks.
_LEARNING_POINTS, _EXACT_POINTS, _PROJECTED_POINTS = 800, 2000, 200_000
_MOST_EXACT_BAGS, _BAGS_A_LESSON, _LANDMARKS = 150, 50, 250
_MOST_JOINT_CELLS = 4000


@dataclass(frozen=True, eq=False)
class Default:
    tiles: Tiles
    layout: Layout
    centres: Array

    def predict(self, units: Units, exact: Mask | None = None, request: Request | None = None) -> Field:
        tiles = self.tiles
        if request and request.draws:
            cells = np.arange(len(self.centres))
            tiles = replace(tiles, draws=PriorDraws(tiles.model, request.draws, (request.seed,), cells))
        field, observed = predict_field(tiles, self.layout, self._homed(units), exact), tiles.observed
        if (
            exact is None
            and tiles.model.scaling.roles.individuals
            and observed.doubt is not None
            and observed.exact.any()
        ):
            # The values have no error, so what was learned as noise is the bags' own effect. A new row's is unknown.
            return field.widened(
                observed.scale * np.sqrt(np.mean([each.noise_scales for each in tiles.model.processes]))
            )
        return field

    def correlation(self, units: Units) -> Array:
        used = [self.layout.tiles[each] for each in np.unique(self.layout.tile_of[self._homed(units).home])]
        cells = np.unique(np.concatenate([each.cells for each in used]))
        if len(used) > 1 and cells.size > _MOST_JOINT_CELLS:
            raise InputError(
                f"These rows depend on over {_MOST_JOINT_CELLS:,} bags. Ask for rows that lie closer together."
            )
        depths = np.full(cells.size, depth_for(cells.size, _MOST_JOINT_CELLS))
        tile = used[0] if len(used) == 1 else Tile(cells, depths, np.ones(cells.size, bool))
        at, basis = Embeddings(self.tiles.model.scaling(units)), self.tiles.basis(tile)
        slices, _, noise = next(self.tiles.observed.groups(tile.cells))
        posteriors = [
            self.tiles.condition(process, tile, basis, slices, noise) for process in self.tiles.model.processes
        ]
        departures = np.array([posterior.mean(at)[:, 0] for posterior in posteriors])
        departures -= departures.mean(axis=0)
        return correlation_of(sum(posterior.covariance(at) for posterior in posteriors) + departures.T @ departures)

    def _homed(self, units: Units) -> Units:
        """A unit with no cell of its own is predicted with the nearest."""
        strays, placed = (
            (units.home < 0) | (self.layout.tile_of[units.home] < 0),
            np.flatnonzero(self.layout.tile_of >= 0),
        )
        home = units.home.copy()
        home[strays] = placed[0]
        if strays.any() and len(self.layout.tiles) > 1:
            places = units.points[strays, : self.centres.shape[1]]
            home[strays] = placed[KDTree(self.centres[placed]).query(places)[1]]
        return replace(units, home=home)


def fit_default(problem: Problem, kernel: Kernel | None) -> Default:
    units, observed, roles = problem.units, problem.observed, problem.roles
    takers = np.flatnonzero(observed.seen & ~problem.filled)
    if takers.size:
        assert problem.mediator
        units, borrowed = lend_covariates(units, roles, problem.scaling, problem.mediator, problem.donors, takers)
        doubt = np.zeros(len(observed.values)) if observed.doubt is None else observed.doubt.copy()
        doubt[takers] += borrowed
        observed = replace(observed, doubt=doubt, exact=observed.exact & problem.filled[:, None])

    seen, depth = np.flatnonzero(observed.seen), None
    if roles.position:
        centres = problem.centres / (problem.spacing or 1)
        patches, layout = choose_patches(centres, observed.seen, PATCHES), tiled(centres, observed.seen)
    else:
        patches, few = _mixed_patches(problem, units, seen), seen.size <= _MOST_EXACT_BAGS
        depth = depth_for(patches[0].size, _LEARNING_POINTS)
        layout = untiled(observed.seen, depth_for(seen.size, _EXACT_POINTS if few else _PROJECTED_POINTS))
    lessons = [Lesson(units.inside(cells), observed.take(cells)) for cells in patches]
    model = learn_model(lessons, roles, problem.spacing, kernel, depth)
    tiles = prepare_tiles(model, observed, layout, units, precision(len(units.points)))
    if not roles.position and seen.size > _MOST_EXACT_BAGS:
        # With no place to make tiles of, many bags are seen through landmarks.
        landmarks = choose_landmarks(
            tiles.stand_ins.take(np.arange(seen.size), depth_for(seen.size, 30_000)).points, _LANDMARKS
        )
        projected = [
            VariationalProcess(each.kernel, 0, each.noise_scales, landmarks=landmarks) for each in model.processes
        ]
        tiles = replace(tiles, model=replace(model, processes=list(projected)))
    return Default(tiles, layout, problem.centres)


def _mixed_patches(problem: Problem, units: Units, seen: Indices) -> list[Indices]:
    """Bags to learn from, dealt out so that each patch spans all of them, whatever their order."""
    if seen.size <= 2 * _BAGS_A_LESSON:
        return [seen]
    means = np.nan_to_num(cell_means(units.weights[seen], problem.scaling.of_points(units.points)))
    ranked = seen[np.argsort(means.sum(axis=1).round(9), kind="stable")][evenly(seen.size, PATCHES * _BAGS_A_LESSON)]
    count = -(-ranked.size // _BAGS_A_LESSON)
    return [ranked[start::count] for start in range(count)]
