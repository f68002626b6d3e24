"""public_surface.txt lists the public names, arguments and flags, so that none comes or goes by accident.

A program that follows a release's manual keeps working. A line that the manual shows goes only where users gain, with
the upgrade step in CHANGELOG.md. Any other line may change freely. No code is kept only so that old programs run.
"""

import inspect
from pathlib import Path

import typer

import meanprocess as mp
from meanprocess.causal import Best, Effect, Sensitivity
from meanprocess.cli._app import app
from meanprocess.significance import Significance

LISTED = set(Path(__file__).with_name("public_surface.txt").read_text(encoding="utf-8").splitlines())
RESULTS = [Effect, Best, Sensitivity, Significance]


def arguments(name, function):
    """A line for each argument, with its position if it can be given by one."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters):
        place = "" if each.kind is each.KEYWORD_ONLY else f"{position}: "
        yield f"{name}({place}{each.name}{'' if each.default is each.empty else '='})"


def members(name, kind):
    for owner in kind.__mro__:
        if owner.__module__.startswith("meanprocess"):
            for member in {*vars(owner), *inspect.get_annotations(owner)}:
                # scikit-learn adds methods such as set_fit_request, which are its own to promise.
                if not (member.startswith("_") or member.endswith("_request")) or member == "__call__":
                    yield f"{name}.{member}"
                    if inspect.isfunction(method := getattr(kind, member, None)):
                        yield from arguments(f"{name}.{member}", method)


def exports(prefix, module):
    for name in module.__all__:
        thing, path = getattr(module, name), f"{prefix}.{name}"
        yield path
        if inspect.ismodule(thing):
            yield from exports(path, thing)
        elif not inspect.isclass(thing):
            yield from arguments(path, thing)
        elif not issubclass(thing, Exception):
            yield from arguments(path, thing)
            yield from members(path, thing)


def flags(name, command):
    yield name
    positional = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"{name} {position}: {each.name.upper()}" for position, each in enumerate(positional))
    yield from (f"{name} {flag}" for each in command.params if each not in positional for flag in each.opts)
    for word, below in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", below)


def surface():
    returned = [line for kind in RESULTS for line in members(kind.__name__, kind)]
    return {*exports("mp", mp), *returned, *flags("meanprocess", typer.main.get_command(app))}


def test_nothing_is_lost_by_accident():
    found = surface()
    # An argument that has gained a default can still be given.
    assert sorted(LISTED - found - {line.replace("=)", ")") for line in found}) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(surface() - LISTED) == []
