"""A coded file read back: what the model delivered, and what coders entered."""

import hashlib
import json
import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
from filelock import FileLock

from nbhelpers.coding.writer import joined, put_text
from nbhelpers.data.files.cells import Cell, Unreadable, as_identifier, as_label, as_labels, fold
from nbhelpers.data.files.documents import Document, Label, read_documents, respell, spellings_of
from nbhelpers.data.files.reader import Source, cell_error, read_rows, source_name
from nbhelpers.errors import InputError
from nbhelpers.storage import read_json, staged, write_json

RECORD, CODES = "record", "codes"  # a hidden column, and a sheet
TEXT = "text (patient text)"
# What follows a task's name in its columns. The first release wrote only the first four.
FIRST_ENDINGS = ("", "_confidence", "_runner_up", "_needs_review")
CANDIDATES = ("", "_runner_up", "_third")
LATER_ENDINGS = (
    *("_title", "_runner_up_title", "_runner_up_confidence", "_third", "_third_title", "_third_confidence"),
    *("_evidence", "_coder"),
)
UNKNOWN, MISSPELT = "no known code", "no known code, but close to one"


class Promise(NamedTuple):
    """An answer as delivered. `passed`: it needed no review, so `target` was promised of it."""

    answer: Label
    passed: bool
    target: float


@dataclass(repr=False)
class Row:
    """`number` is its row today; `record` was written with it, and neither edits nor sorting change that."""

    number: int
    record: dict[str, Any]
    cells: dict[str, Cell]
    promises: dict[str, Promise]
    entries: dict[str, Label]

    @property
    def key(self) -> str:
        return row_key(self.record)

    @property
    def named(self) -> bool:
        """Whether its id is the report's own, and not just a position."""
        return bool(self.record["id"] and self.record["reading"].keys() & {"id", "case"})


@dataclass(repr=False)
class CodedFile:
    """codes: each task's known codes, with their titles. problems: row, column, entry, problem."""

    path: Path
    rows: list[Row]
    codes: dict[str, dict[str, str]]
    problems: list[tuple[int | None, str, str, str]]

    def misspelt(self, task: str, entry: Label, of: Label = None) -> bool:
        """Whether an entry holds an unknown code that starts as a known one does, or as one in `of`."""
        known = self.codes[task]
        stems = tuple(filter(None, map(_letters, known if of is None else listed(of))))
        return any(code not in known and _letters(code).startswith(stems) for code in listed(entry))


def listed(label: Label) -> list[str]:
    return [label] if isinstance(label, str) else label or []


def text_mark(text: str) -> str:
    """Tells whether a report is the one that was coded."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def row_key(record: dict[str, Any]) -> str:
    return text_mark(json.dumps([record["row"], record["id"], record["text"]]))


def read_coded(source: str | os.PathLike[str], *, also: Sequence[str] = ()) -> CodedFile:
    """`also` names further columns to read, if the file has them."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give the path of a file that code_file wrote, not a {type(source).__name__}.")
    path = Path(source).expanduser()
    waiting = _waiting(path)  # first: by the time the file has been read, these may have moved into it
    tasks = _tasks(path)
    names = [task + ending for task in tasks for ending in (*FIRST_ENDINGS, *LATER_ENDINGS)]
    optional = [*names, "review_reason", "facility", "notice", *also]
    coded = CodedFile(path, [], {}, [])
    for number, cells in read_rows(path, columns=[RECORD, "model_id"], optional=optional):
        if not cells[RECORD]:
            coded.problems.append((number, RECORD, "", "a row that the model did not code"))
            continue
        record = _record(path, number, cells[RECORD])
        promises = {task: Promise(*each) for task, each in record["fields"].items()}
        if list(promises) != tasks:
            raise cell_error(path.name, number, RECORD, "is of a batch with other tasks. Keep them apart.")
        coded.rows.append(Row(number, record, cells, promises, {}))
    coded.codes = _codes(coded, tasks)
    newer = {(key, task): label for key, task, label in waiting.values()}
    for task in tasks:
        _read_entries(coded, task, newer)
    coded.problems += _misnamed(coded, names)
    return coded


def reports_of(
    coded: CodedFile, reports: Source | None, table: Source | None, *, patient: str | None = None
) -> dict[str, Document]:
    """Each row's report by its key, from `reports` or else the file's own text; empty if there is neither.

    The file must have been read with `TEXT` and `patient`.
    """
    first, found = coded.rows[0], {}
    kept = patient if patient in first.cells else None
    if reports is not None:
        reading = first.record["reading"] | {"facility": None, "patient": None if kept else patient}
        documents = read_documents(reports, table=table, **reading)
        by_text = {(each.id, text_mark(each.text)): each for each in documents}
    elif TEXT not in first.cells:
        return {}
    elif patient and not kept:
        raise InputError(f"{coded.path.name} has no column {patient!r}. Name the coded file too, as reports.")
    for row in coded.rows:
        if reports is None:
            report = Document(row.number, row.record["id"], str(row.cells[TEXT]), {}, False)
        elif (key := (row.record["id"], row.record["text"])) in by_text:
            report = by_text[key]
        else:
            raise InputError(
                f"{source_name(reports)} lacks the report of {coded.path.name}, row {row.number}, or has it "
                "with another text. Name the very file that was coded."
            )
        try:
            found[row.key] = replace(report, patient=as_identifier(row.cells[kept])) if kept else report
        except Unreadable as error:
            raise cell_error(coded.path.name, row.number, str(kept), error.reason) from None
    return found


