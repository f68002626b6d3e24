"""From the mediators to the outcome: the second study's regression, and a curve that is composed with it."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from meanprocess._types import Array, Indices, Matrix
from meanprocess.causal.estimators._adjustment import (
    NO_SCORES,
    ONE,
    Adjustment,
    Estimates,
    Moments,
    ScoreColumns,
    balanced_normals,
    crossed,
    dose_drift,
    fit,
    known,
    smooth,
    with_propensity_slope,
)
from meanprocess.causal.estimators._scores import LabelScores, Scores
from meanprocess.causal.studies import Population, Study, Variables
from meanprocess.embeddings import Embeddings, Nystroem, choose_landmarks
from meanprocess.kernels import Gaussian, Kernel, Linear, Projected
from meanprocess.process import GAUSSIAN, Family

# Beyond the data, the least error that is allowed for: outcome's standard deviations per mediator's.
_DRIFT = 2.2
# In standard deviations. A smooth function is known this far past its last observation.
_MARGIN = 0.25
_MOST_REFERENCES, _FEWEST_FOR_SPACING, _MOST_SCANNED = 300, 10, 4000
_GRID_POINTS, _ERROR_QUANTILES, _FEWEST_DRAWS = 512, 256, 32
_MOST_CONTEXTS, _CROSSED_POINTS = 128, 400
_FEWEST_VALUES, _FEW_MEDIATORS = 10, 5
_FREE_SLOPE = 3.0


class ObservedRegion:
    """The region that a sample covers.

    >>> ObservedRegion(np.array([[-1.0], [1.0]])).distance(np.array([[0.9], [2.0]]))
    array([0.  , 0.75])
    """

    def __init__(self, seen: Array) -> None:
        self._spread = float(np.sqrt(seen.var(axis=0).mean()))
        seen = seen / self._spread
        self._range = seen.min(axis=0), seen.max(axis=0)
        self._references = tree = KDTree(_spread_out(seen, _MOST_REFERENCES))
        # Points lie far apart in many dimensions, so "far" is judged by the study's own spacing.
        spacing = np.quantile(tree.query(tree.data, k=2)[0][:, 1], 0.9) if tree.n >= _FEWEST_FOR_SPACING else 0.0
        self._reach = max(_MARGIN, float(spacing))

    def distance(self, asked: Array) -> Array:
        """How far each row lies outside, in the sample's standard deviations. Zero inside."""
        asked = asked / self._spread
        from_neighbour = self._references.query(asked)[0] - self._reach
        from_range = np.linalg.norm(asked - asked.clip(*self._range), axis=1) - _MARGIN
        return np.asarray(np.maximum(from_neighbour, from_range).clip(min=0))


def _spread_out(points: Array, count: int) -> Array:
    """Landmarks. Of a large sample, only one point in each small cell is a candidate."""
    if len(points) > _MOST_SCANNED:
        cells = np.round(points * 20) @ np.random.default_rng(0).normal(size=points.shape[1])
        points = points[np.unique(cells, return_index=True)[1]]
    return choose_landmarks(points, count)


