"""`meanprocess effect`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from meanprocess.cli import _causal_model as shared
from meanprocess.cli import _flags
from meanprocess.errors import InputError, MeanprocessWarning, warn
from meanprocess.io import PICTURES, Output, staged

if TYPE_CHECKING:
    import pandas as pd

    from meanprocess.causal._fusion import CausalFusion

Contrast = Annotated[tuple[str, str] | None, typer.Option(metavar="A B", help="Compare dose or label A with B.")]
Doses = Annotated[list[str] | None, typer.Option(help="Where to give the curve. Default: across the study's doses.")]
By = Annotated[list[str] | None, typer.Option(help="Give the contrast within each subgroup of these columns.")]
Sensitivity = Annotated[bool, typer.Option("--sensitivity", help="Say what would overturn the contrast.")]


def effect(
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
    doses: Doses = None,
    contrast: Contrast = None,
    by: By = None,
    sensitivity: Sensitivity = False,
    level: Annotated[float, typer.Option(help="The share of belief inside each interval.")] = 0.9,
    output: shared.TableOutput = None,
    plot: _flags.Plot = None,
    seed: _flags.Seed = 0,
    workers: _flags.Workers = None,
    encoding: _flags.Encoding = "utf-8-sig",
) -> None:
    """Estimate a dose-response curve or a contrast, from one study or from two that share a mediator."""
    from meanprocess.io import TABLE_OUTPUTS, print_table, write_table

    if by and not contrast:
        raise InputError("--by splits a contrast. Name it with --contrast A B.")
    if not 0 < level < 1:
        raise InputError(f"--level is {level:g}. Give a share between 0 and 1, such as 0.9.")
    flags = shared.ModelFlags(
        *(first, second, treatment, outcome, mediator, adjust, frontdoor, graph, graph_weights, groups, labels),
        *(method, missing, seed, workers, encoding),
    )
    outputs = Output(output, TABLE_OUTPUTS), Output(plot, PICTURES)
    with staged(*outputs, inputs=flags.paths) as (draft, sketch), _each_warning_once():
        model = flags.fit(_flags.listed(by))
        asked = _flags.listed(doses) or None
        table = (
            _contrast_table(model, contrast, _flags.listed(by), level) if contrast else model.curve(asked, level=level)
        )
        table = table.set_axis(table.index.set_names(_distinct(table))).reset_index()
        table = table if mediator else table.drop(columns="unsupported")
        summary = model.summary(*contrast or (), level=level)
        pair = contrast or model._fitted.mixture.treatment.comparisons()[0]
        limits = [model.sensitivity(*pair, level=level)] if sensitivity else []
        if draft:
            write_table(table, draft)
        if sketch:
            _draw(sketch, [lambda ax: model.plot(asked, level=level, ax=ax), *(each.plot for each in limits)])
    print(summary, *limits, "", sep="\n\n", end="")
    print_table(table)


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """The table, the summary and the sensitivity all ask about one contrast."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for message in dict.fromkeys(str(each.message) for each in caught if each.category is MeanprocessWarning):
        warn(message)


def _contrast_table(model: CausalFusion, pair: tuple[str, str], by: list[str], level: float) -> pd.DataFrame:
    import pandas as pd

    name = f"{pair[0]} against {pair[1]}"
    if not by:
        return model._contrast(*pair).table(level).set_axis(pd.Index([name], name="contrast"))
    table: pd.DataFrame = model.contrast(*pair, by=by, level=level)
    # Bands of an amount are intervals, which only some formats can store.
    return table.rename(index=lambda key: str(key) if isinstance(key, pd.Interval) else key)


def _distinct(table: pd.DataFrame) -> list[str]:
    """The index's names, changed where the user's column is called `mean` or the like."""
    return [f"{name} (given)" if name in table else name for name in table.index.names]


def _draw(path: Path, panels: list[Callable[[Any], object]]) -> None:
    from matplotlib.figure import Figure

    from meanprocess.plots._effect import SIZE

    figure = Figure(figsize=(SIZE[0] * len(panels), SIZE[1]), layout="constrained")
    # The picture marks where the studies run out.
    with warnings.catch_warnings(action="ignore", category=MeanprocessWarning):
        for part, panel in zip(figure.subfigures(1, len(panels), squeeze=False)[0], panels, strict=True):
            panel(part.add_subplot())
    figure.savefig(path, dpi=130)
