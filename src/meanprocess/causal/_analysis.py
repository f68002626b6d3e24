"""One set of roles fitted to the studies, answering in the user's units."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import chi2

from meanprocess._types import Array
from meanprocess.causal._default import DefaultCurve
from meanprocess.causal._estimates import Curve, Moments
from meanprocess.causal._published import IME, IMP, BayesIME, BayesIMP
from meanprocess.causal._roles import Roles
from meanprocess.causal._sampling import Sampling
from meanprocess.causal._studies import prepare
from meanprocess.causal._variables import OutcomeStudy, TreatmentStudy
from meanprocess.errors import InputError
from meanprocess.process import Normal

_PUBLISHED: dict[str, Callable[[TreatmentStudy, OutcomeStudy], Curve]] = {
    "ime": IME,
    "imp": IMP,
    "bayesime": BayesIME,
    "bayesimp": BayesIMP,
}
METHODS = ("auto", *_PUBLISHED, "sampling")
MOST_PUBLISHED_ROWS = 2000


class Settings(NamedTuple):
    method: str
    missing: str
    seed: int


class Bypass(NamedTuple):
    """The test, on `n_rows` of the first study that have the outcome, that the mediators carry the whole effect."""

    n_rows: int
    pvalue: float


class Analysis:
    def __init__(self, roles: Roles, first: pd.DataFrame, second: pd.DataFrame | None, settings: Settings) -> None:
        self.roles, self.settings = roles, settings
        self.studies = prepare(roles, first, second, settings.missing)
        self.treatment = self.studies.treatment
        self._curve = self._fit(settings.method)

    def _fit(self, method: str) -> Curve:
        first, second = self.studies.first, self.studies.second
        if method == "auto" or second is None or self.roles.inert:
            return self.default
        if method == "sampling":
            return Sampling(first, second, self.settings.seed)
        if (size := max(len(first.outcome), len(second.outcome))) > MOST_PUBLISHED_ROWS:
            raise InputError(
                f"Method {method!r} takes studies of up to {MOST_PUBLISHED_ROWS:,} rows, and one has {size:,}. "
                "Use the default method, or a random sample."
            )
        return _PUBLISHED[method](first, second)

    @cached_property
    def default(self) -> DefaultCurve:
        """The checks on the assumptions rest on the default estimator, whatever the method."""
        return DefaultCurve(self.studies.first, self.studies.second, self.settings.seed, inert=self.roles.inert)

    def moments(self, doses: list[Any]) -> Moments:
        found, scale = self._curve.moments(self._encode(doses)), self.studies.scale
        first, second, both, beyond = (
            scale**2 * part for part in (found.first, found.second, found.both, found.beyond)
        )
        return Moments(self.studies.centre + scale * found.mean, first, second, both, beyond, found.unsupported)

    def _encode(self, doses: list[Any]) -> Array:
        return self.treatment.encode(self.treatment.checked(doses))

    @cached_property
    def _bypass_curve(self) -> Curve | None:
        return self.default.bypass() if np.isfinite(self.studies.first.outcome).any() else None

    @cached_property
    def bypass(self) -> Bypass | None:
        """A Wald test that the direct effect is the same in every arm, or has neither a slope nor a bend."""
        if self._bypass_curve is None:
            return None
        if arms := self.treatment.arms:
            doses, patterns = arms, np.diff(np.eye(len(arms)), axis=0)
        else:
            doses = np.quantile(self.treatment.seen, np.linspace(0.01, 0.99, 50)).tolist()
            patterns = np.linalg.qr(np.vander(self._encode(doses)[:, 0], 3, increasing=True))[0].T[1:]
        found = self._bypass_curve.moments(self._encode(doses))
        sizes, precision = patterns @ found.mean, np.linalg.pinv(patterns @ found.covariance @ patterns.T)
        pvalue = float(chi2.sf(sizes @ precision @ sizes, len(patterns)))
        return Bypass(int(np.isfinite(self.studies.first.outcome).sum()), pvalue)

    def direct_effect(self, a: Any, b: Any) -> Normal | None:
        """The part of the contrast that the mediators miss, where the first study can show it."""
        if self._bypass_curve is None:
            return None
        found = difference(self._bypass_curve.moments(self._encode([a, b])))
        return Normal(self.studies.scale * found.mean.item(), self.studies.scale * found.covariance.item() ** 0.5)


def difference(pair: Moments) -> Moments:
    """The first dose against the second. Its unsupported share is the worse of the two."""
    step = np.array([[1.0, -1.0]])
    parts = (pair.first, pair.second, pair.both, pair.beyond)
    first, second, both, beyond = ((step @ part @ step.T).clip(min=0) for part in parts)
    return Moments(step @ pair.mean, first, second, both, beyond, pair.unsupported.max(keepdims=True))
