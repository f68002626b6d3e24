"""The default estimator: which regressions a design needs, and how they are chained."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.causal.estimators._adjustment import (
    Adjustment,
    Estimates,
    Moments,
    Response,
    crossed,
    dose_drift,
    known,
    outer,
)
from meanprocess.causal.estimators._mediation import ComposedCurve, SurrogateIndex, can_compose, mediator_grid
from meanprocess.causal.estimators._propensity import Propensity
from meanprocess.causal.estimators._scores import Scores
from meanprocess.causal.studies import Population, Studies, Study, Variables
from meanprocess.process import GAUSSIAN, Family

_FEWEST_OUTCOMES, _MOST_SCORED_DOSES = 20, 8
_ROWS_AT_ONCE = 4096


class Identified:
    """A response under an intervention on the study's treatment: by the back door, or by the front."""

    def __init__(self, scores: Scores, response: Response, family: Family, *, direct: bool) -> None:
        self._scores, self._family, self._direct = scores, family, direct
        self.study = study = scores.study
        self._door: Adjustment | None = None
        self._outer: dict[bytes, Adjustment] = {}
        if study.frontdoor:
            self._door = Adjustment(study.frontdoor, study.treatment, response, study, family, direct=direct)
            self.adjustment = self._through_door(np.arange(len(study)))
        else:
            self.adjustment = Adjustment(
                study.treatment, study.adjust, response, study, family, direct=direct, scores=scores.columns
            )

    def moments(self, doses: Array, population: Population) -> Moments:
        population = population.derived(self._scores.population)
        if self._door is None or population.rows is None:
            return self.adjustment.moments(doses, population)
        return self._through_door(population.rows).moments(doses, population)

    def mediators(self, doses: Array, population: Population) -> Array:
        """The mediators' mean at each dose."""
        return self.adjustment.estimates(doses, population.derived(self._scores.population)).mediators

    def _through_door(self, rows: Indices) -> Adjustment:
        """The front door is two back doors: its own effect, adjusted for the treatment, and the treatment's on it."""
        assert self._door
        if (key := rows.tobytes()) not in self._outer:
            study = self.study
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

    def __init__(
        self, studies: Studies, propensities: Sequence[Propensity], *, no_path: bool = False, borrow: bool = True
    ) -> None:
        first, second, self._family, self._spread = studies.first, studies.second, studies.family, studies.spread
        self._gain = 0.0 if no_path else 1.0
        self._first = first = replace(
            first, treatment=replace(first.treatment, points=self._gain * first.treatment.points)
        )
        self._pretreatment, self._propensities = studies.pretreatment, propensities
        self._scored_doses = self._gain * studies.treatment.reference_doses()[:_MOST_SCORED_DOSES]
        self.index: SurrogateIndex | None = None
        self.records: Adjustment | None = None
        self._composed: ComposedCurve | None = None
        if second and second.mediators and can_compose(first, second, self._family):
            self.index = SurrogateIndex(first, second, self._family, also_at=mediator_grid(first)[::8, None])
            mediator = first.mediators.points[:, 0]
            self._scores = self._scores_for((mediator - mediator.mean()) / mediator.std(), GAUSSIAN)
            self._composed = ComposedCurve(self._scores, self.index)
            return
        if second and second.mediators:
            self.index = SurrogateIndex(first, second, self._family)
        elif second and borrow:
            response = known(second.outcome)
            self.records = Adjustment(second.treatment, second.shared, response, second, self._family, direct=True)
        self._scores = self._plain_scores
        _ = self.plain

    def _scores_for(self, values: Array, family: Family, rows: Indices | None = None) -> Scores:
        study, covariates = self._first, self._pretreatment
        if rows is not None:
            study, covariates = study.take(rows), covariates.take(rows)
        borrowed = self._predicted_by_records if self.records and study.n_shared else None
        return Scores(study, covariates, self._propensities, values, self._scored_doses, family, borrowed)

    def _predicted_by_records(self, covariates: Variables) -> Array:
        assert self.records
        points = crossed(self._scored_doses, self._first.shared_of(covariates).points)
        return self.records.posterior.mean(points).reshape(len(covariates), -1)

    @cached_property
    def _plain_scores(self) -> Scores:
        values = _means(self.index, len(self._first)) if self.index else self._first.outcome
        return self._scores_for(values, self._family)

    @cached_property
    def plain(self) -> Identified:
        """The regression of the outcome, or of its surrogate index, with no model of the mediator."""
        response = self.index or known(self._first.outcome)
        return Identified(self._plain_scores, response, self._family, direct=self.index is None)

    @property
    def residuals(self) -> Array:
        return (self._composed.remainder if self._composed else self.plain.adjustment).posterior.residuals

    def moments(self, doses: Array, population: Population) -> Moments:
        doses = self._gain * doses
        if self._composed:
            found = self._composed.moments(doses, population.derived(self._scores.population))
        else:
            found = self.plain.moments(doses, population)
        return drifting(found, doses, self._first, self._spread)

    def for_each(self, doses: Array, covariates: Variables) -> Moments:
        doses, contexts = self._gain * doses, self._scores.beside(covariates).points
        found = (self._composed or self.plain.adjustment).for_each(doses, contexts)
        return drifting(Moments.of(*found), doses, self._first, self._spread)

    def parts(self, base: Array) -> tuple[Identified, Identified]:
        """Curves whose contrasts with the dose `base` are the effect's parts: through and around the mediators."""
        index, count = self.index, len(self._first)
        assert index

        def through(rows: Indices) -> Estimates:
            return index.at_dose(rows, base)

        def around(rows: Indices) -> Estimates:
            return index(rows).plus(Estimates(*(-member for member in through(rows))))

        indirect, direct = (
            Identified(self._scores_for(_means(part, count), GAUSSIAN), part, GAUSSIAN, direct=True)
            for part in (through, around)
        )
        return indirect, direct

    def missed_curve(self) -> tuple[Identified, Population] | None:
        """The treatment's effect on what the second study fails to predict, where the first study has the outcome.

        It is flat if the second study's relation holds in the first.
        """
        first, index, seen = self._first, self.index, np.flatnonzero(np.isfinite(self._first.outcome))
        if index is None or seen.size < _FEWEST_OUTCOMES or not np.ptp(first.treatment.points[seen], axis=0).any():
            return None

        def residual(rows: Indices) -> Estimates:
            predicted = index(seen[rows])
            missed = predicted._replace(mean=first.outcome[seen[rows]] - predicted.mean)
            return Estimates(*(member / self._spread for member in missed))

        study, scores = first.take(seen), self._scores_for(_means(residual, seen.size), GAUSSIAN, seen)
        return Identified(scores, residual, GAUSSIAN, direct=True), Population.of(study, study.adjust)


def unadjusted(study: Study, index: SurrogateIndex | None, family: Family, doses: Array) -> Array:
    """The mean outcome, or its surrogate index, of the rows that got each dose, whoever they were."""
    response = index or known(study.outcome)
    got = np.array([np.isclose(study.treatment.points, dose).all(axis=1) for dose in doses])
    if min(study.treatment.widths) > 1 and got.any(axis=1).all():
        return np.asarray(got @ (study.weights * _means(response, len(study))) / (got @ study.weights))
    nothing = study.adjust.select([])
    curve = Adjustment(study.treatment, nothing, response, study, family, direct=index is None)
    return curve.estimates(doses, Population(nothing.take(np.arange(1)), np.ones(1))).mean


def _means(response: Response, count: int) -> Array:
    return np.concatenate(
        [response(rows).mean for rows in np.array_split(np.arange(count), -(-count // _ROWS_AT_ONCE))]
    )


def drifting(found: Moments, doses: Array, study: Study, spread: float) -> Moments:
    """With the error of carrying a curve to doses that the study lacks. `spread` is the outcome's."""
    return found._replace(first=found.first + outer(spread * dose_drift(doses, study.treatment)))
