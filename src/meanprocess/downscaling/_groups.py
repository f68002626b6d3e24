"""Cutting sets of points or indices into groups, and picking from them, in ways that their order cannot change."""

import numpy as np
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Mask
from meanprocess.embeddings import halvings


def compact_groups(centres: Array, most: int) -> Indices:
    """Number each point's group, of at most `most` close points. Groups with close numbers are close too."""
    # Halving settles ties by a fixed margin, which suits points about one unit apart.
    size = float(np.ptp(centres, axis=0).max()) / np.sqrt(len(centres)) or 1.0
    order, settled, count = np.zeros(len(centres)), np.zeros(len(centres), bool), 0
    for parts, _, sizes in halvings(centres / size, np.ones(len(centres)), np.zeros(len(centres), np.intp)):
        # Points at one place cannot be parted.
        small = ~settled & ((sizes[parts] <= most) | (sizes.size == count))
        order[small] = (np.cumsum(sizes) - sizes)[parts[small]]
        settled, count = settled | small, sizes.size
        if settled.all():
            break
    return np.unique(order, return_inverse=True)[1]


def members(groups: Indices, count: int = 0) -> list[Indices]:
    """The indices in each group, for at least `count` groups."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups, minlength=count))[:-1])


def evenly(size: int, most: int) -> Indices:
    """At most `most` indices, spread over `size`."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.intp)


def depth_for(n_bags: int, n_points: int) -> int:
    """How often bags may be halved into quadrature points, for about this many in all."""
    return int(np.clip(np.round(np.log2(n_points / n_bags)), 0, 10))


def spacing(centres: Array) -> float:
    """The typical distance between neighbouring cells, or zero for a single place."""
    distinct = np.unique(centres, axis=0) if centres.size else centres[:0]
    if len(distinct) < 2:
        return 0.0
    some = distinct[evenly(len(distinct), 20_000)]
    return float(np.median(KDTree(distinct).query(some, [min(4, len(distinct))])[0]))


def runs(load: Array, budget: float) -> list[Indices]:
    """Cut a sequence into runs of about equal load, none much over the budget."""
    share = load.sum() / np.ceil(load.sum() / budget) if load.any() else 1.0
    return [run for run in members(((np.cumsum(load) - load / 2) // share).astype(np.intp)) if run.size]


def alike_columns(pattern: Array | Mask) -> list[Indices]:
    """The indices of each set of equal columns."""
    sets: dict[bytes, list[int]] = {}
    for index, column in enumerate(np.ascontiguousarray(pattern.T)):
        sets.setdefault(column.tobytes(), []).append(index)
    return [np.array(indices) for indices in sets.values()]
