"""What a source's numbers mean, by its CF attributes, and how they become the result's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from meanprocess._types import Array
from meanprocess.errors import InputError
from meanprocess.geo import Conversion, conversion
from meanprocess.maps._time import ALIKE, Intervals, Match

_DESCRIPTIVE = ("units", "long_name", "standard_name", "cell_methods")
_IN_SPACE = r"(?i)area|(r|grid_|nav_)?(lat|lon|latitude|longitude)|(projection_)?[xy](c|_coordinate)?|northing|easting"
_IN_TIME = r"(?i)(\w+_)?time\w*|t|date|day|hour|month|year|step"
_DIRECTION = r"(\w+_)?(direction|azimuth_angle)(_\w+)?"
_ACCUMULATED = r"\w*(precipitation|rainfall|snowfall)_amount"


class CellMethod(NamedTuple):
    """One entry of CF's `cell_methods`. The `words` are the method, with any qualifiers and comment."""

    names: list[str]
    words: list[str]

    @property
    def method(self) -> str:
        return self.words[0].lower() if self.words else ""

    def along(self, pattern: str) -> list[str]:
        return [name for name in self.names if re.fullmatch(pattern, name)]

    def __str__(self) -> str:
        return " ".join([*(f"{name}:" for name in self.names), *self.words])


def cell_methods(text: str) -> list[CellMethod]:
    """By section 7.3 of the conventions.

    >>> [tuple(each) for each in cell_methods("area: time: mean where land (interval: 1 hr) day: maximum")]
    [(['area', 'time'], ['mean', 'where', 'land', '(interval: 1 hr)']), (['day'], ['maximum'])]
    """
    entries: list[CellMethod] = []
    for token in re.findall(r"\([^)]*\)|[^\s:(]+:?", text):
        is_name = token.endswith(":")
        if not entries or (is_name and entries[-1].words):
            entries.append(CellMethod([], []))
        (entries[-1].names if is_name else entries[-1].words).append(token.removesuffix(":"))
    return entries


def with_area_method(text: str, method: str) -> str:
    """`cell_methods` that say this of space. All else still holds, and is kept as it was."""
    entries = cell_methods(text)
    if {each.method for each in entries if each.along(_IN_SPACE)} == {method}:
        return text
    rest = [each._replace(names=[name for name in each.names if name not in each.along(_IN_SPACE)]) for each in entries]
    return " ".join([*(str(each) for each in rest if each.names), f"area: {method}"])


def with_time_method(text: str, method: str) -> str:
    """`cell_methods` after a further reduction over time. A mean of means is a mean, and a sum of sums a sum."""
    return text if time_method({"cell_methods": text}) == method else f"{text} time: {method}".strip()


def time_method(attrs: Mapping[Any, Any]) -> str | None:
    """The last thing that was done over time, such as "mean", "sum" or "point", if the attributes say."""
    done = [each.method for each in cell_methods(str(attrs.get("cell_methods", ""))) if each.along(_IN_TIME)]
    if not done and re.fullmatch(_ACCUMULATED, str(attrs.get("standard_name"))):
        return "sum"
    return done[-1] if done else None


def is_total(attrs: Mapping[Any, Any]) -> bool:
    """Whether a value is the sum over its cell. A sum along one axis alone is not."""
    entries = cell_methods(str(attrs.get("cell_methods", "")))
    summed = {name for each in entries if each.method == "sum" for name in each.along(_IN_SPACE)}
    return "area" in summed or len(summed) > 1


def column_attributes(table: Any, name: str) -> dict[str, Any]:
    """What a table's `attrs` say of one column. Its `units` may be given for each column, or once."""
    units = table.attrs.get("units")
    units = units.get(name) if isinstance(units, dict) else units
    return dict(table.attrs.get("described", {}).get(name, {})) | ({"units": units} if units else {})


def description(attrs: Mapping[Any, Any], what: str) -> dict[str, Any]:
    """The attributes that say what a quantity is. An angle round the compass has no mean, and is refused."""
    found = {key: attrs[key] for key in _DESCRIPTIVE if isinstance(attrs.get(key), str) and attrs[key].strip()}
    if re.fullmatch(_DIRECTION, found.get("standard_name", "")):
        raise InputError(
            f"{what} is a direction ({found['standard_name']}), and the mean of 350° and 10° is not 180°. "
            "Downscale its sine and its cosine, or the eastward and northward parts, and take their arctan2."
        )
    return found


@dataclass(frozen=True)
class Rescaling:
    """From a source's values to the result's. An amount, such as a day's rain, goes by way of its rate.

    `from_amount` says that a value is divided by its own duration, and `to_amount` that it is multiplied by that of
    the step that it is wanted for. If the units are not `known` to agree, the values stay as they are.
    """

    scale: float = 1.0
    offset: float = 0.0
    from_amount: bool = False
    to_amount: bool = False
    known: bool = True

    @classmethod
    def between(
        cls, given: Mapping[str, Any], wanted: Mapping[str, Any], steps: tuple[Intervals | None, Intervals | None]
    ) -> Rescaling:
        """From the two sources' attributes and steps. Units that only one of them declares are taken to be shared."""
        units = given.get("units"), wanted.get("units")
        found = conversion(str(units[0]), str(units[1])) if all(units) else Conversion()
        own, theirs = (np.nan if each is None else np.median(each.durations) for each in steps)
        if found is None or (found.time and np.isnan(own if found.time < 0 else theirs)):
            return cls(known=False)
        if found.time:
            return cls(found.scale, 0.0, from_amount=found.time < 0, to_amount=found.time > 0)
        summed = "sum" in (time_method(given), time_method(wanted)) and max(own / theirs, theirs / own) > ALIKE
        summed = summed and not any(_is_rate(each) for each in units if all(units))
        return cls(found.scale, found.offset, bool(summed), bool(summed))

    def judged_by(self, given: Array, wanted: Array) -> Rescaling:
        """A difference of temperatures, such as an anomaly, is the same in kelvins as in °C. No attribute says so."""
        if abs(self.offset) < 200:
            return self
        gap = np.nanmedian(wanted) - self.scale * np.nanmedian(given)
        return self if abs(gap - self.offset) < abs(gap) else Rescaling(self.scale)

    @property
    def changes(self) -> bool:
        return self != Rescaling(known=self.known)

    def factors(self, own: Intervals | None, wanted: Intervals | None) -> Array:
        """For each of the source's `own` steps, or one for all."""
        factors = self.scale / own.durations if own and self.from_amount else np.full(1, self.scale)
        if not (wanted and self.to_amount):
            return factors
        usual = np.median(wanted.durations)
        places = Match.of(wanted, own).places() if own else np.full(1, -1)
        return np.asarray(factors * np.where(places >= 0, wanted.durations[places], usual))


def _is_rate(units: Any) -> bool:
    found = conversion(str(units), "m s-1")
    return found is not None and not found.time
