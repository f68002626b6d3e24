from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics.pairwise import rbf_kernel

import meanprocess as mp
from meanprocess.kernels import Gaussian
from meanprocess.kernels._nuclear import NuclearDominant
from meanprocess.toolbox._bayesian import log_pseudo_likelihood

X, Y = np.random.default_rng(0).normal(size=(2, 7, 2)) * 3
KERNEL = Gaussian(2.0)


def gram(a, b):
    return rbf_kernel(a, b, gamma=1 / 8)


def test_mmd_and_its_witness_are_the_textbook_sums():
    x, y = X, Y[:5]
    cross = 2 * gram(x, y).mean()
    biased = gram(x, x).mean() + gram(y, y).mean() - cross
    unbiased = (gram(x, x).sum() - 7) / 42 + (gram(y, y).sum() - 5) / 20 - cross
    assert mp.mmd(x, y, kernel=KERNEL, unbiased=False) == pytest.approx(biased)
    assert mp.mmd(x, y, kernel=KERNEL) == pytest.approx(unbiased)
    witness = mp.MeanEmbedding(x, kernel=KERNEL).witness(y)
    np.testing.assert_allclose(witness(Y), gram(Y, x).mean(axis=1) - gram(Y, y).mean(axis=1))
    assert witness(x).mean() - witness(y).mean() == pytest.approx(witness.norm() ** 2)


def test_hsic_is_the_textbook_sum():
    k, m, centring = gram(X, X), gram(Y, Y), np.eye(7) - 1 / 7
    unbiased = np.mean([k[a, b] * (m[a, b] + m[c, d] - 2 * m[a, c]) for a, b, c, d in permutations(range(7), 4)])
    kernels = {"x_kernel": KERNEL, "y_kernel": KERNEL}
    assert mp.hsic(X, Y, unbiased=False, **kernels) == pytest.approx(np.trace(k @ centring @ m @ centring) / 49)
    assert mp.hsic(X, Y, **kernels) == pytest.approx(unbiased)


@given(st.integers(0, 100), st.floats(1e-6, 1e6))
def test_default_statistics_ignore_units_and_order(seed, unit):
    rng = np.random.default_rng(seed)
    x, y, order = rng.normal(size=(140, 2)), rng.normal(size=(140, 2)), rng.permutation(140)
    for statistic in (mp.mmd, mp.hsic):
        assert statistic(*((each * [unit, 1])[order, ::-1] for each in (x, y))) == pytest.approx(statistic(x, y))


def test_weights_count_as_repeated_rows():
    weighted = mp.MeanEmbedding(X[:2], weights=[30, 10], kernel=KERNEL)
    repeated = mp.MeanEmbedding(X[[0, 0, 0, 1]], kernel=KERNEL)
    assert mp.mmd(weighted, repeated, unbiased=False) == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(weighted.expect(lambda rows: rows), X[[0, 0, 0, 1]].mean(axis=0))


def test_shrinkage_lowers_the_risk_in_small_samples():
    def loss(embedding, sample):
        # Under a unit kernel, the standard normal's embedding in 3 dimensions is exp(−|x|²/4) / 2^1.5.
        return embedding.norm() ** 2 - 2 * embedding.weights @ np.exp(-np.sum(sample**2, axis=1) / 4) / 2**1.5 + 3**-1.5

    samples = np.random.default_rng(0).normal(size=(60, 6, 3))
    plain = [(mp.MeanEmbedding(sample, kernel=Gaussian()), sample) for sample in samples]
    assert sum(loss(each.shrink(), sample) for each, sample in plain) < 0.8 * sum(loss(*pair) for pair in plain)

    k = Gaussian()(samples[0])
    risk = (1 - (k.sum() - 6) / 30) / 6
    assert plain[0][0].shrink().weights.sum() == pytest.approx(1 - risk / (risk + k.mean()))


def test_herded_rows_beat_random_ones_and_keep_their_index():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.exponential(size=300), "arm": rng.choice(["p", "q"], 300)}, index=range(5, 305))
    herded = mp.MeanEmbedding(table).herd(12)
    pd.testing.assert_frame_equal(herded, table.loc[herded.index])
    pd.testing.assert_frame_equal(herded, mp.MeanEmbedding(table[::-1]).herd(12))
    random = [mp.mmd(table.sample(12, random_state=seed), table, unbiased=False) for seed in range(5)]
    assert mp.mmd(herded, table, unbiased=False) < np.mean(random) / 5


