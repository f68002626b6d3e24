"""From named columns of amounts and labels to the standardised arrays that kernels take."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas.api import types

from meanprocess._types import Array
from meanprocess.errors import InputError, listing, warn

MOST_LABELS = 1000
# A spread this far below the values themselves is rounding error, as in 0.1 + 0.2 beside 0.3.
_ROUNDING = 1e-14
_AMOUNTS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
# Wild values are few, and this many times as far from the median as any other, with odds this low of an honest tail.
_WILD_SHARE, _WILD_GAP, _WILD_ODDS = 0.05, 15.0, 1e-3
# One code for a missing value, such as −999, can fill many more rows than slips do.
_CODE_SHARE = 0.3
_TAIL_VALUES = 20
_FEWEST_TO_JUDGE = 8
# No kernel can tell this distance from a greater one, whose square might overflow.
_FARTHEST = 1e9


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
    return _with_numpy_dtypes(data)


def _with_numpy_dtypes(frame: pd.DataFrame) -> pd.DataFrame:
    if all(isinstance(dtype, np.dtype | pd.CategoricalDtype) for dtype in frame.dtypes):
        return frame
    plain = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        plain.isetitem(position, _with_numpy_dtype(column))
    return plain


def _with_numpy_dtype(column: pd.Series) -> pd.Series:
    """An Arrow, nullable or sparse column as pandas would hold it by default, so that one set of rules reads all."""
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return _with_numpy_dtype(column.array.__arrow_array__().to_pandas().set_axis(column.index).rename(column.name))
    if isinstance(dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(dtype, pd.IntervalDtype):
        return column.astype("category")
    if isinstance(dtype, np.dtype) or getattr(dtype, "na_value", None) is not pd.NA:
        return column
    if dtype.kind in "biu" and not column.hasnans:
        return column.astype(dtype.numpy_dtype)
    values = column.to_numpy(np.float64 if dtype.kind in "iuf" else object, na_value=np.nan)
    return pd.Series(values, column.index, name=column.name)


def _framed(data: Any) -> pd.DataFrame:
    if hasattr(data, "toarray"):
        raise TypeError("it is a sparse matrix, which toarray() would convert")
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
    return pd.DataFrame(np.asanyarray(data) if hasattr(data, "__array__") else data).infer_objects()


def frame_like(data: Any, names: Sequence[Hashable], what: str) -> pd.DataFrame:
    """A frame to set against the columns `names`. Arrays, and a Series beside one column, are matched by position."""
    frame = as_frame(data, what)
    unnamed = any(list(each) == list(range(len(names))) for each in (frame.columns, names))
    named_twice = isinstance(data, pd.DataFrame) and set(frame.columns) == set(names)
    by_position = len(frame.columns) == len(names) and (unnamed or isinstance(data, pd.Series)) and not named_twice
    return frame.set_axis(list(names), axis=1) if by_position else frame


def check_complete(frame: pd.DataFrame, names: tuple[Hashable, ...], what: str, *, allow_missing: bool = False) -> None:
    """Check a frame before it is stacked with others, after which a message could no longer name it."""
    if not len(frame):
        raise InputError(f"There are no rows in {what}. Give some data.")
    _check_names(frame, names, what)
    _check_present(frame, what, allow_missing)


def pooled_frame(x: Any, y: Any) -> tuple[pd.DataFrame, int]:
    """Two samples of the same columns, one under the other, and the number of rows that came from `x`."""
    frame, sizes = pool({"x": x, "y": y})
    return frame, sizes[0]


def pool(samples: Mapping[str, Any], *, allow_missing: bool = False) -> tuple[pd.DataFrame, list[int]]:
    """Named samples of the same columns, each under the last, and their sizes. Rows are indexed by sample and row.

    >>> pool({"old": [7, 8], "new": ["7", "9"]})[0][0].tolist()
    [7, 8, 7, '9']
    """
    frames: dict[str, pd.DataFrame] = {}
    names: tuple[Hashable, ...] = ()
    for what, data in samples.items():
        frame = frame_like(data, names, what) if frames else as_frame(data, what)
        names = names if frames else tuple(frame.columns)
        check_complete(frame, names, what, allow_missing=allow_missing)
        frames[what] = frame
    sizes = [len(frame) for frame in frames.values()]
    rows = pd.MultiIndex.from_arrays(
        [
            pd.Categorical.from_codes(np.repeat(np.arange(len(sizes)), sizes), list(frames)),
            np.concatenate([frame.index.to_flat_index().to_numpy(object) for frame in frames.values()]),
        ],
        names=["sample", "row"],
    )
    stacked = {name: _stacked({what: frame[name] for what, frame in frames.items()}).array for name in names}
    return pd.DataFrame(stacked, index=rows), sizes


def _stacked(parts: Mapping[str, pd.Series]) -> pd.Series:
    labelled = {what: holds_labels(part, what) for what, part in parts.items() if part.notna().any()}
    if not any(labelled.values()):
        if len({holds_times(parts[what]) for what in labelled}) > 1:
            name = listing([parts[next(iter(labelled))].name])
            raise InputError(f"Column {name} holds times in one sample and numbers in another. Convert one.")
        return pd.Series(np.concatenate(_in_one_precision(parts)))
    column = pd.concat([part.astype(object) for part in parts.values()], ignore_index=True)
    known = {label_text(label) for what in labelled if labelled[what] for label in parts[what].dropna().unique()}
    for what in labelled:
        # Whole numbers beside the same numbers as text are codes that one file's reader took for amounts.
        if not labelled[what] and (
            (numbers(parts[what], what) % 1 > 0).any() or known.isdisjoint(map(label_text, parts[what].unique()))
        ):
            name = listing([parts[what].name])
            raise InputError(f"Column {name} holds labels in one sample and numbers in the other. Convert one.")
    labels = _distinct_labels(column)
    return pd.Series(pd.Categorical.from_codes(label_codes(column, labels), pd.Index(labels, dtype=object)))


def _in_one_precision(parts: Mapping[str, pd.Series]) -> list[Array]:
    """Each sample's numbers. One that another sample holds in single precision becomes that very number.

    >>> first, second = _in_one_precision({"a": pd.Series([0.1], dtype="float32"), "b": pd.Series([0.1, 0.2])})
    >>> bool(first[0] == second[0]), float(second[1])
    (True, 0.2)
    """
    samples = [numbers(part, what) for what, part in parts.items()]
    with np.errstate(over="ignore"):
        rounded = [values.astype(np.float32) for values in samples]
    # Widening hides the type, but fractions that single precision holds exactly give it away.
    single = [
        part.dtype == np.float32 or (np.array_equal(values, short, equal_nan=True) and (values % 1 > 0).any())
        for part, values, short in zip(parts.values(), samples, rounded, strict=True)
    ]
    if all(single) or not any(single):
        return samples
    held = np.concatenate([short for short, is_single in zip(rounded, single, strict=True) if is_single])
    return [np.where(np.isin(short, held), short, values) for values, short in zip(samples, rounded, strict=True)]


@dataclass(frozen=True)
class _Amount:
    centre: float
    scale: float


@dataclass(frozen=True)
class Encoder:
    """Turns frames into arrays, in the same way as the frame that it was fitted on.

    An amount becomes one standardised column, and a label one indicator column for each of its values. Either way,
    two typical rows that differ lie √2 apart. Wild values get a warning, and have no say in their column's scale.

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
        frame = _with_numpy_dtypes(frame)
        _check_present(frame, what, allow_missing)
        groups, classes, amounts, width = [], {}, {}, 0
        for name, column in frame.items():
            if name in labels or holds_labels(column, what):
                classes[name] = _classes(column, what)
            else:
                values = numbers(column, what)
                warn_of_outliers(values, f"Column {listing([name])} of {what}", column.index)
                amounts[name] = _Amount(*standardisation(values))
            size = len(classes[name]) if name in classes else 1
            groups.append(list(range(width, width + size)))
            width += size
        return cls(what, tuple(frame.columns), tuple(groups), classes, amounts, allow_missing)

    def __call__(self, frame: pd.DataFrame, what: str | None = None) -> Array:
        """Encode `frame`, which messages call `what`, as an array of shape (n_rows, n_array_columns)."""
        what, frame = what or self.what, _with_numpy_dtypes(frame)
        _check_names(frame, self.names, what)
        _check_present(frame, what, self.allow_missing)
        encoded = np.zeros((len(frame), sum(map(len, self.groups))))
        for name, group in zip(self.names, self.groups, strict=True):
            column = frame[name]
            if name in self.amounts:
                standardised = (numbers(column, what) - self.amounts[name].centre) / self.amounts[name].scale
                encoded[:, group[0]] = standardised.clip(-_FARTHEST, _FARTHEST)
                continue
            codes = label_codes(column, self.classes[name])
            if (strange := (codes < 0) & column.notna().to_numpy()).any():
                raise InputError(
                    f"Column {listing([name])} of {what} has the unknown label {listing(column[strange].unique())}. "
                    f"Choose from {listing(self.classes[name])}."
                )
            encoded[np.arange(len(frame)), group[0] + codes.clip(min=0)] = 1
            encoded[codes < 0, group[0] : group[-1] + 1] = np.nan
        return encoded


