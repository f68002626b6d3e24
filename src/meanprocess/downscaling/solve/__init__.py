"""The posterior of one tile: arrays in, arrays out, and nothing mutated. Gaussian, bounded or Poisson."""

from meanprocess.downscaling.solve._likelihoods import Newton, reachable
from meanprocess.downscaling.solve._posterior import ALIKE_SLICES, LeaveOneOut, Question, TilePosterior, Window, windows
from meanprocess.downscaling.solve._steps import Cross, Steps

__all__ = [
    "ALIKE_SLICES",
    "Cross",
    "LeaveOneOut",
    "Newton",
    "Question",
    "Steps",
    "TilePosterior",
    "Window",
    "reachable",
    "windows",
]
