"""Whether a quantity can be negative, where the user gave no bounds: by its attributes, or by its zeros."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from meanprocess._types import Array

_NEVER_NEGATIVE = (
    r"\w*(precipitation|rainfall|snowfall)_(amount|flux|rate)|\w*(concentration|fraction|mixing_ratio|content)(_\w+)?|"
    r"\w*(_speed|_thickness|snow_amount|humidity|salinity)(_\w+)?"
)
_SIGNED = r"(?i)anomal|change|differen|tendency|trend|bias|error|\bnet\b|net_|balance"
# Concentrations, and rates of rain. Millimetres alone may as well be a change of level.
_AMOUNTS = (
    r"(?i)pp[mbt]v?|[mµμun]?g ?(/ ?(k?g|l|t|m\^?[3³])|[ .*](k?g|l|t|m)(\^|\*\*)?-[13])|"
    r"mm ?(/ ?(h|hr|d|day)|[ .*](h|hr|d|day)(\^|\*\*)?-1)"
)
_TEMPERATURES = r"(?i)k|kelvin|(°|deg(rees?)?[ _]?)?(c|f|k|celsius|fahrenheit)"
# Values that span less than this ratio look the same behind any power.
_LEAST_RATIO = 1.5


def sign_of(
    values: Sequence[Array], attrs: Mapping[str, Any], bounds: tuple[float, float], stated: bool
) -> tuple[tuple[float, float], float]:
    """The bounds that hold, and the floor that a warp may be learned above, or NaN.

    >>> sign_of([np.array([0.0, 0.0, 4.0])], {}, (-np.inf, np.inf), False)
    ((0.0, inf), 0.0)
    >>> sign_of([np.array([0.0, 0.0, 4.0])], {"units": "degC"}, (-np.inf, np.inf), False)
    ((-inf, inf), nan)
    """
    least = min(np.fmin.reduce(each, axis=None, initial=np.inf) for each in values)
    most = max(np.fmax.reduce(each, axis=None, initial=-np.inf) for each in values)
    floor = bounds[0] if np.isinf(bounds[1]) else -np.inf
    if not stated and np.isinf(floor) and least >= 0 and not _is_signed(attrs):
        floor = 0.0
        # One zero is what subtracting the least value leaves.
        if _is_an_amount(attrs) or sum(np.count_nonzero(each == 0) for each in values) > 1:
            bounds = (0.0, np.inf)
    return bounds, floor if most - floor > _LEAST_RATIO * (least - floor) else np.nan


def _is_signed(attrs: Mapping[str, Any]) -> bool:
    names = f"{attrs.get('standard_name', '')} {attrs.get('long_name', '')}"
    is_temperature = "temperature" in names.lower() or re.fullmatch(_TEMPERATURES, attrs.get("units", "").strip())
    return bool(is_temperature or re.search(_SIGNED, names))


def _is_an_amount(attrs: Mapping[str, Any]) -> bool:
    name, units = attrs.get("standard_name", ""), attrs.get("units", "").strip()
    return bool(re.fullmatch(_NEVER_NEGATIVE, name) or re.fullmatch(_AMOUNTS, units))
