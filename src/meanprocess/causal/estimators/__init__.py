"""Dose-response curves on standardised arrays: one for each design, and the published ones."""

from meanprocess.causal.estimators._adjustment import Curve, Moments, outer
from meanprocess.causal.estimators._default import DefaultCurve, Identified, unadjusted
from meanprocess.causal.estimators._instruments import InstrumentedCurve
from meanprocess.causal.estimators._mediation import ObservedRegion
from meanprocess.causal.estimators._propensity import Overlap
from meanprocess.causal.estimators._published import METHODS, published_curve

__all__ = [
    "METHODS",
    "Curve",
    "DefaultCurve",
    "Identified",
    "InstrumentedCurve",
    "Moments",
    "ObservedRegion",
    "Overlap",
    "outer",
    "published_curve",
    "unadjusted",
]
