"""The treatment's values, as the user gives them."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from meanprocess._types import Array
from meanprocess.causal.studies._roles import joined
from meanprocess.causal.studies._variables import Variables
from meanprocess.columns import Encoder, as_frame, label_codes, label_text
from meanprocess.errors import InputError, listing, unknown, warn

# A value for each treatment.
Dose: TypeAlias = tuple[Any, ...]

MOST_COMBINATIONS = 1024
# A smooth curve is known a little past its last observation: this share of the range.
_SLACK = 0.05


class Factor:
    """One treatment: the values `seen`, its `labels` unless it is an amount, and its `arms` if it has only those."""

    def __init__(self, seen: pd.Series, encoder: Encoder) -> None:
        if seen.dtype.kind in "mM":
            raise InputError(f"The treatment {listing([seen.name])} holds times. Convert it to numbers, such as days.")
        self.name: Hashable = seen.name
        self._encoder = encoder
        self.labels: list[Any] | None = None
        if self.name in encoder.classes:
            found = seen.drop_duplicates().sort_values(key=_natural_order).tolist()
            self.labels = list({label_text(label): label for label in found}.values())
            self.seen: Any = np.array(self.labels, dtype=object)[label_codes(seen, self.labels)]
            self.arms: list[Any] | None = self.labels
        else:
            self.seen = seen.to_numpy(np.float64)
            self.range = [float(self.seen.min()), float(self.seen.max())]
            self.arms = self.range if np.isin(self.seen, self.range).all() else None

    def spanning(self, count: int) -> list[Any]:
        return self.arms or list(np.linspace(self.range[0], self.range[1], count).tolist())

    def ends(self) -> list[Any]:
        """The arms, or a low dose and a high one."""
        if self.arms:
            return self.arms
        low, high = np.quantile(self.seen, [0.1, 0.9], method="nearest").tolist()
        return [low, high] if high > low else self.range

    def encode(self, values: Any, what: str = "the doses") -> Array:
        """A standardised amount, or an indicator for each arm."""
        encoded = self._encoder(pd.DataFrame({self.name: values}), what)
        if self.labels or not self.arms:
            return encoded
        low, high = self._encoder(pd.DataFrame({self.name: self.arms})).ravel()
        return np.hstack([high - encoded, encoded - low]) / (high - low)

    def checked(self, value: Any) -> Any:
        """A float, or one of the study's own labels."""
        if np.ndim(value):
            raise InputError(f"A dose of {listing([self.name])} is {value!r}. Give a single value.")
        if self.labels:
            for spelling in (lambda label: label, label_text, lambda label: str(label).strip().casefold()):
                matches = [each for each in self.labels if not pd.isna(value) and spelling(each) == spelling(value)]
                if len(matches) == 1:
                    return matches[0]
            raise unknown("label", value, self.labels, f"column {listing([self.name])}")
        try:
            amount = float(value)
        except (TypeError, ValueError):
            amount = np.nan
        if not np.isfinite(amount):
            raise InputError(
                f"{listing([self.name])} is an amount, but the dose is {listing([value])}. Give a finite number."
            )
        return amount

    def warn_if_outside(self, values: Sequence[Any]) -> None:
        if self.labels:
            return
        (low, high), asked = self.range, np.unique(values)
        slack = _SLACK * (high - low)
        if outside := asked[(asked < low - slack) | (asked > high + slack)].tolist():
            warn(
                f"The study has {listing([self.name])} from {low:.4g} to {high:.4g}, so the estimate at "
                f"{_described(outside)} is an extrapolation outside the observed range."
            )
        if self.arms and (between := asked[(asked > low + slack) & (asked < high - slack)].tolist()):
            warn(
                f"The study has {listing([self.name])} only at {low:.4g} and {high:.4g}, so the estimate at "
                f"{_described(between)} is little more than a straight line between them."
            )


