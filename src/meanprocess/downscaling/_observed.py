"""The coarse side of a problem: values and their errors, as the process sees them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from meanprocess._types import Array, Indices, Mask
from meanprocess.process import Noise
from meanprocess.process._links import Link

# Stand-ins are not quite their cell, so even an exact value is not forced through them.
_LEAST_VARIANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Observed:
    """Arrays of shape (n_cells, n_slices), unless said otherwise.

    Parameters
    ----------
    values
        Each cell's mean of the quantity, or NaN.
    exact
        Where that mean must be reproduced.
    standard, variance
        The values behind the `link`, less each slice's `level` and over its `scale`; and their known error.
    doubt : ndarray of shape (n_cells,), optional
        The pattern of a further error variance, whose size is learned.
    """

    values: Array
    exact: Mask
    link: Link
    standard: Array
    variance: Array
    level: Array
    scale: Array
    doubt: Array | None

    @classmethod
    def of(
        cls, values: Array, link: Link, variance: Array, *, doubt: Array | None = None, around: Array | None = None
    ) -> Observed:
        """`variance` is in the values' own units. The link is linearised `around` the values, or a steadier guess."""
        known = np.isfinite(values)
        anchor = link.inside(values if around is None else around)
        latent = link.inverse(anchor)
        slope = link.slope(latent)
        if around is not None:
            latent = latent + (values - anchor) / slope
        error = np.where(known, variance / slope**2, 0)
        count = known.sum(axis=0).clip(min=1)
        # A slice with no value at all has no level, and so comes out missing.
        level = np.where(known.any(axis=0), np.nansum(latent, axis=0) / count, np.nan)
        scale = np.sqrt(np.nansum((latent - level) ** 2, axis=0) / count)
        scale[scale <= 1e-12 * np.abs(level)] = 0
        if error.any():
            # Slices with one scale and one error share a factorisation.
            scale[:] = np.sqrt(np.mean(scale**2)) or np.sqrt(error.mean())
        divisor = np.where(scale > 0, scale, np.inf)
        exact = known & (variance == 0) & (True if doubt is None else doubt[:, None] == 0)
        return cls(values, exact, link, (latent - level) / divisor, error / divisor**2, level, scale, doubt)

    def loosened(self, variance: Array) -> Observed:
        """With a further error for each cell, in standard units."""
        return replace(self, variance=self.variance + variance[:, None], exact=self.exact & (variance == 0)[:, None])

    @property
    def seen(self) -> Mask:
        """The cells with a value in any slice."""
        return np.asarray(np.isfinite(self.values).any(axis=1))

    def take(self, cells: Indices) -> Observed:
        values, exact, doubt = self.values[cells], self.exact[cells], None if self.doubt is None else self.doubt[cells]
        return Observed(
            values, exact, self.link, self.standard[cells], self.variance[cells], self.level, self.scale, doubt
        )

    def groups(self, cells: Indices) -> Iterator[tuple[Indices, Indices, Noise]]:
        """Slices that can share a factorisation, the places in `cells` that they see, and their noise."""
        pattern = np.where(np.isfinite(self.values[cells]), self.variance[cells], -1)
        for slices in alike_columns(pattern):
            rows = np.flatnonzero(pattern[:, slices[0]] >= 0)
            parts = () if self.doubt is None else (self.doubt[cells[rows]],)
            yield slices, rows, Noise(pattern[rows, slices[0]] + _LEAST_VARIANCE, parts)


def alike_columns(pattern: Array | Mask) -> list[Indices]:
    """The indices of each set of equal columns."""
    sets: dict[bytes, list[int]] = {}
    for index, column in enumerate(pattern.T):
        sets.setdefault(column.tobytes(), []).append(index)
    return [np.array(indices) for indices in sets.values()]
