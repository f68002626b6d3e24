"""Messages and progress, on standard error."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from time import monotonic

SECONDS_BETWEEN_LINES = 30.0


def note(message: str) -> None:
    """One line, printed as it is."""
    print(" ".join(message.split()), file=sys.stderr)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. A terminal shows a bar until the work ends; a log gets lines."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, markup=False, highlight=False)
    if not console.is_terminal:
        with _logged(title) as report:
            yield report
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda share: bar.update(task, total=1, completed=share)


@contextmanager
def _logged(title: str) -> Iterator[Callable[[float], None]]:
    ended, start, latest = Event(), monotonic(), deque[float](maxlen=1)

    def log() -> None:
        while not ended.wait(SECONDS_BETWEEN_LINES):
            done = f"{latest[0]:.0%} done" if latest else "still at work"
            note(f"{title}: {done} after {monotonic() - start:.0f} s")

    Thread(target=log, daemon=True).start()
    try:
        yield latest.append
    finally:
        ended.set()
