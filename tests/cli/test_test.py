import json
import shlex

import numpy as np
import pandas as pd
import pytest

import meanprocess as mp
from meanprocess.cli import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 3)), columns=list("abc")).assign(arm=["p", "q", "r"] * 20)
    frame.to_csv("all.csv", index=False)
    frame[:25].to_csv("one.csv", index=False)
    frame[25:].iloc[:, ::-1].to_csv("two.csv", index=False, sep=";", decimal=",")
    frame.assign(a=frame.a.mask(frame.index < 2), more=1).to_csv("gaps.csv", index=False)
    return frame


def run(command):
    return main(["test", *shlex.split(command)])


@pytest.mark.parametrize(
    ("command", "test", "samples"),
    [
        ("two-sample one.csv two.csv --plot w.svg", mp.two_sample_test, lambda t: (t[:25], t[25:])),
        ("two-sample all.csv --by arm --between p r --columns a", mp.two_sample_test, lambda t: (t.a[::3], t.a[2::3])),
        ("independence all.csv -x a,arm -y b", mp.independence_test, lambda t: (t[["a", "arm"]], t.b)),
        ("independence gaps.csv -x a -y b --missing drop", mp.independence_test, lambda t: (t.a[2:], t.b[2:])),
        ("conditional all.csv -x a -y b --given arm", mp.conditional_independence_test, lambda t: (t.a, t.b, t.arm)),
        ("interaction all.csv -x a -y b -z c --workers 1", mp.interaction_test, lambda t: (t.a, t.b, t.c)),
    ],
)
def test_commands_give_the_library_s_result(table, tmp_path, capsys, command, test, samples):
    assert run(f"{command} -o out.json --seed 3") == 0
    expected = test(*samples(table), random_state=3)
    assert json.loads((tmp_path / "out.json").read_text())[0]["pvalue"] == pytest.approx(expected.pvalue)
    assert f"{expected.pvalue:.3g}" in capsys.readouterr().out
    assert (tmp_path / "w.svg").exists() == ("--plot" in command)


def test_labels_spelled_differently_in_two_files_are_no_difference(table, capsys):
    table[["arm"]].to_csv("lower.csv", index=False)
    table.arm.str.upper().to_csv("upper.csv", index=False)
    assert run("two-sample lower.csv upper.csv") == 0
    shown = capsys.readouterr()
    assert "p-value:         1\n" in shown.out and "read as" in shown.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("two-sample all.csv", "--by"),
        ("two-sample all.csv --by arm", "--between"),
        ("two-sample all.csv --by arm --between p z", "no value 'z'"),
        ("two-sample all.csv gaps.csv", "'more'"),
        ("independence gaps.csv -x a -y b", "2 of 60 rows"),
        ("independence all.csv -x a -y a", "named twice"),
        ("independence all.csv -x a -y arms", "Did you mean 'arm'"),
        ("independence all.csv -x a -y b --labels d", "'d'"),
        ("independence all.csv -x a -y b -o all.csv", "also an input"),
        ("independence none.csv -x a -y b", "no file none.csv"),
    ],
)
def test_a_wrong_input_ends_with_one_line(table, capsys, command, message):
    assert run(command) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
