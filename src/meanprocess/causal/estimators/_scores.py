"""Scores: predictions from the covariates, which join them as inputs of the outcome's regression.

A regression that shrinks leaves confounding of the size of its own error. With the propensity among its inputs, under a
prior that the evidence cannot narrow, its residuals come out uncorrelated with the weights that balance the arms. The
error of an average is then the product of the two models' errors: it is doubly robust (Little and An 2004; Ray and
Szabó 2019). Every score is a function of the covariates alone, so all questions are still put to one posterior.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from meanprocess._types import Array, Indices
from meanprocess.causal.estimators._adjustment import ScoreColumns, crossed
from meanprocess.causal.estimators._propensity import Propensity
from meanprocess.causal.studies import FixedEffects, Population, Study, Variables
from meanprocess.process import GAUSSIAN, Family

# Gives a row for each unit. A prediction of the response has a column for each of a few doses.
Predictor: TypeAlias = Callable[[Variables], Array]

_FEWEST_FOR_TREES, _MOST_FOR_TREES, _MOST_BOOSTED_ARMS = 200, 100_000, 8
# Trees are kept if they explain, by this many standard errors, something that a smooth fit leaves.
_WORTH_KEEPING = 1.5
_MOST_MODIFIERS = 40
_FOLDS, _ROWS_FOR_FEWER_FOLDS = (5, 3, 2), (5000, 50_000)


class Scores:
    """The scores of a `study`, whose covariates with no trace of the treatment are `pretreatment`.

    `values` are the responses of its rows, on the scale of the `family`'s mean. `borrowed` predicts them from another
    study at each of `doses`, on the scale of its link.
    """

    def __init__(
        self,
        study: Study,
        pretreatment: Variables,
        propensities: Sequence[Propensity],
        values: Array,
        doses: Array,
        family: Family = GAUSSIAN,
        borrowed: Predictor | None = None,
    ) -> None:
        self._pretreatment, self._family = pretreatment, family
        # A propensity that has fitted only chance would cost precision, and balance nothing.
        self._propensities = [each for each in propensities if each.predicts]
        self._borrowed, self._typical = borrowed, float(values.mean())
        causes, points = study.treatment.points, pretreatment.points
        residuals = Variables.of(values[:, None]).residual(study.treatment.beside(pretreatment))[:, 0]
        self._boosted_doses: list[BoostedTrees] = []
        self._boosted_response: BoostedTrees | None = None
        if propensities and len(study) >= _FEWEST_FOR_TREES:
            folds, nothing = _folds(study), np.empty((len(study), 0))
            given = np.hstack([each.informative(causes) for each in propensities])
            smooth = np.hstack([each.score(points) for each in propensities])
            for target, guess in list(zip(given.T, smooth.T, strict=True))[:_MOST_BOOSTED_ARMS]:
                if trees := BoostedTrees.if_useful(nothing, points, target, guess, nothing[:1], folds):
                    self._boosted_doses.append(trees)
            self._boosted_response = BoostedTrees.if_useful(causes, points, values, values - residuals, doses, folds)
        self.labels: LabelScores | None = None
        if pretreatment.absorbed is not None:
            predictions = np.hstack(self._predictions(pretreatment))
            self.labels = LabelScores(study.treatment, pretreatment, predictions, values, study.weights, family)
        blocks = self._blocks(pretreatment)
        self._centre = np.hstack(blocks).mean(axis=0)
        n_propensities, n_levels, n_modifiers, n_labels = (block.shape[1] for block in blocks)
        unexplained = float(residuals.var()) + 1e-6 if family == GAUSSIAN else 1.0
        leverage = self.labels.fixed_effects.leverage(study.clusters) if self.labels else None
        self.columns = ScoreColumns(n_propensities, n_levels, n_modifiers, n_labels, unexplained, leverage)
        self.study = replace(study, adjust=study.adjust.beside(self._variables(blocks)))

    def _predictions(self, covariates: Variables) -> list[Array]:
        """The propensities, the response's level, and how each dose departs from that level."""
        points, nothing = covariates.points, np.empty((len(covariates), 0))
        propensities = [each.score(points) for each in self._propensities]
        propensities += [trees(points) for trees in self._boosted_doses]
        by_dose = [self._borrowed(covariates)] if self._borrowed else []
        if self._boosted_response:
            by_dose.append(_linked(self._boosted_response(points), self._family, self._typical))
        levels = [each.mean(axis=1, keepdims=True) for each in by_dose]
        departures = [each[:, 1:] - each[:, :1] for each in by_dose]
        return [np.hstack([nothing, *block]) for block in (propensities, levels, departures)]

    def _blocks(self, covariates: Variables) -> list[Array]:
        blocks = self._predictions(covariates)
        return [*blocks, self.labels(covariates, np.hstack(blocks)) if self.labels else blocks[0][:, :0]]

    def _variables(self, blocks: list[Array]) -> Variables:
        return Variables.of(np.hstack(blocks) - self._centre)

    def beside(self, covariates: Variables) -> Variables:
        """The covariates of any units, followed by their scores."""
        return covariates.beside(self._variables(self._blocks(covariates)))

    def population(self, population: Population) -> Population:
        units = population.covariates if population.rows is None else self._pretreatment.take(population.rows)
        return replace(population, covariates=population.covariates.beside(self._variables(self._blocks(units))))


