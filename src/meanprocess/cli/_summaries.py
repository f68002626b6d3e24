"""`meanprocess aggregate` and `meanprocess exceedance`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import meanprocess
from meanprocess.cli import _flags
from meanprocess.cli._console import note
from meanprocess.io import PICTURES, Output, Source, staged

Result = Annotated[str, typer.Argument(help="A file that `meanprocess downscale` wrote.")]
Destination = Annotated[Path, typer.Option("--output", "-o", help="A grid or polygon file, as for downscale.")]
Of = Annotated[str | None, typer.Option(help="The variable, such as cases_rate. Default: the downscaled one.")]


def aggregate(
    result: Result,
    regions: Annotated[str, typer.Argument(help="Polygons, or a grid.")],
    output: Destination,
    of: Of = None,
    plot: _flags.Plot = None,
) -> None:
    """Sum or average a result over other regions. The result needs --draws."""
    sources = Source.of(result), Source.of(regions)
    stored, like = map(meanprocess.io.read_map, sources)
    _save(lambda: meanprocess.aggregate(stored, like, of=of), like, sources, output, plot)


def exceedance(
    result: Result,
    output: Destination,
    threshold: Annotated[float, typer.Option("--threshold", "--above", help="In the variable's own units.")],
    of: Of = None,
    plot: _flags.Plot = None,
) -> None:
    """Map the probability of lying above a threshold."""
    source = Source.of(result)
    stored = meanprocess.io.read_map(source)

    def compute() -> Any:
        from meanprocess.maps._exceedance import exceedance_map

        return exceedance_map(stored, threshold, of)

    _save(compute, stored, (source,), output, plot)


def _save(compute: Callable[[], Any], like: Any, sources: tuple[Source, ...], output: Path, plot: Path | None) -> None:
    from meanprocess.io import map_output, write_map
    from meanprocess.maps._picture import summary_picture

    outputs = map_output(output, like), Output(plot, PICTURES)
    with staged(*outputs, inputs=[source.path for source in sources]) as (draft, sketch):
        assert draft
        summary = compute()
        write_map(summary, draft)
        if sketch:
            summary_picture(summary).savefig(sketch, dpi=130, bbox_inches="tight")
    note(f"Wrote {output}{f' and {plot}' if plot else ''}.")
