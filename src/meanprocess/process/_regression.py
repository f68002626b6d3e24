"""Regression at any size: learn on a subsample, then see all rows through landmarks."""

from dataclasses import replace

import numpy as np

from meanprocess._types import Array
from meanprocess.embeddings import Embeddings, choose_landmarks, even_rows, inner
from meanprocess.process._noise import Noise
from meanprocess.process._posterior import Posterior
from meanprocess.process._prior import Process
from meanprocess.process._search import Batch, learn
from meanprocess.process._variational import VariationalProcess


def learn_from_rows(
    process: Process,
    points: Array,
    values: Array,
    noise: Noise,
    *,
    rows: int = 400,
    batches: int = 1,
    spread: Array | float = 2.5,
    tolerance: float = 0.05,
) -> Process:
    """Learn on up to `batches` independent sets of `rows`, which need no seed and no row order. Noise is diagonal."""
    chosen = even_rows(np.column_stack([points, values]), rows * batches)
    count, dealt = -(-chosen.size // rows), []
    for some in (chosen[start::count] for start in range(count)):
        known, *parts = (np.broadcast_to(term, len(points))[some] for term in (noise.known, *noise.parts))
        dealt.append(Batch(Embeddings(points[some]), values[some], replace(noise, known=known, parts=tuple(parts))))
    return learn(process, dealt, spread=spread, tolerance=tolerance)[0]


def sized_for(process: Process, points: Array, *, most_exact: int = 2000, landmarks: int = 400) -> Process:
    """The process itself for a few points; for many, the same process seen through landmarks that span them."""
    if len(points) <= most_exact:
        return process
    chosen = choose_landmarks(points, landmarks, process.kernel)
    return VariationalProcess(process.kernel, process.mean, process.noise_scales, landmarks=chosen)


def conditional_weights(posterior: Posterior, at: Embeddings) -> Array:
    """The weights on the observations of the conditional embeddings at `at`, of shape (len(at), n_observations).

    They are k(at, x) (K + Σ)⁻¹, which is what the posterior mean applies to any values. The posterior must be exact.
    """
    return inner(posterior.kernel, at, posterior.basis) @ posterior.reduction.T @ posterior.reduction
