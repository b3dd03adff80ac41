"""A table's rows as a stream of documents: cells parsed, cases joined, identifiers checked."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from tempfile import SpooledTemporaryFile
from typing import TypeVar

from nbhelpers.data.corpus import Kind
from nbhelpers.data.files.cells import Cell, Unreadable, as_identifier, as_label, as_labels, as_text, fold
from nbhelpers.data.files.reader import Source, cell_error, read_rows, source_name
from nbhelpers.errors import InputError

MAX_CHARACTERS = 1_000_000
MAX_LABEL_CHARACTERS = 300
EXCEL_CELL_LIMIT = 32_767
NOT_APPLICABLE = "not applicable"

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

    row: its (first) row in the file.
    labels: for each task that the table has, a label, a sorted list of labels, or None for unlabelled.
    cut_off: whether a report in it fills an Excel cell, and so has probably lost its end.
    dates: (row, cell) of each date given, still unparsed: day and month are told apart by the whole column.
    patient, facility: "" where none is named or given.
    kept: the text of each column in `keep`, by its name as passed. A case has the first that is not blank.
    problem: why its file gave no text, such as "no text in the file"; "" for most.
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


@dataclass(frozen=True)
class Layout:
    """Which column holds what."""

    text: str
    tasks: Mapping[str, Kind]
    blank_as_label: Collection[str] = ()
    id: str | None = None
    case: str | None = None
    patient: str | None = None
    split: str | None = None
    date: str | None = None
    facility: str | None = None
    keep: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        """The columns named, apart from the tasks."""
        roles = self.text, self.id, self.case, self.patient, self.split, self.date, self.facility
        return [name for name in dict.fromkeys([*roles, *self.keep]) if name]


def read_documents(
    source: Source,
    *,
    text: str,
    id: str | None = None,
    case: str | None = None,
    patient: str | None = None,
    facility: str | None = None,
    keep: Sequence[str] = (),
    tasks: Mapping[str, Kind] | None = None,
    known_labels: Mapping[str, Iterable[str]] | None = None,
    blank_as_label: Collection[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    notes: Counter[str] | None = None,
) -> Iterator[Document]:
    """Yield the documents to predict, in file order, those with an empty text too.

    tasks: label columns to read if the table has them.
    known_labels: each task's labels in training, whose spelling the table's labels then take.
    """
    layout = Layout(text, tasks or {}, blank_as_label, id, case, patient, facility=facility, keep=keep)
    notes = Counter() if notes is None else notes
    spellings = {task: spellings_of(list(labels)) for task, labels in (known_labels or {}).items()}
    rows = read_rows(
        source,
        columns=layout.columns,
        optional=list(layout.tasks),
        sheet=sheet,
        encoding=encoding,
        notes=notes,
    )
    for document in parse_documents(rows, layout, name=source_name(source), notes=notes):
        document.labels = {
            task: respell(label, spellings.get(task, {})) for task, label in document.labels.items()
        }
        yield document


def spellings_of(labels: list[str]) -> dict[str, str]:
    spellings = {fold(label): label for label in labels}
    wholes = {label.removesuffix(".0"): label for label in labels}
    # An exporter writes grade 1 as 1.0 in the months when the column has a gap.
    if len(wholes) == len(labels) and all(map(str.isdigit, wholes)):
        spellings |= {whole + ending: label for whole, label in wholes.items() for ending in ("", ".0")}
    return spellings


def respell(label: Label, spellings: Mapping[str, str]) -> Label:
    """The label or labels as `spellings`, keyed by folded form, writes them."""
    if isinstance(label, list):
        return sorted({fold(item): spellings.get(fold(item), item) for item in label}.values())
    return label and spellings.get(fold(label), label)


def parse_documents(
    rows: Iterable[tuple[int, dict[str, Cell]]], layout: Layout, *, name: str, notes: Counter[str]
) -> Iterator[Document]:
    documents = (
        _parse(number, position, row, layout, name) for position, (number, row) in enumerate(rows, 1)
    )
    for document in (
        _join(documents, layout, name, notes) if layout.case else _unique(documents, layout, name)
    ):
        if len(document.text) > MAX_CHARACTERS:
            reason = (
                f"starts a document of over {MAX_CHARACTERS:,} characters, the limit. Shorten or remove it."
            )
            raise cell_error(name, document.row, layout.text, reason)
        for task in layout.blank_as_label:
            if task in document.labels and document.labels[task] is None:
                document.labels[task] = NOT_APPLICABLE if layout.tasks[task] == "single" else []
        yield document


def _parse(number: int, position: int, row: dict[str, Cell], layout: Layout, name: str) -> Document:
    def read(column: str, parse: Callable[[Cell], T]) -> T:
        try:
            return parse(row[column])
        except Unreadable as error:
            raise cell_error(name, number, column, error.reason) from None

    text = read(layout.text, _text)
    key = layout.case or layout.id
    # The position, not the row number, so that a title or an empty row changes no id and hence no split.
    identifier = read(key, as_identifier) if key else str(position)
    if key and text and not identifier:
        raise cell_error(name, number, key, "is empty. Fill it in, or remove the row.")
    parsers: dict[Kind, Callable[[Cell], Label]] = {"single": _one_label, "multi": _label_set}
    labels = {task: read(task, parsers[kind]) for task, kind in layout.tasks.items() if task in row}
    # Stripped spaces and shortened line ends leave a cut cell a little under the limit.
    cut_off = EXCEL_CELL_LIMIT - 2 - text.count("\n") <= len(text) <= EXCEL_CELL_LIMIT
    document = Document(number, identifier, text, labels, cut_off)
    if layout.patient:
        document.patient = read(layout.patient, as_identifier)
    if layout.facility:
        document.facility = " ".join(read(layout.facility, as_identifier).split())
    document.kept = {column: read(column, _as_written) for column in layout.keep}
    if layout.split:
        document.split = read(layout.split, _split)
    if layout.date and (date := read(layout.date, lambda c: c if isinstance(c, datetime) else as_text(c))):
        document.dates.append((number, date))
    return document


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


def _short(label: str) -> str:
    if len(label) > MAX_LABEL_CHARACTERS:
        raise Unreadable(
            f"holds a label of over {MAX_LABEL_CHARACTERS} characters. Is this the right column?"
        )
    return label


def _one_label(cell: Cell) -> Label:
    return _short(as_label(cell)) or None


def _label_set(cell: Cell) -> Label:
    return None if cell == "" else [_short(label) for label in as_labels(cell)]


def _split(cell: Cell) -> str:
    word = fold(as_text(cell))
    if word and word not in _SPLIT_OF:
        raise Unreadable("names no split. Write train, val or test, or leave split= out.")
    return _SPLIT_OF.get(word, "")


def _unique(documents: Iterable[Document], layout: Layout, name: str) -> Iterator[Document]:
    first_row: dict[str, int] = {}
    for document in documents:
        if layout.id and document.id and first_row.setdefault(document.id, document.row) != document.row:
            reason = (
                f"repeats the id of row {first_row[document.id]}. Remove one of the rows, or pass "
                f"case={layout.id!r} to join them into one document."
            )
            raise cell_error(name, document.row, layout.id, reason)
        yield document


def _join(
    documents: Iterable[Document], layout: Layout, name: str, notes: Counter[str]
) -> Iterator[Document]:
    """One document a case, in order of first appearance."""
    cases: dict[str | int, tuple[Document, list[tuple[int, int]]]] = {}
    # A case's last report may be the file's last row, so texts wait, on disk once they outgrow memory.
    with SpooledTemporaryFile(max_size=1 << 27) as texts:
        for report in documents:
            key = report.id or report.row
            if key in cases:
                _absorb(cases[key][0], report, layout, name)
                notes["Rows joined to an earlier row of their case"] += 1
            else:
                cases[key] = replace(report, text=""), []
            if report.text:
                cases[key][1].append((texts.tell(), texts.write(report.text.encode())))
        for document, spans in cases.values():
            parts = []
            for start, size in spans:
                texts.seek(start)
                parts.append(texts.read(size).decode())
            yield replace(document, text="\n\n".join(parts))


def _absorb(case: Document, report: Document, layout: Layout, name: str) -> None:
    def conflict(column: str | None) -> InputError:
        reason = (
            f"disagrees with an earlier row of its case, which starts at row {case.row}. Make them agree."
        )
        return cell_error(name, report.row, str(column), reason)

    for column, ours, theirs in (
        (layout.patient, case.patient, report.patient),
        (layout.split, case.split, report.split),
    ):
        if ours and theirs and ours != theirs:
            raise conflict(column)
    case.patient = case.patient or report.patient
    case.split = case.split or report.split
    case.facility = case.facility or report.facility
    case.kept = {column: value or report.kept[column] for column, value in case.kept.items()}
    case.problem = case.problem or report.problem
    case.cut_off |= report.cut_off
    case.dates += report.dates
    for task, label in report.labels.items():
        earlier = case.labels[task]
        if earlier is None:
            case.labels[task] = label
        elif isinstance(earlier, list) and isinstance(label, list):
            earlier += label
        elif label is not None and fold(label) != fold(earlier):
            raise conflict(task)
