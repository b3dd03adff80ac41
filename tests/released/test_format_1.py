"""A study and models that the release of format 1 wrote from synthetic reports still work, whole."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest

import nbhelpers as nb

MODELS = ["tfidf", "keywords", "fragments", "trees", "cnn", "hisan-ml", "bert-max-pool"]
MODELS += ["bert-target-attention", "ensemble"]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """What that release itself answered. Its folders lie in the working folder."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def assert_answers(model, texts, expected):
    assert model.id == expected["id"]
    assert model.cutoff("site", target=0.5) == expected["cutoff"]
    found = model.predict(texts)
    assert list(found) == list(expected["answers"])
    for column, values in expected["answers"].items():
        assert list(found[column]) == (pytest.approx(values, abs=1e-4) if "confidence" in column else values)
    weights = model.explain(texts[0][:300], task="site").table["weight"]
    assert list(weights) == pytest.approx(expected["weights"], abs=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_a_stored_run_is_found_and_answers_as_it_did(stored, model):
    study = nb.Study.open("study")
    [run] = [run for run in study.runs if run.model == model]
    expected = stored["runs"][run.name]
    assert study.train(**expected["request"]) == run
    assert study.scores(run, metrics="headline")["value"].tolist() == pytest.approx(expected["scores"])
    assert len(run.predictions("val")) == (study.documents["split"] == "val").sum()
    for folder in (run.path, run.export("again")):
        assert_answers(nb.load_model(folder, device="cpu"), stored["texts"], expected)


def test_a_stored_export_answers_as_it_did_and_is_recognised(stored):
    [run] = [run for run in nb.Study.open("study").runs if run.model == "keywords"]
    assert_answers(nb.load_model("exported"), stored["texts"], stored["runs"][run.name])
    assert run.export("exported") == Path("exported")


def test_a_stored_model_says_what_can_be_known_of_it(stored):
    [run] = [run for run in nb.Study.open("study").runs if run.model == "ensemble"]
    for folder in (run.path, run.path / "model", run.path / "model" / "member-0", run.export("again")):
        synthetic, older = nb.load_model(folder).notices
        assert "synthetic" in synthetic
        assert "older procedure" in older
    model = nb.load_model("exported")
    assert not model.synthetic
    assert model.doubts(*model.read(["cancelled", stored["texts"][0]])) == ["unfamiliar text", ""]


def test_a_stored_run_is_recalibrated_and_its_export_is_left_alone(stored, capsys):
    [run] = [run for run in nb.Study.open("study").runs if run.model == "keywords"]
    before, val = nb.load_model(run.path), run.predictions("val")
    assert [run.recalibrate(), run.recalibrate()] == [True, False]
    for after in map(nb.load_model, (run.path, run.export("again"))):
        assert after.id == before.id
        assert after.predict(stored["texts"]).equals(before.predict(stored["texts"]))
        assert not any("older" in notice for notice in after.notices)
        for target in (0.5, 0.6, 0.7):
            valid = nb.cutoff(val["site_confidence"], val["site"] == val["site_truth"], target=target)
            assert after.cutoff("site", target=target) == valid
    assert run.export("exported") == Path("exported")
    assert "earlier cut-offs" in capsys.readouterr().out
    assert "older procedure" in nb.load_model("exported").notices[-1]


def test_a_stored_study_is_reopened_by_its_corpus_and_takes_new_runs(stored):
    corpus = nb.load_corpus("synthetic", documents=60)
    study = nb.Study.create("study", corpus, preset="smoke", encoder="encoder")
    study.train("cnn", tasks="site")
    assert len(study.runs) == len(MODELS) + 1
    assert study.compare(tasks="site", metrics="headline")["run"].nunique() == len(MODELS)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("", "Corpus Explanation InputError Model Report Run Study bootstrap_scores chapter clean_text"),
        ("", "code_file cutoff explorer layers length_buckets load_corpus load_model mean_scores plots"),
        ("", "rollout split_into_pieces verdicts windows"),
        (".analysis.bootstrap", "METRICS bootstrap_scores differences intervals verdicts"),
        (".chapter", "baseline findings quote say source start"),
        (".cli", "main"),
        (".coding", "code_file"),
        (".display.plots", "colour differences intervals learning_curves marker show style"),
        (".explorer", "show"),
        (".layers", "Features HisanLevel LabelAttention MaxPool MeanPool NgramFilters TargetAttention"),
        (".study", "Study"),
        (".worker", "main"),
    ],
)
def test_the_released_names_are_where_they_were(module, names):
    assert [name for name in names.split() if not hasattr(import_module(f"nbhelpers{module}"), name)] == []
