"""Causal Bayesian optimisation: the next doses to try."""

from meanprocess.causal.search._search import Best, InterventionSearch, optimize_intervention

__all__ = ["Best", "InterventionSearch", "optimize_intervention"]
