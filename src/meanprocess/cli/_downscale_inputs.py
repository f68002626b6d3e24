"""From the files and flags that `downscale` and `validate` share to the library's arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meanprocess.cli._flags import listed, number
from meanprocess.errors import InputError
from meanprocess.io import Source

_PLACES = ("longitude", "lon", "latitude", "lat")


@dataclass(frozen=True)
class Inputs:
    """`weights` and `mediator` are a file or a name, and `noise` a number or a name."""

    coarse: Source
    fine: list[Source]
    value: str | None
    covariates: list[str] | None
    labels: list[str]
    bag: str | None
    kind: str
    weights: Source | str | None
    bounds: tuple[float | None, ...] | None
    noise: float | str
    select: dict[str, list[str]]
    encoding: str
    mediator: Source | str | None
    onto: list[Source]

    @classmethod
    def of(
        cls,
        coarse: str,
        fine: list[str],
        value: str | None,
        covariates: list[str] | None,
        labels: list[str] | None,
        bag: str | None,
        kind: str,
        weights: str | None,
        bounds: tuple[str, str] | None,
        noise: str,
        select: list[str] | None,
        encoding: str,
        mediator: str | None = None,
        onto: list[str] | None = None,
    ) -> Inputs:
        if bad := [each for each in select or [] if "=" not in each]:
            raise InputError(f"--select takes DIM=STEP, such as time=1999-07, but was given {bad[0]!r}.")
        steps = [each.split("=", 1) for each in select or []]
        return cls(
            Source.of(coarse),
            [Source.of(each) for each in fine],
            value,
            None if covariates is None else listed(covariates),
            listed(labels),
            bag,
            kind.lower(),
            _file_or_name(weights),
            bounds and tuple(None if each.lower() in ("none", "") else number(each, "--bounds") for each in bounds),
            _number_or_name(noise),
            {dim: [step for each, step in steps if each == dim] for dim, _ in steps},
            encoding,
            _file_or_name(mediator),
            [Source.of(each) for each in onto or []],
        )

    @property
    def paths(self) -> list[Path]:
        every = [self.coarse, *self.fine, *self.onto, self.weights, self.mediator]
        return [source.path for source in every if isinstance(source, Source)]

    @property
    def are_tables(self) -> bool:
        return self.coarse.is_table

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """The library speaks of coarse and fine. Say which files those are."""
        try:
            yield
        except InputError as error:
            if any(path.name in str(error) for path in self.paths) or str(error).startswith(("Cannot write", "--")):
                raise
            fine = ", ".join(source.path.name for source in self.fine)
            raise InputError(f"{error} (coarse: {self.coarse.path.name}; fine: {fine})") from error

    def open_maps(self, chunks: int | None = None) -> dict[str, Any]:
        """Keyword arguments for `downscale`."""
        coarse, fine = _open_map(self.coarse, None, self.select, dated=True), self._open_fine(self.fine, chunks)
        every = [coarse, *(fine if isinstance(fine, list) else [fine])]
        if unknown := [dim for dim in self.select if not any(dim in getattr(each, "sizes", ()) for each in every)]:
            raise InputError(f"--select names {unknown[0]!r}, but no input has such a dimension.")
        arguments = {name: getattr(self, name) for name in ("value", "covariates", "labels", "kind", "bounds", "noise")}
        for name, given in (("weights", self.weights), ("mediator", self.mediator)):
            if given is not None:
                arguments[name] = (
                    _open_map(given, chunks if name == "weights" else None, self.select)
                    if isinstance(given, Source)
                    else given
                )
        if self.onto:
            arguments["onto"] = self._open_fine(self.onto, chunks)
        return arguments | {"coarse": coarse, "fine": fine}

    def _open_fine(self, sources: list[Source], chunks: int | None) -> Any:
        maps = [self._points(each) if each.is_table else _open_map(each, chunks, self.select) for each in sources]
        return maps[0] if len(maps) == 1 else maps

    def read(self, source: Source, columns: list[str], **options: Any) -> Any:
        from meanprocess.io import read_table

        return read_table(source.text, list(dict.fromkeys(columns)), encoding=self.encoding, **options)

    def read_rows(self, source: Source, also: list[str], optional: Sequence[str] = ()) -> Any:
        """A table of covariates, with its other columns as they are."""
        labels = [*self.labels, *(name for name in also if name == self.bag)]
        return self.read(source, [*also, *(self.covariates or [])], optional=optional, labels=labels, keep_others=True)

    def _points(self, source: Source) -> Any:
        """A table under a map: its rows are points."""
        import geopandas

        if self.covariates is None:
            raise InputError(f"{source.path} is a table, whose columns may hold the answer. Name its --covariates.")
        rows = self.read_rows(source, [self.weights] if isinstance(self.weights, str) else [], _PLACES)
        east, north = (next((name for name in names if name in rows), None) for names in (_PLACES[:2], _PLACES[2:]))
        if (
            east is None
            or north is None
            or rows[[east, north]].select_dtypes("number").notna().sum().sum() < 2 * len(rows)
        ):
            raise InputError(
                f"{source.path} needs a longitude and a latitude in every row, to lie under a map. Add them."
            )
        return geopandas.GeoDataFrame(rows, geometry=geopandas.points_from_xy(rows[east], rows[north]), crs=4326)


def _open_map(source: Source, chunks: int | None, select: Mapping[str, Sequence[str]], *, dated: bool = False) -> Any:
    """A map with a single step serves for any that is selected, unless it is `dated`."""
    from meanprocess.io import read_map

    data = read_map(source, chunks=chunks)
    for dim, steps in select.items():
        if dim in getattr(data, "sizes", ()) and (dated or data.sizes[dim] > 1):
            data = _selected(data, dim, steps, source)
    return data


def _selected(data: Any, dim: str, wanted: Sequence[str], source: Source) -> Any:
    steps, kind = data.indexes.get(dim, range(data.sizes[dim])), data[dim].dtype.kind

    def matches(step: Any, text: str) -> bool:
        if kind in "MO":
            return bool(re.match(rf"{re.escape(text)}\b", str(step)))
        return text in (str(step), f"{step:g}" if kind == "f" else None)

    found = {text: [i for i, step in enumerate(steps) if matches(step, text)] for text in wanted}
    if absent := [text for text, places in found.items() if not places]:
        raise InputError(f"{source.path} has no {dim} {absent[0]}. Its steps run from {steps[0]} to {steps[-1]}.")
    return data.isel({dim: sorted({i for places in found.values() for i in places})})


def _file_or_name(text: str | None) -> Source | str | None:
    files = [Path(each) for each in (text, text.rpartition(":")[0])] if text else []
    return Source.of(text) if text and any(file.suffix and file.exists() for file in files) else text


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
