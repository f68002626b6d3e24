"""The coarse input, the fine estimate and its spread, drawn in the fine map's coordinates."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from matplotlib.figure import Figure

from meanprocess._types import Array
from meanprocess.geo import (
    Grid,
    Regions,
    Support,
    grid_variables,
    is_regions,
    move_shapes,
    reproject,
    turns,
    with_known_width,
    wrapped,
)
from meanprocess.maps._coarse import read_coarse
from meanprocess.plots._maps import Panel, draw_maps

_MOST_SIDE = 1500


def picture(coarse: Any, result: Any, value: str | None, *, title: str = "") -> Figure:
    """Of the first slice, where there are several."""
    cells = read_coarse(coarse, value)
    name, support = cells.name, _support(result, cells.name)
    support = with_known_width(support, cells.support)
    unit = f" ({cells.attrs['units']})" if cells.attrs.get("units") else ""
    label = cells.attrs.get("long_name", name) + unit
    summed = result.attrs["kind"] != "mean"
    view = _View(support, _first_slice(result, name))
    panels = [
        view.panel(
            "Coarse input",
            label + " in each cell" * summed,
            with_known_width(cells.support, support),
            cells.values[:, 0],
        ),
        view.panel("Fine estimate", label, support, _first_slice(result, name)),
        view.panel("Spread", f"standard deviation{unit}", support, _first_slice(result, f"{name}_std"), "magma"),
    ]
    if f"{name}_unsupported" in result:
        lack = _first_slice(result, f"{name}_unsupported")
        panels.append(replace(view.panel("Extrapolation", "lack of support", support, lack, "Reds"), limits=(0, 1)))
    steps = [f"{dim} {cells.slices.indexes[dim][0] if dim in cells.slices.indexes else 0}" for dim in cells.sizes]
    return view.draw(panels, title or ", ".join(steps))


def summary_picture(summary: Any) -> Figure:
    """Of what `aggregate` or `exceedance` made."""
    names = [
        name
        for name in summary.attrs.get("dimensions", summary)
        if not name.endswith(("_draws", "_quantiles", "_weights"))
    ]
    support = _support(summary, names[0])
    view = _View(support, _first_slice(summary, names[0]))
    return view.draw(
        [
            view.panel("", name, support, _first_slice(summary, name), "magma" if name.endswith("_std") else "viridis")
            for name in names
        ],
        f"probability of lying above {summary.attrs['threshold']:g}" if "threshold" in summary.attrs else "",
    )


def _support(result: Any, name: str) -> Support:
    if is_regions(result):
        return Regions.of(result, "result", points=True)
    return grid_variables(result, "result", bands=None)[name].frame.grid


def _first_slice(result: Any, name: str) -> Any:
    if is_regions(result):
        return np.array([np.ravel(row)[0] for row in result[name]])
    data, frame = grid_variables(result, "result", bands=None)[name]
    return frame.arrange(data)[(0,) * (data.ndim - 2)]


class _View:
    def __init__(self, support: Support, values: Any) -> None:
        """Frames the part of the map that has values."""
        self.crs, self.angular = support.crs, support.angular
        metres = not self.angular and self.crs is not None and self.crs.axis_info[0].unit_conversion_factor == 1
        self.scale = 1e-3 if metres else 1.0
        self.extent = support.extent
        self.middle = float(self.extent[[0, 2]].mean())
        if isinstance(support, Grid):
            step = max(support.shape) // _MOST_SIDE + 1
            filled = np.isfinite(np.asarray(values[::step, ::step]))
            spans = [np.flatnonzero(filled.any(axis=axis)) if filled.any() else [0, np.inf] for axis in (1, 0)]
            rows, columns = (
                np.linspace(span[0] * step, min((span[-1] + 1) * step, size), 25)
                for span, size in zip(spans, support.shape, strict=True)
            )
            self.middle = float(support.coordinates(rows[12:13], columns[12:13])[0][0])
            x, y = self._corners(support, rows, columns)
            self.extent = np.array([x.min(), y.min(), x.max(), y.max()])
        rotated = self.crs is None or self.crs.is_derived
        names = [f"{'rotated ' * rotated}{name} (°)" for name in ("longitude", "latitude")]
        self.axis_labels = (names[0], names[1]) if self.angular else ("x (km)", "y (km)") if metres else ("x", "y")

    def draw(self, panels: list[Panel], title: str) -> Figure:
        stretch = 1 / np.cos(np.radians(min(abs(self.extent[[1, 3]].mean()), 70))) if self.angular else 1.0
        return draw_maps(panels, self.extent * self.scale, self.axis_labels, stretch, title)

    def panel(self, title: str, label: str, support: Support, values: Any, palette: str = "viridis") -> Panel:
        if isinstance(support, Regions):
            shapes = move_shapes(support.shapes, support.crs, self.crs)
            shapes = turns(shapes) if self.angular else shapely.transform(shapes, lambda xy: xy * self.scale)
            return Panel(title, label, np.resize(values, len(shapes)), shapes=shapes, palette=palette)
        values = values.reshape(support.shape) if values.ndim == 1 else values
        rows, columns = self._in_sight(support)
        x, y = self._corners(support, rows.astype(float), columns.astype(float))
        shown = np.array(values[rows[:-1]][:, columns[:-1] % support.shape[1]])
        lost = ~np.isfinite(x)
        torn = lost[1:, 1:] | lost[:-1, :-1] | lost[1:, :-1] | lost[:-1, 1:]
        if self.angular:
            torn |= (np.abs(x[1:, 1:] - x[:-1, :-1]) > 180) | (np.abs(x[1:, :-1] - x[:-1, 1:]) > 180)
        shown[torn & (shown.size > 1)] = np.nan
        return Panel(
            title, label, shown, (np.nan_to_num(x) * self.scale, np.nan_to_num(y) * self.scale), palette=palette
        )

    def _in_sight(self, grid: Grid) -> tuple[Any, Any]:
        """The edges of the rows and columns to draw, thinned to what a picture can show."""
        x, y = np.meshgrid(*np.linspace(self.extent[:2], self.extent[2:], 60).T)
        edges = []
        for at, size in zip(grid.locate(*reproject(x, y, self.crs, grid.crs)), grid.shape, strict=True):
            margin = 1 + (np.nanmax(at) - np.nanmin(at)) / 50
            low, high = np.clip([np.nanmin(at) - margin, np.nanmax(at) + margin + 1], [0, 1], [size - 1, size]).astype(
                int
            )
            edges.append(np.append(np.arange(low, high, (high - low) // _MOST_SIDE + 1), high))
        return edges[0], edges[1]

    def _corners(self, grid: Grid, rows: Array, columns: Array) -> tuple[Array, Array]:
        x, y = reproject(*grid.coordinates(rows[:, None], columns[None]), grid.crs, self.crs)
        if not self.angular:
            return x, y
        # A map that is centred on this view may overhang half a turn by a cell.
        centred = abs(np.nanmean(x) - self.middle) < 5 and np.all(np.abs(np.diff(x)) < 180)
        return (x if centred else wrapped(x, self.middle)), y
