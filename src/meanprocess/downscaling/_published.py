"""The published methods, for comparison. Each learns the noise of its values, and so does not reproduce them.

Chau, Bouabid and Sejdinovic (2021) give the deconditional posterior and its variational form; VBAgg is from
Law et al. (2018). The mediator's kernel is fitted by regression, as the default's is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._default import fit_default
from meanprocess.downscaling._mediation import SCATTER, regress
from meanprocess.downscaling._model import depth_for
from meanprocess.downscaling._observed import Observed
from meanprocess.downscaling._options import Request
from meanprocess.downscaling._pipeline import Field, precision
from meanprocess.downscaling._problem import Fitted, Problem, correlation_of
from meanprocess.downscaling._scaling import Scaling
from meanprocess.downscaling._units import Units
from meanprocess.embeddings import Embeddings, StandIns, choose_landmarks, inner
from meanprocess.errors import InputError
from meanprocess.kernels import Gaussian, Kernel, Matern32
from meanprocess.process import Batch, Noise, Posterior, Process, VariationalProcess, learn

MOST_CELLS = 2000
INDUCING_POINTS = 200
# Bags are whole up to this many points in all, and beyond that stand-ins.
_LEARNING_POINTS, _EXACT_POINTS = 1200, 6000


@dataclass(frozen=True, eq=False)
class Published:
    scaling: Scaling
    observed: Observed
    posterior: Posterior

    def predict(self, units: Units, exact: Mask | None = None, request: Request | None = None) -> Field:
        mean, variance = self.posterior.moments(Embeddings(self.scaling(units)), dtype=precision(len(units.points)))
        level, scale = self.observed.level, self.observed.scale
        return Field(
            self.observed.link, level + scale * mean, scale * np.sqrt(variance)[:, None], np.empty((*mean.shape, 0))
        )

    def correlation(self, units: Units) -> Array:
        return correlation_of(self.posterior.covariance(Embeddings(self.scaling(units))))


def fit(problem: Problem, method: str, kernel: Kernel | None) -> Fitted:
    """Any method, by name."""
    if method == "auto":
        return fit_default(problem, kernel)
    seen = problem.observed.seen
    if (count := max(seen.sum(), problem.filled.sum())) > MOST_CELLS:
        raise InputError(
            f"The method {method!r} takes up to {MOST_CELLS:,} cells, but there are {count:,}. Use 'auto'."
        )
    if np.isnan(problem.observed.values[seen]).any():
        raise InputError(f"The method {method!r} needs the same valid cells in every slice. Use 'auto'.")
    solve = {"deconditional": deconditional, "variational": variational, "vbagg": vbagg, "kriging": kriging}[method]
    return Published(problem.scaling, problem.observed, solve(problem, kernel))


def deconditional(problem: Problem, kernel: Kernel | None, inducing: int | None = None) -> Posterior:
    """Each value observes Σₐ Aₐⱼ μₐ, the covariates' embedding given its mediator."""
    seen = np.flatnonzero(problem.observed.seen)
    bags, mix = (seen, None) if problem.mediator is None else (problem.donors, mediation_operator(problem, seen))
    return _fit_bags(problem, kernel, bags, mix, problem.observed.standard[seen], _noise(problem, seen), inducing)


def variational(problem: Problem, kernel: Kernel | None) -> Posterior:
    return deconditional(problem, kernel, INDUCING_POINTS)


def vbagg(problem: Problem, kernel: Kernel | None) -> Posterior:
    """On unmatched data, each bag is first given a value by regressing the values on the mediator."""
    if problem.mediator is None:
        return variational(problem, kernel)
    inputs, seen = problem.mediator.inputs(problem.scaling), problem.observed.seen
    first_stage = regress(inputs[seen], problem.observed.standard[seen], problem.roles.position)[1]
    values = first_stage.mean(Embeddings(inputs[problem.donors]))
    return _fit_bags(problem, kernel, problem.donors, None, values, SCATTER, INDUCING_POINTS)


def kriging(problem: Problem, kernel: Kernel | None) -> Posterior:
    """Each cell is a point: on a map its centre, and in a table its mean covariates."""
    seen, position = np.flatnonzero(problem.observed.seen), problem.roles.position
    if position:
        points = np.zeros((seen.size, problem.units.points.shape[1]))
        points[:, : problem.roles.n_position] = problem.scaling.of_points(problem.centres[seen])
    else:
        means = problem.units.weights @ problem.scaling(problem.units)
        points = means[seen] if problem.mediator is None else mediation_operator(problem, seen) @ means[problem.donors]
    columns = position or problem.roles.covariates
    data = Batch(Embeddings(points), problem.observed.standard[seen], _noise(problem, seen))
    process = Process(kernel or Matern32([1.0] * len(columns), columns=columns), noise_scales=(0.01,))
    return learn(process, [data], tolerance=0.1)[0].condition(*data[:3])


def mediation_operator(problem: Problem, cells: Indices) -> Array:
    """Aᵀ = ℓ(ỹ, y) (ℓ(y, y) + NλI)⁻¹, of shape (len(cells), n_donors)."""
    assert problem.mediator
    inputs, donors = problem.mediator.inputs(problem.scaling), problem.donors
    means = (problem.units.weights[donors] @ problem.scaling(problem.units))[:, problem.roles.n_position :]
    process, posterior = regress(inputs[donors], means, problem.roles.position)
    return (
        inner(process.kernel, Embeddings(inputs[cells]), posterior.basis) @ posterior.reduction.T @ posterior.reduction
    )


def _noise(problem: Problem, cells: Indices) -> Noise:
    return replace(SCATTER, known=problem.observed.variance[cells].mean(axis=1))


def _fit_bags(
    problem: Problem,
    kernel: Kernel | None,
    bags: Indices,
    mix: Array | None,
    values: Array,
    noise: Noise,
    inducing: int | None,
) -> Posterior:
    points, weights = problem.scaling(problem.units), problem.units.weights[bags]
    stand_ins = StandIns(points, weights, depth_for(bags.size, _EXACT_POINTS), problem.scaling.metric)

    def observed_at(most: int) -> Embeddings:
        whole = Embeddings(points, weights).take(slice(None))
        each = whole if weights.nnz <= most else stand_ins.take(np.arange(bags.size), depth_for(bags.size, most))
        return replace(each, mix=mix)

    kernel, sketch = kernel or _kernel(problem), observed_at(_LEARNING_POINTS)
    process = Process(kernel, noise_scales=(0.01,))
    if inducing:
        process = VariationalProcess(kernel, noise_scales=(0.01,), landmarks=choose_landmarks(sketch.points, inducing))
    process = learn(process, [Batch(sketch, values, noise)], tolerance=0.1)[0]
    return process.condition(observed_at(_EXACT_POINTS), values, noise)


def _kernel(problem: Problem) -> Kernel:
    """The paper's: Gaussian in the covariates, plus Matérn in position."""
    position, covariates = problem.roles.position, problem.roles.covariates
    parts: list[Kernel] = [Matern32([1.0] * len(position), columns=position)] if position else []
    parts += [Gaussian([1.0] * len(covariates), columns=covariates)] if covariates else []
    return sum(parts[1:], parts[0])
