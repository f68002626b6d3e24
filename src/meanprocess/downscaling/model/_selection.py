"""Which covariates to use, and how they act: a spike-and-slab prior, weighed in a linear screening model.

A coarse fit has few values, so a covariate that says nothing still gets a slope, and paints its detail on the map.
The screening model is a process in position, plus for each covariate a slope that varies from place to place and a
bend. It needs only cell means, so hundreds of covariates cost little.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from meanprocess._types import Array, Indices
from meanprocess.downscaling._groups import alike_columns, evenly, members
from meanprocess.downscaling.model._footprints import seen_means
from meanprocess.downscaling.model._patches import Patch
from meanprocess.downscaling.model._units import Columns, Feature, Scaling
from meanprocess.embeddings import Embeddings, choose_landmarks, inner
from meanprocess.errors import listing, warn
from meanprocess.kernels import Gaussian, Kernel, Matern12, Matern32
from meanprocess.linalg import DenseFactor, eigen

MOST_KEPT = 12
# Without a position, covariates act together in ways that the screening misses, so this many are always kept.
_KEPT_UNPLACED = 6
_SLICES, _SLOPE_PATTERNS = 6, 8
# With fewer cells than this, it is no news that they show no effect, and a lone covariate is kept.
_FEWEST_TO_TELL = 50
# So it is with up to twice as many, unless the log Bayes factor against it is more than this.
_UNDECIDED = 1.0
# The residual's possible shapes: a kernel of position, and a nugget.
_RESIDUALS = ((Matern32(0.6), 0.003), (Matern32(0.3), 0.01), (Matern12(0.6), 0.001), (Matern12(0.3), 0.5))
# The slab: the prior variance of a slope over that of the residual, and of its variation over its own.
_SLAB = np.array(list(product((0.1, 1.0, 10.0, 100.0), (0.003, 0.1, 1.0))))
# How a fine sensor may blur the covariates: Gaussian widths in pixels, and the prior weights of none and of each.
_BLURS, _BLUR_PRIOR = (0.5, 0.8, 1.2, 1.8), (0.7, 0.135, 0.105, 0.045, 0.015)
# Cell means barely show such a blur. A log Bayes factor up to this size is mostly the screening's own misfit.
_MISFIT, _MISFIT_SHARE = 3.0, 0.7
# The surroundings reach one of these shares of a cell's side, and need this log Bayes factor.
_SURROUNDINGS, _SURROUNDINGS_EVIDENCE = (1 / 3, 0.9), 3.5

# The prior variances of the terms of each feature that is in the model.
Chosen = dict[int, Array]


class _Terms(NamedTuple):
    """A feature's cell means, of shape (n_rows, n_columns), and those of its bends."""

    means: Array
    bends: Array


class _Sample(NamedTuple):
    """Some slices' `values` in the `rows` that they see, and each feature's terms: all whitened by the residual."""

    rows: Indices
    values: Array
    terms: list[Array]
    logdet: float

    def given(self, chosen: Chosen) -> tuple[Array, Array, float]:
        """With these features the inverse covariance is I − UᵀU. Give U, that times the values, and the logdet."""
        if not chosen:
            return np.empty((0, len(self.values))), self.values, self.logdet
        design = np.hstack([self.terms[feature] * np.sqrt(variances) for feature, variances in chosen.items()])
        factor = DenseFactor(np.eye(design.shape[1]) + design.T @ design)
        reduction = factor.whitener @ design.T
        return reduction, self.values - reduction.T @ (reduction @ self.values), self.logdet + factor.logdet

    def score(self, squares: Array, logdet: Array | float) -> Array:
        """The log evidence, with each slice's amplitude integrated out."""
        fits = self.rows.size * np.log(squares.clip(min=1e-9 * self.rows.size))
        return np.asarray(-(fits.sum(axis=-1) + squares.shape[-1] * logdet) / 2)


