"""`CausalFusion`: the public face of the causal estimators."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from meanprocess._threads import threads
from meanprocess._types import Seed
from meanprocess.causal.answers import (
    POPULATIONS,
    Analysis,
    Answers,
    Effect,
    Estimand,
    Mixture,
    Sensitivity,
    Summary,
    contrast_by,
    no_spread,
    sensitivity,
    summarise,
    warn_of_assumptions,
)
from meanprocess.causal.estimators import METHODS
from meanprocess.causal.graphs import Candidates, GraphLike
from meanprocess.causal.studies import FAMILIES, Dose, Names, Specification, as_seed, in_order, names, one_of
from meanprocess.columns import as_frame
from meanprocess.errors import InputError, listing, unknown, warn

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_JOINT_DOSES, MOST_TREATMENTS = 5000, 6


@dataclass(frozen=True, eq=False)
class _Fit:
    mixture: Mixture
    first: pd.DataFrame
    second: pd.DataFrame | None
    graphs: pd.DataFrame | None
    consequences: set[Hashable]


class CausalFusion(BaseEstimator):  # type: ignore[misc]
    """A treatment's effect, from one study, from two that share a mediator, or from a trial beside records.

    Parameters
    ----------
    treatment : str or list
        Text, Boolean and `category` columns are labels, and the rest are amounts. With several treatments, a dose is a
        dictionary or a table's row.
    outcome : str
        A column of numbers, of True and False, or of yes and no.
    mediator : str or list, optional
        What both studies record. It must carry the whole effect, unless the second study has the treatment too. Leave
        it out if the first study has the outcome.
    adjust : str or list, optional
        Confounders, to block the back doors. Those that the second study also has are used in both.
    frontdoor : str or list, optional
        What carries the whole effect on the mediators, for when the confounders are not recorded.
    graph : networkx.DiGraph, str, Path or list, optional
        A causal graph, or DOT or dagitty text, in which to find `adjust`, `frontdoor` or `instrument`. A list of
        graphs gives a mixture of those that the data do not refute.
    graph_weights : list of float, optional
        The prior weight of each graph in a list. Equal, by default.
    instrument : str or list, optional
        What moves the treatment as if at random, given `adjust`, and acts on the outcome in no other way. The treatment
        may then have hidden confounders.
    labels : str or list, optional
        Columns whose numbers are only names, such as units' ids. In `adjust`, whole numbers that repeat get fixed
        effects anyway where the data show that they need them.
    groups : str, optional
        A column that names clusters of dependent rows, such as schools.
    weights : str, optional
        A column of survey weights, which say how many people each row stands for.
    likelihood : {"auto", "gaussian", "bernoulli", "poisson"}
        By default, an outcome of zeros and ones is Bernoulli. Whole numbers from zero that include 0 and 1, with a mean
        of at most 50, are Poisson counts, which may be overdispersed.
    method : {"auto", "ime", "imp", "bayesime", "bayesimp", "sampling"}
        The default estimator, or a published one.
    missing : {"raise", "drop", "model"}
        What to do about rows with missing values. Dropped rows are counted in a warning. "model" keeps rows whose
        blanks are all in covariates.
    random_state : int or Generator, optional
        Seeds `method="sampling"` and the tests of graphs. The default estimator does not depend on it.
    n_jobs : int, optional
        Threads. Every core, by default. The result does not depend on it.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> dose, level = rng.uniform(0, 1, 200), rng.uniform(-1, 3, 200)
    >>> first = pd.DataFrame({"dose": dose, "level": 2 * dose + rng.normal(0, 0.2, 200)})
    >>> second = pd.DataFrame({"level": level, "growth": -3 * level + rng.normal(0, 0.2, 200)})
    >>> model = CausalFusion(treatment="dose", mediator="level", outcome="growth").fit(first, second)
    >>> round(model.contrast(0.75, 0.25).mean)
    -3
    """

    def __init__(
        self,
        *,
        treatment: Names,
        outcome: Hashable,
        mediator: Names = None,
        adjust: Names = None,
        frontdoor: Names = None,
        instrument: Names = None,
        labels: Names = None,
        graph: GraphLike | Sequence[GraphLike] | None = None,
        graph_weights: Sequence[float] | None = None,
        groups: Hashable | None = None,
        weights: Hashable | None = None,
        likelihood: str = "auto",
        method: str = "auto",
        missing: str = "raise",
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        # The options are read more than once, which a generator of names would not survive.
        treatment, mediator, adjust, frontdoor, instrument, labels = (
            list(each) if isinstance(each, Iterator) else each
            for each in (treatment, mediator, adjust, frontdoor, instrument, labels)
        )
        self.instrument, self.labels = instrument, labels
        self.treatment, self.outcome, self.mediator = treatment, outcome, mediator
        self.adjust, self.frontdoor, self.graph, self.graph_weights = adjust, frontdoor, graph, graph_weights
        self.groups, self.weights, self.likelihood = groups, weights, likelihood
        self.method, self.missing, self.random_state, self.n_jobs = method, missing, random_state, n_jobs
        self._checked_options()

    def _checked_options(self) -> tuple[Specification, Candidates | None]:
        """Read at once, so that a slip is reported on its own line, and again by `fit`, after any `set_params`."""
        spec = Specification(
            *(in_order(self.treatment), self.outcome, names(self.mediator), names(self.adjust), names(self.frontdoor)),
            instruments=names(self.instrument),
            groups=self.groups,
            weights=self.weights,
            method=str(self.method).lower(),
            likelihood=one_of("likelihood", self.likelihood, ("auto", *FAMILIES)),
            missing=one_of("missing", self.missing, ("model", "raise", "drop")),
        )
        if len(spec.treatments) > MOST_TREATMENTS:
            raise InputError(f"There are {len(spec.treatments)} treatments. Name up to {MOST_TREATMENTS} columns.")
        if spec.method not in ("auto", *METHODS):
            raise unknown("method", self.method, ("auto", *METHODS))
        plain = spec.groups is None and spec.weights is None and spec.missing != "model"
        if spec.method != "auto" and not (spec.mediators and plain and spec.likelihood in ("auto", "gaussian")):
            raise InputError(
                f"Method {self.method!r} needs a mediator, and cannot allow for groups, weights, blanks or another "
                "likelihood. Use the default method."
            )
        if self.graph is not None and (spec.adjust or spec.frontdoor or spec.instruments):
            raise InputError(
                "A graph finds the adjustment by itself. Give `graph`, or `adjust`, `frontdoor` or `instrument`."
            )
        if self.graph is None and self.graph_weights is not None:
            raise InputError("There are `graph_weights` but no graphs. Give a list of them as `graph`.")
        if not isinstance(self.random_state, np.random.Generator):
            as_seed(self.random_state)
        return spec, None if self.graph is None else Candidates(self.graph, self.graph_weights)

    def __repr__(self) -> str:
        through = f", mediator={list(names(self.mediator))}" if names(self.mediator) else ""
        return f"CausalFusion(treatment={self.treatment!r}{through}, outcome={self.outcome!r})"

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_fit", None) is not None

    def fit(self, first: pd.DataFrame, second: pd.DataFrame | None = None) -> Self:
        """Learn from the study with the treatment and, if there is a mediator, the study with the outcome.

        If `second` has the treatment too, the mediators need not carry the whole effect. They must instead reveal what
        confounds it there. If 20 or more rows of `first` have the outcome, they test whichever was assumed.

        With no mediator, `second` holds records of treatment and outcome that may be confounded. They sharpen the
        estimate, while `first` alone sets the effect and the population.
        """
        self._fit: _Fit | None = None
        spec, candidates = self._checked_options()
        spec = replace(spec, seed=as_seed(self.random_state))
        first = _with_labels(as_frame(first, "the first study"), names(self.labels))
        second = None if second is None else _with_labels(as_frame(second, "the second study"), names(self.labels))
        for name in names(self.labels):
            if name not in first and (second is None or name not in second):
                raise unknown("column", name, first.columns, "the study")
        spec = replace(spec, treatment_in_second=_has_treatment(second, spec))
        if spec.mediators and second is None:
            raise InputError("A mediator links two studies. Give the second, or leave the mediator out.")
        records = None if spec.mediators else second
        if records is not None and (spec.outcome not in first or any(name not in records for name in spec.treatments)):
            raise InputError(
                "Two studies need a mediator, which both record: name it. Or else both must have "
                f"{listing([*spec.treatments, spec.outcome])}."
            )
        with threads(self.n_jobs):
            if candidates:
                plans, weights, graphs = candidates.weigh(spec, first, second)
            else:
                shared = tuple(name for name in spec.adjust if second is not None and name in second)
                plans, weights, graphs = [replace(spec, shared=shared)], np.ones(1), None
            if records is not None and any(plan.frontdoor or plan.instruments for plan in plans):
                raise InputError(
                    "Records can sharpen only an adjustment, not a front door or an instrument. Give one study alone."
                )
            fitted = {plan: Analysis(plan, first, second) for plan in dict.fromkeys(plans)}
            mixture = Mixture([fitted[plan] for plan in plans], weights)
            warn_of_assumptions(mixture.leading)
        in_graphs = candidates.consequences(spec.treatments) if candidates else set()
        consequences = {*spec.treatments, spec.outcome, *spec.mediators, *spec.frontdoor, *in_graphs}
        self._fit = _Fit(mixture, first, second, graphs, consequences)
        return self

    @property
    def _fitted(self) -> _Fit:
        if not self.__sklearn_is_fitted__():
            raise InputError("The model has not been fitted. Call `fit` first.")
        assert self._fit
        return self._fit

    @property
    def graphs_(self) -> pd.DataFrame | None:
        """A row for each graph given: its `prior`, its `pvalue` if there are several, its `weight` and `strategy`."""
        return self._fitted.graphs

    def predict(self, doses: Any, *, return_std: bool = False, return_cov: bool = False) -> Any:
        """The mean outcome if everyone were given each of `doses`.

        Returns
        -------
        mean : ndarray of shape (n_doses,)
        std : ndarray of shape (n_doses,)
            Only with `return_std`.
        covariance : ndarray of shape (n_doses, n_doses)
            Only with `return_cov`.
        """
        mixture, asked = self._fitted.mixture, self._doses(doses)
        if return_std and return_cov:
            raise InputError("Ask for `return_std` or `return_cov`. The covariance holds the variances.")
        if (return_std or return_cov) and mixture.leading.spec.method == "ime":
            raise no_spread()
        if return_cov and len(asked) > MOST_JOINT_DOSES:
            raise InputError(f"A covariance takes up to {MOST_JOINT_DOSES:,} doses. Give fewer, or use `return_std`.")
        with threads(self.n_jobs):
            answers = mixture.at(asked)
            if return_cov:
                return mixture.joint(asked)
        return (answers.mean, answers.std) if return_std else answers.mean

    def curve(self, doses: Any = None, *, level: float = 0.9) -> pd.DataFrame:
        """`predict` as a table, indexed by dose: by default, across those that the study has.

        The columns are `mean`, `std`, the interval's `lower` and `upper` ends, and `unsupported`: the share of the
        units that have no counterpart at that dose, or whose mediators there lie outside the second study.
        """
        mixture = self._fitted.mixture
        asked = mixture.treatment.spanning(21) if doses is None else self._doses(doses)
        with threads(self.n_jobs):
            return mixture.at(asked).table(level).set_axis(mixture.treatment.index(asked))

    def contrast(
        self, a: Any, b: Any, *, among: Any = None, scale: str = "difference", by: Names = None, level: float = 0.9
    ) -> Effect | pd.DataFrame:
        """The mean outcome if everyone were given `a`, against that if everyone were given `b`.

        Parameters
        ----------
        a, b
            Doses or labels.
        among : {"treated", "controls", "overlap"} or DataFrame, optional
            Whom to average over, in place of the whole first study: the rows that got `a` (ATT), those that got `b`,
            those that could well have got either, or the rows of a table of covariates.
        scale : {"difference", "ratio"}
            The interval of a ratio is taken on the log scale.
        by : str or list, optional
            Columns of the first study that the treatment does not change. An amount with over 10 values is cut at its
            quartiles.
        level : float
            For the intervals in the table that `by` gives.

        Returns
        -------
        Effect or DataFrame
            An effect with `mean`, `std` and `interval(level)`. With `by`, a table like that of `curve`, with a row for
            each subgroup.
        """
        fit, columns = self._fitted, list(in_order(by) if isinstance(by, list | tuple) else names(by))
        if not columns:
            return self._contrast(a, b, among, scale).effect
        estimand = self._estimand(a, b, among, scale)
        if isinstance(estimand.among, pd.DataFrame):
            raise InputError(
                "`by` splits the first study, not a table. Give each part of the table as `among` in turn."
            )
        self._require_pretreatment(columns)
        with threads(self.n_jobs):
            return contrast_by(fit.mixture, fit.first, fit.second, estimand, columns, level)

    def _contrast(self, a: Any, b: Any, among: Any, scale: str) -> Answers:
        with threads(self.n_jobs):
            return self._fitted.mixture.contrast(self._estimand(a, b, among, scale))

    def effects(
        self, a: Any, b: Any, rows: Any = None, *, scale: str = "difference", level: float = 0.9
    ) -> pd.DataFrame:
        """The effect of `a` against `b` for people like each of `rows`: the conditional average effect, or CATE.

        `rows` has the covariates, and is the first study by default. The table has its index, and the columns of
        `curve`.
        """
        rows = self._rows(rows)
        with threads(self.n_jobs):
            answers = self._fitted.mixture.effects(self._estimand(a, b, None, scale), rows)
        return answers.table(level).set_axis(rows.index)

    def overlap(self) -> pd.DataFrame:
        """How alike the arms are: a row for each arm, or for each quarter of the doses.

        Returns
        -------
        DataFrame
            The arm's `rows`, and the `effective_rows` that they are worth once weighted by 1 / propensity. The least,
            median and greatest propensity for the arm, over the whole study. The share of the study that is
            `unsupported`, having no counterpart in the arm. The `imbalance`: how many standard deviations the arm's
            mean of the `least_balanced` covariate lies from the study's. And the greatest such, `imbalance_weighted`,
            after weighting.
        """
        with threads(self.n_jobs):
            return self._fitted.mixture.adjusted.overlap.table()

    def summary(
        self, a: Any = None, b: Any = None, *, among: Any = None, scale: str = "difference", level: float = 0.9
    ) -> Summary:
        """Text that gives the estimate, how far the studies support it, and what was assumed.

        By default it compares each label with the first, or a high dose with a low one.
        """
        fit = self._fitted
        pairs = self._comparisons() if a is None and b is None else [[a, b]]
        with threads(self.n_jobs):
            return summarise(fit.mixture, [self._estimand(a, b, among, scale) for a, b in pairs], fit.graphs, level)

    def sensitivity(self, a: Any, b: Any, *, among: Any = None, level: float = 0.9) -> Sensitivity:
        """How large a direct effect, or how strong a hidden confounder, would overturn the difference."""
        mixture, estimand = self._fitted.mixture, self._estimand(a, b, among, "difference")
        if len({each.spec for each in mixture.analyses}) > 1:
            raise InputError("These graphs rest on different assumptions. Fit one of them to see its sensitivity.")
        if estimand.pair[0] == estimand.pair[1]:
            raise InputError("The two doses are the same, so there is no contrast to overturn. Give two that differ.")
        with threads(self.n_jobs):
            return sensitivity(mixture.leading, estimand.pair, mixture.contrast(estimand).effect, level)

    def plot(self, doses: Any = None, *, level: float = 0.9, ax: Axes | None = None) -> Axes:
        """Draw the curve with its band, and under it where each study has data. `ax` is a new figure's by default."""
        from meanprocess.causal.answers import _pictures

        fit = self._fitted
        with threads(self.n_jobs):
            return _pictures.curve(fit.mixture, None if doses is None else self._doses(doses), fit.graphs, level, ax)

    def plot_effects(
        self,
        a: Any,
        b: Any,
        rows: Any = None,
        *,
        along: Hashable,
        scale: str = "difference",
        level: float = 0.9,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw `effects` against the column `along`, with the mean effect in each tenth of it, or for each label."""
        from meanprocess.causal.answers import _pictures

        rows = self._rows(rows)
        if along not in rows:
            raise unknown("column", along, rows.columns, "the rows")
        self._require_pretreatment([along])
        with threads(self.n_jobs):
            return _pictures.effects(self._fitted.mixture, self._estimand(a, b, None, scale), rows, along, level, ax)

    def plot_overlap(self, *, ax: Axes | None = None) -> Axes:
        """Draw the propensities in each arm, and the covariates' balance before and after weighting."""
        from meanprocess.causal.answers import _pictures

        with threads(self.n_jobs):
            return _pictures.overlap(self._fitted.mixture, ax)

    def _comparisons(self) -> list[list[Any]]:
        treatment = self._fitted.mixture.treatment
        return [list(map(treatment.public, pair)) for pair in treatment.comparisons()]

    def _doses(self, doses: Any) -> list[Dose]:
        checked = self._fitted.mixture.treatment.checked(doses)
        self._warn_of_covariates(doses[0] if isinstance(doses, list) else doses)
        return checked

    def _warn_of_covariates(self, doses: Any) -> None:
        fit, is_row = self._fitted, isinstance(doses, Mapping | pd.Series)
        given = list(doses.keys() if is_row else getattr(doses, "columns", ()))
        if ignored := [name for name in fit.first.columns if name in given and name not in fit.consequences]:
            warn(
                f"The doses come with {listing(ignored)}, which play no part: the answer is a mean over the study. "
                "For each row's own effect use `effects(a, b, rows)`, and for their mean `contrast(a, b, among=rows)`."
            )

    def _estimand(self, a: Any, b: Any, among: Any, scale: str) -> Estimand:
        pair = [self._fitted.mixture.treatment.one(dose) for dose in (a, b)]
        self._warn_of_covariates(a)
        if isinstance(among, str):
            among = None if one_of("among", among, POPULATIONS) == "everyone" else among
        elif among is not None:
            among = _as_rows(among, "the table to average over")
        return Estimand(pair, among, one_of("scale", scale, ("difference", "ratio")) == "ratio")

    def _rows(self, rows: Any) -> pd.DataFrame:
        mixture = self._fitted.mixture
        analysis = (
            mixture.leading if mixture.leading.studies.absorbed or mixture.leading.instrumented else mixture.adjusted
        )
        return analysis.studies.frame if rows is None else _as_rows(rows, "the rows")

    def _require_pretreatment(self, columns: list[Hashable]) -> None:
        if changed := set(columns) & self._fitted.consequences:
            raise InputError(
                f"Subgroups by {listing(names(changed))} depend on the treatment, so they are not like with like. "
                "Use a column that was fixed before it."
            )


def _with_labels(frame: pd.DataFrame, labels: tuple[Hashable, ...]) -> pd.DataFrame:
    """A copy, in which those of these columns that it has are labels."""
    return frame.astype({name: "category" for name in labels if name in frame}).copy()


def _has_treatment(second: pd.DataFrame | None, spec: Specification) -> bool:
    """Whether the second study can show what the treatment does around the mediators.

    One of controls alone cannot. A front door and the published methods rest on there being no such path.
    """
    if second is None or not spec.mediators or spec.frontdoor or spec.method != "auto":
        return False
    return all(name in second and second[name].nunique() > 1 for name in spec.treatments)


def _as_rows(rows: Any, what: str) -> pd.DataFrame:
    """A table, or a single row as a dictionary or a Series."""
    if isinstance(rows, pd.Series) and (rows.index.inferred_type == "string" and not isinstance(rows.name, str)):
        return as_frame(rows.to_frame().T.infer_objects(), what)
    return as_frame([rows] if isinstance(rows, Mapping) and not any(map(np.ndim, rows.values())) else rows, what)
