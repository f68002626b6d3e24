"""Regression at any size: learn on a subsample, then see all rows through landmarks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from meanprocess._threads import thread_map, threads
from meanprocess._types import Array, Indices
from meanprocess.embeddings import Embeddings, Nystroem, choose_landmarks, even_rows, inner, squared_norms
from meanprocess.kernels import Kernel
from meanprocess.linalg import DenseFactor, eigen
from meanprocess.process._likelihoods import BERNOULLI, GAUSSIAN, POISSON, Family, Sites, fit_sites
from meanprocess.process._noise import Noise
from meanprocess.process._posterior import Posterior
from meanprocess.process._prior import Process
from meanprocess.process._search import Batch, learn
from meanprocess.process._variational import VariationalProcess

# The width of the prior on each log parameter, which keeps small samples from extreme kernels.
_PRIOR_SPREAD = 2.5
_CHUNK_ROWS, _KEPT_ENTRIES = 4096, 2e7
# The pooled noise counts for this many rows against each row's own residual.
_POOLED_ROWS = 100
# Tails are heavy if the errors' mean square is this many times what their median implies.
_HEAVY_TAILS, _OUTLYING = 3.0, 3.0
_MANY_SETTINGS = 10


def learn_from_rows(
    process: Process,
    points: Array,
    values: Array,
    noise: Noise,
    *,
    rows: int = 400,
    batches: int = 1,
    spread: Array | float = _PRIOR_SPREAD,
    tolerance: float = 0.05,
) -> Process:
    """Learn on up to `batches` independent sets of `rows`, which need no seed and no row order. Noise is diagonal."""
    dealt = []
    for some in _dealt(even_rows(np.column_stack([points, values]), rows * batches), rows):
        known, *parts = (np.broadcast_to(term, len(points))[some] for term in (noise.known, *noise.parts))
        dealt.append(Batch(Embeddings(points[some]), values[some], replace(noise, known=known, parts=tuple(parts))))
    return learn(process, dealt, spread=spread, tolerance=tolerance)[0]


def _dealt(chosen: Indices, rows: int, clusters: Indices | None = None) -> list[Indices]:
    """Batches of up to `rows` that are alike, or else that keep clusters together."""
    count = -(-chosen.size // rows)
    if clusters is None:
        return [chosen[start::count] for start in range(count)]
    return np.array_split(chosen[np.argsort(clusters[chosen], kind="stable")], count)


def stratified_rows(points: Array, strata: Indices, count: int) -> Indices:
    """Up to `count` rows, shared as equally between the strata as their sizes allow, so that a rare one is kept.

    >>> np.bincount(np.repeat([0, 1], [97, 3])[stratified_rows(np.zeros((100, 1)), np.repeat([0, 1], [97, 3]), 10)])
    array([7, 3])
    """
    members = sorted((np.flatnonzero(strata == each) for each in np.unique(strata)), key=len)
    chosen: list[Indices] = []
    for done, rows in enumerate(members):
        share = max(1, (count - sum(map(len, chosen))) // (len(members) - done))
        chosen.append(rows[even_rows(points[rows], share)])
    return np.concatenate(chosen)


def sized_for(process: Process, points: Array, *, most_exact: int = 2000, landmarks: int = 400) -> Process:
    """The process itself for a few points; for many, the same process seen through landmarks that span them."""
    if len(points) <= most_exact:
        return process
    chosen = choose_landmarks(points, landmarks, process.kernel)
    return VariationalProcess(process.kernel, process.mean, process.noise_scales, landmarks=chosen)


def conditional_weights(posterior: Posterior, at: Embeddings) -> Array:
    """The weights on the observations of the conditional embeddings at `at`, of shape (len(at), n_observations).

    They are k(at, x) (K + Σ)⁻¹, which is what the posterior mean applies to any values. The posterior must be exact.
    """
    return inner(posterior.kernel, at, posterior.basis) @ posterior.reduction.T @ posterior.reduction


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows to regress, which are visited a chunk at a time.

    Attributes
    ----------
    points : ndarray of shape (n_rows, n_columns)
    values : callable
        Gives some rows' values, as the first column of a matrix. The next `n_uncertain` columns are a root of their
        covariance, if they are estimates. Those and any others go through the same linear map as the values do.
    at : callable
        Gives the embeddings at which some rows observe the function. `points` are their means.
    noise_parts : tuple of ndarrays of shape (n_rows,)
        Noise that only some rows have, each of a size to be learned.
    strata : ndarray of shape (n_rows,)
        Kinds of row, such as arms, of which the search must see enough.
    weights : ndarray of shape (n_rows,)
        Sampling weights, with a mean of 1.
    clusters : ndarray of shape (n_rows,), optional
        Numbered from zero with no gaps.
    leverage : ndarray of shape (n_rows,), optional
        The share of each row's value that its own point already holds, as a fixed effect does.
    """

    points: Array
    values: Callable[[Indices], Array]
    n_uncertain: int
    at: Callable[[Indices], Embeddings]
    noise_parts: tuple[Array, ...]
    strata: Indices
    weights: Array
    clusters: Indices | None
    leverage: Array | None = None