class _Screening:
    def __init__(self, patches: Sequence[Patch], scaling: Scaling, terms: Sequence[_Terms]) -> None:
        self.places = np.vstack([scaling.of_points(patch.residuals.observations.centres) for patch in patches])
        self.chosen: Chosen = {}
        patterns = np.ones((len(self.places), 1))
        if self.places.size:
            kernel, landmarks = Gaussian(0.8), Embeddings(choose_landmarks(self.places, _SLOPE_PATTERNS))
            patterns = (
                inner(kernel, Embeddings(self.places), landmarks) @ DenseFactor(inner(kernel, landmarks)).whitener.T
            )
        self._slopes = [each.means.shape[1] for each in terms]
        columns = [
            np.column_stack([means, means * (patterns if means.shape[1] == 1 else 1), bends]) for means, bends in terms
        ]
        # Each source in each patch has a residual, and a level, of its own.
        self._sets = np.concatenate([100 * n + each.residuals.observations.source for n, each in enumerate(patches)])
        values = _values(patches)
        groups = [(own, np.flatnonzero(np.isfinite(values[:, own[0]]))) for own in alike_columns(np.isfinite(values))]
        self._shapes = [
            [self._whitened(rows, values[:, own], columns, *shape) for own, rows in groups]
            for shape in (_RESIDUALS if self.places.size else _RESIDUALS[-1:])
        ]
        self.samples = self._shapes[0]
        # Slices of one field are far from independent.
        self._tempering = min(1, 3 / max(values.shape[1], 1))

    def _whitened(self, rows: Indices, values: Array, terms: list[Array], kernel: Kernel, nugget: float) -> _Sample:
        table, logdet = np.column_stack([values, *terms])[rows], 0.0
        for own in members(np.unique(self._sets[rows], return_inverse=True)[1]):
            near = inner(kernel, Embeddings(self.places[rows[own]])) if self.places.size else 0.0
            # The symmetric root keeps each row in its place, whatever their order.
            sizes, shapes = eigen(near + nugget * np.eye(own.size) + 30.0)
            table[own], logdet = (shapes / np.sqrt(sizes)) @ (shapes.T @ table[own]), logdet + np.log(sizes).sum()
        values, *terms = np.split(table, np.cumsum([each.shape[1] for each in (values, *terms)])[:-1], axis=1)
        return _Sample(rows, values, terms, logdet)

    def reweigh(self) -> None:
        """Let rows count for less where the residual is large, or one stormy corner would pick the covariates."""
        squares, counts = np.zeros((2, len(self.places)))
        for sample in self.samples:
            left = sample.given(self.chosen)[1] ** 2
            squares[sample.rows] += np.sum(left / left.mean(axis=0).clip(min=1e-300), axis=1)
            counts[sample.rows] += left.shape[1]
        near = inner(Gaussian(0.1), Embeddings(self.places)) if self.places.size else np.eye(counts.size)
        weights = np.sqrt(
            (2 + near @ counts)
            / (2 * np.median(squares[counts > 0] / counts[counts > 0]) / 0.45 + near @ squares + 1e-12)
        )[:, None]
        for shape in self._shapes:
            for number, (rows, values, terms, logdet) in enumerate(shape):
                shape[number] = _Sample(rows, values * weights[rows], [each * weights[rows] for each in terms], logdet)

    def evidence(self, chosen: Chosen, samples: Sequence[_Sample] | None = None) -> float:
        total = 0.0
        for sample in samples or self.samples:
            _, left, logdet = sample.given(chosen)
            total += float(sample.score(np.sum(left * sample.values, axis=0), logdet))
        return self._tempering * total

    def gains(self, features: Sequence[int], chosen: Chosen) -> list[tuple[float, Array]]:
        """For each feature, the log Bayes factor for adding it to those chosen, and its likeliest variances."""
        slabs, scores = [self._slab(feature) for feature in features], np.zeros((len(features), len(_SLAB)))
        for sample in self.samples:
            reduction, left, _ = sample.given(chosen)
            squares = np.sum(left * sample.values, axis=0)
            for score, feature, slab in zip(scores, features, slabs, strict=True):
                terms, root = sample.terms[feature], np.sqrt(slab)[..., None]
                shared, projection = reduction @ terms, root * (terms.T @ left)
                gram = np.eye(root.shape[1]) + root * (terms.T @ terms - shared.T @ shared) * root.transpose(0, 2, 1)
                explained = np.sum(projection * np.linalg.solve(gram, projection), axis=1)
                score += sample.score(squares - explained, np.linalg.slogdet(gram)[1]) - sample.score(squares, 0.0)
        return [
            (float(logsumexp(self._tempering * score) - np.log(score.size)), slab[score.argmax()])
            for score, slab in zip(scores, slabs, strict=True)
        ]

    def _slab(self, feature: int) -> Array:
        slopes = np.arange(self.samples[0].terms[feature].shape[1]) < self._slopes[feature]
        return np.where(slopes, _SLAB[:, :1], _SLAB[:, :1] * _SLAB[:, 1:])

    def settle(self) -> dict[int, float]:
        """Refit the residual's shape and the chosen features' variances. Give each one's log Bayes factor."""
        self.samples, found = max(self._shapes, key=lambda each: self.evidence(self.chosen, each)), {}
        for feature in self.chosen:
            others = {key: each for key, each in self.chosen.items() if key != feature}
            found[feature], self.chosen[feature] = self.gains([feature], others)[0]
        return found

    def search(self, features: Sequence[int], needed: Callable[[int], float]) -> None:
        """Step forwards and back, until each chosen feature has the log Bayes factor `needed` beside so many others."""
        for _ in range(3 * MOST_KEPT):
            kept = self.settle()
            if kept and min(kept.values()) < needed(len(kept) - 1) - 0.5:
                del self.chosen[min(kept, key=kept.__getitem__)]
                continue
            rest = [each for each in features if each not in kept] if len(kept) < MOST_KEPT else []
            gains = dict(zip(rest, self.gains(rest, self.chosen), strict=True))
            best = max(gains, key=lambda each: gains[each][0], default=None)
            if best is None or gains[best][0] < needed(len(kept)):
                return
            self.chosen[best] = gains[best][1]


