"""What the figures of a fitted model show."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from meanprocess._types import Array
from meanprocess.causal.answers._effect import Answers
from meanprocess.causal.answers._mixture import Estimand, Mixture, bands
from meanprocess.causal.answers._summary import title
from meanprocess.causal.studies import Dose, combinations, joined, shown
from meanprocess.columns import holds_labels, numbers
from meanprocess.errors import InputError, listing
from meanprocess.plots import _effect as plots

_BANDS, _MOST_DOTS, _MOST_LABELS = 10, 2000, 30


def _band(answers: Answers, level: float) -> Array | None:
    return answers.table(level)[["lower", "upper"]].to_numpy().T if answers.has_spread else None


def curve(
    mixture: Mixture, doses: list[Dose] | None, graphs: pd.DataFrame | None, level: float, ax: Axes | None
) -> Axes:
    spec, treatment = mixture.leading.spec, mixture.treatment
    arms = treatment.arms
    as_arms = arms is not None and set(doses or arms) <= set(arms)
    if treatment.several and not as_arms:
        return _curves(mixture, doses, level, ax)
    doses = list(dict.fromkeys(doses or treatment.spanning(101)))
    doses, seen = doses if as_arms else sorted(doses), treatment.factors[0].seen
    if as_arms:
        places = {dose: place for place, dose in enumerate(doses)}
        seen = np.array([places.get(dose, -1) for dose in zip(*(each.seen for each in treatment.factors), strict=True)])
    answers = mixture.at(doses)
    kept = graphs.index[graphs["weight"] > 0] if graphs is not None and len(mixture.analyses) > 1 else []
    picture = plots.CurvePicture(
        doses=np.arange(len(doses), dtype=np.float64) if as_arms else np.array(doses).ravel(),
        labels=[treatment.shown(dose) for dose in doses] if as_arms else None,
        mean=answers.mean,
        band=_band(answers, level),
        level=level,
        seen=seen,
        supported=1 - answers.outside if spec.mediators else None,
        warnings={"mediator outside the second study": answers.shifted, "poor overlap": answers.lacks_overlap},
        alternatives={f"graph {number}": mean for number, mean in zip(kept, answers.by_graph.mean, strict=False)},
        title=title(mixture.leading),
        treatment=treatment.name,
        outcome=str(spec.outcome),
    )
    return plots.draw_curve(picture, ax)


def _curves(mixture: Mixture, doses: list[Dose] | None, level: float, ax: Axes | None) -> Axes:
    """The first amount runs along the axis, with a curve for each combination of the other treatments."""
    factors = mixture.treatment.factors
    amounts = [place for place, each in enumerate(factors) if not each.labels]
    along = min(amounts, key=lambda place: factors[place].arms is not None)
    doses = doses or combinations([each.spanning(41) if i == along else each.ends() for i, each in enumerate(factors)])
    answers = mixture.at(doses)
    values, band = np.array([dose[along] for dose in doses]), _band(answers, level)
    others = [
        joined(
            f"{each.name} = {shown(value)}"
            for each, value in zip(factors, dose, strict=True)
            if each is not factors[along]
        )
        for dose in doses
    ]
    lines = {}
    for name in dict.fromkeys(others):
        rows = [row for row in np.argsort(values) if others[row] == name]
        lines[name] = plots.Line(values[rows], answers.mean[rows], None if band is None else band[:, rows])
    return plots.draw_curves(
        lines, title(mixture.leading), str(factors[along].name), str(mixture.leading.spec.outcome), ax
    )


def effects(
    mixture: Mixture, estimand: Estimand, rows: pd.DataFrame, along: Hashable, level: float, ax: Axes | None
) -> Axes:
    """Each band of the covariate is a population of its own, whose mean effect has its own interval."""
    rows = rows[rows[along].notna().to_numpy()]
    column = rows[along]
    parts = list(rows.groupby(bands(column, _BANDS).array, observed=True))
    if not 0 < len(parts) <= _MOST_LABELS:
        raise InputError(f"{listing([along])} has {len(parts)} values. Draw a column with 1 to {_MOST_LABELS} labels.")
    table = pd.concat(mixture.contrast(estimand._replace(among=part), quiet=True).table(level) for _, part in parts)
    dots = rows.iloc[:: -(-len(rows) // _MOST_DOTS)]
    each = mixture.effects(estimand, dots)
    labels = [key for key, _ in parts] if holds_labels(column, "the rows") else None
    if labels:
        centres = np.arange(len(labels), dtype=np.float64)
        places = pd.Index(labels).get_indexer(dots[along]) + np.random.default_rng(0).uniform(-0.2, 0.2, len(dots))
    else:
        centres, places = (
            np.array([numbers(part[along], "the rows").mean() for _, part in parts]),
            numbers(dots[along], "the rows"),
        )
    picture = plots.EffectsPicture(
        places=places,
        effects=each.mean,
        unsupported=each.lacks_overlap | each.shifted,
        means=plots.Line(centres, table["mean"].to_numpy(), table[["lower", "upper"]].to_numpy().T),
        labels=None if labels is None else list(map(str, labels)),
        level=level,
        ratio=estimand.ratio,
        title=f"Effect on {mixture.leading.spec.outcome} of {mixture.treatment.stated(estimand.pair)}",
        covariate=str(along),
    )
    return plots.draw_effects(picture, ax)


def overlap(mixture: Mixture, ax: Axes | None) -> Axes:
    """With several treatments, that with the worst overlap."""
    analysis = mixture.adjusted
    propensity = max(analysis.overlap.propensities, key=lambda each: analysis.overlap.of(each)["unsupported"].max())
    (names, arms, chances), (before, after) = propensity.by_arm(), analysis.overlap.balance(propensity)
    name = propensity.factor.name
    picture = plots.OverlapPicture(
        propensities={f"{name} = {shown(arm)}": chances[arms == place, -1] for place, arm in enumerate(names)},
        of=f"{name} = {shown(names[-1])}",
        covariates=list(map(str, analysis.studies.adjusted)),
        before=before.max(axis=0),
        after=after.max(axis=0),
    )
    return plots.draw_overlap(picture, ax)
