import numpy as np
import pytest

import nbhelpers as nb
from nbhelpers.analysis.bootstrap import Trained, estimates
from nbhelpers.analysis.predictions import Predictions


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    corpus = nb.load_corpus("synthetic", documents=200)
    study = nb.Study.create(tmp_path_factory.mktemp("study"), corpus, preset="smoke")
    for model in ("tfidf", "keywords"):
        study.train(model)
    return study


def _resampled(tasks):
    estimate = estimates(Trained([tasks]), ["micro_f1"])["micro_f1"]
    return estimate.patients, estimate.resampled


def task(right, patients):
    truth = ["yes" if each else "no" for each in right]
    return Predictions(["yes", "no"], np.tile([1.0, 0.0], (len(truth), 1)), truth, False, patients=patients)


def test_the_value_is_the_val_score_that_training_reported(study):
    table = nb.mean_scores(study.runs, "val", reference=study.runs[0])
    assert table["value"].tolist() == pytest.approx([run.val_score for run in study.runs])


@pytest.mark.parametrize("name", ["grade", "findings"])
def test_one_task_gives_the_intervals_of_scores_and_compare(study, name):
    reference, other = study.runs
    row = nb.mean_scores([other], reference=reference, tasks=name).iloc[0]
    score = study.scores(other, tasks=name, metrics="headline").iloc[0]
    gap = study.compare(other, reference=reference, tasks=name, metrics="headline").iloc[0]
    expected = [*score[["value", "low", "high"]], *gap[["difference", "low", "high"]]]
    assert row["value":].tolist() == pytest.approx(expected)


def test_a_patient_is_drawn_for_all_tasks_at_once():
    patients, right = list("abcdef"), np.array([1, 1, 0, 1, 0, 0], bool)
    count, scores = _resampled([task(right, patients), task(~right[::-1], patients[::-1])])
    assert count == 6
    assert scores == pytest.approx(np.full(1001, 0.5))


def test_a_task_without_labels_in_a_resample_is_left_out():
    _, scores = _resampled([task([True] * 4, list("abcd")), task([False], ["a"]), task([], [])])
    assert scores[0] == 0.5
    assert set(scores) == {0.5, 1.0}


def test_a_run_that_lacks_a_task_is_refused(study):
    partial = study.train("tfidf", tasks="site", scratch=True)
    with pytest.raises(nb.InputError, match="Unknown task of tfidf"):
        nb.mean_scores([partial], reference=study.runs[0])
