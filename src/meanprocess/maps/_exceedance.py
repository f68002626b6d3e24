"""The chance of lying above a threshold."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import is_regions
from meanprocess.maps._stored import as_array, chosen, estimates, restored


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
    result = restored(result)
    name = estimates(result)[0] if of is None else chosen(result, of)
    if not np.isscalar(threshold) or isinstance(threshold, str) or np.isnan(threshold):
        raise InputError(f"The threshold is {threshold!r}. Give a number.")
    options = json.loads(result.attrs.get("meanprocess_options", "{}"))
    if of is None and not options and len({each.removesuffix("_rate") for each in estimates(result)}) > 1:
        raise InputError(f"The result has the estimates {listing(estimates(result))}. Choose one (of= or --of).")
    if f"{name}_draws" not in result and not options:
        warn(f"The result has lost the record of its bounds, so the error of {name!r} is taken to be normal.")
    if f"{name}_draws" not in result and options.get("bounds", [None, None]) != [None, None]:
        raise InputError(f"{name!r} is bounded, so its error is not normal. Downscale again with draws=200 (--draws).")
    mean, std, draws = (as_array(result, name + suffix) for suffix in ("", "_std", "_draws"))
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
    summary.attrs |= {key: result.attrs[key] for key in {"time"} & result.attrs.keys()}
    return summary
