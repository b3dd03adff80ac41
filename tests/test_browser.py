"""Widgets and progress bars as a person meets them: in Chromium, on a JupyterLab started on loopback."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
import openpyxl
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import nbhelpers as nb
from nbhelpers.registry.entries import read_coded

pytestmark = pytest.mark.slow

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
PATIENCE = 300  # seconds: a bound for a hang, far above what a slow machine needs
LAB_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # or only the cells in view are on the page
    "apputils-extension/notification": {"fetchNews": "false"},  # or a question covers part of it
}
IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
# The buttons, labels and menus whose text is wider than its room. A menu's arrow takes its padding.
CUT_OFF = """widget => [...widget.querySelectorAll('button, label, select')].filter(each => {
    const look = getComputedStyle(each), pen = document.createElement('canvas').getContext('2d');
    pen.font = look.font;
    const text = (each.selectedOptions?.[0] ?? each).textContent;
    const room = each.clientWidth - parseFloat(look.paddingLeft) - parseFloat(look.paddingRight);
    return each.offsetParent && pen.measureText(text).width > room + 1;
}).map(each => each.textContent)"""


@pytest.fixture
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not installed")
    return path


@contextmanager
def jupyterlab(folder):
    """Serve `folder`, with none of the user's own Jupyter settings. Yields the address and the token."""
    names = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    names += ["JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"]
    own = {name: str(folder / ".jupyter" / name) for name in names} | {"JUPYTER_TOKEN": secrets.token_hex()}
    for name, values in LAB_SETTINGS.items():
        path = Path(own["JUPYTERLAB_SETTINGS_DIR"], f"@jupyterlab/{name}.jupyterlab-settings")
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values), encoding="utf-8")
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    log = folder / ".jupyter" / "server.log"
    with log.open("w", encoding="utf-8") as stream:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, cwd=folder, env=os.environ | own, stdout=stream, stderr=stream)
    try:
        deadline = time.monotonic() + PATIENCE
        while "is running at" not in log.read_text(encoding="utf-8"):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text(encoding="utf-8")
            time.sleep(0.2)
        (record,) = Path(own["JUPYTER_RUNTIME_DIR"]).glob("jpserver-*.json")
        yield (
            f"http://127.0.0.1:{json.loads(record.read_text(encoding='utf-8'))['port']}",
            own["JUPYTER_TOKEN"],
        )
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):  # it can hang on a kernel that has just restarted
            server.wait(30)
        server.kill()


@contextmanager
def opened(notebook, folder, chromium):
    """A page that shows the notebook, with its kernel ready."""
    nbformat.write(notebook, folder / "chapter.ipynb")
    with jupyterlab(folder) as (address, token), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_context().new_page()
        page.set_viewport_size({"width": 1400, "height": 1000})
        page.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        page.goto(f"{address}/lab/tree/chapter.ipynb?token={token}")
        page.wait_for_function(IDLE)
        yield page


def of_one_cell(code):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel)


def with_parameters(name, lines):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = []
            cell.source += f"\n{lines}" * ("parameters" in cell.metadata.get("tags", []))
    return notebook


def test_changing_the_document_and_the_method_changes_the_heat_map(chromium, tmp_path):
    study = nb.Study.create(tmp_path / "runs/demo", nb.load_corpus("synthetic", documents=80), preset="smoke")
    for model in ("bert-first", "hisan"):
        study.train(model)
    texts = list(study.documents.query("split == 'test'")["text"])
    notebook = with_parameters("10_attention_rollout", "explained_documents, show_text = 3, True")

    with opened(notebook, tmp_path, chromium) as page:
        assert page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        widget = page.locator(".jp-OutputArea-output > .widget-vbox")
        left, right = (widget.locator(".heatmap-text").nth(side) for side in (0, 1))
        expect(left).to_have_text(texts[0])

        widget.get_by_role("button", name="Next").click()
        expect(left).to_have_text(texts[1])
        expect(right).to_have_text(texts[1])

        before = left.inner_html(), right.inner_html()
        widget.get_by_label("Method").first.select_option(label="product")
        expect(widget).to_contain_text("bert-first (product)")
        assert left.inner_html() != before[0] and right.inner_html() == before[1]
        coloured = left.locator("span[title]").first
        assert coloured.evaluate("word => getComputedStyle(word).backgroundColor").startswith("rgba(242, 107")

        own = "Left breast <img src=x> & $2 or $3"
        widget.get_by_role("textbox").fill(own)
        widget.get_by_role("textbox").blur()
        expect(left).to_have_text(own)
        assert widget.locator("img, mjx-container").count() == 0


