"""The probability model: components, their memories, sources, and how all of them are learned. It knows no tiles."""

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
from meanprocess.downscaling.model._history import History, Record, cell_pasts, date_levels, filled, pasts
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

__all__ = [
    "FIELD",
    "FRESH",
    "LEAST_VARIANCE",
    "MEMORIES",
    "STATE_MEMORIES",
    "Batch",
    "Columns",
    "Component",
    "Feature",
    "Features",
    "History",
    "Lasting",
    "Levels",
    "Local",
    "Memory",
    "Model",
    "Observations",
    "OwnEffect",
    "Patch",
    "Patterns",
    "Points",
    "Prior",
    "Record",
    "Residuals",
    "RowError",
    "Rows",
    "Scaling",
    "Shares",
    "Sites",
    "SliceGroup",
    "SmoothError",
    "Source",
    "Structure",
    "Timeline",
    "Units",
    "aligned",
    "average_risks",
    "batches_of",
    "behind_link",
    "cell_means",
    "cell_pasts",
    "checked_values",
    "crowding",
    "date_levels",
    "dense",
    "filled",
    "identities",
    "learn_history",
    "learn_memories",
    "learn_prior",
    "model_from_plain",
    "nearest_of",
    "normalised",
    "past_batches",
    "pasts",
    "plain_model",
    "rows_of",
    "selected",
    "standardised",
    "standardised_counts",
    "white_features",
    "wild_values",
    "with_outliers_named",
    "with_own_effect",
]
