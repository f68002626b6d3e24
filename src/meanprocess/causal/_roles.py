"""Which column plays which part."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from meanprocess.errors import InputError, listing

Names: TypeAlias = Hashable | Iterable[Hashable] | None


@dataclass(frozen=True)
class Roles:
    """`shared` columns are those that the second study's regression uses beside the mediators.

    `inert` says that the graph has no path from the treatment to the outcome.
    """

    treatment: Hashable
    outcome: Hashable
    mediators: tuple[Hashable, ...] = ()
    adjust: tuple[Hashable, ...] = ()
    frontdoor: tuple[Hashable, ...] = ()
    shared: tuple[Hashable, ...] = ()
    groups: Hashable | None = None
    inert: bool = False

    def __post_init__(self) -> None:
        single = {"treatment": self.treatment, "outcome": self.outcome, "groups": self.groups}
        for role, name in single.items():
            if not isinstance(name, str | int) and (name is not None or role != "groups"):
                raise InputError(f"`{role}` is {name!r}. Give the name of one column.")
        parts = [
            ("the treatment", [self.treatment]),
            ("the outcome", [self.outcome]),
            ("a mediator", self.mediators),
            ("a front door", self.frontdoor),
            # Adjusting for a cluster and allowing for it in the errors go together.
            ("the groups", [] if self.groups in (None, *self.adjust) else [self.groups]),
            ("an adjustment", self.adjust),
        ]
        taken: dict[Hashable, str] = {}
        for role, name in ((role, name) for role, columns in parts for name in columns):
            if taken.setdefault(name, role) != role:
                raise InputError(f"Column {listing([name])} is both {taken[name]} and {role}. Give it one role.")
        if self.adjust and self.frontdoor:
            raise InputError("`adjust` and `frontdoor` are two ways to the same effect. Give one of them.")

    @property
    def strategy(self) -> str:
        if self.inert:
            return "no path to the outcome"
        if self.frontdoor:
            return f"front door through {joined(self.frontdoor)}"
        return f"adjusted for {joined(self.adjust)}" if self.adjust else "no adjustment"


def names(given: Names) -> tuple[Hashable, ...]:
    """One name or several, sorted so that their order cannot change a result.

    >>> names("age"), names(["sex", "age"]), names(None)
    (('age',), ('age', 'sex'), ())
    """
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(sorted(set(given), key=str))
    return () if given is None else (given,)


def joined(columns: Iterable[Hashable]) -> str:
    return ", ".join(map(str, columns))
