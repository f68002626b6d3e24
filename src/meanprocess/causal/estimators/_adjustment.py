"""The g-formula: regress a response on a cause and its context, and average over the context.

The response may itself be an estimate, so one such regression can be handed to the next.
"""

from collections.abc import Callable
from functools import reduce
from itertools import combinations
from operator import add
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy import sparse

from meanprocess._types import Array, Indices, Matrix
from meanprocess.causal.studies import Population, Study, Variables
from meanprocess.embeddings import Embeddings, Nystroem, bag_weights, choose_landmarks, inner
from meanprocess.kernels import Constant, Kernel, Linear, Matern52, Projected
from meanprocess.linalg import eigen
from meanprocess.process import BERNOULLI, GAUSSIAN, Family, LandmarkPosterior, Sample, regress

ONE = Constant().fixed()
_MOST_BAGS, _MOST_SUBSAMPLED, _MOST_EXACT, _MOST_ANCHORS = 400, 4000, 500, 100
_ROWS_EVALUATED_ONCE = 4096
_FEW_COLUMNS = 0.5
# Prior variances along the propensity: of its slope, and of curves in it as a share of the unexplained variance. That
# share costs a study of hundreds little precision, and one of ten thousand overrules it.
_FREE_SLOPE, _BALANCING = 10.0, 0.02
# No fitted kernel can know what happens where there are no data. So a curve has this much more error outside the
# doses seen, in the outcome's standard deviations for each of the dose's.
_DOSE_DRIFT = 0.25


class Estimates(NamedTuple):
    """Jointly normal quantities, one for each row of every member.

    All the members are linear in the quantities, so a weighted sum of rows estimates that weighted sum.

    Attributes
    ----------
    mean : ndarray of shape (n,)
    first, second : ndarray of shape (n, rank)
        Roots R of the covariance RRᵀ that each study's uncertainty adds.
    beyond : ndarray of shape (n, rank)
        The part of `second` that comes from mediator values which the second study lacks.
    unsupported : ndarray of shape (n,)
        The share of the mediators that have such values.
    mediators : ndarray of shape (n, n_mediator_columns)
        The mediators' mean.
    """

    mean: Array
    first: Array
    second: Array
    beyond: Array
    unsupported: Array
    mediators: Array

    @classmethod
    def known(cls, values: Array) -> "Estimates":
        nothing = np.empty((len(values), 0))
        return cls(values, nothing, nothing, nothing, np.zeros(len(values)), nothing)

    def like(self, table: Array) -> "Estimates":
        """The estimates in a table that has these members side by side."""
        ends = np.cumsum([1 if member.ndim == 1 else member.shape[1] for member in self])
        mean, first, second, beyond, unsupported, mediators = np.split(table, ends[:-1], axis=1)
        return Estimates(mean[:, 0], first, second, beyond, unsupported[:, 0], mediators)

    def mapped(self, matrix: Matrix) -> "Estimates":
        return Estimates(*(matrix @ member for member in self))

    def plus(self, other: "Estimates") -> "Estimates":
        return Estimates(*map(np.add, self, other))

    def widened(self, *roots: Array) -> "Estimates":
        """With further uncertainty from the first study."""
        return self._replace(first=np.hstack([self.first, *roots]))


# The estimates at some of a study's rows. All rows at once might not fit in memory.
Response: TypeAlias = Callable[[Indices], Estimates]


class Moments(NamedTuple):
    """A curve at some doses. Its covariance comes in three parts: from each study alone, and from both at once.

    The last axes are the doses'. Any before them count separate units.
    """

    mean: Array
    first: Array
    second: Array
    both: Array
    beyond: Array
    unsupported: Array

    @classmethod
    def of(cls, found: Estimates, left_out: Array) -> "Moments":
        """`left_out` is a further covariance from the first study, and sets the shape."""
        shape = left_out.shape[:-1]
        first, second, beyond = (outer(root.reshape(*shape, root.shape[1])) for root in found[1:4])
        unsupported = found.unsupported.reshape(shape).clip(0, 1)
        return cls(found.mean.reshape(shape), first + left_out, second, np.zeros_like(first), beyond, unsupported)

    @property
    def covariance(self) -> Array:
        return self.first + self.second + self.both


