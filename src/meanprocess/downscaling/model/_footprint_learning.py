"""How wide a source's footprint is, by the evidence of a screening model on a few patches of its cells.

    value = level + Σ slope(s) · covariate + residual(s) + error

The covariates and the residual are each seen through a footprint. A smooth residual shows nothing by itself, since the
field may be as smooth as that. What shows a footprint is that the values follow a covariate's blur, and not its cells.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import softmax

from meanprocess._types import Array, Indices
from meanprocess.downscaling._groups import alike_columns
from meanprocess.downscaling.model._footprints import Footprint
from meanprocess.downscaling.model._units import CELLS_PER_UNIT, cell_means
from meanprocess.embeddings import Embeddings, inner
from meanprocess.kernels import Gaussian, Matern12, Matern32
from meanprocess.linalg import DenseFactor

# The widths that are tried first, in cells.
WIDTHS = (0.0, 0.3, 0.5, 0.75, 1.0, 1.4)
# Log Bayes factors. A search costs as much as a small map, so a hint against it, or too little promise, rules it out.
_HINT, _PROMISE = 2.0, 7.0
# The evidence that is decisive for a footprint, and that which shows a covariate's direct effect.
_DECISIVE, _DIRECT = 15.0, 5.0
# Up to this many fine units of blur can be the fine sensor's own, and belong to the field.
_SENSOR_BLUR = 1.5
# The screening model is not the truth, so its evidence for one width over another counts for this share.
_TEMPERING = 0.25
# Every slice repeats the same terrain, so together they count as one.
_INDEPENDENT_SLICES, _MOST_COVARIATES, _STEPS = 1, 4, 20
_RESIDUALS, _SLOPES = (Matern12(0.6), Matern32(0.4)), Gaussian(0.5)
# Beside components whose variances sum to one: the level's, the least error's, and a negligible error's.
_LEVEL, _LEAST_ERROR, _SMALL_ERROR = 30.0, 1e-6, 1e-4


class Width(NamedTuple):
    """A footprint's posterior `mean` and `std`, in cells.

    A row whose footprint has a share u out of sight has 1 + `edge` · u² times the usual error variance.
    """

    mean: float = 0.0
    std: float = 0.0
    edge: float = 0.0


class Screen:
    """One patch. The columns of the `footprint`'s parts are position and then covariates, and it is the widest to try.

    `values` has shape (n_rows, n_slices), and `unseen` is each row's share out of sight.
    """

    def __init__(self, footprint: Footprint, values: Array, unseen: Array, n_position: int, spacing: float) -> None:
        self._footprint, self._values, self._unseen = footprint, values[footprint.rows], unseen[footprint.rows]
        self._filled = footprint.parts.mass.ravel() > 0
        means = footprint.parts.points[self._filled]
        self._places = (means[:, :n_position] - means[0, :n_position]) / (CELLS_PER_UNIT * spacing)
        everywhere = np.ones((1, len(means)))
        departures = means[:, n_position:] - cell_means(everywhere, means[:, n_position:])
        spread = np.sqrt(cell_means(everywhere, departures**2))
        self._covariates = departures / np.where(spread > 1e-10 * np.abs(means[0, n_position:]), spread, np.inf)
        self._weights, self._residuals = cache(self._weights_at), cache(self._residuals_at)

    def _weights_at(self, width: float) -> Array:
        return np.asarray(self._footprint.weights(width).toarray()[:, self._filled])

    def _seen(self, width: float) -> Array:
        return np.nan_to_num(cell_means(self._weights(width), self._covariates))

    @cached_property
    def _laplacian(self) -> Array:
        """Each row less the mean of its four neighbours, where it has them all."""
        cells = self._footprint.cells[self._footprint.rows]
        beside = (self._footprint.lattice.around(cells, 1).reshape(-1, 9)[:, 1::2, None] == cells).sum(axis=1)
        return np.asarray((np.eye(cells.size) - beside / 4)[beside.sum(axis=1) == 4])

    def hints(self, width: float) -> Array:
        """For each covariate, the log likelihood ratio for a regression of the values' Laplacian on its own."""
        whole = np.abs(self._laplacian) @ np.isnan(self._values) == 0
        y, x = whole * (self._laplacian @ np.nan_to_num(self._values)), self._laplacian @ self._seen(width)
        explained = (x.T @ y) ** 2 / ((x**2).T @ whole * np.sum(y**2, axis=0) + 1e-300)
        ratios = -np.log1p(-explained.clip(max=1 - 1e-9)) @ (whole.sum(axis=0) - 1).clip(min=0) / 2
        return np.asarray(ratios * min(1, _INDEPENDENT_SLICES / y.shape[1]))

    def _residuals_at(self, width: float) -> list[Array]:
        used = self._weights(width).any(axis=0)
        return [inner(each, Embeddings(self._places[used], self._weights(width)[:, used])) for each in _RESIDUALS]

    @cached_property
    def _slices(self) -> list[tuple[Indices, Array]]:
        """Sets of rows, each with the slices that see just those and vary there, about their means."""
        seen = np.isfinite(self._values)
        found: list[tuple[Indices, Array]] = []
        for own in alike_columns(seen):
            rows = np.flatnonzero(seen[:, own[0]])
            y = self._values[np.ix_(rows, own)]
            if (varied := (y != y[:1]).any(axis=0)).any():
                found.append((rows, y[:, varied] - y[:, varied].mean(axis=0)))
        return found

    def fit(self, covariates: Indices, blurs: Sequence[float], width: float) -> tuple[float, Array]:
        """The log evidence, with the covariates seen at each of the `blurs` and the residual at this `width`.

        Also the variances of the error, and of its part at the edges. Each slice's amplitude is integrated out.
        """
        x = np.hstack([self._seen(blur)[:, covariates] for blur in blurs])
        varying = x @ x.T * inner(_SLOPES, Embeddings(self._weights(0.0) @ self._places))
        errors = np.eye(len(x)), np.diag(self._unseen**2)
        grams = np.array([*errors, varying, *self._residuals(width), *(np.outer(each, each) for each in x.T)])
        variances = np.append([1e-3, 1e-2, 0.1], np.full(len(grams) - 3, 0.3))
        groups = [(y, grams[:, rows][:, :, rows].reshape(len(grams), -1)) for rows, y in self._slices]
        for _ in range(_STEPS):
            evidence, found, expected = 0.0, np.zeros(variances.size), np.zeros(variances.size)
            for y, flat in groups:
                factor = DenseFactor((variances @ flat).reshape(len(y), -1) + _LEAST_ERROR * np.eye(len(y)) + _LEVEL)
                alpha = factor.inverse @ y
                amplitude = np.mean(alpha * y, axis=0)
                evidence -= np.sum(len(y) * np.log(amplitude) + factor.logdet) / 2
                found += flat @ (alpha / amplitude @ alpha.T).ravel()
                expected += y.shape[1] * (flat @ factor.inverse.ravel())
            # The evidence is stationary where αᵀGα = tr S⁻¹G for each Gram matrix G (MacKay 1992).
            variances = variances * (found.clip(min=0) + 1e-9) / (expected.clip(min=0) + 1e-9)
            variances /= variances.sum()
        return evidence * min(1, _INDEPENDENT_SLICES / self._values.shape[1]), variances[:2]


