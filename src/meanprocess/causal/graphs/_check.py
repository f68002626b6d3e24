"""Hold causal graphs against data: what one implies, and which of several the data refute."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from meanprocess._threads import threads
from meanprocess._types import Array, Seed
from meanprocess.causal.graphs._graph import CausalGraph, GraphLike, as_graph
from meanprocess.causal.graphs._identify import identify
from meanprocess.causal.studies import Specification, as_seed, joined, names, one_of, usable_rows
from meanprocess.columns import Encoder
from meanprocess.errors import InputError, listing, warn
from meanprocess.significance import FEWEST_GROUPS, Design, conditional_independence_test, holm, independence_test

MOST_TESTS, MOST_GRAPHS = 300, 50
# Dropping the true graph costs more than keeping a false one, so the evidence must be strong.
_REFUTED_BELOW = 0.01


class Independence(NamedTuple):
    x: Hashable
    y: Hashable
    given: tuple[Hashable, ...]

    def __str__(self) -> str:
        return f"{self.x} is independent of {self.y}" + (f" given {joined(self.given)}" if self.given else "")

    def follows_from(self, graph: CausalGraph) -> bool:
        known = len(graph.recorded([self.x, self.y, *self.given])) == 2 + len(self.given)
        return known and bool(nx.is_d_separator(graph.dag, self.x, self.y, set(self.given)))


def check_graph(
    graph: GraphLike,
    data: pd.DataFrame,
    *,
    alpha: float = 0.05,
    groups: Any = None,
    places: Any = None,
    missing: str = "raise",
    random_state: Seed = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Test the independences that a graph implies among the columns of `data`.

    Data can refute a graph, but never prove it. Nodes that are latent or have no column are left out of the tests.

    Parameters
    ----------
    graph : networkx.DiGraph, str or Path
        A graph, or DOT or dagitty text.
    data : DataFrame
    alpha : float
        The chance of rejecting anything in a true graph.
    groups : column name, array or Series, optional
        Rows with the same label, such as a person's visits, may depend on each other in any way.
    places : column names, array of shape (n_rows, 2) or GeoSeries, optional
        Where each row lies on a map, whose neighbours may be alike. A GeoDataFrame brings its own.
    missing : {"raise", "drop"}
        What to do about rows with missing values.
    random_state : int or Generator, optional
    n_jobs : int, optional
        Threads. Every core, by default.

    Returns
    -------
    DataFrame
        A row for each pair that the graph separates, most doubtful first: `x`, `y`, the columns `given`, `pvalue`
        corrected for the number of rows by Holm's method, `raw_pvalue`, and whether it is `rejected`.

    Examples
    --------
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 200))
    >>> data = pd.DataFrame({"x": a, "y": a + b, "t": a**2 + c})
    >>> check_graph("x -> y -> t", data)[["x", "y", "given", "rejected"]]
       x  y given  rejected
    0  t  x     y      True
    """
    if not 0 < alpha < 1:
        raise InputError(f"`alpha` is {alpha}. Give a chance between 0 and 1, such as 0.05.")
    data, design = Design(groups=groups, places=places).as_columns(data, "the data")
    causal = as_graph(graph)
    if len(causal.recorded(data.columns)) < 2:
        raise InputError(
            f"The graph's nodes are {listing(causal.dag)} and the columns are {listing(data.columns)}, which leaves no "
            "pair to test. Use the same names in both."
        )
    spellings = {str(name).strip().casefold() for name in data.columns}
    if misspelt := [node for node in causal.unrecorded(data.columns) if str(node).strip().casefold() in spellings]:
        warn(f"The graph's {listing(misspelt)} is spelt otherwise in the data, so it counts as unrecorded.")
    claims = implied(causal, data.columns)
    with threads(n_jobs):
        raw = raw_pvalues(
            claims, data, "the data", one_of("missing", missing, ("raise", "drop")), as_seed(random_state), design
        )
    table = pd.DataFrame([(x, y, joined(given)) for x, y, given in claims], columns=["x", "y", "given"])
    table = table.assign(pvalue=holm(raw), raw_pvalue=raw, rejected=holm(raw) < alpha)
    return table.sort_values("raw_pvalue", kind="stable", ignore_index=True)


def implied(graph: CausalGraph, columns: Collection[Hashable]) -> list[Independence]:
    """For each pair of recorded nodes that others separate, one minimal set that does."""
    recorded, claims = graph.recorded(columns), []
    for x, y in combinations(names(recorded), 2):
        if (given := nx.find_minimal_d_separator(graph.dag, x, y, restricted=recorded - {x, y})) is not None:
            claims.append(Independence(x, y, names(given)))
        if len(claims) > MOST_TESTS:
            raise InputError(f"The graph implies over {MOST_TESTS} independences, the limit. Check a part of it.")
    return claims


