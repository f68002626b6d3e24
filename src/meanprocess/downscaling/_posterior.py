"""The mixture, conditioned on the rows that one tile sees. All is behind the link, and in standard units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from meanprocess._types import Array, Indices
from meanprocess.downscaling import _history
from meanprocess.downscaling._conservation import Newton
from meanprocess.downscaling._model import LEAST_VARIANCE, Member, Model
from meanprocess.downscaling._observations import Residuals
from meanprocess.downscaling._spread import Calibration
from meanprocess.embeddings import Embeddings, inner
from meanprocess.process import Censored, Noise, Poisson, Posterior, Sites, VariationalProcess, fit_sites

_LINK_STEPS = 5
# A cell on a bound is fitted as if its mean were this many of its standard deviations inside: all but dry.
_NEARLY_DRY = 0.003
# A stand-in hides the variation inside its part, which is about this share of its spread.
_HIDDEN = 0.4


class Points(NamedTuple):
    """Scaled points. `bag` is the row in view whose effect each has, or −1; `anomalies` are its past's."""

    x: Array
    bag: Indices
    anomalies: Array

    @classmethod
    def of(cls, x: Array) -> Points:
        return cls(x, np.full(len(x), -1), np.empty((len(x), 0)))


class Marginals(NamedTuple):
    """Of shape (n_points, n_slices). `biases` has one for each biased source: what it would read, less the truth."""

    mean: Array
    variance: Array
    biases: list[Array]


@dataclass(eq=False)
class Group:
    """Slices that see the same rows with the same error; and each member's posterior, and known error variance."""

    slices: Indices
    rows: Indices
    basis: Embeddings
    posteriors: list[Posterior]
    known: list[Array]


