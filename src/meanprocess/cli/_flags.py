"""Options that several commands share, and the reading of their text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from meanprocess.errors import InputError

Seed = Annotated[int, typer.Option("--seed", "--random-state", min=0, help="The seed of anything random.")]
Workers = Annotated[int | None, typer.Option("--workers", "--n-jobs", min=1, help="Threads. Default: every core.")]
Encoding = Annotated[str, typer.Option(help="The encoding of text tables, such as cp1252 or utf-16.")]
Plot = Annotated[Path | None, typer.Option(help="Also draw a picture: .png, .pdf or .svg.")]


def listed(values: Sequence[str] | None) -> list[str]:
    """The items of a flag that may be repeated, or given a list with commas.

    >>> listed(["a, b", "c"])
    ['a', 'b', 'c']
    """
    return [item.strip() for value in values or [] for item in value.split(",") if item.strip()]


def number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{flag} takes numbers, with a point for decimals, but was given {text!r}.") from None
