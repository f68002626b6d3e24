"""Each station's reading, as all the other values predict it: kriging's cross-validation, from one factorisation."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling.field._whole import Part, WholeField
from meanprocess.downscaling.model import nearest_of
from meanprocess.process import Link

_TILES = 24


class LeftOut(NamedTuple):
    """What stations `read` in one slice, and the mean that is `predicted` for each without its own reading."""

    read: Array
    predicted: Array


def left_out(field: WholeField) -> LeftOut:
    """In the field's first slice, at the stations of some tiles from all over. Outliers are in no fit, nor in this."""
    model, field = field.model, field.of_slices(np.arange(1))
    # Readings are taken as they stand behind the link, so that each is still the value that its residual is of.
    plain = field.changed(model=replace(model, link=Link()))
    question = partial(_residuals, len(model.sources) - 1)
    found = [each for part in plain.ask(question, plain.chunks(1, parent_cells=plain.sample(_TILES))) for each in part]
    if not found:
        return LeftOut(np.empty(0), np.empty(0))
    # Several tiles may see a station. The one that knows it best answers.
    best = nearest_of([(rows, std) for rows, _, std in found])
    rows, residual, std = (np.concatenate(each)[best] for each in zip(*found, strict=True))
    read, scale = field.observations.values[rows, 0], field.asked.scale[0]
    latent = model.link.inverse(model.link.inside(read))
    return LeftOut(read, model.link.mean(latent - scale * residual, scale * std))


def _residuals(stations: int, part: Part) -> list[tuple[Indices, Array, Array]]:
    """For each tile: its stations' rows, their residuals αᵢ / Pᵢᵢ, and the standard deviations 1 / √Pᵢᵢ of those."""
    found = []
    for tile in part.field.layout.tiles:
        for window in part.field.tile_fields(tile):
            (solver, _, alpha), wanted = window.posterior.solution, window.posterior.question.wanted[0]
            precision = solver.precision[:, wanted]
            own = (window.posterior.rows.source == stations) & (precision > 0)
            found.append((part.chunk.rows[tile.rows[own]], alpha[own, wanted] / precision[own], precision[own] ** -0.5))
    return found
