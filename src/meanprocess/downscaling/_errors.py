"""How the field's errors go together, in space and from slice to slice. Draws and covariances both come from here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling._history import covariance_kernel
from meanprocess.downscaling._model import Model
from meanprocess.downscaling._posterior import Group, Points, TilePosterior
from meanprocess.kernels import FEATURE_COUNT, Gaussian
from meanprocess.linalg import eigen

_SINGLE = np.float32
_BAGS_AT_ONCE = 128
_MOST_PATTERNS = 128


class RandomFeatures:
    """Features whose products are the prior covariances on average. All tiles share them, so their errors are joint."""

    def __init__(self, model: Model, n_dates: int, seed: Sequence[int]) -> None:
        rngs = (np.random.default_rng([*seed, number]) for number in range(10**6))
        self.members = [member.process.kernel.features(next(rngs)) for member in model.members]
        self.errors = [term.kernel.features(next(rngs)) if term.kernel else None for term in model.error_terms]
        # Independent errors belong to a place, and not to a row's number, so that the rows' order changes nothing.
        self.of_rows, self.of_points = (Gaussian(1e-3).features(next(rngs)) for _ in range(2))
        if model.history:
            self.past = covariance_kernel(model.history, model.columns.n_position, n_dates).features(next(rngs))


class TileErrors:
    """Matheron's rule, feature by feature: each feature of the prior, less the posterior mean fitted to it."""

    def __init__(self, tile: TilePosterior, features: RandomFeatures) -> None:
        self.tile, self.features, model, basis = tile, features, tile.model, tile.basis
        source = tile.residuals.observations.source
        self._own = features.of_rows(np.column_stack([basis.apply(basis.points), source])).astype(_SINGLE)
        past = features.past(np.column_stack([tile.places, tile.anomalies])) if model.history else 0.0
        smooth = [
            0.0 if waves is None else waves(tile.places) * (source == term.source)[:, None]
            for waves, term in zip(features.errors, model.error_terms, strict=True)
        ]
        step = _BAGS_AT_ONCE if basis.mix is None else len(basis)
        runs = [basis.take(slice(start, start + step)) for start in range(0, len(basis), step)]
        self._seen = []
        for share, member, waves in zip(model.shares, model.members, features.members, strict=True):
            signal = np.vstack([run.apply(waves(run.points)) for run in runs])
            bias = sum(np.sqrt(scale) * each for scale, each in zip(member.process.noise_scales, smooth, strict=True))
            # Members' own features are independent, and add up by the roots of their shares. The rest are common.
            seen = np.sqrt(share * tile.weight) * signal + share * (past + bias / member.gains[source, None])
            self._seen.append(seen.astype(_SINGLE))
        self._latest: tuple[Group, list[Array]] | None = None

    def _observed(self, group: Group) -> list[Array]:
        """Each member's features of the group's values, or on landmarks the α that they give."""
        if (latest := self._latest) is None or latest[0] is not group:
            tile, rows, found = self.tile, group.rows, []
            for number, (share, member) in enumerate(zip(tile.model.shares, tile.model.members, strict=True)):
                posterior = group.posteriors[number]
                noise = group.known[number] + tile.independent_noise(member)[rows]
                noise = share * np.sqrt(noise) / member.gains[tile.residuals.observations.source[rows]]
                seen = self._seen[number][rows] + noise[:, None].astype(_SINGLE) * self._own[rows]
                found.append(seen if posterior.basis is group.basis else posterior.with_values(seen).alpha)
            latest = self._latest = (group, found)
        return latest[1]

    def _prior(self, points: Points) -> Array:
        tile, features, model = self.tile, self.features, self.tile.model
        prior = np.zeros((len(points.x), FEATURE_COUNT), _SINGLE)
        for share, waves in zip(model.shares, features.members, strict=True):
            prior += _SINGLE(np.sqrt(share * tile.weight)) * waves(points.x)
        if model.history:
            prior += features.past(np.column_stack([points.x[:, : tile.places.shape[1]], points.anomalies]))
        if model.nugget:
            prior += _SINGLE(np.sqrt(model.nugget)) * features.of_points(points.x)
        if model.effects:
            effect = model.shares @ np.sqrt([member.process.noise_scales[0] for member in model.members])
            prior += effect * np.where(points.bag[:, None] < 0, features.of_rows(points.x), self._own[points.bag])
        return prior

    def roots(self, points: Points, groups: Sequence[Group]) -> Iterator[tuple[Group, Array]]:
        """For each group, a root of the errors' correlation, of shape (n_points, n_features)."""
        tile, prior = self.tile, self._prior(points)
        crosses = [
            tile.cross(member, points.x) + tile.past(points.x, points.anomalies) for member in tile.model.members
        ]
        if tile.model.effects:
            own = np.flatnonzero(points.bag >= 0)
            for cross, member in zip(crosses, tile.model.members, strict=True):
                cross[points.bag[own], own] += member.process.noise_scales[0]
        for group in groups:
            root = prior.copy()
            for posterior, cross, seen in zip(
                group.posteriors, crosses, self._observed(group) if group.posteriors else [], strict=False
            ):
                cross = tile.picked(cross, group).T
                # Gains are small numbers, and so are safe in single precision; α is not.
                root -= (
                    (cross @ posterior.influence).astype(_SINGLE) @ seen
                    if posterior.basis is group.basis
                    else cross @ seen
                )
            yield group, root / np.sqrt(np.einsum("ij,ij->i", root, root)).clip(min=1e-30)[:, None]


def persistence(surprises: Array) -> Array:
    """A root of the errors' correlation between slices, of shape (n_patterns, n_slices), short of an independent rest.

    `surprises` are cells' standardised leave-one-out errors, by slice. What the coarse map cannot foresee of its own
    smallest detail is the guide to what it cannot show.
    """
    surprises = np.nan_to_num(surprises)
    # A few cells correlate by chance, so three imagined ones do not.
    count = np.count_nonzero(surprises, axis=0)
    unit = surprises * np.sqrt(count / (count + 3) / np.sum(surprises**2, axis=0).clip(min=1e-300))
    patterns = eigen(unit @ unit.T)[1][:, ::-1][:, :_MOST_PATTERNS].T @ unit
    patterns = patterns[: patterns.shape[1]]
    # An eigenvector's sign is arbitrary, and would change the draws.
    return np.asarray(patterns * np.where(patterns @ np.linspace(1, 2, patterns.shape[1]) < 0, -1, 1)[:, None])


@dataclass(frozen=True, eq=False)
class Draws:
    """`count` draws for the slices with these numbers, whose columns of the `persistence` are given."""

    count: int
    seed: int
    slices: Indices
    persistence: Array

    @cached_property
    def loads(self) -> Array:
        """Standard normal, of shape (n_features, n_slices, n_draws)."""

        def normal(*purpose: int) -> Array:
            return np.random.default_rng([self.seed, *purpose]).standard_normal((FEATURE_COUNT, self.count), _SINGLE)

        rest = np.sqrt((1 - np.sum(self.persistence**2, axis=0)).clip(min=0)).astype(_SINGLE)
        loads = np.stack([share * normal(1, each) for share, each in zip(rest, self.slices, strict=True)], axis=1)
        if len(self.persistence):
            common = np.stack([normal(2, each) for each in range(len(self.persistence))], axis=1)
            loads += self.persistence.T.astype(_SINGLE) @ common
        return loads