def outer(root: Array) -> Array:
    return np.asarray(root @ root.swapaxes(-1, -2))


class ScoreColumns(NamedTuple):
    """How many scores of each kind end a context, in this order.

    `unexplained` is the variance that straight lines leave in the response, on the link's scale. `leverage` is each
    row's on its labels' scores.
    """

    propensities: int = 0
    levels: int = 0
    modifiers: int = 0
    labels: int = 0
    unexplained: float = 1.0
    leverage: Array | None = None

    @property
    def total(self) -> int:
        return self.propensities + self.levels + self.modifiers + self.labels


NO_SCORES = ScoreColumns()


class Curve(Protocol):
    """A fitted dose-response curve, on standardised scales."""

    def moments(self, doses: Array, population: Population) -> Moments:
        """At encoded doses of shape (n_doses, n_treatment_columns)."""


def known(values: Array) -> Response:
    return lambda rows: Estimates.known(values[rows])


def fit(
    kernel: Kernel,
    inputs: Variables,
    response: Response,
    study: Study,
    family: Family = GAUSSIAN,
    *,
    used_at: Array | None = None,
    scores: ScoreColumns = NO_SCORES,
) -> LandmarkPosterior:
    """Regress a response on some of a study's variables. More variables get more rows to learn from."""
    count, layout = len(inputs), response(np.arange(min(len(inputs), _ROWS_EVALUATED_ONCE)))
    table = np.column_stack(layout)
    treatment = study.treatment
    arms = [treatment.points[:, group].argmax(axis=1) for group in treatment.columns() if len(group) > 1]
    events = [np.nan_to_num(study.outcome) > 0] if family == BERNOULLI and not layout.second.size else []
    sample = Sample(
        points=inputs.points,
        values=table.__getitem__ if len(table) == count else lambda rows: np.column_stack(response(rows)),
        n_uncertain=layout.first.shape[1] + layout.second.shape[1],
        at=lambda rows: inputs.take(rows).embeddings(),
        noise_parts=tuple(inputs.blanks()),
        strata=reduce(lambda codes, more: codes * (more.max() + 1) + more, [*arms[:3], *events], np.zeros(count, int)),
        weights=study.weights,
        clusters=study.clusters,
        leverage=scores.leverage,
    )
    rows = int(np.clip(110 * (len(inputs.widths) - scores.total) ** 0.5, 160, 400))
    landmarks = int(np.clip((4e9 / count) ** 0.5, 300, 1000))
    return regress(kernel, sample, family, rows=rows, batches=4, landmarks=landmarks, used_at=used_at)


def smooth(columns: list[list[int]], length: float, variance: float) -> Kernel:
    # Distances grow with the root of the number of variables.
    return Matern52(np.full(len(columns), length * len(columns) ** 0.5), variance=variance, columns=columns)


def prior_terms(
    cause: Variables, context: Variables, *, direct: bool, scores: ScoreColumns = NO_SCORES
) -> list[tuple[Kernel, Kernel]]:
    """The kernel as a sum of (a kernel of the cause) × (one of the context), for points with the two in that order.

    The search starts from these values, and is drawn to them. A learned prior can shrink a small, real effect to
    nothing, so arms always have a wide and fixed one. So has the slope of a dose where the response is measured
    `direct`ly: through a surrogate index that bends, a free slope would be carried far beyond where it holds.
    """
    causes, contexts = cause.columns(), context.columns(cause.points.shape[1])
    n_covariates = len(contexts) - scores.total
    contexts, scored = contexts[:n_covariates], [group[0] for group in contexts[n_covariates:]]
    has_arms = max(cause.widths) > 1
    slope = Linear(1.0, columns=causes).fixed() if has_arms or direct else Linear(0.01, columns=causes)
    pairs = [(Linear(0.3, columns=[a]) * Linear(columns=[b])).fixed() for a, b in combinations(causes, 2)]
    straight, of_cause = reduce(add, pairs if direct or has_arms else [], ONE + slope), smooth(causes, 1.0, 0.3)
    of_scores = _score_terms(slope, causes, contexts, scored, scores)
    if not contexts:
        return [(straight + of_cause, ONE), *of_scores]
    # Shrinking the confounders' slopes would leave some of their effect with the cause.
    slopes, of_context = Linear(0.3 / len(contexts), columns=contexts).fixed(), smooth(contexts, 1.5, 0.3)
    slopes = with_propensity_slope(slopes, cause, context.select(range(len(contexts))))
    if len(causes) == 1 and has_arms:
        # A constant effect, a baseline that each arm may bend, and an effect that varies with modifiers of its own.
        modifiers = Linear(np.full(len(contexts), 0.01 / len(contexts)), columns=contexts) + smooth(
            contexts, 1.5, 0.003
        )
        by_arm = Linear(np.full(cause.widths[0], 0.2), columns=causes[0])
        terms = [(straight, ONE), (ONE, slopes), (ONE + by_arm, of_context), (slope, modifiers)]
    elif direct:
        terms = [(straight + of_cause, ONE), (ONE, slopes), (ONE + smooth(causes, 1.0, 0.3), of_context)]
    else:
        terms = [(straight, ONE), (ONE, slopes), (of_cause, of_context)]
    return terms + of_scores


