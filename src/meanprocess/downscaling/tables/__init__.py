"""The door for tables: rows in bags, with a value for each bag."""

from meanprocess.downscaling.tables._downscaler import Downscaler
from meanprocess.downscaling.tables._problem import read_table_problem

__all__ = ["Downscaler", "read_table_problem"]
