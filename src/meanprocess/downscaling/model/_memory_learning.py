"""Learning each component's memories, by the evidence of a few rows over a few steps: Σₖ Gₖ ⊗ Tₖ, solved densely."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices
from meanprocess.downscaling._groups import compact_groups, evenly, members
from meanprocess.downscaling.model._components import Local, Rows
from meanprocess.downscaling.model._memory import Levels, Memory, Shares, Timeline
from meanprocess.downscaling.model._model import LEAST_VARIANCE, Model, Prior
from meanprocess.downscaling.model._residuals import Residuals
from meanprocess.linalg import DenseFactor
from meanprocess.process import maximize, normal_evidence

# A block takes the steps at these offsets, whose differences cover every short lag, and a few from all the record.
_OFFSETS, _FAR_STEPS = np.array([0, 1, 2, 3, 5, 8, 9, 12, 16, 17, 24, 25, 33, 48]), 6
_BLOCK_VALUES, _MOST_BLOCK_ROWS = 300, 100
# More blocks are used where the memories shape the map, and not only its draws.
_BLOCKS, _BLOCKS_WITH_GAPS = 4, 8
_POOLINGS, _FREE_LEVEL = (0.0, 0.5, 1.0), 10.0
# The shares that are expected before any data are seen, and the prior standard deviations in logs: of each share and
# time scale, and of a component's whole variance.
_USUAL_SHARES, _SPREAD, _TOTAL_SPREAD = np.array([0.3, 0.25, 0.05, 0.4]), 1.5, 0.8
# A memory by which no component carries this share over to the next step is not worth a state of its own.
_LEAST_SHARES = np.array([0.02, 0.04, 0.06, 0.0])


class Block(NamedTuple):
    """Some `values`, each at one `step` of the `days`, with a Gram matrix for each set of components.

    `known` is the rest of their covariance. They were divided by a `scale`, in whose estimate each had a `share`.
    """

    grams: Array
    step: Indices
    days: Array
    values: Array
    known: Array
    scale: Array
    share: Array

    def evidence(self, variances: Array, memory: Memory) -> tuple[float, Array, Array]:
        """The log evidence, and its gradients in the log `variances` of shape (n_sets, 4) and the log time scales."""
        correlations = memory.correlations(self.days)
        by_set = np.tensordot(variances, correlations, 1).take(self.step, axis=2).take(self.step, axis=1)
        covariance = np.einsum("kij,kij->ij", self.grams, by_set)
        evidence, _, slope = normal_evidence(DenseFactor(covariance + self.known), self.values[:, None], 1)
        at_step = np.eye(self.days.size)[self.step]
        terms = (at_step.T @ (self.grams * slope) @ at_step)[:, None] * correlations * variances[..., None, None]
        lag = np.abs(self.days[:, None] - self.days)
        by_time = [np.sum(terms[:, 1] * lag) / memory.persistence, np.sum(terms[:, 2] * lag) / memory.coherence]
        return evidence, terms.sum(axis=(2, 3)), np.array(by_time)

    def score(self, variances: Array, memory: Memory, pooling: float) -> float:
        """The log evidence of the unscaled values, less Akaike's one for each scale that was fitted to them."""
        return float(self.evidence(variances, memory)[0] - np.log(self.scale).sum() - (1 - pooling) * self.share.sum())


