"""A model on disk: JSON with a format version, and for a history a NetCDF file beside it. Neither holds code."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from meanprocess.downscaling import SPREAD_OF, Model, Run, model_from_plain, plain_model
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import Packing, grid_variables
from meanprocess.io import Output, reading, staged
from meanprocess.kernels import Kernel
from meanprocess.maps._history import unpacked
from meanprocess.maps._problem import Data, Known, MapProblem, Options, StationPlaces
from meanprocess.maps._result import as_dataset
from meanprocess.maps._runs import run_arrays, runs_from

FORMAT = 2
_KIND = "meanprocess model"
_CONTENT = ("options", "units", "classes", "pixel", "model", "arrays")
# Files may lack these.
_OPTIONAL = ("spans", "unkept", "guided", "members", "network", "guides")
# Values this many of the fitted ranges beyond it get a warning. Cells differ in size if their ratio passes the second.
_FAR, _UNLIKE = 2.0, 1.3


@dataclass(frozen=True, eq=False)
class Saved:
    """All that `condition` needs. `options` are the fit's, with the word "array" for any that held data.

    `spans` has each map's least and greatest value. `unkept` names the options that held data, since a column may be
    called "array" too. `guides` are the models of covariates that only stations have.
    """

    model: Model
    known: Known
    options: dict[str, Any]
    units: str | None
    history: Any
    spans: list[list[float]]
    unkept: list[str]
    guides: dict[str, Saved] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, problem: MapProblem, options: Options, data: Data, kernel: Kernel | None) -> Saved:
        classes, listed = problem.fine.classes, isinstance(data.coarse, list | tuple)
        footprints = [source.footprint for source in model.sources[: len(problem.maps)]]
        record = {
            "value": problem.name,
            "covariates": [name for name in classes if not str(name).endswith(SPREAD_OF)],
            "labels": [name for name in classes if classes[name] is not None],
            "kind": model.kind,
            "weights": _recorded(options.weights),
            "bounds": [float(bound) if np.isfinite(bound) else None for bound in (model.link.low, model.link.high)],
            "noise": _recorded(options.noise, listed),
            "bias": _recorded(options.bias, True),
            "footprint": footprints if listed else next(iter(footprints), 0.0),
            "own_covariates": sorted({name for source in model.sources for name in source.covariates}),
            "mediator": _recorded(data.mediator),
            "extrapolate": bool(options.extrapolate),
            "method": model.method,
            "paired": not any(source.mapped for source in model.sources) if problem.past or problem.stations else None,
            "kernel": None if kernel is None else repr(kernel),
        }
        history = problem.past.variable.data if problem.past else None
        spans = [[float(end(each.values)) for end in (np.nanmin, np.nanmax)] for each in problem.maps]
        network = StationPlaces.of(problem.stations, problem.fine) if problem.stations and model.lasting else None
        known = replace(problem.known, sources=model.sources, network=network)
        known = _kept(known, problem.known)
        return cls(model, known, record, _units(problem), history, spans, _unkept(options, data))

    def in_use(self, problem: MapProblem, options: Options, data: Data) -> Saved:
        """With the history, weights and noise that `condition` was given in place of the fit's."""
        listed = isinstance(data.coarse, list | tuple)
        record = self.options | {"weights": _recorded(options.weights), "noise": _recorded(options.noise, listed)}
        history = problem.past.variable.data if problem.past else None
        known = self.known if data.history is self.history else _kept(self.known, problem.known)
        return replace(self, options=record, history=history, known=known, unkept=_unkept(options, data))

    def known_beside(self, new_history: bool, new_stations: bool) -> Known:
        """Without what was learned beside a record that is replaced."""
        known = replace(self.known, hindcast=[], members=None) if new_history else self.known
        runs = tuple(run for run in known.runs if not (new_stations if run.source else new_history))
        return known if len(runs) == len(known.runs) else replace(known, runs=runs, members=None)

    def options_for(self, own: Options, weights: Any, noise: Any, mediator: Any) -> Options:
        """The fit's options, with the model's `own` for what it does not keep, and with what was given anew."""
        if (mediator is None) != (self.options["mediator"] is None):
            raise InputError(
                f"The model was fitted {'with' if mediator is None else 'without'} a mediator. Do the same here."
            )
        chosen = {name: self.options[name] for name in ("value", "kind", "bounds", "method", "bias")}
        for name, given in (("weights", weights), ("noise", noise)):
            if given is None and name in self.unkept:
                given = getattr(own, name)
                if not _holds_data(given, listed=True):
                    raise InputError(
                        f"The model was fitted with {name} as an array, which it does not keep. Give {name} again."
                    )
            chosen[name] = self.options[name] if given is None else given
        return own._replace(**chosen)

    def check(self, problem: MapProblem, data: Data) -> None:
        if problem.problem.columns.n_position != self.model.columns.n_position:
            raise InputError(
                "Only one of these maps and those of the fit has a CRS. Give them the same kind of coordinates."
            )
        units, biased = _units(problem), self.model.history or len(self.model.sources) > 1
        if biased and units and self.units and units != self.units:
            raise InputError(f"coarse is in {units!r}, but the model learned its bias in {self.units!r}. Convert it.")
        if len(problem.maps) > 1:
            self._check_order(problem, data)
        if data.stations is None and all(source.biased for source in self.model.sources[: len(problem.maps)]):
            self._warn_of_other_levels(problem)

    def _check_order(self, problem: MapProblem, data: Data) -> None:
        """Each bias belongs to a place in the list. Names, or the sizes of cells, can show that two have changed."""
        then, now = self.model.sources, problem.problem.sources
        names = [each.name if isinstance(each, xr.DataArray) else None for each in data.coarse]
        for one, other in permutations(range(len(names)), 2):
            moved = names[one] == then[other].name != names[other]
            if moved or (
                then[one].spacing > _UNLIKE * then[other].spacing > 0
                and now[other].spacing > _UNLIKE * now[one].spacing > 0
            ):
                fitted = listing(source.name for source in then[: len(names)])
                raise InputError(
                    f"Maps {one + 1} and {other + 1} of coarse seem to have changed places, by their "
                    f"{'names' if moved else 'cells'}. Give them in the order of the fit: {fitted}."
                )

    def _warn_of_other_levels(self, problem: MapProblem) -> None:
        """With nothing to check it, the learned gain is carried however far the values lie from those it came from."""
        for coarse, (low, high) in zip(problem.maps, self.spans, strict=False):
            typical = np.nanmedian(coarse.values)
            if max(low - typical, typical - high) > _FAR * (high - low):
                warn(
                    f"{coarse.name!r} is typically {typical:.4g}, far outside the {low:.4g} to {high:.4g} that its "
                    "bias was learned from, so the result may be off by much more than its spread. Check its units, "
                    "or give stations."
                )

    def _content(self) -> dict[str, Any]:
        return {
            "options": self.options,
            "units": self.units,
            "classes": self.known.classes,
            "pixel": self.known.pixel,
            "model": plain_model(self.model),
            "arrays": None,
            "spans": self.spans,
            "unkept": self.unkept,
            "guided": self.known.guided,
            "members": self.known.members,
            "network": self.known.network and self.known.network._asdict(),
            "guides": {name: guide._content() for name, guide in self.guides.items()},
        }

    def write(self, path: Path) -> None:
        content = self._content()
        has_arrays = self.history is not None or bool(self.known.runs)
        with staged(model_output(path, has_arrays)) as (draft,):
            assert draft
            if has_arrays:
                self._arrays().to_netcdf(_beside(draft))
                content["arrays"] = _file_digest(_beside(draft))
            header = {"kind": _KIND, "format": FORMAT, "written_by": f"meanprocess {version('meanprocess')}"}
            draft.write_text(
                json.dumps(header | content | {"sha256": _digest(content)}, indent=1, allow_nan=False) + "\n"
            )

    def _arrays(self) -> xr.Dataset:
        runs = run_arrays(self.known.runs)
        if self.history is None:
            return xr.Dataset(runs)
        data, frame = next(iter(grid_variables(self.history, "history", bands=None).values()))
        values = unpacked(data.variable, Packing.of(data))
        steps = {data.dims[0]: data[data.dims[0]].variable} if data.dims[0] in data.coords else {}
        hindcast = {
            f"said_{n}": ((f"member_{n}", f"cell_{n}", data.dims[0]), each)
            for n, each in enumerate(self.known.hindcast)
        }
        return as_dataset({"history": values}, steps, frame).assign(hindcast | runs)

    @classmethod
    def read(cls, path: Path) -> Saved:
        with reading(path):
            stored = _checked(path)
        return cls._of_content(stored, path)

    @classmethod
    def _of_content(cls, stored: dict[str, Any], path: Path) -> Saved:
        with reading(path):
            model, history, hindcast = model_from_plain(stored["model"], stored["format"]), None, []
        runs: tuple[Run, ...] = ()
        if stored["arrays"]:
            if not _beside(path).exists() or _file_digest(_beside(path)) != stored["arrays"]:
                raise InputError(
                    f"{path} needs its history, but {_beside(path)} is missing or has changed. Keep the two together."
                )
            arrays = xr.open_dataset(_beside(path), decode_coords="all")
            history, runs = arrays.get("history"), runs_from(arrays)
            hindcast = [np.array(each, ndmin=3) for name, each in arrays.items() if str(name).startswith("said_")]
        network = StationPlaces(**stored["network"]) if stored.get("network") else None
        known = Known(stored["classes"], stored["pixel"], model.sources, hindcast, stored.get("guided"), network)
        known = replace(known, members=stored.get("members"), runs=runs)
        options = stored["options"]
        unkept = stored.get("unkept", [name for name in ("weights", "noise") if options[name] == "array"])
        own = stored.get("guides", {})
        guides = {name: cls._of_content(each | {"format": stored["format"]}, path) for name, each in own.items()}
        return cls(model, known, options, stored["units"], history, stored.get("spans", []), unkept, guides)


