import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RANGES = {each.name: each.specifier for each in map(Requirement, PROJECT["dependencies"])}


def test_every_dependency_is_pinned_inside_its_range():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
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


def test_the_command_line_and_a_chapter_start_without_torch():
    code = "import sys, nbhelpers.cli, nbhelpers.chapter; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
