"""The default kernels, at the hyperparameters that are believed before any data are seen."""

from meanprocess.downscaling._scaling import Scaling
from meanprocess.kernels import Constant, Gaussian, Kernel, Linear, Matern12, Matern32, Matern52

# The prior standard deviation of each log hyperparameter, and how much tighter it is where there are few cells.
_SPREAD, _TIGHT_SPREAD = 1.5, 0.8
_FEW_CELLS = 100


def default_kernels(scaling: Scaling, n_cells: int) -> tuple[list[Kernel], float]:
    """The mixture's kernels, and the spread of the prior around them.

    Coarse values say little about roughness inside a cell, so several answers to that are averaged.
    """
    place, covariates, level = scaling.roles.position, scaling.informative, Constant(1.0).fixed()
    here = [1.0] * len(place)
    if not covariates:
        shapes = (Matern12, Matern32) if place else ()
        return [shape(here, variance=0.5, columns=place) + level for shape in shapes] or [level], _SPREAD
    alike = [2.0 * len(covariates) ** 0.5] * len(covariates)
    trend = Linear([0.3 / len(covariates)] * len(covariates), columns=covariates) + level
    if not place:
        return [shape(alike, variance=0.3, columns=covariates) + trend for shape in (Gaussian, Matern52)], _SPREAD
    rough, smooth = (shape(here, variance=0.2, columns=place) + trend for shape in (Matern12, Matern32))
    joint_rough, joint_smooth = (
        shape(here + alike, variance=0.3, columns=place + covariates) for shape in (Matern12, Matern32)
    )
    if scaling.roles.individuals and n_cells <= _FEW_CELLS:
        # A curve through a few regions' means is seldom the individuals' own, whatever the evidence says.
        return [rough, smooth, rough + joint_smooth], _TIGHT_SPREAD
    return [
        rough + joint_smooth,
        rough + Matern52(alike, variance=0.3, columns=covariates),
        smooth + joint_rough,
    ], _SPREAD
