from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbhelpers.analysis.predictions import Predictions, headline, majority, tune_threshold
from nbhelpers.errors import InputError


def make(probabilities, truth, multilabel=True):
    return Predictions(["a", "b", "c"], np.array(probabilities, "float32").reshape(-1, 3), truth, multilabel)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 12))
def test_no_threshold_beats_the_tuned_one(seed, documents):
    random = np.random.default_rng(seed)
    truth = [list(random.choice(list("abcz"), random.integers(3))) for _ in range(documents)]
    predictions = make(random.random((documents, 3)).round(1), truth)
    best = max(headline(replace(predictions, threshold=cut)) for cut in np.unique(predictions.probabilities))
    assert headline(replace(predictions, threshold=tune_threshold(predictions))) == pytest.approx(best)


def test_a_timid_model_is_rescued_by_a_threshold_in_the_middle_of_the_gap():
    predictions = make([[0.3, 0.1, 0.0], [0.1, 0.3, 0.1]], [["a"], ["b"]])
    assert headline(predictions) == 0
    assert tune_threshold(predictions) == pytest.approx(0.2)


def test_the_threshold_separates_neighbouring_floats():
    for low in np.float32([0.3, np.nextafter(np.float32(0.3), 1)]):
        predictions = make([[np.nextafter(low, 1), low, low]], [["a"]])
        assert headline(replace(predictions, threshold=tune_threshold(predictions))) == 1


@pytest.mark.parametrize("truth", [[], [[]], [["unseen"]]])
def test_nothing_to_tune(truth):
    assert tune_threshold(make([[0.1, 0.2, 0.3]] * len(truth), truth)) == 0.5


def test_headline():
    probabilities = [[0.5, 0.4, 0.1], [0.1, 0.2, 0.7]]
    assert headline(make(probabilities, ["a", "unseen"], multilabel=False)) == 0.5
    assert headline(make(probabilities, [["a", "a", "b"], ["unseen"]])) == pytest.approx(2 / 5)
    assert np.isnan(headline(make([], [])))


def test_majority_answers_from_train_alone():
    single = majority(make([[1, 0, 0]] * 2, ["a", "a"], multilabel=False), ["b", "c", "b"])
    assert single.predicted().toarray().tolist() == [[0, 1, 0]] * 2
    # Micro-F1 on train is 6/10 for c alone, 10/14 with b, and 12/18 with all three.
    train = [["c", "b"], ["c", "b"], ["c"], ["a"]]
    multi = majority(replace(make([[1, 0, 0]], [["a"]]), threshold=0.01), train)
    assert multi.predicted().toarray().tolist() == [[0, 1, 1]]
    assert multi.probabilities[0].argsort().tolist() == [0, 1, 2]


def test_malformed_predictions_are_refused():
    with pytest.raises(InputError, match=r"shape \(1, 3\), not \(2, 3\)"):
        make([[1, 0, 0]], [["a"], ["b"]])
    with pytest.raises(InputError, match="NaN"):
        make([[np.nan, 0, 0]], [["a"]])
