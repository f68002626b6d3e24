"""From a graph to the columns that identify the effect."""

from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import networkx as nx

from meanprocess.causal.graphs._graph import CausalGraph, arrows
from meanprocess.causal.studies import Specification, joined, names
from meanprocess.errors import InputError, listing, unknown

Nodes: TypeAlias = set[Any]

_INTERVENTION = object()


def identify(
    graph: CausalGraph, spec: Specification, first: Collection[Hashable], second: Collection[Hashable]
) -> Specification:
    """Fill in `adjust`, `frontdoor` or `instruments`, and `shared`, from the columns that each study has.

    The second study's treatment is used unless the graph says that to condition on it would mislead.
    """
    if spec.treatment_in_second:
        with suppress(InputError):
            return _identified(graph, spec, first, second)
    return _identified(graph, replace(spec, treatment_in_second=False), first, second)


def _identified(
    graph: CausalGraph, spec: Specification, first: Collection[Hashable], second: Collection[Hashable]
) -> Specification:
    dag, treatments, outcome, mediators = graph.dag, set(spec.treatments), spec.outcome, set(spec.mediators)
    for name in (*spec.treatments, *spec.mediators, outcome):
        if name not in dag:
            raise unknown("node", name, dag, "the graph")
        if name in graph.latent:
            raise InputError(f"The effect is not identified: the graph marks {listing([name])} as latent. Unmark it.")
    later = set().union(*(nx.descendants(dag, name) for name in treatments))
    if outcome not in later:
        return replace(spec, no_path=True)

    recorded = graph.recorded(first) - treatments - {outcome} - mediators
    earlier = recorded - later
    shared = _shared_set(graph, spec, earlier & set(second)) if mediators else set()
    targets = mediators or {outcome}
    adjust = _back_door(dag, treatments, targets, shared, earlier)
    if adjust is not None:
        wider = adjust & set(second)
        if not mediators:
            return replace(spec, adjust=names(adjust), shared=names(wider))
        harmless = nx.is_d_separator(_intervened(dag, treatments), _INTERVENTION, outcome, _inputs(spec) | wider)
        return replace(spec, adjust=names(adjust), shared=names(wider if harmless else shared))
    plain = len(treatments) == 1 and not shared and not spec.treatment_in_second
    if plain and (door := _front_door(dag, spec.treatments[0], targets, recorded)):
        return replace(spec, frontdoor=names(door))
    if not mediators and (found := _instruments(dag, treatments, outcome, earlier)):
        return replace(spec, instruments=names(found[0]), adjust=names(found[1]))
    lacking = [node for node in graph.unrecorded(first) if node != outcome]
    raise InputError(
        f"The effect is not identified: no recorded columns block the back doors from {listing(spec.treatments)} to "
        f"{listing(names(targets))}, and none form a front door{'' if mediators else ' or an instrument'}. "
        + (
            f"The study has no column for {listing(lacking)}: add what is recorded."
            if lacking
            else "Record a confounder."
        )
    )


def _intervened(dag: nx.DiGraph, treatments: Nodes) -> nx.DiGraph:
    """With a node for the act of intervening: what is separated from it holds in an experiment too (Dawid 2002)."""
    marked = dag.copy()
    marked.add_edges_from((_INTERVENTION, name) for name in names(treatments))
    return marked


def _without_effects(dag: nx.DiGraph, nodes: Nodes) -> nx.DiGraph:
    """Only back doors are left between these nodes and the rest."""
    cut = dag.copy()
    cut.remove_edges_from(list(dag.out_edges(nodes)))
    return cut


def _path_around(dag: nx.DiGraph, source: Hashable, targets: Nodes, blocked: Nodes) -> list[Hashable] | None:
    paths = nx.single_source_shortest_path(_without_effects(dag, blocked), source)
    return next((paths[target] for target in names(targets) if target in paths), None)


def _inputs(spec: Specification) -> Nodes:
    """What the second study's regression takes in, besides confounders."""
    return {*spec.mediators, *(spec.treatments if spec.treatment_in_second else ())}


def _shared_set(graph: CausalGraph, spec: Specification, candidates: Nodes) -> Nodes:
    """What the second study must condition on for its regression to hold under an intervention."""
    inputs = _inputs(spec)
    paths = (_path_around(graph.dag, name, {spec.outcome}, inputs) for name in spec.treatments)
    if path := next(filter(None, paths), None):
        cure = f"Add {listing(path[1:2])} to the mediators" if len(path) > 2 else "Use one study that has both"
        raise InputError(f"The effect is not identified: the path {arrows(path)} goes around the mediators. {cure}.")
    marked = _intervened(graph.dag, set(spec.treatments))
    found = nx.find_minimal_d_separator(
        marked, _INTERVENTION, spec.outcome, included=inputs, restricted=inputs | candidates
    )
    if found is None:
        raise InputError(
            f"The effect is not identified: the relation of {listing([spec.outcome])} to {joined(spec.mediators)} "
            "is confounded in the second study. Both studies must record the common cause, under one name."
        )
    return set(found) - inputs


def _back_door(dag: nx.DiGraph, treatments: Nodes, targets: Nodes, needed: Nodes, allowed: Nodes) -> Nodes | None:
    # The search returns the set nearest its start, and causes of the outcome sharpen an estimate the most.
    cut = _without_effects(dag, treatments)
    found = nx.find_minimal_d_separator(cut, targets, treatments, included=needed, restricted=allowed)
    return None if found is None else set(found)


def _instruments(dag: nx.DiGraph, treatments: Nodes, outcome: Hashable, allowed: Nodes) -> tuple[Nodes, Nodes] | None:
    """Nodes that reach the outcome only through the treatments, and what must be adjusted for to make that so."""
    cut = _without_effects(dag, treatments)

    def moves(node: Hashable, given: Nodes) -> bool:
        return not nx.is_d_separator(dag, node, treatments, given)

    # A cause of the treatment is stronger than whatever merely goes with that cause.
    causes = set().union(*(dag.predecessors(name) for name in treatments))
    candidates = sorted(names(allowed), key=lambda node: node not in causes)
    for node in candidates:
        given = nx.find_minimal_d_separator(cut, outcome, node, restricted=allowed - {node})
        if given is not None and moves(node, given):
            others = [each for each in allowed & causes - given if nx.is_d_separator(cut, each, outcome, given)]
            return {node, *others}, set(given)
    return None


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
