"""`meanprocess suggest`."""

from typing import Annotated

import typer

from meanprocess.cli import _flags
from meanprocess.cli.causal import _studies as shared
from meanprocess.errors import InputError
from meanprocess.io import Output, staged

_ERROR_NAMES = ("std", "sd", "se", "sem", "stderr")

Bounds = Annotated[
    tuple[str, str] | None,
    typer.Option(metavar="LOW HIGH", help="Default: the study's doses. For several treatments: a=0,b=0 a=9,b=1."),
]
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
    instrument: shared.Instrument = None,
    graph: shared.Graph = None,
    graph_weights: shared.GraphWeights = None,
    groups: shared.Groups = None,
    labels: shared.Labels = None,
    weights: shared.Weights = None,
    likelihood: shared.Likelihood = "auto",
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

    from meanprocess.causal import InterventionSearch
    from meanprocess.io import TABLE_OUTPUTS, print_table, read_table, split_sheet, write_table

    flags = shared.ModelFlags(
        *(first, second, treatment, outcome, mediator, adjust, frontdoor, instrument, graph, graph_weights, groups),
        *(labels, weights, likelihood, method, missing, seed, workers, encoding),
    )
    names, limits = flags.treatments, bounds and _limits(bounds, several=len(flags.treatments) > 1)
    with staged(Output(output, TABLE_OUTPUTS), inputs=[*flags.paths, tried and split_sheet(tried)[0]]) as (draft,):
        results = pd.DataFrame(columns=[*names, outcome, "std"])
        if tried:
            codes = [name for name in names if name in _flags.listed(labels)]
            optional = [name for name in _ERROR_NAMES if name not in map(str.lower, [*names, outcome])]
            found = read_table(
                tried, [*names, outcome], optional=optional, labels=codes, encoding=encoding, allow_empty=True
            )
            errors = [name for name in optional if name in found]
            if errors and errors[0] != "std":
                raise InputError(
                    f"{tried} has a column {errors[0]!r}. Name it 'std' if it is each result's standard error, "
                    "or else remove it."
                )
            results = found[[*names, outcome, *errors[:1]]]
        search = InterventionSearch(flags.fit(), bounds=limits, goal=goal, random_state=seed)
        for number, row in enumerate(results.itertuples(index=False), start=1):
            result, *error = row[len(names) :]
            try:
                search.tell(dict(zip(names, row, strict=False)), result, std=error[0] if error else None)
            except InputError as fault:
                raise InputError(f"Result {number} of {tried}: {fault}") from fault
        table, best = pd.DataFrame(search.ask(count), columns=names), search.best
        if draft:
            # With a blank outcome, these rows mark the experiments as pending once they join the results.
            write_table(table.assign(**{outcome: float("nan")}), draft)
    pending = int(results[outcome].isna().sum())
    print(f"Results so far: {len(results) - pending} finished, {pending} pending.")
    values = best.dose.values() if len(names) > 1 else [best.dose]
    guess = ", ".join(
        f"{name} = {value:{'.5g' * isinstance(value, float)}}" for name, value in zip(names, values, strict=True)
    )
    print(f"Best guess: {guess}, where {outcome} is {best.mean:.4g} (sd {best.std:.3g}).")
    print(f"\nTo {goal} {outcome}, try next:")
    print_table(table)


def _limits(bounds: tuple[str, str], *, several: bool) -> tuple[float, float] | dict[str, tuple[float, float]]:
    if not several:
        return _flags.number(bounds[0], "--bounds"), _flags.number(bounds[1], "--bounds")
    low, high = (dict(part.partition("=")[::2] for part in _flags.listed([end])) for end in bounds)
    if low.keys() != high.keys() or not all([*low.values(), *high.values()]):
        raise InputError("--bounds needs the same treatments at both ends, as in --bounds a=0,b=0 a=9,b=1.")
    return {name: (_flags.number(low[name], "--bounds"), _flags.number(high[name], "--bounds")) for name in low}
