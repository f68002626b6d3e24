"""What a table's cells mean: numbers, dates, labels, or a row of totals."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from meanprocess.errors import InputError, listing, warn

_BLANKS = ("", "na", "n/a", "#n/a", "nan", "<na>", "null")
# These mark a gap among numbers, but may be labels among words: "None" is a common treatment.
_BLANKS_AMONG_NUMBERS = (*_BLANKS, "none", ".", "-", "#div/0!", "#value!", "#num!", "#ref!", "#name?")
_MONTHS = "january february march april may june july august september october november december"
_MONTH = rf"(?:sept|{'|'.join(f'{month}|{month[:3]}' for month in _MONTHS.split())})\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLOCK = r"(?:(?:T|,? |:)\d\d?:\d\d.*)?"
_NUMERIC_DATE = rf"\d{{1,4}}[/.-]\d\d?[/.-](?:\d\d?|\d{{4}}){_CLOCK}"
_WORDED_DATE = (
    rf"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:(?:\d{{4}}|{_DAY}\.?)[ /-]?{_MONTH},?[ /-]?|"
    rf"{_MONTH}[ /-]{_DAY},?[ /-])(?:\d{{4}}|\d\d){_CLOCK}"
)
_UTC = r"(?i) ?(?:UTC?|GMT) ?"
_YEAR_LAST = r"^(\d\d?)[/.-](\d\d?)[/.-](\d{4})(.*)$"
_NUMBER_LIKE = r"[-+(]?[$€£¥]?\s?[-+]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?\s?[-%$€£¥]?\)?(?: [^\d\s]{1,5})?"
_CAPTIONS = {"total", "totals", "grand total", "sum", "all", "mean", "average"}
# With fewer rows, or values that are mostly zero, a last row can equal the sum by chance.
_FEWEST_TERMS = 5


def folded(text: str) -> str:
    """Text without the differences that a reader would not notice."""
    return " ".join(unicodedata.normalize("NFKC", text).lstrip("'\ufeff").split()).casefold()


def as_labels(cells: pd.Series) -> pd.Series:
    """The cells as a `category` column of text."""
    text = _text(cells).str.replace(r"^'(?=[=@+-])", "", regex=True)
    # "NA" in capitals is how R writes a gap.
    text = text.mask(text.isin(["", "NA", "#N/A", "NaN"]))
    if text.str.fullmatch(r"-?\d+\.0").all():
        # One gap makes pandas write a whole column of codes as decimals.
        text = text.str.removesuffix(".0")
    return text.astype(object).astype("category")


def as_values(cells: pd.Series, where: str, unit: str, separator: str | None) -> pd.Series:
    """The cells as numbers if most of them are, and otherwise as dates or labels."""
    if not (types.is_object_dtype(cells) or types.is_string_dtype(cells)) or cells.dtype == "category":
        return cells
    if any(types.is_list_like(cell) for cell in cells.dropna().head(1)):
        return cells
    text = _text(cells)
    filled = text[~text.str.lower().isin(_BLANKS_AMONG_NUMBERS)].str.replace("−", "-")
    if len(filled) and (filled.str.fullmatch(_NUMERIC_DATE) | filled.str.fullmatch(_WORDED_DATE)).mean() > 0.5:
        return _dates(filled, where, unit).reindex(cells.index)
    if filled.empty and text.str.lower().isin(_BLANKS).all():
        return pd.Series(index=cells.index, dtype=float)
    if filled.empty or filled.str.fullmatch(_NUMBER_LIKE).mean() < 0.5:
        return one_spelling(as_labels(cells), where)
    return _numbers(filled, where, unit, separator).reindex(cells.index)


def _text(cells: pd.Series) -> pd.Series:
    return (
        cells.astype("string")
        .fillna("")
        .str.normalize("NFC")
        .str.replace("[\u00a0\u202f]", " ", regex=True)
        .str.strip()
    )


def _dates(text: pd.Series, where: str, unit: str) -> pd.Series:
    """In UTC, if they have a time zone."""

    def parsed(cells: pd.Series, **options: Any) -> pd.Series:
        return pd.to_datetime(cells, utc=True, errors="coerce", **options).dt.tz_localize(None).dt.as_unit("us")

    # ISO 8601 has no word for UTC, and dateutil reads GMT+1 as POSIX does: an hour behind.
    text = text.str.replace(rf"{_UTC}([+-])(\d\d?):?(\d\d)?$", _offset, regex=True)
    text = text.str.replace(rf"{_UTC}$", "+00:00", regex=True)
    dates = parsed(text.where(text.str.match(r"\d{4}")), format="ISO8601")
    if (worded := text[dates.isna() & text.str.fullmatch(_WORDED_DATE)]).size:
        short = ~worded.str.contains(r"(?<![\d+:.])\d{4}")
        # The year comes last, and two digits mean 1969 to 2068, as in POSIX.
        full = worded.str.replace(
            r"(\d\d)(?=$|(?:T|,? |:)\d\d?:)", lambda year: str(1969 + (int(year[1]) - 69) % 100), n=1, regex=True
        )
        spaced = worded.mask(short, full).str.replace(r"(?<=\d{4}):(?=\d\d:)", " ", regex=True)
        dates[worded.index] = parsed(spaced, format="mixed")
        if (late := worded[short & (dates[worded.index].dt.year > pd.Timestamp.now().year)]).size:
            warn(f"{where} has {listing(late.unique())}, read as years still to come. Write years with four digits.")
    if (rest := text[dates.isna()]).size and (parts := rest.str.extract(_YEAR_LAST)).notna().all(axis=None):
        # 01/02/2024 is one day in Boston and another in Bristol, unless the rest of the column says which.
        orders = [parts[2] + "-" + parts[month] + "-" + parts[1 - month] + parts[3] for month in (0, 1)]
        valid = [each for month, each in enumerate(orders) if parts[month].astype(int).max() <= 12]
        if len(valid) == 1 or (valid and valid[0].equals(valid[1])):
            dates[rest.index] = parsed(valid[0], format="mixed")
    _refuse(text[dates.isna()], f"{where} holds dates", unit, "Write dates as in 2024-01-31")
    return dates


def _offset(found: re.Match[str]) -> str:
    sign, hours, minutes = found.groups("00")
    return f"{sign}{hours:0>2}:{minutes}"


def _number_pattern(point: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}' ]\d{{3}})+)"
    return rf"[-+]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?"


def _numbers(text: pd.Series, where: str, unit: str, separator: str | None) -> pd.Series:
    with_point = text.str.fullmatch(_number_pattern(".", ","))
    with_comma = text.str.fullmatch(_number_pattern(",", "."))
    decimal_comma = with_comma.sum() > with_point.sum()
    cure = "Correct it, blank it if it is missing, or use --labels if the column holds labels"
    _refuse(text[~(with_comma if decimal_comma else with_point)], f"{where} holds numbers", unit, cure)
    if with_comma.all() and with_point.all():
        # Nothing in the column says whether 1,234 is above a thousand. Files with semicolons may mean that by 1.234.
        unclear = text[text.str.contains("[.,]" if separator == ";" else ",")]
        _refuse(unclear, f"{where} is ambiguous", unit, "Remove the thousands separators, or give a fourth decimal")
    plain = text.str.replace("[.' ]" if decimal_comma else "[,' ]", "", regex=True).str.replace(",", ".")
    whole = plain.str.fullmatch(r"-?\d{1,18}").all()
    return plain.astype(object).astype("int64" if whole else "float64")


def _refuse(cells: pd.Series, claim: str, unit: str, cure: str) -> None:
    if len(cells):
        more = f" (and {len(cells) - 1:,} more)" if len(cells) > 1 else ""
        raise InputError(f"{claim}, but {unit} {cells.index[0]} has {cells.iloc[0][:60]!r}{more}. {cure}.")


def one_spelling(labels: pd.Series, where: str) -> pd.Series:
    """Merge labels that differ only in case, spacing, Unicode form or a final stop, under the commonest spelling."""
    commonest: dict[str, str] = {}
    counts = labels.value_counts()
    spellings = sorted(counts.index, key=lambda label: (-counts[label], label))
    merged = {label: commonest.setdefault(folded(label).removesuffix("."), label) for label in spellings}
    if changed := [label for label in spellings if merged[label] != label]:
        warn(f"{where} has {listing(changed)}, read as {listing(merged[label] for label in changed)}.")
        return labels.astype(object).map(merged).astype("category")
    return labels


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
