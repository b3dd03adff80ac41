from pathlib import Path

import pandas as pd
import pytest

from nbhelpers.data.corpus import Corpus
from nbhelpers.data.datasets import synthetic, tcga
from nbhelpers.errors import InputError
from nbhelpers.study.sources import load_corpus

FRAME = pd.DataFrame(
    {"Report": ["a", "b"], "Site": ["C50", "C18"], "Side": ["left", None], "ICD": ["x", "y"]}
)
TABLE = {"text": "Report", "labels": ["Site", "Side"], "multilabels": "ICD"}


def test_options_that_are_none_count_as_not_given():
    corpus = load_corpus("Synthetic", documents=5, seed=None, data_dir=None, text=None, merge=None)
    assert corpus.documents.equals(synthetic.load_synthetic(documents=5).documents)
    assert list(load_corpus(FRAME, data_dir=None, **TABLE).tasks) == ["Site", "Side", "ICD"]


def test_data_dir_defaults_to_the_datasets_name(monkeypatch):
    monkeypatch.setattr(tcga, "load_tcga", lambda *, data_dir: Path(data_dir))
    assert load_corpus("tcga") == Path("data/tcga")
    assert load_corpus("tcga", data_dir="elsewhere") == Path("elsewhere")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("tgca", {}, "Did you mean 'tcga'"),
        ("mimic-4", {}, "Did you mean 'mimic4'"),
        ("tcga", {"text": "Report"}, "option 'text'.*Choose from: data_dir, subset, merge"),
        ("mimic3", {"top_code": 50}, "Did you mean 'top_codes'"),
        (FRAME, {"text": "Report", "label": "Site"}, "Did you mean 'labels'"),
        (FRAME, {"labels": "Site"}, "needs the option 'text'"),
        (FRAME, {**TABLE, "merge": ["Site", "ICD"]}, "'ICD'.*Choose from: Site, Side"),
        (
            FRAME.assign(merged="m"),
            {"text": "Report", "labels": "merged", "merge": "merged"},
            "already is one",
        ),
        ("absent.csv", TABLE, "no file 'absent.csv'"),
        (["a", "b"], TABLE, "path or a DataFrame"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(InputError, match=message):
        load_corpus(source, **options)


def test_merge_adds_a_task_that_is_unlabelled_where_any_field_is():
    corpus = load_corpus(FRAME, merge=["Site", "Side"], **TABLE)
    assert corpus.tasks == {"Site": "single", "Side": "single", "ICD": "multi", "merged": "multi"}
    assert list(corpus.documents["merged"]) == [["Side=left", "Site=C50"], None]


def test_merge_carries_evidence_and_titles_over(monkeypatch):
    table = load_corpus(FRAME, **TABLE)
    spans = [["1", "Site", "C50", 0, 1], ["2", "Site", "C18", 0, 1], ["1", "ICD", "x", 0, 1]]
    titles = [["Site", "C50", "Breast"], ["ICD", "x", "Ex"]]
    source = Corpus(
        "made",
        table.documents,
        table.tasks,
        evidence=pd.DataFrame(spans, columns=table.evidence.columns),
        titles=pd.DataFrame(titles, columns=table.titles.columns),
    )
    monkeypatch.setattr(synthetic, "load_synthetic", lambda: source)
    corpus = load_corpus("synthetic", merge=["Site", "Side"])
    assert corpus.evidence.to_numpy().tolist() == [*spans, ["1", "merged", "Site=C50", 0, 1]]
    assert corpus.titles.to_numpy().tolist() == [*titles, ["merged", "Site=C50", "Breast"]]
