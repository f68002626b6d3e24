"""A map's value over other regions and longer periods: from a fitted field's covariance, or from a result's draws."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from meanprocess._threads import counting
from meanprocess._types import Array, Indices, Matrix
from meanprocess.downscaling import Model, OverRegions, Request, WholeField, feature_sets, sums_over
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import (
    Frame,
    Overlap,
    Regions,
    Support,
    finest,
    grid_variables,
    is_regions,
    no_overlap,
    overlap,
    with_known_width,
)
from meanprocess.maps._domain import Reader, blocks
from meanprocess.maps._panel import REGION_DIMS, Panel
from meanprocess.maps._problem import MapProblem
from meanprocess.maps._quantity import time_method, with_time_method
from meanprocess.maps._result import as_dataset, as_regions, attributes
from meanprocess.maps._scenes import WHOLE
from meanprocess.maps._slices import Slices
from meanprocess.maps._stored import chosen, estimates, read_stored, restored

_VALUES_AT_ONCE = 2**24
MOST_REGIONS = 250_000


def aggregate(result: Any, regions: Any = None, *, of: str | None = None, time: str | None = None) -> Any:
    """Sum or average a result over other regions, with a spread that respects the correlation of its errors.

    Means are weighted as they were in `downscale`; totals and counts are summed. A fine unit on a border is split
    by area, so regions that cut many units get only roughly their own totals back.

    Parameters
    ----------
    result : Dataset or GeoDataFrame
        From `downscale` with `draws`, from which the spread is taken.
    regions : GeoDataFrame, DataArray or Dataset, optional
        Polygons, or a grid, in any CRS. Without them, each fine unit is kept.
    of : str, optional
        One variable, such as `"cases_rate"`. By default the downscaled one, and its rate if it has one.
    time : str, optional
        Also over periods: a pandas frequency such as `"MS"` or `"YS"`, or `"all"`. Steps weigh by their length, and
        are summed if they are totals, counts, or sums over time.

    Returns
    -------
    GeoDataFrame or Dataset
        Like `regions`, with the variables of `result`. A region with no fine unit in it is missing.
    """
    result = restored(result)
    every = estimates(result)
    downscaled, names = every[0], every if of is None else [chosen(result, of)]
    kind = result.attrs.get("kind") or result[downscaled].attrs.get("kind")
    if kind is None:
        raise InputError(
            "The result has lost the record of whether to average it or sum it, as a merge or a copy to another file "
            "can. Give it as downscale made it, or set result.attrs['kind'] to 'mean', 'total' or 'count'."
        )
    if f"{names[0]}_draws" not in result or np.size(_first(result[f"{names[0]}_draws"])) < 2:
        raise InputError(
            "The spread of a sum depends on how errors go together. Downscale again with draws=200 (--draws), "
            "or use MapModel.aggregate."
        )
    stored = read_stored(result)
    method = time_method(stored.variables[downscaled].attrs)
    layout, periods = _Layout.of(result, regions, time), _Periods.of(stored.coords, method, time)
    frame, regions = _frame(layout.like), layout.regions
    weights, variables = stored.variables.get(f"{downscaled}_weights"), {}
    for name in names:
        summed = kind != "mean" and name == downscaled
        source = [stored.variables[name], stored.variables[f"{name}_draws"]]
        others, plane = source[0].dims[:-2], REGION_DIMS if frame is None else frame.dims
        if regions is None:
            mean, draws, mass = *source, weights
        else:
            found = _pooled(
                _cells(regions, stored.support), stored.support, source, None if summed else weights, summed
            )
            mean, draws, mass = (
                xr.Variable((*lead, *others, *plane), each)
                for lead, each in zip(((), ("draw",), ()), found, strict=True)
            )
        over_time = _is_summed(method, kind) and name == downscaled
        mean, draws = (periods.reduce(each, over_time) for each in (mean, draws))
        parts = {"": mean, "_std": draws.std("draw", ddof=1, skipna=False), "_draws": draws}
        if f"{name}_quantiles" in stored.variables:
            parts["_quantiles"] = draws.compute().quantile(stored.coords["quantile"].values, "draw", skipna=False)
        for suffix, values in parts.items():
            attrs = periods.described(getattr(stored.variables.get(name + suffix), "attrs", {}), over_time)
            variables[name + suffix] = _laid_out(xr.Variable(values.dims, values.data, attrs), frame)
        if weights is not None and mass is not None and not summed:
            variables[f"{downscaled}_weights"] = _laid_out(periods.reduce(mass, False), frame)
    pooled = layout.filled(variables, periods.coords, frame)
    pooled.attrs |= {key: result.attrs[key] for key in ("source", "meanprocess_options") if key in result.attrs}
    pooled.attrs["kind"] = kind
    return pooled


class _Layout(NamedTuple):
    """What the answer is laid out `like`, and the distinct `regions` in that, or None to keep the fine units."""

    like: Any
    regions: Any
    panel: Panel | None

    @classmethod
    def of(cls, result: Any, regions: Any, time: str | None) -> _Layout:
        if regions is None and time is None:
            raise InputError("There is nothing to aggregate over. Give regions, time, or both.")
        like = result if regions is None else regions
        if not (is_regions(like) and (panel := Panel.of(like, "regions"))):
            return cls(like, regions, None)
        areas = None if regions is None else panel.areas
        return cls(like, areas, panel) if time is None else cls(panel.areas, areas, None)

    def filled(
        self, variables: dict[str, xr.Variable], coords: dict[Hashable, xr.Variable], frame: Frame | None
    ) -> Any:
        return as_dataset(variables, coords, frame) if frame else as_regions(variables, coords, self.like, self.panel)


def _is_summed(method: str | None, kind: str) -> bool:
    """Over time. A total that is said to be a mean or a snapshot, such as a population, is not."""
    return kind != "mean" if method is None else method == "sum"


def _frame(like: Any) -> Frame | None:
    return None if is_regions(like) else finest(grid_variables(like, "regions", bands=None)).frame


def _cells(regions: Any, units: Support) -> Support:
    frame = _frame(regions)
    return Regions.of(regions, "regions") if frame is None else with_known_width(frame.grid, units)


@dataclass(frozen=True, eq=False)
class _Periods:
    """The steps of `dim` in each period, and the coordinates that are left. With no `dim`, nothing is reduced."""

    dim: Hashable | None
    steps: list[Indices]
    coords: dict[Hashable, xr.Variable]
    lengths: Array

    @classmethod
    def of(cls, coords: dict[Hashable, xr.Variable], method: str | None, time: str | None) -> _Periods:
        if time is None:
            return cls(None, [], coords, np.empty(0))
        described = xr.Dataset(coords=coords)
        slices = Slices(dict(described.sizes), described, method)
        if (dim := slices.time) is None:
            raise InputError("The map has no dimension of time to aggregate over. Leave time out.")
        rest = {name: coord for name, coord in coords.items() if dim not in coord.dims}
        own = slices.intervals
        lengths = own.durations if own and own.length else np.ones(slices.sizes[dim])
        if time == "all":
            return cls(dim, [np.arange(lengths.size)], rest, lengths)
        refusal = InputError(
            f"time is {time!r}. For a map with dates give a frequency such as 'D', 'MS' or 'YS'; for any, 'all'."
        )
        if own is None:
            raise refusal
        # A step belongs where its middle is, wherever its stamp lies.
        middles, zone = own.dates(own.middle), getattr(slices.dates(), "tz", None)
        middles = middles.tz_localize("UTC").tz_convert(zone) if zone else middles
        numbers = xr.DataArray(np.arange(lengths.size), {"step": middles}, ["step"]).sortby("step")
        try:
            periods = {start: each.to_numpy() for start, each in numbers.resample(step=time)}
        except (ValueError, TypeError) as error:
            raise refusal from error
        steps, ends = list(periods.values()), own.start + np.nan_to_num(own.durations)
        covered = replace(
            own,
            start=np.array([own.start[each].min() for each in steps]),
            end=np.array([ends[each].max() for each in steps]),
        )
        rest[dim] = xr.Variable(dim, pd.Index(list(periods)), {"standard_name": "time", "bounds": f"{dim}_bnds"})
        rest[f"{dim}_bnds"] = xr.Variable((dim, "bnds"), covered.bounds())
        return cls(dim, steps, rest, lengths)

    def described(self, attrs: dict[str, Any], summed: bool) -> dict[str, Any]:
        if self.dim is None or "cell_methods" not in attrs:
            return attrs
        return attrs | {"cell_methods": with_time_method(attrs["cell_methods"], "sum" if summed else "mean")}

    def weights(self, steps: Indices, summed: bool) -> xr.Variable:
        lengths = self.lengths[steps]
        return xr.Variable([self.dim], np.ones(steps.size) if summed else lengths / lengths.sum())

    def each(self, variable: xr.Variable, reduce: Callable[[xr.Variable, Indices], xr.Variable]) -> xr.Variable:
        if self.dim is None:
            return variable
        parts = [reduce(variable.isel({self.dim: steps}), steps) for steps in self.steps]
        if self.dim not in self.coords:
            return parts[0]
        return xr.concat(list(map(xr.DataArray, parts)), str(self.dim)).transpose(*variable.dims).variable

    def reduce(self, variable: xr.Variable, summed: bool) -> xr.Variable:
        """A period with a missing step is missing."""
        return self.each(
            variable, lambda some, steps: (some * self.weights(steps, summed)).sum([self.dim], skipna=False)
        )

    def reduce_spread(self, std: xr.Variable, model: Model, days: Array, summed: bool) -> xr.Variable:
        """√(σᵀ T σ), with the errors' correlation T from the model's memory. `days` has the time of each step."""
        prior = model.prior

        def spread(some: xr.Variable, steps: Indices) -> xr.Variable:
            def total(weighted: Array) -> Array:
                carried = prior.memory.carried(prior.structure.shares, days[steps], weighted)
                return np.asarray(np.sqrt(np.sum(weighted * carried, axis=-1).clip(min=0)))

            order = np.argsort(days[steps], kind="stable")
            some, steps = (some * self.weights(steps, summed)).isel({self.dim: order}), steps[order]
            found: xr.Variable = xr.apply_ufunc(
                total,
                some,
                input_core_dims=[[self.dim]],
                dask="parallelized",
                output_dtypes=[float],
                dask_gufunc_kwargs={"allow_rechunk": True},
            )
            return found

        return self.each(std, spread)


@dataclass(frozen=True, eq=False)
class _Shares:
    """The regions' shares of the units with an index."""

    overlap: Overlap
    width: int

    def __call__(self, index: Indices) -> Matrix:
        rows, columns = np.divmod(index, self.width)
        top, left, right = rows.min(), columns.min(), columns.max() + 1
        shares = self.overlap.shares((slice(top, rows.max() + 1), slice(left, right)))
        return shares[:, (rows - top) * (right - left) + columns - left]


