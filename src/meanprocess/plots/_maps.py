"""Maps side by side."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.path import Path

from meanprocess._types import Array
from meanprocess.plots._text import literal


@dataclass(frozen=True, eq=False)
class Panel:
    """Values on a mesh with `corners` (x, y), or on `shapes`. Panels with one `label` share a colour scale."""

    title: str
    label: str
    values: Array
    corners: tuple[Array, Array] | None = None
    shapes: Any = None
    palette: str = "viridis"
    limits: tuple[float, float] | None = None


def draw_maps(
    panels: Sequence[Panel], extent: Array, axis_labels: tuple[str, str], stretch: float, title: str = ""
) -> Figure:
    """`extent` is west, south, east and north. `stretch` is the length of a unit of y in units of x."""
    west, south, east, north = extent
    tallness = float(np.clip(stretch * (north - south) / (east - west), 0.3, 1.6))
    figure = Figure(figsize=(4.8 * len(panels), 4.2 * tallness + 1.8), layout="compressed")
    for axes, panel in zip(
        figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0], panels, strict=True
    ):
        alike = [each.values[np.isfinite(each.values)] for each in panels if each.label == panel.label]
        # A few extreme pixels would wash out all the rest.
        ends = np.array([np.percentile(each, [0.5, 99.5]) for each in alike if each.size] or [np.arange(2.0)])
        drawn = _draw(axes, panel, Normalize(*panel.limits or (ends.min(), ends.max())))
        bar = figure.colorbar(drawn, ax=axes, location="bottom", extend="both", aspect=30, pad=0.03)
        bar.set_label(literal(textwrap.fill(panel.label, 55)))
        bar.ax.locator_params(nbins=5)
        axes.set(xlim=(west, east), ylim=(south, north), aspect=stretch, facecolor="0.92")
        axes.set(title=literal(panel.title), xlabel=literal(axis_labels[0]), ylabel=literal(axis_labels[1]))
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.locator_params(nbins=4)
        axes.label_outer()
    if title:
        figure.supxlabel(literal(title), fontsize="medium")
    return figure


def _draw(axes: Axes, panel: Panel, norm: Normalize) -> Any:
    colours: dict[str, Any] = {"cmap": panel.palette, "norm": norm}
    if panel.corners is not None:
        return axes.pcolormesh(*panel.corners, np.ma.masked_invalid(panel.values), rasterized=True, **colours)
    if shapely.get_type_id(panel.shapes[0]) == 0:
        size = float(np.clip(4e4 / len(panel.shapes), 1, 30))
        x, y = shapely.get_coordinates(panel.shapes).T
        return axes.scatter(x, y, c=panel.values, s=size, linewidths=0, **colours)
    outlines = [
        Path.make_compound_path(
            *(Path(shapely.get_coordinates(ring), closed=True) for ring in shapely.get_rings(shapely.get_parts(shape)))
        )
        for shape in shapely.orient_polygons(panel.shapes)
    ]
    patches = PathCollection(
        outlines, array=np.ma.masked_invalid(panel.values), edgecolors="face", linewidths=0.2, **colours
    )
    return axes.add_collection(patches)
