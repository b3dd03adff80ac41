"""Notebooks 15 to 17 as jobs, on what goes wrong in a month."""

import json
from pathlib import Path

import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.cli import main
from nbhelpers.registry.entries import read_coded

pytestmark = pytest.mark.slow


@pytest.fixture
def job(tmp_path, monkeypatch, capfd):
    """A function that runs a notebook in `tmp_path`, and gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(number, **parameters):
        capfd.readouterr()
        status = main(["run", number, "-y", json.dumps({"study_dir": "study", **parameters})])
        return status, "".join(capfd.readouterr())

    return run


def test_months_that_fall_short_only_together_fail_the_job(job, month, new, type_in):
    for number in range(8):
        path = month(f"m{number}.xlsx", new[number * 5 :][:5], tasks="site", audit_share=1)
        type_in(path, lambda row: {"site_coder": "C99" if row["row"] % 2 else row["site"]})
    assert not nb.audit(path).failed
    status, printed = job("16", workbook=path.name, earlier=["m*.xlsx"], copy_to="sent.xlsx")
    assert status == 3 and "The audit of the months together failed" in printed
    assert job("16", workbook=path.name, earlier=["m*.xlsx"], copy_to="sent.xlsx")[0] == 3
    assert nb.audit("sent.xlsx").fields.equals(nb.audit(path).fields)


def test_retraining_with_a_typo_again_once_it_is_mended_and_with_the_recheck(job, type_in, open_desk):
    table = nb.load_corpus("synthetic", documents=220).documents
    table["side"] = ["right" if "right" in text.lower() else "left" for text in table["text"]]
    table.loc[::15, "side"] = table["side"].map({"left": "right", "right": "left"})
    corpus = nb.load_corpus(table[:200], text="text", id="id", labels=["site", "side"])
    run = nb.Study.create("study", corpus, preset="smoke").train("keywords")
    choice = {"tasks": ["side"], "target": 0.6}
    Path("study/choice.json").write_text(json.dumps(choice | {"run": run.path.name}), encoding="utf-8")
    options = {"id": "id", "include_text": True, "audit_share": 1}
    path = nb.code_file(nb.load_model(run.path), table[200:], output="month.xlsx", **options).path
    type_in(path, lambda row: {"side_coder": {1: "rigth", 2: "bilateral"}.get(row["row"], row["side"])})
    desk = open_desk(path)
    while "Entered: bilateral" not in desk.heading.value:
        desk.take(">")
    desk.take("#1")

    status, printed = job("17", workbook="month.xlsx", task="side")
    assert status == 0 and "new one): row 2 (side)" in printed
    assert "New labels of side, which the model will learn: bilateral\n" in printed
    assert "Keep the old model: val cannot show" in printed and "Switch" not in printed
    assert "run" not in json.loads(Path("after-month/choice.json").read_text(encoding="utf-8"))

    type_in(path, lambda row: {"side_coder": "right"} if row["row"] == 1 else None)
    assert "Switch:" in job("17", workbook="month.xlsx", task="side", margin=0.5)[1]
    later = nb.Study.open("after-month-2")
    assert len(later.documents) == 220
    assert json.loads((later.path / "choice.json").read_text(encoding="utf-8")) == choice | {
        "run": later.runs[0].path.name
    }

    recheck = Path("study/coded/recheck.xlsx")
    desk, present = open_desk(recheck), pd.read_excel(recheck)["present label"][0]
    assert f"present label: {present}" in desk.heading.value
    desk.take("left" if present == "right" else "right")
    before = recheck.read_bytes()
    status, printed = job("17", workbook=str(recheck), task="side")
    assert status == 0 and "labels coders changed: 1" in printed
    assert recheck.read_bytes() == before and read_coded(recheck).rows[0].label("side")


def test_a_forgotten_study_dir_exports_no_synthetic_model(job):
    nb.Study.create("runs/demo", nb.load_corpus("synthetic", documents=60), preset="smoke")
    status, printed = job("14", study_dir="runs/demo", export_dir="model")
    assert status == 2 and "still the synthetic demo" in printed and not Path("model").exists()


def test_notebook_15_shows_where_its_reports_are(job, run, new):
    Path("new").mkdir()
    new[:5].to_csv("new/reports.csv", index=False)
    assert job("15", model_dir=str(run.path), reports="new/reports.csv", text="Report")[0] == 0
    [copy] = Path().rglob("15_predict*.ipynb")
    assert "<code>new/reports.csv</code>" in copy.read_text(encoding="utf-8")
