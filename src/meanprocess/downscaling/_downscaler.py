"""`Downscaler`: the door for tables."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._threads import threads
from meanprocess._types import Array, Indices, Seed
from meanprocess.columns import as_frame
from meanprocess.downscaling._amounts import finish
from meanprocess.downscaling._bags import Bags, Covariates, read_table_problem
from meanprocess.downscaling._mediation import shift_spread, warn_of_shift
from meanprocess.downscaling._model import evenly
from meanprocess.downscaling._options import Request, checked_method
from meanprocess.downscaling._pipeline import Field
from meanprocess.downscaling._problem import Fitted, Problem
from meanprocess.downscaling._published import fit
from meanprocess.downscaling._units import Units
from meanprocess.errors import InputError
from meanprocess.kernels import Kernel

_MOST_COVARIANCE_ROWS = 10_000


class Downscaler:
    """Estimate a value for each row, from covariates by row and one mean for each bag of rows.

    Parameters
    ----------
    method : {"auto", "deconditional", "variational", "vbagg", "kriging"}
        The default, or a published method.
    noise : float, Series by bag, or "learn"
        The standard deviation of the bags' values. At zero, the fitted rows reproduce them.
    bounds : (low, high), optional
        Closed bounds, either of which may be None.
    labels : list, optional
        Columns whose numbers name classes. Text, Boolean and `category` columns always do.
    kernel : Kernel, optional
        Replaces the default mixture. Its columns are the standardised covariates in order of name.
    random_state : int, optional
        No method draws anything at random, so the result is the same for every seed.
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
        noise: Any = 0.0,
        bounds: Sequence[float | None] | None = None,
        labels: Sequence[Hashable] = (),
        kernel: Kernel | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.method, self.noise, self.bounds, self.labels = method, noise, bounds, labels
        self.kernel, self.random_state, self.n_jobs = kernel, random_state, n_jobs
        self._table: FittedTable | None = None

    def fit(self, x: Any, bags: Any, z: Any, *, mediator: Any = None, weights: Any = None) -> Self:
        """Learn from the rows and their bags' values.

        Parameters
        ----------
        x : DataFrame or array of shape (n_rows, n_columns)
            Covariates, which may have gaps. Columns named longitude and latitude are taken as position.
        bags : array of shape (n_rows,)
            Each row's bag, labelled by anything hashable.
        z : Series or dict
            Each bag's mean.
        mediator : Series, DataFrame or dict, optional
            By bag, for the bags of `x` and of `z`, which then need not be the same.
        weights : array of shape (n_rows,), optional
            How much each row counts in its bag.
        """
        with threads(self.n_jobs):
            self._table = FittedTable.of(self, x, bags, z, mediator, weights)
        if self._table.unsupported is not None:
            self.unsupported_ = pd.Series(
                self._table.unsupported, self._table.bags.labels.infer_objects(), name="unsupported"
            )
        return self

    def predict(self, x: Any, *, return_std: bool = False, return_cov: bool = False) -> Any:
        """The estimate for each row; and its standard deviation, or the covariance of all.

        A row that was fitted is known by its covariates, and gets what its bag's value says beyond them.
        """
        if self._table is None:
            raise InputError("The model has not been fitted. Call fit first.")
        if return_std and return_cov:
            raise InputError("Both return_std and return_cov are set. Choose one.")
        points = self._table.points(x)
        if return_cov and len(points) > _MOST_COVARIANCE_ROWS:
            raise InputError(f"A covariance takes up to {_MOST_COVARIANCE_ROWS:,} rows. Use return_std, or fewer rows.")
        if not len(points):
            raise InputError("x has no rows. Give some.")
        with threads(self.n_jobs):
            field = self._table.field(points)
            mean, std = field.mean()[:, 0], field.std()[:, 0]
            if return_cov:
                return mean, self._table.fitted.correlation(self._table.strays(points)) * np.outer(std, std)
        return (mean, std) if return_std else mean


