"""Choose the constants of the spread on real fields, and score each field by constants chosen without it."""

import argparse
import warnings
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from _real import held_out, training, training_tables
from scipy.stats import norm

import meanprocess as mp
from meanprocess.downscaling._groups import evenly
from meanprocess.downscaling.field import _amplitude
from meanprocess.downscaling.model import Points

GRID = {
    "flat": (0.4, 0.55, 0.7),
    "busy": (1.6, 2.0, 2.5),
    "half": (0.5, 1.0, 2.0),
    "narrow_prior": (0.5, 1.5),
}
CHOICES = [_amplitude.SPREAD._replace(**dict(zip(GRID, each, strict=True))) for each in product(*GRID.values())]
TILES, PIXELS = 30, 120


def sampled(case):
    """For some pixels of some tiles: the tile's amplitude, its arguments, and the standardised errors."""
    model = mp.MapModel().fit(case.coarse, case.covariates)
    whole, found = model._fitted.fields[0], []
    truth = case.truth.sortby(list(case.truth.dims)).to_numpy().ravel()
    for part in whole.ask(lambda part: part, whole.chunks(1, homes=whole.sample(TILES))):
        errors = part.field.estimate(part.units, part.chunk.kept).mean()[:, 0]
        errors = (errors - truth[part.units.index]) / whole.residuals.scale[0]
        for tile in part.field.layout.tiles:
            if (own := np.flatnonzero(part.own & np.isin(part.units.home, tile.own))).size:
                own = np.random.default_rng(0).permutation(own)[evenly(own.size, PIXELS)]
                field, points = next(part.field.tile_fields(tile)), Points.of(whole.model.scaling(part.units)[own])
                found.append((field._amplitude, (points.x, *field.posterior.moments(points)), errors[own]))
    return found


def scores(sample, constants):
    """The log of the CRPS, and the coverage of the 90% and 99% intervals."""
    with patch.object(_amplitude, "SPREAD", constants):
        variance, degrees = np.hstack([amplitude(*arguments) for amplitude, arguments, _ in sample])[..., 0]
    error, std = np.abs(np.concatenate([errors for *_, errors in sample])), np.sqrt(variance) + 1e-12
    z = error / std
    crps = np.mean(std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5))
    return np.log(crps), *np.mean(z[:, None] < _amplitude.standard_quantiles(degrees, np.array([0.95, 0.995])), axis=0)


def chosen(fields):
    """A spread that is wide where the error is large, and holds the truth as often as it should in every field."""
    return int(np.mean([each[:, 0] + abs(each[:, 1] - 0.9) for each in fields], axis=0).argmin())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/performance.md lists")
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore", mp.MeanprocessWarning)
    samples, rows = {name: sampled(case) for name, case in (*held_out(folder), *training(folder))}, {}
    fields = {name: np.array([scores(sample, each) for each in CHOICES]) for name, sample in samples.items()}
    for name, own in fields.items():
        best = chosen([each for other, each in fields.items() if other != name])
        rows[name] = {key: getattr(CHOICES[best], key) for key in GRID} | {"90%": own[best, 1], "99%": own[best, 2]}
    print(pd.DataFrame(rows).T.round(3).to_string())
    print("On all fields:", CHOICES[chosen(fields.values())])
    for name, x, bags, truth in training_tables(folder):
        mean, std = mp.Downscaler().fit(x, bags, truth.groupby(bags).mean()).predict(return_std=True)
        print(f"{name}: coverage {np.mean(abs(mean - truth) <= 1.645 * std):.3f}")
