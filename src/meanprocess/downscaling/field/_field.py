"""The posterior over some cells. Means, spreads, quantiles, covariances and draws all come from it, and so agree."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling._groups import members
from meanprocess.downscaling.field import _amplitude
from meanprocess.downscaling.field._conservation import Conservation
from meanprocess.downscaling.field._draws import Draws, ErrorRoots, RandomFeatures
from meanprocess.downscaling.field._tile import TileDraws, TileField
from meanprocess.downscaling.model import Local, Model, Points, Record, Residuals, Units, crowding, filled, rows_of
from meanprocess.downscaling.solve import Question, windows
from meanprocess.downscaling.tiling import Layout, Tile, warn_user
from meanprocess.embeddings import Quadrature
from meanprocess.kernels import FEATURE_COUNT
from meanprocess.process import Link

Result = TypeVar("Result")

_POINTS_AT_ONCE, _VALUES_AT_ONCE = 4096, 2**21
_SAMPLES = 96
# An outlying reading is mostly its own unit's truth, and for the rest a slip: this share of its variance is the unit's.
_OUTLIER_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Estimate:
    """Student's t behind a link, of shape (n_units, n_slices), and joint draws of it along one more axis.

    `free_std` is the spread before a link's bend narrows it. `biases` has one for each biased source, along a last
    axis. `samples` is a root of the correlation between units, where bounds or counts need one. Behind a bounded
    link, t gives way to a normal law.
    """

    link: Link
    latent: Array
    latent_std: Array
    degrees: Array
    free_std: Array
    latent_draws: Array
    unsupported: Array
    biases: Array
    samples: Array

    def mean(self) -> Array:
        return self.link.mean(self.latent, self.latent_std)

    def std(self) -> Array:
        return self.link.std(self.latent, self.latent_std)

    def quantiles(self, levels: Array) -> Array:
        standard = _amplitude.standard_quantiles(self.degrees, levels)
        return self.link(self.latent[..., None] + self.latent_std[..., None] * standard)

    def draws(self) -> Array:
        return self.link(self.latent_draws)


class _Batch(NamedTuple):
    """Some units of one tile: their places among those asked for, the tile's weight at each, and their points."""

    units: Indices
    weights: Array
    points: Points


