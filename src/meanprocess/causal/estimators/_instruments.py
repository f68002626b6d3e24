"""Instruments: the curve f is observed through the treatment's conditional embedding, as in deconditional downscaling.

If y = f(x) + g(covariates) + e and E[e | instruments, covariates] = 0, then Qᵀy = Qᵀf(x) + Qᵀe for any functions Q of
the instruments that are orthogonal to g. Each column of Q weighs the rows' doses into one embedding.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import orth
from scipy.special import logsumexp, softmax

from meanprocess._types import Array, Indices, Mask
from meanprocess.causal.estimators._adjustment import Estimates, Moments, balanced_normals, outer, smooth
from meanprocess.causal.estimators._default import drifting
from meanprocess.causal.estimators._propensity import Propensity
from meanprocess.causal.estimators._scores import Scores
from meanprocess.causal.studies import FixedEffects, Population, Studies, Study, Variables
from meanprocess.embeddings import Embeddings, Nystroem, choose_landmarks
from meanprocess.errors import InputError
from meanprocess.kernels import Gaussian, Matern32
from meanprocess.linalg import DenseFactor, covariance_root, eigen

# The prior: a wide slope and, with even odds, a bend of one of these shapes and variances.
_SLOPE, _BENDS = 4.0, (0.03, 0.3, 3.0)
_SHAPES_OF_BENDS = ((Gaussian, 1.0), (Gaussian, 2.0), (Matern32, 1.0))
_LANDMARKS, _SHAPES = 25, 8
# A curve in the instruments is used if it moves a curve in the dose by this many standard errors.
_MOVES = 3.0
# Draws are proposed from the posteriors that these multiples of the noise's variance would give.
_TEMPERATURES, _DRAWS = (1.0, 4.0, 16.0, 1e3), 256
# The same noise for every embedding counts for this many rows or clusters against their own scatter.
_POOLED_UNITS = 10


class FirstStage(NamedTuple):
    """How far the instruments move the treatment.

    `strength` is the effective F statistic (Montiel Olea and Pflueger 2013), for the direction that they move least.
    `compliers` is the share whose treatment follows the instrument, where both have two arms. `covariance` is that of
    the part of the treatment that they move.
    """

    strength: float
    compliers: float | None
    covariance: Array


class InstrumentedCurve:
    """g(x) = mean(y) + f(x) − mean(f), where the means are over the study."""

    def __init__(self, studies: Studies, propensities: Sequence[Propensity]) -> None:
        self._study = study = studies.first
        self._spread, doses = studies.spread, study.treatment
        amounts = [group for group in doses.columns() if len(group) == 1]
        scale, bends = len(doses.widths) ** 0.5, _SHAPES_OF_BENDS if amounts or len(doses.widths) > 1 else ()
        kernels = [kind(length * scale) for kind, length in bends]
        landmarks = choose_landmarks(doses.points, _LANDMARKS * len(doses.widths))
        self._spans = [Nystroem(kernel, landmarks) for kernel in kernels]
        features = self._features(doses.points)
        self._level, self._centre = (study.weights @ each / len(study) for each in (study.outcome, features))

        controls = _Controls(studies, propensities)
        table = controls.removed(np.column_stack([study.outcome, features]))
        basis = _basis(study, controls)
        n_free = len(study) - controls.rank() - basis.shape[1]
        if n_free < 3:
            raise InputError("There are too few rows for this many instruments and covariates. Use fewer columns.")
        n_slopes = doses.points.shape[1]
        blocks = np.repeat(np.arange(1 + len(kernels)), [n_slopes, *[len(landmarks)] * len(kernels)])
        sandwich = _Sandwich(study, len(study) / (len(study) - controls.rank(study.clusters) - basis.shape[1]))
        observed = _Observed(table, basis, sandwich, n_slopes, n_free, _SLOPE * (blocks == 0) + 0.3 * (blocks == 1))
        self._weights, self._root, self._bends = _posterior(observed, blocks)

        self.residuals: Array = table[:, 0] - table[:, 1:] @ self._weights
        errors = study.weights * (study.outcome - self._level - (features - self._centre) @ self._weights)
        self._level_std = float(np.linalg.norm(sandwich.root(errors[:, None]))) / len(study)
        self.first_stage = _first_stage(table[:, 1 : 1 + n_slopes], basis, controls, study, sandwich)

    def _features(self, doses: Array) -> Array:
        return np.hstack([doses, *(span(Embeddings(doses)) for span in self._spans)])

    def moments(self, doses: Array, population: Population) -> Moments:
        features = self._features(doses) - self._centre
        found = Estimates.known(self._level + features @ self._weights)
        found = found.widened(features @ self._root, np.full((len(doses), 1), self._level_std))
        left_out = np.zeros((len(doses), len(doses)))
        for variance, span in zip(self._bends, self._spans, strict=True):
            left_out += variance * (span.kernel(doses) - outer(span(Embeddings(doses))))
        return drifting(Moments.of(found, left_out), doses, self._study, self._spread)


class _Controls:
    """What stands for g: the covariates, their scores, curves in the instruments' propensities, and fixed effects."""

    def __init__(self, studies: Studies, propensities: Sequence[Propensity]) -> None:
        assert studies.instrument
        study, covariates = studies.first, replace(studies.pretreatment, absorbed=None)
        self._root_weights, codes = np.sqrt(study.weights)[:, None], study.adjust.absorbed
        self._labels = None if codes is None else FixedEffects(codes, study.weights)
        offered = replace(study, treatment=study.instruments)
        scores = Scores(offered, covariates, propensities, study.outcome, studies.instrument.reference_doses()[:2])
        columns = scores.study.adjust.points
        chances = columns[:, covariates.points.shape[1] :][:, : scores.columns.propensities]
        self._span = orth(self._within(np.column_stack([np.ones(len(study)), columns, chances**2])), rcond=1e-7)

    def rank(self, clusters: Indices | None = None) -> float:
        """The degrees of freedom that they take from the rows, or from the sums over `clusters`."""
        return float(self._span.shape[1] + (self._labels.leverage(clusters).sum() if self._labels else 0))

    def _within(self, values: Array) -> Array:
        left = self._labels.within(values) if self._labels else values
        return np.asarray(self._root_weights * left * (np.abs(left).max(axis=0) > 1e-7))

    def removed(self, values: Array) -> Array:
        """What the controls leave of each column, times the root of the rows' weights."""
        return _orthogonal_to(self._span, self._within(values))


