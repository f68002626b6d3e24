import re
import subprocess
import sys

import meanprocess as mp
from meanprocess.cli import main


def test_version_and_help(capsys):
    assert main(["--version"]) == main([]) == 0
    said = capsys.readouterr().out
    assert said.startswith(f"meanprocess {mp.__version__}\n")
    assert "downscale" in said
    assert main(["downscale", "--help"]) == 0
    assert "--quantiles QUANTILES" in capsys.readouterr().out


def test_the_demo_beats_interpolation_and_draws(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    said = capsys.readouterr().out
    _, cubic, ours = map(float, re.findall(r"([\d.]+) °C", said))
    assert ours < 0.7 * cubic
    assert 80 <= int(re.search(r"(\d+)% of pixels", said)[1]) <= 98
    assert "simulated" in said
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_importing_loads_nothing_heavy():
    script = "import sys, meanprocess.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"scipy", "pandas", "xarray", "matplotlib", "geopandas"} & set(loaded)
