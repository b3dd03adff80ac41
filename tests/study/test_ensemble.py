import shutil

import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.study import ensemble as blending


@pytest.fixture(scope="module")
def study(make_study, tmp_path_factory):
    """Its runs clean text in both ways, and one of them reads only the start."""
    study = make_study(tmp_path_factory.mktemp("ensemble"))
    for model in ("tfidf", "keywords", "bert-first"):
        study.train(model)
    study.train("trees", scratch=True)
    study.train("tfidf", tasks="side")
    return study


@pytest.mark.parametrize("seed", range(5))
def test_no_other_weights_have_less_squared_error(seed, monkeypatch):
    monkeypatch.setattr(blending, "LEAST_WEIGHT", 0)
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(4, 50)) * rng.uniform(0.2, 2, (4, 1)) + rng.normal(size=50)
    products = errors @ errors.T
    best, others = blending.best_weights(products), rng.dirichlet([0.5] * 4, 5000)
    assert best.min() >= 0 and best.sum() == pytest.approx(1)
    assert best @ products @ best <= np.einsum("ij,jk,ik->i", others, products, others).min() + 1e-9


@pytest.mark.parametrize(
    ("squared_errors", "weights"),
    [([1, 3], [0.75, 0.25]), ([1, 100], [1, 0]), ([0, 5], [1, 0]), ([0, 0], [0.5] * 2), ([1] * 30, None)],
)
def test_independent_errors_are_weighed_by_their_inverse(squared_errors, weights):
    found = blending.best_weights(np.diag(np.array(squared_errors, float)))
    assert found.sum() == pytest.approx(1)
    assert weights is None or found == pytest.approx(weights, abs=1e-6)


def test_it_is_the_weighted_mean_of_the_runs_that_answer_every_task(study):
    run = study.train("ensemble")
    members = {each.path.name: each for each in study.runs}
    assert run.name == "ensemble (members=3)"
    assert {members[name].name for name in run.settings["members"]} == {"tfidf", "keywords", "bert-first"}
    for task, weights in run.settings["weights"].items():
        mean = sum(weight * members[name].probabilities(task) for name, weight in weights.items())
        np.testing.assert_allclose(run.probabilities(task), mean, atol=1e-6)
    assert (
        study.train("ensemble") == study.train("ensemble", members=run.settings["members"], epochs=3) == run
    )
    assert len(study.scores(run, metrics="headline")) == 3


def test_an_export_predicts_explains_and_codes_without_its_study(make_study, tmp_path, monkeypatch):
    monkeypatch.setattr(blending, "best_weights", lambda products: np.array([0.5, 0.3, 0.2]))
    study = make_study(tmp_path / "study")
    members = [study.train(model) for model in ("bert-first", "keywords", "tfidf")]
    run = study.train("ensemble", members=members)
    text = "LEFT lung &amp;amp; 2.5 cm <b>necrosis</b>"
    alone = [nb.load_model(member.path) for member in members]
    saved, texts = run.predictions(), study.documents["text"][25:]
    assert run.export(tmp_path / "model") == run.export(tmp_path / "model")
    shutil.rmtree(study.path)

    model = nb.load_model(tmp_path / "model")
    assert model.predict(texts)["codes"].tolist() == saved["codes"].tolist()
    assert model.predict([])["site"].empty and model.predict([None])["site_confidence"][0] == 0
    first, second, third = (each.predict_proba(text)["site"] for each in alone)
    np.testing.assert_allclose(
        model.predict_proba(text)["site"], 0.5 * first + 0.3 * second + 0.2 * third, 1e-5
    )

    first, second, third = (each.explain(text, task="site", label="lung").table["weight"] for each in alone)
    found = model.explain(text, task="site", label="lung")
    np.testing.assert_allclose(found.table["weight"], 0.5 * first + 0.3 * second + 0.2 * third)
    assert "ensemble (members)" in found.to_html(pieces=True)
    assert model.explain("", task="site").table.empty

    nb.code_file(model, texts.to_frame(), output=tmp_path / "coded.csv")
    assert pd.read_csv(tmp_path / "coded.csv")["site"].tolist() == saved["site"].tolist()

    (tmp_path / "model" / "member-1" / "vocabulary.json").write_text("[]", encoding="utf-8")
    with pytest.raises(nb.InputError, match="damaged"):
        nb.load_model(tmp_path / "model")


def test_a_val_document_does_not_help_to_choose_its_own_weights(make_study, reports, tmp_path, monkeypatch):
    # The real weights may sit at 0 and 1, where no one label moves them.
    monkeypatch.setattr(blending, "best_weights", lambda products: products.diagonal() / products.trace())
    found = []
    for side in ("left", "right"):
        table = reports()
        table.loc[20, "side"] = side
        study = make_study(tmp_path / side, table)
        for seed in (0, 1):  # after one epoch, val has chosen nothing about these
            study.train("cnn", tasks="side", seed=seed)
        found.append(study.train("ensemble", tasks="side").probabilities("side", "val"))
    assert found[0].loc["report-20"].equals(found[1].loc["report-20"])
    assert not found[0].equals(found[1])


def test_wrong_members_are_refused(study, tiny_study):
    wrong = {
        "needs two": ["tfidf"],
        "keywords": ["tfidf", "keyword"],
        "lacks one of": ["keywords", "tfidf (tasks=side)"],
        "is an ensemble": ["keywords", study.train("ensemble")],
        "of this study": ["keywords", tiny_study.train("tfidf")],
    }
    for message, members in wrong.items():
        with pytest.raises(nb.InputError, match=message):
            study.train("ensemble", members=members)
