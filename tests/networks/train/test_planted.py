"""Every neural model learns a rule planted in synthetic reports, and applies it to reports it never saw."""

import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.study.catalogue import BUILT_IN, CATALOGUE

pytestmark = pytest.mark.slow

FILLER = ["the", "specimen", "is", "received", "in", "formalin", "and", "shows"]
SIDES = ["left", "right"]
QUICK = {"epochs": 7, "batch_size": 8, "dropout": 0, "max_gradient_norm": 1}
QUICK |= {"window": 8, "line_words": 4, "whiten_vectors": True, "schedule": "linear", "precision": "float32"}
# Reports are two windows long. A model that reads all of them must find the word in either.
READS = {"bert-first": "start", "bert-first-last": "end", "bert-last": "end", "bert-long": "start"}


@pytest.fixture(scope="module")
def study(tmp_path_factory, plain_encoder):
    """Three tasks, whose label is a word at the start, at the end, or anywhere."""
    rng, rows = np.random.default_rng(0), []
    for number in range(160):
        words = list(rng.choice(FILLER, 16))
        row = {"start": rng.choice(SIDES), "end": rng.choice(["lung", "skin"])}
        row["anywhere"] = rng.choice(["ulcer", "node"])
        for task, places in {"start": [0, 1], "end": [14, 15], "anywhere": range(2, 14)}.items():
            words[rng.choice(places)] = row[task]
        fold = "train" if number < 100 else "val" if number < 120 else "test"
        rows.append(row | {"text": " ".join(words), "fold": fold})
    corpus = nb.load_corpus(
        pd.DataFrame(rows), text="text", labels=["start", "end", "anywhere"], split="fold"
    )
    return nb.Study.create(tmp_path_factory.mktemp("planted"), corpus, preset="smoke", encoder=plain_encoder)


def accuracy(study, model, task):
    rate = 0.002 if CATALOGUE[model].family == "bert" else 0.01
    run = study.train(model, tasks=task, learning_rate=rate, **QUICK)
    truth = study.documents.query("split == 'test'")[task].to_numpy()
    return (run.probabilities(task).idxmax(axis=1).to_numpy() == truth).mean()


@pytest.mark.parametrize("model", [name for name in BUILT_IN if CATALOGUE[name].head])
def test_it_learns_the_word_that_gives_the_label(study, model):
    assert accuracy(study, model, READS.get(model, "anywhere")) >= 0.95


def test_a_word_outside_the_window_cannot_be_learnt(study):
    assert accuracy(study, "bert-first", "end") < 0.75
