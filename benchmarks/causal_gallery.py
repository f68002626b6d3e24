"""Simulate the studies that the gallery reads, and print their true effects.

python benchmarks/causal_gallery.py docs/gallery/data
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit


def pressure(rng, age, dose):
    return rng.normal(152 + 0.6 * (age - 62) - 0.5 * dose, 6)


def decline(pressure):
    """Least at 127, which a dose of 50 gives on average."""
    return 8 + 0.008 * (pressure - 127) ** 2


def two_studies(folder):
    rng = np.random.default_rng(0)
    age = rng.uniform(44, 80, 250)
    dose = rng.normal(40 + 0.9 * (age - 62), 20).clip(0, 80)
    first = pd.DataFrame({"age": age, "dose": dose, "pressure": pressure(rng, age, dose)})
    first.round().astype(int).to_csv(folder / "prescriptions.csv", index=False)
    seen = rng.uniform(90, 180, 400).round().astype(int)
    second = pd.DataFrame({"pressure": seen, "decline": rng.normal(decline(seen), 3).round(1)})
    second.to_csv(folder / "cohort.csv", index=False)
    everyone = rng.uniform(44, 80, 1_000_000)
    print({dose: round(float(decline(pressure(rng, everyone, dose)).mean()), 2) for dose in (0, 30, 50)})


def training(folder, count=2000):
    """The young and the badly paid enrol, and the young gain most. Nobody who earns well enrols."""
    rng = np.random.default_rng(0)
    age, school = rng.integers(18, 56, count), rng.integers(8, 19, count)
    before = np.exp(rng.normal(9.9 + 0.015 * (age - 36) + 0.06 * (school - 13), 0.45))
    trained = rng.random(count) < expit(1 - (before / 12_000) ** 2 - 0.03 * (age - 30))
    effect = 500 + 3000 * expit((32 - age) / 4)
    after = rng.normal(7000 + 0.75 * before + 300 * (school - 13) + effect * trained, 2500)
    table = pd.DataFrame({"age": age, "school": school, "pay": before, "trained": trained, "later_pay": after})
    table.round().astype(int).to_csv(folder / "training.csv", index=False)
    naive = after[trained].mean() - after[~trained].mean()
    print(f"{trained.sum()} trained, effect on them {effect[trained].mean():.0f}, difference of means {naive:.0f}")


if __name__ == "__main__":
    two_studies(Path(sys.argv[1]))
    training(Path(sys.argv[1]))
