import numpy as np
import pandas as pd
import pytest

from meanprocess import InputError, InterventionSearch, optimize_intervention
from meanprocess.causal.search._belief import Belief, Results


@pytest.fixture(scope="module")
def model(fuse):
    """The studies put the least outcome at a dose of 0.3."""
    rng = np.random.default_rng(0)
    x, y = np.linspace(0, 1, 80), rng.uniform(-1.5, 3, 80)
    first = pd.DataFrame({"x": x, "y": 3 * (x - 0.3) + rng.normal(0, 0.2, 80)})
    return fuse(first, pd.DataFrame({"y": y, "t": y**2 + rng.normal(0, 0.3, 80)}))


def told(model, results, **options):
    search = InterventionSearch(model, bounds=(0, 1), **options)
    for dose, outcome, std in results:
        search.tell(dose, outcome, std=std)
    return search


def test_the_first_suggestion_follows_the_studies(model):
    assert told(model, []).ask() == pytest.approx([0.3], abs=0.08)
    assert told(model, [], goal="maximize").ask() == pytest.approx([1], abs=0.02)


def test_a_batch_is_distinct_and_the_same_after_a_restart(model):
    results = [(0.1, 0.4, 0.1), (0.5, 0.3, 0.1), (0.913, 3.2, None)]
    search = told(model, results)
    batch = search.ask(3)
    assert len(set(batch)) == 3
    assert batch == search.ask(3) == told(model, results[::-1]).ask(3)


def test_a_pending_dose_is_not_suggested_again_until_its_result_is_in(model):
    search = told(model, [])
    first, second = search.ask(2)
    search.tell(first)
    assert search.ask() == [second]
    search.tell(first, 0.1, std=0.2)
    assert search.results.to_numpy().tolist() == [[first, 0.1, 0.2]]


def test_a_noisy_result_counts_for_less(model):
    vague, precise = (told(model, [(0.3, 0.0, 0.01), (0.8, -2.0, std)]).best for std in (10, 0.01))
    assert vague.dose == pytest.approx(0.3, abs=0.1)
    assert precise.dose == pytest.approx(0.8, abs=0.1)


def test_experiments_overrule_studies_that_are_wrong(model):
    calls = []
    search = optimize_intervention(model, lambda dose: calls.append(dose) or 9 * (dose - 0.8) ** 2, budget=10)
    assert len(calls) == 10
    assert search.best.dose == pytest.approx(0.8, abs=0.05)


def test_labels_are_searched_and_may_be_repeated(classes, fuse):
    model = fuse(classes[0][:60], classes[1][:60])
    assert sorted(InterventionSearch(model).ask(3)) == ["aide", "regular", "small"]
    search = optimize_intervention(model, {"aide": 9, "regular": 0, "small": 4}.get, budget=6, goal="maximize")
    assert (search.best.dose, len(search.results)) == ("aide", 6)


def test_expected_improvement_matches_monte_carlo():
    covariance, nothing = np.array([[1.0, 0.6], [0.6, 2.0]]), np.empty(0, dtype=np.intp)
    results = Results(np.array([0]), np.array([0.5]), np.array([0.0]))
    belief = Belief(np.array([0.0, 1.0]), covariance, np.zeros((2, 2)), results)
    draws = np.random.default_rng(0).normal(1 + 0.6 * 0.5, (2 - 0.6**2) ** 0.5, 400_000)
    assert np.exp(belief.promise(results.at, nothing)[1]) == pytest.approx((0.5 - draws).clip(min=0).mean(), rel=0.01)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda model: InterventionSearch(model, bounds=(1, 0)), "lowest dose"),
        (lambda model: InterventionSearch(model, goal="best"), "'minimize' or 'maximize'"),
        (lambda model: told(model, [(0.5, 1, -1)]), "0 or more"),
        (lambda model: told(model, [(0.5, "high", None)]), "finite number"),
        (lambda model: told(model, []).ask(0), "whole number"),
        (lambda model: optimize_intervention(model, lambda dose: None), "must return a number"),
    ],
)
def test_misuse_is_refused(model, misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(model)


def test_before_any_result_the_best_dose_is_about_as_certain_as_the_studies_say(model):
    best = told(model, []).best
    _, (std,) = model.predict([best.dose], return_std=True)
    assert std < best.std < model.predict(np.linspace(0, 1, 20)).std() * 2


def test_results_that_contradict_their_stated_errors_do_not_overturn_the_studies(model):
    best = told(model, [(0.7, 1.0, 0.01), (0.7, 2.0, 0.01)]).best
    assert best.dose == pytest.approx(0.3, abs=0.1)
    assert best.std < 1
