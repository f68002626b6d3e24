"""The route for a mediator, for covariates to predict onto, and for the published methods: all units at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices
from meanprocess.downscaling._amounts import finish
from meanprocess.downscaling._mediation import Mediator, shift_spread, warn_of_shift
from meanprocess.downscaling._observed import Observed
from meanprocess.downscaling._options import Request
from meanprocess.downscaling._problem import Fitted, Problem
from meanprocess.downscaling._published import fit
from meanprocess.downscaling._quantity import Quantity
from meanprocess.downscaling._units import Roles, Units, cell_means, normalised
from meanprocess.errors import InputError
from meanprocess.geo import Support, no_overlap, spots
from meanprocess.kernels import Constant, Kernel, Matern32
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._evidence import WHOLE, check_fit, observe
from meanprocess.maps._fine import Fine
from meanprocess.maps._reader import Block, Reader
from meanprocess.maps._result import Canvas
from meanprocess.maps._scenes import scenes_of
from meanprocess.maps._sheets import Piece
from meanprocess.maps._survey import survey
from meanprocess.process._links import Link

MOST_UNITS, MOST_MEDIATED_CELLS = 30_000_000, 100_000


class Maps(NamedTuple):
    fine: Fine
    mediator: Fine | None
    onto: Fine | None


def downscale_in_memory(
    coarse: Coarse, maps: Maps, quantity: Quantity, request: Request, method: str, kernel: Kernel | None
) -> dict[str, Any]:
    """The outputs for all slices, as `Canvas` lays them out."""
    if max(each.size for each in maps if each) > MOST_UNITS:
        raise InputError(f"With a mediator, onto or a published method, a map may have {MOST_UNITS:,} units. Crop it.")
    scenes = [scenes_of(coarse, each)[0] if each else [] for each in maps]
    numbers = np.zeros((coarse.values.shape[1], len(maps)), np.intp)
    for column, own in enumerate(scenes):
        for number, scene in enumerate(own):
            numbers[scene.slices, column] = number
    combinations, combination_of = np.unique(numbers, axis=0, return_inverse=True)
    painted: dict[str, Array] = {}
    for index, combination in enumerate(combinations):
        picked: list[Any] = [own[number].fine if own else None for own, number in zip(scenes, combination, strict=True)]
        slices = np.flatnonzero(combination_of == index)
        piece = _predict(coarse, slices, Maps(*picked), quantity, request, method, kernel)
        for suffix, values in Canvas(maps.onto or maps.fine, slices.size, request).paint([piece]).items():
            painted.setdefault(suffix, np.empty((len(values), len(numbers), *values.shape[2:])))[:, slices] = values
    return painted


def _predict(
    coarse: Coarse,
    slices: Indices,
    maps: Maps,
    quantity: Quantity,
    request: Request,
    method: str,
    kernel: Kernel | None,
) -> Piece:
    # Covariates that lie beyond the coarse map fall in the mediator's own cells, which follow the coarse ones.
    supports = [coarse.support, *([maps.mediator.support] if maps.mediator else [])]
    block = _read(supports, maps.fine, request.extrapolate)
    asked = block if maps.onto is None else _read(supports, maps.onto, request.extrapolate)
    reader = Reader.of(coarse.support, maps.fine, request.extrapolate)
    if maps.mediator is None:
        found = survey(reader, maps.fine)
        check_fit(coarse, reader, found)
        observed, amounts = observe(coarse, slices, quantity, found)
        problem, targets = Problem(block.units, reader.roles, observed), asked.units
    else:
        problem, targets = _mediated(coarse, slices, quantity, maps.mediator, reader, block.units, asked.units, method)
        amounts = np.full(problem.observed.values.shape, np.nan)
    matched = maps.onto is None and method == "auto"
    exact = problem.observed.exact & problem.filled[:, None] if matched else None
    field, outputs = fit(problem, method, kernel).predict(targets, exact, request), {}
    if problem.mediator:
        unsupported = problem.mediator.unsupported(problem.observed.seen)[targets.home]
        warn_of_shift(unsupported, "fine units")
        field = field.widened(shift_spread(unsupported, problem.observed.scale)) if method == "auto" else field
        outputs["_unsupported"] = np.broadcast_to(unsupported[:, None, None], (unsupported.size, slices.size, 1))
    amounts = amounts if maps.onto is None else amounts * np.nan
    return Piece(asked.flat, outputs | finish(field, targets, asked.size, amounts, np.arange(len(amounts)), request))


def _read(supports: Sequence[Support], fine: Fine, extrapolate: bool) -> Block:
    windows = [fine.support.whole]
    first, *rest = (Reader.of(support, fine, True).read(windows, fine.stored(windows)) for support in supports)
    mass, home = first.units.mass, first.units.home
    for other in rest:
        beyond = (mass.sum(axis=0) == 0) & (other.units.mass.sum(axis=0) > 0)
        home = np.where(beyond, other.units.home + mass.shape[0], home)
        mass = sparse.vstack([mass, other.units.mass * beyond], "csr")
        mass.eliminate_zeros()
    if not mass.nnz:
        raise no_overlap(supports[-1], fine.support, ("mediator" if rest else "coarse", fine.role))
    kept = np.flatnonzero(extrapolate | (mass.sum(axis=0) > 0))
    return Block(Units(first.units.points, mass, home).take(kept), first.flat[kept], first.size[kept], first.reached)


def _mediated(
    coarse: Coarse,
    slices: Indices,
    quantity: Quantity,
    linking: Fine,
    reader: Reader,
    units: Units,
    targets: Units,
    method: str,
) -> tuple[Problem, Units]:
    """The problem and the units to predict. For the default, the mediator is also a covariate of both."""
    n_coarse, n_position = len(coarse.values), reader.roles.n_position
    own = _read([coarse.support], linking, True)
    levels = np.full((n_coarse + linking.size, own.units.points.shape[1] - n_position), np.nan)
    levels[:n_coarse] = cell_means(own.units.weights, own.units.points[:, n_position:])
    levels[n_coarse + own.flat] = own.units.points[:, n_position:]
    values = np.vstack([coarse.values[:, slices], np.full((linking.size, slices.size), np.nan)])
    valued, known = np.isfinite(values).any(axis=1), np.isfinite(levels).all(axis=1)

    # A cell that sticks out of the covariates' extent is not matched by the part inside.
    whole, touched = np.ones(len(values)), np.flatnonzero(valued & (np.diff(units.mass.indptr) > 0))
    whole[touched] = reader.overlap.covered(touched) >= WHOLE
    mass = sparse.csr_array(units.mass * whole[:, None])
    mass.eliminate_zeros()
    filled = np.diff(mass.indptr) > 0
    if (lacking := np.flatnonzero(valued & ~known)).size:
        raise InputError(
            f"The mediator is missing at {coarse.names(lacking)}, where coarse has values. Fill it in, or mask those."
        )
    if (filled & known).sum() < 3:
        raise InputError(
            "The mediator is known in fewer than three cells that have covariates. Extend one or the other."
        )
    used = np.flatnonzero(valued | filled | np.isin(np.arange(len(values)), targets.home))
    if used.size > MOST_MEDIATED_CELLS:
        raise InputError(
            f"With a mediator the limit is {MOST_MEDIATED_CELLS:,} cells, but there are {used.size:,}. Crop the maps."
        )
    levels = (levels - np.nanmean(levels[used], axis=0)) / np.nanstd(levels[used], axis=0).clip(min=1e-300)
    outlines = np.vstack(
        [spots(coarse.support, used[used < n_coarse]), spots(linking.support, used[used >= n_coarse] - n_coarse)]
    )
    mediator = Mediator(levels[used], outlines)
    noise = None if quantity.noise is None else np.pad(quantity.noise, [(0, linking.size), (0, 0)])[used]
    observed = replace(quantity, noise=noise).of_slices(slices).observe(values[used], np.ones(used.size))[0]
    units, targets = (
        Units(each.points, rows[used], np.searchsorted(used, each.home).clip(max=used.size - 1))
        for each, rows in ((units, mass), (targets, targets.mass))
    )
    roles = reader.roles
    if method == "auto":
        surface, width = _surface(mediator, roles.position), units.points.shape[1]
        units, targets = (_with_mediator(each, surface, n_position) for each in (units, targets))
        added = [[width + column] for column in range(levels.shape[1])]
        roles = replace(roles, amounts=roles.amounts + added, mediators=added)
        outline = Units(
            outlines.reshape(-1, n_position),
            sparse.csr_array((used.size, outlines[..., 0].size)),
            np.repeat(np.arange(used.size), outlines.shape[1]),
        )
        mediator = replace(
            mediator, spots=outlines, at_spots=surface.predict(outline).latent.reshape(*outlines.shape[:2], -1)
        )
    return Problem(units, roles, observed, mediator), targets


def _surface(mediator: Mediator, position: list[list[int]]) -> Fitted:
    """A smooth field whose cell means are the mediator's values."""
    assert mediator.spots is not None
    n_cells, n_spots, n_position = mediator.spots.shape
    home = np.repeat(np.arange(n_cells), n_spots)
    mass = normalised(sparse.csr_array((np.ones(home.size), (home, np.arange(home.size)))))
    observed = Observed.of(mediator.values, Link(), np.zeros_like(mediator.values))
    problem = Problem(Units(mediator.spots.reshape(-1, n_position), mass, home), Roles(position, [], []), observed)
    return fit(problem, "auto", (Matern32(0.15) + Constant()).fixed())


def _with_mediator(units: Units, surface: Fitted, n_position: int) -> Units:
    levels = surface.predict(replace(units, points=units.points[:, :n_position])).latent
    return replace(units, points=np.column_stack([units.points, levels]))
