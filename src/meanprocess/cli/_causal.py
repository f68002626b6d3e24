"""The commands for causal effects."""

import typer

app = typer.Typer(rich_markup_mode=None)
