"""A command for each test, and its report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import meanprocess
from meanprocess.cli import _flags
from meanprocess.cli._console import note
from meanprocess.cli.significance._reader import Missing, Reader
from meanprocess.errors import InputError
from meanprocess.io import PICTURES, Output, staged
from meanprocess.plots import with_fonts

if TYPE_CHECKING:
    from pandas import DataFrame

    from meanprocess.significance import Significance

app = typer.Typer(rich_markup_mode=None, help="Test whether samples differ, or depend on each other.")


Table = Annotated[str, typer.Argument(help="A CSV, Parquet or Excel file. FILE.xlsx:SHEET picks a sheet.")]
X = Annotated[list[str], typer.Option("--x", "-x", help="The first variable: a column, or several with commas.")]
Y = Annotated[list[str], typer.Option("--y", "-y", help="The second variable.")]
Z = Annotated[list[str], typer.Option("--z", "-z", help="The third variable.")]
Given = Annotated[list[str], typer.Option("--z", "-z", "--given", help="The columns to hold fixed.")]
Labels = Annotated[list[str] | None, typer.Option(help="Columns whose numbers name classes, such as a school's.")]
MissingRows = Annotated[Missing, typer.Option(help="What to do about rows with a blank cell.")]
Resamples = Annotated[int, typer.Option("--n-resamples", "--permutations", min=1, help="The number of permutations.")]
Second = Annotated[str | None, typer.Argument(help="The other sample. Leave it out with --by.")]
Columns = Annotated[
    list[str] | None, typer.Option("--columns", "--column", help="The columns to compare. Default: all.")
]
By = Annotated[str | None, typer.Option(help="With one file: the column that says which sample a row is in.")]
Between = Annotated[
    tuple[str, str] | None, typer.Option(metavar="A B", help="The two values of --by to compare, if it has more.")
]
Serial = Annotated[bool, typer.Option("--serial", help="The rows are a time series, in order.")]
Groups = Annotated[
    list[str] | None, typer.Option(help="The column that says which rows belong together: a person, a pair, a school.")
]
Places = Annotated[list[str] | None, typer.Option(help="The columns that place each row on a map: x,y or lon,lat.")]
Destination = Annotated[
    Path | None, typer.Option("--output", "-o", help="Also write the result: .csv, .tsv, .json, .parquet or .xlsx.")
]

_MOST_PANELS = 12


@app.command("two-sample")
def two_sample(
    first: Table,
    second: Second = None,
    columns: Columns = None,
    by: By = None,
    between: Between = None,
    labels: Labels = None,
    missing: MissingRows = Missing.RAISE,
    serial: Serial = False,
    groups: Groups = None,
    places: Places = None,
    n_resamples: Resamples = 999,
    output: Destination = None,
    plot: _flags.Plot = None,
    encoding: _flags.Encoding = "utf-8-sig",
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
) -> None:
    """Do two samples come from one distribution?"""
    with _drafts(output, plot, [first, second]) as (table_draft, plot_draft):
        reader = Reader(_flags.listed(labels), missing, encoding, _flags.listed(groups), _flags.listed(places))
        samples, design = reader.samples(
            [first, second] if second else [first], _flags.listed(columns), by, between, pair=True
        )
        names, (x, y) = _two_names(samples), samples.values()
        result = meanprocess.two_sample_test(
            x, y, serial=serial, **design, n_resamples=n_resamples, random_state=seed, n_jobs=workers
        )
        if plot_draft:
            _draw_witnesses(x, y, names, plot_draft, workers)
        null = f"{names[0]} and {names[1]} have the same distribution of {_joined(x)}"
        _report(result, null, len(x) + len(y), table_draft)


@app.command("k-sample")
def k_sample(
    tables: Annotated[list[str], typer.Argument(help="A file for each sample, or one file with --by.")],
    columns: Columns = None,
    by: By = None,
    between: Annotated[list[str] | None, typer.Option(help="The values of --by to compare. Default: all.")] = None,
    labels: Labels = None,
    missing: MissingRows = Missing.RAISE,
    serial: Serial = False,
    groups: Groups = None,
    places: Places = None,
    n_resamples: Resamples = 999,
    output: Destination = None,
    encoding: _flags.Encoding = "utf-8-sig",
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
) -> None:
    """Do several samples come from one distribution, and which differ?"""
    with _drafts(output, None, [*tables]) as (draft, _):
        reader = Reader(_flags.listed(labels), missing, encoding, _flags.listed(groups), _flags.listed(places))
        samples, design = reader.samples(tables, _flags.listed(columns), by, _flags.listed(between), pair=False)
        result = meanprocess.k_sample_test(
            samples, serial=serial, **design, n_resamples=n_resamples, random_state=seed, n_jobs=workers
        )
        null = f"all {len(samples)} samples have the same distribution of {_joined(next(iter(samples.values())))}"
        _report(result, null, sum(map(len, samples.values())), draft, result.pairs)


@app.command("columns")
def compare_columns(
    old: Table,
    new: Second = None,
    columns: Columns = None,
    by: By = None,
    between: Between = None,
    labels: Labels = None,
    serial: Serial = False,
    groups: Groups = None,
    places: Places = None,
    n_resamples: Resamples = 999,
    output: Destination = None,
    plot: _flags.Plot = None,
    encoding: _flags.Encoding = "utf-8-sig",
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
) -> None:
    """Which columns have drifted between two tables, and how?"""
    with _drafts(output, plot, [old, new]) as (table_draft, plot_draft):
        reader = Reader(_flags.listed(labels), None, encoding, _flags.listed(groups), _flags.listed(places))
        samples, design = reader.samples([old, new] if new else [old], _flags.listed(columns), by, between, pair=True)
        x, y = samples.values()
        result = meanprocess.compare_columns(
            x, y, serial=serial, **design, n_resamples=n_resamples, random_state=seed, n_jobs=workers
        )
        names = _two_names(samples)
        if plot_draft:
            from matplotlib.figure import Figure

            with_fonts(result.plot(names=names, figure=Figure(layout="constrained"))).savefig(plot_draft, dpi=130)
        null = f"{names[0]} and {names[1]} have the same distribution"
        _report(result.overall, null, len(x) + len(y), table_draft, result)
        if result.overall_change:
            print(f"\nAlso: {result.overall_change}")


@app.command()
def independence(
    table: Table,
    x: X,
    y: Y,
    labels: Labels = None,
    missing: MissingRows = Missing.RAISE,
    serial: Serial = False,
    groups: Groups = None,
    places: Places = None,
    lags: Annotated[
        str | None, typer.Option(help="Search lags, in rows by which x leads y: 12 for −12 to 12, 0:12, or 1,7,14.")
    ] = None,
    n_resamples: Resamples = 999,
    output: Destination = None,
    encoding: _flags.Encoding = "utf-8-sig",
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
) -> None:
    """Are two variables independent?"""
    if lags is not None and missing is Missing.DROP:
        raise InputError("--missing drop would close the gaps that --lags counts across. Fill the blanks in.")
    with _drafts(output, None, [table]) as (draft, _):
        reader = Reader(_flags.listed(labels), missing, encoding, _flags.listed(groups), _flags.listed(places))
        (a, b), design = reader.variables(table, x=x, y=y)
        result = meanprocess.independence_test(
            a, b, serial=serial, **design, lags=_lags(lags), n_resamples=n_resamples, random_state=seed, n_jobs=workers
        )
        _report(result, f"{_joined(a)} and {_joined(b)} are independent", len(a), draft)


@app.command()
def conditional(
    table: Table,
    x: X,
    y: Y,
    z: Given,
    labels: Labels = None,
    missing: MissingRows = Missing.RAISE,
    serial: Serial = False,
    groups: Groups = None,
    places: Places = None,
    output: Destination = None,
    encoding: _flags.Encoding = "utf-8-sig",
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
) -> None:
    """Are two variables independent, once others are known?"""
    with _drafts(output, None, [table]) as (draft, _):
        reader = Reader(_flags.listed(labels), missing, encoding, _flags.listed(groups), _flags.listed(places))
        (a, b, c), design = reader.variables(table, x=x, y=y, z=z)
        result = meanprocess.conditional_independence_test(
            a, b, c, serial=serial, **design, random_state=seed, n_jobs=workers
        )
        _report(result, f"{_joined(a)} and {_joined(b)} are independent given {_joined(c)}", len(a), draft)


@app.command()
def interaction(
    table: Table,
    x: X,
    y: Y,
    z: Z,
    labels: Labels = None,
    missing: MissingRows = Missing.RAISE,
    serial: Serial = False,
    groups: Groups = None,
    places: Places = None,
    n_resamples: Resamples = 999,
    output: Destination = None,
    encoding: _flags.Encoding = "utf-8-sig",
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
) -> None:
    """Do three variables interact?"""
    with _drafts(output, None, [table]) as (draft, _):
        reader = Reader(_flags.listed(labels), missing, encoding, _flags.listed(groups), _flags.listed(places))
        (a, b, c), design = reader.variables(table, x=x, y=y, z=z)
        result = meanprocess.interaction_test(
            a, b, c, serial=serial, **design, n_resamples=n_resamples, random_state=seed, n_jobs=workers
        )
        null = f"one of {_joined(a)}, {_joined(b)} and {_joined(c)} is independent of the other two"
        _report(result, null, len(a), draft)


@contextmanager
def _drafts(output: Path | None, plot: Path | None, tables: list[str | None]) -> Iterator[list[Path | None]]:
    from meanprocess.io import TABLE_OUTPUTS, split_sheet

    files = [split_sheet(table)[0] for table in tables if table]
    # The report waits until the files are in place, so that a reader who stops early, as `head` does, loses neither.
    with (
        redirect_stdout(StringIO()) as report,
        staged(Output(output, TABLE_OUTPUTS), Output(plot, PICTURES), inputs=files) as drafts,
    ):
        yield drafts
    print(report.getvalue(), end="")


def _joined(frame: DataFrame) -> str:
    return str(frame.columns[0]) if frame.shape[1] == 1 else f"({', '.join(frame.columns)})"


def _two_names(samples: dict[str, DataFrame]) -> tuple[str, str]:
    first, second = samples
    return first, second


def _lags(text: str | None) -> int | Sequence[int] | None:
    try:
        if text is not None and ":" in text:
            first, last = map(int, text.split(":"))
            return range(first, last + 1)
        return None if text is None else [*map(int, _flags.listed([text]))] if "," in text else int(text)
    except ValueError:
        raise InputError(f"--lags is {text!r}. Give whole numbers of rows, as in 12, 0:12 or 1,7,14.") from None


def _report(result: Significance, null: str, n_rows: int, draft: Path | None, parts: DataFrame | None = None) -> None:
    """Print the result and write it, with a row for each of its `parts`, if it has any."""
    from pandas import DataFrame

    from meanprocess.io import print_table, write_table

    if draft and parts is not None:
        write_table(parts.assign(pvalue_overall=result.pvalue), draft)
    elif draft:
        found = {name: value for name, value in vars(result).items() if value is not None}
        write_table(DataFrame([{"null": null, "rows": n_rows, **found}]), draft)
    tail = f" (about {result.pvalue_tail:.1g} by the fitted tail)" if result.pvalue_tail < result.pvalue / 3 else ""
    print(f"Null hypothesis: {' '.join(null.split())}")
    print(f"Rows:            {n_rows:,}")
    print(f"Statistic:       {result.statistic:.4g}")
    print(f"p-value:         {result.pvalue:.3g}{tail}")
    if result.lag is not None:
        print(f"Strongest lag:   {result.lag}")
    print(f"Method:          {result.method}")
    if parts is not None:
        print()
        numbers = parts.select_dtypes("number").map(lambda value: float(f"{value:.3g}"))
        print_table(parts.assign(**numbers).reset_index())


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
    with_fonts(figure).savefig(path, dpi=130)