def raw_pvalues(
    claims: Sequence[Independence],
    data: pd.DataFrame,
    what: str,
    missing: str,
    seed: int,
    design: Mapping[str, Sequence[Hashable]],
) -> Array:
    """Each claim's p-value. `design` gives the columns of `groups` or of `places`, if there are any."""
    if not claims:
        return np.empty(0)
    columns = list(names(name for x, y, given in claims for name in (x, y, *given)))
    described = [name for each in design.values() for name in each]
    data = usable_rows(data, [*dict.fromkeys([*columns, *described])], what, missing)
    rows: dict[str, Any] = {option: data[list(each)] for option, each in design.items()}
    data = data[columns]
    Encoder.fit(data, what)  # A fault in a column is reported here, under the study's name.
    # Enough permutations for the least p-value to survive the correction.
    n_resamples = max(1000, 200 * len(claims)) - 1

    def pvalue(x: Hashable, y: Hashable, given: tuple[Hashable, ...]) -> float:
        if min(data[x].nunique(), data[y].nunique()) < 2:
            return 1.0
        if given:
            return conditional_independence_test(data[x], data[y], data[list(given)], random_state=seed, **rows).pvalue
        return independence_test(data[x], data[y], n_resamples=n_resamples, random_state=seed, **rows).pvalue

    return np.array([pvalue(*claim) for claim in claims])


class Candidates:
    """Candidate graphs. Messages and tables number the graphs from 1."""

    def __init__(self, graph: Any, weights: Sequence[float] | None) -> None:
        self.graphs = [as_graph(each) for each in (graph if isinstance(graph, list | tuple) else [graph])]
        if not 0 < len(self.graphs) <= MOST_GRAPHS:
            raise InputError(f"There are {len(self.graphs)} graphs. Give between 1 and {MOST_GRAPHS}.")
        self._prior = _shares(np.ones(len(self.graphs)) if weights is None else weights, len(self.graphs))

    def consequences(self, causes: Collection[Hashable]) -> set[Hashable]:
        dags = [graph.dag for graph in self.graphs]
        return {node for dag in dags for cause in causes if cause in dag for node in nx.descendants(dag, cause)}

    def weigh(
        self, spec: Specification, first: pd.DataFrame, second: pd.DataFrame | None
    ) -> tuple[list[Specification], Array, pd.DataFrame]:
        """The specification and the weight under each graph that is kept, and a table of all the graphs."""
        table = pd.DataFrame({"prior": self._prior}, pd.RangeIndex(1, len(self.graphs) + 1, name="graph"))
        kept = self._prior > 0
        if len(self.graphs) > 1:
            studies = {"the study" if second is None else "the first study": first}
            if spec.mediators:  # Records beside a trial may be confounded, so they need not follow its graph.
                studies["the second study"] = second
            pvalues, claims = zip(*self._weakest_claims(studies, spec), strict=True)
            table["pvalue"] = pvalues
            refuted = kept & (np.array(pvalues) < _REFUTED_BELOW)
            if (refuted == kept).all():
                warn("The data refute every graph, so all keep their prior weights. See check_graph for the reasons.")
            else:
                kept &= ~refuted
                for i in np.flatnonzero(refuted):
                    warn(f"Dropped graph {i + 1}: the data refute its claim that {claims[i]} (p = {pvalues[i]:.2g}).")
        weights = _shares(self._prior * kept, kept.size)
        plans = {i: self._identify(i, spec, first, second) for i in np.flatnonzero(kept).tolist()}
        if all(plan.no_path for plan in plans.values()):
            raise InputError(
                f"The graph has no path from {listing(spec.treatments)} to {listing([spec.outcome])}, so the effect "
                "is zero by assumption. Check the direction of its edges."
            )
        strategies = [plans[i].strategy if i in plans else "dropped" for i in range(kept.size)]
        return list(plans.values()), weights[kept], table.assign(weight=weights, strategy=strategies)

    def _identify(
        self, index: int, spec: Specification, first: pd.DataFrame, second: pd.DataFrame | None
    ) -> Specification:
        try:
            return identify(self.graphs[index], spec, first.columns, () if second is None else second.columns)
        except InputError as error:
            if len(self.graphs) == 1:
                raise
            raise InputError(f"Graph {index + 1}: {error}") from None

    def _weakest_claims(
        self, studies: Mapping[str, pd.DataFrame], spec: Specification
    ) -> list[tuple[float, Independence | None]]:
        """Each graph's least corrected p-value, and the independence that has it.

        Every graph answers for each claim of the pool that it implies, so that equivalent graphs fare alike.
        """
        claims: list[Independence] = []
        raw: list[float] = []
        for what, study in studies.items():
            design = {"groups": [spec.groups]} if spec.groups in study.columns else {}
            if design and study[spec.groups].nunique() < FEWEST_GROUPS:
                continue  # So few groups can refute nothing.
            pool = list(dict.fromkeys(claim for graph in self.graphs for claim in implied(graph, study.columns)))
            claims += pool
            raw += raw_pvalues(pool, study, what, spec.missing, spec.seed, design).tolist()
        weakest: list[tuple[float, Independence | None]] = []
        for graph in self.graphs:
            own = [i for i, claim in enumerate(claims) if claim.follows_from(graph)]
            corrected = holm(np.array(raw)[own])
            weakest.append((float(corrected.min()), claims[own[corrected.argmin()]]) if own else (1.0, None))
        return weakest


def _shares(weights: Any, count: int) -> Array:
    values: Array = pd.to_numeric(np.ravel(weights), errors="coerce").astype(np.float64)
    if values.size != count or not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise InputError(f"The graphs' weights are {weights!r}. Give {count} numbers from 0 up, not all of them 0.")
    return np.asarray(values / values.sum())
