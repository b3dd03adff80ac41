"""Does any pattern of the package take more than linear time? Ends with status 1 if one does.

Usage: python benchmarks/patterns.py

Each pattern reads long runs of letters, digits, dashes, spaces and its own words, which then fail to match.
A search is quadratic if four times the text takes over eight times the processor's time.
"""

import ast
import importlib
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import nbhelpers
from nbhelpers.data.statements import Statements

RUNS = ["a", "A", "1", "0", "-", " ", "\n", ".", "_", "'", "\\", "<", "a ", "a-", "1.", "- ", "é", "\u0301"]
SHORT, LONG, NOTICEABLE_SECONDS = 3000, 12000, 0.004
ANCHORED = {"match", "fullmatch"}


def compiled_in(value: object) -> Iterator[re.Pattern]:
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from compiled_in(each)


def patterns() -> dict[re.Pattern, tuple[str, str]]:
    """Those that modules keep, and those written out in calls: where each is, and how it is applied."""
    root = Path(nbhelpers.__file__).parent
    sources = {
        path: path.read_text(encoding="utf-8") for path in root.rglob("*.py") if path.stem != "__main__"
    }
    found = {}
    for path, source in sources.items():
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
        for key, value in vars(importlib.import_module(name)).items():
            uses = (
                set(re.findall(rf"\b{key}\.(\w+)", " ".join(sources.values())))
                if [*compiled_in(value)]
                else ()
            )
            for pattern in compiled_in(value):
                found.setdefault(
                    pattern, (f"{name}.{key}", "fullmatch" if uses and uses <= ANCHORED else "findall")
                )
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Call(ast.Attribute(ast.Name("re"), method), [ast.Constant(text), *_]) if (
                    method != "escape"
                ):
                    how = method if method in ANCHORED else "findall"
                    if not any(each.pattern == text for each in found):
                        found[re.compile(text)] = f"{name}:{node.lineno}", how
    return found


def seconds(read: Callable[[str], object], start: str, run: str, length: int) -> float:
    text = f"{start}{run * (length // len(run))}\0!"
    began = time.process_time()
    read(text)
    return time.process_time() - began


def slow_text(read: Callable[[str], object], words: list[str]) -> str | None:
    for start, run in product(["", *words], [*RUNS, *words]):
        if seconds(read, start, run, SHORT) > NOTICEABLE_SECONDS:
            short, long = (min(seconds(read, start, run, n) for _ in range(2)) for n in (SHORT, LONG))
            if long > 8 * short:
                return f"{start!r} and a run of {run!r}: {short:.3f} s, then {long:.3f} s"
    return None


def apply(pattern: re.Pattern, how: str, text: str) -> object:
    return getattr(pattern, how)(text.encode() if isinstance(pattern.pattern, bytes) else text)


def all_statements(text: str) -> object:
    report = Statements(text)
    return report.is_amended(), report.finds_cancer(), report.tumour_passages()


if __name__ == "__main__":
    readers = {"Statements": (all_statements, ["carcinoma", "no carcinoma ", "history: gist ", "if you "])}
    for number, (pattern, (place, how)) in enumerate(patterns().items(), 1):
        plain = re.sub(r"\\[A-Za-z]|\(\?P?<\w+>|\(\?<?.", " ", str(pattern.pattern)[:500])
        words = list(dict.fromkeys(re.findall(r"[<&{\[]?[A-Za-z]{3,}|[<&{\[\"]", plain)))[:8]
        readers[f"{place} (pattern {number})"] = partial(apply, pattern, how), words
    slow = {name: text for name, reader in readers.items() if (text := slow_text(*reader))}
    print(*(f"{name}: {text}" for name, text in slow.items()), sep="\n")
    print(f"{len(slow)} of {len(readers)} take more than linear time.")
    sys.exit(bool(slow))
