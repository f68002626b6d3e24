"""An estimate in words, with all that it rests on."""

from typing import Any

import pandas as pd

from meanprocess.causal._analysis import Analysis
from meanprocess.causal._effect import Effect
from meanprocess.causal._mixture import SOURCES, Answers, Mixture
from meanprocess.causal._roles import Roles, joined
from meanprocess.causal._treatment import shown
from meanprocess.causal._wording import paragraph
from meanprocess.process import Normal

BYPASS_LEVEL = 0.05


class Summary(str):
    """Text that shows as itself at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def summarise(mixture: Mixture, pairs: list[list[Any]], graphs: pd.DataFrame | None, level: float) -> Summary:
    analysis = mixture.leading
    blocks = [_heading(analysis, several=len(mixture.analyses) > 1)]
    blocks += [_contrast(mixture, pair, graphs, level) for pair in pairs]
    blocks.append(["Assumed:", *(paragraph(line, bullet=True) for line in _assumptions(mixture))])
    return Summary("\n\n".join("\n".join(block) for block in blocks))


def _heading(analysis: Analysis, *, several: bool) -> list[str]:
    roles, first, second = analysis.roles, analysis.studies.first, analysis.studies.second
    through = f", through {joined(roles.mediators)}" if roles.mediators else ""
    lines = [f"Effect of {roles.treatment} on {roles.outcome}{through}"]
    for name, study in {"First study" if second else "One study": first, "Second study": second}.items():
        if study:
            groups = "" if study.clusters is None else f" in {study.clusters.max() + 1:,} groups by {roles.groups}"
            lines.append(f"  {name}: {len(study.outcome):,} rows{groups}")
    return [*lines, f"  Method: {analysis.settings.method}, {'mixed over graphs' if several else roles.strategy}"]


def _contrast(mixture: Mixture, pair: list[Any], graphs: pd.DataFrame | None, level: float) -> list[str]:
    roles, answers = mixture.leading.roles, mixture.contrast(*pair)
    effect = answers.effects[0]

    def stated(estimate: Effect | Normal) -> str:
        if not answers.has_spread:
            return f"{estimate.mean:.4g} (this method gives no spread)"
        lower, upper = estimate.interval(level)
        return f"{estimate.mean:.4g} (sd {estimate.std:.3g}; {100 * level:.4g}% interval {lower:.4g} to {upper:.4g})"

    lines = [f"{roles.treatment} = {shown(pair[0])} against {shown(pair[1])}: {stated(effect)}"]
    if roles.mediators:
        lines += _sources(answers)
        verdict = ", which drives the answer" if answers.shifted.item() else ""
        lines.append(f"  Mediator values outside the second study: {answers.unsupported.item():.0%}{verdict}")
    if direct := mixture.leading.direct_effect(*pair):
        lines.append(f"  Missed by the mediators, in the rows that have {roles.outcome}: {stated(direct)}")
    if graphs is not None and len(graphs) > 1:
        parts = iter(effect.parts)
        for graph in graphs.itertuples():
            own = f"{graph.strategy}: {stated(next(parts))}" if graph.weight else f"dropped (p = {graph.pvalue:.2g})"
            lines.append(f"  Graph {graph.Index}, weight {graph.weight:.2f}, {own}")
    return lines


def _sources(answers: Answers) -> list[str]:
    variances = answers.variances[:, 0]
    if not variances.any():
        return []
    shares = zip(SOURCES, variances / variances.sum(), strict=True)
    named = [f"{source} {share:.0%}" for source, share in shares if share > 1e-4 or source in SOURCES[:2]]
    return [f"  Share of the variance: {', '.join(named)}"]


def _assumptions(mixture: Mixture) -> list[str]:
    roles, bypass = mixture.leading.roles, mixture.leading.bypass
    lines = list(dict.fromkeys(_no_confounding(each.roles) for each in mixture.analyses))
    if len(lines) > 1:
        lines = ["One of these holds: " + " Or: ".join(lines)]
    if roles.mediators:
        mediators = joined(roles.mediators)
        evidence = "Two separate studies cannot show this."
        if bypass:
            verdict = "CONTRADICT" if bypass.pvalue < BYPASS_LEVEL else "do not contradict"
            evidence = f"The {bypass.n_rows:,} rows that have both {verdict} this (p = {bypass.pvalue:.2g})."
        given = f" given {joined(roles.shared)}," if roles.shared else ""
        lines += [
            f"{roles.treatment} acts on {roles.outcome} only through {mediators}. {evidence}",
            f"The relation of {roles.outcome} to {mediators} is{given} free of confounding and alike in both studies.",
        ]
    units = "Rows" if roles.groups is None else f"Groups by {roles.groups}"
    return [*lines, f"{units} are independent, and stand for the people or things that you care about."]


def _no_confounding(roles: Roles) -> str:
    treatment, response = roles.treatment, joined(roles.mediators or [roles.outcome])
    if roles.inert:
        return f"{treatment} has no effect on {roles.outcome}."
    if roles.frontdoor:
        return f"{treatment} acts on {response} only through {joined(roles.frontdoor)}, which has no hidden confounder."
    if roles.adjust:
        return f"Nothing but {joined(roles.adjust)} confounds {treatment} and {response}."
    return f"Nothing confounds {treatment} and {response}, as in a randomised trial."
