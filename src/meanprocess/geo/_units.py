"""Units as files spell them, through pint and cf-xarray's registry of UDUNITS names."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

# Spellings that UDUNITS or PROJ know, and the registry lacks or takes for something else.
_SPELLINGS = {
    r"^(deg(ree)?s?|°)[ _]?(c|celsius|centigrade)$": "degC",
    r"^((deg(ree)?s?|°)[ _]?)?(f|fahrenheit)$": "degF",
    r"^(deg(ree)?s?|°)[ _]?(k|kelvin)$": "K",
    r"^(us[ _-](survey[ _-])?(ft|foot|feet)|(ft|foot|feet)[ _-]?us)$": "survey_foot",
    r"^international (ft|foot|feet)$": "foot",
    r"^mb$": "millibar",
    r"^ppbv?$": "1e-9",
    r"^ppmv$": "ppm",
    r" of water( equivalent)?": "",
    r"/ ?(\d+) ?([a-z]+)$": r"/(\1 \2)",
    r"^10(?:\*\*|\^)([-+]?\d\d?)\b": r"1e\1",
}
# pint works out any arithmetic, and 9**9**9 would never end.
_HUGE_POWER = r"[\d)]\s*(\*\*|\^|[⁰¹²³⁴-⁹])|(\*\*|\^|[a-z])[-+(\s]*\d{3}"


class Conversion(NamedTuple):
    """wanted = (`scale` · given + `offset`) · seconds^`time`, where the seconds are those that a value covers.

    So `time` is 1 from a rate to an amount, and −1 from an amount to a rate.
    """

    scale: float = 1.0
    offset: float = 0.0
    time: int = 0


@cache
def _registry() -> Any:
    """Loaded only when two spellings differ, because it takes half a second."""
    import pint

    users = pint.get_application_registry().get()  # type: ignore[no-untyped-call]
    from cf_xarray.units import units

    pint.set_application_registry(users)  # type: ignore[no-untyped-call]
    return units


@cache
def _quantity(text: str) -> Any:
    """One of the unit, or None if it is not known."""
    text = text.strip()
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text, flags=re.IGNORECASE)
    if not text or re.search(_HUGE_POWER, text, re.IGNORECASE):
        return None
    for spelling in (text, text.lower()):
        try:
            found = _registry().Quantity(_registry().parse_expression(spelling))
        except Exception:  # pint's parser raises errors of many kinds.
            continue
        return found if found.magnitude > 0 else None
    return None


def is_unit(text: str) -> bool:
    return _quantity(text) is not None


def conversion(given: str, wanted: str, *, of_water: bool = True) -> Conversion | None:
    """None if either is unknown, or they measure different things. A mass `of_water` is a depth, by its density.

    >>> round(conversion("kg m-2 s-1", "mm/day").scale)
    86400
    >>> conversion("degrees_C", "K")
    Conversion(scale=1.0, offset=273.15, time=0)
    """
    if given == wanted:
        return Conversion()
    one, other = _quantity(given), _quantity(wanted)
    if one is None or other is None:
        return None
    registry = _registry()
    if one.dimensionality == other.dimensionality:
        # Far apart, so that an offset costs the scale no digits.
        zero, far = (registry.Quantity(each * one.magnitude, one.units).m_as(other.units) for each in (0.0, 2.0**20))
        return Conversion(_rounded((far - zero) / 2**20 / other.magnitude), _rounded(zero / other.magnitude))
    ratio, water = one.to_base_units() / other.to_base_units(), registry("1000.0 kg / m**3")
    for time in (0, 1, -1):
        for density in (0, 1, -1) if of_water else (0,):
            scale = ratio * registry("1.0 s") ** time * water**density
            # A concentration in kg/m³ is no share of water.
            if scale.dimensionless and not (density and (one.dimensionless or other.dimensionless)):
                return Conversion(_rounded(scale.m_as("")), 0.0, time)
    return None


def _rounded(factor: Any) -> float:
    return float(f"{float(factor):.14g}")
