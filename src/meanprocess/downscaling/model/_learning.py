"""The default prior: where its components start, and learning them on a few patches of cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import softmax

from meanprocess._threads import thread_map
from meanprocess._types import Array, Mask
from meanprocess.downscaling._groups import evenly
from meanprocess.downscaling.model._components import (
    FIELD,
    Component,
    OwnEffect,
    Patterns,
    RowError,
    SmoothError,
    Structure,
)
from meanprocess.downscaling.model._model import Model, Prior
from meanprocess.downscaling.model._observations import Source
from meanprocess.downscaling.model._patches import Batch, Patch
from meanprocess.downscaling.model._residuals import Residuals
from meanprocess.downscaling.model._units import Scaling
from meanprocess.embeddings import inner
from meanprocess.kernels import (
    Constant,
    Gaussian,
    Kernel,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Stationary,
    weighted_sum,
)
from meanprocess.linalg import DenseFactor
from meanprocess.process import Poisson, Sites, fit_sites, learn, normal_evidence

# The prior standard deviation of each log hyperparameter, and how much tighter it is where the data can mislead.
_SPREAD, _TIGHT_SPREAD, _ERROR_SPREAD = 1.5, 0.8, 2.5
# Through a footprint, fine noise passes for a smooth field, so length scales would collapse under the usual prior.
_BLURRED_SPREAD = 0.4
_FEW_CELLS = 100
_LEVEL = Constant(1.0).fixed()
_TOLERANCE = 0.3
# A doubted source's smooth error is a sum of processes with these length scales, in its own cells.
_ERROR_LENGTHS = (3, 15, 75)
# A second search sets out from errors this many times as large, and from this gain.
_DOUBTED_ERROR, _DOUBTED_GAIN = 10.0, 0.2
# Individuals differ by this many times what their covariates suggest, since a slope between bags is not theirs.
INDIVIDUAL = 3.0

Groups = list[list[int]]


def error_shapes(source: Source, scaling: Scaling) -> list[Kernel]:
    """The parts of a source's smooth error, each of unit variance."""
    cell = source.spacing * scaling.factor[0] or 0.1
    return [*(Matern32(length * cell) for length in _ERROR_LENGTHS), Constant()]


def _errors(sources: Sequence[Source], scaling: Scaling) -> list[Component]:
    errors: list[Component] = []
    for number, source in enumerate(sources):
        errors += [RowError(1e-3 if source.footprint else 0.02, source=number)] * (source.learned or source.corrected)
        if source.biased or source.corrected:
            errors += [SmoothError(0.02, shape, source=number) for shape in error_shapes(source, scaling)]
    return errors


def _past_patterns(model: Model) -> list[Component]:
    if model.history is None:
        return []
    position = list(range(model.columns.n_position))
    usual = [Patterns(Matern32(0.8, variance=0.1, columns=position), anomalies=False)]
    anomalies = [Patterns(Matern32(0.8, variance=0.7, columns=position), anomalies=True), OwnEffect(0.003)]
    return [*usual * bool(model.history.contrast), *anomalies * bool(model.history.scale)]


def learn_prior(model: Model, batches: Sequence[Batch], kernel: Kernel | None) -> Prior:
    """Fit each of the default kernels, or the user's, beside the other components, and average the fits."""
    of_stations = all(source.stations for source in model.sources if source.name)
    kernels, spread = _default_kernels(model.scaling, sum(len(batch.rows.at) for batch in batches), of_stations)
    if model.history and model.history.scale:
        # The past shows how rough the field is inside cells, so there is no doubt about that to average over.
        kernels = kernels[:1]
    others = [*_past_patterns(model), *_errors(model.sources, model.scaling)]
    batches = [batch for batch in batches if batch.groups]
    blurred = any(source.footprint for source in model.sources)

    def fit(start: Kernel, like: Prior | None = None) -> tuple[Prior, float]:
        """The search may set out from the other components, gains and offsets of a prior that it is `like`."""
        prior = Prior.of([Structure(start), *others], model.sources)
        spreads = np.full(prior.theta.size, _ERROR_SPREAD if prior.biased.size else spread)
        guess = None if like is None else np.append(start.theta, like.theta[like.structure.theta.size :])
        spreads[: start.theta.size] = np.where(blurred & _is_length(start), _BLURRED_SPREAD, spread)
        return learn(prior, batches, spread=spreads, tolerance=_TOLERANCE, guess=guess) if batches else (prior, 0.0)

    kernels, fits, settled = kernels if kernel is None else [kernel], [], None
    if any(source.biased for source in model.sources):
        # The evidence has one peak where the field follows a product, and one where it follows the stations. The
        # higher is found once, since a mean of fits on both would be neither.
        doubting = _doubting(Prior.of([Structure(kernels[0]), *others], model.sources))
        settled = max(fit(kernels[0]), fit(kernels[0], doubting), key=lambda each: each[1])[0]
        fits, kernels = [settled], kernels[1:]
    # Threads go to the batches, unless there is only one.
    fits += (map if len(batches) > 1 else thread_map)(lambda start: fit(start, settled)[0], kernels)
    return Prior.average(fits, np.ones(len(fits)))


