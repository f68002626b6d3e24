"""`downscale` and `validate` on two tables: one with a value for each bag, and one with rows in bags."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

import meanprocess
from meanprocess import plots
from meanprocess.cli.maps._inputs import Inputs
from meanprocess.cli.maps._outputs import save_picture
from meanprocess.errors import InputError, listing
from meanprocess.io import PICTURES, Output, Source, read_table, staged, table_output, write_table


@dataclass(frozen=True, eq=False)
class Tables:
    """`rows` has all of the fine table's columns, and `x` its covariates."""

    rows: pd.DataFrame
    x: pd.DataFrame
    bags: pd.Series
    z: pd.Series
    weights: pd.Series | None
    noise: Any
    mediator: Any

    def for_validation(self, inputs: Inputs) -> dict[str, Any]:
        own = {"coarse": self.z, "fine": self.x, "bags": self.bags, "weights": self.weights, "noise": self.noise}
        return own | {"labels": inputs.labels, "kind": inputs.kind or "mean", "bounds": inputs.bounds}


def open_tables(inputs: Inputs) -> Tables:
    bag, value, covariates = inputs.bag, inputs.value, inputs.covariates
    if len(inputs.fine) != 1 or not inputs.fine[0].is_table or isinstance(inputs.weights, Source):
        raise InputError(
            f"{inputs.coarse[0].path} is a plain table, so FINE must be one table of rows, with any weights. "
            "If it holds stations, give it as --stations, with - as COARSE."
        )
    if bag is None or value is None or not covariates:
        raise InputError("For two tables, name their shared column (--bag), the --value and the --covariates.")
    named_noise = [inputs.noise] if isinstance(inputs.noise, str) and inputs.noise.casefold() != "learn" else []
    linking = [name.strip() for name in inputs.mediator.split(",")] if isinstance(inputs.mediator, str) else []
    by_bag = inputs.read(inputs.coarse[0], [bag, value, *named_noise, *linking], labels=[bag]).set_index(bag)
    rows = inputs.read_rows(inputs.fine[0], [bag, *([inputs.weights] if inputs.weights else [])], optional=linking)
    mediator = None
    if isinstance(inputs.mediator, Source):
        mediator = read_table(inputs.mediator.text, None, labels=[bag], encoding=inputs.encoding)
        if bag not in mediator:
            raise InputError(f"{inputs.mediator.path} has no column {bag!r}, only {listing(mediator)}. Name it so.")
        mediator = mediator.set_index(bag)
    elif linking:
        # A bag with rows may have its mediator among them.
        listed = rows[[bag, *linking]].drop_duplicates().set_index(bag) if {*linking} <= {*rows} else None
        mediator = (
            by_bag[linking]
            if listed is None
            else pd.concat([by_bag[linking], listed.drop(by_bag.index, errors="ignore")])
        )
    weights, noise = (
        rows[inputs.weights] if inputs.weights else None,
        by_bag[inputs.noise] if named_noise else inputs.noise or 0.0,
    )
    return Tables(rows, rows[covariates], rows[bag], by_bag[value], weights, noise, mediator)


def downscale_tables(
    inputs: Inputs, path: Path, picture: Path | None, quantiles: list[float], draws: int, **options: Any
) -> None:
    tables, kind = open_tables(inputs), inputs.kind or "mean"
    if inputs.onto and (kind != "mean" or len(inputs.onto) > 1):
        raise InputError("--onto takes one table, and only for --kind mean. Leave it out.")
    rows = inputs.read_rows(inputs.onto[0], []) if inputs.onto else tables.rows
    n_columns = len(rows.columns) + (2 + len(quantiles) + draws) * (1 + (kind == "count"))
    outputs = table_output(path, len(rows), n_columns), Output(picture, PICTURES)
    options |= {"kind": kind, "noise": tables.noise, "bounds": inputs.bounds, "labels": inputs.labels}
    with staged(*outputs, inputs=inputs.paths) as (draft, sketch):
        assert draft
        model = meanprocess.Downscaler(method=inputs.method or "auto", **options)
        model.fit(tables.x, tables.bags, tables.z, mediator=tables.mediator, weights=tables.weights)
        found = model.predict(rows[inputs.covariates] if inputs.onto else None, quantiles=quantiles, draws=draws)
        # A column of the rows that has the value's name, such as a known truth, is kept beside the estimate.
        name = f"{inputs.value}{'_estimate' * (inputs.value in rows)}"
        columns = {name if key == "mean" else f"{name}_{key}": column.to_numpy() for key, column in found.items()}
        kept = rows.drop(columns=list(columns), errors="ignore")
        write_table(pd.concat([kept, pd.DataFrame(columns, rows.index)], axis=1), draft)
        if sketch:
            shown, stem = {each: rows[each].to_numpy() for each in inputs.covariates or []}, "_rate" * (kind == "count")
            mean, std = columns[name + stem], columns[f"{name}{stem}_std"]
            save_picture(plots.draw_rows(shown, mean, std, f"{inputs.value}{stem}"), sketch)
