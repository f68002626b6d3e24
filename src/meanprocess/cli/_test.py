"""`meanprocess test`."""

import typer

app = typer.Typer(rich_markup_mode=None, help="Test whether samples differ, or depend on each other.")
