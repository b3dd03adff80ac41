import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from nbhelpers.analysis.metrics import confusion, label_scores
from nbhelpers.analysis.predictions import Predictions


@pytest.mark.parametrize("seed", range(3))
def test_both_tables_are_scikit_learn_s(seed):
    rng, labels = np.random.default_rng(seed), list("abcz")
    probabilities, truth = rng.random((50, 3)), rng.choice(labels, 50).tolist()
    predictions = Predictions(labels[:3], probabilities, truth, False)
    given = np.array(labels)[probabilities.argmax(axis=1)]
    wanted = precision_recall_fscore_support(truth, given, labels=labels, zero_division=np.nan)
    table = label_scores(predictions)
    assert table["cases"].is_monotonic_decreasing
    np.testing.assert_allclose(table.loc[labels, ["precision", "recall", "f1", "cases"]].T, wanted)
    counts = confusion(predictions).pivot(index="truth", columns="answer", values="documents")
    counts = counts.reindex(index=labels, columns=labels).fillna(0)
    np.testing.assert_array_equal(counts, confusion_matrix(truth, given, labels=labels))


def test_a_multilabel_task_counts_what_was_missed_and_added():
    predictions = Predictions(["a", "b"], np.array([[0.9, 0.9], [0.9, 0.1]]), [["a"], ["a", "b"]], True)
    assert confusion(predictions).to_numpy().tolist() == [
        ["a", "a", 2],
        ["(absent)", "b", 1],
        ["b", "(missed)", 1],
    ]


def test_no_documents_give_empty_tables():
    predictions = Predictions(["a"], np.zeros((0, 1)), [], False)
    assert label_scores(predictions).empty and confusion(predictions).empty
