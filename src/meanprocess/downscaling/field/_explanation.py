"""What a fitted field makes of each covariate and each source, found by asking it about nudged units."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from meanprocess._types import Array, Indices
from meanprocess.downscaling._groups import evenly
from meanprocess.downscaling._options import Request
from meanprocess.downscaling.field._questions import Values, bias_suffixes, collected, covariance_root, loose
from meanprocess.downscaling.field._whole import Part, WholeField
from meanprocess.downscaling.model import MEMORIES, Columns, Feature, OwnEffect, Patterns, Scaling, cell_means
from meanprocess.kernels import Kernel, length_scale
from meanprocess.linalg import eigen
from meanprocess.process import Censored, Link, Power

_TILES, _UNITS, _SLICES, _BINS = 24, 1200, 6, 10
_LEAST_ANISOTROPY = 1.15
COLUMNS = ["role", "share", "slope", "slope_std", "length_scale", "acts", "bias", "gain", "noise", "worth"]
COLUMNS += ["time_scale", "footprint"]


class Curve(NamedTuple):
    """A covariate's accumulated local effect at some values, or a label's effect by class, about its average."""

    values: Array
    effect: Array
    std: Array


class _Sample(NamedTuple):
    """Some units, and what each would be if it were like its cell."""

    points: Array
    flat: Array
    parent: Indices
    past: Array
    flat_past: Array


def _sampled(count: int, part: Part) -> _Sample:
    units, usable = part.units, np.flatnonzero(part.own & np.isfinite(part.units.points).all(axis=1))
    # A step that shares no factor with a grid's width lands everywhere in its cells.
    some = (
        usable[np.unique((np.arange(count) * 0.6180339887 % 1 * usable.size).astype(np.intp))]
        if usable.size
        else usable
    )
    flat, parent = cell_means(units.weights, units.points)[units.parent[some]], units.parent[some]
    truth = part.field.residuals.observations.past_truth[parent]
    return _Sample(
        units.points[some],
        np.where(np.isnan(flat), units.points[some], flat),
        part.chunk.rows[parent],
        units.past[some],
        truth,
    )


class Explanation:
    """`offered` has every covariate that was given, used or not."""

    def __init__(self, field: WholeField, offered: Columns) -> None:
        telling = np.flatnonzero(field.asked.scale > 0) if field.asked.scale.any() else np.arange(1)
        self.field, self.offered = field.of_slices(telling[evenly(telling.size, _SLICES)]), offered
        chunks = self.field.chunks(1, parent_cells=self.field.sample(_TILES))
        parts = self.field.ask(partial(_sampled, -(-_UNITS // len(chunks))), chunks)
        self.sample = _Sample(*map(np.concatenate, zip(*parts, strict=True)))
        columns = field.model.columns
        self.used: dict[str, list[tuple[Feature, list[int]]]] = {}
        for feature, group in zip(columns.features, columns.groups, strict=True):
            if group in field.model.scaling.informative:
                self.used.setdefault(feature.name, []).append((feature, group))
        self.slopes: dict[str, tuple[float, float]] = {}
        self.curves = {name: self._curve(name) for name in self.used}

    def _ask(self, points: Array, past: Array | None = None, field: WholeField | None = None) -> dict[str, Array]:
        """The outputs at copies of the sample, of shape (n_copies, n_units, n_slices)."""
        field, sample, copies = field or self.field, self.sample, len(points) // len(self.sample.parent)
        onto = loose(
            field, points, np.tile(sample.parent, copies), np.tile(sample.past, (copies, 1)) if past is None else past
        )
        request = Request("mean", np.empty(0), 0, 0, True, tuple(bias_suffixes(field.model).values()))
        pieces = field.ask(Values(request), field.chunks(4, onto), onto)
        return {
            key: each.reshape(copies, len(sample.parent), -1) for key, each in collected(pieces, len(points)).items()
        }

    def _sums(self, points: Array, weights: Array) -> tuple[Array, Array]:
        """Weighted sums over copies of the sample, averaged over the slices, and their spreads."""
        sample, copies = self.sample, len(points) // len(self.sample.parent)
        onto = loose(self.field, points, np.tile(sample.parent, copies), np.tile(sample.past, (copies, 1)))
        root = covariance_root(self.field, sparse.csr_array(weights), 1, onto).mean(axis=1)
        return weights @ self._ask(points)[""].mean(axis=2).ravel(), np.linalg.norm(root, axis=1)

    def _curve(self, name: str) -> Curve:
        (feature, group), points, count = self.used[name][0], self.sample.points, len(self.sample.parent)
        if feature.classes:
            copies = np.tile(points, (feature.classes, 1))
            copies[:, group] = np.repeat(np.eye(feature.classes), count, axis=0)
            weights = np.repeat(np.eye(feature.classes) - points[:, group].mean(axis=0), count, axis=1) / count
            return Curve(np.arange(float(feature.classes)), *self._sums(copies, weights))
        scaling, values = self.field.model.scaling, points[:, group[0]]
        # A typical step inside a cell, which is what the fine map is made of. The surroundings move along.
        step = float(np.clip(scaling.within[group[0]], 0.1, 0.5) / scaling.factor[group[0]])
        nudge = np.isin(np.arange(points.shape[1]), [own[0] for _, own in self.used[name]]) * step / 2
        warped = scaling.columns.warped
        above, below = (warped(warped(points) + each, back=True) for each in (nudge, -nudge))
        edges = np.unique(np.quantile(values, np.linspace(0, 1, _BINS + 1)))
        edges = edges if edges.size > 1 else edges[0] + np.array([-step, step]) / 2
        inside = np.searchsorted(edges[1:-1], values) == np.arange(edges.size - 1)[:, None]
        rises = np.diff(edges)[:, None] * inside / inside.sum(axis=1, keepdims=True).clip(min=1)
        accumulated = np.vstack([np.zeros(count), np.cumsum(rises, axis=0)])
        weights = np.vstack([np.full(count, 1 / count), accumulated - accumulated.mean(axis=0)])
        weights /= (above - below)[:, group[0]]
        sums, stds = self._sums(np.vstack([above, below]), np.hstack([weights, -weights]))
        self.slopes[name] = float(sums[0]), float(stds[0])
        return Curve(edges, sums[1:], stds[1:])

    def _shares(self) -> dict[tuple[str, str], float]:
        """By role and name, the share of the variation inside cells: what is lost when it takes its cell's mean."""
        sample, n_position = self.sample, self.field.model.columns.n_position
        parts = {("position", "position"): list(range(n_position))}
        parts |= {("covariate", name): [c for _, own in each for c in own] for name, each in self.used.items()}
        copies = [
            np.where(np.isin(np.arange(sample.points.shape[1]), own), sample.flat, sample.points)
            for own in parts.values()
        ]
        pasts = [sample.past] * (len(copies) + 1)
        if self.field.record:
            parts["history", "history"] = []
            copies, pasts = [*copies, sample.points], [*pasts, sample.flat_past]
        means = self._ask(np.vstack([sample.points, *copies]), np.vstack(pasts))[""]
        details = (means[0] - means[1:]).reshape(len(parts), -1)
        shares = (details @ details.sum(axis=0)).clip(min=0)
        return dict(zip(parts, shares / (shares.sum() or np.nan), strict=True))

    def _length(self, kernel: Kernel, column: int) -> float:
        return length_scale(kernel, column) * self.field.model.scaling.unit(column)

    def table(self, distance_unit: float) -> pd.DataFrame:
        """`distance_unit` is the length of one unit of position, in those that the user is told."""
        model, prior, shares = self.field.model, self.field.model.prior, self._shares()
        kernel = prior.structure.kernel
        rows: list[dict[str, object]] = [
            {"name": "position", "role": "position", "length_scale": self._length(kernel, 0) * distance_unit}
            | {"acts": _directions(model.scaling)}
        ]
        powers = {root.name: root.power for root in model.columns.roots}
        for name in dict.fromkeys([*(feature.name for feature in self.offered.features), *self.used]):
            features = [each for each, _ in self.used.get(name, [])]
            row: dict[str, object] = {"name": name, "role": "covariate", "share": 0.0, "acts": _acts(features)}
            if name in powers:
                row["acts"] = f"{row['acts']}, to the power 1/{powers[name]}".removeprefix("directly, ")
            if name in self.slopes:
                row["slope"], row["slope_std"] = self.slopes[name]
                row["length_scale"] = self._length(kernel, self.used[name][0][1][0])
            elif name not in self.used:
                row["slope"] = 0.0
            rows.append(row)
        if self.field.record:
            tapers = [self._length(each.kernel, 0) for each in prior.components if isinstance(each, Patterns)]
            rows.append({"name": "history", "role": "history", "length_scale": distance_unit * [np.nan, *tapers][-1]})
        for row in rows:
            row["share"] = shares.get((str(row["role"]), str(row["name"])), 0.0)
        rows += [*self._sources(), *self._memories()]
        rows += [{"name": "link", "role": "link", "acts": _link(model.link)}] * model.link.bounded
        # A covariate keeps the name that its user gave it, and any other row with that name makes way.
        taken = {row["name"] for row in rows if row["role"] == "covariate"}
        for row in (row for row in rows if row["role"] != "covariate"):
            row["name"] = f"{row['name']} ({row['role']})" if row["name"] in taken else row["name"]
            taken.add(row["name"])
        return pd.DataFrame(rows, columns=["name", *COLUMNS]).set_index("name")

    def _memories(self) -> list[dict[str, object]]:
        prior = self.field.model.prior
        time_scales = (np.inf, prior.memory.persistence, prior.memory.period or np.nan, 0.0)
        return [
            {"name": name, "role": "memory", "share": share, "time_scale": time_scale}
            for name, share, time_scale in zip(MEMORIES, prior.structure.shares, time_scales, strict=True)
            if prior.remembers
        ]

    def _sources(self) -> list[dict[str, object]]:
        model, residuals, found = self.field.model, self.field.residuals, self._ask(self.sample.points)
        observed = residuals.observations
        rows: list[dict[str, object]] = []
        own_effect = sum(each.variance for each in model.prior.components if isinstance(each, OwnEffect))
        # Errors are learned behind the link, and told in the values' own units.
        link = model.link
        slope = 1.0 if type(link) is Censored else link.slope(link.inverse(link.inside(observed.values)))
        for number, source in enumerate(model.sources):
            own = (observed.source == number)[:, None] & np.isfinite(residuals.standard)
            if not own.any():
                continue
            without = self.field.changed(
                residuals=replace(residuals, standard=np.where(own, np.nan, residuals.standard))
            )
            alone = np.count_nonzero(own) == np.isfinite(residuals.standard).sum()
            wider = np.inf if alone else np.nanmean(self._ask(self.sample.points, field=without)["_std"] ** 2)
            learned = model.prior.noise(number) + source.stations * own_effect
            noise = (residuals.variance + learned * observed.nugget[:, None]) * (residuals.scale * slope) ** 2
            suffix = bias_suffixes(model).get(number)
            bias = np.nanmean(found[suffix]) if suffix else 0.0
            gain = model.prior.gains[number]
            if source.corrected:
                hindcast, truth = (each[own.any(axis=1)] for each in (observed.past, observed.past_truth))
                bias, gain = bias + np.mean(hindcast - truth, dtype=np.float64), gain * _gain(hindcast, truth)
            row: dict[str, object] = {
                "name": source.name,
                "role": "stations" if source.stations else "source",
                "bias": float(bias),
                "gain": float(gain),
                "footprint": np.nan if source.stations else source.footprint,
                "acts": f"at its own {', '.join(source.covariates)}" if source.covariates else np.nan,
                "noise": float(np.sqrt(noise[own].mean())),
                "worth": float(np.clip(1 - np.nanmean(found["_std"] ** 2) / (wider or np.inf), 0, 1)),
            }
            rows.append(row)
        return rows


