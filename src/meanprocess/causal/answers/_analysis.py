"""One specification fitted to the studies: the default estimator, and its answers in the user's units."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.stats import chi2

from meanprocess._types import Array, Indices
from meanprocess.causal.estimators import (
    Adjustment,
    ComposedCurve,
    Curve,
    Estimates,
    Moments,
    ObservedRegion,
    Overlap,
    Response,
    SurrogateIndex,
    can_compose,
    crossed,
    known,
    mediator_grid,
    outer,
    published_curve,
)
from meanprocess.causal.studies import Dose, Population, Specification, Studies, Study, Variables
from meanprocess.columns import numbers
from meanprocess.errors import InputError, listing, warn
from meanprocess.process import GAUSSIAN, Family, Normal

# Whom to average over: everyone in the first study, one of `POPULATIONS`, or a table.
Among: TypeAlias = str | pd.DataFrame | None
POPULATIONS = ("everyone", "treated", "controls", "overlap")

_FEWEST_OUTCOMES, _MOST_SCORES = 20, 8
# No fitted kernel can know what happens where there are no data. So the curve has this much more error outside the
# doses seen, in the outcome's standard deviations for each of the dose's.
_DOSE_DRIFT = 0.25
# And a unit with no counterpart at a dose has this share of the size of the effect and the noise.
_OVERLAP_DRIFT = 0.5
_UNITS_AT_ONCE, _UNITS_FOR_OVERLAP = 1024, 4000


class Identified:
    """A response under an intervention on the study's treatment: by the back door, or by the front."""

    def __init__(self, study: Study, response: Response, family: Family, *, direct: bool, n_scores: int = 0) -> None:
        self._study, self._family, self._direct = study, family, direct
        self._door: Adjustment | None = None
        self._outer: dict[bytes, Adjustment] = {}
        if study.frontdoor:
            self._door = Adjustment(study.frontdoor, study.treatment, response, study, family, direct=direct)
            self.adjustment = self._through_door(np.arange(len(study)))
        else:
            self.adjustment = Adjustment(
                study.treatment, study.adjust, response, study, family, direct=direct, n_scores=n_scores
            )

    def moments(self, doses: Array, population: Population) -> Moments:
        if self._door is None or population.rows is None:
            return self.adjustment.moments(doses, population)
        return self._through_door(population.rows).moments(doses, population)

    def _through_door(self, rows: Indices) -> Adjustment:
        """The front door is two back doors: its own effect, adjusted for the treatment, and the treatment's on it."""
        assert self._door
        if (key := rows.tobytes()) not in self._outer:
            study = self._study
            response = self._door.as_response(
                Population.of(study, study.treatment, np.bincount(rows, None, len(study)))
            )
            self._outer[key] = Adjustment(
                study.treatment, study.adjust, response, study, self._family, direct=self._direct
            )
        return self._outer[key]


