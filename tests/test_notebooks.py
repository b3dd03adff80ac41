"""The notebooks as committed, and as executed from first to last with the `smoke` preset."""

import ast
import importlib
import json
import re
from pathlib import Path

import nbformat
import pytest

from nbhelpers import folders, jobs
from nbhelpers.cli import main

NOTEBOOKS = folders.numbered(Path(__file__).parents[1] / "notebooks")
LOCAL_PATH = re.compile(r"(?<![\w./-])/(home|Users|root|tmp|work|opt|usr|var|mnt)/|\b[A-Z]:\\\\\w+\\\\")
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def outputs(path):
    return [output for cell in code_cells(path) for output in cell.outputs]


def assert_ran_cleanly(path):
    assert all(cell.execution_count for cell in code_cells(path))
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
    code = "from nbhelpers import chapter as c\nfrom nbhelpers.jobs import plan\nc.say.__name__, c._fence"
    assert private_names(code) == ["nbhelpers.chapter._fence", "nbhelpers.jobs.plan"]


def test_notebooks_are_numbered_without_gaps():
    assert len(NOTEBOOKS) >= 8
    assert [int(path.stem[:2]) for path in NOTEBOOKS] == list(range(1, len(NOTEBOOKS) + 1))


@each_notebook
def test_it_opens_with_one_parameters_cell_and_the_set_up_call(path):
    cells = code_cells(path)
    assert [i for i, cell in enumerate(cells) if "parameters" in cell.metadata.get("tags", [])] == [0]
    assert jobs.declared_in(path)["study_dir"].default == "runs/demo"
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


@pytest.fixture(scope="module")
def study_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    assert main(["run", *map(str, NOTEBOOKS), "-p", "preset", "smoke", "-p", "study_dir", str(folder)]) == 0
    return folder


@each_notebook
def test_it_executes(path, study_dir):
    assert_ran_cleanly(study_dir / "notebooks" / path.name)
    log = (study_dir / "logs" / f"{path.stem}.log").read_text(encoding="utf-8")
    assert log.splitlines()[-1].startswith(f"{path.stem}: done in")
