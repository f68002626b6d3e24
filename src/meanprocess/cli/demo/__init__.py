"""Examples that need no download."""

from meanprocess.cli.demo._demo import demo

__all__ = ["demo"]
