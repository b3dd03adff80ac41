from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from nbhelpers.analysis import ranking
from nbhelpers.analysis.bootstrap import Trained, intervals
from nbhelpers.analysis.metrics import METRICS, label_counts, metric_names, scorer
from nbhelpers.analysis.predictions import Predictions
from nbhelpers.errors import InputError

LABELS = list("abcdefghijklmnopq")


def sample(seed, multilabel, documents=60):
    """Long-tailed, with many ties, a constant column, absent labels and one label unseen in training."""
    random = np.random.default_rng(seed)
    names = ["a", "b", "unseen", *LABELS[2:-2]]
    shares = 1 / np.arange(1, len(names) + 1) ** 1.3
    sizes = random.integers(4, size=documents) if multilabel else [1] * documents
    truth = [random.choice(names, size, p=shares / shares.sum()).tolist() for size in sizes]
    signal = np.array([[label in row for label in LABELS] for row in truth])
    probabilities = (0.6 * random.random(signal.shape) + 0.3 * signal).round(1).astype("float32")
    probabilities[:, 3] = 0.25
    return Predictions(
        LABELS, probabilities, truth if multilabel else [t for (t,) in truth], multilabel, 0.55
    )


def values(predictions):
    return intervals(Trained([[predictions]])).set_index("metric")["value"].to_dict()


def by_scikit_learn(predictions, rows):
    """Every metric on the given rows, which may repeat."""
    lists = predictions.truth if predictions.multilabel else [[label] for label in predictions.truth]
    possible = sorted({*LABELS, *(label for row in lists for label in row)})
    whole = np.array([[label in row for label in possible] for row in lists])
    true = whole[rows]
    scores = np.pad(predictions.probabilities, ((0, 0), (0, len(possible) - len(LABELS))))[rows]
    said = scores >= 0.55 if predictions.multilabel else np.eye(len(possible))[scores.argmax(axis=1)]
    present = true.any(axis=0)

    def counted(answers):
        micro = sk.precision_recall_fscore_support(true, answers, average="micro", zero_division=0)
        by_label = sk.precision_recall_fscore_support(true, answers, zero_division=0)
        named = dict(zip(["micro_precision", "micro_recall", "micro_f1"], micro[:3], strict=True))
        return named | {"macro_f1": by_label[2][present].mean()}, by_label

    expected, (precision, recall, f1, _) = counted(said)
    both = present & ~true.all(axis=0)
    expected |= {
        "accuracy": sk.accuracy_score(true, said),
        "macro_f1_all": f1.mean(),
        "macro_f1_common": f1[present & (whole.sum(axis=0) >= 10)].mean(),
        "roc_auc": sk.roc_auc_score(true[:, both], scores[:, both]),
    }
    if not predictions.multilabel:
        return expected
    known, coded = true[:, : len(LABELS)], true.any(axis=1)
    found = known.sum(axis=1)[coded] / true.sum(axis=1)[coded]
    ranked = zip(known[coded], scores[coded, : len(LABELS)], found, strict=True)
    precisions = [sk.average_precision_score(t, s) * share if share else 0 for t, s, share in ranked]
    expected |= {f"{name}_at_half": value for name, value in counted(scores >= 0.5)[0].items()}
    return expected | {
        "macro_f1_caml": 2 / (1 / precision.mean() + 1 / recall.mean()),
        "micro_roc_auc": sk.roc_auc_score(true, scores, average="micro"),
        "mean_average_precision": np.mean(precisions),
    }


@pytest.mark.parametrize("multilabel", [False, True])
@settings(derandomize=True, deadline=None, max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_scores_and_resamples_equal_scikit_learn_on_repeated_rows(multilabel, seed):
    predictions = sample(seed, multilabel)
    draws = [np.arange(60), np.random.default_rng(seed).integers(60, size=60)]
    weights = np.stack([np.bincount(rows, minlength=60) for rows in draws], axis=1).astype("float32")
    scores = scorer(predictions, metric_names(None, multilabel))(weights)
    for column, rows in enumerate(draws):
        expected = by_scikit_learn(predictions, rows)
        assert {name: scores[name][column] for name in expected} == pytest.approx(expected)
        assert all(name.startswith("precision_at") for name in scores.keys() - expected.keys())


def test_areas_do_not_depend_on_the_block_size(monkeypatch):
    whole = values(sample(0, True))
    monkeypatch.setattr(ranking, "BLOCK", 40)
    assert values(sample(0, True)) == pytest.approx(whole)


def test_precision_at_k_equals_a_plain_count():
    predictions = replace(sample(0, True), probabilities=np.random.default_rng(0).random((60, 17), "float32"))
    scores = values(predictions)
    for k in (5, 8, 15):
        tops = [{LABELS[column] for column in np.argsort(-row)[:k]} for row in predictions.probabilities]
        hits = [len(top & set(true)) for top, true in zip(tops, predictions.truth, strict=True)]
        assert scores[f"precision_at_{k}"] == pytest.approx(np.mean(hits) / k)


@pytest.mark.parametrize("label", ["a", "q"])
def test_tied_labels_share_the_top_places(label):
    scores = values(Predictions(LABELS, np.full((1, 17), 0.2, "float32"), [[label]], True))
    assert scores["precision_at_5"] == scores["precision_at_15"] == pytest.approx(1 / 17)


def test_an_empty_column_does_not_spoil_perfect_predictions():
    predictions = Predictions(list("abc"), np.float32([[1, 0, 0], [0, 1, 0]]), [["a"], ["b"]], True)
    scores = values(predictions)
    assert scores["roc_auc"] == scores["macro_f1"] == 1
    assert scores["macro_f1_all"] == pytest.approx(2 / 3)
    assert label_counts(predictions) == {
        "possible": 3,
        "present": 2,
        "common": 0,
        "scored_by_auc": 2,
        "unseen": 0,
    }


def test_a_label_on_every_document_is_left_out_of_the_auc():
    predictions = Predictions(list("ab"), np.float32([[0.9, 0.8], [0.7, 0.1]]), [["a", "b"], ["a"]], True)
    assert values(predictions)["roc_auc"] == 1
    assert label_counts(predictions)["scored_by_auc"] == 1


def test_a_label_unseen_in_training_is_reported_and_wrong():
    predictions = Predictions(["A1", "B"], np.float32([[1, 0], [1, 0], [0, 1]]), ["A11", "A11", "B"], False)
    assert label_counts(predictions)["unseen"] == 1
    assert values(predictions)["accuracy"] == pytest.approx(1 / 3)
    eager = replace(predictions, truth=[["A11"], ["A11"], ["B"]], multilabel=True, threshold=0)
    assert values(eager)["micro_recall"] == pytest.approx(1 / 3)


def test_macro_f1_has_the_same_denominator_whichever_absent_class_is_predicted():
    runs = [np.eye(3, dtype="float32")[[0, wrong, 1]] for wrong in (1, 2)]
    scores = [values(Predictions(list("abc"), run, list("aab"), False))["macro_f1"] for run in runs]
    assert scores == pytest.approx([(2 / 3 + 2 / 3) / 2, (2 / 3 + 1) / 2])


def test_metric_names():
    assert metric_names(None, True) == list(METRICS)
    assert metric_names(["headline", "precision_at_5", "accuracy"], False) == ["accuracy"]
    assert metric_names("headline", True) == ["micro_f1"]
    with pytest.raises(InputError, match="Did you mean 'macro_f1'"):
        metric_names(["macro-f1"], False)
