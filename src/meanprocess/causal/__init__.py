"""Causal effects from one study, or from two. Internal: use the top-level names."""

from meanprocess.causal._fusion import CausalFusion
from meanprocess.causal.answers import Effect, Sensitivity
from meanprocess.causal.graphs import as_graph, check_graph
from meanprocess.causal.search import Best, InterventionSearch, optimize_intervention

__all__ = [
    "Best",
    "CausalFusion",
    "Effect",
    "InterventionSearch",
    "Sensitivity",
    "as_graph",
    "check_graph",
    "optimize_intervention",
]
