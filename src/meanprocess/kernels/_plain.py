"""Kernels as plain numbers, lists and names, for files that hold no code."""

from typing import Any

import numpy as np

from meanprocess.kernels._base import Fixed, Kernel, Product, Sum
from meanprocess.kernels._linear import Constant, Linear
from meanprocess.kernels._stationary import Gaussian, Matern12, Matern32, Matern52, Stationary

_STATIONARY = {kind.__name__: kind for kind in (Gaussian, Matern12, Matern32, Matern52)}
_PAIRS = {kind.__name__: kind for kind in (Sum, Product)}


def to_plain(kernel: Kernel) -> dict[str, Any]:
    """
    >>> to_plain(Constant(2.0))
    {'kind': 'Constant', 'variance': [2.0]}
    """
    if isinstance(kernel, Fixed):
        return to_plain(kernel.kernel)
    plain: dict[str, Any] = {"kind": type(kernel).__name__}
    if isinstance(kernel, Sum | Product):
        return plain | {"parts": [to_plain(kernel.left), to_plain(kernel.right)]}
    assert isinstance(kernel, Stationary | Linear)
    plain["variance"] = np.atleast_1d(kernel.variance).tolist()
    if isinstance(kernel, Stationary):
        plain["length_scale"] = kernel.length_scale.tolist()
    if (columns := kernel._selection.columns) is not None:
        plain["columns"] = [np.atleast_1d(group).tolist() for group in columns]
    return plain


def from_plain(plain: dict[str, Any]) -> Kernel:
    kind = plain["kind"]
    if kind in _PAIRS:
        return _PAIRS[kind](*map(from_plain, plain["parts"]))
    if kind == "Constant":
        return Constant(plain["variance"])
    if kind == "Linear":
        return Linear(plain["variance"], columns=plain.get("columns"))
    return _STATIONARY[kind](plain["length_scale"], variance=plain["variance"], columns=plain.get("columns"))


def length_scale(kernel: Kernel, column: int) -> float:
    """That of the term which changes fastest along a column, or infinity if every term is straight along it."""
    fastest, length = 0.0, np.inf
    for factor, _ in kernel._expanded()[0]:
        if isinstance(factor, Stationary):
            groups = factor._selection.columns or range(max(factor.length_scale.size, column + 1))
            for group, own in zip(groups, np.resize(factor.length_scale, len(groups)), strict=True):
                if column in np.atleast_1d(group) and factor.variance / own > fastest:
                    fastest, length = float(factor.variance / own), float(own)
    return length
