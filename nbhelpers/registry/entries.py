"""A coded file read back with its journal: what the model delivered, and what coders entered."""

import hashlib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from nbhelpers import migrate
from nbhelpers.data.copies import text_hashes
from nbhelpers.data.corpus import Source
from nbhelpers.errors import InputError
from nbhelpers.files.cells import Cell, Unreadable, as_label, as_labels, fold
from nbhelpers.files.documents import Document, Label, read_documents, respell, spellings_of
from nbhelpers.files.reader import WORKBOOKS, cell_error, read_rows, source_name
from nbhelpers.files.rows import Layout
from nbhelpers.files.workbook import Workbook
from nbhelpers.registry import journal
from nbhelpers.registry.journal import Entry, standing
from nbhelpers.registry.writer import joined
from nbhelpers.storage import StrPath

RECORD, CODES = "record", "codes"  # a hidden column, and a sheet
TEXT = "text (patient text)"
CANDIDATES = ("", "_runner_up", "_third")  # what follows a task's name in their columns

UNKNOWN = "no known code; correct it, or confirm it in 16_review"
CONFLICT = "entries disagree; settle them in 16_review"
UNPLACED = "its id, row and text are not those of one report that the model coded"

Cells = dict[str, Cell]


class Promise(NamedTuple):
    """An answer as delivered. `passed`: it needed no review, so `target` was promised of it."""

    answer: Label
    passed: bool
    target: float


class Problem(NamedTuple):
    row: int | None
    column: str
    entry: str
    problem: str


@dataclass(repr=False)
class Row:
    """A report as it was delivered, in `record`, and what was entered for it.

    number, cells: the row that shows its id today, if one does.
    history: for each task, every entry by its id, replaced ones too.
    """

    record: dict[str, Any]
    number: int | None = None
    cells: Cells = field(default_factory=dict)
    history: dict[str, dict[str, Entry]] = field(default_factory=lambda: defaultdict(dict))

    def __post_init__(self) -> None:
        record = self.record
        self.id: str = record["id"]
        self.key = text_mark(json.dumps([record["row"], record["id"], record["text"]]))
        self.batch = text_mark(record["made"])
        self.promises = {task: Promise(*each) for task, each in record["fields"].items()}
        # Without a column of ids a report has only its position, which next month is another's.
        self.named = bool(self.id and record["reading"].keys() & {"id", "case"})

    def add(self, entry: Entry) -> None:
        self.history[entry.task][entry.id] = entry

    def entries(self, task: str) -> list[Entry]:
        return standing(self.history[task].values()) if self.history[task] else []

    def in_conflict(self, task: str) -> bool:
        return len({joined(entry.label) for entry in self.entries(task)}) > 1

    def is_confirmed(self, task: str) -> bool:
        return any(entry.confirmed for entry in self.entries(task))

    def label(self, task: str) -> Label:
        """What the coders agree on; None if there is no entry, or a conflict."""
        entries = self.entries(task)
        return entries[0].label if entries and not self.in_conflict(task) else None


@dataclass(repr=False)
class CodedFile:
    """What `read_coded` found.

    codes: each task's codes with their titles. Only if `lists_codes` are these all that are known.
    places: the report that each row of the file shows, by the row's number.
    texts: the reports that the file holds whole and unchanged, by `text_mark`.
    unplaced: the entries that belong to none of `rows`, by their ids.
    """

    path: Path
    rows: list[Row]
    codes: dict[str, dict[str, str]]
    lists_codes: bool
    columns: Collection[str]
    texts: dict[str, str]
    places: dict[int, Row] = field(default_factory=dict)
    unplaced: dict[str, Entry] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def read_journal(self) -> None:
        """Take in the decisions that have been made since the last call."""
        rows = {(row.batch, row.key): row for row in self.rows}
        for batch in dict.fromkeys(row.batch for row in self.rows):
            for entry in journal.read(journal.journals(self.path, batch)):
                self.add(rows.get((batch, entry.key)), entry)

    def add(self, row: Row | None, entry: Entry) -> None:
        if row is None or entry.task not in self.codes:
            self.unplaced[entry.id] = entry
        else:
            row.add(entry)

    def reports(
        self, source: Source, table: Source | None, patient: str | None = None
    ) -> dict[str, Document]:
        """Each row's report by its key, read again from the file that was coded."""
        layout = Layout(**self.rows[0].record["reading"] | {"facility": None}, patient=patient, table=table)
        read = read_documents(source, layout, Counter())
        documents = {(each.id, text_mark(each.text)): each for each in read}
        found = {}
        for row in self.rows:
            if (row.id, row.record["text"]) not in documents:
                raise InputError(
                    f"{source_name(source)} lacks the report of {self.path.name}, row {row.number}, or has "
                    "it with another text. Name the very file that was coded."
                )
            found[row.key] = documents[row.id, row.record["text"]]
        return found

    def entries_in_copies(self) -> dict[tuple[str, str], list[Entry]]:
        """By report and task, what was entered in the other workbooks of this batch in its folder."""
        batches = {row.record["made"] for row in self.rows}
        entries: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for path in self.path.parent.glob(f"*{self.path.suffix}"):
            with suppress(InputError):  # it is no coded file
                if path != self.path and first_record(path)["made"] in batches:
                    for row in read_coded(path).rows:
                        for task, history in row.history.items():
                            entries[row.key, task] += history.values()
        return entries

    def spellings(self, codes: Collection[str]) -> dict[str, str]:
        """For `respell`. A spreadsheet saves a CSV with 40 for 0040, and 250.1 for 250.10."""
        by_number = defaultdict(list)
        for code in codes:
            if not self.lists_codes and re.fullmatch(r"[+-]?\d+(\.\d+)?", code):
                by_number[f"{float(code):.15g}"].append(code)
        numbers = {number: same[0] for number, same in by_number.items() if len(same) == 1}
        return numbers | spellings_of(list(codes))

    def unknown(self, task: str, label: Label) -> list[str]:
        return [code for code in listed(label) if code not in self.codes[task]]

    def is_unconfirmed(self, row: Row, task: str) -> bool:
        """Whether its entry is no known code, such as "?", and nobody has said that it is a new one."""
        return self.lists_codes and bool(self.unknown(task, row.label(task))) and not row.is_confirmed(task)


