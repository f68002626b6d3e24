"""Choosing the next doses to try."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from meanprocess._threads import threads
from meanprocess._types import Array, Indices, Seed
from meanprocess.causal._experiments import Belief, Results
from meanprocess.causal._fusion import CausalFusion
from meanprocess.causal._options import as_seed, checked_count
from meanprocess.errors import InputError, listing
from meanprocess.kernels import Matern52

MOST_RESULTS, MOST_AT_ONCE = 1000, 100
_STEPS = 200
# The studies' error is taken to vary over this share of the range of doses.
_MISFIT_LENGTH = 0.25


class Best(NamedTuple):
    """The dose with the best expected outcome, and that outcome's mean and standard deviation."""

    dose: Any
    mean: float
    std: float


class _Trial(NamedTuple):
    dose: Any
    outcome: float
    std: float


class InterventionSearch:
    """Suggests experiments by expected improvement, starting from what a fitted model has learned.

    What it suggests depends only on the model and on what it has been told, so it can be rebuilt at any time.

    Parameters
    ----------
    model : CausalFusion
        A fitted model. Enough results overrule it.
    bounds : (float, float), optional
        The range of doses to consider, in 200 steps. By default the study's range, or its arms if it has only labels
        or two doses.
    goal : {"minimize", "maximize"}
    random_state : int or Generator, optional
        Settles ties between doses.

    Examples
    --------
    >>> dose = np.linspace(0, 1, 50)
    >>> study = pd.DataFrame({"dose": dose, "pain": (dose - 0.7) ** 2 + 0.01 * np.sin(1000 * dose)})
    >>> search = InterventionSearch(CausalFusion(treatment="dose", outcome="pain").fit(study))
    >>> search.tell(0.4, 0.09, std=0.01)
    >>> round(search.best.dose, 1), len(search.ask(3))
    (0.7, 3)
    """

    def __init__(
        self,
        model: CausalFusion,
        *,
        bounds: tuple[float, float] | None = None,
        goal: str = "minimize",
        random_state: Seed = 0,
    ) -> None:
        if goal not in ("minimize", "maximize", "minimise", "maximise"):
            raise InputError(f"The goal is {goal!r}. Give 'minimize' or 'maximize'.")
        if not isinstance(model, CausalFusion):
            raise InputError(f"The model is a {type(model).__name__}. Give a fitted CausalFusion.")
        self._mixture, self._sign = model._fitted.mixture, 1.0 if goal.startswith("min") else -1.0
        self._treatment = self._mixture.treatment
        self._choices = self._treatment.spanning(_STEPS + 1) if bounds is None else self._within(bounds)
        self._tie_breaks = np.random.default_rng(as_seed(random_state)).uniform(0, 1e-9, len(self._choices))
        self._trials: list[_Trial] = []
        mean, covariance = model.predict(self._choices, return_cov=True)
        self._prior: tuple[list[Any], Array, Array] = (self._choices, mean, covariance)

    def _within(self, bounds: Any) -> list[Any]:
        if self._treatment.labels:
            raise InputError(
                f"{listing([self._treatment.name])} has labels, which have no range. Leave out the bounds."
            )
        ends = self._treatment.checked(bounds)
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise InputError(f"The bounds are {bounds!r}. Give the lowest dose, and then a higher one.")
        # A study of a drug against none says nothing about half of it.
        if (arms := self._treatment.arms) == ends:
            return list(arms)
        return [float(f"{dose:.15g}") for dose in np.linspace(ends[0], ends[1], _STEPS + 1)]

    def tell(self, dose: Any, outcome: float | None = None, *, std: float | None = None) -> None:
        """Record an experiment.

        With no `outcome`, or NaN, it is pending until its result is told. `std` is the result's standard error; without
        it, the noise is learned from the results.
        """
        if np.ndim(dose):
            raise InputError("`tell` takes one experiment. Call it once for each.")
        trial = _Trial(self._treatment.checked(dose)[0], _number(outcome, "outcome"), _number(std, "std"))
        if trial.std < 0:
            raise InputError(f"The std is {std}. Give 0 or more, or leave it out.")
        awaited = [each for each in self._trials if each.dose == trial.dose and np.isnan(each.outcome)]
        if awaited and not np.isnan(trial.outcome):
            self._trials[self._trials.index(awaited[0])] = trial
        elif len(self._trials) < MOST_RESULTS:
            self._trials.append(trial)
        else:
            raise InputError(f"A search takes up to {MOST_RESULTS:,} results. Average those at one dose, with a std.")

    @property
    def results(self) -> pd.DataFrame:
        """What has been told, in the columns that `meanprocess suggest --tried` reads."""
        roles = self._mixture.leading.roles
        return pd.DataFrame(self._trials, columns=[roles.treatment, roles.outcome, "std"])

    @property
    def best(self) -> Best:
        """The most promising dose, tried or not, with the `mean` and `std` of its outcome."""
        doses, belief = self._belief()
        index = int(belief.mean[: len(self._choices)].argmin())
        return Best(doses[index], self._sign * float(belief.mean[index]), belief.std(index))

    @threads(1)
    def ask(self, n: int = 1) -> list[Any]:
        """The next `n` doses to try, side by side. They differ while there are choices left. Nothing is recorded."""
        count, (doses, belief) = checked_count(n, "The number of doses", MOST_AT_ONCE), self._belief()
        tried, pending = (_positions(doses, self._sorted_trials(pending=flag)) for flag in (False, True))
        # Arms can be run again and again, but a dose is worth repeating only if its result is known to be noisy.
        settled = [] if self._treatment.arms == self._choices else [each for each in self._trials if not each.std > 0]
        uses = np.bincount(np.union1d(_positions(doses, settled), pending), minlength=len(doses))[: len(self._choices)]
        chosen: list[int] = []
        for _ in range(count):
            promise = belief.promise(tried, np.append(pending, chosen).astype(np.intp))[: len(self._choices)]
            chosen.append(int(np.where(uses == uses.min(), promise + self._tie_breaks, -np.inf).argmax()))
            uses[chosen[-1]] += 1
        return [doses[index] for index in chosen]

    def _sorted_trials(self, *, pending: bool) -> list[_Trial]:
        return sorted((each for each in self._trials if np.isnan(each.outcome) == pending), key=str)

    @threads(1)
    def _belief(self) -> tuple[list[Any], Belief]:
        """On the choices, and then on any other doses that were tried."""
        doses = [*self._choices, *sorted({each.dose for each in self._trials} - set(self._choices))]
        if doses != self._prior[0]:
            self._prior = (doses, *self._mixture.joint(doses))
        if self._treatment.labels:
            misfit: Array = np.eye(len(doses))
        else:
            misfit = Matern52(_MISFIT_LENGTH)((np.array(doses) - doses[0]) / (self._choices[-1] - doses[0]))
        done = self._sorted_trials(pending=False)
        outcomes, stds = np.array([(each.outcome, each.std) for each in done]).reshape(-1, 2).T
        results = Results(_positions(doses, done), self._sign * outcomes, stds)
        # Experiments are often run on other subjects than the studies were, which moves the whole curve.
        return doses, Belief(self._sign * self._prior[1], self._prior[2], 1 + misfit, results)


