"""Damaged files, drafts that a killed job left, and what an export gives away."""

import json
import os

import numpy as np
import pytest

import nbhelpers as nb
from nbhelpers.data.copies import word_hash
from nbhelpers.storage import FORMAT, staged

pytestmark = pytest.mark.slow


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def flip(file):
    data = bytearray(file.read_bytes())
    data[-3] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    "harm", [truncate, os.remove, lambda file: file.write_text('{"format": 1}', encoding="utf-8")]
)
def test_a_run_without_its_record_is_named_set_aside_and_trained_again(tiny_study, capsys, harm):
    whole, broken = tiny_study.train("tfidf"), tiny_study.train("keywords")
    harm(broken.path / "run.json")
    capsys.readouterr()
    assert tiny_study.runs == [whole] and set(tiny_study.scores()["run"]) == {"tfidf"}
    said = capsys.readouterr().out
    assert said.count(f"Run {broken.path.name} is set aside") == 1 and str(tiny_study.path) not in said
    assert tiny_study.runs == [whole] and tiny_study.train("keywords").name == "keywords"
    assert len(list(tiny_study.path.glob("damaged/keywords-*/model/model.json"))) == 1


@pytest.mark.parametrize("harm", [truncate, flip, os.remove])
@pytest.mark.parametrize("name", ["test.parquet", "test.safetensors", "model/model.json"])
def test_damaged_predictions_name_their_file_and_training_mends_them(tiny_study, harm, name):
    run = tiny_study.train("keywords", tasks="side")
    before = tiny_study.scores()
    harm(run.path / name)
    with pytest.raises(nb.InputError, match=f"{(run.path / name).name} is (damaged|missing)"):
        tiny_study.scores()
    assert tiny_study.scores(tiny_study.train("keywords", tasks="side")).equals(before)


def test_a_damaged_model_is_not_exported(tiny_study, tmp_path):
    run = tiny_study.train("keywords")
    flip(run.path / "model" / "weights.safetensors")
    with pytest.raises(nb.InputError, match=r"weights\.safetensors is missing or damaged"):
        run.export(tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("harm", [truncate, flip])
def test_a_damaged_cache_is_rebuilt(tiny_study, harm):
    tiny_study.train("cnn")
    whole = {file: file.read_bytes() for file in tiny_study.path.glob("cache/*.safetensors")}
    for file in whole:
        harm(file)
    nb.Study.open(tiny_study.path).train("cnn", seed=1)
    assert len(whole) > 3 and {file: file.read_bytes() for file in whole} == whole


def test_a_damaged_checkpoint_costs_only_time(tiny_study):
    work = tiny_study.path / "work" / tiny_study.request("cnn").id
    work.mkdir()
    (work / "checkpoint-0.safetensors").write_bytes(b"cut")
    assert len(tiny_study.train("cnn").history) == 1


def test_a_damaged_corpus_is_named(tiny_study):
    truncate(tiny_study.path / "corpus" / "documents.parquet")
    with pytest.raises(nb.InputError, match=r"documents\.parquet is damaged"):
        nb.Study.open(tiny_study.path).train("keywords")


def test_dead_drafts_go_at_the_next_success_and_living_ones_stay(tiny_study, tmp_path):
    dead = [
        "corpus/.0123abcd.draft/documents.parquet",
        "cache/.0123abcd.draft/x",
        "work/cnn/.0123abcd.draft/x",
    ]
    dead = [*(tiny_study.path / name for name in dead), tmp_path / "out" / ".0123abcd.draft" / "old.xlsx"]
    mine = tmp_path / "out" / ".20240131.notes"
    for file in [*dead, mine]:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("patient data", encoding="utf-8")
    with staged(tiny_study.path / "views" / "view.html") as living:
        living.write_text("under way", encoding="utf-8")
        tiny_study.train("keywords").export(tmp_path / "out" / "model")
    assert [file for file in dead if file.exists()] == []
    assert {file.name for file in mine.parent.iterdir()} == {mine.name, "model"}
    assert [file.name for file in tiny_study.path.glob("views/*")] == ["view.html"]


@pytest.mark.parametrize("model", ["keywords", "fragments", "trees"])
def test_an_export_holds_no_word_that_its_model_does_not_use(make_study, reports, tmp_path, model):
    table = reports()
    table["text"] += " . zzyzx"  # in every report, so it is common and tells nothing
    run = make_study(tmp_path / "study", table).train(model, tasks="side")
    folder = run.export(tmp_path / "model")
    assert not any(b'"zzyzx"' in file.read_bytes() for file in folder.iterdir())
    loaded = nb.load_model(folder)
    assert word_hash("zzyzx") in loaded.view.common and word_hash("xzyzz") not in loaded.view.common
    assert 0 < len(json.loads((folder / "vocabulary.json").read_text(encoding="utf-8"))) < 30
    np.testing.assert_allclose(
        loaded.predict_proba(table["text"][25:])["side"], run.probabilities("side"), 1e-5
    )


def test_a_model_that_uses_no_term_still_answers(tiny_study):
    model = nb.load_model(tiny_study.train("keywords", tasks="side", costs=[1e-6]).path)
    assert model.classifier.features.terms == [""]
    assert model.predict(["left lung"])["side"][0] in ("left", "right")


@pytest.mark.parametrize("record", ["run.json", "model/model.json"])
def test_a_run_of_a_newer_format_is_left_alone(tiny_study, edit_json, record):
    run = tiny_study.train("keywords")
    edit_json(run.path / record, lambda contents: contents.update(format=FORMAT + 1))
    with pytest.raises(nb.InputError, match="Upgrade nbhelpers"):
        tiny_study.train("keywords")
    assert (run.path / record).exists() and not (tiny_study.path / "damaged").exists()


def test_a_model_that_learnt_nothing_says_so(tiny_study, capsys):
    tiny_study.train("keywords", tasks="side", costs=[1e-6])
    assert "no better than ignoring the text for side" in capsys.readouterr().out
    tiny_study.train("keywords", tasks="side")
    assert "no better" not in capsys.readouterr().out
