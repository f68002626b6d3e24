"""An estimate in words, with all that it rests on."""

import textwrap

import numpy as np
import pandas as pd

from meanprocess.causal.answers._analysis import Analysis, Borrowing
from meanprocess.causal.answers._effect import SOURCES, Answers, Effect
from meanprocess.causal.answers._mixture import Estimand, Mixture
from meanprocess.causal.studies import Specification, joined
from meanprocess.errors import warn
from meanprocess.process import GAUSSIAN, Normal

SURROGACY_LEVEL = 0.05
# The first-stage F statistic below which an instrument counts as weak (Staiger and Stock 1997).
WEAK_BELOW = 10.0
_POPULATIONS = {
    "treated": "the treated (ATT)",
    "controls": "the controls (ATC)",
    "overlap": "those who could have had either (ATO)",
}


class Summary(str):
    """Text that shows as itself at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def paragraph(text: str, *, bullet: bool = False) -> str:
    first, rest = ("  - ", "    ") if bullet else ("", "")
    return textwrap.fill(text, 100, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def summarise(mixture: Mixture, estimands: list[Estimand], graphs: pd.DataFrame | None, level: float) -> Summary:
    blocks = [_heading(mixture.leading, several=len(mixture.analyses) > 1)]
    blocks += [_contrast(mixture, estimand, graphs, level) for estimand in estimands]
    blocks.append(["Assumed:", *(paragraph(line, bullet=True) for line in _assumptions(mixture))])
    return Summary("\n\n".join("\n".join(block) for block in blocks))


def warn_of_assumptions(analysis: Analysis) -> None:
    """Say at once where the data speak against the design."""
    spec, name, test = analysis.spec, analysis.treatment.name, analysis.surrogacy
    analysis.treatment.warn_of_lone_labels()
    if test and test.pvalue < SURROGACY_LEVEL:
        claim = f"{name} acts only through {joined(spec.mediators)}"
        if spec.treatment_in_second:
            claim = f"{joined(spec.mediators)} reveals what confounds the second study"
        warn(
            f"The {test.n_rows:,} rows of the first study that have {spec.outcome} contradict the assumption that "
            f"{claim} (p = {test.pvalue:.2g}). Do not trust the estimate: add the mediators that are missing."
        )
    if analysis.instrumented and (strength := analysis.instrumented.first_stage.strength) < WEAK_BELOW:
        warn(
            f"Weak instrument: {joined(spec.instruments)} hardly moves {name} (first-stage F = {strength:.1f}), so the "
            "interval is wide, and rests partly on the prior. Find more rows, or a stronger instrument."
        )


def title(analysis: Analysis) -> str:
    spec = analysis.spec
    through = f", through {joined(spec.mediators)}" if spec.mediators else ""
    return f"Effect of {joined(spec.treatments)} on {spec.outcome}{through}"


def _heading(analysis: Analysis, *, several: bool) -> list[str]:
    spec, studies = analysis.spec, analysis.studies
    lines = [title(analysis)]
    for name, study in {
        "First study" if studies.second else "One study": studies.first,
        "Second study": studies.second,
    }.items():
        if study:
            line = f"  {name}: {len(study):,} rows"
            if study.clusters is not None:
                line += f" in {study.clusters.max() + 1:,} groups by {spec.groups}"
            if np.ptp(study.weights):
                line += f", weighted by {spec.weights} and worth {len(study) / np.mean(study.weights**2):,.0f}"
            if blanks := study.adjust.blanks():
                line += f", {np.count_nonzero(sum(blanks)):,} with blank covariates"
            lines.append(line)
    likelihood = "" if studies.family == GAUSSIAN else f", {studies.family.name.capitalize()} likelihood"
    method = f"Method: {spec.method}{likelihood}, {'mixed over graphs' if several else spec.strategy}"
    lines.append(textwrap.fill(method, 100, initial_indent="  ", subsequent_indent="    "))
    if studies.absorbed:
        lines.append(
            f"  Fixed effects: {joined(f'{name} ({count:,} labels)' for name, count in studies.absorbed.items())}"
        )
    if analysis.instrumented:
        strength = analysis.instrumented.first_stage.strength
        verdict = ". WEAK INSTRUMENT, so the interval is wide" if strength < WEAK_BELOW else ""
        lines.append(f"  Strength of the instrument: first-stage F = {min(strength, 1e6):,.1f}{verdict}")
    return lines


def _contrast(mixture: Mixture, estimand: Estimand, graphs: pd.DataFrame | None, level: float) -> list[str]:
    analysis, answers, (pair, among, ratio) = mixture.leading, mixture.contrast(estimand), estimand
    spec, effect = analysis.spec, answers.effect

    def stated(estimate: Effect | Normal) -> str:
        if not answers.has_spread:
            return f"{_rounded(estimate.mean)} (this method gives no spread)"
        mean, lower, upper = map(_rounded, (estimate.mean, *estimate.interval(level)))
        return f"{mean} (sd {_rounded(estimate.std, 3)}; {100 * level:.4g}% interval {lower} to {upper})"

    whom = "" if among is None else f", among {_POPULATIONS[among] if isinstance(among, str) else 'the rows given'}"
    lines = [f"{mixture.treatment.stated(pair)}{whom}{', as a ratio' if ratio else ''}: {stated(effect)}"]
    if spec.adjust or spec.frontdoor or spec.instruments:
        a, b = analysis.unadjusted(pair)
        if not ratio or b > 0:
            lines.append(f"  Unadjusted comparison, which may be confounded: {_rounded(a / b if ratio else a - b)}")
    if analysis.instrumented:
        lines.append(f"  Whose effect: {_moved(spec, analysis.instrumented.first_stage.compliers)}")
    if any(each.overlap.propensities and not each.instrumented for each in mixture.analyses):
        verdict = (
            f". POOR OVERLAP, by {joined(mixture.adjusted.overlap.separators())}: see among="
            if answers.lacks_overlap.item()
            else ""
        )
        lines.append(f"  Units with no counterpart at one of the doses: {answers.unmatched.item():.0%}{verdict}")
    if spec.mediators:
        lines += _sources(answers)
        verdict = ", which drives the answer" if answers.shifted.item() else ""
        lines.append(f"  Mediator values outside the second study: {answers.outside.item():.0%}{verdict}")
    elif analysis.studies.second and (borrowing := analysis.borrowing(pair, analysis.population(among, pair))):
        lines += _borrowed(borrowing, len(analysis.studies.first))
        if borrowing.disagreement:
            lines.append(
                f"  The records alone disagree with the trial's difference by {stated(borrowing.disagreement)}"
            )
    if split := analysis.parts(pair, analysis.population(among, pair)):
        of = " of the difference" if ratio else ""
        lines.append(f"  Indirect part{of}, through the mediators: {stated(split[0])}")
        lines.append(f"  Direct part{of}, around them: {stated(split[1])}")
    if missed := analysis.missed(pair):
        by = "second study" if spec.treatment_in_second else "mediators"
        lines.append(f"  Missed by the {by}, in the rows that have {spec.outcome}: {stated(missed)}")
    if graphs is not None and len(graphs) > 1:
        parts = iter(effect.parts)
        for graph in graphs.itertuples():
            own = f"{graph.strategy}: {stated(next(parts))}" if graph.weight else f"dropped (p = {graph.pvalue:.2g})"
            lines.append(f"  Graph {graph.Index}, weight {graph.weight:.2f}, {own}")
    return lines


def _rounded(value: float, digits: int = 4) -> str:
    """With no exponent for thousands or millions.

    >>> _rounded(11987.6), _rounded(0.123456)
    ('11990', '0.1235')
    """
    return f"{float(f'{value:.{digits}g}'):.9g}"


def _moved(spec: Specification, compliers: float | None) -> str:
    whose = f"those whose {joined(spec.treatments)} follows {joined(spec.instruments)}"
    return whose if compliers is None else f"the compliers (LATE), {whose}: {compliers:.0%} of the study"


def _borrowed(borrowing: Borrowing, n_rows: int) -> list[str]:
    if (share := borrowing.share) < 0.01:
        return ["  Borrowed from the records: nothing, as they do not help to predict the trial's outcomes"]
    worth = n_rows * share / (1 - share)
    return [f"  Borrowed from the records: {share:.0%} less variance, as from {worth:,.0f} more rows of the trial"]


def _sources(answers: Answers) -> list[str]:
    variances = answers.variances[:, 0]
    if not variances.any():
        return []
    shares = zip(SOURCES, variances / variances.sum(), strict=True)
    named = [f"{source} {share:.0%}" for source, share in shares if share > 1e-4 or source in SOURCES[:2]]
    return [f"  Share of the variance: {', '.join(named)}"]


def _assumptions(mixture: Mixture) -> list[str]:
    spec, surrogacy, studies = mixture.leading.spec, mixture.leading.surrogacy, mixture.leading.studies
    lines = list(dict.fromkeys(_no_confounding(each.spec) for each in mixture.analyses))
    if len(lines) > 1:
        lines = ["One of these holds: " + " Or: ".join(lines)]
    if spec.mediators:
        mediators = joined(spec.mediators)
        evidence = "Two separate studies cannot show this."
        if surrogacy:
            verdict = "CONTRADICT" if surrogacy.pvalue < SURROGACY_LEVEL else "do not contradict"
            evidence = f"The {surrogacy.n_rows:,} rows that have both {verdict} this (p = {surrogacy.pvalue:.2g})."
        given = f" given {joined(spec.shared)}," if spec.shared else ""
        name = mixture.treatment.name
        if spec.treatment_in_second:
            lines += [
                f"Not surrogacy: the second study has {name}, which may act on {spec.outcome} by any route.",
                f"Whatever confounds {name} and {spec.outcome} in the second study shows in {mediators}, so that their "
                f"relation to {spec.outcome} is{given} alike in both studies (latent unconfoundedness). {evidence}",
            ]
        else:
            lines += [
                f"Surrogacy: {name} acts on {spec.outcome} only through {mediators}. {evidence}",
                f"The relation of {spec.outcome} to {mediators} is{given} unconfounded and alike in both studies.",
            ]
    elif studies.second:
        lines.append(
            "That holds in the first study, which sets the effect and the population. The second may be confounded."
        )
    if any(study and study.adjust.blanks() for study in (studies.first, studies.second)):
        lines.append(f"Whether a covariate is blank depends neither on its own value nor on {spec.outcome}.")
    units = "Rows" if spec.groups is None else f"Groups by {spec.groups}"
    return [*lines, f"{units} are independent, and stand for the people or things that you care about."]


def _no_confounding(spec: Specification) -> str:
    treatment, response = joined(spec.treatments), joined(spec.mediators or [spec.outcome])
    if spec.no_path:
        return f"{treatment} has no effect on {spec.outcome}."
    if spec.instruments:
        given = f", given {joined(spec.adjust)}" if spec.adjust else ""
        return (
            f"{joined(spec.instruments)} is as good as random{given}, and acts on {response} only through {treatment}. "
            f"It moves nobody's {treatment} the opposite way, or else the effect is the same for all."
        )
    if spec.frontdoor:
        return f"{treatment} acts on {response} only through {joined(spec.frontdoor)}, which has no hidden confounder."
    if spec.adjust:
        return f"Nothing but {joined(spec.adjust)} confounds {treatment} and {response}."
    return f"Nothing confounds {treatment} and {response}, as in a randomised trial."
