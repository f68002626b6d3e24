"""Maps and tables, to and from files. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from meanprocess.io._files import PICTURES as PICTURES
from meanprocess.io._files import TABLE_OUTPUTS as TABLE_OUTPUTS
from meanprocess.io._files import Output as Output
from meanprocess.io._files import Source as Source
from meanprocess.io._files import reading as reading
from meanprocess.io._files import require_dask as require_dask
from meanprocess.io._files import split_sheet as split_sheet
from meanprocess.io._files import staged as staged

if TYPE_CHECKING:
    from meanprocess.io._cells import one_spelling as one_spelling
    from meanprocess.io._dates import as_times as as_times
    from meanprocess.io._dates import steps_from_text as steps_from_text
    from meanprocess.io._maps import map_output as map_output
    from meanprocess.io._maps import read_map, write_map
    from meanprocess.io._polygons import gathered as gathered
    from meanprocess.io._stations import read_stations as read_stations
    from meanprocess.io._stations import station_table as station_table
    from meanprocess.io._table_reader import read_table
    from meanprocess.io._table_writer import print_table as print_table
    from meanprocess.io._table_writer import table_output as table_output
    from meanprocess.io._table_writer import write_table

__all__ = ["read_map", "read_table", "write_map", "write_table"]

# Imported when first used, so that `--help` waits for nothing, and a table does not wait for the map libraries.
_HOMES = {
    "_cells": ("one_spelling",),
    "_dates": ("as_times", "steps_from_text"),
    "_maps": ("map_output", "read_map", "write_map"),
    "_polygons": ("gathered",),
    "_stations": ("read_stations", "station_table"),
    "_table_reader": ("read_table",),
    "_table_writer": ("print_table", "table_output", "write_table"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
