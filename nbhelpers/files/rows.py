"""One row of cells as a document."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TypeVar

from nbhelpers.data import rtf
from nbhelpers.data.corpus import Kind, Source
from nbhelpers.errors import InputError
from nbhelpers.files import cells
from nbhelpers.files.cells import Cell, Unreadable, as_identifier, as_label, as_labels, as_text, fold
from nbhelpers.files.header import NUMBER
from nbhelpers.files.reader import cell_error

MAX_LABEL_CHARACTERS = 300
EXCEL_CELL_LIMIT = 32_767
EMPTY = "is empty, or has a word for missing such as NULL. Fill it in, or remove the row."
NO_ID = "no id"
TWO_PATIENTS = "one accession number for two patients"
# Columns that tell patients apart, though nobody named them as such: looked for, and recognised in `keep`.
PATIENT_COLUMNS = ("mrn", "patient", "patient id", "patient_id", "patientid", "medical record number")
_NAMES_PATIENT = re.compile(
    r".*(mrn|ssn|dob|birth|medical.?record).*|(patient|pat|pt|person|subject).?(id|no|num.*|name)?"
)

_SPLIT_OF = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "devel", "development"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}

Label = str | list[str] | None
T = TypeVar("T")


@dataclass(repr=False)  # a repr would put report text into tracebacks and notebooks
class Document:
    """One row, or the rows of one case.

    row: its (first) row in the file; for HL7 or a folder, its number among the reports.
    place: where a person finds it: "row 3", "message 3" or the name of its file.
    labels: for each task that the table has, a label, a sorted list of labels, or None for unlabelled.
    cut_off: whether a report in it fills an Excel cell, and so has probably lost its end.
    dates: (row, cell) of each date given, still unparsed: day and month are told apart by the whole column.
    patient, facility: "" where none is named or given.
    kept: the text of each column in `keep`, by its name as passed. A case has the first that is not blank.
    problem: why it must go to review and stay out of training, such as "a scanned page"; "" for most.
    identity: what its columns say of who the patient is.
    """

    row: int
    id: str
    text: str
    labels: dict[str, Label]
    cut_off: bool
    patient: str = ""
    split: str = ""
    dates: list[tuple[int, str | datetime]] = field(default_factory=list)
    facility: str = ""
    kept: dict[str, str] = field(default_factory=dict)
    problem: str = ""
    place: str = ""
    case: str = ""
    identity: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Layout:
    """Which column holds what, and where, by the names of `load_corpus`'s and `code_file`'s options.

    training: refuse a task without a column, a blank id, or a case of two patients.
    """

    text: str | None = "text"
    tasks: Mapping[str, Kind] = field(default_factory=dict)
    blank_as_label: Collection[str] = ()
    id: str | None = None
    case: str | None = None
    facility: str | None = None
    keep: Sequence[str] = ()
    patient: str | None = None
    split: str | None = None
    date: str | None = None
    table: Source | None = None
    sheet: str | None = None
    encoding: str | None = None
    training: bool = False

    @property
    def columns(self) -> list[str]:
        """The columns named, apart from the tasks."""
        roles = self.text, self.id, self.case, self.patient, self.split, self.date, self.facility
        return [name for name in dict.fromkeys([*roles, *self.keep]) if name]

    @property
    def needed(self) -> list[str]:
        """The tasks whose columns must be there."""
        return list(self.tasks) if self.training else []


def parse_row(number: int, position: int, row: dict[str, Cell], layout: Layout, name: str) -> Document:
    def read(column: str, parse: Callable[[Cell], T], *, nulls: bool = False) -> T:
        """`nulls`: whether a word for missing is a label, or some other value of its own."""
        cell = row[column]
        try:
            return parse(
                "" if not nulls and isinstance(cell, str) and cell[:8].lower() in cells.NULLS else cell
            )
        except Unreadable as error:
            raise cell_error(name, number, column, error.reason) from None

    text = read(layout.text, _text) if layout.text else ""
    # The position, not the row number, so that a title or an empty row changes no id and hence no split.
    identifier = read(layout.id, as_identifier) if layout.id else str(position)
    tasks = {task: kind for task, kind in layout.tasks.items() if task in row}
    labels = {task: read(task, partial(_label, kind=kind), nulls=True) for task, kind in tasks.items()}
    # Stripped spaces and shortened line ends leave a cut cell a little under the limit.
    cut_off = EXCEL_CELL_LIMIT - 2 - text.count("\n") <= len(text) <= EXCEL_CELL_LIMIT
    document = Document(
        number, identifier, text, labels, cut_off, place=f"row {number}", problem=_doubt(text)
    )
    if layout.case:
        document.case = read(layout.case, as_identifier)
        people = [each for each in row if each != layout.patient and _NAMES_PATIENT.fullmatch(fold(each))]
        document.identity = {column: read(column, _as_written) for column in people}
    for column, value in (layout.id, identifier), (layout.case, document.case):
        if column and text and not value:
            if layout.training and not document.problem:
                raise cell_error(name, number, column, EMPTY)
            document.id, document.problem = document.place, document.problem or NO_ID
    if layout.patient:
        document.patient = read(layout.patient, as_identifier)
    if layout.facility:
        document.facility = " ".join(read(layout.facility, as_identifier).split())
    document.kept = {column: read(column, _as_written, nulls=True) for column in layout.keep}
    if layout.split:
        document.split = read(layout.split, _split)
    if layout.date and (date := read(layout.date, lambda c: c if isinstance(c, datetime) else as_text(c))):
        document.dates.append((number, date))
    return document


def _doubt(text: str) -> str:
    if cells.UNDECODED in text:
        return "a byte that has no meaning in the file's encoding"
    if NUMBER.fullmatch(text):  # as in a row of totals
        return "a number in place of a report"
    return rtf.doubt(text) if "{\\rtf" in text else ""


def _text(cell: Cell) -> str:
    if not isinstance(cell, str):
        raise Unreadable(
            "holds a date or a list, not a report. Check text=, and give each report as one text."
        )
    return cell


def _as_written(cell: Cell) -> str:
    if isinstance(cell, datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return cell if isinstance(cell, str) else "; ".join(cell)


def _label(cell: Cell, kind: Kind) -> Label:
    labels = [as_label(cell)] if kind == "single" else as_labels(cell)
    if any(len(label) > MAX_LABEL_CHARACTERS for label in labels):
        raise Unreadable(f"holds a label of over {MAX_LABEL_CHARACTERS} characters. Is the column right?")
    if kind == "single":
        return labels[0] or None
    return None if cell == "" else labels


def _split(cell: Cell) -> str:
    word = fold(as_text(cell))
    if word and word not in _SPLIT_OF:
        raise Unreadable("names no split. Write train, val or test, or leave split= out.")
    return _SPLIT_OF.get(word, "")


def absorb(case: Document, report: Document, layout: Layout, name: str) -> None:
    """Add to a case all of a further row but its text."""

    def conflict(column: str | None) -> InputError:
        whose = "case" if case.case else "id"
        reason = f"disagrees with an earlier row of its {whose}, which starts at row {case.row}."
        return cell_error(name, report.row, str(column), f"{reason} Make them agree.")

    for column, ours, theirs in (
        (layout.patient, case.patient, report.patient),
        (layout.split, case.split, report.split),
    ):
        if ours and theirs and ours != theirs:
            raise conflict(column)
    case.patient = case.patient or report.patient
    case.identity |= {column: value for column, value in report.identity.items() if value}
    case.split = case.split or report.split
    case.facility = case.facility or report.facility
    case.kept = {column: value or report.kept[column] for column, value in case.kept.items()}
    if report.problem and not case.problem:
        case.problem, case.place = report.problem, report.place
    case.cut_off |= report.cut_off
    case.dates += report.dates
    for task, label in report.labels.items():
        earlier = case.labels.get(task)
        if earlier is None:
            case.labels[task] = label
        elif isinstance(earlier, list) and isinstance(label, list):
            earlier += label
        elif label is not None and fold(label) != fold(earlier):
            raise conflict(task)