def _is_length(kernel: Kernel) -> Mask:
    """Which of its parameters are length scales: those that stay as they are when the kernel is doubled."""
    return np.isclose(weighted_sum([kernel], [2.0]).theta, kernel.theta)


def _doubting(prior: Prior) -> Prior:
    """With sources that are mostly error."""
    components = [each.times(_DOUBTED_ERROR) if each.source != FIELD else each for each in prior.components]
    gains = np.where(np.isin(np.arange(prior.gains.size), prior.biased), _DOUBTED_GAIN, prior.gains)
    return replace(prior, components=tuple(components), gains=gains)


def _default_kernels(scaling: Scaling, n_cells: int, of_stations: bool) -> tuple[list[Kernel], float]:
    """The kernels before any data are seen, and the spread of the prior around them.

    Coarse values say little about roughness inside a cell, so several answers to that are averaged.
    """
    columns, covariates = scaling.columns, scaling.informative
    place = columns.position
    if not covariates and of_stations:
        # A nested variogram. Alone, the smooth part would carry the slopes between near stations far into the gaps.
        nested = _surface(Matern32, place, 0.4) + Matern12([0.1] * len(place), variance=0.2, columns=place)
        return [_surface(Matern12, place, 0.5) + _LEVEL, nested + _LEVEL], _SPREAD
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


def with_own_effect(model: Model, batches: Sequence[Batch]) -> Prior:
    """Give units a variance of their own, which means cannot show and stations cannot tell from their error."""
    prior = model.prior
    if any(isinstance(component, OwnEffect) for component in prior.components):
        return prior
    if model.sources[-1].stations:
        return _with_stations_share(prior, len(model.sources) - 1, batches, model.sources[-1].stated)
    variance = _of_individuals(model, batches) if model.columns.individuals else 0.0
    return replace(prior, components=(*prior.components, *[OwnEffect(variance)] * bool(variance)))


def _leave_one_out(prior: Prior, batch: Batch, source: int) -> list[tuple[Array, Array]]:
    """For some slices, a source's squared leave-one-out errors and their variances, both less its known error."""
    covariance, found = np.sum(prior.grams(batch.rows), axis=0), []
    for rows, values, known, weight in batch.groups[:4]:
        if weight > 0 and (own := batch.rows.source[rows] == source).sum() > 2:
            precision = DenseFactor(covariance[np.ix_(rows, rows)] + np.diag(known)).inverse
            errors = precision @ (values - prior.offsets[batch.rows.source[rows], None]) / precision.diagonal()[:, None]
            found.append(((np.mean(errors**2, axis=1) - known)[own], (1 / precision.diagonal() - known)[own]))
    return found


def _with_stations_share(prior: Prior, stations: int, batches: Sequence[Batch], stated: bool) -> Prior:
    """The stations' noise n is split so that the units' part, n h / (n + h), is below the field's variance h there.

    Beside `stated` errors, all of it is the units'.
    """
    (error,), noise = prior.of_source(stations), prior.noise(stations)
    variances = [np.median(each[1]) for batch in batches for each in _leave_one_out(prior, batch, stations)]
    hidden = float(np.mean(variances)) - noise if variances else 0.0
    if hidden <= 0 and not stated:
        return prior
    share = 1 - 1e-6 if stated else hidden / (noise + hidden)
    components = [each.times(1 - share) if each is error else each for each in prior.components]
    return replace(prior, components=(*components, OwnEffect(share * noise, shares=error.shares)))