class _Screening:
    def __init__(self, screens: Sequence[Screen], widths: Sequence[float]) -> None:
        hints = np.array([sum(each.hints(width) for each in screens) for width in widths])
        self.hints = hints.max(axis=1, initial=0)
        self._screens, self._covariates = screens, np.argsort(-hints.max(axis=0), kind="stable")[:_MOST_COVARIATES]
        self._fits = cache(lambda blurs, width: [each.fit(self._covariates, blurs, width) for each in self._screens])

    def evidence(self, blurs: tuple[float, ...], width: float) -> float:
        return sum(evidence for evidence, _ in self._fits(blurs, width))

    def promising(self) -> bool:
        """Whether the covariates do better blurred: a little, as by regridding, or by a cell, as in a model."""
        if self.hints[0] > self.hints[1:].max() + _HINT:
            return False
        trials = (min(WIDTHS[1 + self.hints[1:].argmax()], 0.5), 1.0)
        return any(self.evidence((blur,), 0.0) > self.evidence((0.0,), 0.0) + _PROMISE for blur in trials)

    def edge(self, width: float) -> float:
        inside, at_edges = np.mean([errors for _, errors in self._fits((width,), width)], axis=0)
        return float(at_edges / (inside + _SMALL_ERROR))

    def posterior(self) -> tuple[float, float, float]:
        """Given that there is a footprint: the likeliest width that was tried, and the mean and spread of them all."""
        tried = {width: self.evidence((width,), width) for width in WIDTHS}
        for _ in range(2):
            widths = sorted(tried)
            best = max(range(1, len(widths)), key=lambda place: tried[widths[place]])
            for other in widths[best - 1 : best + 2]:
                between = (other + widths[best]) / 2
                tried[between] = self.evidence((between,), between)
        widths, every = sorted(tried), np.linspace(0, WIDTHS[-1], 281)
        belief = softmax(_TEMPERING * make_interp_spline(widths, [tried[each] for each in widths], k=2)(every))
        mean = belief @ every
        return max(widths[1:], key=tried.__getitem__), float(mean), float(np.sqrt(belief @ (every - mean) ** 2))


def given_width(screens: Sequence[Screen], width: float) -> Width:
    return Width(width, 0.0, _Screening(screens, [width]).edge(width))


def learned_width(screens: Sequence[Screen], side: float) -> Width:
    """Zero, unless the evidence is decisive. A cell is about `side` fine units across."""
    screening = _Screening(screens, WIDTHS)
    if not screening.promising():
        return Width()
    best, mean, std = screening.posterior()

    def evidence(*blurs: float) -> float:
        """The residual may be rough or smooth, whatever the covariates are."""
        return max(screening.evidence(blurs, width) for width in (0.0, best))

    blurred = evidence(best)
    if blurred < evidence(0.0) + _DECISIVE:
        return Width()
    if best * side <= _SENSOR_BLUR and screening.evidence((best,), best) < screening.evidence((best,), 0.0) + _DECISIVE:
        return Width()
    # A covariate that acts directly, and through its surroundings too, looks like a narrower blur of it.
    if any(evidence(0.0, wider) > blurred + _DIRECT for wider in WIDTHS if best < wider < 2.5 * best):
        return Width()
    return Width(round(mean, 2), round(std, 3), screening.edge(best))
