"""Estimate what nobody measured directly, with error bars that can be trusted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meanprocess import kernels as kernels
    from meanprocess.errors import InputError as InputError
    from meanprocess.errors import MeanprocessWarning as MeanprocessWarning
    from meanprocess.maps._downscale import downscale as downscale

# Each name is imported when first used, so that a kernel test never waits for the map libraries.
_HOMES = {
    "InputError": "errors",
    "MeanprocessWarning": "errors",
    "downscale": "maps._downscale",
}

__all__ = ["kernels", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "kernels":
        return import_module(f"{__name__}.kernels")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
