import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import nbhelpers as nb
from nbhelpers.terms import trees
from nbhelpers.terms import trees as model_code


def in_turn(fit, labels):
    return [fit(label) for label in range(labels)]


def test_a_sample_keeps_every_case_and_the_likest_others_and_stands_for_all():
    likeness, y = np.arange(50_000.0), np.arange(50_000) % 500 == 0
    rows, weights = trees._sample(likeness, y, 4000, seed=0)
    assert {*np.flatnonzero(y), *range(48_000, 50_000)} <= set(rows) and len(rows) < 4300
    assert (weights[y[rows]] == 1).all() and weights.sum() == pytest.approx(50_000, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_the_arrays_predict_what_lightgbm_does(seed, monkeypatch):
    monkeypatch.setattr(model_code, "_CELLS", 5000)  # several chunks
    rng = np.random.default_rng(seed)
    x, new = rng.poisson(0.7, (2, 200, 80)).astype(np.float32)
    y = np.column_stack([x[:, 70] > x[:, 3], rng.random(200) < 0.03, np.ones(200, bool)])
    found = trees.grow(sparse.csr_array(x), sparse.csr_array(y.astype(float)), seed, in_turn)
    logits = found.logits(sparse.csr_array(new))
    for label, outcome in enumerate(y.T[:2]):
        columns = trees._telling_terms((x[outcome] > 0).sum(0), (x > 0).sum(0), outcome)
        fitted = trees.boost(sparse.csc_array(x[:, columns]), outcome, seed)
        np.testing.assert_allclose(
            logits[:, label], fitted.predict(new[:, columns], raw_score=True), atol=1e-9
        )
    assert (logits[:, 2] > 4).all()
    assert found.logits(sparse.csr_array((0, 80))).shape == (0, 3)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A size is late in one organ and early in the other, so no sum of terms' weights gives the stage."""
    rng, rows = np.random.default_rng(0), []
    for number in range(240):
        organ, size = rng.choice(["lung", "skin"]), rng.choice(["small", "large"])
        stage = "late" if (organ == "lung") == (size == "small") else "early"
        rows.append((f"{organ} biopsy shows a {size} mass {number}", stage, "tumour"))
    table = pd.DataFrame(rows, columns=["text", "stage", "always"])
    corpus = nb.load_corpus(table, text="text", labels=["stage", "always"])
    return nb.Study.create(tmp_path_factory.mktemp("study"), corpus, preset="smoke")


def test_trees_learn_what_depends_on_two_terms_and_a_linear_model_does_not(study):
    assert study.train("trees").val_scores == {"stage": 1, "always": 1}
    assert study.train("keywords").val_scores["stage"] < 0.9


def test_an_explanation_weighs_only_the_terms_that_decide(study):
    model = nb.load_model(study.train("trees").path)
    found = model.explain("LUNG biopsy shows a small mass, see note", task="stage")
    weight = found.table.set_index("word")["weight"]
    assert found.label == "late" and weight.sum() == pytest.approx(1)
    assert weight[["shows", "see", "note"]].sum() == 0
    assert model.explain("", task="stage").table.empty


def test_a_task_with_one_class_needs_no_tree(study):
    model = nb.load_model(study.train("trees", tasks="always").path)
    assert model.predict(["lung"])["always"].tolist() == ["tumour"]
