"""What can be asked of a field: its values for every unit, at given sites, and summed over regions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix
from meanprocess.downscaling._options import Request
from meanprocess.downscaling.field._amounts import Shares, summarise
from meanprocess.downscaling.field._draws import Draws
from meanprocess.downscaling.field._field import Estimate
from meanprocess.downscaling.field._whole import Part, WholeField
from meanprocess.downscaling.model import Model, Sites, Units, normalised, same_places
from meanprocess.downscaling.tiling import InMemory
from meanprocess.kernels import FEATURE_COUNT

# A covariance is the mean over up to so many sets of random features, as long as each has about this many units.
_MOST_FEATURE_SETS, _UNITS_A_COVARIANCE = 8, 60_000
_NUMBERS_AT_ONCE, _CELLS_A_CHUNK = 2**26, 4000


@dataclass(frozen=True, eq=False)
class Piece:
    """Outputs by suffix, of shape (n_units, n_slices, n_values), for the units with this `index`."""

    index: Indices
    outputs: dict[str, Array]


def bias_suffixes(model: Model) -> dict[int, str]:
    """The output that holds each biased source's bias: the first is `_bias`, and the rest go by their place."""
    numbers = [number for number, source in enumerate(model.sources) if source.biased or source.corrected]
    return {number: "_bias" if number == numbers[0] else f"_bias_{number + 1}" for number in numbers}


def _shares(part: Part, request: Request) -> Shares:
    amounts = part.field.residuals.observations.amounts
    amounts = np.where(False if part.chunk.kept is None else part.chunk.kept[:, None], amounts, np.nan)
    return Shares(part.units.mass, part.units.size, amounts, request)


def _finished(part: Part, estimate: Estimate, request: Request) -> dict[str, Array]:
    if request.kind == "mean":
        return summarise(estimate, request)
    shares = _shares(part, request)
    return shares.totals(estimate) if request.kind == "total" else shares.counts(estimate, part.chunk.rows)


@dataclass(frozen=True, eq=False)
class Values:
    """All that was requested, for a chunk's own units."""

    request: Request
    advance: Callable[[float], None] | None = None

    def __call__(self, part: Part) -> Piece:
        request, units, model = self.request, part.units, part.field.model
        draws = Draws(request.draws, request.seed, model, part.slices, part.field.residuals.timeline)
        estimate = part.field.estimate(units, part.chunk.kept, draws if request.draws else None, self.advance)
        extras = {"_weights": units.size[:, None], "_unsupported": estimate.unsupported[:, None]}
        observed = part.field.residuals.observations
        biases = dict(zip(model.prior.biased, np.moveaxis(estimate.biases, -1, 0), strict=True))
        for number, suffix in bias_suffixes(model).items():
            rows = np.flatnonzero((observed.source == number) & model.sources[number].corrected)
            usual = (observed.past[rows] - observed.past_truth[rows]).mean(axis=1) if rows.size else np.empty(0)
            bias = biases.get(number, 0) + (normalised(units.mass[rows].T) @ usual)[:, None]
            extras[suffix] = np.where(np.isnan(estimate.latent), np.nan, bias)
        outputs = _finished(part, estimate, request)
        outputs |= {
            suffix: np.broadcast_to(extras[suffix], estimate.latent.shape)[..., None] for suffix in request.extras
        }
        own = slice(None) if part.own.all() else part.own
        return Piece(units.index[own], {suffix: values[own] for suffix, values in outputs.items()})


