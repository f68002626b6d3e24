"""A contrast within each subgroup."""

import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from meanprocess.causal._analysis import Analysis
from meanprocess.causal._mixture import Mixture
from meanprocess.causal._roles import names
from meanprocess.causal._studies import usable_rows
from meanprocess.columns import holds_labels
from meanprocess.errors import InputError, MeanprocessWarning, listing, warn

MOST_SUBGROUPS = 100
_MOST_AMOUNTS = 10


def contrast_by(
    whole: Mixture, first: pd.DataFrame, second: pd.DataFrame | None, pair: list[Any], by: list[Hashable], level: float
) -> pd.DataFrame:
    """Each subgroup of the first study is fitted alone, so that none is shrunk towards the others."""
    missing = whole.leading.settings.missing
    first = usable_rows(first, by, "the study" if second is None else "the first study", missing)
    if second is not None:
        second = usable_rows(second, [name for name in by if name in second], "the second study", missing)
    subgroups = first.groupby([_bands(first[name]) for name in by], observed=True)
    if subgroups.ngroups > MOST_SUBGROUPS:
        raise InputError(
            f"There are {subgroups.ngroups:,} subgroups by {listing(by)}, and the limit is {MOST_SUBGROUPS}. "
            "Merge some."
        )
    rows, failures = [], []
    for key, members in subgroups:
        try:
            within = Mixture([_refit(each, members, second, by) for each in whole.analyses], whole.weights)
            rows.append(within.contrast(*pair).table(level).assign(rows=len(within.treatment.seen)))
        except InputError as error:
            failures.append(f"There is no estimate where {listing(by)} is {listing(key)}. {error}")
            rows.append(pd.DataFrame({"mean": [np.nan], "rows": len(members)}))
    if len(failures) == len(rows):
        raise InputError(failures[0])
    for failure in failures:
        warn(failure)
    table = pd.concat(rows).set_axis(subgroups.size().index)
    return table[[*table.columns.drop("rows"), "rows"]]


def _bands(column: pd.Series) -> pd.Series:
    """Labels and a few amounts are subgroups already. Many amounts are cut at their quartiles."""
    if holds_labels(column, "the study") or column.nunique() <= _MOST_AMOUNTS:
        return column
    return pd.qcut(column, 4, duplicates="drop")


def _refit(whole: Analysis, members: pd.DataFrame, second: pd.DataFrame | None, by: list[Hashable]) -> Analysis:
    # The mediators may mean something else for the outcome in each subgroup, which the second study can show.
    recorded = [name for name in by if second is not None and name in second]
    roles = replace(whole.roles, shared=names([*whole.roles.shared, *recorded]))
    with warnings.catch_warnings():
        # The whole fit has counted the rows with gaps, and the table counts those that are left.
        warnings.filterwarnings("ignore", "Dropped", MeanprocessWarning)
        return Analysis(roles, members, second, whole.settings)
