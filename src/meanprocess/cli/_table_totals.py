"""A row of totals under a table, which must not pass for an observation."""

import numpy as np
import pandas as pd

from meanprocess.cli._table_cells import folded
from meanprocess.errors import InputError, warn

_CAPTIONS = {"total", "totals", "grand total", "sum", "all", "mean", "average"}
# With fewer rows, or values that are mostly zero, a last row can equal the sum by chance.
_FEWEST_TERMS = 5


def without_totals(values: pd.DataFrame, cells: pd.DataFrame, where: str) -> pd.DataFrame:
    """`values` has the columns that were read from `cells`. `where` names the last row."""
    numbers = values.select_dtypes("number").astype(float)
    if len(numbers) < 3:
        return values
    above, last = numbers.iloc[:-1], numbers.iloc[-1]
    captioned = any(folded(str(cell)).rstrip(":") in _CAPTIONS for cell in cells.iloc[-1])
    is_sum, is_mean = (np.isclose(last, summary, rtol=1e-3, atol=0) for summary in (above.sum(), above.mean()))
    # The caption may also be a label in its own right, such as the rating "average".
    if captioned and ((is_sum | is_mean) & (above.nunique() > 1)).any():
        warn(f"{where} sums up the rows above it, and is left out.")
        rest = values.iloc[:-1]
        return rest.apply(lambda each: each.cat.remove_unused_categories() if each.dtype == "category" else each)
    if is_sum.size and (is_sum & (above.abs().gt(0).sum() >= _FEWEST_TERMS)).all():
        raise InputError(f"{where} holds the sums of the rows above it. Remove it, or move it up if it is data.")
    return values
