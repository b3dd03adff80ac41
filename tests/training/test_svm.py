import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

import nbhelpers as nb
from nbhelpers.models.terms.features import terms
from nbhelpers.training import svm


# At a high cost both fits stop at liblinear's 1,000 iterations, a little short of the optimum.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("cost", [0.1, 1, 100])
def test_a_growing_set_of_terms_reaches_the_objective_of_a_fit_on_all(cost, balanced, monkeypatch):
    monkeypatch.setattr(svm, "PRUNE", 0)
    dice = np.random.default_rng(0)
    x = (dice.random((300, 1500)) < 0.05).astype(float)
    y = x[:, :8].any(axis=1) ^ (dice.random(300) < 0.1)
    importance = compute_sample_weight("balanced", y) if balanced else np.ones(len(y))

    def objective(weights, bias):
        slack = np.maximum(1 - np.where(y, 1, -1) * (x @ weights + bias), 0)
        return abs(weights).sum() + abs(bias) + cost * importance @ slack**2  # liblinear penalises the bias

    whole = LinearSVC(penalty="l1", C=cost, random_state=0).fit(x, y, importance)
    weights, [bias] = svm.one_against_rest(
        sparse.csr_array(x), sparse.csr_array(y[:, None]), l1=True, cost=cost, balanced=balanced, seed=0
    )
    assert objective(weights.toarray()[0], bias) <= 1.001 * objective(whole.coef_[0], whole.intercept_[0])


def test_fragments_are_runs_of_letters_within_a_word():
    assert terms("Nodal, pT2", "light", 4) == ["<nod", "noda", "odal", "dal>", "<pt>", "<2>"]


def test_fragments_read_a_misspelt_word_that_keywords_cannot(tmp_path):
    kinds = ["adenocarcinoma", "melanoma"] * 40
    table = pd.DataFrame({"text": [f"The biopsy shows {kind}" for kind in kinds], "kind": kinds})
    corpus = nb.load_corpus(table, text="text", labels="kind")
    study = nb.Study.create(tmp_path, corpus, preset="cpu")
    texts = ["shows adenocarcinomma", "shows mmelanoma"]
    by_words, model = (nb.load_model(study.train(name).path) for name in ("keywords", "fragments"))
    assert by_words.predict(texts)["kind"].nunique() == 1
    assert model.predict(texts)["kind"].tolist() == kinds[:2]
    assert model.explain(texts[0]).table["weight"].tolist() == [0, 1]
