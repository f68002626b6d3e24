"""From files and flags to the samples or variables of a test."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meanprocess.cli import _flags
from meanprocess.errors import InputError, listing, unknown, warn

if TYPE_CHECKING:
    from pandas import DataFrame


class Missing(StrEnum):
    RAISE = "raise"
    DROP = "drop"


@dataclass(frozen=True)
class Reader:
    """Reads the columns that a test is asked about. With no rule for `missing` cells, they stay."""

    labels: list[str]
    missing: Missing | None
    encoding: str
    groups: list[str]
    places: list[str]

    @property
    def design(self) -> dict[str, list[str]]:
        """The columns that describe the rows, under their option."""
        return {option: names for option, names in (("groups", self.groups), ("places", self.places)) if names}

    def variables(self, path: str, **roles: list[str]) -> tuple[list[DataFrame], dict[str, Any]]:
        """A frame for each flag's columns, with the same rows in all, and the test's `groups` or `places`."""
        columns = {flag: _flags.listed(names) for flag, names in roles.items()}
        if empty := [flag for flag, names in columns.items() if not names]:
            raise InputError(f"--{empty[0]} names no column. Give it one, or several with commas.")
        named = [name for names in columns.values() for name in names]
        table = self._complete(self._read(path, self._with_design(named)), path)
        design = {option: table[names] for option, names in self.design.items()}
        return [table[names] for names in columns.values()], design

    def samples(
        self, paths: list[str], columns: list[str], by: str | None, between: Sequence[str] | None, *, pair: bool
    ) -> tuple[dict[str, DataFrame], dict[str, Any]]:
        """The samples by name, and the test's `groups` or `places`. A `pair` is two samples."""
        described = [*self.groups, *self.places]
        if by in described:
            raise InputError(f"Column {by!r} is named twice. Give each column one role.")
        tables = self._tables(paths, columns and self._with_design(columns), by, between, pair)
        design = {option: [table[names] for table in tables.values()] for option, names in self.design.items()}
        idle = [name for name in described if name not in columns]
        return {name: table.drop(columns=idle) for name, table in tables.items()}, design

    def _with_design(self, columns: list[str]) -> list[str]:
        return [*columns, *(name for name in [*self.groups, *self.places] if name not in columns)]

    def _tables(
        self, paths: list[str], columns: list[str], by: str | None, between: Sequence[str] | None, pair: bool
    ) -> dict[str, DataFrame]:
        """From a file each, or from one that is split `by` a column."""
        if len(paths) > 1 and by is None and not between:
            names = [Path(path).name for path in paths]
            names = names if len(set(names)) == len(names) else paths
            names = [f"{name} ({place})" if names.count(name) > 1 else name for place, name in enumerate(names, 1)]
            return dict(zip(names, self._from_files(paths, columns), strict=True))
        if len(paths) == 1 and by is not None:
            return self._from_one_file(paths[0], columns, by, between, pair)
        raise InputError("Give a file for each sample, or one file with --by COLUMN to say which sample a row is in.")

    def _from_files(self, paths: list[str], columns: list[str]) -> list[DataFrame]:
        from pandas import concat

        from meanprocess.io import one_spelling

        tables = [self._read(paths[0], columns or None)]
        for path in paths[1:]:
            if self.missing is None:
                tables.append(self._read(path, columns or None, optional=tuple(tables[0].columns) * (not columns)))
                continue
            table = self._read(path, list(tables[0].columns), keep_others=not columns)
            # Columns with no name, which hold row numbers, come back as _1 and so on.
            if extra := [name for name in table.columns if name not in tables[0] and not name.startswith("_")]:
                raise InputError(f"Only {path} has the columns {listing(extra)}. Name those to compare with --columns.")
            tables.append(table[tables[0].columns])
        tables = [self._complete(table, path).copy() for table, path in zip(tables, paths, strict=True)]
        # TRUE in one file and True in another would make the samples differ.
        for name in tables[0].columns:
            if all(name in table and table[name].dtype in ("category", bool, object) for table in tables):
                text = [table[name].astype(object).map(str, na_action="ignore") for table in tables]
                spelled = one_spelling(concat(text, keys=range(len(tables))), f"Column {name!r}").astype("category")
                for place, table in enumerate(tables):
                    table[name] = spelled[spelled.index.get_level_values(0) == place].array
        return tables

    def _from_one_file(
        self, path: str, columns: list[str], by: str, between: Sequence[str] | None, pair: bool
    ) -> dict[str, DataFrame]:
        table = self._read(path, [by, *columns] if columns else None, optional=(by,))
        if by not in table:
            raise unknown("column", by, table.columns, path)
        if table.shape[1] == 1:
            raise InputError(f"{path} has no column but {by!r}. Add the columns to compare.")
        groups = table[by].map(_group_name, na_action="ignore").astype(object)
        # Months 9 and 10 come in that order.
        found = sorted(groups.dropna().unique(), key=lambda name: (len(name) * name.isdecimal(), name))
        if not between and (len(found) != 2 if pair else len(found) < 2):
            cure = "Pick two with --between A B" if len(found) > 2 else "Give a column with a value for each sample"
            raise InputError(f"Column {by!r} of {path} has {len(found)} values ({listing(found)}). {cure}.")
        names = between or found
        if strange := [name for name in names if name not in found]:
            raise unknown("value", strange[0], found, f"column {by!r} of {path}")
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"--between names {twice[0]!r} twice. Give different values.")
        if self.missing is None and groups.isna().any():
            warn(f"In {path}, {groups.isna().sum():,} rows have a blank in {by!r}, and are left out.")
        table = self._complete(table[groups.isin(names) | groups.isna()], path).drop(columns=by)
        parts = dict(iter(table.groupby(groups[table.index])))
        return {f"{by} = {name}": parts.get(name, table[:0]) for name in names}

    def _read(
        self, path: str, columns: list[str] | None, *, optional: tuple[str, ...] = (), keep_others: bool = False
    ) -> DataFrame:
        from meanprocess.io import read_table

        if repeated := [name for name, count in Counter(columns or ()).items() if count > 1]:
            raise InputError(f"Column {listing(repeated)} is named twice. Give each column one role.")
        described = [*self.groups, *self.places]
        table = read_table(
            path,
            columns,
            optional=[*optional, *described],
            labels=[*self.labels, *self.groups],
            encoding=self.encoding,
            keep_others=keep_others,
        )
        if absent := [name for name in described if name not in table]:
            raise unknown("column", absent[0], table.columns, path)
        used = columns or list(table.columns)
        if idle := [name for name in self.labels if name.casefold() not in map(str.casefold, used)]:
            raise unknown("column", idle[0], used, "this test, as --labels says")
        return table

    def _complete(self, table: DataFrame, path: str) -> DataFrame:
        blank = table.isna()
        if self.missing is None or not (n_rows := int(blank.any(axis=1).sum())):
            return table
        gaps = f"{n_rows:,} of {len(table):,} rows have a blank in {listing(table.columns[blank.any()])}"
        if self.missing is Missing.RAISE:
            raise InputError(f"In {path}, {gaps}. Fill them in, or leave those rows out with --missing drop.")
        warn(f"In {path}, {gaps}, and are left out.")
        return table.dropna()


def _group_name(value: object) -> str:
    """A column of whole numbers is read as floats if it has a blank, but users type 1 and not 1.0."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
