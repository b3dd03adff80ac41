"""results/ is what its plan says, the docs' figures come from it, and a verdict follows one rule."""

import json
import os
import re
import runpy
from pathlib import Path
from unittest.mock import patch

import nbformat
import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers import chapter
from nbhelpers.models import catalogue
from nbhelpers.settings import identity, read_preset
from nbhelpers.study.published import over_seeds, verdict

ROOT = Path(__file__).parents[1]
PUBLISHED = nb.Published()
PLAN = PUBLISHED.plan
SMALL_PLAN = """
[dataset.synthetic]
scored = ["site", "findings"]
probabilities = ["site"]
[dataset.synthetic.run]
good = { model = "keywords", seeds = [0, 1] }
poor = { model = "keywords", max_terms = 1 }
few = { model = "keywords", train_documents = 40 }
both = { model = "ensemble", members = ["good", "poor"] }
later = { model = "cnn" }
[[claim]]
topic = "a"
claim = "Terms help"
dataset = "synthetic"
first = ["poor", "good"]
second = "poor"
[[claim]]
topic = "a"
claim = "Waits for its rival"
dataset = "synthetic"
first = ["good", "later"]
second = "poor"
"""


def script(name):
    with patch.dict(os.environ):
        return runpy.run_path(str(ROOT / "scripts" / f"{name}.py"))


