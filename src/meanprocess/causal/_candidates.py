"""Candidate graphs: which of them the data refute, and what each of the rest calls for."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from meanprocess._types import Array
from meanprocess.causal._analysis import Settings
from meanprocess.causal._graph import as_graph
from meanprocess.causal._graph_check import Independence, holm, implied, raw_pvalues
from meanprocess.causal._identify import identify
from meanprocess.causal._roles import Roles
from meanprocess.errors import InputError, listing, warn

MOST_GRAPHS = 50
# Dropping the true graph costs more than keeping a false one, so the evidence must be strong.
_REFUTED_BELOW = 0.01


class Candidates:
    """Messages and tables number the graphs from 1."""

    def __init__(self, graph: Any, weights: Sequence[float] | None) -> None:
        self.graphs = [as_graph(each) for each in (graph if isinstance(graph, list | tuple) else [graph])]
        if not 0 < len(self.graphs) <= MOST_GRAPHS:
            raise InputError(f"There are {len(self.graphs)} graphs. Give between 1 and {MOST_GRAPHS}.")
        self._prior = _shares(np.ones(len(self.graphs)) if weights is None else weights, len(self.graphs))

    def consequences(self, cause: Hashable) -> set[Hashable]:
        return {node for graph in self.graphs if cause in graph.dag for node in nx.descendants(graph.dag, cause)}

    def weigh(
        self, roles: Roles, first: pd.DataFrame, second: pd.DataFrame | None, settings: Settings
    ) -> tuple[list[Roles], Array, pd.DataFrame]:
        """The roles and the weight under each graph that is kept, and a table of all the graphs."""
        table = pd.DataFrame({"prior": self._prior}, pd.RangeIndex(1, len(self.graphs) + 1, name="graph"))
        kept = self._prior > 0
        if len(self.graphs) > 1:
            studies = {"the study": first} if second is None else {"the first study": first, "the second study": second}
            pvalues, claims = zip(*self._weakest_claims(studies, settings), strict=True)
            table["pvalue"] = pvalues
            refuted = kept & (np.array(pvalues) < _REFUTED_BELOW)
            if (refuted == kept).all():
                warn("The data refute every graph, so all keep their prior weights. See check_graph for the reasons.")
            else:
                kept &= ~refuted
                for i in np.flatnonzero(refuted):
                    warn(f"Dropped graph {i + 1}: the data refute its claim that {claims[i]} (p = {pvalues[i]:.2g}).")
        weights = _shares(self._prior * kept, kept.size)
        plans = {i: self._identify(i, roles, first, second) for i in np.flatnonzero(kept).tolist()}
        if all(plan.inert for plan in plans.values()):
            raise InputError(
                f"The graph has no path from {listing([roles.treatment])} to {listing([roles.outcome])}, so the effect "
                "is zero by assumption. Check the direction of its edges."
            )
        strategies = [plans[i].strategy if i in plans else "dropped" for i in range(kept.size)]
        return list(plans.values()), weights[kept], table.assign(weight=weights, strategy=strategies)

    def _identify(self, index: int, roles: Roles, first: pd.DataFrame, second: pd.DataFrame | None) -> Roles:
        try:
            return identify(self.graphs[index], roles, first.columns, () if second is None else second.columns)
        except InputError as error:
            if len(self.graphs) == 1:
                raise
            raise InputError(f"Graph {index + 1}: {error}") from None

    def _weakest_claims(
        self, studies: Mapping[str, pd.DataFrame], settings: Settings
    ) -> list[tuple[float, Independence | None]]:
        """Each graph's least corrected p-value, and the independence that has it.

        Every graph answers for each claim of the pool that it implies, so that equivalent graphs fare alike.
        """
        claims: list[Independence] = []
        raw: list[float] = []
        for what, study in studies.items():
            pool = list(dict.fromkeys(claim for graph in self.graphs for claim in implied(graph, study.columns)))
            claims += pool
            raw += raw_pvalues(pool, study, what, settings.missing, settings.seed).tolist()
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