@dataclass(frozen=True, eq=False)
class LandmarkPosterior:
    """f = `level` + the coordinates in `span` × the first column of `weights`, whose covariance has the `root`.

    `weights` has a column for each of the values'. `values` and `residuals` are the rows' own, on the scale of the
    mean, and `leverage` is each row's share of its own fitted value.
    """

    span: Nystroem
    level: float
    weights: Array
    root: Array
    values: Array
    residuals: Array
    leverage: Array

    @property
    def alpha(self) -> Array:
        """f's coefficients on the kernel at the landmarks."""
        return self.weights[:, 0] @ self.span.factor.whitener

    def mean(self, points: Array) -> Array:
        function = Embeddings(self.span.landmarks.points, self.alpha[None])
        return self.level + inner(self.span.kernel, function, Embeddings(points)).ravel()


@threads()
def regress(
    kernel: Kernel,
    sample: Sample,
    family: Family = GAUSSIAN,
    *,
    rows: int = 256,
    batches: int = 4,
    landmarks: int = 400,
    used_at: Array | None = None,
) -> LandmarkPosterior:
    """Learn the kernel on `batches` sets of `rows`, and condition on every row, with sandwich errors.

    Memory does not grow with rows × landmarks. The landmarks also span the points `used_at`.
    """
    chosen = stratified_rows(sample.points, sample.strata, rows * batches)
    process, noise = _learn(kernel, sample, family, _dealt(chosen, rows, sample.clusters))
    everywhere = sample.points if used_at is None else np.vstack([sample.points, used_at])
    # What the landmarks leave out need only be small beside what the rows leave uncertain.
    typical = float(noise.factor.min() / family.slope(family.mean(np.array(process.mean)))) + noise.nugget
    enough = typical * np.clip(2 / len(sample.points), 3e-4, 3e-3)
    span = Nystroem(process.kernel, choose_landmarks(everywhere, landmarks, process.kernel, enough=enough))
    return _condition(_Projection(span, sample, noise), family)


def _is_binary(family: Family, values: Array) -> bool:
    """Only a yes or no has a variance that its mean fixes. Any other response has a dispersion to learn."""
    return family == BERNOULLI and bool(np.isin(values, (0, 1)).all())


def _level(family: Family, values: Array) -> float:
    """Half an event is added, so that the link is finite."""
    return 0.0 if family == GAUSSIAN else float(family.link((values.sum() + 0.5) / (values.size + 1)))


class _Dispersion(NamedTuple):
    """A row's noise on the link's scale: its `factor` times the family's variance, plus a `nugget`."""

    factor: Array
    nugget: float


