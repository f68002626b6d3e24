"""Causal graphs: reading them, finding the adjustment in them, and testing them against data."""

from meanprocess.causal.graphs._check import Candidates, check_graph
from meanprocess.causal.graphs._graph import GraphLike, as_graph

__all__ = ["Candidates", "GraphLike", "as_graph", "check_graph"]
