"""`meanprocess check-graph`."""

from typing import Annotated

import typer

from meanprocess.cli import _flags
from meanprocess.cli._console import note
from meanprocess.cli.causal import _studies as shared
from meanprocess.cli.significance import Groups, Places
from meanprocess.errors import listing
from meanprocess.io import Output, staged


def check_graph(
    graph: Annotated[str, typer.Argument(help="A DOT or dagitty file, or such text.")],
    data: Annotated[str, typer.Argument(help="A table with a column for each recorded node.")],
    alpha: Annotated[float, typer.Option(help="The chance of rejecting anything in a true graph.")] = 0.05,
    labels: shared.Labels = None,
    groups: Groups = None,
    places: Places = None,
    missing: Annotated[str, typer.Option(help="For rows with missing values: raise, or drop.")] = "raise",
    output: shared.TableOutput = None,
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
    encoding: _flags.Encoding = "utf-8-sig",
) -> None:
    """Test each independence that a causal graph implies among the columns of a table."""
    from meanprocess import causal
    from meanprocess.io import TABLE_OUTPUTS, print_table, read_table, split_sheet, write_table

    inputs = [None if shared.is_graph_text(graph) else graph, split_sheet(data)[0]]
    with staged(Output(output, TABLE_OUTPUTS), inputs=inputs) as (draft,):
        text, nodes = shared.read_graph(graph, encoding)
        of_groups, of_places = _flags.listed(groups), _flags.listed(places)
        codes = [*_flags.listed(labels), *of_groups]
        study = read_table(data, [*codes, *of_places], optional=nodes, labels=codes, encoding=encoding)
        with shared.naming_files({"the data": data}):
            table = causal.check_graph(
                text,
                study,
                alpha=alpha,
                groups=of_groups or None,
                places=of_places or None,
                missing=missing,
                random_state=seed,
                n_jobs=workers,
            )
        if draft:
            write_table(table, draft)
    if absent := [node for node in nodes if node not in study]:
        note(f"note: {data} has no column for {listing(absent)}, so nothing about that is tested.")
    if table.empty:
        print("The graph implies no independence among these columns, so the data cannot refute it.")
        return
    print_table(table)
    rejected = int(table["rejected"].sum())
    verdict = "The graph lacks an edge or a common cause there." if rejected else "That does not prove the graph."
    print(f"\nThe data refute {rejected} of {len(table)} independences, at the level {alpha:g}. {verdict}")
