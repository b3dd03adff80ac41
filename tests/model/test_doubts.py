"""Reports that a model must not code alone, from training to the coded file. All are synthetic."""

import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb

FILLER = "specimen received fresh measuring firm white tissue margins inked sections submitted cassette"
TAIL = f"The {FILLER}."


def table(count=900, benign=0.0):
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        site, side = ["breast", "lung", "colon"][number % 3], rng.choice(["left", "right"])
        finding = "negative for carcinoma" if rng.random() < benign else "invasive carcinoma"
        text = f"{side} {site}: {finding}. The {' '.join(rng.permutation(FILLER.split()))}."
        rows.append((text, site, None if site == "colon" else side))
    return pd.DataFrame(rows, columns=["text", "site", "side"])


def trained(folder, rows, name="keywords", **options):
    corpus = nb.load_corpus(rows, text="text", labels=["site", "side"])
    run = nb.Study.create(folder / "study", corpus, preset="smoke").train(name, **options)
    return nb.load_model(run.export(folder / "model"))


@pytest.fixture(scope="module", params=["keywords", "autocoder"])
def model(request, tmp_path_factory):
    return trained(tmp_path_factory.mktemp("doubts"), table(), request.param)


def test_each_kind_goes_to_review_with_its_reason(model, tmp_path):
    two = "may state two tumours or sides"
    expected = {
        "left breast: invasive carcinoma.": "",
        "left breast: negative for carcinoma.": "no cancer stated",
        "left breast: invasive carcinoma. right breast: invasive carcinoma.": f"{two}: side",
        "left breast: invasive carcinoma. left lung: invasive carcinoma.": two,
        "left breast: invasive carcinoma. Amended: right.": "amended or corrected",
        "left breast: invasive carcinoma, synchronous.": two,
        "left colon: invasive carcinoma.": "usually left blank for such reports: side",
    }
    reports = pd.DataFrame({"text": [f"{text} {TAIL}" for text in expected]})
    nb.code_file(model, reports, output=tmp_path / "coded.csv", target=0.9, audit_share=0)
    rows = pd.read_csv(tmp_path / "coded.csv").fillna({"review_reason": ""})
    assert rows["review_reason"].tolist() == list(expected.values())
    assert rows["site_needs_review"].tolist() == [False, True, False, True, True, True, False]
    assert [bool(each) for each in model.doubts(*model.read(list(reports["text"])))] == [False] + [True] * 6


def test_amendments_are_looked_for_however_many_training_reports_had_one(tmp_path):
    rows = table()
    rows.loc[::4, "text"] += " Amended."
    model = trained(tmp_path, rows)
    assert model.doubts(*model.read(list(rows["text"][:2]))) == ["amended or corrected", ""]


def test_a_model_of_the_side_alone_knows_when_it_is_left_blank(tmp_path):
    model = trained(tmp_path, table(), tasks="side")
    texts = [f"left {site}: invasive carcinoma. {TAIL}" for site in ("lung", "colon")]
    assert model.doubts(*model.read(texts)) == ["", "usually left blank for such reports"]


def test_benign_training_reports_and_labels_missing_at_random_raise_no_doubt(tmp_path):
    rows = table(benign=0.3).query("site != 'colon'")
    rows["side"] = rows["side"].mask(np.random.default_rng(1).random(len(rows)) < 0.7)
    model = trained(tmp_path, rows)
    assert set(model.doubts(*model.read(list(rows["text"])))) == {""}


def test_a_task_without_a_cutoff_is_by_hand_and_not_doubtful(model):
    answers = pd.DataFrame({"site_confidence": [1.0, 0.1], "side_confidence": [1.0, 1.0]})
    doubts = pd.DataFrame("", answers.index, ["site", "side"])
    by_hand = model.calibrations["side"].cutoffs
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(model.calibrations["side"]), "cutoffs", [None] * len(by_hand))
        reasons = nb.review_reasons(model, answers, doubts, {"site": 0.9, "side": 0.9})
    assert reasons.to_numpy().tolist() == [
        ["", "always by hand", "always by hand"],
        ["doubtful", "always by hand", "doubtful"],
    ]


def test_a_model_knows_the_texts_that_it_learnt_from(model):
    known = model.trained_on([f" {text.upper()}" for text in table()["text"]])
    assert 0.8 < np.mean(known) < 0.9 and model.trained_on(["another report"]) == [False]
