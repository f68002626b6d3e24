"""The treatment's values, as the user gives them."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from meanprocess._types import Array
from meanprocess.columns import Encoder
from meanprocess.errors import InputError, listing, unknown, warn

# A dose of 0 is no extrapolation from a smallest dose of 0.003: the slack is this share of the range.
_SLACK = 0.01


class Treatment:
    """Its name, the values `seen`, and its `labels`, which are None for an amount."""

    def __init__(self, seen: pd.Series, encoder: Encoder) -> None:
        if seen.dtype.kind in "mM":
            raise InputError(f"The treatment {listing([seen.name])} holds times. Convert it to numbers, such as days.")
        self.name, self._encoder = seen.name, encoder
        self.labels: list[Any] | None = None
        if self.name in encoder.classes:
            self.labels = seen.drop_duplicates().sort_values(key=_natural_order).tolist()
        self.seen = seen.to_numpy(object if self.labels else np.float64)

    @property
    def arms(self) -> list[Any] | None:
        """Every value, for a treatment that has labels or only two amounts."""
        if self.labels:
            return self.labels
        ends = [float(self.seen.min()), float(self.seen.max())]
        return ends if np.isin(self.seen, ends).all() else None

    def spanning(self, count: int) -> list[Any]:
        """Doses across all that were seen."""
        return self.arms or list(np.linspace(self.seen.min(), self.seen.max(), count).tolist())

    def comparisons(self) -> list[list[Any]]:
        """Each arm against the first, or a high dose against a low one."""
        if arms := self.arms:
            return [[arm, arms[0]] for arm in arms[1:]]
        high, low = np.quantile(self.seen, [0.9, 0.1], method="nearest").tolist()
        return [[high, low] if high > low else self.spanning(2)[::-1]]

    def warn_of_lone_labels(self) -> None:
        counts = Counter(self.seen if self.labels else ())
        if lone := [label for label in self.labels or [] if counts[label] == 1]:
            warn(f"Only one row has {listing([self.name])} as {listing(lone)}. Check the spelling.")

    def checked(self, doses: Any) -> list[Any]:
        """One dose or many, as a list of floats or of the study's own labels."""
        if isinstance(doses, pd.DataFrame):
            if self.name not in doses:
                raise unknown("column", self.name, doses.columns, "the doses")
            doses = doses[self.name]
        given = np.asarray(doses, dtype=object)
        if not given.size or given.size != max(given.shape, default=1):
            raise InputError(
                f"The doses have shape {given.shape}. Give one value of {listing([self.name])}, or a list."
            )
        return [self._label(dose) if self.labels else self._amount(dose) for dose in given.ravel()]

    def encode(self, doses: list[Any]) -> Array:
        return self._encoder(pd.DataFrame({self.name: doses}), "the doses")

    def warn_if_outside(self, doses: list[Any]) -> None:
        if self.labels:
            return
        low, high = self.seen.min(), self.seen.max()
        slack = _SLACK * (high - low)
        if outside := sorted({dose for dose in doses if not low - slack <= dose <= high + slack}):
            warn(
                f"The study has {listing([self.name])} from {low:.4g} to {high:.4g}, so the estimate at "
                f"{self.describe(outside)} is an extrapolation outside the observed range."
            )

    def describe(self, doses: list[Any]) -> str:
        if self.labels or len(doses) <= 3:
            return ", ".join(map(shown, doses))
        return f"{len(doses)} doses between {shown(min(doses))} and {shown(max(doses))}"

    def _label(self, dose: Any) -> Any:
        assert self.labels
        for spelling in (lambda value: value, str, lambda value: str(value).strip().casefold()):
            if (
                len(
                    matches := [
                        label for label in self.labels if not pd.isna(dose) and spelling(label) == spelling(dose)
                    ]
                )
                == 1
            ):
                return matches[0]
        raise unknown("label", dose, self.labels, f"column {listing([self.name])}")

    def _amount(self, dose: Any) -> float:
        try:
            amount = float(dose)
        except (TypeError, ValueError):
            amount = np.nan
        if not np.isfinite(amount):
            raise InputError(
                f"{listing([self.name])} is an amount, but the dose is {listing([dose])}. Give a finite number."
            )
        return amount


def shown(dose: Any) -> str:
    return f"{dose:.5g}" if isinstance(dose, float) else str(dose)


def _natural_order(labels: pd.Series) -> pd.Series:
    return labels if isinstance(labels.dtype, pd.CategoricalDtype) else labels.astype(str)
