"""Estimate what nobody measured directly, with error bars that can be trusted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meanprocess import io as io
    from meanprocess import kernels as kernels
    from meanprocess.causal import CausalFusion as CausalFusion
    from meanprocess.causal import InterventionSearch as InterventionSearch
    from meanprocess.causal import check_graph as check_graph
    from meanprocess.causal import optimize_intervention as optimize_intervention
    from meanprocess.downscaling import Downscaler as Downscaler
    from meanprocess.errors import InputError as InputError
    from meanprocess.errors import MeanprocessWarning as MeanprocessWarning
    from meanprocess.maps._aggregate import aggregate as aggregate
    from meanprocess.maps._exceedance import exceedance as exceedance
    from meanprocess.maps._map_model import MapModel as MapModel
    from meanprocess.maps._map_model import downscale as downscale
    from meanprocess.maps._validate import validate as validate
    from meanprocess.significance import compare_columns as compare_columns
    from meanprocess.significance import conditional_independence_test as conditional_independence_test
    from meanprocess.significance import independence_test as independence_test
    from meanprocess.significance import interaction_test as interaction_test
    from meanprocess.significance import k_sample_test as k_sample_test
    from meanprocess.significance import two_sample_test as two_sample_test
    from meanprocess.toolbox import BayesianEmbedding as BayesianEmbedding
    from meanprocess.toolbox import ConditionalMeanEmbedding as ConditionalMeanEmbedding
    from meanprocess.toolbox import DistributionRegressor as DistributionRegressor
    from meanprocess.toolbox import GaussianProcessRegressor as GaussianProcessRegressor
    from meanprocess.toolbox import MeanEmbedding as MeanEmbedding
    from meanprocess.toolbox import hsic as hsic
    from meanprocess.toolbox import mmd as mmd

# Each name is imported when first used, so that a kernel test never waits for the map libraries.
_HOMES = {
    "InputError": "errors",
    "MeanprocessWarning": "errors",
    "downscale": "maps._map_model",
    "MapModel": "maps._map_model",
    "Downscaler": "downscaling",
    "validate": "maps._validate",
    "aggregate": "maps._aggregate",
    "exceedance": "maps._exceedance",
    "CausalFusion": "causal",
    "InterventionSearch": "causal",
    "optimize_intervention": "causal",
    "check_graph": "causal",
    "two_sample_test": "significance",
    "independence_test": "significance",
    "conditional_independence_test": "significance",
    "interaction_test": "significance",
    "k_sample_test": "significance",
    "compare_columns": "significance",
    "MeanEmbedding": "toolbox",
    "mmd": "toolbox",
    "hsic": "toolbox",
    "BayesianEmbedding": "toolbox",
    "ConditionalMeanEmbedding": "toolbox",
    "GaussianProcessRegressor": "toolbox",
    "DistributionRegressor": "toolbox",
}

__all__ = ["io", "kernels", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in ("io", "kernels"):
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
