"""What kind of thing is being downscaled, and what its coarse values therefore observe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling._observed import Observed
from meanprocess.errors import InputError
from meanprocess.process._links import link_for


@dataclass(frozen=True, eq=False)
class Quantity:
    """`noise` is a standard deviation of shape (n_cells, n_slices), or None to be learned."""

    kind: str
    bounds: tuple[float, float]
    noise: Array | None

    @classmethod
    def of(
        cls,
        values: Array,
        name: str,
        cells: Callable[[Indices], str],
        kind: str,
        bounds: tuple[float, float],
        noise: Array | None,
    ) -> Quantity:
        """`cells` names some cells for a message."""
        if kind != "mean":
            if any(np.isfinite(bound) and bound for bound in bounds):
                raise InputError(
                    f"A {kind} can only be bounded by zero, since units differ in size. Use a mean instead."
                )
            # People and tonnes are never negative, unless the data say that they can be.
            if kind == "count" or (bounds == (-np.inf, np.inf) and not (values < 0).any()):
                bounds = (0, np.inf)
        low, high = bounds
        # Packing leaves a value that is on its bound a rounding error beyond it.
        slack = 2e-5 * np.nanmax(np.abs(values)) if kind == "mean" else 0
        if (bad := np.flatnonzero(((values < low - slack) | (values > high + slack)).any(axis=1))).size:
            cure = (
                "Counts cannot be negative: correct them." if kind == "count" else "Correct them, or widen the bounds."
            )
            raise InputError(
                f"{name!r} runs from {np.nanmin(values):g} to {np.nanmax(values):g}, outside the bounds "
                f"{low:g} to {high:g}, at {cells(bad)}. {cure}"
            )
        unusable = (
            np.zeros(values.shape, bool) if noise is None else np.isfinite(values) & ~((noise >= 0) & (noise < np.inf))
        )
        if (bad := np.flatnonzero(unusable.any(axis=1))).size:
            raise InputError(f"The noise is negative or missing at {cells(bad)}. Give a standard deviation for each.")
        return cls(kind, bounds, noise)

    def of_slices(self, slices: Indices) -> Quantity:
        return self if self.noise is None else replace(self, noise=self.noise[:, slices])

    def observe(self, values: Array, mass: Array) -> tuple[Observed, Array]:
        """The values as means or densities; and as they are, where a total or count must be kept."""
        values, extent = values.clip(*self.bounds), np.where(mass > 0, mass, np.nan)[:, None]
        doubt = np.ones(len(values)) if self.noise is None else None
        variance = np.zeros_like(values) if self.noise is None else self.noise**2
        amounts = np.where((variance == 0) & (doubt is None), values, np.nan)
        if self.kind == "count":
            return _rates(values, extent, variance, doubt), amounts
        if self.kind == "total":
            values, variance = values / extent, variance / extent**2
        return Observed.of(values, link_for(*self.bounds, values[np.isfinite(values)]), variance, doubt=doubt), amounts


def _rates(cases: Array, exposure: Array, variance: Array, doubt: Array | None) -> Observed:
    """Poisson cases as noisy rates. `variance` is the cases' own further error."""
    exposure = np.where(np.isfinite(cases), exposure, np.nan)
    overall = (np.nansum(cases, axis=0) + 0.5) / np.nansum(exposure, axis=0).clip(min=1e-300)
    # One imagined case at the overall rate keeps a cell with none from claiming a rate of exactly zero.
    steady = (cases + 1) / (exposure + 1 / overall)
    link = link_for(0, np.inf, steady[np.isfinite(steady)])
    return Observed.of(cases / exposure, link, steady / exposure + variance / exposure**2, doubt=doubt, around=steady)