def read_coded(source: StrPath, *, also: Sequence[str] = (), details: bool = False) -> CodedFile:
    """`also` names further columns, and `details` asks for the desk's. No other column can stop it."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give the path of a file that code_file wrote, not a {type(source).__name__}.")
    path = Path(source).expanduser()
    record = first_record(path)
    tasks = list(record["fields"])
    optional = [*tasks, *(f"{task}_coder" for task in tasks), "row", "facility", "notice", TEXT, *also]
    if details:
        endings = [*CANDIDATES, *(f"{each}_confidence" for each in CANDIDATES), "_evidence"]
        optional += ["review_reason", *record["keep"], *(task + end for task in tasks for end in endings)]
    table = dict(read_rows(path, columns=["id", RECORD], optional=list(dict.fromkeys(optional))))
    owners = _owners(path, table, tasks)
    rows = list({(row.batch, row.key): row for row in owners.values()}.values())
    headers = _headers(path)
    texts = {text_mark(text): text for text in (str(cells.get(TEXT, "")) for cells in table.values())}
    columns = list(next(iter(table.values())))
    coded = CodedFile(path, rows, _codes(path, rows, CODES in headers), CODES in headers, columns, texts)

    _place(coded, table, owners)
    for task in tasks:
        _read_cells(coded, table, task)
    by_key = {row.key: row for row in rows}
    for entry in migrate.waiting_entries(path):
        coded.add(by_key.get(entry["key"]), Entry(**entry))
    coded.read_journal()
    coded.problems += [*_entry_problems(coded), *_misnamed(coded, headers.values())]
    return coded


def first_record(path: Path) -> dict[str, Any]:
    for number, cells in islice(read_rows(path, columns=["model_id"], optional=[RECORD]), 50):
        if cells.get(RECORD):
            return _record(path, number, cells[RECORD])
    raise InputError(
        f"{path.name} lacks the hidden column {RECORD!r}, which says what was delivered. Code the reports "
        "again with the same model, and copy the coders' entries into the columns that end in _coder."
    )


def listed(label: Label) -> list[str]:
    return [label] if isinstance(label, str) else label or []


def text_mark(text: str) -> str:
    """Tells whether a report is the very one that was coded."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def copy_mark(text: str) -> str:
    """The same for texts that are equal but for spacing and case."""
    return text_hashes([text]).tobytes().hex()


def plain_id(id: object) -> str:
    """An identifier as it is compared: a spreadsheet drops the zeros of 000123."""
    return re.sub(r"^0+(?=.)", "", fold(id))


def as_entry(cell: Cell, multilabel: bool, spellings: dict[str, str]) -> Label:
    return respell(as_labels(cell) if multilabel else as_label(cell), spellings)


def who(entry: Entry) -> str:
    return entry.coder or "the workbook"


def in_words(entries: Iterable[Entry]) -> str:
    return " or ".join(f"{joined(entry.label)} ({who(entry)})" for entry in entries)


def _record(path: Path, number: int, cell: Cell) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        if "fields" in (record := json.loads(str(cell))):
            return dict(record)
    raise cell_error(path.name, number, RECORD, "was changed. Restore it from the file as it was coded.")


def _owners(path: Path, table: dict[int, Cells], tasks: list[str]) -> dict[int, Row]:
    """The report whose record stands in each row. After a sort, that need not be the one that it shows."""
    reports: dict[tuple[str, str], Row] = {}
    owners = {}
    for number, cells in table.items():
        if cells[RECORD]:
            row = Row(_record(path, number, cells[RECORD]))
            if list(row.promises) != tasks:
                raise cell_error(
                    path.name, number, RECORD, "is of a batch with other tasks. Keep them apart."
                )
            owners[number] = reports.setdefault((row.batch, row.key), row)
            for entry in row.record.get("entries", []):  # `save_copy` put them there
                owners[number].add(Entry(**entry))
    return owners


