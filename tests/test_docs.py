import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from matplotlib import pyplot
from matplotlib.image import imread

from meanprocess.cli._app import app

ROOT = Path(__file__).parents[1]
GALLERY = ROOT / "docs" / "gallery"


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def with_examples(*pages):
    return pytest.mark.parametrize("page", [page for page in pages if examples(page)], ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def run(page):
    shutil.copytree(GALLERY / "data", "data")
    names = {}
    for block in examples(page):
        exec(compile(block, page.name, "exec"), names)
    assert "mp" in names


@with_examples(ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
def test_a_page_runs_from_top_to_bottom(page):
    run(page)


@with_examples(*sorted(GALLERY.glob("*.md")))
def test_a_gallery_page_draws_the_pictures_that_it_shows(page, capsys):
    run(page)
    for covered in re.findall(r"inside the 90% interval ([\d.]+)$", capsys.readouterr().out, re.MULTILINE):
        assert 0.8 < float(covered) < 0.97
    shown = re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text(encoding="utf-8"))
    assert f"{page.stem}.png" in shown
    for name in shown:
        assert imread(name)[..., :3].std() > 0.05
        assert (GALLERY / name).exists()


def commands(group, prefix=""):
    for name, command in group.commands.items():
        yield from commands(command, f"{name} ") if hasattr(command, "commands") else [(prefix + name, command)]


COMMANDS = dict(commands(typer.main.get_command(app)))


def test_the_manual_has_every_command_and_flag_and_no_other():
    page = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    rows = "\n".join(line for line in page.splitlines() if line.startswith("|"))
    flags = {flag for each in COMMANDS.values() for option in each.params for flag in option.opts if flag[0] == "-"}
    assert set(re.findall(r"`(--?[a-z][a-z-]*)", rows)) == flags
    assert [name for name in COMMANDS if f"| `{name}" not in rows] == []


def test_every_command_in_the_manual_parses():
    pages = [page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md"))]
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", "".join(pages), re.DOTALL | re.MULTILINE))
    lines = re.findall(r"^meanprocess (.*)", blocks.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        name = next(name for name in COMMANDS if line.startswith(name))
        COMMANDS[name].make_context(line, shlex.split(line.removeprefix(name), comments=True))
