import html
import os
import re
from pathlib import Path

import matplotlib
import nbformat
import pandas as pd
import papermill
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nbconvert.filters import markdown2html_mistune

import nbhelpers as nb
from nbhelpers import chapter, start
from nbhelpers.display import text
from nbhelpers.errors import InputError

pytestmark = pytest.mark.slow

DEMO = 'study_dir: str = "runs/demo"'
CELL = "seeds: list[int] = [0]\nepochs: int | None = None\njoint: bool | None = None"


@pytest.fixture(autouse=True)
def leave_no_trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with matplotlib.rc_context():
        yield
    pd.reset_option(r"^display\.(precision|max_rows|max_columns|max_colwidth|html)")


def after_running(*cells):
    namespace = {"In": list(cells)}
    for cell in cells:
        exec(cell, namespace)
    return namespace


def test_a_misspelt_injected_parameter_is_refused():
    with pytest.raises(InputError, match=r"'epohcs'.*Did you mean 'epochs'"):
        chapter.start(after_running(CELL, "# Parameters\nepohcs = 1\n"))


def test_starting_again_types_edits_but_not_the_variables_of_later_cells():
    namespace = after_running(CELL)
    chapter.start(namespace)
    exec("seeds = 3\nlater: int = 'untouched'", namespace)
    chapter.start(namespace)
    assert (namespace["seeds"], namespace["later"]) == ([3], "untouched")


@pytest.mark.parametrize("checkout", [True, False])
def test_paths_start_from_the_checkout(tmp_path, monkeypatch, checkout):
    (tmp_path / "notebooks").mkdir()
    if checkout:
        (tmp_path / "nbhelpers").mkdir()
        (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir("notebooks")
    for _ in range(2):
        chapter.start({})
        assert Path.cwd() == (tmp_path if checkout else tmp_path / "notebooks")


def test_plain_papermill_gives_typed_values_and_refuses_a_misspelling():
    cells = [
        nbformat.v4.new_code_cell(CELL, metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(
            "from nbhelpers import chapter\n"
            "try:\n    chapter.start(globals())\n"
            "except ValueError as error:\n    print(error)\n"
            "In[2] = In[2].replace('epohcs', 'epochs')\n"
            "chapter.start(globals())\n"
            "print(seeds, joint)"
        ),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "in.ipynb")
    typed = {"seeds": "[1,2]", "joint": "false", "epohcs": 1}
    executed = papermill.execute_notebook("in.ipynb", None, typed, kernel_name="python3", language="python")
    printed = "".join(output.text for output in executed.cells[-1].outputs)
    assert "Did you mean 'epochs'" in printed
    assert printed.endswith("[1, 2] False\n")


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.sampled_from(["`", "$", "*", "_", "<b>", "&amp;", "\\", "[a](b)", "\n\n", "x"]), max_size=6)
)
def test_a_quoted_name_stays_text(pieces):
    name = "".join([*pieces, "x", *pieces])
    page = markdown2html_mistune(f"Best on {chapter.quote(name)} here.").strip()
    inner = page.removeprefix("<p>Best on <code>").removesuffix("</code> here.</p>")
    assert "<" not in inner
    assert html.unescape(inner) == " ".join(name.split())


def test_source_is_one_fence_that_its_code_cannot_close(monkeypatch):
    def fenced():
        return "```"

    shown = []
    monkeypatch.setattr(text, "display", shown.append)
    chapter.source(fenced, fenced)
    code = 'def fenced():\n    return "```"'
    assert [each.data for each in shown] == [f"````python\n{code}\n\n{code}\n````"]


def findings_of(rows, monkeypatch):
    columns = ["run", "reference", "task", "metric", "difference", "low", "high", "p_adjusted"]
    comparison = pd.DataFrame(rows, columns=columns)
    comparison.attrs.update(corpus="synthetic reports", split="val")
    shown = []
    monkeypatch.setattr(chapter, "say", shown.append)
    chapter.findings(comparison)
    return shown[0].splitlines()


