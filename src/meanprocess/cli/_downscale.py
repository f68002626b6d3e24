"""`meanprocess downscale`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import meanprocess
from meanprocess.cli import _flags
from meanprocess.cli._cluster import dask_scheduler
from meanprocess.cli._console import note, progress_bar
from meanprocess.cli._downscale_inputs import Inputs
from meanprocess.io import PICTURES, TABLE_OUTPUTS, Output, staged

Coarse = Annotated[
    str, typer.Argument(help="The coarse values: a grid, polygons or a table. FILE:NAME picks a layer or variable.")
]
Fine = Annotated[list[str], typer.Argument(help="The fine covariates. The first file sets the grid.")]
Value = Annotated[str | None, typer.Option(help="The variable or column of COARSE.")]
Covariates = Annotated[
    list[str] | None,
    typer.Option(
        "--covariates", "--covariate", help="Which of FINE to use, with commas; '' for none. Default: all of a grid's."
    ),
]
Labels = Annotated[list[str] | None, typer.Option(help="Covariates whose numbers name classes, such as land cover.")]
Bag = Annotated[
    str | None, typer.Option("--bag", "--bags", help="For two tables: the column that names each row's bag in both.")
]
Kind = Annotated[str, typer.Option(help="A cell is the mean, the total or a count of what is in it.")]
Weights = Annotated[
    str | None, typer.Option(help="How much each fine unit counts: a name in FINE, or a grid file. Default: area.")
]
Bounds = Annotated[tuple[str, str] | None, typer.Option(metavar="LOW HIGH", help="Such as 0 1, or 0 None.")]
Noise = Annotated[
    str, typer.Option(help="The coarse values' standard deviation: a number, a name in COARSE, or learn.")
]
Select = Annotated[
    list[str] | None, typer.Option(metavar="DIM=STEP", help="Keep only these steps, such as time=1999-07.")
]


def downscale(
    coarse: Coarse,
    fine: Fine,
    output: Annotated[
        Path, typer.Option("--output", "-o", help=".nc, .tif or .zarr; .gpkg, .shp, .geojson, .parquet or .csv.")
    ],
    value: Value = None,
    covariates: Covariates = None,
    labels: Labels = None,
    bag: Bag = None,
    kind: Kind = "mean",
    weights: Weights = None,
    bounds: Bounds = None,
    noise: Noise = "0",
    mediator: Annotated[
        str | None, typer.Option(help="What links unmatched data: a file, or a name in COARSE.")
    ] = None,
    onto: Annotated[
        list[str] | None, typer.Option(help="Covariates to predict on in place of FINE. May be repeated.")
    ] = None,
    quantiles: Annotated[list[str] | None, typer.Option(help="Such as 0.05,0.95.")] = None,
    draws: Annotated[int, typer.Option(min=0, help="How many whole fields to draw.")] = 0,
    extrapolate: Annotated[bool, typer.Option("--extrapolate", help="Predict outside the coarse cells too.")] = False,
    method: Annotated[str, typer.Option(help="auto, deconditional, variational, vbagg or kriging.")] = "auto",
    select: Select = None,
    chunks: Annotated[int | None, typer.Option(min=16, help="Read FINE in squares of this side, with Dask.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    plot: _flags.Plot = None,
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
    encoding: _flags.Encoding = "utf-8-sig",
) -> None:
    """Estimate a fine map or table, with its standard deviation, from coarse values and fine covariates."""
    inputs = Inputs.of(
        coarse, fine, value, covariates, labels, bag, kind, weights, bounds, noise, select, encoding, mediator, onto
    )
    levels = [_flags.number(level, "--quantiles") for level in _flags.listed(quantiles)]
    if inputs.are_tables:
        from meanprocess.cli._downscale_tables import downscale_tables

        outputs = Output(output, TABLE_OUTPUTS), Output(plot, PICTURES)
        with (
            inputs.naming_files(),
            staged(*outputs, inputs=inputs.paths) as (draft, sketch),
            progress_bar("Downscaling"),
        ):
            assert draft
            downscale_tables(inputs, draft, sketch, levels, draws, method=method, random_state=seed, n_jobs=workers)
    else:
        chunks = chunks or (1024 if scheduler else None)
        options = {"quantiles": levels, "draws": draws, "extrapolate": extrapolate, "method": method}
        with dask_scheduler(chunks is not None, scheduler, workers), inputs.naming_files():
            _downscale_maps(inputs, chunks, output, plot, **options, random_state=seed, n_jobs=workers)
    note(f"Wrote {output}{f' and {plot}' if plot else ''}.")


def _downscale_maps(inputs: Inputs, chunks: int | None, output: Path, plot: Path | None, **options: Any) -> None:
    from meanprocess.io import map_output, read_map, write_map

    arguments = inputs.open_maps(chunks)
    like = arguments.get("onto", arguments["fine"])
    like = like[0] if isinstance(like, list) else like
    n_values = 2 + len(options["quantiles"]) + options["draws"]
    outputs = map_output(output, like, n_values), Output(plot, PICTURES)
    with staged(*outputs, inputs=inputs.paths) as (draft, sketch), progress_bar("Downscaling") as progress:
        assert draft
        result = meanprocess.downscale(**arguments, **options, progress=progress)
        write_map(result, draft)
        if sketch:
            from meanprocess.maps._picture import picture

            # A chunked result would be predicted all over again.
            shown = read_map(draft) if getattr(result, "chunks", None) else result
            picture(arguments["coarse"], shown, arguments["value"]).savefig(sketch, dpi=130, bbox_inches="tight")
