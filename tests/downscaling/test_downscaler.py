import numpy as np
import pandas as pd
import pytest

import meanprocess as mp


def table(n_bags=30, n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    bags = rng.permutation(np.arange(n_rows) % n_bags)
    x = pd.DataFrame(rng.normal(size=(n_bags, 2))[bags] + 0.5 * rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    truth = np.sin(1.5 * x.a) + 0.5 * x.b
    return x, bags, truth.groupby(bags).mean(), truth


@pytest.mark.parametrize("n_bags", [30, 200])
def test_recovers_a_curve_and_reproduces_the_bags(n_bags):
    x, bags, z, truth = table(n_bags, 20 * n_bags)
    model = mp.Downscaler().fit(x, bags, z)
    mean = model.predict(x)
    assert np.std(mean - truth) < 0.25 * np.std(z[bags].to_numpy() - truth)
    np.testing.assert_allclose(pd.Series(mean).groupby(bags).mean(), z, atol=1e-8)
    np.testing.assert_allclose(model.predict(x[5:1:-1]), mean[5:1:-1])
    np.testing.assert_allclose(model.predict(x[:9] + 1e-6), mean[:9], atol=0.05)


def test_order_units_and_bag_labels_change_nothing():
    x, bags, z, _ = table()
    plain = mp.Downscaler().fit(x, bags, z).predict(x, return_std=True)
    labels, order = [("bag", i) if i % 2 else f"bag {i}" for i in range(30)], np.random.default_rng(0).permutation(600)
    changed = (x * [1e6, 1e-3] + 7)[["b", "a"]]
    values = dict(zip(labels[::-1], 100 * z[::-1], strict=True))
    model = mp.Downscaler().fit(changed.iloc[order], [labels[bag] for bag in bags[order]], values)
    np.testing.assert_allclose(model.predict(changed[["a", "b"]], return_std=True), 100 * np.array(plain), atol=0.01)


def test_text_weights_gaps_and_bounds():
    x, bags, _, _ = table()
    x["kind"], weights = np.where(x.a > 0, "town", "farm"), np.exp(x.b)
    truth = np.where(x.a > 0, 0.9, 0.2)
    z = (truth * weights).groupby(bags).sum() / weights.groupby(bags).sum()
    x.loc[:5, "kind"] = None
    mean, std = mp.Downscaler(bounds=(0, 1)).fit(x, bags, z, weights=weights).predict(x, return_std=True)
    np.testing.assert_allclose((mean * weights).groupby(bags).sum() / weights.groupby(bags).sum(), z, atol=1e-6)
    assert np.median(abs(mean - truth)) < 0.03
    assert 0 <= mean.min() <= mean.max() <= 1
    assert np.median(std[:6]) > np.median(std)


@pytest.mark.parametrize("method", ["auto", "deconditional", "variational", "vbagg", "kriging"])
def test_the_covariance_agrees_with_the_spread(method):
    x, bags, z, truth = table(20, 200)
    model, new = (
        mp.Downscaler(method=method, noise="learn").fit(x, bags, z),
        np.repeat(x[:4].to_numpy(), 2, axis=0) + 0.1,
    )
    new = pd.DataFrame(new, columns=["a", "b"])
    (mean, std), (same, covariance) = model.predict(new, return_std=True), model.predict(new, return_cov=True)
    np.testing.assert_allclose([mean, std], [same, np.sqrt(np.diag(covariance))])
    np.testing.assert_allclose(covariance[0, 1], std[0] ** 2, rtol=1e-3)
    assert np.linalg.eigvalsh(covariance).min() > -1e-8
    assert np.std(model.predict(x) - truth) < 0.5 * truth.std()


@pytest.mark.parametrize("shifted", [False, True])
def test_a_mediator_links_unmatched_bags_and_a_shift_is_reported(shifted, recwarn):
    rng, level = np.random.default_rng(0), pd.Series(np.linspace(-2, 2, 60))
    bags = np.repeat(np.arange(60), 20)
    x = level[bags].to_numpy() + 0.3 * rng.normal(size=bags.size)
    truth = np.sin(1.5 * x)
    z, kept = pd.Series(truth).groupby(bags).mean()[: 30 if shifted else 60 : 2], bags % 2 == 1
    model = mp.Downscaler(noise="learn").fit(x[kept], bags[kept], z, mediator=level)
    mean, std = model.predict(x, return_std=True)
    assert ["mediator values unlike" in str(each.message) for each in recwarn] == [True] * shifted
    assert (model.unsupported_[59] > 0.9) == shifted
    assert np.std((mean - truth)[x < -0.3]) < 0.15
    assert np.mean(abs(mean - truth) < 1.645 * std) > 0.8


def test_validation_of_tables():
    x, bags, z, _ = table(80, 1600)
    report = mp.validate(z, x, bags=bags)
    assert report.rmse["meanprocess"] < 0.7 * report.rmse["no covariates"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, b, z: (x[b != 3], b[b != 3], z, None), "bags 3 have a value but no rows"),
        (lambda x, b, z: (x, b, z.drop(4), None), "bags 4 have rows but no value"),
        (lambda x, b, z: (x, b, z.drop(4), z.drop(5)), "mediator is missing for the bags 5"),
        (lambda x, b, z: (x, b, z.where(z.index != 6, np.inf), None), "infinite for the bags 6"),
        (lambda x, b, z: (x.assign(b=np.inf), b, z, None), "'b' of x has infinite"),
        (lambda x, b, z: (x, b[1:], z, None), "600 rows, but bags has 599"),
        (lambda x, b, z: (x, b.astype(str), z.to_numpy(), None), "which bag each value is for"),
        (lambda x, b, z: (x, b, pd.concat([z, z[:1]]), None), "bags 0 twice"),
    ],
)
def test_bad_input_names_the_bags_or_columns(spoil, message):
    x, bags, z, mediator = spoil(*table()[:3])
    with pytest.raises(mp.InputError, match=message):
        mp.Downscaler().fit(x, bags, z, mediator=mediator)


