"""Real trials cut into two unmatched halves, beside what each whole trial gives.

python benchmarks/causal_studies.py FOLDER

FOLDER holds star.csv (Project STAR), jobs2.csv (JOBS II) and job_corps.csv (the National Job Corps Study).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from causal_worlds import quietly

import meanprocess as mp

SPLITS = 5


def compare(name, trial, treatment, pair, mediators, outcome, **options):
    """The trial's own estimate is a difference of means, or is fitted to the whole trial if there are options."""
    extra = [*options.get("adjust", []), *([options["groups"]] if "groups" in options else [])]
    trial = trial[[treatment, *mediators, outcome, *extra]].dropna()
    whole = mp.CausalFusion(treatment=treatment, outcome=outcome, **options).fit(trial).contrast(*pair)
    effects, alarms = [], 0
    for seed in range(SPLITS):
        first = trial.sample(frac=0.5, random_state=seed)
        model = mp.CausalFusion(treatment=treatment, mediator=mediators, outcome=outcome, **options)
        # The first half's outcomes only test the assumption. They play no part in the estimate.
        model.fit(first, trial.drop(first.index).drop(columns=treatment))
        effects.append(model.contrast(*pair))
        alarms += "CONTRADICT" in model.summary(*pair)
    mean, std = np.mean([(effect.mean, effect.std) for effect in effects], axis=0)
    print(f"{name:34}{whole.mean:9.3g} ({whole.std:<5.2g}){mean:9.3g} ({std:<5.2g}){alarms:7} of {SPLITS}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    star, jobs, corps = (
        pd.read_csv(folder / f"{name}.csv", low_memory=False) for name in ("star", "jobs2", "job_corps")
    )
    star = star.assign(size=star["stark"].replace("regular+aide", "regular"), grade3=star["read3"] + star["math3"])
    classes = "size", ("small", "regular"), ["read1", "math1"], "grade3"
    print(f"{'':34}{'whole trial (sd)':>17}{'fused (sd)':>17}{'alarms':>12}")
    compare("STAR", star, *classes)
    compare("STAR, free lunch", star[star["lunchk"] == "free"], *classes)
    compare("STAR, grouped by school", star, *classes, groups="schoolidk")
    compare("JOBS II", jobs, "treat", (1, 0), ["job_seek"], "depress2", adjust=["depress1", "econ_hard"])
    compare("Job Corps, first-year mediators", corps, "assignment", (1, 0), ["earnq4", "pworky1"], "earny4")
    compare("Job Corps, third-year mediators", corps, "assignment", (1, 0), ["earny3", "pworky3"], "earny4")


if __name__ == "__main__":
    with quietly():
        main()
