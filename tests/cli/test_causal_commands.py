import json

import numpy as np
import pandas as pd
import pytest

from meanprocess import CausalFusion
from meanprocess.cli import main
from meanprocess.cli.demo._statin import statin

MODEL = "first.csv second.csv --treatment dose --mediator psa --outcome size --workers 1"


@pytest.fixture(autouse=True)
def studies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    age, a, b, c = np.random.default_rng(0).normal(size=(4, 120))
    psa = 2 * age - (age + a) + 0.3 * b
    world = pd.DataFrame({"age": age, "dose": age + a, "psa": psa, "size": psa + 0.3 * c, "sex": ["=f", "m"] * 60})
    first, second = world[:60].drop(columns="size").round(4), world[60:][["psa", "size"]].round(4)
    first.to_csv("first.csv", index=False)
    second.to_csv("second.csv", index=False)
    return first, second


@pytest.fixture
def run(capsys):
    def command(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return command


def test_effect_writes_the_librarys_curve_and_a_picture(run, studies, tmp_path):
    printed = run(f"effect {MODEL} --adjust age --doses -1,0,1 --sensitivity -o curve.json --plot curve.png").out
    model = CausalFusion(treatment="dose", mediator="psa", outcome="size", adjust="age").fit(*studies)
    written = json.loads((tmp_path / "curve.json").read_text())
    assert [row["mean"] for row in written] == pytest.approx(model.predict([-1, 0, 1]))
    assert "Assumed:" in printed and "hidden confounder" in printed
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_files_as_people_save_them_give_the_clean_result(run, studies, tmp_path):
    expected = run(f"effect {MODEL} --contrast 1 -1").out
    text = studies[0].rename(columns={"dose": " Dose "}).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "first.csv").write_text(f"Our trial\n\n{text}\n;;;\n")
    studies[1].to_excel("second.xlsx", index=False)
    assert run(f"effect {MODEL.replace('second.csv', 'second.xlsx')} --contrast 1 -1").out == expected


def test_a_graph_file_sets_the_adjustment(run, tmp_path):
    (tmp_path / "graph.dot").write_text("digraph { age -> {dose psa}; dose -> psa -> size }")
    assert run(f"effect {MODEL} --graph graph.dot").out == run(f"effect {MODEL} --adjust age").out


def test_an_instrument_and_numbered_labels_reach_the_model(run):
    z, hidden, noise = np.random.default_rng(0).normal(size=(3, 200))
    study = pd.DataFrame({"z": z, "site": np.arange(200) % 5, "x": z + hidden, "y": z + 2 * hidden + noise}).round(4)
    study.to_csv("one.csv", index=False)
    run("effect one.csv --treatment x --outcome y --instrument z --adjust site --labels site --contrast 1 0 -o out.csv")
    model = CausalFusion(treatment="x", outcome="y", instrument="z", adjust="site", labels="site").fit(study)
    assert pd.read_csv("out.csv")["mean"].item() == pytest.approx(model.contrast(1, 0).mean)


def test_the_second_studys_treatment_is_read(run, studies):
    studies[1].assign(dose=np.cos(np.arange(60))).to_csv("second.csv", index=False)
    assert "Not surrogacy" in run(f"effect {MODEL} --contrast 1 0").out


def test_subgroups_are_written_as_text(run):
    run(f"effect {MODEL} --adjust age --contrast 1 0 --by sex -o by.csv")
    table = pd.read_csv("by.csv")
    assert table["sex"].tolist() == ["'=f", "m"]
    assert table["mean"].tolist() == pytest.approx([-1, -1], abs=0.3)


def test_suggest_reads_its_whole_state_from_the_results(run, tmp_path):
    (tmp_path / "tried.csv").write_text("dose,size,std\n0,0.1,0.1\n0.5,-0.4,\n1,,\n")
    line = f"suggest {MODEL} --adjust age --bounds -1 1 --tried tried.csv --count 3 -o next.csv"
    printed = run(line).out
    doses = pd.read_csv("next.csv")["dose"]
    assert "2 finished, 1 pending" in printed
    assert doses.nunique() == 3 and 1 not in doses.tolist()
    assert run(line).out == printed


def test_check_graph_names_what_is_refuted(run):
    assert "refute 1 of 1" in run("check-graph age->dose->psa first.csv -o checks.csv").out
    assert pd.read_csv("checks.csv").loc[0, "given"] == "dose"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--adjust agee", "Did you mean 'age'"),
        ("--contrast high low", "is an amount"),
        ("--by sex", "--contrast"),
        ("--graph none.dot", "none.dot"),
        ("--graph dose->psa->size->dose", "cycle"),
        ("--plot first.csv", "Cannot write"),
    ],
)
def test_bad_input_ends_in_one_line_and_writes_nothing(run, tmp_path, flags, message):
    error = run(f"effect {MODEL} {flags} -o out.csv", status=2).err
    assert message in error and error.count("\n") == 1
    assert not (tmp_path / "out.csv").exists()


