"""`meanprocess exceedance`."""

from typing import Annotated

import typer

import meanprocess
from meanprocess.cli import _flags
from meanprocess.cli.maps import _options as shared
from meanprocess.cli.maps._outputs import write_summary
from meanprocess.io import Source


def exceedance(
    result: shared.Result,
    output: shared.Summary,
    threshold: Annotated[float, typer.Option("--threshold", "--above", help="In the variable's own units.")],
    of: shared.Of = None,
    plot: _flags.Plot = None,
) -> None:
    """Map the probability of lying above a threshold."""
    from meanprocess.maps import exceedance_map

    source = Source.of(result)
    stored = meanprocess.io.read_map(source)
    write_summary(lambda: exceedance_map(stored, threshold, of), stored, [source], output, plot)
