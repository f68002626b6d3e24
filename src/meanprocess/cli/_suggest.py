"""`meanprocess suggest`."""

from typing import Annotated

import typer

from meanprocess.cli import _causal_model as shared
from meanprocess.cli import _flags
from meanprocess.errors import InputError
from meanprocess.io import Output, staged

_ERROR_NAMES = ("std", "sd", "se", "sem", "stderr")

Bounds = Annotated[tuple[str, str] | None, typer.Option(metavar="LOW HIGH", help="Default: the study's doses.")]
Tried = Annotated[
    str | None,
    typer.Option(help="Results so far: the treatment, the outcome and optionally std. A blank outcome is pending."),
]


def suggest(
    first: shared.First,
    treatment: shared.Treatment,
    outcome: shared.Outcome,
    second: shared.Second = None,
    mediator: shared.Mediator = None,
    adjust: shared.Adjust = None,
    frontdoor: shared.Frontdoor = None,
    graph: shared.Graph = None,
    graph_weights: shared.GraphWeights = None,
    groups: shared.Groups = None,
    labels: shared.Labels = None,
    method: shared.Method = "auto",
    missing: shared.Missing = "raise",
    goal: Annotated[str, typer.Option(help="minimize or maximize the outcome.")] = "minimize",
    bounds: Bounds = None,
    tried: Tried = None,
    count: Annotated[int, typer.Option("--count", "--batch", "-n", min=1, help="How many doses to suggest.")] = 1,
    output: shared.TableOutput = None,
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
    encoding: _flags.Encoding = "utf-8-sig",
) -> None:
    """Suggest the next doses to try, from the studies and the experiments so far."""
    import pandas as pd

    from meanprocess.causal._search import InterventionSearch
    from meanprocess.causal._treatment import shown
    from meanprocess.io import TABLE_OUTPUTS, print_table, read_table, split_sheet, write_table

    flags = shared.ModelFlags(
        *(first, second, treatment, outcome, mediator, adjust, frontdoor, graph, graph_weights, groups, labels),
        *(method, missing, seed, workers, encoding),
    )
    limits = bounds and (_flags.number(bounds[0], "--bounds"), _flags.number(bounds[1], "--bounds"))
    with staged(Output(output, TABLE_OUTPUTS), inputs=[*flags.paths, tried and split_sheet(tried)[0]]) as (draft,):
        results = pd.DataFrame(columns=[treatment, outcome, "std"])
        if tried:
            codes = [treatment] if treatment in _flags.listed(labels) else []
            optional = [name for name in _ERROR_NAMES if name not in (treatment.lower(), outcome.lower())]
            found = read_table(
                tried, [treatment, outcome], optional=optional, labels=codes, encoding=encoding, allow_empty=True
            )
            errors = [name for name in optional if name in found]
            if errors and errors[0] != "std":
                raise InputError(
                    f"{tried} has a column {errors[0]!r}. Name it 'std' if it is each result's standard error, "
                    "or else remove it."
                )
            results = found[[treatment, outcome, *errors[:1]]]
        search = InterventionSearch(flags.fit(), bounds=limits, goal=goal, random_state=seed)
        for number, (dose, result, *error) in enumerate(results.itertuples(index=False), start=1):
            try:
                search.tell(dose, result, std=error[0] if error else None)
            except InputError as fault:
                raise InputError(f"Result {number} of {tried}: {fault}") from fault
        table, best = pd.DataFrame({treatment: search.ask(count)}), search.best
        if draft:
            # With a blank outcome, these rows mark the experiments as pending once they join the results.
            write_table(table.assign(**{outcome: float("nan")}), draft)
    pending = int(results[outcome].isna().sum())
    print(f"Results so far: {len(results) - pending} finished, {pending} pending.")
    print(f"Best guess: {treatment} = {shown(best.dose)}, where {outcome} is {best.mean:.4g} (sd {best.std:.3g}).")
    print(f"\nTo {goal} {outcome}, try next:")
    print_table(table)
