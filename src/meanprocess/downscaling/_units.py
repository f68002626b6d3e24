"""The fine side of a problem: pixels, small polygons or rows, and the cells that they lie in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix


@dataclass(frozen=True)
class Roles:
    """What the columns of the points are. Columns in one inner list share a length scale.

    Position comes first, and tables have none. A label is a list of columns that are one for its class, else zero.
    `individuals` are rows, points or small polygons, which differ from their neighbours as pixels of a field do not.
    `mediators` are those of the amounts that are known in every cell, where the other covariates may be borrowed.
    """

    position: list[list[int]]
    amounts: list[list[int]]
    labels: list[list[int]]
    individuals: bool = False
    mediators: Sequence[list[int]] = ()

    @classmethod
    def of(cls, position: list[list[int]], classes: Sequence[int], *, individuals: bool) -> Roles:
        """`classes` has each covariate's number of classes, or zero for an amount."""
        ends = sum(map(len, position)) + np.cumsum([0, *(max(count, 1) for count in classes)])
        groups = [(count, list(range(ends[i], ends[i + 1]))) for i, count in enumerate(classes)]
        return cls(position, [g for count, g in groups if not count], [g for count, g in groups if count], individuals)

    @property
    def n_position(self) -> int:
        return sum(map(len, self.position))

    @property
    def covariates(self) -> list[list[int]]:
        return self.amounts + self.labels


@dataclass(frozen=True, eq=False)
class Units:
    """
    Parameters
    ----------
    points : ndarray of shape (n_units, n_columns)
        A covariate may be NaN.
    mass : csr_array of shape (n_cells, n_units)
        How much of each unit counts in each cell. A cell's row is whole or empty.
    home : ndarray of shape (n_units,)
        The cell that each unit is predicted with.
    """

    points: Array
    mass: Matrix
    home: Indices

    @property
    def weights(self) -> Matrix:
        """`mass`, with each row that is not empty summing to one."""
        return normalised(self.mass)

    def take(self, units: Indices) -> Units:
        return Units(self.points[units], self.mass[:, units], self.home[units])

    def inside(self, cells: Indices) -> Units:
        """Only these cells, and the units that have mass in them."""
        units = self.within(cells)[0]
        return units.take(np.unique(units.mass.indices))

    def within(self, cells: Indices) -> tuple[Units, Indices]:
        """The units that touch these cells or are at home in them, with the cells renumbered; and their indices."""
        mass, place = self.mass[cells], np.full(self.mass.shape[0], -1)
        place[cells] = np.arange(cells.size)
        home = np.full(self.home.size, -1)
        home[mass.indices] = np.repeat(np.arange(cells.size), np.diff(mass.indptr))
        home = np.where(place[self.home] >= 0, place[self.home], home)
        kept = np.flatnonzero(home >= 0)
        return Units(self.points[kept], mass[:, kept], home[kept]), kept


def normalised(mass: Matrix) -> Matrix:
    rows = sparse.csr_array(mass)
    totals = np.repeat(rows.sum(axis=1), np.diff(rows.indptr))
    return sparse.csr_array((rows.data / totals, rows.indices, rows.indptr), rows.shape)


def cell_means(weights: Matrix, points: Array) -> Array:
    """Each cell's mean of the values that are not missing, of shape (n_cells, n_columns). NaN where all are."""
    known = np.isfinite(points)
    share = weights @ known.astype(np.float64)
    return np.asarray(weights @ np.where(known, points, 0) / np.where(share > 0, share, np.nan))
