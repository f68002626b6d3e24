"""A result's value over other regions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meanprocess._types import Array
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import (
    Frame,
    Regions,
    Support,
    finest,
    grid_variables,
    is_regions,
    no_overlap,
    overlap,
    with_known_width,
)
from meanprocess.maps._evidence import WHOLE
from meanprocess.maps._result import REGION_DIMS, as_dataset, as_regions
from meanprocess.maps._stored import chosen, estimates, read_stored
from meanprocess.maps._survey import blocks

_VALUES_AT_ONCE = 2**24


def aggregate(result: Any, regions: Any, *, of: str | None = None) -> Any:
    """Sum or average a result over other regions, with a spread that respects the correlation of its errors.

    Means are weighted as they were in `downscale`; totals and counts are summed. A fine unit on a border is split
    by area, so regions that cut many units get only roughly their own totals back.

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
            "The spread of a sum depends on how errors go together. Downscale again with draws=200 (--draws)."
        )
    stored = read_stored(result)
    frame = None if is_regions(regions) else finest(grid_variables(regions, "regions")).frame
    cells = Regions.of(regions, "regions") if frame is None else with_known_width(frame.grid, stored.support)
    weights = stored.variables.get(f"{downscaled}_weights")
    variables = {}
    for name in names:
        summed = kind != "mean" and name == downscaled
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
            variables[f"{downscaled}_weights"] = _laid_out(xr.Variable((*others, *plane), mass), frame)
    pooled = (
        as_regions(variables, stored.coords, regions) if frame is None else as_dataset(variables, stored.coords, frame)
    )
    pooled.attrs |= {key: result.attrs[key] for key in ("source", "meanprocess_options") if key in result.attrs}
    pooled.attrs["kind"] = kind
    return pooled


def _first(variable: Any) -> Any:
    return variable.iloc[0] if isinstance(variable, pd.Series) else variable["draw"]


def _pooled(
    cells: Support, units: Support, source: list[xr.Variable], weights: xr.Variable | None, summed: bool
) -> tuple[Array, Array, Array]:
    """The cells' sums or means of an estimate and of its draws, and their weights, with the cells' shape last."""
    shares, n_cells = overlap(cells, units, ("regions", "result")), cells.size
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
