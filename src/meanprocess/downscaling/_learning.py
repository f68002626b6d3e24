"""The default mixture: its priors, and learning it on a few patches of cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from meanprocess._threads import thread_map
from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._model import LEAST_VARIANCE, Member, Slices, error_terms
from meanprocess.downscaling._observations import Residuals, Source
from meanprocess.downscaling._tiles import depth_for, evenly
from meanprocess.downscaling._units import Scaling, Units
from meanprocess.embeddings import Embeddings, StandIns, inner
from meanprocess.kernels import Constant, Gaussian, Kernel, Linear, Matern12, Matern32, Matern52, Stationary
from meanprocess.linalg import DenseFactor
from meanprocess.process import Noise, Poisson, Process, Sites, fit_sites, learn, normal_evidence

# The prior standard deviation of each log hyperparameter, and how much tighter it is where the data can mislead.
_SPREAD, _TIGHT_SPREAD, _ERROR_SPREAD = 1.5, 0.8, 2.5
_FEW_CELLS = 100
_LEVEL = Constant(1.0).fixed()
# About this many stand-ins in a patch suffice to learn from: four for each cell of a full one.
_PATCH_POINTS, _TABLE_POINTS = 450, 800
_MOST_SLICES = 24
_TOLERANCE = 0.3
_MOST_RISK_MEMBERS = 10

Groups = list[list[int]]


class Patch(NamedTuple):
    """Some rows to learn from, and their units."""

    units: Units
    residuals: Residuals


class PatchBatch(NamedTuple):
    """The arguments of `Member.evidence`."""

    at: Embeddings
    source: Indices
    noise: Noise
    groups: list[Slices]


def slice_groups(residuals: Residuals) -> list[Slices]:
    telling = np.flatnonzero((residuals.scale > 0) & (np.isfinite(residuals.standard).sum(axis=0) > 1))
    chosen = residuals.of_slices(telling[evenly(telling.size, _MOST_SLICES)])
    # Slices of one field are far from independent, so together they count as a few, or as 1,200 values.
    worth = min(
        1, max(3, 1200 / len(residuals.standard) * (not chosen.observations.exact.any())) / max(chosen.level.size, 1)
    )
    return [
        Slices(
            rows, chosen.standard[np.ix_(rows, own)], chosen.variance[rows, own[0]] + LEAST_VARIANCE, worth * own.size
        )
        for own, rows in chosen.groups()
    ]


def _tempered(groups: list[Slices], biased: Mask) -> list[Slices]:
    """Let the biased rows together count as no more than the trusted ones, but for how well they predict those.

    Otherwise the process would learn to be the product, which has many more values than there are stations.
    """
    if not biased.any():
        return groups
    say = min(1.0, max(int(np.sum(~biased)), 1) / int(biased.sum()))
    return groups + [
        Slices(rows[own], values[own], variance[own], (say - 1) * count)
        for rows, values, variance, count in groups
        if say < 1 and (own := biased[rows]).any()
    ]


def batches_of(patches: Sequence[Patch], scaling: Scaling, sources: Sequence[Source]) -> list[PatchBatch]:
    most = max(len(patch.residuals.standard) for patch in patches)
    depth = max(depth_for(most, _PATCH_POINTS), 2) if scaling.columns.position else depth_for(most, _TABLE_POINTS)
    batches = []
    for units, residuals in patches:
        observed = residuals.observations
        at = StandIns(scaling(units), units.weights, depth, scaling.metric).take(np.arange(len(observed)), depth)
        parts = [
            term.covariance(observed, scaling.of_points(observed.centres)) for term in error_terms(sources, scaling)
        ]
        groups = _tempered(slice_groups(residuals), np.array([source.biased for source in sources])[observed.source])
        batches.append(PatchBatch(at, observed.source, Noise(parts=tuple(parts)), groups))
    return batches


def learn_members(
    batches: Sequence[PatchBatch], scaling: Scaling, sources: Sequence[Source], kernel: Kernel | None
) -> list[Member]:
    starts, spread = _default_kernels(scaling, sum(len(batch.at) for batch in batches))
    scales = tuple(0.02 for _ in error_terms(sources, scaling))
    batches = [batch for batch in batches if batch.groups]

    def fit(start: Kernel) -> Member:
        member = Member.of(Process(start, noise_scales=scales), sources)
        spreads = np.full(member.theta.size, _ERROR_SPREAD if member.biased.size else spread)
        spreads[: start.theta.size] = spread
        return learn(member, batches, spread=spreads, tolerance=_TOLERANCE)[0] if batches else member

    # Threads go to the batches, unless there is only one.
    return list((map if len(batches) > 1 else thread_map)(fit, starts if kernel is None else [kernel]))


def _default_kernels(scaling: Scaling, n_cells: int) -> tuple[list[Kernel], float]:
    """The mixture's kernels before any data are seen, and the spread of the prior around them.

    Coarse values say little about roughness inside a cell, so several answers to that are averaged.
    """
    columns, covariates = scaling.columns, scaling.informative
    place = columns.position
    if not covariates:
        shapes = (Matern12, Matern32) if place else ()
        return [_surface(shape, place, 0.5) + _LEVEL for shape in shapes] or [_LEVEL], _SPREAD
    if not place:
        return [_curve(shape, [], covariates) + _trend(covariates) for shape in (Gaussian, Matern52)], _SPREAD
    rough, smooth = (_surface(shape, place) + _trend(covariates) for shape in (Matern12, Matern32))
    usual = rough + _curve(Matern32, place, covariates)
    if columns.individuals and n_cells <= _FEW_CELLS:
        # A curve through a few regions' means is seldom the individuals' own, whatever the evidence says.
        return [rough, smooth, usual], _TIGHT_SPREAD
    mixture = [usual, rough + _curve(Matern52, [], covariates), smooth + _curve(Matern12, place, covariates)]
    roles = zip(columns.features, columns.groups, strict=True)
    if mediators := [group for feature, group in roles if feature.role == "mediator" and group in covariates]:
        # Borrowed covariates follow position and mediator, whose effects they can steal. So one model goes without.
        without = _surface(Matern12, place) + _trend(mediators) + _curve(Matern32, place, mediators)
        return [*mixture, without], _TIGHT_SPREAD
    return mixture, _SPREAD


def _surface(shape: type[Stationary], place: Groups, variance: float = 0.2) -> Kernel:
    return shape([1.0] * len(place), variance=variance, columns=place)


def _curve(shape: type[Stationary], place: Groups, covariates: Groups) -> Kernel:
    """A function of the covariates, which changes from place to place if a position is given."""
    lengths = [1.0] * len(place) + [2.0 * len(covariates) ** 0.5] * len(covariates)
    return shape(lengths, variance=0.3, columns=place + covariates)


def _trend(covariates: Groups) -> Kernel:
    return Linear([0.3 / len(covariates)] * len(covariates), columns=covariates) + _LEVEL


# Counts are too few to single out one set of hyperparameters, so a grid of them is averaged over. Each entry is a
# value and its prior weight: the standard deviation of the log risk, which is most likely flat; the length over which
# it changes, in tens of cells; and the standard deviation that the covariates add.
_RISK_SPREADS = ((0.03, 0.3), (0.1, 0.2), (0.2, 0.17), (0.4, 0.17), (0.8, 0.12), (1.6, 0.04))
_RISK_SHAPES = ((Matern12, 0.04), (Matern12, 0.3), (Matern32, 0.3), (Matern32, 0.8), (Matern32, 2.0))
_COVARIATE_SPREADS = ((0.03, 0.3), (0.25, 0.5), (1.0, 0.2))
_RISK_LEVEL = Constant(9.0).fixed()


def average_risks(
    patches: Sequence[Patch], batches: Sequence[PatchBatch], scaling: Scaling, source: Source
) -> list[Member]:
    """The likeliest processes for a log risk, each with its posterior weight."""
    place, covariates = scaling.columns.position, scaling.informative
    shapes: list[Kernel | None] = [shape(length, columns=place) for shape, length in _RISK_SHAPES] if place else [None]
    slopes = Linear(1 / len(covariates), columns=covariates) if covariates else Constant()
    terms = [
        [np.eye(len(batch.at)) if term is None else inner(term, batch.at) for term in (*shapes, slopes)]
        for batch in batches
    ]

    def fit(choice: tuple[int, tuple[float, float], tuple[float, float]]) -> tuple[float, Member]:
        shape, (spread, belief), (slope, odds) = choice
        evidence = sum(
            _count_evidence(spread**2 * grams[shape] + slope**2 * grams[-1] + 9.0, patch.residuals)
            for grams, patch in zip(terms, patches, strict=True)
        )
        kernel, surface = _RISK_LEVEL + _times(slopes, slope**2), shapes[shape]
        kernel = kernel if surface is None else kernel + _times(surface, spread**2)
        process = Process(kernel, noise_scales=(spread**2 if surface is None else 1e-6,) * source.learned)
        return evidence + np.log(belief * odds), Member.of(process, [source])

    choices = list(product(range(len(shapes)), _RISK_SPREADS, _COVARIATE_SPREADS if covariates else [(0.03, 1.0)]))
    scores, members = zip(*thread_map(fit, choices), strict=True)
    weights = np.exp(np.subtract(scores, max(scores)))
    # Systematic resampling: a few members that keep the whole posterior's balance of flat and peaked risks.
    ranks = np.lexsort(np.transpose([(shape, spread) for shape, (spread, _), _ in choices]))
    marks = (np.arange(_MOST_RISK_MEMBERS) + 0.5) / _MOST_RISK_MEMBERS
    picked, times = np.unique(
        ranks[np.searchsorted(np.cumsum(weights[ranks]) / weights.sum(), marks)], return_counts=True
    )
    return [replace(members[each], weight=float(count)) for each, count in zip(picked, times, strict=True)]


def _times(kernel: Kernel, variance: float) -> Kernel:
    theta = kernel.theta.copy()
    theta[0] += np.log(variance)
    return kernel.with_theta(theta)


def _count_evidence(gram: Array, residuals: Residuals) -> float:
    """Laplace's approximation, over a few of the slices."""
    observed, total, some = residuals.observations, 0.0, evenly(residuals.level.size, 4)
    for each in some:
        rows = np.flatnonzero(np.isfinite(residuals.standard[:, each]))
        if not rows.size:
            continue
        prior, exposure = gram[np.ix_(rows, rows)], observed.extent[rows] * np.exp(residuals.level[each])
        cases = observed.values[rows, each] * observed.extent[rows]

        def mode(sites: Sites, prior: Array = prior) -> tuple[Array, Array]:
            return prior @ DenseFactor(prior + np.diag(sites.variance)).solve(sites.values), np.zeros(len(prior))

        sites = fit_sites(Poisson(cases, exposure), mode, np.zeros(rows.size), tolerance=0.03)
        evidence, alpha, _ = normal_evidence(DenseFactor(prior + np.diag(sites.variance)), sites.values[:, None], 1)
        risk = prior @ alpha[:, 0]
        normal = -((sites.values - risk) ** 2 / sites.variance + np.log(2 * np.pi * sites.variance)) / 2
        total += evidence + float(np.sum(cases * risk - exposure * np.exp(risk) - normal))
    return total
