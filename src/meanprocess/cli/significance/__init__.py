"""`meanprocess test`: the kernel tests, on columns of files."""

from meanprocess.cli.significance._commands import Groups, Places, app

__all__ = ["Groups", "Places", "app"]
