import re
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot
from matplotlib.image import imread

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
    names = {}
    for block in examples(page):
        exec(compile(block, page.name, "exec"), names)
    assert "mp" in names


@with_examples(ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
def test_a_page_runs_from_top_to_bottom(page):
    run(page)


@with_examples(*sorted(GALLERY.glob("*.md")))
def test_a_gallery_page_draws_the_pictures_that_it_shows(page):
    shutil.copytree(GALLERY / "data", "data")
    run(page)
    shown = re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text(encoding="utf-8"))
    assert f"{page.stem}.png" in shown
    for name in shown:
        assert imread(name)[..., :3].std() > 0.05
        assert (GALLERY / name).exists()
