"""A function in a kernel's space, drawn over the samples that made it."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.dates import ConciseDateFormatter

from meanprocess._types import Array
from meanprocess.plots._text import literal

_COLOURS = ("#b2182b", "#2166ac")


def axes_or_new(axes: Axes | None) -> Axes:
    if axes is not None:
        return axes
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def draw_curve(axes: Axes, grid: Array, values: Array, samples: Mapping[str, Array]) -> None:
    """A curve, with a rug for the first sample along the top and the second along the bottom. One alone lies below."""
    axes.axhline(0, color="0.7", linewidth=0.8)
    axes.plot(grid, values, color="0.15")
    for (name, points), colour, height in zip(samples.items(), _COLOURS, (0.97, 0.03)[-len(samples) :], strict=False):
        heights, where = np.full(len(points), height), axes.get_xaxis_transform()
        axes.plot(points, heights, "|", color=colour, alpha=0.35, transform=where, label=literal(name))
    if len(samples) == 2:
        for side, colour in zip((values.clip(min=0), values.clip(max=0)), _COLOURS, strict=True):
            axes.fill_between(grid, side, color=colour, alpha=0.2, linewidth=0)
    axes.margins(x=0, y=0.12)
    if np.issubdtype(grid.dtype, np.datetime64):
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))


def draw_bars(axes: Axes, labels: Sequence[object], values: Array, samples: Sequence[str]) -> None:
    """A bar for each label, in the colour of the sample that it leans to."""
    axes.axhline(0, color="0.7", linewidth=0.8)
    for name, side, colour in zip(samples, (values.clip(min=0), values.clip(max=0)), _COLOURS, strict=False):
        axes.bar(range(len(labels)), side, color=colour, alpha=0.6, label=literal(name))
    axes.use_sticky_edges = False
    axes.set_xticks(range(len(labels)), [literal(label)[:24] for label in labels], rotation=30, ha="right")


def draw_surface(axes: Axes, grids: Sequence[Array], values: Array, samples: Mapping[str, Array], label: str) -> None:
    """`values` has a row for each step of the second grid."""
    filled = axes.contourf(*grids, values, levels=14, cmap="RdBu_r", norm=CenteredNorm(), alpha=0.7)
    axes.figure.colorbar(filled, ax=axes, label=literal(label))
    for (name, points), colour in zip(samples.items(), _COLOURS, strict=False):
        axes.plot(*points.T, ".", color=colour, markersize=3, label=literal(name))
