"""Where chunked work runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool

from meanprocess._threads import thread_count
from meanprocess.errors import InputError
from meanprocess.io import require_dask

_PATIENCE_SECONDS, _SIDE = 10, 1024


@contextmanager
def dask_scheduler(chunks: int | None, address: str | None, workers: int | None) -> Iterator[int | None]:
    """Use the cluster at `address`, or else threads. Yields the side of a chunk, or None for work in memory."""
    if chunks is None and address is None:
        yield None
        return
    require_dask("Work in chunks")
    import dask
    from distributed import Client

    if address is None:
        # This pool's threads do not hold up the exit after Ctrl-C, as those of Dask's own do.
        with ThreadPool(thread_count(workers)) as pool, dask.config.set(scheduler="threads", pool=pool):
            yield chunks
        return
    try:
        client = Client(address, timeout=_PATIENCE_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        except TimeoutError as error:
            raise InputError(
                f"The scheduler at {address} has no workers. Start one with `dask worker {address}`."
            ) from error
        yield chunks or _SIDE
