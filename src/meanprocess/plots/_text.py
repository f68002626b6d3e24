"""Users' text in a figure."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def literal(text: object) -> str:
    r"""Text that Matplotlib will show as it is, and not read as mathematics.

    >>> print(literal("cost in $ per $100"))
    cost in \$ per \$100
    """
    return str(text).replace("$", r"\$")


def with_fonts(figure: Figure) -> Figure:
    """The figure, with installed fonts to fall back on for characters that its own lacks, such as Chinese ones."""
    from matplotlib import font_manager
    from matplotlib.text import Text

    def characters(path: str) -> set[int]:
        with suppress(OSError, RuntimeError):  # Matplotlib remembers fonts that have since been removed.
            return set(font_manager.get_font(path).get_charmap())
        return set()

    for axes in figure.axes:
        axes.get_xticklabels(), axes.get_yticklabels()  # Ticks get their text only when asked.
    texts = figure.findobj(Text)
    missing = {ord(each) for text in texts for each in text.get_text() if each.isprintable()}
    missing -= characters(font_manager.findfont(font_manager.FontProperties()))
    # The "Last Resort" font claims every character, and draws a box for it.
    upright = [
        font for font in font_manager.fontManager.ttflist if font.style == "normal" and "Last Resort" not in font.name
    ]
    families = []
    for font in sorted(upright, key=lambda font: (font.weight != 400, "Sans" not in font.name, font.name)):
        if missing and (found := missing & characters(font.fname)):
            families.append(font.name)
            missing -= found
    for text in texts if families else ():
        text.set_fontfamily([*text.get_fontfamily(), *families])
    return figure
