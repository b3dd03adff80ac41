import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
NEEDED = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["int8"]
RANGES = {each.name: each.specifier for each in map(Requirement, NEEDED)}


def test_every_dependency_is_pinned_inside_its_range():
    lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    pins = dict(line.split("==") for line in lines if line and not line.startswith("#"))
    assert [name for name, allowed in RANGES.items() if name not in pins or pins[name] not in allowed] == []


def test_whatever_the_package_imports_is_a_dependency():
    imported = set()
    for path in (ROOT / "nbhelpers").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    providers = packages_distributions()
    foreign = imported - sys.stdlib_module_names - {"nbhelpers"}
    assert {
        name for name in foreign if RANGES.keys().isdisjoint(map(canonicalize_name, providers[name]))
    } == set()


def test_the_command_line_and_a_chapter_start_without_torch_or_papermill():
    code = (
        "import sys, nbhelpers.cli, nbhelpers.chapter; assert not {'torch', 'papermill'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_papers_load_no_code_for_files_or_the_registry(tmp_path):
    code = """
import sys, nbhelpers as nb, nbhelpers.cli
nb.chapter, nb.plots, nb.explorer, nb.layers
study = nb.Study.create(sys.argv[1], nb.load_corpus("synthetic", documents=60), preset="smoke")
study.scores([study.train(model) for model in ("keywords", "cnn")])
theirs = ("nbhelpers.files", "nbhelpers.registry", "openpyxl", "docx", "pypdf")
assert not (loaded := [name for name in sys.modules if name.startswith(theirs)]), loaded"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def test_one_file_knows_the_earlier_formats():
    mentions = re.compile(r"\bformat \d|(earlier|first|older|every) release", re.IGNORECASE)
    files = (ROOT / "nbhelpers").rglob("*.py")
    assert [path.name for path in files if mentions.search(path.read_text(encoding="utf-8"))] == [
        "migrate.py"
    ]


STAGES = [
    "data",
    "migrate",
    "analysis",
    "files",
    "model",
    "terms",
    "networks",
    "study",
    "registry",
    "display",
    "cli",
]
FOUNDATIONS = ["errors", "progress", "storage", "settings"]
# Of transformers and openpyxl; and a NamedTuple's and os._exit, which are public.
LIBRARIES_OWN = ["_attn_implementation", "_sheets", "_replace", "_fields", "_exit"]


def modules():
    for path in sorted((ROOT / "nbhelpers").rglob("*.py")):
        yield (
            path.relative_to(ROOT / "nbhelpers"),
            list(ast.walk(ast.parse(path.read_text(encoding="utf-8")))),
        )


def test_each_stage_imports_only_from_those_below_it():
    order, upward = [*FOUNDATIONS, *STAGES], []
    for path, nodes in modules():
        if (own := path.parts[0].removesuffix(".py")) in order:
            names = [f"{n.module}.{a.name}" for n in nodes if isinstance(n, ast.ImportFrom) for a in n.names]
            stages = {name.split(".")[1] for name in names if name.startswith("nbhelpers.")}
            upward += [(path.as_posix(), stage) for stage in stages - set(order[: order.index(own) + 1])]
    assert set(upward) == {("study/study.py", "registry")}  # `Study.extend` hands over, by a lazy import


def test_no_module_uses_another_s_private_names():
    used = []
    for path, nodes in modules():
        names = [a.name for n in nodes if isinstance(n, ast.ImportFrom) for a in n.names]
        names += [n.attr for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) != "self"]
        used += [(path.name, name) for name in names if name.startswith("_") and not name.endswith("__")]
    assert {name for _, name in used} <= set(LIBRARIES_OWN), used