def test_findings_put_each_verdict_into_words(monkeypatch):
    nan = float("nan")
    rows = [
        ("a", "r", "<site>", "accuracy", 0.1, 0.05, 0.15, 0.001),
        ("b", "r", "<site>", "accuracy", -0.1, -0.15, -0.05, 0.001),
        ("a", "majority", "codes", "micro_f1", 0.0, -0.01, 0.01, 1.0),
        ("b", "majority", "codes", "micro_f1", 0.1, 0.01, 0.2, 0.07),
        ("a", "r", "grade", "accuracy", nan, nan, nan, nan),
        ("b", "r", "side", "accuracy", 1.0, nan, nan, nan),
    ]
    assert findings_of(rows, monkeypatch) == [
        "Differences between **these trained models** on the val split of `synthetic reports`, with 95% "
        "intervals. Another seed may train a network differently.",
        "",
        "- `<site>`, accuracy against `r`:",
        "  - `a` is **better** (+0.100, +0.050 to +0.150).",
        "  - `b` is **worse** (-0.100, -0.150 to -0.050).",
        "- `codes`, micro_f1 against the majority baseline:",
        "  - `a` is as good (+0.000, -0.010 to +0.010).",
        "  - `b` cannot be told apart (+0.100, +0.010 to +0.200; "
        "clear of zero, but the adjusted p is too high).",
        "- `grade`, accuracy against `r`: `a` has no score.",
        "- `side`, accuracy against `r`: `b` gets no verdict (+1.000, one seed, or one patient).",
    ]
    assert findings_of([], monkeypatch) == ["There is nothing to compare."]


@pytest.mark.parametrize("split", ["val", "test"])
def test_findings_name_the_split_that_was_compared(split, make_study, tmp_path, monkeypatch):
    study, shown = make_study(tmp_path / "study"), []
    monkeypatch.setattr(chapter, "say", shown.append)
    chapter.findings(study.compare([study.train("keywords")], split, reference="majority"))
    assert shown[0].startswith(
        f"Differences between **these trained models** on the {split} split of `{study.corpus}`"
    )


def test_the_baseline_is_the_closest_run_that_covers_the_tasks():
    sides = ["left", "right"] * 20
    table = pd.DataFrame(
        {"text": [f"{side} lung {i}" for i, side in enumerate(sides)], "a": sides, "b": sides}
    )
    study = nb.Study.create("study", nb.load_corpus(table, text="text", labels=["a", "b"]), preset="smoke")
    own = study.train("tfidf", min_documents=3)
    study.train("keywords", tasks=["a"], min_documents=3)
    study.train("keywords", min_documents=4, scratch=True)
    assert chapter.baseline(study, [own], "keywords") == "majority"

    plain, alike = study.train("keywords"), study.train("keywords", min_documents=3)
    study.train("keywords", min_documents=3, seed=1)
    assert chapter.baseline(study, [own], "keywords") == alike
    assert chapter.baseline(study, [own, plain], "keywords") == plain
    assert chapter.baseline(study, [plain], "keywords") == "majority"


@pytest.fixture
def opening(monkeypatch):
    """A function that starts a notebook with these parameters, and gives what it says and its variables."""

    def opened(cell=DEMO, *, live=True):
        shown, namespace = [], after_running(cell)
        monkeypatch.setattr(start, "say", shown.append)
        monkeypatch.setattr(start, "headless", lambda: not live)
        chapter.start(namespace)
        return "\n".join(shown), namespace

    return opened


def test_a_notebook_says_which_study_it_uses(opening, make_study, edit_json, tmp_path, monkeypatch):
    assert opening()[0] == ""
    study = make_study("runs/demo")
    assert opening()[0] == f"**The study is `runs/demo`**, made on {study.made} from `your table`."
    edit_json(study.path / "study.json", lambda record: record.update(made=None))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    said, _ = opening(f"study_dir: str = {str(study.path)!r}")
    assert "`demo`" in said and "a date that it does not record" in said and str(tmp_path) not in said


def test_nothing_is_remembered(opening, make_study):
    for name in ["demo", "mine"]:
        make_study(f"runs/{name}")
    opening('study_dir: str = "runs/mine"')
    said, namespace = opening()
    assert namespace["study_dir"] == "runs/demo" and list(Path().iterdir()) == [Path("runs")]
    assert re.findall("`runs/(.*?)`", said) == ["demo"]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("name", ["reports", "workbook", "uncoded"])
