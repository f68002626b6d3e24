"""Checking a test's data, and putting it in a form that forgets units and the order of rows and columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from meanprocess._types import Array, Indices
from meanprocess.columns import Encoder, as_frame, pool
from meanprocess.errors import InputError, listing, warn

MOST_ROWS = 10_000_000
MOST_VALUES = 100_000_000
# Among fewer rows, labels can all differ by chance.
_FEWEST_IDENTIFIERS = 10


def paired(variables: Mapping[str, Any], least_rows: int) -> list[Array]:
    """Encode variables whose rows belong together, each as an array of shape (n_rows, n_varying_columns)."""
    frames = {name: as_frame(data, name) for name, data in variables.items()}
    lengths = {name: len(frame) for name, frame in frames.items()}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"The numbers of rows differ: {counts}. Give one row of each for every observation.")
    check_rows(" and ".join(frames), min(lengths.values()), least_rows)
    indexes = [data.index for data in variables.values() if isinstance(data, pd.Series | pd.DataFrame)]
    if any(not index.equals(indexes[0]) and index.isin(indexes[0]).all() for index in indexes[1:]):
        warn("The indexes hold the same labels in different orders. Rows are paired by position, not by label.")
    return _encoded(frames)


def pooled(samples: Mapping[str, Any], what: str, least_rows: int) -> list[Array]:
    """Encode samples of the same columns together, as normal scores, and give each its own rows back."""
    frame, sizes = pool(samples)
    for name, size in zip(samples, sizes, strict=True):
        check_rows(name, size, least_rows)
    return np.split(normal_scores(_encoded({what: frame})[0]), np.cumsum(sizes)[:-1])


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


def check_rows(what: str, count: int, least: int) -> None:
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
                "Leave it out if it identifies rows, or convert it to numbers or dates."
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
        arrays.append(points[:, sorted(varying, key=lambda column: fingerprint(points[:, column]))])
    return arrays


def fingerprint(values: Array) -> float:
    """A number that tells sets of values apart, whatever their order."""
    return round(float(np.sin(values + 1).sum()) / len(values), 9)


def sorted_rows(*arrays: Array) -> Indices:
    """An order of paired rows that depends only on what they hold."""
    generic = np.random.default_rng(0)
    return np.argsort(sum(points @ generic.normal(size=points.shape[1]) for points in arrays))


def shuffled(arrays: Sequence[Array], rng: np.random.Generator) -> list[Array]:
    """Paired rows in a random order that does not depend on the order in which they came."""
    order = rng.permutation(sorted_rows(*arrays))
    return [points[order] for points in arrays]
