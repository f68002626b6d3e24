import numpy as np
import pandas as pd
import pytest

from meanprocess import CausalFusion


def _confounded(seed=0, rows=200, effect=1.0):
    """z confounds x and y. The effect of x on t is 2 × `effect`, and the unadjusted estimate is 2 too high."""
    rng = np.random.default_rng(seed)
    z, a, b, c = rng.normal(size=(4, 2 * rows))
    x = z + a
    y = effect * x + 2 * z + 0.5 * b
    world = pd.DataFrame({"z": z, "x": x, "y": y, "t": 2 * y + 0.5 * c})
    return world[:rows].drop(columns="t"), world[rows:][["y", "t"]]


@pytest.fixture(scope="session")
def confounded():
    return _confounded


@pytest.fixture(scope="session")
def fuse():
    def fit(*studies, **options):
        return CausalFusion(**{"treatment": "x", "mediator": "y", "outcome": "t", "n_jobs": 1} | options).fit(*studies)

    return fit


@pytest.fixture(scope="session")
def classes():
    """Pupils in 20 schools. A small class adds 1 to the score, or 3 with a free lunch, and twice that to the grade."""
    rng = np.random.default_rng(1)
    size, lunch = rng.choice(["small", "regular", "aide"], 480), rng.choice(["free", "paid"], 480)
    score = (size == "small") * np.where(lunch == "free", 3, 1) + rng.normal(size=480)
    world = pd.DataFrame({"x": size, "lunch": lunch, "y": score, "t": 2 * score + rng.normal(size=480)})
    return world[:240].drop(columns="t"), world[240:].drop(columns="x")
