"""Columns of one study or of both, on one scale."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from meanprocess._types import Array
from meanprocess.causal._variables import Variables
from meanprocess.columns import Encoder
from meanprocess.errors import InputError, listing, warn

MOST_COLUMNS, MOST_CELLS = 300, 100_000_000


def encoder_for(frames: dict[str, pd.DataFrame], columns: Sequence[Hashable], anchor: Array) -> Encoder | None:
    """One scale for these columns in all of `frames`. `anchor` has a number for each row of the first."""
    if not columns:
        return None
    alone = [Encoder.fit(frame[list(columns)], what) for what, frame in frames.items()]
    encoder, frame = alone[0], next(iter(frames.values()))
    if len(alone) > 1:
        labels = {name for each in alone for name in each.classes}
        for name in labels:
            _check_labels_match(name, *(set(frame[name].unique()) for frame in frames.values()))
        both = pd.concat([frame[list(columns)] for frame in frames.values()], ignore_index=True)
        encoder = Encoder.fit(both, "the studies", labels)

    def by_content(name: Hashable, labels: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
        """Ordered by their rows and not by their spelling, so that renaming labels changes no result."""
        found = pd.Series(anchor).groupby(frame[name].astype(object).to_numpy(), sort=False).agg(["size", "mean"])
        keys = dict(zip(found.index, found.round(9).to_numpy().tolist(), strict=True))
        return tuple(sorted(labels, key=lambda label: keys.get(label, [0.0, 0.0])))

    return replace(encoder, classes={name: by_content(name, labels) for name, labels in encoder.classes.items()})


def _check_labels_match(name: Hashable, first: set[Hashable], second: set[Hashable]) -> None:
    if not first & second:
        raise InputError(
            f"Column {listing([name])} holds {listing(sorted(first, key=str))} in the first study, but "
            f"{listing(sorted(second, key=str))} in the second. Code it in one way."
        )
    if lacking := sorted(first - second, key=str):
        warn(f"The second study has no row where {listing([name])} is {listing(lacking)}. Check the spelling.")


def check_size(encoders: Sequence[Encoder | None], n_rows: int) -> None:
    widths = {
        name: len(group) for each in encoders if each for name, group in zip(each.names, each.groups, strict=True)
    }
    total, limit = sum(widths.values()), min(MOST_COLUMNS, MOST_CELLS // n_rows)
    if total > limit:
        raise InputError(
            f"There are {total:,} columns, counting one for each label, and the limit at {n_rows:,} rows is {limit}. "
            f"Use fewer columns, or merge labels: {listing([max(widths, key=widths.__getitem__)])} has the most."
        )


def encode(encoder: Encoder | None, frame: pd.DataFrame, what: str) -> Variables:
    if encoder is None:
        return Variables(np.empty((len(frame), 0)), ())
    return Variables(encoder(frame[list(encoder.names)], what), tuple(map(len, encoder.groups)))
