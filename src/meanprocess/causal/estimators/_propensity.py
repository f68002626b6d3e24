"""Propensities, and overlap: whether units like these were ever seen at the doses that are asked about."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from meanprocess._types import Array, Indices, Mask
from meanprocess.causal.estimators._adjustment import ONE, smooth
from meanprocess.causal.studies import Factor, Studies, Variables, shown
from meanprocess.embeddings import Embeddings, even_rows
from meanprocess.kernels import Linear
from meanprocess.process import BERNOULLI, GAUSSIAN, Family, LandmarkPosterior, Sample, regress, stratified_rows

# A unit has no counterpart in an arm if its propensity is below this share of the arm's own, and brings it few rows.
_RARE, _FEW_ROWS = 0.05, 100
# It has none at a dose that is this many residual standard deviations from the one that it is expected to get.
_REACH = 5.0
# In nats.
_DECISIVE = 5.0
_MOST_ROWS, _ROWS_TO_RANK = 3000, 500


class Propensity:
    """How one treatment, in the `columns` of the encoded doses, follows from the covariates."""

    def __init__(self, factor: Factor, columns: list[int], doses: Array, covariates: Variables) -> None:
        self.factor, self._columns, self._seen = factor, columns, doses[:, columns]
        self._covariates, points = covariates, covariates.points
        if not factor.arms:
            rows = even_rows(points, _MOST_ROWS)
            self._fits = [_fit(covariates.take(rows), self._seen[rows, 0], GAUSSIAN)]
            self._spread = max(float(np.std(self._fits[0].residuals)), 1e-6)
            self._usual = np.quantile(self._seen, [0.05, 0.95])
            return
        arms = self._seen.argmax(axis=1)
        self._counts, rows = self._seen.sum(axis=0), stratified_rows(points, arms, _MOST_ROWS)
        fitted = range(len(columns) == 2, len(columns))
        self._fits = [_fit(covariates.take(rows), (arms[rows] == arm) * 1.0, BERNOULLI) for arm in fitted]
        self._sampled = np.bincount(arms[rows]) / self._counts

    def expected(self, points: Array) -> Array:
        """Each unit's chance of each arm, or the one column of its expected dose."""
        latent = np.column_stack([each.mean(points) for each in self._fits])
        if not self.factor.arms:
            return latent
        odds = expit(latent if len(self._fits) > 1 else np.hstack([-latent, latent])) / self._sampled + 1e-300
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    @property
    def predicts(self) -> bool:
        """Whether the covariates predict the treatment in rows that were left out. In a trial they do not."""
        gains = []
        for fit in self._fits:
            held_out = fit.residuals / (1 - fit.leverage).clip(min=0.05)
            gains.append(len(held_out) / 2 * np.log(fit.values.var() / (np.mean(held_out**2) + 1e-12)))
        return bool(max(gains) > _DECISIVE)

    def informative(self, doses: Array) -> Array:
        """This treatment's columns of some encoded doses. Of two arms, the second says all."""
        return doses[:, self._columns[len(self._columns) == 2 :]]

    def score(self, points: Array) -> Array:
        """What each unit is expected to have in the `informative` columns."""
        return self.expected(points)[:, int(len(self._columns) == 2) :]

    def density(self, dose: Array, points: Array) -> Array:
        """Each unit's chance of this dose, up to a common factor."""
        expected, dose = self.expected(points), dose[self._columns]
        if self.factor.arms:
            return np.asarray(expected @ dose.clip(0, 1))
        return np.asarray(np.exp(-(((expected[:, 0] - dose) / self._spread) ** 2) / 2))

    def gaps(self, doses: Array, points: Array) -> Mask:
        """Of shape (n_units, n_doses, n_kinds): the arm that a unit has no counterpart in, or the side of the dose."""
        expected, doses = self.expected(points), doses[:, self._columns]
        if self.factor.arms:
            least = np.minimum(_RARE * self._counts, _FEW_ROWS) / self._counts.sum()
            return np.asarray((expected < least)[:, None, :] & (doses >= 0.5))
        # Doses that are rare for everyone have wide error bars, whatever the confounders do.
        distance = (doses[:, 0].clip(*self._usual) - expected) / self._spread
        return np.stack([distance > _REACH, distance < -_REACH], axis=-1)

    @cached_property
    def importance(self) -> Array:
        """For each covariate, how far the log odds or the expected dose move when its values are shuffled."""
        points = self._covariates.points[even_rows(self._covariates.points, _ROWS_TO_RANK)]
        shuffled, moves = np.random.default_rng(0).permutation(points), []
        for group in self._covariates.columns():
            changed = points.copy()
            changed[:, group] = shuffled[:, group]
            moves.append(sum(np.var(each.mean(changed) - each.mean(points)) for each in self._fits))
        return np.asarray(np.array(moves) / max(*moves, 1e-300))

    def by_arm(self) -> tuple[list[Any], Indices, Array]:
        """The arms, each row's arm, and each row's chance of every arm. A dose is cut at its quartiles."""
        expected, factor = self.expected(self._covariates.points), self.factor
        if factor.arms:
            places = factor.encode(factor.arms).argmax(axis=1)
            return factor.arms, self._seen[:, places].argmax(axis=1), expected[:, places]
        values = np.unique(factor.seen)
        cuts = np.unique(np.quantile(factor.seen, [0.25, 0.5, 0.75], method="lower").clip(max=values[-2]))
        after = values[np.searchsorted(values, cuts, side="right")]
        names = [
            f"{shown(low)} to {shown(high)}" for low, high in zip([values[0], *after], [*cuts, values[-1]], strict=True)
        ]
        edges = factor.encode((cuts + after) / 2)[:, 0]
        below = ndtr((edges - expected) / self._spread)
        return names, np.searchsorted(edges, self._seen[:, 0]), np.diff(below, prepend=0, append=1).clip(min=1e-12)


