"""The fine side of a problem: pixels, small polygons or rows, their columns, and the cells that they lie in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.embeddings import Embeddings, Quadrature

CELLS_PER_UNIT = 10
# After a covariate's name, this names the standard deviation of a guess at it.
SPREAD_OF = " (spread)"


class Feature(NamedTuple):
    """A covariate as the model sees it: averaged over a Gaussian window of `width` pixels, or as it is.

    A label has a column for each of its `classes`. `role` is "covariate", "surroundings" or "mediator"; or
    "spread", for the standard deviation of a covariate that is itself an estimate.
    """

    name: str
    classes: int = 0
    width: float = 0.0
    role: str = "covariate"

    @property
    def blurred(self) -> bool:
        """Whether the window is real. One of up to half a pixel only hedges against a blur that may be there."""
        return self.width > 0.5

    def stretched(self, stretch: float) -> float:
        """The width on a grid whose pixels are `stretch` times finer."""
        return self.width * (stretch if self.blurred else min(stretch, 1))


class Root(NamedTuple):
    """Box and Cox's warp of a covariate, (x + `shift`)^(1 / `power`). It leaves zero as it is, and is straight below.

    >>> Root("copper", 2, 1.0)(np.array([-1.0, 0.0, 8.0]))
    array([-1.,  0.,  4.])
    """

    name: str
    power: int
    shift: float

    def __call__(self, x: Array, *, back: bool = False) -> Array:
        above, reach = x.clip(min=0), self.power * self.shift
        if back:
            return np.asarray(x - above + self.shift * ((1 + above / reach) ** self.power - 1))
        return np.asarray(x - above + reach * ((1 + above / self.shift) ** (1 / self.power) - 1))

    def slope(self, x: Array) -> Array:
        return np.asarray((1 + x.clip(min=0) / self.shift) ** (1 / self.power - 1))


@dataclass(frozen=True)
class Columns:
    """The columns of the points: a position on the sphere, in the plane or nowhere, and then the features.

    `individuals` are rows, points or small polygons, which differ from their neighbours as pixels of a field do not.
    Skewed covariates act through their `roots`. A position is multiplied by the `stretch`, if one was learned, and the
    field is then the same in all directions.
    """

    n_position: int
    features: tuple[Feature, ...]
    individuals: bool = False
    roots: tuple[Root, ...] = ()
    stretch: tuple[tuple[float, ...], ...] = ()

    @property
    def position(self) -> list[list[int]]:
        """Columns in one inner list share a length scale: a turn about the Earth's axis must change nothing."""
        if self.stretch:
            return [list(range(self.n_position))]
        return {0: [], 2: [[0], [1]], 3: [[0, 1], [2]]}[self.n_position]

    @cached_property
    def groups(self) -> list[list[int]]:
        """The columns of each feature."""
        ends = self.n_position + np.cumsum([0, *(max(feature.classes, 1) for feature in self.features)])
        return [list(range(ends[i], ends[i + 1])) for i in range(len(self.features))]

    @cached_property
    def spreads(self) -> dict[str, tuple[int, int]]:
        """For each covariate that has a spread: its own column, and that one's."""
        first = {(each.name, each.role): group[0] for each, group in zip(self.features, self.groups, strict=True)}
        names = [name for name, role in first if role == "covariate" and (name + SPREAD_OF, "spread") in first]
        return {name: (first[name, "covariate"], first[name + SPREAD_OF, "spread"]) for name in names}

    def with_features(self, features: Sequence[Feature]) -> Columns:
        return replace(self, features=tuple(features))

    def warped(self, points: Array, *, back: bool = False) -> Array:
        """Points, or only their positions, with the stretch and the roots applied, or taken `back`."""
        if not (self.stretch or self.roots):
            return points
        given, roots = points, {root.name: root for root in self.roots}
        points = given.astype(np.float64)
        if self.stretch:
            stretch = np.linalg.inv(self.stretch) if back else np.array(self.stretch)
            points[:, : self.n_position] = points[:, : self.n_position] @ stretch
        for feature, (column, *_) in zip(self.features, self.groups, strict=True):
            if feature.name in roots and column < points.shape[1]:
                points[:, column] = roots[feature.name](points[:, column], back=back)
        for name, (column, spread) in self.spreads.items():
            if name in roots and spread < points.shape[1]:
                slope = roots[name].slope((points if back else given)[:, column])
                points[:, spread] *= 1 / slope if back else slope
        return points


