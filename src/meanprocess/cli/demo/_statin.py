"""The statin example of `meanprocess demo`. Its numbers are invented, and say nothing about real statins."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

_PATIENTS = 400


def statin(picture_path: Path, seed: int) -> None:
    """Fuse two simulated studies, print the estimate beside the truth, and draw the curve."""
    import numpy as np
    from matplotlib.figure import Figure

    from meanprocess import CausalFusion, InterventionSearch, MeanprocessWarning
    from meanprocess.plots import SIZE

    rng, doses = np.random.default_rng(seed), np.linspace(0, 80, 41)
    first = _patients(rng, _PATIENTS).drop(columns="volume")
    second = _patients(rng, _PATIENTS)[["psa", "volume"]]
    truth = np.array([_patients(np.random.default_rng(0), 20_000, dose)["volume"].mean() for dose in doses])
    model, naive = (
        CausalFusion(treatment="statin", mediator="psa", outcome="volume", adjust=adjust, random_state=seed)
        for adjust in (["age", "bmi"], None)
    )
    figure = Figure(figsize=SIZE, layout="constrained")
    with warnings.catch_warnings():
        # The picture shows where the studies run out.
        warnings.simplefilter("ignore", MeanprocessWarning)
        effect, unadjusted = (each.fit(first, second).contrast(60, 10) for each in (model, naive))
        axes = model.plot(doses, ax=figure.add_subplot())
        trials = InterventionSearch(model, bounds=(0, 80)).ask(2)
    lower, upper = effect.interval(0.9)
    print(
        f"Causal effect: two simulated studies of {_PATIENTS} patients, one of statins and PSA, one of PSA and tumours"
    )
    print("  change in tumour volume, 60 mg against 10 mg")
    print(f"    the truth                        {truth[30] - truth[5]:+.2f} ml")
    print(f"    not adjusted for age and BMI     {unadjusted.mean:+.2f} ml")
    print(f"    meanprocess                      {effect.mean:+.2f} ml (90% interval {lower:+.2f} to {upper:+.2f})")
    print(f"  doses to try next                  {trials[0]:.0f} mg and {trials[1]:.0f} mg")
    axes.plot(doses, truth, "k--", linewidth=1, label="truth")
    axes.set(title="Statin dose (mg) and tumour volume, from two simulated studies", ylabel="mean tumour volume (ml)")
    axes.legend(frameon=False, fontsize="small")
    figure.savefig(picture_path, dpi=130)


def _patients(rng: np.random.Generator, count: int, dose: float | None = None) -> pd.DataFrame:
    """Older and heavier patients get more of the drug, and older ones have more PSA whatever they get."""
    import numpy as np
    import pandas as pd

    age, bmi = rng.uniform(45, 80, count), rng.normal(27, 3, count)
    prescribed = (40 + 1.1 * (age - 62) + 1.5 * (bmi - 27) + rng.normal(0, 18, count)).clip(0, 80)
    given = prescribed if dose is None else np.full(count, dose)
    psa = 6 + 0.09 * (age - 62) - 0.05 * (bmi - 27) - 2 * (1 - np.exp(-given / 30)) + rng.normal(0, 0.5, count)
    volume = 1 + 0.5 * psa + 0.04 * psa**2 + rng.normal(0, 0.5, count)
    return pd.DataFrame({"age": age, "bmi": bmi, "statin": given, "psa": psa, "volume": volume})
