import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import gaussian_process
from sklearn.gaussian_process.kernels import RBF

import meanprocess as mp
from meanprocess.kernels import Gaussian


def test_regression_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    x, queries, noise = stats.zscore(rng.normal(size=(40, 2))), rng.normal(size=(5, 2)), rng.uniform(1, 3, 40)
    y = 100 + 10 * np.sin(x[:, 0]) + noise * rng.normal(size=40)
    theirs = gaussian_process.GaussianProcessRegressor(
        RBF(), alpha=(noise / y.std()) ** 2, normalize_y=True, optimizer=None
    )
    ours = mp.GaussianProcessRegressor(kernel=Gaussian().fixed(), noise=noise).fit(x, y)
    for spread in ({"return_std": True}, {"return_cov": True}):
        for a, b in zip(ours.predict(queries, **spread), theirs.fit(x, y).predict(queries, **spread), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5)
    draws = ours.sample_y(queries, 4000, random_state=0)
    np.testing.assert_allclose(draws.std(axis=1), ours.predict(queries, return_std=True)[1], rtol=0.05)


@pytest.mark.parametrize("n_rows", [200, 4000])
def test_regression_finds_the_curve_the_labels_and_the_noise(n_rows):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"dose": rng.uniform(0, 6e3, n_rows), "arm": rng.choice(["p", "q"], n_rows)})
    truth = np.sin(x.dose / 1e3) + (x.arm == "q")
    model = mp.GaussianProcessRegressor().fit(x, truth + rng.normal(0, 0.2, n_rows))
    mean, std = model.predict(x.iloc[:, ::-1], return_std=True)
    assert model.noise_ == pytest.approx(0.2, rel=0.15)
    assert np.std(mean - truth) < 1 / np.sqrt(n_rows)
    assert np.mean(np.abs(mean - truth) < 2 * std) > 0.85


@pytest.mark.parametrize("exact_rows", [30, 10])
def test_conditional_weights_are_those_of_kernel_ridge_regression(exact_rows, monkeypatch):
    monkeypatch.setattr("meanprocess.toolbox._fitting.EXACT_ROWS", exact_rows)
    rng = np.random.default_rng(0)
    x, y = stats.zscore(rng.normal(size=30)), rng.normal(size=30)
    model = mp.ConditionalMeanEmbedding(x_kernel=Gaussian().fixed(), ridge=0.3).fit(x, y)
    ridge = np.linalg.solve(Gaussian()(x) + 0.3 * np.eye(30), Gaussian()(x, [0.4]))[:, 0]
    embedding = model.given(0.4)
    np.testing.assert_allclose(embedding.weights, ridge + (1 - ridge.sum()) / 30, atol=1e-4)
    assert embedding.expect(np.exp) == pytest.approx(model.expect(np.exp, [0.4])[0])


def test_conditional_expectations_follow_the_mean_and_the_spread():
    rng = np.random.default_rng(0)
    x, queries = rng.uniform(0, 3, 600), np.array([0.5, 1.5, 2.5])
    model = mp.ConditionalMeanEmbedding().fit(x, rng.normal(np.sin(2 * x), 0.2 + x / 4))
    moments = model.expect(lambda y: np.c_[y, y > 0], queries)
    np.testing.assert_allclose(moments[:, 0], np.sin(2 * queries), atol=0.15)
    np.testing.assert_allclose(moments[:, 1], stats.norm.cdf(np.sin(2 * queries) / (0.2 + queries / 4)), atol=0.1)


def test_one_row_may_be_given_in_any_form():
    x = pd.DataFrame({"dose": np.arange(12.0), "arm": list("pq") * 6})
    model = mp.ConditionalMeanEmbedding().fit(x, x.dose**2)
    for row in ({"arm": "q", "dose": 3}, x.iloc[3], [3, "q"]):
        np.testing.assert_allclose(model.given(row).weights, model.given(x[3:4]).weights)


def test_learning_on_distributions_is_calibrated_and_doubts_small_samples():
    rng = np.random.default_rng(0)
    spreads = rng.uniform(1, 3, 200)
    samples = [rng.normal(0, spread, rng.integers(10, 200)) for spread in spreads]
    model = mp.DistributionRegressor().fit(samples[:100], spreads[:100])
    mean, std = model.predict(samples[100:], return_std=True)
    assert np.std(mean - spreads[100:]) < 0.45 * spreads.std()
    assert 0.8 < np.mean(np.abs(mean - spreads[100:]) < 1.645 * std) < 0.98
    few, many = model.predict([rng.normal(0, 2, 8), rng.normal(0, 2, 800)], return_std=True)[1]
    assert few > 2 * many


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mp.GaussianProcessRegressor().predict([1]), "Call fit"),
        (lambda: mp.GaussianProcessRegressor().fit([1, 2], ["a", "b"]), "numbers"),
        (lambda: mp.GaussianProcessRegressor(noise=-1).fit([1, 2], [1, 2]), "noise"),
        (lambda: mp.GaussianProcessRegressor().fit(*np.zeros((2, 200_001))), "the limit is 200,000"),
        (lambda: mp.GaussianProcessRegressor().fit({"a": [1, 2]}, [1, 2]).predict({"b": [1]}), "'a' missing"),
        (lambda: mp.ConditionalMeanEmbedding().fit([1, 2, 3], [1, 2]), "3 rows and y has 2"),
        (lambda: mp.DistributionRegressor().fit([[1], [], [2]], [1, 2, 3]), "no rows in sample 1"),
        (lambda: mp.DistributionRegressor().fit([[1], [2], [3]], [1, 2]), "3 samples and 2 values"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mp.InputError, match=message):
        call()
