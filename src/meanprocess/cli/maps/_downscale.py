"""`meanprocess downscale`."""

from math import prod
from pathlib import Path
from typing import Annotated, Any

import typer

from meanprocess.cli import _flags
from meanprocess.cli._console import progress_bar
from meanprocess.cli.maps import _options as shared
from meanprocess.cli.maps._cluster import dask_scheduler
from meanprocess.cli.maps._inputs import Inputs
from meanprocess.cli.maps._outputs import save_picture, say_written
from meanprocess.errors import InputError
from meanprocess.io import PICTURES, Output, staged


def downscale(
    context: typer.Context,
    coarse: shared.Coarse,
    output: Annotated[
        Path, typer.Option("--output", "-o", help=".nc, .tif or .zarr; .gpkg, .shp, .geojson, .parquet or .csv.")
    ],
    fine: shared.Fine = None,
    value: shared.Value = None,
    covariates: shared.Covariates = None,
    labels: shared.Labels = None,
    bag: shared.Bag = None,
    kind: shared.Kind = None,
    weights: shared.Weights = None,
    bounds: shared.Bounds = None,
    noise: shared.Noise = None,
    stations: shared.Stations = None,
    places: shared.Places = None,
    also: shared.Also = None,
    history: shared.History = None,
    paired: shared.Paired = None,
    bias: shared.Bias = None,
    footprint: shared.Footprint = None,
    mediator: shared.Mediator = None,
    onto: Annotated[
        list[str] | None, typer.Option(help="Covariates to predict on in place of FINE. May be repeated.")
    ] = None,
    quantiles: Annotated[list[str] | None, typer.Option(help="Such as 0.05,0.95.")] = None,
    draws: Annotated[int, typer.Option(min=0, help="How many whole fields to draw.")] = 0,
    extrapolate: shared.Extrapolate = False,
    method: shared.Method = None,
    model: shared.Model = None,
    save_model: shared.SaveModel = None,
    select: shared.Select = None,
    chunks: shared.Chunks = None,
    scheduler: shared.Scheduler = None,
    plot: _flags.Plot = None,
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
    encoding: _flags.Encoding = "utf-8-sig",
) -> None:
    """Estimate a fine map or table, with its standard deviation, from coarse values or stations, and covariates."""
    inputs = Inputs.of(context.params)
    levels = [_flags.number(level, "--quantiles") for level in _flags.listed(quantiles)]
    if not all(0 < level < 1 for level in levels):
        raise InputError(f"--quantiles takes shares between 0 and 1, such as 0.05,0.95, but was given {levels}.")
    if inputs.are_tables:
        from meanprocess.cli.maps._tables import downscale_tables

        with inputs.naming_files(), progress_bar("Downscaling"):
            downscale_tables(inputs, output, plot, levels, draws, random_state=seed, n_jobs=workers)
    else:
        from meanprocess.io import map_output, read_map, write_map
        from meanprocess.maps import grid_over, result_picture

        with dask_scheduler(chunks, scheduler, workers) as side, inputs.naming_files():
            data = inputs.open_maps(side)
            target = inputs.open_onto(side, data.get("stations"))
            like = data["fine"] if target is None else target
            like = grid_over(data["stations"]) if like is None else like
            n_values = (2 + len(levels) + draws) * (1 + (inputs.kind == "count")) * _slice_count(data, inputs.value)
            outputs = map_output(output, like[0] if isinstance(like, list) else like, n_values), Output(plot, PICTURES)
            with (
                staged(*outputs, inputs.model_output(save_model), inputs=inputs.paths) as (draft, sketch, model_draft),
                progress_bar("Downscaling") as progress,
            ):
                assert draft
                fitted = inputs.fitted(
                    data,
                    side,
                    lambda share: progress(share / 3),
                    extrapolate=extrapolate,
                    random_state=seed,
                    n_jobs=workers,
                )
                result = fitted.predict(
                    quantiles=levels, draws=draws, onto=target, progress=lambda share: progress((1 + 2 * share) / 3)
                )
                write_map(result, draft)
                if model_draft:
                    fitted.save(model_draft)
                if sketch:
                    # A chunked result would be predicted all over again.
                    shown = read_map(draft) if getattr(result, "chunks", None) else result
                    save_picture(result_picture(fitted, shown), sketch)
    say_written(output, plot, save_model)


def _slice_count(data: dict[str, Any], value: str | None) -> int:
    """How many the result has at least."""
    from meanprocess.geo import grid_variables, is_regions

    first = data["coarse"][0] if isinstance(data["coarse"], list) else data["coarse"]
    if first is None:
        return int(data["stations"]["time"].nunique()) if "time" in data["stations"] else 1
    if is_regions(first):
        return 1
    variables = grid_variables(first, "coarse")
    return min(
        prod(size for dim, size in each.data.sizes.items() if dim not in each.frame.dims)
        for each in ([variables[value]] if value in variables else variables.values())
    )
