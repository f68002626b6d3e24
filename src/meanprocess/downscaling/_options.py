"""The options that maps and tables share, checked once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from meanprocess._types import Array, Seed
from meanprocess.errors import InputError, unknown

KINDS = ("mean", "total", "count")
METHODS = ("auto", "deconditional", "variational", "vbagg", "kriging")
MOST_DRAWS = 10_000
MOST_CLASSES = 100


@dataclass(frozen=True, eq=False)
class Request:
    """What is wanted for each fine unit. `extras` are the suffixes of outputs besides the estimates."""

    kind: str
    quantiles: Array
    draws: int
    seed: int
    extrapolate: bool
    extras: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        kind: str,
        quantiles: ArrayLike | None,
        draws: int | None,
        seed: Seed,
        extrapolate: bool,
        extras: tuple[str, ...] = (),
    ) -> Request:
        levels = np.array([] if quantiles is None else quantiles, dtype=np.float64, ndmin=1)
        if levels.ndim != 1 or not np.all((levels > 0) & (levels < 1)):
            raise InputError(
                f"The quantiles are {levels.tolist()}. Give shares between 0 and 1, such as 0.05 and 0.95."
            )
        if draws is not None and not (isinstance(draws, Integral) and 0 <= draws <= MOST_DRAWS):
            raise InputError(f"The number of draws is {draws!r}. Give a whole number up to {MOST_DRAWS:,}.")
        if isinstance(seed, Integral) and seed < 0:
            raise InputError(f"The seed is {seed}. Give a whole number that is not negative.")
        seed = int(seed) if isinstance(seed, Integral) else int(np.random.default_rng(seed).integers(2**31))
        return cls(checked_kind(kind), levels, int(draws or 0), seed, extrapolate, extras)

    @property
    def outputs(self) -> dict[str, int]:
        """Each output's suffix, and its number of values for each unit and slice."""
        sizes = {"": 1, "_std": 1, "_quantiles": self.quantiles.size, "_draws": self.draws}
        stems = ("", "_rate") if self.kind == "count" else ("",)
        outputs = {stem + suffix: size for stem in stems for suffix, size in sizes.items() if size}
        return outputs | dict.fromkeys(self.extras, 1)


def checked_kind(kind: str, mediated: bool = False) -> str:
    if kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    if mediated and kind != "mean":
        raise InputError(f"A mediator cannot say how much a cell holds. Divide each {kind} by it, and use kind='mean'.")
    return kind


def checked_bounds(bounds: Sequence[float | None] | None) -> tuple[float, float]:
    """The two bounds, with infinity for one that is left out."""
    try:
        low, high = (None, None) if bounds is None else bounds
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high:
        raise InputError(f"The bounds are {bounds!r}. Give the lower and then the upper, with None for no bound.")
    return low, high


def checked_method(method: str) -> str:
    if str(method).casefold() not in METHODS:
        raise unknown("method", method, METHODS)
    return method.casefold()


def is_learned(noise: Any) -> bool:
    return isinstance(noise, str) and noise.casefold() == "learn"
