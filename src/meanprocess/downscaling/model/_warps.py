"""The warps that bring a field nearest to a stationary Gaussian one: of its values, its covariates and the plane.

Each is weighed by the evidence of a screening model: a trend in the covariates, a Matérn of position and a nugget.
That takes a cell for a point, and has each slice's amplitude integrated out, so a trial costs one small factorisation.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm, null_space
from scipy.special import log_ndtr, logsumexp, softmax

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._groups import alike_columns, evenly, members
from meanprocess.downscaling.model._footprints import seen_means
from meanprocess.downscaling.model._patches import Patch
from meanprocess.downscaling.model._units import Columns, Root, Scaling
from meanprocess.kernels import Kernel, Matern12, Matern32
from meanprocess.linalg import DenseFactor, eigen
from meanprocess.process import Link, Power

_KERNELS = [shape(length) for shape in (Matern12, Matern32) for length in (0.15, 0.5, 1.5)]
_NUGGETS = (0.003, 0.08, 0.4, 1.5)
_SLICES, _INDEPENDENT_SLICES, _FEWEST_VALUES = 8, 3, 8
# The prior variance of the level and of a lone slope, over the residual's.
_TREND = 100.0

_POWERS = (2, 3, 4, 8)
# A warp needs this log Bayes factor, and this much for each value: a vast map shows skew that is of no account.
_DECISIVE, _WORTHWHILE = 3.0, 0.02
# A reading nearer to the bound than this share of the median says no more than that.
_DETECTION = 0.01
# Up to this share of the stations' readings may lie on the bound, for any power but the square.
_FEW_ZEROS = 0.1

# A covariate's root is shifted by this share of its mean, so that its slope at zero is finite.
_SHIFT, _LEAST_SKEW = 0.02, 0.5

# Ratios of the longest range to the shortest, with their prior weights. The rest is on none.
_RATIOS, _RATIO_PRIOR, _ANGLES = (1.4, 2.0, 3.0, 5.0), (0.2, 0.15, 0.1, 0.05), 10
# On the sphere, one tangent plane serves as far as this many radians from its centre.
_FLAT = 0.3


class _Sample(NamedTuple):
    """The `rows` of one source in one `patch`, and the `slices` that see just those."""

    patch: int
    rows: Indices
    slices: Indices


class _Shape(NamedTuple):
    kernel: Kernel
    nugget: float


class _Screening:
    def __init__(self, patches: Sequence[Patch], columns: Columns, spacing: float) -> None:
        self.patches, self.scaling = patches, Scaling.of([patch.units for patch in patches], columns, spacing)
        self.samples = [sample for number, patch in enumerate(patches) for sample in _samples(number, patch)]
        counts = np.zeros(len(patches))
        for patch, _, slices in self.samples:
            counts[patch] += slices.size / np.unique(patches[patch].residuals.observations.source).size
        # Slices of one field are far from independent.
        self.tempering = min(1, _INDEPENDENT_SLICES / max(counts.max(), 1))
        self.size = self.tempering * sum(rows.size * slices.size for _, rows, slices in self.samples)

    def places(self, scaling: Scaling) -> list[Array]:
        return [scaling.of_points(patch.residuals.observations.centres) for patch in self.patches]

    def trends(self, *scalings: Scaling) -> list[Array]:
        """For each patch, the covariance of a level and of a slope in each covariate, as each scaling has it."""
        found = []
        for patch in self.patches:
            terms = np.hstack([_covariate_means(patch, scaling) for scaling in scalings])
            found.append(_TREND * (1 + terms @ terms.T / max(terms.shape[1], 1) ** 2))
        return found

    def factors(self, grams: Sequence[Array], nugget: float) -> list[DenseFactor]:
        return [DenseFactor(grams[n][np.ix_(rows, rows)] + nugget * np.eye(rows.size)) for n, rows, _ in self.samples]

    def evidence(self, shape: _Shape, places: Sequence[Array], trends: Sequence[Array]) -> float:
        """Of the residuals as they stand."""
        total, grams = 0.0, [shape.kernel(x) + trend for x, trend in zip(places, trends, strict=True)]
        for (patch, rows, slices), factor in zip(self.samples, self.factors(grams, shape.nugget), strict=True):
            values = self.patches[patch].residuals.standard[np.ix_(rows, slices)]
            total += float(np.sum(_profile(factor, values)[0]))
        return self.tempering * total

    def likeliest(self, places: Sequence[Array], trends: Sequence[Array]) -> _Shape:
        shapes = map(_Shape._make, product(_KERNELS, _NUGGETS))
        return max(shapes, key=lambda shape: self.evidence(shape, places, trends))


def _samples(number: int, patch: Patch) -> list[_Sample]:
    found = []
    for own in members(patch.residuals.observations.source):
        # A dry day tells nothing, however much its departures from a history vary.
        seen = np.isfinite(patch.residuals.standard[own])
        values = np.where(seen, patch.residuals.observations.values[own], np.nan)
        lowest = np.fmin.reduce(values, axis=0, initial=np.inf)
        telling = np.flatnonzero((values > lowest).sum(axis=0) >= _FEWEST_VALUES)
        telling = telling[evenly(telling.size, _SLICES)]
        found += [_Sample(number, own[seen[:, telling[s[0]]]], telling[s]) for s in alike_columns(seen[:, telling])]
    return found


def _covariate_means(patch: Patch, scaling: Scaling) -> Array:
    means = seen_means(patch.residuals.observations.footprints, patch.units, scaling.of_points)
    return np.nan_to_num(means[:, scaling.columns.n_position :])


def _profile(factor: DenseFactor, values: Array) -> tuple[Array, Array, Array]:
    """For each column: the log evidence at its likeliest amplitude; S⁻¹ times it; and that amplitude."""
    alpha = factor.solve(values)
    amplitude = np.mean(values * alpha, axis=0).clip(min=1e-300)
    return -(len(values) * np.log(amplitude) + factor.logdet) / 2, alpha, amplitude


def learn_link(plain: Link, low: float, patches: Sequence[Patch], columns: Columns, spacing: float) -> Link:
    """The likeliest power above `low`, if it is decisively better than the `plain` link."""
    screening = _Screening(patches, columns, spacing)
    if not screening.samples:
        return plain
    read = [patches[n].residuals.observations.values[np.ix_(rows, slices)] for n, rows, slices in screening.samples]
    gaps = np.concatenate([each.ravel() for each in read]) - low
    # Traces beside zeros, and the tiny means of partly dry cells, pass for a far longer tail than there is.
    of_cells = any((np.diff(patch.units.mass.indptr) > 1).any() for patch in patches)
    zeros = any((patch.residuals.observations.values == low).any() for patch in patches)
    powers = _POWERS[:1] if plain.censored and (zeros if of_cells else np.mean(gaps == 0) > _FEW_ZEROS) else _POWERS
    links = [plain, *(Power(low, scale=float(gaps.mean()), power=power) for power in powers)]
    limit = low + _DETECTION * float(np.median(gaps[gaps > 0]))
    # A value that is skewed may follow the logarithm of a covariate that is.
    bent = replace(columns, roots=tuple(_roots(patches, columns, _POWERS[-1])))
    trends = screening.trends(screening.scaling, Scaling.of([patch.units for patch in patches], bent, spacing))
    latents = [[_Latent.of(link, values, limit) for link in links] for values in read]
    scores = []
    for kernel in _KERNELS:
        grams = [kernel(x) + trend for x, trend in zip(screening.places(screening.scaling), trends, strict=True)]
        for nugget in _NUGGETS:
            pairs = zip(screening.factors(grams, nugget), latents, strict=True)
            scores.append(np.sum([[each.evidence(factor) for each in own] for factor, own in pairs], axis=0))
    evidence = logsumexp(screening.tempering * np.array(scores), axis=0)
    best = int(evidence.argmax())
    return links[best] if evidence[best] - evidence[0] > max(_DECISIVE, _WORTHWHILE * screening.size) else plain


class _Latent(NamedTuple):
    """Some slices' `values` behind a link, about their means. A `low` one may be anywhere up to `room` higher."""

    values: Array
    low: Mask
    room: Array
    jacobian: float

    @classmethod
    def of(cls, link: Link, read: Array, limit: float) -> _Latent:
        low, latent = read <= limit, link.inverse(link.inside(read))
        room = (link.inverse(np.full(1, limit)) - latent).clip(min=0)
        jacobian = -np.sum(np.log(link.slope(link.inverse(read[~low]))))
        return cls(latent - latent.mean(axis=0), low, room, float(jacobian))

    def evidence(self, factor: DenseFactor) -> float:
        """In the readings' own units. A low one has its leave-one-out probability in place of its density."""
        evidence, alpha, amplitude = _profile(factor, self.values)
        if not self.low.any():
            return float(evidence.sum()) + self.jacobian
        precision = factor.inverse.diagonal()[:, None]
        std = np.sqrt(amplitude / precision)
        residual = alpha / precision / std
        exchange = log_ndtr(residual + self.room / std) + residual**2 / 2 + np.log(std)
        return float(evidence.sum() + exchange[self.low].sum()) + self.jacobian