@dataclass(frozen=True, eq=False)
class Units:
    """
    Parameters
    ----------
    points : ndarray of shape (n_units, n_columns)
        A covariate may be NaN.
    mass : csr_array of shape (n_cells, n_units)
        How much of each unit counts in each cell. A cell's row is whole or empty.
    parent : ndarray of shape (n_units,)
        The cell that each unit is predicted with, or −1.
    index, size : ndarray of shape (n_units,)
        Each unit's place in its map or table, and its whole mass.
    past : ndarray of shape (n_units, n_past_dates)
    """

    points: Array
    mass: Matrix
    parent: Indices
    index: Indices
    size: Array
    past: Array

    @classmethod
    def of(cls, points: Array, mass: Matrix, parent: Indices) -> Units:
        count = len(points)
        return cls(points, sparse.csr_array(mass), parent, np.arange(count), np.ones(count), np.empty((count, 0)))

    @classmethod
    def in_cells(cls, points: Array, cells: Indices, n_cells: int, mass: Array | None = None) -> Units:
        """Units that each lie in one cell."""
        mass = np.ones(cells.size) if mass is None else mass
        return cls.of(points, sparse.csr_array((mass, (cells, np.arange(cells.size))), (n_cells, cells.size)), cells)

    @classmethod
    def joined(cls, parts: Sequence[Units]) -> Units:
        if len(parts) == 1:
            return parts[0]
        dates = max(part.past.shape[1] for part in parts)
        pasts = [part.past if part.past.shape[1] else np.full((len(part), dates), np.nan) for part in parts]
        points, parent, index, size = (
            np.concatenate([getattr(part, key) for part in parts]) for key in ("points", "parent", "index", "size")
        )
        mass = sparse.hstack([part.mass for part in parts], format="csr")
        return cls(points, mass, parent, index, size, np.concatenate(pasts))

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def weights(self) -> Matrix:
        """`mass`, with each row that is not empty summing to one."""
        return normalised(self.mass)

    @property
    def filled(self) -> Indices:
        """The cells that hold units."""
        return np.flatnonzero(np.diff(self.mass.indptr))

    def take(self, units: Indices) -> Units:
        if units.size == len(self) and (np.diff(units) == 1).all():
            return self
        points, mass = self.points[units], self.mass[:, units]
        return Units(points, mass, self.parent[units], self.index[units], self.size[units], self.past[units])

    def within(self, cells: Indices) -> Units:
        """The units that lie in these cells or have them as parents, with the cells renumbered."""
        place = np.full(self.mass.shape[0] + 1, -1)
        place[cells] = np.arange(cells.size)
        moved = replace(self, mass=self.mass[cells], parent=place[self.parent])
        return moved.take(
            np.flatnonzero((moved.parent >= 0) | (np.bincount(moved.mass.indices, minlength=len(self)) > 0))
        )

    def among(self, cells: Indices, n_cells: int) -> Units:
        """The opposite of `within`: the same units, with their cells numbered as `cells` among `n_cells`."""
        entries = sparse.coo_array(self.mass)
        mass = sparse.csr_array((entries.data, (cells[entries.row], entries.col)), (n_cells, len(self)))
        return replace(self, mass=mass, parent=np.append(cells, -1)[self.parent])

    def only(self, cells: Mask) -> Units:
        """The same units, counted in these cells alone, which keep their numbers."""
        mass = sparse.csr_array(sparse.diags_array(cells.astype(np.float64)) @ self.mass)
        mass.eliminate_zeros()
        return replace(self, mass=mass)

    def without_past(self) -> Units:
        return replace(self, past=self.past[:, :0])

    def condensed(self, columns: Columns, depth: int) -> Units:
        """Each cell as up to 2^`depth` quadrature points, which are light enough to be carried along."""
        # They are chosen before any warp is learned, and must be the same afterwards.
        scaling, cells = Scaling.of([self], replace(columns, roots=(), stretch=()), 0.0), self.filled
        if not cells.size:
            return self.take(cells)
        bags = Quadrature(scaling(self), self.weights[cells], depth, scaling.metric).take(np.arange(cells.size), depth)
        return Units.of_bags(replace(bags, points=scaling.undo(bags.points)), cells, self.mass.shape[0])

    @classmethod
    def of_bags(cls, bags: Embeddings, cells: Indices, n_cells: int) -> Units:
        assert bags.weights is not None
        return cls.in_cells(bags.points, np.repeat(cells, np.diff(bags.weights.indptr)), n_cells, bags.weights.data)


