import warnings

import numpy as np
import pytest

import meanprocess as mp


def unmatched(hills, observed):
    pixels = observed.reindex_like(hills.height, method="nearest")
    return hills.coarse.where(observed), hills.height.where(~pixels), hills.coarsen(hills.height).rename("altitude")


def random_half(hills):
    return hills.coarse.copy(data=np.random.default_rng(0).random(hills.coarse.shape) < 0.5)


def test_the_default_and_the_deconditional_posteriors_beat_kriging(scene):
    hills, errors = scene((32, 32)), {}
    coarse, fine, mediator = unmatched(hills, random_half(hills))
    for method in ("auto", "deconditional", "variational", "vbagg", "kriging"):
        with warnings.catch_warnings():
            warnings.simplefilter("error", mp.MeanprocessWarning)
            result = mp.downscale(coarse, fine, mediator=mediator, onto=hills.height, method=method)
        assert result.tas_std.min() > 0
        errors[method] = float((result.tas - hills.truth).std(skipna=False))
    assert errors["auto"] < 0.6 * errors["kriging"]
    assert max(errors["deconditional"], errors["variational"]) < 0.9 * errors["kriging"]
    assert max(errors.values()) < hills.truth.std()


@pytest.mark.filterwarnings("ignore:.*mediator values unlike")
def test_the_fit_never_reads_onto(scene):
    hills = scene()
    coarse, fine, mediator = unmatched(hills, random_half(hills))
    spoiled = hills.height.copy()
    spoiled[:4, :8] += 500
    plain, changed = (mp.downscale(coarse, fine, mediator=mediator, onto=each).tas for each in (hills.height, spoiled))
    np.testing.assert_allclose(changed[4:], plain[4:], atol=1e-8)
    assert (changed - plain)[:4, :8].mean() < -1


def test_covariates_may_lie_beyond_the_coarse_map(scene):
    hills = scene((24, 40))
    result = mp.downscale(
        hills.coarse[:, :5], hills.height[:, 20:], mediator=hills.coarsen(hills.height), onto=hills.height
    )
    assert (result.tas - hills.truth)[:, :20].std(skipna=False) < 0.6 * hills.truth.std()


def test_a_shifted_mediator_warns_and_widens(scene):
    hills = scene((32, 32))
    altitude = hills.coarsen(hills.height)
    coarse, fine, mediator = unmatched(hills, altitude < altitude.median())
    with pytest.warns(mp.MeanprocessWarning, match="mediator values unlike"):
        result = mp.downscale(coarse, fine, mediator=mediator, onto=hills.height)
    far = result.tas_unsupported > 0.9
    assert result.tas_std.where(far).mean() > 1.3 * result.tas_std.where(result.tas_unsupported < 0.1).mean()
    with pytest.raises(mp.InputError, match="mediator is missing at"):
        mp.downscale(coarse, fine, mediator=mediator.where(mediator > mediator.min()))
