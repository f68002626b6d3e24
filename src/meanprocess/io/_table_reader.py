"""Reading the columns that a user names from a table file."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import pandas as pd

from meanprocess.errors import InputError, listing, unknown
from meanprocess.io._cells import as_labels, as_values, folded, without_totals
from meanprocess.io._files import FEATHER, PARQUET, reading, split_sheet, zipped_files

# Where several split a file equally well, the first wins: commas also occur inside values.
_SEPARATORS = ("\t", ";", "|", ",")
_HEADER_WITHIN = 50
_NUMBERS = re.compile(r"[-+\d.,\s]+")
_END = "\0"
_DECOMPRESS: dict[str, Any] = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}


@dataclass(frozen=True)
class Cells:
    """A file's cells under their header. The index counts `unit`s as the user sees them in the file."""

    cells: pd.DataFrame
    unit: str
    separator: str | None = None


class _Header(NamedTuple):
    """A candidate for the header: the wanted names in it, the rows that split as it does, and its position."""

    n_names: int
    n_alike: int
    line: int


def read_table(
    path: Path | str,
    columns: Sequence[str] | None = None,
    *,
    optional: Sequence[str] = (),
    labels: Collection[str] = (),
    encoding: str = "utf-8-sig",
    allow_empty: bool = False,
    keep_others: bool = False,
) -> pd.DataFrame:
    """Read a table as the command line does: as it was meant, or with an error that names the line and the cure.

    Parameters
    ----------
    path
        Delimited text, Excel, Parquet, Feather, Stata, SPSS, SAS, or JSON with a list of rows. Any may be compressed as
        `.gz`, `.bz2`, `.xz` or `.zip`. `book.xlsx:Sheet` picks a sheet.
    columns
        The columns wanted, or None for all. They are found despite letter case and stray spaces, and come back under
        the names given here: numbers as numbers, words as `category` columns, and blanks as missing values.
    optional
        More columns, read if they are there.
    labels
        Which of the columns are labels even if they look like numbers, such as the identifier 06001.
    encoding
        Of text files, such as `cp1252` or `utf-16`.
    allow_empty
        Accept a file with no rows.
    keep_others
        Also return the remaining columns, untouched, with every column in the file's order.
    """
    file, sheet = split_sheet(path)
    columns = [columns] if isinstance(columns, str) else columns
    labels = [labels] if isinstance(labels, str) else labels
    table = load_cells(file, sheet, encoding, columns or ())
    if table is None or not len(table.cells):
        if not allow_empty:
            raise InputError(f"{file} has no rows of data. Check that it is the right file.")
        if table is None:
            return pd.DataFrame({name: pd.Series(dtype=float) for name in columns or ()})
    header = list(table.cells.columns)
    present = [name for name in [*optional, *labels] if folded(name) in map(folded, header)]
    names = {_position(name, header, file): name for name in [*(columns or ()), *present]}
    if len(names) < len({*(columns or ()), *present}) and columns is not None:
        raise InputError(f"Two of the names {listing([*columns, *present])} mean one column of {file}. Give it once.")
    if columns is None:
        # A column with no name holds the row numbers that R and pandas write.
        names = {_position(name, header, file): name for name in header if name} | names
    read = {}
    for position in range(len(header)) if keep_others else names:
        cells = table.cells.iloc[:, position]
        if position in names:
            name = names[position]
            where = f"Column {name!r} of {file}"
            read[name] = as_labels(cells) if name in labels else as_values(cells, where, table.unit, table.separator)
        elif header[position] or (cells.notna() & (cells != "")).any():
            name = header[position]
            read[f"{name}_{position + 1}" if not name or name in read or name in names.values() else name] = cells
    last = f"{table.unit.capitalize()} {table.cells.index.max()} of {file}"
    return without_totals(pd.DataFrame(read), table.cells, last).reset_index(drop=True)


