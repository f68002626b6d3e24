"""Pictures of the sources, the fine estimate and its spread, drawn in the fine map's coordinates."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import shapely

from meanprocess import plots
from meanprocess._types import Array
from meanprocess.columns import label_text
from meanprocess.downscaling import Request, Values, WholeField, left_out
from meanprocess.geo import (
    WGS84,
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
from meanprocess.maps._panel import Panel
from meanprocess.maps._problem import MapProblem

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from meanprocess.maps._map_model import MapModel

_MOST_SIDE, _MOST_RESPONSES = 1500, 10
_Z_90 = 1.645


class _Layer(NamedTuple):
    """Values by row and column of a grid, or by shape. Only every `step`th row and column is held."""

    support: Support
    values: Any
    step: int = 1


class _Wording(NamedTuple):
    """What is drawn: the `stem` of its outputs' suffixes, its name, and its unit in brackets."""

    stem: str
    name: str
    unit: str

    @classmethod
    def of(cls, problem: MapProblem) -> _Wording:
        name, unit = problem.attrs.get("long_name", problem.name), problem.attrs.get("units")
        if problem.problem.kind != "count":
            return cls("", name, _in_brackets(unit))
        # Cases are mostly a map of where people live.
        return cls("_rate", f"risk: {name} per unit of weight", "")


def result_picture(model: MapModel, result: Any, *, title: str = "") -> Figure:
    """The sources beside what `model.predict` made of them, in the first slice that has values."""
    fitted = model._require_fit()
    problem, field, words = fitted.problem, fitted.fields[0], _Wording.of(fitted.problem)
    field = field.of_slices(np.flatnonzero(np.isfinite(field.observations.values).any(axis=0))[:1])

    def layer(suffix: str) -> _Layer:
        found = _layer(result, problem.name + suffix, int(field.slices[0]))
        return found._replace(support=with_known_width(found.support, problem.fine.support))

    mean = layer(words.stem)
    view = _View(mean)
    stations = view.stations(problem, field)
    panels = [
        *_sources(view, problem, field, stations),
        *_estimate(view, words, mean, layer(f"{words.stem}_std"), stations, bool(problem.fine.vicinity)),
    ]
    if f"{problem.name}_bias" in result:
        biased = next(each.name for each in field.model.sources if each.biased or each.corrected)
        source = biased if len(problem.maps) > 1 else "coarse input"
        bias = view.panel("Bias", f"{source} less the truth{words.unit}", layer("_bias"), "RdBu_r")
        panels.append(replace(bias, centred=True))
    if f"{problem.name}_unsupported" in result:
        lack = view.panel("Extrapolation", "lack of support", layer("_unsupported"), "Reds")
        panels.append(replace(lack, limits=(0, 1)))
    return view.draw(panels, title or _step(problem, field), check=None if problem.maps else _check(words, field))


def model_picture(problem: MapProblem, field: WholeField, curves: Mapping[str, Any]) -> Figure:
    """The map of a `field` with one slice, its spread, and the `curves` of the covariates that matter most."""
    words = _Wording.of(problem)
    mean, std = _predicted(problem, field, (words.stem, f"{words.stem}_std"))
    view, responses = _View(mean), []
    for name in sorted(curves, key=lambda name: -np.ptp(curves[name].effect))[:_MOST_RESPONSES]:
        values, effect, spread = curves[name]
        band = effect - _Z_90 * spread, effect + _Z_90 * spread
        label = f"change in {words.name}{' per unit of weight' * (problem.problem.kind == 'total')}{words.unit}"
        attrs = _covariate_attrs(problem, name)
        classes = _class_names(problem.fine.classes.get(name), attrs)
        along = name + _in_brackets(None if classes else attrs.get("units"))
        responses.append(plots.Response(along, label, values, effect, *band, classes))
    panels = _estimate(view, words, mean, std, view.stations(problem, field), bool(problem.fine.vicinity))
    return view.draw(panels, _step(problem, field), responses, _check(words, field))


def _check(words: _Wording, field: WholeField) -> plots.Check | None:
    if not field.model.sources[-1].stations:
        return None
    read, predicted = left_out(field)
    return plots.Check(words.name + words.unit, read, predicted) if read.size else None


