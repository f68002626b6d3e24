"""Choosing the next doses to try."""

from collections.abc import Callable, Mapping
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from meanprocess._threads import threads
from meanprocess._types import Array, Indices, Seed
from meanprocess.causal._fusion import CausalFusion
from meanprocess.causal.answers import no_spread
from meanprocess.causal.search._belief import Belief, Results
from meanprocess.causal.studies import Dose, Factor, as_seed, combinations
from meanprocess.errors import InputError, listing, unknown
from meanprocess.kernels import Matern52

MOST_RESULTS, MOST_AT_ONCE = 1000, 100
_STEPS, _GRID_POINTS = 200, 400
# Several amounts make a coarse grid, so it is refined around the best result by these shares of a step.
_REFINEMENTS = (-0.5, -0.25, -0.1, 0.1, 0.25, 0.5)
# The studies' error is taken to vary over this share of the range of doses.
_MISFIT_LENGTH = 0.25


class Best(NamedTuple):
    """The dose with the best expected outcome, and that outcome's mean and standard deviation."""

    dose: Any
    mean: float
    std: float


class _Trial(NamedTuple):
    dose: Dose
    outcome: float
    std: float


class InterventionSearch:
    """Suggests experiments by expected improvement, starting from what a fitted model has learned.

    What it suggests depends only on the model and on what it has been told, so it can be rebuilt at any time.

    Parameters
    ----------
    model : CausalFusion
        A fitted model. Enough results overrule it.
    bounds : (float, float) or dict, optional
        The range of doses to consider, in 200 steps. By default the study's range, or its arms if it has only labels
        or two doses. For several treatments, a dictionary with a range, or a list of labels, for any of them.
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
        bounds: tuple[float, float] | Mapping[Any, Any] | None = None,
        goal: str = "minimize",
        random_state: Seed = 0,
    ) -> None:
        if goal not in ("minimize", "maximize", "minimise", "maximise"):
            raise InputError(f"The goal is {goal!r}. Give 'minimize' or 'maximize'.")
        if not isinstance(model, CausalFusion):
            raise InputError(f"The model is a {type(model).__name__}. Give a fitted CausalFusion.")
        self._mixture, self._sign = model._fitted.mixture, 1.0 if goal.startswith("min") else -1.0
        self._treatment = self._mixture.treatment
        self._axes = self._within(bounds)
        self._grid, self._seed = combinations(self._axes), as_seed(random_state)
        self._trials: list[_Trial] = []
        with threads(model.n_jobs):
            self._mixture.at(self._grid)  # For its warnings.
            if self._mixture.leading.spec.method == "ime":
                raise no_spread()
            self._prior: tuple[list[Dose], Array, Array] = (self._grid, *self._mixture.joint(self._grid))

    def _within(self, bounds: Any) -> list[list[Any]]:
        """The values to consider for each treatment."""
        treatment = self._treatment
        if bounds is not None and not isinstance(bounds, Mapping):
            if treatment.several:
                raise InputError(
                    f"Give the bounds as a dictionary, with a range for any of {listing(treatment.names)}."
                )
            bounds = {treatment.names[0]: bounds}
        for name in bounds or {}:
            if name not in treatment.names:
                raise unknown("treatment", name, treatment.names, "the model")
        axes = [self._limits(factor, (bounds or {}).get(factor.name)) for factor in treatment.factors]
        # A study of a drug against none says nothing about half of it.
        ranges = [not each.labels and axis != each.arms for each, axis in zip(treatment.factors, axes, strict=True)]
        room = _GRID_POINTS / np.prod([len(axis) for axis, is_range in zip(axes, ranges, strict=True) if not is_range])
        count = int(np.clip(room ** (1 / max(1, sum(ranges))) + 1e-9, 3, _STEPS + 1))
        return [
            [_tidy(value) for value in np.linspace(axis[0], axis[1], count)] if is_range else axis
            for axis, is_range in zip(axes, ranges, strict=True)
        ]

    def _limits(self, factor: Factor, bounds: Any) -> list[Any]:
        if bounds is None:
            return factor.spanning(2)
        if factor.labels and not self._treatment.several:
            raise InputError(f"{listing([factor.name])} has labels, which have no range. Leave out the bounds.")
        ends = [factor.checked(value) for value in np.asarray(bounds, dtype=object).ravel()]
        if not ends or (not factor.labels and (len(ends) != 2 or ends[0] >= ends[1])):
            raise InputError(f"The bounds are {bounds!r}. Give the lowest dose, and then a higher one.")
        return list(dict.fromkeys(ends))

    def tell(self, dose: Any, outcome: float | None = None, *, std: float | None = None) -> None:
        """Record an experiment.

        With no `outcome`, or NaN, it is pending until its result is told. `std` is the result's standard error; without
        it, the noise is learned from the results.
        """
        trial = _Trial(self._treatment.one(dose), _number(outcome, "outcome"), _number(std, "std"))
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
        columns = [*self._treatment.names, self._mixture.leading.spec.outcome, "std"]
        return pd.DataFrame([(*dose, outcome, std) for dose, outcome, std in self._trials], columns=columns)

    @property
    def best(self) -> Best:
        """The most promising dose, tried or not, with the `mean` and `std` of its outcome."""
        doses, size, belief = self._belief()
        index = int(belief.mean[:size].argmin())
        return Best(self._treatment.public(doses[index]), self._sign * float(belief.mean[index]), belief.std(index))

    @threads(1)
    def ask(self, n: int = 1) -> list[Any]:
        """The next `n` doses to try, side by side. They differ while there are choices left. Nothing is recorded."""
        count, (doses, size, belief) = _checked_count(n, "The number of doses", MOST_AT_ONCE), self._belief()
        tried, pending = (_positions(doses, self._sorted_trials(pending=flag)) for flag in (False, True))
        # Arms can be run again and again, but a dose is worth repeating only if its result is known to be noisy.
        settled = [each for each in self._trials if self._ranges and not each.std > 0]
        uses = np.bincount(np.union1d(_positions(doses, settled), pending), minlength=len(doses))[:size]
        tie_breaks = np.random.default_rng(self._seed).uniform(0, 1e-9, size)
        chosen: list[int] = []
        for _ in range(count):
            promise = belief.promise(tried, np.append(pending, chosen).astype(np.intp))[:size]
            chosen.append(int(np.where(uses == uses.min(), promise + tie_breaks, -np.inf).argmax()))
            uses[chosen[-1]] += 1
        return [self._treatment.public(doses[index]) for index in chosen]

    def _sorted_trials(self, *, pending: bool) -> list[_Trial]:
        return sorted((each for each in self._trials if np.isnan(each.outcome) == pending), key=str)

    @property
    def _ranges(self) -> list[int]:
        """The places of the treatments that are searched over a range."""
        pairs = enumerate(zip(self._treatment.factors, self._axes, strict=True))
        return [place for place, (factor, axis) in pairs if not factor.labels and axis != factor.arms]

    def _choices(self) -> list[Dose]:
        done, nearby = self._sorted_trials(pending=False), []
        if len(self._ranges) > 1 and done:
            best = min(done, key=lambda trial: self._sign * trial.outcome).dose
            for place, share in product(self._ranges, (0, *_REFINEMENTS)):
                axis = self._axes[place]
                nearby.append((*best[:place], _tidy(best[place] + share * (axis[1] - axis[0])), *best[place + 1 :]))
        return list(dict.fromkeys([*self._grid, *filter(self._is_allowed, nearby)]))

    def _is_allowed(self, dose: Dose) -> bool:
        places = enumerate(zip(dose, self._axes, strict=True))
        return all(axis[0] <= value <= axis[-1] if i in self._ranges else value in axis for i, (value, axis) in places)

    @threads(1)
    def _belief(self) -> tuple[list[Dose], int, Belief]:
        """On the choices, whose number is given, and then on any other doses that were tried."""
        choices = self._choices()
        doses = [*choices, *sorted({each.dose for each in self._trials} - set(choices), key=str)]
        if doses != self._prior[0]:
            self._prior = (doses, *self._mixture.joint(doses))
        misfit: Array = np.ones((len(doses), len(doses)))
        for factor, axis, values in zip(self._treatment.factors, self._axes, zip(*doses, strict=True), strict=True):
            if factor.labels:
                encoded = factor.encode(list(values))
                misfit *= encoded @ encoded.T
            else:
                misfit *= Matern52(_MISFIT_LENGTH)((np.array(values) - axis[0]) / (axis[-1] - axis[0]))
        done = self._sorted_trials(pending=False)
        outcomes, stds = np.array([(each.outcome, each.std) for each in done]).reshape(-1, 2).T
        results = Results(_positions(doses, done), self._sign * outcomes, stds)
        # Experiments are often run on other subjects than the studies were, which moves the whole curve.
        return doses, len(choices), Belief(self._sign * self._prior[1], self._prior[2], 1 + misfit, results)


def optimize_intervention(
    model: CausalFusion,
    experiment: Callable[[Any], float | tuple[float, float]],
    *,
    bounds: tuple[float, float] | Mapping[Any, Any] | None = None,
    budget: int = 10,
    goal: str = "minimize",
    random_state: Seed = 0,
) -> InterventionSearch:
    """Call `experiment(dose)` exactly `budget` times, each at the most promising dose so far.

    `experiment` returns the outcome, or the outcome and its standard error. The other arguments are those of
    `InterventionSearch`, which is returned: see its `best` and `results`.
    """
    search = InterventionSearch(model, bounds=bounds, goal=goal, random_state=random_state)
    for _ in range(_checked_count(budget, "The budget", MOST_RESULTS)):
        (dose,) = search.ask()
        result = experiment(dose)
        outcome, std = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        if np.isnan(number := _number(outcome, "outcome")):
            raise InputError(f"The experiment at {listing([dose])} gave {outcome!r}. It must return a number.")
        search.tell(dose, number, std=std)
    return search


def _tidy(amount: float) -> float:
    return float(f"{amount:.15g}")


def _checked_count(count: object, what: str, most: int) -> int:
    if not isinstance(count, Integral) or not 1 <= int(count) <= most:
        raise InputError(f"{what} is {count!r}. Give a whole number from 1 to {most:,}.")
    return int(count)


def _positions(doses: list[Dose], trials: list[_Trial]) -> Indices:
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
