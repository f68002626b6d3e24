"""The probability model: components, their memories, sources, and how all of them are learned. It knows no tiles."""

from meanprocess.downscaling.model._climate import FEWEST_YEARS, Mapping, MappingError, Sample, nearby_means
from meanprocess.downscaling.model._components import (
    FIELD,
    Component,
    Features,
    Local,
    OwnEffect,
    Patterns,
    Points,
    RowError,
    Rows,
    SmoothError,
    Structure,
    dense,
    identities,
    white_features,
)
from meanprocess.downscaling.model._footprint_learning import WIDTHS, Screen, Width, given_width, learned_width
from meanprocess.downscaling.model._footprints import (
    Footprint,
    Parts,
    SourceGrid,
    own_columns,
    reach_of,
    seen_means,
    split_for,
)
from meanprocess.downscaling.model._history import History, Record, cell_pasts, filled, pasts
from meanprocess.downscaling.model._lapse_rates import LapseRates
from meanprocess.downscaling.model._lasting import Lasting
from meanprocess.downscaling.model._learning import average_risks, learn_prior, with_own_effect
from meanprocess.downscaling.model._memory import FRESH, MEMORIES, STATE_MEMORIES, Levels, Memory, Shares, Timeline
from meanprocess.downscaling.model._memory_learning import learn_memories
from meanprocess.downscaling.model._model import LEAST_VARIANCE, Model, Prior, SliceGroup
from meanprocess.downscaling.model._observations import (
    Observations,
    Source,
    checked_values,
    wild_values,
    with_outliers_named,
)
from meanprocess.downscaling.model._pairing import Run, climates_differ, follows
from meanprocess.downscaling.model._patches import (
    Batch,
    Patch,
    batches_of,
    crowding,
    learn_history,
    past_batches,
    rows_of,
)
from meanprocess.downscaling.model._plain import model_from_plain, plain_model
from meanprocess.downscaling.model._residuals import Residuals, aligned, behind_link, standardised, standardised_counts
from meanprocess.downscaling.model._selection import selected
from meanprocess.downscaling.model._sites import Sites, nearest_of
from meanprocess.downscaling.model._units import Columns, Feature, Scaling, Units, cell_means, normalised
from meanprocess.downscaling.model._warps import learn_link, learn_warps

__all__ = [
    "FEWEST_YEARS",
    "FIELD",
    "FRESH",
    "LEAST_VARIANCE",
    "MEMORIES",
    "STATE_MEMORIES",
    "WIDTHS",
    "Batch",
    "Columns",
    "Component",
    "Feature",
    "Features",
    "Footprint",
    "History",
    "LapseRates",
    "Lasting",
    "Levels",
    "Local",
    "Mapping",
    "MappingError",
    "Memory",
    "Model",
    "Observations",
    "OwnEffect",
    "Parts",
    "Patch",
    "Patterns",
    "Points",
    "Prior",
    "Record",
    "Residuals",
    "RowError",
    "Rows",
    "Run",
    "Sample",
    "Scaling",
    "Screen",
    "Shares",
    "Sites",
    "SliceGroup",
    "SmoothError",
    "Source",
    "SourceGrid",
    "Structure",
    "Timeline",
    "Units",
    "Width",
    "aligned",
    "average_risks",
    "batches_of",
    "behind_link",
    "cell_means",
    "cell_pasts",
    "checked_values",
    "climates_differ",
    "crowding",
    "dense",
    "filled",
    "follows",
    "given_width",
    "identities",
    "learn_history",
    "learn_link",
    "learn_memories",
    "learn_prior",
    "learn_warps",
    "learned_width",
    "model_from_plain",
    "nearby_means",
    "nearest_of",
    "normalised",
    "own_columns",
    "past_batches",
    "pasts",
    "plain_model",
    "reach_of",
    "rows_of",
    "seen_means",
    "selected",
    "split_for",
    "standardised",
    "standardised_counts",
    "white_features",
    "wild_values",
    "with_outliers_named",
    "with_own_effect",
]
