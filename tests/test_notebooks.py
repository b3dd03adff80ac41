"""The notebooks as committed, and as executed from first to last with the `smoke` preset."""

import ast
import importlib
import json
import os
import random
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import nbformat
import openpyxl
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import nbhelpers as nb
from nbhelpers.cli import folders, jobs, main
from nbhelpers.data.datasets import tcga

pytestmark = pytest.mark.slow

NOTEBOOKS = folders.numbered(Path(__file__).parents[1] / "notebooks")
ON_A_STUDY = NOTEBOOKS[1:18]  # 00 and 18 read no table; the test of reproducing searches them
LOCAL_PATH = re.compile(r"(?<![\w./-])/(home|Users|root|tmp|work|opt|usr|var|mnt)/|\b[A-Z]:\\\\\w+\\\\")
MARKER = "canary"  # one piece in BERT's vocabulary, so a list of pieces gives it away too
PNG = re.compile(r"iVBORw0KGgo[A-Za-z0-9+/]+")  # base64, which can spell anything by chance
# Pixels can't be searched, so each kernel writes down the text that matplotlib draws.
RECORD_FIGURE_TEXT = """
def _record_figure_text():
    from matplotlib.text import Text
    draw, stream = Text.draw, open({path!r}, "a", encoding="utf-8", buffering=1)
    def recorded(self, renderer):
        print(self.get_text(), file=stream)
        return draw(self, renderer)
    Text.draw = recorded
_record_figure_text()
"""
NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
WITHOUT_EXTRAS = "import sys\nsys.modules.update(onnx=None, onnxruntime=None)\n"
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def outputs(path):
    return [output for cell in code_cells(path) for output in cell.outputs]


def assert_ran_cleanly(path):
    assert all(cell.execution_count for cell in code_cells(path) if not is_exercise(cell))
    assert outputs(path)
    assert [output for output in outputs(path) if output.output_type == "error"] == []
    assert "application/vnd.jupyter.widget" not in path.read_text(encoding="utf-8")


