"""The default estimator: the second study's regression first, then the first study's, tuned to what that found."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.causal._estimates import Curve, Estimates, Moments, Response
from meanprocess.causal._guide import GuidedCurve, can_guide, mediator_grid
from meanprocess.causal._link import Link
from meanprocess.causal._stage import Stage
from meanprocess.causal._variables import OutcomeStudy, TreatmentStudy, Variables

_FEWEST_OUTCOMES = 20
# The least error of a curve outside the doses seen, in the outcome's standard deviations per dose's.
_DOSE_DRIFT = 0.25


class DefaultCurve:
    """`inert` holds the curve flat, as a graph with no path to the outcome does, by making every dose the same."""

    def __init__(self, first: TreatmentStudy, second: OutcomeStudy | None, seed: int, *, inert: bool = False) -> None:
        self._seed, self._gain, rng = seed, 0.0 if inert else 1.0, np.random.default_rng(seed)
        doses = self._gain * first.treatment.points
        self._first = first = replace(first, treatment=Variables(doses, first.treatment.widths))
        self._range = doses.min(axis=0), doses.max(axis=0)
        grid = mediator_grid(first)[:, None] if can_guide(first) else None
        self.link = None if second is None else Link(first, second, rng, also_at=grid)
        self._curve: Curve = GuidedCurve(first, self.link, rng) if self.link and can_guide(first) else self.plain

    @cached_property
    def plain(self) -> Stage:
        """The regression of the outcome, or of its expected value, with no model of the mediator."""
        if self.link:
            # Through a link that bends, a free slope would be carried far beyond where it holds.
            return self._intervene(self._first, self.link, free_slope=False)
        return self._intervene(self._first, lambda rows: Estimates.known(self._first.outcome[rows]), free_slope=True)

    def moments(self, doses: Array) -> Moments:
        doses = self._gain * doses
        found, beyond = self._curve.moments(doses), _DOSE_DRIFT * (doses - doses.clip(*self._range))
        drift = np.hstack([beyond.clip(min=0), beyond.clip(max=0)])
        return found._replace(first=found.first + drift @ drift.T)

    def bypass(self) -> Stage | None:
        """The treatment's effect on what the mediators fail to predict, where the first study has the outcome.

        It is flat if the mediators carry the whole effect and the second study's relation holds in the first.
        """
        first, link, known = self._first, self.link, np.flatnonzero(np.isfinite(self._first.outcome))
        if link is None or known.size < _FEWEST_OUTCOMES or not np.ptp(first.treatment.points[known], axis=0).any():
            return None

        def surprise(rows: Indices) -> Estimates:
            predicted = link(known[rows])
            return predicted._replace(mean=first.outcome[known[rows]] - predicted.mean)

        return self._intervene(first.take(known), surprise, free_slope=True)

    def _intervene(self, study: TreatmentStudy, response: Response, *, free_slope: bool) -> Stage:
        rng = np.random.default_rng(self._seed)
        if study.frontdoor:
            # The front door is two back doors: its own effect, adjusted for the treatment, and the treatment's on it.
            response = Stage(
                study.frontdoor, study.treatment, response, study.clusters, rng, free_slope=free_slope
            ).as_response()
        return Stage(study.treatment, study.adjust, response, study.clusters, rng, free_slope=free_slope)
