"""Estimates for the rows of a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from meanprocess._types import Array
from meanprocess.plots._text import literal

_MOST_ROWS, _MOST_PANELS, _ACROSS = 5000, 12, 4


def draw_rows(covariates: Mapping[str, Any], mean: Array, std: Array, name: str) -> Figure:
    """The estimate against each covariate, coloured by its spread."""
    shown, rows = list(covariates)[:_MOST_PANELS], slice(None, None, len(mean) // _MOST_ROWS + 1)
    down, across = -(-len(shown) // _ACROSS), min(len(shown), _ACROSS)
    figure = Figure(figsize=(3.4 * across + 1.4, 3.2 * down), layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for axes, covariate in zip(panels, shown, strict=False):
        values = covariates[covariate][rows]
        values = values if values.dtype.kind in "iufM" else [literal(each) for each in values]
        dots = axes.scatter(values, mean[rows], c=std[rows], s=6, cmap="magma", vmax=np.nanmax(std) * 1.1, linewidths=0)
        axes.set_xlabel(literal(covariate))
        axes.tick_params("x", labelrotation=45 if isinstance(values, list) else 0)
    for axes in panels[len(shown) :]:
        axes.set_visible(False)
    figure.supylabel(literal(f"estimate of {name}"), fontsize="medium")
    figure.colorbar(dots, ax=panels.tolist(), label="standard deviation")
    return figure