class SurrogateIndex:
    """f(y, z) = E[outcome | mediators y, shared adjustment variables z]. Call it with rows of the first study.

    Where the second study has the treatment x, it is f(y, z, x), and y need not carry the whole effect (Athey, Chetty
    and Imbens 2020).
    """

    def __init__(self, first: Study, second: Study, family: Family, *, also_at: Array | None = None) -> None:
        self._width, self._family = second.mediators.points.shape[1], family
        inputs, asked = second.mediators.beside(second.shared), first.mediators.beside(first.shared)
        columns = inputs.columns()
        # It starts short, because a long scale mistakes a wave for noise. But among many columns no row is near
        # another, and a short scale would mistake noise for signal.
        length = 0.7 * max(1.0, len(columns) / _FEW_MEDIATORS)
        kernel = smooth(columns, length, variance=0.5) + Linear(0.05 / len(columns), columns=columns) + ONE
        kernel = with_propensity_slope(kernel, second.mediators, second.shared)
        kernel = _with_shift_slope(kernel, first, second)
        self._dose_columns = inputs.points.shape[1] + np.arange(second.treatment.points.shape[1])
        if second.treatment:
            doses = second.treatment.columns(inputs.points.shape[1])
            # The parts through and around the mediators may all but cancel, so neither slope may be shrunk.
            kernel += Linear(_FREE_SLOPE, columns=columns + doses).fixed()
            kernel += smooth(doses, 1.0, 0.02) * smooth(columns, 1.5, 1.0).fixed()
            inputs, asked = inputs.beside(second.treatment), asked.beside(first.treatment)
        scores, codes = NO_SCORES, second.shared.absorbed
        if codes is not None and codes.any():
            causes, nothing = second.mediators.beside(second.treatment), np.empty((len(second), 0))
            labels = LabelScores(causes, second.shared, nothing, second.outcome, second.weights, family)
            own, theirs = (labels(each.shared, np.empty((len(each), 0))) for each in (second, first))
            scores = ScoreColumns(labels=own.shape[1], leverage=labels.fixed_effects.leverage(second.clusters))
            kernel += Linear(_FREE_SLOPE, columns=[list(inputs.points.shape[1] + np.arange(scores.labels))]).fixed()
            inputs, asked = inputs.beside(Variables.of(own)), asked.beside(Variables.of(theirs))
        self._points = asked.points
        used_at = self._points if also_at is None else np.vstack([self._points, also_at])
        self.posterior = fit(kernel, inputs, known(second.outcome), second, family, used_at=used_at, scores=scores)
        self._region, self._doses_seen = ObservedRegion(second.mediators.points), second.treatment
        self._drift = Nystroem(Gaussian(2.0 * self._width**0.5), _spread_out(used_at[:, : self._width], 16))

    def __call__(self, rows: Indices) -> Estimates:
        return self.at(self._points[rows])

    def at_dose(self, rows: Indices, dose: Array) -> Estimates:
        """With the rows' own mediators, but all at one encoded dose."""
        points = self._points[rows]
        points[:, self._dose_columns] = dose
        return self.at(points)

    def at(self, points: Array) -> Estimates:
        posterior, mediators = self.posterior, points[:, : self._width]
        coordinates, distance = posterior.span(Embeddings(points)), self._region.distance(mediators)
        root = coordinates @ posterior.root
        # A relation that looks straight where it was seen may bend beyond, which no fitted kernel can know.
        lacking = ((_DRIFT * distance) ** 2 - np.einsum("ij,ij->i", root, root)).clip(min=0)
        mean = self._family.mean(posterior.level + coordinates @ posterior.weights[:, 0])
        root = np.hstack([root, self._drift(Embeddings(mediators)) * np.sqrt(lacking)[:, None]])
        root = np.hstack([root, dose_drift(points[:, self._dose_columns], self._doses_seen)])
        root *= self._family.slope(mean)[:, None]
        unsupported = (distance > 0).astype(np.float64)
        return Estimates(mean, np.empty((len(points), 0)), root, root * unsupported[:, None], unsupported, mediators)


def _with_shift_slope(kernel: Kernel, first: Study, second: Study) -> Kernel:
    """Add a wide prior on the slope along which the treatment moves several mediators.

    Shrinking many weak slopes shrinks the effect, which is their sum. If the treatment moves the mediators by Δ, and
    their covariance in the second study is Σ, residuals that are uncorrelated with yᵀΣ⁻¹Δ leave no such bias.
    """
    if len(second.mediators.widths) == 1:
        return kernel
    moved = np.linalg.lstsq(first.treatment.residual(first.adjust), first.mediators.points, rcond=1e-9)[0]
    free = second.mediators.residual(second.shared)
    directions = np.linalg.pinv(free.T @ free / len(free), rcond=1e-6, hermitian=True) @ moved.T
    directions /= (free @ directions).std(axis=0).clip(min=1e-3)
    centre = second.mediators.points.mean(axis=0)
    return kernel + Projected(directions, centre, columns=second.mediators.columns()).fixed()


def can_compose(study: Study, second: Study, family: Family) -> bool:
    """It takes a range of doses, plain rows, and an f of one continuous mediator, which a table can hold."""
    plain = study.clusters is None and not np.ptp(study.weights) and study.adjust.imputations is None
    of_mediator_alone = not (second.shared or second.treatment) and second.shared.absorbed is None
    if not plain or not of_mediator_alone or study.frontdoor or family != GAUSSIAN:
        return False
    parts = (study.treatment, study.mediators)
    return all(part.widths == (1,) and np.unique(part.points).size >= _FEWEST_VALUES for part in parts)


def mediator_grid(study: Study) -> Array:
    """Where to tabulate f. An intervention can take the mediator beyond what was seen."""
    low, high = study.mediators.points.min(), study.mediators.points.max()
    return np.linspace(low - (high - low), high + (high - low), _GRID_POINTS)


