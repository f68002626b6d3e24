"""What the figure of a dose-response curve shows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from meanprocess.causal._mixture import Mixture
from meanprocess.causal._roles import joined
from meanprocess.causal._treatment import shown
from meanprocess.plots._effect import CurvePicture, draw_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw(mixture: Mixture, doses: list[Any], graphs: pd.DataFrame | None, level: float, ax: Axes | None) -> Axes:
    roles, treatment = mixture.leading.roles, mixture.treatment
    arms = treatment.arms
    as_arms = arms is not None and set(doses) <= set(arms)
    doses = doses if as_arms else sorted(doses)
    answers = mixture.at(doses)
    table = answers.table(level)
    seen = pd.Index(doses, dtype=object).unique().get_indexer(treatment.seen) if as_arms else treatment.seen
    kept = graphs.index[graphs["weight"] > 0] if graphs is not None and len(mixture.analyses) > 1 else []
    picture = CurvePicture(
        doses=np.arange(len(doses), dtype=np.float64) if as_arms else np.array(doses),
        labels=[shown(dose) for dose in doses] if as_arms else None,
        mean=answers.mean,
        band=table[["lower", "upper"]].to_numpy().T if answers.has_spread else None,
        level=level,
        seen=seen,
        supported=1 - answers.unsupported if roles.mediators else None,
        shifted=answers.shifted,
        alternatives={f"graph {number}": mean for number, mean in zip(kept, answers.means, strict=False)},
        treatment=str(roles.treatment),
        mediators=joined(roles.mediators),
        outcome=str(roles.outcome),
    )
    return draw_curve(picture, ax)
