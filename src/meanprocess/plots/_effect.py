"""A dose-response curve, above a strip that shows where each study has data."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from meanprocess._types import Array, Mask
from meanprocess.plots._text import literal

SIZE = (7.5, 5.5)
BLUE, ORANGE = "#1f5fa8", "#c8570f"


@dataclass(frozen=True, eq=False)
class CurvePicture:
    """`seen` holds the first study's doses, and `supported` the share of mediators that the second covers, by dose.

    With `labels`, the doses are their positions. `band` has shape (2, n_doses).
    """

    doses: Array
    labels: list[str] | None
    mean: Array
    band: Array | None
    level: float
    seen: Array
    supported: Array | None
    shifted: Mask
    alternatives: Mapping[str, Array]
    treatment: str
    mediators: str
    outcome: str


def new_axes() -> Axes:
    """Through pyplot, so that a notebook or `plt.show()` displays it."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=SIZE, layout="constrained").add_subplot()


def draw_curve(picture: CurvePicture, axes: Axes | None = None) -> Axes:
    axes = axes or new_axes()
    doses, mean, interval = picture.doses, picture.mean, f"{100 * picture.level:.4g}% interval"
    axes.plot(doses, mean, "o" if picture.labels else "-", color=BLUE, linewidth=2, label="estimate")
    if picture.band is not None and picture.labels:
        axes.vlines(doses, *picture.band, color=BLUE, alpha=0.35, linewidth=6, label=interval)
    elif picture.band is not None:
        axes.fill_between(doses, *picture.band, color=BLUE, alpha=0.2, linewidth=0, label=interval)
    for index, (name, values) in enumerate(picture.alternatives.items()):
        axes.plot(doses, values, "x" if picture.labels else "--", color=f"C{2 + index % 8}", linewidth=1, label=name)
    if picture.shifted.any():
        beyond = np.where(picture.shifted, mean, np.nan)
        style = "o" if picture.labels else ".-"
        axes.plot(doses, beyond, style, color=ORANGE, linewidth=2, label="mediator outside the second study")
    through = f", through {picture.mediators}" if picture.mediators else ""
    axes.set_title(literal(textwrap.fill(f"Effect of {picture.treatment} on {picture.outcome}{through}", 70)))
    axes.set_ylabel(literal(f"mean {picture.outcome} if all were given this"))
    axes.tick_params(labelbottom=False)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.legend(frameon=False, fontsize="small")
    _draw_data(picture, _strip_below(axes))
    return axes


def _strip_below(axes: Axes) -> Axes:
    if (slot := axes.get_subplotspec()) is None:
        return axes.inset_axes((0, -0.35, 1, 0.3), sharex=axes)
    rows = slot.subgridspec(2, 1, height_ratios=[10, 3])
    axes.set_subplotspec(rows[0])
    return axes.figure.add_subplot(rows[1], sharex=axes)


def _draw_data(picture: CurvePicture, strip: Axes) -> None:
    if picture.labels:
        counts = np.array([np.sum(picture.seen == position) for position in picture.doses])
        centres, widths = picture.doses, np.full(counts.size, 0.3)
        slant = 30 if sum(map(len, picture.labels)) > 60 else 0
        strip.set_xticks(centres, [literal(label) for label in picture.labels], rotation=slant)
        strip.set_xlim(-0.6, counts.size - 0.4)
    else:
        counts, edges = np.histogram(picture.seen, bins=30)
        centres, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    rows = f"rows of the {'' if picture.supported is None else 'first '}study (100% is {counts.max():,})"
    strip.bar(centres, counts / counts.max(), widths, color="0.78", label=rows)
    if picture.supported is not None:
        style = "o" if picture.labels else "-"
        strip.plot(picture.doses, picture.supported, style, color=ORANGE, label="mediator inside the second study")
    strip.set(xlabel=literal(picture.treatment), ylim=(0, 1.55), yticks=[0, 0.5, 1])
    strip.yaxis.set_major_formatter(PercentFormatter(1))
    strip.legend(frameon=False, fontsize="small", ncols=2, loc="upper center", borderaxespad=0.1)
