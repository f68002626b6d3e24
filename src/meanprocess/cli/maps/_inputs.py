"""From the files and flags that `downscale`, `explain` and `validate` share to the library's arguments."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import meanprocess
from meanprocess.cli._console import note
from meanprocess.cli._flags import listed, number
from meanprocess.errors import InputError
from meanprocess.io import Output, Source

if TYPE_CHECKING:
    from meanprocess import MapModel

_PLACES = ("longitude", "lon", "latitude", "lat", "x", "y")
_ONLY_FOR_MAPS = ("stations", "also", "history", "paired", "bias", "footprint", "model", "save_model")
_IGNORED_BY_TABLES = ("select", "chunks", "scheduler", "extrapolate")


@dataclass(frozen=True)
class Inputs:
    """What was not given is None or empty. `weights` and `mediator` are a file or a name, `noise` numbers or names."""

    coarse: list[Source]
    fine: list[Source]
    onto: list[Source]
    stations: Source | None
    places: Source | None
    history: Source | None
    model: Source | None
    weights: Source | str | None
    mediator: Source | str | None
    value: str | None
    covariates: list[str] | None
    labels: list[str]
    bag: str | None
    kind: str | None
    bounds: tuple[float | None, ...] | None
    noise: Any
    paired: bool | str | None
    bias: Any
    footprint: Any
    method: str | None
    select: dict[str, list[str]]
    encoding: str

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> Inputs:
        """From a command's parameters, by name. It need not have them all."""

        def sources(name: str) -> list[Source]:
            return [Source.of(each) for each in flags.get(name) or []]

        def source(name: str) -> Source | None:
            return None if flags.get(name) is None else Source.of(flags[name])

        if bad := [each for each in flags["select"] or [] if "=" not in each]:
            raise InputError(f"--select takes DIM=STEP, such as time=1999-07, but was given {bad[0]!r}.")
        if not flags["fine"] and flags["coarse"] != "-":
            if flags["stations"] or Source.of(flags["coarse"]).is_netcdf:
                raise InputError("FINE is missing. Give it, or for stations alone - as COARSE and --stations.")
            flags = {**flags, "coarse": "-", "stations": flags["coarse"]}
        if flags["places"] and not flags["stations"]:
            raise InputError("--places says where stations are. Give their readings too, with --stations.")
        if flags["coarse"] == "-" and not (flags["stations"] or flags["also"]):
            raise InputError("With - as COARSE, the map is made of stations alone. Give them with --stations.")
        steps, bounds, noise = [each.split("=", 1) for each in flags["select"] or []], flags["bounds"], flags["noise"]
        inputs = cls(
            coarse=([] if flags["coarse"] == "-" else [Source.of(flags["coarse"])]) + sources("also"),
            fine=sources("fine"),
            onto=sources("onto"),
            stations=source("stations"),
            places=source("places"),
            history=source("history"),
            model=source("model"),
            weights=_file_or_name(flags["weights"]),
            mediator=_file_or_name(flags.get("mediator")),
            value=flags["value"],
            covariates=listed(flags["covariates"]) if flags["covariates"] else None,
            labels=listed(flags["labels"]),
            bag=flags.get("bag"),
            kind=flags["kind"] and flags["kind"].lower(),
            bounds=bounds
            and tuple(None if each.lower() in ("none", "") else number(each, "--bounds") for each in bounds),
            noise=noise and _one_or_each([*map(_number_or_name, listed([noise]) if flags["also"] else [noise])]),
            paired=_paired(flags.get("paired")),
            bias=_one_or_each([*map(_bias, listed(flags["bias"]))]),
            footprint=_one_or_each([*map(_number_or_name, listed(flags["footprint"]))]),
            method=flags.get("method"),
            select={dim: [step for each, step in steps if each == dim] for dim, _ in steps},
            encoding=flags["encoding"],
        )
        if not (inputs.coarse or inputs.value) and inputs.stations and inputs.stations.is_netcdf:
            inputs = replace(inputs, value=inputs.stations.part)
        if inputs.are_tables and (named := [name for name in _ONLY_FOR_MAPS if flags.get(name)]):
            raise InputError(
                f"--{named[0].replace('_', '-')} is for maps, but {inputs.coarse[0].path} is a plain table. "
                "If it holds stations, give it as --stations, with - as COARSE."
            )
        for name in _IGNORED_BY_TABLES if inputs.are_tables else ("bag",):
            if flags.get(name):
                note(f"warning: --{name} does nothing here: it is for {'maps' if inputs.are_tables else 'two tables'}.")
        return inputs

    @property
    def paths(self) -> list[Path]:
        every = [*self.coarse, *self.fine, *self.onto, self.stations, self.places, self.history]
        files = [source.path for source in (*every, self.weights, self.mediator) if isinstance(source, Source)]
        return files + self._model_files

    @property
    def _model_files(self) -> list[Path]:
        if self.model is None:
            return []
        from meanprocess.maps import model_files

        return model_files(self.model.path)

    def model_output(self, path: Path | None) -> Output:
        from meanprocess.maps import model_output

        return model_output(path, with_history=self.history is not None or len(self._model_files) > 1)

    @property
    def are_tables(self) -> bool:
        return bool(self.coarse) and self.coarse[0].is_table

    @property
    def options(self) -> dict[str, Any]:
        """Only those that were given, so that a file's metadata or a saved model can settle the rest."""
        names = ("value", "covariates", "kind", "bounds", "noise", "paired", "bias", "footprint", "method")
        given = {name: getattr(self, name) for name in names} | {"labels": self.labels or None}
        return {name: each for name, each in given.items() if each is not None}

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """The library speaks of coarse, fine and so on. Say which files those are."""
        try:
            yield
        except InputError as error:
            if any(path.name in str(error) for path in self.paths) or str(error).startswith(("Cannot write", "--")):
                raise
            roles = {"coarse": self.coarse, "fine": self.fine}
            roles |= {role: [each] for role in ("stations", "history", "model") if (each := getattr(self, role))}
            files = [f"{role}: {', '.join(each.path.name for each in own)}" for role, own in roles.items() if own]
            raise InputError(f"{error} ({'; '.join(files)})") from error

    def fitted(
        self, data: dict[str, Any], chunks: int | None, progress: Callable[[float], None], **settings: Any
    ) -> MapModel:
        """A model of the `data` that `open_maps` gave. `settings` are those that no saved model fixes."""
        if self._saved:
            settings["extrapolate"] = settings["extrapolate"] or self._saved.extrapolate
            self._saved.set_params(**settings)
            return self._saved.condition(**data, noise=self.noise)
        model = meanprocess.MapModel(**self.options, **settings)
        if self.history and self.select and self.coarse:
            # The dates that are left out may be those that show how the coarse map differs from the history.
            others = {dim: steps for dim, steps in self.select.items() if dim not in data["history"].dims}
            if others != self.select:
                whole = replace(self, select=others).open_maps(chunks)
                return model.fit(**whole, progress=progress).condition(**data | {"history": None})
        return model.fit(**data, progress=progress)

    @cached_property
    def _saved(self) -> MapModel | None:
        if self.model is None:
            return None
        model = meanprocess.MapModel.load(self.model.path)
        for name, given in self.options.items():
            own = model.get_params()[name]
            if (
                name != "noise"
                and (name, given) not in (("footprint", "auto"), ("paired", "auto"))
                and _comparable(name, given) != _comparable(name, own)
            ):
                raise InputError(f"--{name} differs from that of {self.model.path}, {own}. Leave it out, or fit again.")
        return model

    @property
    def _covariates(self) -> Any:
        return self._saved.covariates if self._saved else self.covariates

    def open_maps(self, chunks: int | None = None) -> dict[str, Any]:
        """The data for `MapModel.fit`, by name."""
        maps = [_open_map(each, None, self.select, dated=True) for each in self.coarse]
        value = self._saved.value if self._saved else self.value
        if maps and (self.stations or self._saved):
            maps[0], value = _named(maps[0], value)
        data: dict[str, Any] = {"coarse": _one_or_each(maps), "fine": None}
        if self.stations:
            data["stations"] = self._open_stations(self.stations, value)
        if self.fine or not self.stations:
            data["fine"] = self._open_fine(self.fine, chunks, data.get("stations"))
        if self.history:
            data["history"] = _open_map(self.history, chunks, {})
        every = [*maps, *(data["fine"] if isinstance(data["fine"], list) else [data["fine"]])]
        dims = {dim for each in every for dim in getattr(each, "sizes", ())} | {*data.get("stations", ())}
        if unknown := [dim for dim in self.select if dim not in dims]:
            raise InputError(f"--select names {unknown[0]!r}, but no input has such a dimension.")
        for name, given in (("weights", self.weights), ("mediator", self.mediator)):
            if isinstance(given, Source):
                data[name] = _open_map(given, chunks if name == "weights" else None, self.select)
            elif given is not None:
                data[name] = given
        return data

    def open_onto(self, chunks: int | None, stations: Any = None) -> Any:
        return self._open_fine(self.onto, chunks, stations) if self.onto else None

    def _open_stations(self, source: Source, value: str | None) -> Any:
        from pandas import Index

        from meanprocess.io import read_stations

        own = source.part if source.is_netcdf and source.part else value
        try:
            table = read_stations(source, places=self.places, value=own, encoding=self.encoding)
        except InputError as error:
            if self.places or not str(error).startswith(f"There is no column {value!r}"):
                raise
            raise InputError(
                f"{error} Name the readings with --value, or give --places if each station has a column."
            ) from error
        if value and own != value:
            table = table.rename(columns={own: value})
            for key in {"units", "described"} & table.attrs.keys():
                table.attrs[key] = {value if name == own else name: each for name, each in table.attrs[key].items()}
        # Beside a map, readings go by its steps.
        for dim, wanted in self.select.items():
            if dim in table and not self.coarse:
                steps = Index(table[dim].dropna().unique()).sort_values()
                table = table[table[dim].isin(steps[_selected(steps, dim, wanted, source)])]
        return table

    def _open_fine(self, sources: list[Source], chunks: int | None, stations: Any = None) -> Any:
        maps = [
            self._points(each, stations) if each.is_table else _open_map(each, chunks, self.select) for each in sources
        ]
        return maps[0] if len(maps) == 1 else maps

    def read(self, source: Source, columns: list[str], **options: Any) -> Any:
        from meanprocess.io import read_table

        return read_table(source.text, list(dict.fromkeys(columns)), encoding=self.encoding, **options)

    def read_rows(self, source: Source, also: list[str], optional: Sequence[str] = ()) -> Any:
        """A table of covariates, with its other columns as they are."""
        labels = [*self.labels, *(name for name in also if name == self.bag)]
        return self.read(source, [*also, *(self._covariates or [])], optional=optional, labels=labels, keep_others=True)

    def _points(self, source: Source, stations: Any) -> Any:
        """A table under a map: its rows are points. It may lack covariates that the `stations` have."""
        from meanprocess.maps import as_places

        if self._covariates is None and (self.coarse or stations is None):
            raise InputError(
                f"{source.path} is a table, whose columns may hold the answer. Name its --covariates, or '' for none."
            )
        theirs = [name for name in self._covariates or [] if stations is not None and name in stations]
        needed = [name for name in self._covariates or [] if name not in theirs]
        needed += [self.weights] if isinstance(self.weights, str) else []
        rows = self.read(source, needed, optional=[*_PLACES, *theirs], labels=self.labels, keep_others=True)
        return as_places(rows, getattr(stations, "crs", None), str(source.path))


