"""Dates in tables, and in formats that know only UTC or only text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from meanprocess.errors import InputError
from meanprocess.io._cells import as_values

_ISO_DATE = r"^(-?\d{4,})-(\d\d?)(?:-(\d\d?))?(?:[T ](\d\d?):(\d\d)(?::(\d\d))?)?"
_LOCAL_MIDNIGHT = r"\d{4}-\d\d-\d\d[T ]00:00(?::00)? ?[+-]\d\d:?\d\d"


def as_times(column: pd.Series, role: str, calendar: str | None = None) -> pd.Series:
    """Dates in UTC. Midnights keep their zone, since they name its days. Text is read on the `calendar`, if given.

    Steps that are plain numbers, labels or dates of another calendar stay as they are.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "M":
        return column
    if column.dtype.kind == "M" or pd.api.types.infer_dtype(column) in ("date", "datetime"):
        if isinstance(column.dtype, pd.DatetimeTZDtype) and column.dt.normalize().equals(column):
            return column
        return pd.to_datetime(column, utc=True).dt.tz_localize(None)
    if column.dtype == object and hasattr(column.iloc[0] if len(column) else None, "calendar"):
        return column
    text = column.astype("string").reset_index(drop=True)
    text = text.str.replace(r"^((?:1[89]|2\d)\d\d)([01]\d)([0-3]\d)(?:\.0)?$", r"\1-\2-\3", regex=True)
    text = text.str.replace(r"^(\d{4}-\d\d)$", r"\1-01", regex=True)
    if column.dtype.kind in "iuf" and not text.str.contains(r"\d-", na=True).all():
        return column
    if calendar and text.notna().all() and text.str.fullmatch(_ISO_DATE).all():
        try:
            return pd.Series(steps_from_text(text, calendar), column.index, dtype=object)
        except ValueError as error:
            raise InputError(f"{role} has a date that the {calendar} calendar lacks ({error}). Drop it.") from error
    if are_local_midnights(text):
        # With summer time there are two offsets, which no one zone can be made of.
        text = text.str[:10] if text.str[-6:].nunique() > 1 else text
        return pd.to_datetime(text, format="ISO8601").set_axis(column.index)
    times = as_values(text, f"The time of {role}", "row", None)
    return times.set_axis(column.index) if times.dtype.kind == "M" else column


def are_local_midnights(cells: pd.Series) -> bool:
    filled = cells.dropna()
    return all(
        len(each) and each.astype("string").str.fullmatch(_LOCAL_MIDNIGHT).all() for each in (filled[:1], filled)
    )


def steps_from_text(steps: Sequence[Any] | pd.Series, calendar: str | None) -> Any:
    """Steps that a record holds as text, as dates if they are that. A zone is dropped, which leaves the local time."""
    texts = pd.Series(steps, dtype=str)
    if calendar:
        fields = texts.str.extract(_ISO_DATE).fillna({2: "1"}).fillna("0").astype(int).to_numpy()
        dated: Any = cftime.datetime
        return [dated(*each, calendar=calendar) for each in fields]
    local = texts.where(texts.str.contains(":")).str.replace(r"[+-]\d\d:\d\d$", "", regex=True)
    dates = pd.to_datetime(local, format="ISO8601", errors="coerce")
    return dates.to_numpy() if dates.notna().all() else steps


def with_storable_times(result: xr.Dataset) -> xr.Dataset:
    """A time with a zone is stored in UTC, with the zone as an attribute; a period as its start, with bounds."""
    for name, coord in result.coords.items():
        if coord.ndim != 1:
            continue
        if isinstance(coord.dtype, pd.DatetimeTZDtype):
            dates = coord.to_index().tz_convert(None)
            result = result.assign_coords({name: (coord.dims, dates, coord.attrs | {"time_zone": str(coord.dtype.tz)})})
        elif isinstance(periods := result.indexes.get(name), pd.PeriodIndex):
            ends = np.column_stack([periods.start_time, (periods + 1).start_time])
            starts = (coord.dims, periods.start_time, coord.attrs | {"bounds": f"{name}_bnds"})
            result = result.assign_coords({name: starts, f"{name}_bnds": ((*coord.dims, "bnds"), ends)})
    return result
