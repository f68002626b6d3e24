"""Fine units that are read a few cells at a time, here and now or on Dask. The work is the same either way."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import sparse

from meanprocess._threads import thread_map, threads
from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling._groups import compact_groups, runs
from meanprocess.downscaling.model import Columns, Feature, Units
from meanprocess.errors import MeanprocessWarning, warn
from meanprocess.process import Link

Result = TypeVar("Result")

# A chunk holds about this many units at most, and this many numbers for them.
CHUNK_UNITS = 2**17
CHUNK_VALUES = 2**23


@dataclass(frozen=True, eq=False)
class Survey:
    """What must be known of every cell before any unit is read again.

    Parameters
    ----------
    mass, held, n_children : ndarray of shape (n_cells,)
        The mass of its units, their number, and the number of units that are predicted with it.
    centres : ndarray of shape (n_cells, n_position)
    shared : csr_array of shape (n_cells, n_cells)
        The mass that it has in common with each cell.
    ranges : dict
        The least and the greatest value of each covariate that is an amount.
    """

    mass: Array
    held: Array
    n_children: Array
    centres: Array
    shared: Matrix
    ranges: dict[str, tuple[float, float]]


class Reading(NamedTuple):
    """`reader(plan, stored)` gives the units of some cells. Only `stored` may hold chunked arrays."""

    reader: Callable[[Any, Any], Units]
    plan: Any
    stored: Any = None

    def __call__(self) -> Units:
        return self.reader(self.plan, self.stored)


class Domain(Protocol):
    @property
    def survey(self) -> Survey: ...

    @property
    def lazy(self) -> bool: ...

    @property
    def n_past_dates(self) -> int: ...

    def reading(self, cells: Indices, features: Sequence[Feature], past: bool, needed: Mask) -> Reading:
        """The units in the `needed` of these cells, or with those as parents. Cells are numbered by place here."""

    def nested(self) -> Domain:
        """The same, with each unit wholly in the cell of the first source that has most of it."""

    def behind(self, link: Link) -> Domain:
        """The same, with its past fields read behind this link."""


@dataclass(frozen=True, eq=False)
class InMemory:
    """A domain whose units are all at hand."""

    units: Units
    columns: Columns
    lazy: bool = False
    n_past_dates: int = 0

    @cached_property
    def survey(self) -> Survey:
        units = self.units
        n_children = np.bincount(units.parent, minlength=units.mass.shape[0]).astype(np.float64)
        mass, places = units.mass.sum(axis=1), units.points[:, : self.columns.n_position]
        by_parent = Units.in_cells(places, units.parent, mass.size).weights @ places
        centres = np.where(mass[:, None] > 0, units.weights @ places, by_parent)
        return Survey(mass, np.diff(units.mass.indptr), n_children, centres, sharing(units.mass), {})

    def reading(self, cells: Indices, features: Sequence[Feature], past: bool, needed: Mask) -> Reading:
        return Reading(self._read, (cells, features))

    def nested(self) -> InMemory:
        """A table's rows each lie in one bag."""
        return self

    def behind(self, link: Link) -> InMemory:
        """A table has no past."""
        return self

    def _read(self, plan: tuple[Indices, Sequence[Feature]], _: None) -> Units:
        units, groups = self.units.within(plan[0]), dict(zip(self.columns.features, self.columns.groups, strict=True))
        wanted = [*range(self.columns.n_position), *(column for feature in plan[1] for column in groups[feature])]
        return Units(units.points[:, wanted], units.mass, units.parent, units.index, units.size, units.past)


def sharing(mass: Matrix) -> Matrix:
    """How much mass each pair of cells has in common. It adds up over any division of the units."""
    total = mass.sum(axis=0)
    return sparse.csr_array(mass @ (mass / np.where(total > 0, total, 1)).T)


def gather(
    domain: Domain, cells: Indices, columns: Columns, work: Callable[[Any, Units], Result], *, past: bool = False
) -> list[tuple[Indices, Result]]:
    """`work(cells, units)` for compact sets of these cells, each beside its result."""
    if not cells.size:
        return []
    if columns.n_position:
        cells = cells[np.argsort(compact_groups(domain.survey.centres[cells], 4), kind="stable")]
    budget = min(CHUNK_UNITS, CHUNK_VALUES / (1 + past * domain.n_past_dates + len(columns.features)))
    sets = [np.sort(cells[run]) for run in runs(domain.survey.held[cells], budget)]
    jobs = [(some, [domain.reading(some, columns.features, past, some >= 0)]) for some in sets]
    return list(zip(sets, compute(_apply, work, jobs, domain.lazy), strict=True))


def _apply(work: Callable[[Any, Units], Result], cells: Indices, reading: Reading) -> Result:
    return work(cells, reading())


Job = tuple[Any, Sequence[Reading]]


def compute(work: Callable[..., Result], shared: Any, jobs: Sequence[Job], lazy: bool) -> Iterator[Result]:
    """`work(shared, task, *readings)` for each job, in order."""
    if lazy:
        from dask.base import compute as run

        results: tuple[Result, ...] = run(*defer(work, shared, jobs))
        return iter(results)
    return thread_map(lambda job: work(shared, job[0], *job[1]), jobs)


def defer(work: Callable[..., Any], shared: Any, jobs: Sequence[Job]) -> list[Any]:
    """Delayed calls. `shared` and each reader are one node of the graph, so that a worker gets them once."""
    from dask.base import tokenize
    from dask.delayed import delayed

    def fetched(stored: Any) -> Any:
        """One node for all the calls that read the same windows, as the runs of a long record do."""
        return delayed(_same)(stored, dask_key_name=f"stored-{tokenize(stored)}")

    readers = {id(reading.reader): reading.reader for _, readings in jobs for reading in readings}
    nodes = {key: delayed(_Sealed(reader), traverse=False) for key, reader in readers.items()}
    common = delayed(_Sealed(shared), traverse=False)
    # Dask mixes up delayed values and arrays that alternate in one argument, so each kind has its own.
    return [
        delayed(_call)(
            work,
            common,
            _Sealed((task, [each.plan for each in readings])),
            [nodes[id(each.reader)] for each in readings],
            [fetched(each.stored) for each in readings],
        )
        for task, readings in jobs
    ]


def _same(stored: Any) -> Any:
    return stored


class _Sealed:
    """Dask would take our dataclasses apart to look for arrays."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _call(
    work: Callable[..., Result], shared: _Sealed, job: _Sealed, readers: list[_Sealed], stored: list[Any]
) -> Result:
    task, plans = job.content
    # Dask's threads are the only ones.
    with threads(1):
        return work(shared.content, task, *map(Reading, (each.content for each in readers), plans, stored))


def warn_user(message: str) -> None:
    """Warn the user, even from a worker of a cluster."""
    if (distributed := sys.modules.get("distributed")) is not None:
        try:
            distributed.get_worker()
        except ValueError:
            pass
        else:
            distributed.warn(message, MeanprocessWarning)
            return
    warn(message)
