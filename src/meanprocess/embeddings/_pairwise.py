"""The block loop. All work on pairs of points passes through here, so none of it holds a points-by-points matrix."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from meanprocess._threads import thread_map, threads
from meanprocess._types import Array
from meanprocess.embeddings._batch import Embeddings, Strip
from meanprocess.kernels import Kernel, Linear

_BLOCKS_PER_TASK = 2
_POINTS_PER_GROUP = 128


def _each_block(
    work: Callable[[Strip, Strip], Array], a: list[Strip], b: list[Strip] | None
) -> Iterator[tuple[Strip, Strip, Array]]:
    """Apply `work` to each pair of strips. With no `b`, to one triangle of the pairs within `a`."""
    pairs = [(left, right) for i, left in enumerate(a) for right in (a[i:] if b is None else b)]
    tasks = [pairs[start : start + _BLOCKS_PER_TASK] for start in range(0, len(pairs), _BLOCKS_PER_TASK)]
    for results in thread_map(lambda task: [(*pair, work(*pair)) for pair in task], tasks):
        yield from results


def _between(left: Strip, right: Strip) -> Any:
    """The index of the part of a bags-by-bags matrix that two strips touch."""
    scattered = isinstance(left.rows, np.ndarray) and isinstance(right.rows, np.ndarray)
    return np.ix_(left.rows, right.rows) if scattered else (left.rows, right.rows)  # type: ignore[arg-type]


@threads()
def inner(kernel: Kernel, a: Embeddings, b: Embeddings | None = None, *, dtype: DTypeLike = np.float64) -> Array:
    """⟨aᵢ, bⱼ⟩, of shape (len(a), len(b)). `b` is `a` by default, at half the cost.

    Single precision takes half the time, but its result must not be factorised.
    """
    other, terms = a if b is None else b, kernel._terms()
    # A linear term sees only each bag's mean, so it needs no pairs of points.
    linear = [term for term in terms if isinstance(term, Linear)]
    products = (_bag_features(linear, a) @ _bag_features(linear, other).T).astype(dtype, copy=False)
    if curved := [term for term in terms if not isinstance(term, Linear)]:
        _add_pairs(products, sum(curved[1:], curved[0]), a, b)
    return other.mixed(a.mixed(products).T).T


def _bag_features(terms: list[Linear], a: Embeddings) -> Array:
    # With under two columns NumPy's matmul leaves BLAS for a slow loop, so there are always spares.
    features = np.hstack([np.zeros((len(a.points), 2)), *(term._scaled(a.points) for term in terms)])
    return features if a.weights is None else np.asarray(a.weights @ features)


def _add_pairs(products: Array, kernel: Kernel, a: Embeddings, b: Embeddings | None) -> None:
    dtype = products.dtype
    values = kernel._blocks(a.points, (a if b is None else b).points, dtype)

    def reduce(left: Strip, right: Strip) -> Array:
        block = values(left.points, right.points)
        if left.weights is not None:
            block = left.weights @ block
        if right.weights is not None:
            block = (right.weights @ block.T).T
        return block

    for left, right, block in _each_block(reduce, a.strips(dtype), None if b is None else b.strips(dtype)):
        products[_between(left, right)] += block
        if b is None and left is not right:
            products[_between(right, left)] += block.T


@threads()
def inner_gradient(kernel: Kernel, a: Embeddings, b: Embeddings | None, coefficients: Array) -> Array:
    """Σᵢⱼ `coefficients`ᵢⱼ ∂⟨aᵢ, bⱼ⟩/∂theta. With no `b` the products are within `a`, and `coefficients` symmetric."""
    other = a if b is None else b
    if a.mix is not None:
        coefficients = a.mix.T @ coefficients
    if other.mix is not None:
        coefficients = coefficients @ other.mix

    def contract(left: Strip, right: Strip) -> Array:
        pair_weights = coefficients[_between(left, right)]
        if right.weights is not None:
            pair_weights = pair_weights @ right.weights
        if left.weights is not None:
            pair_weights = left.weights.T @ pair_weights
        gradient = kernel.gradient(a.points[left.points], other.points[right.points], pair_weights)
        return 2 * gradient if b is None and left is not right else gradient

    parts = _each_block(contract, a.strips(), None if b is None else b.strips())
    return sum((part for _, _, part in parts), np.zeros(kernel.theta.size))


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
