"""What the estimators share: scikit-learn's protocol, and fitting a process to any number of points."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import UNUSED

from meanprocess._types import Array
from meanprocess.columns import Encoder, as_frame
from meanprocess.embeddings import Embeddings
from meanprocess.errors import InputError
from meanprocess.kernels import Constant, Kernel, Linear, Matern52
from meanprocess.process import Noise, Posterior, Process, learn_from_rows, sized_for

MOST_ROWS = 200_000
EXACT_ROWS = 3000
_LEARNING_ROWS = 800
# A wide prior on the log parameters keeps a handful of rows from being explained as pure signal or pure noise.
_SPREAD = 3.0


class _NotFitted(InputError, NotFittedError):  # type: ignore[misc]
    """Caught both as bad input and as scikit-learn's own error."""


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Keeps its options as they were given, and learns nothing before `fit`."""

    _posterior: Posterior
    # scikit-learn takes any argument that is not named X or y for metadata.
    __metadata_request__fit: ClassVar = {"x": UNUSED, "samples": UNUSED}
    __metadata_request__predict: ClassVar = {"x": UNUSED, "samples": UNUSED}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posterior")

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise _NotFitted(f"This {type(self).__name__} has no data yet. Call fit first.")


@dataclass(frozen=True, eq=False)
class Response:
    """One column of numbers, standardised, and the way back."""

    values: Array
    centre: float
    scale: float

    @classmethod
    def read(cls, y: Any) -> Self:
        if y is None:
            raise InputError("A regression requires y to be passed, but the target y is None. Give a number a row.")
        frame = as_frame(y, "y")
        encoder = Encoder.fit(frame, "y")
        if len(encoder.names) > 1 or encoder.classes:
            raise InputError("y must be one column of numbers. Fit a model to each column, with labels as 0 and 1.")
        (amount,) = encoder.amounts.values()
        return cls(encoder(frame)[:, 0], amount.centre, amount.scale)


def default_kernel(encoder: Encoder) -> Kernel:
    """A smooth function with a length scale for each column, over a plane."""
    scales = np.full(len(encoder.groups), np.sqrt(len(encoder.groups)))
    return Matern52(scales, columns=encoder.groups) + Linear(0.1) + Constant().fixed()


def fitted_process(kernel: Kernel, points: Array, values: Array, noise: Noise) -> Process:
    """Learn the kernel and the scales of the noise's parts."""
    start = Process(kernel, noise_scales=(0.1,) * len(noise.parts))
    return learn_from_rows(start, points, values, noise, rows=_LEARNING_ROWS, spread=_SPREAD, tolerance=0.01)


def conditioned(process: Process, points: Array, values: Array, noise: Noise) -> Posterior:
    return sized_for(process, points, most_exact=EXACT_ROWS).condition(Embeddings(points), values, noise)
