"""Tables on disk and on the screen. Users' text stays text in both."""

import json
import re
from pathlib import Path

import pandas as pd
from pandas.api import types

from meanprocess.errors import InputError

TABLE_OUTPUTS = (".csv", ".tsv", ".json", ".parquet", ".xlsx")
_EXCEL_ROWS, _EXCEL_COLUMNS = 1_048_575, 16_384
# What a spreadsheet runs when it opens a CSV file. A sign before a number, as in "-5" or "+10 %", is harmless.
_FORMULA = re.compile(r"(?![+-][\d.,\s%]*$)\s*[=@+-]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def write_table(frame: pd.DataFrame, path: Path | str) -> None:
    """Write `frame`, without its index, in the format that the suffix names."""
    path, frame = Path(path), pd.DataFrame(frame).rename(columns=str)
    match path.suffix.lower():
        case ".csv" | ".tsv" as suffix:
            inert = frame.rename(columns=_inert).apply(lambda c: c if types.is_numeric_dtype(c) else c.map(_inert))
            inert.to_csv(path, index=False, sep="," if suffix == ".csv" else "\t", lineterminator="\n")
        case ".json":
            # The standard library keeps every digit of a number, which pandas' writer does not.
            rows = frame.astype(object).where(frame.notna() & ~frame.isin([float("inf"), -float("inf")]), None)
            text = json.dumps(rows.to_dict("records"), indent=2, ensure_ascii=False, default=str)
            path.write_text(text + "\n", encoding="utf-8")
        case ".parquet":
            mixed = [name for name, column in frame.items() if types.infer_dtype(column) in ("mixed", "mixed-integer")]
            frame.astype(dict.fromkeys(mixed, "string")).to_parquet(path, index=False)
        case ".xlsx":
            _write_excel(frame, path)
        case _:
            raise InputError(f"Cannot write {path.name}: give it one of the endings {', '.join(TABLE_OUTPUTS)}.")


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
    if len(frame) > _EXCEL_ROWS or len(frame.columns) > _EXCEL_COLUMNS:
        raise InputError(f"Cannot write {path.name}: the table is too large for Excel. Write .csv or .parquet.")

    def storable(cell: object) -> object:
        if isinstance(cell, pd.Timestamp) and cell.tzinfo:
            return cell.isoformat()
        return _CONTROL.sub(" ", cell) if isinstance(cell, str) else cell

    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        frame.rename(columns=storable).map(storable).to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):
                    cell.data_type = "s"
