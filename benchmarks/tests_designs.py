"""How often the tests reject, at the 5% level, on rows that come in groups or lie on a map.

python benchmarks/tests_designs.py [--repeats 200] [--only WORD] [--ignore-design]
"""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

import meanprocess as mp


def in_groups(rng, count, sizes, correlation):
    """Each row's group, and a function that draws a variable."""
    group = np.repeat(np.arange(count), rng.integers(*sizes, count))

    def draw():
        return correlation**0.5 * rng.normal(size=count)[group] + (1 - correlation) ** 0.5 * rng.normal(size=group.size)

    return {"groups": group}, draw


def on_map(rng, reach, power, nugget, towns=0, n_rows=300):
    """Places in the unit square, and a function that draws a field with covariance exp(−(distance / reach)^power)."""
    places = rng.random((n_rows, 2))
    if towns:
        places = places[rng.integers(towns, size=n_rows)] + rng.normal(0, 0.04, (n_rows, 2))
    places = places[places[:, 0].argsort()]
    covariance = (1 - nugget) * np.exp(-((cdist(places, places) / reach) ** power)) + nugget * np.eye(n_rows)
    root = np.linalg.cholesky(covariance)
    return {"places": places}, lambda: root @ rng.normal(size=n_rows)


DESIGNS = {
    "12 groups of 5 to 40": partial(in_groups, count=12, sizes=(5, 41), correlation=0.3),
    "80 groups of 1 to 6": partial(in_groups, count=80, sizes=(1, 7), correlation=0.7),
    "a rough map": partial(on_map, reach=0.1, power=1, nugget=0.1),
    "a smooth map": partial(on_map, reach=0.15, power=2, nugget=0.02),
    "a map of broad patches": partial(on_map, reach=0.3, power=1, nugget=0.3),
    "a map of 15 towns": partial(on_map, reach=0.1, power=1, nugget=0.2, towns=15),
}


def split(design, chosen):
    return {option: (rows[chosen], rows[~chosen]) for option, rows in design.items()}


def apart(design, draw, effect):
    """Half of the groups against the rest, or west against east."""
    values, along = draw(), design["groups"] if "groups" in design else design["places"][:, 0]
    first = along <= np.median(np.unique(along))
    return mp.two_sample_test, (values[first], values[~first] + 1.2 * effect), split(design, first)


def twice(design, draw, effect):
    """The same groups or places again, where each has changed in its own way."""
    before, both = draw(), {option: (rows, rows) for option, rows in design.items()}
    return mp.two_sample_test, (before, 0.8 * before + 0.6 * draw() + 0.5 * effect), both


def columns(design, draw, effect):
    before, both = np.column_stack([draw(), draw(), draw()]), {option: (rows, rows) for option, rows in design.items()}
    after = 0.8 * before + 0.6 * np.column_stack([draw() + effect, draw(), draw()])
    return lambda *tables, **options: mp.compare_columns(*tables, **options).overall, (before, after), both


def independence(design, draw, effect):
    x = draw()
    return mp.independence_test, (x, draw() + 0.6 * effect * x), design


def conditional(design, draw, effect):
    a, b, z = draw(), draw(), draw()
    return mp.conditional_independence_test, (a + np.tanh(2 * z), b + np.tanh(2 * z) + 0.6 * effect * a, z), design


def interaction(design, draw, effect):
    a, b, c = draw(), draw(), draw()
    return mp.interaction_test, (a, b + a / 2, c + effect * a * b), design


def rejections(case, make, effect, seeds, ignore_design):
    count = 0
    for seed in seeds:
        test, samples, design = case(*make(np.random.default_rng(seed)), effect)
        options = ({} if ignore_design else design) | ({} if case is conditional else {"n_resamples": 199})
        count += test(*samples, n_jobs=1, random_state=seed, **options).pvalue <= 0.05
    return f"{count} of {len(seeds)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200, help="samples under the null; a fifth as many for power")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    parser.add_argument("--ignore-design", action="store_true", help="take the rows to be independent")
    options = parser.parse_args()
    warnings.simplefilter("ignore", mp.MeanprocessWarning)
    seeds = range(options.first_seed, options.first_seed + options.repeats)
    print("| Test | Rows | False alarms | Effects found |\n" + "|---" * 4 + "|")
    for case in (apart, twice, columns, independence, conditional, interaction):
        for name, make in DESIGNS.items():
            if options.only in f"{case.__name__} {name}":
                alarms = rejections(case, make, 0, seeds, options.ignore_design)
                found = rejections(case, make, 1, seeds[: max(1, len(seeds) // 5)], options.ignore_design)
                print(f"| {case.__name__} | {name} | {alarms} | {found} |", flush=True)


if __name__ == "__main__":
    main()
