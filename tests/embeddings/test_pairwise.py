import numpy as np
import pytest
from scipy import sparse

from meanprocess._threads import threads
from meanprocess.embeddings._batch import Embeddings, bag_weights
from meanprocess.embeddings._landmarks import Nystroem, choose_landmarks
from meanprocess.embeddings._pairwise import inner, inner_gradient, squared_norms
from meanprocess.embeddings._quadrature import Quadrature
from meanprocess.kernels import Linear, Matern32

KERNEL = Matern32([0.8, 1.5]) + Linear(0.2)
RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(600, 2))
BAGS = Embeddings(POINTS, bag_weights(RNG.integers(0, 200, 600), RNG.uniform(1, 2, 600)))
BATCHES = {
    "points": Embeddings(POINTS[:300]),
    "ragged": BAGS,
    "overlapping": Embeddings(POINTS, sparse.random_array((9, 600), density=0.2, format="csr", rng=RNG)),
    "shared": Embeddings(POINTS, RNG.normal(size=(5, 600)) / 20),
    "mixed": BAGS.combine(RNG.normal(size=(7, len(BAGS))) / 10),
}


def dense(kernel, a, b):
    return b.apply(a.apply(kernel(a.points, b.points)).T).T


@pytest.mark.parametrize("a", BATCHES.values(), ids=BATCHES)
@pytest.mark.parametrize("b", [None, *BATCHES.values()], ids=["itself", *BATCHES])
def test_blocks_add_up_to_the_dense_product_and_its_gradient(a, b, finite_differences):
    other = a if b is None else b
    expected = dense(KERNEL, a, other)
    np.testing.assert_allclose(inner(KERNEL, a, b), expected, atol=1e-9)
    np.testing.assert_allclose(inner(KERNEL, a, b, dtype=np.float32), expected, atol=1e-5 * abs(expected).max())
    slope = np.cos(expected)
    steps = finite_differences(lambda theta: np.sum(slope * dense(KERNEL.with_theta(theta), a, other)), KERNEL.theta)
    np.testing.assert_allclose(inner_gradient(KERNEL, a, b, slope), steps, rtol=1e-5)


@pytest.mark.parametrize("a", BATCHES.values(), ids=BATCHES)
def test_norms_and_subsets_are_parts_of_the_gram_matrix(a):
    gram, rows = dense(KERNEL, a, a), np.array([4, 0, 2])
    np.testing.assert_allclose(squared_norms(KERNEL, a), np.diag(gram), atol=1e-9)
    np.testing.assert_allclose(inner(KERNEL, a.take(rows)), gram[np.ix_(rows, rows)], atol=1e-9)


def test_the_number_of_threads_changes_no_bit():
    with threads(1):
        alone = inner(KERNEL, BAGS, BATCHES["points"])
    with threads(3):
        np.testing.assert_array_equal(inner(KERNEL, BAGS, BATCHES["points"]), alone)


def test_stand_ins_keep_means_and_approach_the_whole_bags():
    bags = Embeddings(POINTS, bag_weights(np.arange(600) % 4, np.linspace(1, 3, 600)))
    stand_ins = Quadrature(POINTS, bags.weights, 14, np.array([1.0, 0.5]))
    errors = []
    for depth in (1, 3, 5, 14):
        few = stand_ins.take(np.arange(4), depth)
        np.testing.assert_allclose(few.apply(few.points), bags.apply(POINTS), atol=1e-12)
        errors.append(abs(inner(KERNEL, few) - inner(KERNEL, bags)).max())
    assert errors == sorted(errors, reverse=True)
    assert errors[2] < 0.02
    assert errors[3] < 1e-9


def test_landmarks_ignore_row_order_and_span_the_sample():
    landmarks = choose_landmarks(POINTS, 150)
    np.testing.assert_array_equal(choose_landmarks(POINTS[::-1], 150), landmarks)
    coordinates = Nystroem(KERNEL, landmarks)(BAGS)
    np.testing.assert_allclose(coordinates @ coordinates.T, inner(KERNEL, BAGS), atol=0.05)