@dataclass(frozen=True, eq=False)
class AtSites:
    """The map's own values at some sites. With `readings`, the spread is that of what a station there would read."""

    sites: Sites
    request: Request
    readings: bool

    def __call__(self, part: Part) -> tuple[Indices, Array, dict[str, Array]]:
        field, (sites, found, distance) = part.field, self.sites.match(part.chunk.rows, part.units, part.own)
        if self.request.kind != "mean" or not sites.size:
            outputs = _finished(part, field.estimate(part.units, part.chunk.kept), self.request)
            return sites, distance, {key: each[found] for key, each in outputs.items()}
        plain, unbound = part.units.take(found), np.zeros(part.chunk.rows.size, bool)
        own = replace(plain, points=self.sites.with_own_covariates(sites, plain.points, field.model.columns))
        estimate = self._free(part, own, sites)
        if field.conservation(part.units, part.chunk.kept).exact.any():
            # Reproducing the cells moves each unit a little, and a site moves with its unit.
            whole = field.estimate(part.units, part.chunk.kept)
            free = field.estimate(plain, unbound) if self.readings or self.sites.covariates else estimate
            variance = whole.latent_std[found] ** 2 + (estimate.latent_std**2 - free.latent_std**2)
            latent = whole.latent[found] + (estimate.latent - free.latent)
            estimate = replace(estimate, latent=latent, latent_std=np.sqrt(variance.clip(min=0)))
        return sites, distance, summarise(estimate, self.request)

    def _free(self, part: Part, units: Units, sites: Indices) -> Estimate:
        """Before any cell is reproduced. A new reading has the error that is usually stated too."""
        residuals, unbound = part.field.residuals, np.zeros(part.chunk.rows.size, bool)
        estimate = part.field.estimate(units, unbound, stations=self._stations(part, sites) if self.readings else None)
        if not (self.readings and part.field.model.sources[-1].stated):
            return estimate
        stated = residuals.known[residuals.observations.unit >= 0]
        usual = np.nanmedian(np.where(np.isnan(stated).all(axis=0), 0, stated), axis=0) * residuals.scale**2
        return replace(estimate, latent_std=np.sqrt(estimate.latent_std**2 + usual))

    def _stations(self, part: Part, sites: Indices) -> Indices:
        """The row of the station that stands at each site, or −1."""
        observed = part.field.residuals.observations
        rows = np.flatnonzero(observed.unit >= 0)
        return np.asarray(np.append(rows, -1)[same_places(observed.centres[rows], self.sites.places[sites])])


class AtPlaces(AtSites):
    """The same at the sites' very places, which come as the `units` that the field is asked about."""

    def units(self, field: WholeField, sites: Indices) -> InMemory:
        places, columns = self.sites.places[sites], field.model.columns
        points = np.column_stack([places, np.full((sites.size, sum(map(len, columns.groups))), np.nan)])
        points = self.sites.with_own_covariates(sites, points, columns)
        found = loose(field, points, self.sites.cells[sites].indices.astype(np.intp))
        return replace(found, units=replace(found.units, index=sites))

    def __call__(self, part: Part) -> tuple[Indices, Array, dict[str, Array]]:
        sites, hosts = part.units.index, part.field.residuals.observations.unit
        # Only at a station's own place is its unit's own effect shared.
        index = np.append(hosts, hosts.max() + 1)[self._stations(part, sites)]
        estimate = self._free(part, replace(part.units, index=index), sites)
        return sites, np.zeros(sites.size), summarise(estimate, self.request)


class Sums(NamedTuple):
    """For some `regions`, by slice: their sums and weights, a root of the sums' covariance, and a further variance."""

    regions: Indices
    total: Array
    weight: Array
    root: Array
    variance: Array


@dataclass(frozen=True, eq=False)
class OverRegions:
    """Sums over regions, whose `shares` of the units with an index are a matrix. Means are summed times their weights.

    With `rates`, a count's rate is averaged, and not its cases summed.
    """

    shares: Callable[[Indices], Matrix]
    request: Request
    n_sets: int
    rates: bool = False

    def __call__(self, part: Part) -> Sums:
        units, kind = part.units, self.request.kind
        shares = sparse.csr_array(self.shares(units.index))
        regions = np.flatnonzero(np.diff(shares.indptr))
        shares, estimate = shares[regions], part.field.estimate(units, part.chunk.kept)
        values = _finished(part, estimate, self.request)["_rate" * self.rates][..., 0]
        weights, summed = sparse.csr_array(shares * (part.own * units.size)), kind != "mean" and not self.rates
        counted, known = sparse.csr_array(shares * part.own) if summed else weights, np.isfinite(values)
        variance: Array = np.zeros((regions.size, values.shape[1]))
        if kind == "count" and summed:
            weights, variance = self._allocation(part, shares, np.nan_to_num(estimate.mean()[:, 0]))
        roots = [
            part.field.covariance_root(units, part.chunk.kept, estimate, weights, seed) for seed in range(self.n_sets)
        ]
        root = np.concatenate(roots, axis=2) / np.float32(np.sqrt(self.n_sets))
        return Sums(regions, counted @ np.where(known, values, 0), counted @ (known * 1.0), root, variance)

    def _allocation(self, part: Part, shares: Matrix, rate: Array) -> tuple[Matrix, Array]:
        """How one slice's cases in each region depend on the units' rates, and the chance in where cases fall."""
        split, mass = _shares(part, self.request), part.units.mass
        free = sparse.csr_array(shares * (part.own * split.free_exposure[:, 0]))
        # A cell is answered for by the chunk that has its first unit.
        cells = part.units.filled
        cells = cells[part.own[np.minimum.reduceat(mass.indices, mass.indptr[cells])] & split.fixed[cells, 0]]
        mass, cases = mass[cells], split.amounts[cells, 0]
        expected = (mass @ rate).clip(min=1e-300)
        inside = sparse.csr_array(shares @ (mass * rate).T / expected)
        weights = free + shares * ((cases / expected) @ mass) - (inside * (cases / expected)) @ mass
        return sparse.csr_array(weights), ((inside - inside**2) @ cases + free @ rate).clip(min=0)[:, None]


