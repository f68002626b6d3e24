"""`downscale`: the door for maps."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from meanprocess._threads import threads
from meanprocess._types import Seed
from meanprocess.downscaling._options import Request, checked_bounds, checked_method, is_learned
from meanprocess.downscaling._quantity import Quantity
from meanprocess.errors import InputError
from meanprocess.geo import with_known_width
from meanprocess.kernels import Kernel
from meanprocess.maps._coarse import Coarse, read_coarse, without_repeats
from meanprocess.maps._fine import Fine, read_fine, read_mediator, read_onto
from meanprocess.maps._in_memory import Maps, downscale_in_memory
from meanprocess.maps._matched import downscale_matched
from meanprocess.maps._result import build_result
from meanprocess.maps._scenes import scenes_of

MOST_CELLS = 5_000_000
MOST_VALUES_IN_MEMORY = 1_000_000_000


def downscale(
    coarse: Any,
    fine: Any,
    *,
    value: str | None = None,
    covariates: Sequence[str] | str | None = None,
    labels: Sequence[str] | str = (),
    kind: str = "mean",
    weights: Any = None,
    bounds: Sequence[float | None] | None = None,
    noise: Any = 0.0,
    mediator: Any = None,
    onto: Any = None,
    quantiles: ArrayLike | None = None,
    draws: int | None = None,
    extrapolate: bool = False,
    method: str = "auto",
    kernel: Kernel | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> Any:
    """Estimate a fine map, with its standard deviation, from coarse values and fine covariates.

    Parameters
    ----------
    coarse : DataArray, Dataset or GeoDataFrame
        On any grid or polygons, in any CRS. Other dimensions, such as time, carry through.
    fine : Dataset, DataArray, list of them, or GeoDataFrame
        The covariates. Bands are covariates, and the first of a list sets the grid. Chunked input gives chunked output.
    value : str, optional
        The variable or column of `coarse`.
    covariates : list of str, optional
        All of a grid's variables by default; required for a GeoDataFrame. Position is always used.
    labels : list of str, optional
        Covariates whose numbers name classes. Text, and variables with CF's `flag_values`, always do.
    kind : {"mean", "total", "count"}
        A cell is the weighted mean of its units, their sum, or a Poisson count of cases among `weights` at risk.
    weights : str or array, optional
        How much each unit counts. Its true area by default.
    bounds : (low, high), optional
        Closed bounds, either of which may be None. Totals that are never negative stay so.
    noise : float, array, str or "learn"
        The standard deviation of the coarse values' error, or its name in `coarse`. At zero they are reproduced.
    mediator : DataArray, Dataset or str, optional
        A coarse variable that is known both where the values are and where the covariates are.
    onto : like `fine`, optional
        Covariates to predict on in place of `fine`. The fit never reads them.
    quantiles : list of float, optional
        Adds `<name>_quantiles`.
    draws : int, optional
        Adds `<name>_draws`: whole fields that each reproduce the coarse values.
    extrapolate : bool
        Whether to predict outside the coarse cells.
    method : {"auto", "deconditional", "variational", "vbagg", "kriging"}
        The default, or a published method.
    kernel : Kernel, optional
        Replaces the default mixture. Its columns are position, then the standardised covariates in order of name.
    random_state : int or Generator
        Only draws use it.
    n_jobs : int, optional
        Threads. Every core by default.
    progress : callable, optional
        Called with the share of the prediction that is done.

    Returns
    -------
    Dataset or GeoDataFrame
        Like `fine`, with `<name>` and `<name>_std`; for counts also `<name>_rate` and its spread.

    Examples
    --------
    >>> y, x = np.arange(12.0), np.arange(12.0)
    >>> height = xr.DataArray(np.sin(y[:, None] * x), {"y": y, "x": x}, name="height")
    >>> truth = (15 - 6 * height).rename("tas")
    >>> result = downscale(truth.coarsen(y=3, x=3).mean(), height)
    >>> bool(abs(result["tas"] - truth).max() < 0.5)
    True
    """
    request, method = Request.of(kind, quantiles, draws, random_state, extrapolate), checked_method(method)
    request = replace(request, mediated=mediator is not None)
    request.check_route(method)
    with threads(n_jobs):
        linking = None if mediator is None else read_mediator(mediator, coarse)
        cells, units, quantity = read_maps(coarse, fine, value, covariates, labels, kind, weights, bounds, noise)
        target = units if onto is None else read_onto(onto, units, weights if kind != "mean" else None)
        request = replace(request, weighted=target.weights is not None and kind != "total")
        in_sheets = mediator is None and onto is None and method == "auto"
        _check_size(cells, target, request, in_sheets)
        if in_sheets:
            scenes, order = scenes_of(cells, units)
            painted = downscale_matched(cells, scenes, quantity, request, kernel, progress)
        else:
            maps, order = Maps(units, linking, None if onto is None else target), list(cells.sizes)
            painted = [downscale_in_memory(cells, maps, quantity, request, method, kernel)]
    result = build_result(painted, order, cells, target, fine if onto is None else onto, request)
    options = {
        "value": cells.name,
        "covariates": [layer.name for layer in units.layers],
        "labels": [layer.name for layer in units.layers if layer.classes is not None],
        "kind": kind,
        "weights": _recorded(weights),
        "bounds": [bound if np.isfinite(bound) else None for bound in quantity.bounds],
        "noise": _recorded(noise),
        "mediator": _recorded(mediator),
        "quantiles": request.quantiles.tolist(),
        "draws": request.draws,
        "extrapolate": extrapolate,
        "method": method,
        "kernel": None if kernel is None else repr(kernel),
        "random_state": request.seed,
    }
    result.attrs |= {
        "source": f"meanprocess {version('meanprocess')}",
        "kind": kind,
        "meanprocess_options": json.dumps(options),
    }
    if isinstance(result, xr.Dataset):
        result.attrs["Conventions"] = "CF-1.11"
    return result


def read_maps(
    coarse: Any,
    fine: Any,
    value: str | None,
    covariates: Any,
    labels: Any,
    kind: str,
    weights: Any,
    bounds: Any,
    noise: Any,
) -> tuple[Coarse, Fine, Quantity]:
    if kind == "count" and weights is None:
        raise InputError(
            "Counts need the number at risk in each fine unit. Give it as weights (weights= or --weights)."
        )
    coarse = without_repeats(coarse, value)
    cells, units = read_coarse(coarse, value), read_fine(fine, covariates, labels, weights)
    units = replace(units, support=with_known_width(units.support, cells.support))
    cells = replace(cells, support=with_known_width(cells.support, units.support))
    error = None if is_learned(noise) else cells.per_cell(noise, coarse, "The noise")
    return cells, units, Quantity.of(cells.values, cells.name, cells.names, kind, checked_bounds(bounds), error)


def _recorded(option: Any) -> str | float | None:
    if option is None or isinstance(option, str):
        return option
    return "array" if isinstance(option, xr.Dataset) or np.ndim(option) else float(option)


def _check_size(coarse: Coarse, fine: Fine, request: Request, in_sheets: bool) -> None:
    if len(coarse.values) > MOST_CELLS:
        raise InputError(
            f"coarse has {len(coarse.values):,} cells, and the limit is {MOST_CELLS:,}. Crop it to the region."
        )
    values = fine.size * coarse.values.shape[1] * sum(request.outputs.values())
    if values > MOST_VALUES_IN_MEMORY and not (in_sheets and fine.frame and (fine.lazy or coarse.lazy)):
        raise InputError(
            f"The result would have {values:,} values, and the limit in memory is {MOST_VALUES_IN_MEMORY:,}. "
            "Chunk the input (.chunk() or --chunks), or ask for fewer draws or steps."
        )