def package_names(code):
    """(module, name) for each name that the code imports or reads from the package."""
    nodes = list(ast.walk(ast.parse(code)))
    modules, used = {}, set()
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                if alias.name.split(".")[0] == "nbhelpers":
                    modules[alias.asname or alias.name] = alias.name
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "nbhelpers":
            for alias in node.names:
                modules[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                used.add((node.module, alias.name))
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, dot, rest = ast.unparse(node.value).partition(".")
            if first in modules:
                used.add((modules[first] + dot + rest, node.attr))
    return used


def private_names(code):
    private = []
    for dotted, name in package_names(code):
        parent, module = import_path(dotted), import_path(f"{dotted}.{name}")
        # A public object's own attributes are its business; a module with an `__all__` is public.
        if parent and name not in getattr(parent, "__all__", []) and not hasattr(module, "__all__"):
            private.append(f"{dotted}.{name}")
    return sorted(private)


def import_path(dotted):
    """The module that a dotted name leads to, by attribute or by import; None if it is no module."""
    first, *rest = dotted.split(".")
    found = importlib.import_module(first)
    for name in rest:
        try:
            found = getattr(found, name, None) or importlib.import_module(f"{found.__name__}.{name}")
        except ModuleNotFoundError:
            return None
        if not isinstance(found, type(ast)):
            return None
    return found


def test_the_check_of_names_tells_private_from_public():
    code = "from nbhelpers import chapter as c\nfrom nbhelpers.cli.jobs import plan\nc.say.__name__, c._fence"
    assert private_names(code) == ["nbhelpers.chapter._fence", "nbhelpers.cli.jobs.plan"]


def test_notebooks_are_numbered_without_gaps():
    assert len(NOTEBOOKS) >= 8
    assert [int(path.stem[:2]) for path in NOTEBOOKS] == list(range(len(NOTEBOOKS)))


@each_notebook
def test_it_opens_with_one_parameters_cell_and_the_set_up_call(path):
    cells = code_cells(path)
    assert [i for i, cell in enumerate(cells) if "parameters" in cell.metadata.get("tags", [])] == [0]
    assert jobs.declared_in(path)["study_dir"].default in ("runs/demo", "runs/reproduce")
    assert "chapter.start(globals())" in cells[1].source


@each_notebook
def test_it_is_committed_with_clean_outputs(path):
    assert_ran_cleanly(path)
    assert path.stat().st_size < 400_000
    notebook = nbformat.read(path, as_version=4)
    assert "papermill" not in notebook.metadata
    assert notebook.metadata.kernelspec.name == "python3"
    assert not any("injected-parameters" in cell.metadata.get("tags", []) for cell in notebook.cells)
    assert not LOCAL_PATH.search(json.dumps(notebook).replace("\\n", " "))


@each_notebook
def test_it_uses_only_public_names(path):
    assert private_names("\n".join(cell.source for cell in code_cells(path))) == []


def is_exercise(cell):
    return "exercise" in cell.metadata.get("tags", [])


def answer_in(cell):
    return re.fullmatch(
        r"<details><summary>Answer</summary>\n\n```python\n(.*?)\n```.+</details>", cell.source, re.S
    )[1]


@each_notebook
def test_it_ends_with_exercises_that_have_a_cell_and_an_answer_each(path):
    cells = nbformat.read(path, as_version=4).cells
    [heading] = [place for place, cell in enumerate(cells) if "## Exercises" in cell.source]
    places = [place for place, cell in enumerate(cells) if is_exercise(cell)]
    assert len(places) in (2, 3) and places == [heading + 2, heading + 5, heading + 8][: len(places)]
    for place in places:
        assert "assert" not in cells[place].source
        assert answer_in(cells[place + 1]) != cells[place].source


def answered(path, folder):
    """A copy of the notebook in which each exercise is run as it stands, and then as its answer has it."""
    notebook = nbformat.read(path, as_version=4)
    for place, cell in enumerate(notebook.cells):
        if is_exercise(cell):
            notebook.cells[place + 1] = nbformat.v4.new_code_cell(answer_in(notebook.cells[place + 1]))
    nbformat.write(notebook, folder / path.name)
    return folder / path.name


def marked_table(count=200):
    """Every word and identifier holds the marker, so that any of them, shown anywhere, gives it away."""
    rng = random.Random(0)
    filler = [f"{MARKER}{first}{second}" for first in "bdkmt" for second in "aeiou"]
    rows = []
    for number in range(count):
        site, side = rng.choice(["lung", "colon", "skin"]), rng.choice(["left", "right", ""])
        findings = rng.sample(["necrosis", "invasion", "ulcer"], rng.randint(1, 2))
        words = rng.choices(filler, k=rng.choice([20, 40, 120, 400]))
        words += [MARKER + word for word in (site, side, *findings)]
        rng.shuffle(words)
        names = f"{MARKER}-{number}", f"{MARKER}-patient-{number // 2}"
        rows.append((*names, " ".join(words) + ".", site, side, ";".join(findings)))
    return pd.DataFrame(rows, columns=["Accession", "MRN", "Report", "Site", "Side", "Findings"])


@contextmanager
def running(folder, notebooks, parameters, extras=True, **environment):
    """Start the command on one thread. Yields a function that waits for it and returns the study's folder."""
    startup = folder / "ipython" / "profile_default" / "startup"
    startup.mkdir(parents=True)
    (startup / "record.py").write_text(RECORD_FIGURE_TEXT.format(path=str(folder / "figures.txt")), "utf-8")
    if not extras:
        (startup / "plain.py").write_text(WITHOUT_EXTRAS, encoding="utf-8")
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT"], "1")
    environment = {**os.environ, **threads, "IPYTHONDIR": str(folder / "ipython"), **environment}
    given = json.dumps({"study_dir": "study", **parameters})
    command = [sys.executable, "-m", "nbhelpers", "run", *map(str, notebooks), "-y", given]
    with (
        (folder / "terminal.txt").open("w", encoding="utf-8") as terminal,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=terminal, stderr=terminal) as process,
    ):

        def finish():
            assert process.wait() == 0, (folder / "terminal.txt").read_text(encoding="utf-8")[-3000:]
            return folder / "study"

        try:
            yield finish
        finally:
            process.terminate()


