"""The conditioned field: its amplitude, conservation and draws, and what can be asked of it."""

from meanprocess.downscaling.field._conservation import contradictions
from meanprocess.downscaling.field._explanation import Explanation
from meanprocess.downscaling.field._field import Field
from meanprocess.downscaling.field._left_out import left_out
from meanprocess.downscaling.field._questions import (
    AtPlaces,
    AtSites,
    OverRegions,
    Piece,
    Values,
    bias_suffixes,
    collected,
    covariance_root,
    feature_sets,
    loose,
    sums_over,
)
from meanprocess.downscaling.field._whole import MOST_EXACT_BAGS, WholeField

__all__ = [
    "MOST_EXACT_BAGS",
    "AtPlaces",
    "AtSites",
    "Explanation",
    "Field",
    "OverRegions",
    "Piece",
    "Values",
    "WholeField",
    "bias_suffixes",
    "collected",
    "contradictions",
    "covariance_root",
    "feature_sets",
    "left_out",
    "loose",
    "sums_over",
]
