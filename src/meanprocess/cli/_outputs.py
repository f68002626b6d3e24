"""Outputs appear whole or not at all, and are checked before any work starts."""

import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from meanprocess.errors import InputError

PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
# A stale index or statistics file would be read with the new data.
_STALE_SIDECARS = (".aux.xml", ".ovr")
_STALE_SHAPEFILE_PARTS = (".prj", ".qix", ".sbn", ".sbx")


class Output(NamedTuple):
    """A destination, or None if it was not asked for, and the suffixes that it may have."""

    path: Path | None
    suffixes: Collection[str]


@contextmanager
def staged(*outputs: Output, inputs: Iterable[Path | str | None]) -> Iterator[list[Path | None]]:
    """Yield a path to write each output to, and move them all into place if the block ends well.

    Each has its final name in a temporary folder, because drivers read the name and some write several files.
    """
    taken = {Path(path).resolve() for path in inputs if path is not None}
    with ExitStack() as stack:
        drafts = [
            None if output.path is None else _draft(output.path, output.suffixes, taken, stack) for output in outputs
        ]
        try:
            yield drafts
            for draft, output in zip(drafts, outputs, strict=True):
                if draft and output.path:
                    _move_in(draft, output.path)
        except OSError as error:
            raise InputError(
                f"A file could not be read or written ({error}). Check the disk's space and access."
            ) from error


def _draft(path: Path, suffixes: Collection[str], taken: set[Path], stack: ExitStack) -> Path:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: give it one of the endings {', '.join(suffixes)}.")
    if any(each.is_relative_to(path.resolve()) for each in taken):
        raise InputError(f"Cannot write {path}: it is also an input or another output. Choose another name.")
    if path.is_dir() and not any((path / mark).exists() for mark in ("zarr.json", ".zgroup")):
        raise InputError(f"Cannot write {path}: it is a folder. Choose another name.")
    taken.add(path.resolve())
    try:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix=".meanprocess-", dir=path.parent, ignore_cleanup_errors=True)
        )
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose a folder that exists and is writable."
        ) from error
    return Path(folder).resolve() / path.name


def _move_in(draft: Path, path: Path) -> None:
    files = list(draft.parent.iterdir())
    stale = [path.with_name(path.name + ending) for ending in _STALE_SIDECARS]
    for sidecar in stale + [path.with_suffix(part) for part in _STALE_SHAPEFILE_PARTS if path.suffix.lower() == ".shp"]:
        sidecar.unlink(missing_ok=True)
    if path.is_dir():
        # A folder cannot be replaced in one step. The old one goes when the temporary folder does.
        shutil.move(path, draft.parent / ".replaced")
    for file in files:
        file.replace(path.parent / file.name)