def _named(coarse: Any, value: str | None) -> tuple[Any, str | None]:
    """A grid's only variable names the stations' readings, or takes the name that they or a saved model have."""
    from meanprocess.geo import grid_variables, is_regions

    names = [] if is_regions(coarse) else list(grid_variables(coarse, "coarse"))
    if len(names) != 1 or names[0] not in coarse or value in coarse.variables:
        return coarse, value
    return coarse.rename({names[0]: value or names[0]}), value or names[0]


def _comparable(name: str, option: Any) -> Any:
    if name in ("covariates", "labels"):
        return sorted(option)
    return list(option) if isinstance(option, tuple) else option


def _open_map(source: Source, chunks: int | None, select: Mapping[str, Sequence[str]], *, dated: bool = False) -> Any:
    """A map with a single step serves for any that is selected, unless it is `dated`."""
    from meanprocess.io import read_map
    from meanprocess.maps import selected

    data = read_map(source, chunks=chunks)
    # The file's other variables, which FILE:NAME left out, may have left their coordinates behind.
    dims = {dim for each in getattr(data, "data_vars", {}).values() for dim in each.dims if each.ndim > 1}
    for dim, steps in select.items():
        if dim in dims and (dated or data.sizes[dim] > 1):
            data = selected(data, dim, _selected(data.get_index(dim), dim, steps, source))
    return data


