"""One regression, at any size, whose error bars allow for uneven noise and for clusters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices
from meanprocess.causal._estimates import Estimates, Response
from meanprocess.embeddings import Embeddings, Nystroem, choose_landmarks, inner
from meanprocess.kernels import Kernel
from meanprocess.linalg import DenseFactor, pivoted_cholesky
from meanprocess.process import Batch, Noise, Process, learn

_BATCH_ROWS, _MOST_BATCHES = 256, 4
_MOST_LANDMARKS = 400
_CHUNK_ROWS = 4096
# The width of the prior on each log parameter, which keeps small studies from extreme kernels.
_PRIOR_SPREAD = 2.5
# The pooled noise counts for this many rows against each row's own residual.
_POOLED_ROWS = 100


@dataclass(frozen=True, eq=False)
class Regression:
    """A function as `weights` on the coordinates of `span`, and a `root` of the weights' covariance.

    `weights` carries the response's own uncertainty, and `root` what this regression adds to it.
    """

    span: Nystroem
    weights: Estimates
    root: Array
    values: Array
    residuals: Array

    def mean(self, points: Array) -> Array:
        function = Embeddings(self.span.landmarks.points, (self.weights.mean @ self.span.factor.whitener)[None])
        return inner(self.span.kernel, function, Embeddings(points)).ravel()


def regress(
    kernel: Kernel,
    points: Array,
    response: Response,
    clusters: Indices | None,
    rng: np.random.Generator,
    *,
    used_at: Array | None = None,
) -> Regression:
    """Learn the kernel, then condition on every row. The landmarks also span the points `used_at`."""
    batches = [_observed(points, response, clusters, rows) for rows in _batches(len(points), clusters, rng)]
    start = Process(kernel, noise_scales=(0.2,) if clusters is None else (0.2, 0.02))
    process, _ = learn(start, batches, spread=_PRIOR_SPREAD, tolerance=0.05)
    everywhere = points if used_at is None else np.vstack([points, used_at])
    span = Nystroem(process.kernel, _landmarks(process.kernel, everywhere, batches[0].at.points))
    return _condition(span, sum(process.noise_scales), points, response, clusters)


def _chunks(n_rows: int, clusters: Indices | None) -> list[Indices]:
    rows = np.arange(n_rows) if clusters is None else np.argsort(clusters, kind="stable")
    return np.array_split(rows, -(-n_rows // _CHUNK_ROWS))


def _batches(n_rows: int, clusters: Indices | None, rng: np.random.Generator) -> list[Indices]:
    """A few small sets of rows are enough to learn a kernel from."""
    rows = rng.permutation(n_rows)[: _BATCH_ROWS * _MOST_BATCHES]
    if clusters is not None:
        rows = rows[np.argsort(clusters[rows], kind="stable")]
    return np.array_split(rows, -(-rows.size // _BATCH_ROWS))


def _observed(points: Array, response: Response, clusters: Indices | None, rows: Indices) -> Batch:
    """The evidence is averaged over what the response might be, so the kernel suits all of those functions."""
    values = response(rows)
    roots = np.column_stack([values.mean, values.first, values.second])
    if roots.shape[1] > 32:
        spectrum, directions = np.linalg.eigh(roots @ roots.T)
        kept = spectrum > 1e-5 * spectrum[-1]
        roots = directions[:, kept] * np.sqrt(spectrum[kept])
    together = () if clusters is None else (np.equal.outer(clusters[rows], clusters[rows]).astype(np.float64),)
    return Batch(Embeddings(points[rows]), roots, Noise(parts=(1.0, *together)), 1)


def _landmarks(kernel: Kernel, points: Array, typical: Array) -> Array:
    """Far-flung points reach the thin places, typical ones the bulk, and the kernel picks among them."""
    candidates = np.vstack([choose_landmarks(points, _MOST_LANDMARKS), typical])
    gram = kernel(candidates)
    return candidates[pivoted_cholesky(np.diag(gram), gram.__getitem__, rank=_MOST_LANDMARKS, tolerance=1e-7)[1]]


def _condition(span: Nystroem, noise: float, points: Array, response: Response, clusters: Indices | None) -> Regression:
    def coordinates(rows: Indices) -> tuple[Array, Array]:
        """The rows' coordinates, and their precisions: what the landmarks leave out acts as noise."""
        root = span(Embeddings(points[rows]))
        left_out = span.kernel.diag(points[rows]) - np.einsum("ij,ij->i", root, root)
        return root, 1 / (noise + left_out.clip(min=0))

    values, residuals, parts = np.empty(len(points)), np.empty(len(points)), _chunks(len(points), clusters)

    def summed(rows: Indices) -> tuple[Array, Estimates]:
        (root, precision), observed = coordinates(rows), response(rows)
        values[rows], weighted = observed.mean, root.T * precision
        return weighted @ root, observed.mapped(weighted)

    gram, pull = reduce(lambda a, b: (a[0] + b[0], a[1].plus(b[1])), thread_map(summed, parts))
    inverse = DenseFactor(np.eye(len(gram)) + gram).inverse
    weights = pull.mapped(inverse)

    def scores(rows: Indices) -> Array:
        """Each row's pull on the weights, enlarged for what the fit has already absorbed."""
        root, precision = coordinates(rows)
        residuals[rows] = values[rows] - root @ weights.mean
        leverage = precision * np.einsum("ij,ij->i", root @ inverse, root)
        return np.asarray(root * (precision * residuals[rows] / np.sqrt((1 - leverage).clip(min=0.05)))[:, None])

    # The posterior expects the pulls to scatter as `gram`. The sandwich puts in how they really do.
    if clusters is None:
        scatter: Array = reduce(np.add, (pulls.T @ pulls for pulls in thread_map(scores, parts)))
        trust = len(points) / (len(points) + _POOLED_ROWS)
    else:
        scatter, trust = _cluster_scatter(thread_map(scores, parts), [clusters[rows] for rows in parts]), 1.0
    covariance = inverse + trust * inverse @ (scatter - gram) @ inverse
    return Regression(span, weights, _symmetric_root(covariance), values, residuals)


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


def _symmetric_root(covariance: Array) -> Array:
    """Eigenvectors have arbitrary signs, which would change any draws made with them. This root has none."""
    spectrum, directions = np.linalg.eigh(covariance)
    return np.asarray(directions * np.sqrt(spectrum.clip(min=0)) @ directions.T)
