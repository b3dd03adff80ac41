"""docs/api.md names all that is public, and each call there explains itself."""

import ast
import doctest
import inspect
import json
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

import nbhelpers as nb

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\|.*?\| `(nb[\w.]*)` \| (.*) \|$", PAGE, re.M)
NAMES = [f"{owner}.{name}" for owner, names in ROWS for name in re.findall(r"`(\w+)`", names)]
NAMES += ["nb.Published", "nb.Report", "nb.TextClassifier"]  # the other classes come from a call


def lookup(name):
    return resolve_name(name.replace("nb.", "nbhelpers:", 1))


def is_call(name):
    return callable(lookup(name)) and name not in ("nb.Corpus", "nb.chapter.AuditFailed")


def signature(name):
    found = inspect.signature(lookup(name))
    return found.replace(parameters=[each for each in found.parameters.values() if each.name != "self"])


def test_the_page_names_all_that_is_public():
    public = {f"nb.{name}" for name in nb.__all__}
    for name in [name for name in public if inspect.ismodule(lookup(name))]:
        public |= {f"{name}.{member}" for member in lookup(name).__all__}
    assert public - {*NAMES, *(owner for owner, _ in ROWS)} == {"nb.InputError"}
    assert "`nb.InputError`" in PAGE


@pytest.mark.parametrize("name", [name for name in NAMES if is_call(name)])
def test_a_call_explains_each_argument_and_its_example_fits(name):
    text = inspect.getdoc(lookup(name))
    arguments = text.partition("Args:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^    \**(\w+): \S", arguments, re.M) == list(signature(name).parameters)

    examples = doctest.DocTestParser().get_examples(text)
    nodes = [node for example in examples for node in ast.walk(ast.parse(example.source))]
    short = name.rpartition(".")[2]
    assert any(isinstance(node, ast.Attribute) and node.attr == short for node in nodes)
    for call in nodes:
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == short:
            unpacks = any(isinstance(each, ast.Starred) for each in call.args)
            bind = signature(name).bind_partial if unpacks else signature(name).bind
            bind(*call.args, **{each.arg: each.value for each in call.keywords})


def test_the_page_names_all_that_the_notebooks_take_from_the_package():
    used = set()
    for path in (Path(__file__).parents[1] / "notebooks").glob("*.ipynb"):
        cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
        code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
        used |= set(re.findall(r"\b(?:nb|chapter|plots|layers|desk|explorer)\.(\w+)\(", code))
        for names in re.findall(r"from nbhelpers\S* import (.*)", code):
            used |= set(names.split(", "))
    assert len(used) > 40
    assert {name for name in used if not re.search(rf"`(nb\.)?{name}`", PAGE)} == set()