def _selected(steps: Any, dim: str, wanted: Sequence[str], source: Source) -> list[int]:
    """The places of the wanted steps in an index."""
    kind = steps.dtype.kind
    dated = kind == "M" or hasattr(steps[0], "timetuple")

    def matches(step: Any, text: str) -> bool:
        if dated:
            return bool(re.match(rf"{re.escape(text)}\b", str(step)))
        return text in (str(step), f"{step:g}" if kind == "f" else None)

    found = {text: [i for i, step in enumerate(steps) if matches(step, text)] for text in wanted}
    if absent := [text for text, places in found.items() if not places]:
        ends = f"{steps[0]} to {steps[-1]}".replace(" 00:00:00", "")
        raise InputError(f"{source.path} has no {dim} {absent[0]}. Its steps run from {ends}.")
    return sorted({i for places in found.values() for i in places})


def _file_or_name(text: str | None) -> Source | str | None:
    files = [Path(each) for each in (text, text.rpartition(":")[0])] if text else []
    return Source.of(text) if text and any(file.suffix and file.exists() for file in files) else text


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _paired(given: str | None) -> bool | str | None:
    choices: dict[str, bool | str] = {"auto": "auto", "true": True, "false": False}
    if given and given.lower() not in choices:
        raise InputError(f"--paired takes auto, true or false, but was given {given!r}.")
    return choices[given.lower()] if given else None


def _bias(word: str) -> bool | str:
    if word.lower() not in ("auto", "false"):
        raise InputError(f"--bias takes auto or false, but was given {word!r}.")
    return word.lower() == "auto" and "auto"


def _one_or_each(given: list[Any]) -> Any:
    return given if len(given) > 1 else given[0] if given else None