def load_cells(file: Path, sheet: str | None, encoding: str, wanted: Sequence[str]) -> Cells | None:
    file = file.expanduser()
    if not file.exists() or (file.is_dir() and file.suffix.lower() not in PARQUET):
        raise InputError(f"There is no file {file}. Check its name and folder.")
    with reading(file):
        suffix, content = _decompressed(file)
        if suffix in (".xls", ".ods"):
            raise InputError(f"Cannot read {file}: {suffix} files are not supported. Save it as .xlsx or .csv.")
        if suffix in (".xlsx", ".xlsm"):
            return _excel(content, file, sheet, wanted)
        if suffix in (*PARQUET, *FEATHER):
            return _typed((pd.read_parquet if suffix in PARQUET else pd.read_feather)(content))
        if suffix == ".dta":
            return _typed(pd.read_stata(content))
        if suffix in (".sav", ".zsav"):
            if not find_spec("pyreadstat"):
                raise InputError(f"{file} needs the spss extra. In a clone of meanprocess, run: pip install '.[spss]'")
            return _typed(pd.read_spss(content))
        if suffix in (".sas7bdat", ".xpt"):
            frame = pd.read_sas(content, format="xport" if suffix == ".xpt" else "sas7bdat", encoding=encoding)
            # pandas reads a transport file's zero as the smallest number that the format has.
            return _typed(frame.replace(16.0**-65, 0.0))
        text = _text(content.read_bytes() if isinstance(content, Path) else content.read(), file, encoding)
        if suffix == ".json":
            if not isinstance(rows := json.loads(text), list):
                raise InputError(f"{file} is not a list of rows. Save it with to_json(orient='records'), or as .csv.")
            return _typed(pd.DataFrame(rows))
        return _delimited(text, file, wanted)


def _decompressed(file: Path) -> tuple[str, Path | io.BytesIO]:
    """The ending that names the format, and the content."""
    suffix = file.suffix.lower()
    if suffix in _DECOMPRESS:
        return Path(file.stem).suffix.lower(), io.BytesIO(_DECOMPRESS[suffix](file.read_bytes()))
    if suffix != ".zip":
        return suffix, file
    if len(names := zipped_files(file)) != 1:
        raise InputError(f"{file} holds {listing(names) or 'no file'}. Unpack it, and give the table itself.")
    with ZipFile(file) as archive:
        return Path(names[0]).suffix.lower(), io.BytesIO(archive.read(names[0]))


def _text(content: bytes, file: Path, encoding: str) -> str:
    try:
        return content.decode(encoding)
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Give --encoding one such as cp1252 or utf-16.") from None
    except UnicodeError:
        raise InputError(
            f"{file} is not {encoding} text. Give its encoding with --encoding, such as cp1252 or utf-16."
        ) from None


def _typed(frame: pd.DataFrame) -> Cells:
    """From a format that knows its columns' names and types."""
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=lambda name: str(name).strip())
    for name, column in frame.select_dtypes("category").items():
        # Where only some values have a label, such as 99 for "refused", the column may well hold amounts.
        used = column.cat.remove_unused_categories()
        frame[name] = used.astype(object) if used.cat.categories.inferred_type.startswith("mixed") else used
    return Cells(frame.set_axis(range(1, len(frame) + 1)), "row")


def _excel(content: Path | io.BytesIO, file: Path, sheet: str | None, wanted: Sequence[str]) -> Cells | None:
    with pd.ExcelFile(content, engine="openpyxl") as book:
        names = [name for name in book.sheet_names if sheet is None or folded(name) == folded(sheet)]
        if not names:
            raise unknown("sheet", sheet, book.sheet_names, str(file))
        sheets = {name: pd.read_excel(book, name, header=None, dtype=object, na_filter=False) for name in names}
    tops = {name: cells.head(_HEADER_WITHIN).map(str).to_numpy().tolist() for name, cells in sheets.items()}
    headers = {name: _header(rows, wanted) for name, rows in tops.items() if rows}
    if not headers:
        return None
    most = max(header.n_names for header in headers.values())
    fitting = [name for name, header in headers.items() if header.n_names == most]
    if len(fitting) > 1 and (most or not wanted):
        raise InputError(f"The sheets {listing(fitting)} of {file} all fit. Pick one, as in {file}:{fitting[0]}.")
    line = headers[fitting[0]].line
    cells = sheets[fitting[0]].iloc[line + 1 :].set_axis([name.strip() for name in tops[fitting[0]][line]], axis=1)
    return Cells(_without_empty_rows(cells.set_axis(cells.index + 1)), "row")


