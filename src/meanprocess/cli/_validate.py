"""`meanprocess validate`."""

from pathlib import Path
from typing import Annotated

import typer

import meanprocess
from meanprocess.cli import _downscale as shared
from meanprocess.cli import _flags
from meanprocess.cli._downscale_inputs import Inputs
from meanprocess.io import Output, staged


def validate(
    coarse: shared.Coarse,
    fine: shared.Fine,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Also write the table: .csv or .json.")] = None,
    value: shared.Value = None,
    covariates: shared.Covariates = None,
    labels: shared.Labels = None,
    bag: shared.Bag = None,
    kind: shared.Kind = "mean",
    weights: shared.Weights = None,
    bounds: shared.Bounds = None,
    noise: shared.Noise = "0",
    select: shared.Select = None,
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
    encoding: _flags.Encoding = "utf-8-sig",
) -> None:
    """Check the method without a fine truth: merge the cells, and downscale back to them."""
    from meanprocess.cli._downscale_tables import open_tables
    from meanprocess.io import TABLE_OUTPUTS, print_table, write_table

    inputs = Inputs.of(coarse, fine, value, covariates, labels, bag, kind, weights, bounds, noise, select, encoding)
    with inputs.naming_files(), staged(Output(output, TABLE_OUTPUTS), inputs=inputs.paths) as (draft,):
        arguments = open_tables(inputs).for_validation(inputs) if inputs.are_tables else inputs.open_maps()
        report = meanprocess.validate(**arguments, random_state=seed, n_jobs=workers)
        if draft:
            write_table(report.reset_index(), draft)
    print_table(report.reset_index())
    print(report.attrs["note"])