def test_the_demo_takes_a_file_of_yours_only_on_purpose(opening, name, live):
    nb.Study.create("runs/demo", nb.load_corpus("synthetic", documents=40), preset="smoke")
    Path("month.xlsx").touch()
    given = f'\n{name}: str = "month.xlsx"'
    with pytest.raises(InputError, match="know only synthetic reports"):
        opening(DEMO + given, live=live)
    assert "synthetic" in opening(DEMO.replace("runs", "./runs") + given, live=live)[0]
    assert "study" not in opening(DEMO + given + '\nmodel_dir: str = "runs"', live=live)[0]


def as_checkout(*files):
    for folder in ("nbhelpers", "notebooks"):
        Path(folder).mkdir()
    for file in ("pyproject.toml", "notebooks/01_data.ipynb", *files):
        Path(file).touch()


def test_an_upload_is_found_and_named_and_an_output_is_linked(opening, monkeypatch):
    as_checkout("notebooks/new.xlsx", "old.xlsx")
    monkeypatch.chdir("notebooks")
    said, namespace = opening(
        DEMO + '\nreports: str = "new.xlsx"\nearlier: list[str] = ["old.xlsx", "new.xlsx", "x*"]'
    )
    assert Path(namespace["reports"]) == Path("notebooks/new.xlsx") and "`notebooks/new.xlsx`" in said
    assert namespace["earlier"] == ["old.xlsx", namespace["reports"], "x*"]
    shown = []
    monkeypatch.setattr(text, "display", shown.append)
    chapter.link("out/a <b>.xlsx")
    chapter.link(Path.cwd().parent / "outside.xlsx")
    assert 'href="../out/a%20%3Cb%3E.xlsx"' in shown[0].data and "<b>" not in shown[0].data
    assert "<code>outside.xlsx</code>" in shown[1].data and "href" not in shown[1].data


def test_a_missing_or_ambiguous_file_stops_the_notebook_at_once(opening):
    as_checkout("notebooks/both.xlsx", "both.xlsx")
    with pytest.raises(InputError, match="there is no gone"):
        opening('reports: str = "gone.xlsx"')
    with pytest.raises(InputError, match=re.escape("./both.xlsx or ./notebooks/both.xlsx")):
        opening('reports: str = "both.xlsx"')
    for meant in ("./both.xlsx", "./notebooks/both.xlsx"):
        assert opening(f"reports: str = {meant!r}")[1]["reports"] == meant


@pytest.mark.parametrize(
    ("checkout", "study_dir"), [(True, "runs/a/b"), (True, "other"), (False, "runs/a/b")]
)
def test_an_executed_copy_starts_where_its_job_did(opening, make_study, tmp_path, checkout, study_dir):
    if checkout:
        as_checkout()
    copies = make_study("runs/a/b").path / "notebooks"
    copies.mkdir()
    os.chdir(copies)
    _, namespace = opening(f"study_dir: str = {study_dir!r}")
    assert Path.cwd() == tmp_path
    chapter.start(namespace)
    assert Path.cwd() == tmp_path


def test_a_varied_run_keeps_its_other_settings_and_stays_out_of_the_tables(make_study, monkeypatch):
    study, shown = make_study("study"), []
    run = study.train("keywords", min_documents=3, seed=3)
    monkeypatch.setattr(chapter, "say", shown.append)
    chapter.vary(study, run, model=None)
    assert shown == ["Nothing is changed yet, so nothing was trained."]
    chapter.vary(study, run, model="tfidf")
    assert "on the val split" in shown[1] and "`tfidf (min_documents=3, seed=3)`" in shown[1]
    assert study.runs == [run]


def test_bad_input_shows_as_its_sentence():
    cells = [nbformat.v4.new_code_cell("import nbhelpers as nb\nnb.Study.open('nowhere')")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "in.ipynb")
    with pytest.raises(papermill.PapermillExecutionError) as raised:
        papermill.execute_notebook("in.ipynb", None, kernel_name="python3", language="python")
    assert raised.value.traceback == [f"InputError: {raised.value.evalue}"]


def test_a_score_is_written_with_its_interval_if_it_has_one():
    table = pd.DataFrame({"value": [0.8124, 1, None], "low": [0.79, None, None], "high": [0.834, None, None]})
    assert chapter.written(table, form=".1%").tolist() == ["81.2% (79.0%\xa0to\xa083.4%)", "100.0%", "–"]
