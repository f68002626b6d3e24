"""Causal effects from one study, or from two. Internal: use the top-level names."""

from meanprocess.causal._effect import Effect
from meanprocess.causal._fusion import CausalFusion
from meanprocess.causal._graph_check import check_graph
from meanprocess.causal._search import Best, InterventionSearch, optimize_intervention
from meanprocess.causal._sensitivity import Sensitivity

__all__ = [
    "Best",
    "CausalFusion",
    "Effect",
    "InterventionSearch",
    "Sensitivity",
    "check_graph",
    "optimize_intervention",
]
