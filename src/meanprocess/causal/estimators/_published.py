"""IME, IMP, BayesIME and BayesIMP (Chau, Ton, González, Teh and Sejdinovic 2021).

y is the first study's mediators and ỹ the second's. K is the Gaussian kernel's matrix, and R its nuclear dominant's.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from meanprocess._types import Array, Mask
from meanprocess.causal.estimators._adjustment import ONE, Curve, Moments, fit, known
from meanprocess.causal.estimators._mediation import ObservedRegion
from meanprocess.causal.studies import Population, Studies, Study, Variables
from meanprocess.embeddings import Embeddings, choose_landmarks
from meanprocess.errors import InputError
from meanprocess.kernels import Constant, Gaussian, Kernel, NuclearDominant
from meanprocess.linalg import DenseFactor
from meanprocess.process import Batch, LandmarkPosterior, Noise, Posterior, Process, conditional_weights, learn

MOST_ROWS, MOST_LANDMARKS = 2000, 300
_DRAWS = 400


class Weights(NamedTuple):
    """The paper's β(x), of shape (n_rows, n_doses), and its F(x, x′) and G(x, x′)."""

    beta: Array
    prior: Array
    explained: Array


def thinned(kernel: Kernel, points: Array) -> Array:
    """The points on which the kernel's matrix can be inverted. On all of them it is numerically singular."""
    return choose_landmarks(points, MOST_LANDMARKS, kernel, enough=1e-8 * float(kernel.diag(points).max()))


class InterventionalEmbedding:
    """μ(x) = Σᵢ βᵢ(x) k(·, yᵢ) for the mediators y under do(x). `prior` is the nuclear dominant kernel of k."""

    def __init__(self, study: Study, mediators: Array, prior: NuclearDominant) -> None:
        self._treatment = treatment = study.treatment.points
        context = study.adjust.beside(study.frontdoor)
        points = study.treatment.beside(context).points
        of_treatment = _gaussian(study.treatment, 1.0)
        of_context = _gaussian(context, 1.0, start=treatment.shape[1]) if context else ONE
        self._posterior = _fit(of_treatment * of_context, points, mediators, prior)
        kernel = self._posterior.kernel
        self._of_treatment = of_treatment.with_theta(kernel.theta[: of_treatment.theta.size])
        self._of_context = of_context.with_theta(kernel.theta[of_treatment.theta.size :])(points)
        self._door = None
        if study.frontdoor:
            door = study.frontdoor.points
            door_prior = NuclearDominant(door.shape[1] ** 0.5, reach=float(np.abs(door).max()))
            self._door = _fit(Gaussian(), treatment, door, door_prior)

    def weights(self, doses: Array) -> Weights:
        if self._door is None:
            cross = self._of_treatment(self._treatment, doses) * self._of_context.mean(axis=1, keepdims=True)
            prior = self._of_treatment(doses) * self._of_context.mean()
        else:
            of_treatment = self._of_treatment(self._treatment)
            gamma = conditional_weights(self._door, Embeddings(doses)).T
            cross = of_treatment.mean(axis=1, keepdims=True) * (self._of_context @ gamma)
            prior = of_treatment.mean() * gamma.T @ self._of_context @ gamma
        beta = self._posterior.with_values(cross).alpha
        return Weights(beta, prior, cross.T @ beta)


def _gaussian(variables: Variables, length: float, start: int = 0) -> Kernel:
    count = len(variables.widths)
    return Gaussian(np.full(count, length * count**0.5), columns=variables.columns(start))


def _fit(kernel: Kernel, inputs: Array, outputs: Array, prior: NuclearDominant) -> Posterior:
    """Maximise −(c/2) log|Σ| − ½ tr(Σ⁻¹ K R⁻¹ K), where c counts the landmarks at which the embedding is seen."""
    landmarks = thinned(prior, outputs)
    whitened = Gaussian(prior.length_scale)(outputs, landmarks) @ DenseFactor(prior(landmarks)).whitener.T
    # The size of R grows as a power of the number of columns, and would put the best fit outside the search's bounds.
    size = float(np.sqrt(np.mean(whitened**2) * whitened.var(axis=0).mean())) or 1.0
    observed = Batch(Embeddings(inputs), whitened / size**0.5, Noise(parts=(1.0,)))
    process, _ = learn(Process(kernel, noise_scales=(0.1,)), [observed], tolerance=0.1)
    fitted = process.kernel.with_theta(process.kernel.theta + np.log(size) * (np.arange(kernel.theta.size) == 0))
    return Process(fitted).condition(observed.at, whitened, Noise(size * process.noise_scales[0]))


