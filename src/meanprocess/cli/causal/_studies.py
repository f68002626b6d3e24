"""The flags that describe a causal model, and the reading of its studies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meanprocess.cli import _flags
from meanprocess.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from meanprocess.causal import CausalFusion

First = Annotated[str, typer.Argument(help="The study with the treatment: CSV, Parquet, or FILE.xlsx[:SHEET].")]
Second = Annotated[
    str | None, typer.Argument(help="The study with the mediator and outcome, or records beside a trial.")
]
Treatment = Annotated[
    list[str], typer.Option(help="The column of doses or labels. For several, repeat it or use commas.")
]
Outcome = Annotated[str, typer.Option(help="The column that the treatment should change.")]
Mediator = Annotated[list[str] | None, typer.Option(help="What both studies record. Repeat it, or use commas.")]
Adjust = Annotated[list[str] | None, typer.Option(help="Confounders. Repeat it, or use commas.")]
Frontdoor = Annotated[list[str] | None, typer.Option(help="What carries the effect, where confounders are hidden.")]
Instrument = Annotated[
    list[str] | None, typer.Option(help="What moves the treatment as if at random. Repeat it, or use commas.")
]
Graph = Annotated[
    list[str] | None, typer.Option(help="A DOT or dagitty file or text that sets the adjustment. Repeat it to mix.")
]
GraphWeights = Annotated[list[str] | None, typer.Option(help="The graphs' prior weights, such as 2,1.")]
Groups = Annotated[str | None, typer.Option(help="The column that names clusters, such as schools.")]
Weights = Annotated[str | None, typer.Option(help="The column of survey weights.")]
Likelihood = Annotated[str, typer.Option(help="auto, gaussian, bernoulli (yes or no) or poisson (counts).")]
Labels = Annotated[list[str] | None, typer.Option(help="Columns whose numbers are only names, such as ids.")]
Method = Annotated[str, typer.Option(help="auto, ime, imp, bayesime, bayesimp or sampling.")]
Missing = Annotated[
    str, typer.Option(help="For rows with missing values: raise, drop, or model to keep blank covariates.")
]
TableOutput = Annotated[
    Path | None, typer.Option("--output", "-o", help="Also write the table: .csv, .json, .tsv, .parquet or .xlsx.")
]


@dataclass(frozen=True)
class ModelFlags:
    first: str
    second: str | None
    treatment: list[str]
    outcome: str
    mediator: list[str] | None
    adjust: list[str] | None
    frontdoor: list[str] | None
    instrument: list[str] | None
    graph: list[str] | None
    graph_weights: list[str] | None
    groups: str | None
    labels: list[str] | None
    weights: str | None
    likelihood: str
    method: str
    missing: str
    seed: int
    workers: int | None
    encoding: str

    @property
    def paths(self) -> list[Path | str]:
        from meanprocess.io import split_sheet

        studies = [split_sheet(name)[0] for name in (self.first, self.second) if name]
        return [*studies, *(graph for graph in self.graph or [] if not is_graph_text(graph))]

    @cached_property
    def treatments(self) -> list[str]:
        """Commas part the names, unless they are within the name of one of the study's columns."""
        from meanprocess.io import read_table

        if len(self.treatment) == 1 and "," in self.treatment[0]:
            known = _flags.listed(self.mediator)[:1] or [self.outcome]
            if self.treatment[0] in read_table(self.first, known, optional=self.treatment, encoding=self.encoding):
                return self.treatment
        return _flags.listed(self.treatment) if len(self.treatment) == 1 else self.treatment

    def dose(self, text: str) -> str | dict[str, str]:
        """One treatment's value as it is, or several treatments' from `drug=a,dose=10`."""
        if len(self.treatments) == 1:
            return text
        values = {name.strip(): value.strip() for name, _, value in (part.partition("=") for part in text.split(","))}
        if set(values) != set(self.treatments):
            example = ",".join(f"{name}=VALUE" for name in self.treatments)
            raise InputError(f"The dose {text!r} needs a value for each treatment. Write it as {example}.")
        return values

    def read_rows(self, path: str, model: CausalFusion, more: Sequence[str] = ()) -> pd.DataFrame:
        """A table of people, with the covariates that the model adjusts for."""
        from meanprocess.io import read_table

        analyses = model._fitted.mixture.analyses
        columns = list(
            dict.fromkeys([*(str(name) for each in analyses for name in each.studies.covariate_names), *more])
        )
        weights = [self.weights] if self.weights and self.weights not in columns else []
        labels = [name for name in _flags.listed(self.labels) if name in columns]
        return read_table(path, columns, optional=weights, labels=labels, encoding=self.encoding, keep_others=True)

    def fit(self, by: Sequence[str] = ()) -> CausalFusion:
        """Read the studies, with the columns `by` as well, and fit the model."""
        from meanprocess.causal import CausalFusion

        graphs = [read_graph(graph, self.encoding) for graph in self.graph or []]
        model = CausalFusion(
            treatment=self.treatments,
            outcome=self.outcome,
            mediator=_flags.listed(self.mediator),
            adjust=_flags.listed(self.adjust),
            frontdoor=_flags.listed(self.frontdoor),
            instrument=_flags.listed(self.instrument),
            graph=[text for text, _ in graphs] or None,
            graph_weights=[_flags.number(each, "--graph-weights") for each in _flags.listed(self.graph_weights)]
            or None,
            groups=self.groups,
            weights=self.weights,
            likelihood=self.likelihood,
            method=self.method,
            missing=self.missing,
            random_state=self.seed,
            n_jobs=self.workers,
        )
        studies = self._read(by, [node for _, nodes in graphs for node in nodes])
        with naming_files({"the first study": self.first, "the study": self.first, "the second study": self.second}):
            return model.fit(*studies)

    def _read(self, by: Sequence[str], nodes: Sequence[str]) -> list[pd.DataFrame]:
        from meanprocess.io import read_table

        mediators, groups = _flags.listed(self.mediator), [self.groups] if self.groups else []
        context = [*_flags.listed(self.adjust), *by, *groups, *([self.weights] if self.weights else [])]
        own = [*self.treatments, *mediators, *_flags.listed(self.frontdoor), *_flags.listed(self.instrument), *context]
        wanted = [(self.first, own if mediators or self.second else [*own, self.outcome], [self.outcome, *nodes])]
        if self.second:
            wanted.append((self.second, [*mediators, self.outcome], [*self.treatments, *context, *nodes]))
        labels = [*_flags.listed(self.labels), *groups]
        studies = [
            read_table(
                path,
                list(dict.fromkeys(columns)),
                optional=[name for name in dict.fromkeys(optional) if name not in columns],
                labels=labels,
                encoding=self.encoding,
            )
            for path, columns, optional in wanted
        ]
        if absent := [name for name in labels if not any(name in study for study in studies)]:
            raise InputError(f"--labels names {absent[0]!r}, which is no column of the studies. Check its spelling.")
        return studies


def is_graph_text(graph: str) -> bool:
    return any(mark in graph for mark in ("{", "->", "<-"))


def read_graph(graph: str, encoding: str) -> tuple[str, list[str]]:
    """The text of a graph given as itself or as a file, and its nodes that are not latent."""
    from meanprocess.causal import as_graph

    try:
        text = graph if is_graph_text(graph) else Path(graph).read_text(encoding=encoding)
    except OSError as error:
        raise InputError(f"Cannot read the graph {graph}: {error.strerror}. Check its name and folder.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read the graph {graph} as {encoding}. Name its encoding with --encoding.") from error
    with naming_files({"the graph": None if is_graph_text(graph) else graph}):
        return text, as_graph(text).unrecorded(())


@contextmanager
def naming_files(files: dict[str, str | None]) -> Iterator[None]:
    """The library speaks of "the first study". Here, an error also says which file that is."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for role, path in files.items():
            if path:
                message = message.replace(role, f"{role} ({path})", 1)
        raise InputError(message) from error
