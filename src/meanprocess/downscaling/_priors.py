"""The default kernels, at the hyperparameters that are believed before any data are seen."""

from meanprocess.downscaling._scaling import Scaling
from meanprocess.kernels import Constant, Gaussian, Kernel, Linear, Matern12, Matern32, Matern52, Stationary

# The prior standard deviation of each log hyperparameter, and how much tighter it is where the data can mislead.
_SPREAD, _TIGHT_SPREAD = 1.5, 0.8
_FEW_CELLS = 100
_LEVEL = Constant(1.0).fixed()

Groups = list[list[int]]


def default_kernels(scaling: Scaling, n_cells: int) -> tuple[list[Kernel], float]:
    """The mixture's kernels, and the spread of the prior around them.

    Coarse values say little about roughness inside a cell, so several answers to that are averaged.
    """
    place, covariates = scaling.roles.position, scaling.informative
    if not covariates:
        shapes = (Matern12, Matern32) if place else ()
        return [_surface(shape, place, 0.5) + _LEVEL for shape in shapes] or [_LEVEL], _SPREAD
    if not place:
        return [_curve(shape, [], covariates) + _trend(covariates) for shape in (Gaussian, Matern52)], _SPREAD
    rough, smooth = (_surface(shape, place) + _trend(covariates) for shape in (Matern12, Matern32))
    usual = rough + _curve(Matern32, place, covariates)
    if scaling.roles.individuals and n_cells <= _FEW_CELLS:
        # A curve through a few regions' means is seldom the individuals' own, whatever the evidence says.
        return [rough, smooth, usual], _TIGHT_SPREAD
    mixture = [usual, rough + _curve(Matern52, [], covariates), smooth + _curve(Matern12, place, covariates)]
    if mediators := [group for group in covariates if group in scaling.roles.mediators]:
        # Borrowed covariates follow position and mediator, whose effects they can steal. So one model goes without.
        without = _surface(Matern12, place) + _trend(mediators) + _curve(Matern32, place, mediators)
        return [*mixture, without], _TIGHT_SPREAD
    return mixture, _SPREAD


def _surface(shape: type[Stationary], place: Groups, variance: float = 0.2) -> Kernel:
    return shape([1.0] * len(place), variance=variance, columns=place)


def _curve(shape: type[Stationary], place: Groups, covariates: Groups) -> Kernel:
    """A function of the covariates, which changes from place to place if a position is given."""
    lengths = [1.0] * len(place) + [2.0 * len(covariates) ** 0.5] * len(covariates)
    return shape(lengths, variance=0.3, columns=place + covariates)


def _trend(covariates: Groups) -> Kernel:
    return Linear([0.3 / len(covariates)] * len(covariates), columns=covariates) + _LEVEL
