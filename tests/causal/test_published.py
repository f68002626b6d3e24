import numpy as np
import pandas as pd
import pytest

from meanprocess import InputError
from meanprocess.causal.estimators._published import thinned
from meanprocess.embeddings import Embeddings

pytestmark = pytest.mark.filterwarnings("ignore::meanprocess.MeanprocessWarning")
METHODS = ["ime", "imp", "bayesime", "bayesimp", "sampling"]


@pytest.fixture(scope="module")
def studies():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-2, 2, 60), rng.uniform(-3, 3, 40)
    first = pd.DataFrame({"x": x, "y": x + rng.normal(0, 0.3, 60)})
    return first, pd.DataFrame({"y": y, "t": np.sin(y) + rng.normal(0, 0.15, 40)})


@pytest.mark.parametrize("method", METHODS)
def test_each_method_follows_a_known_curve(studies, fuse, method):
    doses = np.linspace(-1.5, 1.5, 7)
    truth = np.sin(doses) * np.exp(-(0.3**2) / 2)
    np.testing.assert_allclose(fuse(*studies, method=method).predict(doses), truth, atol=0.2)


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("door", ["adjust", "frontdoor"])
def test_each_method_removes_confounding(fuse, method, door):
    z, a, b, c = np.random.default_rng(0).normal(size=(4, 300))
    x = z + a
    world = pd.DataFrame({"z": z, "x": x, "u": x + b, "y": x + b + 2 * z, "t": x + b + 2 * z + 0.3 * c})
    column = "z" if door == "adjust" else "u"
    model = fuse(world[:200].drop(columns="t"), world[200:][["y", "t"]], method=method, **{door: column})
    assert model.contrast(1, -1).mean == pytest.approx(2, abs=0.8)  # Unadjusted, it is 4.


def test_ime_has_no_spread_and_says_why(studies, fuse):
    model = fuse(*studies, method="ime")
    with pytest.raises(InputError, match="ridge regression"):
        model.predict([0], return_std=True)
    with pytest.raises(InputError, match="ridge regression"):
        model.contrast(1, 0).interval()
    assert "no spread" in model.summary()


@pytest.mark.parametrize(
    ("method", "shares"), [("imp", "0%, second study 100%"), ("bayesime", "100%, second study 0%")]
)
def test_one_sided_methods_count_one_study(studies, fuse, method, shares):
    assert f"first study {shares}" in fuse(*studies, method=method).summary()


def test_bayesimps_moments_match_monte_carlo(studies, fuse):
    analysis = fuse(*studies, method="bayesimp")._fitted.mixture.leading
    curve = analysis.curve
    doses, rng, count = np.array([[-1.0], [0.2], [2.5]]), np.random.default_rng(0), 200_000
    landmarks, weights = thinned(curve.r, np.vstack([curve.asked, curve.seen])), curve.embedding.weights(doses)
    mean, whole, spanned = curve.embedding_at(landmarks, weights)
    covariance = np.kron(weights.prior, whole) - np.kron(weights.explained, spanned)
    at, options = Embeddings(landmarks), {"check_valid": "ignore", "method": "eigh"}
    embeddings = rng.multivariate_normal(mean.T.ravel(), covariance, count, **options).reshape(count, 3, -1)
    functions = rng.multivariate_normal(curve.index.mean(at), curve.index.covariance(at), count, **options)
    draws = np.einsum("ndl,ln->dn", embeddings, np.linalg.solve(curve.k(landmarks), functions.T))
    moments = curve.moments(doses, analysis.everyone)
    scale = np.sqrt(np.diag(moments.covariance))
    np.testing.assert_allclose(draws.mean(axis=1) / scale, moments.mean / scale, atol=0.02)
    np.testing.assert_allclose((np.cov(draws) - moments.covariance) / np.outer(scale, scale), 0, atol=0.02)


@pytest.mark.parametrize("method", METHODS[:4])
def test_many_mediators_do_not_flatten_the_curve(fuse, method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    world = pd.DataFrame(rng.normal(x[:, None], 1, (200, 8))).add_prefix("y")
    mediators, outcome = list(world), rng.normal(world.mean(axis=1), 0.2)
    model = fuse(world.assign(x=x)[:100], world.assign(t=outcome)[100:], mediator=mediators, method=method)
    assert model.contrast(1, -1).mean == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("method", ["bayesimp", "sampling"])
def test_a_mediator_of_labels_gives_the_shares_times_the_means(fuse, method):
    first = {"x": np.repeat([0, 1], 100), "y": np.repeat(["a", "b", "a", "b"], [80, 20, 30, 70])}
    second = {"y": ["a", "b"] * 30, "t": np.tile([0, 4], 30) + 0.1 * np.sin(np.arange(60))}
    np.testing.assert_allclose(fuse(first, second, method=method).predict([0, 1]), [0.8, 2.8], atol=0.3)
