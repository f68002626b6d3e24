"""A model as plain numbers, lists and names, and back; and how one in the first format becomes today's."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

import numpy as np

from meanprocess.downscaling.model._components import Component, OwnEffect, Patterns, RowError, SmoothError, Structure
from meanprocess.downscaling.model._guesses import GuessError
from meanprocess.downscaling.model._history import History
from meanprocess.downscaling.model._lasting import Lasting
from meanprocess.downscaling.model._learning import error_shapes
from meanprocess.downscaling.model._memory import Levels, Memory
from meanprocess.downscaling.model._model import Model, Prior
from meanprocess.downscaling.model._observations import Source
from meanprocess.downscaling.model._units import Columns, Feature, Root, Scaling
from meanprocess.kernels import Kernel, Matern32, from_plain, to_plain
from meanprocess.process import LINKS, Process

_COMPONENTS = {kind.__name__: kind for kind in (Structure, Patterns, SmoothError, OwnEffect, RowError, GuessError)}
_READERS: dict[str, Any] = {"kernel": from_plain, "shape": from_plain, "shares": tuple, "landmarks": np.array}


def _plain_component(component: Component) -> dict[str, Any]:
    values = {each.name: getattr(component, each.name) for each in fields(component)}
    return {"kind": type(component).__name__} | {
        name: to_plain(value) if isinstance(value, Kernel) else np.asarray(value).tolist()
        for name, value in values.items()
        if value is not None
    }


def _component(plain: dict[str, Any]) -> Component:
    values = {name: _READERS[name](value) if name in _READERS else value for name, value in plain.items()}
    return _COMPONENTS[values.pop("kind")](**values)


def plain_model(model: Model) -> dict[str, Any]:
    link, scaling, columns, prior, levels = model.link, model.scaling, model.columns, model.prior, model.levels
    return {
        "kind": model.kind,
        "method": model.method,
        "link": {
            "name": type(link).__name__,
            "bounds": [float(bound) if np.isfinite(bound) else None for bound in (link.low, link.high)],
        }
        | {each.name: getattr(link, each.name) for each in fields(link)[2:]},
        "roots": [root._asdict() for root in columns.roots],
        "stretch": [list(row) for row in columns.stretch],
        "n_position": columns.n_position,
        "individuals": columns.individuals,
        "features": [feature._asdict() for feature in columns.features],
        "scaling": {key: getattr(scaling, key).tolist() for key in ("centre", "factor", "within")},
        "ranges": {name: [float(end) for end in ends] for name, ends in model.ranges.items()},
        "sources": [source._asdict() for source in model.sources],
        "components": [_plain_component(component) for component in prior.components],
        "gains": prior.gains.tolist(),
        "offsets": prior.offsets.tolist(),
        "memory": prior.memory._asdict(),
        "levels": levels and levels._asdict() | {"memory": levels.memory._asdict(), "shares": list(levels.shares)},
        "effects": model.effects,
        "regressions": [
            {"kernel": to_plain(each.kernel), "noise_scales": [float(scale) for scale in each.noise_scales]}
            for each in model.regressions
        ],
        "history": model.history and model.history._asdict(),
        "textured": model.textured,
        "pooling": model.pooling,
        "lasting": model.lasting and {name: each.tolist() for name, each in model.lasting._asdict().items()},
    }


def model_from_plain(plain: dict[str, Any], version: int) -> Model:
    """`version` is the format's."""
    columns = Columns(plain["n_position"], tuple(Feature(**each) for each in plain["features"]), plain["individuals"])
    roots, stretch = tuple(Root(**each) for each in plain.get("roots", ())), tuple(map(tuple, plain.get("stretch", ())))
    columns = replace(columns, roots=roots, stretch=stretch)
    (low, high), sources = plain["link"]["bounds"], [Source(**each) for each in plain["sources"]]
    shape = {name: value for name, value in plain["link"].items() if name not in ("name", "bounds")}
    link = LINKS[plain["link"]["name"]](-np.inf if low is None else low, np.inf if high is None else high, **shape)
    model = Model(
        Scaling(columns, *(np.array(plain["scaling"][key]) for key in ("centre", "factor", "within"))),
        link,
        plain["kind"],
        plain["method"],
        sources,
        Prior.of([], sources),
        plain["effects"],
        {name: (ends[0], ends[1]) for name, ends in plain["ranges"].items()},
        [Process(from_plain(each["kernel"]), 0.0, tuple(each["noise_scales"])) for each in plain["regressions"]],
    )
    return _from_first_format(model, plain) if version == 1 else _completed(model, plain)


def _completed(model: Model, plain: dict[str, Any]) -> Model:
    components, levels = tuple(map(_component, plain["components"])), plain["levels"]
    gains, offsets = np.array(plain["gains"]), np.array(plain["offsets"])
    return replace(
        model,
        prior=Prior(components, gains, offsets, model.prior.biased, Memory(**plain["memory"])),
        history=plain["history"] and History(**plain["history"]),
        textured=plain["textured"],
        pooling=plain["pooling"],
        lasting=plain["lasting"] and Lasting(**{name: np.array(each) for name, each in plain["lasting"].items()}),
        levels=levels and Levels(Memory(**levels["memory"]), tuple(levels["shares"]), levels["variance"]),
    )


def _from_first_format(model: Model, plain: dict[str, Any]) -> Model:
    """It held a mixture of processes with no memory, which are averaged as new fits are."""
    past, fits = plain["history"], []
    model = replace(model, sources=[source._replace(linearised=source.biased) for source in model.sources])
    for member in plain["members"]:
        landmarks = np.array(member["inducing_points"]) if "inducing_points" in member else None
        structure = Structure(from_plain(member["kernel"]), landmarks=landmarks)
        components: list[Component] = [structure.times(past["weight"]) if past else structure]
        if past and past["scale"]:
            taper = Matern32(past["length"], columns=list(range(model.columns.n_position)))
            components.append(Patterns(taper, anomalies=True))
        variances = iter(member["noise_scales"])
        for number, source in enumerate(model.sources):
            if source.learned:
                components.append(RowError(next(variances), source=number))
            for shape in error_shapes(source, model.scaling) if source.biased else []:
                components.append(SmoothError(next(variances), shape, source=number))
        prior = Prior.of(components, model.sources)
        fits.append(replace(prior, gains=np.array(member["gains"]), offsets=np.array(member["levels"])))
    prior = Prior.average(fits, np.array([member["weight"] for member in plain["members"]]))
    components, stations = list(prior.components), len(model.sources) - 1
    if nugget := plain["nugget"]:
        # With stations, it was counted among their noise.
        left = max(1 - nugget / prior.noise(stations), 1e-6) if model.sources[-1].stations else 1.0
        components = [each.times(left) if each.source == stations else each for each in components]
        components.append(OwnEffect(nugget))
    plain_grid = not (past or plain["stationary"] or model.columns.individuals or prior.biased.size)
    model = replace(model, prior=replace(prior, components=tuple(components)), textured=plain_grid)
    if past is None:
        return model
    history = History(past["seasonal"], 0.0, past["scale"], past["lasting"], past["passing"], proportional=False)
    if not past["scale"]:
        return replace(model, history=history)
    # All its slices had the one scale, and the variance was then multiplied by a factor.
    sources = [
        source._replace(typical=source.ratio * past["scale"] ** 2 * past["inflation"]) for source in model.sources
    ]
    offsets = prior.offsets / np.sqrt(past["inflation"])
    return replace(model, history=history, sources=sources, pooling=1.0, prior=replace(model.prior, offsets=offsets))
