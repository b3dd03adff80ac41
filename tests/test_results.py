"""results/ is what its plan says, the docs' figures come from it, and a verdict follows one rule."""

import json
import re
import runpy
import shutil
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import nbhelpers as nb
from nbhelpers.study import catalogue
from nbhelpers.study.published import runs_of
from nbhelpers.study.reproducing import Reproduction

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PUBLISHED = nb.Published()
PLAN = PUBLISHED.plan


def script(name):
    return runpy.run_path(str(ROOT / "scripts" / f"{name}.py"))


def judged_as(folder, runs, **claim):
    """One claim, on published TCGA answers under other names: {name: [(published run, seed), ...]}."""
    (folder / "tcga").mkdir()
    shutil.copy(ROOT / "results" / "tcga" / "documents.parquet", folder / "tcga")
    for name, seeds in runs.items():
        for number, (source, seed) in enumerate(seeds):
            stem = ROOT / "results" / "tcga" / f"{source}.{seed}"
            shutil.copy(f"{stem}.parquet", folder / "tcga" / f"{name}.{number}.parquet")
            record = json.loads(Path(f"{stem}.json").read_bytes()) | {"name": name, "seed": number}
            for copy in ("", " (conflicted copy) 2"):
                (folder / "tcga" / f"{name}.{number}{copy}.json").write_text(json.dumps(record), "utf-8")
    lines = ["[dataset.tcga]", 'scored = ["histology", "t_stage"]', "run = { a = {}, b = {} }", "[[claim]]"]
    claim |= {"claim": "A claim", "dataset": "tcga", "first": "a", "second": "b"}
    lines += [f"{key} = {json.dumps(value)}" for key, value in claim.items()]
    (folder / "plan.toml").write_text("\n".join(lines), encoding="utf-8")
    return nb.Published(folder).claims().iloc[0]


def test_one_seed_of_a_network_does_not_beat_another(tmp_path):
    row = judged_as(tmp_path, {"a": [("bert-target", 0)], "b": [("bert-target", 1)]})
    assert (round(row["difference"], 3), row["verdict"], row["seeds"]) == (0.067, "no verdict", 1)
    assert "one seed" in row["note"]


@pytest.mark.parametrize(
    ("first", "second", "matching", "verdict"),
    [
        ("keywords", "bert-first", False, "held"),
        ("keywords", "bert-first", True, "held"),
        ("bert-first", "keywords", False, "did not hold"),
        ("bert-first", "keywords", True, "did not hold"),
        ("keywords", "keywords", False, "did not hold"),
        ("keywords", "keywords", True, "held"),
        ("bert-first", "bert-max-pool", False, "cannot be told"),
    ],
)
def test_a_claim_follows_the_verdict_on_its_difference(tmp_path, first, second, matching, verdict):
    a, b = ([(run, seed) for seed in range(1 if run == "keywords" else 3)] for run in (first, second))
    assert judged_as(tmp_path, {"a": a, "b": b}, matching=matching)["verdict"] == verdict


def test_the_published_macro_f1_is_scikit_learn_s():
    truth = PUBLISHED.documents("tcga").query("split == 'test'")["histology"].dropna()
    answers = PUBLISHED.answers("tcga", "keywords")["histology"][truth.index]
    found = PUBLISHED.scores("tcga", ["histology"], metric="macro_f1", runs=["keywords"])["value"]
    assert found.tolist() == pytest.approx([f1_score(truth, answers, labels=truth.unique(), average="macro")])


def test_no_claim_rests_on_a_network_that_was_still_rising():
    for claim in PLAN["claim"]:
        runs = PUBLISHED.runs(claim["dataset"])
        for run in runs[runs["name"].isin(runs_of(claim))].to_dict("records"):
            if scores := run["val_by_epoch"]:
                best_last = scores[-1] == max(scores[-run["settings"]["epochs"] :])
                assert not (best_last and scores[-1] - scores[-3] > 0.015), run["name"]


@pytest.mark.parametrize("dataset", ["tcga", "pathrep"])
def test_each_published_run_s_answers_give_its_val_score(dataset):
    documents = PUBLISHED.documents(dataset)
    for run in PUBLISHED.runs(dataset).to_dict("records"):
        answers = PUBLISHED.answers(dataset, run["name"], run["seed"])
        for task, score in run["val_scores"].items():
            truth = documents.query("split == 'val'")[task].dropna()
            assert (answers[task][truth.index] == truth).mean() == pytest.approx(score)


@pytest.mark.parametrize("dataset", PLAN["dataset"])
def test_the_plan_and_today_s_preset_still_give_each_published_run_s_settings(dataset):
    work = Reproduction(dataset, PUBLISHED.folder, only=list(PLAN["dataset"][dataset]["run"]))
    work._check_folder()
    work._check_records()
    assert work.runs["done"].sum() == len(PUBLISHED.runs(dataset))


