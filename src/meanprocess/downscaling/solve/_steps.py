"""Conditioning each slice on its own values: densely, or through landmarks where the rows are too many."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling._groups import alike_columns
from meanprocess.downscaling.model import Shares
from meanprocess.linalg import DenseFactor, LowRankFactor


class Cross(NamedTuple):
    """The covariance of some points with the rows.

    Parameters
    ----------
    smooth : ndarray of shape (n_rows, n_points), or (n_landmarks, n_points)
    local : ndarray of shape (n_local_components, n_points)
        With the one `row` that each point is tied to.
    """

    smooth: Array
    local: Array
    row: Indices


class Solver(ABC):
    """S is the covariance of the values that were seen, over all rows and slices.

    Arrays have shape (n_rows, n_slices), and are zero where nothing was seen. `precision` is the diagonal of S⁻¹.
    """

    precision: Array

    @abstractmethod
    def solve(self, values: Array) -> Array:
        """α = S⁻¹ `values`."""

    @abstractmethod
    def explained(self, cross: Cross) -> Array:
        """kᵀ S⁻¹ k, the variance that the values take away, of shape (n_points, n_wanted_slices)."""

    def noise_share(self, noise: Array) -> Array:
        """The share of each leave-one-out residual's variance that is this independent `noise`, of any row.

        The residual of row i is Σⱼ Pᵢⱼ yⱼ / Pᵢᵢ with P = S⁻¹, so the share is Σⱼ Pᵢⱼ² noiseⱼ / Pᵢᵢ.
        By default only the term j = i is taken.
        """
        return np.asarray(noise * self.precision)

    def carried(self, shares: Shares, alpha: Array) -> Array:
        """What a component with these memories makes of α at each slice: its posterior mean is crossᵀ times this."""
        return alpha

    def spanned(self, weights: Array) -> Array:
        """Weights on the rows, as weights on what `Cross.smooth` is with."""
        return weights


class Group(NamedTuple):
    """Slices that see the same rows with the same known error, and so share a factorisation."""

    slices: Indices
    rows: Indices
    known: Array


class Steps(Solver):
    """Each slice by itself. `known` is the values' known error, or NaN where there is none."""

    def __init__(self, known: Array, wanted: Indices) -> None:
        self._shape, self._wanted = known.shape, wanted
        self.groups, self._group_of = [], np.empty(known.shape[1], np.intp)
        for number, slices in enumerate(alike_columns(known)):
            self._group_of[slices] = number
            rows = np.flatnonzero(np.isfinite(known[:, slices[0]]))
            self.groups.append(Group(slices, rows, known[rows, slices[0]]))
        self._seeing = [(number, group) for number, group in enumerate(self.groups) if group.rows.size]

    @abstractmethod
    def _solve(self, number: int, values: Array) -> Array: ...

    @abstractmethod
    def _precision(self, number: int) -> Array: ...

    @abstractmethod
    def _explained(self, number: int, cross: Cross) -> Array: ...

    @abstractmethod
    def regression(self, number: int, values: Array) -> Callable[[Cross], Array]:
        """The posterior mean that one group would give for each column of `values`, which has a row for each of its."""

    @cached_property
    def precision(self) -> Array:  # type: ignore[override]
        precision = np.zeros(self._shape)
        for number, (slices, rows, _) in self._seeing:
            precision[rows[:, None], slices] = self._precision(number)[:, None]
        return precision

    def solve(self, values: Array) -> Array:
        alpha = np.zeros(self._shape)
        for number, (slices, rows, _) in self._seeing:
            block = rows[:, None], slices
            alpha[block] = self._solve(number, values[block])
        return alpha

    def explained(self, cross: Cross) -> Array:
        explained = np.zeros((cross.row.size, self._wanted.size))
        for number, _ in self._seeing:
            if (own := self._group_of[self._wanted] == number).any():
                explained[:, own] = self._explained(number, cross)[:, None]
        return explained


