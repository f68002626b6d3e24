"""From fitted curves to what users read: effects, tables, summaries, warnings and figures."""

from meanprocess.causal.answers._analysis import POPULATIONS, Analysis
from meanprocess.causal.answers._effect import Answers, Effect, no_spread
from meanprocess.causal.answers._mixture import Estimand, Mixture, contrast_by
from meanprocess.causal.answers._sensitivity import Sensitivity, sensitivity
from meanprocess.causal.answers._summary import Summary, summarise, warn_of_assumptions

__all__ = [
    "POPULATIONS",
    "Analysis",
    "Answers",
    "Effect",
    "Estimand",
    "Mixture",
    "Sensitivity",
    "Summary",
    "contrast_by",
    "no_spread",
    "sensitivity",
    "summarise",
    "warn_of_assumptions",
]