def _score_terms(
    slope: Kernel, causes: list[list[int]], covariates: list[list[int]], columns: list[int], scores: ScoreColumns
) -> list[tuple[Kernel, Kernel]]:
    """The priors along the propensities are fixed: evidence from a few rows would drop a bias that many rows reveal."""
    propensities, levels, modifiers, labels = (
        each.tolist() for each in np.split(np.array(columns, int), np.cumsum(scores[:3]))
    )
    terms: list[tuple[Kernel, Kernel]] = []
    if free := propensities + labels:
        terms.append((ONE, Linear(_FREE_SLOPE, columns=[free]).fixed()))
    if propensities:
        # The weights of the ATE, the ATT and a dose curve are each a function of the cause and the propensity.
        curve = Matern52(1.0, variance=_BALANCING * scores.unexplained, columns=[propensities])
        terms.append(((ONE + Matern52(1.5, columns=causes)).fixed(), curve.fixed()))
        # Those of a table or a subgroup also vary with the covariates.
        tilt = Linear(_BALANCING * scores.unexplained / len(covariates), columns=covariates) * Linear(
            columns=[propensities]
        )
        terms.append((ONE, tilt.fixed()))
    if levels:
        terms.append((ONE, Linear(np.full(len(levels), 0.05), columns=levels)))
    if modifiers:
        terms.append((slope, Linear(0.005, columns=[modifiers])))
    return terms


def with_propensity_slope(kernel: Kernel, cause: Variables, confounders: Variables) -> Kernel:
    """Add a wide prior on the slope along the least-squares prediction of the cause from many confounders.

    What is left of the cause is then orthogonal to every confounder, so shrinking their slopes cannot move its own.
    For a label such as a site, that prediction is the site's mean treatment: Mundlak's device.
    """
    # The bias from shrinking, in standard errors, goes as the number of columns over the root of the number of rows.
    if confounders.points.shape[1] <= _FEW_COLUMNS * len(cause) ** 0.5:
        return kernel
    centre = confounders.points.mean(axis=0)
    centred = confounders.points - centre
    directions = np.linalg.lstsq(centred, cause.points - cause.points.mean(axis=0), rcond=1e-9)[0]
    # In an exactly balanced design the prediction is only rounding error, and stays that small.
    directions /= (centred @ directions).std(axis=0).clip(min=1e-3)
    return kernel + Projected(directions, centre, columns=confounders.columns(cause.points.shape[1])).fixed()


class _Averaged(NamedTuple):
    """A population in `bags`, with their `shares`, and each term's kernel between the bags and the landmarks.

    `scatter` takes the bags' departures from their average to a root of its sampling variance.
    """

    bags: Embeddings
    shares: Array
    by_term: list[Array]
    scatter: Matrix


