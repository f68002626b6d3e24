"""The commands, and what the user sees when one goes wrong. Commands import the heavy libraries when they run."""

import io
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import Enum
from functools import partial
from typing import Annotated, Any

import typer

import meanprocess
from meanprocess.cli import causal, demo, maps, significance
from meanprocess.cli._console import note
from meanprocess.errors import InputError, MeanprocessWarning

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(maps.downscale)
app.command()(maps.explain)
app.command()(maps.validate)
app.command()(maps.aggregate)
app.command()(maps.exceedance)
app.command()(causal.effect)
app.command()(causal.suggest)
app.command("check-graph")(causal.check_graph)
app.add_typer(significance.app, name="test")

_NO_GLYPH = r"Glyph \d+ .*missing from"
# Typer does not export the class that all its usage errors share.
_UsageError = next(kind for kind in typer.BadParameter.__mro__ if kind.__name__ == "UsageError")


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Estimate what nobody measured directly, with error bars that can be trusted."""
    if version or context.invoked_subcommand is None:
        print(f"meanprocess {meanprocess.__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(), _unwinding_on_signals():
        if not sys.warnoptions:
            warnings.simplefilter("ignore")
        warnings.simplefilter("default", MeanprocessWarning)
        warnings.filterwarnings("default", _NO_GLYPH)
        warnings.showwarning = partial(_show_warning, set())
        try:
            given = _with_lists_joined(sys.argv[1:] if arguments is None else arguments)
            command = _with_values_named(typer.main.get_command(app))
            return int(command(given, prog_name="meanprocess", standalone_mode=False) or 0)
        except InputError as error:
            note(f"error: {error}")
        except MemoryError:
            note("error: The machine ran out of memory. Use less data, fewer draws or fewer workers.")
        except (KeyboardInterrupt, typer.Abort):
            return 130
        except Exception as error:
            if not isinstance(error, _UsageError):
                raise
            note(f"error: {error.format_message()} See --help.")  # type: ignore[attr-defined]
        return 2


def _with_values_named(command: Any) -> Any:
    """Help then shows `--covariates COVARIATES`, and not a Python type such as `<list[str]>`."""
    for parameter in command.params:
        if not isinstance(parameter.default, Enum):
            parameter.metavar = parameter.metavar or parameter.name.upper()
    for each in getattr(command, "commands", {}).values():
        _with_values_named(each)
    return command


def _show_warning(shown: set[str], warning: Warning | str, *_: object) -> None:
    message = str(warning)
    if re.match(_NO_GLYPH, message):
        message = "The picture shows boxes for characters that its fonts lack. Install one that has them, such as Noto."
    if message not in shown:
        shown.add(message)
        note(f"warning: {message}")


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Let `kill`, a job's time limit or a closed terminal remove unfinished outputs, as Ctrl-C does."""
    with ExitStack() as stack:
        for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _with_lists_joined(arguments: Sequence[str]) -> list[str]:
    """Let `--quantiles 0.05 0.95` mean `--quantiles 0.05,0.95`; the parser would take the second for a file."""
    joined: list[str] = []
    for argument in arguments:
        if joined[-2:-1] == ["--quantiles"] and re.fullmatch(r"\d*\.\d+", argument):
            joined[-1] += f",{argument}"
        else:
            joined.append(argument)
    return joined