def _learn(kernel: Kernel, sample: Sample, family: Family, dealt: list[Indices]) -> tuple[Process, _Dispersion]:
    tables = [sample.values(rows)[:, : 1 + sample.n_uncertain] for rows in dealt]
    seen, clusters = np.concatenate([table[:, 0] for table in tables]), sample.clusters
    binary, level = _is_binary(family, seen), _level(family, seen)
    parts = () if binary else (np.ones(len(sample.points)), *sample.noise_parts)
    scales = [] if binary else [0.2 if family == GAUSSIAN else 1.0, *[0.02] * len(sample.noise_parts)]
    # With a nugget, counts have the negative binomial's variance, and the largest do not rule the fit.
    nuggets = (1.0,) if family == POISSON else ()
    start = Process(kernel, noise_scales=(*scales, *[0.1] * len(nuggets), *[0.02] * (clusters is not None)))

    def observed(rows: Indices, table: Array, guess: Process) -> Batch:
        at = Embeddings(sample.points[rows])
        together = () if clusters is None else (np.equal.outer(clusters[rows], clusters[rows]).astype(np.float64),)

        def noise(variance: Array) -> Noise:
            return Noise(binary * variance, (*(part[rows] * variance for part in parts), *nuggets, *together))

        if family.likelihood is None:
            return Batch(at, _thinned(table), noise(np.ones(rows.size)), 1)
        gram = inner(guess.kernel, at)

        def smooth(sites: Sites) -> tuple[Array, Array]:
            error = noise(sites.variance).covariance(guess.noise_scales, rows.size)
            factor = DenseFactor(gram + (np.diag(error) if error.ndim == 1 else error))
            return level + gram @ factor.solve(sites.values - level), np.zeros(rows.size)

        sites = fit_sites(family.likelihood(table[:, 0]), smooth, np.full(rows.size, level), tolerance=0.05)
        working = _working(table, sites.values - level, sites.variance)
        return Batch(at, _thinned(working), noise(sites.variance), 1)

    # The sites depend on the kernel, so they are found again once it is roughly known.
    process = start
    for tolerance in (0.1,) if family.likelihood is None else (0.5, 0.1):
        found = [observed(rows, table, process) for rows, table in zip(dealt, tables, strict=True)]
        process = _search(start, found, tolerance)
    if family.likelihood is None and not sample.n_uncertain:
        process = _without_outliers(start, process, found)
    factor = Noise(float(binary), parts).covariance(process.noise_scales[: len(parts)], len(sample.points))
    # Clusters join the nugget here, and the sandwich allows for them.
    return replace(process, mean=level), _Dispersion(factor, sum(process.noise_scales[len(parts) :]))


def _search(start: Process, batches: list[Batch], tolerance: float) -> Process:
    """Terms with nothing to learn are evaluated once, and join the known noise. The evidence is the same."""
    fixed = [term for term in start.kernel.summands() if not term.theta.size]
    free = [term for term in start.kernel.summands() if term.theta.size]
    if not fixed or not free:
        return learn(start, batches, spread=_PRIOR_SPREAD, tolerance=tolerance)[0]

    def with_fixed(batch: Batch) -> Batch:
        known = np.diag(np.broadcast_to(batch.noise.known, len(batch.at))) + inner(reduce(add, fixed), batch.at)
        return batch._replace(noise=replace(batch.noise, known=known))

    reduced = replace(start, kernel=reduce(add, free))
    found = learn(reduced, list(map(with_fixed, batches)), spread=_PRIOR_SPREAD, tolerance=tolerance)[0]
    return start.with_theta(found.theta)


