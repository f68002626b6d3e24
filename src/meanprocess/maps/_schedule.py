"""Run pieces of a map here and now, or hand them to Dask. The work is the same either way."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from meanprocess._threads import thread_map, threads

Result = TypeVar("Result")


def run_all(work: Callable[..., Result], shared: Any, jobs: Sequence[tuple[Any, ...]], lazy: bool) -> list[Result]:
    """`work(shared, *job)` for each job. If `lazy`, the jobs hold chunked arrays."""
    if not lazy:
        return list(thread_map(lambda job: work(shared, *job), jobs))
    from dask.base import compute

    return list(compute(*defer_all(work, shared, jobs)))


def defer_all(work: Callable[..., Any], shared: Any, jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Delayed calls. `shared` is one node of the graph, so each worker gets it once."""
    from dask.delayed import delayed

    def whole(item: Any) -> Any:
        # Dask would take our dataclasses apart to look for arrays. Only the last argument has any.
        return delayed(_Sealed(item), traverse=False)

    common = whole(shared)
    return [delayed(_call)(work, common, _Sealed(job[:-1]), job[-1]) for job in jobs]


class _Sealed:
    def __init__(self, content: Any) -> None:
        self.content = content


def _call(work: Callable[..., Result], shared: _Sealed, job: _Sealed, stored: Any) -> Result:
    # Dask's threads are the only ones.
    with threads(1):
        return work(shared.content, *job.content, stored)
