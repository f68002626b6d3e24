"""A sheet is a run of tiles that is read and predicted in one go. Sheets follow the cells, never the chunks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._amounts import finish
from meanprocess.downscaling._layout import Layout, members
from meanprocess.downscaling._model import Model
from meanprocess.downscaling._observed import Observed
from meanprocess.downscaling._options import Request
from meanprocess.downscaling._pipeline import precision, predict_field, prepare_tiles
from meanprocess.downscaling._prior_draws import PriorDraws
from meanprocess.errors import InputError
from meanprocess.geo import Window
from meanprocess.maps._reader import Reader
from meanprocess.maps._survey import Survey

_SHEET_UNITS = 2**19
_SHEET_VALUES = 2**23
MOST_UNITS_IN_VIEW = 40_000_000


class Piece(NamedTuple):
    """Outputs by suffix, of shape (n_units, n_slices, n_values), for the units at this `flat` index."""

    flat: Indices
    outputs: dict[str, Array]


class Job(NamedTuple):
    """What all sheets share."""

    reader: Reader
    model: Model
    request: Request


@dataclass(frozen=True, eq=False)
class Sheet:
    """`cells` are all that it looks at; its other arrays have a row for each of them.

    It gives the units at home in its `own` cells, and for that must make the `kept` cells come out right.
    """

    cells: Indices
    own: Mask
    kept: Mask
    layout: Layout
    observed: Observed
    amounts: Array
    windows: list[Window]
    reach: list[Window]
    first_slice: int


def plan_sheets(
    survey: Survey, layout: Layout, observed: Observed, amounts: Array, request: Request, first_slice: int
) -> list[Sheet]:
    placed = np.flatnonzero(layout.tile_of >= 0)
    load = np.bincount(layout.tile_of[placed], survey.homed[placed])
    budget = min(_SHEET_UNITS, _SHEET_VALUES / (observed.level.size * sum(request.outputs.values())))
    budget = load.sum() / np.ceil(load.sum() / budget)
    sheet_of = ((np.cumsum(load) - load / 2) // budget).astype(np.intp)[layout.tile_of[placed]]
    sheets = []
    for group in members(sheet_of):
        own = placed[group][survey.homed[placed[group]] > 0]
        if not own.size:
            continue
        # A unit in two cells ties them together. The tie fades within two more cells.
        kept = survey.neighbours(survey.neighbours(own))
        predicted = survey.neighbours(kept)
        cells = layout.sources(predicted)
        if (in_view := survey.homed[cells].sum()) > MOST_UNITS_IN_VIEW:
            raise InputError(
                f"{cells.size} neighbouring cells hold {in_view:,.0f} fine units, and the limit is "
                f"{MOST_UNITS_IN_VIEW:,}. Coarsen the fine map."
            )
        sheets.append(
            Sheet(
                cells,
                np.isin(cells, own),
                np.isin(cells, kept),
                layout.within(cells, predicted),
                observed.take(cells),
                amounts[cells],
                survey.windows(cells),
                survey.windows(own),
                first_slice,
            )
        )
    return sheets


def predict_sheet(
    job: Job, sheet: Sheet, stored: Sequence[Sequence[Any]], advance: Callable[[int], None] | None = None
) -> Piece:
    reader, model, request = job
    block = reader.read(sheet.windows, stored)
    units, read = block.units.within(sheet.cells)
    own = np.isin(block.units.home[read], sheet.cells[sheet.own])
    wanted = np.flatnonzero(own | (units.mass.T @ sheet.kept.astype(np.float64) > 0))
    index, size, own = block.flat[read[wanted]], block.size[read[wanted]], own[wanted]
    del block
    draws = PriorDraws(model, request.draws, (request.seed, sheet.first_slice), sheet.cells) if request.draws else None
    tiles = prepare_tiles(model, sheet.observed, sheet.layout, units, precision(reader.support.size), draws)
    units = units.take(wanted)
    field = predict_field(tiles, sheet.layout, units, sheet.observed.exact & sheet.kept[:, None], advance)
    outputs = finish(field, units, size, np.where(sheet.kept[:, None], sheet.amounts, np.nan), sheet.cells, request)
    return Piece(index[own], {suffix: values if own.all() else values[own] for suffix, values in outputs.items()})