class Treatment:
    """One treatment or several. Users give and get a dose of several as a dictionary, and of one as its value."""

    def __init__(self, factors: list[Factor]) -> None:
        self.factors, self.names, self.several = factors, [each.name for each in factors], len(factors) > 1
        self.name = f"({joined(self.names)})" if self.several else str(self.names[0])
        # The arrays do not depend on the order in which the treatments were named.
        self.encoded_order = sorted(factors, key=lambda factor: str(factor.name))

    @property
    def arms(self) -> list[Dose] | None:
        """Every dose, where each treatment has labels or only two amounts."""
        return self.spanning(2) if all(each.arms for each in self.factors) else None

    def spanning(self, count: int) -> list[Dose]:
        """Doses across all that were seen: about `count` for each combination of arms."""
        n_amounts = max(1, sum(not each.arms for each in self.factors))
        steps = count if n_amounts == 1 else max(3, round(count ** (1 / n_amounts)))
        return combinations([each.spanning(steps) for each in self.factors])

    def comparisons(self) -> list[list[Dose]]:
        """Each treatment's arms or high dose against the first or low dose of all, and then all at once."""
        ends = [each.ends() for each in self.factors]
        base = tuple(each[0] for each in ends)
        others = [(*base[:i], value, *base[i + 1 :]) for i, each in enumerate(ends) for value in each[1:]]
        return [[dose, base] for dose in dict.fromkeys([*others, tuple(each[-1] for each in ends)])]

    def reference_doses(self) -> Array:
        """Those of `comparisons`, encoded."""
        return np.unique(self.encode([dose for pair in self.comparisons() for dose in pair]), axis=0)

    def checked(self, doses: Any) -> list[Dose]:
        """One dose or many."""
        if self._is_row(doses):
            doses = dict(doses)
            doses = as_frame(doses, "the doses") if any(map(np.ndim, doses.values())) else [doses]
        if hasattr(doses, "columns"):
            frame = as_frame(doses, "the doses")
            doses = frame[[name for name in frame if name in self.names] or frame.columns].to_dict("records")
        elif not (isinstance(doses, list | tuple) and any(map(self._is_row, doses))):
            given = np.asarray(doses, dtype=object)
            if not self.several and given.size != max(given.shape, default=1):
                raise InputError(f"The doses have shape {given.shape}. Give one value of {self.name!r}, or a list.")
            doses = given.ravel().tolist()
        if not doses:
            raise InputError(f"There are no doses. Give one value of {self.name!r}, or a list.")
        return [self.one(dose) for dose in doses]

    def one(self, dose: Any) -> Dose:
        if self._is_row(dose):
            if lacking := [name for name in self.names if name not in dose]:
                raise unknown("column", lacking[0], dose.keys(), "the doses")
            return tuple(each.checked(dose[each.name]) for each in self.factors)
        if hasattr(dose, "columns") and len(dose) == 1:
            return self.checked(dose)[0]
        if self.several:
            example = self.public(self.comparisons()[0][0])
            raise InputError(f"A dose needs a value for each of {listing(self.names)}, as in {example!r}.")
        if np.ndim(dose):
            raise InputError("This takes one dose at a time. Use `predict` for many, or call it once for each.")
        return (self.factors[0].checked(dose),)

    def _is_row(self, dose: Any) -> bool:
        return isinstance(dose, Mapping) or (isinstance(dose, pd.Series) and self.names[0] in list(dose.index[:1000]))

    def public(self, dose: Dose) -> Any:
        return dict(zip(self.names, dose, strict=True)) if self.several else dose[0]

    def index(self, doses: list[Dose]) -> pd.Index:
        if self.several:
            return pd.MultiIndex.from_tuples(doses, names=self.names)
        return pd.Index([dose[0] for dose in doses], name=self.names[0])

    def encode(self, doses: list[Dose]) -> Array:
        return self.variables(dict(zip(self.names, map(list, zip(*doses, strict=True)), strict=True))).points

    def variables(self, table: Any, what: str = "the doses") -> Variables:
        parts = [each.encode(table[each.name], what) for each in self.encoded_order]
        return Variables(np.hstack(parts), tuple(part.shape[1] for part in parts))

    def shown(self, dose: Dose) -> str:
        return f"({joined(map(shown, dose))})" if self.several else shown(dose[0])

    def stated(self, pair: list[Dose]) -> str:
        return f"{self.name} = {self.shown(pair[0])} against {self.shown(pair[1])}"

    def describe(self, doses: list[Dose]) -> str:
        if not self.several and not self.arms:
            return _described([dose[0] for dose in doses])
        return joined(map(self.shown, doses[:4])) + (f" and {len(doses) - 4} more" if len(doses) > 4 else "")

    def warn_of_lone_labels(self) -> None:
        for each in self.factors:
            counts = pd.Series(each.seen if each.labels else []).value_counts()
            if lone := [label for label in each.labels or [] if counts.get(label) == 1]:
                warn(f"Only one row has {listing([each.name])} as {listing(lone)}. Check the spelling.")


def combinations(values: list[list[Any]]) -> list[Dose]:
    if (count := np.prod([len(each) for each in values], dtype=float)) > MOST_COMBINATIONS:
        raise InputError(
            f"The treatments have {count:,.0f} combinations, and the limit is {MOST_COMBINATIONS:,}. "
            "Give the doses that you want, or use fewer treatments."
        )
    return list(product(*values))


def shown(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _described(amounts: list[float]) -> str:
    if len(amounts) <= 3:
        return joined(map(shown, amounts))
    return f"{len(amounts)} doses between {shown(min(amounts))} and {shown(max(amounts))}"


def _natural_order(labels: pd.Series) -> pd.Series:
    return labels if isinstance(labels.dtype, pd.CategoricalDtype) else labels.astype(str)