def learn_memories(
    model: Model, patches: Sequence[tuple[Rows, Indices]], pooled: Callable[[float], Residuals]
) -> Model:
    """A patch is some rows and their numbers. `pooled` gives all the residuals, for a `Model.pooling`."""
    residuals, prior = pooled(model.pooling), model.prior
    seen, timeline = np.isfinite(residuals.standard[:, residuals.scale > 0]), residuals.timeline
    gaps = model.poisson or bool((seen != seen[:, :1]).any() or np.isnan(residuals.level).any())

    numbers, first = np.unique(np.concatenate([numbers for _, numbers in patches]), return_index=True)
    rows = Rows.joined([rows for rows, _ in patches]).take(first)

    def blocks_of(residuals: Residuals) -> list[Block]:
        counts = np.isfinite(residuals.standard).sum(axis=0)
        return _blocks(prior, rows, residuals.take(numbers), counts, _BLOCKS_WITH_GAPS if gaps else _BLOCKS)

    model, blocks = replace(model, levels=_levels(residuals.level, timeline)), blocks_of(residuals)
    if not blocks:
        return model
    if not gaps or model.poisson:
        return replace(model, prior=_with_memory(prior, *_fit(blocks, timeline), timeline.step, rescaled=False))
    # What lasts may grow with each step's scale, as in rain, or not, as in temperature.
    choices = {pooling: blocks_of(pooled(pooling)) for pooling in _POOLINGS}
    middle = _fit(choices[0.5], timeline)
    pooling = max(choices, key=lambda key: sum(block.score(*middle, key) for block in choices[key]))
    learned = middle if pooling == 0.5 else _fit(choices[pooling], timeline)
    return replace(model, prior=_with_memory(prior, *learned, timeline.step, rescaled=True), pooling=pooling)


def _fit(blocks: Sequence[Block], timeline: Timeline) -> tuple[Array, Memory]:
    """Each set's variance in each memory, as a multiple of its present one, and the time scales."""
    n_sets, period = len(blocks[0].grams), timeline.period
    possible = np.array([1, 1, bool(period), 1])
    start = np.log([*np.tile(_USUAL_SHARES, n_sets), 2 * timeline.step, 8 * (period or timeline.step)])

    def unpacked(theta: Array) -> tuple[Array, Memory]:
        persistence, coherence = np.exp(theta[-2:]).tolist()
        return np.exp(theta[:-2]).reshape(n_sets, 4) * possible, Memory(persistence, period, coherence)

    def objective(theta: Array) -> tuple[float, Array]:
        variances, memory = unpacked(theta)
        by_block = thread_map(lambda block: block.evidence(variances, memory), blocks)
        evidence, by_variance, by_time = map(sum, zip(*by_block, strict=True))
        totals = variances.sum(axis=1, keepdims=True)
        strain, total_strain = (theta - start) / _SPREAD, np.log(totals) / _TOTAL_SPREAD
        by_variance -= total_strain / _TOTAL_SPREAD * variances / totals
        penalty = (strain @ strain + np.sum(total_strain**2)) / 2
        return evidence - penalty, np.append(by_variance, by_time) - strain / _SPREAD

    return unpacked(maximize(objective, start, start[:, None] + [-9, 5], tolerance=0.3)[0])


def _sets(prior: Prior) -> Indices:
    """Number the components that share their memories: the smooth ones of the field or of a source, and local ones."""
    keys = [(component.source, isinstance(component, Local)) for component in prior.components]
    return np.array([list(dict.fromkeys(keys)).index(key) for key in keys])


def _steps(residuals: Residuals, place: float) -> Indices:
    """Some steps of one series, from about this far through the record, where as many sources as ever have values."""
    seen, source = np.isfinite(residuals.standard) & (residuals.scale > 0), residuals.observations.source
    present = np.sum([seen[source == each].any(axis=0) for each in np.unique(source)], axis=0)
    records = [slices[present[slices] > 0] for slices in residuals.timeline.records()]
    steps = records[int(place * len(records))]
    fullest = steps[present[steps] == present.max()]
    steps = fullest if fullest.size > _FAR_STEPS else steps
    near = int(place * max(steps.size - _OFFSETS[-1], 0)) + _OFFSETS
    far = ((np.arange(_FAR_STEPS) + place) / _FAR_STEPS * steps.size).astype(np.intp)
    return np.asarray(steps[np.union1d(near[near < steps.size], far[: steps.size])])


