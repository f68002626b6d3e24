"""A source's overall lapse rates: how its values change with the covariates that it saw itself, over the whole map.

The process bridges the gap between a source's terrain and the true one with its local slope. But that is the slope from
valley to ridge, and a whole region that lies too low may as well follow the overall rate, as a correction by hand
assumes. No data can tell which, so each bridges half: one as an embedding, and the other as the source's offset.

The rates come from second differences between neighbouring cells, in which broad patterns of weather cancel.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from meanprocess._types import Array

_OVERALL_SHARE = 0.5
# The squared t statistic that a rate needs. Second differences overlap, so they count for less than their number.
_DECISIVE = 50.0
# A slice with fewer differences than this borrows the rest from the other slices.
_FEWEST = 30


class LapseRates(NamedTuple):
    """The `slopes`, of shape (n_covariates, n_slices), and each covariate's mean squared t statistic."""

    slopes: Array
    strength: Array

    @classmethod
    def of(cls, shape: tuple[int, int], own: Array, values: Array) -> LapseRates:
        """`own` has a column for each covariate, and `values` one for each slice. Both have a row for each cell."""
        x, y = _second_differences(shape, own), _second_differences(shape, values)
        seen = np.isfinite(y) & np.isfinite(x).all(axis=1, keepdims=True)
        x, y, count = np.nan_to_num(x), np.where(seen, y, 0), seen.sum(axis=0)
        size = np.linalg.norm(x, axis=0)
        # A covariate that is flat, or a plane, must not be blown up from its rounding errors.
        size = np.where(size > 1e-9 * np.linalg.norm(np.nan_to_num(own), axis=0), size, np.inf)
        x /= size
        xx, xy = np.tensordot(seen.T, x[:, :, None] * x[:, None], 1), y.T @ x
        borrowed = (_FEWEST - count).clip(min=0) / max(count.sum(), 1)
        inverse = np.linalg.pinv(xx + np.multiply.outer(borrowed, xx.sum(axis=0)), 1e-9, hermitian=True)
        slopes = np.einsum("sij,sj->is", inverse, xy + np.outer(borrowed, xy.sum(axis=0)))
        misfit = np.sum((y - seen * (x @ slopes)) ** 2, axis=0) / (count - len(slopes)).clip(min=1)
        variance = np.einsum("sii->is", inverse) * misfit
        squares = np.where(count >= _FEWEST, slopes**2 / (variance + 1e-12 * slopes**2 + 1e-300), 0)
        return cls(slopes / size[:, None], squares.sum(axis=1) / max(np.sum(count >= _FEWEST), 1))

    @property
    def shares(self) -> Array:
        """How much of each gap is bridged by the overall rate: none, where the cells do not show one."""
        return np.where(self.strength > _DECISIVE, _OVERALL_SHARE, 0.0)


def _second_differences(shape: tuple[int, int], values: Array) -> Array:
    grid = values.reshape(*shape, -1)
    return np.vstack([np.diff(grid, 2, axis).reshape(-1, values.shape[1]) for axis in (0, 1)])
