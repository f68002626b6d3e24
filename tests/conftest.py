import matplotlib
import numpy as np
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=10, database=None)
settings.load_profile("seeded")


@pytest.fixture
def finite_differences():
    def gradient(function, theta, step=1e-5):
        return np.array([function(theta + move) - function(theta - move) for move in step * np.eye(theta.size)]) / (
            2 * step
        )

    return gradient
