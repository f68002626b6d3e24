"""What the coarse values say about the fine map, once it is known which units lie in each cell."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Mask
from meanprocess.downscaling._conserve import contradictions
from meanprocess.downscaling._observed import Observed
from meanprocess.downscaling._quantity import Quantity
from meanprocess.errors import InputError, listing, warn
from meanprocess.geo import Regions, no_overlap
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._reader import Reader
from meanprocess.maps._survey import Survey

WHOLE = 0.995


def check_fit(coarse: Coarse, reader: Reader, survey: Survey) -> None:
    """Refuse maps that cannot go together."""
    role, touched = reader.role, survey.covered > 0
    if not survey.reached.any():
        raise no_overlap(coarse.support, reader.support, ("coarse", role))
    if not survey.mass.any():
        raise InputError(
            f"{role} has only missing covariates or zero weights where coarse lies. Check its nodata value."
        )
    sizeless = isinstance(reader.support, Regions) and reader.support.are_points
    if not sizeless and touched.any() and (held := np.median(survey.reached[touched] / survey.covered[touched])) < 0.9:
        raise InputError(f"{role} is coarser than coarse: a typical cell holds {held:.2g} of its units. Swap the two.")
    columns = sorted(reader.roles.covariates)
    if empty := [
        layer.name for layer, group in zip(reader.layers, columns, strict=True) if not survey.present[group[0]]
    ]:
        warn(f"{listing(empty)} of {role} is missing wherever coarse lies, and is not used.")


def observe(coarse: Coarse, slices: Indices, quantity: Quantity, survey: Survey) -> tuple[Observed, Array]:
    """The cells' means or densities; and the totals or counts that must be kept, or NaN."""
    values, kind = coarse.values[:, slices], quantity.kind
    cut = (survey.covered < WHOLE) & (survey.mass > 0)
    _report_losses(coarse, values, kind, survey, cut)
    values = np.where(survey.mass[:, None] > 0, values, np.nan)
    seen = np.isfinite(values).any(axis=1)
    if not seen.any():
        raise InputError("coarse has no valid cell where fine has covariates. Check both extents and nodata values.")
    if seen.sum() == 1 and kind != "count":
        warn("Only one cell has a value, which says nothing about variation: the result is flat, and so is its spread.")
    overlapping = seen & (survey.doubled > 0.02 * survey.mass)
    if kind == "count" and overlapping.any():
        names = coarse.names(np.flatnonzero(overlapping))
        raise InputError(f"{names} overlap, so their cases would count twice. Remove the overlap.")
    # The part of a cut cell that is out of sight is taken to be like the part in sight.
    observed, amounts = quantity.of_slices(slices).observe(
        values, survey.mass / np.where(cut, survey.covered.clip(min=1e-3), 1)
    )
    amounts[cut] = np.nan
    crowded = seen & (survey.own == 0)
    loose = np.where(cut, 1 - survey.covered, 0) ** 2
    if kind == "total":
        # Cells with no unit of their own get their totals when those are shared out, and not through the density.
        loose += 0.01 * (crowded & ~overlapping)
    if loose.any():
        observed = observed.loosened(loose * _contrast(observed, survey.centres))
    if (clash := contradictions(survey.shared, observed.values, observed.exact & crowded[:, None])).size:
        raise InputError(
            f"{coarse.names(clash)} of coarse cover the same fine units but disagree. "
            "Remove the repeats, use finer units, or allow for error (noise='learn' or --noise learn)."
        )
    return observed, amounts


def _report_losses(coarse: Coarse, values: Array, kind: str, survey: Survey, cut: Mask) -> None:
    valued = np.isfinite(values).any(axis=1)
    if kind != "mean":
        lost = (np.nan_to_num(values) != 0).any(axis=1) & (survey.mass == 0)
        if (bad := np.flatnonzero(lost & (survey.covered >= WHOLE))).size:
            raise InputError(
                f"{coarse.names(bad)} has a {kind} of {coarse.name!r}, but no fine unit there has both a weight above "
                "zero and a covariate. Correct the weights, or mark the value as missing."
            )
        if lost.any():
            warn(f"{coarse.names(np.flatnonzero(lost))} of coarse lie outside fine, and are not in the result.")
    if (cells := np.flatnonzero(cut & valued)).size:
        warn(
            f"{cells.size} of the coarse cells stick out of fine's extent: {coarse.names(cells)}. "
            "Their values guide the result, but are not reproduced in the part inside."
        )


def _contrast(observed: Observed, centres: Array) -> float:
    """The mean squared difference between neighbouring cells, in standard units."""
    cells = np.flatnonzero(observed.seen)
    if cells.size < 3:
        return 1.0
    near = cells[KDTree(centres[cells]).query(centres[cells], [2, 3])[1]]
    squares = (observed.standard[near] - observed.standard[cells, None]) ** 2
    return max(float(np.nansum(squares) / max(np.isfinite(squares).sum(), 1)), 1e-4)
