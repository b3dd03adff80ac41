"""Every model, from a study of awkward reports to an exported folder."""

import shutil

import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.study.catalogue import CATALOGUE

EMPTY = "<p></p>"  # a blank cell is left out of a corpus; this is kept, and cleaning empties it
AWKWARD = [EMPTY, "lung", "left colon " * 30_000]
SINGLE = [name for name in CATALOGUE if name != "ensemble"]
ABLATIONS = [
    ("cnn", {"joint": False}),
    ("bert-first", {"joint": False, "drop_rare_words": True, "prior_bias": True}),
    ("hisan", {"word_vectors": "encoder"}),
    ("cnn-ml", {"first_pieces": 20, "cleaning": "light"}),
    ("tfidf", {"first_pieces": 20}),
]


@pytest.fixture(scope="module")
def study(make_study, reports, tmp_path_factory):
    assert nb.clean_text(EMPTY) == nb.clean_text(EMPTY, mode="light") == ""
    table = reports()
    table.loc[[1, 2, 25, 26, 27], "text"] = ["<b></b>", "colon", *AWKWARD]
    table.loc[[4, 5, 21, 28], "side"] = None
    return make_study(tmp_path_factory.mktemp("awkward"), table)


@pytest.mark.parametrize(("model", "settings"), [(name, {}) for name in SINGLE] + ABLATIONS)
def test_every_model_takes_every_task_and_text_and_loads_again(study, model, settings, capsys):
    run = study.train(model, **settings)
    loaded = nb.load_model(run.path)
    found = loaded.predict_proba(study.documents["text"][25:])
    for task, labels in {"side": 2, "site": 5, "codes": 5}.items():
        assert found[task].shape == (5, labels)
        np.testing.assert_allclose(found[task], run.probabilities(task), atol=1e-5, equal_nan=False)
    np.testing.assert_allclose(found["site"].sum(axis=1), 1, atol=1e-5)

    cut = model not in ("tfidf", "keywords", "fragments", "trees", "autocoder") or "first_pieces" in settings
    empty, one_word, huge = run.predictions()["share_read"][:3]
    assert (empty, one_word, 0 < huge < 0.1) == (1, 1, cut)
    assert ("not read in full" in capsys.readouterr().out) == cut


def test_an_unlabelled_document_is_predicted_but_not_scored(study):
    run = study.train("hisan-ml", tasks="side")
    assert run.predictions()["side"].notna().all()
    assert run.predictions()["side_truth"].isna().tolist() == [False, False, False, True, False]
    assert set(study.scores(run)["n"]) == {4}


def test_a_model_a_task_is_one_run_of_models_trained_alone(study):
    run = study.train("cnn", joint=False, epochs=2)
    assert run.history["part"].tolist() == ["side", "side", "site", "site", "codes", "codes"]
    alone = study.train("cnn", tasks="site", epochs=2)
    pd.testing.assert_frame_equal(run.probabilities("site"), alone.probabilities("site"))


def test_the_seed_alone_decides_the_weights(tiny_study, make_study, tmp_path):
    first, other = (tiny_study.train("hisan", seed=seed).probabilities("site") for seed in (0, 1))
    assert make_study(tmp_path / "again").train("hisan").probabilities("site").equals(first)
    assert not other.equals(first)


@pytest.mark.parametrize("model", ["cnn", "bert-first", "keywords", "trees"])
def test_an_export_needs_nothing_but_its_own_folder(make_study, encoder_copy, edit_json, tmp_path, model):
    edit_json(encoder_copy / "config.json", lambda config: config.update(_name_or_path=str(encoder_copy)))
    vectors = encoder_copy.parent / "vectors.txt"
    vectors.write_text("2 2\nlung 1 2\ncolon 3 1\n", encoding="utf-8")
    study = make_study(tmp_path / "study", encoder=encoder_copy)
    run = study.train(model, word_vectors=vectors)
    texts, saved = study.documents["text"][25:].tolist(), run.predictions()
    probabilities = {task: run.probabilities(task) for task in run.tasks}
    cutoffs = [nb.load_model(run.path).cutoff(task, target=0.5) for task in run.tasks]
    moved = run.export(tmp_path / "export").rename(tmp_path / "moved")
    shutil.rmtree(study.path)
    shutil.rmtree(encoder_copy.parent)

    loaded = nb.load_model(moved)
    answers = loaded.predict(texts)
    for task, found in loaded.predict_proba(texts).items():
        np.testing.assert_allclose(found, probabilities[task], atol=1e-6)
        np.testing.assert_allclose(answers[f"{task}_confidence"], saved[f"{task}_confidence"], atol=1e-5)
        assert answers[task].tolist() == saved[task].tolist()
    assert [loaded.cutoff(task, target=0.5) for task in loaded.tasks] == cutoffs
    assert any(cutoffs) or model != "keywords"
    for file in moved.iterdir():
        assert tmp_path.name.encode() not in file.read_bytes()
        assert b"report-2" not in file.read_bytes()


def test_an_export_repeats_but_overwrites_nothing(tiny_study, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    first, second = tiny_study.train("tfidf"), tiny_study.train("keywords")
    (tmp_path / "model").mkdir()
    assert first.export("~/model") == first.export("~/model") == tmp_path / "model"
    for taken in (tmp_path / "model", tmp_path / "model" / "model.json"):
        with pytest.raises(nb.InputError, match="already holds"):
            second.export(taken)
    assert nb.load_model(tmp_path / "model").name == "tfidf"


def test_every_file_follows_the_umask(study):
    """Colleagues share study folders and exported models."""
    run = study.train("cnn", tasks="codes")
    files = [
        file for file in [*run.path.rglob("*"), *study.path.glob("cache/*.safetensors")] if file.is_file()
    ]
    assert {file.stat().st_mode for file in files} == {(study.path / "study.json").stat().st_mode}
