"""Kills, full disks, rival jobs and several processes."""

import errno
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import nbhelpers as nb
from nbhelpers import worker
from nbhelpers.networks.train import loop
from nbhelpers.study import run as run_module
from nbhelpers.terms.linear import LinearModel

pytestmark = pytest.mark.slow

# Each job is a process of its own, forked before torch has worked, so that the slow imports happen once.
JOBS = """
import json, os, signal, sys
import sklearn.svm, torch._dynamo
import nbhelpers as nb
from nbhelpers.study import run
from nbhelpers.networks.train import loop, fit as neural

def kill_at_call(module, name, count):
    original, calls = getattr(module, name), iter(range(1, 10**6))
    def call(*arguments):
        if next(calls) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments)
    setattr(module, name, call)

loop.CHECKPOINT_SECONDS = 0
children = []
for job in json.loads(sys.argv[2]):
    if child := os.fork():
        children.append(child)
        continue
    if "step" in job:
        kill_at_call(loop, "accumulate_gradient", job.pop("step"))
    if "saving" in job:
        kill_at_call(run, "write_record", job.pop("saving"))
    nb.Study.open(sys.argv[1]).train(**job, device="cpu")
    os._exit(0)
print([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children])
"""
forks = pytest.mark.skipif(sys.platform != "linux", reason="forks and kills processes")

# Four steps an epoch. Dropout, the schedule and Adam's moments must all carry over.
RESUMED = {"model": "hisan", "epochs": 3, "batch_size": 5, "schedule": "linear", "learning_rate": 0.01}


def jobs_at_once(study, *jobs):
    """-> each job's exit status, and their log."""
    command = [sys.executable, "-c", JOBS, str(study.path), json.dumps(jobs)]
    *log, statuses = subprocess.check_output(command, text=True).splitlines()
    return json.loads(statuses), "\n".join(log)


def weights(run):
    return [load_file(file) for file in sorted(run.path.glob("model/weights-*"))]


@pytest.fixture(scope="module")
def crowded(make_study, tmp_path_factory):
    """A study with one finished run, and then eight jobs at once, of which three were killed."""
    study = make_study(tmp_path_factory.mktemp("crowded"))
    study.train("tfidf")
    killed = [
        RESUMED | {"step": 7},
        RESUMED | {"joint": False, "step": 19},
        {"model": "keywords", "saving": 1},
    ]
    seeds = [{"model": "cnn", "seed": seed, "min_documents": 2} for seed in (0, 1, 2, 3, 3)]
    statuses, log = jobs_at_once(study, *killed, *seeds)
    assert statuses == [-signal.SIGKILL] * 3 + [0] * 5
    return study, log


@forks
def test_jobs_at_once_each_finish_and_a_shared_request_is_trained_once(crowded, tiny_study):
    study, log = crowded
    runs = [run for run in study.runs if run.model == "cnn"]
    assert [run.seed for run in runs] == [0, 1, 2, 3]
    assert log.count("val score") == 4
    for run in runs:
        alone = tiny_study.train("cnn", seed=run.seed, min_documents=2)
        torch.testing.assert_close(weights(run), weights(alone), atol=0, rtol=0)


@forks
def test_a_kill_while_saving_leaves_no_half_run_and_loses_none(crowded):
    study, _ = crowded
    assert "keywords" not in [run.model for run in study.runs]
    assert len(nb.load_model(study.train("tfidf").path).predict("lung")) == 1
    study.train("keywords")
    assert set(study.path.glob("runs/*")) == {run.path for run in study.runs}


@forks
@pytest.mark.parametrize(("joint", "steps_left"), [(True, 12 - 6), (False, 36 - 18)])
def test_a_killed_run_goes_on_to_the_same_weights(
    crowded, tiny_study, monkeypatch, capsys, joint, steps_left
):
    unbroken, steps = tiny_study.train(**RESUMED, joint=joint), []
    original = loop.accumulate_gradient
    monkeypatch.setattr(loop, "accumulate_gradient", lambda *each: steps.append(1) or original(*each))
    resumed = crowded[0].train(**RESUMED, joint=joint)
    assert len(steps) == steps_left
    assert "going on from step 6" in capsys.readouterr().out
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)
    assert resumed.history.drop(columns="seconds").equals(unbroken.history.drop(columns="seconds"))
    assert not (crowded[0].path / "work" / resumed.path.name).exists()


