"""Maps side by side, and the response curves that go with them."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.ticker import StrMethodFormatter

from meanprocess._types import Array, Mask
from meanprocess.plots._text import literal

_MOST_ACROSS, _MOST_CLASSES_NAMED = 4, 25


class Dots(NamedTuple):
    """Stations. Without `values` they only mark their places."""

    x: Array
    y: Array
    values: Array | None = None


@dataclass(frozen=True, eq=False)
class Panel:
    """Values on a mesh with `corners` (x, y), or on `shapes`, or none. Panels with one `label` share a colour scale.

    That scale has the given `limits`, or follows the values, or only the `telling` ones. It may be `centred` on zero.
    """

    title: str
    label: str
    values: Array
    corners: tuple[Array, Array] | None = None
    shapes: Any = None
    palette: str = "viridis"
    limits: tuple[float, float] | None = None
    centred: bool = False
    dots: Dots | None = None
    telling: Mask | None = None

    def coloured(self, *, only_telling: bool = False) -> list[Array]:
        values = self.values[self.telling] if only_telling and self.telling is not None else self.values
        every = [values, self.dots.values if self.dots else None]
        return [each[np.isfinite(each)] for each in every if each is not None and np.isfinite(each).any()]


class Response(NamedTuple):
    """A covariate's effect, between `lower` and `upper`, at some values or for each of its `classes`."""

    name: str
    label: str
    values: Array
    effect: Array
    lower: Array
    upper: Array
    classes: Sequence[str] | None = None


class Check(NamedTuple):
    """What stations `read`, and what was `predicted` for each without it."""

    label: str
    read: Array
    predicted: Array


def draw_maps(
    panels: Sequence[Panel],
    extent: Array,
    axis_labels: tuple[str, str],
    stretch: float,
    title: str = "",
    responses: Sequence[Response] = (),
    check: Check | None = None,
) -> Figure:
    """`extent` is west, south, east and north. `stretch` is the length of a unit of y in units of x."""
    west, south, east, north = extent
    tallness = float(np.clip(stretch * (north - south) / (east - west), 0.3, 1.6))
    first_response = len(panels) + bool(check)
    count = first_response + len(responses)
    down = -(-count // (_MOST_ACROSS if tallness > 0.5 else 3))
    across, width = -(-count // down), 3.8 / tallness**0.4
    figure = Figure(
        figsize=((width + 0.5) * across + 0.4, (width * tallness + 1.7) * down + 0.3 * bool(title)),
        layout="constrained",
    )
    places = [figure.add_subplot(down, across, number + 1) for number in range(count)]
    for number, (axes, panel) in enumerate(zip(places, panels, strict=False)):
        alike = [each for each in panels if each.label == panel.label]
        _draw_panel(axes, panel, [values for each in alike for values in each.coloured(only_telling=True)])
        axes.set(xlim=(west, east), ylim=(south, north), aspect=stretch, facecolor="0.92", anchor="C")
        axes.set(title=literal(panel.title), xlabel=literal(axis_labels[0]))
        axes.set_ylabel(literal(axis_labels[1]) * (number % across == 0))
        axes.tick_params(labelleft=number % across == 0)
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.locator_params(nbins=4)
    if check:
        _draw_check(places[len(panels)], check)
    for axes, response in zip(places[first_response:], responses, strict=True):
        if axes is not places[first_response]:
            axes.sharey(places[first_response])
        _draw_response(axes, response)
        axes.set_box_aspect(float(np.clip(tallness, 0.45, 1.2)))
    if title:
        figure.suptitle(literal(title))
    return figure


def _draw_panel(axes: Axes, panel: Panel, alike: Sequence[Array]) -> None:
    # A few extreme pixels would wash out all the rest.
    ends = np.array([np.percentile(each, [0.5, 99.5], method="nearest") for each in alike] or [np.arange(2.0)])
    low, high = panel.limits or (
        (-np.abs(ends).max(), np.abs(ends).max()) if panel.centred else (ends.min(), ends.max())
    )
    # Rounding errors in a flat map would fill the whole scale.
    norm = Normalize(low, high if high - low > 1e-9 * abs(high) else low + (0.1 * abs(low) or 1))
    drawn = _draw(axes, panel, norm) if panel.values.size else None
    if dots := panel.dots:
        size = float(np.clip(7000 / max(dots.x.size, 1), 1, 36))
        if dots.values is None:
            axes.scatter(dots.x, dots.y, size / 3, "white", edgecolors="black", linewidths=size / 90)
        else:
            style: dict[str, Any] = {"cmap": panel.palette, "norm": norm, "linewidths": size / 45}
            drawn = axes.scatter(dots.x, dots.y, size, dots.values, edgecolors="white", **style)
    coloured = panel.coloured()
    beyond = [any((each < low).any() for each in coloured), any((each > high).any() for each in coloured)]
    extend = ("neither", "min", "max", "both")[beyond[0] + 2 * beyond[1]]
    assert drawn is not None
    bar = axes.figure.colorbar(drawn, ax=axes, location="bottom", extend=extend, aspect=28, pad=0.04, shrink=0.9)
    bar.set_label(literal(textwrap.fill(panel.label, 42)))
    bar.ax.locator_params(nbins=4 + (panel.limits is not None))
    # A common factor, such as 1e-4, would be written over the label.
    bar.formatter = StrMethodFormatter("{x:,.8g}")


def _draw_check(axes: Axes, check: Check) -> None:
    errors, both = check.predicted - check.read, np.append(check.read, check.predicted)
    axes.axline((both.mean(), both.mean()), slope=1, color="0.6", linewidth=1)
    axes.scatter(check.predicted, check.read, float(np.clip(3000 / errors.size, 2, 25)), alpha=0.7, linewidths=0)
    axes.update_datalim([(both.min(), both.min()), (both.max(), both.max())])
    axes.autoscale_view()
    axes.set(title="Each station left out", box_aspect=1)
    axes.set_xlabel(literal(textwrap.fill(f"predicted {check.label}", 42)))
    axes.set_ylabel("read")
    axes.locator_params(nbins=4)
    figures = f"RMSE {np.sqrt(np.mean(errors**2)):,.4g}\nmean error {errors.mean():+,.2g}\n{errors.size:,} stations"
    axes.text(0.97, 0.03, figures, transform=axes.transAxes, ha="right", va="bottom", fontsize="small")


def _draw_response(axes: Axes, response: Response) -> None:
    at, effect = response.values, response.effect
    axes.axhline(0, color="0.8", linewidth=1)
    if response.classes is None:
        axes.fill_between(at, response.lower, response.upper, alpha=0.25, linewidth=0)
        axes.plot(at, effect)
        axes.locator_params("x", nbins=5)
    else:
        axes.errorbar(at, effect, [effect - response.lower, response.upper - effect], fmt="o")
        named = slice(None, None, (at.size - 1) // _MOST_CLASSES_NAMED + 1)
        names = [literal(each if len(each) <= 16 else each[:15] + "…") for each in response.classes[named]]
        slanted: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 25 else {}
        axes.set_xticks(at[named], names, **slanted)
        axes.set_xlim(at[0] - 0.5, at[-1] + 0.5)
    axes.set(title="Response, with 90% interval", xlabel=literal(response.name))
    axes.set_ylabel(literal(textwrap.fill(response.label, 32)))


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