def test_the_witness_is_drawn_with_users_text_as_it_is():
    x, y = pd.Series(X[:, 0], name="$ per $"), pd.Series(Y[:, 0])
    witness = mp.MeanEmbedding(x).witness(y)
    axes = witness.plot(ax=Figure().subplots())
    grid, values = axes.lines[1].get_data()
    np.testing.assert_allclose(values, witness(grid))
    assert axes.get_xlabel() == r"\$ per \$"
    bars = mp.MeanEmbedding(list("aab")).witness(list("abb")).plot(ax=Figure().subplots()).patches
    assert bars[0].get_height() == pytest.approx(-bars[-1].get_height()) and bars[0].get_height() > 0
    assert mp.MeanEmbedding(X).plot(ax=Figure().subplots()).collections


def test_the_pseudo_likelihood_is_its_definition():
    points, landmarks, step = X[:4] / 3, Y[:3] / 3, 1e-6
    covariance = np.kron(np.ones((4, 4)), NuclearDominant(0.8, reach=10.0)(landmarks)) + 0.5 * np.eye(12)
    expected = stats.multivariate_normal(cov=covariance).logpdf(Gaussian(0.8)(points, landmarks).ravel())
    for point in points:
        slopes = (Gaussian(0.8)(point + step * np.eye(2), landmarks) - Gaussian(0.8)([point], landmarks)) / step
        expected += np.linalg.slogdet(slopes @ slopes.T)[1] / 2
    assert log_pseudo_likelihood(points, landmarks, 0.8, 0.5) == pytest.approx(expected, abs=1e-3)


def test_the_published_bayesian_embedding_is_its_formula():
    x = stats.zscore(X)
    prior = NuclearDominant(0.8, reach=10.0)(x)
    gain = prior @ np.linalg.inv(prior + 0.5 / 7 * np.eye(7))
    mean, std = mp.BayesianEmbedding(length_scale=0.8, noise=0.5).fit(x).predict(x, return_std=True)
    np.testing.assert_allclose(mean, gain @ Gaussian(0.8)(x).mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(std**2, np.diag(prior - gain @ prior), rtol=1e-5)


def test_the_credible_band_covers_the_true_embedding():
    covered = []
    for sample, queries in np.random.default_rng(0).normal(size=(20, 2, 80, 2)):
        model = mp.BayesianEmbedding().fit(sample)
        variance = (model.length_scale_ * sample.std(axis=0)) ** 2 + 1
        truth = np.prod(np.sqrt(1 - 1 / variance) * np.exp(-(queries**2) / 2 / variance), axis=1)
        low, high = model.interval(queries, 0.9)
        covered.append((low < truth) & (truth < high))
    assert 0.82 < np.mean(covered) < 0.97


def test_the_learned_width_sees_clusters_that_the_median_distance_hides():
    rng = np.random.default_rng(0)
    blobs = 20 * rng.integers(3, size=(400, 2)) + rng.normal(size=(400, 2))
    assert 0.3 < mp.BayesianEmbedding().fit(blobs).length_scale_ * blobs.std() < 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mp.MeanEmbedding([1, 2], weights=[1, -1]), "weights"),
        (lambda: mp.MeanEmbedding([1, 2], kernel="rbf"), "meanprocess.kernels"),
        (lambda: mp.MeanEmbedding([1, 2]).herd(3), "from 1 to 2"),
        (lambda: mp.MeanEmbedding([1, 2]).expect(np.sum), "shape"),
        (lambda: mp.MeanEmbedding(np.eye(3)).plot(), "one column"),
        (lambda: mp.mmd([1], [1, 2, 3]), "too few rows"),
        (lambda: mp.mmd(np.arange(60_000), np.arange(60_000)), "the limit is 100,000"),
        (lambda: mp.hsic(range(5), range(6)), "5 rows and y has 6"),
        (lambda: mp.BayesianEmbedding().fit(list("abcabc")), "labels"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mp.InputError, match=message):
        call()