def normalised(mass: Matrix) -> Matrix:
    rows = sparse.csr_array(mass)
    totals = np.repeat(rows.sum(axis=1), np.diff(rows.indptr))
    return sparse.csr_array((rows.data / totals, rows.indices, rows.indptr), rows.shape)


def cell_means(weights: Matrix, points: Array) -> Array:
    """Each cell's mean of the values that are not missing, of shape (n_cells, n_columns). NaN where all are."""
    known = np.isfinite(points)
    share = weights @ known.astype(points.dtype)
    return np.asarray(weights @ np.where(known, points, 0) / np.where(share > 0, share, np.nan))


@dataclass(frozen=True, eq=False)
class Scaling:
    """From users' units to the kernels': position in tens of cells, amounts in standard deviations, labels as they are.

    `within` is each scaled column's standard deviation inside a cell.
    """

    columns: Columns
    centre: Array
    factor: Array
    within: Array

    @classmethod
    def of(cls, samples: Sequence[Units], columns: Columns, spacing: float) -> Scaling:
        """Measure these units. `spacing` is the distance between cells, or zero to guess it from their size."""
        points = columns.warped(np.concatenate([units.points[units.weights.indices] for units in samples]))
        sizes = np.concatenate([np.diff(units.weights.indptr) for units in samples])
        shares = np.concatenate([units.weights.data for units in samples])
        by_cell = sparse.csr_array(
            (shares, np.arange(shares.size), np.append(0, np.cumsum(sizes))), (sizes.size, shares.size)
        )
        centre = np.nan_to_num(cell_means(shares[None], points)[0])
        total = np.sqrt(np.nan_to_num(cell_means(shares[None], (points - centre) ** 2)[0]))
        offsets = points - np.repeat(cell_means(by_cell, points), sizes, axis=0)
        within = np.sqrt(np.nan_to_num(cell_means(shares[None], offsets**2)[0]))

        # A constant covariate says nothing, and must not be blown up from its rounding errors.
        factor = 1 / np.where(total > 1e-10 * np.abs(centre), total, np.inf)
        for feature, group in zip(columns.features, columns.groups, strict=True):
            if feature.classes:
                factor[group] = float(factor[group].any())
        for column, spread in columns.spreads.values():
            centre[spread], factor[spread] = 0.0, factor[column]
        place = slice(columns.n_position)
        factor[place] = 1 / (CELLS_PER_UNIT * (spacing or 3 * float(np.linalg.norm(within[place])) or 1.0))
        return cls(columns, centre, factor, within * factor)

    def __call__(self, units: Units) -> Array:
        """The scaled points. A missing covariate takes its cell's mean, or failing that the overall one."""
        points = self.of_points(units.points)
        missing = np.isnan(points)
        if missing.any():
            guesses = normalised(units.mass.T) @ np.nan_to_num(cell_means(units.weights, points))
            points[missing] = guesses[missing]
        return points

    def of_points(self, points: Array) -> Array:
        """Scale points, or only their first columns."""
        width = points.shape[1]
        return np.asarray((self.columns.warped(points) - self.centre[:width]) * self.factor[:width])

    def undo(self, points: Array) -> Array:
        return self.columns.warped(self.centre + points / np.where(self.factor > 0, self.factor, np.inf), back=True)

    def unit(self, column: int) -> float:
        """The length of one scaled unit of a column in the user's, about its centre. A stretch keeps areas."""
        if column < self.columns.n_position:
            return float(1 / self.factor[column])
        low, high = self.undo(np.outer([-1e-3, 1e-3], np.arange(self.factor.size) == column))[:, column]
        return float(high - low) / 2e-3

    @property
    def informative(self) -> list[list[int]]:
        """The columns of each feature that varies, and that the field may follow."""
        roles = zip(self.columns.features, self.columns.groups, strict=True)
        return [group for feature, group in roles if self.factor[group].any() and feature.role != "spread"]

    @property
    def metric(self) -> Array:
        """How much each column counts in cutting a cell into quadrature points: all covariates as much as position."""
        n_position = self.columns.n_position
        place, rest = np.linalg.norm(self.within[:n_position]), np.linalg.norm(self.within[n_position:])
        metric = np.ones(self.within.size)
        if place > 1e-9 and rest > 1e-9:
            metric[:n_position], metric[n_position:] = 1 / place, 0.7 / rest
        return metric
