"""`meanprocess aggregate`."""

from typing import Annotated

import typer

import meanprocess
from meanprocess.cli import _flags
from meanprocess.cli.maps import _options as shared
from meanprocess.cli.maps._outputs import write_summary
from meanprocess.errors import InputError
from meanprocess.io import Source


def aggregate(
    result: shared.Result,
    output: shared.Summary,
    regions: Annotated[str | None, typer.Argument(help="Polygons, or a grid. Default: keep each fine unit.")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="PERIOD", help="Also over time: MS for months, YS for years, D, or all.")
    ] = None,
    of: shared.Of = None,
    plot: _flags.Plot = None,
) -> None:
    """Sum or average a result over other regions or longer periods. The result needs --draws."""
    if regions is None and time is None:
        raise InputError("There is nothing to aggregate over. Give REGIONS, --time, or both.")
    sources = [Source.of(each) for each in (result, regions) if each is not None]
    maps = [meanprocess.io.read_map(each) for each in sources]
    write_summary(lambda: meanprocess.aggregate(*maps, of=of, time=time), maps[-1], sources, output, plot)
