import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import meanprocess as mp
from meanprocess.kernels import Gaussian, Linear

WORDING = (
    "The input is refused, in words that name the column and the cure, which are not those that the check expects."
)
SKIPPED = {
    "check_complex_data": WORDING,
    "check_dtype_object": WORDING,
    "check_estimators_empty_data_messages": WORDING,
    "check_fit2d_predict1d": WORDING,
    "check_supervised_y_2d": "A table of one column is an ordinary y, and needs no warning.",
}
ROWS = SKIPPED | {
    "check_fit1d": "A flat x is one column.",
    "check_fit2d_1sample": WORDING,
    "check_n_features_in_after_fitting": WORDING,
}
SAMPLES = SKIPPED | {
    "check_n_features_in": "x is a list of samples of any lengths, and has no number of features.",
    "check_n_features_in_after_fitting": "As for check_n_features_in.",
    "check_regressor_data_not_an_array": "A DataFrame is refused, since it does not say which rows form a sample.",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "skipped"), [(mp.GaussianProcessRegressor, ROWS), (mp.DistributionRegressor, SAMPLES)]
)
def test_the_regressors_pass_scikit_learn_s_checks(kind, skipped):
    results = check_estimator(kind(), expected_failed_checks=skipped)
    failed = {each["check_name"]: each["exception"] for each in results if each["status"] == "xfail"}
    assert failed.keys() == skipped.keys()
    for name in (name for name in failed if skipped[name] == WORDING):
        assert isinstance(failed[name].__cause__ or failed[name], mp.InputError), name


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (mp.GaussianProcessRegressor(kernel=Gaussian(2.0) + Linear(), noise=0.1), 2),
        (mp.ConditionalMeanEmbedding(y_kernel=Gaussian(3.0), ridge=0.5), 2),
        (mp.BayesianEmbedding(length_scale=0.7), 1),
    ],
)
def test_a_clone_has_the_options_and_not_the_fit(model, data):
    copy = clone(model.fit(*[np.arange(10.0)] * data))
    assert repr(copy) == repr(model) != repr(type(model)())
    with pytest.raises(NotFittedError, match="Call fit"):
        copy.given(1.0) if hasattr(copy, "given") else copy.predict([1.0])


def test_regression_works_in_a_pipeline_and_a_search():
    x = pd.DataFrame(np.random.default_rng(0).uniform(-3, 3, (60, 2)), columns=["a", "b"])
    y, pipeline = np.sin(x.a) * x.b, make_pipeline(StandardScaler(), mp.GaussianProcessRegressor())
    assert cross_val_score(pipeline, x, y, cv=3).min() > 0.8
    kernels = [Linear(), Gaussian()]
    search = GridSearchCV(mp.GaussianProcessRegressor(), {"kernel": kernels}, cv=3).fit(x, y)
    assert search.best_params_["kernel"] is kernels[1]
    assert pipeline.fit(x, y).predict(x, return_std=True)[1].max() < 0.1


def test_samples_of_any_lengths_can_be_cross_validated():
    rng = np.random.default_rng(0)
    spreads = rng.uniform(1, 3, 40)
    samples = [rng.normal(0, spread, rng.integers(100, 200)) for spread in spreads]
    assert cross_val_score(mp.DistributionRegressor(), samples, spreads, cv=2).min() > 0.8


def test_only_an_estimator_loads_scikit_learn():
    code = "import sys, meanprocess as mp; mp.mmd, mp.two_sample_test; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