def _roots(patches: Sequence[Patch], columns: Columns, power: int) -> list[Root]:
    """One for each amount that is never negative, and has a long upper tail. Its surroundings share it."""
    points = np.vstack([patch.units.points[patch.units.weights.indices] for patch in patches])
    found = []
    for feature, group in zip(columns.features, columns.groups, strict=True):
        x = points[np.isfinite(points[:, group[0]]), group[0]]
        is_amount = feature.role == "covariate" and not feature.classes and x.size and x.min() >= 0
        if is_amount and np.mean((x - x.mean()) ** 3) > _LEAST_SKEW * x.std() ** 3 > 0:
            found.append(Root(feature.name, power, _SHIFT * float(x.mean())))
    return found


def learn_warps(link: Link, patches: Sequence[Patch], columns: Columns, spacing: float) -> Columns:
    """The same columns, with the roots that skewed covariates act through, and with a stretch."""
    screening, units = _Screening(patches, columns, spacing), [patch.units for patch in patches]
    if not screening.samples:
        return columns
    places, trends = screening.places(screening.scaling), screening.trends(screening.scaling)
    shape = screening.likeliest(places, trends)
    # The link's own power keeps a proportion between two amounts, so it is the one to beat.
    usual, margin = link.power if isinstance(link, Power) else 1, max(_DECISIVE, _WORTHWHILE * screening.size)
    for root in _roots(patches, columns, usual):
        choices = {power: replace(columns, roots=(*columns.roots, root._replace(power=power))) for power in _POWERS}
        choices[1] = columns
        bent = {power: screening.trends(Scaling.of(units, each, spacing)) for power, each in choices.items()}
        best = max(bent, key=lambda power: screening.evidence(shape, places, bent[power]) + margin * (power == usual))
        columns, trends = choices[best], bent[best]
    return replace(columns, stretch=_stretch(screening, shape, trends))