def collected(pieces: Iterable[Piece], size: int) -> dict[str, Array]:
    """The pieces' outputs, each in one array with a row for each index."""
    outputs: dict[str, Array] = {}
    for piece in pieces:
        for suffix, values in piece.outputs.items():
            if suffix not in outputs:
                outputs[suffix] = np.full((size, *values.shape[1:]), np.nan)
            outputs[suffix][piece.index] = values
    return outputs


def loose(field: WholeField, points: Array, parent: Indices, past: Array | None = None) -> InMemory:
    """Points to ask about that lie in no cell."""
    units = Units.of(points, sparse.csr_array((len(field.observations), len(points))), parent)
    return InMemory(units if past is None else replace(units, past=past), field.model.columns)


def _root(weights: Matrix, n_sets: int, part: Part) -> Array:
    own = sparse.csr_array(weights[:, part.units.index] * part.own)
    estimate = part.field.estimate(part.units, part.chunk.kept)
    roots = [part.field.covariance_root(part.units, part.chunk.kept, estimate, own, seed) for seed in range(n_sets)]
    return np.concatenate(roots, axis=2) / np.float32(np.sqrt(n_sets))


def covariance_root(
    field: WholeField, weights: Matrix, n_sets: int, onto: InMemory | None = None, parent_cells: Indices | None = None
) -> Array:
    """That of weighted sums of the units of a table, or of loose points, of shape (n_sums, n_slices, n_features)."""
    parts = field.ask(partial(_root, sparse.csc_array(weights), n_sets), field.chunks(2, onto, parent_cells), onto)
    return np.asarray(sum(parts))


def feature_sets(n_units: float) -> int:
    return int(np.clip(_UNITS_A_COVARIANCE // max(n_units, 1), 1, _MOST_FEATURE_SETS))


def sums_over(
    field: WholeField,
    question: OverRegions,
    n_regions: int,
    parents: Indices | None = None,
    advance: Callable[[float], None] | None = None,
) -> Iterator[tuple[Indices, Array, Array, Array]]:
    """For a few slices at a time: their numbers, and by region the sums, their weights and their spreads.

    Only the units of the `parents` are looked at. `advance` is told how many slices' worth of work has just been done.
    """
    width = FEATURE_COUNT * question.n_sets
    # A slice holds a root for every region, and one set's for the cells of a chunk.
    numbers = width * n_regions + FEATURE_COUNT * min(len(field.observations), _CELLS_A_CHUNK)
    step = 1 if question.request.kind == "count" else max(_NUMBERS_AT_ONCE // numbers, 1)
    for start in range(0, field.slices.size, step):
        some = field.of_slices(np.arange(field.slices.size)[start : start + step])
        total, weight, variance = np.zeros((3, n_regions, some.slices.size))
        root = np.zeros((*total.shape, width), np.float32)
        chunks = some.chunks(2, parent_cells=parents)
        for sums in some.ask(question, chunks):
            total[sums.regions] += sums.total
            weight[sums.regions] += sums.weight
            root[sums.regions] += sums.root
            variance[sums.regions] += sums.variance
            if advance:
                advance(some.slices.size / len(chunks))
        yield some.slices, total, weight, np.sqrt(variance + np.einsum("ijk,ijk->ij", root, root, dtype=np.float64))
