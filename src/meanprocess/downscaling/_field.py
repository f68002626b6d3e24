"""The posterior over some cells. Means, spreads, quantiles, covariances and draws all come from it, and so agree."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.special import ndtri

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling._conservation import Conservation
from meanprocess.downscaling._domain import warn_user
from meanprocess.downscaling._errors import Draws, RandomFeatures, TileErrors
from meanprocess.downscaling._history import Record, filled, gap_variance
from meanprocess.downscaling._model import Model
from meanprocess.downscaling._observations import Residuals, alike_columns
from meanprocess.downscaling._posterior import Points, TilePosterior
from meanprocess.downscaling._tiles import Layout, Tile, members
from meanprocess.downscaling._units import Units
from meanprocess.embeddings import StandIns
from meanprocess.kernels import FEATURE_COUNT
from meanprocess.process import Link

Result = TypeVar("Result")

_POINTS_AT_ONCE, _VALUES_AT_ONCE, _GROUPS_AT_ONCE = 4096, 2**21, 32
_SAMPLES = 96
# Where a unit has no support, it may miss its estimate by this many times the spread of the values that were seen.
_UNSUPPORTED_SPREAD = 2.0


@dataclass(frozen=True, eq=False)
class Estimate:
    """A normal belief behind a link, of shape (n_units, n_slices), and joint draws of it along one more axis.

    `free_std` is the spread before a link's bend narrows it. `biases` has one for each biased source. `samples`
    is a root of the correlation between units, where bounds or counts need one.
    """

    link: Link
    latent: Array
    latent_std: Array
    free_std: Array
    latent_draws: Array
    unsupported: Array
    biases: list[Array]
    samples: Array

    def mean(self) -> Array:
        return self.link.mean(self.latent, self.latent_std)

    def std(self) -> Array:
        return self.link.std(self.latent, self.latent_std)

    def quantiles(self, levels: Array) -> Array:
        return self.link(self.latent[..., None] + self.latent_std[..., None] * ndtri(levels))

    def draws(self) -> Array:
        return self.link(self.latent_draws)


class _Batch(NamedTuple):
    """Some units of one tile: their places among those asked for, their points, and their prior mean."""

    units: Indices
    points: Points
    prior: Array | float


class Field:
    """The model, conditioned on `residuals`. `bags` are the units of the rows that the `layout`'s tiles look at.

    A unit that is asked about is predicted by the tile of its home. With `kept`, the units are the fitted ones: they
    fill the kept rows whole, reproduce their exact values, and share their effects.
    """

    def __init__(
        self, model: Model, residuals: Residuals, layout: Layout, bags: Units, record: Record | None, dtype: DTypeLike
    ) -> None:
        self.model, self.residuals, self.layout, self.record, self.dtype = model, residuals, layout, record, dtype
        observed, filled = residuals.observations, bags.filled
        depth = max(int(tile.depths.max()) for tile in layout.tiles)
        self._stand_ins = StandIns(model.scaling(bags), bags.weights[filled], depth, model.scaling.metric)
        self._filled = filled
        self._anomalies: Array = np.empty((len(observed), 0))
        if record and model.history:
            self._anomalies = record.split(observed.past, model.history.seasonal)[1] / (model.history.scale or np.inf)

    def condition(self, tile: Tile, slices: Indices | None = None) -> TilePosterior:
        residuals, mix = self.residuals.take(tile.rows), self.residuals.observations.mix
        if mix is None:
            basis = self._stand_ins.take(np.searchsorted(self._filled, tile.rows), tile.depths)
        else:
            basis = self._stand_ins.take(np.arange(self._filled.size), self._stand_ins.depth)
            basis = basis.combine(mix[tile.rows][:, self._filled].toarray())
        residuals = residuals if slices is None else residuals.of_slices(slices)
        return TilePosterior(self.model, residuals, basis, self._anomalies[tile.rows], self.dtype)

    def _each_tile(
        self, units: Units, fitted: bool, work: Callable[[TilePosterior, Indices, list[_Batch]], Result]
    ) -> Iterator[list[Result]]:
        """`work(posterior, slices, batches)` for each tile of these units, and each run of slices."""
        x, n_slices = self.model.scaling(units), self.residuals.level.size

        def batch(tile: Tile, some: Indices, slices: Indices) -> _Batch:
            points, prior = Points.of(x[some]), 0.0
            if fitted and self.model.effects:
                place = np.full(len(self.residuals.standard), -1)
                place[tile.rows] = np.arange(tile.rows.size)
                points = points._replace(bag=place[units.home[some]])
            if self.record and (history := self.model.history):
                past = filled(units.past[some], self.residuals.observations.past_truth[units.home[some]])
                mean, anomalies = self.record._replace(now=self.record.now[slices]).split(past, history.seasonal)
                return _Batch(some, points._replace(anomalies=anomalies / (history.scale or np.inf)), mean)
            return _Batch(some, points, prior)

        def whole(job: tuple[int, Indices]) -> list[Result]:
            tile, results = self.layout.tiles[job[0]], []
            known = np.isfinite(self.residuals.standard[tile.rows])
            groups = alike_columns(np.where(known, self.residuals.variance[tile.rows], -1))
            if self.model.kind == "count":
                groups = list(np.arange(n_slices)[:, None])
            # Each group has factorisations of its own, and only so many are held at once.
            for start in range(0, len(groups), _GROUPS_AT_ONCE):
                slices = np.sort(np.concatenate(groups[start : start + _GROUPS_AT_ONCE]))
                step = int(np.clip(_VALUES_AT_ONCE // max(slices.size, tile.rows.size), 256, _POINTS_AT_ONCE))
                batches = [batch(tile, some, slices) for some in np.array_split(job[1], -(-job[1].size // step))]
                results.append(work(self.condition(tile, slices), slices, batches))
            return results

        return thread_map(whole, [job for job in enumerate(members(self.layout.tile_of[units.home])) if job[1].size])

    def _features(self, *seed: int) -> RandomFeatures:
        return RandomFeatures(self.model, self._anomalies.shape[1], seed)

    def conservation(self, units: Units, kept: Mask | None) -> Conservation:
        observed = self.residuals.observations
        exact = observed.exact & (False if kept is None else kept[:, None])
        return Conservation(units.mass, observed.values, exact, self.model.link, self.residuals.scale)

    def estimate(
        self,
        units: Units,
        kept: Mask | None = None,
        draws: Draws | None = None,
        advance: Callable[[int], None] | None = None,
    ) -> Estimate:
        model, residuals, conservation = self.model, self.residuals, self.conservation(units, kept)
        shape, count = (len(units), residuals.level.size), draws.count if draws else 0
        latent, variance, errors = np.empty(shape), np.empty(shape), np.zeros((*shape, count))
        biases: list[Array] = [np.empty(shape) for _ in model.members[0].biased]
        bent = model.link.bounded and bool(conservation.exact.any())
        correlated = bent or (model.kind == "count" and kept is not None and bool(kept.any()))
        samples, shifts = np.zeros((len(units), _SAMPLES * correlated), np.float32), np.zeros((*shape, count * bent))
        loads = draws.loads if draws else None
        features = self._features(0, draws.seed) if draws else None
        fixed = self._features(1)
        sample_loads = np.random.default_rng(0).standard_normal((FEATURE_COUNT, _SAMPLES), np.float32)

        def work(tile: TilePosterior, slices: Indices, batches: list[_Batch]) -> int:
            level, scale = tile.residuals.level, tile.residuals.scale
            drawn = TileErrors(tile, features) if features else None
            sampled = TileErrors(tile, fixed) if correlated and slices[0] == 0 else None

            def standard_errors(points: Points) -> Iterator[tuple[Indices, Array]]:
                assert drawn and loads is not None
                for group, root in drawn.roots(points, tile.all_groups):
                    own = loads[:, slices[group.slices]].reshape(FEATURE_COUNT, -1)
                    yield group.slices, (root @ own).reshape(len(root), -1, count)

            changes = []
            if drawn and bent and tile.probed:
                pairs = zip(tile.groups, standard_errors(tile.probes), strict=False)
                changes = [tile.reconciled(group, at_probes) for group, (_, at_probes) in pairs]

            def predict(batch: _Batch) -> None:
                block, found = np.ix_(batch.units, slices), tile.marginals(batch.points, biases=True)
                latent[block], variance[block] = batch.prior + level + scale * found.mean, found.variance
                for source, bias, own in zip(model.members[0].biased, biases, found.biases, strict=True):
                    missed = _missed(tile.residuals, source, model.link)
                    learned = tile.residuals.offsets[source] + scale * own
                    bias[block] = np.where(np.isnan(missed), learned, missed - latent[block])
                for some, own in standard_errors(batch.points) if drawn else []:
                    errors[np.ix_(batch.units, slices[some])] = own
                cross = tile.cross(model.members[0], batch.points.x) if changes else None
                for group, change in zip(tile.groups, changes, strict=False):
                    assert cross is not None
                    own = (tile.picked(cross, group).T @ change.alpha).reshape(batch.units.size, -1, count)
                    shifts[np.ix_(batch.units, slices[group.slices])] = scale[group.slices, None] * own
                if sampled:
                    fullest = max(tile.all_groups, key=lambda group: group.rows.size)
                    samples[batch.units] = next(sampled.roots(batch.points, [fullest]))[1] @ sample_loads

            list(thread_map(predict, batches))
            return sum(batch.units.size for batch in batches)

        for done in self._each_tile(units, kept is not None, work):
            if advance:
                advance(done[0])
        unsupported = np.fmax(residuals.observations.unsupported[units.home], model.unsupported(units.points))
        variance += (np.isnan(units.points) @ model.guess_variances)[:, None]
        if model.method == "auto":
            variance += (_UNSUPPORTED_SPREAD * unsupported[:, None]) ** 2
        variance *= residuals.scale**2
        if self.record and model.history:
            variance += gap_variance(model.history, units.past)[:, None]
        free_std: Array = np.sqrt(variance) + 0 * latent
        std = free_std
        samples /= np.sqrt(np.einsum("ij,ij->i", samples, samples)).clip(min=1e-30)[:, None]
        conservation.pin(latent, std)
        conservation.meet(latent[..., None], std)
        if count:
            errors *= std[..., None]
            errors += latent[..., None] + shifts if bent else latent[..., None]
            conservation.meet(errors, None)
        if bent:
            std = conservation.narrowed(latent, std, samples)
            conservation.meet(latent[..., None], std)
            if message := conservation.misses(model.link.mean(latent, std)):
                warn_user(message)
        return Estimate(model.link, latent, std, free_std, errors, unsupported, biases, samples)

    def covariance_root(self, units: Units, kept: Mask | None, estimate: Estimate, weights: Matrix, seed: int) -> Array:
        """A root of the covariance of weighted sums of the units, of shape (n_sums, n_slices, n_features).

        Behind a link, a unit's error is taken to be linear in f, with the slope that gives it its spread.
        """
        slope = np.divide(
            estimate.std(), estimate.latent_std, out=np.zeros(estimate.latent.shape), where=estimate.latent_std > 0
        )
        conservation = self.conservation(units, kept)
        sums = sparse.csc_array(sparse.vstack([weights, units.weights if conservation.constraints else weights[:0]]))
        found = np.zeros((sums.shape[0], slope.shape[1], FEATURE_COUNT), np.float32)
        features, amplitude = self._features(2, seed), slope * estimate.free_std

        def work(tile: TilePosterior, slices: Indices, batches: list[_Batch]) -> list[tuple[Indices, int, Array]]:
            errors = TileErrors(tile, features)
            parts: list[tuple[Indices, int, Array]] = []
            for batch in batches:
                some = sparse.csr_array(sums[:, batch.units])
                touched = np.flatnonzero(np.diff(some.indptr))
                for group, root in errors.roots(batch.points, tile.all_groups) if touched.size else []:
                    for each in slices[group.slices]:
                        scaled = sparse.csr_array(some[touched] * amplitude[batch.units, each], dtype=np.float32)
                        parts.append((touched, each, scaled @ root))
            return parts

        for runs in self._each_tile(units, kept is not None, work):
            for touched, each, part in (part for run in runs for part in run):
                found[touched, each] += part
        found, by_cell = found[: weights.shape[0]], found[weights.shape[0] :]
        for slices, cells, constraint in conservation.constraints:
            for each in slices:
                own = slope[:, [each]] if self.model.link.bounded else None
                shifts = constraint.shifts(by_cell[cells, each].astype(np.float64), own)
                found[:, each] -= weights @ sparse.diags_array(slope[:, each]) @ constraint.shares @ shifts
        return found


def _missed(residuals: Residuals, source: int, link: Link) -> Array:
    """What a product read in each slice where it was set aside as flat, and so taught no bias; NaN in the others."""
    own = residuals.observations.source == source
    values = residuals.observations.values[own]
    count = np.isfinite(values).sum(axis=0)
    flat = link.inverse(link.inside(np.nansum(values, axis=0) / count.clip(min=1)))
    return np.where((count > 0) & np.isnan(residuals.standard[own]).all(axis=0), flat, np.nan)
