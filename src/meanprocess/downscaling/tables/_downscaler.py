"""`Downscaler`: the door for tables."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator

from meanprocess._threads import threads
from meanprocess._types import Array, Indices, Seed
from meanprocess.columns import as_frame
from meanprocess.downscaling._fit import fit
from meanprocess.downscaling._options import Request, checked_method
from meanprocess.downscaling.field import Values, WholeField, collected, covariance_root, feature_sets, loose
from meanprocess.downscaling.model import Units, normalised
from meanprocess.downscaling.tables._problem import TableProblem, read_table_problem
from meanprocess.downscaling.tiling import InMemory
from meanprocess.errors import InputError
from meanprocess.kernels import Kernel

_MOST_COVARIANCE_ROWS = 10_000
# A row is a fitted one while it lies well within this many standard deviations of it, and far nearer than to the next.
_SAME_ROW, _NEARER = 2e-3, 0.2
_SINGLE_ROUNDING = 1e-6


class Downscaler(BaseEstimator):  # type: ignore[misc]
    """Estimate a value for each row, from covariates by row and one value for each bag of rows.

    Parameters
    ----------
    method : {"auto", "deconditional", "variational", "vbagg", "kriging"}
        The default, or a published method.
    kind : {"mean", "total", "count"}
        A bag's value is the weighted mean of its rows, their sum, or a Poisson count among the `weights` at risk.
    noise : float, Series by bag, or "learn"
        The standard deviation of the bags' values. At zero, the fitted rows reproduce them.
    bounds : (low, high), optional
        Closed bounds, either of which may be None.
    labels : list, optional
        Columns whose numbers name classes. Text, Boolean and `category` columns always do.
    kernel : Kernel, optional
        Replaces the default mixture. Its columns are the standardised covariates in order of name.
    random_state : int, optional
        Only draws use it.
    n_jobs : int, optional
        Threads. Every core by default.

    Attributes
    ----------
    unsupported_ : Series
        After a fit with a mediator: for each bag, from 0 to 1, how unlike its mediator is to any that has a value.

    Examples
    --------
    >>> x = pd.DataFrame({"income": np.linspace(0, 1, 60) ** 2})
    >>> bags = np.arange(60) // 6
    >>> model = Downscaler().fit(x, bags, (3 * x["income"]).groupby(bags).mean())
    >>> model.predict(pd.DataFrame({"income": [0.5]})).round(1)
    array([1.5])
    """

    def __init__(
        self,
        *,
        method: str = "auto",
        kind: str = "mean",
        noise: Any = 0.0,
        bounds: Sequence[float | None] | None = None,
        labels: Sequence[Hashable] = (),
        kernel: Kernel | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.method, self.noise, self.bounds, self.labels = method, noise, bounds, labels
        self.kind, self.kernel, self.random_state, self.n_jobs = kind, kernel, random_state, n_jobs

    def fit(self, x: Any, bags: Any, z: Any, *, mediator: Any = None, weights: Any = None) -> Self:
        """Learn from the rows and their bags' values.

        Parameters
        ----------
        x : DataFrame or array of shape (n_rows, n_columns)
            Covariates, which may have gaps. Columns named longitude and latitude are taken as position.
        bags : array of shape (n_rows,)
            Each row's bag, labelled by anything hashable.
        z : Series or dict
            Each bag's value.
        mediator : Series, DataFrame or dict, optional
            By bag, for the bags of `x` and of `z`, which then need not be the same.
        weights : array of shape (n_rows,), optional
            How much each row counts in its bag.
        """
        method = checked_method(self.method)
        placed = mediator is None and method == "auto" and self.kernel is None
        with threads(self.n_jobs):
            options = (self.labels, self.kind, self.bounds, self.noise)
            table = read_table_problem(x, bags, z, mediator, weights, *options, placed=placed)
            self._fitted = _FittedTable(table, fit(table.problem, method, self.kernel)[0], as_frame(x, "x").index)
        self.n_bags_ = table.bags.labels.size
        if mediator is not None:
            unsupported = self._fitted.field.observations.unsupported
            self.unsupported_ = pd.Series(unsupported, table.bags.labels.infer_objects(), name="unsupported")
        return self

    def predict(
        self,
        x: Any = None,
        *,
        return_std: bool = False,
        return_cov: bool = False,
        quantiles: ArrayLike | None = None,
        draws: int | None = None,
    ) -> Any:
        """The estimate for each row of `x`, or of the fitted table, with its standard deviation or their covariance.

        A row that was fitted is known by its covariates, even after rounding, and gets what its bag's value says beyond
        them. A total or a count for any other row is that for one unit of weight.

        With `quantiles` or `draws` the answer is a DataFrame: `mean`, `std`, and a column for each, such as
        `quantiles_0.05` and `draws_0`. Counts have the same for their `rate`.
        """
        if not hasattr(self, "_fitted"):
            raise InputError("The model has not been fitted. Call fit first.")
        tabular, fitted = quantiles is not None or draws is not None, self._fitted
        if return_std + return_cov + tabular > 1:
            raise InputError("Choose one of return_std, return_cov, and the table that quantiles and draws give.")
        frame = None if x is None else as_frame(x, "x")
        points = fitted.units.points if frame is None else fitted.table.covariates(frame)
        if not len(points):
            raise InputError("x has no rows. Give some.")
        if return_cov and (len(points) > _MOST_COVARIANCE_ROWS or fitted.field.model.kind == "count"):
            raise InputError(
                f"A covariance takes up to {_MOST_COVARIANCE_ROWS:,} rows, and no counts. Use return_std or draws."
            )
        extras = ("_unsupported",) * (tabular and hasattr(self, "unsupported_"))
        request = Request.of(fitted.field.model.kind, quantiles, draws, self.random_state, False, extras)
        with threads(self.n_jobs):
            twins = fitted.twins(points)
            outputs = fitted.outputs(points, twins, request)
            mean, std = outputs[""][:, 0], outputs["_std"][:, 0]
            if return_cov:
                return mean, fitted.covariance(points, twins, std)
        if tabular:
            return _tabulated(outputs, request, fitted.index if frame is None else frame.index)
        return (mean, std) if return_std else mean


def _tabulated(outputs: dict[str, Array], request: Request, index: pd.Index) -> pd.DataFrame:
    columns = {}
    for suffix, values in outputs.items():
        steps = request.quantiles if suffix.endswith("_quantiles") else range(values.shape[1])
        for step, column in zip(steps, values.T, strict=True):
            columns[(suffix[1:] or "mean") + f"_{step}" * suffix.endswith(("_quantiles", "_draws"))] = column
    return pd.DataFrame(columns, index)


@dataclass(frozen=True, eq=False)
class _Twins:
    """For each row that is asked about: the nearest fitted `row`, and from 0 to 1 how far it `is_same`.

    `alike` averages over the fitted rows that cannot be told apart from that one.
    """

    row: Indices
    is_same: Array
    alike: Any


@dataclass(frozen=True, eq=False)
class _FittedTable:
    table: TableProblem
    field: WholeField
    index: pd.Index

    @property
    def units(self) -> Units:
        assert isinstance(self.field.domain, InMemory)
        return self.field.domain.units

    @cached_property
    def _unit(self) -> Array:
        """For each column, how far a row may move and be the same: enough for single precision, however large."""
        encoder, unit = self.table.covariates.encoder, np.full(self.units.points.shape[1], _SAME_ROW)
        columns = self.table.problem.columns
        offsets = {str(name): abs(amount.centre / amount.scale) for name, amount in encoder.amounts.items()}
        for feature, group in zip(columns.features, columns.groups, strict=True):
            unit[group] += _SINGLE_ROUNDING * offsets.get(feature.name, 0)
        unit[: columns.n_position] = 2 * _SINGLE_ROUNDING
        return unit

    def _keys(self, points: Array) -> Array:
        return np.nan_to_num(points, nan=-1e3) / self._unit

    @cached_property
    def _distinct(self) -> tuple[Any, Indices, Any]:
        keys, first, number = np.unique(self._keys(self.units.points), axis=0, return_index=True, return_inverse=True)
        copies = sparse.csr_array((np.ones(number.size), (number, np.arange(number.size))))
        return KDTree(keys), first, normalised(copies)

    def twins(self, points: Array) -> _Twins:
        keys, count = self._keys(points), len(points)
        if count == len(self.units) and np.abs(keys - self._keys(self.units.points)).max(initial=0) < 0.3:
            return _Twins(np.arange(count), np.ones(count), sparse.eye_array(count, format="csr"))
        tree, first, alike = self._distinct
        # Only a mediator's warning needs the nearest row of one that is far from all.
        reach = np.inf if self.table.bags.mediator is not None else 2 / _NEARER
        distance, nearest = tree.query(keys, [1, 2], distance_upper_bound=reach)
        width = np.clip(_NEARER * distance[:, 1], 1e-3, 1)
        # Smooth, so that no small change in a row can make its estimate jump.
        is_same = np.exp(-(np.minimum(distance[:, 0] / width, 3) ** 4)).round(9)
        nearest = nearest[:, 0].clip(max=first.size - 1)
        return _Twins(first[nearest], is_same, alike[nearest])

    def _loose(self, points: Array, twins: Indices) -> InMemory:
        """Rows that belong to no bag, with the nearest as their parent."""
        columns, parent = self.table.problem.columns, self.units.parent[twins]
        if columns.position:
            parent_cells = np.unique(self.units.parent)
            parent = parent_cells[
                KDTree(self.field.observations.centres[parent_cells]).query(points[:, : columns.n_position])[1]
            ]
        onto = loose(self.field, points, parent)
        return InMemory(onto.units, columns)

    def _values(
        self, request: Request, onto: InMemory | None = None, parent_cells: Indices | None = None
    ) -> dict[str, Array]:
        request = replace(request, extrapolate=onto is not None)
        chunks = self.field.chunks(sum(request.outputs.values()), onto, parent_cells)
        pieces = self.field.ask(Values(request), chunks, onto)
        return {key: each[:, 0] for key, each in collected(pieces, len((onto or self).units)).items()}

    def outputs(self, points: Array, twins: _Twins, request: Request) -> dict[str, Array]:
        outputs: dict[str, Array] = {suffix: np.zeros((len(points), size)) for suffix, size in request.outputs.items()}
        known, new = np.flatnonzero(twins.is_same > 0), np.flatnonzero(twins.is_same < 1)
        if known.size:
            alike = twins.alike[known]
            own = self._values(request, parent_cells=np.unique(self.units.parent[alike.indices]))
            for suffix, values in own.items():
                found = values[twins.row[known]] if suffix.endswith("_draws") else alike @ values
                if suffix.endswith("_std"):
                    # Rows that cannot be told apart get the mixture of their estimates.
                    mean = own[suffix.removesuffix("_std")]
                    between = (alike @ mean**2 - (alike @ mean) ** 2).clip(min=0) * (np.diff(alike.indptr) > 1)[:, None]
                    found = np.sqrt(alike @ values**2 + between)
                outputs[suffix][known] = twins.is_same[known, None] * found
        if new.size:
            for suffix, values in self._values(request, self._loose(points[new], twins.row[new])).items():
                outputs[suffix][new] += (1 - twins.is_same[new, None]) * values
        return outputs

    def covariance(self, points: Array, twins: _Twins, std: Array) -> Array:
        known, new = np.flatnonzero(twins.is_same >= 0.5), np.flatnonzero(twins.is_same < 0.5)
        rows, first, again = np.unique(twins.row[known], return_index=True, return_inverse=True)
        parent_cells, roots = np.unique(self.units.parent[rows]), []
        n_sets = feature_sets(self.field.domain.survey.n_children[parent_cells].sum() + new.size)
        if known.size:
            picked = sparse.eye_array(len(self.units), format="csr")[rows]
            root = covariance_root(self.field, picked, n_sets, parent_cells=parent_cells)[:, 0]
            roots.append(self._balanced(root.astype(np.float64), rows, std[known[first]])[again])
        if new.size:
            onto = self._loose(points[new], twins.row[new])
            roots.append(
                _with_norms(covariance_root(self.field, sparse.eye_array(new.size), n_sets, onto)[:, 0], std[new])
            )
        root = np.vstack(roots)[np.argsort(np.append(known, new))]
        return np.asarray(root @ root.T)

    def _balanced(self, root: Array, rows: Indices, std: Array) -> Array:
        """The nearest root that has both the rows' own spreads, and none in the mean of a bag that is all there."""
        observed, mass = self.field.observations, self.units.mass
        whole = observed.exact[:, 0] & (np.diff(sparse.csr_array(mass[:, rows]).indptr) == np.diff(mass.indptr))
        mass = mass[np.flatnonzero(whole)][:, rows]
        if self.field.model.kind == "total":
            root, mass = root * self.units.size[rows, None], (mass > 0) * 1.0
        for _ in range(12 * bool(mass.nnz)):
            root = _with_norms(root, std)
            root -= normalised(mass.T) @ (normalised(mass) @ root)
        return _with_norms(root, std)


def _with_norms(root: Array, norms: Array) -> Array:
    root = root.astype(np.float64)
    return np.asarray(root * (norms / np.linalg.norm(root, axis=1).clip(min=1e-150))[:, None])
