"""The commands for causal effects."""

import typer

from meanprocess.cli import _check_graph, _effect, _suggest

app = typer.Typer(rich_markup_mode=None)
app.command()(_effect.effect)
app.command()(_suggest.suggest)
app.command("check-graph")(_check_graph.check_graph)
