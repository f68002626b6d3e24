"""Kernel tests of whether samples differ, or depend on each other. Internal: use the top-level names."""

from meanprocess.significance._conditional import conditional_independence_test
from meanprocess.significance._dependence import independence_test, interaction_test
from meanprocess.significance._design import Design
from meanprocess.significance._differences import GroupSignificance, k_sample_test, two_sample_test
from meanprocess.significance._drift import ColumnComparison, compare_columns
from meanprocess.significance._groups import FEWEST_GROUPS
from meanprocess.significance._pvalues import Significance, holm

__all__ = [
    "FEWEST_GROUPS",
    "ColumnComparison",
    "Design",
    "GroupSignificance",
    "Significance",
    "compare_columns",
    "conditional_independence_test",
    "holm",
    "independence_test",
    "interaction_test",
    "k_sample_test",
    "two_sample_test",
]
