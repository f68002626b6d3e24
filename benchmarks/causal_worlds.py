"""Simulated pairs of studies whose dose-response curves are known, and the scores that the causal benchmarks share.

python benchmarks/causal_worlds.py
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm

import meanprocess as mp


@dataclass
class World:
    """`people(rng, n, dose)` gives the first study's columns, with x set to `dose` unless that is None."""

    people: Callable
    link: Callable
    noise: float
    doses: np.ndarray
    mediators: tuple = ("y",)
    roles: dict = field(default_factory=dict)

    def studies(self, seed, rows=100):
        """The second study has the mediators of people who were given all the doses evenly."""
        rng = np.random.default_rng(seed)
        first = self.people(rng, rows, None)
        second = self.people(rng, rows, rng.uniform(self.doses[0], self.doses[-1], rows))[list(self.mediators)]
        return first, second.assign(t=self.link(second) + rng.normal(0, self.noise, rows))

    def model(self, **options):
        return mp.CausalFusion(treatment="x", mediator=self.mediators, outcome="t", n_jobs=1, **self.roles, **options)

    def effect(self, dose):
        return float(self.link(self.people(np.random.default_rng(0), 50_000, dose)).mean())

    @cached_property
    def truth(self):
        return np.array([self.effect(dose) for dose in self.doses])


def _given(natural, dose):
    return natural if dose is None else np.broadcast_to(dose, natural.shape)


def _wave(rng, n, dose):
    x = _given(rng.uniform(-3, 3, n), dose)
    return pd.DataFrame({"x": x, "y": x * np.cos(np.pi * x / 2) + rng.normal(0, 0.4, n)})


def _confounded(rng, n, dose):
    z = rng.normal(size=n)
    x = _given(0.7 * z + rng.normal(size=n), dose)
    return pd.DataFrame({"z": z, "x": x, "y": 1.5 * x + z + 0.3 * z**2 + rng.normal(0, 0.6, n)})


def _hidden(rng, n, dose):
    hidden = rng.normal(size=n)
    x = _given(0.7 * hidden + rng.normal(size=n), dose)
    u = 1.5 * np.tanh(x) + rng.normal(size=n)
    return pd.DataFrame({"x": x, "u": u, "y": u + hidden + rng.normal(0, 0.3, n)})


def _skewed(rng, n, dose):
    z = rng.uniform(-1, 1, n)
    x = _given(4 * expit(z + 1.3 * rng.normal(size=n)), dose)
    return pd.DataFrame({"z": z, "x": x, "y": (0.3 + x) * np.exp(0.4 * z + 0.5 * rng.normal(size=n))})


def _responders(rng, n, dose):
    x = _given(rng.uniform(0, 1, n), dose)
    return pd.DataFrame({"x": x, "y": 3 * (rng.random(n) < x) + rng.normal(0, 0.5, n)})


def _two_paths(rng, n, dose):
    age, sex = rng.normal(size=n), rng.choice(["f", "m"], n)
    x = _given(0.5 * age + rng.normal(size=n), dose)
    good, bad = np.tanh(x) + 0.5 * age, 0.3 * x**2 + 0.5 * (sex == "m")
    return pd.DataFrame({"age": age, "sex": sex, "x": x, "y": rng.normal(good, 0.5), "w": rng.normal(bad, 0.5)})


def _faint(rng, n, dose):
    x = _given(rng.normal(size=n), dose)
    return pd.DataFrame({"x": x, "y": 0.15 * x + rng.normal(size=n), "w": rng.normal(size=n)})


def _span(low, high):
    return np.linspace(low, high, 25)


WORLDS = {
    "wave": World(_wave, lambda d: 0.5 * d.y * np.cos(d.y), 0.3, _span(-3, 3)),
    "confounded": World(_confounded, lambda d: np.sin(d.y) + d.y / 10, 0.3, _span(-2, 2), roles={"adjust": "z"}),
    "front door": World(_hidden, lambda d: (d.y - 0.5) ** 2 / 4, 0.3, _span(-2, 2), roles={"frontdoor": "u"}),
    "skewed": World(_skewed, lambda d: d.y / (1 + d.y) - 0.05 * d.y, 0.1, _span(0.3, 3.7), roles={"adjust": "z"}),
    "responders": World(_responders, lambda d: np.exp(-((d.y - 2) ** 2)), 0.15, _span(0, 1)),
    "two paths": World(_two_paths, lambda d: d.w - d.y, 0.5, _span(-2, 2), ("y", "w"), {"adjust": ["age", "sex"]}),
    "faint": World(_faint, lambda d: d.y + d.w / 2, 1.0, _span(-2, 2), ("y", "w")),
}


def coverage(mean, std, truth, level=0.9):
    return float(np.mean(np.abs(mean - truth) <= norm.ppf(0.5 + level / 2) * std))


def crps(mean, std, truth):
    """The continuous ranked probability score: lower is sharper and truer."""
    z = (truth - mean) / std
    return float(np.mean(std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)))


def quietly():
    return warnings.catch_warnings(action="ignore", category=mp.MeanprocessWarning)


if __name__ == "__main__":
    for name, world in WORLDS.items():
        print(f"{name:12} the true curve runs from {world.truth.min():.2f} to {world.truth.max():.2f}")
