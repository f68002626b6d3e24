"""Options that several of the causal functions share."""

from numbers import Integral

import numpy as np

from meanprocess._types import Seed
from meanprocess.errors import InputError


def as_seed(random_state: Seed) -> int:
    """A number from which each step can start its own generator."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    raise InputError(f"`random_state` is {random_state!r}. Give a whole number from 0, or a NumPy Generator.")


def checked_missing(missing: str) -> str:
    if missing not in ("raise", "drop"):
        raise InputError(f"`missing` is {missing!r}. Give 'raise' or 'drop'.")
    return missing


def checked_count(count: object, what: str, most: int) -> int:
    if not isinstance(count, Integral) or not 1 <= int(count) <= most:
        raise InputError(f"{what} is {count!r}. Give a whole number from 1 to {most:,}.")
    return int(count)