def marked_parameters(folder):
    table, same = marked_table(), ["Report", "Site", "Side", "Findings"]
    table.loc[188:, same] = table.loc[:11, same].to_numpy()  # copies, under other patients
    table.to_csv(folder / "table.csv", index=False)
    columns = {"text": "Report", "id": "Accession", "patient": "MRN", "labels": ["Site", "Side"]}
    return {"dataset": "table.csv", **columns, "multilabels": ["Findings"], "reports": "table.csv"}


def leaks(study):
    """The shareable files that hold the marker."""
    files = [*study.glob("notebooks/*"), *study.glob("logs/*"), *study.rglob("*.html")]
    files += [study.parent / "terminal.txt", study.parent / "figures.txt"]
    return [file.name for file in files if MARKER in PNG.sub("", file.read_text(encoding="utf-8")).lower()]


@pytest.fixture(scope="module")
def passes(tmp_path_factory):
    """Every notebook on the synthetic corpus and on the marked table, side by side to halve the wait.

    The first pass is that of a plain `pip install`, which brings no extras.
    """
    synthetic, marked = tmp_path_factory.mktemp("synthetic"), tmp_path_factory.mktemp("marked")
    solved = [answered(path, synthetic) for path in NOTEBOOKS]
    small = {"preset": "smoke", "explained_documents": 4}
    with (
        running(synthetic, solved, small, extras=False) as first,
        running(marked, ON_A_STUDY, {**small, "try_it": True, **marked_parameters(marked)}) as second,
    ):
        yield {"synthetic": first, "marked": second}


@each_notebook
def test_it_executes_with_every_exercise_answered(path, passes):
    study = passes["synthetic"]()
    [copy] = study.glob(f"notebooks/{path.stem}*.ipynb")  # its name shows any changed parameter
    assert_ran_cleanly(copy)
    log = (study / "logs" / f"{copy.stem}.log").read_text(encoding="utf-8")
    cells = code_cells(copy)
    for answer in (after for cell, after in pairwise(cells) if is_exercise(cell)):
        assert answer.outputs and not re.search(
            "Nothing is changed|nothing to compare", json.dumps(answer.outputs)
        )
    assert log.splitlines()[-1].startswith(f"{path.stem}: done in")


# The numbers in folded answers that no cell shows, worked here.
WORKED = {
    "01": [1 / 10, 95, 512, 11],
    "04": [7, 7**2, 7**2 + 3],
    "07": [9],
    "08": [47, 50, 100 * (47 / 50) ** 50],
    "10": [0.9**12],
    "13": [4 * 3],  # the toy grid
    "16": [0.97, 97],  # the target
}


@each_notebook
def test_each_number_in_a_folded_answer_is_one_that_its_code_gives(path, passes):
    [copy] = passes["synthetic"]().glob(f"notebooks/{path.stem}*.ipynb")
    written = [b for a, b in pairwise(nbformat.read(path, as_version=4).cells) if is_exercise(a)]
    for folded, (exercise, answer) in zip(
        written, [pair for pair in pairwise(code_cells(copy)) if is_exercise(pair[0])], strict=True
    ):
        outputs = [*exercise.outputs, *answer.outputs]
        shown = [answer.source, *(f"{o.get('text')} {o.get('data', {}).get('text/plain')}" for o in outputs)]
        shown += [output.get("data", {}).get("text/markdown", "") for output in outputs]
        known = [*map(float, NUMBER.findall(" ".join(shown))), *WORKED.get(path.name[:2], [])]
        for number in NUMBER.findall(folded.source.rpartition("```")[2]):
            decimals = len(number.partition(".")[2])
            assert float(number) in [round(each, decimals) for each in known], folded.source


def test_no_text_or_identifier_reaches_a_notebook_log_figure_or_report(passes):
    study = passes["marked"]()
    copies = sorted(study.glob("notebooks/*.ipynb"))
    skipped = re.findall(r"(\d\d)_\w+: skipped", (study.parent / "terminal.txt").read_text(encoding="utf-8"))
    assert skipped == ["16", "17"]  # they have no workbook; the test of three months searches them
    assert sorted([copy.name[:2] for copy in copies] + skipped) == [path.name[:2] for path in ON_A_STUDY]
    for copy in copies:
        assert_ran_cleanly(copy)
    assert (study / "model_choice.html").is_file()
    assert "table.csv" in (study.parent / "figures.txt").read_text(encoding="utf-8")
    assert leaks(study) == []


