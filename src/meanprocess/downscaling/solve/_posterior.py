"""The posterior given the rows that one tile sees, in one window of slices. It is behind the link, and standardised."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from meanprocess._types import Array, Indices
from meanprocess.downscaling._groups import alike_columns, evenly
from meanprocess.downscaling.model import (
    FIELD,
    LEAST_VARIANCE,
    STATE_MEMORIES,
    Component,
    Local,
    Model,
    Points,
    Residuals,
    Rows,
    dense,
)
from meanprocess.downscaling.solve._likelihoods import Solution, bounded, counted
from meanprocess.downscaling.solve._smoother import Query, Smoother
from meanprocess.downscaling.solve._steps import Cross, DenseSteps, LandmarkSteps, Solver, Steps
from meanprocess.embeddings import Nystroem, squared_norms

# A window has up to so many slices that share a few factorisations, or so many that each have their own.
ALIKE_SLICES, _UNLIKE_SLICES = 1024, 64
# The smoother keeps about this many numbers. Beyond its own steps it sees the next few, and a sample of the rest.
_SMOOTHER_VALUES, _MARGIN_STEPS, _FAR_STEPS = 3e7, 16, 64
# A corrected source's squared residual counts as this at most. Beyond it the source has drifted, and not the field.
_MOST_DRIFT = 3.0


class Window(NamedTuple):
    """`slices` that are solved together, for the sake of its `own`. If `linked`, they are one record's, in order."""

    slices: Indices
    own: Indices
    linked: bool


