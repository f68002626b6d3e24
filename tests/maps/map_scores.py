"""How near a map comes to the truth."""

import numpy as np


def rmse(error):
    return float(np.sqrt((error**2).mean(skipna=False)))


def covered(result, truth):
    return float((abs(result.tas - truth) < 1.645 * result.tas_std).mean())
