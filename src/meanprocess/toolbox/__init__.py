"""Embeddings and regression for direct use. Internal: use the top-level names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from meanprocess.toolbox._embedding import MeanEmbedding, hsic, mmd

if TYPE_CHECKING:
    from meanprocess.toolbox._bayesian import BayesianEmbedding
    from meanprocess.toolbox._conditional import ConditionalMeanEmbedding
    from meanprocess.toolbox._regression import DistributionRegressor, GaussianProcessRegressor

__all__ = [
    "BayesianEmbedding",
    "ConditionalMeanEmbedding",
    "DistributionRegressor",
    "GaussianProcessRegressor",
    "MeanEmbedding",
    "hsic",
    "mmd",
]

# The estimators load scikit-learn, which a plain embedding need not wait for.
_HOMES = {
    "BayesianEmbedding": "_bayesian",
    "ConditionalMeanEmbedding": "_conditional",
    "DistributionRegressor": "_regression",
    "GaussianProcessRegressor": "_regression",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