def aggregate_field(
    problem: MapProblem,
    fields: Sequence[WholeField],
    regions: Any,
    time: str | None,
    predict: Callable[..., Any],
    progress: Callable[[float], None] | None,
) -> Any:
    """Errors in two slices are taken to be as alike over a region as they are at one unit."""
    layout, slices = _Layout.of(problem.template, regions, time), problem.slices
    regions, kind = layout.regions, fields[0].model.kind
    frame = problem.fine.frame if regions is None else _frame(regions)
    periods = _Periods.of(dict(slices.coords.variables), slices.method, time)
    stems, plane = ("", "_rate")[: 1 + (kind == "count")], REGION_DIMS if frame is None else frame.dims
    if regions is None:
        stored = read_stored(predict(progress=progress)).variables
        found = {stem: [stored[problem.name + stem + suffix] for suffix in ("", "_std")] for stem in stems}
    else:
        cells, found = _cells(regions, problem.fine.support), {}
        dims, shape = (*slices.sizes, *plane), (*slices.sizes.values(), *cells.shape)
        advance = counting(progress, len(stems) * sum(field.slices.size for field in fields))
        for stem in stems:
            tables = _summed(problem, fields, cells, bool(stem), advance)
            found[stem] = [xr.Variable(dims, each.T.reshape(shape)) for each in tables]
    variables = {}
    for stem, (mean, std) in found.items():
        summed = _is_summed(slices.method, kind) and not stem
        if time is not None:
            days = slices.timeline.days[slices.timeline.series == 0]
            std = periods.reduce_spread(std, fields[0].model, days, summed)
        mean = periods.reduce(mean, summed)
        for suffix, values in ((stem, mean), (f"{stem}_std", std.transpose(*mean.dims))):
            variables[problem.name + suffix] = _laid_out(
                xr.Variable(values.dims, values.data, periods.described(attributes(problem, suffix, kind), summed)),
                frame,
            )
    return layout.filled(variables, periods.coords, frame)


