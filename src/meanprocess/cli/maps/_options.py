"""The flags that the map commands share. `Inputs.of` reads them by their parameters' names."""

from pathlib import Path
from typing import Annotated

import typer

Coarse = Annotated[
    str,
    typer.Argument(
        help="The coarse values: a grid, polygons, a table, or - for none. FILE:NAME picks a layer or variable."
    ),
]
Fine = Annotated[
    list[str] | None,
    typer.Argument(
        help="The fine covariates. The first file sets the grid. Without any, a table as COARSE holds stations, and a "
        "grid is laid over them."
    ),
]
Value = Annotated[str | None, typer.Option(help="The variable or column of COARSE, and of the stations.")]
Covariates = Annotated[
    list[str] | None,
    typer.Option(
        "--covariates",
        "--covariate",
        help="Which of FINE to use, with commas; '' for none. One that only the stations have is mapped from them. "
        "Default: all of a grid's.",
    ),
]
Labels = Annotated[list[str] | None, typer.Option(help="Covariates whose numbers name classes, such as land cover.")]
Bag = Annotated[
    str | None, typer.Option("--bag", "--bags", help="For two tables: the column that names each row's bag in both.")
]
Kind = Annotated[
    str | None,
    typer.Option(help="A cell is the mean, the total or a count of what is in it. Default: as the file says, or mean."),
]
Weights = Annotated[
    str | None, typer.Option(help="How much each fine unit counts: a name in FINE, or a grid file. Default: area.")
]
Bounds = Annotated[tuple[str, str] | None, typer.Option(metavar="LOW HIGH", help="Such as 0 1, or 0 None.")]
Noise = Annotated[
    str | None,
    typer.Option(
        help="The coarse values' standard deviation: a number, a name in COARSE, or learn. With --also, one for all "
        "maps or one each, with commas. With no map, or as a column of the stations, each reading's. Default: 0."
    ),
]
Stations = Annotated[
    str | None, typer.Option(metavar="FILE", help="Readings of the truth: a table, points, or a CF station file.")
]
Places = Annotated[
    str | None, typer.Option(metavar="FILE", help="Where each station is, if --stations has only their names.")
]
Also = Annotated[list[str] | None, typer.Option(metavar="FILE", help="A further coarse map. May be repeated.")]
History = Annotated[
    str | None, typer.Option(metavar="FILE", help="Fine fields of past dates, or a climatology, on the grid of FINE.")
]
Paired = Annotated[
    str | None,
    typer.Option(
        help="Whether COARSE has the weather of the history or the stations: true for a reanalysis, false for a "
        "climate model, whose distributions are then corrected. Default: auto."
    ),
]
Bias = Annotated[
    list[str] | None,
    typer.Option(
        help="auto learns a map's bias where other sources show it; false keeps the map exact. One for all maps or "
        "one each, with commas. Default: auto."
    ),
]
Footprint = Annotated[
    list[str] | None,
    typer.Option(
        help="How much smoother than its grid a map is, in its cells: auto learns it, and 0 keeps cells exact. One for "
        "all maps or one each, with commas. Default: auto."
    ),
]
Mediator = Annotated[str | None, typer.Option(help="What links unmatched data: a file, or a name in COARSE.")]
Method = Annotated[str | None, typer.Option(help="auto (the default), deconditional, variational, vbagg or kriging.")]
Extrapolate = Annotated[bool, typer.Option("--extrapolate", help="Predict outside the coarse cells too.")]
Model = Annotated[
    str | None, typer.Option(metavar="FILE", help="Apply a saved model, with its options, and learn nothing anew.")
]
SaveModel = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Also write what was learned: NAME.json, and with --history NAME.history.nc."),
]
Select = Annotated[
    list[str] | None, typer.Option(metavar="DIM=STEP", help="Keep only these steps, such as time=1999-07.")
]
Chunks = Annotated[int | None, typer.Option(min=16, help="Read FINE in squares of this side, with Dask.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]

Report = Annotated[Path | None, typer.Option("--output", "-o", help="Also write the table: .csv or .json.")]
Result = Annotated[str, typer.Argument(help="A file that `meanprocess downscale` wrote.")]
Summary = Annotated[Path, typer.Option("--output", "-o", help="A grid or polygon file, as for downscale.")]
Of = Annotated[str | None, typer.Option(help="The variable, such as cases_rate. Default: the downscaled one.")]