class Adjustment:
    """g(x) = Σⱼ wⱼ m(h(x, zⱼ)), where h regresses the response on the cause x and the context z, and m undoes the link.

    Each term of the kernel is a product, so the context's factor is evaluated once and serves every x. Linearised, g(x)
    is h at one embedding, with the weights wⱼ m′.
    """

    def __init__(
        self,
        cause: Variables,
        context: Variables,
        response: Response,
        study: Study,
        family: Family = GAUSSIAN,
        *,
        direct: bool,
        scores: ScoreColumns = NO_SCORES,
        used_at: Array | None = None,
    ) -> None:
        self._causes, self._family, self._layout = cause.points, family, response(np.arange(1))
        terms = prior_terms(cause, context, direct=direct, scores=scores)
        kernel = reduce(add, (of_cause * of_context for of_cause, of_context in terms))
        self.posterior = fit(kernel, cause.beside(context), response, study, family, used_at=used_at, scores=scores)
        factors = [factor for term in terms for factor in term]
        learned = np.split(self.posterior.span.kernel.theta, np.cumsum([factor.theta.size for factor in factors]))
        factors = [factor.with_theta(theta) for factor, theta in zip(factors, learned, strict=False)]
        self._of_cause, self._of_context = factors[::2], factors[1::2]
        self._spans: list[Nystroem] = []

    def estimates(self, causes: Array, population: Population) -> Estimates:
        """All of g's uncertainty but what the landmarks leave out."""
        return self._query(causes, population)[0]

    def moments(self, doses: Array, population: Population) -> Moments:
        return Moments.of(*self.with_left_out(doses, population))

    def with_left_out(self, causes: Array, population: Population) -> tuple[Estimates, Array]:
        """The estimates, and the prior covariance that the landmarks do not span, which no data have reduced."""
        found, coordinates, pulls = self._query(causes, population)
        return found, self._prior(causes, pulls, causes, pulls, population) - outer(coordinates)

    def for_each(self, doses: Array, contexts: Array) -> tuple[Estimates, Array]:
        """The same for each unit at each dose, with a left-out covariance of shape (n_units, n_doses, n_doses)."""
        posterior, points = self.posterior, crossed(doses, contexts)
        coordinates = posterior.span(Embeddings(points))
        mean = self._family.mean(posterior.level + coordinates @ posterior.weights[:, 0])
        slopes = self._family.slope(mean)[:, None]
        coordinates = coordinates * slopes
        prior = sum(
            of_context.diag(points[:: len(doses)])[:, None, None] * of_cause(doses)
            for of_cause, of_context in zip(self._of_cause, self._of_context, strict=True)
        )
        shape = len(contexts), len(doses), -1
        left_out = prior * outer(slopes.reshape(shape)) - outer(coordinates.reshape(shape))
        return self._estimates(mean, coordinates), left_out

    def as_response(self, population: Population) -> Response:
        """g at each row's own cause, for a further regression."""
        anchors = choose_landmarks(self._causes, _MOST_ANCHORS)
        _, at_anchors, anchor_pulls = self._query(anchors, population)
        spectrum, directions = eigen(self.with_left_out(anchors, population)[1])
        whitener = directions[:, spectrum > 1e-7] / np.sqrt(spectrum[spectrum > 1e-7])

        def response(rows: Indices) -> Estimates:
            found, coordinates, pulls = self._query(self._causes[rows], population)
            prior = self._prior(self._causes[rows], pulls, anchors, anchor_pulls, population)
            return found.widened((prior - coordinates @ at_anchors.T) @ whitener)

        return response

    def _estimates(self, mean: Array, coordinates: Array) -> Estimates:
        found = self._layout.like(coordinates @ self.posterior.weights)
        return found._replace(mean=mean).widened(coordinates @ self.posterior.root)

    def _query(self, causes: Array, population: Population) -> tuple[Estimates, Array, Array]:
        """The estimates, their embeddings' coordinates, and those embeddings' weights on the population's bags."""
        posterior, (_, shares, by_term, scatter) = self.posterior, population.derived(self._bagged)
        landmarks = posterior.span.landmarks.points[:, : causes.shape[1]]
        terms = [(of_cause(causes, landmarks), each) for of_cause, each in zip(self._of_cause, by_term, strict=True)]
        alpha = posterior.alpha
        latent = reduce(add, ((cause * alpha) @ context.T for cause, context in terms))
        by_bag = self._family.mean(posterior.level + latent)
        mean = by_bag @ shares
        pulls = shares[None] if self._family == GAUSSIAN else shares * self._family.slope(by_bag)
        coordinates = sum(cause * (pulls @ context) for cause, context in terms) @ posterior.span.factor.whitener.T
        return self._estimates(mean, coordinates).widened((by_bag - mean[:, None]) @ scatter), coordinates, pulls

    def _prior(self, a: Array, pulls_a: Array, b: Array, pulls_b: Array, population: Population) -> Array:
        bags, _, by_term, _ = population.derived(self._bagged)
        if len(bags.points) <= _MOST_EXACT:
            products = [pulls_a @ inner(kernel, bags) @ pulls_b.T for kernel in self._of_context]
        else:
            # Exact products would need every pair of rows. Those of their projections are all but the same.
            landmarks = self.posterior.span.landmarks.points
            self._spans = self._spans or [Nystroem(kernel, landmarks) for kernel in self._of_context]
            products = [
                (pulls_a @ each @ span.factor.whitener.T) @ (pulls_b @ each @ span.factor.whitener.T).T
                for span, each in zip(self._spans, by_term, strict=True)
            ]
        return np.asarray(sum(kernel(a, b) * each for kernel, each in zip(self._of_cause, products, strict=True)))

    def _bagged(self, whole: Population) -> _Averaged:
        """Without a link an average over bags of units is exact. With one, each unit is its own bag."""
        population, width = whole, self._causes.shape[1]
        if self._family != GAUSSIAN and len(whole.weights) > _MOST_SUBSAMPLED:
            typical = self.posterior.mean(crossed(self._causes.mean(axis=0, keepdims=True), whole.covariates.points))
            population = whole.subsample(_MOST_SUBSAMPLED, along=typical)
        count = len(population.weights)
        units = np.arange(count) if population.clusters is None else population.clusters
        # Independent parts of the sample, whose scatter shows the error of averaging over it.
        parts = np.unique(
            np.random.default_rng(0).permutation(units.max() + 1)[units] % _MOST_BAGS, return_inverse=True
        )[1]
        bags = parts if self._family == GAUSSIAN else np.arange(count)
        shares = np.bincount(bags, population.weights).astype(np.float64)
        rows = Variables(np.zeros((count, width)), (width,)).beside(population.covariates).embeddings()
        averaging = bag_weights(bags, population.weights)
        at = Embeddings(rows.points, averaging if rows.weights is None else averaging @ rows.weights)
        size = float(whole.rows is not None)
        if whole.clusters is None:
            size *= np.linalg.norm(whole.weights) / np.linalg.norm(population.weights)
        scatter = sparse.csr_array((size * population.weights, (bags, parts)))
        by_term = [inner(kernel, at, self.posterior.span.landmarks) for kernel in self._of_context]
        return _Averaged(at, shares, by_term, scatter)


def dose_drift(doses: Array, seen: Variables) -> Array:
    """A root of the covariance that comes from carrying a curve to doses that were not `seen`."""
    beyond = doses - doses.clip(seen.points.min(axis=0), seen.points.max(axis=0))
    # Halfway between two arms is as unknown as half a standard deviation beyond them.
    arms = [column for group in seen.columns() if len(group) > 1 for column in group]
    between = np.minimum(doses[:, arms], 1 - doses[:, arms]).clip(min=0)
    return np.asarray(_DOSE_DRIFT * np.hstack([beyond.clip(min=0), beyond.clip(max=0), between]))


def balanced_normals(size: int, fewest_pairs: int, rng: np.random.Generator) -> Array:
    """Draws, in columns, whose mean is exactly zero and whose covariance is exactly the identity."""
    count = max(fewest_pairs, size)
    half = np.linalg.qr(rng.normal(size=(count, size)))[0].T * count**0.5
    return np.hstack([half, -half])


def crossed(doses: Array, contexts: Array) -> Array:
    """Every dose for the first context, then every dose for the second, and so on."""
    return np.hstack([np.tile(doses, (len(contexts), 1)), np.repeat(contexts, len(doses), axis=0)])
