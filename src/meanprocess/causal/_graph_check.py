"""Hold a causal graph against data."""

from collections.abc import Collection, Hashable, Sequence
from itertools import combinations
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from meanprocess._threads import threads
from meanprocess._types import Array, Seed
from meanprocess.causal._graph import CausalGraph, GraphLike, as_graph
from meanprocess.causal._options import as_seed, checked_missing
from meanprocess.causal._roles import joined, names
from meanprocess.causal._studies import usable_rows
from meanprocess.columns import Encoder, as_frame
from meanprocess.errors import InputError, listing, warn
from meanprocess.significance import conditional_independence_test, independence_test

MOST_TESTS = 300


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
    causal, data = as_graph(graph), as_frame(data, "the data")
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
        raw = raw_pvalues(claims, data, "the data", checked_missing(missing), as_seed(random_state))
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


def raw_pvalues(claims: Sequence[Independence], data: pd.DataFrame, what: str, missing: str, seed: int) -> Array:
    if not claims:
        return np.empty(0)
    columns = list(names(name for x, y, given in claims for name in (x, y, *given)))
    data = usable_rows(data, columns, what, missing)[columns]
    Encoder.fit(data, what)  # A fault in a column is reported here, under the study's name.
    # Enough permutations for the least p-value to survive the correction.
    n_resamples = max(1000, 200 * len(claims)) - 1

    def pvalue(x: Hashable, y: Hashable, given: tuple[Hashable, ...]) -> float:
        if min(data[x].nunique(), data[y].nunique()) < 2:
            return 1.0
        if given:
            return conditional_independence_test(data[x], data[y], data[list(given)], random_state=seed).pvalue
        return independence_test(data[x], data[y], n_resamples=n_resamples, random_state=seed).pvalue

    return np.array([pvalue(*claim) for claim in claims])


def holm(pvalues: Array) -> Array:
    """Correct p-values for their number, however they depend on each other.

    >>> holm(np.array([0.04, 0.01, 0.03]))
    array([0.06, 0.03, 0.06])
    """
    order = np.argsort(pvalues, kind="stable")
    corrected = np.empty(order.size)
    corrected[order] = np.maximum.accumulate(pvalues[order] * np.arange(order.size, 0, -1))
    return corrected.clip(max=1)
