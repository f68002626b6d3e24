"""Conditioning the steps of a record on each other, in time linear in their number: a Kalman smoother.

The state x has the rows' values in each of the memories' states, with the prior covariance P. A step sees Hx and a
fresh part. The filter holds its covariance as P − PΓP, so that a point outside the state, with covariance κ to it,
loses κᵀΓκ, and P is never inverted. The backward pass is Bryson and Frazier's, with its adjoint r and their variance N.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling.model import STATE_MEMORIES, Memory, Shares
from meanprocess.downscaling.solve._steps import Cross, Solver
from meanprocess.linalg import DenseFactor


class Query(NamedTuple):
    """What will be asked: the memories of `Cross.smooth` and of each `Cross.local`, whose points are `tied` to rows."""

    wanted: Indices
    smooth: Shares
    local: list[Shares]
    tied: Indices


class _Step(NamedTuple):
    """The `rows` that a step sees, the inverse covariance F⁻¹ of their innovations, and the gain K."""

    rows: Indices
    inverse: Array
    gain: Array


class Smoother(Solver):
    """`covariances`, of shape (4, n_rows, n_rows), are the rows' in each memory. The steps' `days` are in order."""

    def __init__(self, covariances: Array, known: Array, memory: Memory, days: Array, query: Query) -> None:
        self._memory, self._days, self._query, self._n_rows = memory, days, query, len(known)
        states = np.flatnonzero(covariances[STATE_MEMORIES].any(axis=(1, 2)))
        self._prior, self._fresh = covariances[STATE_MEMORIES[states]], covariances[-1]
        self._loadings, self._decays = (each[:, states] for each in memory.states(days))
        # Every cross is a combination of these columns: one for each row, and one for each local component's ties.
        rows = np.concatenate([np.arange(self._n_rows), *[query.tied] * len(query.local)])
        shares = np.repeat([query.smooth, *query.local], [self._n_rows, *[query.tied.size] * len(query.local)], axis=0)
        basis = np.eye(self._n_rows)[:, rows] * shares.T[:, None]
        self._basis, self._fresh_basis = basis[STATE_MEMORIES[states]], basis[-1]
        self._steps: list[_Step] = []
        self._reductions: dict[int, Array] = {}
        self._influences: dict[int, Array] = {}
        self.precision = self._smooth(self._filter(known))

    def _decay(self, matrix: Array, step: int) -> None:
        """ΦMΦ in place, where Φ is the states' decay on the way to this step."""
        blocks, decays = matrix.reshape(len(self._prior), self._n_rows, -1, self._n_rows), self._decays[step]
        blocks *= np.outer(decays, decays)[:, None, :, None]

    def _observed(self, step: int, rows: Indices, states: Array) -> Array:
        """H times `states`, which has a row for each entry of the state."""
        total = self._loadings[step] @ states.reshape(len(self._prior), -1)
        return np.asarray(total.reshape(self._n_rows, *states.shape[1:])[rows])

    def _add_transposed(self, step: int, rows: Indices, values: Array, states: Array) -> None:
        """Add Hᵀ times `values` to `states`."""
        for state, loading in enumerate(self._loadings[step]):
            states[state * self._n_rows + rows] += loading * values

    def _times_prior(self, states: Array) -> Array:
        return np.asarray(self._prior @ states.reshape(len(self._prior), self._n_rows, -1)).reshape(states.shape)

    def _filter(self, known: Array) -> dict[int, Array]:
        """Go forwards. For each wanted step, give the basis's covariance with the state, given the values so far."""
        size, wanted, left = len(self._prior) * self._n_rows, set(self._query.wanted.tolist()), {}
        learned = np.zeros((size, size))  # Γ
        for step, error in enumerate(known.T):
            rows, loadings = np.flatnonzero(np.isfinite(error)), self._loadings[step, :, None, None]
            self._decay(learned, step)
            to_values = (loadings * self._prior[:, :, rows]).reshape(size, rows.size)  # PHᵀ
            news = -learned @ to_values
            self._add_transposed(step, rows, np.eye(rows.size), news)  # Hᵀ − ΓPHᵀ
            innovation = to_values.T @ news + self._fresh[rows][:, rows] + np.diag(error[rows])
            whitener = DenseFactor(innovation).whitener if rows.size else innovation
            news = news @ whitener.T
            half_gain = self._times_prior(news)
            if step in wanted:
                basis = (loadings * self._basis).reshape(size, -1)  # κ
                shrunk = learned @ basis
                to_state = basis - self._times_prior(shrunk)
                now = whitener @ (self._observed(step, rows, to_state) + self._fresh_basis[rows])
                self._reductions[step] = basis.T @ shrunk + now.T @ now
                left[step] = to_state - half_gain @ now
            learned += news @ news.T
            self._steps.append(_Step(rows, whitener.T @ whitener, half_gain @ whitener))
        return left

    def _smooth(self, left: dict[int, Array]) -> Array:
        """Go backwards, add what later steps explain, and give the diagonal of S⁻¹."""
        size, precision = len(self._prior) * self._n_rows, np.zeros((self._n_rows, len(self._steps)))
        later = np.zeros((size, size))  # N
        for step, (rows, inverse, gain) in reversed(list(enumerate(self._steps))):
            if (to_state := left.pop(step, None)) is not None:
                self._reductions[step] += to_state.T @ (later @ to_state)
            pushed = later @ gain
            block = inverse + gain.T @ pushed  # This step's block D of S⁻¹
            precision[rows, step] = block.diagonal()
            self._influences[step] = (block**2 / block.diagonal()[:, None]).astype(np.float32)
            # N ← N + HᵀDH − HᵀKᵀN − NKH, as Hᵀ V + its transpose, with Vᵀ = HᵀD/2 − NK.
            self._add_transposed(step, rows, -block / 2, pushed)
            change = np.zeros((size, size))
            self._add_transposed(step, rows, -pushed.T, change)
            later += change
            later += change.T
            self._decay(later, step)
        return precision

    def solve(self, values: Array) -> Array:
        alpha, state = np.zeros(values.shape), np.zeros(len(self._prior) * self._n_rows)
        decays = np.repeat(self._decays, self._n_rows, axis=1)
        for step, (rows, inverse, gain) in enumerate(self._steps):
            state *= decays[step]
            innovation = values[rows, step] - self._observed(step, rows, state)
            state += gain @ innovation
            alpha[rows, step] = inverse @ innovation
        adjoint = np.zeros(state.size)
        for step, (rows, _, gain) in reversed(list(enumerate(self._steps))):
            alpha[rows, step] -= adjoint @ gain
            self._add_transposed(step, rows, alpha[rows, step], adjoint)
            adjoint *= decays[step]
        return alpha

    def noise_share(self, noise: Array) -> Array:
        share = np.zeros(noise.shape)
        for step, (rows, _, _) in enumerate(self._steps):
            share[rows, step] = self._influences[step] @ noise[rows, step]
        return share

    def carried(self, shares: Shares, alpha: Array) -> Array:
        return self._memory.carried(shares, self._days, alpha)

    def explained(self, cross: Cross) -> Array:
        ties = cross.row == self._query.tied[:, None]
        loads = np.vstack([cross.smooth, *(ties * local for local in cross.local)])
        explained = [np.einsum("ij,ij->j", self._reductions[step] @ loads, loads) for step in self._query.wanted]
        return np.transpose(explained)