@pytest.mark.parametrize("writer", ["save_model", "save_file", "write_record"])
def test_a_full_disk_leaves_no_half_run_and_loses_none(tiny_study, monkeypatch, writer):
    def full(*arguments):
        original(*arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    module = run_module.model_folder if writer == "save_model" else run_module
    earlier, original = tiny_study.train("tfidf"), getattr(module, writer)
    monkeypatch.setattr(module, writer, full)
    with pytest.raises(OSError, match="No space"):
        tiny_study.train("keywords")
    assert list(tiny_study.path.glob("runs/*")) == [earlier.path]
    monkeypatch.undo()
    assert [earlier, tiny_study.train("keywords")] == tiny_study.runs


def test_two_processes_end_with_the_weights_of_one(tiny_study, make_study, tmp_path, capsys):
    # Batches of 19 and 1 leave one process idle, and the budget gives them unequal numbers of passes.
    # Clipping far below Adam's epsilon makes each step proportional to the gradient: otherwise Adam would
    # blow up the rounding noise in gradients that should be zero.
    request = {"epochs": 2, "batch_size": 19, "dropout": 0, "precision": "float32", "tokens_per_pass": 150}
    request |= {"max_gradient_norm": 1e-9, "learning_rate": 1, "device": "cpu"}
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.ones(500, 500).exp().sum()  # a fork would hang after this
    torch.set_num_threads(threads)
    one = make_study(tmp_path / "one").train("bert-max-pool", **request)
    capsys.readouterr()
    with ThreadPoolExecutor() as pool:  # the second job must wait for the first, not start workers too
        two, rival = pool.map(lambda _: tiny_study.train("bert-max-pool", processes=2, **request), "ab")
    assert two == rival
    assert capsys.readouterr().out.count("val score") == 1
    torch.testing.assert_close(weights(two), weights(one), atol=1e-5, rtol=0)
    assert two.history["loss"].tolist() == pytest.approx(one.history["loss"].tolist(), rel=1e-5)
    assert two.predictions()["id"].tolist() == [f"report-{number}" for number in range(25, 30)]
    assert (two.probabilities("site") - one.probabilities("site")).abs().max(axis=None) < 1e-5


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="limits the cores as SLURM does")
def test_workers_share_only_the_cores_that_the_job_may_use(tiny_study, monkeypatch):
    def launch(command, env, **_):
        raise InterruptedError(env["OMP_NUM_THREADS"])

    for name in ("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {6, 7})
    monkeypatch.setattr(subprocess, "Popen", launch)
    with pytest.raises(InterruptedError, match=r"^1$"):
        tiny_study.train("cnn", processes=2)


def test_a_failing_worker_fails_the_call(tiny_study, tmp_path, monkeypatch):
    dying = "import os\nif os.environ.get('RANK') == '1':\n    os._exit(3)\n"
    (tmp_path / "sitecustomize.py").write_text(dying, encoding="utf-8")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="A training process failed"):
        tiny_study.train("cnn", device="cpu", processes=2)
    assert not tiny_study.runs
    assert "exitcode" in next(tiny_study.path.glob("work/*.log")).read_text(encoding="utf-8")


def test_bad_input_that_a_worker_finds_reaches_the_caller(tiny_study):
    with pytest.raises(nb.InputError, match=r"^No word occurs in 99 training documents\..*min_documents\.$"):
        tiny_study.train("cnn", device="cpu", processes=2, min_documents=99)


def test_a_run_with_a_test_answer_that_is_no_number_is_not_stored(tiny_study, monkeypatch):
    def logits(model, texts):
        return {task: np.full((len(texts), len(bias)), np.nan) for task, bias in model.biases.items()}

    monkeypatch.setattr(LinearModel, "logits", logits)
    with pytest.raises(nb.InputError, match="not finite"):
        tiny_study.train("keywords")
    assert not tiny_study.runs


def test_a_worker_takes_the_name_of_its_run(tiny_study):
    worker.main(str(tiny_study.path), "keywords", '{"name": "mine", "seed": 1}')
    assert [run.name for run in tiny_study.runs] == ["mine (seed=1)"]
