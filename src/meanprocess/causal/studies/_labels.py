"""Labels that are absorbed as fixed effects, and whole numbers that turn out to be labels."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsqr

from meanprocess._types import Array, Indices
from meanprocess.columns import label_codes, label_text

# Up to this many labels get a column each, and so may change the effect as well as the level.
MOST_INDICATORS = 100
# A kernel or a tree can give each of fewer values its own level anyway.
_FEWEST_NAMES = 10
_TREND_DEGREE = 5
# In standard errors.
_DECISIVE = 4.0
# The share of the treatment's variance that must lie within labels for an effect to be found there.
_LEAST_WITHIN = 0.02


class LabelCoder:
    """Numbers the labels of some columns. A blank is a label of its own, and one that no study had is −1."""

    def __init__(self, frames: Sequence[pd.DataFrame], names: Sequence[Hashable]) -> None:
        self.labels: Mapping[Hashable, list[str]] = {
            name: sorted(
                {label_text(each) for frame in frames if name in frame for each in frame[name].dropna().unique()}
            )
            for name in names
        }

    def __call__(self, frame: pd.DataFrame) -> Indices | None:
        """Of shape (n_rows, n_names). A column that `frame` lacks has one label throughout."""
        if not self.labels:
            return None
        codes = np.zeros((len(frame), len(self.labels)), np.intp)
        for place, (name, labels) in enumerate(self.labels.items()):
            if name in frame:
                codes[:, place] = np.where(frame[name].isna(), len(labels), label_codes(frame[name], labels))
        return codes


class FixedEffects:
    """Weighted least squares on an indicator for each label, none of which is ever held as a dense column.

    >>> labels = FixedEffects(np.array([[0], [0], [1], [1]]), np.ones(4))
    >>> labels.within(np.array([[1.0], [3.0], [9.0], [5.0]])).round(6).T
    array([[-1.,  1.,  2., -2.]])
    """

    def __init__(self, codes: Indices, weights: Array) -> None:
        self._codes, self._root_weights, self._counts = codes, np.sqrt(weights), codes.max(axis=0) + 1
        indicators = self._indicators(codes)
        mass = indicators.T @ weights
        # With columns of unit length, LSQR is exact in one step for a single set of labels.
        self._scales = np.divide(1, np.sqrt(mass), out=np.zeros_like(mass), where=mass > 0)
        self._design = sparse.diags_array(self._root_weights) @ indicators @ sparse.diags_array(self._scales)

    def leverage(self, clusters: Indices | None = None) -> Array:
        """Each row's share of its own fitted value. With several sets of labels it is approximate.

        Labels that each lie within one of the `clusters` do not count. A cluster-robust error needs only the cluster's
        sum of residual × demeaned cause, which the label's level does not change.
        """
        shares = (self._root_weights[:, None] * self._scales[self._places(self._codes)]) ** 2
        if clusters is not None:
            shares = shares[:, [pd.Series(clusters).groupby(codes).nunique().max() > 1 for codes in self._codes.T]]
        return np.asarray(1 - np.prod(1 - shares, axis=1))

    def _places(self, codes: Indices) -> Indices:
        return np.asarray(codes + np.cumsum(self._counts) - self._counts)

    def _indicators(self, codes: Indices) -> sparse.csr_array:
        seen = (codes >= 0) & (codes < self._counts)
        entries = np.ones(seen.sum()), (np.nonzero(seen)[0], self._places(codes)[seen])
        return sparse.csr_array(entries, (len(codes), self._counts.sum()))

    def solve(self, values: Array) -> Array:
        """Each label's effect on each column of `values`."""
        found = [lsqr(self._design, self._root_weights * column, atol=1e-10, btol=1e-10)[0] for column in values.T]
        return np.asarray(self._scales[:, None] * np.transpose(found))

    def at(self, codes: Indices, effects: Array) -> Array:
        """The sum of each row's labels' `effects`. A label that was not seen has none."""
        return np.asarray(self._indicators(codes) @ effects)

    def within(self, values: Array) -> Array:
        """What the labels leave of each column."""
        return values - self.at(self._codes, self.solve(values))


def could_be_names(values: Array) -> bool:
    """Whole numbers that repeat."""
    values = values[~np.isnan(values)]
    return not (values % 1).any() and _FEWEST_NAMES <= np.unique(values).size <= 0.75 * values.size


def act_as_names(values: Array, causes: Array, others: Array, responses: Array, clusters: Indices | None) -> bool:
    """Whether rows with the same number share more of a response than a smooth trend in that number explains.

    Take the residuals r from that trend and from straight lines in the `causes` and the `others`. The sum of rᵢrⱼ over
    pairs with the same number then has the mean 0 and the variance Σ rᵢ²rⱼ², however uneven the noise (Zheng 1996). A
    cluster within a number counts as one row. A number that fixes the treatment, such as a school's size in a trial of
    schools, is never a name: absorbing it would leave nothing to compare.
    """
    codes = np.unique(np.nan_to_num(values, nan=np.inf), return_inverse=True)[1]
    count = codes.max() + 1
    within = causes - pd.DataFrame(causes).groupby(codes).transform("mean").to_numpy()
    if np.mean(within**2) < _LEAST_WITHIN * causes.var(axis=0).mean():
        return False
    trend = np.polynomial.legendre.legvander(np.linspace(-1, 1, count)[codes], min(_TREND_DEGREE, count // 3))
    design = np.hstack([causes, others, trend])
    slopes = np.linalg.lstsq(design.T @ design, design.T @ responses, rcond=1e-10)[0]
    residuals = pd.DataFrame(responses - design @ slopes, index=codes)
    if clusters is not None and len(cells := residuals.groupby([codes, clusters]).mean()) > count:
        residuals = cells

    def over_pairs(terms: pd.DataFrame) -> Array:
        sums, squares = (each.groupby(level=0).sum().to_numpy() for each in (terms, terms**2))
        return np.asarray(np.sum(sums**2 - squares, axis=0) / 2)

    return bool((over_pairs(residuals) > _DECISIVE * np.sqrt(over_pairs(residuals**2).clip(min=0)) + 1e-9).any())
