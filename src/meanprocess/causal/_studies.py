"""The door: two data frames are checked once, and become standardised arrays in an order of their own."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from meanprocess._types import Array, Indices
from meanprocess.causal._encoding import check_size, encode, encoder_for
from meanprocess.causal._roles import Roles
from meanprocess.causal._treatment import Treatment
from meanprocess.causal._variables import OutcomeStudy, TreatmentStudy, Variables
from meanprocess.columns import Encoder, holds_labels
from meanprocess.errors import InputError, listing, unknown, warn

FEWEST_ROWS, MOST_ROWS = 10, 2_000_000
_FEW_GROUPS = 15


@dataclass(frozen=True, eq=False)
class Studies:
    """The outcome in the user's units is `centre` + `scale` × the outcome in the arrays."""

    first: TreatmentStudy
    second: OutcomeStudy | None
    treatment: Treatment
    adjusted: tuple[Hashable, ...]
    centre: float
    scale: float


def prepare(roles: Roles, first: pd.DataFrame, second: pd.DataFrame | None, missing: str) -> Studies:
    frames = _checked(roles, first, second, missing)
    (what, first), (source_name, source) = next(iter(frames.items())), list(frames.items())[-1]
    outcomes = _outcomes(source, roles.outcome, source_name)
    centre, scale = float(outcomes.mean()), float(outcomes.std())

    anchor = outcomes if second is None else _anchor(first, roles.mediators)
    adjusted = tuple(name for name in roles.adjust if first[name].nunique() > 1)
    own = [encoder_for({what: first}, part, anchor) for part in ([roles.treatment], adjusted, roles.frontdoor)]
    pooled = [encoder_for(frames, part, anchor) for part in (roles.mediators, roles.shared)]
    check_size([*own, *pooled], max(map(len, frames.values())))

    def arrays(name: str, encoders: list[Encoder | None]) -> tuple[list[Variables], Array, Indices | None]:
        parts = [encode(encoder, frames[name], name) for encoder in encoders]
        outcome = (_outcomes(frames[name], roles.outcome, name) - centre) / scale
        return _sorted(parts, outcome, _clusters(frames[name], roles.groups, name))

    (treatment, adjust, frontdoor, mediators, shared), outcome, clusters = arrays(what, own + pooled)
    treated = TreatmentStudy(treatment, adjust, frontdoor, mediators, shared, outcome, clusters)
    _require_overlap(treated, roles)
    observed = None
    if second is not None:
        (mediators, shared), outcome, clusters = arrays(source_name, pooled)
        observed = OutcomeStudy(mediators, shared, outcome, clusters)
    assert own[0]
    return Studies(treated, observed, Treatment(first[roles.treatment], own[0]), adjusted, centre, scale)


def _checked(roles: Roles, first: pd.DataFrame, second: pd.DataFrame | None, missing: str) -> dict[str, pd.DataFrame]:
    """The usable rows of each study, under the name that messages give it."""

    def usable(frame: pd.DataFrame, varying: list[Hashable], others: list[Hashable], what: str) -> pd.DataFrame:
        frame = usable_rows(frame, varying + others, what, missing)
        for name in varying:
            if frame[name].nunique() < 2:
                raise InputError(
                    f"Column {listing([name])} of {what} is constant, so nothing can be learned from it. "
                    "Give rows in which it differs."
                )
        return frame

    causes, groups = [roles.treatment, *roles.frontdoor], [] if roles.groups is None else [roles.groups]
    if second is None:
        return {"the study": usable(first, [*causes, roles.outcome], [*roles.adjust, *groups], "the study")}
    in_first = [*roles.mediators, *roles.adjust, *roles.shared, *groups]
    in_second = [*roles.shared, *(name for name in groups if name in second)]
    return {
        "the first study": usable(first, causes, in_first, "the first study"),
        "the second study": usable(second, [*roles.mediators, roles.outcome], in_second, "the second study"),
    }


