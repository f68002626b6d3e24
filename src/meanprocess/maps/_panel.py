"""Panel data: a table of polygons with a column `time`, and a row for each area and step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from meanprocess._types import Array, Indices
from meanprocess.errors import InputError, listing
from meanprocess.io import as_times
from meanprocess.maps._readings import distinct_rows

REGION_DIMS = ("__row", "__column")


@dataclass(frozen=True, eq=False)
class Panel:
    """Each row's `area` and `step`. `areas` has a row for each area, with the columns that do not change in time."""

    area: Indices
    step: Indices
    areas: Any
    steps: pd.Index

    @classmethod
    def of(cls, table: Any, role: str) -> Panel | None:
        """None unless some polygon comes again at another time."""
        if "time" not in table or table["time"].nunique() < 2 or not table.geom_type.str.endswith("Polygon").all():
            return None
        area = pd.factorize(distinct_rows(outlines(table.geometry.array))[0])[0]
        first = np.unique(area, return_index=True)[1]
        if first.size == len(table):
            return None
        step, steps = pd.factorize(as_times(table["time"], role), sort=True)
        if (step < 0).any():
            raise InputError(f"Rows {listing(table.index[step < 0])} of {role} have no time. Give one, or drop them.")
        if (again := pd.Index(area * len(steps) + step).duplicated()).any():
            raise InputError(
                f"Rows {listing(table.index[again])} of {role} repeat an area and a time. Keep one row for each, or "
                "add them up."
            )
        plain = [name for name, column in table.items() if not pd.api.types.is_list_like(column.iloc[0])]
        steady = [name for name in plain if name == table.geometry.name or _is_steady(table[name], first[area])]
        return cls(area, step, table[steady].iloc[first], pd.Index(steps, name="time"))

    def table(self, values: Any) -> Any:
        """From a value, or an array, for each row to shape (n_areas, n_steps, ...), with NaN where there is no row."""
        values = np.asarray(values)
        found = np.full((len(self.areas), self.steps.size, *values.shape[1:]), np.nan, np.result_type(values, float))
        found[self.area, self.step] = values
        return found

    def array(self, values: Any) -> xr.DataArray:
        """A column along time, laid out as regions are."""
        return xr.DataArray(self.table(values).T[..., None], {"time": self.steps}, ("time", *REGION_DIMS))


def outlines(shapes: Any) -> Array:
    """Numbers that tell polygons apart, wherever their rings start. Their text could take gigabytes."""
    bounds = shapely.bounds(shapes)
    inside = shapely.bounds(shapely.centroid(shapes))[:, :2] - bounds[:, :2]
    return np.column_stack([bounds, np.column_stack([inside, shapely.area(shapes)]).astype(np.float32)])


def _is_steady(column: pd.Series, first_rows: Indices) -> bool:
    codes = pd.factorize(column)[0]
    return bool((codes == codes[first_rows]).all())