class ComposedCurve:
    """A curve that starts from a model of the mediator itself: y = μ(x, z) + ε.

    A mediator often follows the dose simply while the outcome follows the mediator in a wave or a step. Regressing
    their composition throws that simplicity away, most of all at the pairs (x, z) that an intervention asks about and
    the data lack. So the first guess is f̃(μ), where f̃(m) is the mean of f(m + ε). A further regression finds what the
    guess misses, so the model need not be true.
    """

    def __init__(self, scores: Scores, index: SurrogateIndex) -> None:
        study = scores.study
        rng, mediator, doses = np.random.default_rng(0), study.mediators.points[:, 0], study.treatment.points
        self._grid, self._centre, self._scale = mediator_grid(study), mediator.mean(), mediator.std()
        asked = rng.uniform(1.1 * doses.min(), 1.1 * doses.max(), _CROSSED_POINTS)
        used_at = np.column_stack([asked, rng.choice(study.adjust.points, _CROSSED_POINTS)])
        response = known((mediator - self._centre) / self._scale)
        self._model = model = Adjustment(
            study.treatment, study.adjust, response, study, direct=True, scores=scores.columns, used_at=used_at
        ).posterior
        self._draws = model.weights[:, :1] + model.root @ balanced_normals(len(model.root), _FEWEST_DRAWS, rng)

        errors = self._scale * model.residuals
        typical = np.quantile(errors, (np.arange(_ERROR_QUANTILES) + 0.5) / _ERROR_QUANTILES)
        typical += errors.mean() - typical.mean()
        plain = index.at(self._grid[:, None])
        self._smoothed = plain.mapped(self._averaging(self._grid[:, None] + typical))
        smoothed = np.column_stack(self._smoothed)
        tables = np.vstack([np.column_stack(plain), -smoothed, -np.gradient(smoothed, self._grid, axis=0)])

        def remainder(rows: Indices) -> Estimates:
            """f(y) less the guess, and less the first-order effect of ε, which the draws of μ already count."""
            seen, fitted = (self._averaging(each[:, None]) for each in (mediator[rows], mediator[rows] - errors[rows]))
            return plain.like(sparse.hstack([seen, fitted, fitted * errors[rows, None]], format="csr") @ tables)

        self.remainder = Adjustment(
            study.treatment, study.adjust, remainder, study, direct=False, scores=scores.columns
        )

    def moments(self, doses: Array, population: Population) -> Moments:
        units = population.derived(self._subsample)
        contexts, shares = units.covariates.points, units.weights
        weights, by_draw, by_unit = [], [], []
        for dose in doses:
            means = self._mediators(dose[None], contexts)
            guesses = self._interpolated(means)
            weights.append(self._histogram(means, shares))
            by_draw.append(shares @ guesses)
            by_unit.append(guesses.mean(axis=1))
        departures = np.array(by_unit) - (np.array(by_unit) @ shares)[:, None]
        sampling = departures * np.sqrt(shares) * np.linalg.norm(population.weights) * (population.rows is not None)
        rest, left_out = self.remainder.with_left_out(doses, population)
        return Moments.of(self._whole(np.array(weights), np.array(by_draw), rest).widened(sampling), left_out)

    def for_each(self, doses: Array, contexts: Array) -> tuple[Estimates, Array]:
        means, (rest, left_out) = self._mediators(doses, contexts), self.remainder.for_each(doses, contexts)
        return self._whole(self._averaging(means), self._interpolated(means), rest), left_out

    def _whole(self, weights: Matrix, by_draw: Array, rest: Estimates) -> Estimates:
        # Both parts rest on the same f, so their errors from the second study add before they are squared.
        whole = self._smoothed.mapped(weights)._replace(first=np.zeros_like(rest.first)).plus(rest)
        return whole.widened((by_draw - by_draw.mean(axis=1, keepdims=True)) / by_draw.shape[1] ** 0.5)

    def _subsample(self, population: Population) -> Population:
        """An even sample along the context's own effect on the mediator."""
        along = self._model.mean(crossed(np.zeros((1, 1)), population.covariates.points))
        return population.subsample(_MOST_CONTEXTS if population.covariates else 1, along)

    def _mediators(self, doses: Array, contexts: Array) -> Array:
        """Draws of μ, in columns. Every dose and context sees the same draws of the function."""
        coordinates = self._model.span(Embeddings(crossed(doses, contexts)))
        return np.asarray(self._centre + self._scale * (coordinates @ self._draws))

    def _cells(self, values: Array) -> tuple[Indices, Array]:
        """The grid point to the left of each value, and how far the value is towards the next."""
        grid = self._grid
        position = ((values - grid[0]) / (grid[1] - grid[0])).clip(0, grid.size - 1 - 1e-9)
        left = position.astype(np.intp)
        return left, position - left

    def _interpolated(self, values: Array) -> Array:
        left, share = self._cells(values)
        return np.asarray(self._smoothed.mean[left] + share * np.diff(self._smoothed.mean)[left])

    def _histogram(self, values: Array, shares: Array) -> Array:
        """The weights on the grid that average a function over all `values`, whose rows have these `shares`."""
        left, share = self._cells(values)
        mass = np.repeat(shares / values.shape[1], values.shape[1])
        whole, moved = (np.bincount(left.ravel(), each, self._grid.size) for each in (mass, mass * share.ravel()))
        return np.asarray(whole - moved + np.roll(moved, 1))

    def _averaging(self, values: Array) -> Matrix:
        """The weights on the grid that average a function over each row of `values`, by linear interpolation."""
        (left, share), (n_rows, count) = self._cells(values), values.shape
        entries, columns = np.hstack([1 - share, share]).ravel() / count, np.hstack([left, left + 1]).ravel()
        weights = sparse.csr_array((entries, columns, 2 * count * np.arange(n_rows + 1)), (n_rows, self._grid.size))
        return weights if count == 1 else weights.toarray()
