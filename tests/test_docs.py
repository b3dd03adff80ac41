"""The documented commands fit the notebooks, and the SLURM scripts start the commands they should."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from nbhelpers.cli import folders, jobs, main, runner

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
needs_bash = pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="needs bash")


def commands(program):
    """The arguments of each use of a program in the pages' code blocks."""
    for page in PAGES:
        for block in re.findall(r"^ *```\w*\n(.*?)^ *```", page.read_text(encoding="utf-8"), re.M | re.S):
            for rest in re.findall(rf"^[^#\n]*?\b{program}\b(.*)", block.replace("\\\n", " "), re.M):
                words = shlex.split(re.split(r" (?:&|\||>)", rest)[0], comments=True)
                yield pytest.param(words, id=f"{page.name}:{' '.join(words)[:40]}")


@pytest.fixture
def started(monkeypatch):
    """The jobs that the command line would run."""
    planned = []
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(runner, "run", planned.append)
    return planned


def test_commands_are_found():
    assert len(list(commands("nbhelpers run"))) > 10
    assert len(list(commands("papermill(?= notebooks/)"))) == 3


@pytest.mark.parametrize("words", list(commands("nbhelpers run")))
def test_a_documented_run_is_accepted(words, started):
    assert main(["run", *words]) == 0
    assert started


@pytest.mark.parametrize("words", list(commands("papermill(?= notebooks/)")))
def test_a_documented_papermill_command_is_accepted(words):
    given = {words[i + 1]: words[i + 2] for i, word in enumerate(words) if word in ("-p", "-r")}
    [job] = jobs.plan([folders.find(str(ROOT / words[0]))], given)
    assert job.given.keys() == given.keys()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "results" / "README.md", *ROOT.glob("notebooks/*.ipynb")],
    ids=lambda page: page.name,
)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


def submit(script, arguments, folder, **slurm):
    """Run a script with an `srun` that prints its arguments, one a line."""
    for name, body in {"srun": 'printf "%s\\n" "$@"', "scontrol": "echo first; echo second"}.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n", encoding="utf-8")
        (folder / name).chmod(0o755)
    environment = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    environment |= {f"SLURM_{name.upper()}": str(value) for name, value in slurm.items()}
    command = ["bash", ROOT / "scripts" / "slurm" / script, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@needs_bash
def test_the_array_trains_each_pair_of_model_and_seed_once(tmp_path, started):
    for index in range(4):
        arguments = ["runs/my study", "cnn,hisan", "0,7", "-p", "tasks", "a b"]
        words = submit("array.sbatch", arguments, tmp_path, array_task_id=index, cpus_per_task=8).stdout
        cores, program, *rest = words.splitlines()
        assert (cores, program) == ("--cpus-per-task=8", "nbhelpers")
        assert main(rest) == 0
    assert [job.given for job in started] == [
        {"study_dir": "runs/my study", "models": [model], "seeds": [seed], "tasks": ["a b"]}
        for model in ("cnn", "hisan")
        for seed in (0, 7)
    ]


@needs_bash
@pytest.mark.parametrize("slurm", [{}, {"array_task_id": 4}])
def test_a_wrong_array_names_the_right_one(tmp_path, slurm):
    result = submit("array.sbatch", ["runs/a", "cnn,hisan", "0,7"], tmp_path, **slurm)
    assert result.returncode and not result.stdout
    assert "--array=0-3" in result.stderr


@needs_bash
@pytest.mark.parametrize(("options", "passed"), [([], "{}"), (['{"seed": 1}'], '{"seed": 1}')])
def test_all_nodes_meet_at_the_first(tmp_path, options, passed):
    slurm = {"job_id": 31234, "job_nodelist": "first,second", "job_num_nodes": 2, "gpus_on_node": 4}
    slurm["cpus_per_task"] = 32
    words = submit("nodes.sbatch", ["runs/my study", "cnn", *options], tmp_path, **slurm).stdout.splitlines()
    assert words[:4] == ["--cpus-per-task=32", "torchrun", "--nnodes=2", "--nproc-per-node=4"]
    assert "--rdzv-endpoint=first:21234" in words
    assert words[-5:] == ["-m", "nbhelpers.worker", "runs/my study", "cnn", passed]
