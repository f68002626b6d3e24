"""A causal graph, from any of the forms in which users hold one."""

import os
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import networkx as nx

from meanprocess.causal.graphs._text import read_graph
from meanprocess.errors import InputError, listing

GraphLike: TypeAlias = nx.DiGraph | str | os.PathLike[str]

MOST_NODES = 500
_NO = ("false", "no", "0", "none", "")


@dataclass(frozen=True, eq=False)
class CausalGraph:
    """A directed acyclic graph, in which each two-headed edge has become a latent common cause."""

    dag: nx.DiGraph
    latent: frozenset[Hashable]

    def recorded(self, columns: Collection[Hashable]) -> set[Any]:
        """The nodes that a study with these columns observes."""
        return {node for node in self.dag if node in columns and node not in self.latent}

    def unrecorded(self, columns: Collection[Hashable]) -> list[Any]:
        """The nodes that are not marked as latent, and yet have no column."""
        return [node for node in self.dag if node not in columns and node not in self.latent]


def as_graph(graph: GraphLike) -> CausalGraph:
    given = _as_networkx(graph)
    if not 0 < len(given) <= MOST_NODES:
        raise InputError(f"The graph has {len(given):,} nodes. Give it between 1 and {MOST_NODES}.")
    if selected := [node for node, marks in given.nodes(data=True) if _is_set(marks, "selected")]:
        raise InputError(f"The graph selects on {listing(selected)}, which cannot be corrected for. Remove that mark.")
    latent = {node for node, marks in given.nodes(data=True) if _is_latent(marks)}
    edges = []
    for cause, effect, direction in given.edges(data="dir"):
        if direction == "both":
            common = f"(cause of {cause} and {effect})"
            latent.add(common)
            edges += [(common, cause), (common, effect)]
        else:
            edges.append((effect, cause) if direction == "back" else (cause, effect))
    # Sorted, so that the order in which a graph was written never changes what is found in it.
    dag = nx.DiGraph()
    dag.add_nodes_from(sorted(given, key=str))
    dag.add_edges_from(sorted(edges, key=str))
    if not nx.is_directed_acyclic_graph(dag):
        cycle = [cause for cause, _ in nx.find_cycle(dag)]
        raise InputError(f"The graph has the cycle {arrows([*cycle, cycle[0]])}. Remove or reverse one of its edges.")
    return CausalGraph(dag, frozenset(latent))


def arrows(path: Iterable[Hashable]) -> str:
    return " -> ".join(map(str, path))


def _as_networkx(graph: GraphLike) -> nx.DiGraph:
    if isinstance(graph, os.PathLike):
        try:
            return read_graph(Path(graph).read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read the graph in {graph} ({error}). Give a UTF-8 text file.") from error
    if isinstance(graph, str):
        if not any(mark in graph for mark in ("{", "->", "<-", "--")):
            raise InputError(f"The graph {graph[:60]!r} has no edges. Give DOT or dagitty text, or a pathlib.Path.")
        return read_graph(graph)
    if not isinstance(graph, nx.DiGraph):
        raise InputError(
            f"Cannot use a {type(graph).__name__} as a graph. Give a networkx DiGraph, DOT or dagitty text."
        )
    return graph


def _is_set(marks: Mapping[str, object], key: str) -> bool:
    return str(marks.get(key, "")).strip('"').lower() not in _NO


def _is_latent(marks: Mapping[str, object]) -> bool:
    """As dagitty and DoWhy mark it."""
    hidden = "observed" in marks and not _is_set(marks, "observed")
    return hidden or _is_set(marks, "latent") or _is_set(marks, "unobserved")