def _summed(
    problem: MapProblem,
    fields: Sequence[WholeField],
    cells: Support,
    rates: bool,
    advance: Callable[[float], None] | None,
) -> tuple[Array, Array]:
    """Each region's mean or sum, and its spread, of shape (n_regions, n_slices)."""
    if cells.size > MOST_REGIONS:
        raise InputError(
            f"There are {cells.size:,} regions, and the limit is {MOST_REGIONS:,}. Crop them, or use draws."
        )
    units, kind = problem.fine.support, fields[0].model.kind
    shares = overlap(cells, units, ("regions", "fine"))
    mean, std = np.full((2, cells.size, problem.slices.size), np.nan)
    request = Request.of(kind, None, None, 0, problem.reader.extrapolate)
    n_sets = feature_sets(fields[0].domain.survey.n_children.sum() * (1 + problem.slices.size / 30) + cells.size)
    question = OverRegions(_Shares(shares, units.shape[1]), request, n_sets, rates)
    touched = _cells_touched(shares, problem.reader)
    for field in fields:
        # A unit that two cells share ties their counts together.
        parents = np.union1d(touched, field.domain.survey.shared[touched].indices)
        for slices, total, weight, spread in sums_over(field, question, cells.size, parents, advance):
            weight = np.where(weight > 0, weight if kind == "mean" or rates else 1, np.nan)
            mean[:, slices], std[:, slices] = total / weight, spread / weight
    _check_cover(shares, cells, units, np.flatnonzero(np.isfinite(mean).any(axis=1)))
    return mean, std


