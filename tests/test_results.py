"""The scripts behind docs/results.md choose their runs by val, and judge every claim by one rule."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

TASKS = ["side", "site"]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    return importlib.import_module


@pytest.fixture(scope="module")
def study(make_study, tmp_path_factory):
    """A plain `keywords` run and others beside it. With one term, a run can tell next to nothing."""
    study = make_study(tmp_path_factory.mktemp("results") / "study")
    study.train("keywords")
    study.train("keywords", max_terms=1)
    study.train("keywords", seed=1, scratch=True)
    study.train("keywords", seed=2, max_terms=1, scratch=True)
    study.train("keywords", tasks="side", scratch=True)
    study.train("tfidf", max_terms=1)
    study.train("tfidf", seed=1)
    return study


def test_a_model_is_ranked_by_its_best_run_with_the_first_seed(script, study):
    assert [run.name for run in script("tables").ranked(study, TASKS)] == ["keywords", "tfidf (max_terms=1)"]


def test_a_variant_is_set_against_the_plain_run_on_the_tasks_it_has(script, study):
    table = script("tables").variants(study, TASKS).set_index("Change")
    assert list(table.index) == ["`max_terms=1`", "`tasks=side`"]
    assert float(table.loc["`max_terms=1`", "Val"]) < 0
    assert table.loc["`tasks=side`", "Test (95% interval)"] == "+0.000 (+0.000 to +0.000)"


def test_seeds_are_pooled_only_for_the_same_settings(script, study):
    table = script("tables").seeds(study, TASKS)
    assert list(table) == ["Run", "Seed 0", "Seed 1", "Mean"]
    assert list(table["Run"]) == ["`keywords`"]


@pytest.mark.parametrize(
    ("curve", "mark"), [([], ""), ([0.1, 0.3, 0.2], ""), ([0.1, 0.3, 0.3], ""), ([0.1, 0.2, 0.3], " †")]
)
def test_a_run_is_marked_if_its_last_epoch_was_its_best(script, curve, mark):
    run = SimpleNamespace(history=pd.DataFrame({"part": "all", "val_score": curve}))
    assert script("tables").mark(run) == mark


@pytest.mark.parametrize(
    ("low", "high", "floor", "verdict"),
    [
        (0.01, 0.03, 0, "held"),
        (0.0, 0.03, 0, "cannot be told"),
        (-0.03, -0.01, 0, "did not hold"),
        (-0.01, 0.03, -0.02, "held"),
        (-0.03, 0.01, -0.02, "cannot be told"),
        (-0.05, -0.03, -0.02, "did not hold"),
    ],
)
def test_a_verdict_needs_the_whole_interval(script, low, high, floor, verdict):
    assert script("claims").verdict(low, high, floor) == verdict


def test_only_the_marked_blocks_of_a_page_are_rewritten(script, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- a -->\nold\n<!-- end -->\nAfter\n")
    script("write_results").fill(page, {"a": pd.DataFrame({"Run": [r"x\1"]})})
    assert page.read_text() == "Before\n<!-- a -->\n| Run |\n| --- |\n| x\\1 |\n<!-- end -->\nAfter\n"
