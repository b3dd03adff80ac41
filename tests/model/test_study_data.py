"""What training may see of a study."""

import numpy as np
import pytest

import nbhelpers as nb
from nbhelpers.model.cache import Cache
from nbhelpers.model.words import common_words


@pytest.mark.parametrize("model", ["cnn", "tfidf", "keywords"])
def test_nothing_of_the_test_split_reaches_a_model(tiny_study, make_study, reports, tmp_path, model):
    table = reports()
    table = table.loc[[*range(25), *[29] * 20]].reset_index(drop=True)
    table["id"] = [f"report-{number}" for number in table.index]
    table.loc[25:, "text"], table.loc[25:, "site"] = [f"zorbex zorbex {n}" for n in range(20)], "zorbex"
    plain, other = (study.train(model).path / "model" for study in (tiny_study, make_study(tmp_path, table)))
    for file in other.iterdir():
        assert b"zorbex" not in file.read_bytes()
        assert file.read_bytes() == (plain / file.name).read_bytes()


def test_a_word_counts_once_a_document():
    assert common_words(["a a a a a b", *["b c"] * 4], "gao", 5, 4) == ["b"]


def same_answer(model, first, second):
    return np.allclose(*model.predict_proba([first, second])["site"].to_numpy(), atol=1e-6)


@pytest.mark.parametrize("name", ["cnn", "bert-max-pool", "tfidf"])
def test_first_pieces_hides_the_rest(tiny_study, name):
    model = nb.load_model(tiny_study.train(name, first_pieces=3).path)
    assert same_answer(model, "left the tissue lung", "left the tissue colon in formalin")
    assert not same_answer(model, "left the lung", "left the colon")


def test_first_pieces_ends_on_a_whole_word(tiny_study):
    view = nb.load_model(tiny_study.train("tfidf", first_pieces=3).path).view
    assert view("left adenoma of the colon") == "left adenoma"


def test_rare_words_are_hidden_from_bert_when_asked(tiny_study):
    for dropped in (False, True):
        model = nb.load_model(tiny_study.train("bert-first", drop_rare_words=dropped).path)
        assert same_answer(model, "left skin tissue", "left tissue") is dropped


def test_an_encoder_that_gives_word_vectors_stays_frozen(tiny_study, write_bert, tmp_path):
    written = write_bert(tmp_path / "bert").state_dict()
    run = tiny_study.train("cnn", word_vectors="encoder", encoder=tmp_path / "bert")
    kept = nb.load_model(run.path).classifier.networks[0].encoder.state_dict()
    assert kept
    assert all(values.equal(written[name]) for name, values in kept.items())


def test_a_task_without_training_labels_is_refused(make_study, reports, tmp_path):
    table = reports()
    table.loc[:19, "side"] = None
    with pytest.raises(nb.InputError, match="'side' has no label in the train split"):
        make_study(tmp_path, table).train("cnn")


@pytest.mark.parametrize("options", [{"tasks": "site"}, {"joint": False}])
def test_a_network_without_val_labels_is_refused(make_study, reports, tmp_path, options):
    table = reports()
    table.loc[20:24, "site"] = None
    study = make_study(tmp_path, table)
    with pytest.raises(nb.InputError, match="'site' has no label in the val split"):
        study.train("cnn", **options)
    assert not study.runs


@pytest.mark.parametrize("model", ["cnn", "tfidf"])
def test_tasks_of_one_class_or_without_val_labels_still_train(make_study, reports, tmp_path, model):
    table = reports().assign(side="left")
    table.loc[20:24, "site"] = None
    run = make_study(tmp_path, table).train(model)
    assert run.val_scores["side"] == 1
    assert np.isnan(run.val_scores["site"])
    assert nb.load_model(run.path).cutoff("site", target=0.5) is None


def test_the_cache_makes_each_entry_once(tmp_path):
    cache, texts = Cache(tmp_path), ["", "4 µm", "", "a\nb"]
    assert cache.texts(["entry", 1], lambda: texts) == texts
    assert cache.texts(["entry", 1], pytest.fail) == texts
    assert cache.texts(["entry", 2], list) == []
