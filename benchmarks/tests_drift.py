"""How often `compare_columns` names a changed column at the 5% level, beside SciPy's tests with Holm's correction.

python benchmarks/tests_drift.py [--repeats 200] [--rows 1000]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import meanprocess as mp
from meanprocess.significance._pvalues import holm

AMOUNTS = ["height", "weight", "pay", "rain", "age", "visits"]
LABELS = ["town", "member"]


def table(rng, n):
    height, other = rng.normal(size=(2, n))
    columns = {
        "height": height,
        "weight": np.where(rng.random(n) < 0.05, np.nan, 0.6 * height + 0.8 * other),
        "pay": rng.lognormal(10, 1, n),
        "rain": rng.exponential(size=n) * (rng.random(n) < 0.3),
        "age": rng.integers(18, 90, n),
        "visits": rng.poisson(2, n),
        "town": np.array(list("abcdefghijkl"))[rng.zipf(1.6, n).clip(max=12) - 1],
        "member": rng.random(n) < 0.2,
    }
    return pd.DataFrame(columns)


def some(rng, rows, share):
    return rng.random(len(rows)) < share


CHANGES = {
    "Level, by 0.15 sd": ("height", lambda rng, t: t.height + 0.15),
    "Spread, by 15%": ("height", lambda rng, t: 1.15 * t.height),
    "Shape: normal to uniform": ("height", lambda rng, t: 12**0.5 * (stats.norm.cdf(t.height) - 0.5)),
    "2% of values become −999": ("pay", lambda rng, t: t.pay.mask(some(rng, t, 0.02), -999)),
    "5% more blanks": ("weight", lambda rng, t: t.weight.mask(some(rng, t, 0.05))),
    "A new label in 2% of rows": ("town", lambda rng, t: t.town.mask(some(rng, t, 0.02), "z")),
}


def peer(old, new):
    """Kolmogorov–Smirnov for numbers and chi-square for labels, both without the blanks."""
    pvalues = [stats.ks_2samp(old[name].dropna(), new[name].dropna()).pvalue for name in AMOUNTS]
    for name in LABELS:
        counts = pd.concat([old[name].value_counts(), new[name].value_counts()], axis=1).fillna(0)
        pvalues.append(stats.chi2_contingency(counts).pvalue)
    return pd.Series(holm(pvalues), AMOUNTS + LABELS)


def rates(column, change, n_rows, seeds):
    """The shares of runs in which the column is named, the whole table rejects, and the peer names the column."""
    found = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        old, new = table(rng, n_rows), table(rng, n_rows)
        new = new.assign(**{column: change(rng, new)}) if column else new
        result, among = mp.compare_columns(old, new, random_state=seed, n_jobs=1), [column] if column else slice(None)
        found.append([result.pvalue_adjusted[among].min(), result.overall.pvalue, peer(old, new)[among].min()])
    return np.mean(np.array(found) <= 0.05, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200, help="tables with no change; a fifth as many for each one")
    parser.add_argument("--rows", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(1000, 1000 + options.repeats)
    print("| Change | Column named | Whole table | SciPy names the column |\n|---|---|---|---|")
    for name, (column, change) in {"None": (None, None), **CHANGES}.items():
        shares = rates(column, change, options.rows, seeds[: max(1, len(seeds) // 5)] if column else seeds)
        print(f"| {name} | {' | '.join(f'{each:.1%}' for each in shares)} |", flush=True)


if __name__ == "__main__":
    main()