def test_a_multilabel_answer_and_whole_controls_in_a_narrow_window(chromium, tmp_path):
    study = nb.Study.create(tmp_path / "runs/demo", nb.load_corpus("synthetic", documents=80), preset="smoke")
    run, _ = study.train("tfidf"), study.train("bert-first")
    code = "import nbhelpers as nb\nstudy = nb.Study.open('runs/demo')\n"
    code += "nb.explorer.show(study, [study.train('tfidf'), study.train('bert-first')])"

    with opened(of_one_cell(code), tmp_path, chromium) as page:
        assert page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        widget = page.locator(".jp-OutputArea-output > .widget-vbox")
        widget.get_by_label("Task").select_option(label="findings")
        wrong = 0
        for row in run.predictions().itertuples():
            expect(widget).to_contain_text(f"Document {row.id}")
            expect(widget).to_contain_text(f"a probability of {run.thresholds['findings']:.2f} or more")
            shown = widget.locator("div:has(> b:text-is('tfidf'))").first.inner_text()
            answer, _, verdict = shown.splitlines()[:3]
            labels = run.probabilities("findings").columns
            assert {label for label in labels if label in answer} == set(row.findings)
            missed = set(row.findings_truth) - set(row.findings)
            assert {label for label in labels if label in verdict.partition("Added")[0]} == missed
            wrong += bool(missed)
            widget.get_by_role("button", name="Next").click()
        assert wrong

        expect(page.locator(".jp-FileBrowser")).to_be_visible()
        for width in (1400, 1024):
            page.set_viewport_size({"width": width, "height": 1000})
            page.wait_for_function(f"document.querySelector('#main').clientWidth == {width}")
            assert widget.evaluate(CUT_OFF) == []


def test_a_notebook_that_trained_reopens_without_a_dead_bar(chromium, tmp_path):
    nb.Study.create(tmp_path / "runs/demo", nb.load_corpus("synthetic", documents=80), preset="smoke")
    code = "import nbhelpers as nb\nstudy = nb.Study.open('runs/demo')\n"
    code += "study.train('bert-first', epochs=3), study.train('keywords')\nprint('all', 'trained')"

    with opened(of_one_cell(code), tmp_path, chromium) as page:
        assert page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        page.evaluate("window.jupyterapp.commands.execute('docmanager:save')")
        page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        page.reload()
        output = page.locator(".jp-OutputArea")
        expect(output).to_contain_text("all trained")
        assert not re.search(r"widget|it/s|%\|", output.inner_text())
    assert "jupyter.widget" not in (tmp_path / "chapter.ipynb").read_text(encoding="utf-8")


def test_a_failed_run_all_shows_the_failure_and_no_value_of_the_run_before(chromium, tmp_path):
    notebook = of_one_cell("from nbhelpers import chapter\nchapter.start(globals())")
    sources = ["value = int(open('input.txt').read())", *["print('value is', value)"] * 60]
    notebook.cells += map(nbformat.v4.new_code_cell, sources)
    (tmp_path / "input.txt").write_text("7", encoding="utf-8")

    with opened(notebook, tmp_path, chromium) as page:
        run_all(page)
        values = page.locator(".jp-OutputArea").get_by_text("value is 7")
        expect(values).to_have_count(60)
        (tmp_path / "input.txt").write_text("seven", encoding="utf-8")
        page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        expect(page.locator(".jp-OutputArea").get_by_text("invalid literal")).to_be_in_viewport()
        page.wait_for_function(IDLE)
        expect(values).to_have_count(0)