class DenseSteps(Steps):
    def __init__(self, covariance: Array, known: Array, wanted: Indices) -> None:
        super().__init__(known, wanted)
        self._whiteners = {
            number: DenseFactor(covariance[rows][:, rows] + np.diag(error)).whitener
            for number, (_, rows, error) in self._seeing
        }

    def _solve(self, number: int, values: Array) -> Array:
        return np.asarray(self._whiteners[number].T @ (self._whiteners[number] @ values))

    def _precision(self, number: int) -> Array:
        return np.asarray(np.einsum("ij,ij->j", self._whiteners[number], self._whiteners[number]))

    def noise_share(self, noise: Array) -> Array:
        share = np.zeros(self._shape)
        for number, (slices, rows, _) in self._seeing:
            inverse = self._whiteners[number].T @ self._whiteners[number]
            share[rows[:, None], slices] = (inverse**2 @ noise[rows, slices[0]] / inverse.diagonal())[:, None]
        return share

    def _whitened(self, number: int, cross: Cross) -> Array:
        """L⁻¹ k. Its entries are small, and so are safe in single precision, as those of α are not."""
        total, rows = cross.smooth, self.groups[number].rows
        if (tied := np.flatnonzero(cross.local.any(axis=0))).size:
            total = total.copy()
            total[cross.row[tied], tied] += cross.local[:, tied].sum(axis=0)
        return np.asarray(self._whiteners[number] @ (total if rows.size == len(total) else total[rows]))

    def _explained(self, number: int, cross: Cross) -> Array:
        whitened = self._whitened(number, cross)
        return np.asarray(np.einsum("ij,ij->j", whitened, whitened))

    def regression(self, number: int, values: Array) -> Callable[[Cross], Array]:
        whitened = (self._whiteners[number] @ values).astype(values.dtype)
        return lambda cross: self._whitened(number, cross).T.astype(values.dtype) @ whitened


class LandmarkSteps(Steps):
    """S = UUᵀ + a diagonal, where the `root` U is the rows' Gram matrix with the landmarks times the `whitener` L⁻ᵀ,
    and LLᵀ is the landmarks' own Gram matrix (Titsias 2009).

    Variances include all that the landmarks leave out.
    """

    def __init__(self, root: Array, whitener: Array, diagonal: Array, known: Array, wanted: Indices) -> None:
        super().__init__(known, wanted)
        self._whitener, self._root = whitener, root
        self._factors = {
            number: LowRankFactor(self._root[rows], diagonal[rows] + error) for number, (_, rows, error) in self._seeing
        }

    def _solve(self, number: int, values: Array) -> Array:
        return self._factors[number].solve(values)

    def _precision(self, number: int) -> Array:
        return self._factors[number].inverse_diagonal()

    def spanned(self, weights: Array) -> Array:
        return np.asarray(self._whitener.T @ (self._root.T @ weights))

    def _ties(self, number: int, cross: Cross) -> tuple[Array, Indices]:
        """Each point's covariance with its own row, and the place of that among the group's."""
        rows = self.groups[number].rows
        place = np.searchsorted(rows, cross.row).clip(max=rows.size - 1)
        return cross.local.sum(axis=0) * (rows[place] == cross.row), place

    def _explained(self, number: int, cross: Cross) -> Array:
        factor, coordinates = self._factors[number], self._whitener @ cross.smooth
        (tie, place), left = self._ties(number, cross), factor.core.solve(coordinates)
        # With C = I + Uᵀ D⁻¹ U, Woodbury gives Uᵀ S⁻¹ U = I − C⁻¹ and S⁻¹ U = D⁻¹ U C⁻¹.
        smooth = np.einsum("ij,ij->j", coordinates, coordinates - left)
        mixed = np.einsum("ji,ij->j", factor.scaled[place], left)
        precision = self.precision[cross.row, self.groups[number].slices[0]]
        return np.asarray(smooth + 2 * tie * mixed + tie**2 * precision)

    def regression(self, number: int, values: Array) -> Callable[[Cross], Array]:
        alpha = self._solve(number, values)
        on_landmarks = self._whitener.T @ (self._root[self.groups[number].rows].T @ alpha)

        def mean(cross: Cross) -> Array:
            tie, place = self._ties(number, cross)
            return np.asarray(cross.smooth.T @ on_landmarks + tie[:, None] * alpha[place], values.dtype)

        return mean
