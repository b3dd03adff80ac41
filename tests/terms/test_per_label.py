"""A term model's fit is the same after a kill, and on any number of cores."""

import joblib
import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.terms import linear, svm, trees
from nbhelpers.terms import per_label as labels

SOLVERS = {"keywords": (svm.Svm, "_one_label"), "trees": (trees, "boost"), "autocoder": (trees, "boost")}


def new_study(folder):
    return nb.Study.create(folder, nb.load_corpus("synthetic", documents=120), preset="smoke")


@pytest.mark.parametrize("model", SOLVERS)
def test_a_killed_fit_goes_on_and_ends_as_one_on_two_cores_does(model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(labels, "SAVE_SECONDS", 0)
    real, calls, most = getattr(*SOLVERS[model]), [], np.inf

    def counted(*arguments):
        if len(calls) >= most:
            raise KeyboardInterrupt
        calls.append(1)
        return real(*arguments)

    def train(folder, cores):
        calls.clear()
        monkeypatch.setattr(labels, "Parallel", lambda _, *a, **k: joblib.Parallel(cores, *a, **k))
        return new_study(tmp_path / folder).train(model, tasks="grade")

    monkeypatch.setattr(*SOLVERS[model], counted)
    whole, every = train("whole", 2), len(calls)
    most = 2
    with pytest.raises(KeyboardInterrupt):
        train("killed", 1)
    most = np.inf
    resumed = train("killed", 1)
    assert len(calls) == every - 2 and "going on with" in capsys.readouterr().out
    pd.testing.assert_frame_equal(resumed.probabilities("grade"), whole.probabilities("grade"))
    assert not list((tmp_path / "killed").rglob("labels-*"))


def test_a_damaged_file_of_labels_is_fitted_again(tmp_path):
    (tmp_path / "labels-0.safetensors").write_bytes(b"cut off")
    fits = labels.PerLabelRunner(tmp_path, "run").each("step", lambda label: {"a": np.array([label])}, 3)
    assert [fit["a"][0] for fit in fits] == [0, 1, 2]


@pytest.mark.parametrize("costs", [[1], [0.01, 1]])
def test_a_large_task_tries_costs_on_some_labels_and_then_fits_every_one(tmp_path, monkeypatch, costs):
    monkeypatch.setattr(linear, "_LARGE", 200)
    run = new_study(tmp_path / "large").train("keywords", tasks="findings", costs=costs)
    monkeypatch.undo()
    plain = new_study(tmp_path / "small").train("keywords", tasks="findings", costs=costs)
    ours, theirs = (nb.load_model(each.path).classifier.weights["findings"] for each in (run, plain))
    assert ours.nnz and np.array_equal(ours.toarray() != 0, theirs.toarray() != 0)