def _without_outliers(start: Process, process: Process, batches: list[Batch]) -> Process:
    """Learn again if the noise has heavy tails, which Gaussian evidence explains by a spike of signal at each outlier.

    A row whose leave-one-out error e is over c typical ones has its noise multiplied by (e / c)². That only chooses the
    kernel: a mean must weigh all rows alike, so the noise returned is the rows' average.
    """
    errors = []
    for batch in batches:
        error, variance = process.condition(batch.at, batch.values[:, 0], batch.noise).leave_one_out()
        errors.append(np.abs(error) / np.sqrt(variance))
    pooled = np.concatenate(errors)
    typical = float(np.median(pooled) / ndtri(0.75))
    if not 0 < _HEAVY_TAILS * typical**2 < np.mean(pooled**2):
        return process
    inflations = [(each / typical / _OUTLYING).clip(min=1) ** 2 for each in errors]
    process = _search(start, list(map(_inflated, batches, inflations)), 0.3)
    average = float(np.concatenate(inflations).mean())
    return replace(process, noise_scales=(process.noise_scales[0] * average, *process.noise_scales[1:]))


def _inflated(batch: Batch, inflation: Array) -> Batch:
    return batch._replace(noise=replace(batch.noise, parts=(inflation, *batch.noise.parts[1:])))


def _thinned(roots: Array) -> Array:
    """Fewer columns with the same outer product. The evidence is then averaged over what the values might be."""
    if roots.shape[1] <= 16:
        return roots
    spectrum, directions = eigen(roots.T @ roots)
    return np.asarray(roots @ directions[:, spectrum > 1e-5 * spectrum[-1]])


