"""The commands on causal studies and graphs."""

from meanprocess.cli.causal._check_graph import check_graph
from meanprocess.cli.causal._effect import effect
from meanprocess.cli.causal._suggest import suggest

__all__ = ["check_graph", "effect", "suggest"]
