"""Records in time: gaps, means over longer intervals, and what lasts."""

import numpy as np
import pandas as pd
import pytest
from map_scores import rmse

import meanprocess as mp


def persistent(hills, count, step="D", lasting=0.0, seed=0):
    """Weather whose patterns fade by a fifth each step."""
    days = hills.days(count, seed=seed)
    weather = (days - days.mean("time")).to_numpy()
    for each in range(1, count):
        weather[each] = 0.8 * weather[each - 1] + 0.6 * weather[each]
    truth = days.copy(data=weather) + 20 - 0.0065 * hills.height + lasting * hills.noise(1, seed=99)
    return truth.assign_coords(time=pd.date_range("2020-01-01", periods=count, freq=step)).rename("tas")


@pytest.fixture(scope="module")
def record(scene):
    """Twelve gauges for 60 days. Each has an offset of its own."""
    hills = scene((12, 12))
    truth = persistent(hills, 60)
    gauges = hills.gauges(truth, 12)
    return hills, truth, gauges.assign(tas=gauges.tas + np.random.default_rng(1).normal(size=12)[gauges.station])


def test_a_station_s_own_past_fills_its_gaps(record):
    hills, _, gauges = record
    hidden = gauges.sample(frac=0.15, random_state=0)
    model = mp.MapModel(value="tas").fit(None, hills.height, stations=gauges.drop(hidden.index))
    found = model.at(hidden.drop(columns="tas"), readings=True)
    assert rmse(found.tas - hidden.tas) < 0.3
    assert 0.8 < np.mean(abs(found.tas - hidden.tas) < 1.645 * found.tas_std) < 0.98
    memories = model.explain().query("role == 'memory'")
    np.testing.assert_allclose(memories.share.sum(), 1)
    assert 1.5 < memories.time_scale["persistent"] < 15


def test_a_day_that_the_record_lacks_is_answered(record):
    hills, _, gauges = record
    lacking = gauges.time.dt.day == 10
    model = mp.MapModel(value="tas").fit(None, hills.height, stations=gauges[~lacking])
    found = model.at(gauges.drop(columns="tas"), readings=True)
    assert rmse((found.tas - gauges.tas)[lacking] / found.tas_std[lacking]) < 1.6
    assert 2 * found.tas_std[~lacking].max() < found.tas_std[lacking].min() < gauges.tas.std()


def test_a_saved_model_carries_what_lasts_without_its_stations(record, tmp_path):
    hills, truth, gauges = record
    product = (hills.coarsen(truth) + 2 * hills.coarsen(hills.noise(2, seed=5))).rename("tas")
    early, late = gauges[gauges.time < "2020-02-10"], gauges[gauges.time >= "2020-02-10"]
    mp.MapModel().fit(product[:40], hills.height, stations=early).save(tmp_path / "model.json")
    model = mp.MapModel.load(tmp_path / "model.json").condition(product[40:], hills.height)
    error = model.at(late.drop(columns="tas"), readings=True).tas - late.tas
    assert error.groupby(late.station).mean().abs().mean() < 0.35


@pytest.mark.parametrize("rain", [False, True])
def test_daily_means_beside_shorter_cells_are_both_reproduced(scene, rain):
    hills = scene((8, 12))
    truth = persistent(hills, 12, "6h", lasting=0.5)
    truth = (truth - truth.median()).clip(min=0) if rain else truth
    cells, daily = hills.coarsen(truth), truth.resample(time="D").mean().assign_attrs(cell_methods="time: mean")
    options = {"bias": False, "bounds": (0, None) if rain else None}
    result = mp.downscale([cells, daily.rename("daily")], hills.height, draws=20, **options)
    for found in (result.tas, result.tas_draws):
        assert abs(hills.coarsen(found) - cells).max() < 1e-3
        assert abs(found.resample(time="D").mean() - daily).max() < (0.1 if rain else 0.01)
    assert rmse(result.tas - truth) < 0.5 * rmse(mp.downscale(cells, hills.height, **options).tas - truth)
    assert (abs(result.tas - truth) <= 1.645 * result.tas_std + 1e-6).mean() > 0.8
    if not rain:
        other = mp.downscale([daily, cells.rename("cells")], hills.height, bias=False)
        assert rmse(other.tas - result.tas) < 0.3 * result.tas_std.mean()
