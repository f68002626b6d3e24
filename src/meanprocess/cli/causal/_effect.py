"""`meanprocess effect`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meanprocess.cli import _flags
from meanprocess.cli.causal import _studies as shared
from meanprocess.errors import InputError, MeanprocessWarning, warn
from meanprocess.io import PICTURES, Output, split_sheet, staged

if TYPE_CHECKING:
    import pandas as pd


Contrast = Annotated[
    tuple[str, str] | None,
    typer.Option(metavar="A B", help="Compare dose or label A with B. Of several treatments: drug=a,dose=9."),
]
Doses = Annotated[list[str] | None, typer.Option(help="Where to give the curve. Default: across the study's doses.")]
By = Annotated[list[str] | None, typer.Option(help="Give the contrast within each subgroup of these columns.")]
Among = Annotated[str | None, typer.Option(help="Whose effect: treated (ATT), controls, overlap, or a table.")]
Scale = Annotated[str, typer.Option(help="Compare by difference, or by ratio.")]
Effects = Annotated[
    str | None, typer.Option(metavar="TABLE", help="Give the effect for each row of this table (CATE).")
]
Along = Annotated[str | None, typer.Option(help="Draw the effect along this covariate, in --plot.")]
Overlap = Annotated[bool, typer.Option("--overlap", help="Show the propensities and balance of each arm.")]
Sensitivity = Annotated[bool, typer.Option("--sensitivity", help="Say what would overturn the contrast.")]

_POPULATIONS = (None, "everyone", "treated", "controls", "overlap")
_MOST_PRINTED = 20


def effect(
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
    doses: Doses = None,
    contrast: Contrast = None,
    among: Among = None,
    scale: Scale = "difference",
    by: By = None,
    effects: Effects = None,
    along: Along = None,
    overlap: Overlap = False,
    sensitivity: Sensitivity = False,
    level: Annotated[float, typer.Option(help="The share of belief inside each interval.")] = 0.9,
    output: shared.TableOutput = None,
    plot: _flags.Plot = None,
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
    encoding: _flags.Encoding = "utf-8-sig",
) -> None:
    """Estimate a dose-response curve or a contrast, from one study or from two."""
    from meanprocess.io import TABLE_OUTPUTS, print_table, write_table

    of_contrast = {"by": by, "among": among, "scale": scale != "difference", "effects": effects, "along": along}
    if not contrast and (given := [flag for flag, value in of_contrast.items() if value]):
        raise InputError(f"--{given[0]} needs a contrast. Name it with --contrast A B.")
    if by and effects:
        raise InputError("--by and --effects each make the table. Give one of them.")
    if along and not plot:
        raise InputError("--along is drawn. Name the picture with --plot.")
    if not 0 < level < 1:
        raise InputError(f"--level is {level:g}. Give a share between 0 and 1, such as 0.9.")
    flags = shared.ModelFlags(
        *(first, second, treatment, outcome, mediator, adjust, frontdoor, instrument, graph, graph_weights, groups),
        *(labels, weights, likelihood, method, missing, seed, workers, encoding),
    )
    outputs = Output(output, TABLE_OUTPUTS), Output(plot, PICTURES)
    people = None if among in _POPULATIONS else among
    if people and not Path(split_sheet(people)[0]).exists():
        raise InputError(f"--among is {among!r}. Give treated, controls, overlap, or the name of a table.")
    inputs = [*flags.paths, *(split_sheet(name)[0] for name in (people, effects) if name)]
    with staged(*outputs, inputs=inputs) as (draft, sketch), _each_warning_once():
        pair, alongside = [flags.dose(each) for each in contrast or ()], [along] if along else []
        asked = [
            flags.dose(each) for each in (doses or [] if len(flags.treatments) > 1 else _flags.listed(doses))
        ] or None
        model = flags.fit([*_flags.listed(by), *([] if effects else alongside)])
        whom = flags.read_rows(people, model) if people else among
        rows = flags.read_rows(effects, model, alongside) if effects else None
        with shared.naming_files({"the table to average over": people, "the rows": effects}):
            if not contrast:
                table = _beside(model.curve(asked, level=level))
            elif rows is not None:
                table = _beside(model.effects(pair[0], pair[1], rows, scale=scale, level=level), rows)
            elif by:
                found = model.contrast(*pair, among=whom, scale=scale, by=_flags.listed(by), level=level)
                table = _beside(found)
            else:
                table = model._contrast(pair[0], pair[1], whom, scale).table(level)
                table.insert(0, "contrast", f"{contrast[0]} against {contrast[1]}")
        table = table if (mediator or adjust or graph) and not instrument else table.drop(columns="unsupported")
        summary = model.summary(*pair, among=whom, scale=scale, level=level)
        limits = [model.sensitivity(*pair or model._comparisons()[0], among=whom, level=level)] if sensitivity else []
        arms = _beside(model.overlap()) if overlap else None
        if draft:
            write_table(table, draft)
        if sketch:
            main = (
                partial(model.plot_effects, pair[0], pair[1], rows, along=along, scale=scale)
                if along
                else partial(model.plot, asked)
            )
            panels: list[Callable[..., object]] = [partial(main, level=level), *[model.plot_overlap] * overlap]
            _draw(sketch, [*panels, *(each.plot for each in limits)])
    print(summary, *limits, "", sep="\n\n", end="")
    if arms is not None:
        print_table(arms)
        print()
    if rows is not None and draft and len(table) > _MOST_PRINTED:
        print(f"The effects for {len(table):,} rows are in {output}.")
    else:
        print_table(table)


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """The table, the summary and the sensitivity all ask about one contrast."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for message in dict.fromkeys(str(each.message) for each in caught if each.category is MeanprocessWarning):
        warn(message)


def _beside(answers: pd.DataFrame, given: pd.DataFrame | None = None) -> pd.DataFrame:
    """What was asked, by default the index, beside the answers. A user's `mean` or the like is renamed."""
    import pandas as pd

    if given is None:
        # Bands of an amount are intervals, which only some formats can store.
        given = answers.rename(index=lambda key: str(key) if isinstance(key, pd.Interval) else key).index.to_frame()
    given = given.rename(columns=lambda name: f"{name} (given)" if name in answers else name)
    return pd.concat([given.reset_index(drop=True), answers.reset_index(drop=True)], axis=1)


def _draw(path: Path, panels: list[Callable[..., object]]) -> None:
    from matplotlib.figure import Figure

    from meanprocess.plots import with_fonts
    from meanprocess.plots._effect import SIZE

    figure = Figure(figsize=(SIZE[0] * len(panels), SIZE[1]), layout="constrained")
    # The picture marks where the studies run out.
    with warnings.catch_warnings(action="ignore", category=MeanprocessWarning):
        for part, panel in zip(figure.subfigures(1, len(panels), squeeze=False)[0], panels, strict=True):
            panel(ax=part.add_subplot())
    with_fonts(figure).savefig(path, dpi=130)
