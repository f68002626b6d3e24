"""Kernels. They are immutable, and combine with `+` and `*`."""

from meanprocess.kernels._base import FEATURE_COUNT as FEATURE_COUNT
from meanprocess.kernels._base import Expansion as Expansion
from meanprocess.kernels._base import Kernel
from meanprocess.kernels._base import weighted_sum as weighted_sum
from meanprocess.kernels._linear import Constant, Linear
from meanprocess.kernels._linear import Projected as Projected
from meanprocess.kernels._loop import Bags as Bags
from meanprocess.kernels._loop import add_products as add_products
from meanprocess.kernels._loop import slopes as slopes
from meanprocess.kernels._nuclear import NuclearDominant as NuclearDominant
from meanprocess.kernels._plain import from_plain as from_plain
from meanprocess.kernels._plain import length_scale as length_scale
from meanprocess.kernels._plain import to_plain as to_plain
from meanprocess.kernels._stationary import Gaussian, Matern12, Matern32, Matern52
from meanprocess.kernels._stationary import Stationary as Stationary

# The other names serve the layers above, and are not promised.
__all__ = ["Constant", "Gaussian", "Kernel", "Linear", "Matern12", "Matern32", "Matern52"]
