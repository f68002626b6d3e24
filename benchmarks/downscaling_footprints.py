"""Blur real fields before coarsening them, and compare a learned footprint with cells that are taken to be exact."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from _fields import cell_means, coverage, rmse
from _real import held_out
from scipy.ndimage import gaussian_filter

import meanprocess as mp
from meanprocess.errors import MeanprocessWarning

LARGEST = 100_000


def blurred(case, width):
    inside, pixels = case.truth.notnull(), width * case.side
    smooth, share = (gaussian_filter(each, pixels) for each in (case.truth.fillna(0), 1.0 * inside))
    return cell_means(case.truth.copy(data=smooth / share.clip(min=1e-9)).where(inside), case.side)


def score(case, width, footprint):
    name, coarse, start = case.truth.name, blurred(case, width), time.process_time()
    model = mp.MapModel(footprint=footprint, n_jobs=1).fit(coarse, case.covariates)
    result, seconds = model.predict(), time.process_time() - start
    return {
        "found": model.explain().footprint[name] if width and footprint else np.nan,
        "rmse": rmse(result[name], case.truth),
        "coverage": coverage(result[name], result[f"{name}_std"], case.truth),
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds grids/, as docs/performance.md lists it")
    warnings.simplefilter("ignore", MeanprocessWarning)
    cases = {name: case for name, case in held_out(parser.parse_args().folder) if case.truth.size <= LARGEST}
    # The first call loads the compiled loop.
    score(next(iter(cases.values())), 0, 0)
    scores = {
        (name, width, footprint): score(case, width, footprint)
        for name, case in cases.items()
        for width in (0, 0.5, 1)
        for footprint in ("auto", 0)
    }
    print(pd.DataFrame(scores).T.rename_axis(["field", "blur", "footprint"]).round(3).to_string())