class TilePosterior:
    """`basis` has an embedding for each row of `residuals`, and `anomalies` a row."""

    def __init__(
        self, model: Model, residuals: Residuals, basis: Embeddings, anomalies: Array, dtype: DTypeLike
    ) -> None:
        self.model, self.residuals, self.basis, self.anomalies, self.dtype = model, residuals, basis, anomalies, dtype
        observed, first = residuals.observations, model.members[0].process
        self.places = model.scaling.of_points(observed.centres)
        self.weight = model.history.weight if model.history else 1.0
        self._span = Embeddings(first.landmarks) if isinstance(first, VariationalProcess) else basis
        # The stand-ins serve as probes too: the posterior at them shows what it does inside each cell.
        self.probes = Points.of(basis.points)
        self._terms = [term.covariance(observed, self.places) for term in model.error_terms]
        self._grams = [self._gram(number) for number in range(len(model.members))]
        self.groups = [self._group(slices, rows) for slices, rows in residuals.groups() if rows.size]
        if model.kind == "count":
            self.groups = [
                replace(group, slices=each, posteriors=[], known=[])
                for group in self.groups
                for each in group.slices[:, None]
            ]
            for group in self.groups:
                group.posteriors.extend(self._counted(number, group) for number in range(len(self._grams)))
        else:
            for group in self.groups:
                self._condition(group)
        if model.link.bounded and model.kind != "count" and self.probed:
            self._allow_for_link()

    @property
    def probed(self) -> bool:
        """Whether the posterior at the stand-ins means anything. They have no past, and a mixed bag has no inside."""
        return self.model.method == "auto" and not self.model.history

    def cross(self, member: Member, x: Array) -> Array:
        cross = inner(member.process.kernel, self._span, Embeddings(x), dtype=self.dtype)
        return self.weight * cross if self.model.history else cross

    @cached_property
    def _to_probes(self) -> list[Array]:
        return [self.cross(member, self.probes.x) for member in self.model.members]

    def past(self, x: Array, anomalies: Array) -> Array | float:
        history = self.model.history
        return _history.covariance(history, self.places, self.anomalies, x, anomalies) if history else 0.0

    def _gram(self, number: int) -> Array | None:
        if self._span is not self.basis:
            return None
        if not (self.probed and self.model.columns.position):
            gram = self.weight * inner(self.model.members[number].process.kernel, self.basis)
        else:
            gram = self.basis.apply(self._to_probes[number].T)
            # Single precision leaves errors of this size, which the factorisation must not take for information.
            gram = (gram + gram.T) / 2 + 1e-7 * np.diag(gram.diagonal())
        return gram + self.past(self.places, self.anomalies)

    def independent_noise(self, member: Member) -> Array:
        """The learned variance of each row's own error."""
        terms = zip(member.process.noise_scales, self._terms, strict=True)
        return sum((scale * term for scale, term in terms if term.ndim == 1), np.zeros(len(self.places)))

    def _noise(self, member: Member, rows: Indices, known: Array) -> Noise:
        """That of the values once they are divided by their source's gain."""
        terms = self._terms
        if rows.size < len(self.places):
            terms = [term[rows] if term.ndim == 1 else term[np.ix_(rows, rows)] for term in terms]
        noise = Noise(known + LEAST_VARIANCE, tuple(terms)).covariance(member.process.noise_scales, rows.size)
        gain = member.gains[self.residuals.observations.source[rows]]
        return Noise(noise / (gain**2 if noise.ndim == 1 else np.outer(gain, gain)))

    def _values(self, member: Member, rows: Indices, standard: Array) -> Array:
        source = self.residuals.observations.source[rows]
        return np.asarray((standard - member.levels[source, None]) / member.gains[source, None])

    def _group(self, slices: Indices, rows: Indices) -> Group:
        return Group(slices, rows, self.basis if rows.size == len(self.basis) else self.basis.take(rows), [], [])

    def _posterior(self, number: int, group: Group, values: Array, known: Array) -> Posterior:
        member, gram, rows = self.model.members[number], self._grams[number], group.rows
        gram = gram if gram is None or rows.size == len(gram) else gram[np.ix_(rows, rows)]
        process = replace(member.process, noise_scales=())
        return process.condition(
            group.basis, self._values(member, rows, values), self._noise(member, rows, known), gram
        )

    def _condition(self, group: Group) -> None:
        values = self.residuals.standard[np.ix_(group.rows, group.slices)]
        known = self.residuals.variance[group.rows, group.slices[0]]
        group.posteriors.extend(self._posterior(number, group, values, known) for number in range(len(self._grams)))
        group.known.extend([known] * len(self._grams))

    @cached_property
    def all_groups(self) -> list[Group]:
        """`groups`, and then one for any slices with no value in view."""
        unseen = np.flatnonzero(np.isnan(self.residuals.standard).all(axis=0))
        return self.groups + [Group(unseen, unseen[:0], self.basis, [], [])] * bool(unseen.size)

    def picked(self, cross: Array, group: Group) -> Array:
        return cross if self._span is not self.basis or group.rows.size == len(cross) else cross[group.rows]

    def _counted(self, number: int, group: Group) -> Posterior:
        """The Poisson likelihood, as the Gaussian sites that agree with a member's posterior."""
        observed, rows, each = self.residuals.observations, group.rows, group.slices[0]
        size = observed.extent[rows]
        cases, expected = observed.values[rows, each] * size, size * np.exp(self.residuals.level[each])
        further = observed.variance[rows, each] * (size / (cases + 1)) ** 2 + observed.slack[rows] / 4
        posteriors: list[Posterior] = []

        def smooth(sites: Sites) -> tuple[Array, Array]:
            known = (sites.variance + further).clip(max=1e6)
            group.known[number:] = [known]
            posteriors[:] = [self._posterior(number, group, sites.values[:, None], known)]
            miss, variance = posteriors[0].leave_one_out()
            return sites.values - known * miss[:, 0] / variance, (known * (1 - known / variance)).clip(min=0)

        start = smooth(fit_sites(Poisson(cases, expected), smooth, np.zeros(rows.size), tolerance=0.02))[0]
        if len(self.probes.x) > len(self.basis):
            # A cell's mean of exp f is more than exp of its mean of f.
            mean, variance = self._probe_moments(number, posteriors[0], group)
            inside = self.basis.apply(variance)[rows] - self._cell_variance(number, posteriors[0], group)
            lift = self.basis.apply(np.exp(mean[:, 0].clip(max=50)))[rows] / np.exp(self.basis.apply(mean[:, 0])[rows])
            smooth(fit_sites(Poisson(cases, expected * lift * np.exp(inside / 2)), smooth, start, tolerance=0.02))
        return posteriors[0]

    def _cell_variance(self, number: int, posterior: Posterior, group: Group) -> Array:
        if (gram := self._grams[number]) is None:
            return posterior.variance(group.basis)
        gram = gram[np.ix_(group.rows, group.rows)]
        return np.asarray(gram.diagonal() - np.sum((posterior.reduction @ gram) ** 2, axis=0))

    def _probe_moments(self, number: int, posterior: Posterior, group: Group) -> tuple[Array, Array]:
        cross = self.picked(self._to_probes[number], group)
        prior = self.model.members[number].process.kernel.diag(self.probes.x)
        return cross.T @ posterior.alpha, (prior - np.sum((posterior.reduction @ cross) ** 2, axis=0)).clip(min=0)

    def _at_probes(self, group: Group, posteriors: Sequence[Posterior]) -> Array:
        parts = zip(self.model.shares, self._to_probes, posteriors, strict=True)
        return np.asarray(sum(share * self.picked(cross, group).T @ each.alpha for share, cross, each in parts))

    def _allow_for_link(self) -> None:
        """Behind a link, a cell's mean of g(f) is not g of its mean of f. Find the values of f that give the former."""
        observed, members = self.residuals.observations, self.model.members
        trusted = ~np.isin(observed.source, members[0].biased)
        for _ in range(2):
            std = np.sqrt(self.marginals(self.probes, self._to_probes).variance)
            for group in self.groups:
                block = np.ix_(group.rows, group.slices)
                values, newton = self.residuals.standard[block].copy(), self._newton(group, std[:, group.slices], 1)
                for _ in range(_LINK_STEPS):
                    mean = self._at_probes(group, group.posteriors)
                    step = self._step(newton, group, mean, std[:, group.slices], 1)
                    values = np.where(trusted[group.rows, None], self.basis.apply(mean)[group.rows] + step, values)
                    for number, member in enumerate(members):
                        group.posteriors[number] = group.posteriors[number].with_values(
                            self._values(member, group.rows, values)
                        )
            del self.calibration

    def _newton(self, group: Group, std: Array, count: int) -> Newton:
        link, scale = self.model.link, np.repeat(self.residuals.scale[group.slices], count)
        values = np.repeat(self.residuals.observations.values[np.ix_(group.rows, group.slices)], count, axis=1)
        if type(link) is Censored:
            margin = np.minimum(
                _NEARLY_DRY * scale * self.basis.apply(std)[group.rows] + 1e-12 * link.scale, (link.high - link.low) / 4
            )
            values = values.clip(link.low + margin, link.high - margin)
        return Newton(link, link.inside(values), np.where(scale > 0, scale, 1.0))

    def _step(self, newton: Newton, group: Group, mean: Array, std: Array, count: int) -> Array:
        """One step for each row, where `mean` and `std` are f's at the probes, with `count` fields for each slice."""
        link, basis, rows = self.model.link, self.basis, group.rows
        level, scale = (np.repeat(each[group.slices], count) for each in (self.residuals.level, self.residuals.scale))
        latent = level + scale * mean
        miss, damping = newton(basis.apply(link.mean(latent, scale * std))[rows], smooth=True)
        step = miss / np.maximum(basis.apply(link.slope(latent, scale * std))[rows], damping)
        if type(link) is Censored:
            # A value on a bound only says that f lies beyond it.
            values = np.repeat(self.residuals.observations.values[np.ix_(rows, group.slices)], count, axis=1)
            step = step.clip(np.where(values == link.high, 0, -np.inf), np.where(values == link.low, 0, np.inf))
        return np.asarray(step / np.where(scale > 0, scale, np.inf))

    def leave_one_out(self) -> tuple[Array, Array, Array]:
        """By row and slice, or NaN: the error when predicted from the others, its variance, and the noise in that."""
        found = np.full((3, *self.residuals.standard.shape), np.nan)
        source = self.residuals.observations.source
        for group in self.groups:
            total = np.zeros((3, group.rows.size, group.slices.size))
            for share, member, posterior in zip(self.model.shares, self.model.members, group.posteriors, strict=True):
                miss, variance = posterior.leave_one_out()
                noise = (
                    self.residuals.variance[group.rows, group.slices[0]] + self.independent_noise(member)[group.rows]
                )
                noise = noise / member.gains[source[group.rows]] ** 2
                total += share * np.array(np.broadcast_arrays(miss, variance[:, None], noise[:, None]))
            found[:, group.rows[:, None], group.slices] = total
        return found[0], found[1], found[2]

    @cached_property
    def calibration(self) -> Calibration:
        detail = np.zeros(self.residuals.standard.shape)
        for group in self.groups if self.probed and self.model.columns.position else []:
            mean = self._at_probes(group, group.posteriors)
            detail[:, group.slices] = (self.basis.apply(mean**2) - self.basis.apply(mean) ** 2).clip(min=0)
        return Calibration(self.model, self.residuals, *self.leave_one_out(), detail)

    def member_moments(self, points: Points, crosses: Sequence[Array] | None = None) -> tuple[Array, Array]:
        """Each member's mean and variance, of shape (n_members, n_points, n_slices). An unseen slice gets the prior."""
        model, past = self.model, self.past(points.x, points.anomalies)
        means = np.zeros((len(model.members), len(points.x), self.residuals.level.size))
        variances = np.empty_like(means)
        for number, member in enumerate(model.members):
            cross = self.cross(member, points.x) if crosses is None else crosses[number]
            cross = cross + past if model.history else cross
            prior = self.weight * member.process.kernel.diag(points.x) + np.sum(points.anomalies**2, axis=1)
            variances[number] = (prior + (member.process.noise_scales[0] if model.effects else 0))[:, None]
            for group in self.groups:
                posterior, picked = group.posteriors[number], self.picked(cross, group)
                explained = posterior.reduction.astype(self.dtype, copy=False) @ picked.astype(self.dtype, copy=False)
                mean, known = picked.T @ posterior.alpha, np.einsum("ij,ij->j", explained, explained)
                if model.effects:
                    self._add_effects(member, posterior, group, points.bag, picked, mean, known)
                means[number][:, group.slices] = mean
                variances[number][:, group.slices] -= known[:, None]
        return means, variances.clip(min=0)

    def _add_effects(
        self, member: Member, posterior: Posterior, group: Group, bag: Indices, cross: Array, mean: Array, known: Array
    ) -> None:
        """A row of a bag shares the bag's own effect with the bag's value."""
        own = np.flatnonzero(np.isin(bag, group.rows))
        place, (miss, variance) = np.searchsorted(group.rows, bag[own]), posterior.leave_one_out()
        effect = member.process.noise_scales[0]
        mean[own] += effect * miss[place] / variance[place, None]
        gain = np.einsum("ij,ij->j", posterior.influence[:, place], cross[:, own])
        known[own] += effect * (2 * gain + effect / variance[place])

    def marginals(self, points: Points, crosses: Sequence[Array] | None = None, *, biases: bool = False) -> Marginals:
        means, variances = self.member_moments(points, crosses)
        mean, variance = (np.tensordot(self.model.shares, each, 1) for each in (means, variances))
        variance = self.calibration(points.x, mean, variance, np.tensordot(self.model.shares, (means - mean) ** 2, 1))
        sources = self.model.members[0].biased.tolist() if biases else []
        return Marginals(mean, variance, [self._bias(source, points.x, means) for source in sources])

    def _bias(self, source: int, x: Array, means: Array) -> Array:
        model, own = self.model, self.residuals.observations.source == source
        at, places = Embeddings(x[:, : self.places.shape[1]]), Embeddings(self.places[own])
        terms = [(n, term.kernel) for n, term in enumerate(model.error_terms) if term.source == source and term.kernel]
        crosses = [(n, inner(kernel, at, places, dtype=self.dtype)) for n, kernel in terms if own.any()]
        bias = np.zeros(means.shape[1:])
        for number, (share, member) in enumerate(zip(model.shares, model.members, strict=True)):
            gain, alpha = member.gains[source], np.zeros(self.residuals.standard.shape)
            for group in self.groups:
                alpha[np.ix_(group.rows, group.slices)] = group.posteriors[number].alpha
            smooth = sum(cross @ (member.process.noise_scales[n] * alpha[own]) for n, cross in crosses) / gain
            bias += share * (member.levels[source] + (gain - 1) * means[number] + smooth)
        return bias

    def reconciled(self, group: Group, errors: Array) -> Posterior:
        """The smooth change that brings draws back to the exact values, where a link has bent them away.

        `errors`, of shape (n_probes, n_slices, n_draws), are the draws' at the probes, in their standard deviations.
        """
        marginals, count = self.marginals(self.probes, self._to_probes), errors.shape[2]
        mean, std = marginals.mean[:, group.slices], np.sqrt(marginals.variance[:, group.slices])
        draws = (mean[..., None] + std[..., None] * errors).reshape(len(mean), -1)
        std, cross = np.repeat(std, count, axis=1), self.picked(self._to_probes[0], group)
        exact = np.repeat(self.residuals.observations.exact[np.ix_(group.rows, group.slices)], count, axis=1)
        newton, change = self._newton(group, std, count), np.zeros(exact.shape)
        posterior = group.posteriors[0].with_values(change)
        for _ in range(_LINK_STEPS):
            change += exact * self._step(newton, group, draws + cross.T @ posterior.alpha, _HIDDEN * std, count)
            posterior = posterior.with_values(change)
        return posterior
