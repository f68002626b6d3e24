"""`meanprocess test`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import meanprocess
from meanprocess.cli import _flags
from meanprocess.cli._console import note
from meanprocess.cli._test_inputs import Missing, Reader
from meanprocess.io import PICTURES, Output, staged

if TYPE_CHECKING:
    from pandas import DataFrame

    from meanprocess.significance._result import Significance

app = typer.Typer(rich_markup_mode=None, help="Test whether samples differ, or depend on each other.")

Table = Annotated[str, typer.Argument(help="A CSV, Parquet or Excel file. FILE.xlsx:SHEET picks a sheet.")]
X = Annotated[list[str], typer.Option("--x", "-x", help="The first variable: a column, or several with commas.")]
Y = Annotated[list[str], typer.Option("--y", "-y", help="The second variable.")]
Z = Annotated[list[str], typer.Option("--z", "-z", help="The third variable.")]
Given = Annotated[list[str], typer.Option("--z", "-z", "--given", help="The columns to hold fixed.")]
Labels = Annotated[list[str] | None, typer.Option(help="Columns whose numbers name classes, such as a school's.")]
MissingRows = Annotated[Missing, typer.Option(help="What to do about rows with a blank cell.")]
Resamples = Annotated[int, typer.Option("--n-resamples", "--permutations", min=1, help="The number of permutations.")]
Destination = Annotated[
    Path | None, typer.Option("--output", "-o", help="Also write the result: .csv, .tsv, .json, .parquet or .xlsx.")
]

_MOST_PANELS = 12


@app.command("two-sample")
def two_sample(
    first: Table,
    second: Annotated[str | None, typer.Argument(help="The other sample. Leave it out with --by.")] = None,
    columns: Annotated[
        list[str] | None, typer.Option("--columns", "--column", help="The columns to compare. Default: all.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(help="With one file: the column that says which sample a row is in.")
    ] = None,
    between: Annotated[
        tuple[str, str] | None, typer.Option(metavar="A B", help="The two values of --by to compare, if it has more.")
    ] = None,
    labels: Labels = None,
    missing: MissingRows = Missing.RAISE,
    n_resamples: Resamples = 999,
    output: Destination = None,
    plot: _flags.Plot = None,
    encoding: _flags.Encoding = "utf-8-sig",
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
) -> None:
    """Do two samples come from one distribution?"""
    with _drafts(output, plot, [first, second]) as (table_draft, plot_draft):
        reader = Reader(_flags.listed(labels), missing, encoding)
        names, (x, y) = reader.two_samples(first, second, _flags.listed(columns), by, between)
        result = meanprocess.two_sample_test(x, y, n_resamples=n_resamples, random_state=seed, n_jobs=workers)
        if plot_draft:
            _draw_witnesses(x, y, names, plot_draft, workers)
        null = f"{names[0]} and {names[1]} have the same distribution of {_joined(x)}"
        _report(result, null, len(x) + len(y), table_draft)


@app.command()
def independence(
    table: Table,
    x: X,
    y: Y,
    labels: Labels = None,
    missing: MissingRows = Missing.RAISE,
    n_resamples: Resamples = 999,
    output: Destination = None,
    encoding: _flags.Encoding = "utf-8-sig",
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
) -> None:
    """Are two variables independent?"""
    with _drafts(output, None, [table]) as (draft, _):
        a, b = Reader(_flags.listed(labels), missing, encoding).variables(table, x=x, y=y)
        result = meanprocess.independence_test(a, b, n_resamples=n_resamples, random_state=seed, n_jobs=workers)
        _report(result, f"{_joined(a)} and {_joined(b)} are independent", len(a), draft)


@app.command()
def conditional(
    table: Table,
    x: X,
    y: Y,
    z: Given,
    labels: Labels = None,
    missing: MissingRows = Missing.RAISE,
    output: Destination = None,
    encoding: _flags.Encoding = "utf-8-sig",
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
) -> None:
    """Are two variables independent, once others are known?"""
    with _drafts(output, None, [table]) as (draft, _):
        a, b, c = Reader(_flags.listed(labels), missing, encoding).variables(table, x=x, y=y, z=z)
        result = meanprocess.conditional_independence_test(a, b, c, random_state=seed, n_jobs=workers)
        _report(result, f"{_joined(a)} and {_joined(b)} are independent given {_joined(c)}", len(a), draft)


@app.command()
def interaction(
    table: Table,
    x: X,
    y: Y,
    z: Z,
    labels: Labels = None,
    missing: MissingRows = Missing.RAISE,
    n_resamples: Resamples = 999,
    output: Destination = None,
    encoding: _flags.Encoding = "utf-8-sig",
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
) -> None:
    """Do three variables interact?"""
    with _drafts(output, None, [table]) as (draft, _):
        a, b, c = Reader(_flags.listed(labels), missing, encoding).variables(table, x=x, y=y, z=z)
        result = meanprocess.interaction_test(a, b, c, n_resamples=n_resamples, random_state=seed, n_jobs=workers)
        null = f"one of {_joined(a)}, {_joined(b)} and {_joined(c)} is independent of the other two"
        _report(result, null, len(a), draft)


@contextmanager
def _drafts(output: Path | None, plot: Path | None, tables: list[str | None]) -> Iterator[list[Path | None]]:
    from meanprocess.io import TABLE_OUTPUTS, split_sheet

    files = [split_sheet(table)[0] for table in tables if table]
    with staged(Output(output, TABLE_OUTPUTS), Output(plot, PICTURES), inputs=files) as drafts:
        yield drafts


def _joined(frame: DataFrame) -> str:
    return str(frame.columns[0]) if frame.shape[1] == 1 else f"({', '.join(frame.columns)})"


def _report(result: Significance, null: str, n_rows: int, draft: Path | None) -> None:
    from pandas import DataFrame

    from meanprocess.io import write_table

    if draft:
        write_table(DataFrame([{"null": null, "rows": n_rows, **vars(result)}]), draft)
    print(f"Null hypothesis: {' '.join(null.split())}")
    print(f"Rows:            {n_rows:,}")
    print(f"Statistic:       {result.statistic:.4g}")
    print(f"p-value:         {result.pvalue:.3g}")
    print(f"Method:          {result.method}")


def _draw_witnesses(x: DataFrame, y: DataFrame, names: tuple[str, str], path: Path, workers: int | None) -> None:
    from matplotlib.figure import Figure

    shown = x.columns[:_MOST_PANELS]
    if len(shown) < x.shape[1]:
        note(f"note: The picture shows the first {_MOST_PANELS} columns. Pick others with --columns.")
    across = min(3, len(shown))
    down = -(-len(shown) // across)
    figure = Figure(figsize=(1 + 4.2 * across, 0.5 + 3.2 * down), layout="constrained")
    for position, column in enumerate(shown, start=1):
        witness = meanprocess.MeanEmbedding(x[column], n_jobs=workers).witness(y[column])
        witness.plot(names=names, ax=figure.add_subplot(down, across, position))
    figure.savefig(path, dpi=130)