def in_libreoffice(path, entries):
    """Enter codes by id, turn the visible columns upside down, and have LibreOffice save the workbook."""
    if not shutil.which("soffice"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("LibreOffice is not installed")
    book = openpyxl.load_workbook(path)
    columns = {header.value: cells for header, *cells in book["coded"].iter_cols()}
    for id, cell in zip(columns["id"], columns["site_coder"], strict=True):
        cell.value = entries.get(id.value)
    for cells in [cells for name, cells in columns.items() if name != "record"]:
        for cell, value in zip(cells, [cell.value for cell in reversed(cells)], strict=True):
            cell.value = value
    book.save(path)
    command = ["soffice", f"-env:UserInstallation={(path.parent / '.profile').as_uri()}", "--headless"]
    subprocess.run([*command, "--convert-to", "xlsx", "--outdir", path.parent / "saved", path], check=True)
    (path.parent / "saved" / path.name).replace(path)


def run_all(page):
    assert page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")


def press(page, typed):
    page.keyboard.type(typed)
    page.keyboard.press("Enter")


def test_from_libreoffice_to_two_coders_to_the_audit(chromium, tmp_path):
    study = nb.Study.create(
        tmp_path / "runs/demo", nb.load_corpus("synthetic", documents=120), preset="smoke"
    )
    model = nb.load_model(study.train("keywords", tasks=["site", "grade"]).path)
    new = study.documents.head(6)[["id", "text"]]
    new["text"] += " <img src=x> $2 or $3"
    path = tmp_path / "coded.xlsx"
    options = {"id": "id", "target": 0.99, "include_text": True, "titles": study.titles}
    nb.code_file(model, new[::-1], output=path, audit_share=0.3, seed=21, **options)
    ids, texts = list(new["id"]), list(new["text"])
    in_libreoffice(path, {ids[5]: "C18"})
    rows, delivered = pd.read_excel(path), path.read_bytes()
    assert rows["id"].tolist() == ids and rows["audit_sample"][:4].tolist() == [False, False, True, False]

    first, second = (
        with_parameters("16_review", f'workbook, coder, show_text = "coded.xlsx", "{name}", True')
        for name in "AB"
    )
    nbformat.write(second, tmp_path / "colleague.ipynb")
    with opened(first, tmp_path, chromium) as page:
        run_all(page)
        widget = page.locator(".jp-OutputArea-output > .widget-vbox")
        report, choices = widget.locator(".report"), widget.locator("button.mod-info")
        expect(report).to_have_text(texts[0])
        expect(widget).to_contain_text("11 answers left")
        expect(choices).to_have_count(3)
        assert " ".join(report.locator("mark").first.inner_text().split()) in rows["site_evidence"][0]
        assert widget.locator("img, mjx-container").count() == 0

        other = page.context.new_page()
        other.goto(f"{page.url.partition('/lab')[0]}/lab/workspaces/b/tree/colleague.ipynb")
        other.wait_for_function(IDLE)
        run_all(other)
        theirs = other.locator(".jp-OutputArea-output > .widget-vbox")
        expect(theirs.locator(".report")).to_have_text(texts[1])
        theirs.locator("button.mod-info").nth(1).click(click_count=2, delay=100)
        expect(theirs).to_contain_text(f"Saved site of report {ids[1]}")

        # The first coder uses the keyboard alone, and passes by the report that the second has open.
        widget.get_by_role("textbox").focus()
        press(page, "#1")
        expect(widget).to_contain_text(f"grade of report {ids[0]}")
        press(page, "#1")
        expect(report).to_have_text(texts[2])
        expect(choices).to_have_count(0)
        assert report.locator("mark").count() == 0 and "the model had" not in widget.inner_text()
        press(page, "LUN")
        expect(choices.first).to_contain_text("#1 · C34")
        press(page, "#1")
        expect(widget).to_contain_text(f"Saved site of report {ids[2]}: C34")
        press(page, rows["grade"][2])
        expect(widget).to_contain_text(f"the model had site: {rows['site'][2]}")
        expect(report).to_have_text(texts[3])
        press(page, "<")
        expect(widget).to_contain_text(f"Entered: {rows['grade'][2]} (A)")
        assert path.read_bytes() == delivered

        page.evaluate("window.jupyterapp.commands.execute('docmanager:save')")
        assert ids[0] not in (tmp_path / "chapter.ipynb").read_text(encoding="utf-8")
        in_libreoffice(path, {ids[5]: "C18", ids[0]: rows["site_third"][0]})
        other.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        run_all(page)
        expect(widget).to_contain_text(f"grade of report {ids[5]}")
        expect(page.locator(".jp-Notebook")).to_contain_text("column site_coder: entries disagree")

    entries = {row.id: [row.label("site"), row.label("grade")] for row in read_coded(path).rows}
    assert [entries[id] for id in ids] == [
        [None, rows["grade"][0]],
        [rows["site_runner_up"][1], None],  # the second click answered nothing
        ["C34", rows["grade"][2]],
        [None, None],
        [None, None],
        ["C18", None],
    ]
    assert nb.audit(path).problems["entry"].tolist() == [
        f"{rows['site_third'][0]} (the workbook) or {rows['site'][0]} (A)"
    ]


def test_keys_typed_ahead_of_a_slow_kernel_are_all_taken_in_order(chromium, tmp_path):
    study = nb.Study.create(tmp_path / "study", nb.load_corpus("synthetic", documents=120), preset="smoke")
    model = nb.load_model(study.train("keywords", tasks="site").path)
    path = tmp_path / "coded.xlsx"
    new = study.documents.head(6)[["id", "text"]].assign(text=lambda rows: rows["text"] + " Signed.")
    nb.code_file(model, new, output=path, id="id", include_text=True, audit_share=1, target=0.5)
    code = "import time\nimport nbhelpers as nb\ntake = nb.desk.Desk.take\n"
    code += "nb.desk.Desk.take = lambda desk, typed: (time.sleep(0.7), take(desk, typed))\n"
    code += "nb.desk.show('coded.xlsx', show_text=True)"

    with opened(of_one_cell(code), tmp_path, chromium) as page:
        run_all(page)
        widget = page.locator(".desk")
        expect(widget).to_contain_text("6 answers left")
        widget.get_by_role("textbox").focus()
        page.keyboard.type("C34\nC34\nC50\nC18\nC6", delay=60)
        expect(widget).to_contain_text("2 answers left")
        expect(widget.get_by_role("textbox")).to_have_value("C6")
        page.keyboard.type("1\n")
        expect(widget).to_contain_text("1 answers left")

        page.evaluate("window.jupyterapp.commands.execute('docmanager:save')")
        page.reload()
        widget.get_by_role("button", name="Back").click()  # which hands the keyboard back to the box
        page.keyboard.type("C18\nC50\n")
        expect(widget).to_contain_text("The audit, with every entry so far")
        expect(widget).to_contain_text(nb.audit(path).summary[1])
    assert [row.label("site") for row in read_coded(path).rows] == ["C34", "C34", "C50", "C18", "C18", "C50"]
