"""The columns of two tables, side by side."""

from collections.abc import Hashable, Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from meanprocess._types import Array
from meanprocess.plots._text import literal

# The edges of bins or the labels of bars, and each table's share of its rows in them.
Histogram = tuple[NDArray[Any], Array]

_MOST_PANELS, _ACROSS = 12, 3
_OLD, _NEW = "0.72", "#b2182b"


def draw_columns(
    panels: Sequence[tuple[Hashable, str, Histogram]], names: tuple[str, str], title: str, figure: Figure | None
) -> Figure:
    """A panel for each of the first columns, headed by its name and its change, which is "" where there is none."""
    from matplotlib import pyplot

    panels = panels[:_MOST_PANELS]
    down, across = -(-len(panels) // _ACROSS), min(len(panels), _ACROSS)
    figure = pyplot.figure(layout="constrained") if figure is None else figure
    figure.set_size_inches(1 + 3.3 * max(across, 2), 0.9 + 2.3 * down)
    for position, (name, change, histogram) in enumerate(panels, start=1):
        axes = figure.add_subplot(down, across, position)
        _draw_histogram(axes, *histogram)
        heading = "\n".join([str(name)[:45], *(change or "no change found").split("; ")])
        axes.set_title(literal(heading), loc="left", fontsize="medium", color="black" if change else "0.5")
    figure.suptitle(literal("\n".join(fill(line, 35 * max(across, 2)) for line in title.splitlines())))
    keys = [Patch(color=_OLD), Patch(color=_NEW)]
    figure.legend(keys, [literal(name) for name in names], loc="outside lower center", ncols=2, frameon=False)
    return figure


def _draw_histogram(axes: Axes, places: NDArray[Any], shares: Array) -> None:
    if places.dtype.kind == "U":
        steps = np.arange(len(places))
        axes.bar(steps - 0.2, shares[0], 0.4, color=_OLD)
        axes.bar(steps + 0.2, shares[1], 0.4, color=_NEW)
        slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, places)) > 28 else {}
        axes.set_xticks(steps, [literal(label[:16]) for label in places], **slanted)
    else:
        axes.stairs(shares[0], places, color=_OLD, fill=True)
        axes.stairs(shares[1], places, color=_NEW, linewidth=1.4)
        if places.dtype.kind == "M":
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        else:
            axes.locator_params("x", nbins=5)
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.spines[["top", "right"]].set_visible(False)
