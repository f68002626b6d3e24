"""Table files, for every command."""

from meanprocess.cli._table_input import read_table, split_sheet
from meanprocess.cli._table_output import TABLE_OUTPUTS, print_table, write_table

__all__ = ["TABLE_OUTPUTS", "print_table", "read_table", "split_sheet", "write_table"]
