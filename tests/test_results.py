"""The scripts behind docs/results.md choose their runs by val, and judge every claim by one rule."""

import importlib
import re
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import nbhelpers as nb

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
    table = script("tables").variants(study, TASKS).set_index("Run")
    gaps = table["Change on test (95% interval)"]
    assert list(table.index) == ["`keywords`", "… `max_terms=1`", "… `tasks=side`"]
    assert float(table.loc["… `max_terms=1`", "Val"]) < float(table.loc["`keywords`", "Val"])
    assert gaps["… `max_terms=1`"].startswith("-")
    assert gaps["… `tasks=side`"] == "+0.000 (+0.000 to +0.000)"


def test_another_encoder_is_set_against_the_study_s_own_trained_as_long(script, monkeypatch):
    def run(name, encoder, epochs):
        return SimpleNamespace(
            name=name, model="bert-first", encoder=encoder, seed=0, settings={"epochs": epochs}
        )

    plain, brief = run("bert-first", "tiny", 10), run("bert-first (epochs=2)", "tiny", 2)
    large = run("bert-first (encoder=large, epochs=2)", "large", 2)
    slow = run("bert-first (learning_rate=0.1)", "tiny", 10)
    tables = script("tables")
    monkeypatch.setattr(tables, "finished_runs", lambda path: [large, slow, brief, plain])
    monkeypatch.setattr(tables, "against", lambda first, others, tasks: [{"first": first, "others": others}])
    found = tables.variants(SimpleNamespace(path=None, encoder="tiny"), TASKS)
    assert found.to_numpy().tolist() == [[plain, [slow]], [brief, [large]]]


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
        (-0.037, -0.012, -0.02, "cannot be told"),
        (-0.05, -0.02, -0.02, "cannot be told"),
        (-0.05, -0.03, -0.02, "did not hold"),
    ],
)
def test_a_verdict_needs_the_whole_interval(script, low, high, floor, verdict):
    assert script("claims").verdict(low, high, floor) == verdict


def test_only_the_named_blocks_of_a_page_are_rewritten(script, tmp_path):
    page, other = tmp_path / "page.md", "<!-- b -->\nkept\n<!-- end -->\n"
    page.write_text(f"{other}<!-- a -->\nold\n<!-- end -->\nAfter\n")
    script("write_results").fill(page, {"a": pd.DataFrame({"Run": [r"x\1"]})})
    assert page.read_text() == f"{other}<!-- a -->\n| Run |\n| --- |\n| x\\1 |\n<!-- end -->\nAfter\n"


@pytest.mark.parametrize(
    ("folder", "blocks"),
    [("trials", {"variants", "ablations"}), ("search", {"search", "searched", "retested", "seeds"})],
)
def test_the_tables_of_a_missing_study_stay(script, study, tmp_path, monkeypatch, folder, blocks):
    published = (Path(__file__).parents[1] / "docs" / "results.md").read_text(encoding="utf-8")
    page = tmp_path / "docs" / "results.md"
    page.parent.mkdir()
    page.write_text(published, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nb.InputError, match="no study to write from"):
        script("write_results").main()
    script("write_results").main(**{folder: str(study.path)})

    old, new = (
        dict(re.findall(r"<!-- (\w+) -->(.*?)<!-- end", text, re.S))
        for text in (published, page.read_text("utf-8"))
    )
    assert {name for name in old if old[name] != new[name]} == blocks
