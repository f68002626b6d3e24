"""From named columns of amounts and labels to the standardised arrays that kernels take."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from meanprocess._types import Array
from meanprocess.errors import InputError, listing

MOST_LABELS = 1000
# A spread this far below the values themselves is rounding error, as in 0.1 + 0.2 beside 0.3.
_ROUNDING = 1e-14
_AMOUNTS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")


def as_frame(data: Any, what: str) -> pd.DataFrame:
    """View an array, list, Series, dictionary or frame as a frame. Unnamed columns are numbered from zero.

    >>> as_frame([1.5, 2.5], "x").shape
    (2, 1)
    """
    if not isinstance(data, pd.DataFrame):
        try:
            data = _framed(data)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read {what} as a table ({error}). Give a row for each observation, in columns of one length."
            ) from error
    if data.columns.has_duplicates:
        repeated = data.columns[data.columns.duplicated()].unique()
        raise InputError(f"There are several columns named {listing(repeated)} in {what}. Give each its own name.")
    return data


def _framed(data: Any) -> pd.DataFrame:
    if isinstance(data, Mapping):
        return pd.DataFrame(dict(data))
    if isinstance(data, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(data).to_frame()
    if hasattr(data, "to_pandas"):
        return _framed(data.to_pandas())
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, list | tuple) and len({len(row) for row in data if isinstance(row, list | tuple)}) > 1:
        raise ValueError("its rows differ in length")
    if data is None or np.isscalar(data):
        raise TypeError(f"it is the single value {data!r}")
    return pd.DataFrame(data).infer_objects()


def frame_like(data: Any, names: Sequence[Hashable], what: str) -> pd.DataFrame:
    """A frame to set against the columns `names`. Arrays, and a Series beside one column, are matched by position."""
    frame = as_frame(data, what)
    unnamed = any(list(each) == list(range(len(names))) for each in (frame.columns, names))
    named_twice = isinstance(data, pd.DataFrame) and set(frame.columns) == set(names)
    by_position = len(frame.columns) == len(names) and (unnamed or isinstance(data, pd.Series)) and not named_twice
    return frame.set_axis(list(names), axis=1) if by_position else frame


def check_complete(frame: pd.DataFrame, names: tuple[Hashable, ...], what: str) -> None:
    """Check a frame before it is stacked with others, after which a message could no longer name it."""
    if not len(frame):
        raise InputError(f"There are no rows in {what}. Give some data.")
    _check_names(frame, names, what)
    _check_present(frame, what, allow_missing=False)


def pooled_frame(x: Any, y: Any) -> tuple[pd.DataFrame, int]:
    """Two samples of the same columns, one under the other, and the number of rows that came from `x`."""
    first = as_frame(x, "x")
    second = frame_like(y, first.columns, "y")
    for what, frame in (("x", first), ("y", second)):
        check_complete(frame, tuple(first.columns), what)
    labels = [name for name in first.columns if holds_labels(first[name], "x")]
    if mixed := [name for name in first.columns if holds_labels(second[name], "y") != (name in labels)]:
        raise InputError(f"Column {listing(mixed)} holds labels in one sample and numbers in the other. Convert one.")
    both = pd.concat([frame.astype(dict.fromkeys(labels, object)) for frame in (first, second)], ignore_index=True)
    return both.astype(dict.fromkeys(labels, "category")), len(first)


@dataclass(frozen=True)
class _Amount:
    centre: float
    scale: float


@dataclass(frozen=True)
class Encoder:
    """Turns frames into arrays, in the same way as the frame that it was fitted on.

    An amount becomes one standardised column, and a label one indicator column for each of its values. Either way,
    two typical rows that differ lie √2 apart.

    Attributes
    ----------
    names : tuple
        The frame's columns, in the order in which they are encoded.
    groups : tuple of lists
        For each of `names`, its columns in the array.
    classes : dict
        For each column of labels, its labels in the order of their indicators.

    Examples
    --------
    >>> frame = pd.DataFrame({"dose": [10.0, 30.0], "sex": ["m", "f"]})
    >>> Encoder.fit(frame, "the study")(frame)
    array([[-1.,  0.,  1.],
           [ 1.,  1.,  0.]])
    """

    what: str
    names: tuple[Hashable, ...]
    groups: tuple[list[int], ...]
    classes: Mapping[Hashable, tuple[Hashable, ...]]
    amounts: Mapping[Hashable, _Amount]
    allow_missing: bool = False

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, what: str, labels: Collection[Hashable] = (), *, allow_missing: bool = False
    ) -> Self:
        """Learn each column's scale or labels. `labels` names columns to take as labels whatever they hold."""
        if frame.empty:
            raise InputError(f"There are no {'rows' if len(frame.columns) else 'columns'} in {what}. Give some data.")
        _check_present(frame, what, allow_missing)
        groups, classes, amounts, width = [], {}, {}, 0
        for name, column in frame.items():
            if name in labels or holds_labels(column, what):
                classes[name] = _classes(column, what)
            else:
                amounts[name] = _standardisation(_numbers(column, what))
            size = len(classes[name]) if name in classes else 1
            groups.append(list(range(width, width + size)))
            width += size
        return cls(what, tuple(frame.columns), tuple(groups), classes, amounts, allow_missing)

    def __call__(self, frame: pd.DataFrame, what: str | None = None) -> Array:
        """Encode `frame`, which messages call `what`, as an array of shape (n_rows, n_array_columns)."""
        what = what or self.what
        _check_names(frame, self.names, what)
        _check_present(frame, what, self.allow_missing)
        encoded = np.zeros((len(frame), sum(map(len, self.groups))))
        for name, group in zip(self.names, self.groups, strict=True):
            column = frame[name]
            if name in self.amounts:
                encoded[:, group[0]] = (_numbers(column, what) - self.amounts[name].centre) / self.amounts[name].scale
                continue
            codes = pd.Index(self.classes[name], dtype=object).get_indexer(column.astype(object))
            if (strange := (codes < 0) & column.notna().to_numpy()).any():
                raise InputError(
                    f"Column {listing([name])} of {what} has the unknown label {listing(column[strange].unique())}. "
                    f"Choose from {listing(self.classes[name])}."
                )
            encoded[np.arange(len(frame)), group[0] + codes.clip(min=0)] = 1
            encoded[np.ix_(codes < 0, group)] = np.nan
        return encoded


