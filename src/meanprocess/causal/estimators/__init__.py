"""Dose-response curves on standardised arrays: one for each design, and the published ones."""

from meanprocess.causal.estimators._adjustment import (
    Adjustment,
    Curve,
    Estimates,
    Moments,
    Response,
    crossed,
    known,
    outer,
)
from meanprocess.causal.estimators._mediation import (
    ComposedCurve,
    ObservedRegion,
    SurrogateIndex,
    can_compose,
    mediator_grid,
)
from meanprocess.causal.estimators._overlap import Overlap
from meanprocess.causal.estimators._published import METHODS, published_curve

__all__ = [
    "METHODS",
    "Adjustment",
    "ComposedCurve",
    "Curve",
    "Estimates",
    "Moments",
    "ObservedRegion",
    "Overlap",
    "Response",
    "SurrogateIndex",
    "can_compose",
    "crossed",
    "known",
    "mediator_grid",
    "outer",
    "published_curve",
]
