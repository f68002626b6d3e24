"""Questions put to a result: its value over other regions, and its chance of lying above a threshold."""

from __future__ import annotations

import json
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from meanprocess._types import Array
from meanprocess.errors import InputError, listing, unknown, warn
from meanprocess.maps._evidence import WHOLE
from meanprocess.maps._frame import Frame
from meanprocess.maps._overlap import Support, no_overlap, overlap, with_known_width
from meanprocess.maps._regions import Regions
from meanprocess.maps._result import REGION_DIMS, as_dataset, as_regions
from meanprocess.maps._survey import blocks
from meanprocess.maps._variables import finest, grid_variables, is_regions

_VALUES_AT_ONCE = 2**24


class _Stored(NamedTuple):
    """A result's variables, with their last two axes on `support`."""

    support: Support
    variables: dict[str, xr.Variable]
    coords: dict[Hashable, xr.Variable]


def aggregate(result: Any, regions: Any, *, of: str | None = None) -> Any:
    """Sum or average a result over other regions, with a spread that respects the correlation of its errors.

    Means are weighted as they were in `downscale`; totals and counts are summed.

    Parameters
    ----------
    result : Dataset or GeoDataFrame
        From `downscale` with `draws`, from which the spread is taken.
    regions : GeoDataFrame, DataArray or Dataset
        Polygons, or a grid, in any CRS.
    of : str, optional
        One variable, such as `"cases_rate"`. By default the downscaled one, and its rate if it has one.

    Returns
    -------
    GeoDataFrame or Dataset
        Like `regions`, with the variables of `result`. A region with no fine unit in it is missing.
    """
    names = _estimates(result) if of is None else [_chosen(result, of)]
    if f"{names[0]}_draws" not in result or np.size(_first(result[f"{names[0]}_draws"])) < 2:
        raise InputError(
            "The spread of a sum depends on how errors go together. Downscale again with draws=200 (--draws)."
        )
    stored, frame = _read(result), None if is_regions(regions) else finest(grid_variables(regions, "regions")).frame
    cells = Regions.of(regions, "regions") if frame is None else with_known_width(frame.grid, stored.support)
    weights = stored.variables.get(f"{_estimates(result)[0]}_weights")
    variables = {}
    for name in names:
        summed = result.attrs.get("kind", "mean") != "mean" and name == _estimates(result)[0]
        source = [stored.variables[name], stored.variables[f"{name}_draws"]]
        mean, draws, mass = _pooled(cells, stored.support, source, None if summed else weights, summed)
        others, plane = source[0].dims[:-2], REGION_DIMS if frame is None else frame.dims
        found = {"": (mean, ()), "_std": (draws.std(axis=0, ddof=1), ()), "_draws": (draws, ("draw",))}
        if f"{name}_quantiles" in stored.variables:
            found["_quantiles"] = np.quantile(draws, stored.coords["quantile"].values, axis=0), ("quantile",)
        for suffix, (values, lead) in found.items():
            attrs = getattr(stored.variables.get(name + suffix), "attrs", {})
            variables[name + suffix] = _laid_out(xr.Variable((*lead, *others, *plane), values, attrs), frame)
        if weights is not None and not summed:
            variables[f"{_estimates(result)[0]}_weights"] = _laid_out(xr.Variable((*others, *plane), mass), frame)
    pooled = (
        as_regions(variables, stored.coords, regions) if frame is None else as_dataset(variables, stored.coords, frame)
    )
    pooled.attrs |= {key: result.attrs[key] for key in ("source", "kind", "meanprocess_options") if key in result.attrs}
    return pooled


def exceedance(result: Any, threshold: float, *, of: str | None = None) -> Any:
    """The probability that each fine unit lies above a threshold.

    It is the share of the draws that do. A mean with no bounds needs no draws, because its error is normal.

    Parameters
    ----------
    result : Dataset or GeoDataFrame
        From `downscale` or `aggregate`.
    threshold : float
        In the variable's own units.
    of : str, optional
        The variable, such as `"cases_rate"`. By default the downscaled one.

    Returns
    -------
    DataArray or Series
        Named `<of>_exceedance`.
    """
    name = _estimates(result)[0] if of is None else _chosen(result, of)
    if not np.isscalar(threshold) or isinstance(threshold, str) or np.isnan(threshold):
        raise InputError(f"The threshold is {threshold!r}. Give a number.")
    options = json.loads(result.attrs.get("meanprocess_options", "{}"))
    if f"{name}_draws" not in result and options.get("bounds", [None, None]) != [None, None]:
        raise InputError(f"{name!r} is bounded, so its error is not normal. Downscale again with draws=200 (--draws).")
    mean, std, draws = (_as_array(result, name + suffix) for suffix in ("", "_std", "_draws"))
    if draws is not None:
        chance = (draws > threshold).mean("draw")
    else:
        chance = xr.apply_ufunc(ndtr, (mean - threshold) / std.where(std > 0), dask="parallelized").fillna(
            mean > threshold
        )
    chance = chance.where(mean.notnull()).rename(f"{name}_exceedance")
    if is_regions(result):
        return pd.Series(chance.values if chance.ndim == 1 else list(chance.values), result.index, name=chance.name)
    chance.attrs = {"long_name": f"probability that {name} is above {threshold}", "units": "1"}
    chance.encoding = {key: text for key, text in mean.encoding.items() if key == "grid_mapping"}
    return chance


