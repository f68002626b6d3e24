"""The command line: arguments in, files out."""

from meanprocess.cli._app import main

__all__ = ["main"]
