import hashlib
import re
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import nbhelpers as nb
from nbhelpers.data.datasets import synthetic
from nbhelpers.data.datasets.synthetic import load_synthetic
from nbhelpers.data.splits import assign_splits
from nbhelpers.errors import InputError

BANK = tomllib.loads(Path(synthetic.__file__).with_suffix(".toml").read_text(encoding="utf-8"))
BLOCK = re.compile(r"^(?:\w+ )?DIAGNOSIS:(?:\n.+)*", re.MULTILINE)
DISTRACTOR = re.compile(r"^(?:CLINICAL HISTORY|COMMENT).*:\n.+", re.MULTILINE)


@pytest.fixture(scope="module")
def corpus():
    return load_synthetic()


def position(text):
    start, end = BLOCK.search(text).span()
    return "start" if start == 0 else "end" if end == len(text) else "middle"


def test_shape(corpus):
    documents = corpus.documents
    assert (corpus.name, corpus.synthetic, len(documents)) == ("synthetic", True, 1500)
    assert corpus.tasks == {"site": "single", "histology": "single", "grade": "single", "findings": "multi"}
    assert list(documents) == ["id", "patient", "text", *corpus.tasks]
    assert documents["id"].is_unique
    assert documents["text"].is_unique
    assert all(codes == sorted(set(codes)) for codes in documents["findings"])
    assert 0.01 < documents["grade"].isna().mean() < 0.08
    assert 0.10 < (documents["patient"].value_counts() > 1).mean() < 0.20
    for task in corpus.tasks:
        counts = documents[task].explode().value_counts()
        assert set(counts.index) == set(corpus.titles.query("task == @task")["label"])
        assert counts.max() < 0.41 * len(documents)


def test_a_seed_fixes_the_corpus(corpus):
    pd.testing.assert_frame_equal(load_synthetic(documents=40).documents, corpus.documents.head(40))
    assert len({load_synthetic(documents=5, seed=seed).documents["text"].sum() for seed in (-1, 0, 1)}) == 3
    # Pinned so that a Python version which drew differently would show. It changes with any rate or phrase.
    assert hashlib.sha256("".join(corpus.documents["text"]).encode()).hexdigest()[:12] == "14dfb875ce71"


def test_each_span_is_a_wording_of_a_true_label_inside_the_diagnosis(corpus):
    for row in corpus.evidence.merge(corpus.documents, on="id").to_dict("records"):
        text, task, label = row["text"], row["task"], row["label"]
        assert label in (row[task] if task == "findings" else [row[task]])
        assert text[row["start"] : row["end"]].lower() in BANK[task][label]["phrases"]
        start, end = BLOCK.search(text).span()
        assert start < row["start"] < row["end"] < end


def test_a_few_labels_are_never_stated(corpus):
    for task in corpus.tasks:
        stated = (corpus.evidence["task"] == task).sum() / corpus.documents[task].explode().count()
        assert 0.93 < stated < 0.98


def test_only_evidence_and_distractors_mention_a_label(corpus):
    phrases = [
        phrase for task in corpus.tasks for entry in BANK[task].values() for phrase in entry["phrases"]
    ]
    filler = " ".join(DISTRACTOR.sub("", BLOCK.sub("", text)) for text in corpus.documents["text"]).lower()
    assert [phrase for phrase in phrases if phrase in filler] == []


def test_distractors_name_other_sites_and_findings(corpus):
    mentions = corpus.documents["text"].map(lambda text: " ".join(DISTRACTOR.findall(text)))
    assert 0.28 < (mentions != "").mean() < 0.42
    for mention, row in zip(mentions, corpus.documents.itertuples(), strict=True):
        own = [BANK["site"][row.site], *(BANK["findings"][code] for code in row.findings)]
        assert not any(phrase in mention for entry in own for phrase in entry["phrases"])


def test_position_and_length_say_nothing_about_each_other_or_the_labels(corpus):
    documents = corpus.documents
    positions, lengths = documents["text"].map(position), documents["text"].str.len()
    assert positions.value_counts(normalize=True).to_dict() == pytest.approx(synthetic.POSITIONS, abs=0.04)
    assert lengths.max() > 15 * lengths.min()
    quartiles = pd.qcut(lengths, 4, labels=False)
    pairs = [
        (each, documents[task]) for each in (positions, quartiles) for task in ("site", "histology", "grade")
    ]
    for one, other in [(positions, quartiles), *pairs]:
        assert chi2_contingency(pd.crosstab(one, other)).pvalue > 0.001


def test_a_bag_of_words_is_neither_perfect_nor_lost(corpus):
    split = assign_splits(corpus)
    train, val = (corpus.documents[split == name] for name in ("train", "val"))
    model = make_pipeline(TfidfVectorizer(), LinearSVC(random_state=0)).fit(train["text"], train["site"])
    assert 0.7 < model.score(val["text"], val["site"]) < 0.94


@pytest.mark.parametrize(
    "options", [{"documents": 0}, {"documents": "many"}, {"documents": 2.5}, {"seed": "x"}]
)
def test_bad_arguments(options):
    with pytest.raises(InputError, match=f"{next(iter(options))}=.*Input should be"):
        nb.load_corpus("synthetic", **options)
