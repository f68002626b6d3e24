"""The analyses of all candidate graphs, weighted, and their warnings. With no graph, it is a mixture of one."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from meanprocess._types import Array
from meanprocess.causal.answers._analysis import Among, Analysis, Marginals
from meanprocess.causal.answers._effect import Answers
from meanprocess.causal.studies import Dose, Treatment, joined, names, usable_rows
from meanprocess.columns import holds_labels
from meanprocess.errors import InputError, MeanprocessWarning, listing, warn
from meanprocess.process import GAUSSIAN, POISSON, Family

MOST_SUBGROUPS = 100
_MOST_AMOUNTS = 10
_DOSES_AT_ONCE = 256


class Estimand(NamedTuple):
    """Which contrast is wanted: of what doses, among whom, and as a difference or a ratio."""

    pair: list[Dose]
    among: Among = None
    ratio: bool = False


@dataclass(frozen=True, eq=False)
class Mixture:
    analyses: Sequence[Analysis]
    weights: Array

    @property
    def leading(self) -> Analysis:
        """The weightiest analysis, among those that allow for an effect."""
        return self.analyses[int(np.argmax(self.weights - [each.spec.no_path for each in self.analyses]))]

    @property
    def adjusted(self) -> Analysis:
        """The leading analysis if it adjusts for anything, or else the first that does."""
        for each in (self.leading, *self.analyses):
            if each.overlap.propensities:
                return each
        if absorbed := self.leading.studies.absorbed:
            raise InputError(
                f"{listing(absorbed)} has fixed effects, and no propensity. There are no other covariates."
            )
        raise InputError(
            "Nothing is adjusted for, so all rows are alike. Name the covariates with `adjust` (--adjust)."
        )

    @property
    def treatment(self) -> Treatment:
        return self.leading.treatment

    def at(self, doses: list[Dose]) -> Answers:
        runs = [doses[start : start + _DOSES_AT_ONCE] for start in range(0, len(doses), _DOSES_AT_ONCE)]
        found = [Marginals(*np.hstack([each.at(run) for run in runs])) for each in self.analyses]
        answers = self._answers(found, self.leading.studies.family)
        self.leading.warn_if_outside(doses)
        if answers.shifted.any():
            where = self.treatment.describe([doses[i] for i in np.flatnonzero(answers.shifted)])
            self._warn_of_shift(where, answers.outside[answers.shifted].max())
        if answers.lacks_overlap.any():
            where = self.treatment.describe([doses[i] for i in np.flatnonzero(answers.lacks_overlap)])
            self._warn_of_overlap(
                where, f"up to {answers.unmatched.max():.0%} of the units", suggest=self._alternatives(None)
            )
        return answers

    def contrast(self, estimand: Estimand, *, quiet: bool = False) -> Answers:
        pair, among, ratio = estimand
        found = [each.contrast(pair, each.population(among, pair), ratio=ratio) for each in self.analyses]
        answers = self._answers(found, POISSON if ratio else GAUSSIAN)
        if quiet:
            return answers
        self._warn_of_pair(answers, pair)
        if answers.lacks_overlap.item() and pair[0] != pair[1]:
            suggest = self._alternatives(among)
            self._warn_of_overlap(self._either(pair), f"{answers.unmatched.item():.0%} of the units", suggest=suggest)
        return answers

    def effects(self, estimand: Estimand, rows: pd.DataFrame) -> Answers:
        pair, _, ratio = estimand
        found = [each.effects(pair, each.covariates(rows, "the rows"), ratio=ratio) for each in self.analyses]
        answers = self._answers(found, POISSON if ratio else GAUSSIAN)
        self._warn_of_pair(answers, pair)
        if answers.lacks_overlap.mean() >= 0.05:
            count = f"{answers.lacks_overlap.sum():,} of the {len(rows):,} rows, marked as `unsupported`,"
            self._warn_of_overlap(self._either(pair), count, suggest=[])
        return answers

    def joint(self, doses: list[Dose]) -> tuple[Array, Array]:
        """The mean and the covariance."""
        found = [each.moments(doses, each.everyone)[0] for each in self.analyses]
        mean = self.weights @ np.array([each.mean for each in found])
        about_mean = np.array([each.covariance + np.outer(each.mean - mean, each.mean - mean) for each in found])
        mixed = np.tensordot(self.weights, about_mean, axes=1)
        return mean, (mixed + mixed.T) / 2

    def _answers(self, found: list[Marginals], family: Family) -> Answers:
        return Answers(Marginals(*np.swapaxes(found, 0, 1)), self.weights, family, self.leading.spec.method != "ime")

    def _warn_of_pair(self, answers: Answers, pair: list[Dose]) -> None:
        self.leading.warn_if_outside(pair)
        if answers.shifted.mean() >= 0.05 and pair[0] != pair[1]:
            self._warn_of_shift(self._either(pair), answers.outside.max())

    def _alternatives(self, among: Among) -> list[str]:
        """The populations that may have better overlap than that asked about."""
        if isinstance(among, str):
            return [] if among == "overlap" else ["overlap"]
        return ["treated", "overlap"] if self.treatment.arms else ["overlap"]

    def _either(self, pair: list[Dose]) -> str:
        return " or ".join(map(self.treatment.shown, pair))

    def _warn_of_shift(self, where: str, share: float) -> None:
        warn(
            f"Mediator shift: with {self.treatment.name} at {where}, up to {share:.0%} of the values of "
            f"{joined(self.leading.spec.mediators)} lie outside the second study's support, so the estimate there is "
            "an extrapolation. Check that the units agree, or find a second study with more overlap."
        )

    def _warn_of_overlap(self, where: str, units: str, *, suggest: list[str]) -> None:
        options = " or ".join(f"among={each!r}" for each in suggest)
        cure = f", and ask about those who could have had either, with {options} (--among)"
        separators = self.adjusted.overlap.separators()
        warn(
            f"Poor overlap: {listing(separators)} all but {'fix' if separators[1:] else 'fixes'} "
            f"{self.treatment.name}, so {units} have no counterpart at {where}, and the estimate for them is an "
            f"extrapolation. A column that is a result of the treatment must not be adjusted for. Otherwise see "
            f"overlap() (--overlap){cure if suggest else ''}."
        )


def contrast_by(
    whole: Mixture,
    first: pd.DataFrame,
    second: pd.DataFrame | None,
    estimand: Estimand,
    by: list[Hashable],
    level: float,
) -> pd.DataFrame:
    """Each subgroup of the first study is fitted alone, so that none is shrunk towards the others."""
    missing = whole.leading.spec.missing
    first = usable_rows(first, by, whole.leading.studies.what, missing)
    if second is not None:
        second = usable_rows(second, [name for name in by if name in second], "the second study", missing)
    subgroups = first.groupby([bands(first[name], 4) for name in by], observed=True)
    if subgroups.ngroups > MOST_SUBGROUPS:
        raise InputError(
            f"There are {subgroups.ngroups:,} subgroups by {listing(by)}, and the limit is {MOST_SUBGROUPS}. "
            "Merge some."
        )
    rows, failures = [], []
    for key, members in subgroups:
        try:
            within = Mixture([_refit(each, members, second, by) for each in whole.analyses], whole.weights)
            pair = [within.treatment.one(whole.treatment.public(dose)) for dose in estimand.pair]
            table = within.contrast(estimand._replace(pair=pair)).table(level)
            rows.append(table.assign(rows=len(within.leading.studies.first)))
        except InputError as error:
            failures.append(f"There is no estimate where {listing(by)} is {listing(key)}. {error}")
            rows.append(pd.DataFrame({"mean": [np.nan], "rows": len(members)}))
    if len(failures) == len(rows):
        raise InputError(failures[0])
    for failure in failures:
        warn(failure)
    table = pd.concat(rows).set_axis(subgroups.size().index)
    return table[[*table.columns.drop("rows"), "rows"]]


def bands(column: pd.Series, count: int) -> pd.Series:
    """Labels and a few amounts are subgroups already. Many amounts are cut into `count` equal parts."""
    if holds_labels(column, "the study") or column.nunique() <= _MOST_AMOUNTS:
        return column
    return pd.qcut(column, count, duplicates="drop")


def _refit(whole: Analysis, members: pd.DataFrame, second: pd.DataFrame | None, by: list[Hashable]) -> Analysis:
    # The mediators may mean something else for the outcome in each subgroup, which the second study can show.
    recorded = [name for name in by if second is not None and name in second]
    spec = replace(whole.spec, shared=names([*whole.spec.shared, *recorded]), likelihood=whole.studies.family.name)
    with warnings.catch_warnings():
        # The whole fit has counted the rows with gaps, and the table counts those that are left.
        warnings.filterwarnings("ignore", "Dropped", MeanprocessWarning)
        return Analysis(spec, members, second)
