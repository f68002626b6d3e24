"""The tail that is fitted to 999 permutations, as a multiple of the true p-value among a million.

python benchmarks/tests_tail.py [--only WORD]
"""

import argparse

import numpy as np

from meanprocess.significance._features import gaussian_kernels
from meanprocess.significance._pvalues import Permutations, fused
from meanprocess.significance._samples import normal_scores
from meanprocess.significance._scores import contrast_scores, grams, paired_scores, sample_contrasts


def matrices(points, count):
    points = normal_scores(points)
    return grams(points, gaussian_kernels(points, count))


def samples(points, sizes):
    left, contrasts = matrices(points, 5), sample_contrasts(sizes)
    return len(points), lambda orders: contrast_scores(left, contrasts, orders)


def pairs(x, y):
    left, right = matrices(x, 4), matrices(y, 4)
    return len(x), lambda orders: paired_scores(left, right, orders)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    only, rng = parser.parse_args().only, np.random.default_rng(1000)
    cases = {
        "Two samples of 80, one column": samples(rng.normal(size=(160, 1)), [80, 80]),
        "Two samples of 80, twelve columns": samples(rng.normal(size=(160, 12)), [80, 80]),
        "Samples of 10 and 130": samples(rng.exponential(size=(140, 3)), [10, 130]),
        "Four samples of 30": samples(rng.normal(size=(120, 2)), [30] * 4),
        "Labels, some rare": samples(np.eye(10)[rng.zipf(1.8, 150).clip(max=10) - 1], [40, 110]),
        "Independence, 60 rows": pairs(*rng.normal(size=(2, 60, 2))),
    }
    print("| Case | True p = 0.001 | 0.0001 | 0.00001 |\n|---|---|---|---|")
    for name, (n_rows, scored) in cases.items():
        if only not in name:
            continue
        scores = np.vstack([scored(Permutations(50_000, rng).of(n_rows)[1:]) for _ in range(20)])
        ranked, cells = np.argsort(-fused(scores)), []
        for rank in (1000, 100, 10):
            runs = (
                np.vstack([scores[ranked[rank - 1]], scores[start : start + 999]]) for start in range(0, 300_000, 999)
            )
            ratios = [Permutations(999, rng).verdict(each, "").pvalue_tail * len(scores) / rank for each in runs]
            cells.append("{1:.1f} ({0:.1f} to {2:.1f})".format(*np.quantile(ratios, [0.1, 0.5, 0.9])))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
