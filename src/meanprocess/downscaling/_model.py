"""The default model: a mixture of processes, learned on a few patches of cells."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices
from meanprocess.downscaling._observed import Observed
from meanprocess.downscaling._priors import default_kernels
from meanprocess.downscaling._scaling import Scaling
from meanprocess.downscaling._units import Roles, Units
from meanprocess.embeddings import StandIns
from meanprocess.kernels import Kernel
from meanprocess.process import Batch, Process, learn

PATCHES = 4
# About this many stand-ins in a patch suffice to learn from: four for each cell of a full one.
_PATCH_POINTS = 450
_TOLERANCE = 0.3
_MOST_BATCHES = 12
_MOST_SLICES = 24


class Lesson(NamedTuple):
    """A patch of cells to learn from."""

    units: Units
    observed: Observed


@dataclass(frozen=True, eq=False)
class Model:
    """Equally likely processes on scaled points. Small, so it can be sent to workers."""

    scaling: Scaling
    processes: list[Process]

    @cached_property
    def guess_variances(self) -> Array:
        """For each column, the variance that a guess at it adds: what a typical step within a cell would change."""
        steps, origin = np.diag(self.scaling.within), np.zeros((1, self.scaling.within.size))
        kernels = [process.kernel for process in self.processes]
        changes = [kernel.diag(steps) + kernel.diag(origin) - 2 * kernel(steps, origin)[:, 0] for kernel in kernels]
        return np.asarray(np.mean(changes, axis=0).clip(min=0))


def learn_model(
    lessons: Sequence[Lesson], roles: Roles, spacing: float, kernel: Kernel | None = None, depth: int | None = None
) -> Model:
    depth = depth or depth_for(max(len(lesson.observed.values) for lesson in lessons), _PATCH_POINTS)
    scaling = Scaling.of([lesson.units for lesson in lessons], roles, spacing)
    batches = [batch for lesson in lessons for batch in _batches(lesson, scaling, depth)]
    batches = [batches[i] for i in evenly(len(batches), _MOST_BATCHES)]
    noise_scales = () if lessons[0].observed.doubt is None else (0.02,)
    starts, spread = default_kernels(scaling, sum(len(lesson.observed.values) for lesson in lessons))

    def fit(start: Kernel) -> Process:
        process = Process(start, noise_scales=noise_scales)
        return learn(process, batches, spread=spread, tolerance=_TOLERANCE)[0] if batches else process

    starts = starts if kernel is None else [kernel]
    # Threads go to the batches, unless there is only one.
    return Model(scaling, list((map if len(batches) > 1 else thread_map)(fit, starts)))


def _batches(lesson: Lesson, scaling: Scaling, depth: int) -> Iterator[Batch]:
    units, observed = lesson
    stand_ins = StandIns(scaling(units), units.weights, depth, scaling.metric)
    telling = np.flatnonzero(observed.scale > 0)
    telling = telling[evenly(telling.size, _MOST_SLICES)]
    for slices, cells, noise in observed.groups(np.arange(len(observed.values))):
        used = np.intersect1d(slices, telling)
        if used.size and cells.size > 1:
            # Slices of one field are far from independent, so together they count as a few.
            count = min(used.size, 3)
            values = observed.standard[np.ix_(cells, used)] * np.sqrt(count / used.size)
            yield Batch(stand_ins.take(cells, depth), values, noise, count)


def depth_for(n_bags: int, n_points: int) -> int:
    """How often bags may be halved into stand-ins, for about this many in all."""
    return int(np.clip(np.round(np.log2(n_points / n_bags)), 0, 10))


def evenly(size: int, most: int) -> Indices:
    """At most `most` indices, spread over `size`."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.intp)