def _of_individuals(model: Model, batches: Sequence[Batch]) -> float:
    """What the covariates leave unexplained is taken to vary inside bags, beside between them, as they do."""
    covariates = slice(model.columns.n_position, None)
    means = np.vstack([batch.rows.at.apply(batch.rows.at.points) for batch in batches])
    within, between = np.sum(model.scaling.within[covariates] ** 2), np.sum(means[:, covariates].var(axis=0))
    ratio = within / between if between else float(model.scaling.within.any())
    noise = 0.0 if model.effects else model.prior.noise(0) * np.mean([each.rows.nugget.mean() for each in batches])
    unexplained = [np.mean(each[0]) - noise for batch in batches for each in _leave_one_out(model.prior, batch, 0)]
    return INDIVIDUAL * float(ratio) * max(float(np.mean(unexplained)), 0) if unexplained else 0.0


# Counts are too few to single out one set of hyperparameters, so a grid of them is averaged over. Each entry is a
# value and its prior weight: the standard deviation of the log risk, which is most likely flat; the length over which
# it changes, in tens of cells; and the standard deviation that the covariates add.
_RISK_SPREADS = ((0.03, 0.3), (0.1, 0.2), (0.2, 0.17), (0.4, 0.17), (0.8, 0.12), (1.6, 0.04))
_RISK_SHAPES = ((Matern12, 0.04), (Matern12, 0.3), (Matern32, 0.3), (Matern32, 0.8), (Matern32, 2.0))
_COVARIATE_SPREADS = ((0.03, 0.3), (0.25, 0.5), (1.0, 0.2))
_RISK_LEVEL = Constant(9.0).fixed()


def average_risks(model: Model, patches: Sequence[Patch], batches: Sequence[Batch]) -> Prior:
    """The prior for a log risk: the posterior mean of its covariance, over the grid."""
    place, covariates = model.columns.position, model.scaling.informative
    # With no position, a bag's own effect takes the place of a surface.
    surfaces: list[Kernel] = [shape(length, columns=place) for shape, length in _RISK_SHAPES] if place else []
    slopes = Linear(1 / len(covariates), columns=covariates) if covariates else Constant()
    grams = [
        [*([inner(each, rows.at) for each in surfaces] or [np.eye(len(rows.at))]), inner(slopes, rows.at)]
        for rows, _ in batches
    ]

    def score(choice: tuple[int, tuple[float, float], tuple[float, float]]) -> float:
        shape, (spread, belief), (slope, odds) = choice
        return float(np.log(belief * odds)) + sum(
            _count_evidence(spread**2 * own[shape] + slope**2 * own[-1] + 9.0, patch.residuals)
            for own, patch in zip(grams, patches, strict=True)
        )

    shapes = range(len(surfaces) or 1)
    choices = list(product(shapes, _RISK_SPREADS, _COVARIATE_SPREADS if covariates else [(0.03, 1.0)]))
    weights = softmax(list(thread_map(score, choices)))
    shape, spread, slope = np.transpose([(number, each[0], other[0]) for number, each, other in choices])
    variances = np.bincount(shape.astype(np.intp), weights * spread**2).clip(min=1e-12)
    kernel = _RISK_LEVEL + weighted_sum([*surfaces, slopes], [*variances[: len(surfaces)], weights @ slope**2])
    errors = [RowError(1e-6 if surfaces else float(variances[0]), source=0)] * model.sources[0].learned
    return Prior.of([Structure(kernel), *errors], model.sources)


def _count_evidence(gram: Array, residuals: Residuals) -> float:
    """Laplace's approximation, over a few of the slices."""
    observed, total, some = residuals.observations, 0.0, evenly(residuals.level.size, 4)
    for each in some:
        rows = np.flatnonzero(np.isfinite(residuals.standard[:, each]))
        if not rows.size:
            continue
        prior, exposure = gram[np.ix_(rows, rows)], observed.extent[rows, each] * np.exp(residuals.level[each])
        cases = observed.values[rows, each] * observed.extent[rows, each]

        def mode(sites: Sites, prior: Array = prior) -> tuple[Array, Array]:
            return prior @ DenseFactor(prior + np.diag(sites.variance)).solve(sites.values), np.zeros(len(prior))

        sites = fit_sites(Poisson(cases, exposure), mode, np.zeros(rows.size), tolerance=0.03)
        evidence, alpha, _ = normal_evidence(DenseFactor(prior + np.diag(sites.variance)), sites.values[:, None], 1)
        risk = prior @ alpha[:, 0]
        normal = -((sites.values - risk) ** 2 / sites.variance + np.log(2 * np.pi * sites.variance)) / 2
        total += evidence + float(np.sum(cases * risk - exposure * np.exp(risk) - normal))
    return total
