"""The columns that `meanprocess test` is asked about, as frames."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from meanprocess.cli._flags import listed
from meanprocess.errors import InputError, listing, unknown, warn

if TYPE_CHECKING:
    from pandas import DataFrame


class Missing(StrEnum):
    RAISE = "raise"
    DROP = "drop"


@dataclass(frozen=True)
class Reader:
    labels: list[str]
    missing: Missing
    encoding: str

    def variables(self, path: str, **roles: list[str]) -> list[DataFrame]:
        """A frame for each flag's columns, with the same rows in all."""
        columns = {flag: listed(names) for flag, names in roles.items()}
        if empty := [flag for flag, names in columns.items() if not names]:
            raise InputError(f"--{empty[0]} names no column. Give it one, or several with commas.")
        table = self._complete(self._read(path, [name for names in columns.values() for name in names]), path)
        return [table[names] for names in columns.values()]

    def two_samples(
        self, first: str, second: str | None, columns: list[str], by: str | None, between: tuple[str, str] | None
    ) -> tuple[tuple[str, str], list[DataFrame]]:
        """The samples' names and their frames, from two files or from one that is split `by` a column."""
        if second is not None and by is None and between is None:
            names = (Path(first).name, Path(second).name)
            return (first, second) if names[0] == names[1] else names, self._from_files(first, second, columns)
        if second is None and by is not None:
            return self._from_groups(first, columns, by, between)
        raise InputError("Give either two files, or one file with --by COLUMN to say which sample each row is in.")

    def _from_files(self, first: str, second: str, columns: list[str]) -> list[DataFrame]:
        from pandas import Categorical, concat

        from meanprocess.columns import holds_labels
        from meanprocess.io import one_spelling

        x = self._read(first, columns or None)
        y = self._read(second, list(x.columns), keep_others=not columns)
        # Columns with no name, which hold row numbers, come back as _1 and so on.
        if extra := [name for name in y.columns if name not in x.columns and not name.startswith("_")]:
            raise InputError(f"Only {second} has the columns {listing(extra)}. Name those to compare with --columns.")
        x, y = self._complete(x, first), self._complete(y[x.columns], second)
        # TRUE in one file and True in the other would make the samples differ.
        for name in x.columns:
            if holds_labels(x[name], first) and holds_labels(y[name], second):
                both = Categorical(one_spelling(concat([x[name], y[name]]).astype(str), f"Column {name!r}"))
                x, y = x.assign(**{name: both[: len(x)]}), y.assign(**{name: both[len(x) :]})
        return [x, y]

    def _from_groups(
        self, path: str, columns: list[str], by: str, between: tuple[str, str] | None
    ) -> tuple[tuple[str, str], list[DataFrame]]:
        table = self._read(path, [by, *columns] if columns else None, optional=(by,))
        if by not in table:
            raise unknown("column", by, table.columns, path)
        if table.shape[1] == 1:
            raise InputError(f"{path} has no column but {by!r}. Add the columns to compare.")
        groups = table[by].map(_group_name, na_action="ignore").astype(object)
        found = sorted(groups.dropna().unique())
        if between is None and len(found) != 2:
            raise InputError(
                f"Column {by!r} of {path} has {len(found)} values ({listing(found)}). Pick two with --between A B."
            )
        names = between or (found[0], found[1])
        if strange := [name for name in names if name not in found]:
            raise unknown("value", strange[0], found, f"column {by!r} of {path}")
        if names[0] == names[1]:
            raise InputError(f"--between names {names[0]!r} twice. Give two different values.")
        table = self._complete(table[groups.isin(names) | groups.isna()], path).drop(columns=by)
        return (f"{by} = {names[0]}", f"{by} = {names[1]}"), [table[groups[table.index] == name] for name in names]

    def _read(
        self, path: str, columns: list[str] | None, *, optional: tuple[str, ...] = (), keep_others: bool = False
    ) -> DataFrame:
        from meanprocess.io import read_table

        if repeated := [name for name, count in Counter(columns or ()).items() if count > 1]:
            raise InputError(f"Column {listing(repeated)} is named twice. Give each column one role.")
        table = read_table(
            path, columns, optional=optional, labels=self.labels, encoding=self.encoding, keep_others=keep_others
        )
        used = columns or list(table.columns)
        if idle := [name for name in self.labels if name.casefold() not in map(str.casefold, used)]:
            raise unknown("column", idle[0], used, "this test, as --labels says")
        return table

    def _complete(self, table: DataFrame, path: str) -> DataFrame:
        blank = table.isna()
        if not (n_rows := int(blank.any(axis=1).sum())):
            return table
        gaps = f"{n_rows:,} of {len(table):,} rows have a blank in {listing(table.columns[blank.any()])}"
        if self.missing is Missing.RAISE:
            raise InputError(f"In {path}, {gaps}. Fill them in, or leave those rows out with --missing drop.")
        warn(f"In {path}, {gaps}, and are left out.")
        return table.dropna()


def _group_name(value: object) -> str:
    """A column of whole numbers is read as floats if it has a blank, but users type 1 and not 1.0."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