@pytest.mark.parametrize(
    ("low", "high", "floor", "expected"),
    [
        (0.01, 0.03, 0, "held"),
        (0.0, 0.03, 0, "cannot be told"),
        (-0.03, -0.01, 0, "did not hold"),
        (-0.01, 0.03, -0.02, "held"),
        (-0.03, 0.01, -0.02, "cannot be told"),
        (-0.037, -0.012, -0.02, "cannot be told"),
        (-0.05, -0.02, -0.02, "cannot be told"),
        (-0.05, -0.03, -0.02, "did not hold"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, floor, expected):
    assert verdict(low, high, floor) == expected


def test_seeds_that_disagree_widen_the_interval():
    scores = over_seeds(np.repeat([[0.5], [0.6], [0.7]], 1001, axis=1), np.random.default_rng(0))
    assert scores[0] == pytest.approx(0.6) and np.ptp(np.percentile(scores[1:], [2.5, 97.5])) > 0.1


def test_what_is_published_scores_as_its_study_does(tmp_path, monkeypatch):
    (tmp_path / "plan.toml").write_text(SMALL_PLAN)
    corpus = nb.load_corpus("synthetic", documents=150)
    monkeypatch.setattr(nb, "load_corpus", lambda *_, **__: corpus)
    wanted = [f"synthetic/{name}" for name in ("good", "poor", "few", "both")]
    script("publish")["main"](wanted, tmp_path, tmp_path / "runs", "a processor", tmp_path)
    published, study = nb.Published(tmp_path), nb.Study.open(tmp_path / "runs" / "synthetic")

    tasks, poor = ["site", "findings"], study.train("keywords", max_terms=1)
    seeds = [study.train("keywords", seed=seed) for seed in (0, 1)]
    own = nb.mean_scores([poor, *seeds], reference=poor, tasks=tasks)
    scores, columns = published.scores("synthetic"), ["value", "low", "high"]
    assert scores.loc["poor", columns].tolist() == pytest.approx(own.loc[poor.name, columns].tolist())
    assert scores.loc["good", "value"] == pytest.approx(own["value"][1:].mean())
    assert published.runs("synthetic").set_index("name").loc["few", "train_documents"] == 40
    assert len(published.runs("synthetic").set_index("name").loc["both", "settings"]["members"]) == 2
    for name, seconds in {"good.0": 60, "good.1": 180, "poor.0": 30}.items():
        record = tmp_path / "synthetic" / f"{name}.json"
        timed = {"seconds": seconds, "machine": "a processor"}
        record.write_text(json.dumps(json.loads(record.read_text()) | timed))
    assert published.scores("synthetic")["minutes"][["good", "poor", "both"]].tolist() == [2, 0.5, 2.5]
    judged, waiting = published.claims("a").to_dict("records")
    assert (judged["first"], judged["verdict"], waiting["verdict"]) == ("good", "held", "not run")
    assert judged["difference"] == pytest.approx(own["difference"][1:].mean())
    assert "text" not in published.documents("synthetic")


@pytest.mark.parametrize("dataset", PLAN["dataset"])
def test_each_published_run_is_the_plan_s_and_its_answers_give_its_val_score(dataset):
    planned, documents = PLAN["dataset"][dataset]["run"], None
    for run in PUBLISHED.runs(dataset).to_dict("records"):
        assert run["request"] == {key: value for key, value in planned[run["name"]].items() if key != "seeds"}
        documents, answers = (
            PUBLISHED.documents(dataset),
            PUBLISHED.answers(dataset, run["name"], run["seed"]),
        )
        for task, score in run["val_scores"].items() if dataset != "codiesp" else ():
            truth = documents.query("split == 'val'")[task].dropna()
            assert (answers[task][truth.index] == truth).mean() == pytest.approx(score)
    for request in planned.values():
        if "model" in request:
            own = ("model", "tasks", "seeds", "train_documents")
            catalogue.resolve(request["model"], {}, {k: v for k, v in request.items() if k not in own})


@pytest.mark.parametrize("dataset", PLAN["dataset"])
def test_the_plan_and_today_s_preset_still_give_each_published_run_s_settings(dataset):
    about, preset = PLAN["dataset"][dataset], read_preset("cpu")
    for run in PUBLISHED.runs(dataset).to_dict("records"):
        if run["request"].keys() & {"answers", "members"}:
            continue
        request, stored = about.get("settings", {}) | run["request"], run["settings"]
        given = {key: request[key] for key in request.keys() - {"model", "tasks", "train_documents"}}
        today = identity(catalogue.resolve(run["model"], preset, given))
        # None stands for a value that training works out. The oldest runs lack the newest settings.
        changed = [key for key in today.keys() & stored.keys() if today[key] not in (None, stored[key])]
        assert not changed, run["name"]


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
    assert {n for n in re.findall(r"0\.\d{3}", findings) if n not in json.dumps(blocks)} == set()


def test_the_chapters_show_today_s_verdicts_and_between_them_all():
    writer, shown = script("write_results"), ""
    for path in writer["NOTEBOOKS"]:
        notebook = nbformat.read(path, as_version=4)
        assert writer["with_verdicts"](path) == notebook, f"{path.name}: run `make results`"
        shown += json.dumps(notebook, ensure_ascii=False) if not path.name.startswith("00") else ""
    assert [claim["claim"] for claim in PLAN["claim"] if claim["claim"] not in shown] == []


@pytest.mark.parametrize(("high", "explained"), [(-0.01, True), (0.01, False)])
def test_a_chapter_says_why_a_clear_loss_may_still_be_a_match(high, explained):
    claim = {"claim": "A matches B", "dataset": "tcga", "first": "a", "second": "b", "seeds": 1}
    claim |= {"difference": -0.03, "low": -0.06, "high": high, "verdict": verdict(-0.06, high, -0.02)}
    with (
        patch.object(nb.Published, "claims", return_value=pd.DataFrame([claim])),
        patch.object(chapter, "say") as say,
    ):
        chapter.on_real_reports("any")
    assert ("by less than 0.02" in say.call_args.args[0]) == explained


def test_the_folder_is_small():
    assert sum(file.stat().st_size for file in (ROOT / "results").rglob("*")) < 5_000_000


def test_the_docs_figures_of_attention_are_those_of_the_kept_measures():
    table = pd.read_csv(ROOT / "results" / "attention.csv").groupby(["method", "run"]).mean(numeric_only=True)
    top, hisan = table.loc["self-attention"], table.loc["hierarchy"].iloc[0]
    gaps = [(top - hisan)["entropy"], (table.loc["product"] - top)["entropy"], (top - hisan)["marks"]]
    section = (ROOT / "docs" / "results.md").read_text(encoding="utf-8").partition("## Attention")[2]
    written = re.findall(r"\| ([+-]0\.\d+)", section.replace("−", "-"))
    assert list(map(float, written)) == pytest.approx(np.ravel(gaps), abs=0.0006)