def _orthogonal_to(basis: Array, values: Array) -> Array:
    return np.asarray(values - basis @ (basis.T @ values))


def _shapes(variables: Variables, controls: _Controls) -> tuple[Array, Array]:
    """Orthonormal functions of some variables: the straight ones, and then the smoothest of the others."""
    straight = orth(controls.removed(variables.points), rcond=1e-7)
    span = Nystroem(smooth(variables.columns(), 2.0, 1.0), choose_landmarks(variables.points, _LANDMARKS))
    curved = _orthogonal_to(straight, controls.removed(span(Embeddings(variables.points))))
    spectrum, directions = (each[..., -_SHAPES:] for each in eigen(curved.T @ curved))
    kept = spectrum > 1e-7 * len(curved)
    return straight, curved @ directions[:, kept] / np.sqrt(spectrum[kept])


def _basis(study: Study, controls: _Controls) -> Array:
    """Q. Functions that move nothing would only draw the estimate towards the confounded regression."""
    straight, curved = _shapes(study.instruments, controls)
    of_doses = np.hstack(_shapes(study.treatment, controls))
    rest = _orthogonal_to(np.hstack([straight, curved]), of_doses)
    errors = np.sqrt(np.sum(rest**2, axis=0) / len(study))
    useful: Mask = (np.abs(curved.T @ of_doses) > _MOVES * errors + 1e-9).any(axis=1)
    return np.hstack([straight, curved[:, useful]])


class _Sandwich:
    """Robust covariances of sums over a study's rows, with an `inflation` for what was fitted to them."""

    def __init__(self, study: Study, inflation: float) -> None:
        rows = np.arange(len(study))
        self._members = sparse.csr_array(
            (np.ones(rows.size), (rows if study.clusters is None else study.clusters, rows))
        )
        count = self._members.shape[0]
        self._scale = (inflation * count / (count - 1)) ** 0.5

    def root(self, scores: Array) -> Array:
        """R, with a row for each cluster, such that RᵀR is the covariance of the sums of the columns of `scores`."""
        return np.asarray(self._scale * (self._members @ scores))


