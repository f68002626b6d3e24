"""The published methods. Each learns the noise of its values, and so does not reproduce them.

Chau, Bouabid and Sejdinovic (2021) give the deconditional posterior and its variational form; VBAgg is from
Law et al. (2018). Each is a model with one process, whose observations carry their own points.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices
from meanprocess.downscaling._groups import depth_for
from meanprocess.downscaling._mediation import SCATTER, Mediator, mediator_kernel, regress
from meanprocess.downscaling.model import Component, Residuals, RowError, Scaling, Structure, Units
from meanprocess.embeddings import Embeddings, Quadrature, choose_landmarks, inner, inner_gradient
from meanprocess.errors import InputError
from meanprocess.kernels import Gaussian, Kernel, Matern32
from meanprocess.linalg import DenseFactor
from meanprocess.process import Batch, Noise, Process, VariationalProcess, conditional_weights, learn, maximize

MOST_CELLS = 2000
INDUCING_POINTS = 500
# Bags are whole up to this many points in all, and beyond that quadrature points.
_LEARNING_POINTS, EXACT_POINTS = 1200, 6000
_SPREAD = 1.5


def check_size(method: str, residuals: Residuals, bags: Indices) -> None:
    seen = residuals.observations.seen
    if (count := max(seen.sum(), bags.size)) > MOST_CELLS:
        raise InputError(
            f"The method {method!r} takes up to {MOST_CELLS:,} cells, but there are {count:,}. Use 'auto'."
        )


class Published:
    """One scene, as a method sees it. `units` are those of the `bags`: the observed cells, or a mediator's donors."""

    def __init__(
        self, method: str, residuals: Residuals, units: Units, scaling: Scaling, mediator: Mediator | None
    ) -> None:
        self.method, self.units, self.scaling, self.mediator = method, units, scaling, mediator
        observed, self.bags = residuals.observations, units.filled
        self.seen = np.flatnonzero(observed.seen)
        observed = replace(observed, exact=observed.exact & False, nugget=np.ones(len(observed)))
        self.residuals = replace(residuals, observations=observed)
        points, weights = scaling(units), units.weights[self.bags]
        depth = 14 if weights.nnz <= _LEARNING_POINTS else depth_for(self.bags.size, _LEARNING_POINTS)
        self.sketch = Quadrature(points, weights, depth, scaling.metric).take(np.arange(self.bags.size), depth)

    @property
    def _deconditions(self) -> bool:
        on_map = self.method == "kriging" and self.scaling.columns.position
        return self.mediator is not None and self.method != "vbagg" and not on_map

    def learn(self, kernel: Kernel | None) -> tuple[list[Component], list[Process]]:
        """The components, and any regression on the mediator."""
        position, regressions = self.scaling.columns.position, []
        process = Process(kernel or self._kernel(), noise_scales=(0.01,))
        if self.mediator and self.method == "vbagg":
            inputs = self.mediator.inputs(self.scaling)[self.seen]
            regressions = [regress(inputs, np.nan_to_num(self.residuals.standard[self.seen]), position)[0]]
        landmarks = None
        if self.method in ("variational", "vbagg"):
            landmarks = choose_landmarks(self.sketch.points, INDUCING_POINTS)
            process = VariationalProcess(process.kernel, noise_scales=(0.01,), landmarks=landmarks)
        learned = process
        for _ in range(2 if self._deconditions else 1):
            if self._deconditions:
                regressions = [self._embedding_regression(inner(learned.kernel, self.sketch))]
            residuals = self.observed(learned.kernel, regressions)
            learned = learn(process, self._batches(residuals), spread=_SPREAD, tolerance=0.1)[0]
        structure = Structure(learned.kernel, landmarks=landmarks)
        return [structure, RowError(learned.noise_scales[0], source=0)], regressions

    def _batches(self, residuals: Residuals) -> list[Batch]:
        observed, batches = residuals.observations, []
        assert observed.carried
        for slices, rows in list(residuals.groups())[:12]:
            if self.method == "kriging":
                at = Embeddings(observed.carried.weights[rows] @ self.scaling(observed.carried))
            elif observed.mix is None:
                at = self.sketch.take(np.searchsorted(self.bags, rows))
            else:
                at = self.sketch.combine(observed.mix[rows][:, self.bags].toarray())
            noise = Noise(residuals.variance[rows, slices[0]], SCATTER.parts)
            batches += [Batch(at, residuals.standard[np.ix_(rows, slices)], noise)] * bool(rows.size)
        return batches

    def observed(self, kernel: Kernel, regressions: Sequence[Process]) -> Residuals:
        """The observations that the method conditions on."""
        residuals, observed = self.residuals, self.residuals.observations
        if self.method == "kriging":
            return replace(residuals, observations=observed.carrying(self._as_points(regressions)))
        observed = observed.carrying(self.units)
        if self._deconditions:
            # Each value observes Σₐ Aₐⱼ μₐ, the covariates' embedding given its mediator, and that is not exact.
            operator = self._operator(regressions[0])
            places = np.repeat(self.seen, self.bags.size), np.tile(self.bags, self.seen.size)
            mix = sparse.csr_array((operator.ravel(), places), (len(observed),) * 2)
            error = self._embedding_error(regressions[0], inner(kernel, self.sketch))[0]
            return replace(residuals, observations=replace(observed, mix=mix), variance=residuals.variance + error)
        if self.mediator:
            # VBAgg first gives each bag a value, by regressing the values on the mediator.
            inputs, standard = self.mediator.inputs(self.scaling), np.full(residuals.standard.shape, np.nan)
            for slices, rows in residuals.groups():
                if rows.size:
                    posterior = regress(inputs[rows], residuals.standard[np.ix_(rows, slices)], [], regressions[0])[1]
                    standard[np.ix_(self.bags, slices)] = posterior.mean(Embeddings(inputs[self.bags]))
            observed = replace(observed, values=residuals.level + residuals.scale * standard)
            return replace(residuals, observations=observed, standard=standard, variance=np.zeros_like(standard))
        return replace(residuals, observations=observed)

    def _as_points(self, regressions: Sequence[Process]) -> Units:
        """Kriging takes each cell as a point: on a map its centre, and in a table its mean covariates."""
        observed, n_position = self.residuals.observations, self.scaling.columns.n_position
        means = self.sketch.apply(self.sketch.points)
        if n_position:
            points = np.tile(self.scaling.centre, (self.seen.size, 1))
            points[:, :n_position] = observed.centres[self.seen]
        else:
            points = self.scaling.undo(self._operator(regressions[0]) @ means if regressions else means)
        return Units.in_cells(points, self.seen, len(observed))

    def _operator(self, regression: Process) -> Array:
        """Aᵀ = ℓ(ỹ, y) (ℓ(y, y) + NλI)⁻¹, of shape (n_values, n_bags)."""
        assert self.mediator
        inputs = self.mediator.inputs(self.scaling)
        posterior = regression.condition(Embeddings(inputs[self.bags]), np.zeros(self.bags.size), SCATTER)
        return conditional_weights(posterior, Embeddings(inputs[self.seen]))

    def _embedding_error(self, regression: Process, gram: Array) -> tuple[float, Array]:
        """The bags' mean leave-one-out error in the kernel's own norm, and its gradient.

        With G = (ℓ(y, y) + NλI)⁻¹ and R = diag(G)⁻¹G, that is tr(R `gram` Rᵀ) / N.
        """
        assert self.mediator
        at, ridge = Embeddings(self.mediator.inputs(self.scaling)[self.bags]), regression.noise_scales[0]
        inverse = DenseFactor(inner(regression.kernel, at) + ridge * np.eye(len(at))).inverse
        diagonal, pulled = inverse.diagonal(), gram @ inverse
        errors = np.sum(inverse * pulled, axis=0) / diagonal**2
        by_inverse = (pulled / diagonal**2 - np.diag(errors / diagonal)) / len(at)
        slope = -inverse @ (by_inverse + by_inverse.T) @ inverse
        gradient = np.append(inner_gradient(regression.kernel, at, None, slope), ridge * np.trace(slope))
        return max(float(errors.mean()), 1e-12), gradient

    def _embedding_regression(self, gram: Array) -> Process:
        """ℓ and λ must predict the whole embedding, position included, and not only the mean covariates."""
        assert self.mediator
        width = self.mediator.inputs(self.scaling).shape[1]
        start = Process(mediator_kernel(width, self.scaling.columns.position), noise_scales=(0.05,))

        def objective(theta: Array) -> tuple[float, Array]:
            (error, gradient), strain = (
                self._embedding_error(start.with_theta(theta), gram),
                (theta - start.theta) / 2.5,
            )
            weight = self.bags.size / 2
            return -weight * np.log(error) - float(strain @ strain) / 2, -weight * gradient / error - strain / 2.5

        return start.with_theta(maximize(objective, start.theta, start.bounds, tolerance=0.2)[0])

    def _kernel(self) -> Kernel:
        """The paper's: Gaussian in the covariates, plus Matérn in position. Kriging has a Matérn alone."""
        position, covariates = self.scaling.columns.position, self.scaling.columns.groups
        if self.method == "kriging":
            return Matern32([1.0] * len(position or covariates), columns=position or covariates)
        parts: list[Kernel] = [Matern32([1.0] * len(position), columns=position)] if position else []
        parts += [Gaussian([1.0] * len(covariates), columns=covariates)] if covariates else []
        return sum(parts[1:], parts[0])
