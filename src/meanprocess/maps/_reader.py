"""From windows of stored covariates to units in cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Matrix
from meanprocess.downscaling._units import Roles, Units
from meanprocess.errors import InputError, listing
from meanprocess.geo import Overlap, Regions, Support, Window, overlap
from meanprocess.maps._fine import Fine, Layer


class Block(NamedTuple):
    """The units that count, with each one's `flat` index in the map and its whole mass.

    `reached` is how many units' worth of area lies in each cell, whether they count or not.
    """

    units: Units
    flat: Indices
    size: Array
    reached: Array


@dataclass(frozen=True, eq=False)
class Reader:
    """Holds no pixels, so it is cheap to send to a worker. `anchors` are the cells' own positions."""

    support: Support
    overlap: Overlap
    anchors: Array
    layers: list[Layer]
    weights: Layer | None
    extrapolate: bool
    role: str

    @classmethod
    def of(cls, cells: Support, fine: Fine, extrapolate: bool) -> Reader:
        shares = overlap(cells, fine.support, ("coarse", fine.role))
        return cls(
            fine.support, shares, cells.positions(cells.whole), fine.layers, fine.weights, extrapolate, fine.role
        )

    @property
    def roles(self) -> Roles:
        # On the sphere, a turn about the axis must change nothing, but north may differ from east.
        position = [[0, 1], [2]] if self.anchors.shape[1] == 3 else [[0], [1]]
        classes = [0 if layer.classes is None else len(layer.classes) for layer in self.layers]
        return Roles.of(position, classes, individuals=isinstance(self.support, Regions))

    def read(self, windows: Sequence[Window], stored: Sequence[Sequence[Any]]) -> Block:
        blocks = [self._read(window, arrays) for window, arrays in zip(windows, stored, strict=True)]
        if len(blocks) == 1:
            return blocks[0]
        units, index, size, reached = zip(*blocks, strict=True)
        mass = sparse.hstack([each.mass for each in units], format="csr")
        joined = Units(np.vstack([each.points for each in units]), mass, np.hstack([each.home for each in units]))
        return Block(joined, np.hstack(index), np.hstack(size), np.sum(reached, axis=0))

    def _read(self, window: Window, stored: Sequence[Any]) -> Block:
        index = np.ravel_multi_index(np.ogrid[window], self.support.shape).ravel()
        values = [layer.packing(array).ravel() for layer, array in zip(self.layers, stored, strict=False)]
        size = self.support.areas(window) if self.weights is None else self.weights.packing(stored[-1]).ravel()
        self._refuse((size < 0) | np.isinf(size), index, "The weights are negative or infinite")
        for layer, column in zip(self.layers, values, strict=True):
            self._refuse(np.isinf(column), index, f"{layer.name!r} of {self.role} is infinite")
        places, shares = self.support.positions(window), self.overlap.shares(window)
        counts = (size > 0) & np.isfinite(places[:, 0]) & (np.isfinite(values).any(axis=0) if values else True)
        if not self.extrapolate:
            counts &= np.bincount(shares.indices, minlength=size.size) > 0
        kept = np.flatnonzero(counts)
        columns = [_columns(layer, column[kept]) for layer, column in zip(self.layers, values, strict=True)]
        mass = sparse.csr_array(shares[:, kept] * size[kept])
        units = Units(np.column_stack([places[kept], *columns]), mass, self._homes(mass, places[kept]))
        return Block(units, index[kept], size[kept], shares.sum(axis=1))

    def _refuse(self, bad: Any, index: Indices, what: str) -> None:
        if bad.any():
            raise InputError(
                f"{what} at {listing(self.support.names(index[bad][:1000]))}. Correct that, or mark it as missing."
            )

    def _homes(self, mass: Matrix, places: Array) -> Indices:
        """The cell that holds most of each unit, or failing that the nearest."""
        entries, home = sparse.coo_array(mass), np.full(len(places), -1)
        # Ties go by where the cells lie, not by their order.
        claim = entries.data * (1 + 1e-5 * self._precedence[entries.row])
        best = np.zeros(len(places))
        np.maximum.at(best, entries.col, claim)
        winning = claim == best[entries.col]
        home[entries.col[winning]] = entries.row[winning]
        if (home < 0).any():
            placed = np.flatnonzero(np.isfinite(self.anchors[:, 0]))
            home[home < 0] = placed[KDTree(self.anchors[placed]).query(places[home < 0])[1]]
        return home

    @cached_property
    def _precedence(self) -> Array:
        along = self.anchors @ np.array([1, 0.37, 0.61])[: self.anchors.shape[1]]
        return np.asarray(np.argsort(np.argsort(along)) / along.size)


def _columns(layer: Layer, values: Array) -> Array:
    if layer.classes is None:
        return values
    indicators = values[:, None] == np.array(list(layer.classes.values()) or [np.nan])
    return np.where(np.isnan(values)[:, None], np.nan, indicators)
