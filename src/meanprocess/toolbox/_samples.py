"""From a user's table to the points of a kernel's space, and back to a picture over the user's columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from meanprocess._types import Array
from meanprocess.columns import Encoder, frame_like
from meanprocess.embeddings import even_rows
from meanprocess.errors import InputError, listing
from meanprocess.kernels import Gaussian, Kernel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 1000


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


def draw_function(
    function: Callable[[pd.DataFrame], Array],
    encoder: Encoder,
    samples: Mapping[str, pd.DataFrame],
    label: str,
    axes: Axes | None,
) -> Axes:
    """Draw `function` as bars over labels, a curve over one amount or a surface over two."""
    from meanprocess.plots._embedding import axes_or_new, draw_bars, draw_curve, draw_surface
    from meanprocess.plots._text import literal

    names = list(encoder.names)
    if len(names) > (1 if encoder.classes else 2):
        raise InputError(f"Cannot draw the columns {listing(names)} at once. Embed one column, or two of numbers.")
    axes = axes_or_new(axes)
    titles = [literal(f"column {name}" if isinstance(name, int) else name) for name in names]
    axes.set(xlabel=titles[0] if names != [0] else "", ylabel=[*titles, literal(label)][1])
    if encoder.classes:
        classes = encoder.classes[names[0]]
        draw_bars(axes, classes, function(pd.DataFrame({names[0]: classes})), list(samples))
    else:
        pooled = pd.concat(samples.values())
        grids = [grid_over(pooled[name], 200 if len(names) == 1 else 50) for name in names]
        drawn = {key: frame[names].iloc[:: 1 + len(frame) // _MOST_DRAWN].to_numpy() for key, frame in samples.items()}
        mesh = np.meshgrid(*grids)
        values = function(pd.DataFrame({name: steps.ravel() for name, steps in zip(names, mesh, strict=True)}))
        if len(names) == 1:
            draw_curve(axes, grids[0], values, drawn)
        else:
            draw_surface(axes, grids, values.reshape(mesh[0].shape), drawn, label)
    if len(samples) > 1:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, markerscale=2)
    return axes


def grid_over(column: pd.Series, count: int) -> Array:
    """Even steps over a column's range and a little more, in its own type, which may be dates."""
    low, high = column.min(), column.max()
    margin = (high - low) / 10
    return np.asarray(pd.Series(np.linspace(0, 12, count)).mul(margin).add(low - margin))
