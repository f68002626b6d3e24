"""Each score against a plain computation of its definition."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats

import meanprocess as mp
from meanprocess.kernels import Gaussian
from meanprocess.significance._conditional import _zero_covariance
from meanprocess.significance._features import KernelPCA, ProductFeatures, gaussian_kernels
from meanprocess.significance._pvalues import Permutations, fused
from meanprocess.significance._samples import normal_scores
from meanprocess.significance._scores import (
    GROUPS,
    contrast_scores,
    grams,
    grouped_scores,
    paired_scores,
    sample_contrasts,
)

N = 6
ORDERS = np.array(list(permutations(range(N))))
X, Y, Z = np.random.default_rng(0).normal(size=(3, N, 1))


def hsic_sum(k, m):
    quadruples = permutations(range(N), 4)
    return np.mean([k[a, b] * (m[a, b] + m[c, d] - 2 * m[a, c]) for a, b, c, d in quadruples])


def standardised(statistic, orders=ORDERS):
    values = np.array([statistic(order) for order in orders])
    return values / values.std()


def test_the_two_sample_score_is_the_unbiased_mmd_in_standard_deviations():
    contrasts, gram = np.array([1.0, 1, 0, 0, 0, 0]), Gaussian()(X)

    def mmd_sum(order):
        x, y = np.flatnonzero(contrasts[order]), np.flatnonzero(1 - contrasts[order])
        within = sum(np.mean([gram[pair] for pair in permutations(side, 2)]) for side in (x, y))
        return within - 2 * gram[np.ix_(x, y)].mean()

    scores = contrast_scores(grams(X, [Gaussian()]), contrasts[:, None], ORDERS)
    np.testing.assert_allclose(scores[:, 0], standardised(mmd_sum), atol=1e-5)


def test_the_k_sample_score_is_hsic_against_labels_weighted_by_their_rarity():
    labels = np.array([0, 1, 1, 2, 2, 2])
    same = np.equal.outer(labels, labels) / np.bincount(labels)[labels]
    expected = standardised(lambda order: hsic_sum(Gaussian()(X), same[np.ix_(order, order)]))
    scores = contrast_scores(grams(X, [Gaussian()]), sample_contrasts([1, 2, 3]), ORDERS)
    np.testing.assert_allclose(scores[:, 0], expected, atol=1e-5)


def test_the_tail_from_999_permutations_follows_that_of_a_million():
    rng = np.random.default_rng(4)
    points, contrasts, few = rng.normal(size=(60, 2)), sample_contrasts([25, 35]), Permutations(999, rng)
    matrices = grams(points, gaussian_kernels(points, 5))
    scores = np.vstack([contrast_scores(matrices, contrasts, Permutations(99_999, rng).of(60)) for _ in range(10)])
    ranked = np.argsort(-fused(scores))
    for rank in (1000, 100, 10):
        runs = (np.vstack([scores[ranked[rank]], scores[start : start + 999]]) for start in range(1, 30_000, 1000))
        assert 0.5 < np.median([few.verdict(each, "MMD").pvalue_tail for each in runs]) / (rank / 1e6) < 3


def test_the_independence_score_is_the_unbiased_hsic_in_standard_deviations():
    expected = standardised(lambda order: hsic_sum(Gaussian()(X[order]), Gaussian()(Y)))
    scores = paired_scores(grams(X, [Gaussian()]), grams(Y, [Gaussian()]), ORDERS)
    np.testing.assert_allclose(scores[:, 0], expected, atol=1e-5)


def test_the_interaction_statistic_fuses_sums_over_three_centred_kernels():
    centring = np.eye(N) - 1 / N
    scored = [normal_scores(each) for each in (X, Y, Z)]
    centred = [[centring @ k(each) @ centring for k in gaussian_kernels(each, 4)[1:3]] for each in scored]

    def score(k, m):
        return hsic_sum(k, m) / np.sqrt(2 / N / (N - 3) * hsic_sum(k, k) * hsic_sum(m, m))

    expected = [
        np.log(np.mean([np.exp(score(a, b * c)) for a in centred[i] for b in centred[i - 1] for c in centred[i - 2]]))
        for i in range(3)
    ]
    assert np.abs(mp.interaction_test(X, Y, Z, random_state=0).statistic - np.array(expected)).min() < 1e-4


def test_the_components_reproduce_their_kernels():
    points, kernels = np.random.default_rng(1).normal(size=(200, 1)), [Gaussian(0.5), Gaussian(1.0)]
    components = KernelPCA.fit(points, kernels[:1], rank=40)
    features = components(slice(None))
    np.testing.assert_allclose(features.T @ features / 200, np.eye(features.shape[1]), atol=1e-4)
    rebuilt, gram = features * components.weights @ features.T, grams(points, kernels)[0]
    np.testing.assert_allclose(rebuilt / rebuilt.max(), gram / gram.max(), atol=1e-3)


def test_moving_groups_equals_moving_their_rows():
    rng, n_rows = np.random.default_rng(2), 5 * GROUPS + 3
    a, b, c = (KernelPCA.fit(rng.normal(size=(n_rows, 2)), [Gaussian()], rank=4) for _ in range(3))
    right, order, rows = ProductFeatures(b, c), rng.permutation(GROUPS), np.arange(n_rows)
    rows[:-3] = rows[:-3].reshape(-1, GROUPS)[:, order].ravel()
    sums, weights = a(slice(None)).T @ right(slice(None))[rows], np.outer(a.weights, right.weights)
    expected = np.sum(weights * (sums**2 / n_rows - 1)) / np.sqrt(2 * np.sum(weights**2))
    assert grouped_scores(a, right, n_rows, order[None]).item() == pytest.approx(expected, rel=1e-4)


def test_the_conditional_null_matches_random_signs():
    rng = np.random.default_rng(3)
    left, right = rng.normal(size=(2, 150, 3)) * [1, 0.7, 0.4]
    right[:, 0] += 0.15 * left[:, 0]
    products = np.einsum("ia,ib->iab", left, right).reshape(150, -1)
    flipped = np.sum((rng.choice([-1.0, 1.0], (20_000, 150)) @ products) ** 2, axis=1)
    observed = np.sum((left @ left.T) * (right @ right.T))
    score, pvalue = _zero_covariance(left, right, np.zeros(150))
    assert score == pytest.approx((observed - flipped.mean()) / flipped.std(), abs=0.08)
    assert pvalue == pytest.approx(np.mean(flipped >= observed), abs=0.02)


def test_normal_scores_are_the_quantiles_of_mid_ranks():
    values = np.array([3.0, 1e9, -2.0, 3.0, 5.0])
    expected = stats.zscore(stats.norm.ppf((stats.rankdata(values) - 0.5) / 5))
    np.testing.assert_allclose(normal_scores(values[:, None])[:, 0], expected)