def test_one_typo_never_turns_doses_into_labels(run, studies):
    studies[0].assign(dose=["1.5x", *studies[0]["dose"][1:]]).to_csv("first.csv", index=False)
    assert "1.5x" in run(f"effect {MODEL}", status=2).err


def test_the_statin_demo_holds_its_truth(tmp_path, capsys):
    statin(tmp_path / "statin.png", 0)
    lines = capsys.readouterr().out.splitlines()
    truth, naive, estimate = (float(line.split(" ml")[0].split()[-1]) for line in lines[2:5])
    assert abs(estimate - truth) < 0.3 < abs(naive - truth)


@pytest.fixture
def survey():
    rng = np.random.default_rng(0)
    age, dose = rng.normal(size=(2, 150)).round(3)
    drug = np.where(rng.normal(age) > 0, "new", "old")
    table = pd.DataFrame({"id": [f"p{row}" for row in range(150)], "age": age, "drug": drug, "dose": dose})
    table = table.assign(ill=1 * (rng.normal(age + dose) > 0), w=rng.integers(1, 4, 150))
    table.to_csv("survey.csv", index=False)
    return table


def test_flags_ask_for_a_population_a_ratio_and_the_overlap(run, survey, tmp_path):
    line = "effect survey.csv --treatment drug --outcome ill --adjust age --weights w --contrast new old -o out.csv"
    model = CausalFusion(treatment="drug", outcome="ill", adjust="age", weights="w").fit(survey)
    printed = run(f"{line} --among treated --scale ratio --overlap --along age --plot out.png").out
    expected = model.contrast("new", "old", among="treated", scale="ratio").interval()
    assert pd.read_csv("out.csv").loc[0, ["lower", "upper"]].tolist() == pytest.approx(expected)
    assert "(ATT)" in printed and "effective_rows" in printed and (tmp_path / "out.png").exists()
    survey[:30].to_csv("some.csv", index=False)
    run(f"{line} --among some.csv")
    assert pd.read_csv("out.csv")["mean"].item() == pytest.approx(model.contrast("new", "old", among=survey[:30]).mean)
    run(f"{line} --effects some.csv")
    each = pd.read_csv("out.csv")
    assert each["id"].tolist() == survey["id"][:30].tolist()
    np.testing.assert_allclose(each["std"], model.effects("new", "old", survey[:30])["std"])
    assert "Give treated, controls" in run(f"{line} --among treatd", status=2).err


def test_several_treatments_are_written_with_their_names(run, survey, tmp_path):
    line = "survey.csv --treatment drug,dose --outcome ill --adjust age -o out.csv"
    run(f"effect {line} --contrast drug=new,dose=1 dose=-1,drug=new")
    assert pd.read_csv("out.csv")["lower"].item() > 0.2
    assert "drug=VALUE,dose=VALUE" in run(f"effect {line} --contrast new old", status=2).err
    (tmp_path / "tried.csv").write_text("drug,dose,ill\nnew,0,0.5\n")
    run(f"suggest {line} --bounds dose=-1 dose=1 --tried tried.csv")
    assert pd.read_csv("out.csv")["dose"].item() == pytest.approx(-1, abs=0.1)
    survey.rename(columns={"dose": "dose,mg"}).to_csv("survey.csv", index=False)
    assert "Effect of dose,mg" in run("effect survey.csv --treatment dose,mg --outcome ill").out


def test_a_second_file_with_no_mediator_holds_records(run, survey):
    survey.assign(age=survey["age"].mask(survey.index < 9)).to_csv("records.csv", index=False)
    printed = run("effect survey.csv records.csv --treatment drug --outcome ill --adjust age --missing model").out
    assert "Borrowed from the records" in printed and "9 with blank covariates" in printed


@pytest.mark.parametrize("words", [("False", "True"), ("no", "Yes")])
def test_an_event_written_in_words_gives_the_risk_ratio(run, words):
    events = np.repeat([0, 1, 0, 1], [160, 40, 120, 80])
    pd.DataFrame({"t": np.repeat([0, 1], 200), "ill": np.array(words)[events]}).to_csv("trial.csv", index=False)
    run("effect trial.csv --treatment t --outcome ill --contrast 1 0 --scale ratio -o ratio.csv")
    assert pd.read_csv("ratio.csv")["mean"].item() == pytest.approx(2, rel=0.05)
