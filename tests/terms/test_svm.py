import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

import nbhelpers as nb
from nbhelpers.terms import svm
from nbhelpers.terms.features import terms


def in_turn(fit, labels, backend=None):
    return [fit(label) for label in range(labels)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("cost", [0.1, 1, 100])
def test_a_growing_set_of_terms_reaches_the_objective_of_a_fit_on_all(cost, balanced, monkeypatch):
    rng = np.random.default_rng(0)
    x = (rng.random((300, 1500)) < 0.05).astype(np.float32)
    y = x[:, :8].any(axis=1) ^ (rng.random(300) < 0.1)
    assert objective_over_liblinear_s(x, y, cost, balanced, monkeypatch) <= 1.001


@pytest.mark.parametrize("balanced", [False, True])
def test_a_sample_of_the_documents_nearly_reaches_it_for_a_rare_label(balanced, monkeypatch):
    rng = np.random.default_rng(0)
    x = (rng.random((20_000, 200)) < 0.05).astype(np.float32)
    y = x[:, :2].all(axis=1) | (rng.random(len(x)) < 0.001)
    assert objective_over_liblinear_s(x, y, 0.1, balanced, monkeypatch) <= 1.02


def test_common_terms_that_say_nothing_are_not_used_to_fit_miscoded_cases():
    rng = np.random.default_rng(0)
    x = (rng.random((10_000, 400)) < 0.2).astype(np.float32)
    y = (x[:, 0] * x[:, 1] > x[:, 2]) | (rng.random(len(x)) < 0.01)
    fitter = svm.Svm(sparse.csr_array(x), l1=True, balanced=True, seed=0)
    weights = fitter.fit(sparse.csr_array(y[:, None]), 0.3, in_turn)[0].toarray()[0]
    assert np.sign(weights[:3]).tolist() == [1, 1, -1]
    assert np.count_nonzero(weights[3:]) < 10


def objective_over_liblinear_s(x, y, cost, balanced, monkeypatch):
    monkeypatch.setattr(svm, "PRUNE", 0)
    monkeypatch.setattr(svm, "_COMMON", 1)  # liblinear may use every term
    importance = compute_sample_weight("balanced", y) if balanced else np.ones(len(y))

    def objective(weights, bias):
        slack = np.maximum(1 - np.where(y, 1, -1) * (x @ weights + bias), 0)
        return abs(weights).sum() + cost * importance @ slack**2

    # liblinear penalises the bias, which we do not, unless its scaling makes that nothing.
    whole = LinearSVC(penalty="l1", C=cost, random_state=0, intercept_scaling=1000).fit(x, y, importance)
    ours = svm.Svm(sparse.csr_array(x), l1=True, balanced=balanced, seed=0)
    weights, [bias] = ours.fit(sparse.csr_array(y[:, None]), cost, in_turn)
    return objective(weights.toarray()[0], bias) / objective(whole.coef_[0], whole.intercept_[0])


def test_fragments_are_runs_of_letters_within_a_word():
    assert terms("Nodal, pT2", "light", 4) == ["<nod", "noda", "odal", "dal>", "<pt>", "<2>"]


def test_fragments_read_a_misspelt_word_that_keywords_cannot(tmp_path):
    kinds = ["adenocarcinoma", "melanoma"] * 40
    table = pd.DataFrame(
        {"text": [f"The biopsy shows {kind} {n}" for n, kind in enumerate(kinds)], "kind": kinds}
    )
    corpus = nb.load_corpus(table, text="text", labels="kind")
    study = nb.Study.create(tmp_path, corpus, preset="cpu")
    texts = ["shows adenocarcinomma", "shows mmelanoma"]
    by_words, model = (nb.load_model(study.train(name).path) for name in ("keywords", "fragments"))
    assert by_words.predict(texts)["kind"].nunique() == 1
    assert model.predict(texts)["kind"].tolist() == kinds[:2]
    assert model.explain(texts[0]).table["weight"].tolist() == [0, 1]
