"""The kernel in whose space samples are embedded, and the way from a user's table to its points."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from meanprocess._types import Array
from meanprocess.columns import Encoder, frame_like
from meanprocess.embeddings import even_rows
from meanprocess.errors import InputError
from meanprocess.kernels import Gaussian, Kernel


@dataclass(frozen=True, eq=False)
class Space:
    """A user's kernel reads amounts in their own units. The default one reads them standardised."""

    encoder: Encoder
    kernel: Kernel
    standardised: bool

    @classmethod
    def fit(cls, frame: pd.DataFrame, what: str, kernel: Kernel | None = None) -> Self:
        encoder = Encoder.fit(frame, what)
        if kernel is None:
            return cls(encoder, Gaussian(median_distance(encoder(frame))), standardised=True)
        return cls(encoder, checked_kernel(kernel), standardised=False)

    def points(self, data: Any, what: str) -> Array:
        points = encode(self.encoder, data, what)
        if not self.standardised:
            for name, group in zip(self.encoder.names, self.encoder.groups, strict=True):
                if amount := self.encoder.amounts.get(name):
                    points[:, group] = points[:, group] * amount.scale + amount.centre
        return points


def encode(encoder: Encoder, data: Any, what: str) -> Array:
    """Encode new rows. A single value stands for one row of one column."""
    frame = frame_like([data] if np.isscalar(data) else data, encoder.names, what)
    if not len(frame):
        raise InputError(f"There are no rows in {what}. Give at least one.")
    return encoder(frame, what)


def median_distance(points: Array) -> float:
    """The median distance between rows that differ."""
    distances = pdist(points[even_rows(points, 1000)])
    apart = distances[distances > 1e-12]
    return float(np.median(apart)) if apart.size else 1.0


def checked_kernel(kernel: object) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise InputError(f"The kernel is {kernel!r}. Give one from meanprocess.kernels, such as Gaussian(1.0).")
    return kernel


def check_rows(count: int, what: str, least: int, most: int) -> None:
    if count < least:
        raise InputError(f"There are too few rows in {what}: {count}. Give at least {least}.")
    if count > most:
        raise InputError(
            f"There are {count:,} rows in {what}, and the limit is {most:,}. Give a random sample of them."
        )


def check_paired(n_x: int, n_y: int) -> None:
    if n_x != n_y:
        raise InputError(f"x has {n_x:,} rows and y has {n_y:,}. Give one of each for every observation.")
