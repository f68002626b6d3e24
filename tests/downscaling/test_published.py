import numpy as np
import pandas as pd
import pytest

import meanprocess as mp
from meanprocess.downscaling import _published
from meanprocess.embeddings import inner
from meanprocess.kernels import Gaussian

KERNEL = Gaussian(0.8).fixed()


def rows(n_bags=12, size=8):
    rng = np.random.default_rng(0)
    bags, level = np.repeat(np.arange(n_bags), size), pd.Series(np.linspace(-2, 2, n_bags))
    x = level[bags].to_numpy()[:, None] * [1, 0.5] + 0.4 * rng.normal(size=(bags.size, 2))
    return x, bags, pd.Series(np.sin(x[:, 0])).groupby(bags).mean() + 0.1 * rng.normal(size=n_bags), level


def unmatched(method):
    """A fit to the even bags' rows and the odd bags' values, and rows that it has not seen."""
    x, bags, z, level = rows()
    kept = bags % 2 == 0
    model = mp.Downscaler(method=method, kernel=KERNEL, noise="learn")
    return model.fit(x[kept], bags[kept], z[1::2], mediator=level), x[~kept]


def dense(field, points, asked, operator):
    """The mean and spread at some points, where each value is the operator's column times f at others."""
    residuals, seen = field.residuals, field.observations.seen
    noise = residuals.variance[seen, 0] + field.model.prior.noise(0)
    cross = KERNEL(asked, points) @ operator
    gain = cross @ np.linalg.inv(operator.T @ KERNEL(points) @ operator + np.diag(noise))
    mean, variance = gain @ residuals.standard[seen, 0], 1 - np.sum(gain * cross, axis=1)
    return residuals.level + residuals.scale * mean, residuals.scale * np.sqrt(variance)


def test_the_deconditional_posterior_is_the_dense_formula_on_points():
    model, new = unmatched("deconditional")
    fitted = model._fitted
    field, scaling = fitted.field, fitted.field.model.scaling
    (linking,), inputs = field.model.regressions, fitted.table.problem.scenes[0].mediator.inputs(scaling)
    # Every point carries its bag's mediator, and the ridge grows with the number of points in a bag.
    y, ridge = inputs[fitted.units.parent], 8 * linking.noise_scales[0]
    operator = np.linalg.solve(
        linking.kernel(y) + ridge * np.eye(len(y)), linking.kernel(y, inputs[field.observations.seen])
    )
    asked = scaling.of_points(fitted.table.covariates(pd.DataFrame(new)))
    expected = dense(field, scaling(fitted.units), asked, operator)
    np.testing.assert_allclose(model.predict(new, return_std=True), expected, atol=1e-3)


def test_the_variational_posterior_approaches_the_exact_one(monkeypatch):
    model, new = unmatched("deconditional")
    exact, gaps = np.array(model.predict(new, return_std=True)), []
    for count in (3, 12, 48):
        monkeypatch.setattr(_published, "INDUCING_POINTS", count)
        gaps.append(abs(np.array(unmatched("variational")[0].predict(new, return_std=True)) - exact).max())
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 2e-3


def test_kriging_treats_a_bag_as_the_point_at_its_mean():
    x, bags, z, _ = rows()
    model = mp.Downscaler(method="kriging", kernel=KERNEL, noise=0.1).fit(x, bags, z)
    means, centre, spread = pd.DataFrame(x).groupby(bags).mean().to_numpy(), x.mean(axis=0), x.std(axis=0)
    expected = dense(model._fitted.field, (means - centre) / spread, (means + 0.3 - centre) / spread, np.eye(12))
    np.testing.assert_allclose(model.predict(means + 0.3, return_std=True), expected, atol=1e-3)


@pytest.mark.parametrize("method", ["deconditional", "variational", "vbagg", "kriging"])
def test_draws_have_the_mean_spread_and_covariance_of_their_method(method):
    model, new = unmatched(method)
    table, covariance = model.predict(new, draws=2000), model.predict(new, return_cov=True)[1]
    draws = table.filter(like="draws").to_numpy()
    assert (abs(draws.mean(axis=1) - table["mean"]) < 0.1 * table["std"]).all()
    np.testing.assert_allclose(draws.std(axis=1), table["std"], rtol=0.08)
    assert abs(np.corrcoef(draws) - covariance / np.outer(table["std"], table["std"])).mean() < 0.08


def test_the_embedding_error_is_that_of_leaving_bags_out_and_has_its_gradient(finite_differences):
    fitted = unmatched("deconditional")[0]._fitted
    model, mediator = fitted.field.model, fitted.table.problem.scenes[0].mediator
    method = _published.Published("deconditional", fitted.field.residuals, fitted.units, model.scaling, mediator)
    (linking,), inputs, gram = (
        model.regressions,
        mediator.inputs(model.scaling)[method.bags],
        inner(KERNEL, method.sketch),
    )
    errors = []
    for bag, own in enumerate(np.eye(len(gram), dtype=bool)):
        ridge = linking.kernel(inputs[~own]) + linking.noise_scales[0] * np.eye(len(gram) - 1)
        weights = -np.insert(np.linalg.solve(ridge, linking.kernel(inputs[~own], inputs[own])[:, 0]), bag, -1)
        errors.append(weights @ gram @ weights)
    error, gradient = method._embedding_error(linking, gram)
    np.testing.assert_allclose(error, np.mean(errors), rtol=1e-5)
    expected = finite_differences(
        lambda theta: method._embedding_error(linking.with_theta(theta), gram)[0], linking.theta
    )
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-7)
