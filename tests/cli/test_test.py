import json
import shlex
from functools import partial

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
        ("two-sample one.csv two.csv --serial", partial(mp.two_sample_test, serial=True), lambda t: (t[:25], t[25:])),
        ("independence all.csv -x a -y b --lags 2", partial(mp.independence_test, lags=2), lambda t: (t.a, t.b)),
        ("independence all.csv -x a -y b --lags -1:1", partial(mp.independence_test, lags=1), lambda t: (t.a, t.b)),
        ("independence all.csv -x a -y b --lags 1,4", partial(mp.independence_test, lags=[1, 4]), lambda t: (t.a, t.b)),
        (
            "conditional all.csv -x a -y b -z c --serial",
            partial(mp.conditional_independence_test, serial=True),
            lambda t: (t.a, t.b, t.c),
        ),
        (
            "interaction all.csv -x a -y b -z c --serial",
            partial(mp.interaction_test, serial=True),
            lambda t: (t.a, t.b, t.c),
        ),
        ("interaction all.csv -x a -y b -z c --workers 1", mp.interaction_test, lambda t: (t.a, t.b, t.c)),
    ],
)
def test_commands_give_the_library_s_result(table, tmp_path, capsys, command, test, samples):
    assert run(f"{command} -o out.json --seed 3") == 0
    expected = test(*samples(table), random_state=3)
    assert json.loads((tmp_path / "out.json").read_text())[0]["pvalue"] == pytest.approx(expected.pvalue)
    assert f"{expected.pvalue:.3g}" in capsys.readouterr().out
    assert (tmp_path / "w.svg").exists() == ("--plot" in command)


@pytest.mark.parametrize(("option", "names"), [("groups", ["id"]), ("places", ["lon", "lat"])])
def test_flags_name_the_columns_of_the_design(table, tmp_path, option, names):
    rows = table[["a", "b"]].assign(id=[f"n{row // 2}" for row in range(60)], lon=table.c, lat=table.index % 7)
    rows = rows[["a", "b", *names]].assign(arm=["p", "q"] * 30)
    rows.to_csv("rows.csv", index=False)
    x, y = (part.drop(columns="arm") for _, part in rows.groupby("arm"))
    x.to_csv("x.csv", index=False)
    y.iloc[:, ::-1].to_csv("y.csv", index=False)
    samples = mp.two_sample_test(x, y, **{option: names}, random_state=0).pvalue
    paired = mp.independence_test(rows.a, rows.b, **{option: rows[names]}, random_state=0).pvalue
    for command, expected in (
        (["test", "two-sample", "x.csv", "y.csv"], samples),
        (["test", "k-sample", "rows.csv", "--by", "arm", "--columns", "a,b"], samples),
        (["test", "independence", "rows.csv", "-x", "a", "-y", "b"], paired),
        (["check-graph", "a -> c; b -> c", "rows.csv"], paired),
    ):
        assert main([*command, f"--{option}", ",".join(names), "-o", "out.json"]) == 0
        assert json.loads((tmp_path / "out.json").read_text())[0]["pvalue"] == pytest.approx(expected)


@pytest.mark.parametrize("source", ["all.csv --by arm", "p.csv q.csv r.csv"])
def test_several_samples_are_compared_in_pairs(table, capsys, source):
    for arm, rows in table.groupby("arm"):
        rows.to_csv(f"{arm}.csv", index=False)
    assert run(f"k-sample {source} --columns a,b -o out.csv") == 0
    expected, written = mp.k_sample_test(table.groupby("arm")[["a", "b"]], random_state=0), pd.read_csv("out.csv")
    np.testing.assert_allclose(written.pvalue_adjusted, expected.pairs.pvalue_adjusted)
    assert written.pvalue_overall[0] == expected.pvalue and written["second"][0] in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*too short")
@pytest.mark.parametrize("command", ["k-sample", "columns"])
def test_groups_and_columns_may_be_series(table, command):
    assert run(f"{command} one.csv two.csv --serial -o out.csv") == 0
    results = (
        mp.compare_columns(table[:25], table[25:], serial=serial, random_state=0)
        if command == "columns"
        else mp.k_sample_test(table[:25], table[25:], serial=serial, random_state=0).pairs
        for serial in (True, False)
    )
    assert [np.allclose(pd.read_csv("out.csv").pvalue, each.pvalue) for each in results] == [True, False]


def test_drifted_columns_are_named_and_blanks_need_no_flag(table, tmp_path, capsys):
    new = table.assign(b=table.b + 3, arm=table.arm.str.upper().mask(table.index < 30), more=1)
    new.rename(columns={"c": "C "}).to_csv("new.csv", index=False, sep=";", decimal=",")
    assert run("columns all.csv new.csv -o out.csv --plot drift.png") == 0
    changes, shown = pd.read_csv("out.csv", index_col="column").change, capsys.readouterr()
    assert changes["arm"] == "blanks up: 0% to 50%" and changes["b"].startswith("level up") and len(changes) == 4
    assert changes[["a", "c"]].isna().all() and changes["b"] in shown.out
    assert "Only new has the column 'more'" in shown.err and (tmp_path / "drift.png").exists()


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
        ("k-sample all.csv", "--by"),
        ("k-sample all.csv --by a --columns b", "from 2 to 50"),
        ("independence all.csv -x a -y b --lags 1.5", "whole numbers"),
        ("independence gaps.csv -x a -y b --lags 2 --missing drop", "Fill the blanks"),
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
