import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.metrics import accuracy_score, f1_score

from nbhelpers.analysis.bootstrap import bootstrap_scores
from nbhelpers.errors import InputError

TRUE, SAID = (np.random.default_rng(0).random((2, 30, 4)) < 0.4).astype(int)


def codes(matrix):
    return [[f"c{column}" for column in np.flatnonzero(row)] for row in matrix]


def value(truth, predicted, metric):
    return bootstrap_scores(truth, predicted, resamples=2).set_index("metric")["value"][metric]


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        lambda matrix: matrix.astype(bool),
        lambda matrix: matrix.astype("float16"),
        lambda matrix: pd.DataFrame(matrix).astype({0: bool, 1: "Int64"}),
        lambda matrix: pd.Series(list(matrix)),
        pd.DataFrame,
        sparse.csr_matrix,
        sparse.coo_array,
        lambda matrix: sparse.csr_matrix(matrix).todense(),
        codes,
        lambda matrix: pd.Series(map(set, codes(matrix))),
        lambda matrix: pd.DataFrame({"ICD": codes(matrix)}),
        lambda matrix: [np.flatnonzero(row) for row in matrix],
    ],
)
def test_every_multilabel_form_gives_the_same_table(form):
    table = bootstrap_scores(form(TRUE), form(SAID), resamples=20)
    assert_frame_equal(table, bootstrap_scores(TRUE, SAID, resamples=20))
    assert table["value"][3] == pytest.approx(f1_score(TRUE, SAID, average="micro"))


@pytest.mark.parametrize(
    "form", [list, np.array, pd.Series, pd.Categorical, lambda x: x / 1, lambda x: x.astype(str)]
)
def test_every_single_label_form_gives_the_same_table(form):
    truth, said = TRUE.sum(axis=1), SAID.sum(axis=1)
    table = bootstrap_scores(form(truth), said, resamples=20)
    assert_frame_equal(table, bootstrap_scores(truth, said, resamples=20))
    assert table["value"][0] == pytest.approx(accuracy_score(truth, said))


def test_codes_stay_text():
    assert value(["0040", "40", "NA"], ["40", "40", "NA"], "accuracy") == pytest.approx(2 / 3)


def test_one_column_is_one_code_not_two_classes():
    assert value([[1], [0], [0], [0]], [[0]] * 4, "micro_f1") == 0


def test_no_answers_at_all():
    assert value([["a"], ["b"]], [[], []], "micro_precision") == 0


def test_stored_zeros_are_zeros_and_the_input_is_untouched():
    said = sparse.csr_array(np.ones((2, 2)))
    said.data[1:3] = 0
    assert value(np.eye(2), said, "accuracy") == 1
    assert said.nnz == 4


@pytest.mark.parametrize(
    ("truth", "predicted", "message"),
    [
        (["a", "b"], ["a"], "2 rows and predicted has 1"),
        (TRUE, SAID[:, :3], r"shape \(30, 4\)"),
        (TRUE, SAID * 0.9, "probabilities"),
        (TRUE, sparse.csr_array(SAID * 0.9), "probabilities"),
        ([0, 1], [0.2, 0.9], "probabilities"),
        (["a", "b"], [[0.2, 0.8], [0.9, 0.1]], "probabilities"),
        (["a", None], ["a", "b"], "truth has a missing value at row 1"),
        (["a", "b"], ["a", " "], "predicted has a missing value at row 1"),
        (pd.Series([1, None], dtype="Int64"), [1, 2], "missing value at row 1"),
        ([["a"], np.nan], [["a"], []], "missing value at row 1"),
        ([[1, 0], [0, 1]], [[1, 0], [np.nan, 1]], "missing value at row 1, column 0"),
        ([["a"], ["b"]], ["ab", "b"], "should be a list"),
        (["a", "b"], [["a"], ["b"]], "should be one label"),
        ([[1, 0], [0, 1]], [[1, 0], [1]], "unequal length"),
        ("ab", "ab", "a row a document"),
        ({"a", "b"}, ["a", "b"], "a row a document"),
        (pd.Series(["a", "b"]), pd.Series(["a", "b"])[::-1], "same index in a different order"),
        (pd.DataFrame(TRUE), pd.DataFrame(SAID).iloc[:, ::-1], "same columns in a different order"),
    ],
)
def test_bad_answers_are_named(truth, predicted, message):
    with pytest.raises(InputError, match=message):
        bootstrap_scores(truth, predicted)


@pytest.mark.parametrize("groups", [["p"], ["p", None], "pq"])
def test_bad_groups_are_named(groups):
    with pytest.raises(InputError, match="groups"):
        bootstrap_scores(["a", "b"], ["a", "b"], groups=groups)
