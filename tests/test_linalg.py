import numpy as np
import pytest

from meanprocess.linalg import DenseFactor, LowRankFactor, pivoted_cholesky

ROOT = np.random.default_rng(0).normal(size=(20, 4))


def test_both_factors_agree_with_numpy():
    diagonal = np.linspace(0.5, 2, 20)
    matrix = ROOT @ ROOT.T + np.diag(diagonal)
    low_rank = LowRankFactor(ROOT, diagonal)
    for factor in (DenseFactor(matrix), low_rank):
        np.testing.assert_allclose(factor.solve(ROOT), np.linalg.solve(matrix, ROOT), atol=1e-7)
        assert factor.logdet == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(low_rank.inverse_diagonal(), np.diag(np.linalg.inv(matrix)))


def test_a_singular_matrix_gets_jitter_and_an_indefinite_one_is_refused():
    matrix = ROOT @ ROOT.T
    np.testing.assert_allclose(matrix @ DenseFactor(matrix).solve(ROOT), ROOT, atol=1e-5)
    with pytest.raises(np.linalg.LinAlgError):
        DenseFactor(np.array([[1.0, 2.0], [2.0, 1.0]]))


def test_pivoted_cholesky_stops_at_the_rank():
    matrix = ROOT @ ROOT.T
    root, pivots = pivoted_cholesky(np.diag(matrix), lambda i: matrix[:, i], rank=10)
    assert pivots.size == 4
    np.testing.assert_allclose(root @ root.T, matrix, atol=1e-9)