def _linked(means: Array, family: Family, typical: float) -> Array:
    """Least squares can predict a risk or a rate below zero, so predictions are kept near the `typical` one."""
    if family == GAUSSIAN:
        return means
    return family.link(means.clip(*family.mean(family.link(np.array(typical)) + np.array([-3.0, 5.0]))))


def _folds(study: Study) -> Indices:
    """A cluster lies in one fold. Large studies need fewer folds."""
    units = np.arange(len(study)) if study.clusters is None else study.clusters
    count = _FOLDS[np.searchsorted(_ROWS_FOR_FEWER_FOLDS, len(study), side="right")]
    return np.asarray(np.random.default_rng(0).permutation(units.max() + 1)[units] % count)


class BoostedTrees:
    """Cross-fitted predictions, for the thresholds that a smooth kernel blurs.

    Trees that have seen a row would carry its own noise into its score. So a unit with the covariates of one of the
    study's rows is predicted by the trees that did not see that row, and any other unit by the mean of all.
    """

    def __init__(self, models: list[Any], covariates: Array, doses: Array, folds: Indices) -> None:
        self._models, self._doses = models, doses
        held_out = np.empty((len(covariates), len(doses)))
        for fold, model in enumerate(models):
            held_out[folds == fold] = self._predict(model, covariates[folds == fold])
        self._keys, alike, counts = np.unique(_keys(covariates), return_inverse=True, return_counts=True)
        self._held_out = np.transpose([np.bincount(alike, column) / counts for column in held_out.T])

    @classmethod
    def if_useful(
        cls, causes: Array, covariates: Array, target: Array, smooth: Array, doses: Array, folds: Indices
    ) -> "BoostedTrees | None":
        """Trees that predict `target` at each of `doses`, unless in the first fold they add nothing to `smooth`."""
        inputs = np.hstack([causes, covariates]).round(9)
        first = _boost(inputs[folds != 0], target[folds != 0])
        with _one_thread():
            gains = (first.predict(inputs[folds == 0]) - smooth[folds == 0]) * (target - smooth)[folds == 0]
        if gains.sum() <= _WORTH_KEEPING * np.linalg.norm(gains) + 1e-9:
            return None
        others = [_boost(inputs[folds != fold], target[folds != fold]) for fold in range(1, folds.max() + 1)]
        return cls([first, *others], covariates, doses, folds)

    def _predict(self, model: Any, covariates: Array) -> Array:
        with _one_thread():
            return np.asarray(model.predict(crossed(self._doses, covariates).round(9)).reshape(len(covariates), -1))

    def __call__(self, covariates: Array) -> Array:
        """Of shape (n_units, n_doses)."""
        keys = _keys(covariates)
        places = np.searchsorted(self._keys, keys).clip(max=self._keys.size - 1)
        found, new = self._held_out[places], self._keys[places] != keys
        if new.any():
            found[new] = np.mean([self._predict(model, covariates[new]) for model in self._models], axis=0)
        return np.asarray(found)