def _record(path: Path, number: int, cell: Cell) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        if "fields" in (record := json.loads(str(cell))):
            return dict(record)
    raise cell_error(path.name, number, RECORD, "was changed. Restore it from the file as it was coded.")


def _tasks(path: Path) -> list[str]:
    for number, cells in islice(read_rows(path, columns=["model_id"], optional=[RECORD]), 50):
        if cells.get(RECORD):
            return list(_record(path, number, cells[RECORD])["fields"])
    raise InputError(
        f"{path.name} lacks the hidden column {RECORD!r}, which says what was delivered. It was deleted, or "
        "an earlier release wrote the file. Code the reports again with the same model, and copy the "
        "coders' entries into the columns that end in _coder."
    )


def _headers(path: Path) -> dict[str, list[str]]:
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        sheets = pd.read_excel(path, sheet_name=None, nrows=0)
        return {str(name): list(map(str, sheet.columns)) for name, sheet in sheets.items()}
    if path.suffix.lower() == ".parquet":
        return {"": pq.read_schema(path).names}
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        return {"": [name.strip('"') for name in re.split("[,;\t]", stream.readline().strip())]}


def _codes(coded: CodedFile, tasks: list[str]) -> dict[str, dict[str, str]]:
    """From the sheet of codes. Only a workbook has one, so the candidates in the rows count too."""
    codes: dict[str, dict[str, str]] = {task: {} for task in tasks}
    if CODES in _headers(coded.path):
        for _, cells in read_rows(coded.path, columns=["task", "label", "title"], sheet=CODES):
            codes.get(str(cells["task"]), {})[str(cells["label"])] = str(cells["title"])
    for row in coded.rows:
        for task, promise in row.promises.items():
            others = [str(row.cells.get(task + ending, "")) for ending in CANDIDATES[1:]]
            for code in filter(None, [*listed(promise.answer), *others]):
                codes[task].setdefault(code, "")
    return codes


def _read_entries(coded: CodedFile, task: str, newer: dict[tuple[str, str], Label]) -> None:
    column, known = f"{task}_coder", coded.codes[task]
    spellings = spellings_of(list(known))

    def label(cell: Cell, multilabel: bool) -> Label:
        return None if cell == "" else respell(as_labels(cell) if multilabel else as_label(cell), spellings)

    for row in coded.rows:
        answer, cell = row.promises[task].answer, row.cells.get(column, "")
        multilabel = isinstance(answer, list)
        with suppress(Unreadable):
            if task in row.cells and listed(label(row.cells[task], multilabel)) != listed(answer):
                problem = f"the model's answer was changed; an entry counts only in {column}"
                coded.problems.append((row.number, task, str(row.cells[task]), problem))
        try:
            entry = newer[row.key, task] if (row.key, task) in newer else label(cell, multilabel)
        except Unreadable:
            entry = None
            coded.problems.append((row.number, column, str(cell), "a spreadsheet made it a date or a number"))
        row.entries[task] = entry
        if any(code not in known for code in listed(entry)):
            problem = MISSPELT if coded.misspelt(task, entry) else UNKNOWN
            coded.problems.append((row.number, column, joined(entry), problem))


def _misnamed(coded: CodedFile, expected: Collection[str]) -> list[tuple[None, str, str, str]]:
    wanted = {fold(f"{task}_coder"): f"{task}_coder" for task in coded.codes}
    ours = {*map(fold, expected), *map(fold, coded.rows[0].record["keep"])}
    problems = [(None, name, "", "the column is missing") for name in wanted.values()]
    problems = [problem for problem in problems if problem[1] not in coded.rows[0].cells]
    for name in (name for header in _headers(coded.path).values() for name in header):
        if fold(name) not in ours and (near := get_close_matches(fold(name), wanted, n=1, cutoff=0.7)):
            problems.append(
                (None, name, "", f"a column that is not read; entries belong in {wanted[near[0]]}")
            )
    return problems


def _letters(code: str) -> str:
    return re.sub(r"\W", "", fold(code))


# Saving a workbook takes seconds, and Excel may hold it open. So a decision is first a small file beside it.


def _tray(path: Path) -> Path:
    return path.with_name(f".{path.name}.entries")


def _waiting(path: Path) -> dict[Path, list[Any]]:
    waiting = {}
    for file in sorted(_tray(path).glob("*.json")):
        with suppress(FileNotFoundError):  # `settle` has just moved it
            waiting[file] = read_json(file)
    return waiting


def enter(path: Path, row: Row, task: str, label: Label) -> None:
    """Put one decision on disk. `read_coded` sees it at once, and `settle` moves it into the workbook."""
    with staged(_tray(path) / f"{time.time_ns()}-{os.getpid()}.json") as draft:
        write_json(draft, [row.key, task, label])
    row.entries[task] = label


def settle(path: Path) -> None:
    """Move the waiting decisions into the workbook as it is now, so that other people's entries stay."""
    if not _waiting(path):
        return
    with FileLock(_tray(path) / "lock"):
        waiting, book = _waiting(path), openpyxl.load_workbook(path)
        places = {}
        for sheet in book.worksheets:
            header: dict[str, int] = {}
            for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
                if RECORD not in header:
                    header = {fold(value): column for column, value in enumerate(values)}
                elif record := values[header[RECORD]]:
                    places[row_key(json.loads(str(record)))] = sheet, number, header
        moved = []
        for file, (key, task, label) in waiting.items():
            if key in places and (column := places[key][2].get(fold(f"{task}_coder"))) is not None:
                put_text(places[key][0].cell(places[key][1], column + 1), joined(label))
                moved.append(file)
        with staged(path) as draft:
            book.save(draft)
        for file in moved:
            file.unlink()