class _Projection:
    """A sample in the landmarks' coordinates, a chunk at a time. A cluster's rows follow each other."""

    def __init__(self, span: Nystroem, sample: Sample, noise: _Dispersion) -> None:
        count = len(sample.points)
        order = np.arange(count) if sample.clusters is None else np.argsort(sample.clusters, kind="stable")
        self.span, self.sample, self._noise = span, sample, noise
        self.chunks = np.array_split(order, -(-count // _CHUNK_ROWS))
        self._kept: dict[int, tuple[Array, Array]] | None = {} if count * len(span.landmarks) <= _KEPT_ENTRIES else None

    def map(self, work: Callable[[Indices, Array, Array], Array], sites: Sites) -> Iterator[Array]:
        """Apply `work` to each chunk's rows, their coordinates, and the variances of their noise."""

        def visit(number: int) -> Array:
            rows = self.chunks[number]
            found = (self._kept or {}).get(number) or self._project(rows)
            if self._kept is not None:
                self._kept[number] = found
            # What the landmarks leave out acts as noise.
            return work(rows, found[0], self._noise.factor[rows] * sites.variance[rows] + self._noise.nugget + found[1])

        return thread_map(visit, range(len(self.chunks)))

    def _project(self, rows: Indices) -> tuple[Array, Array]:
        at = self.sample.at(rows)
        found = self.span(at)
        return found, (squared_norms(self.span.kernel, at) - np.einsum("ij,ij->i", found, found)).clip(min=0)

    def solve(self, observed: Callable[[Indices], Array], sites: Sites) -> tuple[DenseFactor, Array]:
        """The weights' posterior precision, and their mean for each of the columns `observed`."""

        def summed(rows: Indices, coordinates: Array, variance: Array) -> Array:
            scale = np.sqrt(self.sample.weights[rows] / variance)[:, None]
            scaled = coordinates * scale
            return np.hstack([scaled.T @ scaled, (scaled * scale).T @ observed(rows)])

        sums, size = reduce(np.add, self.map(summed, sites)), len(self.span.landmarks)
        factor = DenseFactor(np.eye(size) + sums[:, :size])
        return factor, factor.solve(sums[:, size:])

    def gathered(self, by_chunk: Iterable[Array]) -> Array:
        values = np.empty(len(self.sample.points))
        values[np.concatenate(self.chunks)] = np.concatenate(list(by_chunk))
        return values


def _condition(data: _Projection, family: Family) -> LandmarkPosterior:
    sample, count = data.sample, len(data.sample.points)
    values, residuals, leverage = np.empty((3, count))
    level = 0.0
    sites = Sites(values, np.ones(count))

    def smooth(sites: Sites) -> tuple[Array, Array]:
        weights = data.solve(lambda rows: sites.values[rows, None] - level, sites)[1][:, 0]
        return level + data.gathered(data.map(lambda _, found, __: found @ weights, sites)), np.zeros(count)

    def observed(rows: Indices) -> Array:
        table = sample.values(rows)
        values[rows] = table[:, 0]
        return table if family.likelihood is None else _working(table, sites.values[rows] - level, sites.variance[rows])

    if family.likelihood is not None:
        values[:] = data.gathered(sample.values(rows)[:, 0] for rows in data.chunks)
        level = _level(family, values)
        sites = fit_sites(family.likelihood(values), smooth, np.full(count, level))
    factor, weights = data.solve(observed, sites)

    # A residual tells of its row's variance as far as the row holds information: a zero where events are rare does not.
    trust = np.full(count, 0.0 if _is_binary(family, values) else count / (count + _POOLED_ROWS))
    trust /= 1 if family == GAUSSIAN else 1 + 0.1 * sites.variance

    unabsorbed = np.ones(count) if sample.leverage is None else (1 - sample.leverage).clip(min=0.3)
    errors, variances = np.empty((2, count))

    def scores(rows: Indices, coordinates: Array, variance: Array) -> Array:
        """Each row's pull on the whitened weights, enlarged for what the fit has already absorbed."""
        latent, whitened = level + coordinates @ weights[:, 0], coordinates @ factor.whitener.T
        residuals[rows], precision = values[rows] - family.mean(latent), sample.weights[rows] / variance
        leverage[rows] = (precision * np.einsum("ij,ij->i", whitened, whitened)).clip(max=0.95)
        error = errors[rows] = (sites.values[rows] - latent) / np.sqrt(1 - leverage[rows])
        variances[rows] = variance
        if sample.clusters is None:
            error = np.sqrt(trust[rows] * error**2 + (1 - trust[rows]) * variance)
        whitened *= (precision * error / np.sqrt(unabsorbed[rows]))[:, None]
        return whitened

    if sample.clusters is None:
        scatter = reduce(np.add, data.map(lambda *chunk: (pulls := scores(*chunk)).T @ pulls, sites))
    else:
        scatter = _cluster_scatter(data.map(scores, sites), [sample.clusters[rows] for rows in data.chunks])
    # The covariance is the prior's share plus the scatter of the pulls, taken as they really scatter: the sandwich.
    covariance = factor.whitener @ factor.whitener.T + scatter
    if data.span.kernel.theta.size >= _MANY_SETTINGS:
        # A kernel with many settings, tuned on few rows, takes some noise for signal, and its posterior is too sure. So
        # no direction has less variance than the leave-one-out errors, eᵢ / (1 − hᵢ), would give it with no prior.
        standardised = errors**2 / variances
        excess = np.sum(standardised / (1 - leverage)) / np.sum(standardised + 1e-300)
        spectrum, directions = eigen(excess * scatter - covariance)
        covariance = covariance + directions * spectrum.clip(min=0) @ directions.T
    root = factor.whitener.T @ DenseFactor(covariance).lower
    return LandmarkPosterior(data.span, level, weights, root, values, residuals, leverage)


def _working(table: Array, values: Array, variance: Array) -> Array:
    """The sites' values, and the other columns as they would move those."""
    return np.column_stack([values, table[:, 1:] * variance[:, None]])


def _cluster_scatter(scores: Iterable[Array], clusters: Sequence[Indices]) -> Array:
    """Σ ssᵀ over each cluster's summed scores s. The clusters come in order, and one may run over several chunks."""
    scatter, last, unfinished = np.zeros(()), -1, np.zeros(())
    for chunk, members in zip(scores, clusters, strict=True):
        sums = np.add.reduceat(chunk, np.flatnonzero(np.diff(members, prepend=-1)))
        if members[0] == last:
            sums[0] += unfinished
            scatter = scatter - np.outer(unfinished, unfinished)
        scatter, last, unfinished = scatter + sums.T @ sums, members[-1], sums[-1]
    return np.asarray(scatter * (last + 1) / max(last, 1))
