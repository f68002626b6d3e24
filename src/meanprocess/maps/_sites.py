"""A fitted map, read at the rows of a table of points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from meanprocess._threads import counting
from meanprocess._types import Array, Indices
from meanprocess.downscaling import AtPlaces, AtSites, Request, Timeline, WholeField, nearest_of
from meanprocess.errors import InputError, listing, warn
from meanprocess.maps._points import coordinates, own_covariates, sites_at, slices_of_rows
from meanprocess.maps._problem import MapProblem
from meanprocess.maps._readings import distinct_rows


def read_at(
    problem: MapProblem,
    fields: Sequence[WholeField],
    table: Any,
    request: Request,
    readings: bool,
    progress: Callable[[float], None] | None,
) -> pd.DataFrame:
    x, y = coordinates(table, problem.fine, "points")
    slices, days = slices_of_rows(table, problem.slices, "points")
    if slices.shape[1] > 1:
        raise InputError(f"The map has the dimensions {listing(problem.slices.sizes)}. Give points a column for each.")
    covariates = own_covariates(table, problem.fine, "points")
    site, first = distinct_rows(x, y, *covariates.values())
    covariates = {name: each[first] for name, each in covariates.items()}
    sites = sites_at(x[first], y[first], covariates, problem.reader, problem.fine)
    question = (AtPlaces if sites.pointwise else AtSites)(sites, request, readings)

    found = {suffix: np.full((len(table), size), np.nan) for suffix, size in request.outputs.items()}
    jobs = [(field, np.where(np.isnan(days), slices[:, 0], -1)) for field in fields]
    # Covariates that change in time are not known between the steps.
    if len(fields) == 1 and (between := np.flatnonzero(np.isfinite(days) & (slices[:, 0] >= 0))).size:
        series, numbers = problem.slices.timeline.series[slices[between, 0]], np.full(len(table), -1)
        numbers[between], first = distinct_rows(series, days[between])
        jobs.append((fields[0].between_steps(Timeline(series[first], days[between][first])), numbers))
    advance = counting(progress, sum(np.isin(numbers, field.slices).sum() for field, numbers in jobs))
    for field, numbers in jobs:
        if (rows := np.flatnonzero(np.isin(numbers, field.slices))).size:
            for suffix, values in _answers(field, question, site[rows], numbers[rows], advance):
                found[suffix][rows] = values
    if (missing := np.isnan(found[""][:, 0])).any():
        named = listing(table.index[missing][:1000])
        warn(f"Rows {named} of points lie outside the map or its dates, and are missing.")

    columns: dict[str, Array] = {}
    for suffix, values in found.items():
        labels = [f"_{level}" for level in request.quantiles] if suffix.endswith("_quantiles") else [""]
        columns |= {problem.name + suffix + label: column for label, column in zip(labels, values.T, strict=True)}
    return pd.DataFrame(columns, table.index)


def _answers(
    field: WholeField, question: AtSites, site: Indices, slices: Indices, advance: Callable[[float], None] | None
) -> list[tuple[str, Array]]:
    """Each output for these pairs of a site and a slice, or NaN."""
    field = field.of_slices(np.flatnonzero(np.isin(field.slices, slices)))
    asked = np.intersect1d(site, question.sites.cells.nonzero()[0])
    onto = question.units(field, asked) if isinstance(question, AtPlaces) and asked.size else None
    parent_cells = np.unique(question.sites.cells[asked].indices)
    chunks, parts = field.chunks(sum(question.request.outputs.values()), onto, parent_cells), []
    for part in field.ask(question, chunks, onto):
        parts.append(part)
        if advance:
            advance(site.size / len(chunks))
    if not parts or not (best := nearest_of([part[:2] for part in parts])).size:
        return []
    place = np.full(len(question.sites.places), -1)
    place[np.concatenate([part[0] for part in parts])[best]] = best
    pairs, matched = (place[site], np.searchsorted(field.slices, slices)), place[site, None] >= 0
    return [
        (suffix, np.where(matched, np.concatenate([part[2][suffix] for part in parts])[pairs], np.nan))
        for suffix in question.request.outputs
    ]
