"""From fitted curves to what users read: effects, tables, summaries, warnings and figures."""

from meanprocess.causal.answers._analysis import POPULATIONS, Analysis
from meanprocess.causal.answers._effect import Answers, Effect, no_spread
from meanprocess.causal.answers._mixture import Estimand, Mixture, contrast_by
from meanprocess.causal.answers._sensitivity import Sensitivity, sensitivity
from meanprocess.causal.answers._summary import SURROGACY_LEVEL, Summary, summarise

__all__ = [
    "POPULATIONS",
    "SURROGACY_LEVEL",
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
]
