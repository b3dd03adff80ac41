"""The command line, on tiny notebooks. Few tests start a kernel; the others record what would run."""

import io
import json
import os
import runpy
import sys
from pathlib import Path

import nbformat
import pytest

from nbhelpers.cli import folders, main, runner
from nbhelpers.errors import AuditFailed, InputError

pytestmark = pytest.mark.slow

STUDY = 'study_dir: str = "runs/demo"\n'
TRAINS = STUDY + "seeds: list[int] = [0]\nepochs: int | None = None\nsettings: dict = {}\n"
refresh_outputs = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "refresh_outputs.py"))["main"]


def write(name, parameters, *code):
    cells = [nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]})]
    cells += [nbformat.v4.new_code_cell(source) for source in code]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), f"notebooks/{name}.ipynb")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notebooks").mkdir()
    write(
        "01_data", STUDY + 'dataset: str = "synthetic"\npreset: str = "demo"\nid: str | None = None', "1 + 1"
    )
    write("02_bert", TRAINS + 'models: list[str] = ["bert-first", "bert-last"]')
    write("06_cnn", TRAINS + 'models: list[str] = ["tfidf", "cnn"]')
    write("08_scores", STUDY + "models: list[str] | None = None")


@pytest.fixture
def ran(monkeypatch):
    jobs = []
    monkeypatch.setattr(runner, "run", jobs.append)
    return jobs


def test_a_plain_run_takes_every_notebook_in_order_under_its_own_name(ran):
    write("02_bert-Copy1", STUDY)
    assert main(["run", "-p", "preset", "smoke", "-p", "study_dir", "elsewhere", "-p", "seeds", "0"]) == 0
    assert [job.name for job in ran] == ["01_data", "02_bert", "06_cnn", "08_scores"]


@pytest.mark.parametrize("wanted", ["2", "02", "02_bert", "bert", "02_bert.ipynb", "notebooks/02_bert.ipynb"])
def test_a_notebook_is_a_number_a_name_or_a_path(ran, wanted):
    assert main(["run", wanted]) == 0
    assert [job.notebook.stem for job in ran] == ["02_bert"]


def test_a_value_goes_to_the_notebooks_that_declare_it(ran):
    assert main(["run", "1", "2", "-p", "seeds", "[1,2]", "-y", "{id: 0040, settings: {dropout: 2e-1}}"]) == 0
    assert [job.given for job in ran] == [{"id": "0040"}, {"seeds": [1, 2], "settings": {"dropout": 0.2}}]


@pytest.mark.parametrize(
    ("asked", "dealt"),
    [
        ("cnn,bert-last", {"02": ["bert-last"], "06": ["cnn"], "08": ["cnn", "bert-last"]}),
        ("tfidf", {"06": ["tfidf"], "08": ["tfidf"]}),
        ("hisan", {"02": ["hisan"], "08": ["hisan"]}),
    ],
)
def test_models_are_dealt_out(ran, capsys, asked, dealt):
    assert main(["run", "2", "6", "8", "-p", "models", asked]) == 0
    assert {job.notebook.stem[:2]: job.given["models"] for job in ran} == dealt
    assert capsys.readouterr().out.count("skipped") == 3 - len(dealt)


def test_jobs_that_do_different_work_have_different_names(ran):
    for name, value in [("seeds", "1"), ("seeds", "2"), ("seeds", "1,2"), ("epochs", "1"), ("seeds", "[1]")]:
        main(["run", "6", "-p", name, value])
    names = [job.name for job in ran]
    assert names[0].startswith("06_cnn-seeds-1-")
    assert len(set(names)) == 4
    assert names[0] == names[-1]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["-p", "epohcs", "1"], "Did you mean 'epochs'"),
        (["-p", "epochs", "many"], "'epochs' takes int"),
        (["-p", "epochs", "0"], "epochs=0"),
        (["-p", "models", "cnn,hsian"], "Did you mean 'hisan'"),
        (["-p", "models", ""], "'models' is empty"),
        (["-p", "preset", "smok"], "Did you mean 'smoke'"),
        (["-p", "settings", "{drop_out: 0.1}"], "Did you mean 'dropout'"),
        (["-p", "seeds", "1", "-p", "seeds", "2"], "given twice"),
        (["-y", "epochs=2"], "-y takes names and values"),
        (["2", "-p", "preset", "cpu"], "belongs to 01_data"),
        (["1", "06_cn"], "Did you mean '06_cnn'"),
        (["gone/02_bert.ipynb"], "no notebook at"),
    ],
)
def test_a_mistake_stops_the_command_before_any_work(ran, capsys, arguments, says):
    assert main(["run", *arguments]) == 2
    assert says in capsys.readouterr().err
    assert ran == []