def holds_labels(column: pd.Series, what: str) -> bool:
    """Whether a column holds labels. Numbers that have become text, through a typo say, are an error."""
    column = _with_numpy_dtype(column)
    if isinstance(column.dtype, pd.CategoricalDtype) or types.is_bool_dtype(column):
        return True
    if not (types.is_object_dtype(column) or types.is_string_dtype(column)):
        return False
    if (kind := types.infer_dtype(column, skipna=True)) in (*_AMOUNTS, "boolean", "date", "datetime"):
        return bool(kind == "boolean")
    if kind.startswith("mixed") and not column.map(types.is_hashable).all():
        raise InputError(
            f"Column {listing([column.name])} of {what} holds lists or the like. Give one value in each cell."
        )
    counts = column.dropna().astype(str).value_counts(sort=False)
    parsed = pd.to_numeric(counts.index.str.replace(",", "."), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    is_number = np.isfinite(parsed)
    cure = "or mark the column as labels with astype('category')"
    if not is_number.all() and counts[is_number].sum() > counts[~is_number].sum():
        raise InputError(
            f"Column {listing([column.name])} of {what} holds numbers, but also {listing(counts.index[~is_number])}. "
            f"Correct those values, {cure}."
        )
    if is_number.all() and (parsed % 1).any():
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
        raise InputError(
            f"There are missing values in {what}: {where}. Drop the rows with blanks or NaN, or fill them in."
        )


def label_text(label: object) -> str:
    """A label as text, by which labels that differ only in type are known to be one.

    >>> {label_text(each) for each in (7, 7.0, "7", "7.0", b"7")}
    {'7'}
    """
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal():
        return text[:-2]
    return {"True": "1", "False": "0"}.get(text, text)


def label_codes(column: pd.Series, labels: Sequence[Hashable]) -> NDArray[np.intp]:
    """Each row's place among `labels`, or −1 where it is blank or none of them."""
    codes, found = pd.factorize(column)
    places = {label_text(label): place for place, label in enumerate(labels)}
    coded: NDArray[np.intp] = np.array([places.get(label_text(label), -1) for label in found] + [-1], np.intp)[codes]
    return coded


def _distinct_labels(column: pd.Series) -> list[Hashable]:
    """One spelling of each label. Numbers go before text, so that the order of the rows does not choose it."""
    spellings: dict[str, Hashable] = {}
    for label in sorted(column.dropna().drop_duplicates().tolist(), key=lambda label: isinstance(label, str | bytes)):
        spellings.setdefault(label_text(label), label)
    return list(spellings.values())


def _classes(column: pd.Series, what: str) -> tuple[Hashable, ...]:
    found = _distinct_labels(column)
    if not found:
        raise InputError(f"Column {listing([column.name])} of {what} is empty. Leave it out.")
    if len(found) > MOST_LABELS:
        raise InputError(
            f"Column {listing([column.name])} of {what} has {len(found):,} different labels, and the limit is "
            f"{MOST_LABELS:,}. Leave it out if it identifies rows, or convert it to numbers or dates."
        )
    return tuple(sorted(found, key=lambda label: (0, label, "") if types.is_number(label) else (1, 0, str(label))))


def holds_times(column: pd.Series) -> bool:
    return types.infer_dtype(column, skipna=True) in ("date", "datetime", "datetime64")


def numbers(column: pd.Series, what: str) -> Array:
    """A column of amounts as floats, with NaN for blanks. Times and durations are in seconds."""
    where, column = f"Column {listing([column.name])} of {what}", _with_numpy_dtype(column)
    if holds_times(column):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    parsed = pd.to_numeric(column, errors="coerce")
    if types.is_complex_dtype(parsed):
        raise InputError(f"{where} holds complex numbers. Give the real and imaginary parts as two columns.")
    if (strange := parsed.isna().to_numpy() & column.notna().to_numpy()).any():
        raise InputError(f"{where} should hold numbers, but has {listing(column[strange].unique())}. Correct them.")
    values: Array = parsed.to_numpy(np.float64, na_value=np.nan)
    if np.isinf(values).any():
        raise InputError(f"{where} has infinite values. Drop those rows, or give finite values.")
    return values


def outlying(values: ArrayLike) -> NDArray[np.bool_]:
    """Mark the few values that lie so far beyond all others that they can hardly be measurements of the same thing.

    The gap is judged against the tail of the other values, so a heavy tail is not outlying, nor is a rare indicator.
    The mask has the shape of `values`, and is False at NaN.

    >>> np.flatnonzero(outlying([0.1, 0.5, -9999, 0.3, 0.9, np.nan, 0.2, 0.7, 0.6, 0.4]))
    array([2])
    """
    values = np.asarray(values, np.float64)
    present = values[np.isfinite(values)]
    if len(present) < _FEWEST_TO_JUDGE:
        return np.zeros(values.shape, bool)
    median = np.median(present)
    distances = np.abs(present - median)
    distances = np.sort(distances[distances > _ROUNDING * abs(median)])[::-1]
    most = math.ceil(_WILD_SHARE * len(present))
    farthest = present[np.abs(present - median).argmax()]
    if farthest and (repeats := np.count_nonzero(present == farthest)) <= _CODE_SHARE * len(present):
        most = max(most, int(repeats))
    gaps = -np.diff(np.log(distances[: most + _TAIL_VALUES + 1]))
    for last in np.flatnonzero(gaps[:most] > math.log(_WILD_GAP))[::-1]:
        # In a power-law tail, rank times log gap is exponential, with one mean at every rank (Hill 1975).
        tail = gaps[last + 1 :][: min(_TAIL_VALUES, (len(distances) - last) // 2)]
        if len(tail) and gaps[last] > (tail @ np.arange(1, len(tail) + 1)) * (_WILD_ODDS ** (-1 / len(tail)) - 1):
            return np.asarray(np.abs(values - median) >= distances[last])
    return np.zeros(values.shape, bool)


def warn_of_outliers(values: ArrayLike, where: str, rows: Any = None, row_word: str = "row") -> None:
    """Name the outliers of one column, if any. `where` begins the sentence, and `rows` holds the rows' names."""
    values = np.ravel(np.asarray(values, np.float64))
    mask = outlying(values)
    if not mask.any():
        return
    places = np.flatnonzero(mask)
    named = [str(place if rows is None else rows[place]) for place in places[:3]]
    if getattr(rows, "names", None) == ["sample", "row"]:
        named = [f"{row} of {sample}" for sample, row in rows[places[:3]]]
    found = ", ".join(f"{values[place]:.7g} in {row_word} {name}" for place, name in zip(places, named, strict=False))
    more = f" and {len(places) - 3:,} more like them" if len(places) > 3 else ""
    warn(
        f"{where} has {found}{more}, while all other values lie between {np.nanmin(values[~mask]):.4g} and "
        f"{np.nanmax(values[~mask]):.4g}. If that is a slip, or a code for a missing value, correct it or leave it out."
    )


def standardisation(values: ArrayLike) -> tuple[float, float]:
    """The mean and standard deviation of the values that are neither NaN nor outliers. The scale is never zero.

    >>> standardisation([2, 4, 2, 4, 2, 4, 2, 4, np.nan, 9999])
    (3.0, 1.0)
    """
    values = np.asarray(values, np.float64)
    ordinary = values[~np.isnan(values) & ~outlying(values)]
    size = float(np.abs(ordinary).max(initial=0))
    if not size:
        return 0.0, 1.0
    # Dividing by the largest value first keeps the squares from overflowing or vanishing.
    centre, spread = float(np.mean(ordinary / size)), float(np.std(ordinary / size))
    return centre * size, size * (spread if spread > _ROUNDING else 1.0)