class _Observed:
    """The embeddings' `values` and `features`, whitened so that each has the noise of one row.

    That noise is the variance of y − f(x), and so depends on f. Allowing for this, as Anderson and Rubin (1949) do, is
    what keeps a weak instrument from giving a narrow interval. `table` has y and then the features.
    """

    def __init__(
        self, table: Array, basis: Array, sandwich: _Sandwich, n_slopes: int, n_free: float, prior: Array
    ) -> None:
        seen, rest = basis.T @ table, _orthogonal_to(basis, table)
        self._scatter = rest.T @ rest / n_free
        slopes = slice(1, 1 + n_slopes)
        explained = self._scatter[:, slopes] @ np.linalg.pinv(self._scatter[slopes, slopes], 1e-9, hermitian=True)
        self._least_scatter = self._scatter - explained @ self._scatter[slopes]
        pilot = np.zeros(prior.size)
        for _ in range(3):
            gram = (seen[:, 1:] * prior) @ seen[:, 1:].T + _form(self._scatter, pilot) * np.eye(len(seen))
            pilot = prior * (DenseFactor(gram).solve(seen[:, 0]) @ seen[:, 1:])
        self.noise = float(_form(self._scatter, pilot))
        scores = sandwich.root(basis * (rest[:, :1] - rest[:, 1:] @ pilot[:, None]))
        covariance = scores.T @ scores / self.noise + 1e-9 * np.eye(len(seen))
        trust = len(scores) / (len(scores) + _POOLED_UNITS * len(seen))
        covariance = trust * covariance + (1 - trust) * np.diag(covariance).mean() * np.eye(len(seen))
        whitened = DenseFactor(covariance).whitener @ seen
        self.values, self.features = whitened[:, 0], whitened[:, 1:]

    def misfit(self, weights: Array) -> Array:
        return np.asarray(np.sum((self.values - weights @ self.features.T) ** 2, axis=-1))

    def log_likelihood(self, weights: Array) -> Array:
        """With the first stage integrated out, the slope's normalising term counts once, and not for each embedding.

        Counted for each, it would draw the slope towards the confounded regression's, as two-stage least squares does.
        """
        noise, least = _form(self._scatter, weights), _form(self._least_scatter, weights)
        return np.asarray(-(self.misfit(weights) / noise + np.log(noise) + (len(self.values) - 1) * np.log(least)) / 2)


def _form(scatter: Array, weights: Array) -> Array:
    """The variance of y − f(x) for each row of `weights`, from the covariance of y and the features."""
    combination = np.insert(-weights, 0, 1.0, axis=-1)
    return np.asarray(np.sum(combination @ scatter * combination, axis=-1).clip(min=0) + 1e-8)


def _posterior(observed: _Observed, blocks: Indices) -> tuple[Array, Array, Array]:
    """The weights' mean, a root of their covariance and each bend's variance, averaged over the prior's settings.

    `blocks` is 0 for each slope, and numbers the bend that any other feature belongs to.
    """
    bends = np.zeros((1 + blocks.max() * len(_BENDS), blocks.max()))
    for row, (block, variance) in enumerate(product(range(blocks.max()), _BENDS), start=1):
        bends[row, block] = variance
    odds = np.append(max(1, len(bends) - 1), np.ones(len(bends) - 1))
    draws, log_weights = zip(
        *(_importance_sample(observed, np.append(_SLOPE, each)[blocks]) for each in bends), strict=True
    )
    shares = softmax(np.array(log_weights) + np.log(odds)[:, None])
    mean = shares.ravel() @ np.vstack(draws)
    departures = (np.vstack(draws) - mean) * np.sqrt(shares).reshape(-1, 1)
    return mean, covariance_root(departures.T @ departures), shares.sum(axis=1) @ bends


def _importance_sample(observed: _Observed, prior: Array) -> tuple[Array, Array]:
    """Draws of weights whose prior variances are `prior`, and their log importance, whose mean is the evidence.

    Each proposal is the Gaussian posterior for one fixed noise, so the prior cancels from the importance.
    """
    used = np.flatnonzero(prior)
    features, scales = observed.features[:, used] * np.sqrt(prior[used]), np.sqrt(prior[used])
    normals = balanced_normals(used.size, _DRAWS, np.random.default_rng(0))
    noises = observed.noise * np.array(_TEMPERATURES)
    draws, log_evidences = np.zeros((len(noises), normals.shape[1], prior.size)), []
    for some, noise in zip(draws, noises, strict=True):
        factor = DenseFactor(np.eye(used.size) + features.T @ features / noise)
        mean = factor.solve(features.T @ observed.values / noise)
        some[:, used] = scales * (mean + normals.T @ factor.whitener)
        log_evidences.append(
            -(np.sum((observed.values - features @ mean) ** 2) / noise + mean @ mean + factor.logdet) / 2
        )
    pooled = np.vstack(list(draws))
    proposed = logsumexp(-observed.misfit(pooled)[:, None] / noises / 2 - log_evidences, axis=1)
    return pooled, observed.log_likelihood(pooled) - proposed


def _first_stage(doses: Array, basis: Array, controls: _Controls, study: Study, sandwich: _Sandwich) -> FirstStage:
    """`doses` are the treatment's columns, net of the controls."""
    directions = orth(doses, rcond=1e-7)
    seen = basis.T @ directions
    weakest = directions @ eigen(seen.T @ seen)[1][:, 0]
    scores = sandwich.root(basis * _orthogonal_to(basis, weakest)[:, None])
    strength = np.sum((basis.T @ weakest) ** 2) / (np.sum(scores**2) + 1e-12)
    compliers = None
    if study.treatment.widths == study.instruments.widths == (2,):
        offered = controls.removed(study.instruments.points[:, 1:])[:, 0]
        compliers = float(abs(offered @ doses[:, 1]) / (offered @ offered))
    return FirstStage(float(strength), compliers, outer(doses.T @ basis) / len(study))