def summary_picture(summary: Any) -> Figure:
    """Of what `aggregate` or `exceedance_map` made, in its first slice."""
    names = [
        name
        for name in summary.attrs.get("dimensions", summary)
        if not name.endswith(("_draws", "_quantiles", "_weights"))
    ]
    layers = {name: _layer(summary, name, 0) for name in names}
    view, step = _View(layers[names[0]]), _first_step(summary, names[0])
    if "threshold" in summary.attrs:
        title = f"{names[0].removesuffix('_exceedance')} above {summary.attrs['threshold']:g}"
        return view.draw([replace(view.panel(title, "probability", layers[names[0]]), limits=(0, 1))], step)
    panels: list[plots.Panel] = []
    for name, layer in layers.items():
        unit = _in_brackets(summary.attrs.get("units", {}).get(name) or summary[name].attrs.get("units"))
        panel = view.panel("Estimate", name + unit, layer)
        if name.endswith("_std") and panels:
            # A sum that is known exactly has a spread of rounding errors, which would fill the scale.
            exact = panel.values < 1e-9 * np.abs(panels[-1].values)
            panel = replace(panel, title="Spread", values=np.where(exact, 0, panel.values), palette="magma")
        panels.append(panel)
    return view.draw(panels, step)


def _sources(view: _View, problem: MapProblem, field: WholeField, stations: plots.Dots | None) -> list[plots.Panel]:
    """Stations are drawn on each map in its own colours, so that a bias shows."""
    words, observed, kind, panels = _Wording.of(problem), field.observations, problem.problem.kind, []
    label = words.name + words.unit + " in each cell" * (kind == "total")
    for number, cells in enumerate(problem.maps):
        values = observed.values[observed.source == number, 0]
        if kind == "total":
            values = problem.slices.spread_over(cells, cells.values)[:, field.slices[0]]
        title = field.model.sources[number].name if len(problem.maps) > 1 else "Coarse input"
        panel = view.panel(title + " and stations" * bool(stations), label, _Layer(cells.support, values))
        panels.append(replace(panel, dots=stations))
    return panels or [plots.Panel("Stations", label, np.empty(0), dots=stations)]


def _estimate(
    view: _View, words: _Wording, mean: _Layer, std: _Layer, dots: plots.Dots | None, laid: bool
) -> list[plots.Panel]:
    estimate = view.panel("Fine estimate", words.name + words.unit, mean)
    spread = view.panel("Spread", f"standard deviation{words.unit}", std, "magma")
    if laid and dots and estimate.corners:
        # The corners of a grid that was laid over the stations are extrapolated, and would take up the scales.
        x, y = (each[1:, 1:] for each in estimate.corners)
        among = shapely.contains_xy(shapely.convex_hull(shapely.multipoints(np.column_stack(dots[:2]))), x, y)
        estimate, spread = (replace(each, telling=among if among.any() else None) for each in (estimate, spread))
    return [estimate, replace(spread, dots=dots and dots._replace(values=None))]


def _covariate_attrs(problem: MapProblem, name: str) -> Mapping[str, Any]:
    grids = problem.template if isinstance(problem.template, list | tuple) else [problem.template]
    found = [grid_variables(grid, "fine").get(name) for grid in grids if problem.fine.frame]
    return next((each.data.attrs for each in found if each), {})


def _class_names(classes: Sequence[Any] | None, attrs: Mapping[str, Any]) -> list[str] | None:
    """A label's classes, by their CF `flag_meanings` where the grid has those."""
    codes, words = (attrs.get(key, "") for key in ("flag_values", "flag_meanings"))
    meanings = dict(zip(map(label_text, np.ravel(codes).tolist()), str(words).split(), strict=False))
    return [meanings.get(each, str(each)) for each in classes] if classes else None


def _in_brackets(unit: str | None) -> str:
    return f" ({unit})" if unit and unit != "1" else ""


def _step(problem: MapProblem, field: WholeField) -> str:
    return problem.slices.name(int(field.slices[0]))


def _first_step(summary: Any, name: str) -> str:
    if is_regions(summary):
        steps = summary.attrs.get("coordinates", {})
        firsts = {dim: steps[dim][0] for dim in summary.attrs["dimensions"][name] if dim in steps}
        firsts |= {"time": panel.steps[0]} if (panel := Panel.of(summary, "result")) else {}
    else:
        data, frame = grid_variables(summary, "result", bands=None)[name]
        firsts = {dim: data.get_index(dim)[0] for dim in data.dims if dim not in frame.dims}
    return re.sub("[ T]00:00:00(.0+)?", "", ", ".join(f"{dim} {step}" for dim, step in firsts.items()))


