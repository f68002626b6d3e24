"""`meanprocess validate`."""

import typer

import meanprocess
from meanprocess.cli import _flags
from meanprocess.cli._console import progress_bar
from meanprocess.cli.maps import _options as shared
from meanprocess.cli.maps._inputs import Inputs
from meanprocess.io import TABLE_OUTPUTS, Output, staged


def validate(
    context: typer.Context,
    coarse: shared.Coarse,
    fine: shared.Fine = None,
    output: shared.Report = None,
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
    select: shared.Select = None,
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
    encoding: _flags.Encoding = "utf-8-sig",
) -> None:
    """Check the method without a fine truth: at hidden stations, or else by merging cells and recovering them."""
    from meanprocess.cli.maps._tables import open_tables
    from meanprocess.io import print_table, write_table

    inputs = Inputs.of(context.params)
    with (
        inputs.naming_files(),
        staged(Output(output, TABLE_OUTPUTS), inputs=inputs.paths) as (draft,),
        progress_bar("Validating"),
    ):
        given = open_tables(inputs).for_validation(inputs) if inputs.are_tables else inputs.open_maps() | inputs.options
        report = meanprocess.validate(**given, random_state=seed, n_jobs=workers)
        if draft:
            write_table(report.reset_index(), draft)
    print_table(report.reset_index())
    print(report.attrs["note"])