def _some_rows(rows: Rows, count: int, place: float, close: bool) -> Indices:
    """About `count` rows: some of the last source's, `close` or from all over, and the nearest of each other source."""
    by_source = [own for own in members(rows.source) if own.size]
    places, size = rows.places[by_source[-1]], max(count // len(by_source), 2)
    if close:
        groups = members(compact_groups(places, size * 4 // 3))
        lead = groups[int(place * len(groups))]
    else:
        order = np.argsort(compact_groups(places, 1), kind="stable")
        lead = order[((np.arange(size) + place) / size * order.size).astype(np.intp)]
    beside = [own[cdist(places[lead], rows.places[own]).round(9).argmin(axis=1)] for own in by_source[:-1]]
    return np.unique(np.concatenate([by_source[-1][lead], *beside]))


def _blocks(prior: Prior, rows: Rows, residuals: Residuals, counts: Indices, count: int) -> list[Block]:
    """Fine detail lasts longer than broad patterns do, so half of the blocks show each. `counts` are by step."""
    sets, blocks = _sets(prior), []
    for number in range(count):
        steps = _steps(residuals, (number + 0.5) / count)
        if steps.size < 2:
            continue
        density = np.isfinite(residuals.standard[:, steps]).mean()
        size = min(int(_BLOCK_VALUES / steps.size / density), _MOST_BLOCK_ROWS)
        chosen = _some_rows(rows, size, number * 0.618 % 1, close=number % 2 == 0)
        row, step = np.nonzero(np.isfinite(residuals.standard[np.ix_(chosen, steps)]))
        pairs = chosen[row], steps[step]
        grams = np.tensordot(np.eye(sets.max() + 1)[sets].T, prior.grams(rows.take(chosen)), 1)[:, row[:, None], row]
        values = residuals.standard[pairs] - prior.offsets[rows.source[chosen[row]]]
        # Each step's level was taken out, so what its values have in common says nothing of the memories.
        known = np.diag(residuals.variance[pairs] + LEAST_VARIANCE) + _FREE_LEVEL * (step[:, None] == step)
        days, scale = residuals.timeline.days[steps], residuals.scale[pairs[1]]
        block = Block(grams, step, days, values, known, scale, 1 / counts[pairs[1]])
        blocks += [block] * bool(row.size)
    return blocks


def _as_shares(variances: Array, worthwhile: Array) -> Shares:
    shares = variances / variances.sum() * worthwhile
    return float(shares[0]), float(shares[1]), float(shares[2]), float(1 - shares[:3].sum())


def _with_memory(prior: Prior, variances: Array, memory: Memory, step: float, rescaled: bool) -> Prior:
    """Unless `rescaled`, each component keeps its variance, so that a step by itself gives the map that it did."""
    kept = np.exp(-step / np.array([np.inf, memory.persistence, memory.coherence, np.inf]))
    worthwhile = kept * (variances / variances.sum(axis=1, keepdims=True)).max(axis=0) >= _LEAST_SHARES
    components = [
        replace(component.times(own.sum()) if rescaled else component, shares=_as_shares(own, worthwhile))
        for component, own in zip(prior.components, variances[_sets(prior)], strict=True)
    ]
    return replace(prior, components=tuple(components), memory=memory)


def _levels(level: Array, timeline: Timeline) -> Levels | None:
    """The same evidence, for the one row of the map's levels."""
    records = [slices[np.isfinite(level[slices])] for slices in timeline.records()]
    longest = max(records, key=len)
    if longest.size < 2:
        return None
    anomalies = level - level[longest].mean()
    variance = float(np.mean(anomalies[longest] ** 2))
    steps = longest[np.union1d(np.arange(min(longest.size, 100)), evenly(longest.size, 50))]
    values, ones = anomalies[steps] / np.sqrt(variance or 1.0), np.ones(steps.size)
    gram = np.ones((1, steps.size, steps.size))
    block = Block(gram, np.arange(steps.size), timeline.days[steps], values, 0 * gram[0], ones, ones)
    (variances,), memory = _fit([block], timeline)
    return Levels(memory, _as_shares(variances, np.ones(4)), variance * float(variances.sum()))