def _fit(covariates: Variables, values: Array, family: Family) -> LandmarkPosterior:
    """A quick regression. Squares and products find interactions too faint for a kernel of many columns to notice."""
    columns, points, size = covariates.columns(), covariates.points, 1.0 if family == GAUSSIAN else 4.0
    slopes = Linear(np.full(len(columns), size / len(columns)), columns=columns)
    sample = Sample(
        points,
        lambda rows: values[rows, None],
        0,
        lambda rows: Embeddings(points[rows]),
        (),
        np.zeros(len(points), int) if family == GAUSSIAN else values.astype(int),
        np.ones(len(points)),
        None,
    )
    rows, batches = (100, 2) if len(columns) == 1 and family == GAUSSIAN else (200, 4)
    kernel = ONE + slopes + smooth(columns, 1.5, 0.3 * size)
    kernel += Linear(0.1 * size / len(columns) ** 2, columns=columns) * Linear(columns=columns).fixed()
    landmarks = 100 + points.shape[1] + min(len(columns) ** 2 // 2, 150)
    return regress(kernel, sample, family, rows=rows, batches=batches, landmarks=landmarks)


class Overlap:
    """The propensities of all the treatments. With no covariates there are none, and everyone is like everyone.

    With instruments they are the instruments' own, since those are what must vary among like units.
    """

    def __init__(self, studies: Studies) -> None:
        self._studies, self._assigned = studies, studies.instrument or studies.treatment
        self._doses = doses = studies.first.instruments or studies.first.treatment
        pairs = zip(self._assigned.encoded_order, doses.columns(), strict=True)
        varied = studies.first.adjust and np.ptp(studies.pretreatment.points, axis=0).any()
        self.propensities = [Propensity(*pair, doses.points, studies.pretreatment) for pair in pairs if varied]

    def gaps(self, doses: Array, points: Array) -> Mask:
        """Of shape (n_units, n_doses, n_kinds)."""
        nothing = np.zeros((len(points), len(doses), 0), bool)
        of_treatments = [] if self._studies.instrument else self.propensities
        return np.concatenate([nothing, *(each.gaps(doses, points) for each in of_treatments)], axis=-1)

    def weights(self, pair: Array) -> Array:
        """The first study's overlap weights (Li, Morgan and Zaslavsky 2018): high where both doses are likely."""
        points = self._studies.pretreatment.points
        a, b = (
            np.prod([np.ones(len(points))] + [each.density(dose, points) for each in self.propensities], axis=0)
            for dose in pair
        )
        return np.asarray(a * b / (a + b + 1e-300))

    def separators(self) -> list[Hashable]:
        """The covariates that do most to set the treatment."""
        importance = np.max([each.importance for each in self.propensities], axis=0)
        return [self._studies.adjusted[i] for i in np.argsort(-importance)[:4] if importance[i] > 0.15]

    def balance(self, propensity: Propensity) -> tuple[Array, Array]:
        """Each arm's mean less the study's, in standard deviations, before and after weighting by 1 / propensity.

        Both have shape (n_arms, n_covariates). A covariate with labels has the difference of its worst.
        """
        (_, arms, chances), study = propensity.by_arm(), self._studies.first
        points, groups = self._studies.pretreatment.points, study.adjust.columns()
        centred = points - np.average(points, axis=0, weights=study.weights)
        centred /= np.sqrt(np.average(centred**2, axis=0, weights=study.weights)).clip(min=1e-12)
        members = (arms[:, None] == np.arange(chances.shape[1])) * study.weights[:, None]
        before, after = (np.abs(each.T @ centred) / each.sum(axis=0)[:, None] for each in (members, members / chances))
        starts = [group[0] for group in groups]
        return np.maximum.reduceat(before, starts, axis=1), np.maximum.reduceat(after, starts, axis=1)

    def table(self) -> pd.DataFrame:
        tables = {each.factor.name: self.of(each) for each in self.propensities}
        treatment = self._assigned
        if treatment.several:
            return pd.concat({name: tables[name] for name in treatment.names}, names=["treatment", "arm"])
        return tables[treatment.names[0]].rename_axis(treatment.names[0])

    def of(self, propensity: Propensity) -> pd.DataFrame:
        (names, arms, chances), (before, after) = propensity.by_arm(), self.balance(propensity)
        study, points, rows = self._studies.first, self._studies.pretreatment.points, []
        for arm in range(len(names)):
            members = np.flatnonzero(arms == arm)
            weights = study.weights[members] / chances[members, arm]
            typical = np.median(self._doses.points[members], axis=0, keepdims=True)
            rows.append(
                {
                    "rows": members.size,
                    "effective_rows": weights.sum() ** 2 / (weights @ weights),
                    "propensity_min": chances[:, arm].min(),
                    "propensity_median": np.median(chances[:, arm]),
                    "propensity_max": chances[:, arm].max(),
                    "unsupported": np.average(propensity.gaps(typical, points).any(axis=(1, 2)), weights=study.weights),
                    "imbalance": before[arm].max(),
                    "imbalance_weighted": after[arm].max(),
                    "least_balanced": self._studies.adjusted[before[arm].argmax()],
                }
            )
        return pd.DataFrame(rows, index=pd.Index(names))
