"""Fitting a process to points, at a cost that grows no faster than their number once they are many."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from meanprocess._types import Array
from meanprocess.columns import Encoder, as_frame
from meanprocess.embeddings import Embeddings, even_rows
from meanprocess.errors import InputError
from meanprocess.kernels import Constant, Kernel, Linear, Matern52
from meanprocess.linalg import pivoted_cholesky
from meanprocess.process import Batch, Noise, Posterior, Process, VariationalProcess, learn

MOST_ROWS = 200_000
EXACT_ROWS = 3000
_LEARNING_ROWS = 800
_LANDMARKS = 400
# A wide prior on the log parameters keeps a handful of rows from being explained as pure signal or pure noise.
_SPREAD = 3.0


@dataclass(frozen=True, eq=False)
class Response:
    """One column of numbers, standardised, and the way back."""

    values: Array
    centre: float
    scale: float

    @classmethod
    def read(cls, y: Any) -> Self:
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
    """Learn the kernel and the scales of the noise's parts, from a fair sample of the rows."""
    rows = even_rows(np.column_stack([points, values]), _LEARNING_ROWS)

    def sampled(term: Array | float) -> Array:
        return np.broadcast_to(term, len(points))[rows]

    noise = replace(noise, known=sampled(noise.known), parts=tuple(map(sampled, noise.parts)))
    process = Process(kernel, noise_scales=(0.1,) * len(noise.parts))
    return learn(process, [Batch(Embeddings(points[rows]), values[rows], noise)], spread=_SPREAD)[0]


def conditioned(process: Process, points: Array, values: Array, noise: Noise) -> Posterior:
    if len(points) > EXACT_ROWS:
        landmarks = spanning_points(process.kernel, points)
        process = VariationalProcess(process.kernel, noise_scales=process.noise_scales, landmarks=landmarks)
    return process.condition(Embeddings(points), values, noise)


def spanning_points(kernel: Kernel, points: Array) -> Array:
    """Landmarks that are spread by the fitted kernel's own measure, so that none is spent on an idle column."""
    candidates = points[even_rows(points, 20 * _LANDMARKS)]
    _, pivots = pivoted_cholesky(
        kernel.diag(candidates), lambda row: kernel(candidates[row : row + 1], candidates)[0], rank=_LANDMARKS
    )
    return candidates[pivots]


def not_fitted(model: object) -> InputError:
    return InputError(f"This {type(model).__name__} has no data yet. Call fit first.")
