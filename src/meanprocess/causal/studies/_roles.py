"""Which column plays which part."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

import numpy as np

from meanprocess._types import Seed
from meanprocess.errors import InputError, listing

Names: TypeAlias = Hashable | Iterable[Hashable] | None


@dataclass(frozen=True)
class Specification:
    """The columns by role, and how to treat them.

    `shared` columns are the adjustment variables that the second study has too. `no_path` says that the graph has
    no path from the treatment to the outcome. `treatment_in_second` says that the second study's regression on the
    mediators takes in the treatment too, so that they need not carry the whole effect.
    """

    treatments: tuple[Hashable, ...]
    outcome: Hashable
    mediators: tuple[Hashable, ...] = ()
    adjust: tuple[Hashable, ...] = ()
    frontdoor: tuple[Hashable, ...] = ()
    instruments: tuple[Hashable, ...] = ()
    shared: tuple[Hashable, ...] = ()
    groups: Hashable | None = None
    weights: Hashable | None = None
    no_path: bool = False
    treatment_in_second: bool = False
    method: str = "auto"
    likelihood: str = "auto"
    missing: str = "raise"
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.treatments:
            raise InputError("There is no `treatment`. Give the name of a column, or a list of them.")
        for role, name in {"outcome": self.outcome, "groups": self.groups, "weights": self.weights}.items():
            if not isinstance(name, str | int) and (name is not None or role == "outcome"):
                given = repr(name) if np.size(np.asarray(name, dtype=object)) < 5 else f"a {type(name).__name__}"
                raise InputError(f"`{role}` is {given}. Give the name of one column.")
        parts = [
            ("the treatment", self.treatments),
            ("the outcome", [self.outcome]),
            ("a mediator", self.mediators),
            ("a front door", self.frontdoor),
            ("an instrument", self.instruments),
            # Adjusting for a cluster and allowing for it in the errors go together.
            ("the groups", [] if self.groups in (None, *self.adjust) else [self.groups]),
            ("the weights", [] if self.weights in (None, *self.adjust) else [self.weights]),
            ("an adjustment", self.adjust),
        ]
        taken: dict[Hashable, str] = {}
        for role, name in ((role, name) for role, columns in parts for name in columns):
            if taken.setdefault(name, role) != role:
                raise InputError(f"Column {listing([name])} is both {taken[name]} and {role}. Give it one role.")
        if self.adjust and self.frontdoor:
            raise InputError("`adjust` and `frontdoor` are two ways to the same effect. Give one of them.")
        if self.instruments and (self.frontdoor or self.mediators):
            raise InputError("An `instrument` needs one study with the outcome, and no `mediator` or `frontdoor`.")
        if self.instruments and self.likelihood not in ("auto", "gaussian"):
            raise InputError("With an instrument the effect adds to the outcome, with no link. Leave `likelihood` out.")

    @property
    def strategy(self) -> str:
        if self.no_path:
            return "no path to the outcome"
        if self.frontdoor:
            return f"front door through {joined(self.frontdoor)}"
        adjusted = f"adjusted for {joined(self.adjust)}" if self.adjust else "no adjustment"
        return f"instrumented by {joined(self.instruments)}, {adjusted}" if self.instruments else adjusted


def in_order(given: Names) -> tuple[Hashable, ...]:
    """One name or several, without repeats."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(dict.fromkeys(given))
    return () if given is None else (given,)


def names(given: Names) -> tuple[Hashable, ...]:
    """One name or several, sorted so that their order cannot change a result.

    >>> names("age"), names(["sex", "age"]), names(None)
    (('age',), ('age', 'sex'), ())
    """
    return tuple(sorted(in_order(given), key=str))


def joined(columns: Iterable[Hashable]) -> str:
    return ", ".join(map(str, columns))


def as_seed(random_state: Seed) -> int:
    """A number from which each step can start its own generator."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    raise InputError(f"`random_state` is {random_state!r}. Give a whole number from 0, or a NumPy Generator.")


def one_of(option: str, given: object, choices: tuple[str, ...]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"`{option}` is {given!r}. Give {listing(choices[:-1])} or {choices[-1]!r}.")
    return given
