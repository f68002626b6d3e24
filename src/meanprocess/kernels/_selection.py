"""Which columns a kernel reads, and which of its parameters scales each."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from meanprocess._types import Array
from meanprocess.errors import InputError

Columns: TypeAlias = Sequence[int | Sequence[int]] | None


def positive(name: str, values: ArrayLike) -> Array:
    array = np.array(values, dtype=np.float64, ndmin=1)
    if array.ndim != 1 or not np.all(np.isfinite(array) & (array > 0)):
        raise InputError(f"A kernel's {name} must be positive and finite, but it is {values!r}.")
    return array


class Selection:
    """One parameter for all the chosen columns, or one for each entry of `columns`."""

    def __init__(self, columns: Columns, n_parameters: int) -> None:
        self.columns = None if columns is None else list(columns)
        self._shared = n_parameters == 1
        groups = [np.atleast_1d(group) for group in (range(n_parameters) if columns is None else columns)]
        if not self._shared and len(groups) != n_parameters:
            raise InputError(f"A kernel has {n_parameters} scales for {len(groups)} columns. Give one, or one each.")
        self._index = np.array([column for group in groups for column in group], dtype=np.intp)
        self._owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])

    def take(self, x: Array) -> Array:
        if self.columns is None and (self._shared or x.shape[1] == self._index.size):
            return x
        if self.columns is None or self._index.max(initial=-1) >= x.shape[1]:
            raise InputError(
                f"A kernel reads {self._index.max() + 1} columns, but the data have {x.shape[1]}. "
                "Give it one scale, or one for each column."
            )
        return x[:, self._index]

    def per_column(self, parameters: Array) -> Array:
        return parameters if self._shared else parameters[self._owner]

    def per_parameter(self, by_column: Array) -> Array:
        return np.atleast_1d(by_column.sum() if self._shared else np.bincount(self._owner, by_column))
