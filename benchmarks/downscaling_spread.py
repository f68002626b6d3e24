"""Choose the constants of the spread on real fields, and score each field by constants chosen without it."""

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


def chosen(fields):
    """A spread that is wide where the error is large, and holds the truth as often as it should in every field."""
    return int(np.mean([each[:, 0] + abs(each[:, 1] - 0.9) for each in fields], axis=0).argmin())


def samples(folder):
    for name, case in (*held_out(folder), *training(folder)):
        yield name, sampled(case.truth, coarse=case.coarse, fine=case.covariates)
    for name, truth, data in training_records(folder):
        yield name, sampled(truth, **data)


def left_out(fields):
    """Each field's constants, as the other fields choose them, and its coverage with those."""
    rows = {name: {} for name in fields}
    for key, values in CHOICES.items():
        tried = [_amplitude.SPREAD._replace(**{key: value}) for value in values]
        found = {name: np.array([scores(sample, each) for each in tried]) for name, sample in fields.items()}
        for name, row in rows.items():
            row[key] = values[chosen([each for other, each in found.items() if other != name])]
    for name, row in rows.items():
        _, row["90%"], row["99%"] = scores(fields[name], _amplitude.SPREAD._replace(**row))
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/performance.md lists")
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore", mp.MeanprocessWarning)
    print(left_out(dict(samples(folder))).round(3).to_string())
    for name, x, bags, truth in training_tables(folder):
        mean, std = mp.Downscaler().fit(x, bags, truth.groupby(bags).mean()).predict(return_std=True)
        print(f"{name}: coverage {np.mean(abs(mean - truth) <= 1.645 * std):.3f}")