class DefaultCurve:
    """The second study's regression first, then the first study's, tuned to what that found.

    With mediators, the second study gives the surrogate index. Without, it holds records that may be confounded, and
    gives each unit's predicted outcomes. Those are only covariates to the first study, so they cannot bias it.
    `no_path` holds the curve flat, as a graph with no path to the outcome does, by making every dose the same.
    """

    def __init__(self, studies: Studies, *, no_path: bool = False, borrow: bool = True) -> None:
        first, second, self._family, self._spread = studies.first, studies.second, studies.family, studies.spread
        self._gain = 0.0 if no_path else 1.0
        doses = self._gain * first.treatment.points
        self._first = first = replace(first, treatment=replace(first.treatment, points=doses))
        self._range = doses.min(axis=0), doses.max(axis=0)
        self.index: SurrogateIndex | None = None
        self.records: Adjustment | None = None
        self._composed: ComposedCurve | None = None
        if second and second.mediators:
            grid = mediator_grid(first)[::8, None] if can_compose(first, self._family) else None
            self.index = SurrogateIndex(first, second, self._family, also_at=grid)
            self._composed = None if grid is None else ComposedCurve(first, self.index)
        elif second and borrow:
            response = known(second.outcome)
            self.records = Adjustment(second.treatment, second.shared, response, second, self._family, direct=True)
            self._scored_doses = studies.treatment.reference_doses()[:_MOST_SCORES]
            self._mean_scores = self._predictions(first.adjust).mean(axis=0)
        if not self._composed:
            _ = self.plain

    @cached_property
    def plain(self) -> Identified:
        """The regression of the outcome, or of its surrogate index, with no model of the mediator."""
        first, scores = self._first, self._scores(self._first.adjust)
        if self.index:
            return Identified(first, self.index, self._family, direct=False)
        scored = replace(first, adjust=first.adjust.beside(scores))
        return Identified(scored, known(first.outcome), self._family, direct=True, n_scores=len(scores.widths))

    @property
    def residuals(self) -> Array:
        return (self._composed.remainder if self._composed else self.plain.adjustment).posterior.residuals

    def _predictions(self, covariates: Variables) -> Array:
        """What the records predict for each unit: on average over a few doses, and how each dose departs from that."""
        assert self.records
        points = crossed(self._scored_doses, self._first.shared_of(covariates).points)
        by_dose = self.records.posterior.mean(points).reshape(len(covariates), -1)
        baseline = by_dose.mean(axis=1, keepdims=True)
        return np.hstack([baseline, by_dose - baseline])

    def _scores(self, covariates: Variables) -> Variables:
        if not self.records or not self._first.n_shared:
            return covariates.select([])
        return Variables(self._predictions(covariates) - self._mean_scores, (1, len(self._scored_doses)))

    def _scored(self, population: Population) -> Population:
        return replace(population, covariates=population.covariates.beside(self._scores(population.covariates)))

    def moments(self, doses: Array, population: Population) -> Moments:
        population = population.derived(self._scored) if self.records else population
        return self._drifting((self._composed or self.plain).moments(self._gain * doses, population), doses)

    def for_each(self, doses: Array, covariates: Variables) -> Moments:
        contexts = covariates.beside(self._scores(covariates)).points
        found = (self._composed or self.plain.adjustment).for_each(self._gain * doses, contexts)
        return self._drifting(Moments.of(*found), doses)

    def _drifting(self, found: Moments, doses: Array) -> Moments:
        doses = self._gain * doses
        beyond = doses - doses.clip(*self._range)
        # Halfway between two arms is as unknown as half a standard deviation beyond them.
        arms = [column for group in self._first.treatment.columns() if len(group) > 1 for column in group]
        between = np.minimum(doses[:, arms], 1 - doses[:, arms]).clip(min=0)
        drift = _DOSE_DRIFT * self._spread * np.hstack([beyond.clip(min=0), beyond.clip(max=0), between])
        return found._replace(first=found.first + outer(drift))

    def direct_curve(self) -> tuple[Identified, Population] | None:
        """The treatment's effect on what the mediators fail to predict, where the first study has the outcome.

        It is flat if the mediators carry the whole effect and the second study's relation holds in the first.
        """
        first, index, seen = self._first, self.index, np.flatnonzero(np.isfinite(self._first.outcome))
        if index is None or seen.size < _FEWEST_OUTCOMES or not np.ptp(first.treatment.points[seen], axis=0).any():
            return None

        def surprise(rows: Indices) -> Estimates:
            predicted = index(seen[rows])
            missed = predicted._replace(mean=first.outcome[seen[rows]] - predicted.mean)
            return Estimates(*(member / self._spread for member in missed))

        study = first.take(seen)
        return Identified(study, surprise, GAUSSIAN, direct=True), Population.of(study, study.adjust)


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
    """The test, on `n_rows` of the first study that have the outcome, that the mediators carry the whole effect."""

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
        is_default = spec.method == "auto" or spec.no_path
        self.curve: Curve = self.default if is_default else published_curve(self.studies, spec.method, spec.seed)

    @cached_property
    def default(self) -> DefaultCurve:
        """The checks on the assumptions rest on the default estimator, whatever the method."""
        return DefaultCurve(self.studies, no_path=self.spec.no_path)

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
    def _direct_curve(self) -> tuple[Identified, Population] | None:
        return (
            self.default.direct_curve()
            if self.spec.mediators and np.isfinite(self.studies.first.outcome).any()
            else None
        )

    @cached_property
    def surrogacy(self) -> SurrogacyTest | None:
        """A Wald test that the direct effect is the same in every arm, or has neither a slope nor a bend."""
        if self._direct_curve is None:
            return None
        (curve, population), seen = self._direct_curve, self.studies.first.treatment.points
        if arms := self.treatment.arms:
            doses, patterns = self.treatment.encode(arms), np.diff(np.eye(len(arms)), axis=0)
        else:
            doses = seen[np.lexsort(seen.T)][np.linspace(0.01 * len(seen), 0.99 * len(seen), 50).astype(np.intp)]
            shapes = np.hstack([doses, doses**2])
            _, sizes, directions = np.linalg.svd((shapes - shapes.mean(axis=0)).T, full_matrices=False)
            patterns = directions[sizes > 1e-6 * sizes[0]]
        found = curve.moments(doses, population)
        sizes, precision = patterns @ found.mean, np.linalg.pinv(patterns @ found.covariance @ patterns.T)
        return SurrogacyTest(len(population.weights), float(chi2.sf(sizes @ precision @ sizes, len(patterns))))

    def direct_effect(self, pair: list[Dose]) -> Normal | None:
        """The part of the contrast that the mediators miss, where the first study can show it."""
        if self._direct_curve is None:
            return None
        curve, population = self._direct_curve
        found = curve.moments(self.treatment.encode(pair), population)
        return _difference(found, self.studies.scale * self.studies.spread)

    @cached_property
    def _trial_alone(self) -> DefaultCurve:
        return DefaultCurve(self.studies, no_path=self.spec.no_path, borrow=False)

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
