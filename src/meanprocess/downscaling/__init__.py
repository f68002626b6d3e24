"""Downscaling on arrays: observations, the model learned from them, and the field. Users want the top-level names."""

from meanprocess.downscaling._conservation import contradictions
from meanprocess.downscaling._domain import Reading, Survey, compute, sharing
from meanprocess.downscaling._downscaler import Downscaler
from meanprocess.downscaling._driver import MOST_UNITS_IN_VIEW, WholeField, persistence_of
from meanprocess.downscaling._explanation import Explanation
from meanprocess.downscaling._fit import Problem, Scene, condition, fit
from meanprocess.downscaling._mediation import Mediator, Surface, warn_of_shift
from meanprocess.downscaling._model import Model
from meanprocess.downscaling._observations import Observations, Source, checked_values, wild_values, without_wild
from meanprocess.downscaling._options import (
    MOST_CLASSES,
    Request,
    checked_bounds,
    checked_kind,
    checked_method,
    is_learned,
)
from meanprocess.downscaling._plain import model_from_plain, plain_model
from meanprocess.downscaling._questions import (
    AtSites,
    OverRegions,
    Piece,
    Sites,
    Values,
    bias_suffixes,
    feature_sets,
    nearest_of,
    sums_over,
)
from meanprocess.downscaling._tables import read_table_problem
from meanprocess.downscaling._tiles import compact_groups, spacing
from meanprocess.downscaling._units import Columns, Feature, Units, cell_means
from meanprocess.downscaling._validation import one_scale_up, scores

__all__ = [
    "MOST_CLASSES",
    "MOST_UNITS_IN_VIEW",
    "AtSites",
    "Columns",
    "Downscaler",
    "Explanation",
    "Feature",
    "Mediator",
    "Model",
    "Observations",
    "OverRegions",
    "Piece",
    "Problem",
    "Reading",
    "Request",
    "Scene",
    "Sites",
    "Source",
    "Surface",
    "Survey",
    "Units",
    "Values",
    "WholeField",
    "bias_suffixes",
    "cell_means",
    "checked_bounds",
    "checked_kind",
    "checked_method",
    "checked_values",
    "compact_groups",
    "compute",
    "condition",
    "contradictions",
    "feature_sets",
    "fit",
    "is_learned",
    "model_from_plain",
    "nearest_of",
    "one_scale_up",
    "persistence_of",
    "plain_model",
    "read_table_problem",
    "scores",
    "sharing",
    "spacing",
    "sums_over",
    "warn_of_shift",
    "wild_values",
    "without_wild",
]
