"""Tables on disk and on the screen. Users' text stays text in both."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from meanprocess.errors import InputError
from meanprocess.io._files import TABLE_OUTPUTS, Output, drafted, plain

_EXCEL_ROWS, _EXCEL_COLUMNS = 1_048_575, 16_384
_EXCEL_CHARACTERS = 32_767
# What a spreadsheet runs when it opens a CSV file. A sign before a number, as in "-5" or "+10 %", is harmless.
_FORMULA = re.compile(r"(?![+-][\d.,\s%]*$)\s*[=@+-]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def write_table(frame: pd.DataFrame, path: Path | str) -> None:
    """Write a table in the format that the ending names. If that fails, an earlier file of that name stays whole.

    Text is never stored as a formula, and arrays in cells are written in full.

    Parameters
    ----------
    frame : DataFrame
        Its index is written too, unless it only numbers the rows.
    path : str or Path
        Ending in `.csv`, `.tsv`, `.json`, `.parquet` or `.xlsx`.
    """
    frame = with_index(pd.DataFrame(frame)).rename(columns=str)
    if frame.columns.has_duplicates:
        raise InputError(
            f"Cannot write {path}: two columns are named {frame.columns[frame.columns.duplicated()][0]!r}."
        )
    frame.attrs = {}
    with drafted(table_output(path, *frame.shape)) as draft:
        suffix = draft.suffix.lower()
        for name, column in frame.items():
            if column.dtype.name == "geometry":
                frame[name] = column.array.to_wkt(rounding_precision=-1)
            elif column.dtype == object:
                store = np.ndarray.tolist if suffix == ".parquet" else _listed if suffix == ".json" else array_text
                cells = [store(cell) if isinstance(cell, np.ndarray) else cell for cell in column]
                frame[name] = pd.Series(cells, frame.index, dtype=object)
        _write(frame, draft)


def table_output(path: Path | str, n_rows: int = 0, n_columns: int = 0) -> Output:
    """For `staged`. Refuses a format that cannot hold a table of this size."""
    if Path(path).suffix.lower() == ".xlsx" and (n_rows > _EXCEL_ROWS or n_columns > _EXCEL_COLUMNS):
        raise InputError(f"Cannot write {path}: the table is too large for Excel. Write .csv or .parquet.")
    return Output(Path(path).expanduser(), TABLE_OUTPUTS)


def with_index(frame: Any) -> Any:
    """The index as columns, unless it only numbers the rows or is among the columns already."""
    names = frame.index.names
    numbering = not any(names) and frame.index.dtype.kind in "iu"
    return frame.reset_index(drop=numbering or any(name in frame.columns for name in names if name))


def array_text(values: Any) -> str:
    """JSON, because writers would keep six of an array's numbers."""
    return json.dumps(_listed(values), default=plain)


def _listed(values: Any) -> Any:
    return (np.ma.masked_invalid(values) if values.dtype.kind == "f" else values).tolist()


def _write(frame: pd.DataFrame, path: Path) -> None:
    match path.suffix.lower():
        case ".csv" | ".tsv" as suffix:
            inert = frame.rename(columns=_inert).apply(lambda c: c if types.is_numeric_dtype(c) else c.map(_inert))
            inert.to_csv(path, index=False, sep="," if suffix == ".csv" else "\t", lineterminator="\n")
        case ".json":
            # The standard library keeps every digit of a number, which pandas' writer does not.
            cells = frame.astype(object).where(frame.notna(), None).to_dict("records")
            rows = [{name: None if cell in (np.inf, -np.inf) else cell for name, cell in row.items()} for row in cells]
            path.write_text(json.dumps(rows, indent=2, ensure_ascii=False, default=plain) + "\n", encoding="utf-8")
        case ".parquet":
            mixed = [
                name
                for name, column in frame.items()
                if types.infer_dtype(column).startswith("mixed") and any(isinstance(cell, str) for cell in column)
            ]
            frame.astype(dict.fromkeys(mixed, "string")).to_parquet(path, index=False)
        case _:
            _write_excel(frame, path)


def print_table(frame: pd.DataFrame) -> None:
    """Print `frame`, without its index, in aligned columns."""
    columns = []
    for name, column in frame.items():
        cells = [_shown(name), *map(_shown, column)]
        align = str.rjust if types.is_numeric_dtype(column) else str.ljust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())


def _shown(cell: object) -> str:
    if types.is_scalar(cell) and pd.isna(cell):
        return ""
    if isinstance(cell, float):
        return f"{cell:.0f}" if 1e5 <= abs(cell) < 1e15 else f"{cell:.5g}"
    return " ".join(_CONTROL.sub(" ", str(cell)).split())


def _inert(cell: object) -> object:
    """A leading apostrophe makes a spreadsheet show text instead of running it. `read_table` takes it off again."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _write_excel(frame: pd.DataFrame, path: Path) -> None:
    def storable(cell: object) -> object:
        if isinstance(cell, pd.Timestamp) and cell.tzinfo:
            return cell.isoformat()
        if isinstance(cell, str) and len(cell) > _EXCEL_CHARACTERS:
            raise InputError(f"Cannot write {path}: a cell is too long for Excel. Write .csv or .parquet.")
        return _CONTROL.sub(" ", cell) if isinstance(cell, str) else cell

    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        frame.rename(columns=storable).map(storable).to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):
                    cell.data_type = "s"
