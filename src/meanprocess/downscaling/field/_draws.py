"""How the field's errors go together, in space and from slice to slice. Draws and covariances both come from here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling.model import FIELD, Model, Points, Timeline, identities, white_features
from meanprocess.downscaling.solve import Cross, Newton, TilePosterior, reachable
from meanprocess.kernels import FEATURE_COUNT

_SINGLE = np.float32
# The amplitude's own draws are a sum of so many waves, which are about this long, in scaled units.
_AMPLITUDE_WAVES, _AMPLITUDE_LENGTH = 32, 0.1
_LINK_STEPS = 5
# A quadrature point hides the variation inside its part, which is about this share of its spread.
_HIDDEN = 0.4


class RandomFeatures:
    """Those of every component. All tiles share them, so their errors are joint."""

    def __init__(self, model: Model, seed: Sequence[int]) -> None:
        rngs = (np.random.default_rng([*seed, number]) for number in range(10**6))
        self.known = white_features(next(rngs))
        self.by_component = {component: component.features(next(rngs)) for component in model.prior.components}


class ErrorRoots:
    """Matheron's rule, feature by feature: each feature of the prior, less the posterior mean fitted to it.

    The correlation between places is that given the slice's own values.
    """

    def __init__(self, posterior: TilePosterior, features: RandomFeatures) -> None:
        self._posterior, self._features, rows = posterior, features, posterior.rows
        self.steps = posterior.alone
        seen = sum(
            own.of_rows(rows) / (1 if component.source == FIELD else posterior.gain[:, None])
            for component, own in features.by_component.items()
        )
        self._seen, self._white = np.asarray(seen, _SINGLE), features.known(identities(rows)).astype(_SINGLE)
        self._latest: tuple[int, Callable[[Cross], Array]] | None = None

    def _regression(self, number: int) -> Callable[[Cross], Array]:
        if (latest := self._latest) is None or latest[0] != number:
            _, rows, known = self.steps.groups[number]
            seen = self._seen[rows] + np.sqrt(known, dtype=_SINGLE)[:, None] * self._white[rows]
            latest = self._latest = number, self.steps.regression(number, seen)
        return latest[1]

    def __call__(self, points: Points, groups: Sequence[int] | None = None) -> Iterator[tuple[Indices, Array]]:
        """For each group, its wanted slices, and a root of the errors' correlation, of shape (n_points, n_features)."""
        posterior, cross = self._posterior, self._posterior.cross(points)
        prior = np.zeros((len(points.x), FEATURE_COUNT), _SINGLE)
        for component in posterior.question.components:
            prior += self._features.by_component[component].of_points(posterior.rows, points)
        for number in range(len(self.steps.groups)) if groups is None else groups:
            slices, rows, _ = self.steps.groups[number]
            root = prior - self._regression(number)(cross) if rows.size else prior
            yield slices, root / np.sqrt(np.einsum("ij,ij->i", root, root)).clip(min=1e-30)[:, None]

    @property
    def fullest(self) -> int:
        return int(np.argmax([group.rows.size for group in self.steps.groups]))


@dataclass(frozen=True, eq=False)
class Draws:
    """`count` draws for the slices with these `numbers`, which lie on this `timeline`."""

    count: int
    seed: int
    model: Model
    numbers: Indices
    timeline: Timeline

    @cached_property
    def loads(self) -> Array:
        """Standard normal, of shape (n_features + n_waves, n_slices, n_draws), and related as the field's steps are.

        Each is a wave in time, with a frequency from the memory's spectrum, so any slices can be drawn by themselves.
        """
        prior, shape = self.model.prior, (FEATURE_COUNT + _AMPLITUDE_WAVES, self.count)
        loads = np.empty((shape[0], self.numbers.size, self.count), _SINGLE)
        for slices in self.timeline.records():
            rng = np.random.default_rng([self.seed, 2, self.timeline.series[slices[0]]])
            frequencies = prior.memory.frequencies(prior.structure.shares, rng, shape)
            fresh = np.isnan(frequencies)
            sizes, phases = rng.rayleigh(size=shape)[~fresh], rng.uniform(0, 2 * np.pi, shape)[~fresh]
            for each in slices:
                own = np.random.default_rng([self.seed, 1, self.numbers[each]]).standard_normal(shape, _SINGLE)
                own[~fresh] = sizes * np.cos(frequencies[~fresh] * self.timeline.days[each] + phases)
                loads[:, each] = own
        return loads

    def errors(self, roots: ErrorRoots, points: Points, slices: Indices) -> Array:
        """Standard normal, of shape (n_points, n_slices, n_draws). `slices` are the places here of the tile's."""
        errors = np.empty((len(points.x), slices.size, self.count), _SINGLE)
        for own, root in roots(points):
            loads = self.loads[:FEATURE_COUNT, slices[own]].reshape(FEATURE_COUNT, -1)
            errors[:, own] = (root @ loads).reshape(len(root), -1, self.count)
        return errors

    def amplitude_normals(self, x: Array, slices: Indices) -> Array:
        """A smooth standard normal field, of the same shape, from which the amplitude is drawn."""
        x = x[:, : self.model.columns.n_position or None]
        frequencies = np.random.default_rng([self.seed, 3]).normal(size=(x.shape[1], _AMPLITUDE_WAVES // 2))
        angles = x @ frequencies / _AMPLITUDE_LENGTH
        waves = np.hstack([np.cos(angles), np.sin(angles)]).astype(_SINGLE) / _SINGLE(np.sqrt(_AMPLITUDE_WAVES / 2))
        return np.asarray(np.tensordot(waves, self.loads[FEATURE_COUNT:, slices], 1))


def reconciling(posterior: TilePosterior, latent: Array, std: Array) -> Callable[[Points], Array]:
    """The smooth change that brings draws back to the exact values, where a link has bent them away.

    `latent`, of shape (n_probes, n_slices, n_draws), are the draws at the probes, and `std` their spread.
    """
    link, at, steps, count = posterior.model.link, posterior.rows.at, posterior.alone, latent.shape[2]
    residuals, to_probes = posterior.residuals.of_slices(posterior.question.wanted), posterior.cross(posterior.probes)
    changes = []
    for number, (slices, rows, _) in enumerate(steps.groups):
        observed, block = residuals.observations, np.ix_(rows, slices)
        if not observed.exact[block].any():
            continue
        values, exact = (np.repeat(each[block], count, axis=1) for each in (observed.values, observed.exact))
        drawn, spread = latent[:, slices].reshape(len(latent), -1), np.repeat(std[:, slices], count, axis=1)
        radius = np.repeat(residuals.scale[slices], count) + 1e-300
        newton = Newton(link, reachable(link, values, at.apply(spread)[rows]), radius)
        # A value on a bound only says that f lies beyond it.
        sits = link.censored
        low, high = np.where(sits & (values == link.high), 0, -np.inf), np.where(sits & (values == link.low), 0, np.inf)
        change, moved = np.zeros(values.shape), drawn
        for _ in range(_LINK_STEPS):
            residual, damping = newton(at.apply(link.mean(moved, _HIDDEN * spread))[rows], smooth=True)
            change += exact * (
                residual / np.maximum(at.apply(link.slope(moved, _HIDDEN * spread))[rows], damping)
            ).clip(low, high)
            regression = steps.regression(number, change)
            moved = drawn + regression(to_probes)
        changes.append((slices, regression))

    def at_points(points: Points) -> Array:
        cross, found = posterior.cross(points), np.zeros((len(points.x), *latent.shape[1:]))
        for slices, regression in changes:
            found[:, slices] = regression(cross).reshape(len(found), -1, count)
        return found

    return at_points
