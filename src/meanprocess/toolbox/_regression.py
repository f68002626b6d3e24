"""Plain Gaussian process regression."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from meanprocess._threads import threads
from meanprocess._types import Array, Seed
from meanprocess.columns import Encoder, as_frame
from meanprocess.embeddings import Embeddings
from meanprocess.errors import InputError
from meanprocess.kernels import Kernel
from meanprocess.process import Noise
from meanprocess.toolbox._fitting import MOST_ROWS, Response, conditioned, default_kernel, fitted_process, not_fitted
from meanprocess.toolbox._space import check_paired, check_rows, checked_kernel, encode

MOST_JOINT_ROWS = 5000


class GaussianProcessRegressor:
    """Regression with error bars. Exact up to 3,000 rows, and through inducing points up to 200,000.

    Parameters
    ----------
    kernel : Kernel, optional
        Where the search starts, on standardised columns and a standardised response; `kernel.fixed()` is left alone.
        By default, a Matérn 5/2 kernel with a length scale for each column, over a plane.
    noise : "learn", float or array of shape (n_rows,)
        The standard deviation of the errors in y, in its units.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.

    Attributes
    ----------
    kernel_ : Kernel
        The fitted kernel.
    noise_ : float
        The errors' standard deviation, in y's units. Their root mean square, if each row has its own.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)
    >>> GaussianProcessRegressor().fit(x, np.sin(x)).predict([np.pi / 2]).round(2)
    array([1.])
    """

    def __init__(
        self, *, kernel: Kernel | None = None, noise: Literal["learn"] | ArrayLike = "learn", n_jobs: int | None = None
    ) -> None:
        self.kernel, self.noise, self.n_jobs = kernel, noise, n_jobs

    def fit(self, x: Any, y: Any) -> Self:
        """Learn from rows `x` of numbers, Booleans or labels, and one number `y` for each."""
        frame, response = as_frame(x, "x"), Response.read(y)
        check_paired(len(frame), len(response.values))
        check_rows(len(frame), "x", 2, MOST_ROWS)
        encoder, noise = Encoder.fit(frame, "x"), _noise(self.noise, response)
        kernel, points = default_kernel(encoder) if self.kernel is None else checked_kernel(self.kernel), encoder(frame)
        with threads(self.n_jobs):
            process = fitted_process(kernel, points, response.values, noise)
            self._posterior = conditioned(process, points, response.values, noise)
        self._encoder, self._response, self.kernel_ = encoder, response, process.kernel
        self.noise_ = response.scale * float(np.sqrt(noise.covariance(process.noise_scales, len(points)).mean()))
        return self

    def predict(self, x: Any, *, return_std: bool = False, return_cov: bool = False) -> Any:
        """The function's mean at each row of `x`, and its standard deviation or covariance if asked.

        They describe the function. A new observation has the variance `std**2 + noise_**2`.
        """
        if return_std and return_cov:
            raise InputError("Both return_std and return_cov are set. Ask for one of them.")
        at = self._queries(x, joint=return_cov)
        centre, scale = self._response.centre, self._response.scale
        with threads(self.n_jobs):
            if return_std:
                mean, variance = self._posterior.moments(at)
                return centre + scale * mean, scale * np.sqrt(variance)
            mean = centre + scale * self._posterior.mean(at)
            return (mean, scale**2 * self._posterior.covariance(at)) if return_cov else mean

    def sample_y(self, x: Any, n_samples: int = 1, *, random_state: Seed = None) -> Array:
        """Joint draws of the function, of shape (n_rows, n_samples)."""
        at = self._queries(x, joint=True)
        with threads(self.n_jobs):
            draws = self._posterior.draw(at, np.random.default_rng(random_state), n_samples)
        return self._response.centre + self._response.scale * draws

    def _queries(self, x: Any, *, joint: bool) -> Embeddings:
        if not hasattr(self, "_encoder"):
            raise not_fitted(self)
        points = encode(self._encoder, x, "x")
        if joint and len(points) > MOST_JOINT_ROWS:
            raise InputError(
                f"A joint distribution of {len(points):,} rows is past the limit of {MOST_JOINT_ROWS:,}. "
                "Give fewer rows, or use return_std."
            )
        return Embeddings(points)


def _noise(noise: Any, response: Response) -> Noise:
    if isinstance(noise, str) and noise == "learn":
        return Noise(parts=(1.0,))
    refusal = InputError("noise must be 'learn', a standard deviation of zero or more, or one for each row.")
    try:
        std = np.broadcast_to(np.asarray(noise, dtype=np.float64), response.values.shape)
    except (TypeError, ValueError):
        raise refusal from None
    if not np.all(np.isfinite(std) & (std >= 0)):
        raise refusal
    return Noise((std / response.scale) ** 2)
