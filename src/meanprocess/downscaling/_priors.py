"""The default kernels, at the hyperparameters that are believed before any data are seen."""

from meanprocess.downscaling._scaling import Scaling
from meanprocess.kernels import Constant, Gaussian, Kernel, Linear, Matern12, Matern32, Matern52

# The prior standard deviation of each log hyperparameter.
PRIOR_SPREAD = 1.5


def default_kernels(scaling: Scaling) -> list[Kernel]:
    """Coarse values say little about roughness inside a cell, so several answers to that are averaged."""
    place, covariates = scaling.roles.position, scaling.informative
    level = Constant(1.0).fixed()
    here = [1.0] * len(place)
    if not place and not covariates:
        return [level]
    if not covariates:
        return [shape(here, variance=0.5, columns=place) + level for shape in (Matern12, Matern32)]
    alike = [2.0 * len(covariates) ** 0.5] * len(covariates)
    trend = Linear([0.3 / len(covariates)] * len(covariates), columns=covariates) + level
    if not place:
        return [shape(alike, variance=0.3, columns=covariates) + trend for shape in (Gaussian, Matern32)]
    return [
        Matern12(here, variance=0.2, columns=place)
        + Matern32(here + alike, variance=0.3, columns=place + covariates)
        + trend,
        Matern12(here, variance=0.2, columns=place) + Matern52(alike, variance=0.3, columns=covariates) + trend,
        Matern32(here, variance=0.2, columns=place)
        + Matern12(here + alike, variance=0.3, columns=place + covariates)
        + trend,
    ]
