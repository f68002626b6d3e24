"""Bayesian regression on a dictionary of features, a few thousand rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np

from meanprocess._threads import thread_map
from meanprocess._types import Array
from meanprocess.linalg import DenseFactor
from meanprocess.significance._dictionary import Block

_ROWS_AT_ONCE = 2048
_SWEEPS = 12
_DOUBT = 1.0
# The signal that may be left in the residuals, in standard deviations of a test statistic.
_TOLERATED_BIAS = 0.15


def over_rows(work: Callable[[slice], Array], n_rows: int) -> Iterator[Array]:
    """Apply `work` to one run of rows after another."""
    return thread_map(work, [slice(start, start + _ROWS_AT_ONCE) for start in range(0, n_rows, _ROWS_AT_ONCE)])


class Regression:
    """Regresses several sets of `targets`, each of shape (n_rows, n_targets), on the same features.

    Each set learns its own prior variance for every band of features.
    """

    def __init__(self, blocks: Sequence[Block], targets: Sequence[Array]) -> None:
        self._blocks, self._n_rows = blocks, len(targets[0])
        self._targets = [each - each.mean(axis=0) for each in targets]
        starts = np.cumsum([0, *(block.bands.max(initial=-1) + 1 for block in blocks)])
        self._bands = np.concatenate([start + block.bands for start, block in zip(starts, blocks, strict=False)])

        def products(rows: slice) -> Array:
            features = self._features(rows)
            table = np.column_stack([features, *(each[rows] for each in self._targets), np.ones(len(features))])
            return np.asarray(table.T @ table)

        sums, width = reduce(np.add, over_rows(products, self._n_rows)), self._bands.size
        self._centre = sums[-1, :width] / self._n_rows
        self._gram = sums[:width, :width] - self._n_rows * np.outer(self._centre, self._centre)
        self._cross = sums[:width, width:-1]
        self._fits = [
            self._learn(cross, each) for cross, each in zip(self._by_set(self._cross), self._targets, strict=True)
        ]

    def errors(self) -> list[Array]:
        """Each set of targets less its posterior mean."""
        fitted = self._times(np.hstack([coefficients for _, coefficients in self._fits]), lambda values: values)
        return self._by_set(np.hstack(self._targets) - fitted)

    def residuals(self) -> tuple[list[Array], Array]:
        """The targets with every direction that matters to any of them projected out, and the rows' leverages.

        A posterior mean is shrunk, and what it leaves of a shared signal would pass for dependence.
        """
        spread = np.sqrt(np.max([ratios for ratios, _ in self._fits], axis=0))
        signal, axes = np.linalg.eigh(spread[:, None] * self._gram * spread)
        kept = np.cumsum(signal.clip(min=0)) > _TOLERATED_BIAS * np.sqrt(self._n_rows)
        kept &= (signal > 1e-13 * signal[-1]) & (np.arange(signal.size)[::-1] < 0.6 * self._n_rows)
        to_basis = spread[:, None] * axes[:, kept] / np.sqrt(signal[kept])
        coordinates = to_basis.T @ self._cross
        both = self._times(to_basis, lambda basis: np.column_stack([basis @ coordinates, np.sum(basis**2, axis=1)]))
        return self._by_set(np.hstack(self._targets) - both[:, :-1]), both[:, -1] + 1 / self._n_rows

    def _by_set(self, table: Array) -> list[Array]:
        return np.split(table, np.cumsum([each.shape[1] for each in self._targets])[:-1], axis=1)

    def _features(self, rows: slice) -> Array:
        return np.hstack([block.features(rows) for block in self._blocks])

    def _times(self, matrix: Array, finish: Callable[[Array], Array]) -> Array:
        parts = over_rows(lambda rows: finish((self._features(rows) - self._centre) @ matrix), self._n_rows)
        return np.concatenate(list(parts))

    def _learn(self, cross: Array, targets: Array) -> tuple[Array, Array]:
        """Each feature's prior variance as a ratio to the noise, and the coefficients' posterior mean.

        MacKay's fixed point reaches the evidence's plateau in a dozen factorisations, for any number of bands.
        """
        squares = np.sum(targets**2, axis=0) + 1e-30
        # A band that hardly varies holds only rounding error, which must not be magnified.
        energy = np.bincount(self._bands, np.diag(self._gram) + 1e-4 * self._n_rows * (self._centre**2 + 1e-4))
        ratios = (self._n_rows / energy / 10)[self._bands]
        # Among many bands some fit noise by chance, and each would cost the test rows. Small ones must show more.
        hurdle = 1 + _DOUBT / np.sqrt(np.bincount(self._bands).clip(min=1))
        for _ in range(_SWEEPS):
            spread = np.sqrt(ratios)
            factor = DenseFactor(spread[:, None] * self._gram * spread + np.eye(spread.size))
            whitened = factor.solve(spread[:, None] * cross)
            coefficients = spread[:, None] * whitened
            noise = (squares - np.sum(coefficients * cross, axis=0)).clip(min=1e-10 * squares) / self._n_rows
            determined = hurdle * np.bincount(self._bands, 1 - np.sum(factor.whitener**2, axis=0))
            growth = np.bincount(
                self._bands, np.sum(whitened**2 / noise, axis=1) / max(1, noise.size)
            ) / determined.clip(min=1e-9)
            ratios = (ratios * growth[self._bands]).clip(*np.outer([1e-3, 1e9], 1 / energy[self._bands]))
        return ratios, coefficients