def _kept(known: Known, found: Known) -> Known:
    """With what the first map said beside the records, as far as it is corrected by that."""
    first = known.sources[0]
    runs = tuple(run for run in found.runs if known.sources[run.source].mapped)
    by_member = bool(runs) or (first.corrected and len(found.hindcast[0]) > 1)
    hindcast = [] if first.mapped else [each if by_member else each[:1] for each in found.hindcast]
    return replace(known, hindcast=hindcast, runs=runs, members=found.members if by_member else {})


def model_output(path: Path | None, with_history: bool) -> Output:
    """For `staged`. The user did not name the history's file, so only an earlier model's may be replaced."""
    if path is None or not with_history:
        return Output(path, (".json",))
    if _beside(path).exists():
        with reading(_beside(path)), xr.open_dataset(_beside(path), decode_coords="all", decode_times=False) as earlier:
            names = {re.sub(r"(said|run)_\d.*", "history", str(name)) for name in earlier.data_vars}
        if names != {"history"}:
            raise InputError(
                f"Cannot write {path}: its history would replace {_beside(path)}, which no model wrote. "
                "Choose another name."
            )
    return Output(path, (".json",), (_beside(path),))


def model_files(path: Path) -> list[Path]:
    """The files of a saved model."""
    return [path, *[_beside(path)] * _beside(path).exists()]


