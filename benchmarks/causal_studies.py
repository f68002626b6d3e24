"""Real studies: trials cut into two unmatched halves, LaLonde's survey controls, 401(k) plans, and each row's effect.

python benchmarks/causal_studies.py FOLDER [halves] [lalonde] [pensions] [rows]

The manual's page on causal performance lists the files in FOLDER.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from causal_worlds import coverage, quietly

import meanprocess as mp

SPLITS = 5
# The RMSE of each row's effect by BART (stochtree 0.4.5, its defaults, 400 draws), recorded on the same inputs.
BART = {
    "IHDP": [0.367, 0.442, 0.539, 0.964, 1.275, 0.508, 0.348, 0.762, 9.728, 1.749],
    "ACIC": [0.923, 0.342, 0.047, 1.507, 1.264],
}


def compare(name, trial, treatment, pair, mediators, outcome, *, in_both=False, **options):
    """The trial's own estimate is a difference of means, or is fitted to the whole trial if there are options."""
    extra = [*options.get("adjust", []), *([options["groups"]] if "groups" in options else [])]
    trial = trial[[treatment, *mediators, outcome, *extra]].dropna()
    whole = mp.CausalFusion(treatment=treatment, outcome=outcome, **options).fit(trial).contrast(*pair)
    effects, alarms = [], 0
    for seed in range(SPLITS):
        first = trial.sample(frac=0.5, random_state=seed)
        model = mp.CausalFusion(treatment=treatment, mediator=mediators, outcome=outcome, **options)
        # The first half's outcomes only test the assumption. They play no part in the estimate.
        model.fit(first, trial.drop(first.index).drop(columns=[] if in_both else treatment))
        effects.append(model.contrast(*pair))
        alarms += "CONTRADICT" in model.summary(*pair)
    mean, std = np.mean([(effect.mean, effect.std) for effect in effects], axis=0)
    print(f"{name:34}{whole.mean:9.3g} ({whole.std:<5.2g}){mean:9.3g} ({std:<5.2g}){alarms:7} of {SPLITS}", flush=True)


def halves(folder):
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
    first_year = corps, "assignment", (1, 0), ["earnq4", "pworky1"], "earny4"
    compare("Job Corps, first-year mediators", *first_year)
    compare("  with the treatment in both", *first_year, in_both=True)
    compare("Job Corps, third-year mediators", corps, "assignment", (1, 0), ["earny3", "pworky3"], "earny4")


def lalonde(folder):
    people = pd.read_csv(folder / "lalonde.csv.gz").query("treat == 1 or source == 'survey'").drop(columns="source")
    model = mp.CausalFusion(treatment="treat", outcome="re78", adjust=list(people.columns.drop(["treat", "re78"])))
    print(model.fit(people).summary(1, 0, among="treated"), flush=True)


def pensions(folder):
    households = pd.read_csv(folder / "pension_401k.csv.gz")
    options = {"outcome": "net_tfa", "adjust": list(households.columns.drop(["e401", "p401", "net_tfa"]))}
    for design in ({"treatment": "e401"}, {"treatment": "p401", "instrument": "e401"}):
        print(design, mp.CausalFusion(**design, **options).fit(households).contrast(1, 0), flush=True)


def rows(folder):
    print("Each row's effect: RMSE over BART's (geometric mean, least, most), and coverage of the 90% interval")
    infants, births = (dict(np.load(folder / name)) for name in ("ihdp_1_10.npz", "acic2016_1_5.npz"))
    cases = {"IHDP": (pd.DataFrame(infants["x"]).add_prefix("x"), infants)}
    cases["ACIC"] = pd.read_csv(folder / "acic2016_x.csv.gz"), births
    for name, (covariates, worlds) in cases.items():
        errors, covered = [], []
        for t, y, truth in zip(*np.broadcast_arrays(worlds["t"], worlds["y"], worlds["effect"]), strict=True):
            model = mp.CausalFusion(treatment="t", outcome="y", adjust=list(covariates))
            each = model.fit(covariates.assign(t=t, y=y)).effects(1, 0)
            errors.append(np.mean((each["mean"] - truth) ** 2) ** 0.5)
            covered.append(coverage(each["mean"], each["std"], truth))
        ratios = np.array(errors) / BART[name]
        figures = np.exp(np.log(ratios).mean()), ratios.min(), ratios.max(), np.mean(covered)
        print(name, "{:7.2f}{:7.2f}{:7.2f}{:7.2f}".format(*figures), flush=True)


if __name__ == "__main__":
    sections = {each.__name__: each for each in (halves, lalonde, pensions, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    options = parser.parse_args()
    with quietly():
        for section in options.sections or sections:
            sections[section](options.folder)
