"""`meanprocess explain`."""

import typer

from meanprocess.cli import _flags
from meanprocess.cli._console import progress_bar
from meanprocess.cli.maps import _options as shared
from meanprocess.cli.maps._cluster import dask_scheduler
from meanprocess.cli.maps._inputs import Inputs
from meanprocess.cli.maps._outputs import save_picture, say_written
from meanprocess.errors import InputError
from meanprocess.io import PICTURES, TABLE_OUTPUTS, Output, staged

_DETAIL = (
    "share: of the detail inside cells. slope: the change in the value for one unit of the covariate.\n"
    "length_scale: over which the effect bends; for position, in km if the map has a CRS.\n"
    "acts: whether a pixel's own value counts, its blur by a sensor, or its surroundings.\n"
    "A memory's share is of the field that carries over from step to step that way, over its time_scale in days."
)
_SOURCES = (
    "bias: a source's mean error. gain: how far it moves for one unit of the truth.\n"
    "noise: the standard deviation of its own error. worth: the share of the error variance that it removes.\n"
    "footprint: the width, in its own cells, of the blur through which it is reproduced."
)


def explain(
    context: typer.Context,
    coarse: shared.Coarse,
    fine: shared.Fine = None,
    output: shared.Report = None,
    value: shared.Value = None,
    covariates: shared.Covariates = None,
    labels: shared.Labels = None,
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
    extrapolate: shared.Extrapolate = False,
    method: shared.Method = None,
    model: shared.Model = None,
    save_model: shared.SaveModel = None,
    select: shared.Select = None,
    chunks: shared.Chunks = None,
    scheduler: shared.Scheduler = None,
    plot: _flags.Plot = None,
    workers: _flags.Workers = None,
    encoding: _flags.Encoding = "utf-8-sig",
) -> None:
    """Say what each covariate and each source adds to a map, and draw the response curves."""
    from meanprocess.io import print_table, write_table

    inputs = Inputs.of(context.params)
    if inputs.are_tables:
        raise InputError(f"explain takes maps, but {inputs.coarse[0].path} is a plain table. Give a grid or polygons.")
    outputs = Output(output, TABLE_OUTPUTS), Output(plot, PICTURES), inputs.model_output(save_model)
    with (
        dask_scheduler(chunks, scheduler, workers) as side,
        inputs.naming_files(),
        staged(*outputs, inputs=inputs.paths) as (draft, sketch, model_draft),
        progress_bar("Fitting") as progress,
    ):
        fitted = inputs.fitted(inputs.open_maps(side), side, progress, extrapolate=extrapolate, n_jobs=workers)
        table = fitted.explain().reset_index()
        if draft:
            write_table(table, draft)
        if model_draft:
            fitted.save(model_draft)
        if sketch:
            save_picture(fitted.plot(), sketch)
    sources = table["role"].isin(["source", "stations"])
    for rows, legend in ((table[~sources], _DETAIL), (table[sources], _SOURCES)):
        print_table(rows.drop(columns="role").dropna(axis=1, how="all").round({"share": 3, "worth": 3}))
        print(legend + "\n" * (legend is _DETAIL))
    say_written(output, plot, save_model)