def _place(coded: CodedFile, table: dict[int, Cells], owners: dict[int, Row]) -> None:
    """Know each row by what a coder sees of it: its id, which its `row` and text must not contradict."""
    by_id = defaultdict(list)
    for row in coded.rows:
        by_id[plain_id(row.id)].append(row)
    positions = {str(row.record["row"]) for row in coded.rows}
    texts = {row.record["text"] for row in coded.rows}
    in_step = all(plain_id(table[number]["id"]) == plain_id(row.id) for number, row in owners.items())

    for number, cells in table.items():
        matches = by_id[plain_id(cells["id"])]
        if (position := str(cells.get("row"))) in positions:
            matches = [row for row in matches if str(row.record["row"]) == position]
        if cells.get(TEXT) and (text := text_mark(str(cells[TEXT]))) in texts:
            matches = [row for row in matches if row.record["text"] == text]
        if len(matches) > 1 and in_step:  # batches that were pasted together can share ids
            matches = [row for row in matches if row is owners.get(number)]
        if len(matches) == 1:
            row = coded.places[number] = matches[0]
            if row.number is None:
                row.number, row.cells = number, cells
        else:
            coded.problems.append(Problem(number, "id", str(cells["id"]), UNPLACED))
    coded.rows.sort(key=lambda row: (row.number is None, row.number))


def _headers(path: Path) -> dict[str, list[str]]:
    if path.suffix.lower() in WORKBOOKS:
        with ExitStack() as stack:
            book = Workbook(path, stack)
            return {title: [str(name) for name in next(book.rows(title), [])] for title in book.is_visible}
    if path.suffix.lower() == ".parquet":
        return {"": pq.read_schema(path).names}
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        return {"": [name.strip('"') for name in re.split("[,;\t]", stream.readline().strip())]}


def _codes(path: Path, rows: list[Row], has_sheet: bool) -> dict[str, dict[str, str]]:
    codes: dict[str, dict[str, str]] = {task: {} for task in rows[0].promises}
    if has_sheet:
        for _, cells in read_rows(path, columns=["task", "label", "title"], sheet=CODES):
            codes.get(str(cells["task"]), {})[str(cells["label"])] = str(cells["title"])
    for row in rows:
        for task, promise in row.promises.items():
            for code in listed(promise.answer):
                codes[task].setdefault(code, "")
    return codes


def _read_cells(coded: CodedFile, table: dict[int, Cells], task: str) -> None:
    column = f"{task}_coder"
    multilabel = isinstance(coded.rows[0].promises[task].answer, list)
    spellings = coded.spellings(coded.codes[task])

    for number, cells in table.items():
        row, cell = coded.places.get(number), cells.get(column, "")
        if row and cells.get(task):
            with suppress(Unreadable):
                if as_entry(cells[task], multilabel, spellings) != row.promises[task].answer:
                    problem = f"the model's answer was changed; an entry counts only in {column}"
                    coded.problems.append(Problem(number, task, str(cells[task]), problem))
        if cell == "" or (row and cell == row.record.get("written", {}).get(task)):
            continue
        try:
            label = as_entry(cell, multilabel, spellings)
        except Unreadable:
            label = [str(cell)] if multilabel else str(cell)
            coded.problems.append(
                Problem(number, column, str(cell), "a spreadsheet made it a date or a number")
            )
        if row is None:
            coded.add(None, Entry(f"{number} {task}", "", task, label))
        else:
            # In a copy, the cell showed the entries that came with it, so typing over it replaces those.
            shown = [entry["id"] for entry in row.record.get("entries", []) if entry["task"] == task]
            id = text_mark(json.dumps([row.key, task, label, shown]))
            row.add(Entry(id, row.key, task, label, replaces=shown))


def _entry_problems(coded: CodedFile) -> Iterable[Problem]:
    for task in coded.codes:
        for row in coded.rows:
            if row.in_conflict(task):
                yield Problem(row.number, f"{task}_coder", in_words(row.entries(task)), CONFLICT)
            elif coded.is_unconfirmed(row, task):
                yield Problem(row.number, f"{task}_coder", joined(row.label(task)), UNKNOWN)


def _misnamed(coded: CodedFile, headers: Iterable[list[str]]) -> Iterable[Problem]:
    """Columns for entries that are missing, and others whose names are a slip of the pen from theirs."""
    columns = {task: f"{task}_coder" for task in coded.codes}
    ours = {fold(name) for name in [*columns, *columns.values(), *coded.rows[0].record["keep"]]}
    others = [name for header in headers for name in header if fold(name) not in ours]
    for task, column in columns.items():
        if column not in coded.columns:
            yield Problem(None, column, "", "the column is missing")
        for name in others:
            ending = fold(name).removeprefix(fold(task)).strip(" _")
            if fold(name).startswith(fold(task)) and get_close_matches(ending, ["coder"], cutoff=0.8):
                yield Problem(None, name, "", f"a column that is not read; entries belong in {column}")
