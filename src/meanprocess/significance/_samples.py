"""Checking a test's data, and putting it in a form that forgets units and the order of rows and columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from meanprocess._types import Array, Indices
from meanprocess.columns import Encoder, as_frame, pooled_frame
from meanprocess.errors import InputError, listing, warn

MOST_ROWS = 10_000_000
MOST_VALUES = 100_000_000
# Among fewer rows, labels can all differ by chance.
_FEWEST_IDENTIFIERS = 10


def paired(variables: Mapping[str, Any], least_rows: int, rng: np.random.Generator) -> list[Array]:
    """Encode variables whose rows belong together, each as an array of shape (n_rows, n_varying_columns)."""
    frames = {name: as_frame(data, name) for name, data in variables.items()}
    lengths = {name: len(frame) for name, frame in frames.items()}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"The numbers of rows differ: {counts}. Give one row of each for every observation.")
    _check_rows(" and ".join(frames), min(lengths.values()), least_rows)
    indexes = [data.index for data in variables.values() if isinstance(data, pd.Series | pd.DataFrame)]
    if any(not index.equals(indexes[0]) and index.isin(indexes[0]).all() for index in indexes[1:]):
        warn("The indexes hold the same labels in different orders. Rows are paired by position, not by label.")
    return _shuffled(_encoded(frames), rng)


def pooled(x: Any, y: Any, rng: np.random.Generator) -> tuple[Array, Array]:
    """Encode two samples as one, and give a column that is 1 on the rows of the smaller."""
    frame, n_x = pooled_frame(x, y)
    _check_rows("x", n_x, 2)
    _check_rows("y", len(frame) - n_x, 2)
    (points,) = _encoded({"x and y": frame})
    in_x = np.arange(len(frame)) < n_x
    # Marking by size, and then by content, gives the same answer when the samples change places.
    mark_x = min((True, False), key=lambda side: (np.sum(in_x == side), _fingerprint(points[in_x == side])))
    points, marks = _shuffled([points, (in_x == mark_x).astype(np.float64)[:, None]], rng)
    return points, marks


def normal_scores(points: Array) -> Array:
    """Replace each column by the standardised normal quantiles of its ranks, so that no outlier sets the scale.

    Columns of two values, which the indicators of labels are, stay as they are.
    """
    scores = np.array(points, order="F")
    for column in scores.T:
        _, position, counts = np.unique(column, return_inverse=True, return_counts=True)
        if counts.size > 2:
            quantiles = ndtri((np.cumsum(counts) - counts / 2) / column.size)[position]
            column[:] = (quantiles - quantiles.mean()) / quantiles.std()
    return scores


def _check_rows(what: str, count: int, least: int) -> None:
    if count < least:
        raise InputError(f"There are too few rows in {what}: {count}. This test needs at least {least}.")
    if count > MOST_ROWS:
        raise InputError(f"There are {count:,} rows in {what}, and the limit is {MOST_ROWS:,}. Test a random sample.")


def _encoded(frames: Mapping[str, pd.DataFrame]) -> list[Array]:
    encoders = {name: Encoder.fit(frame, name) for name, frame in frames.items()}
    for name, encoder in encoders.items():
        unique = [each for each, found in encoder.classes.items() if len(found) == len(frames[name])]
        if unique and len(frames[name]) >= _FEWEST_IDENTIFIERS:
            raise InputError(
                f"Column {listing(unique)} of {name} has a different label in every row, so nothing can be tested. "
                "Leave it out if it identifies rows, or convert it to numbers."
            )
    size = sum(len(frames[name]) * sum(map(len, encoder.groups)) for name, encoder in encoders.items())
    if size > MOST_VALUES:
        raise InputError(
            f"The data hold {size:,} values, counting a column for each label, and the limit is {MOST_VALUES:,}. "
            "Test a random sample of the rows, or fewer columns."
        )
    arrays = []
    for name, encoder in encoders.items():
        points = encoder(frames[name])
        by_name = sorted(zip(map(str, encoder.names), encoder.groups, strict=True))
        varying = [column for _, group in by_name for column in group if np.ptp(points[:, column]) > 1e-12]
        arrays.append(points[:, sorted(varying, key=lambda column: _fingerprint(points[:, column]))])
    return arrays


def _fingerprint(values: Array) -> float:
    """A number that tells sets of values apart, whatever their order."""
    return round(float(np.sin(values + 1).sum()) / len(values), 9)


def _shuffled(arrays: Sequence[Array], rng: np.random.Generator) -> list[Array]:
    """The rows in a random order that does not depend on the order in which they came."""
    generic = np.random.default_rng(0)
    key = sum(points @ generic.normal(size=points.shape[1]) for points in arrays)
    order: Indices = rng.permutation(np.argsort(key))
    return [points[order] for points in arrays]
