"""Kernels. They are immutable, and combine with `+` and `*`."""

from meanprocess.kernels._base import Kernel
from meanprocess.kernels._linear import Constant, Linear
from meanprocess.kernels._stationary import Gaussian, Matern12, Matern32, Matern52

__all__ = ["Constant", "Gaussian", "Kernel", "Linear", "Matern12", "Matern32", "Matern52"]
