"""Most polygon formats cannot hold an array in a row, and would keep six of its numbers. These write them whole."""

import json
from typing import Any

import numpy as np

from meanprocess.errors import InputError

_SHAPEFILE_NAME, _SHAPEFILE_COLUMNS = 10, 255


def spread(result: Any, suffix: str) -> tuple[Any, dict[str, Any]]:
    """A table that the format can hold, and the record from which `gathered` restores it.

    Quantiles get a column each, so that a GIS can map them. Other arrays are JSON text, or columns in a shapefile.
    """
    record: dict[str, Any] = {"attrs": result.attrs, "arrays": {}, "names": {}}
    table = result.copy()
    for name, dims in result.attrs.get("dimensions", {}).items():
        if not dims or name not in result:
            continue
        values = np.stack(result[name].to_list())
        if dims == ["quantile"] or suffix == ".shp":
            steps = result.attrs["coordinates"]["quantile"] if dims == ["quantile"] else range(values[0].size)
            columns = {
                f"{name}_{step}": column for step, column in zip(steps, values.reshape(len(values), -1).T, strict=True)
            }
            table = table.drop(columns=name).assign(**columns)
            record["arrays"][name] = {"columns": list(columns), "shape": values.shape[1:]}
        else:
            table[name] = [json.dumps(row.tolist()).replace("NaN", "null") for row in values]
            record["arrays"][name] = {}
    if suffix == ".shp" and len(table.columns) > _SHAPEFILE_COLUMNS:
        raise InputError(
            f"A shapefile holds {_SHAPEFILE_COLUMNS} columns, but there are {len(table.columns)}. Write .gpkg."
        )
    for number, name in enumerate(_unfit(table, suffix)):
        record["names"][_shortened(name, number) if suffix == ".shp" else f"{name}_{number}"] = name
    return table.rename(columns={name: stored for stored, name in record["names"].items()}), record


def _unfit(table: Any, suffix: str) -> list[str]:
    """The names that the format cannot hold. Of two that differ only in case, the later one, the estimate's, stays."""
    if suffix not in (".shp", ".gpkg"):
        return []
    names = table.columns.drop(table.geometry.name)
    unfit = names.str.lower().duplicated(keep="last")
    if suffix == ".gpkg":
        return list(names[unfit | names.str.lower().isin(["fid", "geom"])])
    return list(names[unfit | [len(name.encode()) > _SHAPEFILE_NAME for name in names]])


def _shortened(name: str, number: int) -> str:
    ending = f"{number}_std" if name.endswith("_std") else f"_{number}"
    return name.encode()[: _SHAPEFILE_NAME - len(ending)].decode(errors="ignore") + ending


def gathered(table: Any, record: dict[str, Any] | None) -> Any:
    if record is None:
        return table
    table = table.rename(columns=record["names"])
    for name, stored in record["arrays"].items():
        if stored and {*stored["columns"]} <= {*table.columns}:
            values = table[stored["columns"]].to_numpy(float).reshape(-1, *stored["shape"])
            table = table.drop(columns=stored["columns"]).assign(**{name: list(values)})
        elif name in table:
            table[name] = [np.array(json.loads(row) if isinstance(row, str) else row, float) for row in table[name]]
    table.attrs = record["attrs"]
    return table