def test_a_damaged_notebook_is_named(ran, capsys):
    Path("notebooks/06_cnn.ipynb").write_text("<<<<<<< HEAD", encoding="utf-8")
    assert main(["run"]) == 2
    assert "06_cnn.ipynb" in capsys.readouterr().err


def test_init_keeps_edits_and_run_prefers_them(tmp_path, monkeypatch, ran, capsys):
    monkeypatch.setattr(folders, "_PACKAGE", tmp_path)
    assert main(["init", "mine"]) == 0
    edited = Path("mine/02_bert.ipynb")
    edited.write_text(
        edited.read_text(encoding="utf-8").replace("runs/demo", "runs/edited"), encoding="utf-8"
    )
    Path("mine/06_cnn.ipynb").unlink()
    assert main(["init", "mine"]) == 0
    assert capsys.readouterr().out.count("Kept your") == 1
    assert len(list(Path("mine").iterdir())) == 4

    Path("empty").mkdir()
    for folder in ("mine", "empty"):
        monkeypatch.chdir(tmp_path / folder)
        main(["run", "2"])
    assert [job.study_dir for job in ran] == [Path("runs/edited"), Path("runs/demo")]


def test_a_run_streams_prints_and_a_failure_keeps_the_finished_copy(tmp_path, monkeypatch, capsys):
    decoy = tmp_path / "jupyter" / "kernels" / "python3"
    decoy.mkdir(parents=True)
    (decoy / "kernel.json").write_text(
        json.dumps({"argv": ["no-such-python"], "display_name": "Decoy"}), encoding="utf-8"
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    write(
        "01_data",
        STUDY + 'dataset: str = "synthetic"\nid: str | None = None',
        "import sys, ipywidgets\nipywidgets.HTML('CANARY' + '91')\n"
        "print(sys.prefix, ascii(id))\n'a' + ' repr'",
        "class InputError(ValueError): ...\nif dataset == 'bad':\n    raise InputError('No such dataset.')",
    )
    study, column = Path("my {study}"), 'µ "q" \\ \'; print(1) #'
    command = ["run", "1", "-p", "study_dir", str(study), "-p", "id", column]
    assert main(command) == 0
    out, err = capsys.readouterr()
    printed, summary = out.splitlines()
    assert (printed, err) == (f"{sys.prefix} {column!a}", "")
    assert summary.startswith("01_data: done in")
    assert (study / "logs/01_data.log").read_text(encoding="utf-8") == out
    finished = (study / "notebooks/01_data.ipynb").read_text(encoding="utf-8")
    assert "a repr" in finished
    assert "CANARY91" not in finished

    assert main([*command, "-p", "dataset", "bad"]) == 2
    assert capsys.readouterr().err == "nbhelpers: No such dataset.\n"
    assert sorted(path.name for path in study.glob("notebooks/*")) == [
        "01_data.failed.ipynb",
        "01_data.ipynb",
    ]
    assert (study / "notebooks/01_data.ipynb").read_text(encoding="utf-8") == finished


@pytest.mark.parametrize(
    ("code", "says"), [("{}['CANARY91']", "KeyError in cell [2]"), ("import os; os._exit(1)", "killed")]
)
def test_a_crash_ends_the_command_and_its_message_stays_out_of_the_log(capsys, code, says):
    write("01_data", STUDY, code)
    assert main(["run"]) == 1
    assert says in capsys.readouterr().err
    assert [path.name for path in Path("runs/demo/notebooks").iterdir()] == ["01_data.failed.ipynb"]
    assert "CANARY91" not in Path("runs/demo/logs/01_data.log").read_text(encoding="utf-8")


def test_only_a_default_run_of_the_current_source_refreshes_the_outputs():
    notebook, copy = Path("notebooks/01_data.ipynb"), Path("runs/demo/notebooks/01_data.ipynb")
    assert main(["run", "1", "-p", "preset", "demo"]) == 0
    before = notebook.read_text(encoding="utf-8")
    with pytest.raises(InputError, match=r"02_bert\.ipynb is missing"):
        refresh_outputs([])
    assert notebook.read_text(encoding="utf-8") == before

    refresh_outputs(["1"])
    assert "papermill" not in notebook.read_text(encoding="utf-8")
    assert [len(cell.outputs) for cell in nbformat.read(notebook, 4).cells] == [0, 1]

    notebook.write_text(before.replace("1 + 1", "2 + 2"), encoding="utf-8")
    with pytest.raises(InputError, match="edited after it ran"):
        refresh_outputs(["1"])
    copy.write_text(
        copy.read_text(encoding="utf-8").replace('"preset": "demo"', '"preset": "smoke"'), encoding="utf-8"
    )
    with pytest.raises(InputError, match="another preset"):
        refresh_outputs(["1"])


def test_links_to_the_manual_work_wherever_a_notebook_is_put(tmp_path, monkeypatch):
    notebook = nbformat.read("notebooks/01_data.ipynb", as_version=4)
    notebook.cells.append(
        nbformat.v4.new_markdown_cell("[a](../docs/page.md#part) [b](../results/plan.toml)")
    )
    nbformat.write(notebook, "notebooks/01_data.ipynb")
    for page in map(Path, ["docs/page.md", "results/plan.toml"]):
        page.parent.mkdir()
        page.touch()

    def links(path):
        return nbformat.read(path, as_version=4).cells[-1].source

    assert main(["run", "1"]) == 0
    up = "../../.."
    assert (
        links("runs/demo/notebooks/01_data.ipynb")
        == f"[a]({up}/docs/page.md#part) [b]({up}/results/plan.toml)"
    )
    refresh_outputs(["1"])
    assert links("notebooks/01_data.ipynb") == notebook.cells[-1].source

    monkeypatch.setattr(folders, "_PACKAGE", tmp_path)
    assert main(["init", "mine"]) == 0
    assert Path("mine/docs/page.md").is_file()
    assert links("mine/01_data.ipynb") == "[a](docs/page.md#part) b (`results/plan.toml`)"


def test_a_failed_audit_has_its_own_status_and_stops_nothing(monkeypatch):
    started = []

    def run(job):
        started.append(job.name)
        if job.name == "02_bert":
            raise AuditFailed("Short.")

    monkeypatch.setattr(runner, "run", run)
    assert main(["run", "02", "08"]) == 3
    assert started == ["02_bert", "08_scores"]


def test_a_plain_run_counts_its_notebooks_and_says_what_to_open(ran, capsys):
    assert main(["run"]) == 0
    printed = capsys.readouterr().out
    assert f"(2 of {len(ran)})" in printed and printed.splitlines()[-1].startswith("Done. Open ")


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_nothing_that_a_job_writes_is_open_to_other_accounts():
    write("09_writes", STUDY, "open(f'{study_dir}/table.csv', 'w').close()")
    usual = os.umask(0o022)
    try:
        assert main(["run", "09"]) == 0
    finally:
        assert os.umask(usual) == 0o022
    modes = {path.name: path.stat().st_mode & 0o777 for path in Path("runs").rglob("*")}
    assert modes["table.csv"] == 0o640 and set(modes.values()) == {0o640, 0o750}


def test_a_job_ends_well_with_its_output_redirected_in_a_code_page(monkeypatch):
    write("09_prints", STUDY, "print(study_dir)")
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["run", "9", "-p", "study_dir", "Łódź"]) == 0
    assert stream.buffer.getvalue().count(b"\\u0141\xf3d\\u017a") == 2
    assert Path("Łódź/logs/09_prints.log").read_text(encoding="utf-8").count("Łódź") == 2
