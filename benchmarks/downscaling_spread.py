"""Score the spread's constants, and others near them, on the fields that they were chosen on and on seven more."""

import argparse
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from _real import held_out, training, training_records, training_tables
from scipy.stats import norm

import meanprocess as mp
from meanprocess.downscaling._groups import evenly
from meanprocess.downscaling.field import _amplitude, _tile
from meanprocess.downscaling.model import Points

# Each is tried alone, with the other constants as they are.
CHOICES = {
    "wide_prior": (3.0, 10.0, 30.0),
    "narrow_prior": (0.5, 1.5, 4.0),
    "lasting_prior": (4.0, 12.0, 30.0),
    "reach": (3.0, 10.0, 30.0),
    "flat": (0.25, 0.3, 0.36),
    "onset": (0.15, 0.3, 0.6),
    "ceiling": (0.03, 0.1, 0.3),
    "power": (0.5, 0.6, 0.7),
    "degrees": (4.0, 5.0, 7.0),
    "degrees_prior": (100.0, 300.0, 1000.0),
}
TILES, PIXELS = 16, 120


class Recorded(_amplitude.Amplitude):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.arguments = arguments


def sampled(truth, **data):
    """For some pixels of some tiles: what their amplitude is made from and is asked, and their errors and scales."""
    whole, found = mp.MapModel(bounds=(-np.inf, np.inf), footprint=0).fit(**data)._fitted.fields[0], []
    truth = truth.sortby(list(truth.dims[-2:])).to_numpy().reshape(whole.slices.size, -1).T
    for part in whole.ask(lambda part: part, whole.chunks(1, parent_cells=whole.sample(TILES))):
        for tile in part.field.layout.tiles:
            own = np.flatnonzero(part.own & np.isin(part.units.parent, tile.own))
            own = np.random.default_rng(0).permutation(own)[evenly(own.size, PIXELS)]
            points = Points.of(whole.model.scaling(part.units)[own])
            with patch.object(_tile, "Amplitude", Recorded):
                fields = list(part.field.tile_fields(tile)) if own.size else []
            for field in fields:
                (mean, variance), residuals = field.posterior.moments(points), field.residuals
                errors = residuals.level + residuals.scale * mean - truth[part.units.index[own]][:, field.slices]
                found.append((field._amplitude.arguments, (points.x, mean, variance), errors, residuals.scale))
    return found


def scores(sample, constants):
    """The log of the CRPS, and the coverage of the 90% and 99% intervals."""
    parts = []
    with patch.object(_amplitude, "SPREAD", constants):
        for made_from, asked, errors, scale in sample:
            variance, degrees = _amplitude.Amplitude(*made_from)(*asked)
            parts.append(np.array([abs(errors), scale * np.sqrt(variance) + 1e-12, degrees])[:, np.isfinite(errors)])
    error, std, degrees = np.hstack(parts)
    z = error / std
    crps = np.mean(std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5))
    return np.log(crps), *np.mean(z[:, None] < _amplitude.standard_quantiles(degrees, np.array([0.95, 0.995])), axis=0)


def training_samples(folder):
    for name, case in training(folder):
        yield name, sampled(case.truth, coarse=case.coarse, fine=case.covariates)
    for name, truth, data in training_records(folder):
        yield name, sampled(truth, **data)


def table(fields, constants):
    return pd.DataFrame([scores(each, constants) for each in fields.values()], fields, ["log CRPS", "90%", "99%"])


def alternatives(fields):
    """The mean scores, where one constant is changed. Good ones have a low CRPS, and cover as often as they should."""
    tried = [(key, value) for key, values in CHOICES.items() for value in values]
    return pd.DataFrame({pair: table(fields, _amplitude.SPREAD._replace(**dict([pair]))).mean() for pair in tried}).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/performance.md lists")
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore", mp.MeanprocessWarning)
    chosen_on = dict(training_samples(folder))
    others = {name: sampled(case.truth, coarse=case.coarse, fine=case.covariates) for name, case in held_out(folder)}
    for found in (alternatives(chosen_on), table(chosen_on, _amplitude.SPREAD), table(others, _amplitude.SPREAD)):
        print(found.round(3).to_string())
    for name, x, bags, truth in training_tables(folder):
        mean, std = mp.Downscaler().fit(x, bags, truth.groupby(bags).mean()).predict(return_std=True)
        print(f"{name}: coverage {np.mean(abs(mean - truth) <= 1.645 * std):.3f}")
