"""Inner products of embeddings. All work on pairs of points passes through here, and none holds a matrix of them."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from meanprocess._threads import thread_map, threads
from meanprocess._types import Array, Indices, Matrix
from meanprocess.embeddings._batch import Embeddings
from meanprocess.kernels import Bags, Expansion, Kernel, add_products, slopes

# A task for a thread holds about this many pairs. It never depends on the number of threads, so neither does a result.
_PAIRS_PER_TASK = 2**21
_PIECE_POINTS = 512
_BLOCK_POINTS = 1024
_POINTS_PER_GROUP = 128


class _Pieces(NamedTuple):
    """Embeddings as runs of weighted points, which `gather` combines where they are not the embeddings' own bags."""

    points: Array
    weights: Array
    starts: Indices
    gather: Matrix | None

    def bags(self, columns: Array) -> Bags:
        return Bags(columns, self.weights.astype(columns.dtype), self.starts)


def _blocks(a: Embeddings) -> Iterator[_Pieces]:
    """Parts whose products add up to the embeddings'. There are several only where bags share most of their points."""
    weights, count = a.weights, len(a.points)
    if weights is None:
        yield _Pieces(a.points, np.ones(count), np.arange(count + 1), None)
    elif (weights.nnz if sparse.issparse(weights) else np.count_nonzero(weights)) > 2 * count:
        weights = weights.tocsc() if sparse.issparse(weights) else weights
        for start in range(0, count, _BLOCK_POINTS):
            points = a.points[start : start + _BLOCK_POINTS]
            gather = weights[:, start : start + _BLOCK_POINTS]
            yield _Pieces(points, np.ones(len(points)), np.arange(len(points) + 1), gather)
    else:
        rows = weights if isinstance(weights, sparse.csr_array) else sparse.csr_array(weights)
        starts, gather = rows.indptr.astype(np.intp), None
        if starts[-1] > 2 * _PIECE_POINTS and np.diff(starts).max() > 2 * _PIECE_POINTS:
            # Long bags are cut up, so that threads can share them and single precision can sum them.
            starts = np.union1d(starts, np.arange(0, starts[-1], _PIECE_POINTS))
            owner = np.searchsorted(rows.indptr, starts[:-1], side="right") - 1
            gather = sparse.csr_array((np.ones(owner.size), (owner, np.arange(owner.size))), (a.n_bags, owner.size))
        yield _Pieces(a.points.take(rows.indices, axis=0), rows.data, starts, gather)


def _pairs(a: Embeddings, b: Embeddings | None) -> list[tuple[_Pieces, _Pieces]]:
    """With no `b`, one triangle of the pairs of blocks within `a`."""
    left = list(_blocks(a))
    right = left if b is None else list(_blocks(b))
    return [(one, other) for i, one in enumerate(left) for other in (left[i:] if b is None else right)]


