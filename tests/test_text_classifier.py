"""Our models as scikit-learn's."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import estimator_checks

import nbhelpers as nb
from nbhelpers import text_classifier
from nbhelpers.study import catalogue, trainer

TINY = {"preset": "smoke", "min_documents": 1}
# Each of the others feeds numbers of the wrong shape or type, and expects the error that numbers get.
CHECKS = """
classifiers_classes classifiers_one_label classifiers_regression_target classifier_data_not_an_array
classifiers_multilabel_representation_invariance classifiers_multilabel_output_format_predict
classifiers_multilabel_output_format_predict_proba dict_unchanged dont_overwrite_parameters
estimators_fit_returns_self estimators_overwrite_params estimators_pickle estimators_unfitted
fit_check_is_fitted fit_idempotent fit_score_takes_y methods_sample_order_invariance methods_subset_invariance
pipeline_consistency requires_y_none supervised_y_2d supervised_y_no_nan
"""
WITHOUT_DATA = """
do_not_raise_errors_in_init_or_set_params estimator_cloneable estimator_repr estimator_tags_renamed
get_params_invariance mixin_order no_attributes_set_in_init parameters_default_constructible set_params
valid_tag_types
"""


@pytest.mark.parametrize("check", WITHOUT_DATA.split())
def test_scikit_learn_s_checks_of_an_estimator(check):
    getattr(estimator_checks, f"check_{check}")("TextClassifier", nb.TextClassifier("cnn", epochs=2))


@pytest.mark.parametrize("check", CHECKS.split())
def test_scikit_learn_s_checks_with_their_numbers_as_words(check, monkeypatch):
    """scikit-learn has no check that gives texts, so each row of its numbers is written out as one."""

    def as_words(X):
        rows = np.asarray(X, float).reshape(len(np.asarray(X)), -1)
        return [" ".join(f"f{n}x{x:.0f} f{n}y{x * 1000:.0f}" for n, x in enumerate(row)) for row in rows]

    monkeypatch.setattr(text_classifier, "_texts", as_words)
    getattr(estimator_checks, f"check_{check}")("TextClassifier", nb.TextClassifier("tfidf", val_share=0.3))


@pytest.fixture
def table(reports):
    return reports()


@pytest.mark.slow
@pytest.mark.parametrize("model", catalogue.BUILT_IN)
def test_every_model_fits_pickles_explains_and_exports(model, table, tiny_encoder, tmp_path):
    y = table["site"].map({"breast": 10, "colon": 9, "liver": -1, "lung": 100, "skin": 2})
    fitted = nb.TextClassifier(model, encoder=tiny_encoder, members=["keywords", "cnn"], **TINY)
    found = fitted.fit(table["text"], y).predict_proba(table["text"])
    assert fitted.classes_.tolist() == [-1, 2, 9, 10, 100]
    assert fitted.predict(table["text"]).dtype == y.dtype
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(table["text"]), found)
    assert fitted.explain("left lung", label=100).label == "100"
    exported = nb.load_model(fitted.export(tmp_path / "model")).predict_proba(table["text"])["label"]
    np.testing.assert_array_equal(exported[["-1", "2", "9", "10", "100"]], found)


@pytest.mark.parametrize("labels", [[10, 9], [True, False], ["Left", "left"], [2.0, 10.0]])
def test_labels_keep_their_type_and_their_columns(table, labels):
    y = [labels[side == "left"] for side in table["side"]]
    predicted = (
        nb.TextClassifier("tfidf").fit(table["text"], y).predict(["right right", "left left"]).tolist()
    )
    assert predicted == labels and type(predicted[0]) is type(labels[0])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame, np.ndarray.tolist])
def test_an_indicator_matrix_is_a_multilabel_task(table, form):
    y = MultiLabelBinarizer().fit_transform(table["codes"])
    y = np.column_stack([np.zeros((30, 7), int), y])  # labels that never occur; and "10" sorts before "7"
    fitted = nb.TextClassifier("keywords", costs=[3]).fit(table["text"], form(y))
    assert (fitted.predict(table["text"]) == y).mean() > 0.98


def test_a_stored_zero_in_a_sparse_matrix_is_no_label(table):
    y = MultiLabelBinarizer().fit_transform(table["codes"])
    stored = sparse.csr_array(np.ones_like(y))
    stored.data[:] = y.ravel()
    fitted = nb.TextClassifier("keywords", costs=[3]).fit(table["text"], stored)
    assert (fitted.predict(table["text"]) == y).mean() > 0.98


def test_a_grid_search_varies_any_setting_in_a_pipeline(table):
    column = make_column_transformer(("passthrough", ["text"]))
    grid = {"textclassifier__costs": [[1e-6], [3]], "textclassifier__model": ["keywords"]}
    search = GridSearchCV(make_pipeline(column, nb.TextClassifier("cnn")), grid, cv=2, error_score="raise")
    search.fit(table, table["side"])
    assert search.best_params_["textclassifier__costs"] == [3] and search.best_score_ > 0.9
    assert "costs=[3]" in repr(search.best_estimator_[-1])
    assert "costs" in search.best_estimator_._repr_html_()


@pytest.mark.slow
def test_other_processes_give_the_same_scores_and_know_a_registered_head(table, monkeypatch):
    monkeypatch.setitem(catalogue.STRATEGIES, "mine", catalogue.Recipe("cnn", nb.layers.CamlAttention))
    model = nb.TextClassifier("mine", precision="float32", device="cpu", **TINY)
    options = {"cv": 2, "scoring": "neg_log_loss", "error_score": "raise"}
    one, two = (cross_val_score(model, table["text"], table["side"], n_jobs=n, **options) for n in (1, 2))
    np.testing.assert_allclose(one, two, atol=1e-4)


@pytest.mark.parametrize("model", ["keywords", "cnn-ml", "bert-first"])
def test_no_text_is_on_disk_during_the_fit_and_no_file_after_it(
    model, table, tiny_encoder, tmp_path, monkeypatch
):
    def look(*arguments):
        save(*arguments)
        seen.update({file.name: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()})

    seen, save = {}, trainer.Trainer._save
    monkeypatch.setattr(trainer.Trainer, "_save", look)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    texts = table["text"] + " seen by doctor canary today"
    nb.TextClassifier(model, encoder=tiny_encoder, label_titles=True, **TINY).fit(texts, table["site"])
    assert "model.json" in seen and not any(b"by doctor canary" in each for each in seen.values())
    assert not [path for path in Path().rglob("*") if path.is_file()]


@pytest.mark.parametrize("seed", range(20))
def test_val_keeps_groups_and_copies_whole_and_leaves_train_every_label(seed):
    random = np.random.RandomState(seed)
    labels = [*random.choice(["a", "b"], 197, p=[0.8, 0.2]), "once", "twice", "twice"]
    texts = random.randint(2000, size=200).astype(str)
    documents = pd.DataFrame({"patient": random.randint(150, size=200), "text": texts, "label": labels})
    documents["val"] = text_classifier._in_val(documents, 0.2, random)
    assert all(documents.groupby(key)["val"].nunique().max() == 1 for key in ("patient", "text"))
    assert set(documents.query("not val")["label"]) == set(labels)
    assert documents.groupby("label")["val"].mean()[["a", "b"]].between(0.1, 0.35).all()


def test_the_groups_given_to_fit_decide_what_is_learnt_from(table):
    words = [f"word{'abcde'[number % 5]}" for number in range(30)]
    texts = table["text"] + " " + words
    fitted = nb.TextClassifier("tfidf", val_share=0.2).fit(texts, table["side"], groups=words)
    assert len(set(words) - set(fitted.model_.classifier.features.terms)) == 1


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, lambda X, y: ([None, *X[1:]], y), "raw texts"),
        ({}, lambda X, y: (np.ones((30, 2)), y), "raw texts"),
        ({}, lambda X, y: (X, [None, *y[1:]]), "no label"),
        ({}, lambda X, y: (["same"] * 30, y), "too few different texts"),
        ({"val_share": 15}, None, "between 0 and 1"),
        ({"model": "ensemble"}, None, "members="),
        ({"model": "cnn", "processes": 2}, None, "Use a study"),
        ({"model": "cnn", "epochs": 0}, None, "epochs=0"),
        ({"epoch": 3}, None, "Did you mean 'epochs'"),
    ],
)
def test_a_mistake_is_explained(table, options, change, message):
    given = table["text"].tolist(), table["side"].tolist()
    with pytest.raises(nb.InputError, match=message):
        clone(nb.TextClassifier(**options)).fit(*(change(*given) if change else given))


def test_one_text_is_not_taken_for_a_list_of_letters(table):
    with pytest.raises(nb.InputError, match="a list or a column"):
        nb.TextClassifier().fit(table["text"], table["side"]).predict("left lung")


def test_empty_and_broken_texts_are_texts(table):
    texts = ["", "left \ud800", *table["text"][2:]]
    assert len(nb.TextClassifier().fit(texts, table["side"]).predict(texts)) == 30
