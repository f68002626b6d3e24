"""Prose for the terminal."""

import textwrap


def paragraph(text: str, *, bullet: bool = False) -> str:
    first, rest = ("  - ", "    ") if bullet else ("", "")
    return textwrap.fill(text, 100, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