def test_predict_needs_a_fit_and_the_same_columns():
    x, bags, z, _ = table(10, 50)
    with pytest.raises(mp.InputError, match="Call fit first"):
        mp.Downscaler().predict(x)
    with pytest.raises(mp.InputError, match="'b' missing; 'c' extra"):
        mp.Downscaler().fit(x, bags, z).predict(x.rename(columns={"b": "c"}))


def test_bags_in_another_order_are_matched_by_name_or_refused():
    x, bags, z, _ = table(10, 100)
    expected, bags = mp.Downscaler().fit(x, bags, z).predict(x), pd.Series(bags)
    with pytest.raises(mp.InputError, match="different orders"):
        mp.Downscaler().fit(x.sort_values("a"), bags, z)
    by_name = mp.Downscaler().fit(x.rename(index=str), bags.rename(index=str)[::-1], z)
    np.testing.assert_allclose(by_name.predict(x), expected)


def test_bags_may_be_a_multi_index():
    x, bags, z, _ = table(10, 100)
    pairs = pd.MultiIndex.from_arrays(np.divmod(bags, 5))
    model = mp.Downscaler().fit(x, pairs, z.set_axis(pd.MultiIndex.from_arrays(np.divmod(z.index, 5))))
    np.testing.assert_allclose(model.predict(x), mp.Downscaler().fit(x, bags, z).predict(x))


def test_fitted_rows_are_known_in_single_precision():
    x, bags, z, _ = table()
    x, z = x * [1, 50] + [1000, 0], z + np.random.default_rng(0).normal(size=30)
    model = mp.Downscaler().fit(x, bags, z)
    np.testing.assert_allclose(model.predict(x.astype("f4")[::-2]), model.predict()[::-2], atol=0.01)


def test_the_covariance_knows_that_bags_are_reproduced():
    x, bags, z, _ = table(20, 200)
    covariance = mp.Downscaler().fit(x, bags, z).predict(x, return_cov=True)[1]
    assert covariance[np.ix_(bags == 3, bags == 3)].mean() < 1e-4 * covariance.diagonal().mean()


@pytest.mark.parametrize("kind", ["mean", "total", "count"])
def test_tables_give_totals_counts_quantiles_and_draws(kind):
    x, bags, _, truth = table(20, 200)
    rng = np.random.default_rng(0)
    people = rng.integers(20, 200, 200)
    cases = pd.Series(rng.poisson(0.1 * people * np.exp(truth / 2)))
    share = people / np.bincount(bags, people)[bags] if kind == "mean" else np.ones(200)
    z = (cases * share).groupby(bags).sum()
    found = mp.Downscaler(kind=kind).fit(x, bags, z, weights=people).predict(quantiles=[0.1, 0.9], draws=300)
    draws = found[[f"draws_{number}" for number in range(300)]]
    for column in (found["mean"], draws["draws_0"]):
        np.testing.assert_allclose((column * share).groupby(bags).sum(), z)
    np.testing.assert_allclose(np.median(draws.std(axis=1) / found["std"]), 1, atol=0.1)
    inside = draws.ge(found["quantiles_0.1"], axis=0) & draws.le(found["quantiles_0.9"], axis=0)
    assert 0.75 < inside.mean(axis=None) < 0.92
    assert ("rate_std" in found) == (kind == "count")
    if kind != "mean":
        assert np.std(found["mean"] - cases) < np.std(
            z[bags].to_numpy() * people / np.bincount(bags, people)[bags] - cases
        )
