"""Arrays in, Matplotlib figures out. Internal: models and commands draw through it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from meanprocess.plots._text import with_fonts as with_fonts

if TYPE_CHECKING:
    from meanprocess.plots._effect import SIZE as SIZE
    from meanprocess.plots._maps import Check as Check
    from meanprocess.plots._maps import Dots as Dots
    from meanprocess.plots._maps import Panel as Panel
    from meanprocess.plots._maps import Response as Response
    from meanprocess.plots._maps import draw_maps as draw_maps
    from meanprocess.plots._rows import draw_rows as draw_rows

# Imported when first used, so that a run that draws nothing does not wait for Matplotlib.
_HOMES = {"_effect": ("SIZE",), "_maps": ("Check", "Dots", "Panel", "Response", "draw_maps"), "_rows": ("draw_rows",)}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
