"""Choose the three constants of the spread on real fields, and score each field by constants chosen without it."""

import argparse
import warnings
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from _real import held_out, training, training_tables

import meanprocess as mp
from meanprocess.downscaling import _spread

CHOICES = list(product((0.2, 0.3, 0.4, 0.5, 0.6), (1.2, 1.4, 1.6, 1.8, 2.1), (0.25, 0.5, 1.0, 2.0)))


def scores(case):
    """For each choice, the log of the 90% interval's interval score, and its coverage."""
    model, name = mp.MapModel().fit(case.coarse, case.covariates), case.truth.name

    def predict(flat):
        with patch.multiple(_spread, FLAT=flat, BUSY=1.0, DETAIL_SHARE=1.0):
            return model.predict()

    # These two give the variance before the step, and the detail as a multiple of it.
    plain, busy = predict(1.0), predict(0.0)
    parts = abs(plain[name] - case.truth), plain[f"{name}_std"], (busy[f"{name}_std"] / plain[f"{name}_std"]) ** 2
    error, std, share = (each.to_numpy()[case.truth.notnull().to_numpy()] for each in parts)
    detail, found = share / (1 - share).clip(min=1e-9), []
    for flat, top, half in CHOICES:
        reach = 1.645 * std * np.sqrt(flat + (top - flat) * detail / (detail + half))
        found.append((np.log(np.mean(2 * reach + 20 * (error - reach).clip(min=0))), np.mean(error <= reach)))
    return np.transpose(found)


def chosen(fields):
    """Narrow intervals that hold the truth, and do so as often as they should in every field."""
    return int(np.mean([score + abs(covered - 0.9) for score, covered in fields], axis=0).argmin())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/performance.md lists")
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore", mp.MeanprocessWarning)
    fields, rows = {name: scores(case) for name, case in (*held_out(folder), *training(folder))}, {}
    for name, (_, covered) in fields.items():
        best = chosen([each for other, each in fields.items() if other != name])
        rows[name] = {"constants": CHOICES[best], "coverage": round(covered[best], 3)}
    print(pd.DataFrame(rows).T.to_string())
    print("On all fields, FLAT, BUSY and DETAIL_SHARE are", CHOICES[chosen(fields.values())])
    for name, x, bags, truth in training_tables(folder):
        mean, std = mp.Downscaler().fit(x, bags, truth.groupby(bags).mean()).predict(return_std=True)
        print(f"{name}: coverage {np.mean(abs(mean - truth) <= 1.645 * std):.3f}")
