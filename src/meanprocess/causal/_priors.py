"""The default estimator's kernels, on standardised columns. Fitting starts from these values, and is drawn to them."""

from functools import reduce
from operator import add

import numpy as np

from meanprocess.causal._variables import Variables
from meanprocess.kernels import Constant, Kernel, Linear, Matern52
from meanprocess.kernels._base import Product, Sum

_ONE = Constant().fixed()


def link_kernel(inputs: Variables) -> Kernel:
    """For the outcome given the mediators. It starts short, because a long scale mistakes a wave for noise."""
    columns = inputs.columns()
    return _smooth(columns, length=0.7, variance=0.5) + Linear(0.05 / len(columns), columns=columns) + _ONE


def stage_kernel(cause: Variables, context: Variables, *, free_slope: bool, additive: bool = False) -> Kernel:
    """A sum of (a kernel of the cause) × (a kernel of the context), for points that hold the two in that order.

    A learned prior can shrink a small, real effect to nothing, so arms always have a wide and fixed one, and with
    `free_slope` so has the slope of a dose. With `additive`, cause and context may also act alone in any smooth way.
    """
    causes, contexts = cause.columns(), context.columns(cause.points.shape[1])
    has_arms = max(cause.widths) > 1 or np.unique(cause.points).size <= 2
    slope = Linear(1.0, columns=causes).fixed() if has_arms or free_slope else Linear(0.01, columns=causes)
    of_cause = _smooth(causes, length=1.0, variance=0.3)
    if not context:
        return (_ONE + slope + of_cause) * _ONE
    # Shrinking the confounders' slopes would leave some of their effect with the cause.
    slopes, of_context = Linear(0.3 / len(contexts), columns=contexts).fixed(), _smooth(contexts, 1.5, 0.3)
    alone = [(_ONE + slope + of_cause) * _ONE, _ONE * (slopes + of_context)]
    straight = [(_ONE + slope) * _ONE, _ONE * slopes]
    return reduce(add, alone if additive else straight) + of_cause * of_context


def factors(kernel: Kernel) -> list[tuple[Kernel, Kernel]]:
    """The cause's and the context's factor in each term of a `stage_kernel`."""
    if isinstance(kernel, Sum):
        return factors(kernel.left) + factors(kernel.right)
    assert isinstance(kernel, Product)
    return [(kernel.left, kernel.right)]


def _smooth(columns: list[list[int]], length: float, variance: float) -> Kernel:
    # Distances grow with the root of the number of variables.
    return Matern52(np.full(len(columns), length * len(columns) ** 0.5), variance=variance, columns=columns)
