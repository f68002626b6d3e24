import numpy as np
import pandas as pd

import meanprocess as mp
from meanprocess.downscaling import _published
from meanprocess.downscaling._bags import read_table_problem
from meanprocess.embeddings._batch import Embeddings
from meanprocess.kernels import Gaussian, Linear
from meanprocess.process._noise import Noise
from meanprocess.process._prior import Process

KERNEL = Gaussian(0.8).fixed()


def rows(n_bags=12, size=8):
    rng = np.random.default_rng(0)
    bags, level = np.repeat(np.arange(n_bags), size), pd.Series(np.linspace(-2, 2, n_bags))
    x = level[bags].to_numpy()[:, None] * [1, 0.5] + 0.4 * rng.normal(size=(bags.size, 2))
    return x, bags, pd.Series(np.sin(x[:, 0])).groupby(bags).mean() + 0.1 * rng.normal(size=n_bags), level


def unmatched():
    x, bags, z, level = rows()
    kept = bags % 2 == 0
    return read_table_problem(
        x[kept], bags[kept], z[1::2], level, None, (), "mean", None, "learn", placed=False
    ).problem


def test_a_one_hot_mediator_gives_the_matched_answer(monkeypatch):
    x, bags, z, _ = rows()
    no_ridge = Process(Linear())
    monkeypatch.setattr(
        _published, "regress", lambda y, means, _: (no_ridge, no_ridge.condition(Embeddings(y), means, Noise()))
    )
    for method, tolerance in (("auto", 1e-8), ("deconditional", 1e-5)):
        model = mp.Downscaler(method=method, kernel=KERNEL)
        matched = model.fit(x, bags, z).predict(x, return_std=True)
        mediated = model.fit(x, bags, z, mediator=pd.Series([f"bag {i}" for i in z.index])).predict(x, return_std=True)
        np.testing.assert_allclose(mediated, matched, atol=tolerance)


def test_the_exact_posterior_is_the_dense_formula_on_points(monkeypatch):
    problem, fitted = unmatched(), []
    learn, regress = _published.learn, _published.regress
    monkeypatch.setattr(
        _published, "learn", lambda *given, **options: fitted.append(learn(*given, **options)) or fitted[-1]
    )
    monkeypatch.setattr(_published, "regress", lambda *given: fitted.append(regress(*given)) or fitted[-1])
    posterior = _published.deconditional(problem, KERNEL)
    (linking, _), (process, _) = fitted

    # Every point carries its bag's mediator, and the ridge grows with the number of points in a bag.
    points, seen = problem.scaling(problem.units), problem.observed.seen
    y, asked = problem.mediator.values[problem.units.home], problem.mediator.values[seen]
    operator = np.linalg.solve(
        linking.kernel(y) + 8 * linking.noise_scales[0] * np.eye(len(y)), linking.kernel(y, asked)
    )
    cross = KERNEL(points) @ operator
    gain = cross @ np.linalg.inv(operator.T @ cross + process.noise_scales[0] * np.eye(seen.sum()))
    np.testing.assert_allclose(posterior.mean(Embeddings(points)), gain @ problem.observed.standard[seen], atol=1e-5)
    np.testing.assert_allclose(posterior.covariance(Embeddings(points)), KERNEL(points) - gain @ cross.T, atol=1e-5)


def test_the_variational_posterior_approaches_the_exact_one():
    problem = unmatched()
    at = Embeddings(problem.scaling(problem.units))
    exact = np.column_stack(_published.deconditional(problem, KERNEL).moments(at))
    gaps = [
        abs(np.column_stack(_published.deconditional(problem, KERNEL, count).moments(at)) - exact).max()
        for count in (3, 15, 48)
    ]
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 1e-3


def test_kriging_treats_a_bag_as_the_point_at_its_mean():
    x, bags, z, _ = rows()
    problem = read_table_problem(x, bags, z, None, None, (), "mean", None, 0.5, placed=False).problem
    means = pd.DataFrame((x - x.mean(axis=0)) / x.std(axis=0)).groupby(bags).mean().to_numpy()
    expected = Process(KERNEL).condition(Embeddings(means), problem.observed.standard, Noise(0.25 / z.var(ddof=0)))
    at = Embeddings(means + 0.3)
    np.testing.assert_allclose(_published.kriging(problem, KERNEL).mean(at), expected.mean(at), atol=0.01)
