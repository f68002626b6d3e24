"""One specification fitted to the studies: the default estimator, and its answers in the user's units."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.stats import chi2, f

from meanprocess._types import Array
from meanprocess.causal.estimators import (
    Curve,
    DefaultCurve,
    Identified,
    InstrumentedCurve,
    Moments,
    ObservedRegion,
    Overlap,
    outer,
    published_curve,
    unadjusted,
)
from meanprocess.causal.studies import Dose, Population, Specification, Studies, Variables
from meanprocess.columns import numbers
from meanprocess.errors import InputError, listing, warn
from meanprocess.process import Normal

# Whom to average over: everyone in the first study, one of `POPULATIONS`, or a table.
Among: TypeAlias = str | pd.DataFrame | None
POPULATIONS = ("everyone", "treated", "controls", "overlap")

# No fitted kernel can know what happens where there are no data. So a unit with no counterpart at a dose has more
# error: this share of the size of the effect and the noise.
_OVERLAP_DRIFT = 0.5
_UNITS_AT_ONCE, _UNITS_FOR_OVERLAP = 1024, 4000


class Marginals(NamedTuple):
    """The members of `Moments` as variances, and the share of units with no counterpart."""

    mean: Array
    first: Array
    second: Array
    both: Array
    beyond: Array
    unsupported: Array
    unmatched: Array


class SurrogacyTest(NamedTuple):
    """The test, on `n_rows` of the first study that have the outcome, that the second study predicts it in each arm."""

    n_rows: int
    pvalue: float


class Borrowing(NamedTuple):
    """The share of a contrast's variance that records removed, and how far their own estimate is from the trial's."""

    share: float
    disagreement: Normal | None


class Analysis:
    def __init__(self, spec: Specification, first: pd.DataFrame, second: pd.DataFrame | None) -> None:
        self.spec, self.studies = spec, Studies(spec, first, second)
        self.treatment = self.studies.treatment
        self.everyone = Population.of(self.studies.first, self.studies.first.adjust)
        self.instrumented = InstrumentedCurve(self.studies, self.overlap.propensities) if spec.instruments else None
        self.curve: Curve
        if spec.method == "auto" or spec.no_path:
            self.curve = self.instrumented or self.default
        else:
            self.curve = published_curve(self.studies, spec.method, spec.seed)

    @cached_property
    def default(self) -> DefaultCurve:
        """The checks on the assumptions rest on the default estimator, whatever the method."""
        return DefaultCurve(self.studies, self.overlap.propensities, no_path=self.spec.no_path)

    @cached_property
    def overlap(self) -> Overlap:
        return Overlap(self.studies)

    def population(self, among: Among, pair: list[Dose]) -> Population:
        first = self.studies.first
        if among is None:
            return self.everyone
        self._require_default("among")
        if isinstance(among, pd.DataFrame):
            covariates, name = self.covariates(among, "the table to average over"), self.spec.weights
            weights = numbers(among[name], "the table to average over") if name in among else np.ones(len(among))
            if not (weights >= 0).all() or not weights.any():
                raise InputError(f"The weights {listing([name])} to average over must be 0 or more, and not all 0.")
            rows = np.flatnonzero(weights)
            return Population(covariates.take(rows), weights[rows] / weights.sum())
        if among == "overlap":
            tilt = self.overlap.weights(self.treatment.encode(pair))
            if not tilt.any():
                raise InputError("No row of the study could have had both doses. Compare doses that are nearer.")
            return Population.of(first, first.adjust, tilt)
        dose = pair[among == "controls"]
        members = (np.abs(first.treatment.points - self.treatment.encode([dose])) < 1e-9).all(axis=1)
        if members.sum() < 2:
            raise InputError(
                f"The {among} are the rows with {self.treatment.name} = {self.treatment.shown(dose)}, and the study "
                f"has {members.sum()}. For a range of doses, give those rows as a table."
            )
        return Population.of(first, first.adjust, members)

    def covariates(self, frame: pd.DataFrame, what: str) -> Variables:
        if self.spec.frontdoor:
            raise InputError("A front door has no covariates, so its effect cannot be given for a table's rows.")
        return self.studies.covariates(frame, what)

    def _require_default(self, option: str) -> None:
        if self.instrumented:
            raise InputError(
                "An instrument shows the effect only on those whom it moves, so it cannot give `among` or each "
                "row's `effects`. For subgroups use `by` (--by)."
            )
        if self.spec.method != "auto":
            raise InputError(f"Method {self.spec.method!r} cannot give `{option}`. Use the default method.")

    def moments(self, doses: list[Dose], population: Population) -> tuple[Moments, Array]:
        """The curve, and a table of units by doses with a unit's weight where it has no counterpart at the dose."""
        encoded, units = self.treatment.encode(doses), population.subsample(_UNITS_FOR_OVERLAP)
        points = units.covariates.points if units.rows is None else self.studies.pretreatment.points[units.rows]
        gaps = self.overlap.gaps(encoded, points)
        found = self._finished(self.curve.moments(encoded, population), np.tensordot(units.weights, gaps, axes=1))
        return found, gaps.any(axis=-1) * units.weights[:, None]

    def _finished(self, found: Moments, gaps: Array) -> Moments:
        """In the user's units, and with the error of carrying the regression to units that have no counterpart."""
        studies = self.studies
        if self.spec.method == "auto" and not self.spec.no_path and gaps.any():
            found = found._replace(first=found.first + outer(_OVERLAP_DRIFT * self._effect_and_noise * gaps))
        first, second, both, beyond = (studies.scale**2 * part for part in found[1:5])
        return Moments(studies.centre + studies.scale * found.mean, first, second, both, beyond, found.unsupported)

    @cached_property
    def _effect_and_noise(self) -> float:
        effect = np.ptp(self.default.moments(self.treatment.reference_doses(), self.everyone).mean)
        return float(np.hypot(effect, np.std(self.default.residuals)))

    def at(self, doses: list[Dose]) -> Marginals:
        found, unmatched = self.moments(doses, self.everyone)
        first, second, both, beyond = (np.diag(part) for part in found[1:5])
        return Marginals(found.mean, first, second, both, beyond, found.unsupported, unmatched.sum(axis=0))

    def contrast(self, pair: list[Dose], population: Population, *, ratio: bool = False) -> Marginals:
        found, unmatched = self.moments(pair, population)
        either = np.full(1, np.sum(unmatched.max(axis=1)))
        return _compared(Moments(*(part[None] for part in found)), either, ratio=ratio)

    def effects(self, pair: list[Dose], covariates: Variables, *, ratio: bool = False) -> Marginals:
        self._require_default("effects")
        doses, parts = self.treatment.encode(pair), []
        for rows in np.array_split(np.arange(len(covariates)), -(-len(covariates) // _UNITS_AT_ONCE)):
            units = covariates.take(rows)
            gaps = self.overlap.gaps(doses, units.points)
            found = self._finished(self.default.for_each(doses, units), gaps * 1.0)
            parts.append(_compared(found, np.asarray(gaps.any(axis=(1, 2)), np.float64), ratio=ratio))
        return Marginals(*np.hstack(parts))

    def warn_if_outside(self, doses: list[Dose]) -> None:
        treatment = self.treatment
        for factor, values in zip(treatment.factors, zip(*doses, strict=True), strict=True):
            factor.warn_if_outside(values)
        if treatment.several:
            seen = self.studies.first.treatment.points
            inside = treatment.encode(doses).clip(seen.min(axis=0), seen.max(axis=0))
            if unseen := [
                dose for dose, gap in zip(doses, self._doses_seen.distance(inside), strict=True) if gap > 0.75
            ]:
                warn(
                    f"The study has no row near {treatment.name} = {treatment.describe(unseen)}, so the estimate for "
                    "that combination is an extrapolation."
                )

    @cached_property
    def _doses_seen(self) -> ObservedRegion:
        return ObservedRegion(self.studies.first.treatment.points)

    @cached_property
    def _missed_curve(self) -> tuple[Identified, Population] | None:
        return (
            self.default.missed_curve()
            if self.spec.mediators and np.isfinite(self.studies.first.outcome).any()
            else None
        )

    @cached_property
    def surrogacy(self) -> SurrogacyTest | None:
        """A Wald test that what is missed is the same in every arm, or has neither a slope nor a bend.

        With `groups` its covariance is cluster-robust, and has only as many degrees of freedom as there are clusters.
        """
        if self._missed_curve is None:
            return None
        (curve, population), seen = self._missed_curve, self.studies.first.treatment.points
        if arms := self.treatment.arms:
            doses, patterns = self.treatment.encode(arms), np.diff(np.eye(len(arms)), axis=0)
        else:
            doses = seen[np.lexsort(seen.T)][np.linspace(0.01 * len(seen), 0.99 * len(seen), 50).astype(np.intp)]
            shapes = np.hstack([doses, doses**2])
            _, sizes, directions = np.linalg.svd((shapes - shapes.mean(axis=0)).T, full_matrices=False)
            patterns = directions[sizes > 1e-6 * sizes[0]]
        found = curve.moments(doses, population)
        sizes, precision = patterns @ found.mean, np.linalg.pinv(patterns @ found.covariance @ patterns.T)
        statistic, count, clusters = sizes @ precision @ sizes, len(patterns), population.clusters
        if clusters is None:
            return SurrogacyTest(len(population.weights), float(chi2.sf(statistic, count)))
        # Hotelling's T², for the clusters' sums.
        spare = max(1, clusters.max() + 1 - count)
        return SurrogacyTest(
            len(clusters), float(f.sf(statistic * spare / (count * max(1, clusters.max())), count, spare))
        )

    def missed(self, pair: list[Dose]) -> Normal | None:
        """The part of the contrast that the second study misses, where the first study can show it."""
        if self._missed_curve is None:
            return None
        curve, population = self._missed_curve
        found = curve.moments(self.treatment.encode(pair), population)
        return _difference(found, self.studies.scale * self.studies.spread)

    def parts(self, pair: list[Dose], population: Population) -> tuple[Normal, Normal] | None:
        """A difference's indirect and direct parts, where the second study can tell them apart."""
        if not self.spec.treatment_in_second or self.spec.no_path:
            return None
        doses = self.treatment.encode(pair)
        indirect, direct = (
            _difference(each.moments(doses, population), self.studies.scale) for each in self.default.parts(doses[1])
        )
        return indirect, direct

    def unadjusted(self, pair: list[Dose]) -> Array:
        """The mean outcome at each dose, with no regard to who got it."""
        studies, index = self.studies, self.default.index if self.spec.mediators else None
        means = unadjusted(studies.first, index, studies.family, self.treatment.encode(pair))
        return studies.centre + studies.scale * means

    @cached_property
    def _trial_alone(self) -> DefaultCurve:
        return DefaultCurve(self.studies, self.overlap.propensities, no_path=self.spec.no_path, borrow=False)

    def borrowing(self, pair: list[Dose], population: Population) -> Borrowing | None:
        """What a second study of records did for a difference."""
        studies, doses = self.studies, self.treatment.encode(pair)
        if self.spec.mediators or not studies.second or not (records := self.default.records):
            return None
        both, alone = (
            _difference(each.moments(doses, population), studies.scale) for each in (self.default, self._trial_alone)
        )
        share, seen = (1 - (both.std / alone.std) ** 2 if alone.std else 0.0), studies.second.treatment.points
        if np.abs(doses - doses.clip(seen.min(axis=0), seen.max(axis=0))).max() > 0.5:
            return Borrowing(share, None)
        shared = replace(population, covariates=studies.first.shared_of(population.covariates), rows=None)
        theirs = _difference(records.moments(doses, shared), studies.scale)
        return Borrowing(share, Normal(theirs.mean - both.mean, float(np.hypot(theirs.std, both.std))))


def _difference(pair: Moments, scale: float) -> Normal:
    step = np.array([scale, -scale])
    return Normal(float(step @ pair.mean), float(max(step @ pair.covariance @ step, 0)) ** 0.5)


def _compared(pairs: Moments, unmatched: Array, *, ratio: bool) -> Marginals:
    """The first dose of each pair against the second, by the delta method. The unsupported share is the worse one."""
    (a, b), slopes = pairs.mean.T, np.tile([1.0, -1.0], (len(pairs.mean), 1))
    if ratio:
        if (pairs.mean <= 0).any():
            raise InputError(
                f"A ratio needs means above zero, but one is {pairs.mean.min():.4g}. Use scale='difference' or, if the "
                "outcome cannot be negative, likelihood='poisson'."
            )
        slopes = np.column_stack([1 / b, -a / b**2])
    first, second, both, beyond = (np.einsum("ni,nij,nj->n", slopes, part, slopes).clip(min=0) for part in pairs[1:5])
    return Marginals(a / b if ratio else a - b, first, second, both, beyond, pairs.unsupported.max(axis=1), unmatched)
