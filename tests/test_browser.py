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
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import nbhelpers as nb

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
        path.write_text(json.dumps(values))
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    log = folder / ".jupyter" / "server.log"
    with log.open("w") as stream:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, cwd=folder, env=os.environ | own, stdout=stream, stderr=stream)
    try:
        deadline = time.monotonic() + PATIENCE
        while "is running at" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        (record,) = Path(own["JUPYTER_RUNTIME_DIR"]).glob("jpserver-*.json")
        yield f"http://127.0.0.1:{json.loads(record.read_text())['port']}", own["JUPYTER_TOKEN"]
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
        page = playwright.chromium.launch(executable_path=chromium).new_page()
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
    notebook = with_parameters("10_attention_rollout", "explained_documents = 3")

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
    code = "import nbhelpers as nb, nbhelpers.explorer\nstudy = nb.Study.open('runs/demo')\n"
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


def test_a_coder_works_through_the_queue_across_a_restart(chromium, tmp_path):
    study = nb.Study.create(
        tmp_path / "runs/demo", nb.load_corpus("synthetic", documents=120), preset="smoke"
    )
    model = nb.load_model(study.train("keywords", tasks="site").path)
    new = study.documents.head(4)[["id", "text"]]
    new["text"] += " <img src=x> $2 or $3"
    path = tmp_path / "coded.xlsx"
    options = {"id": "id", "target": 0.99, "include_text": True, "titles": study.titles}
    nb.code_file(model, new, output=path, audit_share=0.3, seed=21, **options)
    rows = pd.read_excel(path)
    assert rows["audit_sample"].tolist() == [False, False, True, False]

    with opened(with_parameters("16_review", 'workbook = "coded.xlsx"'), tmp_path, chromium) as page:
        assert page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        widget = page.locator(".jp-OutputArea-output > .widget-vbox")
        report, candidates = widget.locator(".report"), widget.locator("button.mod-info")
        expect(report).to_have_text(new["text"][0])
        expect(widget).to_contain_text("4 answers left")
        expect(candidates).to_have_count(3)
        assert " ".join(report.locator("mark").first.inner_text().split()) in rows["site_evidence"][0]
        assert widget.locator("img, mjx-container").count() == 0
        with page.expect_download() as download:
            page.get_by_role("link", name="coded.xlsx").click()
        assert Path(download.value.path()).read_bytes() == path.read_bytes()

        candidates.nth(1).click()
        expect(report).to_have_text(new["text"][1])
        widget.get_by_role("button", name="Skip").click()
        expect(report).to_have_text(new["text"][2])
        expect(candidates).to_have_count(0)
        assert report.locator("mark").count() == 0 and "the model had" not in widget.inner_text()
        widget.get_by_placeholder("Search").fill("LUN")
        expect(widget.locator("option")).to_have_count(1)
        widget.locator("option").click()
        expect(widget.get_by_placeholder("Pick a code")).to_have_value("C34")
        widget.get_by_role("button", name="Enter code").click()
        expect(widget).to_contain_text(f"the model had site: {rows['site'][2]}")
        expect(report).to_have_text(new["text"][3])
        widget.get_by_role("button", name="Back").click()
        expect(widget).to_contain_text("Entered: C34")

        page.evaluate("window.jupyterapp.commands.execute('docmanager:save')")
        assert new["id"][0] not in (tmp_path / "chapter.ipynb").read_text(encoding="utf-8")
        page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        assert page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        expect(report).to_have_text(new["text"][1])
        expect(widget).to_contain_text("2 answers left")
    assert pd.read_excel(path)["site_coder"].dropna().to_dict() == {0: rows["site_runner_up"][0], 2: "C34"}