def _delimited(text: str, file: Path, wanted: Sequence[str]) -> Cells | None:
    if not text.strip():
        return None
    if "\0" in text:
        raise InputError(f"{file} is not plain text. Give a CSV, Parquet or Excel file, or its --encoding (utf-16?).")
    top = io.StringIO(text[: 2**17], newline="").readlines()[:_HEADER_WITHIN]
    headers = {separator: _header(_rows(top, separator), wanted) for separator in _SEPARATORS}
    # A lone name above values with commas is a column of decimals, and not a title above a table with no header.
    usable = [each for each in headers if not _NUMBERS.fullmatch(top[min(headers[each].line, len(top) - 1)])]
    separator = max(usable or headers, key=lambda each: (headers[each].n_names, headers[each].n_alike))
    # A last line that ends up inside a cell shows that a quote was never closed.
    rows = _rows(chain(io.StringIO(text, newline=""), [_END]), separator)
    line = headers[separator].line
    header = [name.strip() for name in next(islice(rows, line, None))]
    width, body, numbers = len(header), [], []
    for number, row in enumerate(rows, start=line + 2):
        if row == [_END] or not any(map(str.strip, row)) or (len(row) == 1 < width and row[0].startswith("#")):
            continue
        if row[-1].endswith(_END):
            raise InputError(f"Line {number} of {file} opens a quote that is never closed. Close or remove it.")
        if len(row) < len(_trimmed(header)) or any(map(str.strip, row[width:])):
            raise InputError(
                f"Line {number} of {file} has {len(row)} cells where the header has {width}. Complete or remove "
                f"it, and put quotes around any value that holds {separator!r}."
            )
        body.append(row if len(row) == width else (row + [""] * width)[:width])
        numbers.append(number)
    return Cells(pd.DataFrame(body, index=numbers, columns=header, dtype=object), "line", separator)


def _rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _header(rows: Iterable[list[str]], wanted: Sequence[str]) -> _Header:
    """Find the first row with the most wanted names or, failing that, the first as wide as the table."""
    top, names = list(rows), set(map(folded, wanted))
    found = [len(names.intersection(map(folded, row))) for row in top]
    widths = [len(_trimmed(row)) for row in top]
    usual = max(filter(None, widths), key=lambda width: (widths.count(width), width), default=0)
    line = max(range(len(top)), key=lambda line: (found[line], widths[line] >= usual))
    width = len(top[line])
    return _Header(found[line], sum(len(row) == width for row in top[line:]) if width > 1 else 0, line)


def _trimmed(row: list[str]) -> list[str]:
    return row[: max((position + 1 for position, cell in enumerate(row) if cell.strip()), default=0)]


def _without_empty_rows(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[~cells.map(lambda cell: isinstance(cell, str) and not cell.strip()).all(axis=1)]


def _position(name: str, header: Sequence[str], file: Path) -> int:
    exact = [position for position, each in enumerate(header) if each == name]
    matches = exact or [position for position, each in enumerate(header) if folded(each) == folded(name)]
    if not matches:
        raise unknown("column", name, filter(None, header), str(file))
    if len(matches) > 1:
        raise InputError(f"{file} has {len(matches)} columns named {name!r}. Rename or remove all but one.")
    return matches[0]
