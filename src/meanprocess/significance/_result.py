"""What a test returns."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Significance:
    """The outcome of a test. It unpacks as `statistic, pvalue`, as SciPy's do.

    Attributes
    ----------
    statistic : float
        Larger with stronger evidence against the null hypothesis, and free of units.
    pvalue : float
        Above zero, and at most one.
    method : str
        How they were computed, in words.
    approximate : bool
        Whether landmarks stood in for the kernels.
    """

    statistic: float
    pvalue: float
    method: str
    approximate: bool

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue))
