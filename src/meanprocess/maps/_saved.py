"""A model on disk: JSON with a format version, and for a history a NetCDF file beside it. Neither holds code."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from meanprocess.downscaling import Model, model_from_plain, plain_model
from meanprocess.errors import InputError, listing
from meanprocess.geo import Packing, grid_variables
from meanprocess.io import Output, reading, staged
from meanprocess.kernels import Kernel
from meanprocess.maps._problem import Data, Known, MapProblem, Options
from meanprocess.maps._result import as_dataset

FORMAT = 1
_KIND = "meanprocess model"


@dataclass(frozen=True, eq=False)
class Saved:
    """All that `condition` needs. `options` are the fit's, with the word "array" for any that held data."""

    model: Model
    known: Known
    options: dict[str, Any]
    units: str | None
    history: Any

    @classmethod
    def of(cls, model: Model, problem: MapProblem, options: Options, data: Data, kernel: Kernel | None) -> Saved:
        classes, listed = problem.fine.classes, isinstance(data.coarse, list | tuple)
        record = {
            "value": problem.name,
            "covariates": list(classes),
            "labels": [name for name in classes if classes[name] is not None],
            "kind": model.kind,
            "weights": _recorded(options.weights),
            "bounds": [float(bound) if np.isfinite(bound) else None for bound in problem.problem.bounds],
            "noise": _recorded(options.noise, listed),
            "bias": _recorded(options.bias, True),
            "mediator": _recorded(data.mediator),
            "extrapolate": bool(options.extrapolate),
            "method": model.method,
            "kernel": None if kernel is None else repr(kernel),
        }
        history = problem.past.variable if problem.past else None
        return cls(
            model,
            replace(problem.known, sources=model.sources),
            record,
            problem.attrs.get("units"),
            history and history.data,
        )

    def options_for(self, options: Options, mediator: Any) -> Options:
        """`options` has what the user gave anew."""
        for name, lacking in (
            ("weights", options.weights is None),
            ("noise", np.ndim(options.noise) == 0 and options.noise == 0),
        ):
            if self.options[name] == "array" and lacking:
                raise InputError(
                    f"The model was fitted with {name} as an array, which it does not keep. Give {name} again."
                )
        if (mediator is None) != (self.options["mediator"] is None):
            raise InputError(
                f"The model was fitted {'with' if mediator is None else 'without'} a mediator. Do the same here."
            )
        kept = {name: self.options[name] for name in ("value", "kind", "bounds", "method")}
        return options._replace(**kept | {name: self.options[name] for name in ("weights",) if options.weights is None})

    def check(self, problem: MapProblem) -> None:
        if problem.problem.columns.n_position != self.model.columns.n_position:
            raise InputError(
                "Only one of these maps and those of the fit has a CRS. Give them the same kind of coordinates."
            )
        if (
            (units := problem.attrs.get("units"))
            and self.units
            and units != self.units
            and (self.model.history or len(self.model.sources) > 1)
        ):
            raise InputError(f"coarse is in {units!r}, but the model learned its bias in {self.units!r}. Convert it.")

    def write(self, path: Path) -> None:
        content = {
            "options": self.options,
            "units": self.units,
            "classes": self.known.classes,
            "pixel": self.known.pixel,
            "model": plain_model(self.model),
            "arrays": None,
        }
        with staged(Output(path, (".json",))) as (draft,):
            assert draft
            if self.history is not None:
                self._arrays().to_netcdf(_beside(draft))
                content["arrays"] = _file_digest(_beside(draft))
            header = {"kind": _KIND, "format": FORMAT, "written_by": f"meanprocess {version('meanprocess')}"}
            draft.write_text(
                json.dumps(header | content | {"sha256": _digest(content)}, indent=1, allow_nan=False) + "\n"
            )

    def _arrays(self) -> xr.Dataset:
        data, frame = next(iter(grid_variables(self.history, "history", bands=None).values()))
        values = xr.apply_ufunc(
            Packing.of(data), data.variable, dask="parallelized", output_dtypes=[float], keep_attrs=False
        )
        steps = {data.dims[0]: data[data.dims[0]].variable} if data.dims[0] in data.coords else {}
        said = {f"said_{n}": ((f"cell_{n}", data.dims[0]), each) for n, each in enumerate(self.known.said)}
        return as_dataset({"history": values}, steps, frame).assign(said)

    @classmethod
    def read(cls, path: Path) -> Saved:
        with reading(path):
            stored = json.loads(path.read_text("utf-8-sig"))
            if not isinstance(stored, dict) or stored.get("kind") != _KIND:
                raise InputError(f"{path} is not a saved model. Give a file that MapModel.save or --save-model wrote.")
            if stored["format"] > FORMAT:
                raise InputError(
                    f"{path} has the newer format version {stored['format']}, and this meanprocess reads up to {FORMAT}. Upgrade it."
                )
            names = ("options", "units", "classes", "pixel", "model", "arrays")
            if (lacking := [name for name in names if name not in stored]) or stored.get("sha256") != _digest(
                {name: stored[name] for name in names}
            ):
                cause = f"it lacks {listing(lacking)}" if lacking else "its content does not match its checksum"
                raise InputError(f"{path} is damaged: {cause}. Restore it, or fit and save the model again.")
            model, history, said = model_from_plain(stored["model"]), None, []
        if stored["arrays"]:
            if not _beside(path).exists() or _file_digest(_beside(path)) != stored["arrays"]:
                raise InputError(
                    f"{path} needs its history, but {_beside(path)} is missing or has changed. Keep the two together."
                )
            arrays = xr.open_dataset(_beside(path), decode_coords="all")
            history, said = (
                arrays["history"],
                [arrays[name].to_numpy() for name in arrays.data_vars if name != "history"],
            )
        return cls(
            model,
            Known(stored["classes"], stored["pixel"], model.sources, said),
            stored["options"],
            stored["units"],
            history,
        )


def _beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}.history.nc")


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _recorded(option: Any, listed: bool = False) -> Any:
    if option is None or isinstance(option, str | bool):
        return option
    if listed and isinstance(option, list | tuple):
        found = [_recorded(each) for each in option]
        return "array" if "array" in found else found
    return "array" if isinstance(option, xr.Dataset | list | tuple) or np.ndim(option) else float(option)