@pytest.mark.parametrize(
    "claim", [c for c in PLAN["claim"] if isinstance(c["first"], str)], ids=lambda c: c["claim"]
)
def test_a_contrast_changes_one_thing(claim):
    names = claim["first"], claim["second"]
    first, second = (PLAN["dataset"][claim["dataset"]]["run"][name] for name in names)
    changed = {key for key in {*first, *second} - {"seeds"} if first.get(key) != second.get(key)}
    # A model that keeps one window ignores how many it may read.
    idle = (
        {"max_windows"}
        if any(catalogue.recipe(run["model"]).keep != "all" for run in (first, second))
        else set()
    )
    if "joint" in changed:  # a model trained for one task is the same whichever others are asked for
        idle.add("tasks")
    assert len(changed - idle) + ("lengths" in claim) == 1
    runs = PUBLISHED.runs(claim["dataset"]).drop_duplicates("name").set_index("name")
    if set(names) <= set(runs.index):  # nor did a preset change between the two
        ours, theirs = runs["settings"][list(names)]
        assert {key for key in ours.keys() & theirs.keys() if ours[key] != theirs[key]} <= changed


def test_the_docs_hold_the_figures_of_the_published_runs():
    writer = script("write_results")
    blocks = writer["blocks"](PUBLISHED)
    for page in writer["PAGES"]:
        text = page.read_text(encoding="utf-8")
        assert "<!-- end -->" in text and writer["filled"](text, blocks) == text, "run `make results`"
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    findings = readme.partition("## Findings")[2].partition("\n## ")[0]
    assert {n for n in re.findall(r"\d\.\d+", findings) if n not in json.dumps(blocks)} == set()


def test_the_chapters_show_today_s_verdicts_and_between_them_all():
    writer, shown = script("write_results"), ""
    for path in writer["NOTEBOOKS"]:
        notebook = nbformat.read(path, as_version=4)
        assert writer["with_verdicts"](path) == notebook, f"{path.name}: run `make results`"
        shown += json.dumps(notebook, ensure_ascii=False) if not path.name.startswith("00") else ""
    judged = PUBLISHED.claims().query("verdict != 'not run'")["claim"]
    assert [claim for claim in judged if claim not in shown] == []


def test_the_folder_is_small():
    assert sum(file.stat().st_size for file in (ROOT / "results").rglob("*")) < 5_000_000


def test_the_docs_figures_of_attention_are_those_of_the_kept_measures():
    table = pd.read_csv(ROOT / "results" / "attention.csv").groupby(["method", "run"]).mean(numeric_only=True)
    gaps = (table.loc["product"] - table.loc["self-attention"])["entropy"]
    section = (ROOT / "docs" / "results.md").read_text(encoding="utf-8").partition("## Attention")[2]
    written = re.findall(r"\| ([+-]0\.\d+)", section.replace("−", "-"))
    assert list(map(float, written)) == pytest.approx(
        [gaps[~gaps.index.str.contains("bert-base")].dropna().item()], abs=0.0006
    )


def reader_s_folder(folder, dataset, names):
    """What notebook 18 leaves when it has trained only these runs."""
    (folder / dataset).mkdir()
    shutil.copy(ROOT / "results" / "plan.toml", folder)
    for name in ["choices", "documents", *names]:
        for file in (ROOT / "results" / dataset).glob(f"{name}.*"):
            shutil.copy(file, folder / dataset)


@pytest.mark.parametrize(
    ("dataset", "names", "shown"),
    [
        ("tcga", [], None),
        ("tcga", ["keywords", "cnn-350"], "cnn-350 (yours)"),
        ("tcga", ["alone-cnn"], "alone-cnn (yours)"),
        ("codiesp", ["cnn-ml"], "cnn-ml (yours)"),
        ("pathrep", ["gpt-4o"], "gpt-4o (yours)"),
    ],
)
def test_the_findings_take_a_reader_s_runs_that_complete_no_claim(
    tmp_path, monkeypatch, capsys, dataset, names, shown
):
    reader_s_folder(tmp_path, dataset, names)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(nb.chapter, "start", lambda namespace: None)
    monkeypatch.setattr(nb.chapter, "say", print)
    cells = nbformat.read(ROOT / "notebooks" / "00_findings.ipynb", as_version=4).cells
    parameters, *code = (cell.source for cell in cells if cell.cell_type == "code")
    namespace = {}
    for source in [parameters, "results_dir = '.'", *code]:
        exec(source, namespace)

    printed = capsys.readouterr().out
    assert "What held in our runs" in printed and "in your runs**" not in printed
    assert pd.read_csv("findings/claims.csv").empty
    everything = printed + namespace["tables"]["alone"].to_string()
    assert shown in everything if shown else "(yours" not in everything
