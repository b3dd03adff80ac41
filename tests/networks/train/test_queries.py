from dataclasses import replace

import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.files.titles import SHA256

# So low a rate leaves the queries where they started.
UNTRAINED = {
    "learning_rate": 1e-12,
    "vector_size": 32,
    "filters": 128,
    "label_width": 128,
    "min_documents": 1,
}
UNTRAINED |= {"whiten_vectors": True}
TITLES = [("codes", "Q1", "Necrosis, $"), ("codes", "Q3", "e.g. Ulcer"), ("codes", "Q9", "node")]


@pytest.fixture
def titled(reports, plain_encoder, tmp_path):
    corpus = nb.load_corpus(reports(), text="text", labels=["side"], multilabels=["codes"], split="fold")
    corpus = replace(corpus, titles=pd.DataFrame(TITLES, columns=["task", "label", "title"]))
    return nb.Study.create(tmp_path, corpus, preset="smoke", encoder=plain_encoder)


@pytest.mark.parametrize("model", ["caml", "cnn-ml", "plm-icd", "bert-multilabel-attention"])
def test_before_any_training_a_label_looks_at_the_word_of_its_title(titled, model):
    loaded, gap = (
        nb.load_model(titled.train(model, label_titles=True, **UNTRAINED).path),
        " the tissue is in all ",
    )
    text = gap.join(["", "ulcer", "left", "necrosis", ""])
    for task, label, word in [
        ("codes", "Q1", "necrosis"),
        ("codes", "Q3", "ulcer"),
        ("side", "left", "left"),
    ]:
        weights = loaded.explain(text, task=task, label=label).table.groupby("word")["weight"].sum()
        assert weights[["ulcer", "left", "necrosis"]].idxmax() == word


def test_a_model_without_queries_ignores_it_and_codes_without_titles_are_refused(tiny_study):
    assert tiny_study.settings("cnn", label_titles=True) == tiny_study.settings("cnn")
    with pytest.raises(nb.InputError, match="no label has a title"):
        tiny_study.train("caml", tasks="codes", label_titles=True)


def test_tumour_codes_take_seers_titles(make_study, reports, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tables := tmp_path / "data" / "icd-o-3").mkdir(parents=True)
    for name in SHA256:  # all are there, so nothing is downloaded
        (tables / name).write_text(
            'C349,"Lung, NOS"\nC189,"Colon, NOS"\n' if "Site" in name else "", encoding="utf-8"
        )
    table = reports().replace({"site": {"lung": "C34", "colon": "C18", "liver": "C18", "breast": "C34"}})
    run = make_study("study", table).train("caml", tasks="site", label_titles="icd-o-3", **UNTRAINED)
    for label, word in {"C34": "lung", "C18": "colon"}.items():
        found = nb.load_model(run.path).explain("the lung is in all the tissue and colon is", label=label)
        assert found.table.set_index("word")["weight"][["lung", "colon"]].idxmax() == word