def _gain(hindcast: Array, truth: Array) -> float:
    """How far a source's past values moved, in its cells, for one unit of the truth's."""
    hindcast, truth = (each - each.mean(axis=1, keepdims=True, dtype=np.float64) for each in (hindcast, truth))
    return float(np.sum(hindcast * truth) / np.sum(truth**2)) if truth.any() else 1.0


def _link(link: Link) -> str:
    ends = {"above": link.low, "below": link.high}
    where = " and ".join(f"{word} {end:g}" for word, end in ends.items() if np.isfinite(end))
    if isinstance(link, Power):
        return f"to the power 1/{link.power}, {where}"
    return f"{type(link).__name__.lower()}, {where}"


def _directions(scaling: Scaling) -> str | float:
    """The anisotropy, by the compass. With no CRS, north is along y."""
    if not scaling.columns.stretch:
        return np.nan
    stretch = np.array(scaling.columns.stretch)
    sizes, axes = eigen(stretch)
    if sizes[-1] < _LEAST_ANISOTROPY * sizes[0]:
        return "alike in all directions"
    east, north = np.eye(2)
    if len(stretch) == 3:
        up = scaling.undo(np.zeros((1, scaling.centre.size)))[0, :3]
        east = np.cross([0, 0, 1], up)
        north = np.cross(up / np.linalg.norm(up), east)
    bearing = round(float(np.degrees(np.arctan2(axes[:, 0] @ east, axes[:, 0] @ north)))) % 180
    return f"{sizes[-1] / sizes[0]:.1f} times as far along {bearing}° as across"


def _acts(features: list[Feature]) -> str:
    ways = [
        f"through its surroundings, over {each.width:.2g} pixels" if each.role == "surroundings"
        else f"through a blur of {each.width:.2g} pixels" if each.blurred
        else "directly"
        for each in features
    ]  # fmt: skip
    return "; ".join(ways) or "not used"