def holds_labels(column: pd.Series, what: str) -> bool:
    """Whether a column holds labels. Numbers that have become text, through a typo say, are an error."""
    if isinstance(column.dtype, pd.CategoricalDtype) or types.is_bool_dtype(column):
        return True
    if not (types.is_object_dtype(column) or types.is_string_dtype(column)):
        return False
    if (kind := types.infer_dtype(column, skipna=True)) in (*_AMOUNTS, "boolean", "date", "datetime"):
        return bool(kind == "boolean")
    counts = column.dropna().astype(str).value_counts(sort=False)
    numbers = pd.to_numeric(counts.index.str.replace(",", "."), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    is_number = np.isfinite(numbers)
    cure = "or mark the column as labels with astype('category')"
    if not is_number.all() and counts[is_number].sum() > counts[~is_number].sum():
        raise InputError(
            f"Column {listing([column.name])} of {what} holds numbers, but also {listing(counts.index[~is_number])}. "
            f"Correct those values, {cure}."
        )
    if is_number.all() and (numbers % 1).any():
        raise InputError(
            f"Column {listing([column.name])} of {what} holds numbers as text. Convert it with pd.to_numeric, {cure}."
        )
    return True


def _check_names(frame: pd.DataFrame, names: tuple[Hashable, ...], what: str) -> None:
    lacking = [name for name in names if name not in frame.columns]
    extra = [name for name in frame.columns if name not in names]
    faults = [f"{listing(each)} {fault}" for each, fault in ((lacking, "missing"), (extra, "extra")) if each]
    if faults:
        raise InputError(f"The columns of {what} do not match: {'; '.join(faults)}. Give {listing(names)}.")


def _check_present(frame: pd.DataFrame, what: str, allow_missing: bool) -> None:
    if not allow_missing and (counts := pd.isna(frame).to_numpy().sum(axis=0)).any():
        gaps = [f"{count} in column {listing([name])}" for name, count in zip(frame, counts, strict=True) if count]
        where = ", ".join(gaps[:6]) + (f" and {len(gaps) - 6} more columns" if len(gaps) > 6 else "")
        raise InputError(f"There are missing values in {what}: {where}. Drop those rows, or fill them in.")


def _classes(column: pd.Series, what: str) -> tuple[Hashable, ...]:
    found = column.dropna().drop_duplicates().tolist()
    if not found:
        raise InputError(f"Column {listing([column.name])} of {what} is empty. Leave it out.")
    if len(found) > MOST_LABELS:
        raise InputError(
            f"Column {listing([column.name])} of {what} has {len(found):,} different labels, and the limit is "
            f"{MOST_LABELS:,}. Leave it out if it identifies rows, or convert it to numbers or dates."
        )
    return tuple(sorted(found, key=lambda label: (0, label, "") if types.is_number(label) else (1, 0, str(label))))


def _numbers(column: pd.Series, what: str) -> Array:
    where = f"Column {listing([column.name])} of {what}"
    if types.infer_dtype(column, skipna=True) in ("date", "datetime", "datetime64"):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    numbers = pd.to_numeric(column, errors="coerce")
    if types.is_complex_dtype(numbers):
        raise InputError(f"{where} holds complex numbers. Give the real and imaginary parts as two columns.")
    if (strange := numbers.isna() & column.notna()).any():
        raise InputError(f"{where} should hold numbers, but has {listing(column[strange].unique())}. Correct them.")
    values: Array = numbers.to_numpy(np.float64, na_value=np.nan)
    if np.isinf(values).any():
        raise InputError(f"{where} has infinite values. Drop those rows, or give finite values.")
    return values


def _standardisation(values: Array) -> _Amount:
    present = values[~np.isnan(values)]
    size = float(np.abs(present).max(initial=0))
    if not size:
        return _Amount(0.0, 1.0)
    # Dividing by the largest value first keeps the squares from overflowing or vanishing.
    centre, spread = float(np.mean(present / size)), float(np.std(present / size))
    return _Amount(centre * size, size * (spread if spread > _ROUNDING else 1.0))
