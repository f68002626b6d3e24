"""The one search for hyperparameters."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from scipy.optimize import minimize

from meanprocess._threads import thread_map, threads
from meanprocess._types import Array
from meanprocess.embeddings import Embeddings
from meanprocess.process._noise import Noise


class Learnable(Protocol):
    """A process, or a model that holds one. `evidence` takes one batch, and gives its value and gradient."""

    @property
    def theta(self) -> Array: ...

    @property
    def bounds(self) -> Array: ...

    def with_theta(self, theta: Array) -> Self: ...

    def evidence(self, *batch: Any, **options: Any) -> tuple[float, Array]: ...


AnyProcess = TypeVar("AnyProcess", bound=Learnable)


class Batch(NamedTuple):
    """The arguments of `Process.evidence`."""

    at: Embeddings
    values: Array
    noise: Noise
    n_slices: float | None = None


def maximize(
    objective: Callable[[Array], tuple[float, Array]], start: Array, bounds: Array, *, tolerance: float = 0.01
) -> tuple[Array, float]:
    """Climb a log probability, given with its gradient, until no slope is above `tolerance`."""
    if not start.size:
        return start, objective(start)[0]
    start = start.clip(*bounds.T)
    first = objective(start)
    # L-BFGS-B's first step is as long as the gradient, which would throw it into a corner of the bounds.
    scale = max(1.0, float(np.linalg.norm(first[1])))

    def loss(theta: Array) -> tuple[float, Array]:
        value, gradient = first if np.array_equal(theta, start) else objective(theta)
        return (first[0] - value) / scale, -gradient / scale

    options = {"gtol": tolerance / scale, "ftol": tolerance / scale / 100, "maxfun": 150, "maxcor": 30}
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return found.x, first[0] - scale * float(found.fun)


@threads()
def learn(
    process: AnyProcess,
    batches: Sequence[tuple[Any, ...]],
    *,
    spread: Array | float = np.inf,
    tolerance: float = 0.01,
    guess: Array | None = None,
) -> tuple[AnyProcess, float]:
    """Fit a process to independent batches of observations, and give the log evidence reached.

    A finite `spread` puts a normal prior of that width on each log parameter, centred where the process starts.
    The evidence returned then includes it. The search sets out from there too, or from a `guess` at `theta`.
    """
    start = process.theta

    def objective(theta: Array) -> tuple[float, Array]:
        candidate, strain = process.with_theta(theta), (theta - start) / spread
        values, gradients = zip(*thread_map(lambda batch: candidate.evidence(*batch), batches), strict=True)
        return sum(values) - float(strain @ strain) / 2, sum(gradients) - strain / spread

    theta, evidence = maximize(objective, start if guess is None else guess, process.bounds, tolerance=tolerance)
    return process.with_theta(theta), evidence
