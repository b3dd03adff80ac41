import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.terms import autocoder
from nbhelpers.terms.autocoder import Combinations

SITES = ["lung", "colon", "skin"]


def table(count=360):
    """Each hospital has words of its own for the two sides."""
    rng = np.random.default_rng(0)
    site, side, hospital = rng.integers(3, size=count), rng.integers(2, size=count), np.arange(count) % 6
    text = [
        f"resection of {SITES[a]} with tumour {'rl'[b]}side{'abcdef'[h]} received in formalin {number}"
        for number, (a, b, h) in enumerate(zip(site, side, hospital, strict=True))
    ]
    return pd.DataFrame(
        {
            "text": text,
            "site": np.array(SITES)[site],
            "side": np.array(["right", "left"])[side],
            "codes": [["A", "B"][: 1 + b] for b in side],
            "hospital": hospital + 10,
        }
    )


def study_of(folder, frame, **options):
    corpus = nb.load_corpus(frame, text="text", labels=["site", "side"], multilabels=["codes"], **options)
    return nb.Study.create(folder, corpus, preset="smoke")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return study_of(tmp_path_factory.mktemp("study"), table(), facility="hospital")


@pytest.fixture(scope="module")
def run(study):
    return study.train("autocoder")


def test_train_and_val_together_certify_what_val_alone_cannot(study, run):
    keywords = study.train("keywords")
    assert keywords.val_scores["site"] == run.val_scores["site"] == 1
    assert nb.load_model(keywords.path).cutoff("site") is None
    assert nb.load_model(run.path).cutoff("site") is not None


def test_a_new_hospital_gets_no_cut_off_that_rests_on_the_words_of_known_ones(run):
    model = nb.load_model(run.path)
    assert model.cutoff("side", facility="12") is not None
    assert {model.cutoff("side", facility=each) for each in (12, 12.0, " 12 ")} == {
        model.cutoff("side", facility="12")
    }
    assert [model.cutoff("side", facility=each) for each in (None, "", np.nan, "99")] == [None] * 4
    for target in (0.5, 0.9, 0.97):
        assert model.cutoff("site", target=target) >= model.cutoff("site", target=target, facility="12")


def test_an_export_answers_as_the_run_did_and_explains_itself(study, run, tmp_path):
    model = nb.load_model(run.export(tmp_path / "model"))
    texts = study.documents.query("split == 'test'")["text"]
    for task, found in model.predict_proba(texts).items():
        np.testing.assert_allclose(found, run.probabilities(task), atol=1e-5)
    assert model.predict([]).empty
    explained = model.explain("resection of colon with tumour", task="site")
    assert explained.label == explained.table.set_index("word")["weight"].idxmax() == "colon"


def test_it_joins_an_ensemble_only_when_named(study, run):
    others = [study.train(model) for model in ("keywords", "tfidf")]
    assert run.path.name not in study.train("ensemble").settings["members"]
    mix = study.train("ensemble", members=[run, others[0]])
    assert set(mix.settings["weights"]["site"]) <= {run.path.name, others[0].path.name}
    assert run.path.name in mix.settings["members"]


def noise(folder, change=lambda frame: frame):
    """Labels by chance, each patient with four copies of a report that is easy to learn by heart."""
    rng = np.random.default_rng(1)
    patients = pd.DataFrame({"patient": range(120), "label": rng.choice(["a", "b"], 120)})
    patients["text"] = ["report " + "".join(rng.choice(list("abcdefgh"), 9)) for _ in range(120)]
    patients["fold"] = ["train"] * 70 + ["val"] * 40 + ["test"] * 10
    frame = change(pd.concat([patients] * 4, ignore_index=True))
    corpus = nb.load_corpus(frame, text="text", labels=["label"], patient="patient", split="fold")
    return nb.Study.create(folder, corpus, preset="smoke").train("autocoder")


def test_no_patient_checks_a_model_that_learnt_from_them_and_test_changes_nothing(tmp_path):
    run = noise(tmp_path / "first")
    model = nb.load_model(run.path)
    assert run.val_score < 0.7
    assert model.cutoff("label", target=0.75) is None

    def other_test(frame):
        return frame.mask(frame["fold"] == "test", frame.assign(label="a", text="quite other words"))

    assert nb.load_model(noise(tmp_path / "second", other_test).path).id == model.id


def test_rows_that_coders_checked_are_learnt_but_set_no_cut_off(tmp_path):
    corpus = nb.load_corpus(table(), text="text", labels=["site"])
    split = pd.Series(["train"] * 320 + ["val"] * 20 + ["test"] * 20)
    checked = nb.Corpus(**vars(corpus) | {"split": split, "checked": split == "train"})
    run = nb.Study.create(tmp_path, checked, preset="smoke").train("autocoder")
    assert run.val_score == 1
    assert nb.load_model(run.path).cutoff("site", target=0.9) is None


def test_two_fields_together_tell_a_third_what_neither_does_alone():
    pairs = np.array([(a, b, a ^ b) for a in (0, 1) for b in (0, 1)] * 20 + [(-1, 0, 1), (0, 1, -1)])
    sure = np.eye(2)
    evidence = Combinations(*np.unique(pairs, axis=0, return_counts=True)).evidence(
        2, [sure[[0, 0, 1, 1]], sure[[0, 1, 0, 1]], np.full((4, 2), 0.5)]
    )
    assert abs(evidence[:, :, :2]).max() < 0.05
    assert (evidence[:, 1, 2] - evidence[:, 0, 2] > 2).tolist() == [False, True, True, False]


@pytest.mark.parametrize("seed", range(5))
def test_folds_answer_each_report_once_and_share_no_hospital_or_patient(seed):
    rng = np.random.default_rng(seed)
    hospitals, patients = rng.integers(2 + seed, size=80), rng.integers(60, size=80)
    folds = autocoder.folds(hospitals, patients, 3, seed)
    assert (sum(answer for _, answer in folds) == 1).all()
    for learn, answer in folds:
        assert all(set(each[learn]).isdisjoint(each[answer]) for each in (hospitals, patients))
    assert autocoder.folds(np.zeros(80), patients, 3, seed) == []


def test_a_tiny_study_with_a_field_that_one_hospital_alone_fills_in_is_trained(tmp_path):
    frame = table(40)
    frame.loc[frame["hospital"] != 10, ["side", "codes"]] = None
    run = study_of(tmp_path, frame, facility="hospital").train("autocoder")
    assert np.isfinite(run.probabilities("side")).all(axis=None)
    assert nb.load_model(run.path).cutoff("side", target=0.9) is None


def test_too_many_labels_are_refused_at_once(study, monkeypatch):
    monkeypatch.setattr(autocoder, "MOST_CELLS", 100)
    with pytest.raises(nb.InputError, match="up to 100 reports times labels"):
        study.train("autocoder", seed=1)