def _values(patches: Sequence[Patch]) -> Array:
    """A few slices of all the patches, one under the other. Patches of other slices have columns of their own."""
    scenes: dict[bytes, list[int]] = {}
    for number, patch in enumerate(patches):
        scenes.setdefault(patch.residuals.level.tobytes(), []).append(number)
    ends, blocks = np.cumsum([0, *(len(patch.residuals.standard) for patch in patches)]), []
    for numbers in scenes.values():
        standard = np.vstack([patches[each].residuals.standard for each in numbers])
        telling = np.flatnonzero((np.abs(standard) > 0).sum(axis=0) > 2)
        telling = telling[evenly(telling.size, -(-_SLICES // len(scenes)))]
        blocks.append(np.full((ends[-1], telling.size), np.nan))
        blocks[-1][np.concatenate([np.arange(ends[each], ends[each + 1]) for each in numbers])] = standard[:, telling]
    return np.hstack(blocks)


def _means(patches: Sequence[Patch], change: Callable[[Array], Array]) -> Array:
    return np.nan_to_num(
        np.vstack([seen_means(each.residuals.observations.footprints, each.units, change) for each in patches])
    )


def _terms(patches: Sequence[Patch], scaling: Scaling) -> list[_Terms]:
    terms = []
    for feature, group in zip(scaling.columns.features, scaling.columns.groups, strict=True):

        def shapes(points: Array, group: list[int] = group, plain: bool = bool(feature.classes)) -> Array:
            x = (points[:, group] - scaling.centre[group]) * scaling.factor[group]
            return x if plain else np.hstack([x, np.sqrt(1 + x * x) - 1.4, np.tanh(1.5 * x)])

        terms.append(_Terms(*np.hsplit(_means(patches, shapes), [len(group)])))
    return terms


def selected(read: Callable[[Columns], list[Patch]], columns: Columns, spacing: float, smoothable: bool) -> Columns:
    """The covariates that matter, in the form that they act in. `read` gives patches with any columns."""
    count, least = len(columns.features), 0 if columns.position else _KEPT_UNPLACED
    if count <= least:
        return columns
    patches = read(columns)
    scaling = Scaling.of([patch.units for patch in patches], columns, spacing)
    terms = _terms(patches, scaling)
    screening = _Screening(patches, scaling, terms)
    usable = [n for n, group in enumerate(columns.groups) if scaling.factor[group].any()]
    if not screening.samples:
        return columns.with_features([columns.features[each] for each in usable[:MOST_KEPT]])

    def needed(kept: int) -> float:
        """The log prior odds against one more, where the share that matters is Beta(1, count)."""
        return -np.inf if kept < least else float(np.log((2 * count - kept - 1) / (kept + 1)))

    screening.search(usable, needed)
    screening.reweigh()
    screening.search(usable, needed)
    kept = dict(sorted(screening.chosen.items()))
    if usable and not kept:
        undecided = len(screening.places) < 2 * _FEWEST_TO_TELL and screening.gains(usable[:1], {})[0][0] > -_UNDECIDED
        if (len(screening.places) < _FEWEST_TO_TELL or undecided) and len(usable) == 1:
            return columns.with_features([columns.features[usable[0]]])
        if len(screening.places) >= _FEWEST_TO_TELL and smoothable and not patches[0].units.past.shape[1]:
            warn(
                f"The values show no sign of following {listing(columns.features[n].name for n in usable)} from one "
                "place to the next, so the result is mostly interpolated, and it and its spread lack fine detail. If "
                "the source is too smooth to show an effect that is real, give its footprint or its own covariates, "
                "or add stations or a history."
            )
    features = [columns.features[each] for each in kept]
    if not (kept and smoothable):
        return columns.with_features(features)
    if any(each.width for patch in patches for each in patch.residuals.observations.footprints):
        # A blur of the covariates cannot be told from a slightly wider footprint, so the prior alone decides it.
        return columns.with_features([each._replace(width=_average_blur(np.array(_BLUR_PRIOR))) for each in features])

    side = float(np.sqrt(np.median(np.concatenate([np.diff(patch.units.mass.indptr) for patch in patches]))))
    forms = [(width, "covariate") for width in _BLURS]
    forms += [(round(share * side, 1), "surroundings") for share in _SURROUNDINGS]
    blurred = columns.with_features([each._replace(width=w, role=role) for w, role in forms for each in features])
    means, own = _means(read(blurred), lambda points: points), list(kept) * len(forms)
    # A blur moves value across cells' edges, and leaves the bends as they are.
    further = [
        terms[n]._replace(
            means=(means[:, group] - scaling.centre[columns.groups[n]]) * scaling.factor[columns.groups[n]]
        )
        for n, group in zip(own, blurred.groups, strict=True)
    ]
    screening = _Screening(patches, scaling, [*(terms[n] for n in kept), *further])
    return columns.with_features(
        _forms(screening, features, list(kept.values()), blurred.features[len(_BLURS) * len(kept) :])
    )


def _average_blur(belief: Array) -> float:
    """The width that keeps as much of a wave four pixels long as no blur and the others do, on average."""
    steps, widths = np.arange(-8, 9), np.arange(0.2, 1.81, 0.02)
    kept = softmax(-((steps / widths[:, None]) ** 2) / 2, axis=1) @ np.cos(np.pi * steps / 2)
    average = belief @ np.append(1, np.interp(_BLURS, widths, kept))
    return round(float(widths[np.abs(kept - average).argmin()]), 2) if average < 0.98 else 0.0


def _forms(
    screening: _Screening, features: list[Feature], variances: list[Array], surroundings: Sequence[Feature]
) -> list[Feature]:
    """A fine sensor's blur, which all covariates share, and the surroundings of those that act through them."""
    count = len(features)
    choices = [{step * count + n: each for n, each in enumerate(variances)} for step in range(len(_BLURS) + 1)]
    screening.chosen = dict(choices[0])
    screening.settle()
    screening.reweigh()
    around = range(len(choices) * count, len(choices) * count + len(surroundings))
    # Either can pass for the other, so surroundings are tried with the likeliest blur and with none.
    evidence = np.array([screening.evidence(each) for each in choices])
    trials = [
        (evidence[step] + gain - evidence.max(), number, slab)
        for step in {0, int(evidence.argmax())}
        for number, (gain, slab) in enumerate(screening.gains(around, choices[step]))
    ]
    score, best, slab = max(trials, key=lambda trial: trial[:2])
    if wide := bool(score > _SURROUNDINGS_EVIDENCE):
        evidence = np.array([screening.evidence(each | {around[best]: slab}) for each in choices])
    odds = evidence - evidence[0]
    width = _average_blur(softmax(odds - _MISFIT_SHARE * odds.clip(-_MISFIT, _MISFIT) + np.log(_BLUR_PRIOR)))
    return [each._replace(width=width) for each in features] + [surroundings[best]] * wide