def test_the_manager_s_page_has_percentages_and_no_jargon(passes):
    page = BeautifulSoup(
        (passes["synthetic"]() / "model_choice.html").read_text(encoding="utf-8"), "html.parser"
    )
    text = page.get_text(" ")
    assert "%" in text and not re.findall(r"\b0\.\d\d+\b(?!%)", text)
    assert not re.findall(r"(?i)\b(?:val|F1|bootstrap|calibrat\w+|logits?|epochs?|recall|precision)\b", text)


def test_the_search_for_the_marker_finds_it_in_a_figure(tmp_path):
    cells = [
        nbformat.v4.new_code_cell('study_dir: str = "study"', metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(f"import matplotlib.pyplot as plt\nplt.title({MARKER[::-1]!r}[::-1]);"),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "leaky.ipynb")
    with running(tmp_path, ["leaky.ipynb"], {}) as finish:
        assert leaks(finish()) == ["figures.txt"]


def test_a_reader_reproduces_a_part_of_the_plan_and_sees_it_beside_ours(tmp_path, plain_encoder):
    """On invented reports in the files of TCGA."""
    table, data = marked_table(120), tmp_path / "data" / "tcga"
    data.mkdir(parents=True)
    patients = [f"TCGA-00-{number:04}" for number in range(len(table))]
    reports = pd.DataFrame({"patient_filename": [f"{each}.r" for each in patients], "text": table["Report"]})
    reports.to_csv(
        data / tcga.REPORTS, index=False, compression={"method": "zip", "archive_name": "TCGA_Reports.csv"}
    )
    number = table["Site"].map({"lung": "1", "colon": "2", "skin": "3"})
    clinical = {"bcr_patient_barcode": patients, "laterality": table["Side"]}
    clinical |= {"icd_o_3_site": "C3" + number + ".1", "icd_o_3_histology": "814" + number + "/3"}
    clinical |= {"neoplasm_histologic_grade": "G" + number, "pathologic_T": "T" + number}
    header, *rows = (
        pd.DataFrame(clinical | {"pathologic_N": "N" + number}).to_csv(sep="\t", index=False).splitlines()
    )
    for place, name in enumerate(sorted(tcga.SHA256.keys() - {tcga.REPORTS})):
        (data / name).write_text("\n".join([header] * 3 + rows[place::32]), encoding="utf-8")

    parameters = {"results_dir": "mine", "preset": "smoke", "encoder": plain_encoder, "subset": "all"}
    parameters |= {"only": ["length"], "seeds": [5]}
    with running(tmp_path, [NOTEBOOKS[18], NOTEBOOKS[0]], parameters) as finish:
        study = finish()
    assert "2 of 2 runs are in mine" in (tmp_path / "terminal.txt").read_text(encoding="utf-8")
    claim = pd.read_csv(tmp_path / "mine" / "findings" / "claims.csv").iloc[0]
    assert (claim["first"], claim["encoder"], claim["seeds"]) == ("bert-target", "plain", 1)
    [findings] = study.glob("notebooks/00_*")
    assert "What needs more seeds in your runs" in json.dumps(outputs(findings))
    drawn = (tmp_path / "figures.txt").read_text(encoding="utf-8").splitlines()
    assert {"bert-target (yours plain)", "bert-target"} <= set(drawn) and leaks(study) == []


def test_the_first_path_of_a_registry_needs_no_encoder_or_network(tmp_path):
    (tmp_path / "hub").mkdir()
    parameters = {**marked_parameters(tmp_path), "preset": "cpu", "models": "keywords", "target": 0.8}
    notebooks = [path for path in NOTEBOOKS if path.name[:2] in ("01", "06", "14", "15")]
    offline = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    with running(tmp_path, notebooks, parameters, **offline) as finish:
        study = finish()
    assert leaks(study) == []

    [run] = nb.Study.open(study).runs
    coded = pd.read_excel(tmp_path / "table_coded.xlsx", index_col="id")
    table = pd.read_csv(tmp_path / "table.csv", index_col="Accession")
    assert list(coded.index) == list(table.index)
    assert set(coded["model_id"]) == {nb.load_model(run.path).id}
    assert (coded["Site"] == table["Site"]).mean() > 0.95

    # What the report promises for the test documents is what coding them did.
    passing = coded.loc[run.predictions()["id"], "review_reason"].fillna("audit sample") == "audit sample"
    assert passing.any()
    promise = f"At 80%, {passing.sum()} of the {len(passing)} test reports pass in every task."
    assert promise in (study / "model_choice.html").read_text(encoding="utf-8")


def test_three_months_of_the_guide(tmp_path, monkeypatch, capfd):
    """Its own commands. In the third month the coders follow a new rule, which the model cannot know."""
    guide = (NOTEBOOKS[0].parents[1] / "docs" / "your-own-data.md").read_text(encoding="utf-8")
    commands = dict(reversed(re.findall(r"^nbhelpers run (\d\d) (.*)", guide.replace("\\\n", ""), re.M)))
    monkeypatch.chdir(tmp_path)
    table = marked_table(700).rename(columns={"Side": "Laterality"})
    table["Laterality"] = table["Laterality"].replace("", "not applicable")
    corpus = nb.load_corpus(
        table[:250], text="Report", id="Accession", patient="MRN", labels=["Site", "Laterality"]
    )
    run = nb.Study.create("study", corpus, preset="smoke").train("keywords")
    Path("study/choice.json").write_text(
        json.dumps({"run": run.path.name, "tasks": run.tasks, "target": 0.8}), encoding="utf-8"
    )
    Path("new").mkdir()

    def command(number, month, study, more=""):
        words = commands[number].replace("2026-01", month).replace("study_dir study", f"study_dir {study}")
        return main(["run", number, *shlex.split(f"{words} {more}")])

    def code_and_audit(month, study, reports):
        reports[["Accession", "MRN", "Report"]].to_excel(f"new/{month}.xlsx", index=False)
        assert command("15", month, study, "-p audit_share 0.3") == 0
        book = openpyxl.load_workbook(f"coded/{month}.xlsx")
        header, *rows = book.active.iter_rows()
        for cells, truth in zip(rows, reports.to_dict("records"), strict=True):
            row = {name.value: cell for name, cell in zip(header, cells, strict=True)}
            for task in run.tasks:
                if row["audit_sample"].value or row[f"{task}_needs_review"].value:
                    row[f"{task}_coder"].value = truth[task]
        book.save(f"coded/{month}.xlsx")
        return command("16", month, study)

    assert code_and_audit("2026-01", "study", table[250:400]) == 0
    assert (
        command("17", "2026-01", "study", "-p uncoded new/2026-01.xlsx -p text Report -p id Accession") == 0
    )
    assert len(pd.read_excel("study/coded/label_next.xlsx")) == 100
    assert main(["run", "14", "-p", "study_dir", "after-2026-01", "-p", "target", "0.8"]) == 0
    assert code_and_audit("2026-02", "after-2026-01", table[400:550]) == 0
    assert (
        code_and_audit("2026-03", "after-2026-01", table[550:].replace({"Site": {"lung": "bronchus"}})) == 3
    )

    audit = nb.audit(sorted(Path("coded").glob("*.xlsx")))
    assert audit.months.xs("Site", level="task")["verdict"].tolist() == ["met", "met", "falls short"]
    first, second = (set(pd.read_excel(f"coded/2026-0{month}.xlsx")["model_id"]) for month in (1, 2))
    assert first != second
    copies = [*Path().glob("*/notebooks/*.ipynb")]
    assert len(copies) == 8 and not any("failed" in copy.name for copy in copies)
    printed = "".join(capfd.readouterr())
    assert "All 3 files together" in printed and "The audit of 2026-03.xlsx failed" in printed
    for text in [printed, *(PNG.sub("", copy.read_text(encoding="utf-8")) for copy in copies)]:
        assert MARKER not in text.lower()
