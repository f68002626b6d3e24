"""The files that the map commands write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meanprocess.cli._console import note
from meanprocess.io import PICTURES, Output, Source, staged
from meanprocess.plots import with_fonts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def save_picture(figure: Figure, path: Path) -> None:
    with_fonts(figure).savefig(path, dpi=130, bbox_inches="tight")


def say_written(*paths: Path | None) -> None:
    if names := [str(path) for path in paths if path]:
        note(f"Wrote {', '.join(names[:-1])}{' and ' * (len(names) > 1)}{names[-1]}.")


def write_summary(
    compute: Callable[[], Any], like: Any, sources: Sequence[Source], output: Path, plot: Path | None
) -> None:
    """Check the destinations for a map `like` this one, and only then compute it."""
    from meanprocess.io import map_output, write_map
    from meanprocess.maps import summary_picture

    outputs = map_output(output, like), Output(plot, PICTURES)
    with staged(*outputs, inputs=[source.path for source in sources]) as (draft, sketch):
        assert draft
        summary = compute()
        write_map(summary, draft)
        if sketch:
            save_picture(summary_picture(summary), sketch)
    say_written(output, plot)
