"""results/ is what its plan says, the docs' figures come from it, and a verdict follows one rule."""

import json
import re
import runpy
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.analysis.bootstrap import SEED_SPREAD, over_seeds
from nbhelpers.study import catalogue
from nbhelpers.study.published import runs_of, verdict
from nbhelpers.study.reproducing import Reproduction

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PUBLISHED = nb.Published()
PLAN = PUBLISHED.plan


def script(name):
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


@pytest.mark.parametrize(
    ("low", "high", "floor", "expected"),
    [
        (0.017, 0.05, 0, "cannot be told"),
        (0.019, 0.05, 0, "held"),
        (-0.05, -0.017, 0, "cannot be told"),
        (-0.05, -0.019, 0, "did not hold"),
        (-0.01, 0.03, -0.02, "cannot be told"),
        (-0.001, 0.03, -0.02, "held"),
    ],
)
def test_one_seed_must_also_clear_the_spread_of_seeds(low, high, floor, expected):
    assert verdict(low, high, floor, one_seed=True) == expected


def test_no_published_seeds_lie_further_apart_than_that_spread():
    assert (
        round(max(PUBLISHED.scores(name)["spread"].max() for name in ("tcga", "pathrep")), 3) <= SEED_SPREAD
    )


def test_no_claim_rests_on_a_network_that_was_still_rising():
    for claim in PLAN["claim"]:
        runs = PUBLISHED.runs(claim["dataset"])
        for run in runs[runs["name"].isin(runs_of(claim))].to_dict("records"):
            if scores := run["val_by_epoch"]:
                best_last = scores[-1] == max(scores[-run["settings"]["epochs"] :])
                assert not (best_last and scores[-1] - scores[-3] > 0.015), run["name"]


def test_seeds_that_disagree_widen_the_interval():
    scores = over_seeds(np.repeat([[0.5], [0.6], [0.7]], 1001, axis=1), np.random.default_rng(0))
    assert scores[0] == pytest.approx(0.6) and np.ptp(np.percentile(scores[1:], [2.5, 97.5])) > 0.1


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


def test_a_clear_difference_without_a_verdict_says_why():
    claims = PUBLISHED.claims()
    clear = claims[(claims["low"] * claims["high"] > 0) & (claims["verdict"] == "cannot be told")]
    assert len(clear) and (clear["note"] != "").all()
    assert (claims.query("verdict in ['held', 'did not hold']")["note"] == "").all()


def test_the_folder_is_small():
    assert sum(file.stat().st_size for file in (ROOT / "results").rglob("*")) < 5_000_000


def test_the_docs_figures_of_attention_are_those_of_the_kept_measures():
    table = pd.read_csv(ROOT / "results" / "attention.csv").groupby(["method", "run"]).mean(numeric_only=True)
    gaps = (table.loc["product"] - table.loc["self-attention"])["entropy"]
    section = (ROOT / "docs" / "results.md").read_text(encoding="utf-8").partition("## Attention")[2]
    written = re.findall(r"\| ([+-]0\.\d+)", section.replace("−", "-"))
    assert list(map(float, written)) == pytest.approx(np.ravel(gaps), abs=0.0006)