def windows(model: Model, residuals: Residuals) -> list[Window]:
    """Where every step sees the same rows, the others add little or nothing, so each step is solved by itself."""
    seen, found, alone = np.isfinite(residuals.standard), [], np.ones(residuals.level.size, bool)
    used = np.any([component.shares for component in model.prior.components], axis=0)
    n_states = np.count_nonzero(used[STATE_MEMORIES])
    for steps in residuals.timeline.records() if n_states else []:
        steps = steps[residuals.scale[steps] > 0]
        if steps.size > 1 and (model.poisson or (seen[:, steps] != seen[:, steps[:1]]).any()):
            alone[steps] = False
            most = max(int(_SMOOTHER_VALUES / len(seen) ** 2 / (2 * n_states + 2)), 2 * _FAR_STEPS)
            source = residuals.observations.source
            present = np.sum([seen[source == each][:, steps].any(axis=0) for each in np.unique(source)], axis=0)
            fullest = np.flatnonzero(present == present.max())
            for own in np.array_split(np.arange(steps.size), -(-steps.size // most)):
                near = np.arange(max(own[0] - _MARGIN_STEPS, 0), min(own[-1] + 1 + _MARGIN_STEPS, steps.size))
                found.append(
                    Window(steps[np.union1d(near, fullest[evenly(fullest.size, _FAR_STEPS)])], steps[own], True)
                )
    if (slices := np.flatnonzero(alone)).size:
        few = not model.poisson and len(alike_columns(residuals.known[:, slices])) <= _UNLIKE_SLICES
        runs = np.array_split(slices, -(-slices.size // (ALIKE_SLICES if few else _UNLIKE_SLICES)))
        found += [Window(run, run, False) for run in runs]
    return found


class LeaveOneOut(NamedTuple):
    """By row and slice: the squared standardised residual given all other values, how much it counts, and the
    precision that it was standardised by."""

    squares: Array
    weights: Array
    precision: Array


class Question(NamedTuple):
    """The `components` of what is asked, at the `wanted` places among the slices, of points `tied` to these rows."""

    components: list[Component]
    wanted: Indices
    tied: Indices


class TilePosterior:
    """Values are divided by their source's gain, so that every row sees the field itself.

    `amplitude` turns the leave-one-out residuals into the factor on the variance at each row.
    """

    def __init__(
        self,
        model: Model,
        rows: Rows,
        residuals: Residuals,
        linked: bool,
        question: Question,
        amplitude: Callable[[LeaveOneOut], Array],
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.model, self.rows, self.residuals, self.question = model, rows, residuals, question
        self._linked, self._amplitude, self._dtype = linked, amplitude, dtype
        self._smooth = [each for each in question.components if not isinstance(each, Local)]
        self._local = [each for each in question.components if isinstance(each, Local)]
        self.gain = model.prior.gain(rows)
        self.solution = self._solution()

    def _solution(self) -> Solution:
        model, residuals, gain = self.model, self.residuals, self.gain[:, None]
        if model.poisson:
            return counted(self._solver, residuals, self._inside)
        values, known = (residuals.standard - model.prior.offset(self.rows)[:, None]) / gain, residuals.known / gain**2
        solver = self._solver(known)
        solution = Solution(solver, known, solver.solve(values))
        if not model.link.bounded or model.published:
            return solution
        true = np.array([not (source.corrected or source.linearised) for source in model.sources])[self.rows.source]
        return bounded(solution, values, residuals, model.link, true, self._inside)

    def _gram(self, component: Component) -> Array:
        if component is self.model.prior.structure and self.probed and self.model.columns.position:
            gram = self.rows.at.apply(self._to_probes.T)
            # Single precision leaves errors of this size, which the factorisation must not take for information.
            return np.asarray((gram + gram.T) / 2 + 1e-7 * np.diag(gram.diagonal()))
        gram = component.gram(self.rows)
        if component.source == FIELD:
            return gram
        return np.asarray(gram / (self.gain**2 if gram.ndim == 1 else np.outer(self.gain, self.gain)))

    @cached_property
    def _grams(self) -> list[Array]:
        return [dense(self._gram(component)) for component in self.model.prior.components]

    def _solver(self, known: Array) -> Solver:
        if not self._linked:
            return self.steps(known, self.question.wanted)
        prior, (_, wanted, tied) = self.model.prior, self.question
        covariances = np.tensordot(np.transpose([each.shares for each in prior.components]), self._grams, 1)
        query = Query(wanted, prior.structure.shares, [each.shares for each in self._local], tied)
        return Smoother(covariances, known + LEAST_VARIANCE, prior.memory, self.residuals.timeline.days, query)

    def steps(self, known: Array, wanted: Indices) -> Steps:
        """A solver that takes each slice by itself."""
        others = self.model.prior.components[1:]
        if self.model.prior.structure.landmarks is None:
            return DenseSteps(np.sum(self._grams, axis=0), known + LEAST_VARIANCE, wanted)
        diagonal = sum((self._gram(component) for component in others), np.zeros(self.gain.size))
        return LandmarkSteps(*self._projection, diagonal, known + LEAST_VARIANCE, wanted)

    @cached_property
    def alone(self) -> Steps:
        """The wanted slices, each by itself, with the error that the likelihood settled on."""
        wanted = self.question.wanted
        return self.steps(self.solution.known[:, wanted], np.arange(wanted.size))

    @cached_property
    def _projection(self) -> tuple[Array, Array]:
        structure = self.model.prior.structure
        assert structure.landmarks is not None
        span = Nystroem(structure.kernel, structure.landmarks)
        return span(self.rows.at), span.factor.whitener

    def cross(self, points: Points) -> Cross:
        first, *rest = (component.cross(self.rows, points, self._dtype) for component in self._smooth)
        local = [component.cross(self.rows, points) for component in self._local]
        return Cross(sum(rest, first), np.reshape(local, (len(local), len(points.x))), points.row)

    def _weights(self, solution: Solution, component: Component) -> Array:
        return solution.solver.carried(component.shares, solution.alpha)

    @cached_property
    def _wanted_weights(self) -> list[Array]:
        """Those of the smooth components, and of each local one."""
        smooth, *local = (
            self._weights(self.solution, each)[:, self.question.wanted] for each in (self._smooth[0], *self._local)
        )
        return [self.solution.solver.spanned(smooth), *local]

    def mean(self, points: Points, cross: Cross | None = None) -> Array:
        """Of shape (n_points, n_wanted_slices)."""
        cross, (smooth, *local) = cross or self.cross(points), self._wanted_weights
        mean = cross.smooth.T @ smooth
        for tie, weights in zip(cross.local, local, strict=True):
            mean += tie[:, None] * weights[points.row]
        return np.asarray(mean)

    def moments(self, points: Points) -> tuple[Array, Array]:
        """The mean, and the variance at an amplitude of one."""
        cross = self.cross(points)
        prior = np.sum([component.diag(points) for component in self.question.components], axis=0)
        mean = self.mean(points, cross)
        return mean + self._bend(points, mean), (prior[:, None] - self.solution.solver.explained(cross)).clip(min=0)

    def _bend(self, points: Points, mean: Array) -> Array | float:
        """What averaging over each guessed covariate adds to the `mean`, by Gauss and Hermite's two points c ± s."""
        total: Array | float = 0.0
        for column, spread in self.model.columns.spreads.values():
            step = np.outer(points.x[:, spread], np.arange(points.x.shape[1]) == column)
            total += sum(self.mean(points._replace(x=points.x + each)) for each in (step, -step)) / 2 - mean
        return total

    def bias(self, source: int, points: Points, mean: Array) -> Array:
        """What a source would read at the points, less the field's `mean` there."""
        prior = self.model.prior
        errors: Sequence[Component] = [each for each in prior.of_source(source) if not isinstance(each, Local)]
        cross = np.sum([each.cross(self.rows, points, self._dtype) for each in errors], axis=0)
        smooth = cross.T @ self._weights(self.solution, errors[0])[:, self.question.wanted] / prior.gains[source]
        return np.asarray(prior.offsets[source] + (prior.gains[source] - 1) * mean + smooth)

    def leave_one_out(self, solution: Solution | None = None) -> LeaveOneOut:
        """A residual that is mostly a map's noise, its own or a neighbour's, says little of the field."""
        solver, known, alpha = solution or self.solution
        model = self.model
        maps = [number for number, source in enumerate(model.sources) if not (source.stations or model.effects)]
        errors = [
            self._gram(each) for source in maps for each in model.prior.of_source(source) if isinstance(each, Local)
        ]
        noise = solver.noise_share(known + sum(errors, np.zeros(self.gain.size))[:, None] + LEAST_VARIANCE)
        seen = (solver.precision > 0) & (self.residuals.scale > 0) & (self.residuals.timeline.days >= 0)
        squares = np.divide(alpha**2, solver.precision, out=np.zeros(alpha.shape), where=seen)
        corrected = np.array([source.corrected for source in model.sources])[self.rows.source]
        squares[corrected] = squares[corrected].clip(max=_MOST_DRIFT)
        return LeaveOneOut(squares, np.where(seen, (1 - noise).clip(0, 1) ** 2, 0), solver.precision)

    # The quadrature points serve as probes too: the posterior at them shows what it does inside each cell.

    @property
    def probed(self) -> bool:
        """A mixture of bags has no inside, and nor has a point."""
        at = self.rows.at
        return at.mix is None and len(at.points) > len(at) and not self.model.published

    @property
    def probe_rows(self) -> Indices:
        assert self.rows.at.weights is not None
        return np.asarray(self.rows.at.weights.argmax(axis=0))

    @cached_property
    def probes(self) -> Points:
        """Each has the past of the row that it weighs most in."""
        return Points.of(self.rows.at.points, self.rows.past[self.probe_rows])

    @cached_property
    def _to_probes(self) -> Array:
        return self.model.prior.structure.cross(self.rows, Points.of(self.rows.at.points), self._dtype)

    def detail(self, solution: Solution | None = None) -> Array:
        """The variance of the posterior mean inside each row, of shape (n_rows, n_slices)."""
        solution, at = solution or self.solution, self.rows.at
        if not self.probed:
            return np.zeros(solution.alpha.shape)
        mean = self._to_probes.T @ solution.solver.spanned(self._weights(solution, self._smooth[0]))
        return np.asarray((at.apply(mean**2) - at.apply(mean) ** 2).clip(min=0))

    @cached_property
    def _unresolved(self) -> Array:
        """The variance that is left inside each row once every row's mean is known."""
        at = self.rows.at
        if not self.probed:
            return np.zeros(self.gain.size)
        steps = self.steps(np.zeros((self.gain.size, 1)), np.arange(1))
        kernel, of_means = self.model.prior.structure.kernel, at.apply(self._to_probes.T).T

        def explained(smooth: Array) -> Array:
            return steps.explained(Cross(smooth, np.empty((0, smooth.shape[1])), np.full(smooth.shape[1], -1)))[:, 0]

        at_points = at.apply(kernel.diag(at.points) - explained(self._to_probes))
        return np.asarray((at_points - squared_norms(kernel, at) + explained(of_means)).clip(min=0))

    def _inside(self, solution: Solution) -> tuple[Array, Array]:
        amplitude = self._amplitude(self.leave_one_out(solution))
        return self.detail(solution) + amplitude * self._unresolved[:, None], amplitude