def _units(problem: MapProblem) -> str | None:
    return (problem.maps[0] if problem.maps else problem).attrs.get("units")


def _checked(path: Path) -> dict[str, Any]:
    def damaged(cause: str) -> InputError:
        return InputError(f"{path} is damaged: {cause}. Restore it, or fit and save the model again.")

    text = path.read_text("utf-8-sig", errors="replace")
    if f'"{_KIND}"' not in text:
        raise InputError(f"{path} is not a saved model. Give a file that MapModel.save or --save-model wrote.")
    try:
        stored = dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise damaged(f"it is cut short, or is no longer JSON ({error})") from error
    if not isinstance(found := stored.get("format"), int):
        raise damaged("it lacks its format version")
    if found > FORMAT:
        raise InputError(
            f"{path} has the newer format version {found}, and this meanprocess reads up to {FORMAT}. Upgrade it."
        )
    if lacking := [name for name in _CONTENT if name not in stored]:
        raise damaged(f"it lacks {listing(lacking)}")
    if stored.get("sha256") != _digest({name: stored[name] for name in (*_CONTENT, *_OPTIONAL) if name in stored}):
        raise damaged("its content does not match its checksum")
    return stored


def _beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}.history.nc")


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _holds_data(option: Any, listed: bool = False) -> bool:
    if listed and isinstance(option, list | tuple):
        return any(map(_holds_data, option))
    return isinstance(option, xr.Dataset | list | tuple) or np.ndim(option) > 0


def _unkept(options: Options, data: Data) -> list[str]:
    listed = isinstance(data.coarse, list | tuple)
    return ["weights"] * _holds_data(options.weights) + ["noise"] * _holds_data(options.noise, listed)


def _recorded(option: Any, listed: bool = False) -> Any:
    if _holds_data(option, listed):
        return "array"
    if isinstance(option, list | tuple):
        return [_recorded(each) for each in option]
    return option if option is None or isinstance(option, str | bool) else float(option)