def _require_overlap(study: TreatmentStudy, roles: Roles) -> None:
    free = study.treatment.residual(study.adjust)
    if np.linalg.matrix_rank(free.T @ free / len(free), tol=1e-8) < max(1, free.shape[1] - 1):
        raise InputError(
            f"The effect is not identified: {listing([roles.treatment])} follows from {listing(roles.adjust)}, so no "
            "like rows were treated differently. Adjust for less."
        )


def usable_rows(frame: pd.DataFrame, columns: Sequence[Hashable], what: str, missing: str) -> pd.DataFrame:
    """The rows that have all of `columns`. Others are an error or are counted aloud, as `missing` says."""
    for name in columns:
        if name not in frame:
            raise unknown("column", name, frame.columns, what)
    if len(frame) > MOST_ROWS:
        raise InputError(
            f"There are {len(frame):,} rows in {what}, and the limit is {MOST_ROWS:,}. Use a random sample."
        )
    gaps = frame[list(dict.fromkeys(columns))].isna()
    if lost := int(gaps.any(axis=1).sum()):
        where = ", ".join(f"{count:,} in {listing([name])}" for name, count in gaps.sum().items() if count)
        if missing == "raise":
            raise InputError(
                f"Values are missing in {lost:,} of the {len(frame):,} rows of {what}: {where}. "
                "Fill them in, or leave those rows out with missing='drop' (--missing drop)."
            )
        warn(f"Dropped {lost:,} of the {len(frame):,} rows of {what} for missing values: {where}.")
        frame = frame[~gaps.any(axis=1).to_numpy()]
    if len(frame) < FEWEST_ROWS:
        raise InputError(f"There are too few rows in {what}: {len(frame)} can be used. Give at least {FEWEST_ROWS}.")
    return frame


def _outcomes(frame: pd.DataFrame, name: Hashable, what: str) -> Array:
    """As numbers, with NaN where there is none."""
    if name not in frame or frame[name].isna().all():
        return np.full(len(frame), np.nan)
    column = frame[name]
    yes_or_no = types.infer_dtype(column.dropna().astype(object)) == "boolean"
    if not yes_or_no and (holds_labels(column, what) or column.dtype.kind in "mMc"):
        raise InputError(
            f"The outcome {listing([name])} of {what} holds {listing(column.dropna().unique())}, which cannot be "
            "averaged. Give numbers: 1 and 0 for an event."
        )
    values: Array = column.astype(object).where(column.notna(), np.nan).to_numpy(np.float64)
    if np.isinf(values).any():
        raise InputError(f"Column {listing([name])} of {what} has infinite values. Drop those rows.")
    return values


def _anchor(frame: pd.DataFrame, columns: Sequence[Hashable]) -> Array:
    amounts = frame[list(columns)].select_dtypes("number")
    return np.asarray(amounts.rank().sum(axis=1), dtype=np.float64)


def _clusters(frame: pd.DataFrame, name: Hashable | None, what: str) -> Indices | None:
    if name is None or name not in frame:
        return None
    codes, found = pd.factorize(frame[name].astype(str), sort=True)
    if len(found) < 3:
        raise InputError(
            f"Column {listing([name])} of {what} makes {len(found)} groups. Give 3 or more, or adjust for it."
        )
    if len(found) < _FEW_GROUPS:
        warn(f"There are only {len(found)} groups in {what}, so the error bars are themselves rough.")
    return np.asarray(codes)


def _sorted(
    parts: list[Variables], outcome: Array, clusters: Indices | None
) -> tuple[list[Variables], Array, Indices | None]:
    """Sorted rows make every sample that is drawn later independent of the order in the file."""
    keys = [*(column for part in parts for column in part.points.T), np.nan_to_num(outcome)]
    order = np.lexsort(keys if clusters is None else [clusters, *keys])
    renumbered = None if clusters is None else pd.factorize(clusters[order])[0]
    return [part.take(order) for part in parts], outcome[order], renumbered