def _keys(points: Array) -> Array:
    """A number for each row, which is the same for equal rows."""
    return np.asarray(np.sum(points.round(9) * np.random.default_rng(0).uniform(1, 2, points.shape[1]), axis=1))


def _boost(inputs: Array, target: Array) -> Any:
    from sklearn.ensemble import HistGradientBoostingRegressor

    step = -(-len(inputs) // _MOST_FOR_TREES)
    inputs, target = inputs[::step], target[::step]
    # More rows can bear more and larger trees.
    size = len(inputs) ** 0.25
    model = HistGradientBoostingRegressor(
        learning_rate=0.2,
        max_iter=round(5 * size),
        max_leaf_nodes=round(1.2 * size),
        min_samples_leaf=round(len(inputs) ** 0.5 / 2),
        early_stopping=False,
        random_state=0,
    )
    with _one_thread():
        return model.fit(inputs, target.round(9))


def _one_thread() -> Any:
    """scikit-learn's own threads would ignore `n_jobs`."""
    return _controller().limit(limits=1, user_api="openmp")


@cache
def _controller() -> Any:
    import sklearn.ensemble  # noqa: F401  OpenMP must be loaded to be found.

    return ThreadpoolController()


class LabelScores:
    """Absorbed labels, as the least-squares predictions that they and the covariates make of cause and response.

    With a free slope on each, the cause's slope is that of a regression with an indicator for every label, by the
    Frisch–Waugh–Lovell theorem. The response's prediction is net of curves and modifiers of the cause, which the labels
    would otherwise take a share of.
    """

    def __init__(
        self, cause: Variables, covariates: Variables, scores: Array, values: Array, weights: Array, family: Family
    ) -> None:
        assert covariates.absorbed is not None
        self.fixed_effects = FixedEffects(covariates.absorbed, weights)
        self._family, self._typical = family, float(np.average(values, weights=weights))
        controls, targets = np.hstack([covariates.points, scores]), np.column_stack([cause.points, values])
        shapes = _shapes(cause, covariates.points[:, : _MOST_MODIFIERS // cause.points.shape[1]])
        within = np.sqrt(weights)[:, None] * self.fixed_effects.within(np.hstack([targets, controls, shapes]))
        of_cause, of_response, design = np.split(within, [cause.points.shape[1], targets.shape[1]], axis=1)
        count = controls.shape[1]
        slopes = _least_squares(design, of_response)
        self._slopes = np.hstack([_least_squares(design[:, :count], of_cause), slopes[:count]])
        rest = targets - controls @ self._slopes
        rest[:, -1:] -= (shapes - shapes.mean(axis=0)) @ slopes[count:]
        self._level = np.average(rest, axis=0, weights=weights)
        self._effects = self.fixed_effects.solve(rest - self._level)
        self._centre = 0.0
        self._centre = self(covariates, scores).mean(axis=0)

    def __call__(self, covariates: Variables, scores: Array) -> Array:
        """A column for each of the cause's, and one for the response."""
        assert covariates.absorbed is not None
        found = self._level + np.hstack([covariates.points, scores]) @ self._slopes
        found += self.fixed_effects.at(covariates.absorbed, self._effects)
        found[:, -1] = _linked(found[:, -1], self._family, self._typical)
        return np.asarray(found - self._centre)


def _shapes(cause: Variables, modifiers: Array) -> Array:
    """The cause, bends at the quintiles of each amount, and its products with the `modifiers`."""
    amounts = [cause.points[:, group] for group in cause.columns() if len(group) == 1]
    bends = [np.abs(each - np.quantile(each, [0.2, 0.4, 0.6, 0.8])) for each in amounts]
    products = cause.points[:, :, None] * modifiers[:, None, :]
    return np.hstack([cause.points, *bends, products.reshape(len(cause), -1)])


def _least_squares(design: Array, targets: Array) -> Array:
    """A column that the labels have absorbed whole is left as rounding error, and gets no slope."""
    gram = design.T @ design / len(design)
    return np.asarray(np.linalg.solve(gram + 1e-9 * np.eye(len(gram)), design.T @ targets / len(design)))