def optimize_intervention(
    model: CausalFusion,
    experiment: Callable[[Any], float | tuple[float, float]],
    *,
    bounds: tuple[float, float] | None = None,
    budget: int = 10,
    goal: str = "minimize",
    random_state: Seed = 0,
) -> InterventionSearch:
    """Call `experiment(dose)` exactly `budget` times, each at the most promising dose so far.

    `experiment` returns the outcome, or the outcome and its standard error. The other arguments are those of
    `InterventionSearch`, which is returned: see its `best` and `results`.
    """
    search = InterventionSearch(model, bounds=bounds, goal=goal, random_state=random_state)
    for _ in range(checked_count(budget, "The budget", MOST_RESULTS)):
        (dose,) = search.ask()
        result = experiment(dose)
        outcome, std = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        if np.isnan(number := _number(outcome, "outcome")):
            raise InputError(f"The experiment at {listing([dose])} gave {outcome!r}. It must return a number.")
        search.tell(dose, number, std=std)
    return search


def _positions(doses: list[Any], trials: list[_Trial]) -> Indices:
    return np.array([doses.index(trial.dose) for trial in trials], dtype=np.intp)


def _number(value: Any, what: str) -> float:
    """NaN for a blank."""
    try:
        number = np.nan if value is None or value is pd.NA else float(np.asarray(value, dtype=np.float64).item())
    except (TypeError, ValueError):
        number = np.inf
    if np.isinf(number):
        raise InputError(f"The {what} is {value!r}. Give a finite number.")
    return number
