"""The one Gaussian process, observed and queried through embeddings. Internal: use the top-level names."""

from meanprocess.process._likelihoods import (
    BERNOULLI,
    GAUSSIAN,
    POISSON,
    Bernoulli,
    Family,
    Likelihood,
    Poisson,
    Sites,
    fit_sites,
)
from meanprocess.process._links import LINKS, Censored, Exponential, Link, Power, link_for
from meanprocess.process._noise import Noise
from meanprocess.process._normal import Normal
from meanprocess.process._posterior import Posterior
from meanprocess.process._prior import Process, log_density, normal_evidence
from meanprocess.process._regression import (
    LandmarkPosterior,
    Sample,
    conditional_weights,
    learn_from_rows,
    regress,
    sized_for,
    stratified_rows,
)
from meanprocess.process._search import Batch, learn, maximize
from meanprocess.process._variational import VariationalProcess

__all__ = [
    "BERNOULLI",
    "GAUSSIAN",
    "LINKS",
    "POISSON",
    "Batch",
    "Bernoulli",
    "Censored",
    "Exponential",
    "Family",
    "LandmarkPosterior",
    "Likelihood",
    "Link",
    "Noise",
    "Normal",
    "Poisson",
    "Posterior",
    "Power",
    "Process",
    "Sample",
    "Sites",
    "VariationalProcess",
    "conditional_weights",
    "fit_sites",
    "learn",
    "learn_from_rows",
    "link_for",
    "log_density",
    "maximize",
    "normal_evidence",
    "regress",
    "sized_for",
    "stratified_rows",
]