def _cells_touched(regions: Overlap, reader: Reader) -> Indices:
    """The parent cells of the units that lie in any region."""
    found = [np.empty(0, np.intp)]
    for window in (window for row in blocks(reader.support.shape) for window in row):
        if (units := np.unique(regions.shares(window).indices)).size:
            places = reader.support.positions(window)[units]
            parent_cells = reader.parent_cells(reader.shares(window)[:, units], places, np.isfinite(places[:, 0]))
            found.append(np.unique(parent_cells[parent_cells >= 0]))
    return np.unique(np.concatenate(found))


def _check_cover(shares: Overlap, cells: Support, units: Support, touched: Indices) -> None:
    if not touched.size:
        raise no_overlap(cells, units, ("regions", "result"))
    if (cut := touched[shares.covered(touched) < WHOLE]).size:
        warn(f"{listing(cells.names(cut))} stick out of the result, and only the part inside is counted.")


def _first(variable: Any) -> Any:
    return variable.iloc[0] if isinstance(variable, pd.Series) else variable["draw"]


def _pooled(
    cells: Support, units: Support, source: list[xr.Variable], weights: xr.Variable | None, summed: bool
) -> tuple[Array, Array, Array]:
    """The cells' sums or means of an estimate and of its draws, and their weights, with the cells' shape last."""
    shares, n_cells = overlap(cells, units, ("regions", "result")), cells.size
    slices, n_draws = source[0].shape[:-2], source[1].sizes["draw"]
    totals, mass = np.zeros((n_cells, 1 + n_draws, int(np.prod(slices)))), np.zeros((n_cells, int(np.prod(slices))))
    wanted = [*source, *([] if weights is None else [weights])]
    side = max(16, int(np.sqrt(_VALUES_AT_ONCE / totals[0].size)))
    for window in (window for row in blocks(units.shape, side) for window in row):
        share = shares.shares(window)
        if not share.nnz:
            continue
        parts = xr.Dataset({str(n): each[..., window[0], window[1]] for n, each in enumerate(wanted)}).compute()
        mean, draws, *given = (
            each.transpose("draw", ..., missing_dims="ignore").values.reshape(-1, mass.shape[1], share.shape[1])
            for each in parts.data_vars.values()
        )
        size = np.where(np.isfinite(mean[0]), 1.0 if summed else given[0][0] if given else units.areas(window), 0)
        values = np.nan_to_num(np.concatenate([mean, draws])) * size
        totals += (share @ values.reshape(-1, share.shape[1]).T).reshape(totals.shape)
        mass += share @ size.T
    _check_cover(shares, cells, units, np.flatnonzero(mass.any(axis=1)))
    mass[mass == 0] = np.nan
    totals /= (mass / mass if summed else mass)[:, None]
    laid = np.moveaxis(totals, 0, -1).reshape(1 + n_draws, *slices, *cells.shape)
    return laid[0], laid[1:], mass.T.reshape(*slices, *cells.shape)


def _laid_out(variable: xr.Variable, frame: Frame | None) -> xr.Variable:
    """Back in the order of the user's rows and columns."""
    if frame is None:
        return variable
    return variable.isel(dict(zip(frame.dims, map(np.argsort, frame.order), strict=True))).transpose(..., *frame.layout)
