"""From a graph to the columns that identify the effect."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any, TypeAlias

import networkx as nx

from meanprocess.causal._graph import CausalGraph, arrows
from meanprocess.causal._roles import Roles, joined, names
from meanprocess.errors import InputError, listing, unknown

Nodes: TypeAlias = set[Any]

_INTERVENTION = object()


def identify(graph: CausalGraph, roles: Roles, first: Collection[Hashable], second: Collection[Hashable]) -> Roles:
    """Fill in `adjust` or `frontdoor`, and `shared`, from the columns that each study has."""
    dag, treatment, outcome, mediators = graph.dag, roles.treatment, roles.outcome, set(roles.mediators)
    for name in (treatment, *roles.mediators, outcome):
        if name not in dag:
            raise unknown("node", name, dag, "the graph")
        if name in graph.latent:
            raise InputError(f"The effect is not identified: the graph marks {listing([name])} as latent. Unmark it.")
    if not nx.has_path(dag, treatment, outcome):
        return replace(roles, inert=True)

    recorded = graph.recorded(first) - {treatment, outcome} - mediators
    earlier = recorded - nx.descendants(dag, treatment)
    shared = _shared_set(graph, roles, earlier & set(second)) if mediators else set()
    targets = mediators or {outcome}
    adjust = _back_door(dag, treatment, targets, shared, earlier)
    if adjust is not None:
        wider = adjust & set(second)
        harmless = nx.is_d_separator(_intervened(dag, treatment), _INTERVENTION, outcome, mediators | wider)
        return replace(roles, adjust=names(adjust), shared=names(wider if harmless else shared))
    if not shared and (door := _front_door(dag, treatment, targets, recorded)):
        return replace(roles, frontdoor=names(door))
    lacking = [node for node in graph.unrecorded(first) if node != outcome]
    raise InputError(
        f"The effect is not identified: no recorded columns block the back doors from {listing([treatment])} to "
        f"{listing(names(targets))}, and none form a front door. "
        + (
            f"The study has no column for {listing(lacking)}: add what is recorded."
            if lacking
            else "Record a confounder."
        )
    )


def _intervened(dag: nx.DiGraph, treatment: Hashable) -> nx.DiGraph:
    """With a node for the act of intervening: what is separated from it holds in an experiment too (Dawid 2002)."""
    marked = dag.copy()
    marked.add_edge(_INTERVENTION, treatment)
    return marked


def _without_effects(dag: nx.DiGraph, nodes: Nodes) -> nx.DiGraph:
    """Only back doors are left between these nodes and the rest."""
    cut = dag.copy()
    cut.remove_edges_from(list(dag.out_edges(nodes)))
    return cut


def _path_around(dag: nx.DiGraph, source: Hashable, targets: Nodes, blocked: Nodes) -> list[Hashable] | None:
    paths = nx.single_source_shortest_path(_without_effects(dag, blocked), source)
    return next((paths[target] for target in names(targets) if target in paths), None)


def _shared_set(graph: CausalGraph, roles: Roles, candidates: Nodes) -> Nodes:
    """What the second study must condition on for its regression to hold under an intervention."""
    mediators = set(roles.mediators)
    if path := _path_around(graph.dag, roles.treatment, {roles.outcome}, mediators):
        cure = f"Add {listing(path[1:2])} to the mediators" if len(path) > 2 else "Use one study that has both"
        raise InputError(f"The effect is not identified: the path {arrows(path)} goes around the mediators. {cure}.")
    marked = _intervened(graph.dag, roles.treatment)
    found = nx.find_minimal_d_separator(
        marked, _INTERVENTION, roles.outcome, included=mediators, restricted=mediators | candidates
    )
    if found is None:
        raise InputError(
            f"The effect is not identified: the relation of {listing([roles.outcome])} to {joined(roles.mediators)} "
            "is confounded in the second study. Both studies must record the common cause, under one name."
        )
    return set(found) - mediators


def _back_door(dag: nx.DiGraph, treatment: Hashable, targets: Nodes, needed: Nodes, allowed: Nodes) -> Nodes | None:
    # The search returns the set nearest its start, and causes of the outcome sharpen an estimate the most.
    cut = _without_effects(dag, {treatment})
    found = nx.find_minimal_d_separator(cut, targets, {treatment}, included=needed, restricted=allowed)
    return None if found is None else set(found)


def _front_door(dag: nx.DiGraph, treatment: Hashable, targets: Nodes, recorded: Nodes) -> Nodes | None:
    """Pearl's three conditions. Nodes that fail the last two can be in no valid set, so they go first."""
    cut = _without_effects(dag, {treatment})
    between = nx.descendants(dag, treatment) & set().union(*(nx.ancestors(dag, target) for target in targets))
    door = {node for node in recorded & between if nx.is_d_separator(cut, treatment, node, set())}

    def confounded(nodes: Nodes) -> Nodes:
        rest = _without_effects(dag, nodes)
        return {node for node in nodes if not nx.is_d_separator(rest, {node}, targets, {treatment})}

    while failing := confounded(door):
        door -= failing
    if _path_around(dag, treatment, targets, door):
        return None
    for node in names(door):
        if not _path_around(dag, treatment, targets, door - {node}) and not confounded(door - {node}):
            door.remove(node)
    return door