def exceedance_map(result: Any, threshold: float, of: str | None) -> Any:
    """The exceedance as a map of its own, with what else the result's rows say but without its estimates."""
    chance = exceedance(result, threshold, of=of)
    attrs = {"source": result.attrs.get("source", ""), "threshold": threshold}
    if not is_regions(result):
        return chance.to_dataset().assign_attrs(attrs)
    summary = result.drop(columns=list(result.attrs.get("dimensions", [])), errors="ignore").assign(
        **{chance.name: chance}
    )
    dims = result.attrs.get("dimensions", {}).get(chance.name.removesuffix("_exceedance"), [])
    summary.attrs = attrs | {"dimensions": {chance.name: dims}, "coordinates": result.attrs.get("coordinates", {})}
    return summary


def _estimates(result: Any) -> list[str]:
    """The variables that have a spread, the downscaled one first."""
    if not (is_regions(result) or isinstance(result, xr.Dataset)):
        raise InputError(f"The result is a {type(result).__name__}. Give all that downscale returned.")
    names = sorted((name for name in result if f"{name}_std" in result), key=len)
    own = json.loads(result.attrs.get("meanprocess_options", "{}")).get("value")
    names = [name for name in names if name in (own, f"{own}_rate")] or names
    if not names:
        raise InputError(f"The result has no variable with a spread, only {listing(result)}. Give what downscale made.")
    return names


def _chosen(result: Any, name: str) -> str:
    if name not in _estimates(result):
        raise unknown("estimate", name, _estimates(result), "the result")
    return name


def _first(variable: Any) -> Any:
    return variable.iloc[0] if isinstance(variable, pd.Series) else variable["draw"]


def _as_array(result: Any, name: str) -> Any:
    if name not in result:
        return None
    if not is_regions(result):
        return result[name]
    values = np.array(result[name].tolist(), np.float64)
    lead = ["draw"] * name.endswith("_draws") + ["quantile"] * name.endswith("_quantiles")
    dims = result.attrs.get("dimensions", {}).get(name) or [
        *lead,
        *(f"dim_{i}" for i in range(values.ndim - 1 - len(lead))),
    ]
    units = result.attrs.get("units", {}).get(name)
    return xr.DataArray(values, dims=[REGION_DIMS[0], *dims], attrs={"units": units} if units else {})


def _read(result: Any) -> _Stored:
    wanted = [
        name + suffix for name in _estimates(result) for suffix in ("", "_std", "_quantiles", "_draws", "_weights")
    ]
    if is_regions(result):
        steps = result.attrs.get("coordinates", {})
        names = [name for name in wanted if name in result and ("quantile" in steps or not name.endswith("_quantiles"))]
        variables = {
            name: _as_array(result, name).expand_dims(REGION_DIMS[1]).transpose(..., *REGION_DIMS).variable
            for name in names
        }
        return _Stored(
            Regions.of(result, "result", points=True),
            variables,
            {dim: xr.Variable(dim, each) for dim, each in steps.items()},
        )
    found = grid_variables(result, "result", bands=None)
    frame = found[wanted[0]].frame
    coords = {
        name: coord.variable
        for name, coord in result.coords.items()
        if name not in frame.coords and not {*coord.dims} & {*frame.dims}
    }
    return _Stored(
        frame.grid, {name: frame.arrange(found[name].data).variable for name in wanted if name in found}, coords
    )


def _pooled(
    cells: Support, units: Support, source: list[xr.Variable], weights: xr.Variable | None, summed: bool
) -> tuple[Array, Array, Array]:
    """The cells' sums or means of an estimate and of its draws, and their weights, with the cells' shape last."""
    shares, n_cells = overlap(cells, units, ("regions", "result")), int(np.prod(cells.shape))
    slices, n_draws = source[0].shape[:-2], source[1].sizes["draw"]
    totals, mass = np.zeros((n_cells, 1 + n_draws, int(np.prod(slices)))), np.zeros((n_cells, int(np.prod(slices))))
    side = max(16, int(np.sqrt(_VALUES_AT_ONCE / totals[0].size)))
    for window in (window for row in blocks(units.shape, side) for window in row):
        share = shares.shares(window)
        if not share.nnz:
            continue
        parts = xr.Dataset(
            {
                str(i): each[..., window[0], window[1]]
                for i, each in enumerate([*source, *([] if weights is None else [weights])])
            }
        ).compute()
        mean, draws, *given = (
            each.transpose("draw", ..., missing_dims="ignore").values.reshape(-1, mass.shape[1], share.shape[1])
            for each in parts.data_vars.values()
        )
        size = np.where(np.isfinite(mean[0]), 1.0 if summed else given[0][0] if given else units.areas(window), 0)
        values = np.nan_to_num(np.concatenate([mean, draws])) * size
        totals += (share @ values.reshape(-1, share.shape[1]).T).reshape(totals.shape)
        mass += share @ size.T
    touched = np.flatnonzero(mass.any(axis=1))
    if not touched.size:
        raise no_overlap(cells, units, ("regions", "result"))
    if (cut := touched[shares.covered(touched) < WHOLE]).size:
        warn(f"{listing(cells.names(cut))} stick out of the result, and only the part inside is counted.")
    mass[mass == 0] = np.nan
    totals /= (mass / mass if summed else mass)[:, None]
    laid = np.moveaxis(totals, 0, -1).reshape(1 + n_draws, *slices, *cells.shape)
    return laid[0], laid[1:], mass.T.reshape(*slices, *cells.shape)


def _laid_out(variable: xr.Variable, frame: Frame | None) -> xr.Variable:
    """Back in the order of the user's rows and columns."""
    if frame is None:
        return variable
    return variable.isel(dict(zip(frame.dims, map(np.argsort, frame.order), strict=True))).transpose(..., *frame.layout)
