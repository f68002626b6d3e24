"""Choosing how to draw a function of one or two of a user's columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from meanprocess._types import Array
from meanprocess.columns import Encoder
from meanprocess.errors import InputError, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 1000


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