@dataclass(frozen=True, eq=False)
class FittedTable:
    covariates: Covariates
    bags: Bags
    problem: Problem
    fitted: Fitted
    amounts: Array
    unsupported: Array | None

    @classmethod
    def of(
        cls, options: Downscaler, x: Any, bags: Any, z: Any, mediator: Any, weights: Any, kind: str = "mean"
    ) -> FittedTable:
        method = checked_method(options.method)
        placed = mediator is None and method == "auto" and options.kernel is None
        table = read_table_problem(
            x, bags, z, mediator, weights, options.labels, kind, options.bounds, options.noise, placed=placed
        )
        problem, unsupported = table.problem, None
        if problem.mediator:
            unsupported = problem.mediator.unsupported(problem.observed.seen)
            warn_of_shift(unsupported[table.bags.of_row], "rows")
        return cls(
            table.covariates, table.bags, problem, fit(problem, method, options.kernel), table.amounts, unsupported
        )

    def points(self, x: Any) -> Array:
        return self.covariates(as_frame(x, "x"))

    def outputs(self, x: Any, request: Request) -> dict[str, Array]:
        """Everything that was asked for, by suffix: for the fitted rows if `x` is None."""
        if x is not None:
            units = self.strays(self.points(x))
            return finish(
                self._predict(units, request),
                units,
                np.ones(len(units.points)),
                self.amounts * np.nan,
                np.arange(1),
                request,
            )
        units = self.problem.units
        outputs = finish(
            self._predict(units, request), units, self.bags.size, self.amounts, np.arange(len(self.amounts)), request
        )
        return (
            outputs
            if self.unsupported is None
            else outputs | {"_unsupported": self.unsupported[units.home, None, None]}
        )

    def field(self, points: Array) -> Field:
        own = self.problem.units.points
        if points.shape == own.shape and np.array_equal(points, own, equal_nan=True):
            return self._own_field
        keys, known = _keys(points), pd.Series(_keys(own))
        new = np.flatnonzero(~pd.Index(keys).isin(known))
        moments = np.empty((len(points), 2))
        if new.size < len(points):
            # Rows that are alike in every covariate cannot be told apart, so they get the mixture of their estimates.
            mean, std = pd.Series(self._own_field.latent[:, 0]), pd.Series(self._own_field.latent_std[:, 0])
            variance = (std**2).groupby(known).mean() + mean.groupby(known).var(ddof=0)
            moments[:] = np.column_stack([mean.groupby(known).mean().reindex(keys), np.sqrt(variance.reindex(keys))])
        if new.size:
            fresh = self._predict(self.strays(points[new]), None)
            moments[new] = np.hstack([fresh.latent, fresh.latent_std])
        return Field(self.problem.observed.link, moments[:, :1], moments[:, 1:], np.empty((len(points), 1, 0)))

    def strays(self, points: Array) -> Units:
        """Rows that belong to no bag."""
        return Units(points, sparse.csr_array((len(self.amounts), len(points))), np.full(len(points), -1))

    @cached_property
    def _own_field(self) -> Field:
        return self._predict(self.problem.units, None)

    def _predict(self, units: Units, request: Request | None) -> Field:
        own = units is self.problem.units
        field = self.fitted.predict(
            units, self.problem.observed.exact & self.problem.filled[:, None] if own else None, request
        )
        if self.unsupported is None:
            return field
        return field.widened(
            shift_spread(
                self.unsupported[units.home if own else self._nearest_bags(units)], self.problem.observed.scale
            )
        )

    def _nearest_bags(self, units: Units) -> Indices:
        points = self.problem.scaling(self.problem.units)
        some = np.lexsort(points.T)[evenly(len(points), 5000)]
        return np.asarray(self.bags.of_row[some[KDTree(points[some]).query(self.problem.scaling(units))[1]]])


def _keys(points: Array) -> Indices:
    return np.asarray(pd.util.hash_pandas_object(pd.DataFrame(points + 0.0), index=False))
