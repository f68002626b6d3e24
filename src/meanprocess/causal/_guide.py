"""A curve that starts from a model of the mediator itself: y = μ(x, z) + ε.

A mediator often follows the dose simply while the outcome follows the mediator in a wave or a step. Regressing their
composition throws that simplicity away, most of all at the pairs (x, z) that an intervention asks about and the data
lack. So the first guess is f̃(μ), where f̃(m) is the mean of f(m + ε). A further regression finds what the guess misses,
so the model need not be true.
"""

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix
from meanprocess.causal._estimates import Estimates, Moments
from meanprocess.causal._link import Link
from meanprocess.causal._priors import stage_kernel
from meanprocess.causal._regression import regress
from meanprocess.causal._stage import Stage
from meanprocess.causal._variables import TreatmentStudy
from meanprocess.embeddings import Embeddings

_GRID_POINTS, _ERROR_QUANTILES, _FEWEST_DRAWS = 512, 256, 64
_MOST_CONTEXTS, _CROSSED_POINTS = 128, 1000
_FEWEST_VALUES = 10


def can_guide(study: TreatmentStudy) -> bool:
    """It takes a range of doses, independent rows, and an f of one continuous mediator, which a table can hold."""
    if study.shared or study.frontdoor or study.clusters is not None:
        return False
    parts = (study.treatment, study.mediators)
    return all(part.widths == (1,) and np.unique(part.points).size >= _FEWEST_VALUES for part in parts)


def mediator_grid(study: TreatmentStudy) -> Array:
    """Where to tabulate f. An intervention can take the mediator beyond what was seen."""
    low, high = study.mediators.points.min(), study.mediators.points.max()
    return np.linspace(low - (high - low), high + (high - low), _GRID_POINTS)


class _MediatorModel:
    """μ: its `fitted` values, the `errors` ε that they leave, and draws of it under an intervention."""

    def __init__(self, study: TreatmentStudy, rng: np.random.Generator) -> None:
        doses, contexts, mediator = study.treatment.points, study.adjust.points, study.mediators.points[:, 0]
        self._centre, scale = mediator.mean(), mediator.std()
        crossed = rng.uniform(1.1 * doses.min(), 1.1 * doses.max(), _CROSSED_POINTS)
        fit = regress(
            stage_kernel(study.treatment, study.adjust, free_slope=True, additive=True),
            np.hstack([doses, contexts]),
            lambda rows: Estimates.known((mediator[rows] - self._centre) / scale),
            None,
            rng,
            used_at=np.column_stack([crossed, rng.choice(contexts, _CROSSED_POINTS)]),
        )
        self._span, self.errors = fit.span, scale * fit.residuals
        self.fitted = mediator - self.errors
        self._draws = scale * (fit.weights.mean[:, None] + fit.root @ _balanced_normals(len(fit.root), rng))

        # An even sample along the context's own effect on the mediator stands in for all the rows.
        pool = contexts if study.adjust else contexts[:1]
        order = np.argsort(fit.mean(np.column_stack([np.zeros(len(pool)), pool])).round(9), kind="stable")
        count = min(len(pool), _MOST_CONTEXTS)
        self._contexts = pool[order[((np.arange(count) + 0.5) * len(pool) / count).astype(np.intp)]]

    def draws(self, dose: float) -> Array:
        """Of shape (n_contexts, n_draws). Every dose sees the same draws of the function."""
        points = np.column_stack([np.full(len(self._contexts), dose), self._contexts])
        return np.asarray(self._centre + self._span(Embeddings(points)) @ self._draws)


class GuidedCurve:
    def __init__(self, study: TreatmentStudy, link: Link, rng: np.random.Generator) -> None:
        self._grid, self._n_rows = mediator_grid(study), len(study.treatment)
        self._model = model = _MediatorModel(study, rng)
        errors = np.quantile(model.errors, (np.arange(_ERROR_QUANTILES) + 0.5) / _ERROR_QUANTILES)
        errors += model.errors.mean() - errors.mean()
        self._smoothed = link.at(self._grid[:, None]).mapped(self._averaging(self._grid[:, None] + errors))
        slope = Estimates(*(np.gradient(member, self._grid, axis=0) for member in self._smoothed))

        def remainder(rows: Indices) -> Estimates:
            """f(y) less the guess, and less the first-order effect of ε, which the draws of μ already count."""
            less = -self._averaging(model.fitted[rows, None])
            return link(rows).plus(self._smoothed.mapped(less)).plus(slope.mapped(less * model.errors[rows, None]))

        self._remainder = Stage(study.treatment, study.adjust, remainder, None, rng)

    def moments(self, doses: Array) -> Moments:
        weights, by_draw, by_context = map(np.array, zip(*map(self._guess, doses[:, 0]), strict=True))
        rest = self._remainder.estimates(doses)
        # Both parts rest on the same f, so their errors from the second study add before they are squared.
        whole = self._smoothed.mapped(weights)._replace(first=np.zeros_like(rest.first)).plus(rest)
        whole = whole.widened(_scatter_root(by_draw), _scatter_root(by_context) / self._n_rows**0.5)
        return Moments.of(whole, self._remainder.left_out(doses, doses))

    def _guess(self, dose: float) -> tuple[Array, Array, Array]:
        """The weights on the grid that give the mean guess, and the guess by draw and by context."""
        means = self._model.draws(dose)
        guesses = np.interp(means, self._grid, self._smoothed.mean)
        return self._averaging(means.reshape(1, -1)).toarray()[0], guesses.mean(axis=0), guesses.mean(axis=1)

    def _averaging(self, values: Array) -> Matrix:
        """The weights on the grid that average a function over each row of `values`, by linear interpolation."""
        grid, (n_rows, count) = self._grid, values.shape
        position = ((values - grid[0]) / (grid[1] - grid[0])).clip(0, grid.size - 1 - 1e-9)
        left = position.astype(np.intp)
        entries = np.hstack([left + 1 - position, position - left]).ravel() / count
        columns = np.hstack([left, left + 1]).ravel()
        return sparse.csr_array((entries, columns, 2 * count * np.arange(n_rows + 1)), (n_rows, grid.size))


def _balanced_normals(size: int, rng: np.random.Generator) -> Array:
    """Draws, in columns, whose mean is exactly zero and whose covariance is exactly the identity."""
    count = max(_FEWEST_DRAWS, size)
    half = np.linalg.qr(rng.normal(size=(count, size)))[0].T * count**0.5
    return np.hstack([half, -half])


def _scatter_root(samples: Array) -> Array:
    return np.asarray((samples - samples.mean(axis=1, keepdims=True)) / samples.shape[1] ** 0.5)
