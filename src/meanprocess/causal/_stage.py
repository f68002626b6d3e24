"""The first study: a response under an intervention on one cause, averaged over its context."""

from typing import NamedTuple

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.causal._estimates import Estimates, Moments, Response
from meanprocess.causal._priors import factors, stage_kernel
from meanprocess.causal._regression import regress
from meanprocess.causal._variables import Variables
from meanprocess.embeddings import Embeddings, Nystroem, bag_weights, choose_landmarks, inner
from meanprocess.kernels import Kernel

_MOST_BAGS, _MOST_ANCHORS = 400, 100


class _Term(NamedTuple):
    """One product in the kernel, with its context's factor averaged over the study.

    That average is an embedding. It has values at the landmarks, a squared norm, and an error from sampling.
    """

    of_cause: Kernel
    at_landmarks: Array
    squared_norm: float
    sampling_root: Array


class Stage:
    """g(x) = meanⱼ h(x, zⱼ), where h regresses the response on the cause x and the context z.

    Each term of the kernel is a product, so the average over z is taken once and serves every x.
    """

    def __init__(
        self,
        cause: Variables,
        context: Variables,
        response: Response,
        clusters: Indices | None,
        rng: np.random.Generator,
        *,
        free_slope: bool = False,
    ) -> None:
        self._causes, points = cause.points, cause.beside(context).points
        self.regression = regress(stage_kernel(cause, context, free_slope=free_slope), points, response, clusters, rng)
        span, bags = self.regression.span, _bags(len(points), clusters, rng)
        sample, shares = Embeddings(points, bag_weights(bags, np.ones(bags.size))), np.bincount(bags) / bags.size
        alpha = span.factor.whitener.T @ self.regression.weights.mean

        def averaged(of_cause: Kernel, of_context: Kernel) -> _Term:
            by_bag = inner(of_context, sample, span.landmarks)
            average = shares @ by_bag
            # The exact norm would need every pair of rows. Its projection on the landmarks is all but the same.
            coordinates = Nystroem(of_context, span.landmarks.points).factor.whitener @ average
            sampling_root = alpha[:, None] * (by_bag - average).T * shares
            return _Term(of_cause, average, float(coordinates @ coordinates), sampling_root)

        self._terms = [averaged(*pair) for pair in factors(span.kernel)]

    def estimates(self, causes: Array) -> Estimates:
        """All of g's uncertainty but `left_out`."""
        coordinates = self._coordinates(causes)
        sampling = np.sum([self._beside_landmarks(term, causes) @ term.sampling_root for term in self._terms], axis=0)
        return self.regression.weights.mapped(coordinates).widened(coordinates @ self.regression.root, sampling)

    def left_out(self, a: Array, b: Array) -> Array:
        """The prior covariance that the landmarks do not span, which no data have reduced."""
        prior = sum(term.squared_norm * term.of_cause(a, b) for term in self._terms)
        return np.asarray(prior - self._coordinates(a) @ self._coordinates(b).T)

    def moments(self, doses: Array) -> Moments:
        return Moments.of(self.estimates(doses), self.left_out(doses, doses))

    def as_response(self) -> Response:
        """g at each row's own cause, for a further stage to regress on."""
        anchors = choose_landmarks(self._causes, _MOST_ANCHORS)
        spectrum, directions = np.linalg.eigh(self.left_out(anchors, anchors))
        whitener = directions[:, spectrum > 1e-7] / np.sqrt(spectrum[spectrum > 1e-7])

        def response(rows: Indices) -> Estimates:
            return self.estimates(self._causes[rows]).widened(self.left_out(self._causes[rows], anchors) @ whitener)

        return response

    def _beside_landmarks(self, term: _Term, causes: Array) -> Array:
        return term.of_cause(causes, self.regression.span.landmarks.points[:, : causes.shape[1]])

    def _coordinates(self, causes: Array) -> Array:
        cross = sum(self._beside_landmarks(term, causes) * term.at_landmarks for term in self._terms)
        return np.asarray(cross @ self.regression.span.factor.whitener.T)


def _bags(n_rows: int, clusters: Indices | None, rng: np.random.Generator) -> Indices:
    """Independent parts of the sample, whose scatter shows the error of averaging over it."""
    units = np.arange(n_rows) if clusters is None else clusters
    return np.asarray(rng.permutation(units.max() + 1)[units] % _MOST_BAGS)
