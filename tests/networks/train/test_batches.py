import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

from nbhelpers.model.task import Task
from nbhelpers.networks.train.batches import Examples


def test_balanced_weights_are_scikit_learn_s_and_a_missing_label_has_none():
    rng = np.random.default_rng(0)
    stage = rng.choice(["N0", "N1", "N2"], 50, p=[0.7, 0.2, 0.1]).tolist()
    present = rng.random((50, 2)) < [0.1, 0.6]
    codes = [np.array(["a", "b"])[row].tolist() for row in present]
    tasks = [Task("stage", False, ["N0", "N1", "N2"]), Task("codes", True, ["a", "b"])]
    examples = Examples([np.ones(1)] * 100, tasks, [stage + [None] * 50, codes + [None] * 50], balanced=True)
    (_, by_document), (_, by_cell) = examples.targets(list(range(100)))
    assert not by_document[50:].any() and not by_cell[50:].any()
    # Twice, since each task is labelled in half of the documents.
    np.testing.assert_allclose(by_document[:50], 2 * compute_sample_weight("balanced", stage), 1e-5)
    for label, column in enumerate(present.T):
        np.testing.assert_allclose(by_cell[:50, label], 2 * compute_sample_weight("balanced", column), 1e-5)


def test_a_sample_spans_the_lengths_and_may_miss_a_rarely_labelled_task():
    tasks = [Task("site", False, ["lung"]), Task("grade", False, ["1"])]
    documents = [np.ones(length) for length in np.random.default_rng(0).permutation(100)]
    sample = Examples(documents, tasks, [["lung"] * 100, [None] * 100]).sample(one_in=25)
    assert [len(each) for each in sample.documents] == [12, 37, 62, 87]
    assert [weight.tolist() for _, weight in sample.targets([0, 1])] == [[1, 1], [0, 0]]
