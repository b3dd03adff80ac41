import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.study.folds import Folds


@pytest.fixture(scope="module")
def table():
    """Sixty patients with two reports each. Five have the rare site, and two share a text."""
    rng, rows = np.random.default_rng(0), []
    for number in range(120):
        patient = number // 2
        site = "skin" if patient < 5 else ["lung", "colon"][patient % 2]
        codes = [code for code in ("ulcer", "margin") if rng.random() < 0.5] or ["clear"]
        shown = site if rng.random() < 0.9 else "tissue"
        rows.append((f"r{number}", f"p{patient}", f"{shown} {' '.join(codes)} block w{number}", site, codes))
    rows[-1] = (*rows[-1][:2], *rows[-5][2:])
    return pd.DataFrame(rows, columns=["id", "patient", "text", "site", "codes"])


def study_of(table, path):
    corpus = nb.load_corpus(
        table, text="text", id="id", patient="patient", labels="site", multilabels="codes"
    )
    return nb.Study.create(path, corpus, preset="smoke")


@pytest.fixture(scope="module")
def folds(table, tmp_path_factory, on_cpu):
    folds = Folds(study_of(table, tmp_path_factory.mktemp("study")), 5)
    for model in ("keywords", "cnn"):
        folds.train(model)
    return folds


def splits(folds):
    return pd.concat([each.documents.set_index("id")["split"] for each in folds.studies], axis=1).sort_index()


def test_each_document_is_tested_once_with_its_patient_and_copies(folds):
    assert ((splits(folds) == "test").sum(axis=1) == 1).all()
    for study in folds.studies:
        documents = study.documents
        assert all(documents.groupby(key)["split"].nunique().max() == 1 for key in ("patient", "text"))
        assert documents.query("site == 'skin' and split == 'test'")["patient"].nunique() == 1
        assert {"lung", "colon"} <= set(documents.query("split == 'val'")["site"])


def test_row_order_moves_nobody(folds, table, tmp_path):
    assert splits(Folds(study_of(table[::-1], tmp_path), 5)).equals(splits(folds))


def test_the_score_is_that_of_the_joined_answers(folds):
    scores = folds.scores(["keywords", "majority"], metrics="headline").set_index(["run", "task"])
    answers = pd.concat(run.predictions() for run in folds.train("keywords")).dropna(subset="site_truth")
    assert set(scores["n"]) == {119}
    for task in ("site", "codes"):
        wanted = nb.bootstrap_scores(answers[f"{task}_truth"], answers[task]).set_index("metric")["value"]
        assert scores.loc[("keywords", task), "value"] == pytest.approx(wanted["micro_f1"])


def test_folds_give_a_network_its_verdict_and_go_into_the_plots(folds):
    table = nb.verdicts(folds.compare(reference="majority", tasks="site", metrics="headline")).set_index(
        "run"
    )
    assert table.loc["keywords", "verdict"] == "better" and table.loc["cnn", "verdict"] != "no verdict"
    assert nb.plots.differences(folds.compare(reference="cnn")).axes
    assert nb.plots.intervals(folds.scores()).axes


def test_no_two_folds_share_a_seed_and_finished_runs_are_reused(folds):
    first, again = folds.train("cnn"), Folds(nb.Study.open(folds.studies[0].path.parents[1]), 5).train("cnn")
    assert first == again and len({run.seed for run in first}) == 5


def test_an_ensemble_takes_its_members_by_name(folds):
    runs = folds.train("ensemble", members=["keywords", "cnn"])
    assert all(len(run.settings["members"]) == 2 for run in runs)
    assert len(folds.scores(tasks="site", metrics="headline")) == 3


def test_what_is_missing_is_named(table, tmp_path):
    study = study_of(table, tmp_path)
    for count, cause in [(1, "2 or more"), (2.5, "whole number"), (100, "too few patients")]:
        with pytest.raises(nb.InputError, match=cause):
            Folds(study, count)
    folds = Folds(study, 2)
    folds.studies[0].train("keywords")
    with pytest.raises(nb.InputError, match="every fold"):
        folds.scores()
    with pytest.raises(nb.InputError, match="every fold"):
        folds.compare("keywords", reference="majority")


@pytest.mark.parametrize("cases", [1, 2, 4])
@pytest.mark.parametrize("count", [2, 5])
def test_labels_that_are_all_rare_still_make_even_folds(table, tmp_path, cases, count):
    """As with thousands of ICD codes, where every document has one that few others share."""
    rare = table.assign(patient=table["id"], codes=[["ulcer", f"c{row // cases}"] for row in table.index])
    found = splits(Folds(study_of(rare, tmp_path), count))
    assert ((found == "test").sum(axis=1) == 1).all()
    assert (found == "test").sum().tolist() == pytest.approx([120 / count] * count, abs=2)
    assert (found == "val").sum().tolist() == pytest.approx([(120 - 120 / count) / 6] * count, abs=2)
