"""The package's one error and one warning, and the wording that they share."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from inspect import currentframe

_MOST_LISTED = 6


class InputError(ValueError):
    """The input cannot be used. The message names the cause and the cure."""


class MeanprocessWarning(UserWarning):
    """A result was produced, but there is something to know before trusting it."""


def warn(message: str) -> None:
    """Warn from the user's own line, however deep in the package the cause was found."""
    frame, level = currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("meanprocess", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MeanprocessWarning, stacklevel=level)


def listing(items: Iterable[object]) -> str:
    """Name the first few items for a message.

    >>> listing(["a", 2])
    "'a', 2"
    >>> listing(range(8))
    '0, 1, 2, 3, 4, 5 and 2 more'
    """
    every = list(items)
    shown = ", ".join(repr(str(item)) if isinstance(item, str) else str(item) for item in every[:_MOST_LISTED])
    return shown if len(every) <= _MOST_LISTED else f"{shown} and {len(every) - _MOST_LISTED} more"


def unknown(what: str, name: object, known: Iterable[object], where: str = "") -> InputError:
    """The error for a name that is not among those known, suggesting the nearest.

    >>> print(unknown("column", "Dose", ["dose", "age"], "the first study"))
    There is no column 'Dose' in the first study. Did you mean 'dose'?
    """
    choices = list(known)
    folded = {str(choice).casefold(): choice for choice in choices}
    nearest = get_close_matches(str(name).casefold(), folded, n=1)
    cure = f"Did you mean {listing([folded[nearest[0]]])}?" if nearest else f"Choose from {listing(choices)}."
    return InputError(f"There is no {what} {listing([name])}{f' in {where}' if where else ''}. {cure}")
