"""`validate`: a check for those who have no fine truth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from meanprocess._threads import threads
from meanprocess._types import Seed
from meanprocess.downscaling._bags import read_table_problem
from meanprocess.downscaling._model import evenly
from meanprocess.downscaling._options import Request
from meanprocess.downscaling._problem import Problem
from meanprocess.downscaling._validation import one_scale_up
from meanprocess.errors import InputError
from meanprocess.maps._downscale import read_maps
from meanprocess.maps._evidence import WHOLE, check_fit, observe
from meanprocess.maps._in_memory import MOST_UNITS
from meanprocess.maps._reader import Reader
from meanprocess.maps._scenes import scenes_of
from meanprocess.maps._survey import survey

_MOST_SLICES = 4


def validate(
    coarse: Any,
    fine: Any,
    *,
    bags: Any = None,
    value: str | None = None,
    covariates: Sequence[str] | str | None = None,
    labels: Sequence[str] | str = (),
    kind: str = "mean",
    weights: Any = None,
    bounds: Sequence[float | None] | None = None,
    noise: Any = 0.0,
    random_state: Seed = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Merge the coarse cells into larger ones, downscale back to them, and report the error.

    This measures one scale up. It shows whether the covariates help, not how large the fine errors are.
    The arguments are those of `downscale`; of several slices, up to four are used.

    Parameters
    ----------
    bags : array of shape (n_rows,), optional
        For tables: each row's bag. `coarse` is then a Series by bag, and `fine` a DataFrame of covariates.

    Returns
    -------
    DataFrame
        `rmse`, `mae` and `coverage_90` for meanprocess, beside no covariates and interpolation.
    """
    seed = Request.of(kind, None, None, random_state, False).seed
    with threads(n_jobs):
        if bags is not None:
            x = fine if covariates is None else fine[[covariates] if isinstance(covariates, str) else list(covariates)]
            table = read_table_problem(x, bags, coarse, None, weights, labels, kind, bounds, noise, placed=True)
            return one_scale_up(table.problem, table.bags.values, table.quantity, seed)
        cells, units, quantity = read_maps(coarse, fine, value, covariates, labels, kind, weights, bounds, noise)
        if units.size > MOST_UNITS:
            raise InputError(f"Validation takes up to {MOST_UNITS:,} fine units. Crop the maps to a typical part.")
        units, slices = scenes_of(cells, units)[0][0]
        slices, reader, whole = (
            slices[evenly(slices.size, _MOST_SLICES)],
            Reader.of(cells.support, units, False),
            [units.support.whole],
        )
        found = survey(reader, units)
        check_fit(cells, reader, found)
        problem = Problem(
            reader.read(whole, units.stored(whole)).units, reader.roles, observe(cells, slices, quantity, found)[0]
        )
        values = np.where(found.covered[:, None] >= WHOLE, cells.values[:, slices], np.nan)
        return one_scale_up(problem, values, quantity.of_slices(slices), seed)
