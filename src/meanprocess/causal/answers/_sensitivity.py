"""How far the assumptions must fail to overturn a contrast (after Cinelli and Hazlett 2020)."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from meanprocess._types import Array
from meanprocess.causal.answers._analysis import Analysis
from meanprocess.causal.answers._effect import Effect
from meanprocess.causal.answers._summary import paragraph
from meanprocess.causal.estimators import outer
from meanprocess.causal.studies import Dose, Variables, joined

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Confounder(NamedTuple):
    """A hidden cause of `between`.

    If it explains the shares r and s of the variance that is left in the two, it moves the contrast by up to
    `reach` × √(r s / (1 − r)).
    """

    between: str
    reach: float

    def strength_for(self, bias: float) -> float:
        """The share r = s that gives this bias.

        >>> round(Confounder("x and y", reach=1.0).strength_for(0.5**0.5), 6)
        0.5
        """
        return 2 * abs(bias) / (abs(bias) + float(np.hypot(bias, 2 * self.reach))) if bias else 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """What would bring a contrast to zero. Print it for the same in words.

    Attributes
    ----------
    effect
        The contrast.
    direct_effect : float or None
        The effect around the mediators that would, in the outcome's units. None unless surrogacy was assumed.
    confounding : float
        The share of the unexplained variance, in both the treatment and its response, that a hidden confounder in the
        first study would have to explain. With an instrument, in that and the outcome.
    mediator_confounding : float or None
        Likewise for the mediators and the outcome, in the second study; or for the treatment and the outcome there, if
        it has both.
    table : DataFrame
        A row for each of those: the size that brings the estimate to zero, and the size that brings its interval there.
    """

    effect: Effect
    direct_effect: float | None
    confounding: float
    mediator_confounding: float | None
    table: pd.DataFrame
    _title: str = field(kw_only=True)
    _text: str = field(kw_only=True)
    _level: float = field(kw_only=True)
    _confounders: list[Confounder] = field(kw_only=True)
    _yardstick: tuple[str, float] | None = field(kw_only=True)

    def __repr__(self) -> str:
        return self._text

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the contrast as each hidden confounder grows. `ax` is a new figure's by default."""
        from meanprocess.plots._effect import draw_sensitivity

        strongest = max(each.strength_for(self.effect.mean) for each in self._confounders)
        strengths = np.linspace(0, min(0.99, max(0.05, 1.3 * strongest)), 200)
        pull = np.sign(self.effect.mean) * strengths / np.sqrt(1 - strengths)
        lines = {each.between: self.effect.mean - each.reach * pull for each in self._confounders}
        lower, upper = self.effect.interval(self._level)
        return draw_sensitivity(
            strengths, lines, (upper - lower) / 2, self.direct_effect, self._yardstick, self._title, ax
        )


def sensitivity(analysis: Analysis, pair: list[Dose], effect: Effect, level: float) -> Sensitivity:
    spec, (lower, upper) = analysis.spec, effect.interval(level)
    margin = max(lower, 0.0) + min(upper, 0.0)
    confounders, yardstick = _confounders(analysis, pair), _strongest_recorded(analysis)
    title = f"Change in {spec.outcome}: {analysis.treatment.stated(pair)}"
    rows, lines, spread = [], [], analysis.studies.scale * analysis.studies.spread
    surrogacy = bool(spec.mediators) and not spec.treatment_in_second
    if surrogacy:
        rows.append((f"direct effect around {joined(spec.mediators)}", -effect.mean, 0 - margin, f"{spec.outcome}"))
        lines.append(
            f"A direct effect around {joined(spec.mediators)} of {-effect.mean:+.4g} ({0 - margin:+.4g}), which is "
            f"{abs(effect.mean) / spread:.2g} standard deviations of {spec.outcome}."
        )
    strengths = [each.strength_for(effect.mean) for each in confounders]
    for each, strength in zip(confounders, strengths, strict=True):
        rows.append((f"confounder of {each.between}", strength, each.strength_for(margin), "share of variance"))
        lines.append(
            f"A hidden confounder of {each.between} that explains {strength:.1%} ({each.strength_for(margin):.1%}) "
            "of the variance left in both."
        )
    heading = f"Any one of these would bring the estimate of {effect.mean:.4g} (or its {level:.0%} interval) to zero:"
    text = [title, heading, *(paragraph(line, bullet=True) for line in lines)]
    if yardstick:
        text.append(paragraph(f"The strongest recorded confounder, {yardstick[0]}, is worth {yardstick[1]:.1%}."))
    return Sensitivity(
        effect,
        -effect.mean if surrogacy else None,
        strengths[0],
        strengths[1] if spec.mediators else None,
        pd.DataFrame(rows, columns=["failure", "estimate_to_zero", "interval_to_zero", "unit"]),
        _title=title,
        _text="\n".join(text),
        _level=level,
        _confounders=confounders,
        _yardstick=yardstick,
    )


