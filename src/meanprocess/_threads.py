"""Threads for independent pieces of work. Their number never changes a result."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from threading import Lock
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from meanprocess.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_team: ContextVar[tuple[ThreadPoolExecutor | None, int] | None] = ContextVar("team", default=None)


class _SingleThreadedBlas:
    """BLAS's thread limit is process-wide, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock, self._callers, self._limit = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.close()


_single_threaded_blas = _SingleThreadedBlas()


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  SciPy carries its own BLAS, which must be loaded to be found.

    return ThreadpoolController()


def thread_count(n_jobs: int | None) -> int:
    if n_jobs is None or n_jobs == -1:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not isinstance(n_jobs, Integral) or n_jobs < 1:
        raise InputError(f"The number of threads is {n_jobs!r}. Give 1 or more, or leave it out to use every core.")
    return int(n_jobs)


@contextmanager
def threads(n_jobs: int | None = None) -> Iterator[None]:
    """Run the enclosed work on `n_jobs` threads, with BLAS on one so that the two do not multiply.

    An enclosing block's choice stands.
    """
    count = thread_count(n_jobs)
    if _team.get():
        yield
        return
    # A worker has a team of one, so work nested inside its item runs in place and cannot deadlock the pool.
    pool = ThreadPoolExecutor(count, initializer=lambda: _team.set((None, 1))) if count > 1 else None
    token = _team.set((pool, count))
    with _single_threaded_blas:
        try:
            yield
        finally:
            _team.reset(token)
            if pool:
                pool.shutdown(cancel_futures=True)


def thread_map(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `work(item)` in order, with only a few results held at a time. Call inside `threads`."""
    pool, count = _team.get() or (None, 1)
    if pool is None or len(items) < 2:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) > 4 * count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def counting(progress: Callable[[float], None] | None, total: float) -> Callable[[float], None] | None:
    """A function of the amount of work just done, which tells `progress` the share of the `total`."""
    if progress is None:
        return None
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done
        done += amount
        progress(min(round(done / total, 9), 1.0))

    return advance
