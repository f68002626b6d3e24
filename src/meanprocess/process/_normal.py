"""An estimate with its spread."""

from dataclasses import dataclass

from scipy.special import ndtri

from meanprocess.errors import InputError


@dataclass(frozen=True)
class Normal:
    """A normal distribution of belief about one number.

    Examples
    --------
    >>> [round(limit, 2) for limit in Normal(10.0, 2.0).interval(0.9)]
    [6.71, 13.29]
    """

    mean: float
    std: float

    def interval(self, level: float = 0.9) -> tuple[float, float]:
        """The central interval that holds this share of the belief."""
        if not 0 < level < 1:
            raise InputError(f"The level is {level}. Give a share between 0 and 1, such as 0.9.")
        reach = float(ndtri(0.5 + level / 2)) * self.std
        return self.mean - reach, self.mean + reach