def _tasks(left: _Pieces, right: _Pieces) -> list[range]:
    step, count = max(256, _PAIRS_PER_TASK // max(len(left.points), 1) // 256 * 256), right.starts.size - 1
    if right.starts[-1] <= step:
        return [range(count)]
    cuts = np.unique(np.append(np.searchsorted(right.starts, np.arange(0, right.starts[-1], step)), count))
    return [range(start, stop) for start, stop in pairwise(cuts.tolist())]


def _bag_features(expansion: Expansion, a: Embeddings) -> list[Array]:
    return [each if a.weights is None else a.weights @ each for each in expansion.features(a.points)]


def _linear_products(expansion: Expansion, a: Embeddings, b: Embeddings) -> Array:
    """The linear terms' part of the bags' products."""
    if not (features := _bag_features(expansion, a)):
        return np.zeros((a.n_bags, b.n_bags))
    left = np.hstack(features)
    right = left if b is a else np.hstack(_bag_features(expansion, b))
    # With one column NumPy's matmul leaves BLAS for a slow loop; dot does not, but holds the interpreter lock longer.
    return np.asarray(np.dot(left, right.T) if left.shape[1] == 1 else left @ right.T)


def _flipped(a: Embeddings, b: Embeddings | None) -> bool:
    """The loop sums into the first side's bags for free, and runs along the second side's points."""
    if b is None:
        return False
    if min(len(a.points), len(b.points)) < 32:
        return len(a.points) > len(b.points)
    return a.weights is None and b.weights is not None


@threads()
def inner(kernel: Kernel, a: Embeddings, b: Embeddings | None = None, *, dtype: DTypeLike = np.float64) -> Array:
    """⟨aᵢ, bⱼ⟩, of shape (len(a), len(b)). `b` is `a` by default, at half the cost.

    Single precision takes under half the time, and is good to about seven digits.
    """
    if b is not None and _flipped(a, b):
        return inner(kernel, b, a, dtype=dtype).T
    other, expansion = a if b is None else b, Expansion(kernel, apart=True)
    products, pairs = _linear_products(expansion, a, other), _pairs(a, b) if expansion.loops else []

    def add(left: _Pieces, right: _Pieces, out: Array) -> Array:
        x, y = map(_Pieces.bags, (left, right), expansion.columns(left.points, right.points, dtype))
        program = expansion.program
        list(thread_map(lambda run: add_products(program, x, y, run, left is right, out), _tasks(left, right)))
        return np.where(np.tri(len(out), dtype=bool), out.T, out) if left is right else out

    for left, right in pairs:
        if left.gather is None and right.gather is None:
            products = add(left, right, products)
            continue
        block = add(left, right, np.zeros((left.starts.size - 1, right.starts.size - 1)))
        block = block if left.gather is None else left.gather @ block
        block = block if right.gather is None else (right.gather @ block.T).T
        products += block + block.T if b is None and left is not right else block
    return other.mixed(a.mixed(products).T).T


@threads()
def inner_gradient(
    kernel: Kernel, a: Embeddings, b: Embeddings | None, coefficients: Array, *, dtype: DTypeLike = np.float64
) -> Array:
    """Σᵢⱼ `coefficients`ᵢⱼ ∂⟨aᵢ, bⱼ⟩/∂theta. With no `b` the products are within `a`, and `coefficients` symmetric."""
    other, expansion = a if b is None else b, Expansion(kernel, apart=True)
    if a.mix is not None:
        coefficients = a.mix.T @ coefficients
    if other.mix is not None:
        coefficients = coefficients @ other.mix

    def contract(pair: tuple[_Pieces, _Pieces]) -> Array:
        left, right = pair
        x, y = map(_Pieces.bags, pair, expansion.columns(left.points, right.points, dtype))
        pull = coefficients if left.gather is None else left.gather.T @ coefficients
        pull = np.ascontiguousarray(pull if right.gather is None else pull @ right.gather, np.float64)
        program = expansion.program
        sums = thread_map(lambda run: slopes(program, x, y, run, left is right, pull), _tasks(left, right))
        total = sum(sums, np.zeros(program.formulas.size + x.points.shape[1]))
        return 2 * total if b is None and left is not right else total

    looped = np.sum([contract(pair) for pair in _pairs(a, b)], axis=0) if expansion.loops else None
    features = zip(_bag_features(expansion, a), _bag_features(expansion, other), strict=True)
    return expansion.gradient(looped, [np.sum(left * (coefficients @ right), axis=0) for left, right in features])


def _small_groups(a: Embeddings) -> list[slice]:
    """Runs of embeddings that together use few points, unless they all share theirs."""
    shared = a.mix is not None or isinstance(a.weights, np.ndarray)
    step = max(1, len(a) if shared else _POINTS_PER_GROUP * len(a) // len(a.points))
    return [slice(start, start + step) for start in range(0, len(a), step)]


def squared_norms(kernel: Kernel, a: Embeddings) -> Array:
    """⟨aᵢ, aᵢ⟩, of shape (len(a),)."""
    if a.weights is None and a.mix is None:
        return kernel.diag(a.points)
    return np.concatenate([np.diag(inner(kernel, a.take(group))) for group in _small_groups(a)])


def squared_norms_gradient(kernel: Kernel, a: Embeddings, coefficients: Array) -> Array:
    """Σᵢ `coefficients`ᵢ ∂⟨aᵢ, aᵢ⟩/∂theta."""
    parts = (inner_gradient(kernel, a.take(group), None, np.diag(coefficients[group])) for group in _small_groups(a))
    return sum(parts, np.zeros(kernel.theta.size))