def _layer(result: Any, name: str, number: int) -> _Layer:
    """One slice of a result's variable."""
    if is_regions(result):
        if panel := Panel.of(result, "result"):
            values = np.array([np.ravel(row) for row in result[name]])
            return _Layer(
                Regions.of(panel.areas, "result"), panel.table(values).reshape(len(panel.areas), -1)[:, number]
            )
        values = np.array([np.ravel(row)[number] for row in result[name]])
        return _Layer(Regions.of(result, "result", points=True), values)
    data, frame = grid_variables(result, "result", bands=None)[name]
    data = frame.arrange(data)
    return _Layer(frame.grid, data[np.unravel_index(number, data.shape[:-2]) if data.ndim > 2 else ()])


def _predicted(problem: MapProblem, field: WholeField, suffixes: Sequence[str]) -> list[_Layer]:
    """Thinned as the chunks arrive, because the whole map may not fit in memory."""
    support, request = problem.fine.support, Request.of(field.model.kind, None, None, 0, problem.reader.extrapolate)
    step = (max(support.shape) - 1) // _MOST_SIDE + 1 if isinstance(support, Grid) else 1
    shown = np.full((len(suffixes), *(-(-size // step) for size in support.shape)), np.nan)
    question = Values(request)
    for piece in field.ask(question, field.chunks(sum(request.outputs.values()))):
        rows, columns = np.divmod(piece.index, support.shape[1])
        kept = (rows % step == 0) & (columns % step == 0)
        shown[:, rows[kept] // step, columns[kept] // step] = [piece.outputs[each][kept, 0, 0] for each in suffixes]
    return [_Layer(support, values, step) for values in shown]


class _View:
    def __init__(self, layer: _Layer) -> None:
        """Frames the part of the map that has values."""
        support = layer.support
        self.crs, self.angular = support.crs, support.angular
        metres = not self.angular and self.crs is not None and self.crs.axis_info[0].unit_conversion_factor == 1
        self.scale = 1e-3 if metres else 1.0
        self.extent = support.extent
        self.middle = float(self.extent[[0, 2]].mean())
        if isinstance(support, Grid):
            skip = (max(layer.values.shape) - 1) // _MOST_SIDE + 1
            filled, step = np.isfinite(np.asarray(layer.values[::skip, ::skip])), skip * layer.step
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

    def draw(
        self,
        panels: list[plots.Panel],
        title: str,
        responses: Sequence[plots.Response] = (),
        check: plots.Check | None = None,
    ) -> Figure:
        stretch = 1 / np.cos(np.radians(min(abs(self.extent[[1, 3]].mean()), 70))) if self.angular else 1.0
        return plots.draw_maps(panels, self.extent * self.scale, self.axis_labels, stretch, title, responses, check)

    def stations(self, problem: MapProblem, field: WholeField) -> plots.Dots | None:
        """Those with a reading in the field's first slice."""
        if (sites := problem.problem.stations) is None:
            return None
        readings = field.observations.values[-len(sites.places) :, 0]
        x, y, *up = sites.places[np.isfinite(readings)].T
        if up:
            x, y = np.degrees([np.arctan2(y, x), np.arctan2(up[0], np.hypot(x, y))])
        x, y = reproject(x, y, WGS84 if up else problem.fine.support.crs, self.crs)
        x = wrapped(x, self.middle) if self.angular else x
        return plots.Dots(x * self.scale, y * self.scale, readings[np.isfinite(readings)])

    def panel(self, title: str, label: str, layer: _Layer, palette: str = "viridis") -> plots.Panel:
        support, values, step = layer
        if isinstance(support, Regions):
            shapes = move_shapes(support.shapes, support.crs, self.crs)
            shapes = turns(shapes) if self.angular else shapely.transform(shapes, lambda xy: xy * self.scale)
            return plots.Panel(title, label, np.resize(values, len(shapes)), shapes=shapes, palette=palette)
        values = values.reshape(support.shape) if values.ndim == 1 else values
        rows, columns = self._in_sight(support)
        x, y = self._corners(support, rows.astype(float), columns.astype(float))
        shown = np.array(values[rows[:-1] // step][:, columns[:-1] % support.shape[1] // step])
        lost = ~np.isfinite(x)
        torn = lost[1:, 1:] | lost[:-1, :-1] | lost[1:, :-1] | lost[:-1, 1:]
        if self.angular:
            torn |= (np.abs(x[1:, 1:] - x[:-1, :-1]) > 180) | (np.abs(x[1:, :-1] - x[:-1, 1:]) > 180)
        shown[torn & (shown.size > 1)] = np.nan
        return plots.Panel(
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