def _confounders(analysis: Analysis, pair: list[Dose]) -> list[Confounder]:
    spec, studies, doses = analysis.spec, analysis.studies, analysis.treatment.encode(pair)

    def reach(step: Array, covariance: Array, residuals: Array) -> float:
        """The response's unexplained spread, times the step in units of the causes' unexplained spread."""
        precision = np.linalg.pinv(covariance, rcond=1e-9, hermitian=True)
        return studies.scale * float(np.std(residuals) * np.sqrt(step @ precision @ step))

    def unexplained(causes: Variables, given: Variables) -> Array:
        return outer(causes.residual(given).T) / len(causes)

    step = doses[0] - doses[1]
    if moved := analysis.instrumented:
        between = f"{joined(spec.instruments)} and {spec.outcome}"
        return [Confounder(between, reach(step, moved.first_stage.covariance, moved.residuals))]
    # A front door allows for confounders of the treatment and the outcome, but not for its own.
    between = f"{analysis.treatment.name} and {joined(spec.frontdoor or spec.mediators or [spec.outcome])}"
    plain, index, second = analysis.default.plain, analysis.default.index, studies.second
    covariance = unexplained(plain.study.treatment, plain.study.adjust)
    found = [Confounder(between, reach(step, covariance, plain.adjustment.posterior.residuals))]
    if index and second:
        if spec.treatment_in_second:
            between = f"{analysis.treatment.name} and {spec.outcome} in the second study"
            covariance = unexplained(second.treatment, second.mediators.beside(second.shared))
        else:
            between, covariance = (
                f"{joined(spec.mediators)} and {spec.outcome}",
                unexplained(second.mediators, second.shared),
            )
            step = np.subtract(*plain.mediators(doses, analysis.everyone))
        found.append(Confounder(between, reach(step, covariance, index.posterior.residuals)))
    return found


def _strongest_recorded(analysis: Analysis) -> tuple[str, float] | None:
    """A yardstick: the equal strength that would do what leaving out the worst adjustment column does at most."""
    study = analysis.studies.first
    values = analysis.default.plain.adjustment.posterior.values if study.mediators else study.outcome
    cause, response = study.instruments or study.treatment, Variables.of(values[:, None])
    strengths = {}
    for index, name in enumerate(analysis.studies.adjusted):
        rest = study.adjust.select(other for other in range(len(study.adjust.widths)) if other != index)
        of_treatment = _partial_share(cause, study.adjust, rest)
        of_response = _partial_share(response, study.adjust.beside(cause), rest.beside(cause))
        bias = np.sqrt(of_treatment * of_response / (1 - of_treatment))
        strengths[str(name)] = Confounder("", reach=1.0).strength_for(float(bias))
    return max(strengths.items(), key=lambda item: item[1], default=None)


def _partial_share(target: Variables, every: Variables, rest: Variables) -> float:
    with_it, without_it = (float(np.sum(target.residual(each) ** 2)) for each in (every, rest))
    return max(0.0, 1 - with_it / without_it) if without_it else 0.0