def _stretch(screening: _Screening, shape: _Shape, trends: Sequence[Array]) -> tuple[tuple[float, ...], ...]:
    """exp of the posterior mean of its logarithm, which is a symmetric matrix with no trace, so areas are kept."""
    centres = np.vstack([patch.residuals.observations.centres for patch in screening.patches])
    plane, middle = np.eye(2), centres.mean(axis=0)
    if centres.shape[1] == 3:
        if np.linalg.norm(centres - middle, axis=1).max() > _FLAT:
            return ()
        plane = null_space(middle[None])
    # Angles count from the rows' own longest axis, so that a turn of the map turns the answer.
    plane = plane @ eigen(np.cov((centres @ plane).T))[1]
    turns = 2 * np.pi * np.arange(_ANGLES) / _ANGLES
    shears = [plane @ [[np.cos(turn), np.sin(turn)], [np.sin(turn), -np.cos(turn)]] @ plane.T for turn in turns]
    logs = np.array([0 * shears[0], *(np.log(ratio) / 2 * shear for ratio in _RATIOS for shear in shears)])
    prior = np.append(1 - sum(_RATIO_PRIOR), np.repeat(_RATIO_PRIOR, _ANGLES) / _ANGLES)
    places = screening.places(screening.scaling)
    evidence = np.array([screening.evidence(shape, [x @ expm(log) for x in places], trends) for log in logs])
    belief = softmax(evidence + np.log(prior))
    stretch = expm(np.tensordot(belief, logs, 1))
    return tuple(map(tuple, stretch.tolist()))