class Parts(NamedTuple):
    """A curve's mean, and its covariance by source."""

    mean: Array
    first: Array
    second: Array
    both: Array


class IME:
    """Ridge regression in both studies: a curve with no spread."""

    def __init__(self, first: Study, second: Study) -> None:
        self.asked = first.mediators.beside(first.shared).points
        self.seen = second.mediators.beside(second.shared).points
        self._reach = float(np.abs(np.vstack([self.asked, self.seen])).max())
        observed = Batch(Embeddings(self.seen), second.outcome, Noise(parts=(1.0,)))
        width = self.seen.shape[1]
        starts = [self._outcome_prior(np.full(width, scale * width**0.5)) for scale in (0.3, 1.0)]
        fits = [learn(Process(start, noise_scales=(0.2,)), [observed], tolerance=0.1) for start in starts]
        process = max(fits, key=lambda each: each[1])[0]
        self.index = process.condition(*observed[:3])
        length_scale = np.exp(process.kernel.theta[1:])
        self.k, self.r = Gaussian(length_scale), NuclearDominant(length_scale, reach=self._reach)
        self.embedding = InterventionalEmbedding(first, self.asked, self.r)
        self._unsupported = ObservedRegion(second.mediators.points).distance(first.mediators.points) > 0

    def _outcome_prior(self, length_scale: Array) -> Kernel:
        return Gaussian(length_scale)

    def moments(self, doses: Array, population: Population) -> Moments:
        weights = self.embedding.weights(doses)
        parts = self._parts(weights)
        # These methods do not trace their variance to its source, so all of it may come from beyond the support.
        return Moments(*parts, parts.first + parts.second + parts.both, (self._unsupported @ weights.beta).clip(0, 1))

    def _parts(self, weights: Weights) -> Parts:
        nothing = np.zeros_like(weights.prior)
        return Parts(weights.beta.T @ self.index.mean(Embeddings(self.asked)), nothing, nothing, nothing)

    def embedding_at(self, points: Array, weights: Weights) -> tuple[Array, Array, Array]:
        """The Bayesian embedding's posterior mean at `points`, and A and B in its covariance F A − G B."""
        landmarks = thinned(self.r, self.asked)
        whitener = DenseFactor(self.r(landmarks)).whitener
        cross = self.r(points, landmarks) @ whitener.T
        return cross @ (whitener @ self.k(landmarks, self.asked) @ weights.beta), self.r(points), cross @ cross.T


class IMP(IME):
    """A Gaussian process in the second study: only its uncertainty counts."""

    def _parts(self, weights: Weights) -> Parts:
        return super()._parts(weights)._replace(second=self.index.covariance(Embeddings(self.asked, weights.beta.T)))


class BayesIME(IME):
    """A Bayesian embedding in the first study: only its uncertainty counts."""

    def _parts(self, weights: Weights) -> Parts:
        # The ridge estimate of f is Σⱼ aⱼ k(·, ỹⱼ), so g is Σⱼ aⱼ μ(ỹⱼ).
        a = self.index.alpha * np.exp(self.index.kernel.theta[0])
        mean, whole, spanned = self.embedding_at(self.seen, weights)
        first = (a @ whole @ a) * weights.prior - (a @ spanned @ a) * weights.explained
        return Parts(a @ mean, first, np.zeros_like(first), np.zeros_like(first))


class BayesIMP(IME):
    """Both at once: g = f(ŷ)ᵀ K⁻¹ μ(ŷ) at landmarks ŷ from both studies, a bilinear form in two normal vectors."""

    def _outcome_prior(self, length_scale: Array) -> Kernel:
        kernel = NuclearDominant(length_scale, reach=self._reach)
        return kernel * Constant(1 / kernel(0 * self.seen[:1]).item()).fixed()

    def _parts(self, weights: Weights) -> Parts:
        landmarks = thinned(self.r, np.vstack([self.asked, self.seen]))
        inverse = DenseFactor(self.k(landmarks)).inverse
        f_mean = inverse @ self.index.mean(Embeddings(landmarks))
        f_covariance = inverse @ self.index.covariance(Embeddings(landmarks)) @ inverse
        mean, whole, spanned = self.embedding_at(landmarks, weights)
        return Parts(
            mean=f_mean @ mean,
            first=(f_mean @ whole @ f_mean) * weights.prior - (f_mean @ spanned @ f_mean) * weights.explained,
            second=mean.T @ f_covariance @ mean,
            both=np.vdot(f_covariance, whole) * weights.prior - np.vdot(f_covariance, spanned) * weights.explained,
        )