class Field:
    """The model, conditioned on `residuals`, in the `wanted` places among their slices.

    `bags` are the units of the rows that the `layout`'s tiles look at. A unit that is asked about is predicted by the
    tiles that serve its parent cell. With `kept`, the units are the fitted ones: they fill the kept rows whole,
    reproduce their exact values, and share their own effects with the rows.
    """

    def __init__(
        self,
        model: Model,
        residuals: Residuals,
        layout: Layout,
        bags: Units,
        record: Record | None = None,
        wanted: Indices | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.model, self.layout, self._all, self._dtype = model, layout, residuals, dtype
        depth = max(int(tile.depths.max()) for tile in layout.tiles)
        self._filled, self._crowding = bags.filled, crowding(bags)
        self._quadrature = Quadrature(model.scaling(bags), bags.weights[self._filled], depth, model.scaling.metric)
        self._record = record
        self._want(np.arange(residuals.level.size) if wanted is None else wanted)

    def _want(self, wanted: Indices) -> None:
        self._wanted, self.residuals = wanted, self._all.of_slices(wanted)
        self.record = self._record and self._record.of_slices(wanted)
        self._usual, self._past = self._split(self._all.observations.past)

    def for_slices(self, wanted: Indices) -> Field:
        """A plain field with the same tiles, for other slices."""
        other = Field.__new__(Field)
        vars(other).update(vars(self))
        other._want(wanted)
        return other

    def _split(self, past: Array) -> tuple[Array, Array]:
        """The usual values in the wanted slices, and the patterns."""
        if self.record and self.model.history:
            return self.record.split(past, self.model.history)
        return np.broadcast_to(0.0, (len(past), self._wanted.size)), past[:, :0]

    def tile_fields(self, tile: Tile, tied: Indices | None = None, readings: bool = False) -> Iterator[TileField]:
        """One for each window that has wanted slices. Points will be `tied` to these places among the tile's rows."""
        model, residuals, mix = self.model, self._all.take(tile.rows), self._all.observations.mix
        if mix is None:
            at = self._quadrature.take(np.searchsorted(self._filled, tile.rows), tile.depths)
        else:
            at = self._quadrature.take(np.arange(self._filled.size), self._quadrature.depth)
            at = at.combine(mix[tile.rows][:, self._filled].toarray())
        rows = rows_of(model, residuals.observations, at, self._crowding[tile.rows], self._past[tile.rows])
        widths = self.layout.widths[tile.rows] * model.scaling.factor[:1].sum()
        widths, tied = np.where(widths > 0, widths, 0.1), np.empty(0, np.intp) if tied is None else tied
        for slices, own, linked in windows(model, residuals):
            if (places := np.flatnonzero(np.isin(self._wanted, own))).size:
                order = np.argsort(slices)
                wanted = order[np.searchsorted(slices, self._wanted[places], sorter=order)]
                question = Question(model.answer(readings), wanted, tied)
                yield TileField(model, rows, widths, residuals.of_slices(slices), linked, question, places, self._dtype)

    def _points(self, units: Units, fitted: bool, stations: Indices | None) -> tuple[Points, Array]:
        """The units as points, and their usual values. A fitted one is tied to the row that it weighs most in."""
        observed = self._all.observations
        past = filled(units.past, observed.past_truth[units.parent]) if self.record else units.past
        usual, patterns = self._split(past)
        points = Points.of(self.model.scaling(units), patterns)
        if not fitted or not any(isinstance(each, Local) for each in self.model.answer(stations is not None)):
            return points, usual
        entries = sparse.coo_array(units.mass)
        at_stations, hosts = self._hosts(units)
        row, unit = np.append(entries.row, at_stations), np.append(entries.col, hosts)
        weight = np.append(entries.data / observed.extent[entries.row, self._wanted[0]], np.full(hosts.size, 1 + 1e-9))
        order = np.argsort(weight.round(12), kind="stable")
        order = order[observed.seen[row[order]]]
        points.row[unit[order]], points.weight[unit[order]] = row[order], weight[order].clip(max=1)
        points.member[:] = self.model.effects & (points.row >= 0)
        if stations is not None:
            own = np.flatnonzero(stations >= 0)
            points.row[own], points.weight[own], points.member[own] = stations[own], 1, True
        return points, usual

    def _hosts(self, units: Units) -> tuple[Indices, Indices]:
        """Pairs of a station's row, and the place among these units of the one that it stands in."""
        rows = np.flatnonzero(self._all.observations.unit >= 0)
        size = max(units.index.max(initial=0), self._all.observations.unit.max(initial=0)) + 1
        if not rows.size:
            return rows, rows
        by_row, by_unit = (
            sparse.csr_array((np.ones(index.size), (np.arange(index.size), index)), (index.size, size))
            for index in (self._all.observations.unit[rows], units.index)
        )
        pairs = sparse.coo_array(by_row @ by_unit.T)
        rows, hosts, centres = rows[pairs.row], pairs.col, self._all.observations.centres
        # Of several in one unit, the nearest comes last, and so is the one that the unit is tied to.
        order = np.argsort(-np.sum((centres[rows] - units.points[hosts, : centres.shape[1]]) ** 2, axis=1))
        return rows[order], hosts[order]

    def _each_tile(
        self, units: Units, points: Points, work: Callable[[Tile, TileField, list[_Batch]], Result], readings: bool
    ) -> Iterator[list[Result]]:
        """`work` for each tile that serves these units, and each of its windows."""
        by_parent, jobs = members(units.parent, len(self._all.standard)), []
        places = self.model.columns.warped(units.points[:, : self.model.columns.n_position])
        total = np.zeros(len(units))
        for tile in (self.layout.tiles[number] for number in self.layout.serving(np.unique(units.parent))):
            some = np.sort(np.concatenate([by_parent[cell] for cell in np.append(tile.own, tile.fringe)]))
            weights = tile.weights(places[some], units.parent[some])
            total[some] += weights
            jobs += [(tile, some[weights > 0], weights[weights > 0])] * bool(weights.any())

        def whole(job: tuple[Tile, Indices, Array]) -> list[Result]:
            tile, some, weights = job
            place = np.full(len(self._all.standard) + 1, -1)
            place[tile.rows] = np.arange(tile.rows.size)
            own = points.take(some)
            row = place[own.row]
            own = own._replace(row=row, weight=own.weight * (row >= 0), member=own.member & (row >= 0))
            results = []
            for field in self.tile_fields(tile, np.unique(row[row >= 0]), readings):
                step = int(np.clip(_VALUES_AT_ONCE // max(field.slices.size, tile.rows.size), 256, _POINTS_AT_ONCE))
                runs = np.array_split(np.arange(some.size), -(-some.size // step))
                batches = [_Batch(some[run], weights[run] / total[some[run]], own.take(run)) for run in runs]
                results.append(work(tile, field, batches))
            return results

        return thread_map(whole, jobs)

    def conservation(self, units: Units, kept: Mask | None) -> Conservation:
        observed = self.residuals.observations
        exact = observed.exact & (False if kept is None else kept[:, None])
        return Conservation(units.mass, observed.values, exact, self.model.link, self.residuals.scale)

    def estimate(
        self,
        units: Units,
        kept: Mask | None = None,
        draws: Draws | None = None,
        advance: Callable[[float], None] | None = None,
        stations: Indices | None = None,
    ) -> Estimate:
        """With `stations`, of what one would read at each unit: that with this row, or at −1 a new one."""
        model, conservation = self.model, self.conservation(units, kept)
        points, usual = self._points(units, kept is not None, stations)
        bent = model.link.bounded and bool(conservation.exact.any())
        sampled = bent or (model.kind == "count" and kept is not None and bool(kept.any()))
        sums = self._blended(units, points, draws, bent, sampled, stations is not None, advance)
        latent, variance, inverse_degrees, biases, errors, shifts, samples = sums
        latent += usual
        flat = self.residuals.flat[model.prior.biased].T
        biases = np.where(np.isnan(flat), biases, flat - latent[..., None])
        unsupported = np.fmax(self.residuals.observations.unsupported[units.parent], model.unsupported(units.points))
        variance += self._doubt(units, unsupported)
        if kept is not None:
            self._host_outliers(units, latent, variance)
        free_std: Array = np.sqrt(variance) + 0 * latent
        std = free_std
        samples /= np.sqrt(np.einsum("ij,ij->i", samples, samples)).clip(min=1e-30)[:, None]
        conservation.pin(latent, std)
        if bent:
            conservation.damp(latent, std)
        conservation.meet(latent[..., None], std)
        if draws:
            errors *= std[..., None]
            errors += latent[..., None] + shifts if bent else latent[..., None]
            conservation.meet(errors, None)
        if bent:
            std = conservation.narrowed(latent, std, samples)
            conservation.meet(latent[..., None], std)
            if message := conservation.misses(model.link.mean(latent, std)):
                warn_user(message)
        if error := self.residuals.observations.mapping_error:
            where = units.parent, self.residuals.timeline, model.link
            std = np.sqrt(std**2 + error.variance(*where, latent))
            errors = error.added_to(errors, *where, draws.seed) if draws else errors
        degrees = 1 / inverse_degrees.clip(min=1e-12)
        return Estimate(model.link, latent, std, degrees, free_std, errors, unsupported, biases, samples)

    def _blended(
        self,
        units: Units,
        points: Points,
        draws: Draws | None,
        bent: bool,
        sampled: bool,
        readings: bool,
        advance: Callable[[float], None] | None,
    ) -> list[Array]:
        """The tiles' weighted means of the `Marginals`, of the draws' errors and shifts, and of a sample of errors."""
        shape, count = (len(units), self._wanted.size), draws.count if draws else 0
        depths = ((), (), (), (self.model.prior.biased.size,), (count,), (count * bent,))
        sums, samples = [np.zeros(shape + depth) for depth in depths], np.zeros((shape[0], _SAMPLES * sampled))
        features, fixed = RandomFeatures(self.model, (0, draws.seed)) if draws else None, None
        if sampled:
            fixed = RandomFeatures(self.model, (1,))
            sample_loads = np.random.default_rng(0).standard_normal((FEATURE_COUNT, _SAMPLES), np.float32)

        def work(
            tile: Tile, field: TileField, batches: list[_Batch]
        ) -> list[tuple[_Batch, Indices, list[Array], Array]]:
            drawn = draws and features and TileDraws(field, draws, features, self._usual[tile.rows][:, field.slices])
            roots = ErrorRoots(field.posterior, fixed) if fixed and field.slices[0] == 0 else None

            def predict(batch: _Batch) -> tuple[_Batch, Indices, list[Array], Array]:
                marginals = field.marginals(batch.points)
                found = [*marginals, drawn.errors(batch.points, marginals)] if drawn else [*marginals]
                if drawn and bent:
                    found.append(np.broadcast_to(drawn.shifts(batch.points), found[-1].shape))
                sample = next(roots(batch.points, [roots.fullest]))[1] @ sample_loads if roots else np.empty(0)
                return batch, field.slices, found, sample

            return list(thread_map(predict, batches))

        for results in self._each_tile(units, points, work, readings):
            for (some, weights, _), slices, found, sample in (each for window in results for each in window):
                block = some if slices.size == shape[1] else np.ix_(some, slices)
                for total, each in zip(sums, found, strict=False):
                    if total.size:
                        total[block] += (weights * each.T).T
                if sample.size:
                    samples[some] += weights[:, None] * sample
                if advance:
                    advance(weights.sum() * slices.size / shape[1])
        return [*sums, samples.astype(np.float32)]

    def _doubt(self, units: Units, unsupported: Array) -> Array:
        """The variance that comes of not knowing a unit's covariates or its past, or a step's level."""
        model, residuals = self.model, self.residuals
        standard = np.isnan(units.points) @ model.guess_variances
        if not model.published:
            standard = standard + (_amplitude.SPREAD.unsupported * unsupported) ** 2
        past = model.history.gap_variance(units.past)[:, None] if self.record and model.history else 0.0
        return np.asarray(standard[:, None] * residuals.scale**2 + past + residuals.level_variance)

    def _host_outliers(self, units: Units, latent: Array, variance: Array) -> None:
        """An outlying reading has a variance of its own, as large as its residual, so it moves only its unit."""
        observed, link, (rows, hosts) = self.residuals.observations, self.model.link, self._hosts(units)
        pair, each = np.nonzero(np.isinf(observed.variance[rows]) & np.isfinite(observed.values[rows]))
        residual = link.inverse(link.inside(observed.values[rows[pair], each])) - latent[hosts[pair], each]
        latent[hosts[pair], each] += _OUTLIER_SHARE * residual
        variance[hosts[pair], each] += _OUTLIER_SHARE * (1 - _OUTLIER_SHARE) * residual**2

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
        features, spread = RandomFeatures(self.model, (2, seed)), slope * estimate.free_std

        def work(_: Tile, field: TileField, batches: list[_Batch]) -> list[tuple[Indices, int, Array]]:
            roots = ErrorRoots(field.posterior, features)
            parts: list[tuple[Indices, int, Array]] = []
            for batch in batches:
                some = sparse.csr_array(sums[:, batch.units])
                touched = np.flatnonzero(np.diff(some.indptr))
                for slices, root in roots(batch.points) if touched.size else []:
                    for each in field.slices[slices]:
                        scaled = some[touched] * (batch.weights * spread[batch.units, each])
                        parts.append((touched, each, sparse.csr_array(scaled, dtype=np.float32) @ root))
            return parts

        for results in self._each_tile(units, self._points(units, kept is not None, None)[0], work, False):
            for touched, each, part in (part for window in results for part in window):
                found[touched, each] += part
        found, by_cell = found[: weights.shape[0]], found[weights.shape[0] :]
        for slices, cells, constraint in conservation.constraints:
            for each in slices:
                own = slope[:, [each]] if self.model.link.bounded else None
                shifts = constraint.shifts(by_cell[cells, each].astype(np.float64), own)
                found[:, each] -= weights @ sparse.diags_array(slope[:, each]) @ constraint.shares @ shifts
        if error := self.residuals.observations.mapping_error:
            root = error.root_of_sums(weights, units.parent, self.residuals.timeline, estimate.mean())
            found[..., : root.shape[2]] += root
        return found
