import io
import warnings

import pytest
import typer
from matplotlib.figure import Figure

from meanprocess.cli import main
from meanprocess.plots import with_fonts


def test_a_font_that_has_the_characters_is_found():
    figure = Figure()
    # Matplotlib's default font lacks this one, but it ships another that has it.
    figure.subplots().bar(["の", "b"], [1, 2])
    with pytest.warns(UserWarning, match="Glyph"):
        figure.savefig(io.BytesIO())
    with warnings.catch_warnings(action="error"):
        with_fonts(figure).savefig(io.BytesIO())


def test_characters_that_no_font_has_are_one_warning(monkeypatch, capsys):
    app = typer.Typer()

    @app.command()
    def draw():
        figure = Figure()
        figure.suptitle("\U000f0001\U000f0002")
        figure.savefig(io.BytesIO())

    monkeypatch.setattr("meanprocess.cli._app.app", app)
    assert main([]) == 0
    (said,) = capsys.readouterr().err.splitlines()
    assert said.startswith("warning: The picture shows boxes")