class Sampling:
    """The baseline of Aglietti et al. (2020): the moments of f(y), over draws of f and of y given do(x).

    Every dose uses the same random numbers. The spread includes how y varies from one unit to the next, so it does not
    vanish as the studies grow.
    """

    def __init__(self, first: Study, second: Study, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._first, self._region = first, ObservedRegion(second.mediators.points)
        self._rows = rng.permutation(_DRAWS * len(first.treatment))[:_DRAWS] % len(first.treatment)
        self._door = _Sampler(first.treatment, first.frontdoor, first, rng)
        causes = first.treatment.beside(first.adjust).beside(first.frontdoor)
        self._mediators = _Sampler(causes, first.mediators, first, rng)
        self._index = _regress(second.mediators.beside(second.shared), second.outcome, second)
        self._index_errors = rng.normal(size=(_DRAWS, self._index.root.shape[1])) @ self._index.root.T

    def moments(self, doses: Array, population: Population) -> Moments:
        means, errors, unsupported = map(np.array, zip(*map(self._draw, doses), strict=True))
        first, second = (np.atleast_2d(np.cov(draws)) for draws in (means, errors))
        return Moments(
            means.mean(axis=1), first, second, np.zeros_like(first), first + second, unsupported.mean(axis=1)
        )

    def _draw(self, dose: Array) -> tuple[Array, Array, Mask]:
        first, given = self._first, np.tile(dose, (_DRAWS, 1))
        causes = np.hstack([given, first.adjust.points[self._rows]])
        if first.frontdoor:
            causes = np.hstack([first.treatment.beside(first.adjust).points[self._rows], self._door(given)])
        mediators = self._mediators(causes)
        coordinates = self._index.span(Embeddings(np.hstack([mediators, first.shared.points[self._rows]])))
        errors = np.einsum("ij,ij->i", coordinates, self._index_errors)
        return coordinates @ self._index.weights[:, 0], errors, self._region.distance(mediators) > 0


class _Sampler:
    """Draws each amount from its own predictive distribution, and each label by the predicted shares."""

    def __init__(self, inputs: Variables, outputs: Variables, study: Study, rng: np.random.Generator) -> None:
        self._levels, self._groups = outputs.points.mean(axis=0), outputs.columns()
        self._fits = [_regress(inputs, column, study) for column in (outputs.points - self._levels).T]
        self._normals = rng.normal(size=(len(self._fits), _DRAWS))

    def __call__(self, inputs: Array) -> Array:
        means, stds = [], []
        for posterior in self._fits:
            coordinates = posterior.span(Embeddings(inputs))
            left_out = (posterior.span.kernel.diag(inputs) - np.sum(coordinates**2, axis=1)).clip(min=0)
            variance = left_out + np.sum((coordinates @ posterior.root) ** 2, axis=1) + np.mean(posterior.residuals**2)
            means.append(coordinates @ posterior.weights[:, 0])
            stds.append(np.sqrt(variance))
        expected = np.array(means) + self._levels[:, None]
        draws: Array = expected + np.array(stds) * self._normals
        for group in (group for group in self._groups if len(group) > 1):
            shares = expected[group].clip(min=1e-9).cumsum(axis=0)
            labels = np.sum(shares[:-1] < shares[-1] * ndtr(self._normals[group[0]]), axis=0)
            draws[group] = np.eye(len(group))[:, labels]
        return draws.T


def _regress(inputs: Variables, values: Array, study: Study) -> LandmarkPosterior:
    return fit(_gaussian(inputs, 0.5), inputs, known(values), study)


_EMBEDDED = {"ime": IME, "imp": IMP, "bayesime": BayesIME, "bayesimp": BayesIMP}
METHODS = (*_EMBEDDED, "sampling")


def published_curve(studies: Studies, method: str, seed: int) -> Curve:
    first, second = studies.first, studies.second
    assert second
    if method == "sampling":
        return Sampling(first, second, seed)
    if (size := max(len(first), len(second))) > MOST_ROWS:
        raise InputError(
            f"Method {method!r} takes studies of up to {MOST_ROWS:,} rows, and one has {size:,}. "
            "Use the default method, or a random sample."
        )
    return _EMBEDDED[method](first, second)
