"""Notebook 10 as a person uses it: in Chromium, on a JupyterLab that the test starts on loopback."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

import nbhelpers as nb

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "10_attention_rollout.ipynb"
PATIENCE = 300  # seconds: a bound for a hang, far above what a slow machine needs
LAB_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # or only the cells in view are on the page
    "apputils-extension/notification": {"fetchNews": "false"},  # or a question covers part of it
}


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
        server.wait(PATIENCE)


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
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        yield page


def test_changing_the_document_and_the_method_changes_the_heat_map(chromium, tmp_path):
    study = nb.Study.create(tmp_path / "runs/demo", nb.load_corpus("synthetic", documents=80), preset="smoke")
    for model in ("bert-first", "hisan"):
        study.train(model)
    texts = list(study.documents.query("split == 'test'")["text"])
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = []
            cell.source += "\nexplained_documents = 3" * ("parameters" in cell.metadata.get("tags", []))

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
