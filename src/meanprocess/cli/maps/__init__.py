"""The commands on maps, and on tables of bags."""

from meanprocess.cli.maps._aggregate import aggregate
from meanprocess.cli.maps._downscale import downscale
from meanprocess.cli.maps._exceedance import exceedance
from meanprocess.cli.maps._explain import explain
from meanprocess.cli.maps._outputs import save_picture
from meanprocess.cli.maps._validate import validate

__all__ = ["aggregate", "downscale", "exceedance", "explain", "save_picture", "validate"]
