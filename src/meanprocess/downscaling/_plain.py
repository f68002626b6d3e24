"""A model as plain numbers, lists and names, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from meanprocess.downscaling._model import History, Member, Model
from meanprocess.downscaling._observations import Source
from meanprocess.downscaling._units import Columns, Feature, Scaling
from meanprocess.kernels import from_plain, to_plain
from meanprocess.process import LINKS, Process, VariationalProcess


def _plain_process(process: Process) -> dict[str, Any]:
    plain = {"kernel": to_plain(process.kernel), "noise_scales": [float(scale) for scale in process.noise_scales]}
    return plain | ({"inducing_points": process.landmarks.tolist()} if isinstance(process, VariationalProcess) else {})


def _process(plain: dict[str, Any]) -> Process:
    kernel, scales = from_plain(plain["kernel"]), tuple(plain["noise_scales"])
    if "inducing_points" in plain:
        return VariationalProcess(kernel, 0.0, scales, landmarks=np.array(plain["inducing_points"]))
    return Process(kernel, 0.0, scales)


def plain_model(model: Model) -> dict[str, Any]:
    link, scaling, columns = model.link, model.scaling, model.columns
    return {
        "kind": model.kind,
        "method": model.method,
        "link": {
            "name": type(link).__name__,
            "bounds": [float(bound) if np.isfinite(bound) else None for bound in (link.low, link.high)],
            "scale": link.scale,
        },
        "n_position": columns.n_position,
        "individuals": columns.individuals,
        "features": [feature._asdict() for feature in columns.features],
        "scaling": {key: getattr(scaling, key).tolist() for key in ("centre", "factor", "within")},
        "ranges": {name: [float(end) for end in ends] for name, ends in model.ranges.items()},
        "sources": [source._asdict() for source in model.sources],
        "members": [
            _plain_process(each.process)
            | {"gains": each.gains.tolist(), "levels": each.levels.tolist(), "weight": each.weight}
            for each in model.members
        ],
        "effects": model.effects,
        "nugget": model.nugget,
        "regressions": [_plain_process(process) for process in model.regressions],
        "history": model.history and model.history._asdict(),
        "stationary": model.stationary,
    }


def model_from_plain(plain: dict[str, Any]) -> Model:
    columns = Columns(plain["n_position"], tuple(Feature(**each) for each in plain["features"]), plain["individuals"])
    (low, high), sources = plain["link"]["bounds"], [Source(**each) for each in plain["sources"]]
    link = LINKS[plain["link"]["name"]](
        -np.inf if low is None else low, np.inf if high is None else high, plain["link"]["scale"]
    )
    biased = np.flatnonzero([source.biased for source in sources])
    return Model(
        Scaling(columns, *(np.array(plain["scaling"][key]) for key in ("centre", "factor", "within"))),
        link,
        plain["kind"],
        plain["method"],
        sources,
        [
            Member(_process(each), np.array(each["gains"]), np.array(each["levels"]), biased, each["weight"])
            for each in plain["members"]
        ],
        plain["effects"],
        plain["nugget"],
        {name: (ends[0], ends[1]) for name, ends in plain["ranges"].items()},
        [_process(each) for each in plain["regressions"]],
        plain["history"] and History(**plain["history"]),
        plain["stationary"],
    )
