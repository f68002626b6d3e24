"""`CausalFusion`: the public face of the causal estimators."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from meanprocess._threads import threads
from meanprocess._types import Seed
from meanprocess.causal._analysis import METHODS, Analysis, Settings
from meanprocess.causal._candidates import Candidates
from meanprocess.causal._effect import Effect, no_spread
from meanprocess.causal._graph import GraphLike
from meanprocess.causal._mixture import Answers, Mixture
from meanprocess.causal._options import as_seed, checked_missing
from meanprocess.causal._roles import Names, Roles, joined, names
from meanprocess.causal._sensitivity import Sensitivity, sensitivity
from meanprocess.causal._subgroups import contrast_by
from meanprocess.causal._summary import BYPASS_LEVEL, Summary, summarise
from meanprocess.columns import as_frame
from meanprocess.errors import InputError, listing, unknown, warn

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_JOINT_DOSES = 5000


@dataclass(frozen=True, eq=False)
class _Fit:
    mixture: Mixture
    first: pd.DataFrame
    second: pd.DataFrame | None
    graphs: pd.DataFrame | None


class CausalFusion:
    """The effect of a treatment on an outcome, from one study or from two that share a mediator.

    Parameters
    ----------
    treatment, outcome : str
        Columns. Text, Boolean and `category` columns are labels, and the rest are amounts.
    mediator : str or list, optional
        What both studies record. It must carry the whole effect. Leave it out for a single study.
    adjust : str or list, optional
        Confounders, to block the back doors. Those that the second study also has are used in both.
    frontdoor : str or list, optional
        What carries the whole effect on the mediators, for when the confounders are not recorded.
    graph : networkx.DiGraph, str, Path or list, optional
        A causal graph, or DOT or dagitty text, in which to find `adjust` or `frontdoor`. A list of graphs gives a
        mixture of those that the data do not refute.
    graph_weights : list of float, optional
        The prior weight of each graph in a list. Equal, by default.
    groups : str, optional
        A column that names clusters of dependent rows, such as schools.
    method : {"auto", "ime", "imp", "bayesime", "bayesimp", "sampling"}
        The default estimator, or a published one.
    missing : {"raise", "drop"}
        What to do about rows with missing values. Dropped rows are counted in a warning.
    random_state : int or Generator, optional
        Picks the rows that tune the kernels of a large study.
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
        treatment: Hashable,
        outcome: Hashable,
        mediator: Names = None,
        adjust: Names = None,
        frontdoor: Names = None,
        graph: GraphLike | Sequence[GraphLike] | None = None,
        graph_weights: Sequence[float] | None = None,
        groups: Hashable | None = None,
        method: str = "auto",
        missing: str = "raise",
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._roles = roles = Roles(treatment, outcome, names(mediator), names(adjust), names(frontdoor), groups=groups)
        self._settings = Settings(str(method).lower(), checked_missing(missing), as_seed(random_state))
        self._n_jobs = n_jobs
        self._fit: _Fit | None = None
        if self._settings.method not in METHODS:
            raise unknown("method", method, METHODS)
        if self._settings.method != "auto" and (groups is not None or not roles.mediators):
            raise InputError(
                f"Method {method!r} needs a mediator, and cannot allow for groups. Use the default method."
            )
        if graph is not None and (roles.adjust or roles.frontdoor):
            raise InputError("A graph finds the adjustment by itself. Give `graph`, or `adjust` or `frontdoor`.")
        if graph is None and graph_weights is not None:
            raise InputError("There are `graph_weights` but no graphs. Give a list of them as `graph`.")
        self._candidates = None if graph is None else Candidates(graph, graph_weights)

    def __repr__(self) -> str:
        roles = self._roles
        through = f", mediator={list(roles.mediators)}" if roles.mediators else ""
        return f"CausalFusion(treatment={roles.treatment!r}{through}, outcome={roles.outcome!r})"

    def fit(self, first: pd.DataFrame, second: pd.DataFrame | None = None) -> Self:
        """Learn from the study with the treatment and, if there is a mediator, the study with the outcome.

        If 20 or more rows of `first` have the outcome too, they test whether the mediators carry the whole effect.
        """
        roles, self._fit = self._roles, None
        if roles.mediators and second is None:
            raise InputError("A mediator links two studies. Give the second, or leave the mediator out.")
        if second is not None and not roles.mediators:
            raise InputError("Two studies need a mediator, which both record. Name it.")
        first = as_frame(first, "the first study").copy()
        second = None if second is None else as_frame(second, "the second study").copy()
        with threads(self._n_jobs):
            if self._candidates:
                plans, weights, graphs = self._candidates.weigh(roles, first, second, self._settings)
            else:
                shared = tuple(name for name in roles.adjust if second is not None and name in second)
                plans, weights, graphs = [replace(roles, shared=shared)], np.ones(1), None
            fitted = {plan: Analysis(plan, first, second, self._settings) for plan in dict.fromkeys(plans)}
            mixture = Mixture([fitted[plan] for plan in plans], weights)
            bypass = mixture.leading.bypass
        mixture.treatment.warn_of_lone_labels()
        if bypass and bypass.pvalue < BYPASS_LEVEL:
            warn(
                f"The {bypass.n_rows:,} rows of the first study that have {roles.outcome} contradict the assumption "
                f"that {roles.treatment} acts only through {joined(roles.mediators)} (p = {bypass.pvalue:.2g}). "
                "Do not trust the estimate: add the mediators that are missing."
            )
        self._fit = _Fit(mixture, first, second, graphs)
        return self

    @property
    def _fitted(self) -> _Fit:
        if self._fit is None:
            raise InputError("The model has not been fitted. Call `fit` first.")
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
        mixture = self._fitted.mixture
        asked = mixture.treatment.checked(doses)
        if return_std and return_cov:
            raise InputError("Ask for `return_std` or `return_cov`. The covariance holds the variances.")
        if (return_std or return_cov) and self._settings.method == "ime":
            raise no_spread()
        if return_cov and len(asked) > MOST_JOINT_DOSES:
            raise InputError(f"A covariance takes up to {MOST_JOINT_DOSES:,} doses. Give fewer, or use `return_std`.")
        with threads(self._n_jobs):
            answers = mixture.at(asked)
            if return_cov:
                return mixture.joint(asked)
        return (answers.mean, answers.std) if return_std else answers.mean

    def curve(self, doses: Any = None, *, level: float = 0.9) -> pd.DataFrame:
        """`predict` as a table, indexed by dose: by default, across those that the study has.

        The columns are `mean`, `std`, the interval's `lower` and `upper` ends, and `unsupported`: the share of the
        mediators' values at that dose which lie outside the second study.
        """
        mixture = self._fitted.mixture
        asked = mixture.treatment.spanning(21) if doses is None else mixture.treatment.checked(doses)
        with threads(self._n_jobs):
            return mixture.at(asked).table(level).set_axis(pd.Index(asked, name=self._roles.treatment))

    def contrast(self, a: Any, b: Any, *, by: Names = None, level: float = 0.9) -> Effect | pd.DataFrame:
        """The mean outcome if everyone were given `a`, less that if everyone were given `b`.

        Returns an effect with `mean`, `std` and `interval(level)`. With `by`, one or more columns of the first study
        that the treatment does not change, returns a table like that of `curve` with a row for each subgroup.
        An amount with over 10 values is cut at its quartiles.
        """
        fit, columns = self._fitted, list(dict.fromkeys(by) if isinstance(by, list | tuple) else names(by))
        if not columns:
            return self._contrast(a, b).effects[0]
        if changed := set(columns) & self._consequences():
            raise InputError(
                f"Subgroups by {listing(names(changed))} depend on the treatment, so they are not like with like. "
                "Use a column that was fixed before it."
            )
        with threads(self._n_jobs):
            return contrast_by(fit.mixture, fit.first, fit.second, self._pair(a, b), columns, level)

    def _contrast(self, a: Any, b: Any) -> Answers:
        with threads(self._n_jobs):
            return self._fitted.mixture.contrast(*self._pair(a, b))

    def summary(self, a: Any = None, b: Any = None, *, level: float = 0.9) -> Summary:
        """Text that gives the estimate, each study's share of its variance, and what was assumed.

        By default it compares each label with the first, or a high dose with a low one.
        """
        fit = self._fitted
        pairs = fit.mixture.treatment.comparisons() if a is None and b is None else [self._pair(a, b)]
        with threads(self._n_jobs):
            return summarise(fit.mixture, pairs, fit.graphs, level)

    def sensitivity(self, a: Any, b: Any, *, level: float = 0.9) -> Sensitivity:
        """How large a direct effect, or how strong a hidden confounder, would overturn the contrast."""
        mixture, pair = self._fitted.mixture, self._pair(a, b)
        if len({each.roles for each in mixture.analyses}) > 1:
            raise InputError("These graphs rest on different assumptions. Fit one of them to see its sensitivity.")
        if pair[0] == pair[1]:
            raise InputError("The two doses are the same, so there is no contrast to overturn. Give two that differ.")
        with threads(self._n_jobs):
            return sensitivity(mixture.leading, pair, mixture.contrast(*pair).effects[0], level)

    def plot(self, doses: Any = None, *, level: float = 0.9, ax: Axes | None = None) -> Axes:
        """Draw the curve with its band, and under it where each study has data. `ax` is a new figure's by default."""
        from meanprocess.causal._picture import draw

        mixture = self._fitted.mixture
        asked = mixture.treatment.spanning(101) if doses is None else mixture.treatment.checked(doses)
        with threads(self._n_jobs):
            return draw(mixture, asked, self._fitted.graphs, level, ax)

    def _pair(self, a: Any, b: Any) -> list[Any]:
        if np.ndim(a) or np.ndim(b):
            raise InputError("A contrast compares two single doses. Use `predict` for many.")
        return self._fitted.mixture.treatment.checked([a, b])

    def _consequences(self) -> set[Hashable]:
        roles = self._roles
        in_graphs = self._candidates.consequences(roles.treatment) if self._candidates else set()
        return {roles.treatment, roles.outcome, *roles.mediators, *roles.frontdoor, *in_graphs}
