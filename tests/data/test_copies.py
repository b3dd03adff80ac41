"""A report under several ids is one report: in the split, the folds, the scores and the cut-offs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbhelpers as nb
from nbhelpers.data.copies import linked_patients, text_hashes
from nbhelpers.data.splits import assign_splits


def thrice(count=300):
    """Each report has words of its own, and a label that they do not predict."""
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        text = " ".join("".join(rng.choice(list("abcdefgh"), 6)) for _ in range(5))
        label, day = rng.choice(["left", "right"]), rng.integers(300, size=3)
        spellings = [text, text.upper(), f" {text.replace(' ', '  ')}\n"]
        dates = (pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")).strftime("%Y-%m-%d")
        rows += [(f"{number}-{n}", number, spellings[n], label, dates[n]) for n in range(3)]
    return pd.DataFrame(rows, columns=["id", "report", "text", "side", "date"])


@pytest.mark.parametrize("options", [{}, {"date": "date"}])
def test_copies_share_a_split(options):
    table = thrice()
    split = assign_splits(nb.load_corpus(table, text="text", id="id", labels="side", **options))
    assert set(split.groupby(table["report"]).nunique()) == {1}
    assert 0.6 < (split == "train").mean() < 0.8


@pytest.mark.parametrize(("model", "own_split"), [("autocoder", False), ("tfidf", True)])
def test_what_was_only_memorised_is_neither_scored_nor_certified(tmp_path, model, own_split):
    table = thrice()
    table["part"] = np.random.default_rng(1).choice(["train", "val", "test"], len(table))
    corpus = nb.load_corpus(table, text="text", id="id", labels="side", split="part" if own_split else None)
    study = nb.Study.create(tmp_path, corpus, preset="smoke")
    run, splits = study.train(model), study.documents["split"].groupby(table["report"]).agg(set)
    assert run.val_score < 0.65 and nb.load_model(run.path).cutoff("side", 0.7) is None
    assert list(study.scores([run, "majority"], metrics="headline")["n"]) == [(splits == {"test"}).sum()] * 2


def test_a_stock_text_goes_to_train_and_leaves_the_rest_their_shares():
    texts = ["No tumour seen."] * 400 + [f"report {number}" for number in range(600)]
    corpus = nb.load_corpus(pd.DataFrame({"text": texts, "side": "left"}), text="text", labels="side")
    for seed in range(8):
        split = assign_splits(corpus, seed=seed)
        assert set(split[:400]) == {"train"} and 60 < (split == "test").sum() < 120


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("pqrstu"), st.sampled_from("abcABCd")), min_size=1), st.randoms())
def test_groups_keep_patients_and_texts_whole_in_any_order(rows, random):
    def groups(rows):
        patients, texts = zip(*rows, strict=True)
        return dict(zip(rows, linked_patients(np.array(patients), text_hashes(texts)), strict=True))

    found = groups(rows)
    assert found == groups(random.sample(rows, len(rows)))
    for first in rows:
        related = [row for row in rows if row[0] == first[0] or row[1].lower() == first[1].lower()]
        assert {found[row] for row in related} == {found[first]}
