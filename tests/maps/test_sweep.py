"""Ways of combining sources, on simulated weather. None may be overconfident or absurd, or be harmed by a history."""

import numpy as np
import pytest
from map_scores import rmse
from scipy.ndimage import gaussian_filter

import meanprocess as mp

PAST, STEPS = 24, 5


def observed(hills, truth, sources, gaps, rain):
    rng = np.random.default_rng(1)
    cells = hills.coarsen(truth)
    cells = cells.where(rng.random(cells.shape) > 0.2 * gaps)
    gauges = hills.gauges(truth, 25, error=0).sample(frac=1 - 0.2 * gaps, random_state=0)
    cloudy = truth.where(gaussian_filter(rng.normal(size=truth.shape), (0.7, 2, 2)) > 0)
    return {
        "cells": {"coarse": cells},
        "stations": {"coarse": None, "stations": gauges, "value": "tas"},
        "biased cells and stations": {"coarse": 0.7 * cells if rain else cells + 1.5, "stations": gauges},
        "cloudy pixels": {"coarse": cloudy},
        "cells and cloudy pixels": {"coarse": [cells, cloudy.rename("seen")]},
    }[sources]


@pytest.mark.filterwarnings("ignore:The values show no sign")
@pytest.mark.parametrize(
    ("sources", "gaps", "rain"),
    [
        ("cells", True, False),
        ("cells", True, True),
        ("stations", True, False),
        ("stations", False, True),
        ("biased cells and stations", False, False),
        ("biased cells and stations", True, True),
        ("cloudy pixels", False, False),
        ("cells and cloudy pixels", False, True),
    ],
)
def test_a_combination_is_honest_with_and_without_a_history(scene, sources, gaps, rain):
    hills = scene((12, 16))
    series = hills.days(PAST + STEPS, lasting=0.3)
    series = (series - series.median()).clip(min=0) if rain else series
    past, truth = series[:PAST], series[PAST:]
    given, errors = observed(hills, truth, sources, gaps, rain), []
    maps = given["coarse"] if isinstance(given["coarse"], list) else [given["coarse"]]
    hidden = maps[-1].isnull() if "cloudy" in sources else truth.notnull()
    for history in (None, past):
        bounds = (0, None) if rain else None
        result = mp.downscale(fine=hills.height, history=history, bounds=bounds, quantiles=[0.05, 0.95], **given)
        low, high = result.tas_quantiles.transpose("quantile", ...)
        covered = ((low <= truth) & (truth <= high)).where(hidden).mean()
        assert 0.78 < covered <= (1 if rain else 0.985)
        assert high.max() < truth.max() + 2 * np.ptp(truth.values)
        errors.append(rmse((result.tas - truth).where(hidden, 0)))
    assert errors[1] < 1.1 * errors[0]


def test_clustered_stations_leave_no_seams(scene):
    hills, rng = scene((48, 48)), np.random.default_rng(0)
    truth = hills.noise(4, seed=1).rename("tas")
    row, column = np.vstack([rng.integers(18, 31, (170, 2)), rng.integers(0, 48, (25, 2))]).T
    gauges = truth.isel(lat=("station", row), lon=("station", column)).to_dataframe().reset_index(drop=True)
    gauges = gauges.assign(
        tas=gauges.tas + rng.normal(0, 0.2, row.size), lat=gauges.lat + rng.normal(0, 0.03, row.size)
    )
    model = mp.MapModel(covariates=[], value="tas").fit(None, hills.height, stations=gauges)
    assert len(model._fitted.fields[0].layout.tiles) > 4
    result = model.predict()
    away = np.hypot(np.arange(48)[:, None, None] - row, np.arange(48)[:, None] - column).min(axis=2) > 2.5
    for name in ("tas", "tas_std"):
        kinks = [np.nanmax(abs(np.diff(np.where(away, result[name], np.nan), 2, axis))) for axis in (0, 1)]
        assert max(kinks) < 0.3 * result.tas_std.mean()
